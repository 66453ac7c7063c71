//! Writing a program without counting variables or jumps.

use bytemuck::Zeroable;

use super::{INPUTS, Instruction, Op, PROBED_ADDRESS, Program, ZERO};
use crate::model::{Operand, SlotKind};

/// An operand: a variable plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    variable: u8,
    added: u64,
}

impl Number {
    pub const ZERO: Self = Self::constant(0);

    /// An input that no event has.
    pub const UNKNOWN: Self = Self::input(PROBED_ADDRESS as usize - 1);

    pub const fn constant(value: u64) -> Self {
        Self { variable: ZERO, added: value }
    }

    pub const fn input(index: usize) -> Self {
        Self { variable: index as u8, added: 0 }
    }

    pub fn plus(self, added: u64) -> Self {
        Self { added: self.added.wrapping_add(added), ..self }
    }

    /// The address of what lies so far into the object that it points to.
    pub fn at(self, offset: usize) -> Self {
        self.plus(offset as u64)
    }

    pub fn as_operand(self) -> Operand {
        Operand::Fetched(self.variable).plus(self.added as i64)
    }

    fn as_constant(self) -> Option<u64> {
        (self.variable == ZERO).then_some(self.added)
    }
}

impl From<usize> for Number {
    fn from(value: usize) -> Self {
        Self::constant(value as u64)
    }
}

#[derive(Clone, Copy)]
pub struct Label(usize);

pub struct Builder {
    instructions: Vec<Instruction>,
    /// Where each label stands.
    labels: Vec<usize>,
    jumps: Vec<(usize, Label)>,
    next_variable: u8,
    /// The kind and the tag of the slots that `bytes` and `string` add.
    pub kind: SlotKind,
    pub tag: u16,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            instructions: Vec::new(),
            labels: Vec::new(),
            jumps: Vec::new(),
            next_variable: INPUTS,
            kind: SlotKind::Memory,
            tag: 0,
        }
    }
}

impl Builder {
    fn push(&mut self, op: Op, a: Number, b: Number) -> &mut Instruction {
        let at = self.instructions.len();
        self.instructions.push(Instruction {
            op: op as u8,
            to: ZERO,
            a: a.variable,
            b: b.variable,
            added_to_a: a.added,
            added_to_b: b.added,
            ..Instruction::zeroed()
        });
        &mut self.instructions[at]
    }

    /// It holds leftovers until it is set.
    pub fn variable(&mut self) -> Number {
        assert!(self.next_variable < ZERO, "a fetch program has run out of variables");
        self.next_variable += 1;
        Number { variable: self.next_variable - 1, added: 0 }
    }

    /// `latest` is the last variable that was taken.
    pub fn free_unless_used(&mut self, latest: Number, value: Number) {
        if value.variable != latest.variable {
            self.next_variable = latest.variable;
        }
    }

    pub fn free_variables(&self) -> usize {
        (ZERO - self.next_variable).into()
    }

    /// The variables that `work` takes are free again afterwards.
    pub fn scoped(&mut self, work: impl FnOnce(&mut Self)) {
        let first = self.next_variable;
        work(self);
        self.next_variable = first;
    }

    /// `to` must come from `variable`.
    pub fn set(&mut self, to: Number, op: Op, a: Number, b: impl Into<Number>) -> Number {
        self.push(op, a, b.into()).to = to.variable;
        to
    }

    pub fn compute(&mut self, op: Op, a: Number, b: impl Into<Number>) -> Number {
        let b = b.into();
        match (op, a.as_constant(), b.as_constant()) {
            (Op::Multiply, _, Some(1)) => a,
            (Op::Multiply, Some(a), Some(b)) => Number::constant(a.wrapping_mul(b)),
            _ => {
                let to = self.variable();
                self.set(to, op, a, b)
            }
        }
    }

    pub fn load_into(&mut self, to: Number, address: Number, size: usize) -> Number {
        let instruction = self.push(Op::Load, address, Number::ZERO);
        (instruction.to, instruction.size) = (to.variable, size as u8);
        to
    }

    pub fn load(&mut self, address: Number, size: usize) -> Number {
        let to = self.variable();
        self.load_into(to, address, size)
    }

    pub fn value(&mut self, value: Number, tag: u16) {
        let instruction = self.push(Op::Value, value, Number::ZERO);
        (instruction.kind, instruction.tag) = (SlotKind::Value as u8, tag);
    }

    /// Adds a slot of another kind that is only a word.
    pub fn mark(&mut self, kind: SlotKind, value: impl Into<Number>) {
        let tag = self.tag;
        let instruction = self.push(Op::Value, value.into(), Number::ZERO);
        (instruction.kind, instruction.tag) = (kind as u8, tag);
    }

    pub fn assign(&mut self, to: Number, value: impl Into<Number>) -> Number {
        self.set(to, Op::Add, value.into(), 0)
    }

    /// Runs `body` unless the jump is taken.
    pub fn unless(
        &mut self,
        op: Op,
        a: Number,
        b: impl Into<Number>,
        body: impl FnOnce(&mut Self),
    ) {
        let end = self.label();
        self.jump_if(op, a, b, end);
        self.scoped(body);
        self.place(end);
    }

    fn copy(&mut self, op: Op, address: Number, length: Number, limit: Number) {
        let (kind, tag) = (self.kind as u8, self.tag);
        let instruction = self.push(op, address, length);
        (instruction.kind, instruction.tag) = (kind, tag);
        (instruction.to, instruction.limit) =
            (limit.variable, limit.added.min(u32::MAX.into()) as u32);
    }

    pub fn bytes(&mut self, address: Number, length: impl Into<Number>, limit: impl Into<Number>) {
        self.copy(Op::Bytes, address, length.into(), limit.into());
    }

    pub fn string(&mut self, address: Number, limit: usize) {
        self.copy(Op::String, address, Number::ZERO, limit.into());
    }

    pub fn describe(&mut self, fd: Number) {
        self.describe_as(SlotKind::Descriptor, fd);
    }

    pub fn describe_as(&mut self, kind: SlotKind, fd: Number) {
        self.push(Op::Describe, fd, Number::ZERO).kind = kind as u8;
    }

    pub fn frame(&mut self, identity: [Number; 2]) {
        self.push(Op::Frame, identity[0], identity[1]);
    }

    pub fn keep(&mut self, value: Number, tag: u16) {
        self.push(Op::Keep, value, Number::ZERO).tag = tag;
    }

    pub fn recall(&mut self, tag: u16) -> Number {
        let to = self.variable();
        let instruction = self.push(Op::Recall, Number::ZERO, Number::ZERO);
        (instruction.to, instruction.tag) = (to.variable, tag);
        to
    }

    /// `first_word` must come from `variable`, and becomes the allowance.
    pub fn allowance(
        &mut self,
        connection: Number,
        is_socket: bool,
        size: Number,
        first_word: Number,
    ) {
        let tag = self.tag;
        let instruction = self.push(Op::Allowance, connection, size);
        (instruction.to, instruction.size, instruction.tag) =
            (first_word.variable, is_socket.into(), tag);
    }

    pub fn discard(&mut self) {
        self.push(Op::Discard, Number::ZERO, Number::ZERO);
    }

    /// It stands here until it is placed.
    pub fn label(&mut self) -> Label {
        self.labels.push(self.instructions.len());
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.labels[label.0] = self.instructions.len();
    }

    pub fn jump_if(&mut self, op: Op, a: Number, b: impl Into<Number>, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.push(op, a, b.into());
    }

    pub fn jump(&mut self, to: Label) {
        self.jump_if(Op::JumpIfEqual, Number::ZERO, 0, to);
    }

    /// Runs `body` for each index below `count`. It is given that, and a label past the loop.
    pub fn for_each(&mut self, count: Number, body: impl FnOnce(&mut Self, Number, Label)) {
        self.scoped(|builder| {
            let (index, end) = (builder.variable(), builder.label());
            builder.set(index, Op::Add, Number::ZERO, 0);
            builder.jump_if(Op::JumpIfUnknown, count, 0, end);
            builder.jump_if(Op::JumpIfEqual, count, 0, end);
            let start = builder.label();
            body(builder, index, end);
            builder.set(index, Op::Add, index, 1);
            builder.jump_if(Op::JumpIfBelow, index, count, start);
            builder.place(end);
        });
    }

    /// The same for a `count` of up to `most`, which the jump back notes for `Limits`.
    pub fn for_at_most(
        &mut self,
        count: Number,
        most: usize,
        body: impl FnOnce(&mut Self, Number, Label),
    ) {
        self.for_each(count, body);
        if let Some(jump) = self.instructions.last_mut() {
            jump.limit = most.max(1) as u32;
        }
    }

    /// The address of an array's item.
    pub fn item(&mut self, array: Number, index: Number, size: usize) -> Number {
        let item = self.variable();
        self.set(item, Op::Multiply, index, size);
        self.set(item, Op::Add, item, array)
    }

    pub fn finish(mut self) -> Program {
        self.push(Op::End, Number::ZERO, Number::ZERO);
        for (at, label) in self.jumps {
            self.instructions[at].jump = self.labels[label.0] as i32 - at as i32 - 1;
        }
        self.instructions.shrink_to_fit();
        Program(self.instructions)
    }
}
