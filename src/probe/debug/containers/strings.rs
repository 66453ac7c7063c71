//! `std::string`, of which clang may only declare the whole or a part, since the library has its code.

use std::rc::Rc;

use crate::binary::Die;
use crate::fetch::{Sequence, Type};

/// With the usual allocator, its namespace tells its layout.
pub fn usual_string(kind: Die<'_>) -> Option<Type> {
    let arguments = kind.text(gimli::DW_AT_name)?.strip_prefix(b"basic_string<char,")?;
    let allocator =
        str::from_utf8(arguments).ok()?.rsplit(", ").next()?.trim_end_matches([' ', '>']);
    if !["std::", "std::__1::", "std::__ndk1::"]
        .contains(&allocator.strip_suffix("allocator<char")?)
    {
        return None;
    }
    let word = usize::from(kind.unit.encoding().address_size);
    match &*kind.origins().last()?.ancestors().pop()?.name()? {
        "__cxx11" => Some(Type::Sequence(Rc::new(Sequence {
            size: 2 * word + 16,
            word,
            pointer_at: 0,
            length_at: word,
            has_end: false,
            stride: 1,
            item: None,
            may_be_text: false,
        }))),
        "std" => Some(Type::PrefixedText(word)),
        "__1" | "__ndk1" => Some(Type::PackedString(word)),
        _ => None,
    }
}
