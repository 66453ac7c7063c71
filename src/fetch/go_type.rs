//! How a Go program describes its own types, from 1.17 on (internal/abi/type.go).

pub const BOOL: u64 = 1;
pub const INT: u64 = 2;
pub const INT64: u64 = 6;
pub const UINT: u64 = 7;
pub const UINTPTR: u64 = 12;
pub const FLOAT32: u64 = 13;
pub const FLOAT64: u64 = 14;
pub const COMPLEX64: u64 = 15;
pub const COMPLEX128: u64 = 16;
pub const ARRAY: u64 = 17;
pub const INTERFACE: u64 = 20;
pub const POINTER: u64 = 22;
pub const SLICE: u64 = 23;
pub const STRING: u64 = 24;
pub const STRUCT: u64 = 25;
pub const KIND_MASK: u64 = 31;

/// Among the flags: the name has a `*` ahead of it that is not its own.
pub const EXTRA_STAR: u64 = 2;
/// In the four bytes from the flags to the kind: an interface holds the value itself, and no pointer
/// to it. Go 1.26 has moved this bit from the last of them to the first.
pub const IS_DIRECT: u64 = 32 | 32 << 24;
/// With its flags and its length.
pub const LONGEST_NAME: usize = 256;
pub const LONGEST_FIELD_NAME: usize = 48;

/// The offsets in a description. It starts with the size of the type's values.
#[derive(Clone, Copy)]
pub struct Offsets {
    /// How many of those bytes may hold pointers.
    pub pointer_bytes: usize,
    pub flags: usize,
    pub kind: usize,
    pub name: usize,
    /// Of a pointer, a slice or an array.
    pub item: usize,
    /// Of a structure. Each has its name, its type and its offset.
    pub fields: usize,
    /// Of those fields, of an array's items, or of an interface's methods.
    pub count: usize,
    pub end: usize,
}

impl Offsets {
    pub const fn new(word: usize) -> Self {
        let common = 4 * word + 16;
        Self {
            pointer_bytes: word,
            flags: 2 * word + 4,
            kind: 2 * word + 7,
            name: 4 * word + 8,
            item: common,
            fields: common + word,
            count: common + 2 * word,
            end: common + 3 * word,
        }
    }
}
