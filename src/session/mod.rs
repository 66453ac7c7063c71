//! One capture from start to end, for the main command and for `record`. Whatever can fail
//! beforehand does so before the target runs.

mod display;
mod engine;
mod patience;
mod recorder;
pub mod replay;
mod selection;
mod snapshot;
mod subject;

use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail};

pub use display::Display;
pub use recorder::Recorder;
pub use selection::Selection;
pub use snapshot::Snapshot;
use subject::Subject;

use crate::capture::{self, CallNeeds, Capture, Engine, Needs, Prepared, PtraceOptions, Request};
use crate::cli::TraceArgs;
use crate::decode::syscall::{Detail, Invocation, SubjectFilter};
use crate::error::{Failure, note};
use crate::fetch::Copying;
use crate::model::{BlockedCall, Body, CallEntry, Clock, Pid, Record, Tid, Timestamp};
use crate::os::procfs;
use crate::probe::Coverage;
use crate::symbols::{Environment, Mode};
use crate::target::{
    Attached, End, GroupSignalDetector, Inherited, Order, Scope, Supervisor, Suspended, Watched,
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
    /// Whether the launched command is to install its seccomp filter.
    is_filtered: bool,
    inherited: Inherited,
    attached: Option<Attached>,
    scope: Scope,
    blocked: Vec<BlockedCall>,
    prelude: Prelude,
    coverage: Coverage,
    interest: Interest,
}

/// How closely the target's code must be followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    None,
    /// Its mappings matter only to the probes in them.
    Probes,
    /// Its addresses are to be named.
    Names,
}

impl Interest {
    fn new(selection: &Selection, purpose: Purpose) -> Self {
        if purpose != Purpose::Show || selection.needs_mappings() {
            Self::Names
        } else if selection.probes.is_empty() {
            Self::None
        } else {
            Self::Probes
        }
    }

    fn prelude(self, scope: &Scope, purpose: Purpose) -> Prelude {
        match (scope, self) {
            (Scope::Launched(_), _) if purpose != Purpose::Show => Prelude::Names,
            (Scope::Launched(_), _) | (_, Self::None | Self::Probes) => Prelude::Nothing,
            (_, Self::Names) => Prelude::NamesAndMappings,
        }
    }
}

/// What a timeline's settings borrow, beside the selection.
pub struct Surroundings {
    subjects: SubjectFilter,
    excluded: Vec<Pid>,
    environment: Rc<Environment>,
}

impl Surroundings {
    pub fn new(args: &TraceArgs, session: &Session<'_>, mode: Mode) -> Self {
        let excluded = if let Scope::System { excluded, .. } = &session.scope {
            excluded.clone()
        } else {
            Vec::new()
        };
        Self {
            subjects: selection::subjects(args),
            excluded,
            environment: Rc::new(
                Environment::new(mode, session.clock).with_interpreters(!args.native_only),
            ),
        }
    }

    pub fn settings<'a>(&'a self, args: &'a TraceArgs, selection: &'a Selection) -> Settings<'a> {
        Settings {
            calls: &selection.calls,
            probes: &selection.probes,
            signals: selection.signals,
            decoding: args.decoding(),
            subjects: &self.subjects,
            presentation: selection::presentation(args),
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
        let chosen = engine::choose(args, &specs.specs)?;
        let selection = patience::with_progress("finding the places to probe", || {
            Selection::resolve(args, specs, &subject.programs())
        })?;
        check_machine(args, &selection, chosen.engine)?;
        if args.verbosity > 1 {
            selection.describe_stacks().iter().for_each(note);
        }

        let interest = Interest::new(&selection, purpose);
        if let Some(command) = &mut subject.command {
            command.writes_to_stderr = purpose == Purpose::Record { to_stdout: true };
            command.seccomp_filter = (args.seccomp && !args.attaches()).then(|| {
                let (follows_code, has_probes) =
                    (interest > Interest::None, !selection.probes.is_empty());
                capture::seccomp_filter(selection.captured(), follows_code, has_probes)
            });
        }
        let inherited = Inherited::take_over()?;
        let launched = subject.launch(&inherited)?;
        let privilege_warning = subject.privilege_warning(args);
        let moves_probed_code = subject.command.as_ref().is_some_and(|command| {
            selection.probes.will_be_moved(args.command.iter().chain(command.environment()))
        });
        let (attached, scope) = subject.into_scope(args, launched.as_ref(), destination);

        let coverage = Coverage::new(&selection.probes, args.is_system_wide());
        let subjects = selection::subjects(args);
        let passes_filters = |entry: &CallEntry<'_>| {
            subjects.passes(&Invocation { entry: *entry, exit: None, interrupted: None })
        };
        let also_launched =
            launched.as_ref().filter(|_| args.traces_command_too()).map(|(_, child)| child.pid());
        let request = Request {
            ptrace: PtraceOptions {
                passes_filters: &passes_filters,
                also_launched,
                ..ptrace_options(args)
            },
            call_needs: match purpose {
                Purpose::Show => selection.call_needs(args),
                Purpose::Record { .. } => CallNeeds::EntriesInOrder,
            },
            moves_probed_code,
            ..request(args, &selection, &scope, &chosen, interest, &coverage)
        };
        let (clock, prepared) = (request.clock, chosen.prepare(args, &request)?);
        let is_ptrace = matches!(prepared, Prepared::Ptrace);
        let is_filtered = is_ptrace && args.seccomp && !args.attaches();
        if is_ptrace && args.seccomp && !is_filtered {
            note("--seccomp-bpf is only for a command that rtrace launches, so every call stops");
        }
        if is_filtered
            && !args.strace.is_drop_in
            && procfs::own_property("Seccomp").is_some_and(|mode| mode == "2")
        {
            note(
                "rtrace runs under a seccomp filter, and with --seccomp-bpf the calls which that denies are not shown",
            );
        }
        if let Some(warning) = privilege_warning
            && !is_ptrace
            && interest > Interest::None
        {
            note(warning);
        }
        let start = || Capture::start(&request, prepared, is_filtered);
        // The ptrace engine forks, which must be done with no other thread.
        let (capture, blocked) = if is_ptrace {
            start()
        } else {
            patience::with_progress(
                &format!("placing {} probes", selection.probes.sites.len()),
                start,
            )
        }?;
        let prelude = interest.prelude(&scope, purpose);
        let session = Self {
            clock,
            args,
            capture,
            launched,
            is_filtered,
            inherited,
            attached,
            scope,
            blocked,
            prelude,
            coverage,
            interest,
        };
        Ok((selection, session))
    }

    /// Those that are traced before any event.
    pub fn first_threads(&self) -> Vec<Tid> {
        let launched = self.launched.iter().filter(|_| self.args.traces_command_too());
        let listed = self.scope.threads().into_iter().map(|(_, tid)| tid);
        listed.chain(launched.map(|(_, child)| child.pid().main_thread())).collect()
    }

    /// None for a launched command. In a trace of the whole system, none is known beforehand.
    pub fn attached_processes(&self) -> Option<&[Pid]> {
        match &self.scope {
            Scope::Launched(_) => None,
            Scope::Listed { processes, .. } => Some(processes),
            Scope::System { .. } => Some(&[]),
        }
    }

    /// Lets the target run, and feeds `sink` until the capture ends or it can use no more.
    pub fn run(mut self, mut sink: impl Sink) -> Result<End> {
        self.prelude.read(&self.scope, |record| sink.push(record));
        if matches!(self.scope, Scope::Listed { .. }) && self.coverage.needs_mappings() {
            self.scope
                .processes()
                .into_iter()
                .for_each(|(pid, tid)| self.coverage.inspect(pid, tid));
        }
        let in_progress = InProgress::new(self.blocked);
        if self.args.quiet == 0 && self.args.strace.is_drop_in {
            subject::describe_as_strace(&self.scope).iter().for_each(note);
        } else if self.args.quiet == 0 && !matches!(self.scope, Scope::Launched(_)) {
            let attached = self.attached.as_ref().filter(|_| !self.args.descendants);
            attached.and_then(subject::untraced_children).iter().for_each(note);
            note(subject::describe(&self.scope));
        }
        if self.launched.is_some() {
            self.inherited.leave_descriptors_to_target();
        }
        let is_daemon = self.args.strace.daemonize.is_some();
        let exit = self
            .launched
            .as_ref()
            .filter(|_| !is_daemon)
            .map(|(_, child)| child.handle())
            .transpose()?;
        let watched =
            match (self.launched, self.attached.filter(|_| !self.args.traces_command_too())) {
                // The command is no child of ours then, and the tracing ends with its last thread.
                (Some((_, child)), _) if is_daemon => {
                    child.release(self.is_filtered).map(|_| Watched::Nothing)?
                }
                (Some((group_signals, child)), None) if !self.args.is_system_wide() => {
                    Watched::Child(child.release(self.is_filtered)?, group_signals)
                }
                (Some((group_signals, child)), _) => {
                    Watched::Timer(child.release(self.is_filtered)?, group_signals)
                }
                (None, Some(attached)) => Watched::Attached(attached),
                (None, None) => Watched::Nothing,
            };
        let supervisor = Supervisor::start(
            watched,
            exit,
            &self.inherited,
            self.args.strace.interruption,
            self.capture.remote(),
        )?;

        let pumped = pump(&mut self.capture, in_progress, &mut sink, |record| {
            self.coverage.observe(record);
            match record.body {
                Body::Mapping(_) => self.interest == Interest::Names,
                Body::StrayTrap { .. } | Body::UnprobedCode(_) => false,
                _ => true,
            }
        });
        let mut warnings = Vec::new();
        let finished = sink.finish(|| {
            warnings = self.capture.finish();
            warnings.clone()
        });
        warnings.iter().for_each(note);
        self.coverage.finish();
        let is_cut_short = pumped.as_ref().is_ok_and(|&is_cut_short| is_cut_short);
        let outcome = pumped.and(finished);
        match &outcome {
            Ok(0) => {}
            Ok(lost) => note(format_args!(
                "lost {lost} events; if the rings overflowed, ask for larger ones with -m, or trace less"
            )),
            Err(error) => note(format_args!("{error:#}")),
        }
        // At its limit on calls, strace does not wait for the command.
        if is_cut_short && outcome.is_ok() && self.args.strace.is_drop_in {
            return Ok(End::Status(0));
        }
        let end = supervisor.finish();
        Ok(if outcome.is_ok() { end } else { End::Status(1) })
    }
}

fn request<'a>(
    args: &'a TraceArgs,
    selection: &'a Selection,
    scope: &'a Scope,
    chosen: &engine::Chosen,
    interest: Interest,
    coverage: &Coverage,
) -> Request<'a> {
    let plan = &selection.probes;
    let has_subjects = !args.paths.is_empty() || args.strace.qualifiers.descriptors.is_some();
    Request {
        scope,
        inherit: !args.no_inherit,
        cpus: args.cpu.as_ref().map(|cpus| &cpus.0[..]),
        clock: Clock::new(args.clock, chosen.engine == Engine::Kernel && !plan.sites.is_empty()),
        calls: selection.captured(),
        needs: Needs { system_calls: selection.follows_threads, ..chosen.needs.of_plan(plan) },
        call_needs: CallNeeds::EntriesInOrder,
        copying: Copying {
            arguments: !args.summary_keys().is_empty()
                || args.shows_events()
                || args.questions().any()
                || has_subjects,
            limit: args.string_limit,
            descriptors: args.decoding().descriptors != Detail::Number
                || args.questions().leaks
                || has_subjects,
            directory: !args.paths.is_empty() && !args.strace.is_drop_in,
            is_unabridged: false,
        },
        plan,
        copies_interpreters: !args.native_only,
        names_uring: !chosen.needs.io_uring && args.quiet == 0 && !args.strace.is_drop_in,
        // The kernel engine hears of forks with the mappings.
        needs_mappings: (args.questions().any() && chosen.engine == Engine::Kernel)
            || interest == Interest::Names
            || coverage.needs_mappings(),
        moves_probed_code: false,
        is_snapshot: args.is_snapshot,
        ring_size: args.ring_size,
        verbosity: args.verbosity,
        ptrace: ptrace_options(args),
    }
}

fn ptrace_options(args: &TraceArgs) -> PtraceOptions<'_> {
    let strace = &args.strace;
    PtraceOptions {
        reads_instruction_pointers: strace.instruction_pointer,
        measures_system_time: args.strace_table().is_some_and(|table| !table.is_wall_clock),
        measures_cpu_time: args.questions().process_tree,
        detaches_at_exec: strace.detach_on.is_some(),
        kills_on_exit: strace.kill_on_exit,
        // Plain rtrace has more filters, which only the timeline can apply.
        call_limit: strace
            .syscall_limit
            .filter(|_| strace.is_drop_in)
            .map(|limit| (limit, args.statuses())),
        is_like_strace: strace.is_drop_in,
        ..PtraceOptions::new(&strace.qualifiers)
    }
}

/// Returns whether the sink ended it, and not the capture.
fn pump(
    capture: &mut Capture,
    mut in_progress: InProgress,
    sink: &mut impl Sink,
    mut admits: impl FnMut(&Record<'_>) -> bool,
) -> Result<bool> {
    loop {
        let now = capture.advance(|record| {
            in_progress.observe(record);
            if admits(record) {
                sink.push(record);
            }
        })?;
        in_progress.release(now, |record| sink.push(record));
        if now == Timestamp(u64::MAX) {
            return Ok(false);
        } else if !sink.advance(now) {
            capture.remote()(Order::Stop);
            return Ok(true);
        }
    }
}

fn check_machine(args: &TraceArgs, selection: &Selection, engine: Engine) -> Result<()> {
    if selection.follows_threads
        && engine == Engine::Kernel
        && ![libc::CLOCK_MONOTONIC, libc::CLOCK_BOOTTIME, libc::CLOCK_TAI].contains(&args.clock)
    {
        return Err(Failure::usage(
            "system calls can be timed only by monotonic, boottime or tai; for another clock add --no-syscalls",
        ));
    }
    if !selection.probes.sources.is_empty() && (args.uid.is_some() || args.cgroup.is_some()) {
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
