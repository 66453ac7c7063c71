//! Unwinding copied stacks, and naming their addresses.
//!
//! Depends on `model`, `arch`, `binary`, `jit`, `spec` and `target`. It reads files, but never a running stack.

mod address_space;
mod frame_pointers;
mod jitted;
mod kernel;
mod module;
mod modules;
mod rules;
mod setting;
mod unwind;

pub use address_space::{AddressSpace, View};
pub use frame_pointers::{KernelChain, follow_chain, recorded_chain};
pub use jitted::Jitted;
pub use kernel::KernelPlaces;
pub use module::Module;
pub use modules::Modules;
pub use setting::{Mode, Setting};
pub use unwind::{Origin, StackCopy, unwind};
