//! The answers as JSON Lines.

use crate::model::{Answer, Comm, Ending, Leak, Pid, ProcessLife, Resource, Stack, Tid, Wait};
use crate::output::Append;
use crate::output::json::{Object, array, fields, object, stack, string, text, value};

pub fn write(out: &mut Vec<u8>, answer: &Answer) {
    match answer {
        Answer::Processes(all) => {
            all.iter().for_each(|it| line(out, "process", |object| process(object, it)))
        }
        Answer::Leaks(groups) => {
            groups.iter().flatten().for_each(|it| line(out, "leak", |object| leak(object, it)))
        }
        Answer::Waits { threads, deadlocks } => {
            threads.iter().for_each(|it| line(out, "wait", |object| wait(object, it)));
            for tids in deadlocks {
                line(out, "deadlock", |object| {
                    array(object.key("tids"), tids, |out, tid| out.number(tid.0))
                });
            }
        }
        Answer::Doubt(reason) => line(out, "doubt", |object| string(object.key("reason"), reason)),
    }
}

fn line(out: &mut Vec<u8>, kind: &str, write: impl FnOnce(&mut Object<'_>)) {
    object(out, |object| {
        string(object.key("type"), kind);
        write(object);
    });
    out.push(b'\n');
}

fn ids(object: &mut Object<'_>, pid: Pid, tid: Option<Tid>, comm: Comm) {
    object.key("pid").number(pid.0);
    object.optional("tid", tid.map(|tid| tid.0), Append::number);
    text(object.key("comm"), comm.as_bytes());
}

fn any_stack(object: &mut Object<'_>, frames: Option<&Stack>) {
    match frames {
        Some(frames) => stack(object, frames),
        None => object.key("stack").text("null"),
    }
}

fn process(object: &mut Object<'_>, process: &ProcessLife) {
    ids(object, process.pid, Some(process.pid.main_thread()), process.comm);
    object.optional("ppid", process.parent.map(|pid| pid.0), Append::number);
    object.optional("argv", process.arguments.as_deref(), value);
    object.flag("forked", process.is_fork);
    object.optional("wall_ns", process.wall_time, Append::number);
    object.optional("cpu_ns", process.cpu_time, Append::number);
    let (status, signal) = match &process.ending {
        Some(Ending::Exited(status)) => (Some(*status), None),
        Some(Ending::Killed { signal, .. }) => (None, Some(&**signal)),
        Some(Ending::Superseded { .. }) | None => (None, None),
    };
    object.optional("status", status, Append::number);
    object.optional("signal", signal, string);
}

fn leak(object: &mut Object<'_>, leak: &Leak) {
    let opening = &leak.opening;
    let is_own = opening.pid == leak.pid;
    ids(
        object,
        leak.pid,
        Some(if is_own { opening.tid } else { leak.pid.main_thread() }),
        leak.comm,
    );
    object.key("fd").number(leak.fd);
    object.optional("path", opening.path.as_deref(), text);
    string(object.key("name"), &opening.call);
    object.key("opened_by").number(opening.pid.0);
    object.flag("ended", leak.has_ended);
    any_stack(object, opening.stack.as_deref());
}

fn wait(outer: &mut Object<'_>, wait: &Wait) {
    ids(outer, wait.pid, Some(wait.tid), wait.comm);
    string(outer.key("state"), wait.state);
    outer.optional("name", wait.call.as_ref().map(|call| &*call.name), string);
    outer.optional("args", wait.call.as_ref().map(|call| &call.args[..]), fields);
    outer.optional("resource", wait.resource.as_ref(), |out, resource| {
        object(out, |object| kind_and_name(object, resource))
    });
    match &wait.resource {
        Some(resource) => holders(outer, resource),
        None => outer.key("holders").text("null"),
    }
    if let Some(resource) = wait.resource.as_ref().filter(|it| !it.watched.is_empty()) {
        array(outer.key("watched"), &resource.watched, |out, (fd, resource)| {
            object(out, |object| {
                object.key("fd").number(*fd);
                kind_and_name(object, resource);
                holders(object, resource);
            })
        });
    }
    any_stack(outer, wait.stack.as_ref());
}

fn kind_and_name(object: &mut Object<'_>, resource: &Resource) {
    string(object.key("kind"), resource.kind);
    text(object.key("name"), &resource.name);
}

fn holders(outer: &mut Object<'_>, resource: &Resource) {
    outer.optional("holders", resource.holders.as_ref().ok(), |out, holders| {
        array(out, holders, |out, it| object(out, |object| ids(object, it.pid, it.tid, it.comm)))
    });
    if let Err(reason) = &resource.holders {
        string(outer.key("reason"), reason);
    }
}
