//! What is known of a system call beside its arguments and its result.

use prost::Message;

use super::{Abi, Durations, Slot, SlotKind, Slots, Tampering, Why, little_endian};

/// These are added to a call's slots, as values under tags that no probe reaches.
/// Recordings store the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoteTag {
    InstructionPointer = 0xff00,
    Tampering,
    SystemTime,
    /// Its bytes name the namespaces that the call made or entered.
    Namespaces,
    /// Starts one of several messages, and holds how many buffers that has.
    Message,
    /// Starts one of several buffers, and holds its size.
    Buffer,
    /// Its bytes were read or written.
    Data,
    /// Holds how many more bytes were, which could not be copied. Its bytes are their address.
    MissingData,
    /// Its bytes are a `Why`. Without any, a cause was sought and none was found.
    Why,
    /// Its bytes describe the descriptor that its `foreign_key` stands for.
    ForeignDescriptor,
    /// Its bytes name the call that `restart_syscall` resumes, which began before the trace.
    Resumed,
}

/// A descriptor of the process that the argument at the position `owner` names.
pub fn foreign_key(owner: usize, fd: i32) -> u64 {
    (owner as u64) << 32 | u64::from(fd as u32)
}

impl NoteTag {
    pub fn append(self, slots: &mut Vec<u8>, number: u64, bytes: &[u8]) {
        Slot { tag: self as u16, ..Slot::new(SlotKind::Value, number, bytes) }.append_to(slots);
    }

    /// The bytes of the note that holds this number.
    pub fn find(self, slots: Slots<'_>, number: u64) -> Option<&[u8]> {
        let wanted = (SlotKind::Value, self as u16, number);
        slots
            .iter()
            .find(|slot| (slot.kind, slot.tag, slot.address) == wanted)
            .map(|slot| slot.data)
    }
}

/// A part of what `-e read=` and `-e write=` show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DumpPart {
    Message { buffers: u64 },
    Buffer { size: u64 },
    Data(Vec<u8>),
    Missing { size: u64, address: u64 },
}

#[derive(Clone, Debug, Default)]
pub struct CallNotes {
    pub abi: Abi,
    pub number: u32,
    pub is_x32: bool,
    pub tampering: Tampering,
    /// A seccomp filter stopped it before it ran.
    pub is_trapped: bool,
    /// Absent unless an option has asked for some of it.
    pub asked: Option<Box<AskedNotes>>,
}

#[derive(Clone, Debug, Default)]
pub struct AskedNotes {
    pub instruction_pointer: Option<u64>,
    /// The CPU time that the kernel spent on it, in nanoseconds.
    pub system_time: Option<u64>,
    pub namespaces: Option<String>,
    pub dump: Vec<DumpPart>,
    /// It stands for all of these calls, which the kernel has counted.
    pub counted: Option<Durations>,
    pub has_sought_cause: bool,
    pub why: Option<Why>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Personality {
    #[default]
    Native,
    Compat,
    X32,
}

impl Personality {
    pub fn name(self) -> &'static str {
        ["64 bit", "32 bit", "x32"][self as usize]
    }
}

impl CallNotes {
    /// Takes in the notes among `slots`.
    pub fn read(&mut self, slots: Slots<'_>) {
        let is_note = |slot: &Slot<'_>| {
            slot.kind == SlotKind::Value && slot.tag >= NoteTag::InstructionPointer as u16
        };
        for Slot { tag, address: number, data, .. } in slots.iter().filter(is_note) {
            let is = |wanted: NoteTag| tag == wanted as u16;
            if is(NoteTag::Tampering) {
                self.tampering |= Tampering::from_bits_retain(number as u8);
                continue;
            }
            let asked = self.asked.get_or_insert_default();
            if is(NoteTag::InstructionPointer) {
                asked.instruction_pointer = Some(number);
            } else if is(NoteTag::SystemTime) {
                asked.system_time = Some(number);
            } else if is(NoteTag::Namespaces) {
                asked.namespaces = Some(data.escape_ascii().to_string());
            } else if is(NoteTag::Message) {
                asked.dump.push(DumpPart::Message { buffers: number });
            } else if is(NoteTag::Buffer) {
                asked.dump.push(DumpPart::Buffer { size: number });
            } else if is(NoteTag::Data) {
                asked.dump.push(DumpPart::Data(data.to_vec()));
            } else if is(NoteTag::MissingData) {
                asked.dump.push(DumpPart::Missing { size: number, address: little_endian(data) });
            } else if is(NoteTag::Why) {
                asked.has_sought_cause = true;
                asked.why = if data.is_empty() { None } else { Why::decode(data).ok() };
            }
        }
    }

    pub fn dumped_size(&self) -> usize {
        let parts = self.asked.iter().flat_map(|asked| &asked.dump);
        parts.map(|part| if let DumpPart::Data(data) = part { data.len() } else { 0 }).sum()
    }

    pub fn personality(&self) -> Personality {
        match self.abi {
            Abi::Compat => Personality::Compat,
            Abi::Native if self.is_x32 => Personality::X32,
            Abi::Native => Personality::Native,
        }
    }

    pub fn why(&self) -> Option<&Why> {
        self.asked.as_ref()?.why.as_ref()
    }

    pub fn instruction_pointer(&self) -> Option<u64> {
        self.asked.as_ref()?.instruction_pointer
    }
}
