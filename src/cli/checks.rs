//! The combinations of options that are refused, where clap cannot express them.

use anyhow::Result;

use super::TraceArgs;
use super::foreign::ALIGN_HINT;
use crate::answers::{Question, summary};
use crate::config::{Config, Target};
use crate::error::Failure;
use crate::model::Wants;
use crate::output::Format;

fn first_fault(faults: &[(bool, &str)]) -> Result<()> {
    match faults.iter().find(|(is_found, _)| *is_found) {
        Some((_, message)) => Err(Failure::usage(*message)),
        None => Ok(()),
    }
}

pub fn main_command(args: &TraceArgs, config: &Config) -> Result<()> {
    target(&config.target)?;
    let (strace, destination) = (&args.strace, &config.destination);
    let (launches, sums) = (config.target.command.is_some(), summary(config).is_some());
    let is_text = matches!(args.format, Format::Text | Format::Strace);
    let is_piped = destination.command().is_some();
    let is_separate = destination.is_file_per_thread && args.output.is_some();
    let traces =
        !config.questions.is_empty() || args.record.is_some() || !config.events.specs.is_empty();
    first_fault(&[
        (
            !launches && (args.user.is_some() || !args.environment.is_empty()),
            "-u and -E apply only to a command that rtrace launches",
        ),
        (
            !launches && (strace.argv0.is_some() || strace.daemonize.is_some()),
            "--argv0 and -D apply only to a command that rtrace launches",
        ),
        (
            is_separate && (is_piped || args.output.as_ref().is_some_and(|path| path == "-")),
            "-ff needs -o to name a file",
        ),
        (
            is_separate && (sums || args.format == Format::Csv),
            "-ff cannot be combined with a summary or with --format csv",
        ),
        (
            strace.shapes_table() && (!sums || !is_text),
            "-S, -U and -O need -c or -C, and a format that is text",
        ),
        (strace.qualifiers.dumps_data() && !is_text, "read= and write= need a format that is text"),
        (
            strace.detach_on.is_some() && args.seccomp,
            "-b cannot be combined with --seccomp-bpf, whose filter needs rtrace to the end",
        ),
        (
            args.waits && !config.target.attaches(),
            "--waits needs a running process; name it with -p",
        ),
        (
            args.waits && (traces || args.no_syscalls || launches),
            "--waits takes one look and traces nothing, so it takes no command, events, summary or other answer",
        ),
        (args.waits && is_piped, "--waits cannot write to a command; use -o - and a pipe"),
        (
            is_piped && config.target.is_system_wide(),
            "the command of -o would trace its own reading; use -o - and a pipe",
        ),
        (
            args.record.as_ref().is_some_and(|path| path == "-"),
            "--record needs a file; rtrace record -o - writes to a pipe",
        ),
        (
            config.output.top.is_some()
                && !args.waits
                && config.questions.iter().all(|it| matches!(it, Question::Events)),
            "--top shortens a summary or an answer, so add -c; --max-events shortens a trace",
        ),
        (args.record.is_some() && args.record == args.output, "--record and -o name the same file"),
    ])?;
    answers(config)
}

pub fn target(target: &Target) -> Result<()> {
    let first_word = target.command.as_ref().and_then(|command| command.words[0].to_str());
    first_fault(&[
        (target.all && first_word.is_some_and(|word| word.parse::<u32>().is_ok()), ALIGN_HINT),
        (
            target.command.is_none() && !target.attaches() && !target.is_system_wide(),
            "nothing to trace: give a command, -p PID or -a; see --help",
        ),
        (
            target.attaches() && target.is_system_wide(),
            "-p and --tid cannot be combined with -a, --uid, --comm, --container, --unit or --cgroup",
        ),
        (target.descendants && target.pids.is_empty(), "--descendants needs -p"),
    ])
}

fn summary(config: &Config) -> Option<&summary::Options> {
    config.questions.iter().find_map(|question| match question {
        Question::Summary(options) => Some(options),
        _ => None,
    })
}

/// What is shown, live or from a recording.
pub fn answers(config: &Config) -> Result<()> {
    let (output, target) = (&config.output, &config.target);
    let at_end = config.captured_wants().difference(Wants::TRAFFIC).follows_calls();
    let (is_csv, sums) = (output.format == Format::Csv, summary(config).is_some());
    let summary = summary(config).cloned().unwrap_or_default();
    let (keys, asks_why) = (&summary.keys, config.captured_wants().contains(Wants::CAUSES));
    let keeps_last = config.filters.criteria.last.is_some();
    first_fault(&[
        (
            summary.is_breakdown() && (summary.per_thread || summary.table.is_some()),
            "--summary-by, --histogram and --interval rule out tables per thread, and strace's; try --summary-by comm",
        ),
        (
            (1..keys.len()).any(|at| keys[..at].contains(&keys[at])),
            "--summary-by names a key twice",
        ),
        (is_csv && summary.has_histograms, "--histogram has no CSV form; use --format json"),
        (
            config.bytes_per_stack() > 0
                && config.events.terms.call_graph == Some(crate::spec::StackMode::None),
            "--heap=BYTES samples stacks, so it rules out --call-graph no",
        ),
        (
            config.events.requests
                && (target.cpus.is_some()
                    || !target.tids.is_empty()
                    || target.ignores_new_children),
            "--requests must see all threads that use a connection, so it rules out --no-inherit, --cpu and --tid",
        ),
        (is_csv && asks_why, "--why has no CSV form; use --format json"),
        (
            is_csv && at_end && (output.show_events || sums),
            "one CSV file cannot hold an answer beside events or a summary; add --no-syscalls, or use --format json",
        ),
        (
            at_end
                && (target.ignores_new_children
                    || target.cpus.is_some()
                    || !target.tids.is_empty()),
            "--process-tree, --leaks, --heap, --wall-time and --why must see every thread, so they rule out --no-inherit, --cpu and --tid",
        ),
        (
            at_end && config.destination.is_file_per_thread,
            "--process-tree, --leaks, --heap, --wall-time and --why need one file to end, so they rule out -ff",
        ),
        (keeps_last && sums, "--last keeps few events, so it rules out a summary"),
        (
            keeps_last
                && config.recording.as_ref().is_some_and(|it| {
                    config.events.io_uring || config.events.requests || !it.questions.is_empty()
                }),
            "a recording with --last lacks what --io-uring, --requests, --process-tree, --leaks, --heap, --wall-time and --why need",
        ),
        (!output.columns.is_empty() && !is_csv, "--fields needs --format csv"),
        (
            is_csv && output.show_events && sums,
            "one CSV file cannot hold both a trace and a summary; use -c or --summary",
        ),
    ])
}
