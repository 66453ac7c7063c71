//! One loaded copy of the program, with its own settings, scratch space and rings.
//!
//! System calls, uprobes and kprobes each have one. Only a uprobe's may sleep, and a kprobe's can
//! fire while one of the others holds the lock of its ring.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use bytemuck::Pod;

use super::layouts::Settings;
use super::loader::{Compiled, Loader, MapSize};
use super::{Ring, errands};
use crate::capture::transport::shared_memory::SharedMemory;
use crate::fetch::{self, Code, Op};
use crate::os::kernel::page_size;

pub const MOST_THREADS: u32 = 1 << 16;
/// One that is forgotten looks as if it had lost a record.
const MOST_STREAMS: u32 = 1 << 16;
/// So many processes are remembered to have mapped a probed file as data.
const MOST_MAPPERS: u32 = 1024;
/// The maps that say which threads are traced, and what has been lost.
const COMMON_MAPS: [&str; 5] = [".bss", "seats", "unseated", "listed", "linked"];

pub struct Instance {
    pub loader: Arc<Loader>,
    ring_count: usize,
    largest_record: usize,
}

pub struct Blueprint<'a> {
    /// Without those of the rings.
    pub settings: Settings,
    pub code: &'a Code,
    pub ring_count: usize,
    pub ring_size: usize,
    pub cpus_per_ring: usize,
    /// How many entries each of these maps has. Any other that depends on the run has one.
    pub entries: &'a [(&'a str, usize)],
}

impl<'a> Blueprint<'a> {
    /// With the smallest ring that there can be.
    pub fn new(settings: Settings, code: &'a Code, entries: &'a [(&'a str, usize)]) -> Self {
        Self { settings, code, ring_count: 1, ring_size: page_size(), cpus_per_ring: 1, entries }
    }
}

impl Instance {
    /// It has the common maps of any `sibling`.
    pub fn new(
        blueprint: &Blueprint<'_>,
        programs: &[&str],
        compiled: &Compiled,
        sibling: Option<&Self>,
    ) -> Result<Self> {
        let Blueprint { code, ring_count, ring_size, cpus_per_ring, entries, .. } = *blueprint;
        let has_switches = programs.contains(&"sched_switch");
        let settings = Settings {
            ring_count: ring_count as u32,
            wake_shift: (ring_size / 4 / cpus_per_ring).max(1).ilog2(),
            describes: blueprint.settings.describes
                & u8::from(code.has(Op::Describe) || has_switches),
            tells_netlink: blueprint.settings.describes & u8::from(code.has(Op::IfNetlink)),
            has_streams: code.has(Op::Allowance).into(),
            has_programs: (code.instructions().len() > 1).into(),
            ..blueprint.settings
        };
        let kept_if = |op: Op| if code.has(op) { fetch::MOST_KEPT as u32 } else { 1 };
        let size_of = |name: &str| {
            if COMMON_MAPS.contains(&name)
                && let Some(Ok(map)) = sibling.map(|it| it.loader.map(name))
            {
                return MapSize::Existing(map);
            }
            let given = entries.iter().find(|(known, _)| *known == name).map(|(_, count)| *count);
            match name {
                "scratches" => MapSize::Values(settings.scratch_count, settings.scratch_size()),
                "instructions" => MapSize::Entries(code.instructions().len() as u32),
                "unseated" => MapSize::Entries(MOST_THREADS),
                "streams" if settings.has_streams == 0 => MapSize::Unused,
                "streams" => MapSize::Entries(MOST_STREAMS),
                "kept" => MapSize::Entries(kept_if(Op::Keep)),
                "frame_notes" => MapSize::Entries(kept_if(Op::Frame)),
                "semaphore_requests" if settings.raises_semaphores == 0 => MapSize::Unused,
                "unlinked_programs" if settings.keeps_programs == 0 => MapSize::Unused,
                "namespace_requests" if settings.seeks_causes == 0 => MapSize::Unused,
                "origins" if settings.finds_origins == 0 => MapSize::Unused,
                "link_requests" | "linked" if settings.links_each_process == 0 => MapSize::Unused,
                "mapping_calls" | "probed_files" | "data_mappings" | "mending_requests"
                | "mended"
                    if settings.mends_mappings == 0 =>
                {
                    MapSize::Unused
                }
                "namesakes" | "marks" | "turns" | "awaited" | "stack_budgets" => {
                    given.map_or(MapSize::Unused, |count| MapSize::Entries(count as u32))
                }
                "data_mappings" => MapSize::Entries(MOST_MAPPERS),
                "linked" => MapSize::Entries(MOST_THREADS),
                "semaphore_requests" | "unlinked_programs" | "link_requests"
                | "namespace_requests" | "mending_requests" => {
                    MapSize::Entries(errands::ring_size() as u32)
                }
                "listed" | "commands" | "sites" | "places" | "operations" | "tallies"
                | "probed_files" | "mended" => MapSize::Entries(given.unwrap_or(0).max(1) as u32),
                _ => match name.strip_prefix("ring_").and_then(|index| index.parse::<usize>().ok())
                {
                    Some(index) if index < ring_count => MapSize::Entries(ring_size as u32),
                    Some(_) => MapSize::Unused,
                    None => MapSize::AsDeclared,
                },
            }
        };
        let loader = Loader::new(bytemuck::bytes_of(&settings), programs, compiled, size_of)?;
        // One that is not made in the scratch space is made on the program's small stack.
        let largest_record = (settings.scratch_size() as usize).next_multiple_of(page_size());
        let instance = Self { loader: Arc::new(loader), ring_count, largest_record };
        instance.fill_array("instructions", code.instructions())?;
        Ok(instance)
    }

    pub fn fill_array<T: Pod>(&self, name: &str, items: &[T]) -> Result<()> {
        const { assert!(size_of::<T>().is_multiple_of(8), "the kernel pads each item to a word") };
        let memory = SharedMemory::map(self.loader.map(name)?, size_of_val(items))?;
        for (index, word) in bytemuck::cast_slice::<T, [u8; 8]>(items).iter().enumerate() {
            memory.word(8 * index).store(u64::from_ne_bytes(*word), Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn fill_hash<K: Pod, V: Pod>(
        &self,
        name: &str,
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Result<()> {
        let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        self.loader.map(name)?.update(&keys, &values)
    }

    pub fn map_rings(&self) -> Result<Vec<Ring>> {
        let ring = |index| {
            Ring::for_records_up_to(self.largest_record, self.loader.map(&format!("ring_{index}"))?)
                .context("cannot map a BPF ring")
        };
        (0..self.ring_count).map(ring).collect()
    }
}
