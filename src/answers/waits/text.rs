//! What each thread waits for. Threads that wait for the same thing are together, and those with
//! the same stack as well are shown once.

use rustc_hash::FxHashMap;

use super::{Findings, Resource, Wait, runtimes};
use crate::answers::grouped;
use crate::model::Stack;
use crate::output::{Append, Page, Role};

/// Of the threads, holders or descriptors in one list. JSON has them all.
const LISTED: usize = 12;

fn list<T>(page: &mut Page<'_>, items: &[T], write: impl Fn(&mut Page<'_>, &T)) {
    for (index, item) in items.iter().take(LISTED).enumerate() {
        page.text(if index > 0 { ", " } else { "" });
        write(page, item);
    }
    if items.len() > LISTED {
        page.format(format_args!(" and {} more", items.len() - LISTED));
    }
}

pub fn write(page: &mut Page<'_>, Findings { waits, deadlocks }: &Findings) {
    // An address means something else in each process.
    let subject = |wait: &&Wait| {
        let is_memory = wait.call.as_ref().is_some_and(|call| call.name.starts_with("futex"));
        let is_private = is_memory || wait.resource.is_none();
        (is_private.then_some(wait.pid), wait.resource.clone())
    };
    let manner = |wait: &&Wait| {
        let name = wait.call.as_ref().map(|call| call.name.clone());
        (wait.state, name, wait.stack.as_ref().map(Stack::identity))
    };
    let (idle, busy): (Vec<_>, Vec<_>) = waits.iter().partition(|wait| runtimes::is_idle(wait));
    let groups = grouped(busy, subject).into_iter().flat_map(|same| grouped(same, manner));
    for (index, group) in groups.enumerate() {
        page.extend((index > 0).then_some(b'\n'));
        write_group(page, &group);
    }
    for group in grouped(idle, |wait| wait.pid) {
        page.format(format_args!("\n{} idle threads of the runtime: ", group.len()));
        list(page, &group, |page, wait| page.thread(wait.comm, wait.tid.0));
        page.push(b'\n');
    }
    let by_thread: FxHashMap<_, _> = waits.iter().map(|wait| (wait.tid, wait)).collect();
    for cycle in deadlocks {
        page.push(b'\n');
        page.paint(Role::Error, "deadlock:");
        page.push(b'\n');
        for wait in cycle.iter().filter_map(|tid| by_thread.get(tid)) {
            page.text("    ");
            page.thread(wait.comm, wait.tid.0);
            page.text(" waits for ");
            if let Some(resource) = &wait.resource {
                write_resource(page, resource);
            }
            page.push(b'\n');
        }
    }
}

fn write_group(page: &mut Page<'_>, group: &[&Wait]) {
    let [first, ..] = group else { return };
    let is_one = group.len() == 1;
    if !is_one {
        page.format(format_args!("{} threads: ", group.len()));
    }
    list(page, group, |page, wait| page.thread(wait.comm, wait.tid.0));
    if let Some(resource) = &first.resource {
        page.text(if is_one { " waits for " } else { " wait for " });
        write_resource(page, resource);
        for (fd, watched) in resource.watched.iter().take(LISTED) {
            page.format(format_args!("\n    fd {fd}: "));
            write_resource(page, watched);
        }
        if resource.watched.len() > LISTED {
            page.format(format_args!("\n    and {} more", resource.watched.len() - LISTED));
        }
    } else {
        page.format(format_args!(" {} {}", if is_one { "is" } else { "are" }, first.state));
    }
    page.push(b'\n');
    if let Some(call) = &first.call {
        page.text("    ");
        page.call(call);
        page.push(b'\n');
    }
    page.stack(first.stack.as_ref());
}

fn write_resource(page: &mut Page<'_>, resource: &Resource) {
    let is_list = matches!(resource.kind, "poll" | "epoll");
    if !is_list {
        page.format(format_args!("{} ", resource.kind));
    }
    page.paint(Role::Text, &resource.name);
    match &resource.holders {
        _ if is_list => {}
        Err(reason) => page.format(format_args!(" (holder unknown: {reason})")),
        Ok(holders) => {
            page.text(match resource.kind {
                "pipe" | "fifo" | "socket" => ", whose other end is in ",
                "thread" | "child" | "process" => ": ",
                _ => ", held by ",
            });
            list(page, holders, |page, it| {
                page.thread(it.comm, it.tid.map_or(it.pid.0, |it| it.0))
            });
        }
    }
}
