//! The next item of a table, most of whose slots may be empty.

use super::Stepper;
use crate::fetch::{Builder, Label, Number, Op};

/// Slots come in groups of so many, and each has a byte that says whether it is in use.
const GROUP: usize = 8;
/// In a Swiss table, this bit of that byte is set if it is not.
const VACANT: usize = 0x80;
const ALL_VACANT: usize = 0x8080_8080_8080_8080;
const PROBES_PER_ITEM: usize = 16;

impl Stepper<'_> {
    /// Repeats `body` until it jumps to the first label that it is given; the second starts it anew.
    /// The last variable of the state counts down the probes of the whole walk.
    fn seek(
        &mut self,
        start: impl FnOnce(&mut Builder),
        body: impl FnOnce(&mut Builder, Label, Label),
    ) {
        let Self { turn, most_probes, too_far, .. } = *self;
        let (probes, builder) = (self.state[self.state.len() - 1], self.builder());
        builder.unless(Op::JumpIfDifferent, turn, 0, |builder| {
            builder.assign(probes, most_probes);
            start(builder);
        });
        let [found, again] = [(); 2].map(|()| builder.label());
        builder.set(probes, Op::Add, probes, PROBES_PER_ITEM);
        builder.for_at_most(Number::constant(u64::MAX), most_probes, |builder, _, end| {
            builder.jump_if(Op::JumpIfEqual, probes, 0, end);
            builder.set(probes, Op::Subtract, probes, 1);
            body(builder, found, again);
            builder.place(again);
        });
        builder.jump(too_far);
        builder.place(found);
    }

    pub(super) fn controls(&mut self, controls_at: usize, last_at: usize) {
        let Self { node, stride, exhausted, broken, .. } = *self;
        let (next, [controls, last]) =
            (self.state[0], [controls_at, last_at].map(|offset| self.own(offset)));
        self.seek(
            |builder| _ = builder.assign(next, 0),
            |builder, found, again| {
                builder.jump_if(Op::JumpIfBelow, last, next, exhausted);
                // A whole group can be read from any slot on, since the first ones are repeated at the end.
                let marks = builder.compute(Op::Add, controls, next);
                builder.load_into(marks, marks, GROUP);
                builder.jump_if(Op::JumpIfUnknown, marks, last, broken);
                builder.set(marks, Op::And, marks, ALL_VACANT);
                builder.unless(Op::JumpIfDifferent, marks, ALL_VACANT, |builder| {
                    builder.set(next, Op::Add, next, GROUP);
                    builder.jump(again);
                });
                builder.set(next, Op::Add, next, 1);
                builder.set(marks, Op::And, marks, VACANT);
                builder.jump_if(Op::JumpIfEqual, marks, 0, found);
            },
        );
        self.builder().set(node, Op::Multiply, next, stride);
        self.builder().set(node, Op::Subtract, controls, node);
    }

    /// While the map grows, the items that have not moved yet are in the old buckets, which come last.
    pub(super) fn go_buckets(
        &mut self,
        [flags, order]: [usize; 2],
        [new, old]: [usize; 2],
        bucket_size: usize,
        overflow: usize,
    ) {
        /// Lesser marks are those of empty slots, and of items that have moved.
        const LEAST_HASH: usize = 5;
        const KEEPS_SIZE: usize = 8;
        let Self { word, node, exhausted, broken, .. } = *self;
        let (index, next, header) = (self.state[0], self.state[1], self.own(0));
        let start = |builder: &mut Builder| {
            builder.assign(node, 0);
            builder.assign(index, GROUP);
            builder.assign(next, 0);
        };
        let take_next_bucket = |builder: &mut Builder| {
            let count = builder.load(header.at(order), 1);
            builder.set(count, Op::Subtract, 63.into(), count);
            builder.set(count, Op::ShiftRight, Number::constant(1 << 63), count);
            let place = builder.compute(Op::Add, next, 0);
            builder.load_into(node, header.at(new), word);
            builder.unless(Op::JumpIfBelow, next, count, |builder| {
                builder.set(place, Op::Subtract, next, count);
                builder.load_into(node, header.at(flags), 1);
                builder.set(node, Op::And, node, KEEPS_SIZE);
                builder.unless(Op::JumpIfDifferent, node, 0, |builder| {
                    builder.set(count, Op::ShiftRight, count, 1);
                });
                builder.jump_if(Op::JumpIfNotBelow, place, count, exhausted);
                builder.load_into(node, header.at(old), word);
            });
            builder.jump_if(Op::JumpIfEqual, node, 0, exhausted);
            builder.set(place, Op::Multiply, place, bucket_size);
            builder.set(node, Op::Add, node, place);
            builder.set(next, Op::Add, next, 1);
        };
        self.seek(start, |builder, found, again| {
            builder.set(index, Op::Add, index, 1);
            builder.unless(Op::JumpIfBelow, index, GROUP, |builder| {
                builder.assign(index, 0);
                builder.unless(Op::JumpIfEqual, node, 0, |builder| {
                    builder.load_into(node, node.at(overflow), word);
                });
                builder.unless(Op::JumpIfDifferent, node, 0, take_next_bucket);
            });
            let mark = builder.compute(Op::Add, node, index);
            builder.load_into(mark, mark, 1);
            builder.jump_if(Op::JumpIfUnknown, mark, 0, broken);
            builder.jump_if(Op::JumpIfNotBelow, mark, LEAST_HASH, found);
            // Zero says that the rest of the bucket is empty too.
            builder.jump_if(Op::JumpIfDifferent, mark, 0, again);
            builder.assign(index, GROUP);
        });
    }

    /// A table can be in the directory several times, and knows its own first place there.
    pub(super) fn go_groups(
        &mut self,
        [directory, length]: [usize; 2],
        [place, groups, last]: [usize; 3],
        group_size: usize,
    ) {
        let Self { word, node, exhausted, broken, .. } = *self;
        let (index, entry, next, header) =
            (self.state[0], self.state[1], self.state[2], self.own(0));
        let start = |builder: &mut Builder| {
            builder.assign(index, GROUP);
            builder.assign(entry, 0);
            builder.assign(next, 0);
        };
        let take_next_group = |builder: &mut Builder, again| {
            let [has_tables, is_over, taken] = [(); 3].map(|()| builder.label());
            let other = builder.load(header.at(length), word);
            builder.load_into(node, header.at(directory), word);
            builder.jump_if(Op::JumpIfDifferent, other, 0, has_tables);
            builder.jump_if(Op::JumpIfDifferent, next, 0, exhausted);
            builder.jump(taken);

            builder.place(has_tables);
            builder.jump_if(Op::JumpIfNotBelow, entry, other, exhausted);
            let table = builder.item(node, entry, word);
            builder.load_into(table, table, word);
            builder.load_into(other, table.at(place), word);
            builder.jump_if(Op::JumpIfDifferent, other, entry, is_over);
            builder.load_into(other, table.at(last), 8);
            builder.jump_if(Op::JumpIfBelow, other, next, is_over);
            builder.load_into(node, table.at(groups), word);
            builder.set(other, Op::Multiply, next, group_size);
            builder.set(node, Op::Add, node, other);
            builder.jump(taken);

            builder.place(is_over);
            builder.set(entry, Op::Add, entry, 1);
            builder.assign(next, 0);
            builder.jump(again);

            builder.place(taken);
            builder.set(next, Op::Add, next, 1);
            builder.assign(index, 0);
        };
        self.seek(start, |builder, found, again| {
            builder.set(index, Op::Add, index, 1);
            builder
                .unless(Op::JumpIfBelow, index, GROUP, |builder| take_next_group(builder, again));
            let marks = builder.load(node, GROUP);
            builder.jump_if(Op::JumpIfUnknown, marks, 0, broken);
            builder.set(marks, Op::And, marks, ALL_VACANT);
            builder.unless(Op::JumpIfDifferent, marks, ALL_VACANT, |builder| {
                builder.assign(index, GROUP);
                builder.jump(again);
            });
            let shift = builder.compute(Op::Multiply, index, 8);
            builder.set(marks, Op::ShiftRight, marks, shift);
            builder.set(marks, Op::And, marks, VACANT);
            builder.jump_if(Op::JumpIfEqual, marks, 0, found);
        });
    }
}
