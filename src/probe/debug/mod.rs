//! What DWARF says about functions: their inlined copies, lines, variables and types.

mod containers;
mod declared;
mod entry;
mod filled;
mod go;
mod index;
mod lines;
mod location;
mod members;
mod origins;
mod producer;
mod prologue;
mod results;
mod rust;
mod scope;
mod select;
mod shapes;
mod stack_slots;
mod types;

pub use filled::{fills_result, uses_result};
pub use index::{Index, Indexes, inlined_copies};
pub use lines::line_addresses;
pub use producer::is_assembly;
pub use scope::{Scope, variables_at};
pub use select::{CaseTest, Variable};
pub use types::TypeCache;
