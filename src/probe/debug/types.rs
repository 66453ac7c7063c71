//! From DWARF's types to the kinds of value that a probe shows.

use gimli::AttributeValue;

use crate::binary::Die;
use crate::fetch::Type;

/// References can form a cycle in a damaged file.
const MOST_ALIASES: usize = 64;

/// The type behind typedefs and qualifiers, and whether one of those was `const`.
pub fn peel(kind: Option<Die>) -> (Option<Die>, bool) {
    const ALIASES: [gimli::DwTag; 5] = [
        gimli::DW_TAG_typedef,
        gimli::DW_TAG_const_type,
        gimli::DW_TAG_volatile_type,
        gimli::DW_TAG_restrict_type,
        gimli::DW_TAG_atomic_type,
    ];
    let mut is_const = false;
    let mut chain = std::iter::successors(kind, Die::kind)
        .take(MOST_ALIASES)
        .inspect(|die| is_const |= die.tag() == gimli::DW_TAG_const_type);
    (chain.find(|die| !ALIASES.contains(&die.tag())), is_const)
}

pub fn is_pointer(kind: Die) -> bool {
    [gimli::DW_TAG_pointer_type, gimli::DW_TAG_reference_type, gimli::DW_TAG_rvalue_reference_type]
        .contains(&kind.tag())
}

pub fn is_char(kind: Option<Die>) -> bool {
    peel(kind).0.and_then(|kind| kind.text(gimli::DW_AT_name)) == Some(b"char")
}

pub fn size_of(kind: Die) -> Option<usize> {
    let of_pointer = || is_pointer(kind).then(|| kind.unit.encoding().address_size.into());
    kind.number(gimli::DW_AT_byte_size).map(|size| size as usize).or_else(of_pointer)
}

pub fn value_kind(kind: Option<Die>) -> Type {
    let Some(kind) = peel(kind).0 else { return Type::Opaque };
    let Some(size @ (1 | 2 | 4 | 8)) = size_of(kind) else { return Type::Opaque };
    let encoding = |kind: Die| match kind.attribute(gimli::DW_AT_encoding) {
        Some(AttributeValue::Encoding(encoding)) => Some(encoding),
        _ => None,
    };
    let is_signed =
        |encoding| [gimli::DW_ATE_signed, gimli::DW_ATE_signed_char].contains(&encoding);
    match (kind.tag(), encoding(kind)) {
        // Without const, it is as likely to be a buffer that holds nothing yet.
        (gimli::DW_TAG_pointer_type, _) if is_char(kind.kind()) && peel(kind.kind()).1 => {
            Type::Text(size)
        }
        _ if is_pointer(kind) => Type::Pointer(size),
        (gimli::DW_TAG_enumeration_type, own) => {
            let constant = |die: Die| match die.own(gimli::DW_AT_const_value)? {
                AttributeValue::Sdata(value) => Some((value as u64, die.name()?)),
                value => Some((value.udata_value()?, die.name()?)),
            };
            let signed = own.or_else(|| encoding(peel(kind.kind()).0?)).is_none_or(is_signed);
            Type::Enum {
                size,
                signed,
                names: kind.children().into_iter().filter_map(constant).collect(),
            }
        }
        (gimli::DW_TAG_base_type, Some(gimli::DW_ATE_boolean)) => Type::Bool,
        (gimli::DW_TAG_base_type, Some(gimli::DW_ATE_float)) => Type::Float(size),
        (gimli::DW_TAG_base_type, Some(encoding)) if is_signed(encoding) => Type::Signed(size),
        (
            gimli::DW_TAG_base_type,
            Some(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF),
        ) => Type::Unsigned(size),
        _ => Type::Opaque,
    }
}

/// As C would write it, near enough to recognise.
pub fn spell(kind: Option<Die>) -> String {
    let (mut before, mut after) = (String::new(), String::new());
    for die in std::iter::successors(kind, Die::kind).take(MOST_ALIASES) {
        match (die.tag(), die.name()) {
            (gimli::DW_TAG_structure_type, name) => {
                return format!("{before}struct {}{after}", name.unwrap_or_default());
            }
            (gimli::DW_TAG_enumeration_type, name) => {
                return format!("{before}enum {}{after}", name.unwrap_or_default());
            }
            (_, Some(name)) => return format!("{before}{name}{after}"),
            (gimli::DW_TAG_const_type, _) => before = "const ".into(),
            (gimli::DW_TAG_array_type, _) => after.insert_str(0, "[]"),
            (gimli::DW_TAG_subroutine_type, _) => return format!("function{after}"),
            _ if is_pointer(die) => (before, after) = (String::new(), format!("*{after}")),
            _ => {}
        }
    }
    format!("{before}void{after}")
}
