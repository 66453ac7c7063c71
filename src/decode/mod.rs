//! From copied bytes to values. Nothing here reads the target.
//!
//! Depends on `abi`, `arch`, `fetch`, `model` and `spec`.

mod composite;
mod formatted;
pub mod syscall;
pub mod value;
