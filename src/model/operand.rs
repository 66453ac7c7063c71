//! Where a value is at one instruction, in terms that no tracing engine shapes.

use super::FileAddress;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operand {
    /// Nowhere that can be read.
    Unknown,
    Constant(u64),
    /// By the native ABI's DWARF number.
    Register(usize),
    Flags,
    /// The address, in the process, of something in the probed file.
    Static(FileAddress),
    /// A kernel symbol, and its address. That is zero without the privilege to see it.
    KernelSymbol(String, u64),
    Sum(Box<Operand>, i64),
    /// The first, plus the second times a scale.
    Indexed(Box<Operand>, usize, u8),
    /// The lower or the upper word of a vector register, counted in words from the first.
    Vector(usize),
    /// A variable of the fetch program that is being written.
    Fetched(u8),
    Computed(Arithmetic, Box<[Operand; 2]>),
    Load {
        address: Box<Operand>,
        size: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    And,
    ShiftRight,
    /// The first, which is known only where the second is not zero.
    OnlyIf,
}

impl Operand {
    pub fn compute(self, operation: Arithmetic, other: Self) -> Self {
        match (operation, &self, &other) {
            (_, Self::Unknown, _) | (_, _, Self::Unknown) => Self::Unknown,
            (Arithmetic::Add, _, Self::Constant(added)) => self.plus(*added as i64),
            (Arithmetic::Subtract, _, Self::Constant(taken)) => {
                self.plus(taken.wrapping_neg() as i64)
            }
            (Arithmetic::ShiftRight, _, Self::Constant(0))
            | (Arithmetic::And, _, Self::Constant(u64::MAX)) => self,
            _ => Self::Computed(operation, Box::new([self, other])),
        }
    }

    pub fn shifted(self, bits: u64) -> Self {
        self.compute(Arithmetic::ShiftRight, Self::Constant(bits))
    }

    pub fn masked(self, mask: u64) -> Self {
        self.compute(Arithmetic::And, Self::Constant(mask))
    }

    pub fn is_in_vector(&self) -> bool {
        match self {
            Self::Vector(_) => true,
            Self::Sum(base, _) => base.is_in_vector(),
            Self::Computed(_, both) => both.iter().any(Self::is_in_vector),
            _ => false,
        }
    }

    pub fn plus(self, offset: i64) -> Self {
        match self {
            _ if offset == 0 => self,
            Self::Unknown => self,
            Self::Constant(value) => Self::Constant(value.wrapping_add_signed(offset)),
            Self::Static(address) => {
                Self::Static(FileAddress(address.0.wrapping_add_signed(offset)))
            }
            Self::Sum(base, earlier) => base.plus(earlier.wrapping_add(offset)),
            base => Self::Sum(Box::new(base), offset),
        }
    }

    pub fn load(self, size: usize) -> Self {
        match (&self, size) {
            (Self::Unknown, _) => self,
            (_, 1 | 2 | 4 | 8) => Self::Load { address: Box::new(self), size: size as u8 },
            _ => Self::Unknown,
        }
    }

    /// With what `replace` gives in place of any part for which it gives something.
    pub fn substituted(&self, replace: &impl Fn(&Self) -> Option<Self>) -> Self {
        replace(self).unwrap_or_else(|| match self {
            Self::Sum(base, offset) => base.substituted(replace).plus(*offset),
            Self::Indexed(base, index, scale) => {
                Self::Indexed(Box::new(base.substituted(replace)), *index, *scale)
            }
            Self::Computed(operation, both) => {
                both[0].substituted(replace).compute(*operation, both[1].substituted(replace))
            }
            Self::Load { address, size } => address.substituted(replace).load((*size).into()),
            other => other.clone(),
        })
    }

    /// The operand without any constant added to it, and that constant.
    pub fn split(&self) -> (&Self, i64) {
        match self {
            Self::Sum(base, offset) => (base, *offset),
            other => (other, 0),
        }
    }

    /// How many bytes wide it is.
    pub fn size(&self) -> u8 {
        if let Self::Load { size, .. } = self { *size } else { 8 }
    }
}
