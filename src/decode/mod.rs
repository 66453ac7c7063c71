//! From copied bytes to values. Nothing here reads the target.
//!
//! Depends on `abi`, `arch`, `fetch`, `model` and `spec`.

mod collections;
mod composite;
mod formatted;
mod go_values;
mod styles;
pub mod syscall;
pub mod value;
