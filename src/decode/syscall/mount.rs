//! What `statmount` returns.

use super::Decoder;
use super::memory::{Memory, Raw, string};
use crate::abi::layouts::STATMOUNT;
use crate::model::Value;

/// The strings start here, and the fields give their offsets from here.
const STRINGS: usize = 512;
const PATHS: [&str; 3] = ["mnt_root", "mnt_point", "sb_source"];
const TEXTS: [&str; 3] = ["mnt_opts", "fs_type", "fs_subtype"];
/// Each of these follows the field that counts its strings.
const LISTS: [&str; 4] = ["opt_array", "opt_sec_array", "mnt_uidmap", "mnt_gidmap"];

impl<'a> Decoder<'a> {
    pub(super) fn mount_status(
        &self,
        address: u64,
        room: usize,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let bytes = Some(memory.up_to(address, room))
            .filter(|bytes| !bytes.is_empty() && bytes.len() >= room.min(STRINGS))?;
        let mut status = self.stored(&STATMOUNT, Raw(bytes).slice(0, STRINGS), memory);
        let Value::Struct(fields, _) = &mut status else { return None };
        let mut count = 0;
        for field in fields {
            let offset = match field.value {
                Value::Hex(offset) => offset as usize,
                Value::Uint(number) => {
                    count = number as usize;
                    continue;
                }
                _ => continue,
            };
            let strings = Raw(bytes).from(STRINGS.saturating_add(offset));
            field.value = match &*field.name {
                _ if strings.is_empty() => continue,
                name if PATHS.contains(&name) => string(strings, super::arguments::LONGEST_PATH),
                name if TEXTS.contains(&name) => string(strings, self.options.limit),
                name if LISTS.contains(&name) => {
                    let items = strings
                        .split_inclusive(|&byte| byte == 0)
                        .take(count.min(self.most_items()));
                    let items: Vec<_> =
                        items.map(|item| string(item, self.options.limit)).collect();
                    let more = items.len() < count;
                    Value::Array(items, more)
                }
                _ => continue,
            };
        }
        Some(status)
    }
}
