//! Calls and probe events, as perf's samples.

use perf_event_open_sys::bindings as perf;
use prost::Message;

use super::Writer;
use super::flight::Piece;
use crate::capture::wire::Stamp;
use crate::model::{
    Abi, Body, CallChain, CallEntry, CallExit, Event, Kind, Record, SlotKind, Slots, StackEnd, Tid,
    Value,
};
use crate::recording::encode::{self, Put};
use crate::recording::notes::{self, Extra, Role};
use crate::recording::stack_image::StackImage;
use crate::recording::{channels, probe_format};
use crate::spec::CallGraph;

/// What we add to a sample goes in notes ahead of it if it is larger than this.
const LARGEST_ADDITION: usize = 8 << 10;
/// Leaves room for the rest of a sample.
const LONGEST_CHAIN: usize = 4096;
/// Fits in a sample beside a system call's fields and the largest addition.
const LARGEST_CALL_STACK: usize = encode::LARGEST_RECORD - LARGEST_ADDITION - 1024;

/// A sample, beside its own fields.
#[derive(Default)]
struct SampleParts<'a> {
    stamp: Stamp,
    ip: u64,
    data_address: u64,
    period: u64,
    /// Beside an image, it has only the kernel's frames.
    stack: Option<&'a CallChain>,
    image: Option<StackImage>,
    extra: Extra,
}

impl Writer {
    /// `stack` is what `graph` made of the entry.
    pub fn call_entry(
        &mut self,
        record: &Record<'_>,
        entry: &CallEntry<'_>,
        graph: Option<CallGraph>,
        stack: Option<&CallChain>,
    ) {
        let Some(channel) = self.channels.call_entries[channels::stack_form(graph)] else { return };
        let number = i64::from(entry.number as i32);
        self.calls.insert(record.tid, number);
        self.start_fields(channel, record.tid).word(number as u64).words(&entry.registers);
        // A copied stack goes where perf can unwind it, and only what does not fit stays.
        let is_copied = self.channels.all[channel].attr.layout.has(perf::PERF_SAMPLE_STACK_USER);
        let image = is_copied.then(|| StackImage::of_slots(entry.copied)).flatten();
        let copied = match &image {
            Some(image) => {
                let mut copied = entry.copied.without(&[SlotKind::Stack]);
                if let Some(rest) = image.bytes.get(LARGEST_CALL_STACK..) {
                    let address = entry.stack_pointer.wrapping_add(LARGEST_CALL_STACK as u64);
                    Slots::append(&mut copied, SlotKind::Stack, address, rest);
                }
                copied
            }
            None if stack.is_some() => {
                let mut copied = entry.copied.without(&SlotKind::OF_STACKS);
                self.add_stack_slots(&mut copied, entry.copied, stack);
                copied
            }
            None => entry.copied.0.into(),
        };
        let registers = entry.copied.of_kind(SlotKind::Registers).next();
        let ip = registers
            .and_then(|(_, words)| crate::arch::Registers::from_kernel(words).program_counter());
        let extra = Extra {
            depth: entry.depth as u32,
            copied,
            comm: entry.comm.as_bytes().into(),
            stack_pointer: entry.stack_pointer,
            is_compat: entry.abi == Abi::Compat,
            entered_earlier: entry.entered_earlier,
            ..Extra::default()
        };
        let stamp = self.stamp(record.time, record.pid, record.tid, record.cpu);
        self.totals.events += 1;
        self.sample(
            channel,
            SampleParts {
                stamp,
                ip: ip.unwrap_or(0),
                period: 1,
                stack,
                image,
                extra,
                data_address: 0,
            },
        );
        let piece = self.piece_of(record);
        self.end_full_round(piece);
    }

    pub(super) fn call_exit(&mut self, stamp: Stamp, exit: &CallExit<'_>) {
        let Some((channel, number)) = self.channels.call_exit.zip(self.calls.remove(&stamp.tid))
        else {
            return;
        };
        self.start_fields(channel, stamp.tid).words(&[number as u64, exit.result as u64]);
        let extra = Extra { copied: exit.copied.0.into(), killed: exit.killed, ..Extra::default() };
        self.sample(channel, SampleParts { stamp, period: 1, extra, ..SampleParts::default() });
    }

    /// An event that `record` led to. `copied` are a probe's slots, or those of a sample's stack.
    pub fn event(
        &mut self,
        event: &Event,
        record: &Record<'_>,
        copied: Slots<'_>,
        stack: Option<&CallChain>,
    ) {
        let Some(probe) = event.probe() else { return };
        let returned = if let Kind::Return(returned) = &event.kind { Some(returned) } else { None };
        let Some(channel) = self.channels.by_event[probe.index][usize::from(returned.is_some())]
        else {
            return;
        };
        let mut parts = SampleParts {
            stamp: self.stamp(event.time, event.pid, event.tid, event.cpu),
            ip: probe.address.0,
            period: probe.period,
            stack,
            extra: Extra {
                depth: event.depth as u32,
                duration: event.duration(),
                ..Extra::default()
            },
            ..SampleParts::default()
        };
        let wants_image = self.channels.all[channel].attr.layout.has(perf::PERF_SAMPLE_STACK_USER);
        if let Body::Sample(sample) = &record.body {
            (parts.ip, parts.data_address) = (sample.ip.0, sample.data_address);
            parts.image = wants_image.then(|| StackImage::of_sample(sample)).flatten();
            sample.raw.clone_into(&mut self.fields);
        } else {
            parts.image = wants_image.then(|| StackImage::of_slots(copied)).flatten();
            parts.extra.copied = copied.without(&SlotKind::OF_STACKS);
            let result = returned.and_then(|returned| returned.value.as_ref());
            let duration = event.duration().map_or(Value::NOT_RECORDED, Value::Uint);
            let absent = Value::NOT_RECORDED;
            let after = returned.iter().flat_map(|returned| &returned.after);
            let values = (probe.args.iter().map(|field| &field.value))
                .chain([result.unwrap_or(&absent), &duration])
                .chain(after.map(|field| &field.value));
            self.start_fields(channel, event.tid);
            let shapes = &self.channels.all[channel].values;
            probe_format::put_probe(&mut self.fields, parts.ip, shapes, values);
        }
        self.add_stack_slots(&mut parts.extra.stack_slots, copied, stack);
        self.totals.events += 1;
        self.sample(channel, parts);
        self.end_full_round(Piece::Whole((event.tid, event.time)));
    }

    /// What a reader needs of `copied` beside the call chain, or beside the stack's own copy.
    pub(super) fn add_stack_slots(
        &mut self,
        to: &mut Vec<u8>,
        copied: Slots<'_>,
        stack: Option<&CallChain>,
    ) {
        let unwound = stack.and_then(|stack| stack.frames.as_ref());
        let walked = Slots(stack.map_or(&[], |stack| &stack.walked));
        for slot in copied.iter().chain(walked.iter()) {
            match (slot.kind, unwound) {
                (SlotKind::Interpreter, Some(_)) => {
                    self.sharer.shorten(slot, to, &mut self.output.buffer)
                }
                (SlotKind::Interpreter | SlotKind::InterruptedStack, None) => slot.append_to(to),
                _ => {}
            }
        }
        // Later events count on the pieces that have just been written.
        self.end_piece(Piece::Context);
        if let Some(frames) = unwound {
            Slots::append(to, SlotKind::Frames, 0, frames);
        }
    }

    fn start_fields(&mut self, channel: usize, tid: Tid) -> &mut Vec<u8> {
        self.fields.clear();
        probe_format::put_common(
            &mut self.fields,
            self.channels.all[channel].attr.config as u16,
            tid,
        );
        &mut self.fields
    }

    fn sample(
        &mut self,
        channel: usize,
        SampleParts { stamp, ip, data_address, period, stack, image, mut extra }: SampleParts<'_>,
    ) {
        let (out, layout) = (&mut self.output.buffer, self.channels.all[channel].attr.layout);
        let chain = stack.map(call_chain).unwrap_or_default();
        if let (Some(stack), None) = (stack, &image) {
            let is_cut = stack.addresses.len() > LONGEST_CHAIN;
            extra.stack_end = if is_cut { StackEnd::Truncated } else { stack.end }.number();
        }
        let mut added = extra.encode_to_vec();
        if added.len() > LARGEST_ADDITION {
            notes::write(out, &stamp, Role::Part, &std::mem::take(&mut added));
        }
        let start = out.len();
        encode::record(out, perf::PERF_RECORD_SAMPLE, encode::mode(ip >> 63 == 1), |out| {
            out.words(&[channel as u64 + 1, ip])
                .int(stamp.pid.0)
                .int(stamp.tid.0)
                .word(stamp.time.0);
            if layout.has(perf::PERF_SAMPLE_ADDR) {
                out.word(data_address);
            }
            out.words(&[stamp.cpu.into(), period]);
            if layout.has(perf::PERF_SAMPLE_CALLCHAIN) {
                out.word(chain.len() as u64).words(&chain);
            }
            notes::put_raw(out, &self.fields, &added);
            match image {
                _ if !layout.has(perf::PERF_SAMPLE_STACK_USER) => {}
                Some(image) => {
                    let abi = match image.abi {
                        Abi::Native => perf::PERF_SAMPLE_REGS_ABI_64,
                        Abi::Compat => perf::PERF_SAMPLE_REGS_ABI_32,
                    };
                    out.word(abi.into()).bytes(&image.registers);
                    let room = encode::LARGEST_RECORD.saturating_sub(out.len() - start + 16);
                    let bytes = &image.bytes[..image.bytes.len().min(room)];
                    let size = bytes.len().next_multiple_of(8);
                    out.word(size as u64).bytes(bytes).bytes(&[0; 8][..size - bytes.len()]);
                    if size > 0 {
                        out.word(bytes.len() as u64);
                    }
                }
                None => out.extend([0; 16]),
            }
        });
    }
}

/// The frames' addresses, each part after the marker of its context.
fn call_chain(stack: &CallChain) -> Vec<u64> {
    let (mut chain, mut context) = (Vec::new(), None);
    for &address in stack.addresses.iter().take(LONGEST_CHAIN) {
        let in_kernel = address >> 63 == 1 && context != Some(perf::PERF_CONTEXT_USER);
        let marker = if in_kernel { perf::PERF_CONTEXT_KERNEL } else { perf::PERF_CONTEXT_USER };
        chain.extend((context.replace(marker) != Some(marker)).then_some(marker));
        chain.push(address);
    }
    chain
}
