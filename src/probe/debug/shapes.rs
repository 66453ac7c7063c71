//! From DWARF's types to what a calling convention goes by.

use gimli::AttributeValue;

use super::containers::usual_string;
use super::members::{
    MOST_ALIASES, defined, encoding, has_members, is_pointer, is_stored, peel, place_of, size_of,
};
use super::producer::{Language, Producer};
use crate::arch::{Leaf, Shape};
use crate::binary::Die;

/// No larger value goes in registers.
const LARGEST_IN_REGISTERS: usize = 256;
const MOST_VISITED: usize = 4096;
const DEEPEST: usize = 64;

#[derive(Default)]
struct Survey {
    shape: Shape,
    has_long_array: bool,
    /// It has an atomic member, an array without a length, or a member that its typedef puts out of
    /// alignment. gcc passes those by the letter of the convention, and clang's releases differ.
    is_disputed: bool,
    states_alignment: bool,
    /// It has room that no alignment explains, where a bit field without a name may be. DWARF leaves
    /// those out, and to gcc they are integers.
    has_hole: bool,
    visited: usize,
}

/// None for a type whose passing is not certain.
pub fn shape(kind: Die, producer: &Producer) -> Option<Shape> {
    const LARGEST_DISPUTED: usize = 32;
    let Survey { shape, is_disputed, has_hole, .. } = survey(kind)?;
    let is_uncertain = (is_disputed && !producer.is_gcc()) || (has_hole && hole_matters(&shape));
    let is_in_memory = shape.size > LARGEST_DISPUTED || shape.is_by_reference;
    (is_in_memory || !is_uncertain || producer.language != Language::C).then_some(shape)
}

/// Not where every word has an integer anyway.
fn hole_matters(shape: &Shape) -> bool {
    let has_integer = |word: usize| {
        let overlaps = |leaf: &Leaf| leaf.offset < word + 8 && leaf.offset + leaf.size > word;
        shape.leaves.iter().any(|leaf| !leaf.is_float && overlaps(leaf))
    };
    !(0..shape.size).step_by(8).all(has_integer) && shape.size <= 16
}

/// With whether Go may pass it in registers.
pub fn shape_in_go(kind: Die) -> Option<(Shape, bool)> {
    let Survey { shape, has_long_array, .. } = survey(kind)?;
    let may_fit = !has_long_array && shape.size <= LARGEST_IN_REGISTERS;
    Some((shape, may_fit))
}

fn survey(kind: Die) -> Option<Survey> {
    let (size, is_aggregate) = (size_of(kind)?, super::members::is_aggregate(kind));
    let mut survey = Survey {
        shape: Shape { size, alignment: 1, is_aggregate, ..Shape::default() },
        ..Survey::default()
    };
    survey.add(kind, 0, 0)?;
    let is_string = usual_string(peel(Some(kind)).0?).is_some();
    if !is_string
        && let Some(AttributeValue::CallingConvention(stated)) =
            defined(Some(kind))?.own(gimli::DW_AT_calling_convention)
    {
        survey.shape.is_by_reference = stated == gimli::DW_CC_pass_by_reference;
    }
    // A packed structure's size is no multiple of its members' alignment.
    let alignment = &mut survey.shape.alignment;
    *alignment = (*alignment).min(1 << size.trailing_zeros().min(12));
    let is_misaligned = |leaf: &Leaf| !leaf.offset.is_multiple_of(leaf.size);
    survey.is_disputed |= survey.states_alignment && survey.shape.leaves.iter().any(is_misaligned);
    survey.has_hole = is_aggregate && has_hole(&survey.shape);
    Some(survey)
}

fn has_hole(shape: &Shape) -> bool {
    let mut leaves = shape.leaves.clone();
    tiny_sort::stable::sort_by_key(&mut leaves, |leaf| leaf.offset);
    let mut end = 0_usize;
    for leaf in leaves {
        if leaf.offset > end.next_multiple_of(leaf.size) {
            return true;
        }
        end = end.max(leaf.offset + leaf.size);
    }
    end > 0 && shape.size > end.next_multiple_of(shape.alignment)
}

impl Survey {
    fn add(&mut self, kind: Die, offset: usize, depth: usize) -> Option<()> {
        self.visited += 1;
        let aliases = std::iter::successors(Some(kind), Die::kind).take(MOST_ALIASES);
        let peeled = peel(Some(kind)).0?;
        let is_atomic = |die: Die| die.tag() == gimli::DW_TAG_atomic_type;
        self.is_disputed |= self.shape.is_aggregate
            && aliases.take_while(|die| die.key() != peeled.key()).any(is_atomic);
        if usual_string(peeled).is_some() {
            self.shape.is_by_reference = true;
            return Some(());
        }
        let kind = peeled.defined();
        let is_vector = kind.own(gimli::DW_AT_GNU_vector).is_some();
        if is_vector || self.visited >= MOST_VISITED || depth >= DEEPEST {
            return None;
        }
        let size = size_of(kind)?;
        self.align(kind.number(gimli::DW_AT_alignment).unwrap_or(1) as usize);
        match encoding(kind) {
            _ if has_members(kind) => return self.add_members(kind, offset, depth),
            _ if kind.tag() == gimli::DW_TAG_array_type => {
                let stride = size_of(kind.kind()?)?.max(1);
                self.has_long_array |= size > stride;
                self.is_disputed |= size == 0;
                let count = if self.shape.size <= LARGEST_IN_REGISTERS { size / stride } else { 1 };
                return (0..count).try_for_each(|index| {
                    self.add(kind.kind()?, offset + index * stride, depth + 1)
                });
            }
            Some(gimli::DW_ATE_complex_float) if size <= 16 => {
                [0, size / 2].into_iter().for_each(|at| self.add_leaf(offset + at, size / 2, true))
            }
            Some(gimli::DW_ATE_float) if size <= 8 => self.add_leaf(offset, size, true),
            Some(
                gimli::DW_ATE_float | gimli::DW_ATE_complex_float | gimli::DW_ATE_decimal_float,
            ) => return None,
            _ => self.add_leaf(offset, size, false),
        }
        Some(())
    }

    fn align(&mut self, alignment: usize) {
        self.shape.alignment = self.shape.alignment.max(alignment);
    }

    fn add_leaf(&mut self, offset: usize, size: usize, is_float: bool) {
        self.align(size);
        if self.shape.size <= LARGEST_IN_REGISTERS && size > 0 {
            self.shape.leaves.push(Leaf { offset, size, is_float });
        }
    }

    fn add_members(&mut self, kind: Die, start: usize, depth: usize) -> Option<()> {
        for die in kind.children() {
            self.shape.is_by_reference |= die.own(gimli::DW_AT_virtuality).is_some();
            if die.tag() == gimli::DW_TAG_subprogram
                && kind.own(gimli::DW_AT_calling_convention).is_none()
                && is_copying_or_ending(die, kind)
            {
                // Whether a class with a deleted one is passed as bytes depends on all its others.
                if die.own(gimli::DW_AT_deleted).is_some() && !self.shape.is_by_reference {
                    return None;
                }
                let is_trivial = die.is(gimli::DW_AT_artificial)
                    || die.number(gimli::DW_AT_defaulted) == Some(1);
                self.shape.is_by_reference |= !is_trivial;
            } else if die.tag() == gimli::DW_TAG_variant_part {
                return None;
            } else if is_stored(die) {
                let stated = die.number(gimli::DW_AT_alignment);
                self.align(stated.unwrap_or(1) as usize);
                self.states_alignment |= stated.is_some();
                match place_of(die) {
                    (None, _) => self.shape.is_by_reference = true,
                    (Some(offset), None) => self.add(die.kind()?, start + offset, depth + 1)?,
                    (Some(offset), Some((shift, width))) => {
                        self.align(size_of(die.kind()?)?);
                        (0..(shift + width).div_ceil(8).min(17))
                            .for_each(|byte| self.add_leaf(start + offset + byte, 1, false));
                    }
                }
            }
        }
        Some(())
    }
}

/// Whether a method is its class's destructor, or a constructor that copies or moves it.
fn is_copying_or_ending(method: Die, class: Die) -> bool {
    let (name, class_name) = (method.name().unwrap_or_default(), class.name().unwrap_or_default());
    let takes_own = || {
        let mut given = method.children().into_iter().filter(|die| {
            die.tag() == gimli::DW_TAG_formal_parameter && !die.is(gimli::DW_AT_artificial)
        });
        let reference = peel(given.next()?.kind())
            .0
            .filter(|kind| is_pointer(*kind) && kind.tag() != gimli::DW_TAG_pointer_type)?;
        Some(peel(reference.kind()).0?.name()? == class_name)
    };
    name.starts_with('~')
        || (class_name.split('<').next() == Some(&name) && takes_own() == Some(true))
}
