//! x86-64, with i386 as its 32-bit form.

mod branches;
mod code;
mod convention;
mod instructions;
mod numbers;
mod operands;
mod registers;
mod stepping;
mod steps;

pub use branches::*;
pub use code::*;
pub use convention::*;
pub use instructions::*;
pub use numbers::*;
pub use operands::*;
pub use registers::*;
pub use stepping::*;
