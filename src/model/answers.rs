//! Conclusions that are drawn from many events, or from one look at a target.

use std::borrow::Cow;
use std::rc::Rc;

use super::{Comm, Ending, Pid, Stack, Syscall, Tid, Value};

pub enum Answer {
    /// Each parent comes before its children, and those are in the order in which they began.
    Processes(Vec<ProcessLife>),
    /// Those that one stack opened are together, and the largest group is first.
    Leaks(Vec<Vec<Leak>>),
    Waits {
        threads: Vec<Wait>,
        deadlocks: Vec<Vec<Tid>>,
    },
    /// Why the answer before this may be wrong.
    Doubt(String),
}

#[derive(Clone, Default)]
pub struct ProcessLife {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub comm: Comm,
    /// How many of its ancestors are known.
    pub depth: usize,
    /// A list of strings. A process that runs no program of its own has its parent's.
    pub arguments: Option<Rc<Value>>,
    pub is_fork: bool,
    /// In nanoseconds. Both are unknown for one that began before the trace.
    pub wall_time: Option<u64>,
    /// Without that of its children.
    pub cpu_time: Option<u64>,
    /// None where its end was not seen.
    pub ending: Option<Ending>,
}

pub struct Leak {
    pub pid: Pid,
    pub comm: Comm,
    pub fd: i32,
    /// It was open until its process ended.
    pub has_ended: bool,
    pub opening: Rc<Opening>,
}

/// How a descriptor came to be.
pub struct Opening {
    pub pid: Pid,
    pub tid: Tid,
    pub call: Cow<'static, str>,
    pub path: Option<Vec<u8>>,
    pub stack: Option<Rc<Stack>>,
}

pub struct Wait {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    /// None for a thread that is in no system call, or whose state may not be read.
    pub call: Option<Syscall>,
    /// What it does then.
    pub state: &'static str,
    pub resource: Option<Resource>,
    pub stack: Option<Stack>,
}

/// What a thread waits for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub kind: &'static str,
    pub name: Vec<u8>,
    /// Who has it, or else why that is not known.
    pub holders: Result<Vec<Holder>, Cow<'static, str>>,
    /// The descriptors of a `poll` and its like.
    pub watched: Vec<(i32, Resource)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Holder {
    pub pid: Pid,
    /// None where a process has it, and has several threads.
    pub tid: Option<Tid>,
    pub comm: Comm,
}

impl Stack {
    /// The same for two stacks just if they read the same, wherever their files are mapped.
    pub fn identity(&self) -> Vec<u8> {
        let mut bytes = vec![self.end.number() as u8];
        for place in self.frames.iter().map(|frame| &frame.place) {
            bytes.extend(place.file_offset.0.to_le_bytes());
            bytes.extend(place.line.unwrap_or(0).to_le_bytes());
            for text in [place.symbol.as_deref(), place.module.as_deref(), place.file.as_deref()] {
                bytes.extend_from_slice(text.unwrap_or_default());
                bytes.push(0);
            }
        }
        bytes
    }
}
