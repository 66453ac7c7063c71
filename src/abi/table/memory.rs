//! Calls on the address space, and System V and POSIX IPC.

use linux_raw_sys::general::{MREMAP_FIXED, O_CREAT};

use super::control::MEMBARRIER;
use super::file::OPEN_FLAGS;
use crate::abi::Call;
use crate::abi::layouts::*;
use crate::abi::names::memory as names;
use crate::abi::short::*;

pub const PROTECTION: Type = flags_of(Width::Long, &names::PROTECTION);
pub const MAP_FLAGS: Type = special(Width::Int, Notation::MapFlags);
pub const OPERATIONS: Type = List(In, &SEMBUF, Count::Argument(2));
const ADVICE: Type = one_of(&names::MEMORY_ADVICE);
const POLICY: Type = flags(&names::POLICY);
const KEY: Type = Type::Int(Width::Int, Style::NamedOrHex(&names::IPC_KEY));
const GET_FLAGS: Type = Type::Int(Width::Int, Style::FlagsAndMode(&names::IPC_GET));
const QUEUE_FLAGS: Type = flags(&names::MSG_QUEUE_FLAGS);
const REMOTE: Type = List(In, &IOVEC, Count::Argument(4));

pub const CALLS: &[Call] = calls! {
    brk [MEMORY] (addr: ADDRESS) -> NEW_ADDRESS;
    mmap [DESC MEMORY] (addr: ADDRESS, length: ULONG, prot: PROTECTION, flags: MAP_FLAGS, fd: FD, offset: HEX_LONG) -> NEW_ADDRESS;
    munmap [MEMORY] (addr: ADDRESS, length: ULONG);
    mprotect [MEMORY] (addr: ADDRESS, length: ULONG, prot: PROTECTION);
    mremap [MEMORY] (old_address: ADDRESS, old_size: ULONG, new_size: ULONG, flags: flags(&names::REMAP), new_address: When(3, MREMAP_FIXED as u64, &ADDRESS)) -> NEW_ADDRESS;
    msync [MEMORY] (addr: ADDRESS, length: ULONG, flags: flags(&names::MSYNC));
    mincore [MEMORY] (addr: ADDRESS, length: ULONG, vec: ADDRESS);
    madvise [MEMORY] (addr: ADDRESS, length: ULONG, advice: ADVICE);
    mseal [MEMORY] (addr: ADDRESS, length: ULONG, flags: HEX_LONG);
    mlock [MEMORY] (addr: ADDRESS, length: ULONG);
    mlock2 [MEMORY] (addr: ADDRESS, length: ULONG, flags: flags(&names::MLOCK));
    munlock [MEMORY] (addr: ADDRESS, length: ULONG);
    mlockall [MEMORY] (flags: flags(&names::LOCK_ALL));
    munlockall [MEMORY] ();
    remap_file_pages [MEMORY] (addr: ADDRESS, size: ULONG, prot: PROTECTION, pgoff: ULONG, flags: MAP_FLAGS);
    map_shadow_stack [MEMORY] (addr: ADDRESS, size: ULONG, flags: HEX) -> NEW_ADDRESS;
    pkey_mprotect [MEMORY] (addr: ADDRESS, length: ULONG, prot: PROTECTION, pkey: INT);
    pkey_alloc [] (flags: HEX_LONG, access_rights: flags(&names::KEY_RIGHTS));
    pkey_free [] (pkey: INT);
    membarrier [] (cmd: one_of(&names::BARRIER), flags: flags(&names::BARRIER_FLAGS), cpu_id: When(1, 1, &INT)) => MEMBARRIER;
    userfaultfd [DESC] (flags: flags(&names::USERFAULT)) -> NEW_FD;
    process_vm_readv [] (pid: INT, local_iov: Vector(Out, 2), liovcnt: ULONG, remote_iov: REMOTE, riovcnt: ULONG, flags: ULONG);
    process_vm_writev [] (pid: INT, local_iov: Vector(In, 2), liovcnt: ULONG, remote_iov: REMOTE, riovcnt: ULONG, flags: ULONG);
    process_madvise [DESC] (pidfd: FD, iovec: List(In, &IOVEC, Count::Argument(2)), vlen: ULONG, advice: ADVICE, flags: HEX);
    process_mrelease [DESC] (pidfd: FD, flags: HEX);

    mbind [MEMORY] (addr: ADDRESS, length: ULONG, mode: POLICY, nodemask: Buffer(In, Count::Bits(4), Content::NodeMask), maxnode: ULONG, flags: flags(&names::POLICY_MOVE));
    set_mempolicy [MEMORY] (mode: POLICY, nodemask: Buffer(In, Count::Bits(2), Content::NodeMask), maxnode: ULONG);
    get_mempolicy [MEMORY] (mode: output(&POLICY), nodemask: Buffer(Out, Count::Bits(2), Content::NodeMask), maxnode: ULONG, addr: ADDRESS, flags: flags(&names::POLICY_QUERY));
    set_mempolicy_home_node [MEMORY] (addr: ADDRESS, length: ULONG, home_node: ULONG, flags: HEX_LONG);
    migrate_pages [MEMORY] (pid: INT, maxnode: ULONG, old_nodes: ADDRESS, new_nodes: ADDRESS);
    move_pages [MEMORY] (pid: INT, count: ULONG, pages: List(In, &ADDRESS, Count::Argument(1)), nodes: List(In, &INT, Count::Argument(1)), status: List(Out, &INT, Count::Argument(1)), flags: flags(&names::POLICY_MOVE));

    shmget [IPC] (key: KEY, size: ULONG, flags: Type::Int(Width::Int, Style::FlagsAndMode(&names::SHM_GET)));
    shmat [IPC MEMORY] (shmid: INT, addr: ADDRESS, flags: flags(&names::SHM_ATTACH)) -> NEW_ADDRESS;
    shmdt [IPC MEMORY] (addr: ADDRESS);
    shmctl [IPC] (shmid: INT, cmd: one_of(&names::SHM_COMMAND), buf: ADDRESS);
    semget [IPC] (key: KEY, nsems: INT, flags: GET_FLAGS);
    semop [IPC] (semid: INT, sops: OPERATIONS, nsops: UINT);
    semtimedop [IPC] (semid: INT, sops: OPERATIONS, nsops: UINT, timeout: input(&TIMESPEC));
    semctl [IPC] (semid: INT, semnum: INT, cmd: one_of(&names::SEM_COMMAND), arg: ADDRESS);
    msgget [IPC] (key: KEY, flags: GET_FLAGS);
    msgsnd [IPC] (msqid: INT, msgp: ADDRESS, size: ULONG, flags: QUEUE_FLAGS);
    msgrcv [IPC] (msqid: INT, msgp: ADDRESS, size: ULONG, r#type: LONG, flags: QUEUE_FLAGS);
    msgctl [IPC] (msqid: INT, cmd: one_of(&names::MSG_COMMAND), buf: ADDRESS);
    mq_open [DESC] (name: Label, flags: OPEN_FLAGS, mode: When(1, O_CREAT as u64, &MODE), attr: When(1, O_CREAT as u64, &input(&MQ_ATTR))) -> NEW_FD;
    mq_unlink [] (name: Label);
    mq_timedsend [DESC] (mqdes: FD, msg: data_in(2), length: ULONG, priority: UINT, timeout: input(&TIMESPEC));
    mq_timedreceive [DESC] (mqdes: FD, msg: data_out(2), length: ULONG, priority: output(&UINT), timeout: input(&TIMESPEC));
    mq_notify [DESC] (mqdes: FD, sevp: input(&SIGEVENT));
    mq_getsetattr [DESC] (mqdes: FD, newattr: input(&MQ_ATTR), oldattr: output(&MQ_ATTR));
};
