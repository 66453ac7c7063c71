//! From the model's operations of io_uring to their events.

use rustc_hash::FxHashMap;

use super::{Settings, calls};
use crate::abi::constants::file::READ_WRITE;
use crate::abi::constants::uring::{ACCEPT, COMPLETION_FLAGS, ENTRY_FLAGS, TRANSFER};
use crate::abi::uring::{self, OperationCode};
use crate::model::{Completion, Event, Field, Kind, Outcome, Stack, Submission, Timestamp, Value};
use crate::system::{Copied, Operation, System};

pub struct Operations<'a> {
    settings: &'a Settings<'a>,
    /// Of the submissions, by request.
    stacks: FxHashMap<u64, Stack>,
}

impl<'a> Operations<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        Self { settings, stacks: FxHashMap::default() }
    }

    pub fn submit(&mut self, operation: &Operation<'_>, system: &System<'_>) {
        let Submission { request, entry, .. } = operation.submission;
        if let Some(graph) =
            self.settings.calls.operations.get(&entry.number).and_then(|it| it.call_graph)
            && let Some(stack) =
                system.stack(operation.pid, operation.time, Copied::Call(entry.copied), graph)
        {
            self.stacks.insert(request, stack);
        }
    }

    /// Each of several completions is timed from the one before. None if it is not shown.
    pub fn complete(
        &mut self,
        operation: &Operation<'_>,
        end: Option<(Timestamp, &Completion<'_>)>,
        system: &System<'_>,
    ) -> Option<Event> {
        let Operation { time, cpu, pid, tid, submission } = *operation;
        let stack = match end {
            Some((_, Completion { is_last: false, .. })) => {
                self.stacks.get(&submission.request).cloned()
            }
            _ => self.stacks.remove(&submission.request),
        };
        let may_have_lost_completion = time <= system.last_loss && !operation.skips_success();
        if end.is_none() && may_have_lost_completion {
            return None;
        }
        let code = submission.entry.number;
        let invocation =
            operation.invocation(end.map(|(_, completion)| completion.exit), &system.machine);
        let mut call =
            calls::decode(self.settings, &invocation, self.settings.calls.operations.get(&code))?;
        if invocation.row.is_none() {
            let is_unknown =
                submission.entry.entered_earlier && code == OperationCode::Unknown as u32;
            let suffix = if is_unknown { "?".into() } else { format!("{code:#x}") };
            (call.name, call.args) = (format!("IORING_OP_{suffix}").into(), Vec::new());
        } else if !submission.has_arguments {
            call.args.iter_mut().for_each(|field| field.value = Value::NOT_RECORDED);
        }
        call.args.extend(ring_fields(
            &submission,
            end.map_or(0, |(_, completion)| completion.flags.into()),
        ));
        call.inputs = call.args.len();
        match end {
            Some(_) if submission.entry.entered_earlier => {}
            Some((completed, _)) => call.duration = Some(completed.nanos_since(time)),
            None => call.outcome = Outcome::NeverReturned,
        }
        let (comm, kind) = (submission.entry.comm, Kind::Operation(call));
        Some(Event { time, cpu, pid, tid, comm, kind, depth: 0, stack })
    }
}

/// The high half of a completion's flags is the id of the buffer that the kernel picked.
fn ring_fields(submission: &Submission<'_>, done: u64) -> impl Iterator<Item = Field> {
    const SELECTS_BUFFER: u8 = 1 << 5;
    let &Submission { has_arguments, flags, user_data, file_index, options, entry, .. } =
        submission;
    let is_like =
        |names: &[&str]| uring::calls_like(entry.number).iter().any(|it| names.contains(it));
    let is_on_file = is_like(&["read", "readv", "write", "writev"]);
    let is_on_socket = is_like(&["sendto", "sendmsg", "recvfrom", "recvmsg"]);
    let (priority, selects_buffer) = (u64::from(options.priority), flags & SELECTS_BUFFER != 0);
    let io_flags = if is_on_socket { &TRANSFER } else { &ACCEPT };
    let buffer = || Value::Uint(options.buffer.into());
    let fields = [
        (
            "rw_flags",
            is_on_file && options.own_flags != 0,
            Value::Flags(options.own_flags.into(), &READ_WRITE),
        ),
        ("ioprio", is_on_file && priority != 0, Value::Hex(priority)),
        (
            "io_flags",
            (is_on_socket || is_like(&["accept"])) && priority != 0,
            Value::Flags(priority, io_flags),
        ),
        ("sqe_flags", flags != 0, Value::Flags(flags.into(), &ENTRY_FLAGS)),
        ("buf_group", selects_buffer && has_arguments, buffer()),
        (
            "buf_index",
            !selects_buffer && (is_on_file || is_on_socket) && options.buffer != 0,
            buffer(),
        ),
        ("personality", options.personality != 0, Value::Uint(options.personality.into())),
        ("file_index", file_index != 0 && has_arguments, Value::Int((file_index as i32).into())),
        ("user_data", true, Value::Hex(user_data)),
        ("cqe_flags", done & 0xffff != 0, Value::Flags(done & 0xffff, &COMPLETION_FLAGS)),
        ("buffer", done & 1 != 0, Value::Uint(done >> 16)),
    ];
    fields
        .into_iter()
        .filter(|(_, is_set, _)| *is_set)
        .map(|(name, _, value)| Field::new(name, value))
}
