//! From records and probe events to perf's records.

mod flight;
mod samples;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use perf_event_open_sys::bindings as perf;
use prost::Message;
use rustc_hash::FxHashMap;

use self::flight::{Flight, Piece};
use super::channels::Channels;
use super::encode::{self, Put};
use super::header::{self, Header};
use super::notes::{self, Fact, Manifest, Note, Request, Role};
use super::operations::{StoredCompletion, StoredSubmission};
use super::output::{Output, RecordingFile};
use super::pack::Packer;
use super::pieces::Sharer;
use super::selection::StoredSelection;
use crate::capture::wire::Stamp;
use crate::model::{
    Body, CallChain, Clock, Comm, Event, Kind, Mapping, NO_CPU, Pid, Record, SlotKind, Slots, Tid,
    Timestamp,
};
use crate::os::kallsyms;
use crate::probe::Plan;
use crate::spec::{CallSelection, SignalSelection};

/// A reader holds two rounds in memory, and a killed recorder loses at most one.
const ROUND_SIZE: usize = 256 << 10;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub events: u64,
    pub bytes: u64,
    /// Of those before a trigger, how many there was no room for.
    pub missed: u64,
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
    sharer: Sharer,
    totals: Totals,
    flight: Option<Flight>,
    /// How much of the output's buffer is past holding back.
    settled: usize,
}

impl Writer {
    pub fn new(
        destination: RecordingFile,
        plan: &Plan,
        (calls, captured, signals): (&CallSelection, Option<&CallSelection>, SignalSelection),
        request: Request,
        clock: Clock,
        keeps_copies: bool,
    ) -> Result<Self> {
        let captured_calls = request.has_calls.then_some(captured.unwrap_or(calls));
        let channels = Channels::new(plan, captured_calls, &clock, keeps_copies);
        let mut header = channels.header();
        // perf needs every sample's whole chain, so only compression can store what repeats once.
        let packer = channels.unwinds.then(|| Packer::new(&mut header)).transpose()?;
        // The command line of a client may hold a password.
        describe_machine(
            &mut header,
            &clock,
            if calls.requests.is_some() { 1 } else { usize::MAX },
        );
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
        output.packer = packer;
        Ok(Self {
            output,
            channels,
            clock,
            calls: FxHashMap::default(),
            builds,
            fields: Vec::new(),
            disguise: RandomState::new(),
            sharer: Sharer::default(),
            totals: Totals::default(),
            flight: None,
            settled: 0,
        })
    }

    /// From now on, an event is written only if `want` is called for it.
    pub fn keep_only_last(&mut self, count: u64) {
        self.flight = Some(Flight::new(count));
    }

    pub fn want(&mut self, event: &Event) {
        let Some(flight) = &mut self.flight else { return };
        match event.kind {
            Kind::Exit(_) => flight.want((event.tid, Timestamp(0))),
            Kind::Lost(_) | Kind::Notice(_) => {}
            _ => flight.want((event.tid, event.time)),
        }
    }

    /// The bytes since the last one belong together.
    fn end_piece(&mut self, piece: Piece) {
        if let Some(flight) = &mut self.flight {
            flight.hold(piece, &mut self.output.buffer, self.settled);
        }
        self.settled = self.output.buffer.len();
    }

    fn piece_of(&mut self, record: &Record<'_>) -> Piece {
        let Some(Flight { entered, .. }) = &mut self.flight else { return Piece::Context };
        let tid = record.tid;
        match record.body {
            Body::CallEntry(_) => {
                entered.insert(tid, record.time);
                Piece::Entry((tid, record.time))
            }
            Body::CallExit(_) => Piece::Exit((tid, entered.remove(&tid).unwrap_or(record.time))),
            // A call that never returns ends with its thread.
            Body::Death(death) => match entered.remove(&tid) {
                Some(time) if death.in_call => Piece::End((tid, time)),
                _ => Piece::Whole((tid, Timestamp(0))),
            },
            Body::Signal { .. } => Piece::Whole((tid, record.time)),
            _ => Piece::Context,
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
            | Body::LastCall(_)
            | Body::InnerId { .. } => {}
            Body::LostEvents(count) => {
                context(perf::PERF_RECORD_LOST, 0, &|out| out.word(stamp.id).word(*count));
                // perf warns of the first kind, but totals only this one.
                context(perf::PERF_RECORD_LOST_SAMPLES, 0, &|out| out.word(*count));
            }
            Body::CallEntry(_)
            | Body::Signal { .. }
            | Body::Switch { .. }
            | Body::Exchange { .. }
            | Body::Sample(_)
            | Body::Hit(_)
            | Body::KernelCode { .. } => {}
        }
        let piece = self.piece_of(record);
        self.end_full_round(piece);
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
        let note = Note { comm: comm.as_bytes().into(), fact: Some(fact), copied: Vec::new() };
        notes::write(&mut self.output.buffer, stamp, Role::Note, &note.encode_to_vec());
    }

    /// For a signal, a switch or a request. `stack` is what was made of its copy, if that is not to be stored as it is.
    pub fn note_with_stack(&mut self, record: &Record<'_>, stack: Option<&CallChain>) {
        let (comm, fact, copied) = match record.body {
            Body::Signal { comm, info, copied } => (comm, Fact::Signal(info.into()), copied),
            Body::Switch { comm, is_outsider, copied } => (comm, Fact::Switch(is_outsider), copied),
            Body::Exchange { comm, exchange, copied } => {
                (comm, Fact::Exchange(Box::new(exchange.clone())), copied)
            }
            _ => return,
        };
        self.totals.events += u64::from(!matches!(fact, Fact::Signal(_)));
        let mut kept = Vec::new();
        match stack.filter(|stack| !stack.addresses.is_empty()) {
            Some(CallChain { addresses, end, .. }) => {
                kept = copied.without(&SlotKind::OF_STACKS);
                Slots::append(
                    &mut kept,
                    SlotKind::Chain,
                    end.number().into(),
                    bytemuck::cast_slice(addresses),
                );
                self.add_stack_slots(&mut kept, copied, stack);
            }
            None => kept.extend(copied.0),
        }
        let note = Note { comm: comm.as_bytes().into(), fact: Some(fact), copied: kept };
        let stamp = self.stamp(record.time, record.pid, record.tid, record.cpu);
        notes::write(&mut self.output.buffer, &stamp, Role::Note, &note.encode_to_vec());
        let piece = self.piece_of(record);
        self.end_full_round(piece);
    }

    fn end_full_round(&mut self, piece: Piece) {
        self.end_piece(piece);
        if self.output.buffer.len() >= ROUND_SIZE {
            self.end_round();
        }
    }

    /// Writes out all so far.
    pub fn end_round(&mut self) {
        self.end_piece(Piece::Context);
        if let Some(flight) = &mut self.flight {
            flight.release(&mut self.output.buffer);
        }
        if !self.output.buffer.is_empty() {
            self.output.end_round();
        }
        self.settled = 0;
    }

    /// The trace is known to have lasted until `end`.
    pub fn finish(&mut self, end: Timestamp, warnings: Vec<String>) -> Result<Totals> {
        if let Some(mut flight) = self.flight.take() {
            flight.finish(&mut self.output.buffer);
            (self.totals.events, self.totals.missed) = (flight.written, flight.missed);
        }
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

fn describe_machine(header: &mut Header, clock: &Clock, most_words: usize) {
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
        .int(std::env::args_os().len().min(most_words) as u32);
    for word in std::env::args_os().take(most_words) {
        header::put_text(words, word.as_bytes());
    }
    let now = clock.now();
    let times = [clock.since_epoch(now).as_nanos() as u64, clock.shown(now)];
    header.features.entry(header::CLOCK).or_default().int(1).int(clock.asked as u32).words(&times);
}
