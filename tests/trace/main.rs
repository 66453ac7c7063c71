//! Tests that really trace real programs. Each takes its expected values from strace, gdb or perf,
//! or from a fixture that knows what it did.
#![allow(clippy::unwrap_used)]

#[macro_use]
mod support;

mod answers;
mod arm64;
mod arm64_quick;
mod attach;
mod bad_input;
mod breakdown;
mod call_trees;
mod completions;
mod containers;
mod counts;
mod crafted_calls;
mod debuginfod;
mod decoding;
mod fetch;
mod foreign_recordings;
mod formats;
mod functions;
mod generated_programs;
mod guest;
mod guest_kernels;
mod guest_newest;
mod harm;
mod hostile_files;
mod imports;
mod injection;
mod ioctls;
mod jit;
mod kernel;
mod known_values;
mod lasting;
mod launch;
mod library_calls;
mod library_types;
mod locks;
mod loss;
mod manual;
mod markers;
mod model;
mod named_deleted;
mod network;
mod odd_stacks;
mod options;
mod perf_files;
mod probed_files;
mod ptrace;
mod python;
mod record;
mod recording_faults;
mod reports;
mod returns;
mod side_effects;
mod silence;
mod stacks;
mod static_build;
mod stored_recordings;
mod strace_mode;
mod strace_options;
mod uring;
mod values;
mod where_to_probe;
