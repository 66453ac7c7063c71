//! Names of flags and constants, by family. Values come from the kernel's headers, through the
//! `linux-raw-sys` and `libc` crates where those have them.
#![allow(non_upper_case_globals)]

pub mod file;
pub mod memory;
pub use super::constants::net;
pub mod process;
pub mod signal;
pub mod system;
pub mod terminal;
