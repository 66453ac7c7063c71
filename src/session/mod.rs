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
use crate::config::{Attachment, Config};
use crate::decode::syscall::{Invocation, SubjectFilter};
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
    config: &'a Config,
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
    pub fn new(config: &Config, session: &Session<'_>, mode: Mode) -> Self {
        let excluded = if let Scope::System { excluded, .. } = &session.scope {
            excluded.clone()
        } else {
            Vec::new()
        };
        Self {
            subjects: selection::subjects(config),
            excluded,
            environment: Rc::new(
                Environment::new(mode, session.clock).with_interpreters(!config.events.native_only),
            ),
        }
    }

    pub fn settings<'a>(&'a self, config: &'a Config, selection: &'a Selection) -> Settings<'a> {
        Settings {
            calls: &selection.calls,
            probes: &selection.probes,
            signals: selection.signals,
            decoding: config.decoding,
            subjects: &self.subjects,
            presentation: selection::presentation(config),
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
        config: &'a Config,
        destination: &Path,
        purpose: Purpose,
    ) -> Result<(Selection, Self)> {
        let specs = selection::parse(config)?;
        procfs::check_own()?;
        let mut subject = Subject::new(&config.target)?;
        let chosen = engine::choose(config, &specs.specs)?;
        let selection = patience::with_progress("finding the places to probe", || {
            Selection::resolve(config, specs, &subject.programs())
        })?;
        check_machine(config, &selection, chosen.engine)?;
        if config.remarks.verbosity > 1 {
            selection.describe_stacks().iter().for_each(note);
        }

        let interest = Interest::new(&selection, purpose);
        if let Some(command) = &mut subject.command {
            command.writes_to_stderr = purpose == Purpose::Record { to_stdout: true };
            command.seccomp_filter =
                (config.capture.seccomp && !config.target.attaches()).then(|| {
                    let (follows_code, has_probes) =
                        (interest > Interest::None, !selection.probes.is_empty());
                    capture::seccomp_filter(selection.captured(), follows_code, has_probes)
                });
        }
        let inherited = Inherited::take_over()?;
        let launched = subject.launch(&inherited)?;
        let privilege_warning = subject.privilege_warning(&config.target);
        let moves_probed_code = subject.command.as_ref().is_some_and(|command| {
            selection.probes.will_be_moved(
                config.target.command.iter().flat_map(|it| &it.words).chain(command.environment()),
            )
        });
        let (attached, scope) = subject.into_scope(&config.target, launched.as_ref(), destination);

        let coverage = Coverage::new(&selection.probes, config.target.is_system_wide());
        let subjects = selection::subjects(config);
        let passes_filters = |entry: &CallEntry<'_>| {
            subjects.passes(&Invocation { entry: *entry, exit: None, interrupted: None })
        };
        let also_launched = launched
            .as_ref()
            .filter(|_| config.target.traces_command_too)
            .map(|(_, child)| child.pid());
        let request = Request {
            ptrace: PtraceOptions {
                passes_filters: &passes_filters,
                also_launched,
                ..engine::ptrace_options(config)
            },
            call_needs: match purpose {
                Purpose::Show => selection.call_needs(config),
                Purpose::Record { .. } => CallNeeds::EntriesInOrder,
            },
            moves_probed_code,
            ..request(config, &selection, &scope, &chosen, interest, &coverage)
        };
        let (clock, prepared) = (request.clock, chosen.prepare(config, &request)?);
        let is_ptrace = matches!(prepared, Prepared::Ptrace);
        let is_filtered = is_ptrace && config.capture.seccomp && !config.target.attaches();
        if is_ptrace && config.capture.seccomp && !is_filtered {
            note("--seccomp-bpf is only for a command that rtrace launches, so every call stops");
        }
        if is_filtered
            && !config.remarks.omits_side_effects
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
            config,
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
        let launched = self.launched.iter().filter(|_| self.config.target.traces_command_too);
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
        if self.config.remarks.attachment == Attachment::LinePerProcess {
            subject::describe_each(&self.scope).iter().for_each(note);
        } else if self.config.remarks.attachment == Attachment::OneLine
            && !matches!(self.scope, Scope::Launched(_))
        {
            let attached = self.attached.as_ref().filter(|_| !self.config.target.descendants);
            attached.and_then(subject::untraced_children).iter().for_each(note);
            note(subject::describe(&self.scope));
        }
        if self.launched.is_some() {
            self.inherited.leave_descriptors_to_target();
        }
        let is_daemon = self.config.target.is_daemonized();
        let exit = self
            .launched
            .as_ref()
            .filter(|_| !is_daemon)
            .map(|(_, child)| child.handle())
            .transpose()?;
        let watched =
            match (self.launched, self.attached.filter(|_| !self.config.target.traces_command_too))
            {
                // The command is no child of ours then, and the tracing ends with its last thread.
                (Some((_, child)), _) if is_daemon => {
                    child.release(self.is_filtered).map(|_| Watched::Nothing)?
                }
                (Some((group_signals, child)), None) if !self.config.target.is_system_wide() => {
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
            self.config.target.interruption,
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
        if is_cut_short && outcome.is_ok() && self.config.capture.leaves_at_call_limit {
            return Ok(End::Status(0));
        }
        let end = supervisor.finish();
        Ok(if outcome.is_ok() { end } else { End::Status(1) })
    }
}

fn request<'a>(
    config: &'a Config,
    selection: &'a Selection,
    scope: &'a Scope,
    chosen: &engine::Chosen,
    interest: Interest,
    coverage: &Coverage,
) -> Request<'a> {
    let plan = &selection.probes;
    let has_subjects =
        !config.filters.paths.is_empty() || config.events.qualifiers.descriptors.is_some();
    Request {
        scope,
        inherit: !config.target.ignores_new_children,
        cpus: config.target.cpus.as_deref(),
        clock: Clock::new(
            config.capture.clock(),
            chosen.engine == Engine::Kernel && !plan.sites.is_empty(),
        ),
        calls: selection.captured(),
        needs: Needs { system_calls: selection.follows_threads, ..chosen.needs.of_plan(plan) },
        call_needs: CallNeeds::EntriesInOrder,
        copying: Copying {
            arguments: config.output.breakdown.as_ref().is_some_and(|it| !it.keys.is_empty())
                || config.output.show_events
                || config.questions.any()
                || has_subjects,
            limit: config.decoding.limit,
            descriptors: !config.decoding.descriptors.is_empty()
                || config.questions.leaks
                || has_subjects,
            directory: !config.filters.paths.is_empty() && !config.filters.paths_are_literal,
            is_unabridged: false,
        },
        plan,
        copies_interpreters: !config.events.native_only,
        names_uring: !chosen.needs.io_uring && !config.remarks.omits_advice,
        // The kernel engine hears of forks with the mappings.
        needs_mappings: (config.questions.any() && chosen.engine == Engine::Kernel)
            || interest == Interest::Names
            || coverage.needs_mappings(),
        moves_probed_code: false,
        is_snapshot: config.capture.is_snapshot,
        ring_size: config.capture.ring_size,
        verbosity: config.remarks.verbosity,
        ptrace: engine::ptrace_options(config),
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

fn check_machine(config: &Config, selection: &Selection, engine: Engine) -> Result<()> {
    if selection.follows_threads
        && engine == Engine::Kernel
        && ![libc::CLOCK_MONOTONIC, libc::CLOCK_BOOTTIME, libc::CLOCK_TAI]
            .contains(&config.capture.clock())
    {
        return Err(Failure::usage(
            "system calls can be timed only by monotonic, boottime or tai; for another clock add --no-syscalls",
        ));
    }
    if !selection.probes.sources.is_empty()
        && (config.target.uid.is_some() || config.target.cgroup.is_some())
    {
        bail!(
            "--uid and --cgroup cannot narrow down tracepoints, counters or lasting probes; use -p or -a for those"
        );
    }
    let online = if config.target.cpus.is_some() { procfs::cpus("online")? } else { Vec::new() };
    if let Some(cpu) = config.target.cpus.iter().flatten().find(|cpu| !online.contains(cpu)) {
        bail!("cannot trace on CPU {cpu}: no such CPU is online");
    }
    Ok(())
}
