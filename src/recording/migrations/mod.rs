//! Brings old recordings up to the present format as they are read, so that no other code meets one.

mod short_structures;
pub mod version1;

pub use short_structures::ShortStructures;
