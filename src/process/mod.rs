//! Threads and mappings over time.

mod address_space;
mod modules;
mod table;

pub use address_space::{AddressSpace, View};
pub use modules::Modules;
pub use table::Processes;
