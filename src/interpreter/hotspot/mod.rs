//! The frames of HotSpot, the JVM of OpenJDK. It exports tables of its own structures, for
//! debuggers; `layout.rs` has what those do not say.

mod code_cache;
mod layout;
mod locks;
mod methods;
mod objects;
mod streams;
mod tables;
mod unloading;
mod walker;

use super::uncopied::{Uncopied, walked};
#[cfg(test)]
pub use walker::Jvm;

pub const LANGUAGE: &str = "java";

pub const RUNTIME: Uncopied = Uncopied {
    hides_callers: true,
    file_names: &["libjvm.so"],
    ..walked("Java", "gHotSpotVMStructs", walker::start)
};
