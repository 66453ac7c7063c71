//! x86-64, with i386 as its 32-bit form.

mod code;
mod instructions;
mod numbers;
mod operands;
mod registers;
mod stepping;

pub use code::*;
pub use instructions::*;
pub use numbers::*;
pub use operands::*;
pub use registers::*;
pub use stepping::*;
