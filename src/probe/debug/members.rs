//! What DWARF's types are made of.

use gimli::AttributeValue;

use crate::binary::Die;

/// References can form a cycle in a damaged file.
pub const MOST_ALIASES: usize = 64;
const MOST_NESTED: usize = 1024;
/// No object is this large, so sums of sizes cannot overflow.
const LARGEST: u64 = 1 << 40;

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
    let mut next = kind;
    for _ in 0..MOST_ALIASES {
        let Some(die) = next else { break };
        let tag = die.tag();
        if !ALIASES.contains(&tag) {
            return (Some(die), is_const);
        }
        is_const |= tag == gimli::DW_TAG_const_type;
        next = die.kind();
    }
    (None, is_const)
}

/// The same type, from the unit that has its members.
pub fn defined(kind: Option<Die>) -> Option<Die> {
    peel(kind).0.map(Die::defined)
}

pub fn is_pointer(kind: Die) -> bool {
    [gimli::DW_TAG_pointer_type, gimli::DW_TAG_reference_type, gimli::DW_TAG_rvalue_reference_type]
        .contains(&kind.tag())
}

pub fn has_members(kind: Die) -> bool {
    [gimli::DW_TAG_structure_type, gimli::DW_TAG_class_type, gimli::DW_TAG_union_type]
        .contains(&kind.tag())
}

pub fn is_aggregate(kind: Die) -> bool {
    peel(Some(kind)).0.is_some_and(|kind| {
        has_members(kind)
            || kind.tag() == gimli::DW_TAG_array_type
            || encoding(kind) == Some(gimli::DW_ATE_complex_float)
    })
}

pub fn is_char(kind: Option<Die>) -> bool {
    peel(kind).0.and_then(|kind| kind.text(gimli::DW_AT_name)) == Some(b"char")
}

pub fn encoding(kind: Die) -> Option<gimli::DwAte> {
    let AttributeValue::Encoding(encoding) = kind.own(gimli::DW_AT_encoding)? else { return None };
    Some(encoding)
}

fn small(die: Die, name: gimli::DwAt) -> Option<usize> {
    die.own(name)?.udata_value().filter(|&number| number < LARGEST).map(|number| number as usize)
}

pub fn constant(value: AttributeValue<crate::binary::Reader>) -> Option<u64> {
    value.udata_value().or_else(|| value.sdata_value().map(|number| number as u64))
}

/// An array's lengths, outermost first. None for one that is not fixed.
pub fn lengths(array: Die) -> Vec<Option<usize>> {
    let length = |range: Die| {
        small(range, gimli::DW_AT_count)
            .or_else(|| Some(small(range, gimli::DW_AT_upper_bound)? + 1))
    };
    array.children().into_iter().take(MOST_ALIASES).map(length).collect()
}

pub fn size_of(kind: Die) -> Option<usize> {
    let (mut kind, mut count) = (peel(Some(kind)).0?, 1_usize);
    for _ in 0..MOST_ALIASES {
        if kind.own(gimli::DW_AT_declaration).is_some()
            && let Some(string) = super::containers::usual_string(kind)
        {
            return string.size().checked_mul(count).filter(|&size| (size as u64) < LARGEST);
        }
        kind = kind.defined();
        let is_address = is_pointer(kind) || kind.tag() == gimli::DW_TAG_unspecified_type;
        let of_address = || is_address.then(|| kind.unit.encoding().address_size.into());
        if let Some(size) = small(kind, gimli::DW_AT_byte_size).or_else(of_address) {
            return size.checked_mul(count).filter(|&size| (size as u64) < LARGEST);
        } else if kind.tag() != gimli::DW_TAG_array_type {
            break;
        }
        count = lengths(kind)
            .into_iter()
            .try_fold(count, |count, length| count.checked_mul(length.unwrap_or(0)))?;
        kind = peel(kind.kind()).0?;
    }
    None
}

pub struct Member<'a> {
    pub name: String,
    pub kind: Option<Die<'a>>,
    /// None for a virtual base, whose place varies.
    pub offset: Option<usize>,
    /// For a bit field, how many bits come ahead of it in its first byte, and how many it has.
    pub bits: Option<(usize, usize)>,
    pub is_in_union: bool,
}

/// Whether it takes room in an object, as a static member does not.
pub fn is_stored(die: Die) -> bool {
    let is_static =
        die.own(gimli::DW_AT_external).is_some() || die.own(gimli::DW_AT_declaration).is_some();
    die.tag() == gimli::DW_TAG_inheritance || (die.tag() == gimli::DW_TAG_member && !is_static)
}

/// A member's offset and its bits.
pub fn place_of(member: Die) -> (Option<usize>, Option<(usize, usize)>) {
    let offset = match member.own(gimli::DW_AT_data_member_location) {
        None => Some(0),
        Some(value) => match value
            .exprloc_value()
            .map(|found| super::location::operations(member, found))
            .as_deref()
        {
            // DWARF 2 has only this form.
            Some([gimli::Operation::PlusConstant { value }]) if *value < LARGEST => {
                Some(*value as usize)
            }
            Some(_) => None,
            None => small(member, gimli::DW_AT_data_member_location),
        },
    };
    let Some(width) = small(member, gimli::DW_AT_bit_size) else { return (offset, None) };
    // Before DWARF 4, bits count down from the top of a word of the member's type.
    let from_top = || {
        let size = small(member, gimli::DW_AT_byte_size).or_else(|| size_of(member.kind()?))?;
        let above = constant(member.own(gimli::DW_AT_bit_offset)?)? as i32;
        (8 * (offset? + size)).checked_add_signed(-(above as isize))?.checked_sub(width)
    };
    let first = small(member, gimli::DW_AT_data_bit_offset).or_else(from_top);
    (first.map(|bit| bit / 8), first.map(|bit| (bit % 8, width)))
}

/// With those of its bases and of its anonymous members, as the source can name them.
pub fn members(kind: Die<'_>) -> Vec<Member<'_>> {
    let (mut found, mut nested_left) = (Vec::new(), MOST_NESTED);
    add_members(kind, 0, false, &mut found, &mut nested_left);
    // A member hides one of the same name in a base.
    let mut seen = rustc_hash::FxHashSet::default();
    for (index, member) in found.iter_mut().enumerate().rev() {
        if !seen.insert(member.name.clone()) {
            member.name = format!("{}#{index}", member.name);
        }
    }
    found
}

fn add_members<'a>(
    kind: Die<'a>,
    start: usize,
    is_in_union: bool,
    found: &mut Vec<Member<'a>>,
    nested_left: &mut usize,
) {
    let is_in_union = is_in_union || kind.tag() == gimli::DW_TAG_union_type;
    for die in kind.children().into_iter().filter(|die| is_stored(*die)) {
        let ((offset, bits), name, inner) = (place_of(die), die.name(), peel(die.kind()).0);
        let inner = if name.is_none() { inner.map(Die::defined) } else { inner };
        let offset = offset.map(|offset| start + offset);
        let is_defined =
            |inner: &Die| has_members(*inner) && inner.own(gimli::DW_AT_declaration).is_none();
        match (name, inner.filter(is_defined), offset) {
            (Some(name), ..) if name.starts_with("_vptr") => {}
            (None, Some(inner), Some(offset)) if *nested_left > 0 => {
                *nested_left -= 1;
                add_members(inner, offset, is_in_union, found, nested_left);
            }
            (None, ..) if bits.is_some() => {}
            (name, ..) => {
                let name = name.or_else(|| inner?.name()).unwrap_or_default();
                // rustc calls the fields of a tuple __0, __1 and so on.
                let position = name.strip_prefix("__").filter(|rest| rest.parse::<usize>().is_ok());
                found.push(Member {
                    name: position.unwrap_or(&name).into(),
                    kind: die.kind(),
                    offset,
                    bits,
                    is_in_union,
                });
            }
        }
    }
}

pub struct Case<'a> {
    pub tag: Option<u64>,
    pub name: String,
    pub fields: Die<'a>,
}

/// Its offset and its size.
pub type Tag = (usize, usize);

/// Of a Rust enum.
pub fn cases(kind: Die<'_>) -> Option<(Option<Tag>, Vec<Case<'_>>)> {
    let part = kind.children().into_iter().find(|die| die.tag() == gimli::DW_TAG_variant_part)?;
    let tag = part.own(gimli::DW_AT_discr).and_then(|tag| part.follow(tag));
    let tag = tag.and_then(|tag| Some((place_of(tag).0?, size_of(tag.kind()?)?)));
    let mask = u64::MAX >> (64 - 8 * tag.map_or(8, |(_, size)| size.clamp(1, 8)));
    let mut found = Vec::new();
    for variant in part.children().into_iter().filter(|die| die.tag() == gimli::DW_TAG_variant) {
        let tag = variant.own(gimli::DW_AT_discr_value).map(|value| match value {
            AttributeValue::Block(bytes) => Some(crate::model::little_endian(bytes.slice())),
            value => constant(value),
        });
        let member =
            variant.children().into_iter().find(|die| die.tag() == gimli::DW_TAG_member)?;
        let tag = match tag {
            Some(value) => Some(value? & mask),
            None => None,
        };
        found.push(Case { tag, name: member.name()?, fields: member.kind()? });
    }
    // Without a tag, it is the one case that can exist.
    if tag.is_none() && found.len() > 1 {
        found.retain(|case| !is_uninhabited(case.fields, 0));
    }
    Some((tag, found))
}

/// Whether a Rust type has no value at all, as `Infallible` and `!` have none.
fn is_uninhabited(kind: Die<'_>, depth: usize) -> bool {
    const DEEPEST: usize = 8;
    let (Some(kind), ..DEEPEST) = (peel(Some(kind)).0, depth) else { return false };
    let children = kind.children();
    let holds_none = |die: &Die| die.kind().is_some_and(|kind| is_uninhabited(kind, depth + 1));
    let is_impossible =
        |holder: &Die| holder.children().iter().filter(|die| is_stored(**die)).any(holds_none);
    match (kind.tag(), children.iter().find(|die| die.tag() == gimli::DW_TAG_variant_part)) {
        (gimli::DW_TAG_base_type, _) => kind.text(gimli::DW_AT_name) == Some(b"!"),
        (gimli::DW_TAG_enumeration_type, _) => children.is_empty(),
        (_, Some(part)) => part
            .children()
            .iter()
            .filter(|die| die.tag() == gimli::DW_TAG_variant)
            .all(is_impossible),
        (gimli::DW_TAG_structure_type, _) => is_impossible(&kind),
        _ => false,
    }
}
