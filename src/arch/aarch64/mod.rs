//! arm64. Its 32-bit form, AArch32, is not decoded: those calls are shown by their numbers.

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
