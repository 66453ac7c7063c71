//! The types that the stages hand to each other. Depends on nothing else in the crate.

mod clock;
mod cursor;
mod event;
mod ids;
mod local_time;
mod names;
mod operand;
mod record;
mod value;

pub use clock::*;
pub use cursor::*;
pub use event::*;
pub use ids::*;
pub use local_time::*;
pub use names::*;
pub use operand::*;
pub use record::*;
pub use value::*;
