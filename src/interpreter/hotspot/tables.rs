//! The tables in which a JVM describes its structures.

use rustc_hash::FxHashMap;

use crate::interpreter::Memory;

const MOST_ROWS: u64 = 8192;

/// `Type::field` gives an offset, or the address of a static field. `Type` gives a size.
pub struct Tables(FxHashMap<String, u64>);

impl Tables {
    /// `export` gives the address of a symbol in the process.
    pub fn read(memory: &Memory, export: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let value = |name: &str| memory.word(export(&format!("gHotSpotVM{name}"))?, 0);
        let text = |row, column| {
            let address = memory.word(row, column).filter(|&address| address != 0)?;
            String::from_utf8(memory.c_name(address)).ok()
        };
        let rows = |table: &str| {
            let first = value(&format!("{table}s"))?;
            let stride = value(&format!("{table}EntryArrayStride"))?;
            let name = value(&format!("{table}EntryTypeNameOffset"))?;
            let all =
                (0..MOST_ROWS).map(move |index| first.wrapping_add(stride.wrapping_mul(index)));
            Some(all.map_while(move |row| Some((row, text(row, name)?))))
        };
        let column = |name| value(&format!("StructEntry{name}Offset"));
        let (name, is_static) = (column("FieldName")?, column("IsStatic")?);
        let (offset, address) = (column("Offset")?, column("Address")?);
        let mut all = FxHashMap::default();
        for (row, owner) in rows("Struct")? {
            let place = if memory.int(row, is_static)? == 0 { offset } else { address };
            all.insert(format!("{owner}::{}", text(row, name)?), memory.word(row, place)?);
        }
        let size = value("TypeEntrySizeOffset")?;
        for (row, name) in rows("Type")? {
            all.insert(name, memory.word(row, size)?);
        }
        (!all.is_empty()).then_some(Self(all))
    }

    /// The first of these that is there. Fields move from class to class between versions.
    pub fn any(&self, names: &[&str]) -> Result<u64, String> {
        let found = names.iter().find_map(|name| self.0.get(*name));
        found.copied().ok_or_else(|| format!("this JVM does not describe {}", names.join(" or ")))
    }

    pub fn get(&self, name: &str) -> Result<u64, String> {
        self.any(&[name])
    }
}
