//! Each process's mappings and each thread's name, as of the record in hand.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Body, Comm, Mapping, Pid, Record, Tid, Timestamp};
use crate::process::{AddressSpace, Modules, View};
use crate::symbols::jit::{self, Owner};
use crate::symbols::{Environment, Jitted};

/// A thread runs on in the kernel after its last record, where it can still be sampled. So this
/// many are remembered.
const RECENTLY_GONE: usize = 64;

#[derive(Default)]
struct Process {
    /// Shared with the parent until one of them maps something.
    space: Rc<AddressSpace>,
    threads: FxHashSet<Tid>,
    /// Zero where that was before the trace.
    started: Timestamp,
}

pub struct Processes {
    environment: Rc<Environment>,
    processes: FxHashMap<Pid, Process>,
    /// For the processes that may make code while they run.
    pub jitted: FxHashMap<Pid, Rc<Jitted>>,
    names: FxHashMap<Tid, Comm>,
    gone: VecDeque<(Pid, Tid)>,
    pub modules: Modules,
    no_mappings: AddressSpace,
}

impl Processes {
    pub fn new(environment: &Rc<Environment>) -> Self {
        let (processes, jitted, names, gone, no_mappings) = Default::default();
        let (modules, environment) = (Modules::new(environment), environment.clone());
        Self { environment, processes, jitted, names, gone, modules, no_mappings }
    }

    pub fn space(&self, pid: Pid) -> &AddressSpace {
        self.processes.get(&pid).map_or(&self.no_mappings, |process| &process.space)
    }

    /// The code of a record's process, at the record's time.
    pub fn view(&self, record: &Record<'_>) -> View<'_> {
        let jitted = self.jitted.get(&record.pid).map(Rc::as_ref);
        View { space: self.space(record.pid), jitted, time: record.time }
    }

    pub fn comm(&self, tid: Tid) -> Comm {
        let unknown = || Comm::new(if tid == Tid(0) { b"swapper" } else { b"?" });
        self.names.get(&tid).copied().unwrap_or_else(unknown)
    }

    /// After a gap in the records, what we knew may be false.
    pub fn forget(&mut self) {
        self.processes.clear();
        self.jitted.clear();
        self.names.clear();
    }

    pub fn update(&mut self, record: &Record<'_>) {
        let (pid, tid) = (record.pid, record.tid);
        match &record.body {
            Body::Mapping(mapping) => self.map(record, mapping),
            Body::JitNames(lines) => self.jitted(record).add_lines(record.time, lines),
            Body::Renamed { comm, by_exec: false } => {
                self.names.insert(tid, *comm);
                self.processes.entry(pid).or_default().threads.insert(tid);
            }
            Body::Renamed { comm, by_exec: true } => {
                self.replace(record, Rc::default());
                self.names.insert(tid, *comm);
            }
            Body::Forked { parent_pid, parent_tid } => {
                let name = self.comm(*parent_tid);
                if let Some(at) = self.gone.iter().position(|(_, gone)| *gone == tid) {
                    self.end_thread(at);
                }
                if pid != *parent_pid {
                    let parent = self.processes.get(parent_pid);
                    self.replace(
                        record,
                        parent.map(|found| found.space.clone()).unwrap_or_default(),
                    );
                    if let Some(parent) = self.jitted.get(parent_pid).cloned() {
                        self.start_jitted(record, Some((parent, record.time)));
                    }
                }
                self.names.insert(tid, name);
                self.processes.entry(pid).or_default().threads.insert(tid);
            }
            Body::Gone => {
                self.gone.push_back((pid, tid));
                if self.gone.len() > RECENTLY_GONE {
                    self.end_thread(0);
                }
            }
            _ => {}
        }
    }

    fn map(&mut self, record: &Record<'_>, mapping: &Mapping<'_>) {
        if jit::is_dump_name(mapping.name()) {
            return self.jitted(record).add_dump(mapping, record.time);
        }
        let module = self.modules.open(mapping, record.tid, record.time);
        let is_jitted = mapping.may_be_jitted() && module.binary().is_none();
        if is_jitted {
            self.jitted(record);
        }
        let process = self.processes.entry(record.pid).or_default();
        process.threads.insert(record.tid);
        Rc::make_mut(&mut process.space).map(mapping, module, is_jitted);
    }

    fn jitted(&mut self, record: &Record<'_>) -> &Jitted {
        if !self.jitted.contains_key(&record.pid) {
            self.start_jitted(record, None);
        }
        &self.jitted[&record.pid]
    }

    fn start_jitted(&mut self, record: &Record<'_>, parent: Option<(Rc<Jitted>, Timestamp)>) {
        let started = self.processes.get(&record.pid).map(|process| process.started);
        let started = started.and_then(|time| self.environment.wall_time(time));
        let owner = match self.environment.is_replay() {
            true => Owner::recorded(record.pid, started),
            false => Owner::running(record.pid, record.tid, started),
        };
        self.jitted
            .insert(record.pid, Rc::new(Jitted::new(&self.environment, record, owner, parent)));
    }

    /// Starts a process afresh, with the record's thread as its only one.
    fn replace(&mut self, record: &Record<'_>, space: Rc<AddressSpace>) {
        let threads = [record.tid].into_iter().collect();
        let old =
            self.processes.insert(record.pid, Process { space, threads, started: record.time });
        for ended in old.iter().flat_map(|old| &old.threads) {
            self.names.remove(ended);
        }
        self.jitted.remove(&record.pid);
        self.gone.retain(|(pid, _)| *pid != record.pid);
    }

    fn end_thread(&mut self, position: usize) {
        let Some((pid, tid)) = self.gone.remove(position) else { return };
        self.names.remove(&tid);
        let is_last =
            |process: &mut Process| process.threads.remove(&tid) && process.threads.is_empty();
        if self.processes.get_mut(&pid).is_some_and(is_last) {
            self.processes.remove(&pid);
            self.jitted.remove(&pid);
        }
    }
}
