//! System-call numbers, and the structures whose layout is this processor's own.

use crate::model::Abi;

/// Calls newer than the `syscalls` crate. From 424 on, every ABI numbers a call the same.
const NEWER: [(u32, &str); 2] = [(470, "listns"), (471, "rseq_slice_yield")];
const NEWER_NATIVE: [(u32, &str); 2] = [(335, "uretprobe"), (336, "uprobe")];

/// The size of `struct stat`, and the offset and size of its mode, its device and its size.
pub const STAT_LAYOUT: (usize, [(usize, usize); 3]) = (144, [(24, 4), (40, 8), (48, 8)]);
pub const EPOLL_EVENT_SIZE: usize = 12;
/// Whether `clone` takes the thread pointer before the child's id.
pub const CLONE_HAS_TLS_FIRST: bool = false;

/// The kernel's name for a call.
pub fn syscall_name(abi: Abi, number: u32) -> Option<&'static str> {
    let among = |list: &[(u32, &'static str)]| {
        list.iter().find(|(known, _)| *known == number).map(|(_, name)| *name)
    };
    let name = match abi {
        Abi::Native => syscalls::x86_64::Sysno::new(number as usize)
            .map(|call| call.name())
            .or_else(|| among(&NEWER_NATIVE)),
        Abi::Compat => syscalls::x86::Sysno::new(number as usize).map(|call| call.name()),
    };
    // The crate spells `break` as a raw identifier.
    name.map(|name| name.trim_start_matches("r#")).or_else(|| among(&NEWER))
}

/// The widest alignment that a structure's field gets.
pub const fn max_alignment(abi: Abi) -> usize {
    abi.word_size()
}
