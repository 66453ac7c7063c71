//! What is copied of the bytes that a connection carries, for `--requests`.

use super::calls::{CallInput, Moment};
use super::{Builder, Number, Op, Program};
use crate::abi::{Call, Movement, Moves};
use crate::model::{Abi, SlotKind, TrafficTag};

/// Of one buffer, and about as much of one call.
pub const LONGEST_COPY: usize = 256 << 10;
const TAIL: usize = 16;
const LONGEST_PEER: usize = size_of::<libc::sockaddr_in6>();
/// The kernel takes no more buffers or messages at once.
const MOST_ITEMS: usize = 1024;
const RESULT: Number = Number::input(CallInput::Result as usize);
/// With any of these, what is received is not the connection's next bytes.
const ASIDE: i32 = libc::MSG_PEEK | libc::MSG_OOB | libc::MSG_ERRQUEUE;

pub fn mark(builder: &mut Builder, tag: TrafficTag, value: Number) {
    builder.tag = tag as u16;
    builder.mark(SlotKind::Traffic, value);
}

fn copy(
    builder: &mut Builder,
    tag: TrafficTag,
    address: Number,
    size: impl Into<Number>,
    limit: impl Into<Number>,
) {
    (builder.kind, builder.tag) = (SlotKind::Traffic, tag as u16);
    builder.bytes(address, size, limit);
}

/// Starts a transfer whose first bytes are at `first`, and has `copy` add its buffers within the limit that it is given.
pub fn transfer(
    builder: &mut Builder,
    direction: TrafficTag,
    (connection, is_socket): (Number, bool),
    (first, size): (Number, Number),
    copy: impl FnOnce(&mut Builder, Number),
) {
    let allowance = builder.load(first, 4);
    builder.tag = direction as u16;
    builder.allowance(connection, is_socket, size, allowance);
    builder.unless(Op::JumpIfUnknown, allowance, 0, |builder| {
        mark(builder, direction, allowance);
        if is_socket {
            builder.describe_as(SlotKind::Traffic, connection);
        } else {
            mark(builder, TrafficTag::Session, connection);
        }
        builder.set(allowance, Op::And, allowance, u32::MAX as usize);
        copy(builder, allowance);
    });
}

/// The end of a chunked body tells of itself, even where the rest is passed over.
pub fn buffer(builder: &mut Builder, address: Number, size: Number, limit: Number) {
    mark(builder, TrafficTag::Size, size);
    copy(builder, TrafficTag::Head, address, size, limit);
    builder.unless(Op::JumpIfNotBelow, limit, size, |builder| {
        let end = builder.compute(Op::Add, address, size);
        copy(builder, TrafficTag::Tail, end.plus((TAIL as u64).wrapping_neg()), TAIL, TAIL);
    });
}

fn vector(
    builder: &mut Builder,
    (list, count): (Number, Number),
    total: Number,
    limit: Number,
    word: usize,
) {
    let (left, count) =
        (builder.compute(Op::Add, total, 0), builder.compute(Op::Smaller, count, MOST_ITEMS));
    builder.for_each(count, |builder, index, end| {
        builder.jump_if(Op::JumpIfEqual, left, 0, end);
        let item = builder.item(list, index, 2 * word);
        let size = builder.load(item.at(word), word);
        builder.jump_if(Op::JumpIfUnknown, size, 0, end);
        builder.set(size, Op::Smaller, size, left);
        builder.load_into(item, item, word);
        buffer(builder, item, size, limit);
        builder.set(left, Op::Subtract, left, size);
    });
    // What could not be read is a gap of known size.
    builder.unless(Op::JumpIfEqual, left, 0, |builder| mark(builder, TrafficTag::Size, left));
}

/// What a session sends of a list of Rust's slices, which are counted as one run of bytes.
pub fn send_window(
    builder: &mut Builder,
    session: Number,
    (list, count): (Number, Number),
    (from, to): (Number, Number),
) {
    let (skipped, left) = (builder.compute(Op::Add, from, 0), builder.variable());
    builder.set(left, Op::Subtract, to, from);
    let first = builder.load(list, 8);
    builder.unless(Op::JumpIfEqual, from, 0, |builder| _ = builder.assign(first, Number::UNKNOWN));
    transfer(builder, TrafficTag::Sent, (session, false), (first, left), |builder, limit| {
        let count = builder.compute(Op::Smaller, count, MOST_ITEMS);
        builder.for_each(count, |builder, index, end| {
            builder.jump_if(Op::JumpIfEqual, left, 0, end);
            let item = builder.item(list, index, 16);
            let (data, size) = (builder.load(item, 8), builder.load(item.at(8), 8));
            builder.jump_if(Op::JumpIfUnknown, size, 0, end);
            let ahead = builder.compute(Op::Smaller, skipped, size);
            builder.set(skipped, Op::Subtract, skipped, ahead);
            builder.set(data, Op::Add, data, ahead);
            builder.set(size, Op::Subtract, size, ahead);
            builder.set(size, Op::Smaller, size, left);
            builder.unless(Op::JumpIfEqual, size, 0, |builder| buffer(builder, data, size, limit));
            builder.set(left, Op::Subtract, left, size);
        });
        builder.unless(Op::JumpIfEqual, left, 0, |builder| mark(builder, TrafficTag::Size, left));
    });
}

/// A msghdr's words are a name, its length, a vector and its count.
fn message(builder: &mut Builder, header: Number, total: Number, limit: Number, word: usize) {
    let (pointer, count) = (builder.load(header, word), builder.load(header.at(word), 4));
    copy(builder, TrafficTag::Peer, pointer, count, LONGEST_PEER);
    builder.load_into(pointer, header.at(2 * word), word);
    builder.load_into(count, header.at(3 * word), word);
    vector(builder, (pointer, count), total, limit, word);
}

fn movement(builder: &mut Builder, Movement { fd, sends, moves, flags }: Movement, word: usize) {
    let end = builder.label();
    if let Some(position) = flags {
        let aside = builder.compute(Op::And, Number::input(position), ASIDE as usize);
        builder.jump_if(Op::JumpIfDifferent, aside, 0, end);
    }
    let [data, count] = [1, 2].map(Number::input);
    let first = match moves {
        Moves::Buffer | Moves::AddressedBuffer => data,
        Moves::Vector => builder.load(data, word),
        Moves::Message | Moves::Messages => {
            let list = builder.load(data.at(2 * word), word);
            builder.load_into(list, list, word)
        }
        Moves::Unseen => Number::UNKNOWN,
    };
    let direction = if sends { TrafficTag::Sent } else { TrafficTag::Received };
    transfer(builder, direction, (Number::input(fd), true), (first, RESULT), |builder, limit| {
        match moves {
            Moves::Buffer => buffer(builder, data, RESULT, limit),
            Moves::AddressedBuffer => {
                builder.unless(Op::JumpIfEqual, Number::input(4), 0, |builder| {
                    let size =
                        if sends { Number::input(5) } else { builder.load(Number::input(5), 4) };
                    copy(builder, TrafficTag::Peer, Number::input(4), size, LONGEST_PEER);
                });
                let size = builder.compute(Op::Smaller, RESULT, count);
                buffer(builder, data, size, limit);
            }
            Moves::Vector => vector(builder, (data, count), RESULT, limit, word),
            Moves::Message => message(builder, data, RESULT, limit, word),
            Moves::Messages => builder.for_each(RESULT, |builder, index, _| {
                mark(builder, TrafficTag::Message, Number::ZERO);
                let header = builder.item(data, index, 8 * word);
                let total = builder.load(header.at(7 * word), 4);
                message(builder, header, total, limit, word);
            }),
            Moves::Unseen => mark(builder, TrafficTag::Size, RESULT),
        }
    });
    builder.place(end);
}

/// A goroutine's structure starts with the bounds of its stack, whose size is a power of two.
fn goroutine(builder: &mut Builder) {
    const NEAR: u64 = 1 << 36;
    let [candidate, top] =
        [CallInput::Goroutine, CallInput::StackPointer].map(|it| Number::input(it as usize));
    let end = builder.label();
    // To read from where nothing is mapped takes long.
    let distance = builder.compute(Op::Subtract, candidate.plus(NEAR), top);
    builder.jump_if(Op::JumpIfNotBelow, distance, 2 * NEAR as usize, end);
    let (low, size) = (builder.load(candidate, 8), builder.load(candidate.at(8), 8));
    builder.set(size, Op::Subtract, size, low);
    builder.jump_if(Op::JumpIfUnknown, size, 0, end);
    builder.set(distance, Op::Subtract, top, low);
    builder.jump_if(Op::JumpIfNotBelow, distance, size, end);
    builder.set(size, Op::And, size, size.plus(u64::MAX));
    builder.jump_if(Op::JumpIfDifferent, size, 0, end);
    mark(builder, TrafficTag::Goroutine, candidate);
    builder.place(end);
}

pub fn program(call: &Call, abi: Abi, moment: Moment) -> Program {
    let mut builder = Builder::default();
    match moment {
        Moment::Entry if !call.movements().is_empty() => goroutine(&mut builder),
        Moment::Success => {
            for &found in call.movements() {
                builder.scoped(|builder| movement(builder, found, abi.word_size()));
            }
        }
        _ => {}
    }
    builder.finish()
}
