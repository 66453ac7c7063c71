//! Each process's parent, command line, times and end.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::decode::syscall::{self, Invocation, Options};
use crate::model::{
    Answer, Body, Death, DescriptorDetails, Pid, ProcessLife, Record, Timestamp, Value,
};
use crate::os::procfs;

/// This many arguments of a command are copied, and this many bytes of each.
pub const COMMAND_LIMIT: usize = 1024;

#[derive(Default)]
struct Node {
    life: ProcessLife,
    /// Ids are used again, so the parent is known by its place among the nodes.
    parent: Option<usize>,
    began: Option<Timestamp>,
    /// The status of a first thread that has ended before the others.
    leader_status: Option<u32>,
}

#[derive(Default)]
pub struct ProcessTree {
    nodes: Vec<Node>,
    /// The latest node with each id.
    by_pid: FxHashMap<Pid, usize>,
    has_adopted: bool,
    /// Where less of a command has been copied than `COMMAND_LIMIT`.
    pub copied: Option<usize>,
    latest: Timestamp,
}

impl ProcessTree {
    pub fn adopt(&mut self, processes: &[Pid]) {
        self.has_adopted = true;
        for &pid in processes {
            let words = procfs::command_line(pid);
            let arguments = Value::list(words.iter().map(|word| Value::text(word)));
            let life = &mut self.add(pid).life;
            life.arguments = (!words.is_empty()).then(|| Rc::new(arguments));
            life.parent = procfs::parent(pid.main_thread());
            life.comm = procfs::comm(pid.main_thread()).unwrap_or_default();
        }
        for node in &mut self.nodes {
            node.parent = node.life.parent.and_then(|pid| self.by_pid.get(&pid).copied());
        }
    }

    fn add(&mut self, pid: Pid) -> &mut Node {
        let index = self.nodes.len();
        self.by_pid.insert(pid, index);
        self.nodes
            .push(Node { life: ProcessLife { pid, ..Default::default() }, ..Node::default() });
        &mut self.nodes[index]
    }

    /// The place of the live process with this id, which is added if its fork was not seen.
    fn place(&mut self, pid: Pid) -> usize {
        let known = self.by_pid.get(&pid).filter(|&&at| self.nodes[at].life.ending.is_none());
        known.copied().unwrap_or_else(|| {
            self.add(pid);
            self.nodes.len() - 1
        })
    }

    pub fn advance(&mut self, now: Timestamp) {
        self.latest = self.latest.max(now);
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        self.advance(record.time);
        match &record.body {
            Body::Forked { parent_pid, .. } if *parent_pid != record.pid => {
                let parent = self.place(*parent_pid);
                let ProcessLife { comm, arguments, .. } = self.nodes[parent].life.clone();
                let node = self.add(record.pid);
                (node.parent, node.began) = (Some(parent), Some(record.time));
                node.life = ProcessLife {
                    pid: record.pid,
                    parent: Some(*parent_pid),
                    comm,
                    arguments,
                    is_fork: true,
                    cpu_time: Some(0),
                    ..Default::default()
                };
            }
            Body::CallEntry(entry) => {
                // A launched command is the first process, and its exec is its first call.
                let is_launched = self.nodes.is_empty()
                    && !self.has_adopted
                    && crate::abi::lookup(entry.abi, entry.number)
                        .is_some_and(|call| call.starts_program());
                let at = self.place(record.pid);
                let node = &mut self.nodes[at];
                if is_launched {
                    (node.began, node.life.cpu_time) = (Some(record.time), Some(0));
                }
                if record.tid == record.pid.main_thread() {
                    node.life.comm = entry.comm;
                }
            }
            Body::Exec { comm, .. } => {
                let at = self.place(record.pid);
                (self.nodes[at].life.comm, self.nodes[at].leader_status) = (*comm, None);
            }
            Body::Death(death) => self.end_thread(record, death),
            _ => {}
        }
    }

    fn end_thread(&mut self, record: &Record<'_>, death: &Death) {
        // Threads that end at once may each find themselves the last.
        let known = self.by_pid.get(&record.pid).copied();
        let at = known.unwrap_or_else(|| self.place(record.pid));
        let node = &mut self.nodes[at];
        let times = node.life.cpu_time.zip(death.cpu_time);
        node.life.cpu_time = times.map(|(sum, more)| sum.saturating_add(more));
        if record.tid == record.pid.main_thread() {
            (node.life.comm, node.leader_status) = (death.comm, Some(death.status));
        }
        if death.last_thread {
            let status = death.process_status.or(node.leader_status).unwrap_or(death.status);
            node.life.ending = Some(syscall::ending(status));
            node.life.wall_time = node.began.map(|began| record.time.nanos_since(began));
        }
    }

    pub fn exec(&mut self, pid: Pid, done: &Invocation<'_>) {
        let limit = self.copied.map_or(COMMAND_LIMIT, |copied| copied.min(COMMAND_LIMIT));
        let options =
            Options { limit, descriptors: DescriptorDetails::empty(), is_unabridged: false };
        let argv = syscall::decode(done, options).args.into_iter().find(|arg| arg.name == "argv");
        let at = self.place(pid);
        let life = &mut self.nodes[at].life;
        let list = argv.map(|arg| arg.value).filter(|value| matches!(value, Value::Array(..)));
        (life.arguments, life.is_fork) = (list.map(Rc::new), false);
    }

    pub fn finish(mut self) -> Answer {
        let mut children = vec![Vec::new(); self.nodes.len()];
        let mut due = Vec::new();
        for (at, node) in self.nodes.iter().enumerate().rev() {
            match node.parent {
                Some(parent) => children[parent].push(at),
                None => due.push((at, 0)),
            }
        }
        let mut lives = Vec::with_capacity(self.nodes.len());
        while let Some((at, depth)) = due.pop() {
            let Node { mut life, began, .. } = std::mem::take(&mut self.nodes[at]);
            if life.ending.is_none() {
                life.wall_time = began.map(|began| self.latest.nanos_since(began));
                life.cpu_time = None;
            }
            lives.push(ProcessLife { depth, ..life });
            due.extend(children[at].iter().map(|&child| (child, depth + 1)));
        }
        Answer::Processes(lives)
    }
}
