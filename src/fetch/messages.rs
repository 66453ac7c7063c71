//! What to copy of sockets' messages and options.

use linux_raw_sys::net::{
    SCM_RIGHTS, SO_ATTACH_FILTER, SO_ATTACH_REUSEPORT_CBPF, SO_GET_FILTER, SO_PEERPIDFD, SOL_SOCKET,
};

use super::arguments::{ALL, Copier, LONGEST_ADDRESS, MOST_ITEMS, UNLIMITED};
use super::{Builder, Number, Op};
use crate::abi::socket::options::{INSTRUCTION, LONGEST_OPTION, MOST_INSTRUCTIONS, SCM_PIDFD};
use crate::abi::{Count, Direction};

const LONGEST_CONTROL: usize = 20 << 10;
/// The most control messages searched for descriptors.
const MOST_CONTROL_MESSAGES: usize = 64;
/// The kernel passes no more descriptors at once.
const MOST_PASSED: usize = 253;
const SMALLEST_PAGE: usize = 4096;

impl Copier {
    /// A msghdr is seven words: name, its length, vector, its count, control, its length, flags.
    pub fn message(&self, builder: &mut Builder, address: Number, total: Number) {
        builder.bytes(address, 7 * self.abi.word_size(), UNLIMITED);
        let (pointer, count) = (builder.variable(), builder.variable());
        let load_pair = |builder: &mut Builder, index: usize, count_size| {
            let first = address.plus((index * self.abi.word_size()) as u64);
            builder.load_into(pointer, first, self.abi.word_size());
            builder.load_into(count, first.plus(self.abi.word_size() as u64), count_size);
        };
        load_pair(builder, 0, 4);
        builder.bytes(pointer, count, LONGEST_ADDRESS);
        load_pair(builder, 4, self.abi.word_size());
        if self.copying.descriptors {
            builder.scoped(|builder| self.describe_passed(builder, pointer, count));
        }
        builder.bytes(pointer, count, LONGEST_CONTROL);
        load_pair(builder, 2, self.abi.word_size());
        self.vector(builder, pointer, count, total);
    }

    /// An mmsghdr adds an eighth word to a message's seven, which is its length.
    pub fn messages(
        &self,
        builder: &mut Builder,
        address: Number,
        direction: Direction,
        at: usize,
    ) {
        let is_received = direction == Direction::Out;
        let count =
            self.count(builder, if is_received { Count::Result(at) } else { Count::Argument(at) });
        let word = self.abi.word_size();
        builder.set(count, Op::Smaller, count, self.most_items.min(MOST_ITEMS));
        let size = builder.compute(Op::Multiply, count, 8 * word);
        builder.bytes(address, size, UNLIMITED);
        builder.for_each(count, |builder, index, end| {
            let header = builder.item(address, index, 8 * word);
            let length = builder.load(header.plus(7 * word as u64), 4);
            builder.jump_if(Op::JumpIfUnknown, length, 0, end);
            self.message(builder, header, if is_received { length } else { ALL });
        });
    }

    pub fn socket_option(
        &self,
        builder: &mut Builder,
        address: Number,
        direction: Direction,
        count: Count,
    ) {
        if !self.is_due(direction) {
            return;
        }
        let (size, end) = (self.count(builder, count), builder.label());
        builder.bytes(address, size, LONGEST_OPTION.max(4 * self.most_items));
        // The kernel reads only as much as the option's type needs.
        Self::readable_start(builder, address, size, LONGEST_OPTION);
        let number = builder.compute(Op::And, Number::input(1), UNLIMITED);
        builder.jump_if(Op::JumpIfDifferent, number, SOL_SOCKET as usize, end);
        builder.set(number, Op::And, Number::input(2), UNLIMITED);
        if direction == Direction::In {
            let is_filter = builder.label();
            builder.jump_if(Op::JumpIfEqual, number, SO_ATTACH_FILTER as usize, is_filter);
            builder.jump_if(Op::JumpIfDifferent, number, SO_ATTACH_REUSEPORT_CBPF as usize, end);
            builder.place(is_filter);
            let word = self.abi.word_size();
            let code = builder.load(address.plus(word as u64), word);
            builder.load_into(size, address, 2);
            builder.set(size, Op::Multiply, size, INSTRUCTION);
            builder.bytes(code, size, INSTRUCTION * MOST_INSTRUCTIONS);
        } else {
            if self.copying.descriptors {
                let other = builder.label();
                builder.jump_if(Op::JumpIfDifferent, number, SO_PEERPIDFD as usize, other);
                let fd = builder.load(address, 4);
                builder.describe(fd);
                builder.place(other);
            }
            // This option's length counts instructions.
            builder.jump_if(Op::JumpIfDifferent, number, SO_GET_FILTER as usize, end);
            builder.set(size, Op::Multiply, size, INSTRUCTION);
            builder.bytes(address, size, INSTRUCTION * MOST_INSTRUCTIONS);
        }
        builder.place(end);
    }

    /// Netlink messages that run into an unmapped page are decoded as far as they can be read.
    pub fn readable_part(
        &self,
        builder: &mut Builder,
        address: Number,
        size: Number,
        limit: Number,
    ) {
        let (cut, end) = (builder.label(), builder.label());
        // Only a netlink socket's data has no limit.
        builder.jump_if(Op::JumpIfBelow, limit, UNLIMITED, end);
        let last = builder.compute(Op::Add, address, size.plus(u64::MAX));
        let byte = builder.load(last, 1);
        builder.jump_if(Op::JumpIfUnknown, byte, 0, cut);
        builder.jump(end);
        builder.place(cut);
        builder.set(last, Op::And, last, !(SMALLEST_PAGE - 1));
        builder.jump_if(Op::JumpIfNotBelow, address, last, end);
        builder.set(last, Op::Subtract, last, address);
        builder.bytes(address, last, limit);
        builder.place(end);
    }

    /// The descriptors that control messages pass.
    fn describe_passed(&self, builder: &mut Builder, control: Number, size: Number) {
        let word = self.abi.word_size();
        let header = word + 8;
        let (at, left) = (builder.compute(Op::Add, control, 0), builder.compute(Op::Add, size, 0));
        builder.for_each(MOST_CONTROL_MESSAGES.into(), |builder, _, end| {
            let (passes, next) = (builder.label(), builder.label());
            let length = builder.load(at, word);
            builder.set(length, Op::Smaller, length, left);
            builder.jump_if(Op::JumpIfUnknown, length, 0, end);
            builder.jump_if(Op::JumpIfBelow, length, header, end);
            let number = builder.load(at.plus(word as u64), 8);
            let level_and =
                |kind: u32| Number::constant(u64::from(kind) << 32 | u64::from(SOL_SOCKET));
            builder.jump_if(Op::JumpIfEqual, number, level_and(SCM_RIGHTS), passes);
            builder.jump_if(Op::JumpIfDifferent, number, level_and(SCM_PIDFD), next);
            builder.place(passes);
            builder.set(number, Op::ShiftRight, length.plus((header as u64).wrapping_neg()), 2);
            builder.set(number, Op::Smaller, number, MOST_PASSED);
            builder.for_each(number, |builder, index, _| {
                let fd = builder.item(at.plus(header as u64), index, 4);
                builder.load_into(fd, fd, 4);
                builder.describe(fd);
            });
            builder.place(next);
            builder.set(length, Op::And, length.plus(word as u64 - 1), !(word - 1));
            builder.jump_if(Op::JumpIfNotBelow, length, left, end);
            builder.set(at, Op::Add, at, length);
            builder.set(left, Op::Subtract, left, length);
        });
    }
}
