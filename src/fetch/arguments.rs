//! From the call table's types to the program that copies what a system call's arguments point to.

use super::calls::{CallInput, Copying, Moment};
use super::{Builder, Label, Limits, MOST_BYTES, Number, Op, Program};
use crate::abi::{self, Content, Count, Direction, Returns, Selector, Signature, Style, Type};
use crate::arch;
use crate::model::{Abi, SlotKind, VECTOR_TAG};

const LONGEST_PATH: usize = 4095;
/// No page is smaller.
const PAGE: usize = 4096;
const STATMOUNT_SIZE: u64 = 512;
pub(super) const LONGEST_ADDRESS: usize = 128;
pub(super) const UNLIMITED: usize = u32::MAX as usize;
/// The most strings or buffers copied for one list.
pub(super) const MOST_ITEMS: usize = 8192;
/// The most pointers read in search of a list's end.
const MOST_POINTERS: usize = 16384;
/// The most descriptors described for one `poll` or `select`.
const MOST_WATCHED: usize = 1024;

pub(super) const RESULT: Number = Number::input(CallInput::Result as usize);
pub(super) const ALL: Number = Number::constant(u64::MAX);

#[derive(Clone, Copy)]
pub(super) struct Copier {
    pub abi: Abi,
    pub word: usize,
    pub moment: Moment,
    pub copying: Copying,
    /// The value of the field that a `Count::Field` names.
    pub field: Number,
    /// That of `-s`.
    pub limit: usize,
    /// The most items of a list.
    pub most_items: usize,
    /// A bit for each argument that takes its whole register.
    pub long_arguments: u8,
    /// The most bytes of a buffer, which depends on the descriptor that it is for.
    data_limit: Number,
}

/// Single descriptors come first, so that no buffer can take their room.
pub fn program(signature: Signature, abi: Abi, copying: Copying, moment: Moment) -> Program {
    let (limit, mut builder) = (copying.limit.min(MOST_BYTES), Builder::default());
    if moment == Moment::Retry {
        builder.kind = SlotKind::Retried;
    }
    let data_limit = limit.into();
    let (word, field) = (abi.word_size(), Number::UNKNOWN);
    let most_items = if copying.is_unabridged { limit.max(MOST_ITEMS) } else { limit };
    let long_arguments = signature.long_arguments(abi);
    let mut copier =
        Copier { abi, word, moment, copying, field, limit, most_items, long_arguments, data_limit };
    let arguments = || signature.args(abi).map(|(at, member)| (Number::input(at), &member.kind));
    if copying.descriptors && moment == Moment::Entry {
        arguments()
            .filter(|(_, kind)| {
                matches!(kind, Type::Int(_, Style::Fd | Style::DirFd | Style::DirFdOr(_)))
            })
            .for_each(|(fd, _)| builder.describe(fd));
    }
    if copying.descriptors && moment == Moment::Success && signature.result.is_descriptor() {
        builder.describe(RESULT);
    }
    if copying.directory
        && moment == Moment::Entry
        && arguments().any(|(_, kind)| matches!(kind, Type::Path))
    {
        builder.describe(Number::constant(libc::AT_FDCWD as u64));
    }
    if arguments().any(|(_, kind)| kind.holds_socket_data()) && moment != Moment::Failure {
        copier.widen_for_netlink(&mut builder, !copying.descriptors && moment == Moment::Entry);
    }
    if copying.causes && moment == Moment::Failure && !copying.is_operation {
        super::causes::whereabouts(&mut builder, signature, abi);
    } else if copying.is_message && moment != Moment::Success {
        copier.data_limit = super::causes::message_limit(&mut builder, copier.data_limit);
    }
    for (argument, kind) in arguments() {
        builder.scoped(|builder| copier.copy(builder, argument, kind));
    }
    if let (Returns::Filled(kind), Moment::Success) = (signature.result, moment) {
        builder.bytes(Number::input(2), kind.size(abi), UNLIMITED);
    }
    if copying.descriptors {
        for (argument, kind) in arguments() {
            builder.scoped(|builder| copier.describe_listed(builder, argument, kind));
        }
    }
    builder.finish()
}

impl Copier {
    pub fn is_due(&self, direction: Direction) -> bool {
        let moments: &[_] = match direction {
            Direction::In => &[Moment::Entry, Moment::Retry],
            Direction::Out | Direction::OutIfPositive => &[Moment::Success],
            Direction::Left => &[Moment::Entry, Moment::Success, Moment::Failure],
            Direction::OutIfInterrupted => &[Moment::Failure],
            Direction::InOut | Direction::Exchanged | Direction::Completed | Direction::Updated => {
                &[Moment::Entry, Moment::Success]
            }
        };
        moments.contains(&self.moment)
    }

    /// Netlink messages are decoded rather than quoted, so all of their bytes are needed.
    fn widen_for_netlink(&mut self, builder: &mut Builder, describes: bool) {
        let fd = Number::input(0);
        let more = builder.compute(Op::IfNetlink, fd, UNLIMITED);
        self.data_limit = more.plus(self.limit as u64);
        if describes {
            let other = builder.label();
            builder.jump_if(Op::JumpIfEqual, more, 0, other);
            builder.describe(fd);
            builder.place(other);
        }
    }

    fn array(
        &self,
        builder: &mut Builder,
        address: Number,
        count: Count,
        item_size: usize,
        most_bytes: usize,
    ) {
        let count = self.count(builder, count);
        let size = builder.compute(Op::Multiply, count, item_size);
        builder.bytes(address, size, most_bytes);
        Self::readable_start(builder, address, size, most_bytes);
        Self::item_past_limit(builder, address, count, most_bytes / item_size.max(1), item_size);
    }

    /// The first item that is not shown, which tells whether the array goes on in readable memory.
    fn item_past_limit(
        builder: &mut Builder,
        address: Number,
        count: Number,
        most: usize,
        size: usize,
    ) {
        if most > MOST_ITEMS {
            return;
        }
        let is_whole = builder.label();
        builder.jump_if(Op::JumpIfUnknown, count, 0, is_whole);
        builder.jump_if(Op::JumpIfBelow, count, most + 1, is_whole);
        builder.bytes(address.plus((most * size) as u64), size, UNLIMITED);
        builder.place(is_whole);
    }

    /// A copy fails as a whole, so the part of an array that lies in its first page is also copied
    /// by itself.
    pub fn readable_start(builder: &mut Builder, address: Number, size: Number, most_bytes: usize) {
        builder.scoped(|builder| {
            let (left, is_within) = (builder.compute(Op::And, address, PAGE - 1), builder.label());
            builder.set(left, Op::Subtract, PAGE.into(), left);
            builder.jump_if(Op::JumpIfNotBelow, left, size, is_within);
            builder.jump_if(Op::JumpIfUnknown, size, 0, is_within);
            builder.jump_if(Op::JumpIfNotBelow, left, most_bytes, is_within);
            builder.bytes(address, left, UNLIMITED);
            builder.place(is_within);
        });
    }

    /// What the pointer at `address` points to.
    fn indirect(&self, builder: &mut Builder, address: Number, size: usize) {
        let target = builder.load(address, self.word);
        builder.bytes(target, size, UNLIMITED);
    }

    pub fn copy(&self, builder: &mut Builder, address: Number, kind: &Type) {
        let (abi, word, limit) = (self.abi, self.word, self.limit);
        let is_input = self.is_due(Direction::In);
        builder.scoped(|builder| self.copy_beyond(builder, address, kind));
        match *kind {
            Type::SizeIfRefused(_) if self.moment == Moment::Failure => {
                builder.bytes(address, 4, 4)
            }
            Type::When(_, _, inner)
            | Type::SizeIfRefused(inner)
            | Type::Labelled(inner)
            | Type::At(_, inner)
            | Type::Spread(inner)
            | Type::ChangesApart(inner) => self.copy(builder, address, inner),
            Type::Choice(..) | Type::Either(..) | Type::PerAbi(..) => {
                let select = |builder: &mut Builder, selector| match selector {
                    Selector::Argument(at, mask) => {
                        builder.compute(Op::And, Number::input(at), Number::constant(mask))
                    }
                    Selector::Pointed(at) => builder.load(Number::input(at), 4),
                    _ => Number::UNKNOWN,
                };
                self.for_case(builder, kind, select, |builder, case| match *case {
                    Type::Int(_, Style::Fd)
                        if self.copying.descriptors && self.moment == Moment::Entry =>
                    {
                        builder.describe(address)
                    }
                    _ => self.copy(builder, address, case),
                })
            }
            Type::Path | Type::Label if is_input => builder.string(address, LONGEST_PATH),
            Type::Ioctl(argument) => self.ioctl(builder, address, argument),
            Type::Truncated(size) if is_input => {
                builder.string(address, size);
                Self::readable_start(builder, address, (size + 1).into(), UNLIMITED);
            }
            Type::Text if is_input => builder.string(address, limit),
            Type::Extensible(direction, target, size) if self.needs(direction, target) => {
                self.extensible(builder, address, target, size)
            }
            Type::Pointer(direction, target) if self.needs(direction, target) => {
                builder.bytes(address, target.size(abi), UNLIMITED)
            }
            // Any of a poll's descriptors may be the ready one.
            Type::List(direction @ Direction::Updated, item, count) if self.is_due(direction) => {
                self.array(builder, address, count, item.size(abi), UNLIMITED)
            }
            Type::List(direction, item, count) if self.is_due(direction) => self.array(
                builder,
                address,
                count,
                item.size(abi),
                self.most_items * item.size(abi),
            ),
            Type::Buffer(direction, count, content) => {
                self.buffer(builder, address, direction, count, content)
            }
            Type::Arguments if is_input => self.strings(builder, address),
            Type::Arguments if self.moment == Moment::Success => self.new_image(builder),
            Type::Environment if is_input && self.copying.is_unabridged => {
                self.strings(builder, address)
            }
            Type::Environment if is_input => _ = self.pointers(builder, address),
            Type::Vector(direction, count) if self.is_due(direction) => {
                self.vector(builder, address, Number::input(count), total(direction))
            }
            Type::Vector(_, count) if self.is_submission() => {
                self.vector_itself(builder, address, Number::input(count));
            }
            Type::Vector(_, count) if self.moment == Moment::Failure && kind.is_output() => self
                .array(
                    builder,
                    address,
                    Count::Argument(count),
                    2 * word,
                    self.most_items * 2 * word,
                ),
            Type::Message(direction) if self.is_due(direction) => {
                self.message(builder, address, total(direction))
            }
            // The header tells how much room the call was given.
            Type::Message(Direction::Out) if self.moment == Moment::Entry => {
                builder.bytes(address, 7 * word, UNLIMITED);
                if self.is_submission() {
                    let [vector, count] =
                        [2, 3].map(|at| builder.load(address.plus((at * word) as u64), word));
                    self.vector_itself(builder, vector, count);
                }
            }
            Type::Messages(direction, count) if self.is_due(direction) => {
                self.messages(builder, address, direction, count)
            }
            // The headers are needed at both ends: for the room given, and for the lengths stored.
            Type::Messages(_, count) if matches!(self.moment, Moment::Entry | Moment::Success) => {
                self.array(builder, address, Count::Argument(count), 8 * word, limit * 8 * word)
            }
            Type::SignalFrame if self.moment == Moment::Entry => {
                let top = Number::input(CallInput::StackPointer as usize);
                builder.kind = SlotKind::SignalMask;
                builder.bytes(top.plus(arch::saved_signal_mask(abi)), 8, UNLIMITED);
            }
            _ => {}
        }
    }

    fn buffer(
        &self,
        builder: &mut Builder,
        address: Number,
        direction: Direction,
        count: Count,
        content: Content,
    ) {
        let limit = match content {
            Content::Data | Content::NameList | Content::Binary | Content::SocketData => {
                self.data_limit
            }
            Content::String => (self.limit + 1).into(),
            Content::SocketAddress | Content::FileHandle => LONGEST_ADDRESS.into(),
            Content::CloneArguments => return self.clone_arguments(builder, address, count),
            Content::MountStatus if self.moment == Moment::Success => {
                // The room may be far larger than what the kernel says it has used.
                let (used, room) = (builder.load(address, 4), self.count(builder, count));
                builder.bytes(address, room, used);
                used.plus(STATMOUNT_SIZE)
            }
            Content::Terminated if self.is_due(direction) => {
                // Room that is full has no NUL, and may end with its mapping.
                let room = self.count(builder, count);
                builder.unless(Op::JumpIfNotBelow, room, self.limit + 1, |builder| {
                    builder.bytes(address, room, self.limit)
                });
                return builder.string(address, self.limit);
            }
            Content::RingProbe => {
                if self.is_due(direction) {
                    let count = self.count(builder, count);
                    let size = builder.compute(Op::Multiply, count.plus(2), 8);
                    builder.bytes(address, size, (2 + 256) * 8);
                }
                return;
            }
            Content::RingWorkers => {
                if self.is_due(direction) {
                    self.array(builder, address, count, 4, 4 * self.most_items);
                }
                return;
            }
            Content::SocketOption => return self.socket_option(builder, address, direction, count),
            _ => UNLIMITED.into(),
        };
        if self.is_due(direction) {
            let (size, end) = (self.count(builder, count), builder.label());
            if content != Content::SocketAddress {
                self.skip_if_sent_later(builder, end);
            }
            builder.bytes(address, size, limit);
            if content == Content::SocketAddress && direction != Direction::In {
                // The kernel stores the whole length, though it may have had room for less.
                Self::readable_start(builder, address, size, LONGEST_ADDRESS);
            } else if content == Content::SocketData && direction == Direction::In {
                self.readable_part(builder, address, size, limit);
            }
            builder.place(end);
        }
    }

    fn clone_arguments(&self, builder: &mut Builder, address: Number, size: Count) {
        if self.is_due(Direction::InOut) {
            self.extensible(builder, address, &abi::layouts::CLONE_ARGS, size);
        }
        builder.scoped(|builder| {
            self.copy_beyond(
                builder,
                address,
                &Type::Pointer(Direction::In, &abi::layouts::CLONE_ARGS),
            )
        });
        if self.moment == Moment::Success {
            // The kernel has stored the new pidfd and the new thread's id through these.
            self.indirect(builder, address.plus(24), 4);
            let pidfd = builder.load(address.plus(8), 8);
            self.copy(builder, pidfd, &Type::Pointer(Direction::Out, &abi::short::FD));
        }
    }

    /// A list of pointers, with the NULL that ends it. Returns how many bytes that is.
    fn pointers(&self, builder: &mut Builder, list: Number) -> Number {
        let word = self.word;
        let size = builder.compute(Op::Add, Number::ZERO, 0);
        builder.for_each(MOST_POINTERS.into(), |builder, _, end| {
            let pointer = builder.compute(Op::Add, list, size);
            builder.load_into(pointer, pointer, word);
            builder.jump_if(Op::JumpIfUnknown, pointer, 0, end);
            builder.set(size, Op::Add, size, word);
            builder.jump_if(Op::JumpIfEqual, pointer, 0, end);
        });
        builder.bytes(list, size, UNLIMITED);
        size
    }

    fn strings(&self, builder: &mut Builder, list: Number) {
        let (word, limit, size) = (self.word, self.limit, self.pointers(builder, list));
        let count = builder.compute(Op::ShiftRight, size, word.ilog2() as usize);
        builder.set(count, Op::Smaller, count, self.most_items.min(MOST_ITEMS));
        builder.for_each(count, |builder, index, _| {
            let pointer = builder.item(list, index, word);
            builder.load_into(pointer, pointer, word);
            builder.string(pointer, limit);
        });
    }

    /// After exec the old strings are gone, but the new stack starts with copies of them.
    fn new_image(&self, builder: &mut Builder) {
        let [start, end, path] =
            [CallInput::NewArguments, CallInput::NewArgumentsEnd, CallInput::NewPath]
                .map(|input| Number::input(input as usize));
        builder.kind = SlotKind::NewPath;
        builder.string(path, LONGEST_PATH);
        // They are matched to the old ones from the end, so a part of them is of no use.
        let (size, too_long) = (builder.compute(Op::Subtract, end, start), builder.label());
        let longest = Limits::for_calls(self.limit).longest_copy as usize;
        builder.jump_if(Op::JumpIfNotBelow, size, longest, too_long);
        builder.kind = SlotKind::NewArguments;
        builder.bytes(start, size, UNLIMITED);
        builder.place(too_long);
        builder.kind = SlotKind::Memory;
    }

    fn is_submission(&self) -> bool {
        self.copying.is_operation && self.moment == Moment::Entry
    }

    fn skip_if_sent_later(&self, builder: &mut Builder, to: Label) {
        if self.is_submission() {
            builder.jump_if(Op::JumpIfEqual, Number::input(CallInput::SendsLater as usize), 0, to);
        }
    }

    /// An iovec array. Returns how many items are copied, and a variable that is free again.
    fn vector_itself(&self, builder: &mut Builder, address: Number, count: Number) -> [Number; 2] {
        let (whole, most) = (count, self.most_items.min(MOST_ITEMS));
        let count = builder.compute(Op::Smaller, count, most);
        let size = builder.compute(Op::Multiply, count, 2 * self.word);
        builder.tag = if self.copying.is_operation { VECTOR_TAG } else { 0 };
        builder.bytes(address, size, UNLIMITED);
        Self::readable_start(builder, address, size, UNLIMITED);
        builder.tag = 0;
        Self::item_past_limit(builder, address, whole, most, 2 * self.word);
        [count, size]
    }

    /// An iovec array, and the start of each buffer that holds some of the `total` bytes.
    pub fn vector(&self, builder: &mut Builder, address: Number, count: Number, total: Number) {
        let (word, [count, size]) = (self.word, self.vector_itself(builder, address, count));
        let left = builder.compute(Op::Add, total, 0);
        builder.for_each(count, |builder, index, end| {
            self.skip_if_sent_later(builder, end);
            let item = builder.item(address, index, 2 * word);
            builder.load_into(size, item.plus(word as u64), word);
            builder.set(size, Op::Smaller, size, left);
            builder.jump_if(Op::JumpIfUnknown, size, 0, end);
            builder.load_into(item, item, word);
            builder.bytes(item, size, self.data_limit);
            if total != ALL {
                builder.set(left, Op::Subtract, left, size);
                builder.jump_if(Op::JumpIfEqual, left, 0, end);
            }
        });
    }

    fn describe_listed(&self, builder: &mut Builder, list: Number, kind: &Type) {
        let (count, item_size) = match (self.moment, kind) {
            (Moment::Entry, Type::List(Direction::Updated, item, count)) => {
                (*count, item.size(self.abi))
            }
            (Moment::Entry, Type::Buffer(_, count, Content::FdSet)) => {
                return self.describe_set(builder, list, *count);
            }
            _ => return,
        };
        let count = self.count(builder, count);
        let count = builder.compute(Op::Smaller, count, MOST_WATCHED);
        builder.for_each(count, |builder, index, end| {
            let (fd, negative) = (builder.item(list, index, item_size), builder.label());
            builder.load_into(fd, fd, 4);
            builder.jump_if(Op::JumpIfUnknown, fd, 0, end);
            builder.jump_if(Op::JumpIfNotBelow, fd, 1 << 31, negative);
            builder.describe(fd);
            builder.place(negative);
        });
    }

    fn describe_set(&self, builder: &mut Builder, set: Number, size: Count) {
        // The kernel ignores the bits from this count on.
        let Count::Bits(at) = size else { return };
        let count = builder.compute(Op::And, Number::input(at), UNLIMITED);
        let is_negative = builder.label();
        builder.jump_if(Op::JumpIfNotBelow, count, 1 << 31, is_negative);
        let count = builder.compute(Op::Smaller, count, MOST_WATCHED);
        builder.for_each(count, |builder, fd, end| {
            let (bits, absent) = (builder.compute(Op::ShiftRight, fd, 3), builder.label());
            builder.set(bits, Op::Add, bits, set);
            builder.load_into(bits, bits, 1);
            builder.jump_if(Op::JumpIfUnknown, bits, 0, end);
            let position = builder.compute(Op::And, fd, 7);
            builder.set(bits, Op::ShiftRight, bits, position);
            builder.set(bits, Op::And, bits, 1);
            builder.jump_if(Op::JumpIfEqual, bits, 0, absent);
            builder.describe(fd);
            builder.place(absent);
        });
        builder.place(is_negative);
    }
}

/// How many bytes of a vector's buffers hold data.
fn total(direction: Direction) -> Number {
    if direction == Direction::Out { RESULT } else { ALL }
}
