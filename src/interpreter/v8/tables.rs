//! The packed tables that lead from an instruction to a place in the source.

use crate::model::little_endian;

/// A place in the source of a function, or of one that was inlined into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    /// In UTF-16 units from the start of the script. Like the next, it is stored as one more.
    pub fn offset(self) -> Option<u64> {
        (self.0 >> 1 & ((1 << 30) - 1)).checked_sub(1)
    }

    /// An index in the code's list of inlined calls.
    pub fn inlining(self) -> Option<u64> {
        (self.0 >> 31 & 0xffff).checked_sub(1)
    }
}

pub fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    let folded = unsigned(bytes)?;
    Some((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
}

/// That of the last row which starts no later than `offset`. A row has a step in the code, whose
/// sign says whether a statement starts there, and then a step in the position.
pub fn position_at(mut table: &[u8], offset: i64) -> Option<Position> {
    // The first row of bytecode is for the function's entry, and lies before it.
    let (mut start, mut position, mut found) = (-1_i64, 0_u64, None);
    while !table.is_empty() {
        let step = signed(&mut table)?;
        start = start.checked_add(if step < 0 { !step } else { step })?;
        position = position.wrapping_add_signed(signed(&mut table)?);
        if start > offset {
            break;
        }
        found = Some(Position(position));
    }
    found
}

/// The offset of the bytecode for which baseline code has the instruction that ends at `end`. The
/// table has the size of the prologue, and then that of the code for each bytecode.
pub fn bytecode_offset(mut table: &[u8], bytecode: &[u8], sizes: &[u8], end: u64) -> Option<i64> {
    /// The bytecodes below this make the operands of the next one two or four bytes wide.
    const PREFIXES: u8 = 4;
    let size_at = |offset: usize| {
        let (prefix, row) = match *bytecode.get(offset)? {
            first @ ..PREFIXES => (1, 1 + usize::from(first % 2)),
            _ => (0, 0),
        };
        let column = usize::from(*bytecode.get(offset + prefix)?);
        Some(prefix + usize::from(*sizes.get(row * (sizes.len() / 3) + column)?))
    };
    let (mut reached, mut current, mut next) = (unsigned(&mut table)?, -1, 0);
    while reached < end {
        reached = reached.checked_add(unsigned(&mut table)?)?;
        (current, next) = (next as i64, next + size_at(next)?);
    }
    Some(current)
}

/// One in optimised code during which JavaScript can run.
#[derive(Clone, Copy)]
pub struct Call {
    /// From the start of the code.
    pub end: u64,
    /// In the data for deoptimising.
    pub index: u64,
}

/// How the rows of a table of safepoints are made.
pub struct SafepointFormat {
    pub configuration: u64,
    /// What a row has beside the fields that the configuration tells of.
    pub more_bytes: usize,
}

impl SafepointFormat {
    /// Those of the address, the index for deoptimising, its trampoline, and the registers.
    fn widths(&self) -> [usize; 4] {
        let width = |shift: u32| (self.configuration >> shift & 7) as usize;
        let can_deoptimise = (self.configuration & 1) as usize;
        [width(4), can_deoptimise * width(7), can_deoptimise * width(4), width(1)]
    }

    pub fn row_size(&self) -> usize {
        self.widths().iter().sum::<usize>() + self.more_bytes
    }

    /// The call that returns to `offset`. When code is given up, each frame of it is made to return
    /// to its call's trampoline.
    pub fn call_at(&self, rows: &[u8], offset: u64) -> Option<Call> {
        let [address, index, trampoline, _] = self.widths();
        rows.chunks_exact(self.row_size().max(1)).find_map(|mut row| {
            let mut field = |width| row.split_off(..width).map(little_endian);
            // These two are stored as one more, so that zero means none.
            let (end, index, trampoline) = (field(address)?, field(index)?, field(trampoline)?);
            (index != 0 && (end == offset || trampoline == offset + 1))
                .then(|| Call { end, index: index - 1 })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_has_the_position_of_the_last_row_before_it() {
        // Offset 10 at the entry, 30 in a statement at 4, and 25 in an expression at 9.
        let table = [1, 44, 10, 80, 11, 19];
        let offset = |at| position_at(&table, at).and_then(Position::offset);
        assert_eq!([-1, 3, 4, 8, 9, 99].map(offset), [10, 10, 30, 30, 25, 25].map(Some));
    }

    #[test]
    fn a_prefix_makes_its_bytecode_wider() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let (bytecode, table) = ([4, 9, 0, 4, 9, 9, 4, 9], [10, 5, 5, 5]);
        let offset = |end| bytecode_offset(&table, &bytecode, &sizes, end);
        assert_eq!([10, 15, 16, 25].map(offset), [-1, 0, 2, 6].map(Some));
        assert_eq!(offset(26), None);
    }

    #[test]
    fn a_trampoline_stands_for_its_call() {
        let format = SafepointFormat { configuration: 1 | 1 << 4 | 1 << 7, more_bytes: 0 };
        let rows = [20, 0, 0, 40, 1, 91];
        let call = |offset| format.call_at(&rows, offset).map(|call| call.end);
        assert_eq!([20, 40, 90, 91].map(call), [None, Some(40), Some(40), None]);
    }
}
