//! Pairs each operation of io_uring with its completions.

use rustc_hash::FxHashMap;

use super::{Settings, calls, event};
use crate::abi::constants::uring::{COMPLETION_FLAGS, ENTRY_FLAGS};
use crate::abi::uring;
use crate::model::{
    Body, CallEntry, Completion, Event, Field, Kind, Outcome, Record, Slots, Stack, Submission,
    Timestamp, Value,
};
use crate::process::Processes;

/// With this flag, an operation that succeeds has no completion.
const SKIPS_SUCCESS: u8 = 1 << 6;
/// As many as the kernel's side follows. Past this, those without a completion are given up.
const MOST_PENDING: usize = 1 << 16;

struct Pending {
    /// Without its body.
    record: Record<'static>,
    /// Without its copied bytes.
    submission: Submission<'static>,
    copied: Vec<u8>,
    stack: Option<Stack>,
}

pub struct Operations<'a> {
    settings: &'a Settings<'a>,
    pending: FxHashMap<u64, Pending>,
    /// One from before this time may have lost its completion.
    last_loss: Timestamp,
}

impl<'a> Operations<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        Self { settings, pending: FxHashMap::default(), last_loss: Timestamp(0) }
    }

    pub fn note_loss(&mut self, time: Timestamp) {
        self.last_loss = time;
    }

    pub fn submit(
        &mut self,
        record: &Record<'_>,
        submission: &Submission<'_>,
        processes: &Processes,
        emit: &mut impl FnMut(Event),
    ) {
        if self.pending.len() == MOST_PENDING {
            self.finish(emit);
        }
        let entry = CallEntry { copied: Slots::default(), ..submission.entry };
        let pending = Pending {
            record: Record { body: Body::Gone, ..*record },
            submission: Submission { entry, ..*submission },
            copied: submission.entry.copied.0.into(),
            stack: calls::stack_of(self.settings, record, &submission.entry, processes),
        };
        if let Some(earlier) = self.pending.insert(submission.request, pending) {
            self.give_up(&earlier, emit);
        }
    }

    /// Each of several completions is timed from the one before.
    pub fn complete(
        &mut self,
        record: &Record<'_>,
        completion: &Completion<'_>,
        emit: &mut impl FnMut(Event),
    ) {
        let Some(pending) = self.pending.get_mut(&completion.request) else { return };
        pending.event(self.settings, Some((record.time, completion))).into_iter().for_each(emit);
        pending.record.time = record.time;
        if completion.is_last {
            self.pending.remove(&completion.request);
        }
    }

    fn give_up(&self, pending: &Pending, emit: &mut impl FnMut(Event)) {
        if pending.record.time > self.last_loss || pending.submission.flags & SKIPS_SUCCESS != 0 {
            pending.event(self.settings, None).into_iter().for_each(emit);
        }
    }

    pub fn finish(&mut self, emit: &mut impl FnMut(Event)) {
        let mut all: Vec<_> = self.pending.drain().map(|(_, pending)| pending).collect();
        all.sort_by_key(|pending| pending.record.time);
        all.iter().for_each(|pending| self.give_up(pending, emit));
    }
}

impl Pending {
    /// None if it is filtered out.
    fn event(
        &self,
        settings: &Settings<'_>,
        end: Option<(Timestamp, &Completion<'_>)>,
    ) -> Option<Event> {
        let Submission { entry, has_arguments, flags, user_data, file_index, .. } = self.submission;
        let entry = CallEntry { copied: Slots(&self.copied), ..entry };
        let mut call = calls::decode_entry(settings, entry, end.map(|(_, it)| it.exit), None)?;
        let code = entry.number - uring::FIRST_NUMBER;
        if uring::lookup(code).is_none() {
            (call.name, call.args) = (format!("IORING_OP_{code:#x}").into(), Vec::new());
        } else if !has_arguments {
            call.args.iter_mut().for_each(|field| field.value = Value::NOT_RECORDED);
        }
        // The high half of a completion's flags is the id of the buffer that the kernel picked.
        let done = end.map_or(0, |(_, completion)| u64::from(completion.flags));
        let extras = [
            ("sqe_flags", flags != 0, Value::Flags(flags.into(), &ENTRY_FLAGS)),
            (
                "file_index",
                file_index != 0 && has_arguments,
                Value::Int((file_index as i32).into()),
            ),
            ("user_data", true, Value::Hex(user_data)),
            ("cqe_flags", done & 0xffff != 0, Value::Flags(done & 0xffff, &COMPLETION_FLAGS)),
            ("buffer", done & 1 != 0, Value::Uint(done >> 16)),
        ];
        call.args.extend(
            extras
                .into_iter()
                .filter(|(_, is_set, _)| *is_set)
                .map(|(name, _, value)| Field::new(name, value)),
        );
        (call.inputs, call.notes.is_operation) = (call.args.len(), true);
        call.duration = end.map(|(time, _)| time.nanos_since(self.record.time));
        if end.is_none() {
            call.outcome = Outcome::NeverReturned;
        }
        Some(Event {
            stack: self.stack.clone(),
            ..event(&self.record, entry.comm, Kind::Syscall(call))
        })
    }
}
