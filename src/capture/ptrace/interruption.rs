//! Keeping a stop of ours from failing the call that a thread is blocked in.
//!
//! Most calls are restarted by the kernel. Others, such as epoll_wait or any on a socket with a time
//! limit, return EINTR although no handler ran. They have done nothing by then.

use super::ignored_signals::Pending;
use super::sys;
use super::tracer::Tracer;
use crate::abi;
use crate::arch::Registers;
use crate::capture::memory::ThreadMemory;
use crate::model::{CallEntry, Tid};
use crate::os::procfs;

impl Tracer<'_> {
    /// Stops a thread that is to go on being traced.
    pub fn interrupt(&mut self, tid: Tid) {
        let blocked = if self.is_launching { None } else { procfs::blocked_call(tid) };
        self.threads.entry(tid).and_modify(|thread| thread.interrupted = blocked);
        sys::interrupt(tid);
    }

    pub fn on_interrupt(&mut self, tid: Tid) {
        let interrupted = self.threads.get(&tid).and_then(|thread| thread.interrupted);
        let (Some((number, arguments)), Some(saved)) = (interrupted, sys::registers(tid)) else {
            return;
        };
        undo_interruption(tid, Some(arguments[0]));
        // /proc tells whether the thread is still on its way out of that call.
        let abi = Registers::from_kernel(saved.as_kernel()).abi;
        if procfs::blocked_call(tid) == interrupted
            && Pending::for_thread(tid, None) != Pending::Heeded
        {
            self.continue_transfer(tid, &CallEntry::bare(abi, number, arguments), saved.result());
        }
    }
}

/// Has the kernel restart a call that only our own stop has ended. Its time limit starts anew.
pub fn undo_interruption(tid: Tid, first_argument: Option<u64>) {
    // The descriptor is gone even where close fails, and its number may have been reused.
    let is_harmless =
        |abi, number| abi::lookup(abi, number).is_some_and(|call| call.name != "close");
    let restarting = |registers: crate::arch::Saved| {
        registers.restarting(first_argument, &ThreadMemory(tid), is_harmless)
    };
    if let Some(registers) = sys::registers(tid).and_then(restarting) {
        sys::set_registers(tid, registers);
    }
}

/// The result that the call would have had without our restart.
///
/// A connect whose time runs out says whether it started the connection itself.
pub fn as_uninterrupted(tid: Tid, call: &CallEntry<'_>, result: i64) -> i64 {
    const SOCKETCALL_CONNECT: u64 = 3;
    let is_connect = || match abi::lookup(call.abi, call.number).map(|found| found.name) {
        Some("socketcall") => call.registers[0] == SOCKETCALL_CONNECT,
        name => name == Some("connect"),
    };
    if call.entered_earlier && result == -i64::from(libc::EALREADY) && is_connect() {
        sys::set_result(tid, -i64::from(libc::EINPROGRESS));
        return -i64::from(libc::EINPROGRESS);
    }
    result
}
