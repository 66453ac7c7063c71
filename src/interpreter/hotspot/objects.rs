//! Java's objects: their classes, and the fields that point to others.

use super::layout::Layout;
use super::methods::{pool_text, symbol_text};
use super::streams::Encoding;
use super::tables::Tables;
use crate::interpreter::Memory;

const MOST_FLAGS: u64 = 8192;
const DEEPEST_INHERITANCE: usize = 64;

pub struct Objects {
    pointers: Option<Packing>,
    class_pointers: Option<Packing>,
    /// The class is then in the top bits of the header's one word.
    has_compact_headers: bool,
    superclass: u64,
    loader_data: u64,
    loader: u64,
    pool: u64,
    fields: FieldList,
}

/// How 32 bits stand for an address.
#[derive(Clone, Copy)]
struct Packing {
    base: u64,
    shift: u32,
}

/// Each has the offset in a class of its array.
enum FieldList {
    Rows { array: u64, count: u64 },
    Stream { array: u64 },
}

impl Objects {
    /// None under ZGC, whose pointers only the collector can follow.
    pub fn new(memory: &Memory, tables: &Tables) -> Option<Self> {
        let is_on = |name| flag(memory, tables, name) == Some(true);
        if is_on("UseZGC") {
            return None;
        }
        let packing = |class: &str, field: &str| {
            let part = |part: &str| {
                let names = [
                    format!("{class}::{part}"),
                    format!("{class}::{field}.{part}"),
                    format!("Universe::{field}.{part}"),
                ];
                tables.any(&names.each_ref().map(String::as_str)).ok()
            };
            Some(Packing {
                base: memory.word(part("_base")?, 0)?,
                shift: memory.int(part("_shift")?, 0)? as u32 % 64,
            })
        };
        let field = |name| tables.get(name).ok();
        Some(Self {
            pointers: if is_on("UseCompressedOops") {
                Some(packing("CompressedOops", "_narrow_oop")?)
            } else {
                None
            },
            class_pointers: if is_on("UseCompressedClassPointers") {
                Some(packing("CompressedKlassPointers", "_narrow_klass")?)
            } else {
                None
            },
            has_compact_headers: is_on("UseCompactObjectHeaders"),
            superclass: field("Klass::_super")?,
            loader_data: field("Klass::_class_loader_data")?,
            loader: field("ClassLoaderData::_class_loader")?,
            pool: field("InstanceKlass::_constants")?,
            fields: match field("InstanceKlass::_fieldinfo_stream") {
                Some(array) => FieldList::Stream { array },
                None => FieldList::Rows {
                    array: field("InstanceKlass::_fields")?,
                    count: field("InstanceKlass::_java_fields_count")?,
                },
            },
        })
    }

    fn class_of(&self, memory: &Memory, object: u64) -> Option<u64> {
        match self.class_pointers {
            Some(packing) if self.has_compact_headers => {
                packing.unpack(memory.word(object, 0)? >> 42)
            }
            Some(packing) => packing.unpack(memory.number(object, 8, 4)?),
            None => memory.word(object, 8),
        }
    }

    /// As `java/lang/Object`.
    pub fn class_name(&self, memory: &Memory, layout: &Layout, object: u64) -> Option<Vec<u8>> {
        symbol_text(
            memory,
            layout,
            memory.word(self.class_of(memory, object)?, layout.method.class_name)?,
        )
    }

    /// Whether one of the JVM's own loaders has loaded the class, so that it is never unloaded.
    pub fn is_permanent(&self, memory: &Memory, layout: &Layout, class: u64) -> Option<bool> {
        let handle = memory.word(memory.word(class, self.loader_data)?, self.loader)?;
        if handle == 0 {
            return Some(true);
        }
        let loader = self.class_name(memory, layout, memory.word(handle, 0)?)?;
        Some(loader.starts_with(b"jdk/internal/loader/ClassLoaders$"))
    }

    /// What a field points to, if the object is of the class that declares it and the field is not null.
    pub fn follow(
        &self,
        memory: &Memory,
        layout: &Layout,
        object: u64,
        (owner, field): (&str, &str),
    ) -> Option<u64> {
        let classes = std::iter::successors(self.class_of(memory, object), |&class| {
            memory.word(class, self.superclass)
        });
        let name_of =
            |class| symbol_text(memory, layout, memory.word(class, layout.method.class_name)?);
        let class = classes
            .take(DEEPEST_INHERITANCE)
            .find(|&class| name_of(class).is_some_and(|name| name == owner.as_bytes()))?;
        let pool = memory.word(class, self.pool)?;
        let is_it = |name| {
            pool_text(memory, layout, pool, name).is_some_and(|name| name == field.as_bytes())
        };
        let (_, offset) =
            self.fields.read(memory, class)?.into_iter().find(|&(name, _)| is_it(name))?;
        match self.pointers {
            Some(packing) => packing.unpack(memory.number(object, offset, 4)?),
            None => memory.word(object, offset).filter(|&address| address != 0),
        }
    }
}

impl Packing {
    fn unpack(self, packed: u64) -> Option<u64> {
        (packed != 0).then(|| self.base.wrapping_add(packed << self.shift))
    }
}

impl FieldList {
    /// The index of each one's name in the class's pool, and its offset in an object.
    fn read(&self, memory: &Memory, class: u64) -> Option<Vec<(u64, u64)>> {
        /// An array starts with its length.
        const ITEMS: u64 = 4;
        match *self {
            Self::Rows { array, count } => {
                const ROW_SIZE: u64 = 12;
                let rows = memory.word(class, array)?.wrapping_add(ITEMS);
                let read = |row: u64| {
                    Some((memory.number(rows, row + 2, 2)?, memory.number(rows, row + 8, 4)? >> 2))
                };
                (0..memory.number(class, count, 2)?).map(|index| read(index * ROW_SIZE)).collect()
            }
            Self::Stream { array } => {
                /// Each of these flags adds a number to its field.
                const ADDITIONS: u64 = 0b10101;
                let mut bytes = memory.stream(memory.word(class, array)?.wrapping_add(ITEMS));
                let mut number = || Encoding::WithoutZeros.unsigned(&mut bytes).map(u64::from);
                let (declared, _injected) = (number()?.min(u16::MAX.into()), number()?);
                let read = |_| {
                    let [name, _type, offset, _access, flags] = [(); 5].map(|()| number());
                    for _ in 0..(flags? & ADDITIONS).count_ones() {
                        number()?;
                    }
                    name.zip(offset)
                };
                (0..declared).map(read).collect()
            }
        }
    }
}

fn flag(memory: &Memory, tables: &Tables, wanted: &str) -> Option<bool> {
    let field = |name| tables.get(name).ok();
    let (first, size, name) =
        (memory.word(field("JVMFlag::flags")?, 0)?, field("JVMFlag")?, field("JVMFlag::_name")?);
    let count = memory.word(field("JVMFlag::numFlags")?, 0)?.min(MOST_FLAGS);
    let is_it = |&flag: &u64| {
        memory
            .word(flag, name)
            .and_then(|text| memory.bytes(text, wanted.len() as u64 + 1))
            .is_some_and(|text| text.strip_suffix(&[0]) == Some(wanted.as_bytes()))
    };
    let found = (0..count).map(|index| first.wrapping_add(size.wrapping_mul(index))).find(is_it)?;
    Some(memory.number(memory.word(found, field("JVMFlag::_addr")?)?, 0, 1)? != 0)
}
