//! Fetching the arguments that a printf format asks for.
//!
//! The program reads the format itself, so that it never follows a number that is no string. Under
//! the value's tag come the words and the strings, and under the next the format and the floats.

use super::values::Fetcher;
use super::{Builder, Label, Number, Op};
use crate::model::{Operand, Piece};

/// No more of a format is read.
const LONGEST_FORMAT: usize = 1024;
/// How many arguments that are not floats are fetched.
pub const MOST_WORDS: usize = 10;
const FLOAT_REGISTERS: usize = 8;
/// The conversions that take a word.
const OF_WORDS: &[u8] = b"sduxciopXnCS";

impl Fetcher {
    pub(super) fn fetch_formatted(
        &mut self,
        format: Number,
        words: &[Piece],
        tag: u16,
        limit: usize,
    ) {
        self.builder.tag = tag + 1;
        self.builder.string(format, LONGEST_FORMAT);
        self.builder.tag = tag;
        for register in 0..FLOAT_REGISTERS {
            self.scoped(|fetcher| {
                let float = fetcher.evaluate(&Operand::Vector(2 * register));
                fetcher.builder.value(float, tag + 1);
            });
        }
        let [next, is_inside, letter] = [(); 3].map(|()| self.builder.variable());
        let done = self.builder.label();
        self.builder.set(next, Op::Add, format, 0);
        self.builder.set(is_inside, Op::Add, Number::ZERO, 0);
        for word in words {
            self.builder.for_at_most(LONGEST_FORMAT.into(), LONGEST_FORMAT, |builder, _, found| {
                read_letter(builder, [next, is_inside, letter], found, done)
            });
            self.builder.jump_if(Op::JumpIfEqual, letter, 0, done);
            self.scoped(|fetcher| {
                let (value, end) = (fetcher.evaluate(&word.operand), fetcher.builder.label());
                fetcher.builder.value(value, tag);
                fetcher.builder.jump_if(Op::JumpIfDifferent, letter, usize::from(b's'), end);
                fetcher.builder.string(value, limit);
                fetcher.builder.place(end);
            });
        }
        self.builder.place(done);
    }
}

/// Jumps to `found` for a letter that takes a word, and else leaves `letter` zero.
fn read_letter(
    builder: &mut Builder,
    [next, is_inside, letter]: [Number; 3],
    found: Label,
    done: Label,
) {
    let [inside, passed] = [(); 2].map(|()| builder.label());
    let jump_for = |builder: &mut Builder, letters: &[u8], to| {
        letters
            .iter()
            .for_each(|&one| builder.jump_if(Op::JumpIfEqual, letter, usize::from(one), to));
    };
    builder.load_into(letter, next, 1);
    builder.set(next, Op::Add, next, 1);
    builder.jump_if(Op::JumpIfUnknown, letter, 0, done);
    jump_for(builder, b"\0", done);
    builder.jump_if(Op::JumpIfEqual, is_inside, 1, inside);
    builder.jump_if(Op::JumpIfDifferent, letter, usize::from(b'%'), passed);
    builder.set(is_inside, Op::Add, Number::ZERO, 1);
    builder.jump(passed);

    builder.place(inside);
    jump_for(builder, b"*", found);
    // After a numbered argument or a long double, the order of the words is another.
    jump_for(builder, b"$L", done);
    jump_for(builder, b"lzhjtq", passed);
    let ends = builder.label();
    jump_for(builder, b"%", ends);
    builder.jump_if(Op::JumpIfBelow, letter, usize::from(b'A'), passed);
    builder.place(ends);
    builder.set(is_inside, Op::Add, Number::ZERO, 0);
    jump_for(builder, OF_WORDS, found);
    builder.place(passed);
    builder.set(letter, Op::Add, Number::ZERO, 0);
}
