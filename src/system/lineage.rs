//! Each process's parent, command line, times and end.

use std::rc::Rc;

use linux_raw_sys::general::CLONE_PARENT;
use rustc_hash::FxHashMap;

use super::{Call, CallEnd, Change, System};
use crate::decode::syscall::{self, Invocation, Options};
use crate::model::{Comm, Ending, Pid, Record, Timestamp, Value};

/// This many arguments of a command are copied, and this many bytes of each.
pub const COMMAND_LIMIT: usize = 1024;

#[derive(Clone, Default)]
pub struct Life {
    pub pid: Pid,
    /// The one that it had when it began, or when the trace did.
    pub parent: Option<Pid>,
    /// Ids are used again, so a parent that is traced is also known by its place among the lives.
    parent_place: Option<usize>,
    pub comm: Comm,
    /// A list of strings. A process that runs no program of its own has its maker's.
    pub command: Option<Rc<Value>>,
    pub is_fork: bool,
    /// None for one that began before the trace.
    pub began: Option<Timestamp>,
    pub ended: Option<(Timestamp, Ending)>,
    /// In nanoseconds: that of its threads that have ended, without its children.
    pub cpu_time: Option<u64>,
    /// Its exec has succeeded, and has yet to return.
    is_starting_program: bool,
}

#[derive(Default)]
pub struct Lineage {
    /// In the order in which they became known.
    pub lives: Vec<Life>,
    /// The place of the latest life with each id.
    places: FxHashMap<Pid, usize>,
    /// The same for those that ran before the trace.
    first_places: FxHashMap<Pid, usize>,
}

impl Lineage {
    /// The place of a life's parent, if that is traced.
    pub fn parent_of(&self, life: &Life) -> Option<usize> {
        life.parent_place.or_else(|| self.first_places.get(&life.parent?).copied())
    }

    pub(super) fn adopt(&mut self, pid: Pid, parent: Option<Pid>, comm: Comm, command: &[u8]) {
        let words = command.split(|&byte| byte == 0).map(Value::text);
        let command = (!command.is_empty()).then(|| Rc::new(Value::list(words)));
        let place = self.add(Life { pid, parent, comm, command, ..Life::default() });
        self.first_places.insert(pid, place);
    }

    fn add(&mut self, life: Life) -> usize {
        self.places.insert(life.pid, self.lives.len());
        self.lives.push(life);
        self.lives.len() - 1
    }

    /// The place of the live process with this id, which is added if its fork was not seen.
    fn live_place(&mut self, pid: Pid) -> usize {
        match self.places.get(&pid) {
            Some(&place) if self.lives[place].ended.is_none() => place,
            _ => self.add(Life { pid, ..Life::default() }),
        }
    }

    fn live(&mut self, pid: Pid) -> &mut Life {
        let place = self.live_place(pid);
        &mut self.lives[place]
    }

    /// Threads that end at once may each find themselves the last, so it may have ended already.
    fn latest(&mut self, pid: Pid) -> &mut Life {
        let place = self.places.get(&pid).copied().unwrap_or_else(|| self.live_place(pid));
        &mut self.lives[place]
    }

    pub(super) fn add_cpu_time(&mut self, pid: Pid, nanos: Option<u64>) {
        let life = self.latest(pid);
        life.cpu_time = life.cpu_time.zip(nanos).map(|(sum, more)| sum.saturating_add(more));
    }

    pub(super) fn follow(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {
        match *change {
            Change::Forked { parent_pid, flags, .. } if parent_pid != record.pid => {
                self.fork(record, parent_pid, flags.unwrap_or(0))
            }
            Change::Entered(call) => self.enter(call, system),
            Change::Executed { .. } => {
                let life = self.live(record.pid);
                (life.comm, life.is_starting_program) = (system.comm(record.tid), true);
            }
            Change::Ended(call, end) if self.latest(call.pid).is_starting_program => {
                let exit = if let CallEnd::Returned { exit, .. } = end { Some(exit) } else { None };
                self.start_program(call.pid, &call.invocation(exit, &system.machine), system);
            }
            Change::ThreadEnded { ending: Ending::Superseded { .. }, .. } => {}
            Change::ThreadEnded { tid, comm, ending } => {
                let life = self.latest(record.pid);
                if tid == record.pid.main_thread() {
                    (life.comm, life.ended) = (comm, Some((record.time, ending.clone())));
                } else if matches!(record.body, crate::model::Body::Death(death) if death.last_thread)
                {
                    // The first thread may have ended before the trace began.
                    life.ended.get_or_insert((record.time, ending.clone()));
                }
            }
            _ => {}
        }
    }

    fn fork(&mut self, record: &Record<'_>, maker_pid: Pid, flags: u64) {
        let maker_place = self.live_place(maker_pid);
        let maker = &self.lives[maker_place];
        let (parent, parent_place) = if flags & u64::from(CLONE_PARENT) == 0 {
            (Some(maker_pid), Some(maker_place))
        } else {
            match self.parent_of(maker) {
                // The maker is an orphan, and no record says who has adopted it.
                Some(place) if self.lives[place].ended.is_some() => (None, None),
                place => (maker.parent, place),
            }
        };
        self.add(Life {
            pid: record.pid,
            parent,
            parent_place,
            comm: maker.comm,
            command: maker.command.clone(),
            is_fork: true,
            began: Some(record.time),
            cpu_time: Some(0),
            ..Life::default()
        });
    }

    fn enter(&mut self, call: &Call<'_>, system: &System<'_>) {
        // A launched command is the first process, and its exec is its first call.
        let is_launched = self.lives.is_empty()
            && !system.settings.has_attached
            && Invocation::begun(call.entry).row.is_some_and(|row| row.starts_program());
        let life = self.live(call.pid);
        if is_launched {
            (life.began, life.cpu_time) = (Some(call.time), Some(0));
        }
        if call.tid == call.pid.main_thread() {
            life.comm = call.comm;
        }
    }

    fn start_program(&mut self, pid: Pid, exec: &Invocation<'_>, system: &System<'_>) {
        let config = system.settings.captured.get(exec.entry.abi, exec.entry.number);
        let copied = system.settings.copy_limit.max(config.map_or(0, |it| it.style.least_copied));
        let options = Options { limit: copied.min(COMMAND_LIMIT), ..Options::default() };
        let argv = syscall::decode(exec, options).args.into_iter().find(|arg| arg.name == "argv");
        let life = self.latest(pid);
        let list = argv.map(|arg| arg.value).filter(|value| matches!(value, Value::Array(..)));
        (life.command, life.is_fork, life.is_starting_program) = (list.map(Rc::new), false, false);
    }
}
