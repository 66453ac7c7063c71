//! An ELF file and a mapping for each JIT function that a sample runs in or returns to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as perf;

use super::elf::{self, Image};
use crate::capture::wire::{self, Stamp};
use crate::model::{
    Body, Clock, FileIdentity, FileOffset, Mapping, Pid, ProcessAddress, Record, Timestamp,
    little_endian,
};
use crate::recording::decode::Layouts;
use crate::recording::encode;
use crate::symbols::jit::{self, Dump, Owner, Timing};

const MOST_PROCESSES: usize = 1 << 12;

pub struct Jitted {
    folder: PathBuf,
    clock: Clock,
    processes: HashMap<Pid, Process>,
    dump_count: usize,
    file_count: usize,
    warnings: BTreeSet<String>,
}

struct Process {
    dump: Dump,
    is_read: bool,
    /// For each entry of the dump that has a file: its path, its build-id and the size to map.
    files: HashMap<usize, (PathBuf, FileIdentity, u64)>,
    /// What perf now believes: by each start, the end and the entry.
    mapped: BTreeMap<u64, (u64, usize)>,
}

impl Process {
    fn unmap(&mut self, start: u64, end: u64) {
        let overlapping =
            self.mapped.range(..end).rev().take_while(|(_, (other_end, _))| *other_end > start);
        for other in overlapping.map(|(other, _)| *other).collect::<Vec<_>>() {
            self.mapped.remove(&other);
        }
    }
}

impl Jitted {
    pub fn new(folder: PathBuf, clock: Clock) -> Self {
        Self {
            folder,
            clock,
            processes: HashMap::new(),
            dump_count: 0,
            file_count: 0,
            warnings: BTreeSet::new(),
        }
    }

    /// Takes the records in the order of their times, and adds to `out` what must come before each.
    pub fn follow(&mut self, layouts: &Layouts, record: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (_, layout) = layouts.of(record)?;
        if wire::kind(record) != perf::PERF_RECORD_SAMPLE {
            if let Some(found) = wire::context(layout, record).flatten() {
                self.update(&found);
            }
            return Ok(());
        }
        let Some(parts) = layout.split(record) else { return Ok(()) };
        let Some(process) = self.processes.get_mut(&parts.stamp.pid) else { return Ok(()) };
        let time = Timestamp(parts.stamp.time.0.saturating_sub_signed(self.clock.lead));
        if !std::mem::replace(&mut process.is_read, true) {
            let read = process.dump.read(time);
            let fault = match process.dump.timing {
                Timing::Foreign(why) => Some(format!("it is on another clock: {why}")),
                _ => read.err().map(|error| error.to_string()),
            };
            self.warnings.extend(fault.map(|fault| {
                format!("cannot use all of {}: {fault}", process.dump.path.display())
            }));
        }
        if process.dump.timing != Timing::Shared {
            return Ok(());
        }
        // Any word of a copied stack may be a return address.
        let words = [parts.call_chain, parts.stack().unwrap_or_default()]
            .into_iter()
            .flat_map(|bytes| bytes.chunks_exact(8));
        for address in
            words.map(little_endian).flat_map(|word| [word.wrapping_sub(1), word]).chain([parts.ip])
        {
            let table = &process.dump.table;
            let Some(index) = table.near_time(address, time, true) else {
                continue;
            };
            let start = table.get(index).start;
            if process.mapped.get(&start).is_some_and(|(_, known)| *known == index) {
                continue;
            }
            if !process.files.contains_key(&index) {
                let image = elf::build(table.get(index), &process.dump.details(index))?;
                let path =
                    self.folder.join(format!("jitted-{}-{}.so", parts.stamp.pid, self.file_count));
                save(&path, &image).with_context(|| format!("cannot write {}", path.display()))?;
                process.files.insert(
                    index,
                    (path, FileIdentity::of_build(&image.build_id), image.mapped_size),
                );
                self.file_count += 1;
            }
            let end = start.saturating_add(process.files[&index].2);
            process.unmap(start, end);
            process.mapped.insert(start, (end, index));
            let (path, identity, size) = &process.files[&index];
            let mapping = Mapping {
                start: ProcessAddress(start),
                size: *size,
                offset: FileOffset(elf::CODE_OFFSET),
                path: path.as_os_str().as_bytes(),
                identity: *identity,
            };
            let just_before = Timestamp(parts.stamp.time.0.saturating_sub(1));
            encode::mapping(
                out,
                &mapping,
                true,
                layout,
                &Stamp { time: just_before, ..parts.stamp },
            );
        }
        Ok(())
    }

    fn update(&mut self, record: &Record<'_>) {
        match &record.body {
            Body::Mapping(mapping) if jit::is_dump_name(mapping.name()) => {
                self.open(record, mapping)
            }
            // The kernel reports anonymous memory again whenever it grows, and perf then forgets
            // what was mapped over it.
            Body::Mapping(mapping) => {
                let (start, end) = (mapping.start.0, mapping.start.0.saturating_add(mapping.size));
                self.processes.entry(record.pid).and_modify(|process| process.unmap(start, end));
            }
            Body::Renamed { by_exec: true, .. } => drop(self.processes.remove(&record.pid)),
            Body::Forked { parent_pid, .. } if *parent_pid != record.pid => {
                drop(self.processes.remove(&record.pid))
            }
            _ => {}
        }
    }

    fn open(&mut self, record: &Record<'_>, mapping: &Mapping<'_>) {
        if self.processes.contains_key(&record.pid) || self.processes.len() == MOST_PROCESSES {
            return;
        }
        let mapped = Timestamp(record.time.0.saturating_sub_signed(self.clock.lead));
        match Dump::open(
            &Owner::recorded(record.pid, None),
            mapping.file(),
            Timing::new(&self.clock, mapped),
        ) {
            Ok(dump) => {
                self.dump_count += 1;
                let (files, mapped) = (HashMap::new(), BTreeMap::new());
                self.processes.insert(record.pid, Process { dump, is_read: false, files, mapped });
            }
            Err(error) if self.warnings.len() < 20 => {
                self.warnings.insert(format!(
                    "cannot take JIT names from {}: {error}",
                    mapping.file().display()
                ));
            }
            Err(_) => {}
        }
    }

    pub fn finish(self) -> impl Iterator<Item = String> {
        let summary = match self.dump_count {
            0 => "the recording maps no jitdump file that can be read; node writes one with --perf-prof".into(),
            _ => format!("wrote {} files of JIT code to {}", self.file_count, self.folder.display()),
        };
        self.warnings.into_iter().chain([summary])
    }
}

/// Replaces whatever has the name, and so writes through no link.
fn save(path: &std::path::Path, image: &Image) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    file.write_all(&image.bytes)?;
    crate::os::output_file::give_to_caller(&file.persist(path)?);
    Ok(())
}
