//! From records and probe events to perf's records.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use perf_event_open_sys::bindings as perf;
use prost::Message;
use rustc_hash::FxHashMap;

use super::channels::{self, Channels};
use super::encode::{self, Put};
use super::header::{self, Header};
use super::notes::{self, Extra, Fact, Manifest, Note, Request, Role};
use super::operations::{StoredCompletion, StoredSubmission};
use super::output::{Output, RecordingFile};
use super::selection::StoredSelection;
use super::stack_image::StackImage;
use super::{kinds, probe_format};
use crate::capture::wire::Stamp;
use crate::model::{
    Abi, Body, CallChain, CallEntry, CallExit, Clock, Comm, Event, Kind, Mapping, NO_CPU, Pid,
    Record, SlotKind, Slots, StackEnd, Tid, Timestamp, Value,
};
use crate::os::kallsyms;
use crate::probe::Plan;
use crate::spec::{CallGraph, CallSelection, SignalSelection};

/// A reader holds two rounds in memory, and a killed recorder loses at most one.
const ROUND_SIZE: usize = 256 << 10;
/// What we add to a sample goes in notes ahead of it if it is larger than this.
const LARGEST_ADDITION: usize = 8 << 10;
/// Leaves room for the rest of a sample.
const LONGEST_CHAIN: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub events: u64,
    pub bytes: u64,
}

pub struct Writer {
    output: Output,
    channels: Channels,
    clock: Clock,
    /// The call that each thread is in, which perf wants with its exit too.
    calls: FxHashMap<Tid, i64>,
    /// Each path and build-id, and whether it is the kernel's.
    builds: BTreeSet<(Vec<u8>, Vec<u8>, bool)>,
    /// The fields of the sample being written.
    fields: Vec<u8>,
    /// Hides the kernel's addresses that tell requests apart.
    disguise: RandomState,
    totals: Totals,
}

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
    pub fn new(
        destination: RecordingFile,
        plan: &Plan,
        (calls, captured, signals): (&CallSelection, Option<&CallSelection>, SignalSelection),
        request: Request,
        clock: Clock,
    ) -> Self {
        let channels =
            Channels::new(plan, request.has_calls.then_some(captured.unwrap_or(calls)), &clock);
        let mut header = channels.header();
        describe_machine(&mut header, &clock);
        let kernel_build_id = kallsyms::build_id().unwrap_or_default();
        let mut builds = BTreeSet::new();
        if !kernel_build_id.is_empty() {
            builds.insert((kallsyms::KERNEL.into(), kernel_build_id.clone(), true));
        }
        let manifest = Manifest {
            version: notes::VERSION,
            machine: std::env::consts::ARCH.into(),
            channels: channels.all.iter().map(|declared| declared.channel.clone()).collect(),
            request,
            clock: clock.id,
            clock_lead: clock.lead,
            clock_origin: clock.origin,
            kernel_build_id,
            types: channels.types.table.clone(),
            selection: StoredSelection::new(calls, signals),
            captured: captured.map(|calls| StoredSelection::new(calls, signals)),
        };
        let mut output = Output::new(destination, Some(&header));
        notes::write(
            &mut output.buffer,
            &Stamp::default(),
            Role::Manifest,
            &manifest.encode_to_vec(),
        );
        output.flush();
        Self {
            output,
            channels,
            clock,
            calls: FxHashMap::default(),
            builds,
            fields: Vec::new(),
            disguise: RandomState::new(),
            totals: Totals::default(),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.output.has_failed()
    }

    /// Time zero stays zero, which perf takes to mean "before all else".
    fn stamp(&self, time: Timestamp, pid: Pid, tid: Tid, cpu: u32) -> Stamp {
        let time = if time.0 == 0 { time } else { Timestamp(self.clock.shown(time)) };
        Stamp { pid, tid, time, cpu, id: 1 }
    }

    /// Any record but a call's entry, a hit or a sample, which need more than they hold.
    pub fn record(&mut self, record: &Record<'_>) {
        let stamp = self.stamp(record.time, record.pid, record.tid, record.cpu);
        let (pid, tid, layout) = (record.pid.0, record.tid.0, self.channels.all[0].attr.layout);
        // perf sizes its tables by the CPUs of these.
        let placed = Stamp { cpu: if stamp.cpu == NO_CPU { 0 } else { stamp.cpu }, ..stamp };
        let mut context = |kind, flags, body: &dyn Fn(&mut Vec<u8>) -> &mut Vec<u8>| {
            encode::record(&mut self.output.buffer, kind, flags, |out| {
                encode::trailer(body(out), &layout, &placed)
            })
        };
        match &record.body {
            Body::CallExit(exit) => self.call_exit(stamp, exit),
            Body::Signal { comm, info } => self.note(&stamp, comm, Fact::Signal(info.to_vec())),
            Body::Exec { comm, former_tid } => {
                let call = self.calls.remove(former_tid);
                self.calls.extend(call.map(|number| (record.tid, number)));
                self.note(&stamp, comm, Fact::Exec(former_tid.0));
            }
            Body::Death(death) => {
                self.calls.remove(&record.tid);
                let &crate::model::Death {
                    comm,
                    status,
                    process_status,
                    last_thread,
                    in_call,
                    cpu_time,
                } = death;
                self.note(
                    &stamp,
                    &comm,
                    Fact::Death(notes::Death {
                        status,
                        process_status,
                        last_thread,
                        in_call,
                        cpu_time,
                    }),
                );
            }
            Body::JitNames([]) => {}
            Body::JitNames(lines) => {
                self.note(&stamp, &Comm::default(), Fact::JitNames(lines.to_vec()))
            }
            Body::LostContext(count) => {
                self.note(&stamp, &Comm::default(), Fact::LostContext(*count))
            }
            Body::Mapping(mapping) => {
                encode::mapping(&mut self.output.buffer, mapping, true, &layout, &placed);
                self.builds.extend(
                    mapping.identity.build_id().map(|id| (mapping.path.into(), id.into(), false)),
                );
            }
            Body::Renamed { comm, by_exec } => {
                let flags = if *by_exec { perf::PERF_RECORD_MISC_COMM_EXEC } else { 0 };
                context(perf::PERF_RECORD_COMM, flags, &|out| {
                    out.int(pid).int(tid).name(comm.as_bytes())
                });
            }
            Body::Forked { parent_pid, parent_tid } => context(perf::PERF_RECORD_FORK, 0, &|out| {
                out.int(pid).int(parent_pid.0).int(tid).int(parent_tid.0).word(stamp.time.0)
            }),
            Body::Gone => context(perf::PERF_RECORD_EXIT, 0, &|out| {
                out.int(pid).int(pid).int(tid).int(tid).word(stamp.time.0)
            }),
            Body::Submission(submission) => {
                let stored =
                    StoredSubmission::new(submission, self.disguise.hash_one(submission.request));
                self.totals.events += 1;
                self.note(&stamp, &submission.entry.comm, Fact::Submission(stored))
            }
            Body::Completion(completion) => {
                let stored =
                    StoredCompletion::new(completion, self.disguise.hash_one(completion.request));
                self.note(&stamp, &Comm::default(), Fact::Completion(stored))
            }
            Body::Machine(machine) => {
                self.note(&stamp, &Comm::default(), Fact::Machine((*machine).clone()))
            }
            Body::Running { parent, command } => {
                let running =
                    notes::Running { parent: parent.map(|pid| pid.0), command: command.to_vec() };
                self.note(&stamp, &Comm::default(), Fact::Running(running))
            }
            Body::Suspension(suspension) => {
                let (age, is_abandoned) =
                    (record.time.nanos_since(suspension.entered), suspension.is_abandoned);
                self.note(
                    &stamp,
                    &Comm::default(),
                    Fact::Suspension(notes::Suspension { age, is_abandoned }),
                )
            }
            Body::StrayTrap { .. }
            | Body::UnprobedCode(_)
            | Body::Call(_)
            | Body::Counted { .. }
            | Body::Stopped(_)
            | Body::Detached
            | Body::Located(_)
            | Body::InnerId { .. } => {}
            Body::LostEvents(count) => {
                context(perf::PERF_RECORD_LOST, 0, &|out| out.word(stamp.id).word(*count));
                // perf warns of the first kind, but totals only this one.
                context(perf::PERF_RECORD_LOST_SAMPLES, 0, &|out| out.word(*count));
            }
            Body::CallEntry(_) | Body::Sample(_) | Body::Hit(_) | Body::KernelCode { .. } => {}
        }
        self.end_full_round();
    }

    /// The data beside the code that `record` maps. perf finds unwind tables only through these.
    pub fn data_mappings<'a>(
        &mut self,
        record: &Record<'_>,
        mappings: impl Iterator<Item = Mapping<'a>>,
    ) {
        let all = &self.channels.all;
        if all.iter().any(|declared| declared.attr.layout.has(perf::PERF_SAMPLE_STACK_USER)) {
            let stamp = self.stamp(record.time, record.pid, record.tid, 0);
            for found in mappings {
                encode::mapping(
                    &mut self.output.buffer,
                    &found,
                    false,
                    &all[0].attr.layout,
                    &stamp,
                );
            }
        }
    }

    fn note(&mut self, stamp: &Stamp, comm: &Comm, fact: Fact) {
        let note = Note { comm: comm.as_bytes().into(), fact: Some(fact) };
        notes::write(&mut self.output.buffer, stamp, Role::Note, &note.encode_to_vec());
    }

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
        let is_copied = graph.is_some_and(|graph| !graph.frame_pointers);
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
                entry.copied.without(&[SlotKind::Stack, SlotKind::Registers])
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
    }

    fn call_exit(&mut self, stamp: Stamp, exit: &CallExit<'_>) {
        let Some((channel, number)) = self.channels.call_exit.zip(self.calls.remove(&stamp.tid))
        else {
            return;
        };
        self.start_fields(channel, stamp.tid).words(&[number as u64, exit.result as u64]);
        let extra = Extra { copied: exit.copied.0.into(), killed: exit.killed, ..Extra::default() };
        self.sample(channel, SampleParts { stamp, period: 1, extra, ..SampleParts::default() });
    }

    /// An event that `record` led to. For one of our own probes, `copied` are its slots.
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
            parts.extra.stack_slots = copied
                .select(|kind| matches!(kind, SlotKind::Interpreter | SlotKind::InterruptedStack));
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
        self.totals.events += 1;
        self.sample(channel, parts);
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
        self.end_full_round();
    }

    fn end_full_round(&mut self) {
        if self.output.buffer.len() >= ROUND_SIZE {
            self.end_round();
        }
    }

    /// Writes out all so far.
    pub fn end_round(&mut self) {
        if !self.output.buffer.is_empty() {
            encode::record(&mut self.output.buffer, kinds::FINISHED_ROUND, 0, |_| {});
            self.output.flush();
        }
    }

    /// The trace is known to have lasted until `end`.
    pub fn finish(&mut self, end: Timestamp, warnings: Vec<String>) -> Result<Totals> {
        let stamp = self.stamp(end, Pid(0), Tid(0), NO_CPU);
        self.note(&stamp, &Comm::default(), Fact::End(notes::End { warnings }));
        self.end_round();
        let mut builds = Vec::new();
        for (path, id, in_kernel) in &self.builds {
            header::put_build_id(&mut builds, path, id, *in_kernel);
        }
        Ok(Totals { bytes: self.output.finish(&builds)?, ..self.totals })
    }
}

/// Fits in a sample beside a system call's fields and the largest addition.
const LARGEST_CALL_STACK: usize = encode::LARGEST_RECORD - LARGEST_ADDITION - 1024;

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

fn describe_machine(header: &mut Header, clock: &Clock) {
    if let Ok(names) = nix::sys::utsname::uname() {
        header.set_text(header::HOST_NAME, names.nodename().as_bytes());
        header.set_text(header::KERNEL_RELEASE, names.release().as_bytes());
        header.set_text(header::MACHINE, names.machine().as_bytes());
    }
    let cpus = |kind| crate::os::procfs::cpus(kind).unwrap_or_default();
    let possible = cpus("possible").last().map_or(1, |last| last + 1);
    header
        .features
        .entry(header::CPU_COUNTS)
        .or_default()
        .int(possible)
        .int(cpus("online").len() as u32);
    let words = header
        .features
        .entry(header::COMMAND_LINE)
        .or_default()
        .int(std::env::args_os().len() as u32);
    for word in std::env::args_os() {
        header::put_text(words, word.as_bytes());
    }
    let now = clock.now();
    let times = [clock.since_epoch(now).as_nanos() as u64, clock.shown(now)];
    header.features.entry(header::CLOCK).or_default().int(1).int(clock.asked as u32).words(&times);
}
