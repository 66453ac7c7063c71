//! The names of code addresses.

mod environment;
pub mod jit;
mod jitted;
mod kernel;
mod module;

pub use environment::{Environment, Mode};
pub use jitted::Jitted;
pub use kernel::KernelPlaces;
pub use module::Module;
