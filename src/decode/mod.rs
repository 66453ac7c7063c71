//! From copied bytes to values. Nothing here reads the target.
//!
//! Depends on `abi`, `arch`, `fetch`, `model` and `spec`.

mod collections;
mod composite;
pub mod environment;
mod formatted;
mod go_values;
mod styles;
pub mod syscall;
pub mod tracepoint;
pub mod value;
