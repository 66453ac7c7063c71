//! Fetching what a thread has stored with `pthread_setspecific`, or in a thread-local variable.
//!
//! The thread pointer leads there in any process, so an event needs no knowledge of its mappings.

use crate::arch;
use crate::fetch::{Builder, Label, Number, Op, THREAD_POINTER};

/// glibc keeps its values in blocks of this many, each after a word of its own. The first block is
/// within its `struct pthread`.
const GLIBC_BLOCK: u64 = 32 * GLIBC_KEY_SIZE;
const GLIBC_KEY_SIZE: u64 = 16;
/// A table of the blocks follows that, and then a flag that is set once any value has been.
const GLIBC_TABLE: u64 = arch::GLIBC_KEYS + GLIBC_BLOCK;
const GLIBC_HAS_VALUES: u64 = GLIBC_TABLE + 32 * 8;
const MUSL_KEY_COUNT: u64 = 128;
/// So many files' thread-local variables are looked at, and so many words of each.
const MOST_FILES: u64 = 32;
const FIRST_WORDS: u64 = 6;

/// A thread, as its C library knows it.
#[derive(Clone, Copy)]
pub struct Thread {
    /// Its `pthread_t`.
    pub id: Number,
    /// Zero for musl.
    is_glibc: Number,
}

fn at_pointer(offset: i64) -> Number {
    Number::input(THREAD_POINTER.into()).plus(offset.cast_unsigned())
}

impl Thread {
    /// Jumps to `unknown` under any other C library.
    pub fn find(builder: &mut Builder, unknown: Label) -> Self {
        let ([id, is_glibc, value], found) =
            ([(); 3].map(|()| builder.variable()), builder.label());
        builder.set(is_glibc, Op::Add, Number::constant(1), 0);
        // The table's first entry points back at the first block, which tells glibc's structure.
        for distance in arch::GLIBC_THREAD_DISTANCES.step_by(16) {
            builder.set(id, Op::Add, at_pointer(-distance.cast_signed()), 0);
            builder.load_into(value, id.plus(GLIBC_TABLE), 8);
            builder.jump_if(Op::JumpIfEqual, value, id.plus(arch::GLIBC_KEYS), found);
        }
        // musl's starts with its own address.
        builder.set(is_glibc, Op::Add, Number::ZERO, 0);
        builder.set(id, Op::Add, at_pointer(-arch::MUSL_THREAD_DISTANCE.cast_signed()), 0);
        builder.load_into(value, id, 8);
        builder.jump_if(Op::JumpIfEqual, value, id, found);
        builder.jump(unknown);
        builder.place(found);
        Self { id, is_glibc }
    }

    /// Runs `body` with the value of each key that is not null.
    pub fn for_each_key(self, builder: &mut Builder, body: impl FnOnce(&mut Builder, Number)) {
        let [block, first, last, step] = [(); 4].map(|()| builder.variable());
        let [is_musl, scan, done] = [(); 3].map(|()| builder.label());
        builder.jump_if(Op::JumpIfEqual, self.is_glibc, 0, is_musl);
        builder.load_into(first, self.id.plus(GLIBC_HAS_VALUES), 1);
        builder.jump_if(Op::JumpIfEqual, first, 0, done);
        builder.set(block, Op::Add, self.id.plus(GLIBC_TABLE), 0);
        builder.set(step, Op::Add, Number::constant(GLIBC_KEY_SIZE), 0);

        let next_block = builder.label();
        builder.place(next_block);
        builder.jump_if(Op::JumpIfEqual, block, self.id.plus(GLIBC_HAS_VALUES), done);
        builder.load_into(first, block, 8);
        builder.set(block, Op::Add, block.plus(8), 0);
        builder.jump_if(Op::JumpIfEqual, first, 0, next_block);
        builder.set(last, Op::Add, first.plus(GLIBC_BLOCK), 0);
        builder.set(first, Op::Add, first.plus(8), 0);
        builder.jump(scan);

        // It has one array.
        builder.place(is_musl);
        builder.set(block, Op::Add, self.id.plus(GLIBC_HAS_VALUES), 0);
        builder.load_into(first, self.id.plus(arch::MUSL_KEYS), 8);
        builder.jump_if(Op::JumpIfEqual, first, 0, done);
        builder.set(last, Op::Add, first.plus(8 * MUSL_KEY_COUNT), 0);
        builder.set(step, Op::Add, Number::constant(8), 0);

        builder.place(scan);
        for_each_pointer(builder, [first, last, step], body);
        builder.jump(next_block);
        builder.place(done);
    }

    /// The same for what may be a pointer among the first thread-local variables of each file.
    pub fn for_each_variable(self, builder: &mut Builder, body: impl FnOnce(&mut Builder, Number)) {
        /// glibc's mark of a file whose variables this thread has yet to use.
        const UNUSED: Number = Number::constant(u64::MAX);
        let [entry, step, first, last] = [(); 4].map(|()| builder.variable());
        let [has_table, done] = [(); 2].map(|()| builder.label());
        builder.load_into(entry, at_pointer(arch::MUSL_VARIABLES), 8);
        builder.set(step, Op::Add, Number::constant(8), 0);
        builder.jump_if(Op::JumpIfEqual, self.is_glibc, 0, has_table);
        builder.load_into(entry, at_pointer(arch::GLIBC_VARIABLES), 8);
        builder.set(step, Op::Add, Number::constant(16), 0);
        builder.place(has_table);
        builder.for_each(Number::constant(MOST_FILES), |builder, _, _| {
            let next = builder.label();
            builder.set(entry, Op::Add, entry, step);
            builder.load_into(first, entry, 8);
            builder.jump_if(Op::JumpIfUnknown, first, 0, done);
            builder.jump_if(Op::JumpIfEqual, first, 0, done);
            builder.jump_if(Op::JumpIfEqual, first, UNUSED, next);
            builder.set(last, Op::Add, first.plus(8 * FIRST_WORDS), 0);
            for_each_pointer(builder, [first, last, Number::constant(8)], body);
            builder.place(next);
        });
        builder.place(done);
    }
}

/// From `place` up to `last`. It moves `place`.
fn for_each_pointer(
    builder: &mut Builder,
    [place, last, step]: [Number; 3],
    body: impl FnOnce(&mut Builder, Number),
) {
    /// No mapping lies lower, and a read that fails is slow.
    const LOWEST: usize = 1 << 16;
    let (value, [next, done]) = (builder.variable(), [(); 2].map(|()| builder.label()));
    let again = builder.label();
    builder.load_into(value, place, 8);
    builder.jump_if(Op::JumpIfEqual, value, 0, next);
    builder.jump_if(Op::JumpIfUnknown, value, 0, done);
    builder.jump_if(Op::JumpIfBelow, value, LOWEST, next);
    body(builder, value);
    builder.place(next);
    builder.set(place, Op::Add, place, step);
    builder.jump_if(Op::JumpIfBelow, place, last, again);
    builder.place(done);
}
