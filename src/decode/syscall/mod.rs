//! Decoders from a call's registers and copied bytes to a value tree.
//!
//! They do no I/O on the target: what was not copied is shown as its address.

mod arguments;
mod buffers;
mod descriptor;
mod directory;
mod extensible;
mod fields;
mod file;
mod filter;
mod given;
mod ioctl;
mod memory;
mod message;
mod mount;
mod netlink;
mod number;
mod process;
mod ptrace;
mod result;
mod rings;
mod security;
mod signal;
mod socket;
mod structure;
mod styles;
mod subjects;

use std::borrow::Cow;

use rustc_hash::FxHashSet;

pub use descriptor::{describe, descriptors};
pub use given::Address;
use memory::Memory;
pub use result::{ending, new_descriptor};
pub use signal::signal_fields;
pub use socket::unpack;
pub use styles::{add_numbers, decode_in_style};
pub use subjects::SubjectFilter;

use crate::abi::{self, Signature};
use crate::model::{
    Abi, CallEntry, CallExit, DescriptorDetails, Field, Machine, NoteTag, Outcome, Slot,
    SlotStatus, Syscall, UNKNOWN_MACHINE, Value, little_endian,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The most bytes of a string, and items of an array, that are shown.
    pub limit: usize,
    pub descriptors: DescriptorDetails,
    /// Whether structures and environments are shown whole, as with strace's `-v`.
    pub is_unabridged: bool,
    /// Where strace shows less than it could, or what the kernel does not mean, so does this.
    pub is_strace_mode: bool,
}

/// All that was captured of one call.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub entry: CallEntry<'a>,
    pub exit: Option<CallExit<'a>>,
    /// The call that `restart_syscall` would resume.
    pub interrupted: Option<&'static str>,
    /// None for a number that the table lacks.
    pub row: Option<&'static abi::Call>,
    pub machine: &'a Machine,
}

impl<'a> Invocation<'a> {
    /// A system call that has not ended, on a machine of which nothing is known.
    #[inline]
    pub fn begun(entry: CallEntry<'a>) -> Self {
        let row = abi::lookup(entry.abi, entry.number);
        Self { entry, exit: None, interrupted: None, row, machine: &UNKNOWN_MACHINE }
    }

    fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        self.entry.copied.iter().chain(self.exit.iter().flat_map(|exit| exit.copied.iter()))
    }

    fn has_slots(&self) -> bool {
        !self.entry.copied.0.is_empty() || self.exit.is_some_and(|exit| !exit.copied.0.is_empty())
    }

    /// Whether its records left anything out for want of room.
    pub fn lacked_room(&self) -> bool {
        self.has_slots() && self.slots().any(|slot| slot.status == SlotStatus::NoRoom)
    }

    /// The decoders take all that was not copied to be unreadable, which only a failed read shows.
    fn mark_without_room(&self, value: &mut Value) {
        let failed = self.slots().filter(|slot| slot.status == SlotStatus::Unreadable);
        let failed: FxHashSet<_> = failed.map(|slot| slot.address).collect();
        value.for_each_leaf(&mut |leaf| match *leaf {
            Value::Unreadable(address) if !failed.contains(&address) => {
                *leaf = Value::NoRoom(address)
            }
            _ => {}
        });
    }
}

/// The outcome is `Pending` where there is no exit.
#[inline]
pub fn decode(invocation: &Invocation<'_>, options: Options) -> Syscall {
    match unpack(invocation) {
        Some(unpacked) => decode_row(&unpacked, options),
        None => decode_row(invocation, options),
    }
}

fn decode_row(invocation: &Invocation<'_>, options: Options) -> Syscall {
    let (entry, call) = (&invocation.entry, invocation.row);
    let signature = call.map(|call| call.signature(&entry.registers));
    let decoder = Decoder::new(invocation, signature, options);
    let (mut args, inputs) = match call {
        Some(call) if call.name == "restart_syscall" => resumed(invocation),
        Some(call) => decoder.arguments(call),
        None => raw_arguments(&entry.registers),
    };
    if invocation.lacked_room() {
        args.iter_mut().for_each(|field| invocation.mark_without_room(&mut field.value));
    }
    Syscall {
        name: multiplexed(call, signature)
            .or(call.map(|call| call.name))
            .map_or_else(|| name(entry.abi, entry.number), Cow::Borrowed),
        args,
        inputs,
        outcome: match &invocation.exit {
            Some(exit) => decoder.outcome(exit),
            None => Outcome::Pending,
        },
        duration: None,
        announced: false,
        notes: Default::default(),
    }
}

/// An argument of a call by itself, for a library's function that takes the same. `bytes` are the
/// number, or what the argument points to.
pub fn lone_argument(abi: Abi, call: &str, position: usize, bytes: &[u8]) -> Option<Value> {
    let (_, call) = abi::calls(abi).find(|(_, found)| found.name == call)?;
    let (memory, options) =
        (Memory::default(), Options { limit: bytes.len(), ..Options::default() });
    let (before, after) = (memory, memory);
    let decoder = Decoder {
        abi,
        registers: [0; 6],
        signature: None,
        before,
        after,
        result: None,
        options,
        machine: &UNKNOWN_MACHINE,
    };
    match &call.args.get(position)?.kind.usual() {
        abi::Type::Int(_, style) if (1..=8).contains(&bytes.len()) => {
            Some(decoder.number(little_endian(bytes), bytes.len(), *style, memory))
        }
        abi::Type::Pointer(_, kind) if kind.size(abi) == bytes.len() => {
            Some(decoder.stored(kind, bytes, memory))
        }
        abi::Type::Buffer(.., abi::Content::SocketAddress) if bytes.len() >= 2 => {
            Some(decoder.stored_address(memory::Raw(bytes)))
        }
        _ => None,
    }
}

pub fn name(abi: Abi, number: u32) -> Cow<'static, str> {
    match abi::lookup(abi, number) {
        Some(call) => Cow::Borrowed(call.name),
        None => Cow::Owned(format!("syscall_{:#x}", i64::from(number as i32))),
    }
}

/// i386's `ipc` goes by the name of the call that it stands for.
fn multiplexed(call: Option<&abi::Call>, signature: Option<Signature>) -> Option<&'static str> {
    if call?.name == "ipc" { signature?.command } else { None }
}

fn raw_arguments(registers: &[u64; 6]) -> (Vec<Field>, usize) {
    let names = ["arg1", "arg2", "arg3", "arg4", "arg5", "arg6"];
    let raw = |(name, &bits)| Field::positional(name, Value::Hex(bits));
    (names.into_iter().zip(registers).map(raw).collect(), names.len())
}

fn resumed(invocation: &Invocation<'_>) -> (Vec<Field>, usize) {
    let noted = || str::from_utf8(NoteTag::Resumed.find(invocation.entry.copied, 0)?).ok();
    let name = invocation.interrupted.or_else(noted).unwrap_or("system call");
    let text = format!("<... resuming interrupted {} ...>", name.escape_debug());
    let value = Value::Name(name.to_owned().into()).written(text);
    (vec![Field::positional("resuming", value)], 1)
}

/// What every decoder may consult. Each file adds the methods for one family of types.
struct Decoder<'a> {
    abi: Abi,
    registers: [u64; 6],
    signature: Option<Signature>,
    before: Memory<'a>,
    after: Memory<'a>,
    /// Absent until the call has returned.
    result: Option<i64>,
    options: Options,
    machine: &'a Machine,
}

impl<'a> Decoder<'a> {
    fn new(invocation: &Invocation<'a>, signature: Option<Signature>, options: Options) -> Self {
        let exit = invocation.exit.map(|exit| exit.copied).unwrap_or_default();
        Self {
            abi: invocation.entry.abi,
            registers: invocation.entry.registers,
            signature,
            before: Memory::new(invocation.entry.copied, exit),
            after: Memory::new(exit, Default::default()),
            result: invocation.exit.filter(|exit| !exit.killed).map(|exit| exit.result),
            options,
            machine: invocation.machine,
        }
    }

    /// The result of a call that succeeded.
    fn success(&self) -> Option<u64> {
        self.result.filter(|&result| abi::errno::of_result(result).is_none()).map(|n| n as u64)
    }

    /// The most items of an array that are shown.
    fn most_items(&self) -> usize {
        if self.options.is_unabridged { usize::MAX } else { self.options.limit }
    }

    fn word(&self) -> usize {
        self.abi.word_size()
    }
}
