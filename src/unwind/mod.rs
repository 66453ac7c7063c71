//! From copied stacks to frames.

mod frame_pointers;
mod rules;
mod walk;

pub use frame_pointers::{KernelChain, follow_chain, recorded_chain};
pub use rules::Rules;
pub use walk::{Origin, StackCopy, unwind};
