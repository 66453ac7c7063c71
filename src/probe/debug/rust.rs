//! How rustc returns a value: as one or two scalars, as a word of bytes, or through a pointer.

use super::members::{Case, cases, encoding, has_members, members, peel, size_of};
use crate::arch::{self, Leaf, Returned, Shape};
use crate::binary::Die;
use crate::model::{Abi, Home, Operand, Piece};

const DEEPEST: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Scalar {
    offset: usize,
    size: usize,
    is_float: bool,
    /// Only its lowest bit is returned.
    is_bit: bool,
}

enum Form {
    /// Up to two.
    Scalars(Vec<Scalar>),
    Memory,
}

/// None where the type does not tell.
pub fn place_result(kind: Die, abi: Abi, release: u32) -> Option<Returned> {
    let (size, word) = (size_of(kind)?, abi.word_size());
    let scalars = match form(kind, release, 0)? {
        Form::Scalars(scalars) if size <= 2 * word => scalars,
        Form::Memory if size <= word => return Some(place_bytes(size, abi)),
        _ => return (abi == Abi::Native).then(|| Returned::hidden(abi)),
    };
    let (mut integers, mut floats, mut pieces) = (arch::RESULT_REGISTERS.iter(), 0.., Vec::new());
    for scalar in scalars {
        for offset in (0..scalar.size).step_by(word) {
            let operand = match scalar {
                Scalar { is_float: true, size: 4 | 8, .. } if abi == Abi::Native => {
                    Operand::Vector(2 * floats.next()?)
                }
                Scalar { is_float: true, .. } => return None,
                _ => Operand::Register(*integers.next()?).masked(if scalar.is_bit {
                    1
                } else {
                    u64::MAX
                }),
            };
            pieces.push(Piece {
                offset: scalar.offset + offset,
                size: scalar.size.min(word),
                operand,
            });
        }
    }
    Some(Returned::At(Home::of_pieces(pieces)))
}

/// Where rustc returns a value that it does not take apart.
pub fn place_bytes(size: usize, abi: Abi) -> Returned {
    if size <= abi.word_size() {
        Returned::At(Home::of_word(arch::RESULT, size))
    } else {
        Returned::hidden(abi)
    }
}

/// Where C would return an enum with fields, if none of them were a float.
pub fn place_in_c(size: usize, abi: Abi) -> Returned {
    let leaves = (0..size).map(|offset| Leaf { offset, size: 1, is_float: false }).collect();
    arch::place_result(abi, &Shape { size, leaves, is_aggregate: true, ..Shape::default() })
}

/// Whether it has a structure that only wraps one field, which `#[repr(C)]` would keep whole.
pub fn may_be_bytes(kind: Die) -> bool {
    has_wrapper(kind, 0)
}

fn has_wrapper(kind: Die, depth: usize) -> bool {
    let Some(kind) = peel(Some(kind)).0.filter(|kind| has_members(*kind)) else { return false };
    let parts_of = |holder| -> Vec<Die> {
        let all = members(holder).into_iter().filter_map(|member| member.kind);
        all.filter(|part| size_of(*part) != Some(0)).collect()
    };
    let cases = cases(kind);
    let parts = match &cases {
        Some((_, cases)) => cases.iter().flat_map(|case| parts_of(case.fields)).collect(),
        None => parts_of(kind),
    };
    (cases.is_none() && parts.len() == 1)
        || depth == DEEPEST
        || parts.into_iter().any(|part| has_wrapper(part, depth + 1))
}

/// None where the type does not tell.
pub fn is_passed_by_pointer(kind: Die, abi: Abi, release: u32) -> Option<bool> {
    Some(size_of(kind)? > abi.word_size() && matches!(form(kind, release, 0)?, Form::Memory))
}

fn form(kind: Die, release: u32, depth: usize) -> Option<Form> {
    if depth >= DEEPEST {
        return None;
    }
    let kind = peel(Some(kind)).0?;
    let size = size_of(kind)?;
    let scalar =
        |is_float, is_bit| Some(Form::Scalars(vec![Scalar { offset: 0, size, is_float, is_bit }]));
    match kind.tag() {
        _ if size == 0 => Some(Form::Scalars(Vec::new())),
        _ if size > 16 => Some(Form::Memory),
        gimli::DW_TAG_array_type => Some(Form::Memory),
        gimli::DW_TAG_pointer_type => scalar(false, false),
        gimli::DW_TAG_base_type => scalar(
            encoding(kind) == Some(gimli::DW_ATE_float),
            encoding(kind) == Some(gimli::DW_ATE_boolean),
        ),
        gimli::DW_TAG_enumeration_type => {
            let values: Vec<_> = kind
                .children()
                .iter()
                .filter_map(|found| found.own(gimli::DW_AT_const_value))
                .map(|value| value.udata_value())
                .collect();
            scalar(false, size == 1 && values == [Some(0), Some(1)])
        }
        gimli::DW_TAG_structure_type => match cases(kind) {
            Some((tag, cases)) => of_enum(tag, &cases, size, release, depth),
            None => of_fields(fields(kind, release, depth)?, size),
        },
        gimli::DW_TAG_union_type => {
            of_fields(fields(kind, release, depth).filter(|all| all.len() == 1)?, size)
        }
        _ => None,
    }
}

/// Those that take any room, each with its size.
fn fields(kind: Die, release: u32, depth: usize) -> Option<Vec<(usize, Form)>> {
    let mut found = Vec::new();
    for member in members(kind) {
        let (size, offset) = (size_of(member.kind?)?, member.offset?);
        // A third makes it memory, whatever it is.
        if size > 0 && found.len() < 3 {
            let mut form = form(member.kind?, release, depth + 1)?;
            if let Form::Scalars(scalars) = &mut form {
                scalars
                    .iter_mut()
                    .for_each(|scalar| scalar.offset = scalar.offset.saturating_add(offset));
            }
            found.push((size, form));
        }
    }
    Some(found)
}

fn of_fields(mut fields: Vec<(usize, Form)>, size: usize) -> Option<Form> {
    Some(match &fields[..] {
        [(own, _)] if *own == size => fields.pop()?.1,
        [(_, Form::Scalars(first)), (_, Form::Scalars(second))] => {
            pair([&first[..], second].concat(), size)
        }
        _ => Form::Memory,
    })
}

/// Two scalars count as a pair only if they lie as they would in a tuple of the two.
fn pair(mut scalars: Vec<Scalar>, size: usize) -> Form {
    tiny_sort::stable::sort_by_key(&mut scalars, |scalar| scalar.offset);
    let [first, second] = scalars[..] else { return Form::Memory };
    let is_natural = first.offset == 0
        && second.offset == first.size.next_multiple_of(second.size)
        && size == (second.offset + second.size).next_multiple_of(first.size.max(second.size));
    if is_natural { Form::Scalars(scalars) } else { Form::Memory }
}

fn of_enum(
    tag: Option<(usize, usize)>,
    cases: &[Case],
    size: usize,
    release: u32,
    depth: usize,
) -> Option<Form> {
    let mut filled = Vec::new();
    for case in cases {
        filled
            .extend(Some(fields(case.fields, release, depth)?).filter(|fields| !fields.is_empty()));
    }
    // One case's own values leave room for the tag, or there is no other case.
    let are_all_tagged = cases.iter().all(|case| case.tag.is_some());
    let (Some((offset, tag_size)), true) = (tag, are_all_tagged) else {
        let Ok([only]) = <[_; 1]>::try_from(filled) else { return Some(Form::Memory) };
        let mut form = of_fields(only, size)?;
        if let (Form::Scalars(scalars), Some((offset, _))) = (&mut form, tag) {
            scalars.iter_mut().for_each(|scalar| scalar.is_bit &= scalar.offset != offset);
        }
        return Some(form);
    };
    let is_bit = tag_size == 1 && cases.iter().map(|case| case.tag).eq([Some(0), Some(1)]);
    let tag = Scalar { offset, size: tag_size, is_float: false, is_bit };
    let sole = |fields: &Vec<(usize, Form)>| match &fields[..] {
        [(_, Form::Scalars(scalars))] if scalars.len() == 1 => Some(scalars[0]),
        _ => None,
    };
    let Some(all) = filled.iter().map(sole).collect::<Option<Vec<_>>>() else {
        return Some(Form::Memory);
    };
    let is_alike = |other: &Scalar| Scalar { is_bit: all[0].is_bit, ..*other } == all[0];
    match all.first() {
        None => Some(if tag_size == size { Form::Scalars(vec![tag]) } else { Form::Memory }),
        Some(_) if !all.iter().all(is_alike) => Some(Form::Memory),
        // Earlier releases also told signed numbers, unsigned ones and pointers apart.
        Some(_) if release < 78 && all.len() > 1 => None,
        Some(first) => Some(pair(vec![tag, Scalar { is_bit: false, ..*first }], size)),
    }
}
