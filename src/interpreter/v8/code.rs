//! The code that V8's compilers have made: which has an address, and which functions run there.

use super::heap::{Heap, Object};
use super::layout::{ARRAY_ITEMS, ARRAY_LENGTH};
use super::tables::{self, Call, Position, SafepointFormat};
use super::translations;

const DEEPEST_INLINING: usize = 256;

/// The functions that run at an address, innermost first.
pub type Functions = Vec<(Object, Option<Position>)>;

#[derive(Clone, Copy)]
pub struct Code {
    object: Object,
    pub start: u64,
    size: u64,
    pub tier: Tier,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Baseline,
    Maglev,
    Turbofan,
    /// That of a regular expression, or a copy of something built in.
    Other,
}

impl Code {
    /// Its header lies just before its instructions, and leads to an object that leads back.
    pub fn around(heap: Heap<'_>, pc: u64) -> Option<Self> {
        const ALIGNMENT: u64 = 32;
        const LARGEST: u64 = 2 << 20;
        const OWNER: u64 = 8;
        const INSTRUCTIONS: u64 = 32;
        let layout = heap.layout;
        for back in (0..LARGEST).step_by(ALIGNMENT as usize) {
            let start = (pc - pc % ALIGNMENT).checked_sub(back)?;
            let header = Object(start.checked_sub(layout.instructions_start)?);
            let words = [heap.memory.word(header.0, 0)?, heap.memory.word(header.0, OWNER)?];
            // Most instructions are told from pointers without a look at where they would lead.
            if words.iter().any(|word| word % 8 != 1 || word >> 48 != 0)
                || heap.type_of(header) != Some(layout.types.instructions)
            {
                continue;
            }
            let object = heap.field(header, OWNER, layout.types.code)?;
            let size = heap.memory.number(object.0, layout.version.code_size, 4)?;
            let kind = heap.memory.number(object.0, layout.version.code_flags, 1)? & 15;
            let tier = match kind.wrapping_sub(layout.baseline) {
                0 => Tier::Baseline,
                1 => Tier::Maglev,
                2 => Tier::Turbofan,
                _ => Tier::Other,
            };
            let is_sound = heap.pointer(object, INSTRUCTIONS)? == header && pc - start <= size;
            return is_sound.then_some(Self { object, start, size, tier });
        }
        None
    }

    fn table(self, heap: Heap<'_>) -> Option<Vec<u8>> {
        heap.bytes(heap.pointer(self.object, heap.layout.version.code_table)?)
    }

    /// For baseline code.
    pub fn bytecode(self, heap: Heap<'_>) -> Option<Object> {
        heap.bytecode_behind(self.object, heap.layout.version.code_data)
    }

    /// For baseline code: that of the instruction which holds `address`.
    pub fn bytecode_offset(self, heap: Heap<'_>, address: u64) -> Option<i64> {
        let (layout, array) = (heap.layout, self.bytecode(heap)?);
        let length = u64::try_from(heap.integer(array, ARRAY_LENGTH)?).ok()?;
        let bytecode = heap.memory.bytes(array.0.wrapping_add(layout.bytecode_start), length)?;
        let end = address.checked_sub(self.start)? + 1;
        tables::bytecode_offset(&self.table(heap)?, &bytecode, &layout.bytecode_sizes, end)
    }

    /// The rest is for optimised code.
    pub fn call_returning_to(self, heap: Heap<'_>, pc: u64) -> Option<Call> {
        let (table, count_field) = (self.start + self.size, heap.layout.version.safepoint_count);
        let (header_size, more_bytes) = match self.tier {
            Tier::Maglev => (16, 1),
            _ => (count_field + 8, 0),
        };
        let configuration = heap.memory.number(table, count_field + 4, 4)?;
        let format = SafepointFormat { configuration, more_bytes };
        let size = heap.memory.number(table, count_field, 4)? * format.row_size() as u64;
        let rows = heap.memory.bytes(table + header_size, size)?;
        format.call_at(&rows, pc - self.start)
    }

    fn datum(self, heap: Heap<'_>, index: u64) -> Option<Object> {
        heap.item(heap.pointer(self.object, heap.layout.version.code_data)?, index)
    }

    /// The one that was compiled.
    pub fn function(self, heap: Heap<'_>) -> Option<Object> {
        const WRAPPED: u64 = 8;
        let (found, wanted) =
            (self.datum(heap, heap.layout.function_index)?, heap.layout.types.function);
        heap.expect(found, wanted).or_else(|| heap.field(found, WRAPPED, wanted))
    }

    pub fn functions_in(self, heap: Heap<'_>, call: Call) -> Option<Functions> {
        /// The data has so many items of its own, and then three for each call.
        const FIRST_CALL: u64 = 12;
        const TRANSLATIONS: u64 = 0;
        if self.tier == Tier::Turbofan {
            return self.functions_at(heap, self.start + call.end - 1);
        } else if heap.layout.version.number != translations::VERSION {
            return None;
        }
        let data = heap.pointer(self.object, heap.layout.version.code_data)?;
        let start = heap.integer(data, ARRAY_ITEMS + 8 * (FIRST_CALL + 3 * call.index + 1))?;
        let all = heap.bytes(self.datum(heap, TRANSLATIONS)?)?;
        let function_at = |(literal, offset)| {
            let function = self.literal_function(heap, literal)?;
            Some((function, heap.position_in(heap.bytecode_of(function)?, offset)))
        };
        translations::frames(&all, usize::try_from(start).ok()?)?
            .into_iter()
            .map(function_at)
            .collect()
    }

    fn literal_function(self, heap: Heap<'_>, index: u64) -> Option<Object> {
        let literal = heap.item(self.datum(heap, heap.layout.literals_index)?, index)?;
        heap.expect(literal, heap.layout.types.function)
    }

    /// Only Turbofan notes a position for each instruction.
    pub fn functions_at(self, heap: Heap<'_>, address: u64) -> Option<Functions> {
        /// The position of the call, and then the index of its function among the literals.
        const INLINING_SIZE: u64 = 16;
        let (layout, own, mut all) = (heap.layout, self.function(heap)?, Vec::new());
        let mut position =
            tables::position_at(&self.table(heap)?, (address - self.start).cast_signed())?;
        while let Some(index) = position.inlining() {
            let list = self.datum(heap, layout.inlinings_index)?;
            if index * INLINING_SIZE >= heap.length(list)? || all.len() == DEEPEST_INLINING {
                return None;
            }
            let row = list.0.wrapping_add(ARRAY_ITEMS + index * INLINING_SIZE);
            let function = match heap.memory.int(row, 8)? {
                u64::MAX => own,
                literal => self.literal_function(heap, literal)?,
            };
            all.push((function, Some(position)));
            position = Position(heap.memory.word(row, 0)?);
        }
        all.push((own, Some(position)));
        Some(all)
    }
}
