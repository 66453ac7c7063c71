//! Decoded events. They know nothing of how they were captured or how they will be printed.

use std::borrow::Cow;
use std::sync::Arc;

use super::{
    CallNotes, Comm, Exchange, Field, Pid, Place, ProcessAddress, Stack, Suspension, Tid,
    Timestamp, Value,
};

#[derive(Clone, Debug)]
pub struct Event {
    /// For a system call, the time of its entry.
    pub time: Timestamp,
    pub cpu: u32,
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    pub kind: Kind,
    /// How many calls with a shown return are around it.
    pub depth: usize,
    pub stack: Option<Stack>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Syscall(Syscall),
    /// A call that is still blocked. Its `Syscall` event follows when it ends.
    Unfinished(Syscall),
    /// An operation of io_uring, which runs beside its thread.
    Operation(Syscall),
    Probe(Probe),
    Return(Box<Return>),
    /// It comes when it ends, with the time of its start.
    Request(Box<Exchange>),
    Signal {
        name: Cow<'static, str>,
        info: Vec<Field>,
    },
    Exit(Ending),
    Lost(u64),
    Notice(Notice),
}

/// What some formats must know of a thread, beside its events.
#[derive(Clone, Debug)]
pub enum Notice {
    Attached,
    Detached,
    Stopped {
        signal: Cow<'static, str>,
    },
    /// Where it is as the signal that follows comes.
    Located(ProcessAddress),
    /// The number of the last call that it has made, shown or not.
    LastCall(u32),
    /// Its exec has given it the id of its process.
    Renumbered {
        to: Tid,
    },
    Suspension(Suspension),
}

#[derive(Clone, Debug)]
pub struct Syscall {
    pub name: Cow<'static, str>,
    pub args: Vec<Field>,
    /// How many of the arguments are known in full at entry.
    pub inputs: usize,
    pub outcome: Outcome,
    /// Unknown where the call never returned or began before tracing did.
    pub duration: Option<u64>,
    /// An `Unfinished` event came before this one.
    pub announced: bool,
    pub notes: CallNotes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The number, its usual form, and what else the call reported.
    Returned {
        number: i64,
        value: Value,
        details: Vec<Detail>,
    },
    Failed(Errno),
    /// A signal interrupted it, and the kernel decides afterwards whether it runs again.
    Interrupted(Errno),
    NeverReturned,
    /// It was in progress when tracing ended or when this event was made.
    Pending,
}

impl Outcome {
    /// As a C program sees it: the number, and the name of any error.
    pub fn result(&self) -> (Option<i64>, Option<&str>) {
        match self {
            Self::Returned { number, .. } => (Some(*number), None),
            Self::Failed(errno) | Self::Interrupted(errno) => (Some(-1), Some(&errno.name)),
            Self::NeverReturned | Self::Pending => (None, None),
        }
    }
}

/// Part of a result, such as the descriptors that `poll` found ready.
pub type Detail = Field;

#[derive(Clone, Debug, PartialEq)]
pub struct Errno {
    pub name: Cow<'static, str>,
    pub meaning: &'static str,
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub name: Arc<str>,
    pub class: ProbeClass,
    pub address: ProcessAddress,
    pub function: Option<Arc<str>>,
    pub args: Vec<Field>,
    /// Which of the planned events it is.
    pub index: usize,
    /// How many occurrences it stands for.
    pub period: u64,
    /// How many more events just like it it stands for, in a report.
    pub repeats: u64,
    /// The function at its address, where the mappings are known.
    pub place: Option<Arc<Place>>,
    /// The arguments as a trace event's own format prints them, where that is wanted.
    pub printed: Option<Vec<u8>>,
    pub timing: Timing,
    /// Go's calls nest within this, whichever thread runs them.
    pub goroutine: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// No return was asked for.
    Instant,
    Paired,
    /// A return was asked for, but this place has none, as an inlined copy has not.
    Unpaired,
}

/// What makes one stack of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Strand {
    Thread(Tid),
    Goroutine(Pid, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeClass {
    Probe,
    Tracepoint,
    Sample,
}

#[derive(Clone, Debug)]
pub struct Return {
    /// With the arguments that it had at its entry.
    pub call: Probe,
    /// None where nothing is returned.
    pub value: Option<Value>,
    pub number: Option<i128>,
    /// None where the function left by a tail call whose return cannot be seen.
    pub duration: Option<u64>,
    /// The first argument of such a tail call.
    pub handed_on: Option<u64>,
    pub entry_shown: bool,
    /// How much of the duration went to the timed events directly within it.
    pub time_within: u64,
    /// What was read at the return, through pointers taken at the entry.
    pub after: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Exited(u8),
    Killed {
        signal: Cow<'static, str>,
        core_dumped: bool,
    },
    /// Another thread's exec took the place of this, the first one.
    Superseded {
        by: Tid,
    },
}

impl Kind {
    pub fn probe_mut(&mut self) -> Option<&mut Probe> {
        match self {
            Self::Probe(probe) => Some(probe),
            Self::Return(returned) => Some(&mut returned.call),
            _ => None,
        }
    }

    /// What the JSON and CSV formats call it.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Operation(_) => "uring",
            Self::Syscall(_) => "syscall",
            Self::Unfinished(_) => "unfinished",
            Self::Probe(Probe { class: ProbeClass::Tracepoint, .. }) => "tracepoint",
            Self::Probe(Probe { class: ProbeClass::Sample, .. }) => "sample",
            Self::Probe(_) => "probe",
            Self::Return(_) => "return",
            Self::Request(_) => "request",
            Self::Signal { .. } => "signal",
            Self::Exit(_) => "exit",
            Self::Lost(_) => "lost",
            Self::Notice(_) => "notice",
        }
    }
}

impl Event {
    /// Roughly how much memory its values and its stack take.
    #[inline]
    pub fn heap_size(&self) -> usize {
        let of = |fields: &[Field]| -> usize {
            fields.iter().map(|field| field.value.size_in_memory()).sum()
        };
        let values = match &self.kind {
            Kind::Syscall(call) | Kind::Unfinished(call) | Kind::Operation(call) => {
                of(&call.args) + call.notes.dumped_size()
            }
            Kind::Probe(probe) => of(&probe.args),
            Kind::Request(it) => {
                size_of::<Exchange>() + it.name.len() + it.text.as_ref().map_or(0, Vec::len)
            }
            Kind::Return(returned) => {
                let result = returned.value.as_ref().map_or(0, Value::size_in_memory);
                size_of::<Return>() + of(&returned.call.args) + of(&returned.after) + result
            }
            _ => 0,
        };
        values + self.stack.as_ref().map_or(0, |stack| size_of_val(&stack.frames[..]))
    }

    /// At no time, and in no thread.
    pub fn new(kind: Kind) -> Self {
        let (pid, tid, comm) = (Pid(0), Tid(0), Comm::default());
        Self { time: Timestamp(0), cpu: 0, pid, tid, comm, kind, depth: 0, stack: None }
    }

    /// A system call or an operation that is over.
    pub fn call(&self) -> Option<&Syscall> {
        match &self.kind {
            Kind::Syscall(call) | Kind::Operation(call) => Some(call),
            _ => None,
        }
    }

    pub fn request(&self) -> Option<&Exchange> {
        if let Kind::Request(exchange) = &self.kind { Some(exchange) } else { None }
    }

    /// A call is timed from its start, and a return from its own moment.
    pub fn end_time(&self) -> Timestamp {
        let lasted = if matches!(self.kind, Kind::Return(_)) { None } else { self.duration() };
        Timestamp(self.time.0.saturating_add(lasted.unwrap_or(0)))
    }

    pub fn args(&self) -> &[Field] {
        match &self.kind {
            Kind::Syscall(call) | Kind::Unfinished(call) | Kind::Operation(call) => &call.args,
            Kind::Probe(probe) => &probe.args,
            Kind::Return(returned) => &returned.call.args,
            Kind::Signal { info, .. } => info,
            Kind::Request(_) | Kind::Exit(_) | Kind::Lost(_) | Kind::Notice(_) => &[],
        }
    }

    pub fn probe(&self) -> Option<&Probe> {
        match &self.kind {
            Kind::Probe(probe) => Some(probe),
            Kind::Return(returned) => Some(&returned.call),
            _ => None,
        }
    }

    /// In nanoseconds.
    pub fn duration(&self) -> Option<u64> {
        match &self.kind {
            Kind::Syscall(call) | Kind::Operation(call) => call.duration,
            Kind::Return(returned) => returned.duration,
            Kind::Request(exchange) => exchange.duration,
            _ => None,
        }
    }

    pub fn strand(&self) -> Strand {
        let goroutine = self.probe().and_then(|probe| probe.goroutine);
        goroutine.map_or(Strand::Thread(self.tid), |id| Strand::Goroutine(self.pid, id))
    }

    /// Whether it is the entry of a call whose return is to follow.
    pub fn opens_call(&self) -> bool {
        matches!(&self.kind, Kind::Probe(probe) if probe.timing == Timing::Paired)
    }

    /// Whether it is part of its thread's nesting of calls.
    pub fn is_nested(&self) -> bool {
        !matches!(
            self.kind,
            Kind::Request(_)
                | Kind::Signal { .. }
                | Kind::Exit(_)
                | Kind::Lost(_)
                | Kind::Notice(_)
        )
    }

    /// Whether it counts as one call or hit of what it is named after.
    pub fn is_occurrence(&self) -> bool {
        match &self.kind {
            Kind::Syscall(_) | Kind::Operation(_) | Kind::Probe(_) | Kind::Request(_) => true,
            Kind::Return(returned) => !returned.entry_shown,
            _ => false,
        }
    }

    /// How many calls or hits it counts as.
    pub fn occurrences(&self) -> u64 {
        u64::from(self.is_occurrence()) + self.probe().map_or(0, |probe| probe.repeats)
    }

    /// Whether it ends a call that has been shown as unfinished.
    pub fn was_announced(&self) -> bool {
        matches!(&self.kind, Kind::Syscall(call) if call.announced)
    }

    /// None where an `Unfinished` event has brought it already.
    pub fn unshown_stack(&self) -> Option<&Stack> {
        if self.was_announced() { None } else { self.stack.as_ref() }
    }

    /// What `-e` and the summaries call it.
    pub fn name(&self) -> &str {
        match &self.kind {
            Kind::Syscall(call) | Kind::Unfinished(call) | Kind::Operation(call) => &call.name,
            Kind::Probe(probe) => &probe.name,
            Kind::Return(returned) => &returned.call.name,
            Kind::Signal { name, .. } => name,
            Kind::Request(exchange) => &exchange.name,
            Kind::Exit(_) => "exit",
            Kind::Lost(_) => "lost",
            Kind::Notice(_) => "notice",
        }
    }
}
