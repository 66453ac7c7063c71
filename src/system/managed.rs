//! The running processes whose runtimes are read after each event, and the unwinding through their frames.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{AddressSpace, View};
use crate::arch::Registers;
use crate::interpreter::{Loaded, Managed, Memory, RawFrame, Walked};
use crate::model::{Pid, StackEnd, Timestamp};
use crate::os::memory_keeper::Lease;
use crate::os::procfs;
use crate::symbols::{Environment, Module};
use crate::unwind::{Code, CodeMap, Pc, Rules, StackMemory};

/// The other threads' last events come no later than this after the end of the first thread.
const LAST_EVENTS_NS: u64 = 10_000_000;

pub struct ManagedProcesses {
    environment: Rc<Environment>,
    processes: RefCell<FxHashMap<Pid, Process>>,
}

#[derive(Clone)]
struct Process {
    /// None if its memory cannot be opened.
    managed: Option<Rc<Managed>>,
    lease: Option<Rc<Lease>>,
    ended: Option<Timestamp>,
}

impl ManagedProcesses {
    pub fn new(environment: &Rc<Environment>) -> Self {
        Self { environment: environment.clone(), processes: RefCell::default() }
    }

    /// Opens the process's memory, if it has such a runtime. After its end that can no longer be done.
    fn open<'a>(&self, pid: Pid, space: &'a AddressSpace) -> Option<(Rc<Managed>, Loaded<'a>)> {
        if !self.environment.reads_processes() {
            return None;
        }
        let runtime = runtime_in(space)?;
        let open = |id: u32| {
            let memory = Memory::new(Box::new(File::open(format!("/proc/{id}/mem")).ok()?));
            // It may be running another program by now.
            memory.word(runtime.start, 0).map(|_| Rc::new(Managed::new(memory)))
        };
        let mut processes = self.processes.borrow_mut();
        let process = processes.entry(pid).or_insert_with(|| Process {
            lease: self.environment.keeper.as_ref().map(|keeper| Rc::new(keeper.lease(pid))),
            // The first thread can end before the others.
            managed: open(pid.0)
                .or_else(|| procfs::threads(pid).last().and_then(|tid| open(tid.0))),
            ended: None,
        });
        Some((process.managed.clone()?, runtime))
    }

    /// For a process that has mapped what may be a runtime. One that ran before the trace is known from then on.
    pub fn notice(&self, pid: Pid, space: &AddressSpace, mapped: Timestamp) {
        if let Some((managed, runtime)) = self.open(pid, space)
            && mapped == Timestamp(0)
        {
            managed.start(runtime, &|| mapped);
        }
    }

    /// The process as it is now, which is no earlier than `event`.
    pub fn get<'a>(
        &self,
        pid: Pid,
        space: &'a AddressSpace,
        event: Timestamp,
    ) -> Option<(Rc<Managed>, Loaded<'a>)> {
        let (managed, runtime) = self.open(pid, space)?;
        if managed.is_older_than(event) {
            self.renew(&managed, Some(runtime));
        }
        Some((managed, runtime))
    }

    fn renew(&self, managed: &Managed, runtime: Option<Loaded<'_>>) {
        let now = &|| self.environment.clock.now();
        managed.renew(now);
        if let Some(runtime) = runtime {
            managed.start(runtime, now);
        }
    }

    /// Such a child soon runs another program. Until then, its frames are its parent's.
    pub fn fork(&mut self, parent: Pid, child: Pid) {
        let processes = self.processes.get_mut();
        if let Some(managed) = processes.get(&parent).map(|process| process.managed.clone()) {
            processes.insert(child, Process { managed, lease: None, ended: None });
        }
    }

    pub fn note_end(&mut self, pid: Pid, time: Timestamp) {
        self.processes.get_mut().entry(pid).and_modify(|process| process.ended = Some(time));
    }

    pub fn remove(&mut self, pid: Pid) {
        self.processes.get_mut().remove(&pid);
    }

    pub fn clear(&mut self) {
        self.processes.get_mut().clear();
    }

    /// Every record before `decoded` has been applied. While decoding is behind, what has been read
    /// serves on, even past the end of its process.
    pub fn advance<'a>(&self, decoded: Timestamp, space_of: impl Fn(Pid) -> &'a AddressSpace) {
        for (&pid, process) in self.processes.borrow_mut().iter_mut() {
            if process.ended.is_some_and(|ended| decoded.nanos_since(ended) > LAST_EVENTS_NS) {
                process.lease = None;
            } else if let Some(managed) = &process.managed
                && managed.is_older_than(decoded)
            {
                self.renew(managed, runtime_in(space_of(pid)));
            }
        }
    }
}

fn runtime_in(space: &AddressSpace) -> Option<Loaded<'_>> {
    space.interpreters().find(|runtime| runtime.instance.has_walker())
}

/// A process's code, with a runtime that says what its own frames are.
pub struct ManagedView<'a> {
    pub view: View<'a>,
    pub managed: &'a Managed,
    pub runtime: Loaded<'a>,
    pub walked: RefCell<Walked>,
}

impl CodeMap for ManagedView<'_> {
    fn code_at(&self, address: u64) -> Option<Rc<Code>> {
        self.view.code_at(address)
    }

    fn rules_by_stack_pointer(&self, address: u64) -> Option<Rules> {
        self.view.rules_by_stack_pointer(address)
    }

    fn runtime_step(
        &self,
        (index, pc): (usize, Pc),
        registers: &Registers,
        stack: &dyn StackMemory,
    ) -> Option<Result<Registers, StackEnd>> {
        let (space, address) = (self.view.space, pc.executing());
        let is_generated = space.is_generated(address);
        let is_own = |module: &Rc<Module>| {
            module.binary().is_some_and(|it| std::ptr::eq(it, self.runtime.binary))
        };
        let is_built_in = || {
            space.module_at(address).is_some_and(is_own)
                && self.code_at(address).is_some_and(|code| code.may_be_built_in)
        };
        if !is_generated && !is_built_in() {
            return None;
        }
        let frame = RawFrame { pc, registers, stack, is_generated, time: self.view.time };
        let step = self.managed.step(&frame)?;
        // The runtime may have written a name for it.
        if step.meaning.is_unknown() && self.code_at(address).is_some_and(|code| code.is_jitted) {
            return None;
        }
        self.walked.borrow_mut().0.push((index, step.meaning));
        Some(step.caller)
    }
}
