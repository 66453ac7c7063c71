//! What we store beyond perf's format, as protocol buffers. A field's tag never changes.

use prost::encoding::{self, WireType};
use prost::{Message, Oneof};

use super::encode::{self, Put};
use super::kinds;
use super::selection::StoredSelection;
use crate::capture::wire::{self, Stamp};
use crate::fetch::TypeTable;
use crate::model::{Cursor, Pid, Tid, Timestamp};

/// Raised only for a change that an older reader would misread.
pub const VERSION: u32 = 3;
/// For a note, or for what is added to one sample.
pub const LARGEST: usize = 16 << 20;
pub const LARGEST_MANIFEST: usize = 32 << 20;

const MAGIC: &[u8] = b"rtrace\0\0";
pub const PART_SIZE: usize = 60_000;
/// perf's obsolete record had this size, which a reader may insist on.
const SMALLEST_BODY: usize = 72;

/// What the bytes in a note's record are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Note = 0,
    /// They go ahead of those of the next note or sample.
    Part = 1,
    Manifest = 2,
    ManifestPart = 3,
    /// The next piece of interpreters' frames. It has no time, and comes before all that refers to it.
    Piece = 4,
}

#[derive(Message)]
pub struct Manifest {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// As `uname -m` says it.
    #[prost(string, tag = "2")]
    pub machine: String,
    /// One for each event of the header.
    #[prost(message, repeated, tag = "3")]
    pub channels: Vec<Channel>,
    #[prost(message, required, tag = "4")]
    pub request: Request,
    #[prost(int32, tag = "5")]
    pub clock: i32,
    /// What was added to that clock's times.
    #[prost(sint64, tag = "6")]
    pub clock_lead: i64,
    #[prost(sint64, tag = "7")]
    pub clock_origin: i64,
    #[prost(bytes = "vec", tag = "8")]
    pub kernel_build_id: Vec<u8>,
    #[prost(message, required, tag = "9")]
    pub types: TypeTable,
    #[prost(message, required, tag = "10")]
    pub selection: StoredSelection,
    /// Where an answer has needed more calls than are shown.
    #[prost(message, optional, tag = "11")]
    pub captured: Option<StoredSelection>,
}

/// The options by which events were captured.
#[derive(Clone, Message)]
pub struct Request {
    /// Each `-e`. Only version 1 needs them to be read.
    #[prost(string, repeated, tag = "1")]
    pub events: Vec<String>,
    #[prost(bool, tag = "2")]
    pub has_calls: bool,
    /// This and the next are only in version 1.
    #[prost(string, optional, tag = "3")]
    pub call_graph: Option<String>,
    #[prost(uint32, optional, tag = "4")]
    pub max_stack: Option<u32>,
    #[prost(uint64, tag = "5")]
    pub string_limit: u64,
    /// How often `-y` was given.
    #[prost(uint32, tag = "6")]
    pub descriptors: u32,
    /// Whether its first process ran before it.
    #[prost(bool, tag = "7")]
    pub has_attached: bool,
    /// Whether what descriptors refer to was copied, which an answer can ask for without `-y`.
    #[prost(bool, tag = "8")]
    pub has_paths: bool,
    #[prost(bool, tag = "9")]
    pub has_causes: bool,
    /// Whether each exec has its program's credentials and environment.
    #[prost(bool, tag = "10")]
    pub has_programs: bool,
    /// Whether it has only the events before each trigger.
    #[prost(bool, tag = "11")]
    pub keeps_last: bool,
    /// Not zero where the allocations' stacks were sampled.
    #[prost(uint64, tag = "12")]
    pub bytes_per_stack: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, prost::Enumeration)]
pub enum Content {
    /// As the kernel made it: a tracepoint, a lasting probe or a counter.
    Kernel = 0,
    CallEntry = 1,
    CallExit = 2,
    Probe = 3,
    Return = 4,
    /// A return whose entry is not shown.
    LoneReturn = 5,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Channel {
    #[prost(enumeration = "Content", tag = "1")]
    pub content: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, optional, tag = "3")]
    pub function: Option<String>,
    /// Only in version 1, which has no `parameters`.
    #[prost(string, repeated, tag = "4")]
    pub argument_names: Vec<String>,
    /// As tracefs has it. Empty for a counter.
    #[prost(string, tag = "5")]
    pub format: String,
    #[prost(uint32, tag = "6")]
    pub max_frames: u32,
    #[prost(message, repeated, tag = "7")]
    pub parameters: Vec<StoredParameter>,
    /// The place of its type in the table. None where nothing is returned.
    #[prost(uint32, optional, tag = "8")]
    pub result: Option<u32>,
    /// What was read at the return.
    #[prost(message, repeated, tag = "9")]
    pub after: Vec<StoredParameter>,
    /// That of the result's slots, where it is not the usual one.
    #[prost(uint32, optional, tag = "10")]
    pub result_tag: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct StoredParameter {
    #[prost(string, tag = "1")]
    pub name: String,
    /// The place of its type in the table.
    #[prost(uint32, tag = "2")]
    pub kind: u32,
    /// That of its slots.
    #[prost(uint32, tag = "3")]
    pub tag: u32,
}

/// What ends a sample's raw data.
#[derive(Message)]
pub struct Extra {
    #[prost(uint32, tag = "1")]
    pub depth: u32,
    /// Why its call chain ends, as `StackEnd::number` has it.
    #[prost(uint32, tag = "2")]
    pub stack_end: u32,
    /// The tags before this one are those of `version1::Values`.
    #[prost(uint64, optional, tag = "6")]
    pub duration: Option<u64>,
    /// The slots of a system call's entry or exit, or of a probe.
    #[prost(bytes = "vec", tag = "7")]
    pub copied: Vec<u8>,
    #[prost(bytes = "vec", tag = "8")]
    pub comm: Vec<u8>,
    #[prost(uint64, tag = "9")]
    pub stack_pointer: u64,
    #[prost(bool, tag = "10")]
    pub is_compat: bool,
    #[prost(bool, tag = "11")]
    pub entered_earlier: bool,
    #[prost(bool, tag = "12")]
    pub killed: bool,
    /// For a probe, the slots of its stack that the sample has no place for.
    #[prost(bytes = "vec", tag = "13")]
    pub stack_slots: Vec<u8>,
}

impl Extra {
    /// As `merge`, which would copy each field of bytes twice, through a new allocation.
    pub fn read(&mut self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let field = match encoding::decode_key(&mut bytes).ok()? {
                (7, WireType::LengthDelimited) => &mut self.copied,
                (8, WireType::LengthDelimited) => &mut self.comm,
                (tag, kind) => {
                    self.merge_field(tag, kind, &mut bytes, Default::default()).ok()?;
                    continue;
                }
            };
            let size = encoding::decode_varint(&mut bytes).ok()?;
            field.clear();
            field.extend_from_slice(bytes.split_off(..size as usize)?);
        }
        Some(())
    }
}

/// The part of an `Extra` that any sample has, which is quicker to read.
#[derive(Message)]
pub struct Outline {
    #[prost(uint32, tag = "1")]
    pub depth: u32,
    #[prost(uint32, tag = "2")]
    pub stack_end: u32,
    #[prost(bytes = "vec", tag = "13")]
    pub stack_slots: Vec<u8>,
}

/// What perf has no record for.
#[derive(Message)]
pub struct Note {
    #[prost(bytes = "vec", tag = "1")]
    pub comm: Vec<u8>,
    /// None for a kind that a later release added.
    #[prost(oneof = "Fact", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 15")]
    pub fact: Option<Fact>,
    /// The slots of a signal's or a request's stack, or of a switch.
    #[prost(bytes = "vec", tag = "13")]
    pub copied: Vec<u8>,
}

#[derive(Oneof)]
pub enum Fact {
    /// The `siginfo_t`.
    #[prost(bytes, tag = "2")]
    Signal(Vec<u8>),
    /// The id that the thread had before.
    #[prost(uint32, tag = "3")]
    Exec(u32),
    #[prost(message, tag = "4")]
    Death(Death),
    #[prost(bytes, tag = "5")]
    JitNames(Vec<u8>),
    #[prost(uint64, tag = "6")]
    LostContext(u64),
    /// The last record of a recording that was finished.
    #[prost(message, tag = "7")]
    End(End),
    #[prost(message, tag = "8")]
    Submission(super::operations::StoredSubmission),
    #[prost(message, tag = "9")]
    Completion(super::operations::StoredCompletion),
    #[prost(message, tag = "10")]
    Machine(crate::model::Machine),
    #[prost(message, tag = "11")]
    Running(Running),
    #[prost(message, tag = "12")]
    Suspension(Suspension),
    /// Whether its thread is outside the trace.
    #[prost(bool, tag = "14")]
    Switch(bool),
    #[prost(message, boxed, tag = "15")]
    Exchange(Box<crate::model::Exchange>),
}

#[derive(Message)]
pub struct Running {
    #[prost(uint32, optional, tag = "1")]
    pub parent: Option<u32>,
    #[prost(bytes = "vec", tag = "2")]
    pub command: Vec<u8>,
}

#[derive(Message)]
pub struct Suspension {
    /// How many nanoseconds before the note the call was entered.
    #[prost(uint64, tag = "1")]
    pub age: u64,
    #[prost(bool, tag = "2")]
    pub is_abandoned: bool,
}

#[derive(Message)]
pub struct Death {
    #[prost(uint32, tag = "1")]
    pub status: u32,
    #[prost(uint32, optional, tag = "2")]
    pub process_status: Option<u32>,
    #[prost(bool, tag = "3")]
    pub last_thread: bool,
    #[prost(bool, tag = "4")]
    pub in_call: bool,
    #[prost(uint64, optional, tag = "5")]
    pub cpu_time: Option<u64>,
}

#[derive(Message)]
pub struct End {
    /// What the capture said of its completeness.
    #[prost(string, repeated, tag = "1")]
    pub warnings: Vec<String>,
}

/// Writes as many records as `bytes` need. The last has the role `last`.
pub fn write(out: &mut Vec<u8>, stamp: &Stamp, last: Role, bytes: &[u8]) {
    let (count, mut parts) = (bytes.len().div_ceil(PART_SIZE).max(1), bytes.chunks(PART_SIZE));
    for left in (0..count).rev() {
        let role = match last {
            _ if left == 0 => last,
            Role::Manifest => Role::ManifestPart,
            _ => Role::Part,
        };
        let part = parts.next().unwrap_or_default();
        encode::record(out, kinds::EVENT_TYPE, 0, |out| {
            let end = out.len() + SMALLEST_BODY;
            out.bytes(MAGIC).word(stamp.time.0).int(stamp.pid.0).int(stamp.tid.0).int(stamp.cpu);
            out.int(role as u32).int(part.len() as u32).bytes(part);
            out.resize(out.len().max(end), 0);
        });
    }
}

/// None for any record but one of our notes.
pub fn read(record: &[u8]) -> Option<(Stamp, Role, &[u8])> {
    if wire::kind(record) != kinds::EVENT_TYPE {
        return None;
    }
    let mut cursor = Cursor(wire::body(record).0.strip_prefix(MAGIC)?);
    let (time, pid, tid) = (Timestamp(cursor.word()?), Pid(cursor.int()?), Tid(cursor.int()?));
    let stamp = Stamp { time, pid, tid, cpu: cursor.int()?, id: 0 };
    let roles = [Role::Note, Role::Part, Role::Manifest, Role::ManifestPart, Role::Piece];
    let (role, size) = (*roles.get(cursor.int()? as usize)?, cursor.int()?);
    Some((stamp, role, cursor.bytes(size as usize)?))
}

/// Whether more of the manifest follows this record.
pub fn is_early(record: &[u8]) -> bool {
    read(record).is_some_and(|(_, role, _)| role == Role::ManifestPart)
}

/// A sample's raw data: the event's own fields, and what we added.
#[inline]
pub fn split_raw(raw: &[u8]) -> Option<(&[u8], &[u8])> {
    let (both, [a, b, c, d]) = raw.split_last_chunk::<4>()?;
    let [own, added] = [[*a, *b], [*c, *d]].map(|size| usize::from(u16::from_le_bytes(size)));
    let (own, rest) = both.split_at_checked(own)?;
    Some((own, rest.get(..added)?))
}

/// With the size that comes first in a sample.
pub fn put_raw(out: &mut Vec<u8>, own: &[u8], added: &[u8]) {
    let padding = (own.len() + added.len()).wrapping_neg() % 8;
    out.int((own.len() + added.len() + padding + 4) as u32).bytes(own).bytes(added);
    out.bytes(&[0; 8][..padding]).int(own.len() as u32 | (added.len() as u32) << 16);
}
