//! How many items a system call's pointer leads to.

use super::arguments::{Copier, RESULT, UNLIMITED};
use super::{Builder, Number, Op};
use crate::abi::{self, Count};

impl Copier {
    pub fn count(&self, builder: &mut Builder, count: Count) -> Number {
        match count {
            Count::Fixed(count) => count.into(),
            Count::Field(_) | Count::Computed(_) => self.field,
            Count::Argument(at) | Count::AtMost(at, _) if self.long_arguments >> at & 1 == 1 => {
                builder.compute(Op::Smaller, Number::input(at), UNLIMITED)
            }
            Count::Capabilities => {
                let (version, end) = (builder.load(Number::input(0), 4), builder.label());
                let size = builder.compute(Op::Add, Number::ZERO, 24);
                for wide in abi::WIDE_CAPABILITIES {
                    builder.jump_if(Op::JumpIfEqual, version, wide as usize, end);
                }
                builder.set(size, Op::Add, Number::ZERO, 12);
                builder.place(end);
                size
            }
            Count::Results => builder.compute(Op::Smaller, RESULT, UNLIMITED),
            Count::Stored(at, offset) => builder.load(Number::input(at).plus(offset as u64), 4),
            Count::Pages(at) => {
                let page = abi::page_size();
                builder.compute(
                    Op::ShiftRight,
                    Number::input(at).plus(page - 1),
                    page.ilog2() as usize,
                )
            }
            Count::Nodes(at) => {
                let bits = 8 * self.word;
                builder.compute(
                    Op::ShiftRight,
                    Number::input(at).plus(bits as u64 - 2),
                    bits.ilog2() as usize,
                )
            }
            Count::Argument(at) | Count::AtMost(at, _) => {
                builder.compute(Op::And, Number::input(at), UNLIMITED)
            }
            // With MSG_TRUNC the result can exceed the buffer.
            Count::Result(at) => builder.compute(Op::Smaller, RESULT, Number::input(at)),
            Count::Pointed(at) => builder.load(Number::input(at), 4),
            Count::Bits(at) => {
                let bits = builder.compute(Op::And, Number::input(at), UNLIMITED);
                builder.set(bits, Op::Smaller, bits, abi::MOST_SELECTED);
                builder.set(bits, Op::ShiftRight, bits.plus(8 * self.word as u64 - 1), 3);
                builder.set(bits, Op::And, bits, !(self.word - 1))
            }
        }
    }
}
