//! Getting records out of the kernel's rings, keeping them until they are decoded, and putting
//! them in one order.

pub mod backlog;
pub mod batch;
pub mod drain;
pub mod lane;
pub mod merge;
pub mod shared_memory;
mod spill;
