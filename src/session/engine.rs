//! Which engine captures the events.

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;

use crate::capture::{Engine, Needs, Prepared, Request, Unsupported};
use crate::cli::{Engine as Choice, TraceArgs};
use crate::error::{Failure, note};
use crate::spec::{EventSpec, Selector};

/// The environment can replace `auto`.
fn choice(args: &TraceArgs) -> Result<Choice> {
    let text = std::env::var("RTRACE_ENGINE").unwrap_or_default();
    if args.engine != Choice::Auto || text.trim().is_empty() {
        return Ok(args.engine);
    }
    Choice::from_str(text.trim(), true)
        .map_err(|_| Failure::usage("RTRACE_ENGINE must be auto, kernel or ptrace"))
}

/// An engine that has passed its quick checks.
pub struct Chosen {
    pub engine: Engine,
    pub needs: Needs,
    /// Whether ptrace may take its place.
    may_fall_back: bool,
}

/// Fails if the engine that is asked for, or needed, cannot be had.
pub fn choose(args: &TraceArgs, specs: &[EventSpec]) -> Result<Chosen> {
    let (choice, needs) = (choice(args)?, needs(args, specs));
    let ptrace = Chosen { engine: Engine::Ptrace, needs, may_fall_back: false };
    let option = args.needs_ptrace();
    if let Some(option) = option {
        if args.engine == Choice::Kernel {
            return Err(Failure::usage(format!("{option} needs the ptrace engine")));
        }
        if let Some(what) = Engine::Ptrace.never_does(&needs) {
            return Err(Failure::usage(format!(
                "{option} needs the ptrace engine, which cannot do {what}"
            )));
        }
    }
    // strace's lines tell of stops and of ignored signals, which only ptrace sees.
    let must_be_exact = choice == Choice::Auto && args.strace.is_drop_in && args.shows_events();
    if choice == Choice::Ptrace || option.is_some() || must_be_exact {
        if let Some(what) = Engine::Ptrace.never_does(&needs) {
            bail!(
                "ptrace cannot do {what}; use --engine kernel, which needs CAP_BPF and CAP_PERFMON, and CAP_SYS_ADMIN for probes and tracepoints"
            );
        }
        Engine::Ptrace.check(&needs).map_err(|reason| anyhow!("cannot use ptrace: {reason}"))?;
        return Ok(ptrace);
    }
    let kernel = Chosen { engine: Engine::Kernel, needs, may_fall_back: choice == Choice::Auto };
    match Engine::Kernel.check(&needs) {
        Ok(()) => Ok(kernel),
        Err(reason) => kernel.fall_back(args, &needs, &reason).map(|()| ptrace),
    }
}

fn needs(args: &TraceArgs, specs: &[EventSpec]) -> Needs {
    let mut needs = Needs {
        system_calls: !args.no_syscalls || args.questions().any(),
        whole_machine: args.is_system_wide() || args.cpu.is_some(),
        io_uring: super::selection::wants_operations(args, specs),
        attaches: args.attaches(),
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
    pub fn prepare(self, args: &TraceArgs, request: &Request<'_>) -> Result<Prepared> {
        if self.may_fall_back
            && let Some(cause) = self.engine.hazard(request)
            && self.fall_back(args, &request.needs, &Unsupported::new(cause, "")).is_ok()
        {
            return Ok(Prepared::Ptrace);
        }
        self.engine.prepare(request).or_else(|reason| {
            // Rings of a size that was asked for are no reason to change the engine.
            let chosen =
                Self { may_fall_back: self.may_fall_back && args.ring_size.is_none(), ..self };
            chosen.fall_back(args, &request.needs, &reason)?;
            Engine::Ptrace.prepare(request).map_err(|reason| anyhow!("cannot use ptrace: {reason}"))
        })
    }

    /// Fails unless ptrace can stand in for the kernel engine, which has given `reason`.
    fn fall_back(&self, args: &TraceArgs, needs: &Needs, reason: &Unsupported) -> Result<()> {
        if let Some(what) = Engine::Ptrace.never_does(needs) {
            bail!("{what} need the kernel engine, but {reason}");
        } else if !self.may_fall_back || reason.is_shortage {
            bail!("cannot use the kernel engine: {reason}");
        } else if let Err(reason) = Engine::Ptrace.check(needs) {
            bail!("cannot use ptrace: {reason}; `rtrace doctor` says what the kernel engine needs");
        }
        if args.quiet == 0 && !args.strace.is_drop_in {
            note(format_args!("using ptrace, which slows the target, since {}", reason.cause));
        }
        Ok(())
    }
}
