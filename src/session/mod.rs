//! One capture from start to end, for the main command and for `record`. Whatever can fail
//! beforehand does so before the target runs.

mod engine;
pub mod replay;
mod selection;
mod subject;

use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail};

pub use selection::Selection;
use subject::Subject;

use crate::capture::{self, BlockedThread, Capture, Copying, Engine, Request};
use crate::cli::TraceArgs;
use crate::error::{Failure, note};
use crate::model::{Body, Clock, Pid, Record, Timestamp};
use crate::os::procfs;
use crate::probe::{Feed, Namesakes};
use crate::symbols::{Environment, Mode};
use crate::target::{
    Attached, End, GroupSignalDetector, Inherited, Order, Scope, Supervisor, Suspended, Watched,
    privileged,
};
use crate::timeline::{InProgress, Prelude, Settings};

/// Where the records go.
pub trait Sink {
    fn push(&mut self, record: &Record<'_>);

    /// Every record before `now` has been pushed. Returns whether it can use more.
    fn advance(&mut self, now: Timestamp) -> bool;

    /// `end_capture` waits for the kernel to remove the probes, and gives the capture's warnings.
    /// Returns how many events were lost.
    fn finish(self, end_capture: impl FnOnce() -> Vec<String>) -> Result<u64>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Show,
    Record { to_stdout: bool },
}

/// A capture that has started, with any command still suspended.
pub struct Session<'a> {
    pub clock: Clock,
    args: &'a TraceArgs,
    capture: Capture,
    launched: Option<(GroupSignalDetector, Suspended)>,
    inherited: Inherited,
    attached: Option<Attached>,
    scope: Scope,
    blocked: Vec<BlockedThread>,
    prelude: Prelude,
    namesakes: Namesakes,
    /// Otherwise the mappings are only for `namesakes`.
    names_code: bool,
}

/// What a timeline's settings borrow, beside the selection.
pub struct Shared {
    paths: Vec<Vec<u8>>,
    excluded: Vec<Pid>,
    environment: Rc<Environment>,
}

impl Shared {
    pub fn new(args: &TraceArgs, session: &Session<'_>, mode: Mode) -> Self {
        let excluded = if let Scope::System { excluded, .. } = &session.scope {
            excluded.clone()
        } else {
            Vec::new()
        };
        Self {
            paths: selection::paths(args),
            excluded,
            environment: Rc::new(Environment::new(mode, session.clock)),
        }
    }

    pub fn settings<'a>(&'a self, args: &TraceArgs, selection: &'a Selection) -> Settings<'a> {
        Settings {
            calls: &selection.calls,
            probes: &selection.probes,
            signals: selection.signals,
            decoding: args.decoding(),
            paths: &self.paths,
            excluded: &self.excluded,
            prints_formats: false,
            merges_repeats: false,
            environment: self.environment.clone(),
        }
    }
}

impl<'a> Session<'a> {
    /// The processes that read from `destination` are left out of a system-wide trace.
    pub fn start(
        args: &'a TraceArgs,
        destination: &Path,
        purpose: Purpose,
    ) -> Result<(Selection, Self)> {
        args.check()?;
        let specs = selection::parse(args)?;
        procfs::check_own()?;
        let mut subject = Subject::new(args)?;
        let is_ptrace = engine::is_ptrace(args, &specs.specs)?;
        let selection = Selection::resolve(args, specs, &subject.programs())?;
        check_machine(args, &selection, is_ptrace)?;

        let is_recorded = purpose != Purpose::Show;
        let names_code = is_recorded || selection.needs_mappings();
        let has_probes = !selection.probes.sources.is_empty();
        let follows_code = names_code || has_probes;
        let is_filtered = is_ptrace && args.seccomp && !args.attaches();
        if is_ptrace && args.seccomp && !is_filtered {
            note("--seccomp-bpf is only for a command that rtrace launches, so every call stops");
        }
        if let Some(command) = subject.command.as_mut() {
            command.writes_to_stderr = purpose == Purpose::Record { to_stdout: true };
            command.seccomp_filter = is_filtered
                .then(|| capture::seccomp_filter(&selection.calls, follows_code, has_probes));
            let has_perf_events =
                !is_ptrace && follows_code && !args.attaches() && !args.is_system_wide();
            let (uid, gid) = command.ids();
            privileged::before_perf(&command.program, uid, gid)
                .filter(|_| has_perf_events)
                .iter()
                .for_each(note);
        }
        let inherited = Inherited::take_over()?;
        let launch = |command| {
            anyhow::Ok((GroupSignalDetector::fork()?, Suspended::fork(command, &inherited)?))
        };
        let launched = subject.command.as_ref().map(launch).transpose()?;
        let (attached, scope) = subject.into_scope(args, launched.as_ref(), destination);

        let clock = Clock::new(args.clock);
        let namesakes = Namesakes::new(&selection.probes);
        let request = Request {
            scope: &scope,
            inherit: !args.no_inherit,
            cpus: args.cpu.as_ref().map(|cpus| &cpus.0[..]),
            clock,
            calls: &selection.calls,
            follow_threads: selection.follows_threads,
            copying: Copying {
                arguments: args.shows_events() || !args.paths.is_empty(),
                limit: args.string_limit,
                descriptors: args.describe > 0 || !args.paths.is_empty(),
                directory: !args.paths.is_empty(),
            },
            plan: &selection.probes,
            needs_mappings: names_code || (namesakes.has_probed_files() && !args.is_system_wide()),
            ring_size: args.ring_size,
            verbosity: args.verbosity,
        };
        let (capture, blocked) = Capture::start(
            &request,
            if is_ptrace { Engine::Ptrace { is_filtered } } else { Engine::Kernel },
        )?;
        let prelude = match scope {
            Scope::Launched(_) if is_recorded => Prelude::Names,
            Scope::Launched(_) => Prelude::Nothing,
            _ if names_code => Prelude::NamesAndMappings,
            _ if follows_code => Prelude::Names,
            _ => Prelude::Nothing,
        };
        Ok((
            selection,
            Self {
                clock,
                args,
                capture,
                launched,
                inherited,
                attached,
                scope,
                blocked,
                prelude,
                namesakes,
                names_code,
            },
        ))
    }

    /// Lets the target run, and feeds `sink` until the capture ends or it can use no more.
    pub fn run(mut self, settings: &Settings<'_>, mut sink: impl Sink) -> Result<End> {
        self.prelude.read(&self.scope, |record| sink.push(record));
        let in_progress = InProgress::read(&self.blocked, settings);
        if self.args.quiet == 0 && !matches!(self.scope, Scope::Launched(_)) {
            note(subject::describe(&self.scope));
        }
        let exit = self.launched.as_ref().map(|(_, child)| child.handle()).transpose()?;
        let watched = match (self.launched, self.attached) {
            (Some((group_signals, child)), None) if !self.args.is_system_wide() => {
                Watched::Child(child.release()?, group_signals)
            }
            (Some((group_signals, child)), _) => Watched::Timer(child.release()?, group_signals),
            (None, Some(attached)) => Watched::Attached(attached),
            (None, None) => Watched::Nothing,
        };
        let exit_status =
            self.capture.exit_status().filter(|_| matches!(watched, Watched::Child(..)));
        let supervisor =
            Supervisor::start(watched, exit, &self.inherited, self.capture.remote(), exit_status)?;

        let pumped = pump(&mut self.capture, in_progress, &mut sink, |record| {
            let Body::Mapping(mapping) = &record.body else { return true };
            self.namesakes.warning(record.pid, record.tid, mapping).iter().for_each(note);
            self.names_code
        });
        let mut warnings = Vec::new();
        let finished = sink.finish(|| {
            warnings = self.capture.finish();
            warnings.clone()
        });
        warnings.iter().for_each(note);
        let outcome = pumped.and(finished);
        match &outcome {
            Ok(0) => {}
            Ok(lost) => note(format_args!(
                "lost {lost} events; ask for larger rings with -m, or trace less"
            )),
            Err(error) => note(format_args!("{error:#}")),
        }
        let end = supervisor.finish();
        Ok(if outcome.is_ok() { end } else { End::Status(1) })
    }
}

fn pump(
    capture: &mut Capture,
    mut in_progress: InProgress,
    sink: &mut impl Sink,
    mut admits: impl FnMut(&Record<'_>) -> bool,
) -> Result<()> {
    loop {
        let now = capture.advance(|record| {
            in_progress.observe(record);
            if admits(record) {
                sink.push(record);
            }
        })?;
        in_progress.release(now, |record| sink.push(record));
        if now == Timestamp(u64::MAX) {
            return Ok(());
        } else if !sink.advance(now) {
            capture.remote()(Order::Stop);
            return Ok(());
        }
    }
}

fn check_machine(args: &TraceArgs, selection: &Selection, is_ptrace: bool) -> Result<()> {
    if selection.follows_threads
        && !is_ptrace
        && ![libc::CLOCK_MONOTONIC, libc::CLOCK_BOOTTIME, libc::CLOCK_TAI].contains(&args.clock)
    {
        return Err(Failure::usage(
            "system calls can be timed only by monotonic, boottime or tai; for another clock add --no-syscalls",
        ));
    }
    let ready_made =
        selection.probes.sources.iter().any(|source| !matches!(source.feed, Feed::Sites(_)));
    if ready_made && (args.uid.is_some() || args.cgroup.is_some()) {
        bail!(
            "--uid and --cgroup cannot narrow down tracepoints, counters or lasting probes; use -p or -a for those"
        );
    }
    let online = if args.cpu.is_some() { procfs::cpus("online")? } else { Vec::new() };
    if let Some(cpu) = args.cpu.iter().flat_map(|cpus| &cpus.0).find(|cpu| !online.contains(cpu)) {
        bail!("cannot trace on CPU {cpu}: no such CPU is online");
    }
    Ok(())
}
