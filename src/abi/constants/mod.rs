//! Tables of names that scripts/generate-constants.py makes from the `.list` files here and the
//! kernel's headers. Only constants that are the same on both architectures belong here.
#![allow(non_upper_case_globals)]

pub mod bpf;
pub mod btrfs;
pub mod console;
pub mod devices;
pub mod file;
pub mod ioctl;
pub mod memory;
pub mod net;
pub mod netlink;
pub mod process;
pub mod requests;
pub mod storage;
pub mod system;
pub mod uring;
pub mod video;
