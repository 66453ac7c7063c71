//! Tests that really trace real programs. Each takes its expected values from strace, gdb or perf,
//! or from a fixture that knows what it did.
#![allow(clippy::unwrap_used)]

#[macro_use]
mod support;

mod attach;
mod bad_input;
mod completions;
mod counts;
mod decoding;
mod formats;
mod guest;
mod launch;
mod loss;
mod options;
mod stacks;
