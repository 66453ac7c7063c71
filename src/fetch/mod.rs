//! What to copy at an event, as a small program that either engine can run.
//!
//! `program` is the instruction set, `builder` writes it, and `executor` runs it in this process;
//! capture/bpf/program/fetch.h runs it in the kernel. `arguments`, `values` and `filter` make the programs;
//! `pointees`, `walks` and `interfaces` copy what a value leads to.
//!
//! Depends on `abi`, `arch`, `model` and `spec`.

mod arguments;
mod builder;
mod calls;
mod causes;
mod counts;
mod executor;
mod fields;
mod filter;
pub mod formatted;
pub mod go_type;
mod interfaces;
mod ioctl;
mod limits;
mod messages;
mod pointees;
mod program;
mod socketcall;
mod table;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod traffic;
mod types;
pub mod values;
mod walks;

pub use builder::{Builder, Label, Number};
#[cfg(test)]
pub use calls::CallFetch;
pub use calls::{CallInput, CallPrograms, Copying, Moment, StackCopying, call_inputs};
pub use executor::{Executor, Inputs, Memory};
pub use filter::{discard_unless, domain, length_to_judge};
pub use limits::{Limits, MOST_BYTES};
pub use program::*;
pub use table::{TypeIndex, TypeTable};
pub use types::*;
pub use walks::{Column, Route, Walk};
