//! The types that the stages hand to each other. Depends on nothing.

mod as_bytes;
mod call_notes;
mod causes;
mod choices;
mod clock;
mod cursor;
mod event;
mod exchange;
mod heap;
mod home;
mod ids;
mod layout;
mod local_time;
mod names;
mod operand;
mod record;
mod slots;
mod stack;
mod switches;
mod value;

pub use call_notes::*;
pub use causes::*;
pub use choices::*;
pub use clock::*;
pub use cursor::*;
pub use event::*;
pub use exchange::*;
pub use heap::*;
pub use home::*;
pub use ids::*;
#[cfg(test)]
pub use layout::in_c;
pub(crate) use layout::{shared_enum, shared_struct};
pub use local_time::*;
pub use names::*;
pub use operand::*;
pub use record::*;
pub use slots::*;
pub use stack::*;
pub use switches::*;
pub use value::*;
