//! Having the kernel ignore SIGTRAP again, for a process in whose place we have done that.
//!
//! Only the process can ask for it, so one of its threads is borrowed for that call.

use std::time::{Duration, Instant};

use super::interruption::undo_interruption;
use super::sys::{self, Stop};
use crate::arch::{self, EmulatedMemory as _, Registers, Saved};
use crate::capture::memory::ThreadMemory;
use crate::model::{Abi, Pid, Tid};
use crate::os::procfs;

const PATIENCE: Duration = Duration::from_secs(1);

/// For a process that has neither a tracer nor any breakpoints. It stays as it is if that fails.
pub fn ignore_again(pid: Pid) -> Option<()> {
    let tid = procfs::threads(pid).into_iter().find(|&tid| procfs::start_time(tid).is_some())?;
    // A filter of its own might kill it for that call.
    let is_like_us = |key| procfs::property(tid, "status", key) == procfs::own_property(key);
    if !is_like_us("Seccomp") || !is_like_us("Seccomp_filters") {
        return None;
    }
    let instruction = call_instruction(tid)?;
    let blocked = procfs::blocked_call(tid);
    sys::seize(tid, libc::PTRACE_O_TRACESYSGOOD).ok()?;
    sys::interrupt(tid);
    if let Stop::Interrupted = next_stop(tid, PATIENCE)? {
        undo_interruption(tid, blocked.map(|(_, arguments)| arguments[0]));
        borrow(tid, instruction);
    }
    sys::detach(tid, 0);
    Some(())
}

/// Every process has one in its vDSO.
fn call_instruction(tid: Tid) -> Option<u64> {
    let mut vdso = None;
    procfs::mappings(tid, |mapping| {
        if mapping.path == b"[vdso]" {
            vdso = Some((mapping.start.0, mapping.size as usize));
        }
    });
    let (start, size) = vdso?;
    let code = ThreadMemory(tid).bytes(start, size);
    let mut places = memchr::memmem::find_iter(&code, arch::SYSCALL_INSTRUCTION);
    places.find(|at| at % arch::BREAKPOINT.len() == 0).map(|at| start + at as u64)
}

/// The thread is left as it was found, and at the same kind of stop, from which the kernel restarts
/// any call that it was in.
fn borrow(tid: Tid, instruction: u64) -> Option<()> {
    /// Past the part of the stack that a function may use without moving its pointer.
    const BELOW_RED_ZONE: u64 = 192;
    const SIGNAL_SET_SIZE: u64 = 8;
    let (own, mask, memory) = (sys::registers(tid)?, sys::blocked_signals(tid)?, ThreadMemory(tid));
    let registers =
        Some(Registers::from_kernel(own.as_kernel())).filter(|it| it.abi == Abi::Native)?;
    let (place, action) =
        (registers.stack_pointer()?.checked_sub(BELOW_RED_ZONE)?, [libc::SIG_IGN as u64, 0, 0, 0]);
    let action: &[u8] = bytemuck::cast_slice(&action);
    let before = memory.bytes(place, action.len());
    (before.len() == action.len() && memory.write(place, action)).then_some(())?;
    sys::block_signals(tid, u64::MAX);
    make_call(tid, own, instruction, [libc::SIGTRAP as u64, place, 0, SIGNAL_SET_SIZE]);
    memory.write(place, &before);
    sys::set_registers(tid, own);
    sys::block_signals(tid, mask);
    Some(())
}

fn make_call(tid: Tid, mut registers: Saved, instruction: u64, arguments: [u64; 4]) {
    registers.jump(instruction + arch::SYSCALL_INSTRUCTION.len() as u64);
    registers.call_again(libc::SYS_rt_sigaction as u32);
    for (position, value) in arguments.into_iter().enumerate() {
        registers.set_argument(Abi::Native, position, value);
    }
    sys::set_registers(tid, registers);
    let mut stops = 0;
    // Its entry, its exit, and then the stop that is asked for. A stop of its job may come between.
    while stops < 3 {
        if stops == 2 {
            sys::interrupt(tid);
        }
        sys::resume(tid, true, 0);
        // With our registers, the thread must not be left, however long it takes.
        match next_stop(tid, Duration::MAX) {
            None | Some(Stop::Ended(_)) => return,
            Some(stop) => stops += usize::from(stops == 2 || matches!(stop, Stop::Call)),
        }
    }
}

/// Signals are passed on.
fn next_stop(tid: Tid, patience: Duration) -> Option<Stop> {
    let began = Instant::now();
    while began.elapsed() < patience && procfs::tracer(tid) == Some(sys::own_thread()) {
        match sys::take(tid) {
            Some((_, Stop::Signal(signal))) => {
                sys::interrupt(tid);
                sys::resume(tid, true, signal);
            }
            Some((_, stop)) => return Some(stop),
            None => std::thread::sleep(Duration::from_micros(100)),
        }
    }
    None
}
