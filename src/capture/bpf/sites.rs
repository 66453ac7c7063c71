//! The plan's sites as the program's table, and the trace events that it is attached to.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;

use anyhow::{Context, Result};
use bytemuck::Zeroable;

use super::bulk::{Attaching, Bulk};
use super::layouts::{PATH_PREFIX, Pairing, PlaceKey, Site};
use super::settings::PIECE;
use crate::error::note;
use crate::fetch::{Code, StackCopying};
use crate::os::kernel::page_size;
use crate::probe::{self, ExitKind, Location, Meaning, Plan};
use crate::spec::Sampling;

/// A trace event that fetches nothing, and only makes the program run.
#[derive(Clone)]
pub struct Hook {
    /// Our descriptor of the file that its places are in. None in the kernel.
    pub file: Option<RawFd>,
    pub is_on_return: bool,
    /// Each as definitions spell it, and with its offset in any file.
    pub places: Vec<(String, u64)>,
    /// The first site of its one place. With zero there, the program looks the place up.
    pub cookie: u64,
}

impl Hook {
    pub fn is_in_kernel(&self) -> bool {
        self.file.is_none()
    }
}

/// For one of the two kinds of probe.
#[derive(Default)]
pub struct SiteTable {
    pub code: Code,
    /// Numbered from 1, and as in the plan. Those of the other kind are left empty, and any that
    /// raise semaphores come last.
    pub sites: Vec<Site>,
    pub places: Vec<(PlaceKey, u32)>,
    pub hooks: Vec<Hook>,
    /// The places that are attached in bulk, and not by a hook.
    pub bulk: Vec<Bulk>,
    /// Every place, however it is attached.
    pub locations: Vec<Location>,
}

/// An instruction, and the numbers of its sites.
struct SiteGroup<'a> {
    location: &'a Location,
    sites: Vec<usize>,
}

impl SiteTable {
    pub fn new(plan: &Plan, is_in_kernel: bool, attaching: Attaching) -> Result<Self> {
        let sites = vec![Site::zeroed(); plan.sites.len() + 1];
        let mut table = Self { sites, ..Self::default() };
        let (mut places, mut positions) = (Vec::<SiteGroup<'_>>::new(), HashMap::new());
        let mut located = Vec::new();
        for (site, number) in plan.sites.iter().zip(1..) {
            if site.location.is_in_kernel() == is_in_kernel {
                table.sites[number] = entry(plan, site, table.code.add(&site.program));
                located.push((site.location.clone(), number));
            }
        }
        table.add_semaphore_raisers(&mut located);
        for (location, number) in located.iter().map(|(location, number)| (location, *number)) {
            let identity = match (key(location)?, location) {
                (None, Location::Kernel { place, .. }) => Err(place),
                (key, _) => Ok(key),
            };
            let position = positions.entry((identity, location.is_on_return()));
            let position = *position.or_insert(places.len());
            if position == places.len() {
                places.push(SiteGroup { location, sites: Vec::new() });
            }
            let place = &mut places[position];
            place.sites.push(number);
            if matches!(location, Location::User { semaphore: Some(_), .. }) {
                place.location = location;
            }
        }
        places.iter().for_each(|place| table.link(&place.sites));
        let mut starts = HashSet::new();
        if attaching == Attaching::ToEachProcess && !is_in_kernel {
            for location in &plan.process_starts {
                let number = table.sites.len();
                table.sites.push(Site { awaits_links: 1, ..Site::zeroed() });
                let position =
                    *positions.entry((Ok(key(location)?), false)).or_insert(places.len());
                starts.insert(position);
                match places.get_mut(position) {
                    Some(place) => {
                        table.sites[place.sites[place.sites.len() - 1]].next = number as u32;
                        place.sites.push(number);
                    }
                    None => places.push(SiteGroup { location, sites: vec![number] }),
                }
            }
        }
        table.locations = places.iter().map(|place| place.location.clone()).collect();
        if attaching != Attaching::ByHooks && !is_in_kernel {
            // A process meets a start before it has any links.
            let is_hooked = |(position, place): &(usize, SiteGroup<'_>)| {
                starts.contains(position) || !table.add_to_bulk(place)
            };
            places = places.into_iter().enumerate().filter(is_hooked).map(|(_, it)| it).collect();
        }
        table.add_hooks(&places)?;
        Ok(table)
    }

    /// The kernel lowers a semaphore once for each breakpoint that it removes, and leaves the rest
    /// in place at zero. In a new process it raises it only once, in the first writable mapping of
    /// its page. Under lld and mold the program never looks at that one, and a marker's page can be
    /// mapped twice too. So sites where the file's code starts to run make up the difference.
    fn add_semaphore_raisers(&mut self, located: &mut Vec<(Location, usize)>) {
        let mut seen = HashSet::new();
        for (location, _) in located.clone() {
            let Location::User { file, address, semaphore: Some(semaphore), .. } = &location else {
                continue;
            };
            if !seen.insert((Rc::as_ptr(file), *address)) {
                continue;
            }
            let elf = &file.binary.elf;
            let is_hidden = elf.is_mapped_twice(*semaphore, page_size() as u64);
            let start = elf.section(".init").map_or(elf.entry, |section| section.address);
            if !elf.is_code(start) {
                if is_hidden {
                    note(format_args!(
                        "the markers of {} fire only in processes that already run; use --engine ptrace",
                        file.name()
                    ));
                }
                continue;
            }
            let copies = elf.copies_of(*address, page_size() as u64);
            for uncounted in copies.into_iter().chain(is_hidden.then_some(*address)) {
                located.push((Location::in_file(file, start), self.sites.len()));
                self.sites.push(Site {
                    semaphore_distance: semaphore.0.wrapping_sub(start.0),
                    breakpoint_distance: uncounted.0.wrapping_sub(start.0),
                    ..Site::zeroed()
                });
            }
        }
    }

    /// Returns false for a marker with a semaphore, and for one of the kernel's return probes.
    fn add_to_bulk(&mut self, SiteGroup { location, sites }: &SiteGroup<'_>) -> bool {
        let (Location::User { semaphore: None, on_return: false, .. }, Some((file, offset))) =
            (location, location.in_program())
        else {
            return false;
        };
        let file = file.handle.as_raw_fd();
        let position = self.bulk.iter().position(|known| known.file == file).unwrap_or_else(|| {
            self.bulk.push(Bulk { file, places: Vec::new() });
            self.bulk.len() - 1
        });
        self.bulk[position].places.push((offset, sites[0] as u64));
        true
    }

    pub fn raises_semaphores(&self) -> bool {
        self.sites.iter().any(|site| site.semaphore_distance != 0)
    }

    fn link(&mut self, numbers: &[usize]) {
        for pair in numbers.windows(2) {
            self.sites[pair[0]].next = pair[1] as u32;
        }
        let opens = |number: &&usize| self.sites[**number].pairing == Pairing::Opens as u8;
        if let Some(&first) = numbers.iter().find(opens) {
            self.sites[first].opens_first = 1;
        }
    }

    /// The places of one file share a trace event wherever the program can tell them apart, because
    /// closing each takes the kernel some 50 ms.
    fn add_hooks(&mut self, places: &[SiteGroup<'_>]) -> Result<()> {
        let mut shared = HashMap::new();
        for SiteGroup { location, sites } in places {
            // Through our descriptor, any path will do: long, with spaces, or deleted.
            let spelled =
                location.spell(|file| format!("{PATH_PREFIX}{}", file.handle.as_raw_fd()))?;
            let (is_in_kernel, is_on_return) = (location.is_in_kernel(), location.is_on_return());
            let (file, offset) =
                location.in_program().map(|(file, at)| (file.handle.as_raw_fd(), at)).unzip();
            let mut new_hook = |cookie| {
                self.hooks.push(Hook { file, is_on_return, places: Vec::new(), cookie });
                self.hooks.len() - 1
            };
            let is_alone = places.len() == 1 || (is_on_return && !is_in_kernel);
            let hook = match key(location)? {
                Some(key) if !is_alone => {
                    self.places.push((key, sites[0] as u32));
                    *shared
                        .entry((file, is_on_return))
                        .or_insert_with(|| new_hook(u64::from(is_on_return) << 32))
                }
                _ => new_hook(sites[0] as u64),
            };
            self.hooks[hook].places.push((spelled, offset.unwrap_or(0)));
        }
        Ok(())
    }
}

/// What the program can learn of the place. None for a kernel function's offset or hidden address.
fn key(location: &Location) -> Result<Option<PlaceKey>> {
    let mut name = [0; 8];
    Ok(match location {
        Location::User { file, address, .. } => {
            let digits = file.handle.as_raw_fd().to_string();
            let room = name[..7].get_mut(..digits.len()).context("too many files are open")?;
            room.copy_from_slice(digits.as_bytes());
            Some(PlaceKey { file: name, position: address.0.wrapping_add(location.file_shift()) })
        }
        Location::Kernel { entry, on_return, .. } => {
            name[0] = u8::from(*on_return);
            entry.map(|position| PlaceKey { file: name, position })
        }
    })
}

fn entry(plan: &Plan, site: &probe::Site, program: u32) -> Site {
    let mut entry = Site { program, period: 1, ..Site::zeroed() };
    (entry.stack_copying, entry.stack_size) = StackCopying::of(site.call_graph);
    entry.kernel_frames = site.call_graph.map_or(0, |graph| graph.max_frames.min(PIECE / 8) as u16);
    if let Some((sampling, counting_site)) = site.sampling {
        entry.counting_site = counting_site as u32 + 1;
        (entry.period, entry.interval) = match sampling {
            Sampling::Period(period) => (period, 0),
            Sampling::Frequency(rate) => (0, 1_000_000_000 / rate),
        };
    }
    if let Some(probe::Allocation { size_inputs, bytes_per_stack }) = site.allocation {
        (entry.is_allocation, entry.size_inputs, entry.bytes_per_stack) =
            (1, size_inputs, bytes_per_stack);
    }
    entry.pairing = match &site.meaning {
        Meaning::Entry(event) => {
            let event = &plan.events[*event];
            entry.shows_entry = event.shows_entry.into();
            if event.call.is_some() { Pairing::Opens } else { Pairing::None }
        }
        Meaning::LoopBack | Meaning::Plaintext => Pairing::None,
        Meaning::Exit { exit, own_calls } => {
            entry.own_calls = *own_calls as u16;
            let is_followed = matches!(exit.kind, ExitKind::TailCall { followed: true, .. });
            if is_followed { Pairing::Jumps } else { Pairing::Closes }
        }
    } as u8;
    entry
}
