//! What the kernel says through its file systems, and the one safe way to open a file inside a
//! target's root.
//!
//! Depends on `arch` and `model`.

pub mod allocator;
pub mod btf;
pub mod credentials;
pub mod descriptors;
pub mod file_locks;
mod folder;
pub mod held_mounts;
pub mod kallsyms;
pub mod kernel;
pub mod kernel_code;
pub mod limits;
pub mod memory_keeper;
pub mod network;
pub mod open_files;
pub mod output_file;
pub mod own_process;
pub mod procfs;
pub mod real_time;
mod rooted_path;
mod roots;
pub mod socket_peers;
pub mod socket_tables;
pub mod status;
pub mod tracefs;
pub mod unlinked;

pub use folder::Folder;
pub use rooted_path::RootedPath;
pub use roots::{Root, Roots};
