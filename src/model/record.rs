//! Raw, timestamped facts, as every source of capture yields them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytemuck::{Pod, Zeroable};

use super::{
    Abi, Comm, FileOffset, Kind, Pid, ProcessAddress, StackEnd, Tid, Timestamp, little_endian,
};

#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub time: Timestamp,
    pub cpu: u32,
    pub pid: Pid,
    pub tid: Tid,
    pub body: Body<'a>,
}

#[derive(Clone, Debug)]
pub enum Body<'a> {
    CallEntry(CallEntry<'a>),
    CallExit(CallExit<'a>),
    Signal {
        comm: Comm,
        info: &'a [u8],
    },
    /// An exec succeeded; a second thread that does so takes over the first one's id.
    Exec {
        comm: Comm,
        former_tid: Tid,
    },
    Death(Death),
    Sample(Sample<'a>),
    /// Operands of the thread's next sample, and a bit for each one that could be read.
    Operands {
        words: &'a [u8],
        readable: u32,
    },
    /// A part of the stack that the thread's next sample lacks.
    StackPage {
        address: u64,
        bytes: &'a [u8],
    },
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
}

#[derive(Clone, Copy, Debug)]
pub struct CallEntry<'a> {
    pub abi: Abi,
    pub number: u32,
    pub registers: [u64; 6],
    pub stack_pointer: u64,
    pub comm: Comm,
    /// The call began before tracing did, so the record's time is not its start.
    pub entered_earlier: bool,
    /// How many calls with a shown return are around it, where a recording says so.
    pub depth: usize,
    pub copied: Segments<'a>,
}

#[derive(Clone, Copy, Debug)]
pub struct CallExit<'a> {
    pub result: i64,
    /// A fatal signal ended the call, and the program never sees the result.
    pub killed: bool,
    pub copied: Segments<'a>,
}

#[derive(Clone, Copy, Debug)]
pub struct Death {
    pub comm: Comm,
    /// As `wait` encodes it.
    pub status: u32,
    /// Set where the whole process is ending, which overrides each thread's own status.
    pub process_status: Option<u32>,
    pub last_thread: bool,
    /// It died inside the last call reported for it.
    pub in_call: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample<'a> {
    /// The index of the source that it came from.
    pub source: usize,
    pub ip: ProcessAddress,
    /// For a page fault, the address that was touched.
    pub data_address: u64,
    /// How many occurrences it stands for, where that varies.
    pub period: Option<u64>,
    /// The bytes of a trace event, which its format describes.
    pub raw: &'a [u8],
    /// Set where the source is made of our own probes.
    pub hit: Option<Hit<'a>>,
    /// Addresses from the kernel's own unwinding, with its context markers.
    pub call_chain: &'a [u64],
    /// In the order of perf's register mask.
    pub registers: Option<(Abi, &'a [u8])>,
    /// From the stack pointer upwards.
    pub stack: &'a [u8],
    pub noted: Option<&'a Noted>,
    /// How many more samples just like it it stands for. The period is that of them all.
    pub repeats: u64,
}

/// What was worked out about a sample when it was recorded.
#[derive(Clone, Debug, Default)]
pub struct Noted {
    pub depth: usize,
    /// Why its call chain ends.
    pub stack_end: Option<StackEnd>,
    /// For a probe of our own, the call or the return that it was.
    pub kind: Option<Kind>,
}

/// What was fetched at one probe site.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hit<'a> {
    pub site: usize,
    /// Of the probed instruction.
    pub address: u64,
    pub words: &'a [u64],
    /// For each string, an offset into `raw` and a length.
    pub strings: &'a [u8],
    pub raw: &'a [u8],
}

impl<'a> Hit<'a> {
    /// A string, and whether the kernel may have cut it. None if it could not be read.
    pub fn string(&self, index: usize) -> Option<(&'a [u8], bool)> {
        /// All of a hit's values share one page.
        const FULL: usize = 4080;
        let place = self.strings.chunks_exact(4).nth(index)?;
        let (offset, size) =
            (little_endian(&place[..2]) as usize, little_endian(&place[2..]) as usize);
        let bytes = self.raw.get(offset..offset + size).filter(|bytes| !bytes.is_empty())?;
        Some((super::until_nul(bytes), offset + size >= FULL))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Mapping<'a> {
    pub start: ProcessAddress,
    pub size: u64,
    pub offset: FileOffset,
    pub path: &'a [u8],
    pub identity: FileIdentity,
}

/// What tells the mapped file from another one at the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    BuildId { bytes: [u8; 20], size: u8 },
    Inode { number: u64, generation: u64 },
    Unknown,
}

impl<'a> Mapping<'a> {
    /// Without the mark that the kernel adds to a deleted file.
    pub fn name(&self) -> &'a [u8] {
        self.path.strip_suffix(b" (deleted)").unwrap_or(self.path)
    }

    pub fn file(&self) -> &'a Path {
        Path::new(std::ffi::OsStr::from_bytes(self.name()))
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

/// What a segment holds. The numbers are those of the BPF program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    Memory = 0,
    /// An input that could not be read at entry, copied at exit.
    Retried = 1,
    Stack = 2,
    /// The kernel's `pt_regs`.
    Registers = 3,
    /// A [`Descriptor`]; the address is its number.
    Descriptor = 4,
    /// The argument strings on the stack of the program that exec started.
    NewArguments = 5,
    /// The path that exec was given, from the same stack.
    NewPath = 6,
    /// The mask in the signal frame that `rt_sigreturn` restores.
    SignalMask = 7,
    /// Only from a recording: the frames' addresses. Its own address is why they end, as a number.
    Chain = 64,
}

/// Pieces of the target's memory: each an address, a size, a kind and the bytes, padded to eight.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segments<'a>(pub &'a [u8]);

impl<'a> Segments<'a> {
    /// Each segment's kind as a number, its address, its data, and all of its bytes.
    fn all(self) -> impl Iterator<Item = (u64, u64, &'a [u8], &'a [u8])> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (header, body) = rest.split_first_chunk::<16>()?;
            let data = body.get(..little_endian(&header[8..12]) as usize)?;
            let whole = rest.split_off(..rest.len().min(16 + data.len().next_multiple_of(8)))?;
            Some((little_endian(&header[12..]), little_endian(&header[..8]), data, whole))
        })
    }

    /// The address and bytes of each segment of one kind.
    pub fn of_kind(self, kind: SegmentKind) -> impl Iterator<Item = (u64, &'a [u8])> {
        let wanted = self.all().filter(move |(found, ..)| *found == kind as u64);
        wanted.map(|(_, address, data, _)| (address, data))
    }

    /// The segments of every other kind.
    pub fn without(self, kinds: &[SegmentKind]) -> Vec<u8> {
        let kept = self.all().filter(|(found, ..)| kinds.iter().all(|kind| *kind as u64 != *found));
        kept.map(|(.., whole)| whole).collect::<Vec<_>>().concat()
    }

    pub fn append(buffer: &mut Vec<u8>, kind: SegmentKind, address: u64, data: &[u8]) {
        buffer.extend(address.to_le_bytes());
        buffer.extend((data.len() as u32).to_le_bytes());
        buffer.extend((kind as u32).to_le_bytes());
        buffer.extend(data);
        buffer.resize(buffer.len().next_multiple_of(8), 0);
    }
}

/// What a descriptor refers to. After it come the components of its path, last one first and each
/// ending in NUL, or the address of a Unix socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Descriptor {
    pub inode: u64,
    pub peer_inode: u64,
    pub filesystem: u32,
    /// In the kernel's own encoding: 20 bits of minor number below the major one.
    pub device: u32,
    pub mode: u16,
    pub flags: u16,
    pub family: u16,
    pub socket_type: u16,
    pub protocol: u16,
    pub local_port: u16,
    pub remote_port: u16,
    pub padding: u16,
    pub local_address: [u8; 16],
    pub remote_address: [u8; 16],
}

impl Descriptor {
    pub const WHOLE_PATH: u16 = 1;
    pub const DELETED: u16 = 2;
    /// The file is in no directory: a pipe, a memfd or the like.
    pub const UNMOUNTED: u16 = 4;
}
