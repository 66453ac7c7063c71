//! Keeping a SIGTRAP that has been sent to a thread which blocks it.
//!
//! It cannot stay pending in the kernel while the thread runs, since the block is lifted then. So we
//! take it, and send it again for each system call and as we detach, when the block is back.

use super::sys::{self, SignalInfo};
use super::tracer::Tracer;
use super::trap_action::ACTIONS;
use super::trap_mask::{MASKS, TRAP};
use crate::abi;
use crate::arch::EmulatedMemory as _;
use crate::capture::memory::ThreadMemory;
use crate::model::{Abi, Pid, Tid};
use crate::os::procfs;

#[derive(Clone, Copy)]
pub struct WithheldTrap {
    pub pid: Pid,
    /// None for one that was sent to the whole process.
    pub tid: Option<Tid>,
    info: SignalInfo,
}

impl WithheldTrap {
    /// Only one from `sigqueue` and its like can be sent with its own information.
    fn send_to(&self, tid: Tid) {
        if !sys::queue(self.pid, tid, &self.info) {
            sys::send(self.pid, tid, libc::SIGTRAP);
        }
    }

    /// The start of its `siginfo_t`, which has no padding in a 32-bit program.
    fn info_for(&self, abi: Abi) -> Vec<u8> {
        match abi {
            Abi::Native => self.info.into(),
            Abi::Compat => [&self.info[..12], &self.info[16..28]].concat(),
        }
    }
}

impl Tracer<'_> {
    /// At the stop for one that was sent. Gives what the thread is to be told of it, or None if the
    /// thread blocks it.
    pub fn take_sent_trap(&mut self, tid: Tid, info: SignalInfo) -> Option<SignalInfo> {
        let thread = self.threads.get_mut(&tid)?;
        let is_for_process = matches!(sys::signal_code(&info), libc::SI_USER | libc::SI_QUEUE);
        let new = WithheldTrap { pid: thread.pid, tid: (!is_for_process).then_some(tid), info };
        let trap = thread.returned_trap.take().unwrap_or(new);
        if !thread.has_lifted_block {
            sys::set_signal_info(tid, trap.info);
            return Some(trap.info);
        }
        // In sigwait, a thread has the signals unblocked that it waits for.
        let accepts =
            |other: Tid| procfs::signals(other, "SigBlk").is_some_and(|it| it & TRAP == 0);
        let mut others =
            self.threads.iter().filter(|(_, it)| it.pid == trap.pid && !it.has_lifted_block);
        match others.find(|(other, _)| trap.tid.is_none() && accepts(**other)) {
            Some((&other, _)) => self.send_trap(other, trap),
            None if self
                .withheld_traps
                .iter()
                .any(|it| (it.pid, it.tid) == (trap.pid, trap.tid)) => {}
            None => self.withheld_traps.push(trap),
        }
        None
    }

    fn send_trap(&mut self, tid: Tid, trap: WithheldTrap) {
        self.threads.entry(tid).and_modify(|thread| thread.returned_trap = Some(trap));
        trap.send_to(tid);
    }

    /// At the entry of a call. One of the process's would be kept from the other threads for as long
    /// as the call lasts, so where there are any, it goes only to a call that is about signals.
    pub fn return_traps(&mut self, tid: Tid, name: &str) {
        if self.withheld_traps.is_empty() {
            return;
        }
        let Some(pid) = self.threads.get(&tid).map(|it| it.pid) else { return };
        let is_alone = !self.threads.iter().any(|(id, other)| *id != tid && other.pid == pid);
        let takes_shared = is_alone || MASKS.contains(&name) || ACTIONS.contains(&name);
        let position_of =
            |wanted| self.withheld_traps.iter().position(|it| (it.pid, it.tid) == (pid, wanted));
        let shared = if takes_shared { position_of(None) } else { None };
        if let Some(position) = position_of(Some(tid)).or(shared) {
            let trap = self.withheld_traps.swap_remove(position);
            self.send_trap(tid, trap);
        }
    }

    /// At the exit of a call, which may have taken or discarded it.
    pub fn check_returned_trap(&mut self, tid: Tid, result: i64) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let is_gone = |_: &mut _| procfs::signals(tid, "SigPnd").is_some_and(|it| it & TRAP == 0);
        let (Some(trap), Some((call, _))) = (thread.returned_trap.take_if(is_gone), thread.call)
        else {
            return;
        };
        let is_wait = abi::lookup(call.abi, call.number)
            .is_some_and(|it| it.name.starts_with("rt_sigtimedwait"));
        if is_wait && result == i64::from(libc::SIGTRAP) {
            ThreadMemory(tid).write(call.registers[1], &trap.info_for(call.abi));
        }
    }

    /// Once a process's threads have their blocks back for good.
    pub fn release_traps(&mut self, is_meant: impl Fn(Pid) -> bool) {
        for trap in self.withheld_traps.extract_if(.., |trap| is_meant(trap.pid)) {
            match trap.tid {
                Some(tid) => trap.send_to(tid),
                // SAFETY: the call takes no pointer.
                None => _ = unsafe { libc::kill(trap.pid.0 as i32, libc::SIGTRAP) },
            }
        }
    }
}
