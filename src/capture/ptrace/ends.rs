//! The end of a thread.

use super::tracer::Tracer;
use crate::model::{Body, CallExit, Death, Pid, Slots, Tid};
use crate::os::procfs;

impl Tracer<'_> {
    pub fn report_death(&mut self, tid: Tid, status: i32, last_thread: bool) {
        if !self.setup.follows_threads {
            return;
        }
        let Some(thread) = self.threads.get(&tid) else { return };
        self.report_last_call(tid);
        let in_call = thread.call.is_some_and(|(_, is_reported)| is_reported);
        self.emit_now(
            tid,
            Body::Death(Death {
                comm: thread.comm,
                status: status as u32,
                process_status: None,
                last_thread,
                in_call,
                cpu_time: if last_thread { self.cpu_time } else { Some(0) },
            }),
        );
    }

    /// At the entry of `exit`. A first thread's end is not told of while others live, but the call's is.
    pub fn report_early_exit(&mut self, tid: Tid) {
        let Some(thread) = self.threads.get(&tid) else { return };
        let Some((call, true)) = thread.call else { return };
        let has_no_filter = || procfs::property(tid, "status", "Seccomp").as_deref() == Some("0");
        // Only a fault that we inject, or a seccomp filter, can make the call return.
        if self.setup.options.reports_stops
            && thread.pid.main_thread() == tid
            && self.setup.options.qualifiers.injections.is_empty()
            && has_no_filter()
        {
            let copied = Slots::default();
            self.emit_now(tid, Body::CallExit(CallExit { result: 0, killed: true, copied }));
            self.threads.entry(tid).and_modify(|thread| thread.call = Some((call, false)));
        }
    }

    /// A first thread's end is reported after all the others', with the status of the process.
    pub fn on_end(&mut self, tid: Tid, status: i32) {
        let is_first = self.threads.get(&tid).is_some_and(|thread| thread.pid.main_thread() == tid);
        if !self.is_ours(tid) || self.setup.options.reports_stops {
            self.report_death(tid, status, is_first);
        }
        self.emit_now(tid, Body::Gone);
        let ended = self.remove(tid);
        self.unclaimed.remove(&tid);
        self.trap_ignorers.remove(&Pid(tid.0));
        self.withheld_traps.retain(|trap| trap.tid.unwrap_or(trap.pid.main_thread()) != tid);
        self.launched.take_if(|pid| pid.main_thread() == tid);
        self.take_back(tid);
        if let Some(parent) = ended {
            self.adopt_orphans(&parent);
        }
    }
}
