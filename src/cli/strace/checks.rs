//! What strace mode makes of the options as a whole: refusals, warnings and defaults.

use anyhow::{Result, bail};
use nix::errno::Errno;

use super::mode::{Given, with_advice};
use crate::abi::errno;
use crate::cli::TraceArgs;
use crate::cli::values::Ids;
use crate::error::note;
use crate::model::{Messages, Tid};
use crate::os::procfs;
use crate::target::Interruption;

const SUMMARIES: &str = "(-c/--summary-only or -C/--summary)";

pub(super) fn complete(args: &mut TraceArgs, given: Given) -> Result<()> {
    refuse_both_spellings(args)?;
    if given.old_follow && args.follow == 0 && args.no_inherit {
        note("option -F is deprecated, please use -f/--follow-forks instead");
        args.follow = 1;
    } else if given.old_follow {
        note("deprecated option -F ignored");
    }
    let is_separated_alone = args.strace.output_separately && args.follow == 0 && args.no_inherit;
    args.no_inherit &= args.follow == 0;
    args.settle_shorthands();
    refuse_combinations(args, &given)?;
    drop_seccomp_if_unfit(args, &given);
    warn_of_idle_options(args, &given, is_separated_alone);
    set_defaults(args);
    resolve_paths(args);
    attach(args, &given.pids)
}

fn refuse_both_spellings(args: &TraceArgs) -> Result<()> {
    let (strace, asked) = (&args.strace, &args.strace.qualifiers);
    let pairs = [
        (args.quiet > 0 && asked.silenced.is_some(), "-q and -e quiet/--quiet"),
        (args.describe > 0 && asked.descriptor_details.is_some(), "-y and --decode-fds"),
        (args.show.time > 0 && !strace.timestamps.is_empty(), "-t and --absolute-timestamps"),
        (args.show.hex > 0 && !args.show.hex_modes.is_empty(), "-x and --strings-in-hex"),
        (strace.daemon_level > 0 && strace.daemonize.is_some(), "-D and --daemonize"),
        (args.follow > 0 && !args.no_inherit, "-f and --follow-forks"),
        (args.follow > 1 && strace.output_separately, "-ff and --output-separately"),
    ];
    match pairs.into_iter().find(|(are_given, _)| *are_given) {
        Some((_, names)) => bail!("{names} cannot be provided simultaneously"),
        None => Ok(()),
    }
}

fn refuse_combinations(args: &TraceArgs, given: &Given) -> Result<()> {
    let (strace, launches, sums) =
        (&args.strace, !args.command.is_empty(), args.summary_only || args.trace_and_totals);
    let output = args.output.as_ref().map(|path| path.as_os_str().as_encoded_bytes());
    let level = strace.daemon_level;
    let faults = [
        (
            args.summary_only && args.trace_and_totals,
            "-c/--summary-only and -C/--summary are mutually exclusive".into(),
        ),
        (!launches && given.pids.is_empty(), "must have PROG [ARGS] or -p PID".into()),
        (!launches && strace.argv0.is_some(), "PROG [ARGS] must be specified with --argv0".into()),
        (
            !launches && strace.daemonize.is_some(),
            "PROG [ARGS] must be specified with -D/--daemonize".into(),
        ),
        (level > 3, format!("Too many -D's ({level}), maximum supported -D count is 3")),
        (
            sums && strace.output_separately,
            format!("{SUMMARIES} and -ff/--output-separately are mutually exclusive"),
        ),
        (
            !sums && strace.wall_clock,
            format!("-w/--summary-wall-clock must be given with {SUMMARIES}"),
        ),
        (
            !sums && strace.summary_columns.is_some(),
            format!("-U/--summary-columns must be given with {SUMMARIES}"),
        ),
        (
            strace.output_separately && matches!(output, Some([b'|' | b'!', ..])),
            "piping the output and -ff/--output-separately are mutually exclusive".into(),
        ),
    ];
    if let Some((_, message)) = faults.into_iter().find(|(is_found, _)| *is_found) {
        return Err(with_advice(message));
    }
    if strace.kill_on_exit && !given.pids.is_empty() {
        bail!("--kill-on-exit and -p/--attach are mutually exclusive options");
    }
    if args.user.is_some() && !nix::unistd::geteuid().is_root() {
        bail!("You must be root to use the -u/--username option");
    }
    Ok(())
}

fn drop_seccomp_if_unfit(args: &mut TraceArgs, given: &Given) {
    const CLASH: &str = "is not enabled because it is not compatible with";
    let reasons = [
        (args.strace.detach_on.is_some(), format!("{CLASH} -b")),
        (args.strace.syscall_limit.is_some(), format!("{CLASH} --syscall-limit")),
        (args.no_inherit, "cannot be used without -f/--follow-forks, disabling".into()),
        (!given.pids.is_empty(), "is not enabled for processes attached with -p".into()),
    ];
    if let Some((_, reason)) = reasons.into_iter().find(|(applies, _)| args.seccomp && *applies) {
        note(format_args!("--seccomp-bpf {reason}"));
        args.seccomp = false;
    }
    args.strace.kill_on_exit |= args.seccomp;
}

fn warn_of_idle_options(args: &TraceArgs, given: &Given, is_separated_alone: bool) {
    let (strace, show) = (&args.strace, &args.show);
    if strace.sort_key.is_some() && !args.summary_only && !args.trace_and_totals {
        note(format_args!("-S/--summary-sort-by has no effect without {SUMMARIES}"));
    }
    let of_lines = [
        (strace.instruction_pointer, "-i/--instruction-pointer"),
        (args.stacks, "-k/--stack-trace"),
        (strace.syscall_number, "-n/--syscall-number"),
        (show.relative_decimals.is_some(), "-r/--relative-timestamps"),
        (show.time > 0 || !strace.timestamps.is_empty(), "-t/--absolute-timestamps"),
        (show.duration_decimals.is_some(), "-T/--syscall-times"),
        (args.describe > 0 || strace.qualifiers.descriptor_details.is_some(), "-y/--decode-fds"),
    ];
    for (_, name) in of_lines.into_iter().filter(|(is_given, _)| *is_given && args.summary_only) {
        note(format_args!("{name} has no effect with -c/--summary-only"));
    }
    let of_files =
        [(is_separated_alone, "--output-separately"), (strace.appends, "-A/--output-append-mode")];
    for (_, name) in of_files.into_iter().filter(|(is_given, _)| *is_given && args.output.is_none())
    {
        note(format_args!("{name} has no effect without -o/--output"));
    }
    if given.status_flags > 1 {
        note(
            "Only the last of -z/--successful-only/-Z/--failed-only options will take effect. See status qualifier for more complex filters.",
        );
    }
    let successes = strace.qualifiers.injections.iter().filter(|found| found.is_success);
    successes.filter_map(|found| found.result).for_each(warn_of_result);
    if strace.qualifiers.asks_for_kvm {
        note("-e kvm= is not implemented, so no exit reason is shown");
    }
}

fn warn_of_result(result: i64) {
    let (whole, clipped) = (result as u64, result as u32);
    let inadvertent = |error| format!("Inadvertent injection of error {error} is possible");
    if let Some(error) = errno::of_result(result) {
        note(format_args!("{} for retval={whole}", inadvertent(error)));
    } else if let Some(error) = errno::of_result((clipped as i32).into()) {
        note(format_args!("{} in compat personality for retval={whole}", inadvertent(error)));
    } else if u64::from(clipped) != whole {
        note(format_args!(
            "Injected return value {whole} will be clipped to {clipped} in compat personality"
        ));
    }
}

fn set_defaults(args: &mut TraceArgs) {
    let is_aside = args.output.is_some() && !args.command.is_empty();
    let (strace, attaching) = (&mut args.strace, Messages::ATTACH | Messages::PERSONALITY);
    let asked = &mut strace.qualifiers;
    let silenced = asked.silenced.get_or_insert(match args.quiet {
        0 if !is_aside => Messages::empty(),
        0 | 1 => attaching,
        2 => attaching | Messages::EXIT,
        _ => Messages::all(),
    });
    args.quiet = silenced.contains(Messages::ATTACH).into();
    strace.interruption.get_or_insert(match strace.daemonize {
        Some(_) => Interruption::IgnoreStopsToo,
        None if is_aside => Interruption::Ignore,
        None => Interruption::Detach,
    });
    // A limit on frames does not ask for stacks by itself.
    if !args.stacks {
        args.max_stack = None;
    }
    if args.command.is_empty() {
        (args.user, args.environment) = (None, Vec::new());
    }
}

fn resolve_paths(args: &TraceArgs) {
    if args.strace.qualifiers.silences(Messages::PATH_RESOLUTION) {
        return;
    }
    for path in &args.paths {
        if let Some(real) = path.canonicalize().ok().filter(|real| real.as_os_str() != path) {
            note(format_args!("Requested path {path:?} resolved into {real:?}"));
        }
    }
}

/// Without `-f`, an id stands for its thread alone. One that is not there, or not ours, is passed over.
fn attach(args: &mut TraceArgs, ids: &[u32]) -> Result<()> {
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    let failure =
        |id, errno: Errno| format!("attach: ptrace(PTRACE_SEIZE, {id}): {}", errno.desc());
    for &id in ids {
        if procfs::process_of(Tid(id)).is_none() {
            failures.push(failure(id, Errno::ESRCH));
        } else if procfs::is_guarded(Tid(id)) {
            failures.push(failure(id, Errno::EPERM));
        } else {
            found.push(id);
        }
    }
    match failures.split_last() {
        Some((last, others)) if found.is_empty() && args.command.is_empty() => {
            others.iter().for_each(note);
            bail!("{last}");
        }
        _ => failures.iter().for_each(note),
    }
    if !found.is_empty() {
        if args.no_inherit { &mut args.tids } else { &mut args.pids }.push(Ids(found));
    }
    Ok(())
}
