//! A method's name, file and lines.

use std::ops::Range;

use super::LANGUAGE;
use super::layout::{FileIndex, HiddenFlag, Layout};
use crate::interpreter::Memory;
use crate::model::Place;

const HAS_LINES: u64 = 1;
/// No method has more rows, and no row more bytes.
const LONGEST_LINE_TABLE: usize = 11 << 16;

pub struct Method {
    pub address: u64,
    pub class: u64,
    /// As `package.Class.method`.
    pub name: Vec<u8>,
    pub bytecode: Range<u64>,
    pub is_hidden: bool,
    file: Option<Vec<u8>>,
    has_lines: bool,
}

impl Method {
    /// None unless all of it is as a method is.
    pub fn read(memory: &Memory, layout: &Layout, address: u64) -> Option<Self> {
        let fields = &layout.method;
        let constant = memory.word(address, fields.constant_part)?;
        let pool = memory.word(constant, fields.pool)?;
        let class = memory.word(pool, fields.pool_class)?;
        let in_pool = |index| pool_text(memory, layout, pool, index);
        let mut name = symbol_text(memory, layout, memory.word(class, fields.class_name)?)?;
        name.iter_mut().filter(|byte| **byte == b'/').for_each(|byte| *byte = b'.');
        name.push(b'.');
        name.extend(in_pool(memory.number(constant, fields.name_index, 2)?)?);
        let file_index = match fields.file_index {
            FileIndex::InClass(field) => memory.number(class, field, 2)?,
            FileIndex::InPool(field) => memory.number(pool, field, 2)?,
        };
        let flags = memory.number(constant, fields.flags, 2)?;
        let start = constant.wrapping_add(fields.constant_part_size);
        Some(Self {
            address,
            class,
            name,
            bytecode: start..start.wrapping_add(memory.number(constant, fields.code_size, 2)?),
            is_hidden: match fields.is_hidden {
                HiddenFlag::InMethod { flags, bit } => memory.number(address, flags, 2)? & bit != 0,
                HiddenFlag::InConstantPart { bit } => flags & bit != 0,
            },
            file: if file_index == 0 { None } else { Some(in_pool(file_index)?) },
            has_lines: flags & HAS_LINES != 0,
        })
    }

    pub fn is_native(&self) -> bool {
        self.bytecode.is_empty()
    }

    /// `index` is that of a bytecode, where it is known.
    pub fn place(&self, memory: &Memory, layout: &Layout, index: Option<u32>) -> Place {
        let table = memory.stream(self.bytecode.end).take(LONGEST_LINE_TABLE);
        Place {
            symbol: Some(self.name.clone()),
            file: self.file.clone(),
            line: match index {
                Some(index) if self.has_lines => layout.encoding.line_of(index, table),
                _ => None,
            },
            language: Some(LANGUAGE),
            ..Place::default()
        }
    }
}

pub fn symbol_text(memory: &Memory, layout: &Layout, symbol: u64) -> Option<Vec<u8>> {
    let length = memory.number(symbol, layout.method.symbol_length, 2)?;
    let text = memory.bytes(symbol.wrapping_add(layout.method.symbol_text), length)?;
    // A class file's text has no NUL, and no name is empty.
    Some(text).filter(|text| !text.is_empty() && !text.contains(&0))
}

pub fn pool_text(memory: &Memory, layout: &Layout, pool: u64, index: u64) -> Option<Vec<u8>> {
    let items = pool.wrapping_add(layout.method.pool_header_size);
    symbol_text(memory, layout, memory.word(items, 8 * index)?)
}
