//! Raw, timestamped facts, as every source of capture yields them.

use bytemuck::{Pod, Zeroable};

use super::{Abi, Comm, FileOffset, Pid, ProcessAddress, Tid, Timestamp, little_endian};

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
}

/// Pieces of the target's memory: each an address, a size, a kind and the bytes, padded to eight.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segments<'a>(pub &'a [u8]);

impl<'a> Segments<'a> {
    /// The address and bytes of each segment of one kind.
    pub fn of_kind(self, kind: SegmentKind) -> impl Iterator<Item = (u64, &'a [u8])> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            loop {
                let (header, body) = rest.split_first_chunk::<16>()?;
                let size = little_endian(&header[8..12]) as usize;
                let data = body.get(..size)?;
                rest = body.get(size.next_multiple_of(8)..).unwrap_or_default();
                if little_endian(&header[12..]) == kind as u64 {
                    return Some((little_endian(&header[..8]), data));
                }
            }
        })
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
