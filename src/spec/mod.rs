//! Parses `-e`, and merges its terms over the global options into one [`EventConfig`] per event.
//!
//! Pure: it reads no file. Depends on `model` and `abi`.

mod calls;
mod config;
mod cursor;
mod parse;
mod terms;

pub use calls::{CallSelection, SignalSelection};
pub use config::{CallGraph, EventConfig};
pub use parse::{EventSpec, FileRef, Selector, parse};
pub use terms::{StackMode, Terms, parse_call_graph, parse_max_stack, parse_size};
