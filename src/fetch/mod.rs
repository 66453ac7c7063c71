//! What to copy at an event.

mod types;

pub use types::Type;
