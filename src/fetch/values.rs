//! From where a probe's values are to the instructions that fetch them.
//!
//! A value has a slot of the kind `Value`, or one for each of its pieces. Whatever it points to and
//! is shown is in slots of the kind `Memory` with the same tag.

use std::rc::Rc;

use super::pointees::Allowance;
use super::{Builder, MOST_BYTES, Number, Op, PROBED_ADDRESS, Span, Type};
use crate::arch;
use crate::model::{Arithmetic, FileAddress, Home, Operand, Piece, Reason};

/// The tags of the values that rtrace fetches for itself. A call's place on its stack:
pub const POSITION: u16 = 0;
pub const RETURN_ADDRESS: u16 = 1;
pub const GOROUTINE: u16 = 2;
pub const RESULT: u16 = 3;
/// Its presence says that a return was asked for, and that this place has none to show.
pub const NO_RETURN: u16 = 4;
/// The tags of a probe's arguments count from here, in twos: the second is for a buffer's length.
pub const FIRST_ARGUMENT: u16 = 8;
/// No more pieces of a value are kept from an entry for its return.
const MOST_KEPT_PIECES: usize = 8;

/// A value to fetch, and where it is.
#[derive(Clone, Debug)]
pub struct Argument {
    pub name: String,
    /// For a string, a buffer or an indirect value, the pointer to it.
    pub operand: Operand,
    /// In place of that, for a scattered value.
    pub pieces: Vec<Piece>,
    pub kind: Type,
    /// Set for a buffer.
    pub length: Option<Length>,
    /// Whether it is read at a return only where the result is not negative.
    pub needs_success: bool,
}

#[derive(Clone, Debug)]
pub enum Length {
    Given(Operand, Type),
    /// What the function returns, times this.
    Result(Operand),
    /// What the function has left behind this pointer, if its result is above zero.
    Stored(Operand, Type),
}

impl Argument {
    pub fn new(name: String, operand: Operand, kind: Type) -> Self {
        Self { name, operand, pieces: Vec::new(), kind, length: None, needs_success: false }
    }

    pub fn unknown(name: String, reason: Reason) -> Self {
        Self::new(name, Operand::Unknown, Type::Unknown(reason))
    }

    pub fn at(name: String, home: Home, kind: Type) -> Self {
        let word = if kind.is_word() { home.read(0, kind.size()) } else { Operand::Unknown };
        let scattered = |pieces: Vec<Piece>, name, kind| {
            let span = |piece: &Piece| Span {
                offset: piece.offset,
                size: piece.size,
                is_in_vector: piece.operand.is_in_vector(),
            };
            let kind =
                Type::Scattered { spans: pieces.iter().map(span).collect(), whole: Rc::new(kind) };
            Self { pieces, ..Self::new(name, Operand::Unknown, kind) }
        };
        match (home, kind) {
            (_, Type::Unknown(reason)) => Self::unknown(name, reason),
            (_, kind) if word != Operand::Unknown && !word.is_in_vector() => {
                Self::new(name, word, kind)
            }
            (_, kind) if kind.size() == 0 && kind != Type::Chars(0) => {
                scattered(Vec::new(), name, kind)
            }
            (Home::Nowhere(reason), _) => Self::unknown(name, reason),
            (Home::Memory(Operand::Unknown), _) => Self::unknown(name, Reason::OptimisedOut),
            (Home::Memory(address), kind) => {
                Self::new(name, address, Type::Indirect(Rc::new(kind)))
            }
            (Home::Pieces(pieces), kind) => scattered(pieces, name, kind),
        }
    }

    pub fn home(&self) -> Home {
        match (&self.kind, &self.operand) {
            (Type::Unknown(reason), _) => Home::Nowhere(*reason),
            (Type::Indirect(_), address) => Home::Memory(address.clone()),
            (Type::Scattered { .. }, _) => Home::of_pieces(self.pieces.clone()),
            (kind, operand) => Home::of_word(operand.clone(), kind.size()),
        }
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        let length = self.length.as_mut().map(|length| match length {
            Length::Given(operand, _) | Length::Result(operand) | Length::Stored(operand, _) => {
                operand
            }
        });
        let pieces = self.pieces.iter_mut().map(|piece| &mut piece.operand);
        [&mut self.operand].into_iter().chain(length).chain(pieces)
    }

    /// How many tags it takes where it is kept for a return.
    pub fn tag_count(&self) -> u16 {
        2 + self.pieces.len().min(MOST_KEPT_PIECES) as u16
    }
}

/// Adds the fetching of values to the program of one probed instruction.
pub struct Fetcher {
    pub builder: Builder,
    /// Of that instruction, in its file.
    pub(super) address: FileAddress,
}

impl Fetcher {
    pub fn new(address: FileAddress) -> Self {
        Self { builder: Builder::default(), address }
    }

    /// The variables that `work` takes are free again afterwards.
    pub fn scoped(&mut self, work: impl FnOnce(&mut Self)) {
        let address = self.address;
        self.builder.scoped(|builder| Self::within(builder, address, work));
    }

    pub(super) fn within(
        builder: &mut Builder,
        address: FileAddress,
        work: impl FnOnce(&mut Self),
    ) {
        let mut inner = Self { builder: std::mem::take(builder), address };
        work(&mut inner);
        *builder = inner.builder;
    }

    /// Takes one variable at most, however long the chain of loads is.
    pub fn evaluate(&mut self, operand: &Operand) -> Number {
        let variable = self.builder.variable();
        let value = self.evaluate_into(variable, operand);
        self.builder.free_unless_used(variable, value);
        value
    }

    /// The same in a variable that may then be changed.
    pub(super) fn variable_with(&mut self, operand: &Operand) -> Number {
        let variable = self.builder.variable();
        let value = self.evaluate_into(variable, operand);
        if value != variable {
            self.builder.assign(variable, value);
        }
        variable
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
            Operand::Vector(word) => self.builder.set(to, Op::Vector, (*word).into(), 0),
            Operand::Fetched(variable) => Number::input((*variable).into()),
            Operand::Computed(..) if self.builder.free_variables() == 0 => Number::UNKNOWN,
            Operand::Computed(operation, both) => {
                let op = match operation {
                    Arithmetic::Add => Op::Add,
                    Arithmetic::Subtract => Op::Subtract,
                    Arithmetic::Multiply => Op::Multiply,
                    Arithmetic::And => Op::And,
                    Arithmetic::ShiftRight => Op::ShiftRight,
                    Arithmetic::OnlyIf => return self.evaluate_only_if(to, &both[0], &both[1]),
                };
                let left = self.evaluate_into(to, &both[0]);
                self.scoped(|this| {
                    let right = this.evaluate(&both[1]);
                    this.builder.set(to, op, left, right);
                });
                to
            }
            Operand::Load { address, size, .. } => {
                let address = self.evaluate_into(to, address);
                self.builder.load_into(to, address, (*size).into())
            }
        }
    }

    fn evaluate_only_if(&mut self, to: Number, value: &Operand, condition: &Operand) -> Number {
        let [holds, end] = [(); 2].map(|()| self.builder.label());
        let condition = self.evaluate_into(to, condition);
        self.builder.jump_if(Op::JumpIfDifferent, condition, 0, holds);
        self.builder.set(to, Op::Add, Number::UNKNOWN, 0);
        self.builder.jump(end);
        self.builder.place(holds);
        let value = self.evaluate_into(to, value);
        self.builder.set(to, Op::Add, value, 0);
        self.builder.place(end);
        to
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

    /// `limit` is the most bytes of a string or a buffer, and the most items of a list.
    pub fn fetch(&mut self, argument: &Argument, tag: u16, limit: usize) {
        self.scoped(|fetcher| {
            let value = fetcher.evaluate(&argument.operand);
            let length = fetcher.known_at_entry(argument);
            fetcher.add_slots((value, &argument.pieces), &argument.kind, length, tag, limit);
        });
    }

    /// What its length is made from.
    fn known_at_entry(&mut self, argument: &Argument) -> Number {
        match &argument.length {
            Some(Length::Given(operand, kind)) => {
                let value = self.evaluate(operand);
                self.length(value, kind)
            }
            Some(Length::Result(operand) | Length::Stored(operand, _)) => self.evaluate(operand),
            None => Number::UNKNOWN,
        }
    }

    /// At a function's entry, keeps what `fetch_kept` needs at its return. The length has the tag
    /// after `tag`, and any pieces those after that.
    pub fn keep(&mut self, argument: &Argument, tag: u16) {
        self.keep_word(read_at_return(argument).0, tag);
        if argument.length.is_some() {
            self.scoped(|fetcher| {
                let length = fetcher.known_at_entry(argument);
                fetcher.builder.keep(length, tag + 1);
            });
        }
        for (piece, tag) in argument.pieces.iter().zip(tag + 2..tag + argument.tag_count()) {
            self.keep_word(&piece.operand, tag);
        }
    }

    pub fn keep_word(&mut self, operand: &Operand, tag: u16) {
        self.scoped(|fetcher| {
            let word = fetcher.evaluate(operand);
            fetcher.builder.keep(word, tag);
        });
    }

    /// `result` is the type that the function returns.
    pub fn fetch_kept(&mut self, argument: &Argument, result: &Type, tag: u16, limit: usize) {
        self.scoped(|fetcher| {
            let mut value = fetcher.builder.recall(tag);
            if let Some(size) = read_at_return(argument).1 {
                value = fetcher.builder.load(value, size);
            }
            let recall = |(piece, tag): (&Piece, u16)| Piece {
                operand: fetcher.builder.recall(tag).as_operand(),
                ..*piece
            };
            let pieces: Vec<_> = argument
                .pieces
                .iter()
                .zip(tag + 2..tag + argument.tag_count())
                .map(recall)
                .collect();
            let length = argument.length.as_ref().map_or(Number::UNKNOWN, |length| {
                fetcher.length_at_return(length, result, tag + 1)
            });
            let end = fetcher.builder.label();
            if argument.needs_success {
                let sign = fetcher.evaluate(&arch::RESULT.masked(result.sign_bit()));
                fetcher.builder.jump_if(Op::JumpIfDifferent, sign, 0, end);
            }
            fetcher.add_slots((value, &pieces), &argument.kind, length, tag, limit);
            fetcher.builder.place(end);
        });
    }

    fn length_at_return(&mut self, length: &Length, result: &Type, tag: u16) -> Number {
        let kept = self.builder.recall(tag);
        self.scoped(|fetcher| {
            if matches!(length, Length::Given(..)) {
                return;
            }
            let returned =
                if result.is_word() { fetcher.evaluate(&arch::RESULT) } else { Number::UNKNOWN };
            let returned = fetcher.length(returned, result);
            if let Length::Stored(_, kind) = length {
                fetcher.builder.load_into(kept, kept, kind.size());
                fetcher.builder.set(returned, Op::Smaller, returned, 1);
            }
            fetcher.builder.set(kept, Op::Multiply, kept, returned);
        });
        kept
    }

    /// A result that is behind the pointer which `keep_word` has kept under its tag.
    pub fn fetch_hidden_result(&mut self, kind: &Type, is_returned: bool, tag: u16, limit: usize) {
        self.scoped(|fetcher| {
            let (pointer, end) = (fetcher.builder.recall(tag), fetcher.builder.label());
            if is_returned {
                let returned = fetcher.evaluate(&arch::RESULT);
                fetcher.builder.jump_if(Op::JumpIfDifferent, pointer, returned, end);
            }
            fetcher.add_slots((pointer, &[]), kind, Number::UNKNOWN, tag, limit);
            fetcher.builder.place(end);
        });
    }

    fn add_slots(
        &mut self,
        (value, pieces): (Number, &[Piece]),
        kind: &Type,
        length: Number,
        tag: u16,
        limit: usize,
    ) {
        let allowance = Allowance::new(limit.min(MOST_BYTES));
        self.builder.tag = tag;
        if let Type::Scattered { whole, .. } = kind {
            for piece in pieces {
                self.scoped(|fetcher| {
                    let word = fetcher.evaluate(&piece.operand);
                    fetcher.builder.value(word, tag);
                });
            }
            return self.follow(whole, &Home::of_pieces(pieces.to_vec()), allowance);
        } else if matches!(kind, Type::Unknown(_)) {
            return;
        } else if matches!(kind, Type::Formatted) {
            return self.fetch_formatted(value, pieces, tag, allowance.limit);
        }
        self.builder.value(value, tag);
        let pointee = if let Type::Followed { target, .. } = kind { target } else { kind };
        match (kind, pointee) {
            (_, Type::Buffer { .. }) => {
                // Without this, a length that is unknown would look like an empty buffer.
                self.builder.value(length, tag + 1);
                self.builder.bytes(value, length, allowance.limit);
            }
            // A socket address is as long as the call says.
            (_, Type::OfCall { size, .. }) if length != Number::UNKNOWN => {
                self.builder.bytes(value, length, *size)
            }
            (Type::Text(_), _) => self.builder.string(value, allowance.limit),
            (Type::Function { size, is_closure: true }, _) => {
                self.builder.bytes(value, *size, *size)
            }
            (Type::Indirect(whole) | Type::Followed { target: whole, .. }, _) => {
                self.copy_object(whole, value, allowance)
            }
            _ => {}
        }
    }
}

/// What is taken at the entry, and the size of any load through that at the return.
fn read_at_return(argument: &Argument) -> (&Operand, Option<usize>) {
    match (&argument.operand, &argument.kind) {
        (pointer, Type::Text(_) | Type::Buffer { .. } | Type::Indirect(_)) => (pointer, None),
        // The callee may reuse a parameter's place on the stack.
        (operand @ Operand::Load { address, .. }, _)
            if *address.split().0 == arch::STACK_POINTER =>
        {
            (operand, None)
        }
        (Operand::Load { address, size, .. }, _) => (address, Some((*size).into())),
        (value, _) => (value, None),
    }
}
