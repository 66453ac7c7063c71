//! From where a probe's values are to the instructions that fetch them.
//!
//! A value has a slot of the kind `Value`. If it points to bytes that are shown, those are in a
//! slot of the kind `Memory` with the same tag.

use super::{Builder, MOST_BYTES, Number, Op, PROBED_ADDRESS, Type};
use crate::arch;
use crate::model::{FileAddress, Operand};

/// The tags of the values that rtrace fetches for itself. A call's place on its stack:
pub const POSITION: u16 = 0;
pub const RETURN_ADDRESS: u16 = 1;
pub const GOROUTINE: u16 = 2;
pub const RESULT: u16 = 3;
/// The tags of a probe's arguments count from here, in twos: the second is for a buffer's length.
pub const FIRST_ARGUMENT: u16 = 8;

/// A value to fetch, and where it is.
#[derive(Clone, Debug)]
pub struct Argument {
    pub name: String,
    /// For a string or a buffer, the pointer to it.
    pub operand: Operand,
    pub kind: Type,
    /// Set for a buffer.
    pub length: Option<Length>,
}

#[derive(Clone, Debug)]
pub enum Length {
    Given(Operand, Type),
    /// What the function returns.
    Result,
}

impl Argument {
    pub fn new(name: String, operand: Operand, kind: Type) -> Self {
        Self { name, operand, kind, length: None }
    }
}

/// Adds the fetching of values to the program of one probed instruction.
pub struct Fetcher {
    pub builder: Builder,
    /// Of that instruction, in its file.
    address: FileAddress,
}

impl Fetcher {
    pub fn new(address: FileAddress) -> Self {
        Self { builder: Builder::default(), address }
    }

    /// The variables that `work` takes are free again afterwards.
    pub fn scoped(&mut self, work: impl FnOnce(&mut Self)) {
        let address = self.address;
        self.builder.scoped(|builder| {
            let mut inner = Self { builder: std::mem::take(builder), address };
            work(&mut inner);
            *builder = inner.builder;
        });
    }

    /// Takes one variable, however long the chain of loads is.
    pub fn evaluate(&mut self, operand: &Operand) -> Number {
        let variable = self.builder.variable();
        self.evaluate_into(variable, operand)
    }

    fn evaluate_into(&mut self, to: Number, operand: &Operand) -> Number {
        let register = |number: usize| Number::input(arch::SAVED_AT[number]);
        match operand {
            Operand::Unknown | Operand::KernelSymbol(_, 0) => Number::UNKNOWN,
            Operand::Constant(value) | Operand::KernelSymbol(_, value) => Number::constant(*value),
            Operand::Register(number) => register(*number),
            Operand::Flags => Number::input(arch::FLAGS_SAVED_AT),
            Operand::Static(at) => {
                Number::input(PROBED_ADDRESS.into()).plus(at.0.wrapping_sub(self.address.0))
            }
            Operand::Sum(base, offset) => self.evaluate_into(to, base).plus(*offset as u64),
            Operand::Indexed(base, index, scale) => {
                let base = self.evaluate_into(to, base);
                self.builder.scoped(|builder| {
                    let offset =
                        builder.compute(Op::Multiply, register(*index), usize::from(*scale));
                    builder.set(to, Op::Add, base, offset);
                });
                to
            }
            Operand::SecondByte(whole) => {
                let whole = self.evaluate_into(to, whole);
                self.builder.set(to, Op::ShiftRight, whole, 8)
            }
            Operand::Load { address, size, .. } => {
                let address = self.evaluate_into(to, address);
                self.builder.load_into(to, address, (*size).into())
            }
        }
    }

    /// Without the leftovers above a value of this type.
    pub fn narrowed(&mut self, value: Number, kind: &Type) -> Number {
        self.builder.compute(Op::And, value, Number::constant(kind.mask()))
    }

    /// A length, where a negative one counts as none.
    fn length(&mut self, value: Number, kind: &Type) -> Number {
        let length = self.narrowed(value, kind);
        if kind.is_signed() {
            let fine = self.builder.label();
            self.builder.jump_if(Op::JumpIfBelow, length, Number::constant(kind.sign_bit()), fine);
            self.builder.set(length, Op::And, length, 0);
            self.builder.place(fine);
        }
        length
    }

    /// `limit` is the most bytes of a string or a buffer.
    pub fn fetch(&mut self, argument: &Argument, tag: u16, limit: usize) {
        self.scoped(|fetcher| {
            let value = fetcher.evaluate(&argument.operand);
            let length = fetcher.given_length(argument);
            fetcher.add_slots(value, &argument.kind, length, tag, limit);
        });
    }

    fn given_length(&mut self, argument: &Argument) -> Number {
        let Some(Length::Given(operand, kind)) = &argument.length else { return Number::UNKNOWN };
        let value = self.evaluate(operand);
        self.length(value, kind)
    }

    /// At a function's entry, keeps what `fetch_kept` needs at its return. The length has the tag
    /// after `tag`.
    pub fn keep(&mut self, argument: &Argument, tag: u16) {
        self.scoped(|fetcher| {
            let pointer = fetcher.evaluate(read_at_return(argument).0);
            fetcher.builder.keep(pointer, tag);
            if let Some(Length::Given(..)) = argument.length {
                let length = fetcher.given_length(argument);
                fetcher.builder.keep(length, tag + 1);
            }
        });
    }

    /// `result` is the type that the function returns.
    pub fn fetch_kept(&mut self, argument: &Argument, result: &Type, tag: u16, limit: usize) {
        self.scoped(|fetcher| {
            let mut value = fetcher.builder.recall(tag);
            if let Some(size) = read_at_return(argument).1 {
                value = fetcher.builder.load(value, size);
            }
            let length = match argument.length {
                Some(Length::Given(..)) => fetcher.builder.recall(tag + 1),
                Some(Length::Result) => {
                    let returned = fetcher.evaluate(&arch::RESULT);
                    fetcher.length(returned, result)
                }
                None => Number::UNKNOWN,
            };
            fetcher.add_slots(value, &argument.kind, length, tag, limit);
        });
    }

    fn add_slots(&mut self, value: Number, kind: &Type, length: Number, tag: u16, limit: usize) {
        if *kind == Type::Opaque {
            return;
        }
        self.builder.value(value, tag);
        self.builder.tag = tag;
        match kind {
            Type::Text(_) => self.builder.string(value, limit.min(MOST_BYTES)),
            Type::Buffer { .. } => {
                // Without this, a length that is unknown would look like an empty buffer.
                self.builder.value(length, tag + 1);
                self.builder.bytes(value, length, limit.min(MOST_BYTES));
            }
            _ => {}
        }
    }
}

/// What is taken at the entry, and the size of any load through that at the return.
fn read_at_return(argument: &Argument) -> (&Operand, Option<usize>) {
    match (&argument.operand, &argument.kind) {
        (pointer, Type::Text(_) | Type::Buffer { .. }) => (pointer, None),
        (Operand::Load { address, size, .. }, _) => (address, Some((*size).into())),
        (value, _) => (value, None),
    }
}
