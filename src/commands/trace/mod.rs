//! The main command. Whatever can fail beforehand does so before the target runs.

mod destination;
mod selection;
mod subject;

use anyhow::{Context, Result, bail};

use destination::Destination;
use selection::Selection;
use subject::Subject;

use crate::capture::{Capture, Copying, Request};
use crate::cli::TraceArgs;
use crate::error::{Failure, note};
use crate::model::{Clock, Timestamp};
use crate::output::{self, Output};
use crate::syscall::{self, Detail};
use crate::target::{End, Inherited, Order, Supervisor, Suspended, Watched, Witness, procfs};
use crate::timeline::{self, Filter, Timeline};

pub fn run(args: &TraceArgs) -> Result<End> {
    args.check()?;
    let specs = selection::parse(args)?;
    let subject = Subject::new(args)?;
    let selection = Selection::resolve(args, specs, &subject.programs())?;
    check_machine(args, &selection)?;
    let destination = Destination::new(args.output.as_deref());

    let inherited = Inherited::take_over()?;
    let launch = |command| anyhow::Ok((Witness::fork()?, Suspended::fork(command, &inherited)?));
    let launched = subject.command.as_ref().map(launch).transpose()?;
    let (attached, scope) = subject.into_scope(args, launched.as_ref(), &destination);

    let clock = Clock::new(args.clock);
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
        ring_size: args.ring_size,
        verbosity: args.verbosity,
    };
    let (mut capture, blocked) = Capture::start(&request)?;
    let mut output = open_output(args, &destination, clock)?;
    let settings = timeline::Settings {
        calls: &selection.calls,
        probes: &selection.probes,
        signals: selection.signals,
        decoding: syscall::Options {
            limit: args.string_limit,
            descriptors: [Detail::Number, Detail::Path, Detail::Endpoint]
                [usize::from(args.describe.min(2))],
        },
        paths: &selection::paths(args),
        clock,
    };
    let timeline = Timeline::new(&settings, &scope, &blocked);
    let filter = Filter::new(selection.criteria(args, clock.now()));

    if args.quiet == 0 && !matches!(scope, crate::target::Scope::Launched(_)) {
        note(subject::describe(&scope));
    }
    let watched = match (launched, attached) {
        (Some((witness, child)), None) if !args.is_system_wide() => {
            Watched::Child(child.release()?, witness)
        }
        (Some((witness, child)), _) => Watched::Timer(child.release()?, witness),
        (None, Some(attached)) => Watched::Attached(attached),
        (None, None) => Watched::Nothing,
    };
    let remote = capture.remote();
    let supervisor = Supervisor::start(watched, &inherited, move |order| remote.order(order))?;

    let pumped = pump(&mut capture, timeline, filter, &mut output);
    let written = output
        .finish()
        .with_context(|| format!("cannot write the trace to {destination}, so tracing has ended"));
    capture.finish().iter().for_each(note);
    let outcome = pumped.and(written);
    match &outcome {
        Ok(totals) if totals.lost > 0 => note(format_args!(
            "lost {} events; ask for larger rings with -m, or trace less",
            totals.lost
        )),
        Ok(_) => {}
        Err(error) => note(format_args!("{error:#}")),
    }
    let end = supervisor.finish();
    Ok(if outcome.is_ok() { end } else { End::Status(1) })
}

/// Moves events from the capture to the output, until the capture ends or nothing more can be shown.
fn pump(
    capture: &mut Capture,
    mut timeline: Timeline<'_>,
    mut filter: Filter,
    output: &mut Output,
) -> Result<()> {
    loop {
        let mut emit = |event| filter.apply(event).iter().for_each(|event| output.push(event));
        match capture.advance(|record| timeline.push(record, &mut emit))? {
            Some(Timestamp(u64::MAX)) | None => {
                timeline.finish(&mut emit).iter().for_each(note);
                return Ok(());
            }
            Some(now) => timeline.advance(now, &mut emit),
        }
        output.flush();
        if output.has_failed() || filter.is_exhausted() {
            capture.remote().order(Order::Stop);
            return Ok(());
        }
    }
}

fn check_machine(args: &TraceArgs, selection: &Selection) -> Result<()> {
    if selection.follows_threads
        && ![libc::CLOCK_MONOTONIC, libc::CLOCK_BOOTTIME, libc::CLOCK_TAI].contains(&args.clock)
    {
        return Err(Failure::usage(
            "system calls can be timed only by monotonic, boottime or tai; for another clock add --no-syscalls",
        ));
    }
    let ready_made = selection
        .probes
        .sources
        .iter()
        .any(|source| !matches!(source.feed, crate::probe::Feed::Sites(_)));
    if ready_made && (args.uid.is_some() || args.cgroup.is_some()) {
        bail!(
            "--uid and --cgroup cannot narrow down tracepoints, counters or lasting probes; use -p or -a for those"
        );
    }
    let online = procfs::cpus("online")?;
    if let Some(cpu) = args.cpu.iter().flat_map(|cpus| &cpus.0).find(|cpu| !online.contains(cpu)) {
        bail!("cannot trace on CPU {cpu}: no such CPU is online");
    }
    Ok(())
}

fn open_output(args: &TraceArgs, destination: &Destination<'_>, clock: Clock) -> Result<Output> {
    let file = destination.open()?;
    let options = output::Options {
        format: args.format,
        colour: destination::wants_colour(args.colour, &file),
        hex: args.hex_mode(),
        time: args.time_style(),
        durations: args.durations,
        columns: args.fields.clone(),
        show_events: args.shows_events(),
        summary: args.summary(),
        clock,
    };
    Ok(Output::new(file, &options))
}
