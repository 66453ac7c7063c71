//! The traced threads, and what is done at each of their stops.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use nix::errno::Errno;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Setup;
use super::forks::Fork;
use super::holder::{Control, news};
use super::ignored_signals::{Pending, Restarts};
use super::injection::{Delayed, Injected};
use super::polling::Polling;
use super::sharing::Sharing;
use super::space::Space;
use super::sys::{self, Stop};
use super::transfers::Transfer;
use super::trap_action::ActionChange;
use super::trap_pending::WithheldTrap;
use crate::arch::Saved;
use crate::capture::stacks::{Known, StackCopier, ThreadState};
use crate::error::note;
use crate::fetch::{CallPrograms, Executor};
use crate::model::{Body, CallEntry, Comm, NO_CPU, Pid, Record, Slots, Tid, Timestamp};
use crate::os::{allocator, procfs, unlinked};
use crate::spec::CallGraph;
use crate::target::{Scope, privileged};

/// A thread can be renamed from outside, so its name is read again after this long.
const NAME_LIFE_NS: u64 = 20_000_000;

/// A wait for a stop can have no time limit, so while a thread is delayed we ask this often.
const DELAY_POLL: std::time::Duration = std::time::Duration::from_micros(100);

#[derive(Clone)]
pub struct Thread<'a> {
    pub pid: Pid,
    pub space: Rc<RefCell<Space<'a>>>,
    /// Not for one that is traced only because it has our breakpoints or our filter.
    pub is_shown: bool,
    /// The call that it is in, and whether that was reported.
    pub call: Option<(CallEntry<'static>, bool)>,
    /// When it entered that, and the tracer's `signals` then.
    pub entered: Instant,
    pub signals_at_entry: u64,
    pub transfer: Option<Transfer>,
    /// When its breakpoints were last looked at.
    pub checked: Instant,
    /// The call that our attaching interrupted, with its arguments.
    pub interrupted: Option<(u32, [u64; 6])>,
    /// Whether it blocks SIGTRAP, and we have unblocked that for now.
    pub has_lifted_block: bool,
    /// What the SIGTRAP that we have made pending for it stands for.
    pub returned_trap: Option<WithheldTrap>,
    pub action_change: Option<ActionChange>,
    /// Set in a fork, and in its child until that first stops.
    pub fork: Option<Fork>,
    /// The process that made it with CLONE_UNTRACED, as a leak check makes its helper.
    pub helps: Option<Pid>,
    /// Whether it has a seccomp filter of its own, which can deny a call before ours sees it.
    pub has_own_filter: bool,
    pub surroundings: super::causes::Surroundings,
    /// Its number.
    pub last_call: u32,
    pub comm: Comm,
    /// When that was read.
    pub named: Timestamp,
    pub injected: Injected<'a>,
    /// That of its process at the entry of its call, where it is measured.
    pub system_time: u64,
    /// Whether its call may count toward a limit.
    pub is_counted: bool,
    pub account: Option<super::accounts::Account>,
}

pub struct Tracer<'a> {
    pub setup: &'a Setup<'a>,
    pub control: &'a Control,
    pub threads: FxHashMap<Tid, Thread<'a>>,
    /// New threads that stopped before their parent told us of them.
    pub unclaimed: FxHashMap<Tid, Stop>,
    /// Stops that came while we waited for one thread.
    pub backlog: VecDeque<(Tid, Stop)>,
    /// The threads that are each still to be asked first, once.
    pub turns: Vec<Tid>,
    pub polling: Polling,
    sharing: Sharing,
    pub launched: Option<Pid>,
    /// Until its exec, the process that we launch is part of rtrace.
    pub is_launching: bool,
    /// Nothing more is reported.
    pub is_muted: bool,
    /// Those of the calls that have been made so far.
    pub call_programs: CallPrograms,
    pub call_executor: Executor,
    pub probe_executor: Executor,
    stack_copier: StackCopier,
    /// How many hits each site has counted.
    pub hits: Vec<u64>,
    /// The processes that ignore SIGTRAP, whatever our breakpoints have made of that.
    pub trap_ignorers: FxHashSet<Pid>,
    /// By its helper, each process that we have let go of for now, and the threads that were shown.
    pub lent: FxHashMap<Tid, (Pid, Vec<Tid>)>,
    pub delayed: Vec<Delayed>,
    /// When any thread's breakpoints were last looked at.
    pub last_check: Instant,
    pub restarts: Restarts,
    pub withheld_traps: Vec<WithheldTrap>,
    /// How many signals all threads have stopped for.
    pub signals: u64,
    pub counted_calls: u64,
    /// That of the process that stopped last, in nanoseconds, where it is measured.
    pub system_time: Option<u64>,
    /// That of the process whose end is being reported, where it is measured.
    pub cpu_time: Option<u64>,
    shown_count: usize,
    warned: Vec<String>,
}

impl<'a> Tracer<'a> {
    pub fn new(setup: &'a Setup<'a>, control: &'a Control) -> Self {
        let launched = if let Scope::Launched(pid) = setup.scope { Some(*pid) } else { None };
        let (hits, is_launching) = (vec![0; setup.points.site_count], launched.is_some());
        let call_programs = CallPrograms::empty(setup.copying);
        Self {
            setup,
            control,
            threads: Default::default(),
            unclaimed: Default::default(),
            backlog: Default::default(),
            turns: Vec::new(),
            polling: Polling::new(),
            sharing: Sharing::default(),
            launched,
            is_launching,
            is_muted: false,
            call_executor: Executor::new(call_programs.limits),
            call_programs,
            probe_executor: Executor::new(setup.points.limits),
            stack_copier: StackCopier::new(setup.copies_interpreters),
            hits,
            trap_ignorers: Default::default(),
            lent: Default::default(),
            delayed: Vec::new(),
            last_check: Instant::now(),
            restarts: Restarts::default(),
            withheld_traps: Vec::new(),
            signals: 0,
            counted_calls: 0,
            system_time: setup.options.measures_system_time.then_some(0),
            cpu_time: None,
            shown_count: 0,
            warned: Default::default(),
        }
    }

    pub fn add(
        &mut self,
        tid: Tid,
        pid: Pid,
        space: Rc<RefCell<Space<'a>>>,
        is_shown: bool,
    ) -> &mut Thread<'a> {
        self.shown_count += usize::from(is_shown);
        let thread = Thread {
            pid,
            space,
            is_shown,
            call: None,
            last_call: 0,
            entered: Instant::now(),
            signals_at_entry: 0,
            transfer: None,
            checked: Instant::now(),
            returned_trap: None,
            interrupted: None,
            has_lifted_block: false,
            action_change: None,
            fork: None,
            helps: None,
            has_own_filter: false,
            surroundings: Default::default(),
            comm: Comm::default(),
            named: Timestamp(0),
            injected: Injected::default(),
            system_time: 0,
            is_counted: false,
            account: self.read_account(tid),
        };
        self.threads.entry(tid).insert_entry(thread).into_mut()
    }

    pub fn remove(&mut self, tid: Tid) -> Option<Thread<'a>> {
        self.forget_delay(tid);
        self.restarts.forget(tid);
        self.threads.remove(&tid).inspect(|thread| self.shown_count -= usize::from(thread.is_shown))
    }

    pub fn run(&mut self) {
        loop {
            let is_short = allocator::has_used_reserve();
            if !self.is_muted
                && (self.shown_count == 0 || is_short || self.control.stop.load(Ordering::Acquire))
            {
                if is_short {
                    note(format_args!("the trace ends here: {}", allocator::Shortage));
                }
                self.control.stopping.store(true, Ordering::Release);
                let is_needed = self.setup.is_filtered && !self.setup.options.kills_on_exit;
                if !is_needed || self.threads.is_empty() {
                    return;
                }
                // Without a tracer, the calls that the filter picks would fail.
                note(format_args!(
                    "tracing has ended, but the seccomp filter needs rtrace until the target ends; process {} stays for that",
                    std::process::id()
                ));
                self.restore_all();
                self.control.stay_behind();
                self.is_muted = true;
            }
            match self.next_stop(self.delayed.is_empty()) {
                Ok(Some((tid, stop))) => {
                    self.sharing.note_stop(tid, self.polling.has_spare_cpus);
                    self.on_stop(tid, stop)
                }
                Ok(None) if !self.delayed.is_empty() => std::thread::sleep(DELAY_POLL),
                Ok(None) | Err(Errno::EINTR) => {}
                Err(_) => return,
            }
            self.resume_delayed();
            self.restarts.expire();
        }
    }

    /// Whether it is the launched process before its exec.
    pub fn is_ours(&self, tid: Tid) -> bool {
        self.is_launching && self.launched.is_none_or(|pid| pid.main_thread() == tid)
    }

    pub fn emit(&self, tid: Tid, time: Timestamp, body: Body<'_>) {
        let is_context = matches!(body, Body::Mapping(_));
        if let Some(thread) = self.threads.get(&tid)
            && (thread.is_shown || is_context)
            && !self.is_muted
        {
            let record = Record { time, cpu: NO_CPU, pid: thread.pid, tid, body };
            self.control.queue.push(&record, &self.control.stop);
        }
    }

    pub fn emit_now(&self, tid: Tid, body: Body<'_>) {
        self.emit(tid, self.setup.clock.now(), body);
    }

    pub fn warn_once(&mut self, warning: String) {
        const MOST_WARNINGS: usize = 100;
        if self.warned.len() < MOST_WARNINGS && !self.warned.contains(&warning) {
            note(&warning);
            self.warned.push(warning);
        }
    }

    pub fn copy_stack(&mut self, copied: &mut Vec<u8>, tid: Tid, saved: &Saved, graph: CallGraph) {
        let Some(Thread { pid, space, .. }) = self.threads.get(&tid) else { return };
        let (pid, has_walker) = (*pid, space.borrow().has_walker);
        space.borrow_mut().has_unread_stacks |= has_walker && self.setup.copies_interpreters;
        let (registers, thread_pointer) =
            (Known::All(saved.as_kernel()), sys::thread_pointer(tid, saved));
        self.stack_copier.copy(copied, &ThreadState { pid, tid, registers, thread_pointer }, graph);
    }

    /// For a thread that may be about to free what a runtime's frames point to.
    pub fn await_reading(&self, tid: Tid) {
        let Some(thread) = self.threads.get(&tid) else { return };
        if std::mem::take(&mut thread.space.borrow_mut().has_unread_stacks) {
            self.control.queue.await_decoding();
        }
    }

    /// Reports the name if it has changed.
    pub fn comm(&mut self, tid: Tid, now: Timestamp) -> Comm {
        let Some(thread) = self.threads.get_mut(&tid) else { return Comm::default() };
        let before = thread.comm;
        if thread.named.0 == 0 || now.nanos_since(thread.named) >= NAME_LIFE_NS {
            (thread.comm, thread.named) = (procfs::comm(tid).unwrap_or(before), now);
        }
        let comm = thread.comm;
        if comm != before {
            self.emit(tid, now, Body::Renamed { comm, by_exec: false });
        }
        comm
    }

    /// Brings the probes and the reported mappings up to date.
    pub fn look(&self, tid: Tid) {
        if !self.setup.needs_mappings && self.setup.points.is_empty() {
            return;
        }
        let Some(thread) = self.threads.get(&tid) else { return };
        thread.space.borrow_mut().look(tid, &self.setup.points, |mapping| {
            if self.setup.needs_mappings {
                unlinked::keep_mapped(tid, mapping);
                self.emit_now(tid, Body::Mapping(*mapping));
            }
        });
    }

    pub fn resume(&self, tid: Tid, signal: i32) {
        let thread = self.threads.get(&tid);
        let must_stop = thread.is_some_and(|thread| {
            thread.call.is_some() || thread.has_own_filter || thread.transfer.is_some()
        });
        let must_stop = must_stop || self.restarts.has(tid);
        sys::resume(tid, !self.setup.is_filtered || must_stop, signal);
    }

    pub fn on_stop(&mut self, tid: Tid, stop: Stop) {
        let has_left_its_memory = matches!(stop, Stop::Ended(_) | Stop::Exec);
        if !self.setup.points.is_empty() && !self.is_muted && !has_left_its_memory {
            self.check_breakpoints(tid);
        }
        match stop {
            Stop::Ended(status) => return self.on_end(tid, status),
            Stop::Exec if self.setup.options.detaches_at_exec && !self.is_ours(tid) => {
                return self.detach_at_exec(tid);
            }
            Stop::Exec => self.on_exec(tid),
            _ if !self.threads.contains_key(&tid) => return self.on_stranger(tid, stop),
            Stop::Call => {
                self.on_call(tid);
                return self.resume_from_call(tid);
            }
            Stop::Forked => self.on_fork(tid),
            Stop::Signal(signal) => return self.on_signal(tid, signal),
            Stop::Group(signal) => {
                if self.setup.options.reports_stops {
                    self.report_place(tid);
                    self.emit_now(tid, Body::Stopped(signal as u32));
                }
                self.end_fork(tid);
                if self.launched.is_some_and(|pid| pid.main_thread() == tid) {
                    self.control.tell(&[news::TARGET_STOPPED]);
                }
                return sys::listen(tid);
            }
            Stop::Interrupted => {
                self.end_fork(tid);
                self.on_interrupt(tid);
                let result = self.restarts.has(tid).then_some(-i64::from(libc::EINTR));
                self.lift_trap_block(tid, result);
            }
        }
        self.resume(tid, 0);
    }

    fn on_signal(&mut self, tid: Tid, signal: i32) {
        let Some(mut info) = sys::signal_info(tid) else { return };
        if let Some((point, registers)) = self.breakpoint(tid, signal, &info) {
            return self.on_hit(tid, point, registers);
        }
        self.signals += 1;
        let is_trap = signal == libc::SIGTRAP;
        // Neither a block nor an action holds back a trap of the thread's own code.
        let is_forced =
            is_trap && !matches!(sys::signal_code(&info), i32::MIN..=0 | libc::TRAP_PERF);
        if is_trap && !is_forced {
            match self.take_sent_trap(tid, info) {
                Some(sent) => info = sent,
                None => return self.resume(tid, 0),
            }
        }
        if self.threads[&tid].transfer.is_some() {
            // A handler must find the registers of the program's own call.
            if Pending::for_thread(tid, Some(signal)) == Pending::Heeded {
                self.end_transfer(tid, 0);
            }
        } else if self.setup.is_filtered && !self.restarts.has(tid) {
            self.spare_unseen_call(tid, signal);
        }
        self.prepare_delivery(tid, is_forced);
        if self.setup.follows_threads && !self.is_ours(tid) {
            let comm = self.comm(tid, self.setup.clock.now());
            self.report_place(tid);
            let mut copied = Vec::new();
            if let Some(graph) = self.setup.calls.signal_stack()
                && let Some(saved) = sys::registers(tid)
            {
                self.copy_stack(&mut copied, tid, &saved, graph);
            }
            self.emit_now(tid, Body::Signal { comm, info: &info, copied: Slots(&copied) });
        }
        self.await_reading(tid);
        let is_dropped = is_trap && !is_forced && self.ignores_trap(tid);
        self.resume(tid, if is_dropped { 0 } else { signal });
    }

    pub fn report_last_call(&self, tid: Tid) {
        if self.setup.options.reports_last_calls
            && let Some(thread) = self.threads.get(&tid)
        {
            self.emit_now(tid, Body::LastCall(thread.last_call));
        }
    }

    fn report_place(&self, tid: Tid) {
        self.report_last_call(tid);
        if self.setup.options.reports_stops
            && let Some(address) = self.instruction_pointer(tid)
        {
            self.emit_now(tid, Body::Located(crate::model::ProcessAddress(address)));
        }
    }

    /// The thread that called exec takes over the first one's id.
    pub fn on_exec(&mut self, tid: Tid) {
        let former = sys::other_thread(tid).unwrap_or(tid);
        if former != tid {
            self.report_death(tid, 0, false);
            self.remove(tid);
        }
        let old = self.remove(former);
        let mut space = Space::new(tid, &self.setup.points);
        space.is_restored = self.is_muted;
        let thread = self.add(
            tid,
            Pid(tid.0),
            Rc::new(RefCell::new(space)),
            old.as_ref().is_some_and(|old| old.is_shown),
        );
        let comm = procfs::comm(tid).unwrap_or_default();
        thread.has_own_filter = old.as_ref().is_some_and(|old| old.has_own_filter);
        thread.surroundings = old.as_ref().map(|old| old.surroundings.clone()).unwrap_or_default();
        if let Some(old) = &old {
            thread.last_call = old.last_call;
            (thread.injected, thread.system_time) = (old.injected.clone(), old.system_time);
            (thread.is_counted, thread.returned_trap) = (old.is_counted, old.returned_trap);
        }
        (thread.call, thread.comm) = (old.and_then(|old| old.call), comm);
        if self.setup.follows_threads {
            self.emit_now(tid, Body::Exec { comm, former_tid: former });
        }
        self.emit_now(tid, Body::Renamed { comm, by_exec: true });
        self.is_launching &= !self.is_ours(tid);
        if !self.setup.options.omits_side_effects {
            for warning in
                privileged::under_ptrace(tid).into_iter().chain(self.leak_check_warning(tid))
            {
                self.warn_once(warning);
            }
        }
        self.read_trap_action(tid);
        self.look(tid);
    }
}

impl Drop for Tracer<'_> {
    fn drop(&mut self) {
        self.control.stopping.store(true, Ordering::Release);
        // The kernel kills what is still traced as this thread ends.
        if !self.setup.options.kills_on_exit {
            self.detach();
        }
    }
}
