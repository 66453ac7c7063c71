//! The frames of V8, the JavaScript engine of node. Its file exports part of its layouts, for
//! debuggers; `layout.rs` has the rest.

mod code;
mod functions;
mod heap;
mod layout;
mod scripts;
mod tables;
mod translations;
mod walker;

use super::uncopied::{Uncopied, is_unnamed_code, walked};
#[cfg(test)]
pub use {layout::Layout, walker::Engine};

pub const LANGUAGE: &str = "javascript";

pub const RUNTIME: Uncopied = Uncopied {
    stands_in: |place| {
        let name = place.symbol.as_deref().unwrap_or_default();
        is_unnamed_code(place) || name == b"Builtins_InterpreterEntryTrampoline"
    },
    file_names: &["node", "nodejs", "libnode.so"],
    ..walked("JavaScript", "v8dbg_SmiTag", walker::start)
};
