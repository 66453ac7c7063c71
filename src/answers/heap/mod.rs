//! The memory that was allocated during the trace and not freed, by the stack that allocated it.
//!
//! Blocks are known by their addresses. So where one function of an allocator calls another, the
//! outer one's return takes the place of the inner one's, and the block counts once.

mod findings;
mod ledger;
mod nursery;

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Doubt, Observer, Weighed, Weigher, doubt_after_loss};
use crate::model::{
    Body, Event, FAULTS_PER_SAMPLE, Field, Frame, HEAP_FAULTS, HeapCall, Kind, Pid, Record, Return,
    Slots, Stack, Tid, Timestamp, Value, Wants,
};
use crate::output::Output;
use crate::system::{Call, CallEnd, Change, System};
use findings::{Grown, Left};
use ledger::{Ledger, Memory};
use nursery::{Copied, Nursery, Young};

pub const WANTS: Wants = Wants::HEAP
    .union(Wants::CHANGES)
    .union(Wants::EVENTS)
    .union(Wants::EACH_SAMPLE)
    .union(Wants::SAMPLE_STACKS);
/// In one process. They take some 600 MB.
const MOST_BLOCKS: usize = 25_000_000;
/// An exception can leave a call, so no more are remembered of one thread.
const MOST_OPEN_CALLS: usize = 16;

#[derive(Clone, Copy)]
pub struct Options {
    /// Zero where every allocation has its stack.
    pub bytes_per_stack: u64,
    /// In nanoseconds.
    pub interval: Option<u64>,
}

/// Where a block has been allocated.
enum Source {
    Site(usize),
    Copied(Copied),
    /// Sampling has passed it over.
    Unsampled,
}

/// A call of an allocator that has yet to return.
struct Open {
    call: HeapCall,
    depth: usize,
    size: u64,
    source: Source,
    /// What `realloc` was given, with its size. Another thread may get that address before this call returns.
    old: Option<(u64, u64, Source)>,
}

pub struct Heap {
    options: Options,
    ledgers: FxHashMap<Pid, Ledger>,
    nursery: Nursery,
    open: FxHashMap<Tid, Vec<Open>>,
    /// Of the processes that have ended.
    left: Left,
    interval_end: Option<Timestamp>,
    unseen_returns: u64,
    uncounted: u64,
}

fn number(fields: &[Field], name: &str) -> Option<u64> {
    match fields.iter().find(|field| field.name == name)?.value {
        Value::Uint(number) => Some(number),
        _ => None,
    }
}

/// Zero where it has failed.
fn new_block(call: HeapCall, returned: &Return) -> Option<u64> {
    let result = match returned.value {
        Some(Value::Register(bits)) => bits,
        // `calloc` can end in a jump to `memset`. One that jumps to another `calloc` passes its count.
        None if call == HeapCall::AllocateItems => returned
            .handed_on
            .filter(|&first| Some(first) != number(&returned.call.args, "count"))?,
        _ => returned.number? as u64,
    };
    match call {
        HeapCall::AllocateThrough if result as u32 == 0 => number(&returned.after, "block"),
        HeapCall::AllocateThrough => Some(0),
        _ => Some(result),
    }
}

impl Observer for Heap {
    fn hit(&mut self, event: &Event, record: &Record<'_>, copied: Slots<'_>, system: &System<'_>) {
        match (HeapCall::of_event(event.name()), &event.kind) {
            (Some(call), Kind::Probe(_)) => {
                self.enter(event, call, matches!(record.body, Body::Hit(_)).then_some(copied))
            }
            (Some(call), Kind::Return(returned)) => self.leave(event, call, returned),
            (None, _) if event.name() == HEAP_FAULTS => {
                let ledger = self.ledger(event.pid);
                let site = ledger.site(event.comm, event.stack.as_ref(), Memory::Touched);
                ledger.sites[site].bytes += FAULTS_PER_SAMPLE * system.machine.page_size;
            }
            _ => {}
        }
        self.pause(system);
    }

    fn pause(&mut self, system: &System<'_>) {
        while let Some(young) = self.nursery.take_due(system.now) {
            self.unwind(young, system);
        }
    }

    fn change(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {
        let pid = record.pid;
        match *change {
            // Other code may take the place of what the waiting stacks pass through.
            Change::Entered(call) if call.name() == "munmap" => {
                let [start, size, ..] = call.entry.registers;
                if system.mappings.space(pid).has_code_in(start..start.saturating_add(size)) {
                    self.unwind_all_of(pid, system);
                }
            }
            Change::Ended(call, CallEnd::Returned { exit, .. })
                if crate::abi::errno::of_result(exit.result).is_none() =>
            {
                self.follow_mappings(call, exit.result as u64, system)
            }
            Change::Executed { .. } => {
                self.ledgers.remove(&pid);
                self.nursery.take_all_of(pid);
                self.open.remove(&record.tid);
            }
            Change::ThreadEnded { tid, .. } => {
                self.open.remove(&tid);
                if tid == pid.main_thread() {
                    self.close(pid, system);
                }
            }
            _ => {}
        }
    }

    fn advance(&mut self, now: Timestamp, output: &mut Output) {
        let (Some(length), Some(ended)) = (self.options.interval, &mut self.left.intervals) else {
            return;
        };
        let next = Timestamp(now.0.saturating_add(length));
        if *self.interval_end.get_or_insert(next) > now {
            return;
        }
        (self.interval_end, *ended) = (Some(next), *ended + 1);
        let mut sites = Vec::new();
        for (&pid, ledger) in &mut self.ledgers {
            for site in ledger.sites.iter_mut().filter(|site| site.bytes > site.peak) {
                let rise = site.bytes - site.peak;
                (site.peak, site.rises) = (site.bytes, site.rises + 1);
                sites.push((pid, &*site, rise));
            }
        }
        tiny_sort::stable::sort_by_key(&mut sites, |&(pid, site, rise)| {
            (Reverse((site.rises, rise)), pid)
        });
        output.answer(&Grown { sites, interval: *ended });
    }

    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        self.close_all(system);
        output.answer(&self.left);
        if self.unseen_returns > 0 {
            output.answer(&Doubt(format!(
                "{} allocations had no return that could be seen",
                self.unseen_returns
            )));
        }
        if self.uncounted > 0 {
            output.answer(&Doubt(format!(
                "{} blocks came past a process's limit of {MOST_BLOCKS}, and are left out",
                self.uncounted
            )));
        }
        doubt_after_loss(system, output);
        Ok(())
    }
}

impl Weigher for Heap {
    fn weigh(&mut self, system: &System<'_>, each: &mut dyn FnMut(Weighed<'_>)) {
        self.close_all(system);
        for (pid, site) in &self.left.sites {
            let label: &[u8] =
                if site.memory == Memory::Touched { b"first touched" } else { b"not freed" };
            let (pid, tid, comm, stack) = (*pid, pid.main_thread(), site.comm, site.stack.as_ref());
            each(Weighed {
                pid,
                tid,
                comm,
                label,
                stack,
                count: site.blocks.max(1),
                weight: site.bytes,
            });
        }
    }
}

impl Heap {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            ledgers: FxHashMap::default(),
            nursery: Nursery::default(),
            open: FxHashMap::default(),
            left: Left {
                sites: Vec::new(),
                is_sampled: options.bytes_per_stack > 0,
                intervals: options.interval.map(|_| 0),
            },
            interval_end: None,
            unseen_returns: 0,
            uncounted: 0,
        }
    }

    fn ledger(&mut self, pid: Pid) -> &mut Ledger {
        self.ledgers.entry(pid).or_insert_with(|| Ledger::new(self.options.bytes_per_stack))
    }

    /// `copied` is None for a recording, whose stacks are unwound already.
    fn enter(&mut self, event: &Event, call: HeapCall, copied: Option<Slots<'_>>) {
        let old = number(event.args(), "old").and_then(|address| self.take(event.pid, address));
        if call == HeapCall::Free {
            return self.discard(old.map(|(.., source)| source));
        }
        let size = number(event.args(), "size")
            .unwrap_or(0)
            .saturating_mul(number(event.args(), "count").unwrap_or(1));
        let has_frames = event.stack.as_ref().is_some_and(|stack| !stack.frames.is_empty());
        let source = match copied {
            Some(slots) if slots.has_stack() => {
                Source::Copied(self.nursery.copy(event.time, event.comm, slots.0))
            }
            _ if self.left.is_sampled && !has_frames => Source::Unsampled,
            _ => Source::Site(self.ledger(event.pid).site(
                event.comm,
                event.stack.as_ref(),
                Memory::Blocks,
            )),
        };
        let open = self.open.entry(event.tid).or_default();
        if open.len() == MOST_OPEN_CALLS {
            open.remove(0);
        }
        open.push(Open { call, depth: event.depth, size, source, old });
    }

    fn leave(&mut self, event: &Event, call: HeapCall, returned: &Return) {
        let Some(open) = self.open.get_mut(&event.tid) else { return };
        let Some(at) = open.iter().rposition(|it| (it.call, it.depth) == (call, event.depth))
        else {
            return;
        };
        let Some(Open { size, source, old, .. }) = open.drain(at..).next() else { return };
        match (new_block(call, returned), old) {
            (None, _) => self.unseen_returns += 1,
            // With a size of zero, `realloc` has freed the block. Otherwise it has left it alone.
            (Some(0), Some(old)) if size > 0 => self.put(event.pid, old),
            (Some(0), _) => {}
            (Some(address), _) => self.put(event.pid, (address, size, source)),
        }
    }

    /// Returns a block's address, size and source.
    fn take(&mut self, pid: Pid, address: u64) -> Option<(u64, u64, Source)> {
        match self.nursery.take(pid, address) {
            Some(Young { size, copied, .. }) => Some((address, size, Source::Copied(copied))),
            None => self
                .ledger(pid)
                .free(address)
                .map(|(size, site)| (address, size, Source::Site(site))),
        }
    }

    fn discard(&mut self, source: Option<Source>) {
        if let Some(Source::Copied(copied)) = source {
            self.nursery.recycle(copied);
        }
    }

    fn put(&mut self, pid: Pid, (address, size, source): (u64, u64, Source)) {
        let replaced = self.take(pid, address);
        self.discard(replaced.map(|(.., source)| source));
        let ledger = self.ledger(pid);
        match source {
            Source::Unsampled => {}
            _ if ledger.block_count() >= MOST_BLOCKS => self.uncounted += 1,
            Source::Site(site) => ledger.allocate(address, size, site),
            Source::Copied(copied) => self.nursery.add(Young { pid, address, size, copied }),
        }
    }

    fn unwind(&mut self, Young { pid, address, size, copied }: Young, system: &System<'_>) {
        let stack = system.stack_of_allocation(pid, copied.time, Slots(&copied.slots));
        let ledger = self.ledger(pid);
        let site = ledger.site(copied.comm, stack.as_ref(), Memory::Blocks);
        ledger.allocate(address, size, site);
        self.nursery.recycle(copied);
    }

    fn unwind_all_of(&mut self, pid: Pid, system: &System<'_>) {
        for young in self.nursery.take_all_of(pid) {
            self.unwind(young, system);
        }
    }

    fn follow_mappings(&mut self, call: &Call<'_>, result: u64, system: &System<'_>) {
        let [address, size, third, flags, ..] = call.entry.registers;
        let page = system.machine.page_size.max(1);
        let range = |start: u64, size: u64| {
            start..start.saturating_add(size.checked_next_multiple_of(page).unwrap_or(0))
        };
        let is_in_allocator = self.open.get(&call.tid).is_some_and(|open| !open.is_empty());
        let ledger = self.ledger(call.pid);
        match call.name() {
            "munmap" => _ = ledger.unmap(range(address, size)),
            "mremap" => {
                if let Some(site) = ledger.unmap(range(address, size)) {
                    ledger.unmap(range(result, third));
                    ledger.map(range(result, third), site);
                }
            }
            "mmap" => {
                ledger.unmap(range(result, size));
                // The rest is a reservation, a thread's stack, or a part of a file.
                let is_memory = flags as i32 & (libc::MAP_ANONYMOUS | libc::MAP_STACK)
                    == libc::MAP_ANONYMOUS
                    && third != 0;
                if is_memory
                    && !is_in_allocator
                    && !system.uncut_stack_of(call).as_ref().is_some_and(is_of_runtime)
                {
                    let stack = system.stack_of(call);
                    let site = ledger.site(call.comm, stack.as_ref(), Memory::Mappings);
                    ledger.map(range(result, size), site);
                }
            }
            _ => {}
        }
    }

    fn close(&mut self, pid: Pid, system: &System<'_>) {
        self.unwind_all_of(pid, system);
        let sites = self.ledgers.remove(&pid).into_iter().flat_map(|ledger| ledger.sites);
        self.left
            .sites
            .extend(sites.filter(|site| site.bytes > 0 || site.blocks > 0).map(|site| (pid, site)));
    }

    fn close_all(&mut self, system: &System<'_>) {
        for pid in Vec::from_iter(self.ledgers.keys().copied()) {
            self.close(pid, system);
        }
        self.left.sort();
    }
}

/// The loader maps memory for libraries, and an allocator for itself as it starts or frees.
fn is_of_runtime(stack: &Stack) -> bool {
    const OWNERS: [&str; 4] = ["ld-linux", "libjemalloc", "libtcmalloc", "libmimalloc"];
    // tcmalloc has an `mmap` of its own, which the program's calls pass through.
    let is_wrapper =
        |frame: &Frame| matches!(frame.place.symbol.as_deref(), Some(b"mmap" | b"mmap64"));
    let callers = &stack.frames[stack.frames.iter().rposition(is_wrapper).map_or(0, |at| at + 1)..];
    let modules = callers.iter().filter_map(|frame| frame.place.module.as_deref());
    let mut names = modules.filter_map(|path| path.rsplit(|&byte| byte == b'/').next());
    let caller = names.find(|name| !name.starts_with(b"libc.so"));
    caller.is_some_and(|name| OWNERS.iter().any(|owner| name.starts_with(owner.as_bytes())))
}
