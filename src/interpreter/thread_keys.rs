//! Fetching what a thread has stored with `pthread_setspecific`.
//!
//! The thread pointer leads there in any process, so an event needs no knowledge of its mappings.

use crate::arch;
use crate::fetch::{Builder, Number, Op, THREAD_POINTER};

/// glibc keeps this many values within its `struct pthread`, each after a word of its own.
const KEYS: u64 = 32;
const GLIBC_KEY_SIZE: u64 = 16;
/// A table of blocks follows them, and then a flag that is set once any value has been.
const GLIBC_TABLE: u64 = arch::GLIBC_KEYS + KEYS * GLIBC_KEY_SIZE;
const GLIBC_HAS_VALUES: u64 = GLIBC_TABLE + 32 * 8;

/// Runs `body` with the thread's `pthread_t` and each value that is not null.
pub fn for_each_value(builder: &mut Builder, body: impl FnOnce(&mut Builder, Number, Number)) {
    let [thread, key, last, step, value] = [(); 5].map(|()| builder.variable());
    let [is_glibc, scan, next, done] = [(); 4].map(|()| builder.label());
    let below_pointer =
        |distance: u64| Number::input(THREAD_POINTER.into()).plus(distance.wrapping_neg());

    // The table's first entry points back at the first block, which tells glibc's structure.
    for distance in arch::GLIBC_THREAD_DISTANCES.step_by(16) {
        builder.set(thread, Op::Add, below_pointer(distance), 0);
        builder.load_into(value, thread.plus(GLIBC_TABLE), 8);
        builder.jump_if(Op::JumpIfEqual, value, thread.plus(arch::GLIBC_KEYS), is_glibc);
    }

    // musl's starts with its own address, and points to an array of the values.
    builder.set(thread, Op::Add, below_pointer(arch::MUSL_THREAD_DISTANCE), 0);
    builder.load_into(value, thread, 8);
    builder.jump_if(Op::JumpIfDifferent, value, thread, done);
    builder.load_into(key, thread.plus(arch::MUSL_KEYS), 8);
    builder.jump_if(Op::JumpIfEqual, key, 0, done);
    builder.set(last, Op::Add, key.plus(KEYS * 8), 0);
    builder.set(step, Op::Add, Number::constant(8), 0);
    builder.jump(scan);

    builder.place(is_glibc);
    builder.load_into(value, thread.plus(GLIBC_HAS_VALUES), 1);
    builder.jump_if(Op::JumpIfEqual, value, 0, done);
    builder.set(key, Op::Add, thread.plus(arch::GLIBC_KEYS + 8), 0);
    builder.set(last, Op::Add, thread.plus(GLIBC_TABLE), 0);
    builder.set(step, Op::Add, Number::constant(GLIBC_KEY_SIZE), 0);

    builder.place(scan);
    builder.load_into(value, key, 8);
    builder.jump_if(Op::JumpIfEqual, value, 0, next);
    builder.jump_if(Op::JumpIfUnknown, value, 0, done);
    body(builder, thread, value);
    builder.place(next);
    builder.set(key, Op::Add, key, step);
    builder.jump_if(Op::JumpIfBelow, key, last, scan);
    builder.place(done);
}
