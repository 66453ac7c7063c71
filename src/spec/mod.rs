//! Parses `-e`, and merges its terms over the global options into one [`EventConfig`] per event.
//!
//! Pure: it reads no file. Depends on `model` and `abi`.

mod calls;
mod condition;
mod config;
mod counters;
mod cursor;
mod domain;
mod injection;
mod operations;
mod parse;
mod qualifiers;
mod regex;
mod sets;
mod terms;

pub use calls::{CallSelection, SignalSelection};
pub use condition::{Comparison, Condition, Literal, OPERATORS};
pub use config::{CallGraph, CallStyle, EventConfig, LARGEST_THREAD_STACK, Traffic};
#[cfg(test)]
pub use config::{DEFAULT_STACK_SIZE, THREAD_STACK_SIZE};
pub use counters::{COUNTERS, Counter};
pub use domain::Domain;
pub use injection::{Injection, Interference, parse_time};
pub use operations::is_operation;
pub use parse::{EventSpec, FileRef, Selector, parse, parse_all};
pub use qualifiers::{Qualifiers, split_qualifier};
pub use sets::{CallSet, DescriptorSet};
pub use terms::{
    MOST_FRAMES, Sampling, StackMode, Terms, parse_call_graph, parse_deref, parse_max_stack,
    parse_size, term_names,
};
