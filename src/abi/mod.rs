//! The system-call table: each argument's name and type, and each call's classes.
//!
//! One description drives both the copying in the kernel and the decoding. Depends on `model`
//! and `arch`.

#[macro_use]
mod macros;

mod class;
pub mod constants;
pub mod errno;
mod forms;
pub mod ioctl;
pub mod layouts;
mod movements;
pub mod names;
pub mod netlink;
pub mod short;
pub mod signal;
mod signature;
mod sizes;
pub mod socket;
mod styles;
mod table;
mod types;
pub mod uring;
pub mod x32;

pub use class::Classes;
pub use forms::*;
pub use movements::{Movement, Moves};
pub use signature::Signature;
pub use sizes::{field_place, offsets};
pub use styles::*;
pub use table::{NUMBERS, calls, lookup, packed_call};
pub use types::*;
