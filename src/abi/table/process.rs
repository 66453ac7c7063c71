//! Calls on processes, threads, scheduling and credentials.

use linux_raw_sys::general::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_SETTLS,
};

use super::control::{FUTEX, SECCOMP};
use super::mount::IDS;
use super::prctl::{ARCH_PRCTL, PRCTL};
use super::ptrace::{PTRACE, REQUEST};
use crate::abi::Call;
use crate::abi::layouts::*;
use crate::abi::names::{file, process as names};
use crate::abi::short::*;

pub const CLONE_FLAGS: Type = Labelled(&special(Width::Long, Notation::CloneFlags));
pub const PARENT_TID: Type = Choice(
    Selector::Argument(0, (CLONE_PARENT_SETTID | CLONE_PIDFD) as u64),
    &[(0, Unused), (CLONE_PIDFD as u64, Labelled(&output(&FD)))],
    &Labelled(&output(&INT)),
);
pub const CHILD_TID: Type =
    When(0, (CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID) as u64, &Labelled(&ADDRESS));
pub const TLS: Type = When(0, CLONE_SETTLS as u64, &Labelled(&ADDRESS));
pub const WAIT_STATUS: Type = Pointer(OutIfPositive, &special(Width::Int, Notation::WaitStatus));
/// `waitid` leaves the rest, with the child's times, as it was.
const CHILD_STATE: Type = in_strace(
    &output(&SIGINFO),
    &output(&only!(SIGINFO; si_signo si_code si_errno si_pid si_uid si_status)),
);
pub const WAIT_OPTIONS: Type = flags(&names::WAIT);
pub const RESOURCE: Type = one_of(&names::RESOURCE);
pub const FUTEX_OPERATION: Type = special(Width::Int, Notation::FutexOperation);
const SCHEDULER: Style = Style::Special(Notation::Scheduler);
const FUTEX_MASK: Type = Type::Int(Width::Long, Style::NamedOrHex(&names::FUTEX_BITSET));
const COMPARED: Selector = Selector::Argument(2, LOW);
/// The types from 1 to 6 compare something of which a process has only one.
macro_rules! compared {
    ($file:expr, $epoll:expr) => {
        Choice(
            COMPARED,
            &[
                (0, $file),
                (1, Unused),
                (2, Unused),
                (3, Unused),
                (4, Unused),
                (5, Unused),
                (6, Unused),
                (7, $epoll),
            ],
            &HEX_LONG,
        )
    };
}
const FUTEX_FLAGS: Type = flags(&names::FUTEX2);

pub const CALLS: &[Call] = calls! {
    fork [PROCESS] ();
    vfork [PROCESS] ();
    clone [PROCESS] (flags: CLONE_FLAGS, child_stack: Labelled(&ADDRESS), parent_tid: PARENT_TID, child_tidptr: CHILD_TID, tls: TLS);
    clone3 [PROCESS] (args: Buffer(InOut, Count::Argument(1), Content::CloneArguments), size: ULONG);
    execve [FILE PROCESS] (path: Path, argv: Arguments, envp: Environment);
    execveat [FILE DESC PROCESS] (dirfd: DIRFD, path: Path, argv: Arguments, envp: Environment, flags: flags(&file::EXEC_AT));
    exit [PROCESS] (status: INT);
    exit_group [PROCESS] (status: INT);
    wait4 [PROCESS] (pid: INT, wstatus: WAIT_STATUS, options: WAIT_OPTIONS, rusage: Pointer(OutIfPositive, &RUSAGE));
    waitid [PROCESS] (idtype: one_of(&names::WAIT_ID), id: Choice(Selector::Argument(0, LOW), &[(3, FD)], &INT), infop: CHILD_STATE, options: WAIT_OPTIONS, rusage: output(&RUSAGE));
    unshare [] (flags: long_flags(&names::UNSHARE));
    setns [DESC] (fd: FD, nstype: flags(&names::NAMESPACES));
    listns [] (req: Extensible(In, &NAMESPACE_REQUEST, Count::Field("size")), ns_ids: IDS, nr_ns_ids: ULONG, flags: HEX);
    pidfd_open [DESC] (pid: INT, flags: flags(&names::PIDFD)) -> NEW_FD;
    pidfd_getfd [DESC] (pidfd: FD, targetfd: foreign_fd(0), flags: HEX) -> NEW_FD;
    kcmp [] (pid1: INT, pid2: INT, r#type: one_of(&names::COMPARED), idx1: compared!(foreign_fd(0), foreign_fd(0)), idx2: compared!(foreign_fd(1), input(&EPOLL_SLOT)));
    ptrace [] (request: REQUEST, pid: INT, addr: ADDRESS, data: ADDRESS) => PTRACE;
    prctl [CREDS] (option: one_of(&names::PRCTL_OPTION), arg2: HEX_LONG, arg3: HEX_LONG, arg4: HEX_LONG, arg5: HEX_LONG) => PRCTL;
    arch_prctl [] (code: one_of(&names::ARCH_PRCTL_CODE), addr: HEX_LONG) => ARCH_PRCTL;
    seccomp [] (operation: one_of(&names::SECCOMP_OPERATION), flags: HEX, args: ADDRESS) => SECCOMP;
    personality [] (persona: special(Width::Int, Notation::Personality)) -> Returns::Hexadecimal("", Style::Special(Notation::Personality));

    getpid [PURE] ();
    getppid [PURE] ();
    gettid [PURE] ();
    getpgrp [PURE] ();
    getpgid [] (pid: INT);
    setpgid [] (pid: INT, pgid: INT);
    getsid [] (pid: INT);
    setsid [] ();
    set_tid_address [] (tidptr: ADDRESS);
    set_robust_list [] (head: ADDRESS, len: ULONG);
    get_robust_list [] (pid: INT, head: output(&ADDRESS), len: output(&ULONG));
    set_thread_area [] (u_info: Pointer(Updated, &USER_DESC)) -> Returns::ThreadArea;
    get_thread_area [] (u_info: Either(Selector::Success, &output(&USER_DESC), &input(&USER_DESC_WANTED)));
    modify_ldt [] (func: INT, ptr: Choice(Selector::Argument(2, WHOLE), &[(16, input(&USER_DESC))], &ADDRESS), bytecount: ULONG) -> Returns::NarrowError;
    rseq [] (rseq: sized_in(&RSEQ, 1), rseq_len: UINT, flags: flags(&names::RSEQ_FLAGS), sig: HEX);
    rseq_slice_yield [] ();
    uretprobe [] ();
    uprobe [] ();

    futex [] (uaddr: ADDRESS, op: FUTEX_OPERATION, val: UINT, timeout: ADDRESS, uaddr2: ADDRESS, val3: HEX) => FUTEX;
    futex_waitv [] (waiters: List(In, &Capped(&FUTEX_WAITER, 128), Count::Argument(1)), nr_futexes: UINT, flags: HEX, timeout: input(&TIMESPEC64), clockid: CLOCK_ID);
    futex_wake [] (uaddr: ADDRESS, mask: FUTEX_MASK, nr: INT, flags: FUTEX_FLAGS);
    futex_wait [] (uaddr: ADDRESS, val: ULONG, mask: FUTEX_MASK, flags: FUTEX_FLAGS, timeout: input(&TIMESPEC64), clockid: CLOCK_ID);
    futex_requeue [] (waiters: List(In, &FUTEX_WAITER, Count::Fixed(2)), flags: HEX, nr_wake: INT, nr_requeue: INT);

    getuid [CREDS PURE] ();
    geteuid [CREDS PURE] ();
    getgid [CREDS PURE] ();
    getegid [CREDS PURE] ();
    setuid [CREDS] (uid: ID);
    setgid [CREDS] (gid: ID);
    setfsuid [CREDS] (fsuid: ID);
    setfsgid [CREDS] (fsgid: ID);
    setreuid [CREDS] (ruid: ID, euid: ID);
    setregid [CREDS] (rgid: ID, egid: ID);
    setresuid [CREDS] (ruid: ID, euid: ID, suid: ID);
    setresgid [CREDS] (rgid: ID, egid: ID, sgid: ID);
    getresuid [CREDS] (ruid: output(&ID), euid: output(&ID), suid: output(&ID));
    getresgid [CREDS] (rgid: output(&ID), egid: output(&ID), sgid: output(&ID));
    getgroups [CREDS] (size: INT, list: List(Out, &ID, Count::Result(0)));
    setgroups [CREDS] (size: INT, list: List(In, &ID, Count::AtMost(0, 65536)));
    capget [CREDS] (header: input(&CAPABILITY_HEADER), data: Buffer(Out, Count::Capabilities, Content::Capabilities));
    capset [CREDS] (header: input(&CAPABILITY_HEADER), data: Buffer(In, Count::Capabilities, Content::Capabilities));

    getrlimit [] (resource: RESOURCE, rlim: output(&RLIMIT));
    setrlimit [] (resource: RESOURCE, rlim: input(&RLIMIT));
    prlimit64 [] (pid: INT, resource: RESOURCE, new_limit: input(&RLIMIT64), old_limit: output(&RLIMIT64));
    getrusage [] (who: one_of(&names::USAGE_OF), usage: output(&RUSAGE));
    times [] (buf: output(&TMS));
    getpriority [] (which: one_of(&names::PRIORITY_OF), who: INT);
    setpriority [] (which: one_of(&names::PRIORITY_OF), who: INT, prio: INT);
    ioprio_get [] (which: one_of(&names::IO_PRIORITY_OF), who: INT) -> Returns::Explained("", Style::Special(Notation::IoPriority));
    ioprio_set [] (which: one_of(&names::IO_PRIORITY_OF), who: INT, ioprio: special(Width::Int, Notation::IoPriority));
    getcpu [] (cpu: output(&UINT), node: output(&UINT), tcache: ADDRESS);
    sched_yield [] ();
    sched_setparam [] (pid: INT, param: input(&SCHED_PARAM));
    sched_getparam [] (pid: INT, param: output(&SCHED_PARAM));
    sched_setscheduler [] (pid: INT, policy: Type::Int(Width::Int, SCHEDULER), param: input(&SCHED_PARAM));
    sched_getscheduler [] (pid: INT) -> Returns::Hexadecimal("", SCHEDULER);
    sched_get_priority_max [] (policy: POLICY);
    sched_get_priority_min [] (policy: POLICY);
    sched_rr_get_interval [] (pid: INT, tp: output(&TIMESPEC));
    sched_setaffinity [] (pid: INT, cpusetsize: UINT, mask: Buffer(In, Count::Argument(1), Content::CpuSet));
    sched_getaffinity [] (pid: INT, cpusetsize: UINT, mask: Buffer(Out, Count::Result(1), Content::CpuSet));
    sched_setattr [] (pid: INT, attr: SizeIfRefused(&Extensible(In, &NEW_SCHED_ATTR, Count::Field("size"))), flags: HEX);
    sched_getattr [] (pid: INT, attr: Extensible(Out, &SCHED_ATTR, Count::Argument(2)), size: UINT, flags: flags(&names::SCHEDULER_QUERY));
};
