//! How much one record may hold. Both executors go by the same numbers, and so agree on what is
//! left out.

use super::{Op, Program};
use crate::model::{SlotHeader, shared_struct};

/// No string or buffer is copied beyond this, whatever `-s` says.
pub const MOST_BYTES: usize = 1 << 20;
/// Enough for a directory listing, a netlink dump or an environment's pointers.
const USUAL_COPY: usize = 64 << 10;
/// The most that a probe's record holds ahead of its last string.
const MOST_ROOM: usize = 3 * MOST_BYTES + 4096;
/// How many slots without room are told one by one.
const MOST_MARKS: usize = 1024;
const HEADER: usize = size_of::<SlotHeader>();

shared_struct! {
    /// Offsets count from the record's first slot.
    #[derive(Default)]
    pub struct Limits {
        /// No slot with bytes starts past this offset.
        pub room: u32,
        pub longest_copy: u32,
        /// No slot at all starts past this one, but for the mark of the overflow.
        pub end: u32,
    }
}

impl Limits {
    pub fn new(room: usize, longest_copy: usize, marks: usize) -> Self {
        let end = room + padded(longest_copy) + marks * HEADER;
        Self { room: room as u32, longest_copy: longest_copy as u32, end: end as u32 }
    }

    /// `string_limit` is that of `-s`.
    pub fn for_calls(string_limit: usize) -> Self {
        let limit = string_limit.min(MOST_BYTES);
        let room = (64 * limit).clamp(USUAL_COPY, MOST_BYTES + USUAL_COPY);
        Self::new(room, USUAL_COPY.max(limit + 1), MOST_MARKS)
    }

    /// No more than these programs can use, since each hit in progress needs that much to itself.
    pub fn for_programs<'a>(programs: impl IntoIterator<Item = &'a Program>) -> Self {
        let (mut room, mut longest, mut marks) = (0, size_of::<u64>(), 0);
        for program in programs {
            // What has been taken ahead of each instruction.
            let (mut used, mut slots, mut ahead) = (0, 0, Vec::new());
            for instruction in &program.0 {
                ahead.push((used, slots));
                match instruction.op.try_into() {
                    Ok(Op::Bytes | Op::String) => {
                        let size = MOST_BYTES.min(instruction.limit as usize) + 1;
                        (room, longest) = (room.max(used), longest.max(size));
                        (used, slots) = (used + padded(size), slots + 1);
                    }
                    Ok(Op::Allowance) => {
                        let size = super::traffic::LONGEST_COPY;
                        (longest, used) = (longest.max(size), used + padded(size));
                    }
                    Ok(Op::Value) => (used, slots) = (used + HEADER, slots + 1),
                    _ if instruction.jump < 0 => {
                        let start =
                            ahead[ahead.len().saturating_add_signed(instruction.jump as isize)];
                        let more = match instruction.limit as usize {
                            0 => (USUAL_COPY, MOST_MARKS),
                            most => ((most - 1) * (used - start.0), (most - 1) * (slots - start.1)),
                        };
                        used = used.max(MOST_ROOM.min(used + more.0));
                        slots = slots.max((slots + more.1).min(16 * MOST_MARKS));
                        room = room.max(used);
                    }
                    _ => {}
                }
            }
            marks = marks.max(slots);
        }
        Self::new(room.min(MOST_ROOM), longest, marks)
    }

    /// Those that allow whatever either does.
    pub fn max(self, other: Self) -> Self {
        let longest_copy = self.longest_copy.max(other.longest_copy);
        let both = Self::new(self.room.max(other.room) as usize, longest_copy as usize, 0);
        Self { end: both.end.max(self.end).max(other.end), ..both }
    }

    /// The most bytes that the slots of one program take.
    pub fn size(&self) -> usize {
        self.end as usize + 2 * HEADER
    }
}

fn padded(size: usize) -> usize {
    HEADER + size.next_multiple_of(8)
}
