//! From the table's types to values: numbers in registers, and what pointers lead to.

use super::Decoder;
use super::memory::{Memory, Raw, cut_short, set_bits, string, unreadable};
use crate::abi::{self, Call, Content, Count, Direction, Type};
use crate::model::{Field, SlotKind, Value, little_endian};

/// The kernel refuses a longer path, so none that works is ever cut.
pub const LONGEST_PATH: usize = 4095;
/// No longer list of pointers is searched for its end, in either ABI.
const MOST_POINTERS: usize = 8192;

/// `clone` is conventionally written in the order of the C library's wrapper.
const CLONE_ORDER: [&str; 5] = ["child_stack", "flags", "parent_tid", "tls", "child_tidptr"];

impl<'a> Decoder<'a> {
    /// The arguments, and how many of them come before the first one that the kernel fills in.
    pub(super) fn arguments(&self, call: &Call) -> (Vec<Field>, usize) {
        let mut fields = Vec::new();
        let mut inputs = None;
        for (position, member) in self.signature.iter().flat_map(|found| found.args(self.abi)) {
            let (mut kind, mut labelled) = (&member.kind, false);
            while let Some(case) = self.case_of_argument(kind) {
                kind = case;
            }
            if let Type::Labelled(inner) = kind {
                (kind, labelled) = (inner, true);
            }
            if kind.is_output() || member.kind.is_output() {
                inputs.get_or_insert(fields.len());
            }
            if let Type::Spread(pointer) = kind {
                match self.argument(pointer, position) {
                    Value::Struct(spread, _) => fields
                        .extend(spread.into_iter().map(|field| Field { labelled: false, ..field })),
                    address => fields.push(Field::positional(member.name, address)),
                }
            } else if !matches!(kind, Type::Unused) {
                let value = self.argument(kind, position);
                fields.push(Field { name: member.name.into(), value, labelled });
            }
        }
        if call.name == "clone" {
            tiny_sort::stable::sort_by_key(&mut fields, |field| {
                CLONE_ORDER.iter().position(|name| *name == field.name)
            });
        }
        let inputs = inputs.unwrap_or(fields.len());
        (fields, inputs)
    }

    fn case_of_argument(&self, kind: &Type) -> Option<&'static Type> {
        match *kind {
            Type::When(other, mask, _) if self.registers[other] & mask == 0 => Some(&Type::Unused),
            Type::When(_, _, inner) | Type::At(_, inner) => Some(inner),
            _ => self.case(kind, &[], Raw(&[])),
        }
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
            Type::ChangesApart(pointer) => super::fields::changes_apart(self.follow(pointer, bits)),
            Type::SizeIfRefused(pointer) => {
                let is_refused = self.result == Some(-i64::from(libc::E2BIG));
                match (self.follow(pointer, bits), self.after.int(bits)) {
                    (given @ Value::Struct(..), Some(size)) if is_refused => {
                        given.changed_to(Value::record([("size", Value::Uint(size.into()))]))
                    }
                    (given, _) => given,
                }
            }
            Type::Path => self.path(bits),
            Type::Label => self.before.string(bits, LONGEST_PATH),
            // A string that fills the room may go on, for all that the kernel knows.
            Type::Truncated(size) => match self.before.up_to(bits, size) {
                data if data.len() < size && !data.contains(&0) => unreadable(bits),
                data => string(data, size),
            },
            Type::Text => self.before.string(bits, self.options.limit),
            Type::Pointer(direction, target) => self.directed(direction, bits, |memory| {
                let bytes = memory.exactly(bits, target.size(self.abi))?;
                let value = self.stored(target, bytes, memory.at(bits));
                Some(if matches!(target, Type::Int(..) | Type::Changing(_)) {
                    value.pointed()
                } else {
                    value
                })
            }),
            Type::List(
                _,
                _,
                count @ (Count::Fixed(_)
                | Count::Argument(_)
                | Count::AtMost(..)
                | Count::Pages(_)
                | Count::Nodes(_)),
            ) if bits != 0 && self.count(count) == Some(0) => Value::list([]),
            Type::List(direction, item, count) => self.directed(direction, bits, |memory| {
                self.list(item, bits, self.count(count)?, memory)
            }),
            Type::Buffer(_, count, Content::CloneArguments) => self.clone_arguments(bits, count),
            Type::Buffer(_, count, Content::RingWorkers)
                if bits != 0 && self.result.is_some() && self.success().is_none() =>
            {
                match self
                    .count(count)
                    .and_then(|count| self.ring_workers(bits, count, self.before))
                {
                    Some(given) => given.changed_to(Value::Address(bits)),
                    None => unreadable(bits),
                }
            }
            Type::Buffer(_, count, Content::RingProbe) => self.ring_probe(bits, count),
            Type::Buffer(Direction::Completed, count, Content::SecurityContexts) => {
                self.contexts_of_module(bits, count)
            }
            Type::Buffer(direction, count, content) => self.directed(direction, bits, |memory| {
                self.buffer(content, bits, self.count(count)?, memory)
            }),
            Type::Arguments => self.argument_strings(bits),
            Type::Environment if self.options.is_unabridged => self.strings(bits, &[]),
            Type::Environment => self.environment(bits),
            Type::Vector(Direction::Out, count) if self.success().is_none() && bits != 0 => {
                let count = self.registers[count] as usize;
                let places = self.list(&abi::layouts::IOVEC, bits, count, self.after);
                places.unwrap_or(Value::Address(bits))
            }
            Type::Vector(direction, count) => self.directed(direction, bits, |memory| {
                self.buffers(bits, self.registers[count] as usize, self.moved(direction), memory)
            }),
            Type::Message(direction) => self.message_argument(direction, bits),
            Type::Messages(direction, count) => self.messages_argument(direction, bits, count),
            Type::Ioctl(argument) => self.ioctl_argument(argument, bits),
            Type::SignalFrame => self.signal_frame(),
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
            Direction::Out | Direction::InOut | Direction::Exchanged | Direction::Completed => {
                self.success().is_some()
            }
            // A thread that is killed leaves nothing.
            Direction::Left => !self.after.up_to(address, 1).is_empty(),
            Direction::OutIfPositive => self.success().is_some_and(|result| result > 0),
            Direction::OutIfInterrupted => {
                self.result.and_then(abi::errno::of_result) == Some(abi::errno::RESTART_BLOCK)
            }
        };
        let value = match direction {
            _ if address == 0 => None,
            Direction::InOut if written => match (read(self.before), read(self.after)) {
                // A number that changed stays within one pair of brackets.
                (Some(Value::Pointed(old)), Some(Value::Pointed(new)))
                    if old != new && matches!(*old, Value::Uint(_)) =>
                {
                    Some(old.changed_to(*new).pointed())
                }
                (Some(old), Some(new)) if old != new => Some(old.changed_to(new)),
                (None, Some(new)) => Some(unreadable(address).changed_to(new)),
                (old, _) => old,
            },
            Direction::Exchanged if written => read(self.before)
                .map(|old| old.changed_to(read(self.after).unwrap_or_else(|| unreadable(address)))),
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
            Count::Field(_) | Count::Computed(_) => return None,
            Count::Argument(position) => match self.registers[position] {
                low if low >> 32 == 0 => low as usize,
                all if self.signature?.long_arguments(self.abi) >> position & 1 == 1 => {
                    all as usize
                }
                low => low as u32 as usize,
            },
            Count::AtMost(position, most) => {
                self.count(Count::Argument(position)).filter(|&count| count <= most)?
            }
            Count::Capabilities
                if abi::WIDE_CAPABILITIES.contains(&self.before.int(self.registers[0])?) =>
            {
                24
            }
            Count::Capabilities => 12,
            Count::Results => self.success()? as usize,
            Count::Stored(position, offset) => {
                self.before.int(self.registers[position].wrapping_add(offset as u64))? as usize
            }
            Count::Pages(position) => {
                self.registers[position].div_ceil(self.machine.page_size.max(4096)) as usize
            }
            Count::Nodes(position) => match self.registers[position] as usize {
                1 => return None,
                count => count.saturating_sub(1).div_ceil(8 * self.word()),
            },
            Count::Result(room) => self.success()?.min(self.registers[room]) as usize,
            Count::Pointed(position) => {
                // The kernel stores the full length even where it had room for less.
                let address = self.registers[position];
                self.after.int(address)?.min(self.before.int(address)?) as usize
            }
            Count::Bits(position) => {
                let bits = usize::try_from(self.registers[position] as i32).ok()?;
                bits.min(abi::MOST_SELECTED).div_ceil(8 * self.word()) * self.word()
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
        // No memory holds an array whose size overflows.
        count.checked_mul(size)?;
        let (item, most) = match *item {
            Type::Capped(item, most) => (item, most.min(self.most_items())),
            _ => (item, self.most_items()),
        };
        let shown = count.min(most);
        let bytes = memory.up_to(address, shown.saturating_mul(size));
        let stored = |(one, index)| {
            self.stored(item, one, memory.at(address.wrapping_add(index * size as u64)))
        };
        let items = bytes.chunks_exact(size).zip(0_u64..).map(stored).collect();
        array(items, [count, shown], memory.at(address), size)
    }

    /// An iovec array with its buffers, which hold `total` bytes.
    fn buffers(
        &self,
        address: u64,
        count: usize,
        total: usize,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let (word, shown) = (self.word(), count.min(self.most_items()));
        count.checked_mul(2 * word)?;
        let items = self.iovecs(address, shown, total, memory);
        array(items, [count, shown], memory.at(address), 2 * word)
    }

    pub(super) fn fd_set(&self, address: u64, memory: Memory<'a>) -> Option<Vec<Value>> {
        let bytes =
            memory.exactly(address, self.count(Count::Bits(0)).filter(|&size| size > 0)?)?;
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
        let new_stack = self.after.copied.of_kind(SlotKind::NewArguments).next();
        let copies =
            new_stack.iter().flat_map(|(_, strings)| strings.split_inclusive(|&byte| byte == 0));
        let copies: Vec<_> = copies.collect();
        // An interpreter would have put its own arguments first, with the script's path among them.
        let path = self.after.copied.of_kind(SlotKind::NewPath).next();
        let is_as_given =
            path.is_some_and(|(_, path)| !copies.iter().skip(1).take(2).any(|it| *it == path));
        match self.strings(address, &copies) {
            Value::Unreadable(_) if is_as_given && !copies.is_empty() => {
                let shown =
                    copies.iter().take(self.most_items()).map(|it| string(it, self.options.limit));
                Value::Array(shown.collect(), copies.len() > self.most_items())
            }
            value => value,
        }
    }

    /// `copies` are those on the new program's stack, for strings that could not be read.
    fn strings(&self, address: u64, copies: &[&[u8]]) -> Value {
        let (limit, most) = (self.options.limit, self.most_items());
        let (pointers, whole) = self.pointers(address);
        if pointers.is_empty() && !whole {
            return unreadable(address);
        }
        // A script's interpreter replaces the first argument and adds more, so count from the end.
        let copy_of = |index: usize| {
            if !whole {
                return None;
            }
            let added = copies.len().checked_sub(pointers.len())?;
            (index > 0 || added == 0).then(|| string(copies[index + added], limit))
        };
        let item = |(index, &pointer)| match self.before.string(pointer, limit) {
            missing @ Value::Unreadable(_) => copy_of(index).unwrap_or(missing),
            value => value,
        };
        let mut items: Vec<_> = pointers.iter().take(most).enumerate().map(item).collect();
        if !whole && pointers.len() <= most {
            items.push(cut_short(address.wrapping_add((pointers.len() * self.word()) as u64)));
        }
        Value::Array(items, pointers.len() > most)
    }

    fn environment(&self, address: u64) -> Value {
        let (pointers, whole) = self.pointers(address);
        let count = format!("{} var{}", pointers.len(), if pointers.len() == 1 { "" } else { "s" });
        let end = address.wrapping_add((pointers.len() * self.word()) as u64);
        match (pointers.len(), whole) {
            (_, true) => Value::Address(address).commented(count),
            // Only the end of a page can have stopped the search.
            (1..MOST_POINTERS, _) if end % 4096 < 8 => {
                Value::Address(address).commented(format!("{count}, unterminated"))
            }
            _ => Value::Address(address),
        }
    }
}

/// The `items` that were read of an array of `count`, of which `shown` were wanted.
fn array(
    mut items: Vec<Value>,
    [count, shown]: [usize; 2],
    memory: Memory<'_>,
    size: usize,
) -> Option<Value> {
    const PAGE: u64 = 4096;
    let next = memory.address.wrapping_add((items.len() * size) as u64);
    // Readable memory can end only with a page.
    let enters_a_page = next.wrapping_neg() % PAGE < size as u64;
    let ends_at_limit = shown < count && enters_a_page && memory.exactly(next, size).is_none();
    if items.len() == shown && !(ends_at_limit && shown > 0) {
        return Some(Value::Array(items, shown < count));
    } else if items.is_empty() {
        return None;
    }
    items.push(cut_short(next));
    Some(Value::Array(items, false))
}
