//! From a configuration to a capture that runs. Whatever can fail beforehand does so before the
//! target runs.

use std::path::Path;

use anyhow::{Result, ensure};

use super::request::{self, Interest};
use super::subject::Subject;
use super::{Selection, Session, engine, patience, selection};
use crate::capture::{self, Capture, Prepared, PtraceOptions, Request};
use crate::config::Config;
use crate::decode::syscall::Invocation;
use crate::error::note;
use crate::model::{BlockedCall, CallEntry};
use crate::os::memory_keeper::MemoryKeeper;
use crate::os::procfs;
use crate::probe::Coverage;
use crate::target::Scope;

impl<'a> Session<'a> {
    /// The processes that read from `destination` are left out of a system-wide trace.
    pub fn start(config: &'a Config, destination: &Path) -> Result<Self> {
        let specs = selection::parse(config)?;
        if config.target.command.is_none() {
            procfs::make_own()?;
        }
        let chooses_running = config.target.attaches() || config.target.is_system_wide();
        ensure!(
            !chooses_running || procfs::is_own(),
            "/proc is missing, or is that of another pid namespace; leave out the command, or use `unshare --mount-proc`"
        );
        let mut subject = Subject::new(&config.target)?;
        let chosen = engine::choose(config, &specs.specs)?;
        let selection = patience::with_progress("finding the places to probe", || {
            Selection::resolve(config, specs, &subject.programs(&config.target), &chosen)
        })?;
        request::check_machine(config, &selection, chosen.engine)?;
        if config.remarks.verbosity > 1 {
            selection.describe_stacks().iter().for_each(note);
        }
        let interest = Interest::new(&selection, config.captured_wants());
        let moves_probed_code = prepare_command(config, &mut subject, &selection, interest);
        let privilege_warning = subject.privilege_warning(&config.target);
        let mut running = subject.launch(&config.target, destination)?;
        procfs::make_own()?;
        let reads_processes = selection.has_dwarf_stacks() && !config.events.native_only;
        let keeper = if reads_processes { MemoryKeeper::fork()? } else { None };
        if let (Some(keeper), Scope::System { excluded, .. }) = (&keeper, &mut running.scope) {
            excluded.push(keeper.pid);
        }
        let coverage = Coverage::new(&selection.probes, config.target.is_system_wide());

        let subjects = selection::subjects(config);
        let passes_filters = |entry: &CallEntry<'_>| subjects.passes(&Invocation::begun(*entry));
        let mut request = request::request(config, &selection, &running.scope, &chosen, &coverage);
        let also_launched =
            if config.target.traces_command_too { running.launched_pid() } else { None };
        request.ptrace =
            PtraceOptions { passes_filters: &passes_filters, also_launched, ..request.ptrace };
        request.moves_probed_code = moves_probed_code;
        let prepared = chosen.prepare(config, &request)?;
        let is_ptrace = matches!(prepared, Prepared::Ptrace);
        if !is_ptrace
            && interest > Interest::None
            && let Some(warning) = privilege_warning
        {
            note(warning);
        }
        let is_filtered = is_ptrace && uses_seccomp(config);
        let (clock, began) = (request.clock, request.clock.now());
        let (capture, blocked) = start_capture(&request, prepared, is_filtered)?;
        Ok(Self {
            config,
            selection,
            clock,
            began,
            capture,
            blocked,
            running,
            is_ptrace,
            is_filtered,
            coverage,
            interest,
            keeper,
        })
    }
}

/// Returns whether it is known to move code that has probes.
fn prepare_command(
    config: &Config,
    subject: &mut Subject,
    selection: &Selection,
    interest: Interest,
) -> bool {
    let (Some(command), Some(launch)) = (&mut subject.command, &config.target.command) else {
        return false;
    };
    command.writes_to_stderr =
        config.recording.as_ref().is_some_and(|it| it.path == Path::new("-"));
    if config.capture.seccomp && !config.target.attaches() {
        let (follows_code, has_probes) = (interest > Interest::None, !selection.probes.is_empty());
        command.seccomp_filter =
            Some(capture::seccomp_filter(selection.captured(), follows_code, has_probes));
    }
    selection.probes.will_be_moved(launch.words.iter().chain(command.environment()))
}

/// For the ptrace engine.
fn uses_seccomp(config: &Config) -> bool {
    if !config.capture.seccomp {
        return false;
    } else if config.target.attaches() {
        note("--seccomp-bpf is only for a command that rtrace launches, so every call stops");
        return false;
    }
    if !config.remarks.omits_side_effects
        && procfs::own_property("Seccomp").is_some_and(|mode| mode == "2")
    {
        note(
            "rtrace runs under a seccomp filter, and with --seccomp-bpf the calls which that denies are not shown",
        );
    }
    true
}

fn start_capture(
    request: &Request<'_>,
    prepared: Prepared,
    is_filtered: bool,
) -> Result<(Capture, Vec<BlockedCall>)> {
    // The ptrace engine forks, which must be done with no other thread.
    if matches!(prepared, Prepared::Ptrace) {
        return Capture::start(request, prepared, is_filtered);
    }
    let activity = format!("placing {} probes", request.plan.sites.len());
    patience::with_progress(&activity, || Capture::start(request, prepared, is_filtered))
}
