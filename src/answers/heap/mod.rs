//! The memory that was allocated during the trace and not freed, by the stack that allocated it.
//!
//! Blocks are known by their addresses. So where one function of an allocator calls another, the
//! outer one's return takes the place of the inner one's, and the block counts once.

mod ledger;

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Doubt, Observer, Weighed, Weigher, doubt_after_loss};
use crate::model::{
    Event, Field, Frame, HeapCall, Kind, Pid, Record, Return, Slots, Stack, Tid, Value, Wants,
};
use crate::output::{Answer, Append, Cells, Output, Page};
use crate::system::{Call, CallEnd, Change, System};
use ledger::{Block, Ledger, Site};

pub const WANTS: Wants = Wants::HEAP
    .union(Wants::CHANGES)
    .union(Wants::EVENTS)
    .union(Wants::EACH_SAMPLE)
    .union(Wants::SAMPLE_STACKS);
/// In one process. They take some 600 MB.
const MOST_BLOCKS: usize = 25_000_000;
/// An exception can leave a call, so no more are remembered of one thread.
const MOST_OPEN_CALLS: usize = 16;
/// In text. The rows have them all.
const LISTED: usize = 10;

/// A call of an allocator that has yet to return.
struct Open {
    call: HeapCall,
    depth: usize,
    size: u64,
    site: usize,
    /// What `realloc` was given. Another thread may get that address before this call returns.
    old: Option<(u64, Block)>,
}

#[derive(Default)]
pub struct Heap {
    ledgers: FxHashMap<Pid, Ledger>,
    open: FxHashMap<Tid, Vec<Open>>,
    /// Of the processes that have ended.
    left: Vec<(Pid, Site)>,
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
    fn hit(&mut self, event: &Event, _: &Record<'_>, _: Slots<'_>, _: &System<'_>) {
        let Some(call) = HeapCall::of_event(event.name()) else { return };
        match &event.kind {
            Kind::Probe(_) => self.enter(event, call),
            Kind::Return(returned) => self.leave(event, call, returned),
            _ => {}
        }
    }

    fn change(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {
        match *change {
            Change::Ended(call, CallEnd::Returned { exit, .. })
                if crate::abi::errno::of_result(exit.result).is_none() =>
            {
                self.follow_mappings(call, exit.result as u64, system)
            }
            Change::Executed { .. } => {
                self.ledgers.remove(&record.pid);
                self.open.remove(&record.tid);
            }
            Change::ThreadEnded { tid, .. } => {
                self.open.remove(&tid);
                if tid == record.pid.main_thread() {
                    self.close(record.pid);
                }
            }
            _ => {}
        }
    }

    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        self.close_all();
        output.answer(self);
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
    fn weigh(&mut self, _: &System<'_>, each: &mut dyn FnMut(Weighed<'_>)) {
        self.close_all();
        for &(pid, Site { comm, ref stack, bytes, blocks, .. }) in &self.left {
            let (tid, stack) = (pid.main_thread(), stack.as_ref());
            each(Weighed {
                pid,
                tid,
                comm,
                label: b"not freed",
                stack,
                count: blocks,
                weight: bytes,
            });
        }
    }
}

impl Heap {
    fn close_all(&mut self) {
        let running: Vec<_> = self.ledgers.keys().copied().collect();
        running.into_iter().for_each(|pid| self.close(pid));
        self.left.sort_by_key(|(pid, site)| (Reverse((site.bytes, site.blocks)), *pid));
    }

    fn enter(&mut self, event: &Event, call: HeapCall) {
        let ledger = self.ledgers.entry(event.pid).or_default();
        let old = number(event.args(), "old")
            .and_then(|address| Some((address, ledger.blocks.remove(&address)?)));
        if call == HeapCall::Free {
            return;
        }
        let size = number(event.args(), "size")
            .unwrap_or(0)
            .saturating_mul(number(event.args(), "count").unwrap_or(1));
        let open = self.open.entry(event.tid).or_default();
        if open.len() == MOST_OPEN_CALLS {
            open.remove(0);
        }
        open.push(Open {
            call,
            depth: event.depth,
            size,
            site: ledger.site(event.comm, event.stack.as_ref(), false),
            old,
        });
    }

    fn leave(&mut self, event: &Event, call: HeapCall, returned: &Return) {
        let (Some(open), Some(ledger)) =
            (self.open.get_mut(&event.tid), self.ledgers.get_mut(&event.pid))
        else {
            return;
        };
        let Some(at) = open.iter().rposition(|it| (it.call, it.depth) == (call, event.depth))
        else {
            return;
        };
        let Some(Open { size, site, old, .. }) = open.drain(at..).next() else { return };
        match new_block(call, returned) {
            None => self.unseen_returns += 1,
            // With a size of zero, `realloc` has freed the block. Otherwise it has left it alone.
            Some(0) => ledger.blocks.extend(old.filter(|_| size > 0)),
            Some(_) if ledger.blocks.len() >= MOST_BLOCKS => self.uncounted += 1,
            Some(address) => _ = ledger.blocks.insert(address, Block::new(size, site)),
        }
    }

    fn follow_mappings(&mut self, call: &Call<'_>, result: u64, system: &System<'_>) {
        let [address, size, third, flags, ..] = call.entry.registers;
        let page = system.machine.page_size.max(1);
        let range = |start: u64, size: u64| {
            start..start.saturating_add(size.checked_next_multiple_of(page).unwrap_or(0))
        };
        let ledger = self.ledgers.entry(call.pid).or_default();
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
                let is_in_allocator = self.open.get(&call.tid).is_some_and(|open| !open.is_empty());
                if is_memory && !is_in_allocator {
                    let stack = system.stack_of(call);
                    if !stack.as_ref().is_some_and(is_of_runtime) {
                        let site = ledger.site(call.comm, stack.as_ref(), true);
                        ledger.map(range(result, size), site);
                    }
                }
            }
            _ => {}
        }
    }

    fn close(&mut self, pid: Pid) {
        self.left.extend(
            self.ledgers
                .remove(&pid)
                .into_iter()
                .flat_map(Ledger::into_sites)
                .map(|site| (pid, site)),
        );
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

impl Answer for Heap {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for (pid, site) in &self.left {
            each(
                Cells::row("allocation")
                    .with_thread(*pid, Some(pid.main_thread()), &site.comm)
                    .with("bytes", site.bytes)
                    .with("blocks", site.blocks)
                    .with("mapped", site.is_mapping)
                    .with("stack", site.stack.as_ref()),
            );
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        for (pid, site) in self.left.iter().take(LISTED) {
            page.format(format_args!("\n{} bytes in ", site.bytes));
            let (one, many) = if site.is_mapping {
                ("mapping of ", "mappings of ")
            } else {
                ("block of ", "blocks of ")
            };
            page.count(site.blocks as usize, one, many);
            page.thread(site.comm, pid.0);
            page.text(":\n");
            page.stack(site.stack.as_ref());
        }
        let bytes = self.left.iter().fold(0_u64, |sum, (_, site)| sum.saturating_add(site.bytes));
        page.format(format_args!("\n{bytes} bytes not freed, from "));
        page.count(self.left.len(), "stack", "stacks");
        page.text(if self.left.len() > LISTED { ", which --format json lists\n" } else { "\n" });
    }
}
