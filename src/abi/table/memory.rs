//! Calls on the address space.

use super::control::MEMBARRIER;
use crate::abi::layouts::*;
use crate::abi::names::memory as names;
use crate::abi::short::*;
use crate::abi::{Call, Direction};

pub const PROTECTION: Type = flags_of(Width::Long, &names::PROTECTION);
pub const MAP_FLAGS: Type = special(Width::Int, Notation::MapFlags);
const ADVICE: Type = one_of(&names::MEMORY_ADVICE);
const NODE_WORD: Type =
    PerAbi(&Type::Int(Width::Long, Style::Padded(16)), &Type::Int(Width::Long, Style::Padded(8)));
/// The kernel takes an address with `MREMAP_MAYMOVE` and either `MREMAP_FIXED` or `MREMAP_DONTUNMAP`.
const NEW_PLACE: Type =
    Choice(Selector::Argument(3, 7), &[(3, ADDRESS), (5, ADDRESS), (7, ADDRESS)], &Unused);
const RESIDENCE: Type = parts(Width::Byte, &[Part::Always(1, Style::Unsigned)]);
const REMOTE: Type = List(In, &IOVEC, Count::Argument(4));

const fn nodes(direction: Direction, count: usize) -> Type {
    List(direction, &NODE_WORD, Count::Nodes(count))
}

const fn policy(width: Width) -> Type {
    special(width, Notation::MemoryPolicy)
}

pub const CALLS: &[Call] = calls! {
    brk [MEMORY] (addr: ADDRESS) -> NEW_ADDRESS;
    mmap [DESC MEMORY] (addr: ADDRESS, length: ULONG, prot: PROTECTION, flags: MAP_FLAGS, fd: FD, offset: HEX_LONG) -> NEW_ADDRESS;
    munmap [MEMORY] (addr: ADDRESS, length: ULONG);
    mprotect [MEMORY] (addr: ADDRESS, length: ULONG, prot: PROTECTION);
    mremap [MEMORY] (old_address: ADDRESS, old_size: ULONG, new_size: ULONG, flags: long_flags(&names::REMAP), new_address: NEW_PLACE) -> NEW_ADDRESS;
    msync [MEMORY] (addr: ADDRESS, length: ULONG, flags: flags(&names::MSYNC));
    mincore [MEMORY] (addr: ADDRESS, length: ULONG, vec: List(Out, &RESIDENCE, Count::Pages(1)));
    madvise [MEMORY] (addr: ADDRESS, length: ULONG, advice: ADVICE);
    mseal [MEMORY] (addr: ADDRESS, length: ULONG, flags: HEX_LONG);
    mlock [MEMORY] (addr: ADDRESS, length: ULONG);
    mlock2 [MEMORY] (addr: ADDRESS, length: ULONG, flags: flags(&names::MLOCK));
    munlock [MEMORY] (addr: ADDRESS, length: ULONG);
    mlockall [MEMORY] (flags: flags(&names::LOCK_ALL));
    munlockall [MEMORY] ();
    remap_file_pages [MEMORY] (addr: ADDRESS, size: ULONG, prot: PROTECTION, pgoff: ULONG, flags: MAP_FLAGS);
    map_shadow_stack [MEMORY] (addr: ADDRESS, size: ULONG, flags: flags(&names::SHADOW_STACK)) -> NEW_ADDRESS;
    pkey_mprotect [MEMORY] (addr: ADDRESS, length: ULONG, prot: PROTECTION, pkey: INT);
    pkey_alloc [] (flags: HEX_LONG, access_rights: long_flags(&names::KEY_RIGHTS));
    pkey_free [] (pkey: INT);
    membarrier [] (cmd: one_of(&names::BARRIER), flags: flags(&names::BARRIER_FLAGS), cpu_id: When(1, 1, &INT)) => MEMBARRIER;
    userfaultfd [DESC] (flags: flags(&names::USERFAULT)) -> NEW_FD;
    process_vm_readv [] (pid: INT, local_iov: Vector(Out, 2), liovcnt: ULONG, remote_iov: REMOTE, riovcnt: ULONG, flags: ULONG);
    process_vm_writev [] (pid: INT, local_iov: Vector(In, 2), liovcnt: ULONG, remote_iov: REMOTE, riovcnt: ULONG, flags: ULONG);
    process_madvise [DESC] (pidfd: FD, iovec: List(In, &IOVEC, Count::Argument(2)), vlen: ULONG, advice: one_of(&names::REMOTE_ADVICE), flags: HEX);
    process_mrelease [DESC] (pidfd: FD, flags: HEX);

    mbind [MEMORY] (addr: ADDRESS, length: ULONG, mode: policy(Width::Long), nodemask: nodes(In, 4), maxnode: ULONG, flags: flags(&names::POLICY_MOVE));
    set_mempolicy [MEMORY] (mode: policy(Width::Int), nodemask: nodes(In, 2), maxnode: ULONG);
    get_mempolicy [MEMORY] (mode: output(&policy(Width::Int)), nodemask: nodes(Out, 2), maxnode: ULONG, addr: ADDRESS, flags: long_flags(&names::POLICY_QUERY));
    set_mempolicy_home_node [MEMORY] (addr: ADDRESS, length: ULONG, home_node: ULONG, flags: HEX_LONG);
    migrate_pages [MEMORY] (pid: INT, maxnode: ULONG, old_nodes: nodes(In, 1), new_nodes: nodes(In, 1));
    move_pages [MEMORY] (pid: INT, count: ULONG, pages: List(In, &ADDRESS, Count::Argument(1)), nodes: List(In, &INT, Count::Argument(1)), status: List(Out, &special(Width::Int, Notation::NegatedErrno), Count::Argument(1)), flags: flags(&names::PAGE_MOVE));
};
