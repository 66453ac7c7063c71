//! The requests of ptrace(2). nix's wrappers know no real-time signals.

use libc::{c_int, c_long, c_uint};
use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::arch::{self, Saved};
use crate::model::{Abi, Pid, Tid};

/// Interrupts the tracing thread's wait. By default it is ignored, so nobody relies on it.
pub const WAKE_SIGNAL: Signal = Signal::SIGURG;

pub type SignalInfo = [u8; 128];

/// Why a thread has stopped or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// As `wait` encodes it.
    Ended(c_int),
    Call,
    /// It is about to be given this signal.
    Signal(c_int),
    Forked,
    Exec,
    /// Its process is stopped, by this signal.
    Group(c_int),
    /// By us, or because it is new, or because its process was continued.
    Interrupted,
}

pub enum Call {
    Entry { abi: Abi, number: u32, arguments: [u64; 6], stack_pointer: u64, by_filter: bool },
    Exit(i64),
}

pub fn allow_waking() -> nix::Result<()> {
    extern "C" fn nothing(_: c_int) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(WAKE_SIGNAL, &action) }?;
    SigSet::from(WAKE_SIGNAL).thread_unblock()
}

pub fn own_thread() -> Tid {
    Tid(nix::unistd::gettid().as_raw() as u32)
}

/// One of our own threads. Unlike a pthread_t, its id is safe to use once it has been joined.
pub fn wake(tid: Tid) {
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), tid.0, WAKE_SIGNAL as c_int) };
}

/// Only of this thread's tracees. None where none is ready and `blocks` is not set.
pub fn wait(blocks: bool) -> nix::Result<Option<(Tid, Stop)>> {
    wait_into(None, blocks, None)
}

/// Also tells how much CPU time the kernel has spent on the thread's process, in nanoseconds.
pub fn wait_timed(
    whom: Option<Tid>,
    blocks: bool,
    system_time: &mut u64,
) -> nix::Result<Option<(Tid, Stop)>> {
    // SAFETY: the structure holds only numbers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    let found = wait_into(whom, blocks, Some(&mut usage));
    *system_time = (usage.ru_stime.tv_sec * 1_000_000 + usage.ru_stime.tv_usec) as u64 * 1000;
    found
}

/// Whose report is next, and if that is of a process's end, its CPU time in nanoseconds. That can be
/// read only until the report is taken, and what `wait4` tells includes the children's.
pub fn peek(whom: Option<Tid>, blocks: bool) -> nix::Result<Option<(Tid, Option<u64>)>> {
    let flags = libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    let flags = flags | if blocks { 0 } else { libc::WNOHANG };
    let (kind, id) = whom.map_or((libc::P_ALL, 0), |tid| (libc::P_PID, tid.0));
    // SAFETY: the structure holds only numbers, and the call fills in the id or leaves it zero.
    let (code, id) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id, &mut info, flags))?;
        (info.si_code, info.si_pid())
    };
    let has_ended = [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&code);
    let clock = || nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(id)).ok()?.now().ok();
    let time = has_ended.then(clock).flatten().map(std::time::Duration::from);
    Ok((id != 0).then_some((Tid(id as u32), time.map(|time| time.as_nanos() as u64))))
}

/// Takes one thread's report. One that `peek` has found is gone if the thread has been killed since.
pub fn take(tid: Tid) -> Option<(Tid, Stop)> {
    wait_for(tid, false).ok()?
}

pub fn wait_for(tid: Tid, blocks: bool) -> nix::Result<Option<(Tid, Stop)>> {
    wait_into(Some(tid), blocks, None)
}

fn wait_into(
    whom: Option<Tid>,
    blocks: bool,
    usage: Option<&mut libc::rusage>,
) -> nix::Result<Option<(Tid, Stop)>> {
    let whom = whom.map_or(-1, |tid| tid.0 as i32);
    let usage = usage.map_or(std::ptr::null_mut(), std::ptr::from_mut);
    let (mut status, flags) =
        (0, libc::__WALL | libc::__WNOTHREAD | if blocks { 0 } else { libc::WNOHANG });
    // SAFETY: `status` is a live integer, and `usage` is live or null.
    let tid = Errno::result(unsafe { libc::wait4(whom, &mut status, flags, usage) })?;
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended(status),
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Call,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
        (libc::PTRACE_EVENT_STOP, signal) => Stop::Group(signal),
        _ => Stop::Forked,
    };
    Ok((tid != 0).then_some((Tid(tid as u32), stop)))
}

/// The requests that take no pointer.
enum Plain {
    Seize = libc::PTRACE_SEIZE as _,
    SetOptions = libc::PTRACE_SETOPTIONS as _,
    Interrupt = libc::PTRACE_INTERRUPT as _,
    Syscall = libc::PTRACE_SYSCALL as _,
    Continue = libc::PTRACE_CONT as _,
    Step = libc::PTRACE_SINGLESTEP as _,
    Listen = libc::PTRACE_LISTEN as _,
    Detach = libc::PTRACE_DETACH as _,
}

fn plain(request: Plain, tid: Tid, data: c_int) -> nix::Result<()> {
    // SAFETY: these requests read and write no memory.
    Errno::result(unsafe { libc::ptrace(request as _, tid.0, 0_usize, c_long::from(data)) })
        .map(drop)
}

/// # Safety
/// With this `address`, the request must touch no memory but `value`.
unsafe fn with<T>(request: c_uint, tid: Tid, address: usize, mut value: T) -> Option<T> {
    // SAFETY: the caller vouches for the request.
    (unsafe { libc::ptrace(request as _, tid.0, address, &raw mut value) } >= 0).then_some(value)
}

pub fn seize(tid: Tid, options: c_int) -> nix::Result<()> {
    plain(Plain::Seize, tid, options)
}

/// False too where the kernel will not say.
pub fn have_same_memory(first: Tid, second: Tid) -> bool {
    const KCMP_VM: c_int = 1;
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_kcmp, first.0, second.0, KCMP_VM, 0_usize, 0_usize) == 0 }
}

// A thread can be killed at any time. These then fail, and its end is the next thing heard of it.

pub fn has_thread(pid: Pid, tid: Tid) -> bool {
    // SAFETY: the call takes no pointer, and with no signal it sends nothing.
    Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, pid.0, tid.0, 0) }) != Err(Errno::ESRCH)
}

pub fn set_options(tid: Tid, options: c_int) {
    let _ = plain(Plain::SetOptions, tid, options);
}

pub fn interrupt(tid: Tid) {
    let _ = plain(Plain::Interrupt, tid, 0);
}

pub fn resume(tid: Tid, stops_at_calls: bool, signal: c_int) {
    let _ = plain(if stops_at_calls { Plain::Syscall } else { Plain::Continue }, tid, signal);
}

pub fn step(tid: Tid, signal: c_int) {
    let _ = plain(Plain::Step, tid, signal);
}

/// Leaves it stopped until its process is continued.
pub fn listen(tid: Tid) {
    let _ = plain(Plain::Listen, tid, 0);
}

pub fn detach(tid: Tid, signal: c_int) {
    let _ = plain(Plain::Detach, tid, signal);
}

/// After a fork the new thread, and after an exec the id that the thread had.
pub fn other_thread(tid: Tid) -> Option<Tid> {
    // SAFETY: it writes one long.
    unsafe { with(libc::PTRACE_GETEVENTMSG as _, tid, 0, 0_u64) }.map(|id| Tid(id as u32))
}

pub fn signal_info(tid: Tid) -> Option<SignalInfo> {
    // SAFETY: it writes one siginfo_t, which has this size.
    unsafe { with(libc::PTRACE_GETSIGINFO as _, tid, 0, [0; 128]) }
}

/// At a signal's stop, replaces what the thread will be told of it.
pub fn set_signal_info(tid: Tid, info: SignalInfo) {
    // SAFETY: it reads one siginfo_t, which has this size.
    unsafe { with(libc::PTRACE_SETSIGINFO as _, tid, 0, info) };
}

pub fn signal_code(info: &SignalInfo) -> c_int {
    c_int::from_ne_bytes([info[8], info[9], info[10], info[11]])
}

pub fn blocked_signals(tid: Tid) -> Option<u64> {
    // SAFETY: it writes as many bytes as the address says.
    unsafe { with(linux_raw_sys::ptrace::PTRACE_GETSIGMASK, tid, 8, 0_u64) }
}

pub fn block_signals(tid: Tid, mask: u64) {
    // SAFETY: it reads as many bytes as the address says.
    unsafe { with(linux_raw_sys::ptrace::PTRACE_SETSIGMASK, tid, 8, mask) };
}

/// EIO if this kernel does not know the request.
pub fn try_asking_for_call(tid: Tid) -> nix::Result<()> {
    // SAFETY: it writes no more bytes than the address says.
    let answer = unsafe { with(linux_raw_sys::ptrace::PTRACE_GET_SYSCALL_INFO, tid, 8, 0_u64) };
    answer.map(drop).ok_or(Errno::EIO)
}

pub fn call(tid: Tid) -> Option<Call> {
    const ENTRY: u8 = 1;
    const EXIT: u8 = 2;
    const SECCOMP: u8 = 3;
    const WORDS: usize = 10;
    // SAFETY: it writes no more bytes than the address says.
    let words = unsafe {
        with(linux_raw_sys::ptrace::PTRACE_GET_SYSCALL_INFO, tid, 8 * WORDS, [0_u64; WORDS])
    }?;
    let [kind_and_abi, _instruction, stack_pointer, first, arguments @ ..] = words;
    let abi =
        if (kind_and_abi >> 32) as u32 == arch::AUDIT_ABIS[0] { Abi::Native } else { Abi::Compat };
    let word = |bits: u64| bits & u64::MAX >> (64 - 8 * abi.word_size());
    match kind_and_abi as u8 {
        ENTRY | SECCOMP => Some(Call::Entry {
            abi,
            number: first as u32,
            arguments: arguments.map(word),
            stack_pointer,
            by_filter: kind_and_abi as u8 == SECCOMP,
        }),
        EXIT => Some(Call::Exit(crate::model::sign_extend(first, abi.word_size()))),
        _ => None,
    }
}

pub fn registers(tid: Tid) -> Option<Saved> {
    let mut saved = Saved::default();
    transfer(Direction::Read, tid, &mut saved).map(|()| saved)
}

pub fn thread_pointer(tid: Tid, saved: &Saved) -> Option<u64> {
    const NT_ARM_TLS: usize = 0x401;
    saved.thread_pointer().or_else(|| {
        let mut word = 0_u64;
        let set = libc::iovec { iov_base: (&raw mut word).cast(), iov_len: size_of_val(&word) };
        // SAFETY: a request for a set keeps within the word.
        unsafe { with(linux_raw_sys::ptrace::PTRACE_GETREGSET, tid, NT_ARM_TLS, set) }?;
        Some(word)
    })
}

/// One word of the vector registers, which have two each.
pub fn vector_word(tid: Tid, index: usize) -> Option<u64> {
    let mut words = [0_u64; 66];
    let set = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    // SAFETY: a request for a set keeps within the vector.
    unsafe { with(linux_raw_sys::ptrace::PTRACE_GETREGSET, tid, libc::NT_PRFPREG as usize, set) }?;
    words.get(arch::FIRST_VECTOR_WORD + index).copied()
}

/// The latest has the highest index.
pub fn seccomp_filter(tid: Tid, index: usize) -> Option<Vec<u8>> {
    const GET_FILTER: c_uint = 0x420c;
    let mut program = [0_u64; libc::BPF_MAXINSNS as usize];
    // SAFETY: no filter has more instructions than that, each of eight bytes.
    let count = unsafe { libc::ptrace(GET_FILTER as _, tid.0, index, program.as_mut_ptr()) };
    Some(bytemuck::cast_slice(program.get(..usize::try_from(count).ok()?)?).into())
}

pub fn set_registers(tid: Tid, mut saved: Saved) {
    transfer(Direction::Write, tid, &mut saved);
}

/// Of the system call that it is in.
pub fn set_result(tid: Tid, result: i64) {
    if let Some(mut saved) = registers(tid) {
        saved.set_result(result);
        set_registers(tid, saved);
    }
}

/// At a call's entry, makes it another one. With -1 none is made.
#[cfg(target_arch = "x86_64")]
pub fn set_call_number(tid: Tid, number: i32) {
    if let Some(mut saved) = registers(tid) {
        saved.0[libc::ORIG_RAX as usize] = i64::from(number) as u64;
        set_registers(tid, saved);
    }
}

/// At a call's entry, makes it another one. With -1 none is made.
#[cfg(target_arch = "aarch64")]
pub fn set_call_number(tid: Tid, mut number: i32) {
    const NT_ARM_SYSTEM_CALL: usize = 0x404;
    let set = libc::iovec { iov_base: (&raw mut number).cast(), iov_len: size_of_val(&number) };
    // SAFETY: a request for a set keeps within the number.
    unsafe { with(linux_raw_sys::ptrace::PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, set) };
}

pub fn send(pid: Pid, tid: Tid, signal: c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_tgkill, pid.0, tid.0, signal) };
}

/// False for information that only the kernel or the process itself may make.
pub fn queue(pid: Pid, tid: Tid, info: &SignalInfo) -> bool {
    let signal = c_int::from_ne_bytes([info[0], info[1], info[2], info[3]]);
    // SAFETY: it reads one siginfo_t, which has this size.
    unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid.0, tid.0, signal, info.as_ptr()) == 0 }
}

enum Direction {
    Read,
    Write,
}

fn transfer(direction: Direction, tid: Tid, saved: &mut Saved) -> Option<()> {
    use linux_raw_sys::ptrace::{PTRACE_GETREGSET, PTRACE_SETREGSET};
    let request = arch::REGISTER_REQUESTS[direction as usize];
    let set = libc::iovec { iov_base: saved.0.as_mut_ptr().cast(), iov_len: size_of_val(&saved.0) };
    // SAFETY: a request for a set keeps within the vector, and `Saved` has room for any other's.
    unsafe {
        match request {
            PTRACE_GETREGSET | PTRACE_SETREGSET => {
                with(request, tid, libc::NT_PRSTATUS as usize, set).map(drop)
            }
            _ => with(request, tid, 0, saved.0).map(|words| saved.0 = words),
        }
    }
}
