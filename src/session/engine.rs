//! Which engine captures the events.

use anyhow::{Result, anyhow, bail};

use crate::capture::{Engine, Needs, Prepared, PtraceOptions, Request, Unsupported};
use crate::config::Config;
use crate::error::{Failure, note};
use crate::model::Wants;
use crate::spec::{EventSpec, Selector};

/// The environment can make the choice that the options have left open.
fn choice(config: &Config) -> Result<Option<Engine>> {
    if config.capture.engine.is_some() {
        return Ok(config.capture.engine);
    }
    match std::env::var("RTRACE_ENGINE").unwrap_or_default().trim().to_lowercase().as_str() {
        "" | "auto" => Ok(None),
        "kernel" => Ok(Some(Engine::Kernel)),
        "ptrace" => Ok(Some(Engine::Ptrace)),
        _ => Err(Failure::usage("RTRACE_ENGINE must be auto, kernel or ptrace")),
    }
}

/// An engine that has passed its quick checks.
pub struct Chosen {
    pub engine: Engine,
    pub needs: Needs,
    /// Whether ptrace may take its place.
    may_fall_back: bool,
}

/// Fails if the engine that is asked for, or needed, cannot be had.
pub fn choose(config: &Config, specs: &[EventSpec]) -> Result<Chosen> {
    let (choice, needs) = (choice(config)?, needs(config, specs));
    let ptrace = Chosen { engine: Engine::Ptrace, needs, may_fall_back: false };
    let beyond_kernel = Engine::Kernel.never_does(&needs);
    if let Some(option) = beyond_kernel {
        if config.capture.engine == Some(Engine::Kernel) {
            return Err(Failure::usage(format!("{option} needs the ptrace engine")));
        }
        if let Some(what) = Engine::Ptrace.never_does(&needs) {
            return Err(Failure::usage(format!(
                "{option} needs the ptrace engine, which cannot do {what}"
            )));
        }
    }
    // Only ptrace sees stops and ignored signals.
    let shows_stops = choice.is_none() && config.events.reports_stops && config.output.show_events;
    if choice == Some(Engine::Ptrace) || beyond_kernel.is_some() || shows_stops {
        if let Some(what) = Engine::Ptrace.never_does(&needs) {
            bail!(
                "ptrace cannot do {what}; use --engine kernel, which needs CAP_BPF and CAP_PERFMON, and CAP_SYS_ADMIN for probes and tracepoints"
            );
        }
        Engine::Ptrace.check(&needs).map_err(|reason| anyhow!("cannot use ptrace: {reason}"))?;
        return Ok(ptrace);
    }
    let kernel = Chosen { engine: Engine::Kernel, needs, may_fall_back: choice.is_none() };
    // The model is better for seeing what io_uring opens and closes, but can do without.
    let with_io_uring = Needs { io_uring: true, ..needs };
    if config.captured_wants().contains(Wants::DESCRIPTORS)
        && Engine::Kernel.check(&with_io_uring).is_ok()
    {
        return Ok(Chosen { needs: with_io_uring, ..kernel });
    }
    match Engine::Kernel.check(&needs) {
        Ok(()) => Ok(kernel),
        Err(reason) => kernel.fall_back(config, &needs, &reason).map(|()| ptrace),
    }
}

pub fn ptrace_options(config: &Config) -> PtraceOptions<'_> {
    let (capture, criteria) = (&config.capture, &config.filters.criteria);
    let wants = config.captured_wants();
    let call_limit = if capture.leaves_at_call_limit { criteria.most_calls } else { None };
    PtraceOptions {
        reads_instruction_pointers: config.output.extras.instruction_pointer,
        measures_system_time: wants.contains(Wants::SYSTEM_TIME),
        measures_cpu_time: wants.contains(Wants::LINEAGE),
        detaches_at_exec: capture.detaches_at_exec,
        kills_on_exit: capture.kills_on_exit,
        call_limit: call_limit.map(|limit| (limit, criteria.statuses)),
        reports_stops: config.events.reports_stops,
        reports_last_calls: config.events.reports_stops && config.output.extras.number,
        words_as_strace: config.output.exact.is_some(),
        omits_side_effects: config.remarks.omits_side_effects,
        ..PtraceOptions::new(&config.events.qualifiers)
    }
}

fn needs(config: &Config, specs: &[EventSpec]) -> Needs {
    let target = &config.target;
    let mut needs = Needs {
        system_calls: !config.events.no_syscalls || config.captured_wants().follows_calls(),
        whole_machine: target.is_system_wide() || target.cpus.is_some(),
        io_uring: super::selection::wants_operations(config, specs),
        uprobes: config.captured_wants().intersects(Wants::HEAP | Wants::TRAFFIC),
        attaches: target.attaches(),
        stops: (ptrace_options(config).needs_stops())
            .or(target.is_daemonized().then_some("-D"))
            .or(target.traces_command_too.then_some("a command beside -p")),
        ..Needs::default()
    };
    for spec in specs {
        match spec.selector {
            Selector::Function { .. } | Selector::LibraryCall { .. } | Selector::Marker { .. } => {
                needs.uprobes = true
            }
            Selector::Kernel { may_be_defined: false, .. } => needs.kprobes = true,
            Selector::Kernel { .. } => needs.kernel_names = true,
            Selector::Tracepoint { .. } => needs.tracepoints = true,
            Selector::Counter(_) => needs.counters = true,
            Selector::Calls { .. } | Selector::Signals { .. } => {}
        }
    }
    needs
}

impl Chosen {
    /// The kernel engine may only now find that this kernel does not take its programs.
    pub fn prepare(self, config: &Config, request: &Request<'_>) -> Result<Prepared> {
        if self.may_fall_back
            && let Some(cause) = self.engine.hazard(request)
            && self.fall_back(config, &request.needs, &Unsupported::new(cause, "")).is_ok()
        {
            return Ok(Prepared::Ptrace);
        }
        self.engine.prepare(request).or_else(|reason| {
            // Rings of a size that was asked for are no reason to change the engine.
            let chosen = Self {
                may_fall_back: self.may_fall_back && config.capture.ring_size.is_none(),
                ..self
            };
            chosen.fall_back(config, &request.needs, &reason)?;
            Engine::Ptrace.prepare(request).map_err(|reason| anyhow!("cannot use ptrace: {reason}"))
        })
    }

    /// Fails unless ptrace can stand in for the kernel engine, which has given `reason`.
    fn fall_back(&self, config: &Config, needs: &Needs, reason: &Unsupported) -> Result<()> {
        if let Some(what) = Engine::Ptrace.never_does(needs) {
            bail!("{what} need the kernel engine, but {reason}");
        } else if !self.may_fall_back || reason.is_shortage {
            bail!("cannot use the kernel engine: {reason}");
        } else if let Err(reason) = Engine::Ptrace.check(needs) {
            bail!("cannot use ptrace: {reason}; `rtrace doctor` says what the kernel engine needs");
        }
        if !config.remarks.omits_advice {
            note(format_args!("using ptrace, which slows the target, since {}", reason.cause));
        }
        Ok(())
    }
}
