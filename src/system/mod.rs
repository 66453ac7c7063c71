//! The model of the traced system, as of the record in hand: the machine, each thread's call, each
//! process's mappings and parent, and each table of descriptors.
//!
//! Every record passes through here first, and calls are paired here alone. What is shown never
//! changes the model.
//!
//! Depends on `abi`, `arch`, `binary`, `decode`, `interpreter`, `model`, `os`, `spec`, `symbols` and `unwind`.

mod address_space;
mod calls;
mod descriptors;
mod ids;
#[cfg(test)]
mod image_maker;
mod lineage;
mod managed;
mod mappings;
mod modules;
mod moved;
mod needs;
mod openers;
mod operations;
mod snapshot;
mod stacks;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;

pub use address_space::{AddressSpace, View};
pub use calls::{Call, CallEnd};
pub use descriptors::{Descriptors, LeftOpen};
pub use ids::Ids;
pub use lineage::{Life, Lineage};
pub use mappings::Mappings;
use modules::Modules;
pub use moved::mappings;
pub use needs::{captured_calls, missing_call};
pub use operations::Operation;
pub use stacks::Copied;

use crate::model::{
    Body, Comm, Completion, Ending, Machine, Pid, PidDetails, Record, Tid, Timestamp, Wants,
};
use crate::spec::CallSelection;
use crate::symbols::{Environment, KernelPlaces};

pub struct Settings<'a> {
    pub wants: Wants,
    /// The calls that have records, with what was copied for each.
    pub captured: &'a CallSelection,
    /// The most bytes of a string and items of a list that were copied for any other call.
    pub copy_limit: usize,
    /// Whether the first process ran before the trace did.
    pub has_attached: bool,
    pub pid_details: PidDetails,
    pub environment: Rc<Environment>,
}

/// What a record has meant for its thread.
pub enum Change<'a> {
    Entered(&'a Call<'a>),
    Ended(&'a Call<'a>, CallEnd<'a>),
    /// The thread's last call looked as if seccomp had trapped it, and it did, or did not.
    Settled {
        call: &'a Call<'a>,
        was_trapped: bool,
    },
    Submitted(&'a Operation<'a>),
    /// Without a completion, it has been given up.
    Completed(&'a Operation<'a>, Option<(Timestamp, &'a Completion<'a>)>),
    /// It is new. `flags` are those of the parent's clone, where that was seen.
    Forked {
        parent_pid: Pid,
        parent_tid: Tid,
        flags: Option<u64>,
    },
    /// It runs another program. A second thread that does so takes over the first one's id.
    Executed {
        former_tid: Tid,
        former_comm: Comm,
    },
    /// A first thread's end is told after all others, since its status is the process's.
    ThreadEnded {
        tid: Tid,
        comm: Comm,
        ending: &'a Ending,
    },
}

/// Is told of each change, with the record that has made it.
pub trait Listener: FnMut(&Record<'_>, &Change<'_>, &System<'_>) {}

impl<F: FnMut(&Record<'_>, &Change<'_>, &System<'_>)> Listener for F {}

pub struct System<'a> {
    settings: Settings<'a>,
    pub machine: Machine,
    pub mappings: Mappings,
    pub kernel: RefCell<KernelPlaces>,
    threads: calls::Threads,
    operations: operations::Operations,
    /// These three are followed only where they are wanted.
    pub lineage: Option<Lineage>,
    pub descriptors: Option<Descriptors>,
    pub ids: Option<Ids>,
    /// The trace is known to have lasted until then.
    pub now: Timestamp,
    pub lost_events: u64,
    /// Records of mappings, forks and names.
    pub lost_context: u64,
    /// A call from before this time may have lost its exit.
    pub last_loss: Timestamp,
}

impl<'a> System<'a> {
    pub fn new(settings: Settings<'a>) -> Self {
        let (wants, environment) = (settings.wants, &settings.environment);
        Self {
            machine: Machine::default(),
            mappings: Mappings::new(environment),
            kernel: RefCell::new(KernelPlaces::new(environment)),
            threads: calls::Threads::default(),
            operations: Default::default(),
            lineage: wants.contains(Wants::LINEAGE).then(Lineage::default),
            descriptors: wants.contains(Wants::DESCRIPTORS).then(Descriptors::default),
            ids: (!settings.pid_details.is_empty()).then(|| Ids::new(settings.pid_details)),
            now: Timestamp(0),
            lost_events: 0,
            lost_context: 0,
            last_loss: Timestamp(0),
            settings,
        }
    }

    pub fn environment(&self) -> &Environment {
        &self.settings.environment
    }

    /// Takes the record in, and passes on each change that it makes.
    #[inline]
    pub fn apply(&mut self, record: &Record<'_>, each: &mut impl Listener) {
        self.now = self.now.max(record.time);
        if let Some(ids) = &mut self.ids {
            ids.observe(record);
        }
        match &record.body {
            Body::Call(call) => self.make_whole_call(record, call, each),
            Body::CallEntry(entry) => self.enter(record, entry, each),
            Body::CallExit(exit) => self.leave(record, exit, each),
            Body::Submission(submission) => self.submit(record, submission, each),
            Body::Completion(completion) => self.complete(record, completion, each),
            Body::Hit(_) | Body::Sample(_) | Body::Switch { .. } => self.mappings.recover(record),
            Body::Signal { .. } => self.settle(record, each),
            Body::Exec { comm, former_tid } => self.exec(record, *comm, *former_tid, each),
            Body::Death(death) => self.end_thread(record, death, each),
            Body::Detached => self.give_up_call(record, CallEnd::Unseen, each),
            &Body::Forked { parent_pid, parent_tid } => {
                self.mappings.update(record);
                let flags = self.call_of(parent_tid).and_then(|call| call.clone_flags());
                self.publish(record, &Change::Forked { parent_pid, parent_tid, flags }, each);
            }
            _ => self.note(record),
        }
    }

    /// For the records that change no thread's call.
    fn note(&mut self, record: &Record<'_>) {
        match record.body {
            Body::Machine(machine) => self.machine = machine.clone(),
            Body::Running { parent, command } => {
                if let Some(lineage) = &mut self.lineage {
                    lineage.adopt(record.pid, parent, self.mappings.comm(record.tid), command);
                }
            }
            Body::Renamed { .. } if record.time == Timestamp(0) => {
                self.mappings.update(record);
                if let Some(descriptors) = &mut self.descriptors {
                    descriptors.adopt(record.pid, record.tid);
                }
            }
            Body::LostEvents(count) => {
                self.lost_events = self.lost_events.saturating_add(count);
                self.last_loss = record.time;
            }
            Body::LostContext(count) => {
                self.lost_context = self.lost_context.saturating_add(count);
                self.mappings.note_loss(record.time);
            }
            Body::Mapping(ref mapping) if record.pid == Pid::KERNEL => {
                self.kernel.get_mut().map(mapping)
            }
            Body::KernelCode { start, size, name } => {
                self.kernel.get_mut().name_code(start, size, name)
            }
            _ => self.mappings.update(record),
        }
    }

    #[inline]
    fn publish(&mut self, record: &Record<'_>, change: &Change<'_>, each: &mut impl Listener) {
        if self.settings.wants.follows_calls() {
            self.follow(record, change);
        }
        each(record, change, self);
    }

    /// Each part is taken out while it changes, so that it can consult the rest.
    fn follow(&mut self, record: &Record<'_>, change: &Change<'_>) {
        if let Some(mut lineage) = self.lineage.take() {
            lineage.follow(record, change, self);
            self.lineage = Some(lineage);
        }
        if let Some(mut descriptors) = self.descriptors.take() {
            descriptors.follow(record, change, self);
            self.descriptors = Some(descriptors);
        }
    }

    /// Every record before `now` has been applied.
    pub fn advance(&mut self, now: Timestamp) {
        self.now = self.now.max(now);
        self.mappings.keep_up();
        self.mappings.managed.advance(self.now, |pid| self.mappings.space(pid));
    }

    /// What the user should know of the names in stacks.
    pub fn warnings(&self) -> Vec<String> {
        const SHOWN: usize = 10;
        let mut warnings = Vec::new();
        if self.lost_context > 0 {
            warnings.push(format!("{} records of mappings and thread names were lost, so some frames have no name; ask for larger rings with -m", self.lost_context));
        }
        let missed: std::collections::BTreeSet<_> = self.mappings.modules.missed().collect();
        for path in missed.into_iter().take(SHOWN) {
            warnings.push(format!("{} gives no names: the build that was recorded is neither there nor in the build-id cache", path.display()));
        }
        warnings.extend(self.environment().take_warnings());
        warnings
    }
}
