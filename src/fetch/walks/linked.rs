//! The next item of a list, a tree or a queue.

use super::Stepper;
use crate::fetch::{Builder, Label, Number, Op};
use crate::model::Home;

/// No balanced tree that fits in memory is deeper.
const DEEPEST: usize = 64;
/// A queue keeps few empty blocks ahead of its first item.
const MOST_SPARE_BLOCKS: usize = 256;

/// Repeats `body` until it jumps to the label that it is given, or else gives up at `broken`.
fn until_done(
    builder: &mut Builder,
    most: usize,
    broken: Label,
    body: impl FnOnce(&mut Builder, Label),
) {
    let done = builder.label();
    builder.for_at_most(most.into(), most, |builder, _, _| body(builder, done));
    builder.jump(broken);
    builder.place(done);
}

impl Stepper<'_> {
    pub(super) fn chain(&mut self, first_at: usize, next: usize, is_circular: bool) {
        let Self { word, node, exhausted, .. } = *self;
        let first = self.own(first_at);
        self.first_or_later(
            |builder| _ = builder.assign(node, first),
            |builder| _ = builder.load_into(node, node.at(next), word),
        );
        let end = match self.home {
            Home::Memory(own) if is_circular => {
                self.fetcher.evaluate(own).plus(first_at.wrapping_sub(next) as u64)
            }
            _ => Number::ZERO,
        };
        self.builder().jump_if(Op::JumpIfEqual, node, end, exhausted);
    }

    pub(super) fn tree(&mut self, first_at: usize, [left, right]: [usize; 2], parent: usize) {
        let Self { word, node, broken, .. } = *self;
        let first = self.own(first_at);
        let successor = |builder: &mut Builder| {
            let [climb, found] = [(); 2].map(|()| builder.label());
            let other = builder.load(node.at(right), word);
            builder.jump_if(Op::JumpIfEqual, other, 0, climb);
            until_done(builder, DEEPEST, broken, |builder, done| {
                builder.assign(node, other);
                builder.load_into(other, node.at(left), word);
                builder.jump_if(Op::JumpIfEqual, other, 0, done);
            });
            builder.jump(found);
            builder.place(climb);
            until_done(builder, DEEPEST, broken, |builder, done| {
                builder.assign(other, node);
                builder.load_into(node, node.at(parent), word);
                let left_child = builder.load(node.at(left), word);
                builder.jump_if(Op::JumpIfEqual, left_child, other, done);
            });
            builder.place(found);
        };
        self.first_or_later(|builder| _ = builder.assign(node, first), successor);
    }

    pub(super) fn b_tree(
        &mut self,
        own: [usize; 2],
        [parent, place]: [usize; 2],
        length: usize,
        children: usize,
    ) {
        /// Each node has room for so many.
        const CAPACITY: usize = 11;
        let Self { word, node, broken, .. } = *self;
        let (index, height) = (self.state[0], self.state[1]);
        let [root, root_height] = own.map(|offset| self.own(offset));
        let start = |builder: &mut Builder| {
            builder.assign(node, root);
            builder.assign(height, root_height);
            builder.assign(index, 0);
        };
        self.first_or_later(start, |builder| _ = builder.set(index, Op::Add, index, 1));
        let builder = self.builder();
        until_done(builder, DEEPEST, broken, |builder, done| {
            builder.jump_if(Op::JumpIfEqual, height, 0, done);
            let child = builder.item(node.at(children), index, word);
            builder.load_into(node, child, word);
            builder.set(height, Op::Subtract, height, 1);
            builder.assign(index, 0);
        });
        until_done(builder, DEEPEST, broken, |builder, done| {
            let used = builder.load(node.at(length), 2);
            builder.jump_if(Op::JumpIfNotBelow, used, CAPACITY + 1, broken);
            builder.jump_if(Op::JumpIfBelow, index, used, done);
            builder.load_into(index, node.at(place), 2);
            builder.load_into(node, node.at(parent), word);
            builder.set(height, Op::Add, height, 1);
        });
    }

    pub(super) fn ring(&mut self, buffer_at: usize, capacity_at: usize, head_at: usize) {
        let Self { node, turn, stride, broken, .. } = *self;
        let index = self.state[0];
        let [buffer, capacity, head] =
            [buffer_at, capacity_at, head_at].map(|offset| self.own(offset));
        let builder = self.builder();
        builder.assign(node, buffer);
        builder.set(index, Op::Add, head, turn);
        // Items without a size have no capacity.
        if stride > 0 {
            builder.jump_if(Op::JumpIfUnknown, index, capacity, broken);
            builder.unless(Op::JumpIfBelow, index, capacity, |builder| {
                builder.set(index, Op::Subtract, index, capacity);
            });
            builder.jump_if(Op::JumpIfNotBelow, index, capacity, broken);
        }
    }

    pub(super) fn blocks(&mut self, blocks_at: usize, start_at: usize, block_size: usize) {
        let (stride, [blocks, start]) =
            (self.stride, [blocks_at, start_at].map(|offset| self.own(offset)));
        self.builder().set(start, Op::Multiply, start, stride);
        self.next_in_blocks([blocks, start], block_size.into());
    }

    pub(super) fn cursors(
        &mut self,
        item_at: usize,
        bounds_at: [usize; 2],
        block_at: usize,
        end_at: usize,
    ) {
        let Self { node, exhausted, .. } = *self;
        let [start, block_start, block_size, block] =
            [item_at, bounds_at[0], bounds_at[1], block_at].map(|offset| self.own(offset));
        self.builder().set(start, Op::Subtract, start, block_start);
        self.builder().set(block_size, Op::Subtract, block_size, block_start);
        self.next_in_blocks([block, start], block_size);
        let end = self.own(end_at);
        self.builder().jump_if(Op::JumpIfEqual, node, end, exhausted);
    }

    /// The first item is so many bytes into the blocks of this list.
    fn next_in_blocks(&mut self, [first_block, start]: [Number; 2], block_size: Number) {
        let Self { word, node, stride, broken, .. } = *self;
        let (block, offset) = (self.state[0], self.state[1]);
        let begin = |builder: &mut Builder| {
            builder.assign(block, first_block);
            builder.assign(offset, start);
        };
        self.first_or_later(begin, |builder| _ = builder.set(offset, Op::Add, offset, stride));
        let builder = self.builder();
        until_done(builder, MOST_SPARE_BLOCKS, broken, |builder, done| {
            builder.jump_if(Op::JumpIfBelow, offset, block_size, done);
            builder.set(offset, Op::Subtract, offset, block_size);
            builder.set(block, Op::Add, block, word);
        });
        builder.load_into(node, block, word);
        builder.set(node, Op::Add, node, offset);
    }
}
