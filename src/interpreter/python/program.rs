//! The fetch program that copies a thread's Python frames.
//!
//! It finds the thread's state under the interpreter's own key or variable, which stays set while the global
//! lock is released. A thread without Python frames makes it discard its slots.

use std::collections::BTreeSet;
use std::ops::Range;

use super::layout::*;
use crate::fetch::{Builder, Label, Limits, Number, Op, Program};
use crate::interpreter::thread_values::Thread;

/// For some 200 different functions, or 1700 frames of recursion.
const ROOM: usize = 96 << 10;
/// A line that lies further into its table is unknown.
const LONGEST_LINE_TABLE: usize = 32 << 10;
const LONGEST_STRING: usize = 8 << 10;
/// In a recursion through fewer functions than this, their code is copied only once.
const TURNS: usize = 5;

/// What a slot holds. Recordings store these numbers.
pub mod tag {
    /// The frames of each interpreter start with this.
    pub const BUILD: u16 = 0;
    pub const C_FRAME: u16 = 1;
    pub const FRAME: u16 = 2;
    /// This or the next follows each frame that has code.
    pub const CODE: u16 = 3;
    /// The address of code that was copied for an earlier frame.
    pub const SAME_CODE: u16 = 4;
    /// A string or a line table, from its length on.
    pub const OBJECT: u16 = 5;
    /// The address of the copy of its bytecode that a frame runs, where there are several.
    pub const BYTECODE: u16 = 6;
}

pub fn limits() -> Limits {
    Limits::new(ROOM, LONGEST_LINE_TABLE, 0)
}

pub fn program() -> Program {
    let mut builder = Builder::default();
    let [state, frame, host] = [(); 3].map(|()| builder.variable());
    let (walks, end) = (LAYOUTS.map(|_| builder.label()), builder.label());
    builder.scoped(|builder| {
        let not_found = builder.label();
        let thread = Thread::find(builder, not_found);
        let try_as_state = |builder: &mut Builder, value: Number, is_local: bool| {
            let fitting =
                LAYOUTS.iter().zip(walks).filter(|(it, _)| it.has_local_state == is_local);
            let is_not = builder.label();
            let id_fields = fitting.clone().map(|(layout, _)| layout.thread_id).collect();
            builder.scoped(|builder| require_id(builder, [thread.id, value], id_fields, is_not));
            builder.set(state, Op::Add, value, 0);
            for (layout, walk) in fitting {
                builder
                    .scoped(|builder| recognise(builder, layout, [thread.id, state, frame], walk));
            }
            builder.place(is_not);
        };
        builder.scoped(|builder| {
            thread.for_each_key(builder, |builder, value| try_as_state(builder, value, false))
        });
        builder.scoped(|builder| {
            thread.for_each_variable(builder, |builder, value| try_as_state(builder, value, true))
        });
        builder.place(not_found);
    });
    builder.discard();
    for (layout, walk) in LAYOUTS.iter().zip(walks) {
        builder.place(walk);
        builder.set(host, Op::Add, Number::ZERO, 0);
        if let Some(interpreters) = layout.interpreters {
            builder
                .scoped(|builder| enter_guest(builder, layout, interpreters, [state, frame, host]));
        }
        let start = builder.label();
        builder.value(Number::constant(layout.build()), tag::BUILD);
        if layout.entries == Entries::CFrames {
            builder.scoped(|builder| copy_c_frames(builder, layout, state));
        }
        builder.scoped(|builder| copy_frames(builder, layout, frame));
        builder.jump_if(Op::JumpIfEqual, host, 0, end);
        builder.set(state, Op::Add, host, 0);
        builder.set(host, Op::Add, Number::ZERO, 0);
        load_frame(&mut builder, layout, frame, state);
        builder.jump(start);
    }
    builder.place(end);
    builder.finish()
}

fn load_frame(builder: &mut Builder, layout: &Layout, frame: Number, state: Number) {
    builder.set(frame, Op::Add, state, 0);
    for &offset in layout.to_frame {
        builder.load_into(frame, frame.plus(offset), 8);
    }
}

/// If another interpreter has frames for this thread, `state` and `frame` become those, and `host`
/// the state that they were.
fn enter_guest(builder: &mut Builder, layout: &Layout, at: Interpreters, variables: [Number; 3]) {
    const MOST_INTERPRETERS: u64 = 16;
    const MOST_THREADS: u64 = 64;
    let ([state, frame, host], done) = (variables, builder.label());
    let own = builder.load(state.plus(INTERPRETER), 8);
    let other = builder.load(own.plus(at.runtime), 8);
    builder.load_into(other, other.plus(at.newest), 8);
    builder.for_each(Number::constant(MOST_INTERPRETERS), |builder, _, _| {
        let next_interpreter = builder.label();
        builder.jump_if(Op::JumpIfUnknown, other, 0, done);
        builder.jump_if(Op::JumpIfEqual, other, 0, done);
        builder.jump_if(Op::JumpIfEqual, other, own, next_interpreter);
        let [thread, guest] = [state.plus(layout.thread_id), other.plus(at.first_thread)]
            .map(|at| builder.load(at, 8));
        builder.for_each(Number::constant(MOST_THREADS), |builder, _, _| {
            let (found, next_thread) =
                (builder.load(guest.plus(layout.thread_id), 8), builder.label());
            builder.jump_if(Op::JumpIfUnknown, found, 0, next_interpreter);
            builder.jump_if(Op::JumpIfDifferent, found, thread, next_thread);
            load_frame(builder, layout, found, guest);
            builder.jump_if(Op::JumpIfUnknown, found, 0, next_thread);
            builder.jump_if(Op::JumpIfEqual, found, 0, next_thread);
            for (variable, value) in [(host, state), (state, guest), (frame, found)] {
                builder.set(variable, Op::Add, value, 0);
            }
            builder.jump(done);
            builder.place(next_thread);
            builder.load_into(guest, guest.plus(NEXT_THREAD), 8);
        });
        builder.place(next_interpreter);
        builder.load_into(other, other.plus(NEXT_INTERPRETER), 8);
    });
    builder.place(done);
}

/// Jumps to `is_not` unless `value` leads to the thread's id in one of the `fields`. Every program pays
/// for this, with each value that its thread has stored, and a read that fails takes a page fault.
fn require_id(
    builder: &mut Builder,
    [thread, value]: [Number; 2],
    fields: BTreeSet<u64>,
    is_not: Label,
) {
    let (word, has_it) = (builder.compute(Op::And, value, 7), builder.label());
    builder.jump_if(Op::JumpIfDifferent, word, 0, is_not);
    for field in fields {
        builder.load_into(word, value.plus(field), 8);
        builder.jump_if(Op::JumpIfEqual, word, thread, has_it);
        builder.jump_if(Op::JumpIfUnknown, word, 0, is_not);
    }
    builder.jump(is_not);
    builder.place(has_it);
}

/// Jumps to `walk`, with `frame` set, if `state` is the thread's own in this version.
fn recognise(builder: &mut Builder, layout: &Layout, variables: [Number; 3], walk: Label) {
    /// More shims than this do not follow each other.
    const MOST_SHIMS: u64 = 4;
    let ([thread, state, frame], is_not) = (variables, builder.label());
    let object = builder.load(state.plus(layout.thread_id), 8);
    builder.jump_if(Op::JumpIfDifferent, object, thread, is_not);
    builder.jump_if(Op::JumpIfUnknown, object, 0, is_not);
    load_frame(builder, layout, frame, state);
    builder.set(object, Op::Add, frame, 0);
    if layout.entries == Entries::Shims {
        builder.for_each(Number::constant(MOST_SHIMS), |builder, _, has_code| {
            let owner = builder.load(object.plus(layout.state), 1);
            builder.jump_if(Op::JumpIfBelow, owner, usize::from(OWNED_BY_C), has_code);
            builder.load_into(object, object.plus(layout.previous), 8);
        });
    }
    if layout.entries != Entries::EachFrame {
        load_code(builder, layout, object, object);
    }
    builder.load_into(object, object.plus(layout.header + OBJECT_TYPE), 8);
    builder.load_into(object, object.plus(layout.header + TYPE_SIZE), 8);
    builder.jump_if(Op::JumpIfEqual, object, Number::constant(layout.type_size), walk);
    builder.place(is_not);
}

fn load_code(builder: &mut Builder, layout: &Layout, code: Number, frame: Number) {
    builder.load_into(code, frame.plus(layout.code), 8);
    if layout.entries == Entries::Shims {
        builder.set(code, Op::And, code, Number::constant(!REFERENCE_FLAGS));
    }
}

fn copy_fields(builder: &mut Builder, object: Number, fields: Range<u64>, tag: u16) {
    let size = Number::constant(fields.end - fields.start);
    builder.tag = tag;
    builder.bytes(object.plus(fields.start), size, size);
}

fn copy_c_frames(builder: &mut Builder, layout: &Layout, state: Number) {
    let c_frame = builder.load(state.plus(layout.to_frame[0]), 8);
    let again = builder.label();
    copy_fields(builder, c_frame, C_FRAME_LINKS..C_FRAME_LINKS + 16, tag::C_FRAME);
    builder.load_into(c_frame, c_frame.plus(C_FRAME_LINKS + 8), 8);
    builder.jump_if(Op::JumpIfDifferent, c_frame, 0, again);
}

/// Each turn adds a slot, so even a chain that loops ends with the room.
fn copy_frames(builder: &mut Builder, layout: &Layout, frame: Number) {
    let (last_file, codes) = (builder.variable(), [(); TURNS].map(|()| builder.variable()));
    for variable in codes.into_iter().chain([last_file]) {
        builder.set(variable, Op::Add, Number::ZERO, 0);
    }
    let (turns, end) = ([(); TURNS].map(|()| builder.label()), builder.label());
    let move_on = |builder: &mut Builder, next: Label| {
        builder.jump_if(Op::JumpIfDifferent, frame, 0, next);
        builder.jump(end);
    };
    // Each turn has a variable of its own for the code, so the others hold the recent ones.
    for (index, code) in codes.into_iter().enumerate() {
        let [is_recent, stays] = [(); 2].map(|()| builder.label());
        builder.place(turns[index]);
        builder.scoped(|builder| {
            load_code(builder, layout, code, frame);
            copy_fields(builder, frame, layout.frame_fields(), tag::FRAME);
            let has_shims = layout.entries == Entries::Shims;
            let owner = has_shims.then(|| builder.load(frame.plus(layout.state), 1));
            let copy_index = layout.copies.map(|[index, _]| builder.load(frame.plus(index), 4));
            builder.load_into(frame, frame.plus(layout.previous), 8);
            if let Some(owner) = owner {
                builder.jump_if(Op::JumpIfNotBelow, owner, usize::from(OWNED_BY_C), stays);
            }
            if let Some((index, [_, array])) = copy_index.zip(layout.copies) {
                let place = builder.load(code.plus(array), 8);
                builder.set(index, Op::Multiply, index, 8);
                // The array starts with its length.
                builder.set(place, Op::Add, place.plus(8), index);
                builder.load_into(place, place, 8);
                builder.value(place, tag::BYTECODE);
            }
        });
        for recent in codes.into_iter().filter(|other| *other != code) {
            builder.jump_if(Op::JumpIfEqual, code, recent, is_recent);
        }
        builder.scoped(|builder| copy_code(builder, layout, code, last_file));
        move_on(builder, turns[(index + 1) % TURNS]);

        builder.place(is_recent);
        builder.value(code, tag::SAME_CODE);
        builder.place(stays);
        move_on(builder, turns[index]);
    }
    builder.place(end);
}

fn copy_code(builder: &mut Builder, layout: &Layout, code: Number, last_file: Number) {
    copy_fields(builder, code, layout.code_fields(), tag::CODE);
    let [file, name, table] =
        [layout.file, layout.name, layout.line_table].map(|at| builder.load(code.plus(at), 8));
    let has_file = builder.label();
    builder.tag = tag::OBJECT;
    builder.jump_if(Op::JumpIfEqual, file, last_file, has_file);
    builder.set(last_file, Op::Add, file, 0);
    builder.scoped(|builder| copy_string(builder, layout, file));
    builder.place(has_file);
    builder.scoped(|builder| copy_string(builder, layout, name));
    let length = builder.load(table.plus(layout.header + LENGTH), 8);
    builder.bytes(
        table.plus(layout.header + LENGTH),
        length.plus(BYTES_DATA - LENGTH),
        LONGEST_LINE_TABLE,
    );
}

/// No byte past its end is read, since the next page may never have been touched.
fn copy_string(builder: &mut Builder, layout: &Layout, string: Number) {
    let [ascii_start, wide_start] = layout.characters;
    let size = builder.load(string.plus(layout.header + LENGTH), 8);
    let (state, is_sized) =
        (builder.load(string.plus(layout.header + STRING_STATE), 2), builder.label());
    if layout.string_shift > 0 {
        builder.set(state, Op::ShiftRight, state, layout.string_shift as usize);
    }
    let is_ascii = builder.compute(Op::And, state, Number::constant(ASCII));
    builder.jump_if(Op::JumpIfDifferent, is_ascii, 0, is_sized);
    // Three bits give the size of a character.
    builder.set(state, Op::ShiftRight, state, 2);
    builder.set(state, Op::And, state, 7);
    builder.set(size, Op::Multiply, size, state);
    builder.set(size, Op::Add, size.plus(wide_start - ascii_start), 0);
    builder.place(is_sized);
    builder.bytes(
        string.plus(layout.header + LENGTH),
        size.plus(ascii_start - layout.header - LENGTH),
        LONGEST_STRING,
    );
}
