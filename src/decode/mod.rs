//! From copied bytes to values. Nothing here reads the target.

pub mod syscall;
