//! CPython 3.9 to 3.14, read without its help and without debug information.
//!
//! Each event carries all that names its frames, since a process may end at once and a code
//! object's address may be used again.

mod layout;
mod lines;
mod objects;
mod program;
mod reader;
mod runtime;

pub use runtime::CPython;
