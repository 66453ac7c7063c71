//! From registers and a copied stack to the addresses of frames. `symbols` names them afterwards.
//!
//! It does no I/O: what it needs comes in through [`CodeMap`] and [`StackMemory`].
//!
//! Depends on `arch`, `binary` and `model`.

pub mod analysis;
mod code;
mod frame;
mod frame_pointers;
mod memory;
mod rules;
mod stored;
#[cfg(test)]
mod tests;
mod walk;

pub use code::{Code, CodeMap, Coverage};
pub use frame::{Backtrace, Frame, FrameKind, Origin, Pc};
pub use frame_pointers::{KernelChain, call_sites, follow_chain, recorded_chain};
pub use memory::{FrameRecords, StackCopy, StackMemory};
pub use rules::Rules;
pub use walk::{by_frame_record, unwind};
