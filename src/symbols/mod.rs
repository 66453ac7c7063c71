//! The names of code addresses: symbols, inlined functions and source lines, in files, in JIT code
//! and in the kernel. It also works out, and remembers, what `unwind` asks about an address.
//!
//! It is told which module is where, and knows nothing of `process`.
//!
//! Depends on `arch`, `binary`, `interpreter`, `model`, `os` and `unwind`.

mod environment;
pub mod jit;
mod jitted;
mod kernel;
mod module;
mod naming;
#[cfg(test)]
mod tests;

pub use environment::{Environment, Mode};
pub use jitted::Jitted;
pub use kernel::KernelPlaces;
pub use module::{Module, ModuleId};
pub use naming::{ModuleMap, name_frames};
