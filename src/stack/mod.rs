//! Unwinding copied stacks, and naming their addresses.
//!
//! Depends on `model`, `arch`, `binary`, `spec` and `target`. It reads files, but never a running stack.

mod address_space;
mod frame_pointers;
mod kernel;
mod module;
mod modules;
mod rules;
mod unwind;

pub use address_space::AddressSpace;
pub use frame_pointers::{KernelChain, follow_chain};
pub use kernel::KernelPlaces;
pub use modules::Modules;
pub use unwind::{Origin, StackCopy, unwind};
