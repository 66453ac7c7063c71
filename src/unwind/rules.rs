//! One row of call frame information, and the step to the caller that it describes.

use gimli::{CfaRule, EndianSlice, EvaluationResult, Expression, RegisterRule, UnwindExpression};

use super::StackMemory;
use crate::arch::{self, REGISTER_COUNT, Registers};
use crate::binary::Row;
use crate::model::{Abi, StackEnd};

/// An expression can loop.
const MOST_OPERATIONS: u32 = 1000;

pub struct Rules {
    /// The canonical frame address: the stack pointer just before the call.
    frame: Location,
    registers: Vec<(usize, Rule)>,
    return_column: usize,
    encoding: gimli::Encoding,
    /// The caller was interrupted, so its address is not a return address.
    pub is_signal_frame: bool,
}

enum Location {
    Register(usize, i64),
    Frame(i64),
    Expression(Box<[u8]>),
    Constant(u64),
}

enum Rule {
    Undefined,
    StoredAt(Location),
    Is(Location),
}

impl Rules {
    pub fn new(row: &Row<'_>) -> Option<Self> {
        let expression = |found: &UnwindExpression<usize>| {
            let bytes = row.section.get(found.offset..)?.get(..found.length)?;
            Some(Location::Expression(bytes.into()))
        };
        let frame = match row.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Location::Register(register.0.into(), *offset)
            }
            CfaRule::Expression(found) => expression(found)?,
        };
        let mut registers = Vec::new();
        for (register, rule) in
            row.rules.registers().filter(|(register, _)| usize::from(register.0) < REGISTER_COUNT)
        {
            let number = usize::from(register.0);
            registers.push((
                number,
                match rule {
                    RegisterRule::SameValue => Rule::Is(Location::Register(number, 0)),
                    RegisterRule::Offset(offset) => Rule::StoredAt(Location::Frame(*offset)),
                    RegisterRule::ValOffset(offset) => Rule::Is(Location::Frame(*offset)),
                    RegisterRule::Register(other) => {
                        Rule::Is(Location::Register(other.0.into(), 0))
                    }
                    RegisterRule::Expression(found) => Rule::StoredAt(expression(found)?),
                    RegisterRule::ValExpression(found) => Rule::Is(expression(found)?),
                    RegisterRule::Constant(value) => Rule::Is(Location::Constant(*value)),
                    RegisterRule::Undefined | RegisterRule::Architectural => Rule::Undefined,
                },
            ));
        }
        Some(Self {
            frame,
            registers,
            return_column: row.cie.return_address_register().0.into(),
            encoding: row.cie.encoding(),
            is_signal_frame: row.cie.is_signal_trampoline(),
        })
    }

    fn made(frame: Location, registers: Vec<(usize, Rule)>, return_column: usize) -> Self {
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        Self { frame, registers, return_column, encoding, is_signal_frame: false }
    }

    /// For a signal trampoline, whose interrupted registers are at these offsets on the stack.
    pub fn of_signal_frame(offsets: [i64; REGISTER_COUNT]) -> Self {
        let stored = |offset| Rule::StoredAt(Location::Frame(offset));
        let (roles, registers) = (arch::roles(Abi::Native), offsets.map(stored).into_iter());
        let frame = Location::Register(roles.stack_pointer, 0);
        let rules = Self::made(frame, registers.enumerate().collect(), roles.program_counter);
        Self { is_signal_frame: true, ..rules }
    }

    /// From a register and its distance to the frame's address, and from there to each register
    /// that has changed. None if the return address is among those that are lost.
    pub(super) fn inferred(
        (base, distance): (usize, i64),
        changed: impl Iterator<Item = (usize, Option<i64>)>,
    ) -> Option<Self> {
        let roles = arch::roles(Abi::Native);
        let pushed = roles.link.is_none().then_some((roles.program_counter, Some(-8)));
        let rule = |offset: Option<i64>| {
            offset.map_or(Rule::Undefined, |it| Rule::StoredAt(Location::Frame(it)))
        };
        let registers =
            changed.chain(pushed).map(|(number, offset)| (number, rule(offset))).collect();
        let return_column = roles.link.unwrap_or(roles.program_counter);
        Some(Self::made(Location::Register(base, distance), registers, return_column))
            .filter(|rules| !rules.is_outermost())
    }

    /// How far from the frame's address a register is saved.
    fn saved_at(&self, register: usize) -> Option<i64> {
        self.registers.iter().find_map(|(number, rule)| match rule {
            Rule::StoredAt(Location::Frame(offset)) if *number == register => Some(*offset),
            _ => None,
        })
    }

    /// Where the frame record is, in code that has a link register and so puts it anywhere.
    fn record_at(&self, abi: Abi) -> Option<i64> {
        let roles = arch::roles(abi);
        let (record, link) = (self.saved_at(roles.frame_pointer)?, self.saved_at(roles.link?)?);
        (link == record.wrapping_add(8) && !self.is_signal_frame).then_some(record)
    }

    /// The start of a thread says so by having no return address.
    #[inline]
    pub fn is_outermost(&self) -> bool {
        self.registers
            .iter()
            .any(|(number, rule)| *number == self.return_column && matches!(rule, Rule::Undefined))
    }

    /// Whether the frame pointer points into this frame, at its caller's saved one.
    pub fn keeps_frame_pointer(&self, abi: Abi) -> bool {
        let frame_pointer = arch::roles(abi).frame_pointer;
        self.record_at(abi).is_some()
            || matches!(self.frame, Location::Register(number, offset) if number == frame_pointer && offset == 2 * abi.word_size() as i64)
    }

    pub fn needs_frame_pointer(&self, abi: Abi) -> bool {
        matches!(self.frame, Location::Register(number, _) if number == arch::roles(abi).frame_pointer)
    }

    /// Whether the stack is as it is at a function's first instruction.
    pub fn has_no_frame(&self, abi: Abi) -> bool {
        let stack_pointer = arch::roles(abi).stack_pointer;
        matches!(self.frame, Location::Register(number, offset) if number == stack_pointer && offset == arch::pushed_by_call(abi) as i64)
    }

    pub fn caller(
        &self,
        callee: &Registers,
        stack: &impl StackMemory,
    ) -> Result<Registers, StackEnd> {
        if self.is_outermost() {
            return Err(StackEnd::Complete);
        }
        let roles = arch::roles(callee.abi);
        let frame = if callee.is_stack_pointer_vague {
            let record = callee.frame_pointer().zip(self.record_at(callee.abi));
            record
                .map(|(address, offset)| address.wrapping_sub(offset as u64))
                .ok_or(StackEnd::NoUnwindInfo)?
        } else {
            self.evaluate(&self.frame, None, callee, stack)?
        };
        let mut caller = callee.preserved();
        caller.set(roles.stack_pointer, Some(frame));
        // Without a rule, it is still in the link register.
        let mut return_address =
            roles.link.and_then(|link| callee.get(link)).ok_or(StackEnd::NoUnwindInfo);
        for (number, rule) in &self.registers {
            let value = match rule {
                Rule::Undefined => Err(StackEnd::NoUnwindInfo),
                Rule::Is(location) => self.evaluate(location, Some(frame), callee, stack),
                Rule::StoredAt(location) => {
                    match self.evaluate(location, Some(frame), callee, stack) {
                        // gcc leaves a register's rule in force after the epilogue has popped it.
                        Ok(address)
                            if *number != self.return_column
                                && Some(address) < callee.stack_pointer()
                                && !self.is_signal_frame =>
                        {
                            callee.get(*number).ok_or(StackEnd::NoUnwindInfo)
                        }
                        address => {
                            address.and_then(|address| stack.read(address, callee.abi.word_size()))
                        }
                    }
                }
            };
            caller.set(*number, value.ok());
            if *number == self.return_column {
                return_address = value;
            }
        }
        caller.set(roles.program_counter, Some(return_address?));
        Ok(caller)
    }

    #[inline]
    fn evaluate(
        &self,
        location: &Location,
        frame: Option<u64>,
        registers: &Registers,
        stack: &impl StackMemory,
    ) -> Result<u64, StackEnd> {
        let (base, offset) = match location {
            Location::Register(number, offset) => (registers.get(*number), *offset),
            Location::Frame(offset) => (frame, *offset),
            Location::Constant(value) => return Ok(*value),
            Location::Expression(bytes) => return self.run(bytes, frame, registers, stack),
        };
        Ok(base.ok_or(StackEnd::NoUnwindInfo)?.wrapping_add_signed(offset))
    }

    #[cold]
    fn run(
        &self,
        expression: &[u8],
        frame: Option<u64>,
        registers: &Registers,
        stack: &impl StackMemory,
    ) -> Result<u64, StackEnd> {
        const FAILED: StackEnd = StackEnd::NoUnwindInfo;
        let mut evaluation =
            Expression(EndianSlice::new(expression, gimli::LittleEndian)).evaluation(self.encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(frame) = frame {
            evaluation.set_initial_value(frame);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.map_err(|_| FAILED)? {
                EvaluationResult::Complete => {
                    return evaluation
                        .value_result()
                        .and_then(|value| value.to_u64(u64::MAX).ok())
                        .ok_or(FAILED);
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = registers.get(register.0.into()).ok_or(FAILED)?;
                    evaluation.resume_with_register(gimli::Value::Generic(value))
                }
                EvaluationResult::RequiresMemory { address, size, .. } => evaluation
                    .resume_with_memory(gimli::Value::Generic(stack.read(address, size.into())?)),
                _ => return Err(FAILED),
            };
        }
    }
}
