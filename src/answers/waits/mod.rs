//! What each thread of a running process waits for, and who has it. All of it is read from /proc.

mod deadlocks;
mod file_locks;
mod files;
mod futex;
mod resources;
mod sockets;
mod threads;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::decode::syscall::{self, Invocation, Options};
use crate::model::{
    Answer, CallEntry, DescriptorDetails, Pid, Resource, Stack, Syscall, Tid, Wait,
};
use crate::os::procfs;
use futex::Callers;
use resources::Finder;
pub use threads::Thread;

/// Holders are followed into no more processes than this, beside those that were named.
const MOST_FOLLOWED: usize = 64;

/// What an engine has copied of a thread's call.
pub struct Copied {
    pub call: Syscall,
    pub stack: Option<Stack>,
}

/// What a thread waits for, and how else the wait could end.
struct Awaited {
    resource: Resource,
    /// It has no time limit, and only its holders can end it.
    needs_holder: bool,
}

pub struct Survey {
    pub threads: Vec<Thread>,
    finder: Finder,
    is_cut: bool,
}

impl Survey {
    /// Looks at the threads, and at those of each process that may have what one waits for.
    pub fn new(named: &[(Pid, Tid)]) -> Self {
        let threads = named.iter().filter_map(|&(pid, tid)| Thread::read(pid, tid)).collect();
        let mut survey = Self { threads, finder: Finder::default(), is_cut: false };
        let mut known: BTreeSet<_> = named.iter().map(|(_, tid)| *tid).collect();
        let mut followed = BTreeSet::from([Pid(std::process::id())]);
        let mut next = 0;
        while let Some(thread) = survey.threads.get(next) {
            next += 1;
            // A server watches every client, and what those wait for is beside the point.
            let awaited = survey.finder.awaited(thread, Callers::NotYetKnown);
            let resource = awaited.map(|it| it.resource).filter(|it| it.watched.len() <= 3);
            for holder in resource.and_then(|it| it.holders.ok()).unwrap_or_default() {
                if followed.len() > MOST_FOLLOWED && !followed.contains(&holder.pid) {
                    survey.is_cut = true;
                } else if followed.insert(holder.pid) {
                    let new =
                        procfs::threads(holder.pid).into_iter().filter(|&it| known.insert(it));
                    survey.threads.extend(new.filter_map(|tid| Thread::read(holder.pid, tid)));
                }
            }
        }
        survey
    }

    /// `copies` are of the calls that the survey has found the threads in.
    pub fn conclude(self, mut copies: FxHashMap<Tid, Copied>) -> Vec<Answer> {
        // Holders are read one after another. They tell of one moment only for the threads that
        // have slept through all of it.
        let before: Vec<_> = self.threads.iter().map(Thread::sleep_mark).collect();
        let (finder, mut needs_holder) = (self.finder.afresh(), Vec::new());
        let mut waits = Vec::new();
        for thread in &self.threads {
            let (call, stack) = match copies.remove(&thread.tid) {
                Some(Copied { call, stack }) => (Some(call), stack),
                None => (thread.call.map(from_registers), None),
            };
            let awaited = finder.awaited(thread, Callers::Known(stack.as_ref()));
            needs_holder.push(awaited.as_ref().is_some_and(|it| it.needs_holder));
            let Thread { pid, tid, comm, state, .. } = *thread;
            let resource = awaited.map(|it| it.resource);
            waits.push(Wait { pid, tid, comm, call, state, resource, stack });
        }
        for ((thread, before), needs) in self.threads.iter().zip(before).zip(&mut needs_holder) {
            *needs &= before.is_some() && thread.sleep_mark() == before;
        }
        let deadlocks = deadlocks::find(&waits, &needs_holder);
        let cut = format!("holders were followed into only {MOST_FOLLOWED} processes");
        let answer = Answer::Waits { threads: waits, deadlocks };
        [answer].into_iter().chain(self.is_cut.then_some(Answer::Doubt(cut))).collect()
    }
}

fn from_registers(entry: CallEntry<'_>) -> Syscall {
    let options =
        Options { limit: 0, descriptors: DescriptorDetails::empty(), is_unabridged: false };
    let mut call = syscall::decode(&Invocation { entry, exit: None, interrupted: None }, options);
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
    fn held_by(mut self, holders: Vec<crate::model::Holder>) -> Self {
        if !holders.is_empty() {
            self.holders = Ok(holders);
        }
        self
    }
}
