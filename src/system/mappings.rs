//! Each process's mappings and each thread's name, as of the record in hand.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::may_hold_jit_code;
use super::managed::ManagedProcesses;
use super::snapshot::Snapshot;
use super::{AddressSpace, Modules, View, moved};
use crate::model::{Body, Comm, Mapping, Pid, Record, Tid, Timestamp};
use crate::symbols::jit::{self, Owner};
use crate::symbols::{Environment, Jitted, Mode};

/// A thread runs on in the kernel after its last record, where it can still be sampled. So this
/// many are remembered.
pub(super) const RECENTLY_GONE: usize = 64;
/// How many processes are read from /proc as soon as a loss is known. Reading a whole machine's
/// would put us further behind, so the others wait until they have an event.
const READ_AT_LOSS: usize = 64;

#[derive(Default)]
struct Process {
    /// Shared with the parent until one of them maps something.
    space: Rc<AddressSpace>,
    threads: FxHashSet<Tid>,
    /// Zero where that was before the trace.
    started: Timestamp,
    recovery: Recovery,
}

/// How far a process has been made up for since the latest loss of records.
#[derive(Default)]
enum Recovery {
    #[default]
    Needed,
    /// The records have yet to reach the snapshot's time.
    Waiting(Box<Snapshot>),
    /// It ended before it could be read.
    Failed,
    Done,
}

pub struct Mappings {
    environment: Rc<Environment>,
    processes: FxHashMap<Pid, Process>,
    /// For the processes that may make code while they run.
    pub jitted: FxHashMap<Pid, Rc<Jitted>>,
    pub managed: ManagedProcesses,
    names: FxHashMap<Tid, Comm>,
    gone: VecDeque<(Pid, Tid)>,
    pub modules: Modules,
    no_mappings: AddressSpace,
    /// Without records of mappings, nothing would tell when those from /proc become stale.
    follows_mappings: bool,
    /// Records were lost, and the processes are running ones that /proc can tell of.
    recovers: bool,
}

impl Mappings {
    pub fn new(environment: &Rc<Environment>) -> Self {
        Self {
            environment: environment.clone(),
            processes: FxHashMap::default(),
            jitted: FxHashMap::default(),
            managed: ManagedProcesses::new(environment),
            names: FxHashMap::default(),
            gone: VecDeque::new(),
            modules: Modules::new(environment),
            no_mappings: AddressSpace::default(),
            follows_mappings: false,
            recovers: false,
        }
    }

    pub fn space(&self, pid: Pid) -> &AddressSpace {
        self.processes.get(&pid).map_or(&self.no_mappings, |process| &process.space)
    }

    /// The code that a process has now, which is `time`.
    pub fn view(&self, pid: Pid, time: Timestamp) -> View<'_> {
        let jitted = self.jitted.get(&pid).map(Rc::as_ref);
        View { space: self.space(pid), jitted, time, awaits_names: true }
    }

    /// Reads what JIT compilers have added to their files, while those are still there.
    pub fn keep_up(&self) {
        if matches!(self.environment.mode, Mode::Live { .. }) {
            self.jitted.values().for_each(|jitted| jitted.keep_up());
        }
    }

    /// Passes on the lines that they have added to their maps, as records.
    pub fn follow_maps(&self, mut each: impl FnMut(&Record<'_>)) {
        for (&pid, jitted) in &self.jitted {
            jitted.follow_map(|time, lines| {
                each(&Record::made_up(time, pid, pid.main_thread(), Body::JitNames(lines)))
            });
        }
    }

    #[inline]
    pub fn comm(&self, tid: Tid) -> Comm {
        let unknown = || Comm::new(if tid == Tid(0) { b"swapper" } else { b"?" });
        self.names.get(&tid).copied().unwrap_or_else(unknown)
    }

    /// After a gap in the records that ends at `time`, what we knew may be false.
    pub fn note_loss(&mut self, time: Timestamp) {
        self.recovers = !self.environment.is_replay();
        self.jitted.clear();
        self.managed.clear();
        self.names.clear();
        let mut reads_left = if self.recovers { READ_AT_LOSS } else { 0 };
        for (pid, old) in std::mem::take(&mut self.processes) {
            let snapshot = match old.recovery {
                Recovery::Waiting(snapshot) if snapshot.started > time => Some(snapshot),
                _ if reads_left > 0 => self.read(pid).inspect(|_| reads_left -= 1),
                _ => None,
            };
            if let Some(snapshot) = snapshot {
                self.await_snapshot(pid, snapshot);
            }
        }
    }

    /// Makes up for lost records, as far as can be known at the time of this one. Call it before
    /// [`Self::view`] and [`Self::comm`].
    #[inline]
    pub fn recover(&mut self, record: &Record<'_>) {
        if self.recovers {
            self.recover_process(record);
        }
    }

    fn recover_process(&mut self, record: &Record<'_>) {
        let process = self.processes.entry(record.pid).or_default();
        match std::mem::take(&mut process.recovery) {
            Recovery::Needed => {
                process.threads.insert(record.tid);
                process.recovery = Recovery::Failed;
                if let Some(snapshot) = self.read(record.pid) {
                    self.await_snapshot(record.pid, snapshot);
                }
            }
            Recovery::Waiting(snapshot) if snapshot.finished <= record.time => {
                self.apply_snapshot(record, *snapshot)
            }
            unchanged => process.recovery = unchanged,
        }
    }

    fn read(&mut self, pid: Pid) -> Option<Box<Snapshot>> {
        let modules = self.follows_mappings.then_some(&mut self.modules);
        Snapshot::read(pid, &self.environment.clock, modules).map(Box::new)
    }

    fn await_snapshot(&mut self, pid: Pid, snapshot: Box<Snapshot>) {
        let process = self.processes.entry(pid).or_default();
        process.threads.extend(snapshot.threads.iter().map(|(tid, _)| tid));
        process.recovery = Recovery::Waiting(snapshot);
    }

    /// What records have said since the loss is no older than the snapshot, and so it stands.
    fn apply_snapshot(&mut self, record: &Record<'_>, snapshot: Snapshot) {
        let process = self.processes.entry(record.pid).or_default();
        process.recovery = Recovery::Done;
        for (tid, name) in snapshot.threads {
            if process.threads.contains(&tid) {
                self.names.entry(tid).or_insert(name);
            }
        }
        Rc::make_mut(&mut process.space).fill_gaps(snapshot.space);
        // As after attaching, the JIT's files may have been written at any earlier time.
        let earlier = Record { time: Timestamp(0), ..record.clone() };
        if process.space.may_have_jit_code() {
            self.jitted(&earlier);
        }
        for (path, identity) in snapshot.jit_dumps {
            self.jitted(&earlier).add_dump(&path, identity, earlier.time);
        }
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
                self.replace(record, Rc::default(), Recovery::Done);
                self.names.insert(tid, *comm);
            }
            Body::Forked { parent_pid, parent_tid } => {
                self.recover(&Record { pid: *parent_pid, tid: *parent_tid, ..record.clone() });
                let name = self.comm(*parent_tid);
                if let Some(at) = self.gone.iter().position(|(_, gone)| *gone == tid) {
                    self.end_thread(at);
                }
                if pid != *parent_pid {
                    let parent = self.processes.get(parent_pid);
                    let recovery = match parent.map(|parent| &parent.recovery) {
                        Some(Recovery::Done) => Recovery::Done,
                        _ => Recovery::Needed,
                    };
                    let space = parent.map(|parent| parent.space.clone()).unwrap_or_default();
                    self.replace(record, space, recovery);
                    self.managed.fork(*parent_pid, pid);
                    if let Some(parent) = self.jitted.get(parent_pid).cloned() {
                        self.start_jitted(record, Some((parent, record.time)));
                    }
                }
                self.names.insert(tid, name);
                self.processes.entry(pid).or_default().threads.insert(tid);
            }
            Body::Gone => {
                if tid == pid.main_thread() {
                    self.managed.note_end(pid, record.time);
                }
                self.gone.push_back((pid, tid));
                if self.gone.len() > RECENTLY_GONE {
                    self.end_thread(0);
                }
            }
            _ => {}
        }
    }

    fn map(&mut self, record: &Record<'_>, mapping: &Mapping<'_>) {
        self.follows_mappings = true;
        if jit::is_dump_name(mapping.name()) {
            return self.jitted(record).add_dump(mapping.file(), mapping.identity, record.time);
        }
        let module = self.modules.open(mapping, record.tid, record.time);
        if may_hold_jit_code(mapping, &module) {
            if self.is_moved_code(record, mapping) {
                return;
            }
            self.jitted(record);
        }
        let process = self.processes.entry(record.pid).or_default();
        process.threads.insert(record.tid);
        Rc::make_mut(&mut process.space).map(mapping, module);
        if crate::interpreter::may_have_walker(mapping.path) {
            self.managed.notice(record.pid, self.space(record.pid), record.time);
        }
    }

    /// Whether the code of the file that was mapped there is still what the process runs.
    fn is_moved_code(&self, record: &Record<'_>, mapping: &Mapping<'_>) -> bool {
        self.space(record.pid).file_at(mapping.start.0).is_some_and(|(elf, shift)| {
            let is_live = !self.environment.is_replay();
            elf.is_program() || (is_live && moved::is_copy(record.tid, mapping, elf, shift))
        })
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
        let owner = if self.environment.is_replay() {
            Owner::recorded(record.pid, started)
        } else {
            Owner::running(record.pid, record.tid, started)
        };
        self.jitted
            .insert(record.pid, Rc::new(Jitted::new(&self.environment, record, owner, parent)));
    }

    /// Starts a process afresh, with the record's thread as its only one.
    fn replace(&mut self, record: &Record<'_>, space: Rc<AddressSpace>, recovery: Recovery) {
        let threads = [record.tid].into_iter().collect();
        let old = self
            .processes
            .insert(record.pid, Process { space, threads, started: record.time, recovery });
        for ended in old.iter().flat_map(|old| &old.threads) {
            self.names.remove(ended);
        }
        self.jitted.remove(&record.pid);
        self.managed.remove(record.pid);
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
            self.managed.remove(pid);
        }
    }
}
