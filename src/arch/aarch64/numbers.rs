//! System-call numbers, and the structures whose layout is this processor's own.

use crate::model::Abi;

/// Calls newer than the `syscalls` crate.
const NEWER: [(u32, &str); 2] = [(470, "listns"), (471, "rseq_slice_yield")];
/// Only 32-bit ABIs have the calls with these numbers.
const FOR_32_BITS: std::ops::RangeInclusive<u32> = 403..=423;

/// The size of `struct stat`, and the offset and size of its mode, its device and its size.
pub const STAT_LAYOUT: (usize, [(usize, usize); 3]) = (128, [(16, 4), (32, 8), (48, 8)]);
pub const EPOLL_EVENT_SIZE: usize = 16;
/// Whether `clone` takes the thread pointer before the child's id.
pub const CLONE_HAS_TLS_FIRST: bool = true;

/// The kernel's name for a call.
pub fn syscall_name(abi: Abi, number: u32) -> Option<&'static str> {
    let newer = || NEWER.iter().find(|(known, _)| *known == number).map(|(_, name)| *name);
    let name = syscalls::aarch64::Sysno::new(number as usize).map(|call| match call.name() {
        "fstatat" => "newfstatat",
        "sync_file_range2" => "sync_file_range",
        name => name,
    });
    if abi == Abi::Native && !FOR_32_BITS.contains(&number) { name.or_else(newer) } else { None }
}

/// The widest alignment that a structure's field gets.
pub const fn max_alignment(_abi: Abi) -> usize {
    8
}
