//! The engine that never stops the target.
//!
//! System calls and our own probes come from BPF; mappings and what the kernel has ready-made come
//! from perf events. Threads of their own drain the rings into a backlog, and the caller's thread
//! merges the batches by time.
//!
//! Depends on `fetch`, `model`, `os`, `target`, `capture::bpf`, `capture::perf` and
//! `capture::transport`.

mod copy_ups;
mod drain;
mod lane;
mod writers;

use anyhow::Result;
use nix::errno::Errno;

use copy_ups::CopyUps;
use writers::Leases;

use super::kernel_checks::NEWER_KERNEL;
use super::stacks::{Known, ThreadState};
use super::transport::batch::EntryKind;
use super::transport::merge;
use super::{Request, Unsupported, asleep, bpf, perf};
use crate::error::note;
use crate::fetch::CallPrograms;
use crate::model::{Abi, BlockedCall, Body, CallEntry, Pid, Record, Tid, Timestamp};
use crate::os::tracefs::Tracefs;
use crate::os::{limits, procfs};
use crate::target::{Order, Progress, Scope};

pub struct Prepared {
    calls: CallPrograms,
    /// None where perf events do all.
    tracer: Option<bpf::Tracer>,
}

pub struct Kernel {
    drain: drain::Drain,
    merger: merge::Merger,
    decoder: perf::Decoder,
    cpus: perf::CpuWatch,
    copy_ups: CopyUps,
}

impl Prepared {
    pub fn new(request: &Request<'_>) -> Result<Self, Unsupported> {
        let needs = &request.needs;
        let needs_bpf = needs.system_calls
            || needs.uprobes
            || needs.kprobes
            || !request.plan.lasting_places.is_empty();
        let wants_bpf = needs_bpf || request.copies_sampled_frames();
        let load = || {
            let (selection, copying) = (request.calls, request.copying);
            let (calls, compiled) = side_by_side(
                || CallPrograms::new(selection, copying),
                || wants_bpf.then(bpf::Compiled::new),
            );
            let tracer = compiled.map(|compiled| bpf::Tracer::load(request, &calls, compiled?));
            // Samples can do without an interpreter's frames, and so without the right to BPF.
            match tracer {
                Some(Err(error)) if !needs_bpf => {
                    if request.verbosity > 0 {
                        note(format_args!("samples will lack an interpreter's frames: {error:#}"));
                    }
                    (calls, Ok(None))
                }
                tracer => (calls, tracer.transpose()),
            }
        };
        let opens_events = perf::Events::are_needed(request);
        let ((calls, tracer), ()) = side_by_side(load, || perf::prepare(opens_events));
        let tracer = tracer.map_err(|error| {
            let is_limit =
                |&errno: &Errno| errno == Errno::EMFILE || limits::remedy(errno).is_some();
            if let Some(errno) = limits::errno_of(&error).filter(is_limit) {
                return Unsupported::refused(
                    if errno == Errno::EAGAIN { "clone" } else { "bpf" },
                    "",
                    errno,
                );
            }
            // The verifier's log follows the first line.
            let text = format!("{error:#}");
            let (first, log) = text.split_once('\n').unwrap_or((&text, ""));
            if request.verbosity > 0 {
                note(log);
            }
            let usual = format!("{NEWER_KERNEL}, or if this is one, report what -v prints");
            let (cause, remedy) = first.split_once("; ").unwrap_or((first, &usual));
            Unsupported::new(cause, remedy)
        })?;
        Ok(Self { calls, tracer })
    }
}

impl Kernel {
    /// Also returns the calls that attached threads are asleep in.
    pub fn start(request: &Request<'_>, prepared: Prepared) -> Result<(Self, Vec<BlockedCall>)> {
        let Prepared { calls, mut tracer } = prepared;
        let cpus = perf::CpuWatch::new(request)?;
        let (mut leases, mut running) = (Leases::default(), Vec::new());
        if let Some(tracer) = tracer.as_mut().filter(|tracer| !tracer.mender.files().is_empty()) {
            running = running_threads(request.scope);
            running.iter().try_for_each(|&tid| tracer.mender.check_running(tid))?;
            if let Scope::Listed { .. } = request.scope {
                tracer.mender.stop_replanting_unmapped(&running);
            }
            tracer.attach_in_bulk(request)?;
            leases = Leases::take(tracer);
        }
        let copy_ups = tracer.as_ref().map(CopyUps::watch).unwrap_or_default();
        let (mut events, decoder) = perf::Events::open(request, &cpus.covered, tracer.as_ref())?;
        let mut drain = drain::Drain::prepare(&mut events, tracer.as_ref(), request.clock)?;
        let mut listing = Vec::new();
        if let Some(tracer) = &mut tracer {
            tracer.enable(perf::open_trace_event)?;
            running.iter().for_each(|&tid| tracer.mender.mend_running(tid));
            if request.needs.system_calls && matches!(request.scope, Scope::Listed { .. }) {
                listing = tracer.list_blocked()?;
            }
        }
        events.enable()?;
        drain.start(events, tracer, leases, request.clock)?;
        let mut reader = asleep::Reader::new(request, &calls, !listing.is_empty());
        let read = |(thread, saved): (bpf::BlockedThread, &[u8])| {
            let abi = if thread.is_compat == 0 { Abi::Native } else { Abi::Compat };
            let state = ThreadState {
                pid: Pid(thread.pid),
                tid: Tid(thread.tid),
                registers: Known::All(saved),
                thread_pointer: Some(thread.thread_pointer),
            };
            reader.read(&state, CallEntry::bare(abi, thread.number, thread.args))
        };
        let blocked = bpf::blocked_threads(&listing).filter_map(read).collect();
        Ok((Self { drain, merger: merge::Merger::default(), decoder, cpus, copy_ups }, blocked))
    }

    pub fn remote(&self) -> impl Fn(Order) -> Progress + Send + use<> {
        let remote = self.drain.remote();
        move |order| remote.order(order)
    }

    pub fn advance(&mut self, mut each: impl FnMut(&Record<'_>)) -> Result<Timestamp> {
        let backlog = self.drain.backlog();
        let batches = backlog.pop_settled()?;
        self.cpus.look_now_and_then();
        if batches.is_empty() {
            return Ok(Timestamp(u64::MAX));
        }
        let settled = self.merger.merge(&batches, |time, kind, payload| {
            let record = match kind {
                EntryKind::Bpf => bpf::decode(payload).or_else(|| {
                    let (cpu, copied) = bpf::sampled_frames(payload)?;
                    self.decoder.hold_frames(cpu, time, copied);
                    None
                }),
                EntryKind::Perf => self.decoder.decode(payload),
                EntryKind::LostEvents => Some(loss(time, Body::LostEvents, payload)),
                EntryKind::LostContext => Some(loss(time, Body::LostContext, payload)),
            };
            if let Some(record) = &record {
                each(record);
            }
        });
        backlog.recycle(batches);
        Ok(settled)
    }

    pub fn finish(&mut self) -> Vec<String> {
        let mut warnings = self.drain.finish();
        warnings.extend(self.cpus.warning().into_iter().chain(self.copy_ups.warnings()));
        warnings
    }
}

/// One of each process that is about to get our uprobes, and does not belong to rtrace.
fn running_threads(scope: &Scope) -> Vec<Tid> {
    match scope {
        Scope::Launched(_) => Vec::new(),
        Scope::Listed { .. } => scope.processes().into_iter().map(|(_, tid)| tid).collect(),
        Scope::System { .. } => {
            let others = procfs::processes().filter(|pid| pid.0 != std::process::id());
            others.filter_map(|pid| procfs::threads(pid).first().copied()).collect()
        }
    }
}

/// What the user is better spared by ptrace.
pub fn hazard(request: &Request<'_>) -> Option<String> {
    if request.moves_probed_code {
        return Some("node is to move the probed code, where only ptrace can follow it".into());
    }
    let skips_calls =
        request.needs.system_calls && bpf::Preempted::here(None) == bpf::Preempted::All;
    (skips_calls && Tracefs::open().is_err()).then(|| {
        "this kernel skips calls unless they are traced through tracefs, which needs CAP_SYS_ADMIN".into()
    })
}

/// The second gets a thread, or else has its turn after the first.
fn side_by_side<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    std::thread::scope(|scope| {
        let aside = std::thread::Builder::new().spawn_scoped(scope, &second);
        let found = first();
        (found, aside.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(&second))
    })
}

fn loss(time: Timestamp, body: fn(u64) -> Body<'static>, count: &[u8]) -> Record<'static> {
    Record {
        time,
        cpu: 0,
        pid: Pid(0),
        tid: Tid(0),
        body: body(crate::model::little_endian(count)),
    }
}
