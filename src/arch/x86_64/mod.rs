//! x86-64, with i386 as its 32-bit form.

mod code;
mod numbers;
mod registers;

pub use code::*;
pub use numbers::*;
pub use registers::*;
