//! Reading the memory of the kernel's rings, keeping their records until they are decoded, and
//! putting those in one order.
//!
//! Depends on `model` and `os`.

pub mod backlog;
pub mod batch;
pub mod merge;
pub mod shared_memory;
mod spill;
