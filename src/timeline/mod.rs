//! From records to events: follows threads and mappings over time, and pairs each call's entry
//! with its exit.
//!
//! Depends on `model`, `abi`, `spec`, `probe`, `target`, `syscall` and `stack`.

mod blocked;
mod calls;
mod filter;
mod frames;
mod probes;
mod processes;
mod samples;

use calls::Calls;
pub use filter::{Criteria, Filter, OutcomeFilter};
use processes::Processes;

use crate::capture::BlockedThread;
use crate::model::{Abi, Body, Clock, Comm, Event, Kind, Record, Timestamp};
use crate::probe::Plan;
use crate::spec::{CallSelection, SignalSelection};
use crate::target::Scope;
use crate::{abi, syscall};

pub struct Settings<'a> {
    pub calls: &'a CallSelection,
    pub probes: &'a Plan,
    pub signals: SignalSelection,
    pub decoding: syscall::Options,
    /// Where any are given, only calls that touch one of them are shown.
    pub paths: &'a [Vec<u8>],
    pub clock: Clock,
}

pub struct Timeline<'a> {
    settings: &'a Settings<'a>,
    calls: Calls<'a>,
    probes: probes::Probes<'a>,
    processes: Processes,
    /// A tracepoint is shared with other tools, so it cannot be filtered for us in the kernel.
    excluded: Vec<crate::model::Pid>,
    lost_context: u64,
}

impl<'a> Timeline<'a> {
    /// Call once the capture has started, so that no change to a running process goes unseen.
    pub fn new(settings: &'a Settings<'a>, scope: &Scope, blocked: &[BlockedThread]) -> Self {
        let calls_have_stacks =
            settings.calls.iter().any(|(.., config)| config.call_graph.is_some());
        let needs_mappings = calls_have_stacks
            || settings.probes.sources.iter().any(|source| source.needs_mappings());
        let mut processes = Processes::new(settings.clock, needs_mappings);
        if !matches!(scope, Scope::Launched(_))
            && (needs_mappings || !settings.probes.sources.is_empty())
        {
            processes.read_running(&scope.threads());
        }
        let mut calls = Calls::new(settings);
        for thread in blocked {
            calls.adopt_blocked(thread, &processes);
        }
        Self {
            settings,
            calls,
            probes: probes::Probes::new(settings.probes, settings.decoding.limit),
            processes,
            excluded: if let Scope::System { excluded, .. } = scope {
                excluded.clone()
            } else {
                Vec::new()
            },
            lost_context: 0,
        }
    }

    pub fn push(&mut self, record: &Record<'_>, emit: &mut impl FnMut(Event)) {
        match &record.body {
            Body::CallEntry(entry) => {
                let depth = self.probes.depth(record.tid, Some(entry.stack_pointer));
                self.calls.enter(record, entry, depth, &self.processes);
            }
            Body::CallExit(exit) => self.calls.leave(record, exit, emit),
            Body::Exec { comm, former_tid } => self.calls.exec(record, *comm, *former_tid, emit),
            Body::Death(death) => self.calls.end_thread(record, death, emit),
            Body::Signal { comm, info } => {
                let number = crate::model::little_endian(info.get(..4).unwrap_or_default()) as u32;
                if self.settings.signals.contains(number) {
                    let (name, info) = (
                        abi::signal::name_or_number(number),
                        syscall::signal_fields(info, Abi::Native),
                    );
                    emit(event(record, *comm, Kind::Signal { name, info }));
                }
            }
            Body::Sample(_) if self.excluded.contains(&record.pid) => {}
            Body::Sample(sample) => self.probes.sample(record, sample, &self.processes, emit),
            Body::StackPage { address, bytes } => {
                self.probes.unwinder.expect_page(record, *address, bytes)
            }
            Body::Operands { words, readable } => {
                let value = |(index, word)| {
                    (readable >> index & 1 == 1).then(|| crate::model::little_endian(word))
                };
                self.probes.expect_operands(
                    record.tid,
                    words.chunks_exact(8).enumerate().map(value).collect(),
                );
            }
            Body::LostEvents(count) => {
                self.calls.note_loss(record.time);
                self.probes.forget_all();
                emit(event(record, Comm::default(), Kind::Lost(*count)));
            }
            Body::LostContext(count) => {
                self.lost_context += count;
                self.processes.forget();
            }
            Body::Renamed { by_exec: true, .. } | Body::Gone => {
                self.probes.forget_thread(record.pid, record.tid);
                if matches!(record.body, Body::Gone) {
                    self.probes.forget_kernel_calls(record.tid);
                }
                self.processes.update(record);
            }
            Body::Mapping(_) | Body::Renamed { .. } | Body::Forked { .. } => {
                self.processes.update(record)
            }
        }
    }

    /// Every record before `now` has been pushed.
    pub fn advance(&mut self, now: Timestamp, emit: &mut impl FnMut(Event)) {
        self.calls.announce_blocked(now, emit);
    }

    /// Shows the calls that are still in progress, and returns any warning.
    pub fn finish(mut self, emit: &mut impl FnMut(Event)) -> Option<String> {
        self.calls.finish(emit);
        let count = self.lost_context;
        (count > 0).then(|| format!("{count} records of mappings and thread names were lost, so some frames have no name; ask for larger rings with -m"))
    }
}

fn event(record: &Record<'_>, comm: Comm, kind: Kind) -> Event {
    Event {
        time: record.time,
        cpu: record.cpu,
        pid: record.pid,
        tid: record.tid,
        comm,
        ..Event::new(kind)
    }
}
