//! From DWARF's location expressions to operands (DWARF 5, section 2.6).

use std::ops::Range;

use gimli::{AttributeValue, Expression, Operation, RawLocListEntry};

use super::members::{encoding, size_of};
use crate::arch;
use crate::binary::{Binary, Die, Reader};
use crate::model::{Arithmetic, FileAddress, Home, Operand, Piece, Reason, little_endian};

/// Far more than a compiler writes, and few enough to nest.
const MOST_OPERATIONS: usize = 64;
const MOST_PIECES: usize = 256;
pub const EVERYWHERE: Range<u64> = 0..u64::MAX;

/// One instruction of one function.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    pub binary: &'a Binary,
    pub function: Die<'a>,
    pub address: FileAddress,
}

/// Each expression of an attribute, with where it holds.
///
/// gcc gives a value an empty range if the function changes it before any instruction. With
/// `keeps_empty`, such a one holds at its address.
pub fn expressions<'a>(
    die: Die<'a>,
    name: gimli::DwAt,
    keeps_empty: bool,
) -> Vec<(Range<u64>, Expression<Reader<'a>>)> {
    let Some(value) = die.own(name) else { return Vec::new() };
    if let Some(only) = value.exprloc_value() {
        return vec![(EVERYWHERE, only)];
    }
    let (mut found, list) = (Vec::new(), die.unit_ref().attr_locations(value));
    let Ok(Some(mut list)) = list else { return found };
    while let Ok(Some(mut raw)) = list.next_raw() {
        match &mut raw {
            _ if !keeps_empty => {}
            RawLocListEntry::AddressOrOffsetPair { begin, end, .. }
            | RawLocListEntry::OffsetPair { begin, end, .. }
            | RawLocListEntry::StartEnd { begin, end, .. }
                if begin == end =>
            {
                *end = end.saturating_add(1)
            }
            RawLocListEntry::StartLength { length, .. }
            | RawLocListEntry::StartxLength { length, .. } => *length = 1.max(*length),
            _ => {}
        }
        let entry = list.convert_raw(raw).ok().flatten();
        found.extend(entry.map(|entry| (entry.range.begin..entry.range.end, entry.data)));
    }
    found
}

pub fn operations<'a>(
    die: Die<'a>,
    expression: Expression<Reader<'a>>,
) -> Vec<Operation<Reader<'a>>> {
    let mut all = expression.operations(die.unit.encoding());
    // What cannot be parsed stands as an operation that nothing here knows.
    let next = || all.next().unwrap_or(Some(Operation::TLS));
    std::iter::from_fn(next).take(MOST_OPERATIONS * MOST_PIECES).collect()
}

fn of_bytes(bytes: &[u8]) -> Home {
    let piece = |(index, word): (usize, &[u8])| Piece {
        offset: 8 * index,
        size: word.len(),
        operand: Operand::Constant(little_endian(word)),
    };
    Home::of_pieces(bytes.chunks(8).take(MOST_PIECES).enumerate().map(piece))
}

/// In words, or in less where the size calls for that.
pub fn pieces_of(home: &Home, size: usize) -> Vec<Piece> {
    match home.part(0, size) {
        Home::Pieces(pieces) => pieces,
        Home::Nowhere(_) => Vec::new(),
        Home::Memory(address) => {
            let mut offset = 0;
            let next = || {
                let size = 1 << (size - offset).min(8).checked_ilog2()?;
                offset += size;
                Some(Piece {
                    offset: offset - size,
                    size,
                    operand: address.clone().plus((offset - size) as i64).load(size),
                })
            };
            std::iter::from_fn(next).take(MOST_PIECES).collect()
        }
    }
}

impl<'a> Position<'a> {
    /// `is_start` where a function, or an inlined copy of one, is entered.
    pub fn home_of(&self, variable: Die<'a>, is_start: bool) -> Home {
        let mut all = expressions(variable, gimli::DW_AT_location, is_start).into_iter();
        match (
            all.find(|(range, _)| range.contains(&self.address.0)),
            variable.attribute(gimli::DW_AT_const_value),
        ) {
            (Some((_, expression)), _) => self.translate(variable, expression),
            (_, Some(AttributeValue::Block(bytes))) => of_bytes(bytes.slice()),
            (_, Some(AttributeValue::Data16(value))) => of_bytes(&value.to_le_bytes()),
            (_, Some(AttributeValue::Sdata(value))) => {
                Home::of_word(Operand::Constant(value as u64), 8)
            }
            (_, value) => {
                let constant = value.and_then(|value| value.udata_value());
                Home::of_word(constant.map_or(Operand::Unknown, Operand::Constant), 8)
            }
        }
    }

    pub fn translate(&self, die: Die<'a>, expression: Expression<Reader<'a>>) -> Home {
        let all = operations(die, expression);
        let is_piece = |found: &Operation<_>| matches!(found, Operation::Piece { .. });
        if !all.iter().any(is_piece) {
            return self.simple(die, &all, true).unwrap_or(Home::Nowhere(Reason::OptimisedOut));
        }
        let (mut pieces, mut bits) = (Vec::new(), 0_u64);
        for part in all.split_inclusive(is_piece) {
            let [ahead @ .., Operation::Piece { size_in_bits, bit_offset }] = part else { break };
            let is_whole = bits % 8 == 0 && size_in_bits % 8 == 0 && bit_offset.unwrap_or(0) == 0;
            if is_whole
                && bits < 1 << 32
                && let Some(home) = self.simple(die, ahead, true)
            {
                let moved =
                    |piece: Piece| Piece { offset: piece.offset + bits as usize / 8, ..piece };
                pieces.extend(pieces_of(&home, *size_in_bits as usize / 8).into_iter().map(moved));
            }
            bits = bits.saturating_add(*size_in_bits);
            pieces.truncate(MOST_PIECES);
        }
        Home::of_pieces(pieces)
    }

    fn frame_base(&self) -> Option<Operand> {
        let mut all = expressions(self.function, gimli::DW_AT_frame_base, false).into_iter();
        let (_, expression) = all.find(|(range, _)| range.contains(&self.address.0))?;
        match self.simple(self.function, &operations(self.function, expression), false)? {
            Home::Memory(base) => Some(base),
            in_register => Some(in_register.read(0, 8)),
        }
    }

    /// None for an expression that needs more than registers, arithmetic and loads.
    fn simple(&self, die: Die, all: &[Operation<Reader>], has_frame_base: bool) -> Option<Home> {
        let (abi, mut stack) = (self.binary.elf.abi, Vec::<Operand>::new());
        let (ahead, is_value) = match all {
            [Operation::Register { register }] => {
                return Some(match arch::register(abi, register.0) {
                    Operand::Vector(low) => Home::of_pieces([0, 1].map(|half| Piece {
                        offset: 8 * half,
                        size: 8,
                        operand: Operand::Vector(low + half),
                    })),
                    general => Home::of_word(general, 8),
                });
            }
            [Operation::ImplicitValue { data }] => return Some(of_bytes(data.slice())),
            _ if all.len() > MOST_OPERATIONS => return None,
            [ahead @ .., Operation::StackValue] => (ahead, true),
            _ => (all, false),
        };
        // Conversions at the end leave as many low bytes as the narrowest has.
        let (mut size, mut ahead) = (abi.word_size(), ahead);
        while let ([rest @ .., Operation::Convert { base_type }], true) = (ahead, is_value) {
            let kind = die.at(*base_type);
            let (gimli::DW_ATE_signed | gimli::DW_ATE_unsigned) = encoding(kind)? else {
                return None;
            };
            (size, ahead) = (size.min(size_of(kind)?), rest);
        }
        for operation in ahead {
            let mut compute = |arithmetic| {
                // A 32-bit program's sums wrap where ours do not.
                let is_exact = abi.word_size() == 8 || arithmetic != Arithmetic::ShiftRight;
                let (right, left) = (stack.pop()?, stack.pop()?);
                (is_exact || matches!(left, Operand::Register(_)))
                    .then(|| left.compute(arithmetic, right))
            };
            let operand = match *operation {
                Operation::Plus => compute(Arithmetic::Add)?,
                Operation::Minus => compute(Arithmetic::Subtract)?,
                Operation::Mul => compute(Arithmetic::Multiply)?,
                Operation::And => compute(Arithmetic::And)?,
                Operation::Shr => compute(Arithmetic::ShiftRight)?,
                Operation::RegisterOffset { register, offset, .. } => {
                    arch::register(abi, register.0).plus(offset)
                }
                Operation::FrameOffset { offset } if has_frame_base => {
                    self.frame_base()?.plus(offset)
                }
                Operation::CallFrameCFA => self.binary.frame_address(self.address)?,
                // The linker leaves this for what it has discarded.
                Operation::Address { address: 0 } => return None,
                Operation::Address { address } => Operand::Static(FileAddress(address)),
                Operation::AddressIndex { index } => {
                    Operand::Static(FileAddress(die.unit_ref().address(index).ok()?))
                }
                Operation::UnsignedConstant { value } => Operand::Constant(value),
                Operation::SignedConstant { value } => Operand::Constant(value as u64),
                Operation::PlusConstant { value } => stack.pop()?.plus(value as i64),
                Operation::Deref { size, .. } => stack.pop()?.load(size.into()),
                _ => return None,
            };
            stack.push(operand);
        }
        let top = stack.pop().filter(|top| *top != Operand::Unknown)?;
        Some(if is_value { Home::of_word(top, size) } else { Home::Memory(top) })
    }
}
