//! What DWARF says about functions: their inlined copies, lines, variables and types.

mod index;
mod lines;
mod location;
mod scope;
mod types;

pub use index::{Index, inlined_copies};
pub use lines::line_addresses;
pub use scope::{Scope, variables_at};
