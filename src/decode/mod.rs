//! From copied bytes to values. Nothing here reads the target. Depends on `model`, `abi` and `fetch`.

mod composite;
mod formatted;
pub mod syscall;
pub mod value;
