//! What each thread of a running process waits for, and who has it. All of it is read from /proc.

mod deadlocks;
mod file_locks;
mod findings;
mod futex;
mod process;
mod resources;
mod runtimes;
mod signals;
mod sockets;
mod text;
mod threads;

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Doubt, Observer};
use crate::decode::syscall::{self, Invocation, Options};
use crate::model::{Body, CallEntry, Pid, Record, Stack, Syscall, Tid, Timestamp};
use crate::os::open_files::Holder;
use crate::os::procfs;
use crate::output::Output;
use crate::spec::CallGraph;
use crate::system::{self, System};
use findings::{Findings, Resource, Wait};
use process::Process;
use resources::Finder;
use sockets::Usage;
pub use threads::Thread;

/// Holders are followed into no more processes than this, beside those that were named.
const MOST_FOLLOWED: usize = 64;

/// What an engine has copied of a thread's call.
struct Copied {
    call: Syscall,
    stack: Option<Stack>,
}

/// What a thread waits for, and how else the wait could end.
#[derive(Clone)]
struct Awaited {
    resource: Resource,
    /// The call has no time limit, and only its holders can end it.
    needs_holder: bool,
    /// Those whose own time limits apply to the call.
    sockets: Vec<Usage>,
    /// The thread wakes now and then, only to find that it must go on waiting.
    is_polled: bool,
}

impl Awaited {
    fn new(resource: Resource, needs_holder: bool) -> Self {
        Self { resource, needs_holder, sockets: Vec::new(), is_polled: false }
    }
}

pub struct Survey {
    pub threads: Vec<Thread>,
    processes: FxHashMap<Pid, Rc<Process>>,
    known: BTreeSet<Tid>,
    is_cut: bool,
}

impl Survey {
    /// Looks at the threads, and at those of each process that may have what one waits for.
    pub fn new(named: &[(Pid, Tid)]) -> Self {
        let mut survey = Self {
            threads: Vec::new(),
            processes: FxHashMap::default(),
            known: BTreeSet::new(),
            is_cut: false,
        };
        for &(pid, tid) in named {
            survey.add(pid, tid);
        }
        let (finder, mut followed) = (Finder::default(), BTreeSet::from([Pid(std::process::id())]));
        let mut next = 0;
        while let Some(thread) = survey.threads.get(next) {
            next += 1;
            // A server watches every client, and what those wait for is beside the point.
            let awaited = finder.awaited(thread);
            let resource = awaited.map(|it| it.resource).filter(|it| it.watched.len() <= 3);
            for holder in resource.and_then(|it| it.holders.ok()).unwrap_or_default() {
                if followed.len() > MOST_FOLLOWED && !followed.contains(&holder.pid) {
                    survey.is_cut = true;
                } else if followed.insert(holder.pid) {
                    for tid in procfs::threads(holder.pid) {
                        survey.add(holder.pid, tid);
                    }
                }
            }
        }
        survey
    }

    fn add(&mut self, pid: Pid, tid: Tid) {
        if self.known.insert(tid) {
            let process =
                self.processes.entry(pid).or_insert_with(|| Rc::new(Process::new(pid, tid)));
            self.threads.extend(Thread::read(process.clone(), tid));
        }
    }

    /// Writes the answer, with the calls and stacks that have been copied.
    pub fn conclude(self, copier: Copier, output: &mut Output) {
        let mut copies = copier.copies;
        // Holders are read one after another. They tell of one moment only for the threads that
        // have slept through all of it.
        let before: Vec<_> = self.threads.iter().map(Thread::sleep_mark).collect();
        let (finder, mut waits) = (Finder::default(), Vec::new());
        let (mut needs_holder, mut sockets, mut polled) = (Vec::new(), Vec::new(), Vec::new());
        for thread in &self.threads {
            let (call, stack) = match copies.remove(&thread.tid) {
                Some(Copied { call, stack }) => (Some(call), stack),
                None => (thread.call.map(from_registers), None),
            };
            let awaited = finder.awaited(thread);
            polled.push(awaited.as_ref().is_some_and(|it| it.is_polled));
            needs_holder.push(awaited.as_ref().is_some_and(|it| it.needs_holder));
            let (resource, used) = awaited.map(|it| (it.resource, it.sockets)).unzip();
            sockets.push(used.unwrap_or_default());
            let Thread { pid, tid, comm, state, .. } = *thread;
            waits.push(Wait { pid, tid, comm, call, state, resource, stack });
        }
        let second_look = Finder::default();
        for (at, thread) in self.threads.iter().enumerate() {
            needs_holder[at] &= if polled[at] {
                second_look.awaited(thread).map(|it| it.resource) == waits[at].resource
            } else {
                before[at].is_some() && thread.sleep_mark() == before[at]
            };
        }
        let (deadlocks, is_unsure) = confirmed_deadlocks(&waits, needs_holder, &sockets);
        output.answer(&Findings { waits, deadlocks });
        if is_unsure {
            output.answer(&Doubt("some threads are in a deadlock unless a socket has a time limit, which could not be read".into()));
        }
        if self.is_cut {
            output.answer(&Doubt(format!(
                "holders were followed into only {MOST_FOLLOWED} processes"
            )));
        }
    }
}

/// Also says whether there may be more. A socket is asked for its time limit only once there is a
/// cycle, since that takes a copy of its descriptor.
fn confirmed_deadlocks(
    waits: &[Wait],
    mut needs_holder: Vec<bool>,
    sockets: &[Vec<Usage>],
) -> (Vec<Vec<Tid>>, bool) {
    if deadlocks::find(waits, &needs_holder).is_empty() {
        return (Vec::new(), false);
    }
    let mut may_need_holder = needs_holder.clone();
    for (at, used) in sockets.iter().enumerate() {
        if needs_holder[at] {
            let limits: Vec<_> = used.iter().map(Usage::has_time_limit).collect();
            may_need_holder[at] = !limits.contains(&Some(true));
            needs_holder[at] = limits.iter().all(|limit| *limit == Some(false));
        }
    }
    let certain = deadlocks::find(waits, &needs_holder);
    let is_unsure = certain != deadlocks::find(waits, &may_need_holder);
    (certain, is_unsure)
}

/// Takes the arguments and the stack of each sleeping thread from an engine, and ends at once.
pub struct Copier {
    decoding: Options,
    graph: Option<CallGraph>,
    /// The number and the registers of the call that the survey has found each thread in.
    surveyed: FxHashMap<Tid, (u32, [u64; 6])>,
    copies: FxHashMap<Tid, Copied>,
    /// By when the engine had read every sleeping thread.
    pub started: Timestamp,
    is_done: bool,
}

impl Copier {
    pub fn new(survey: &Survey, decoding: Options, graph: Option<CallGraph>) -> Self {
        let call =
            |thread: &Thread| thread.call.map(|call| (thread.tid, (call.number, call.registers)));
        let surveyed = survey.threads.iter().filter_map(call).collect();
        Self {
            decoding,
            graph,
            surveyed,
            copies: FxHashMap::default(),
            started: Timestamp(0),
            is_done: false,
        }
    }
}

impl Observer for Copier {
    fn record(&mut self, record: &Record<'_>, _: usize, system: &System<'_>) {
        if let Body::CallEntry(entry) = record.body
            && self.surveyed.get(&record.tid) == Some(&(entry.number, entry.registers))
        {
            let invocation = Invocation { machine: &system.machine, ..Invocation::begun(entry) };
            let stack = |graph| {
                system.stack(record.pid, record.time, system::Copied::Call(entry.copied), graph)
            };
            self.copies.entry(record.tid).or_insert_with(|| Copied {
                call: syscall::decode(&invocation, self.decoding),
                stack: self.graph.and_then(stack),
            });
        }
    }

    fn pause(&mut self, system: &System<'_>) {
        self.is_done = system.now > self.started;
    }

    fn is_done(&self) -> bool {
        self.is_done
    }

    fn finish(&mut self, _: &System<'_>, _: &mut Output) -> anyhow::Result<()> {
        Ok(())
    }
}

fn from_registers(entry: CallEntry<'_>) -> Syscall {
    let mut call = syscall::decode(&Invocation::begun(entry), Options::default());
    for arg in &mut call.args {
        // Nothing has tried to read it.
        arg.value.for_each_leaf(&mut |leaf| {
            if let crate::model::Value::Unreadable(address) = *leaf {
                *leaf = crate::model::Value::Address(address);
            }
        });
    }
    call
}

impl Resource {
    fn unheld(kind: &'static str, name: impl Into<Vec<u8>>, reason: &'static str) -> Self {
        Self { kind, name: name.into(), holders: Err(reason.into()), watched: Vec::new() }
    }

    /// Without any holders, it keeps its reason for having none.
    fn held_by(mut self, holders: Vec<Holder>) -> Self {
        if !holders.is_empty() {
            self.holders = Ok(holders);
        }
        self
    }
}
