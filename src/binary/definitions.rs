//! The C++ classes that one unit only declares, and another defines.
//!
//! A class has one definition in a program, so its full name finds it. That is not so in C.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use gimli::{DW_AT_name, DwTag, UnitRef};
use rustc_hash::FxHashMap;

use super::{Die, DieId, Reader, Units};

/// By the hash of the full name.
#[derive(Default)]
pub(super) struct Definitions(FxHashMap<u64, DieId>);

const TOP: u64 = 0;

fn within(scope: u64, name: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((scope, name))
}

fn is_scope(tag: DwTag) -> bool {
    use gimli::{DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_union_type};
    [DW_TAG_namespace, DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type].contains(&tag)
}

fn is_cpp(language: Option<gimli::AttributeValue<Reader<'_>>>) -> bool {
    matches!(language, Some(gimli::AttributeValue::Language(found)) if found.static_string().is_some_and(|name| name.contains("C_plus_plus")))
}

impl Definitions {
    pub fn new(units: &Units) -> Self {
        // A damaged unit keeps what was read before the damage.
        let add =
            |share: &mut Self, unit: UnitRef<'_, Reader<'_>>, root| _ = share.add_unit(unit, root);
        Self(units.visit(None, add).into_iter().flat_map(|share| share.0).collect())
    }

    fn add_unit(&mut self, unit: UnitRef<'_, Reader<'_>>, root: DieId) -> gimli::Result<()> {
        let (mut entries, mut entry) =
            (unit.entries_raw(None)?, gimli::DebuggingInformationEntry::null());
        entries.read_entry(&mut entry)?;
        // The scope at each depth, as far as all of them have names.
        let mut scopes = vec![TOP];
        let is_wanted = is_cpp(entry.attr_value(gimli::DW_AT_language));
        while is_wanted && !entries.is_empty() {
            let (mut start, depth) = (entries.clone(), entries.next_depth() as usize);
            let Some(shape) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(shape.attributes())?;
            scopes.truncate(depth);
            if scopes.len() != depth || !is_scope(shape.tag()) {
                continue;
            }
            let Some(&outer) = scopes.last() else { continue };
            start.read_entry(&mut entry)?;
            let Some(name) = entry.attr_value(DW_AT_name) else { continue };
            let full = within(outer, unit.attr_string(name)?.slice());
            scopes.push(full);
            if entry.attr_value(gimli::DW_AT_byte_size).is_some() {
                self.0.entry(full).or_insert(root.at(entry.offset()));
            }
        }
        Ok(())
    }

    /// None for what cannot be found by its name.
    pub fn key(declaration: Die) -> Option<u64> {
        is_cpp(declaration.root().own(gimli::DW_AT_language)).then_some(())?;
        let mut path = declaration.ancestors().into_iter().skip(1).chain([declaration]);
        path.try_fold(TOP, |scope, die| {
            if is_scope(die.tag()) { Some(within(scope, die.text(DW_AT_name)?)) } else { None }
        })
    }

    pub fn get(&self, key: u64) -> Option<DieId> {
        self.0.get(&key).copied()
    }
}
