//! What each thread waits for. Threads that wait for the same thing are together, and those with
//! the same stack as well are shown once.

use rustc_hash::FxHashMap;

use super::{AnswerWriter, STACK_INDENT, named};
use crate::model::{Resource, Stack, Tid, Wait};
use crate::output::palette::Role;
use crate::output::{Append, escape};

/// Of the threads, holders or descriptors in one list. JSON has them all.
const LISTED: usize = 12;

/// Keeps the order in which the keys first come.
fn grouped<'a, K: std::hash::Hash + Eq>(
    waits: impl IntoIterator<Item = &'a Wait>,
    key: impl Fn(&'a Wait) -> K,
) -> Vec<Vec<&'a Wait>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), FxHashMap::default());
    for wait in waits {
        let at = *places.entry(key(wait)).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(wait);
    }
    groups
}

fn list<T>(out: &mut Vec<u8>, items: &[T], write: impl Fn(&mut Vec<u8>, &T)) {
    for (index, item) in items.iter().take(LISTED).enumerate() {
        out.text(if index > 0 { ", " } else { "" });
        write(out, item);
    }
    if items.len() > LISTED {
        out.format(format_args!(" and {} more", items.len() - LISTED));
    }
}

impl AnswerWriter {
    pub(super) fn waits(&self, out: &mut Vec<u8>, waits: &[Wait], deadlocks: &[Vec<Tid>]) {
        // An address means something else in each process.
        let subject = |wait: &Wait| {
            let is_memory = wait.call.as_ref().is_some_and(|call| call.name.starts_with("futex"));
            let is_private = is_memory || wait.resource.is_none();
            (is_private.then_some(wait.pid), wait.resource.clone())
        };
        let manner = |wait: &Wait| {
            let name = wait.call.as_ref().map(|call| call.name.clone());
            (wait.state, name, wait.stack.as_ref().map(Stack::identity))
        };
        let groups = grouped(waits, subject).into_iter().flat_map(|same| grouped(same, manner));
        for (index, group) in groups.enumerate() {
            out.extend((index > 0).then_some(b'\n'));
            self.group(out, &group);
        }
        for cycle in deadlocks {
            out.push(b'\n');
            self.paint(out, Role::Error, "deadlock:");
            out.push(b'\n');
            for wait in cycle.iter().filter_map(|tid| waits.iter().find(|wait| wait.tid == *tid)) {
                out.text("    ");
                named(out, wait.comm, wait.tid.0);
                out.text(" waits for ");
                wait.resource.iter().for_each(|resource| self.resource(out, resource));
                out.push(b'\n');
            }
        }
    }

    fn group(&self, out: &mut Vec<u8>, group: &[&Wait]) {
        let [first, ..] = group else { return };
        let is_one = group.len() == 1;
        if !is_one {
            out.format(format_args!("{} threads: ", group.len()));
        }
        list(out, group, |out, wait| named(out, wait.comm, wait.tid.0));
        if let Some(resource) = &first.resource {
            out.text(if is_one { " waits for " } else { " wait for " });
            self.resource(out, resource);
            for (fd, watched) in resource.watched.iter().take(LISTED) {
                out.format(format_args!("\n    fd {fd}: "));
                self.resource(out, watched);
            }
            if resource.watched.len() > LISTED {
                out.format(format_args!("\n    and {} more", resource.watched.len() - LISTED));
            }
        } else {
            out.format(format_args!(" {} {}", if is_one { "is" } else { "are" }, first.state));
        }
        out.push(b'\n');
        if let Some(call) = &first.call {
            out.text("    ");
            self.text.call(out, call);
            out.push(b'\n');
        }
        first.stack.iter().for_each(|stack| self.text.stack(out, stack, STACK_INDENT));
    }

    fn resource(&self, out: &mut Vec<u8>, resource: &Resource) {
        let is_list = matches!(resource.kind, "poll" | "epoll");
        if !is_list {
            out.format(format_args!("{} ", resource.kind));
        }
        self.notation.palette.paint(out, Role::Text, |out| escape::name(out, &resource.name));
        match &resource.holders {
            _ if is_list => {}
            Err(reason) => out.format(format_args!(" (holder unknown: {reason})")),
            Ok(holders) => {
                out.text(match resource.kind {
                    "pipe" | "fifo" | "socket" => ", whose other end is in ",
                    "thread" | "child" | "process" => ": ",
                    _ => ", held by ",
                });
                list(out, holders, |out, it| {
                    named(out, it.comm, it.tid.map_or(it.pid.0, |it| it.0))
                });
            }
        }
    }
}
