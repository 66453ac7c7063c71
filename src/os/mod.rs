//! What the kernel says through its file systems. Any stage may use it; it depends on `model` and
//! `arch`.

pub mod descriptors;
pub mod kallsyms;
pub mod procfs;
mod roots;
pub mod tracefs;

pub use roots::Roots;
