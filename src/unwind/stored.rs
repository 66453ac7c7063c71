//! A backtrace in a recording, whose call chain has only the addresses.

use super::{Backtrace, Frame, FrameKind, Pc};
use crate::model::StackEnd;

/// For each frame, its places in the next two lists, and how far its CFA lies past the last one.
type Stored = Vec<(u8, u8, Option<i64>)>;

/// Recordings store places in these lists.
const PCS: [fn(u64) -> Pc; 3] = [Pc::Instruction, Pc::AfterSyscall, Pc::Return];
const KINDS: [FrameKind; 4] =
    [FrameKind::Native, FrameKind::Signal, FrameKind::Jit, FrameKind::Unmapped];

impl Backtrace {
    /// All but the addresses and the end.
    pub fn to_stored(&self) -> Vec<u8> {
        let mut last = 0;
        let store = |frame: &Frame| {
            let pc = PCS.iter().position(|make| make(frame.pc.address()) == frame.pc);
            let kind = KINDS.iter().position(|kind| *kind == frame.kind);
            let step = frame.cfa.map(|cfa| cfa.wrapping_sub(std::mem::replace(&mut last, cfa)));
            (pc.unwrap_or(0) as u8, kind.unwrap_or(0) as u8, step.map(u64::cast_signed))
        };
        let stored: Stored = self.frames.iter().map(store).collect();
        postcard::to_stdvec(&stored).expect("numbers can be encoded")
    }

    pub fn from_stored(stored: &[u8], addresses: &[u64], end: StackEnd) -> Option<Self> {
        let (stored, mut last): (Stored, u64) = (postcard::from_bytes(stored).ok()?, 0);
        let restore = |((pc, kind, step), &address): ((u8, u8, Option<i64>), &u64)| {
            last = last.wrapping_add_signed(step.unwrap_or(0));
            Some(Frame {
                pc: PCS.get(usize::from(pc))?(address),
                cfa: step.map(|_| last),
                kind: *KINDS.get(usize::from(kind))?,
            })
        };
        let frames = stored.into_iter().zip(addresses).map(restore).collect::<Option<_>>()?;
        Some(Self { frames, end })
    }
}
