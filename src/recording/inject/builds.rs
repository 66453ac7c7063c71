//! Build-ids for the mappings that lack one.

use std::collections::HashSet;
use std::time::SystemTime;

use crate::binary::{Binary, Cache, Elf};
use crate::capture::wire;
use crate::model::{Body, Pid};
use crate::os::{Root, RootedPath, kallsyms};
use crate::recording::decode::Layouts;
use crate::recording::{Input, header};

const MOST_PATHS: usize = 1 << 16;

pub struct Builds {
    is_wanted: bool,
    recorded: SystemTime,
    seen: HashSet<Vec<u8>>,
    /// Those that the recording had, and then the new ones.
    pub records: Vec<u8>,
    pub warnings: Vec<String>,
}

impl Builds {
    pub fn new(input: &Input, is_wanted: bool) -> Self {
        Self {
            is_wanted,
            recorded: input.modified,
            seen: input.header.build_ids().map(|(path, _)| path.into()).collect(),
            records: input.header.features.get(&header::BUILD_IDS).cloned().unwrap_or_default(),
            warnings: Vec::new(),
        }
    }

    /// The new record, if the mapping is the first of a file that is still the same.
    pub fn add(&mut self, layouts: &Layouts, record: &[u8]) -> Option<Vec<u8>> {
        if !self.is_wanted {
            return None;
        }
        let record = wire::context(layouts.of(record).ok()?.1, record)??;
        let Body::Mapping(mapping) = record.body else { return None };
        let is_file = mapping.has_file()
            && record.pid != Pid::KERNEL
            && !mapping.path.starts_with(kallsyms::KERNEL.as_bytes());
        if !is_file || self.seen.len() >= MOST_PATHS || !self.seen.insert(mapping.path.into()) {
            return None;
        }
        let elf = Elf::open_mapped(
            &RootedPath::ours(Elf::mapped_name(&mapping, None)),
            &mapping,
            Some(self.recorded),
        )?;
        let mut added = Vec::new();
        header::put_build_id(&mut added, mapping.path, elf.build_id()?, false);
        self.records.extend(&added);
        let kept = Cache::locate().and_then(|cache| cache.keep(&Binary::new(elf, &Root::Ours)));
        if let Err(error) = kept
            && self.warnings.is_empty()
        {
            self.warnings.push(format!(
                "cannot add {} to the build-id cache: {error:#}",
                mapping.file().display()
            ));
        }
        Some(added)
    }
}
