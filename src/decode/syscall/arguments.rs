//! From the table's types to values: numbers in registers, and what pointers lead to.

use super::Decoder;
use super::memory::{Memory, Raw, set_bits, string, unreadable};
use crate::abi::{self, Call, Content, Count, Direction, Type};
use crate::model::{ByteStyle, Field, SlotKind, Value, little_endian, until_nul};

/// The kernel refuses a longer path, so none that works is ever cut.
pub const LONGEST_PATH: usize = 4095;

/// `clone` is conventionally written in the order of the C library's wrapper.
const CLONE_ORDER: [&str; 5] = ["child_stack", "flags", "parent_tid", "tls", "child_tidptr"];

impl<'a> Decoder<'a> {
    /// The arguments, and how many of them come before the first one that the kernel fills in.
    pub(super) fn arguments(&self, call: &Call) -> (Vec<Field>, usize) {
        let mut fields = Vec::new();
        let mut inputs = None;
        for (position, member) in self.signature.iter().flat_map(|found| found.args(self.abi)) {
            let (mut kind, mut labelled) = (&member.kind, false);
            if let Type::When(other, mask, inner) = kind {
                kind = if self.registers[*other] & mask == 0 { &Type::Unused } else { inner };
            }
            if let Type::Labelled(inner) = kind {
                (kind, labelled) = (inner, true);
            }
            if kind.is_output() {
                inputs.get_or_insert(fields.len());
            }
            if !matches!(kind, Type::Unused) {
                let value = self.argument(kind, position);
                fields.push(Field { name: member.name.into(), value, labelled });
            }
        }
        if call.name == "clone" {
            fields.sort_by_key(|field| CLONE_ORDER.iter().position(|name| *name == field.name));
        }
        let inputs = inputs.unwrap_or(fields.len());
        (fields, inputs)
    }

    fn argument(&self, kind: &Type, position: usize) -> Value {
        let bits = self.registers[position];
        match *kind {
            Type::Int(width, style) => {
                let high =
                    if kind.registers(self.abi) == 2 { self.registers[position + 1] } else { 0 };
                self.number(bits | high << 32, width.size(self.abi), style, self.before)
            }
            _ => self.follow(kind, bits),
        }
    }

    /// What a pointer of this type leads to, whether it is an argument or a field.
    pub(super) fn follow(&self, kind: &Type, bits: u64) -> Value {
        match *kind {
            Type::Extensible(direction, target, size) => {
                self.directed(direction, bits, |memory| self.extensible(target, bits, size, memory))
            }
            Type::Path => self.path(bits),
            Type::Label => self.before.string(bits, LONGEST_PATH),
            // A string that fills the room may go on, for all that the kernel knows.
            Type::Truncated(size) => match self.before.up_to(bits, size) {
                [] => unreadable(bits),
                data => string(data, size),
            },
            Type::Text => self.before.string(bits, self.options.limit),
            Type::Pointer(direction, target) => self.directed(direction, bits, |memory| {
                let bytes = memory.exactly(bits, target.size(self.abi))?;
                let value = self.stored(target, bytes, memory.at(bits));
                Some(if matches!(target, Type::Int(..)) { value.pointed() } else { value })
            }),
            Type::List(direction, item, count) => self.directed(direction, bits, |memory| {
                self.list(item, bits, self.count(count)?, memory)
            }),
            Type::Buffer(_, count, Content::CloneArguments) => self.clone_arguments(bits, count),
            Type::Buffer(direction, count, content) => self.directed(direction, bits, |memory| {
                self.buffer(content, bits, self.count(count)?, memory)
            }),
            Type::Arguments => self.argument_strings(bits),
            Type::Environment => self.environment(bits),
            Type::Vector(direction, count) => self.directed(direction, bits, |memory| {
                self.vector(bits, self.registers[count] as usize, self.moved(direction), memory)
            }),
            Type::Message(direction) => self.message_argument(direction, bits),
            Type::Messages(direction, count) => self.messages_argument(direction, bits, count),
            Type::Ioctl(argument) => self.ioctl_argument(argument, bits),
            Type::SignalFrame => self.signal_frame(),
            Type::Indirect(direction, outer, index, inner) => {
                self.directed(direction, bits, |memory| {
                    let mut value =
                        self.stored(outer, memory.exactly(bits, outer.size(self.abi))?, memory);
                    if let Value::Struct(fields, _) = &mut value
                        && let Some(Field { value: field, .. }) = fields.get_mut(index)
                        && let Value::Address(address) = *field
                        && let Some(bytes) = memory.exactly(address, inner.size(self.abi))
                    {
                        *field = self.stored(inner, bytes, memory);
                    }
                    Some(value)
                })
            }
            _ => Value::Hex(bits),
        }
    }

    /// Reads a pointer's target from the memory that its direction calls for.
    pub(super) fn directed(
        &self,
        direction: Direction,
        address: u64,
        read: impl Fn(Memory<'a>) -> Option<Value>,
    ) -> Value {
        let written = match direction {
            Direction::In | Direction::Updated => false,
            Direction::Out | Direction::InOut | Direction::Completed => self.success().is_some(),
            Direction::OutIfPositive => self.success().is_some_and(|result| result > 0),
            Direction::OutIfInterrupted => {
                self.result.and_then(abi::errno::of_result) == Some(abi::errno::RESTART_BLOCK)
            }
        };
        let value = match direction {
            _ if address == 0 => None,
            Direction::InOut if written => match (read(self.before), read(self.after)) {
                // A length is written as one value that changed, an offset as two.
                (Some(Value::Pointed(old)), Some(Value::Pointed(new)))
                    if old != new && matches!(*old, Value::Uint(_)) =>
                {
                    Some(old.changed_to(*new).pointed())
                }
                (Some(old), Some(new)) if old != new => Some(old.changed_to(new)),
                (None, Some(new)) => Some(unreadable(address).changed_to(new)),
                (old, _) => old,
            },
            _ if written => read(self.after),
            Direction::Out | Direction::OutIfPositive | Direction::OutIfInterrupted => {
                Some(Value::Address(address))
            }
            _ => read(self.before),
        };
        value.unwrap_or_else(|| unreadable(address))
    }

    /// How many bytes a call moved in `direction`, where that limits what its buffers hold.
    pub(super) fn moved(&self, direction: Direction) -> usize {
        match (direction, self.success()) {
            (Direction::Out, Some(result)) => result as usize,
            _ => usize::MAX,
        }
    }

    pub(super) fn count(&self, count: Count) -> Option<usize> {
        Some(match count {
            Count::Fixed(count) => count,
            Count::Field(_) => return None,
            Count::Argument(position) => self.registers[position] as u32 as usize,
            Count::Result(room) => self.success()?.min(self.registers[room]) as usize,
            Count::Pointed(position) => {
                // The kernel stores the full length even where it had room for less.
                let address = self.registers[position];
                self.after.int(address)?.min(self.before.int(address)?) as usize
            }
            Count::Bits(position) => {
                let bits = usize::try_from(self.registers[position] as i32).ok()?;
                bits.div_ceil(8 * self.word()) * self.word()
            }
        })
    }

    pub(super) fn list(
        &self,
        item: &Type,
        address: u64,
        count: usize,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let size = item.size(self.abi);
        let bytes = memory.up_to(address, count.min(self.options.limit).saturating_mul(size));
        let stored = |(one, index)| {
            self.stored(item, one, memory.at(address.wrapping_add(index * size as u64)))
        };
        let items: Vec<_> = bytes.chunks_exact(size).zip(0_u64..).map(stored).collect();
        let more = items.len() < count;
        (!items.is_empty() || count.min(self.options.limit) == 0)
            .then_some(Value::Array(items, more))
    }

    fn buffer(
        &self,
        content: Content,
        address: u64,
        size: usize,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let limit = self.options.limit;
        Some(match content {
            Content::NameList if self.registers.windows(2).any(|pair| pair == [address, 0]) => {
                Value::Address(address)
            }
            Content::NodeMask => {
                let word = |bytes| match little_endian(bytes) {
                    0 => Value::Hex(0).written("0".repeat(2 * self.word())),
                    bits => Value::Hex(bits)
                        .written(format!("{bits:#0width$x}", width = 2 * self.word())),
                };
                Value::list(memory.exactly(address, size)?.chunks_exact(self.word()).map(word))
            }
            Content::Data | Content::NameList | Content::CloneArguments => {
                memory.bytes(address, size, limit, ByteStyle::Text)
            }
            Content::Binary => memory.bytes(address, size, limit, ByteStyle::Binary),
            Content::Path => Value::text(until_nul(memory.exactly(address, size)?)),
            Content::SocketData => self.socket_data(address, size, memory),
            Content::SocketAddress => self.socket_address(address, size, memory),
            Content::SocketOption => self.socket_option(address, size, memory),
            Content::CpuSet => {
                let members =
                    set_bits(memory.exactly(address, size)?).map(|cpu| Value::Uint(cpu as u64));
                Value::Set { members: members.collect(), inverted: false }
            }
            Content::FdSet => {
                Value::Set { members: self.fd_set(address, memory)?, inverted: false }
            }
            Content::Directory => directory(address, size, 2 * self.word(), memory),
            Content::Directory64 => directory(address, size, 16, memory),
        })
    }

    pub(super) fn fd_set(&self, address: u64, memory: Memory<'a>) -> Option<Vec<Value>> {
        let bytes = memory.exactly(address, self.count(Count::Bits(0))?)?;
        let watched = set_bits(bytes).take_while(|&fd| fd < self.registers[0] as u32 as usize);
        Some(watched.map(|fd| self.described(Value::Int(fd as i64), fd as i32, memory)).collect())
    }

    fn path(&self, address: u64) -> Value {
        match self.before.string(address, LONGEST_PATH) {
            // For a path relative to a descriptor, the new stack holds one that the kernel made up.
            Value::Unreadable(_) if address == self.registers[0] => {
                let copy = self.after.copied.of_kind(SlotKind::NewPath).next();
                copy.map_or(unreadable(address), |(_, path)| string(path, LONGEST_PATH))
            }
            value => value,
        }
    }

    /// The pointers before the NULL at the end of a list, and whether that NULL was reached.
    fn pointers(&self, address: u64) -> (Vec<u64>, bool) {
        let words = self.before.up_to(address, usize::MAX).chunks_exact(self.word());
        let copied = words.len();
        let pointers: Vec<_> =
            words.map(little_endian).take_while(|&pointer| pointer != 0).collect();
        let whole = pointers.len() < copied;
        (pointers, whole)
    }

    fn argument_strings(&self, address: u64) -> Value {
        let limit = self.options.limit;
        let (pointers, whole) = self.pointers(address);
        if pointers.is_empty() && !whole {
            return unreadable(address);
        }
        let new_stack = self.after.copied.of_kind(SlotKind::NewArguments).next();
        let copies: Vec<_> = match new_stack {
            Some((_, strings)) if whole => strings.split_inclusive(|&byte| byte == 0).collect(),
            _ => Vec::new(),
        };
        // A script's interpreter replaces the first argument and adds more, so count from the end.
        let copy_of = |index: usize| {
            let added = copies.len().checked_sub(pointers.len())?;
            (index > 0 || added == 0).then(|| string(copies[index + added], limit))
        };
        let item = |(index, &pointer)| match self.before.string(pointer, limit) {
            missing @ Value::Unreadable(_) => copy_of(index).unwrap_or(missing),
            value => value,
        };
        let items = pointers.iter().take(limit).enumerate().map(item).collect();
        Value::Array(items, pointers.len() > limit || !whole)
    }

    fn environment(&self, address: u64) -> Value {
        match self.pointers(address) {
            (pointers, true) if pointers.len() == 1 => {
                Value::Address(address).commented("1 var".into())
            }
            (pointers, true) => {
                Value::Address(address).commented(format!("{} vars", pointers.len()))
            }
            _ => Value::Address(address),
        }
    }
}

/// A directory listing is summed up by its number of entries, each of which states its length.
fn directory(address: u64, size: usize, length_offset: usize, memory: Memory<'_>) -> Value {
    let Some(listing) = memory.exactly(address, size) else { return Value::Address(address) };
    let next = |&at: &usize| {
        let length = Raw(listing).unsigned(at + length_offset, 2) as usize;
        (length > 0).then_some(at + length)
    };
    let entries = std::iter::successors(Some(0), next).take_while(|&at| at < size).count();
    Value::Address(address).commented(format!("{entries} entries"))
}
