//! What to copy of sockets' messages and options.

use super::arguments::{ALL, Copier, LONGEST_ADDRESS, MOST_ITEMS, UNLIMITED};
use super::{Builder, Number, Op};
use crate::abi::{Count, Direction};

const LONGEST_CONTROL: usize = 4096;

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
        builder.set(count, Op::Smaller, count, self.limit.min(MOST_ITEMS));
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
        if self.is_due(direction) {
            let size = self.count(builder, count);
            builder.bytes(address, size, self.limit.max(64));
        }
    }
}
