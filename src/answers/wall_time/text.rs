//! The answer on one screen. JSON has every row, with whole stacks.

use std::cmp::Reverse;

use super::findings::{Blocked, CriticalPath, Totals};
use super::tables::{Part, ResourceId, State, Tables, Waker, WhoId};
use crate::answers::grouped;
use crate::output::{Append, Page, Role};

const LISTED_PARTS: usize = 8;
const LISTED_THREADS: usize = 5;
const LISTED_WAITS: usize = 4;
/// A part below this share of the path is added to those of other threads with its name and stack.
const LARGE_SHARE: u64 = 4;
/// Below this one, the stack does not matter either.
const SMALL_SHARE: u64 = 25;
const THREAD_COLUMN: usize = 14;
const ACTIVITY_COLUMN: usize = 37;

fn named(id: ResourceId, tables: &Tables) -> Vec<u8> {
    let resource = tables.resource(id);
    if resource.name.starts_with(b"pipe:") {
        return resource.name.clone();
    }
    let space: &[u8] = if resource.name.is_empty() { b"" } else { b" " };
    [resource.kind.as_bytes(), space, &resource.name].concat()
}

/// It may hold text from the target.
pub fn activity(part: &Part, tables: &Tables) -> Vec<u8> {
    match (part.state, part.resource) {
        (State::Running, _) => b"running".into(),
        (State::Queued, _) => b"queued for a CPU".into(),
        (State::Throttled, _) => b"throttled by its cgroup's CPU quota".into(),
        (State::Blocked, Some(id)) => [&b"blocked on "[..], &named(id, tables)].concat(),
        (State::Blocked, None) => b"blocked".into(),
    }
}

fn milliseconds(page: &mut Page<'_>, nanoseconds: u64, width: usize) {
    page.fixed(nanoseconds.saturating_add(50_000) / 100_000, 1, width);
}

/// The time and the thread, or how many threads of that name.
fn start_line(page: &mut Page<'_>, total: u64, threads: &[WhoId], tables: &Tables) {
    let (start, who) = (page.len(), tables.who(threads[0]));
    milliseconds(page, total, THREAD_COLUMN - 5);
    page.text(" ms  ");
    if let [_] = threads {
        page.thread(who.comm, who.tid.0);
    } else {
        page.format(format_args!("{} x ", threads.len()));
        page.name(who.comm.as_bytes());
    }
    page.push(b' ');
    page.pad_to(start + ACTIVITY_COLUMN);
}

fn write_site(page: &mut Page<'_>, before: &str, stack: Option<&crate::model::Stack>) {
    if let Some(stack) = stack.filter(|stack| stack.site().is_some()) {
        page.text(before);
        page.site(stack);
    }
}

fn write_waker(page: &mut Page<'_>, waker: Waker, tables: &Tables) {
    match waker {
        Waker::Thread(who) => {
            page.text(", woken by ");
            page.thread(tables.who(who).comm, tables.who(who).tid.0);
        }
        Waker::Unknown => page.text(", waker unknown"),
        Waker::NotYet => page.text(", to the end"),
        Waker::Interrupt | Waker::Unseen => {}
    }
}

/// One line for parts that differ at most in their threads, their resources' names, their wakers and their stacks.
fn write_parts(page: &mut Page<'_>, parts: &[(&Part, u64)], tables: &Tables) {
    let first = parts[0].0;
    let all_have =
        |is_alike: fn(&Part, &Part) -> bool| parts.iter().all(|(part, _)| is_alike(part, first));
    let threads: Vec<_> =
        grouped(parts, |(part, _)| part.who).iter().map(|same| same[0].0.who).collect();
    start_line(page, parts.iter().map(|(_, total)| total).sum(), &threads, tables);
    match first.resource {
        Some(id) if !all_have(|a, b| a.resource == b.resource) => {
            page.format(format_args!("blocked on more than one {}", tables.resource(id).kind))
        }
        _ => page.name(&activity(first, tables)),
    }
    if all_have(|a, b| a.stack == b.stack) {
        let before = if first.state == State::Running { " until " } else { " in " };
        write_site(page, before, tables.stack(first.stack));
    }
    if let Some(waker) = first.waker.filter(|_| all_have(|a, b| a.waker == b.waker)) {
        write_waker(page, waker, tables);
    }
    if let Some(id) = first.holds_up.filter(|_| all_have(|a, b| a.holds_up == b.holds_up)) {
        page.text(", holding up ");
        page.name(&named(id, tables));
    }
    page.push(b'\n');
}

pub fn write_path(page: &mut Page<'_>, path: &CriticalPath<'_>) {
    let tables = path.tables;
    if let Some(slow) = path.of {
        page.paint(Role::Call, format!("critical path of {} in ", slow.name));
        page.thread(slow.who.comm, slow.who.tid.0);
    } else {
        page.push(b'\n');
        page.paint(Role::Call, "critical path");
    }
    page.text(", ");
    milliseconds(page, path.length, 0);
    page.text(" ms:\n");
    let kind = |part: &Part| {
        (tables.who(part.who).comm, part.state, part.resource.map(|id| tables.resource(id).kind))
    };
    let total = |parts: &Vec<(&Part, u64)>| parts.iter().map(|(_, total)| total).sum::<u64>();
    let alike = grouped(path.parts.iter().copied(), |&(part, total)| {
        (
            kind(part),
            part.stack,
            part.holds_up.is_some(),
            (total >= path.length / LARGE_SHARE).then_some(part),
        )
    });
    let (mut lines, small): (Vec<_>, Vec<_>) =
        alike.into_iter().partition(|parts| total(parts) >= path.length / SMALL_SHARE);
    lines.extend(grouped(small.into_iter().flatten(), |(part, _)| kind(part)));
    tiny_sort::stable::sort_by_key(&mut lines, |parts| Reverse(total(parts)));
    let listed = lines
        .iter()
        .take(page.listed(LISTED_PARTS))
        .take_while(|parts| total(parts) >= path.length / 200)
        .count();
    lines[..listed].iter().for_each(|parts| write_parts(page, parts, tables));
    if listed < lines.len() {
        milliseconds(page, lines[listed..].iter().map(total).sum(), THREAD_COLUMN - 5);
        page.text(" ms  in shorter parts\n");
    }
}

pub fn write_totals(page: &mut Page<'_>, Totals { threads, blocked, tables }: &Totals<'_>) {
    page.push(b'\n');
    page.paint(Role::Call, "  running    queued   blocked  (ms)");
    page.push(b'\n');
    let listed = page.listed(LISTED_THREADS);
    for (who, times) in threads.iter().take(listed) {
        for (time, width) in [(times.running(), 9), (times.queued, 10), (times.blocked, 10)] {
            milliseconds(page, time, width);
        }
        page.text("  ");
        page.thread(tables.who(*who).comm, tables.who(*who).tid.0);
        if times.throttled > 0 {
            page.text(", queued for ");
            milliseconds(page, times.throttled, 0);
            page.text(" ms by its cgroup's CPU quota");
        }
        page.push(b'\n');
    }
    if threads.len() > listed {
        page.format(format_args!("  and {} less busy threads\n", threads.len() - listed));
    }
    // The wait of an idle thread ends only with the trace or with its process.
    let is_idle = |row: &&Blocked| row.tally.count == 1 && row.wakers[0].0 == Waker::NotYet;
    let (idle, busy): (Vec<_>, Vec<_>) = blocked.iter().partition(is_idle);
    if !blocked.is_empty() {
        page.push(b'\n');
        page.paint(Role::Call, "longest waits:");
        page.push(b'\n');
    }
    for Blocked { part, tally, wakers } in
        busy.into_iter().chain(idle).take(page.listed(LISTED_WAITS))
    {
        start_line(page, tally.total, &[part.who], tables);
        page.format(format_args!("{} x ", tally.count));
        page.name(&part.resource.map(|id| named(id, tables)).unwrap_or_default());
        write_site(page, " in ", tables.stack(part.stack));
        write_waker(page, wakers[0].0, tables);
        write_site(page, " in ", tables.stack(wakers[0].1));
        if wakers.iter().any(|(waker, ..)| *waker != wakers[0].0)
            && matches!(wakers[0].0, Waker::Thread(_))
        {
            page.text(" and others");
        }
        page.push(b'\n');
    }
}
