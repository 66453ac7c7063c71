//! What a calling convention needs to know of a type, and what it answers.

use crate::model::{Abi, Home, Operand, Piece};

#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub size: usize,
    pub alignment: usize,
    /// Its numbers and pointers, unless it is too large for any convention to care.
    pub leaves: Vec<Leaf>,
    pub is_aggregate: bool,
    /// A C++ class that cannot be copied as bytes is passed by its address.
    pub is_by_reference: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub offset: usize,
    pub size: usize,
    pub is_float: bool,
}

#[derive(Clone, Debug)]
pub enum Returned {
    /// Where it is at the return.
    At(Home),
    Hidden(HiddenPointer),
}

/// What a function gets at its entry, to put its result behind.
#[derive(Clone, Debug)]
pub struct HiddenPointer {
    pub operand: Operand,
    /// Whether the result counts only if the function gives the pointer back.
    pub is_returned: bool,
}

impl Returned {
    pub fn hidden(abi: Abi) -> Self {
        Self::Hidden(HiddenPointer {
            operand: super::hidden_pointer(abi),
            is_returned: super::RETURNS_HIDDEN_POINTER,
        })
    }
}

impl Shape {
    /// Its words, each in the register that `register` gives for its index.
    pub(super) fn in_words(
        &self,
        word: usize,
        mut register: impl FnMut(usize) -> Option<Operand>,
    ) -> Option<Home> {
        let piece = |index: usize| {
            Some(Piece {
                offset: index * word,
                size: word.min(self.size - index * word),
                operand: register(index)?,
            })
        };
        (0..self.size.div_ceil(word)).map(piece).collect::<Option<Vec<_>>>().map(Home::of_pieces)
    }
}
