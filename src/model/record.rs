//! Raw, timestamped facts, as every source of capture yields them.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{
    Abi, Comm, Exchange, FileOffset, Pid, ProcessAddress, Slots, StackEnd, Tid, Timestamp,
    shared_struct,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record<'a> {
    pub time: Timestamp,
    pub cpu: u32,
    pub pid: Pid,
    pub tid: Tid,
    #[serde(borrow)]
    pub body: Body<'a>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body<'a> {
    CallEntry(CallEntry<'a>),
    CallExit(CallExit<'a>),
    Signal {
        comm: Comm,
        info: &'a [u8],
        /// For its stack.
        #[serde(borrow)]
        copied: Slots<'a>,
    },
    /// An exec succeeded; a second thread that does so takes over the first one's id.
    Exec {
        comm: Comm,
        former_tid: Tid,
    },
    Death(Death),
    Hit(Hit<'a>),
    Mapping(Mapping<'a>),
    /// Code that the kernel has made at run time, such as a BPF program. Without a name, it is freed.
    KernelCode {
        start: u64,
        size: u32,
        name: Option<&'a [u8]>,
    },
    /// Lines of the process's /tmp/perf-PID.map, written no earlier than the record's time.
    JitNames(&'a [u8]),
    Renamed {
        comm: Comm,
        by_exec: bool,
    },
    Forked {
        parent_pid: Pid,
        parent_tid: Tid,
    },
    /// The last word on a thread's mappings and name.
    Gone,
    LostEvents(u64),
    /// Mapping, fork or comm records went missing.
    LostContext(u64),
    /// A breakpoint that no probe answered for has raised SIGTRAP.
    StrayTrap {
        address: ProcessAddress,
        /// The code around it, which is in the middle.
        code: &'a [u8],
    },
    /// These five come only from ptrace, and only when an option needs them. Job control has stopped
    /// the thread with this signal.
    Stopped(u32),
    /// The thread runs on untraced.
    Detached,
    /// Where the thread is as the signal that follows comes.
    Located(ProcessAddress),
    /// The last call that it has made, shown or not, ahead of a signal or its end.
    LastCall(u32),
    /// The thread's id in its own pid namespace, which is below ours.
    InnerId {
        namespace: u64,
        id: u32,
    },
    /// The thread has left a CPU, has come back, or has woken another. `Switch::all` reads the slots.
    Switch {
        comm: Comm,
        /// It is not traced, but wakes or is woken by a thread that is.
        is_outsider: bool,
        #[serde(borrow)]
        copied: Slots<'a>,
    },
    /// It comes last because serde numbers the others without it. ptrace takes no samples.
    #[serde(skip)]
    Sample(Sample<'a>),
    /// These two are of io_uring, which ptrace does not see either.
    #[serde(skip)]
    Submission(Submission<'a>),
    #[serde(skip)]
    Completion(Completion<'a>),
    /// The code that the thread has just mapped there is of no file that has our uprobes.
    #[serde(skip)]
    UnprobedCode(ProcessAddress),
    /// A call's entry and its exit, at the time of the second.
    #[serde(skip)]
    Call(WholeCall<'a>),
    /// Native calls that the kernel has counted, for a summary. `errno` is zero for a success.
    #[serde(skip)]
    Counted {
        number: u32,
        errno: u16,
        durations: Durations,
    },
    /// These three are of no engine. This one says how the machine is from now on.
    #[serde(skip)]
    Machine(&'a Machine),
    /// A process that ran before the trace. NULs part the words of its command.
    #[serde(skip)]
    Running {
        parent: Option<Pid>,
        command: &'a [u8],
    },
    /// A request has ended, or has been given up. The slots are those of the stack that sent it.
    #[serde(skip)]
    Exchange {
        comm: Comm,
        exchange: &'a Exchange,
        copied: Slots<'a>,
    },
    /// Only in a recording, whose probes' hits are paired already.
    #[serde(skip)]
    Suspension(Suspension),
}

/// The thread has switched stacks inside the probed call that it entered at this time.
#[derive(Clone, Copy, Debug)]
pub struct Suspension {
    pub entered: Timestamp,
    /// Its frame has been overwritten since, so it never returns.
    pub is_abandoned: bool,
}

/// What decoding needs to know of the machine that the target ran on. Recordings store these tags.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Machine {
    /// The major number of its release in the high half, and the minor one in the low.
    #[prost(uint32, tag = "1")]
    pub kernel_version: u32,
    /// The kernel cuts its call chains to this many frames.
    #[prost(uint32, tag = "2")]
    pub longest_call_chain: u32,
    /// Zero where it is not known.
    #[prost(uint64, tag = "3")]
    pub page_size: u64,
    /// The names of its network interfaces, by index.
    #[prost(btree_map = "uint32, bytes", tag = "4")]
    pub interfaces: BTreeMap<u32, Vec<u8>>,
    /// The families of generic netlink, whose numbers the kernel hands out as they register.
    #[prost(btree_map = "uint32, string", tag = "5")]
    pub netlink_families: BTreeMap<u32, String>,
}

pub static UNKNOWN_MACHINE: Machine = Machine {
    kernel_version: 0,
    longest_call_chain: 0,
    page_size: 0,
    interfaces: BTreeMap::new(),
    netlink_families: BTreeMap::new(),
};

#[derive(Clone, Copy, Debug)]
pub struct WholeCall<'a> {
    pub entered: Timestamp,
    pub entry: CallEntry<'a>,
    pub exit: CallExit<'a>,
}

/// A summary keeps durations to this many leading bits, so a percentile is right to within 1%.
pub const DURATION_BITS: u32 = 8;

/// One histogram bucket of call durations, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Durations {
    pub count: u64,
    pub total: u64,
    pub shortest: u64,
    pub longest: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Submission<'a> {
    /// Tells it from the others that are in progress.
    pub request: u64,
    /// Its number is the operation's code, and its registers are fields of the queue entry. One that
    /// has `entered_earlier` stands for a submission that is not known.
    pub entry: CallEntry<'a>,
    /// Not where its queue entry could not be read, or is that of a 32-bit program.
    pub has_arguments: bool,
    pub flags: u8,
    pub user_data: u64,
    /// Not zero where its descriptor is one of the ring's own.
    pub file_index: u32,
    pub options: EntryOptions,
}

shared_struct! {
    /// The fields of a queue entry that are no argument of the operation's call.
    #[derive(Default)]
    pub struct EntryOptions {
        pub own_flags: u32,
        pub priority: u16,
        pub buffer: u16,
        pub personality: u16,
        pub padding: [u16; 3],
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Completion<'a> {
    pub request: u64,
    pub exit: CallExit<'a>,
    pub flags: u32,
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CallEntry<'a> {
    pub abi: Abi,
    pub number: u32,
    #[serde(with = "super::as_bytes")]
    pub registers: [u64; 6],
    pub stack_pointer: u64,
    pub comm: Comm,
    /// The call began before tracing did, so the record's time is not its start.
    pub entered_earlier: bool,
    /// How many calls with a shown return are around it, where a recording says so.
    pub depth: usize,
    #[serde(borrow)]
    pub copied: Slots<'a>,
}

/// A call that a thread was asleep in when we attached, and that so has no record of its entry.
pub struct BlockedCall {
    /// When it had been read. If the call ended meanwhile, its exit record is older than this.
    pub time: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    /// Without its copied bytes.
    pub entry: CallEntry<'static>,
    pub copied: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CallExit<'a> {
    pub result: i64,
    /// A fatal signal ended the call, and the program never sees the result.
    pub killed: bool,
    #[serde(borrow)]
    pub copied: Slots<'a>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Death {
    pub comm: Comm,
    /// As `wait` encodes it.
    pub status: u32,
    /// Set where the whole process is ending, which overrides each thread's own status.
    pub process_status: Option<u32>,
    pub last_thread: bool,
    /// It died inside the last call reported for it.
    pub in_call: bool,
    /// In nanoseconds. The sum over the threads of a process is its CPU time.
    pub cpu_time: Option<u64>,
}

/// What perf made of a tracepoint, a lasting probe or a counter, or what a recording holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample<'a> {
    /// The index of the source that it came from.
    pub source: usize,
    pub ip: ProcessAddress,
    pub privilege: Privilege,
    /// For a page fault, the address that was touched.
    pub data_address: u64,
    /// How many occurrences it stands for, where that varies.
    pub period: Option<u64>,
    /// The bytes of a trace event, which its format describes.
    pub raw: &'a [u8],
    /// Addresses from the kernel's own unwinding, with its context markers.
    pub call_chain: &'a [u64],
    /// Whether the program's part of that has its call instructions, and not where they return to.
    pub has_call_sites: bool,
    /// In the order of perf's register mask.
    pub registers: Option<(Abi, &'a [u8])>,
    /// From the stack pointer upwards.
    pub stack: &'a [u8],
    pub noted: Option<&'a Noted>,
    /// How many more samples just like it it stands for. The period is that of them all.
    pub repeats: u64,
}

/// Whose code a sample has interrupted. On a 32-bit machine, the address does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Privilege {
    #[default]
    User,
    Kernel,
    /// A virtual machine's, or the hypervisor's.
    Elsewhere,
}

/// What was worked out about a sample when it was recorded.
#[derive(Clone, Debug, Default)]
pub struct Noted {
    pub depth: usize,
    /// Why its call chain ends.
    pub stack_end: Option<StackEnd>,
    /// The slots of its stack that perf's sample has no place for.
    pub stack_slots: Vec<u8>,
    /// Set for a probe of our own.
    pub call: Option<RecordedCall>,
}

/// A probe's hit or, already paired with that, its return.
#[derive(Clone, Debug, Default)]
pub struct RecordedCall {
    /// The slots of the entry, and then those of any return.
    pub copied: Vec<u8>,
    pub is_return: bool,
    /// None where the function left by a tail call whose return cannot be seen.
    pub duration: Option<u64>,
}

/// One hit of one of our own probes, with all that was fetched for it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Hit<'a> {
    pub site: usize,
    /// Of the probed instruction.
    pub address: ProcessAddress,
    pub comm: Comm,
    /// How many hits it stands for.
    pub period: u64,
    /// An earlier hit in the same frame was lost, so no call that is open there can be trusted.
    pub follows_loss: bool,
    /// A debugger holds the thread.
    pub is_debugged: bool,
    /// How many hits have been lost so far without their frames being known.
    pub blind_losses: u64,
    #[serde(borrow)]
    pub copied: Slots<'a>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mapping<'a> {
    pub start: ProcessAddress,
    pub size: u64,
    pub offset: FileOffset,
    pub path: &'a [u8],
    pub identity: FileIdentity,
}

/// What tells the mapped file from another one at the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileIdentity {
    BuildId { bytes: [u8; 20], size: u8 },
    Inode { number: u64, generation: u64 },
    Unknown,
}

impl<'a> Mapping<'a> {
    /// The kernel adds this to the path of a deleted file, but a file's own name may end so too.
    pub const DELETED: &'static [u8] = b" (deleted)";

    /// Without what may be the kernel's mark of a deleted file. `Elf::mapped_name` can tell.
    pub fn name(&self) -> &'a [u8] {
        self.path.strip_suffix(Self::DELETED).unwrap_or(self.path)
    }

    pub fn file(&self) -> &'a Path {
        Path::new(std::ffi::OsStr::from_bytes(self.name()))
    }

    /// The whole path, where it ends like that of a deleted file.
    pub fn marked_file(&self) -> Option<&'a Path> {
        self.path
            .ends_with(Self::DELETED)
            .then(|| Path::new(std::ffi::OsStr::from_bytes(self.path)))
    }

    pub fn has_file(&self) -> bool {
        self.path.starts_with(b"/") && self.path != b"//anon"
    }

    /// Whether it is memory of a kind that JIT compilers put their code in.
    pub fn may_be_jitted(&self) -> bool {
        let kinds = ["//anon", "[anon", "[heap", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:"];
        self.path.is_empty() || kinds.iter().any(|kind| self.path.starts_with(kind.as_bytes()))
    }
}

impl FileIdentity {
    /// perf's records hold no more than the first 20 bytes of an id.
    pub fn of_build(id: &[u8]) -> Self {
        let (mut bytes, size) = ([0; 20], id.len().min(20));
        bytes[..size].copy_from_slice(&id[..size]);
        if size < 2 { Self::Unknown } else { Self::BuildId { bytes, size: size as u8 } }
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        let Self::BuildId { bytes, size } = self else { return None };
        bytes.get(..usize::from(*size))
    }

    /// Older recordings pad a short id with zeros, and do not say how long it is.
    pub fn is_of(&self, id: Option<&[u8]>) -> bool {
        matches!((self, id.map(Self::of_build)), (Self::BuildId { bytes, .. }, Some(Self::BuildId { bytes: theirs, .. })) if *bytes == theirs)
    }
}

impl<'a> Record<'a> {
    /// One that no engine has captured.
    pub fn made_up(time: Timestamp, pid: Pid, tid: Tid, body: Body<'a>) -> Self {
        Self { time, cpu: super::NO_CPU, pid, tid, body }
    }
}

impl CallEntry<'_> {
    /// One of which nothing else is known.
    pub fn bare(abi: Abi, number: u32, registers: [u64; 6]) -> Self {
        let (comm, copied) = (Comm::default(), Slots::default());
        Self {
            abi,
            number,
            registers,
            stack_pointer: 0,
            comm,
            entered_earlier: false,
            depth: 0,
            copied,
        }
    }
}
