//! Threads and mappings over time, and which binaries are open because of them.
//!
//! Depends on `model`, `os`, `binary`, `interpreter`, `unwind` and `symbols`. A [`View`] is how the
//! last two are told what a process has at an address.

mod address_space;
mod modules;
mod moved;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;

pub use address_space::{AddressSpace, View};
pub use modules::Modules;
pub use moved::mappings;
pub use table::Processes;
