//! Where the bytes of a value of any size are, or why that is not known.

use super::{Operand, shared_enum};

shared_enum! {
    /// Why a value is shown as `?`. Recordings store these numbers.
    #[derive(Hash)]
    pub enum Reason {
        NotRecorded = 0,
        OptimisedOut = 1,
        Changed = 2,
        VectorRegister = 3,
        Unreadable = 4,
        OtherType = 5,
        OnlyDeclared = 6,
        OverLimit = 7,
        Convention = 8,
        ResultDropped = 9,
        Folded = 10,
        ProbeMoved = 11,
        Invalid = 12,
        NoPrototype = 13,
    }
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::NotRecorded => "it was not captured",
            Self::OptimisedOut => "it is optimised out here",
            Self::Changed => "the debug info has only a value that the function may have changed",
            Self::VectorRegister => "it is in a vector register, which only --engine ptrace reads",
            Self::Unreadable => "its memory cannot be read",
            Self::OtherType => "rtrace cannot show its type",
            Self::OnlyDeclared => "the debug info only declares its type",
            Self::OverLimit => "it is past the limits of depth and size; name it in args=",
            Self::Convention => "the function's calling convention is not known",
            Self::ResultDropped => "the optimiser may have stopped returning it",
            Self::Folded => "the function shares its code with another; name $argN in args=",
            Self::ProbeMoved => "the probe had to move past an instruction that may change it",
            Self::Invalid => "its bytes are no value of its type",
            Self::NoPrototype => "without debug info, the function may return a float or nothing",
        }
    }
}

/// Up to eight bytes of a value, which are the low ones of the operand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub offset: usize,
    pub size: usize,
    pub operand: Operand,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    /// At this address.
    Memory(Operand),
    /// The bytes that no piece has are optimised out.
    Pieces(Vec<Piece>),
    Nowhere(Reason),
}

impl Home {
    pub fn of_word(operand: Operand, size: usize) -> Self {
        Self::of_pieces([Piece { offset: 0, size: size.min(8), operand }])
    }

    pub fn without_vectors(self) -> Self {
        match &self {
            Self::Pieces(pieces) if pieces.iter().any(|piece| piece.operand.is_in_vector()) => {
                Self::Nowhere(Reason::ProbeMoved)
            }
            _ => self,
        }
    }

    pub fn of_pieces(pieces: impl IntoIterator<Item = Piece>) -> Self {
        let known: Vec<_> =
            pieces.into_iter().filter(|piece| piece.operand != Operand::Unknown).collect();
        if known.is_empty() { Self::Nowhere(Reason::OptimisedOut) } else { Self::Pieces(known) }
    }

    /// That of the `size` bytes from `offset` on.
    pub fn part(&self, offset: usize, size: usize) -> Self {
        let overlap = |piece: &Piece| {
            let start = piece.offset.max(offset);
            let end = (piece.offset + piece.size).min(offset.saturating_add(size));
            (start < end).then(|| Piece {
                offset: start - offset,
                size: end - start,
                operand: piece.operand.clone().shifted(8 * (start - piece.offset) as u64),
            })
        };
        match self {
            Self::Memory(address) => Self::Memory(address.clone().plus(offset as i64)),
            Self::Pieces(pieces) => Self::of_pieces(pieces.iter().filter_map(overlap)),
            Self::Nowhere(_) => self.clone(),
        }
    }

    /// Unknown unless one word holds all of those bytes.
    pub fn read(&self, offset: usize, size: usize) -> Operand {
        match self.part(offset, size) {
            Self::Memory(address) => address.load(size),
            Self::Pieces(mut pieces) if pieces[0].size == size => pieces.swap_remove(0).operand,
            _ => Operand::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_shifted_out_of_its_piece_and_a_word_never_spans_two() {
        let piece = |offset, number| Piece { offset, size: 8, operand: Operand::Register(number) };
        let home = Home::Pieces(vec![piece(0, 5), piece(8, 4)]);
        assert_eq!(home.read(12, 4), Operand::Register(4).shifted(32));
        assert_eq!([home.read(4, 8), home.read(16, 1)], [Operand::Unknown, Operand::Unknown]);
    }
}
