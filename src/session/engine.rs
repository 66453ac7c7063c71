//! Which engine captures the events.

use anyhow::{Result, bail};
use clap::ValueEnum;

use crate::capture::obstacles::{self, KPROBES, UPROBES};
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

/// Whether it is ptrace. Fails if the engine that is asked for, or needed, cannot be had.
pub fn is_ptrace(args: &TraceArgs, specs: &[EventSpec]) -> Result<bool> {
    let beyond_ptrace = specs.iter().find_map(|spec| match spec.selector {
        Selector::Kernel { .. } => Some("kernel functions"),
        Selector::Tracepoint { .. } => Some("tracepoints"),
        Selector::Counter(_) => Some("software and hardware events"),
        _ => None,
    });
    let beyond_ptrace = beyond_ptrace
        .or((args.is_system_wide() || args.cpu.is_some())
            .then_some("-a, --uid, --cgroup and --cpu"));
    let has = |test: fn(&Selector) -> bool| specs.iter().any(|spec| test(&spec.selector));
    let controls = [
        (
            has(|found| matches!(found, Selector::Function { .. } | Selector::Marker { .. })),
            Some(UPROBES),
        ),
        (
            has(|found| matches!(found, Selector::Kernel { may_be_defined: false, .. })),
            Some(KPROBES),
        ),
        (has(|found| matches!(found, Selector::Tracepoint { .. } | Selector::Kernel { .. })), None),
    ];
    let obstacle = || {
        let with_calls =
            obstacles::kernel().or_else(|| (!args.no_syscalls).then(obstacles::system_calls)?);
        let with_events = controls
            .iter()
            .filter(|(is_needed, _)| *is_needed)
            .find_map(|(_, control)| obstacles::trace_events(*control));
        obstacles::both(with_calls, with_events)
    };
    let reason = match (choice(args)?, beyond_ptrace) {
        (Choice::Ptrace, Some(what)) => bail!(
            "ptrace cannot do {what}; use --engine kernel, which needs CAP_BPF and CAP_PERFMON, and CAP_SYS_ADMIN for probes and tracepoints"
        ),
        (Choice::Ptrace, None) => None,
        (choice, what) => match (obstacle(), what) {
            (None, _) => return Ok(false),
            (Some(obstacle), Some(what)) => bail!("{what} need the kernel engine, but {obstacle}"),
            (Some(obstacle), None) if choice == Choice::Kernel => {
                bail!("cannot use the kernel engine: {obstacle}")
            }
            (obstacle, None) => obstacle,
        },
    };
    if let Some(obstacle) = obstacles::ptrace(args.attaches()) {
        bail!(
            "cannot use ptrace: {obstacle}{}",
            if reason.is_some() {
                "; `rtrace doctor` says what the kernel engine needs"
            } else {
                ""
            }
        );
    }
    if let Some(reason) = reason.filter(|_| args.quiet == 0) {
        note(format_args!("using ptrace, which slows the target, since {}", reason.cause));
    }
    Ok(true)
}
