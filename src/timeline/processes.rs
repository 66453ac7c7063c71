//! Each process's mappings and each thread's name, as of the record in hand.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Body, Clock, Comm, Pid, Record, Tid};
use crate::stack::{AddressSpace, Modules};
use crate::target::procfs;

#[derive(Default)]
struct Process {
    /// Shared with the parent until one of them maps something.
    space: Rc<AddressSpace>,
    threads: FxHashSet<Tid>,
}

pub struct Processes {
    processes: FxHashMap<Pid, Process>,
    names: FxHashMap<Tid, Comm>,
    modules: Modules,
    no_mappings: AddressSpace,
    clock: Clock,
    needs_mappings: bool,
}

impl Processes {
    pub fn new(clock: Clock, needs_mappings: bool) -> Self {
        let (processes, names, modules, no_mappings) = Default::default();
        Self { processes, names, modules, no_mappings, clock, needs_mappings }
    }

    /// Learns from /proc what happened before the trace.
    pub fn read_running(&mut self, threads: &[(Pid, Tid)]) {
        let now = self.clock.wall_time(self.clock.now());
        for &(pid, tid) in threads {
            self.names.extend(procfs::comm(tid).map(|comm| (tid, comm)));
            let process = self.processes.entry(pid).or_default();
            if process.threads.is_empty() && self.needs_mappings {
                let space = Rc::make_mut(&mut process.space);
                procfs::mappings(tid, |mapping| {
                    space.map(&mapping, self.modules.open(&mapping, tid, now))
                });
            }
            process.threads.insert(tid);
        }
    }

    pub fn space(&self, pid: Pid) -> &AddressSpace {
        self.processes.get(&pid).map_or(&self.no_mappings, |process| &process.space)
    }

    pub fn comm(&self, tid: Tid) -> Comm {
        self.names.get(&tid).copied().unwrap_or_else(|| Comm::new(b"?"))
    }

    /// After a gap in the records, what we knew may be false.
    pub fn forget(&mut self) {
        self.processes.clear();
        self.names.clear();
    }

    pub fn update(&mut self, record: &Record<'_>) {
        let (pid, tid) = (record.pid, record.tid);
        match &record.body {
            Body::Mapping(mapping) => {
                let module = self.modules.open(mapping, tid, self.clock.wall_time(record.time));
                let process = self.processes.entry(pid).or_default();
                process.threads.insert(tid);
                Rc::make_mut(&mut process.space).map(mapping, module);
            }
            Body::Renamed { comm, by_exec } => {
                self.names.insert(tid, *comm);
                if *by_exec {
                    let old = self.processes.insert(
                        pid,
                        Process { threads: [tid].into_iter().collect(), ..Process::default() },
                    );
                    for ended in
                        old.iter().flat_map(|old| &old.threads).filter(|&&other| other != tid)
                    {
                        self.names.remove(ended);
                    }
                }
            }
            Body::Forked { parent_pid, parent_tid } => {
                self.names.insert(tid, self.comm(*parent_tid));
                if pid != *parent_pid {
                    let space = self
                        .processes
                        .get(parent_pid)
                        .map(|parent| parent.space.clone())
                        .unwrap_or_default();
                    self.processes.insert(pid, Process { space, ..Process::default() });
                }
                self.processes.entry(pid).or_default().threads.insert(tid);
            }
            Body::Gone => {
                self.names.remove(&tid);
                if self.processes.get_mut(&pid).is_some_and(|process| {
                    process.threads.remove(&tid) && process.threads.is_empty()
                }) {
                    self.processes.remove(&pid);
                }
            }
            _ => {}
        }
    }
}
