//! Copying the ioctl arguments that have decoders of their own.

use super::arguments::Copier;
use super::{Builder, Moment, Number, Op};
use crate::abi::ioctl::{Argument, Request};
use crate::abi::{Direction, Type};

const REQUEST: Number = Number::input(1);
const MAPPER_HEADER: usize = 312;
const LARGEST_MAPPER_TABLE: usize = 16 << 10;

impl Copier {
    pub(super) fn ioctl(&self, builder: &mut Builder, address: Number, argument: Argument) {
        let (is_given, is_filled) = (self.is_due(Direction::In), self.is_due(Direction::Out));
        let (word, limit) = (self.abi.word_size(), self.limit);
        let is_due = |is_output: bool| if is_output { is_filled } else { is_given };
        let mut fixed = |size: usize| builder.bytes(address, size, size);
        match argument {
            Argument::Staged(stages) => {
                self.copy(builder, address, &Type::Pointer(Direction::In, &stages.given));
                if !is_given || stages.direction == Direction::Left {
                    self.copy(builder, address, &Type::Pointer(stages.direction, &stages.answer));
                }
            }
            _ if self.moment == Moment::Failure && !self.copying.is_unabridged => {}
            Argument::Sized => self.sized(builder, address),
            _ if self.moment == Moment::Failure => {}
            Argument::Bare(kind, direction) => {
                self.copy(builder, address, &Type::Pointer(direction, kind))
            }
            Argument::Blank(kind) => {
                self.copy(builder, address, &Type::Pointer(Direction::InOut, kind))
            }
            Argument::Termios(is_output, size) if is_due(is_output) => fixed(size),
            Argument::KvmRegisters(is_output) if is_due(is_output) => fixed(18 * 8),
            Argument::Uuid if is_filled => fixed(17),
            Argument::Interface(is_output, _) if is_given || is_output => fixed(24 + 2 * word),
            Argument::InterfaceList => {
                fixed(2 * word);
                if is_filled {
                    let (size, list) =
                        (builder.load(address, 4), builder.load(address.plus(word as u64), word));
                    builder.bytes(list, size, limit * (24 + 2 * word));
                }
            }
            Argument::Entropy if is_given => {
                fixed(8);
                let size = builder.load(address.plus(4), 4);
                builder.bytes(address.plus(8), size, limit);
            }
            Argument::Mapper => {
                fixed(MAPPER_HEADER);
                if self.copying.is_unabridged {
                    let size = builder.load(address.plus(12), 4);
                    builder.bytes(address, size, LARGEST_MAPPER_TABLE);
                }
            }
            _ => {}
        }
    }

    /// An abridged line shows only the bytes of an input device or a namespace.
    fn sized(&self, builder: &mut Builder, address: Number) {
        let (field, end) = (builder.variable(), builder.label());
        if !self.copying.is_unabridged {
            builder.set(field, Op::And, REQUEST, 0xff00);
            let (family, is_shown) = (|it: u8| usize::from(it) << 8, builder.label());
            builder.jump_if(Op::JumpIfEqual, field, family(Request::NAMESPACE_FAMILY), is_shown);
            builder.jump_if(Op::JumpIfDifferent, field, family(Request::INPUT_FAMILY), end);
            builder.place(is_shown);
        }
        builder.set(field, Op::And, REQUEST, usize::from(Request::BOTH_WAYS) << 30);
        if self.is_due(Direction::In) {
            builder.jump_if(Op::JumpIfEqual, field, usize::from(Request::READS) << 30, end);
        } else {
            builder.jump_if(Op::JumpIfBelow, field, usize::from(Request::READS) << 30, end);
        }
        builder.set(field, Op::ShiftRight, REQUEST, Request::SIZE_SHIFT);
        builder.set(field, Op::And, field, Request::LARGEST);
        builder.bytes(address, field, Request::LARGEST);
        builder.place(end);
    }
}
