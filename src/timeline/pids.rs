//! Saying more about the process ids in a call, for `-e decode-pids=`.

use crate::model::{Event, Field, Kind, Outcome, PidDetails, Tid, Value};
use crate::system::Ids;

/// The arguments and fields that hold the id of a thread or a process.
#[rustfmt::skip]
const TASKS: [&str; 16] = [
    "pid", "tid", "tgid", "pid1", "pid2", "si_pid", "l_pid", "parent_tid", "sigev_notify_thread_id",
    "shm_cpid", "shm_lpid", "msg_lspid", "msg_lrpid", "upid", "nl_pid", "nlmsg_pid",
];
#[rustfmt::skip]
const RETURN_TASKS: [&str; 10] = [
    "getpid", "getppid", "gettid", "set_tid_address", "fork", "vfork", "clone", "clone3", "wait4",
    "waitpid",
];
/// A group or a session has a number like a process, but no name.
const RETURN_GROUPS: [&str; 4] = ["getpgrp", "getpgid", "getsid", "setsid"];

pub struct Annotator<'a>(pub &'a Ids);

impl Annotator<'_> {
    pub fn annotate(&self, event: &mut Event) {
        let viewer = event.tid;
        match &mut event.kind {
            Kind::Syscall(call) | Kind::Unfinished(call) | Kind::Operation(call) => {
                let command = call.args.get(1).and_then(|command| constant(&command.value));
                // These are given an id of the descriptor's namespace, and return one of the caller's.
                let is_translation =
                    matches!(command, Some("NS_GET_PID_FROM_PIDNS" | "NS_GET_TGID_FROM_PIDNS"));
                let is_task = RETURN_TASKS.contains(&&*call.name)
                    || is_translation
                    || command == Some("F_GETOWN");
                if !is_translation {
                    self.annotate_fields(viewer, &mut call.args);
                    self.annotate_by_selector(viewer, &mut call.args);
                }
                if let Outcome::Returned { value: value @ Value::Described(_), .. } =
                    &mut call.outcome
                {
                    self.annotate_within(viewer, value);
                }
                if let Outcome::Returned { value, .. } = &mut call.outcome
                    && (is_task || RETURN_GROUPS.contains(&&*call.name))
                {
                    self.annotate_id(viewer, value, is_task);
                }
            }
            Kind::Signal { info, .. } => self.annotate_fields(viewer, info),
            _ => {}
        }
    }

    fn annotate_fields(&self, viewer: Tid, fields: &mut [Field]) {
        for Field { name, value, .. } in fields {
            if TASKS.contains(&&**name) || name == "pgid" {
                self.annotate_id(viewer, value, name != "pgid");
            } else {
                self.annotate_within(viewer, value);
            }
        }
    }

    /// An id whose kind the argument before it gives.
    fn annotate_by_selector(&self, viewer: Tid, arguments: &mut [Field]) {
        for index in 1..arguments.len() {
            let is_task = match constant(&arguments[index - 1].value) {
                Some("PRIO_PROCESS" | "IOPRIO_WHO_PROCESS" | "P_PID" | "F_SETOWN") => true,
                Some(name) if name.starts_with("PR_SCHED_CORE_") && index == 2 => true,
                Some("PRIO_PGRP" | "IOPRIO_WHO_PGRP" | "P_PGID") => false,
                _ => continue,
            };
            self.annotate_id(viewer, &mut arguments[index].value, is_task);
        }
    }

    fn name(&self, tid: Tid) -> Option<String> {
        if !self.0.details.contains(PidDetails::NAME) {
            return None;
        }
        Some(format!("<{}>", self.0.name(tid)?.bracketed()))
    }

    fn annotate_within(&self, viewer: Tid, value: &mut Value) {
        match value {
            Value::Struct(fields, _) => self.annotate_fields(viewer, fields),
            Value::Described(described) => {
                let target = &mut described.1.target;
                let id = target
                    .strip_prefix(b"pid:")
                    .and_then(|id| str::from_utf8(id).ok()?.parse().ok());
                target.extend(id.and_then(|id| self.name(Tid(id))).unwrap_or_default().bytes());
            }
            Value::Changed(both) => {
                self.annotate_within(viewer, &mut both.0);
                self.annotate_within(viewer, &mut both.1);
            }
            Value::Array(items, _) => {
                items.iter_mut().for_each(|item| self.annotate_within(viewer, item))
            }
            _ => {}
        }
    }

    fn annotate_id(&self, viewer: Tid, value: &mut Value, is_task: bool) {
        let id = match value {
            Value::Pointed(inner) => return self.annotate_id(viewer, inner, is_task),
            Value::Int(id) => *id,
            Value::Uint(id) => *id as i64,
            _ => return,
        };
        // A negative id stands for a group, but -1 for every process.
        let Ok(number @ 1..) = u32::try_from(if id == -1 { 0 } else { id.unsigned_abs() }) else {
            return;
        };
        let Some(outer) = self.0.outer(viewer, number) else { return };
        let mut text = id.to_string();
        if is_task && id > 0 {
            text.extend(self.name(outer));
        }
        if self.0.details.contains(PidDetails::TRANSLATION) && outer.0 != number {
            text += &format!(" /* {outer} in strace's PID NS */");
        }
        *value = value.clone().written(text);
    }
}

fn constant(value: &Value) -> Option<&str> {
    match value {
        Value::Name(name) | Value::Enumerated(name, _) | Value::Numbered(name, _) => Some(name),
        Value::Spelled(_, inner) => constant(inner),
        _ => None,
    }
}
