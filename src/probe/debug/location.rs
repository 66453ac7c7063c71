//! From DWARF's location expressions to operands (DWARF 5, section 2.6).

use gimli::{AttributeValue, Expression, Operation};

use crate::arch;
use crate::binary::{Binary, Die, Reader};
use crate::model::{FileAddress, Operand, little_endian};

#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    Value(Operand),
    /// At this address.
    Memory(Operand),
}

pub const NOWHERE: Home = Home::Value(Operand::Unknown);

impl Home {
    pub fn read(&self, size: usize) -> Operand {
        match self.clone() {
            Self::Value(operand) => operand,
            Self::Memory(address) => address.load(size),
        }
    }
}

/// One instruction of one function.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    pub binary: &'a Binary,
    pub function: Die<'a>,
    pub address: FileAddress,
}

impl Position<'_> {
    pub fn home_of(&self, variable: Die) -> Home {
        let constant = || match variable.attribute(gimli::DW_AT_const_value)? {
            AttributeValue::Sdata(value) => Some(value as u64),
            value => value.udata_value(),
        };
        let located =
            || self.translate(variable, self.expression(variable, gimli::DW_AT_location)?, true);
        located().or_else(|| Some(Home::Value(Operand::Constant(constant()?)))).unwrap_or(NOWHERE)
    }

    /// The expression in force here.
    fn expression<'a>(&self, die: Die<'a>, name: gimli::DwAt) -> Option<Expression<Reader<'a>>> {
        let value = die.own(name)?;
        value.exprloc_value().or_else(|| {
            let mut entries = die.unit_ref().attr_locations(value).ok()??;
            let mut entries = std::iter::from_fn(|| entries.next().ok()?);
            entries
                .find(|entry| (entry.range.begin..entry.range.end).contains(&self.address.0))
                .map(|entry| entry.data)
        })
    }

    fn frame_base(&self) -> Option<Operand> {
        match self.translate(
            self.function,
            self.expression(self.function, gimli::DW_AT_frame_base)?,
            false,
        )? {
            Home::Value(base) | Home::Memory(base) => Some(base),
        }
    }

    /// None for an expression that needs more than a register, sums and loads.
    fn translate(
        &self,
        die: Die,
        expression: Expression<Reader>,
        has_frame_base: bool,
    ) -> Option<Home> {
        let abi = self.binary.elf.abi;
        let (mut operations, mut stack) = (expression.operations(die.unit.encoding()), Vec::new());
        let home = loop {
            let Some(operation) = operations.next().ok()? else {
                return Some(Home::Memory(stack.pop()?));
            };
            let operand = match operation {
                Operation::Register { register } => break arch::register(abi, register.0),
                Operation::StackValue => break stack.pop()?,
                Operation::ImplicitValue { data } if data.len() <= 8 => {
                    break Operand::Constant(little_endian(data.slice()));
                }
                Operation::RegisterOffset { register, offset, .. } => {
                    arch::register(abi, register.0).plus(offset)
                }
                Operation::FrameOffset { offset } if has_frame_base => {
                    self.frame_base()?.plus(offset)
                }
                Operation::CallFrameCFA => self.binary.frame_address(self.address)?,
                Operation::Address { address } => Operand::Static(FileAddress(address)),
                Operation::AddressIndex { index } => {
                    Operand::Static(FileAddress(die.unit_ref().address(index).ok()?))
                }
                Operation::UnsignedConstant { value } => Operand::Constant(value),
                Operation::SignedConstant { value } => Operand::Constant(value as u64),
                Operation::PlusConstant { value } => stack.pop()?.plus(value as i64),
                Operation::Deref { size, .. } => stack.pop()?.load(size.into()),
                Operation::Plus | Operation::Minus => match (stack.pop()?, stack.pop()?) {
                    (Operand::Constant(right), left) if operation == Operation::Plus => {
                        left.plus(right as i64)
                    }
                    (Operand::Constant(right), left) => left.plus((right as i64).wrapping_neg()),
                    _ => return None,
                },
                _ => return None,
            };
            stack.push(operand);
        };
        // What follows would be the further pieces of a value that is split up.
        operations.next().ok()?.is_none().then_some(Home::Value(home))
    }
}
