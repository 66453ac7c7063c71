//! What the engine is asked to capture: the union of what the observers want.

use anyhow::{Result, bail};

use super::prelude::Prelude;
use super::{Selection, engine};
use crate::capture::{CallNeeds, Engine, Needs, Request};
use crate::config::Config;
use crate::error::Failure;
use crate::fetch::Copying;
use crate::model::{Clock, Timestamp, Wants};
use crate::os::procfs;
use crate::probe::Coverage;
use crate::target::Scope;

/// How closely the target's code must be followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    None,
    /// Its mappings matter only to the probes in them.
    Probes,
    /// Its addresses are to be named.
    Names,
}

impl Interest {
    pub fn new(selection: &Selection, wants: Wants) -> Self {
        if wants.contains(Wants::RECORDS) || selection.needs_mappings() {
            Self::Names
        } else if selection.probes.is_empty() {
            Self::None
        } else {
            Self::Probes
        }
    }

    pub fn prelude(self, scope: &Scope, wants: Wants) -> Prelude {
        let is_running = !matches!(scope, Scope::Launched(_));
        let mappings = is_running && self == Self::Names;
        Prelude {
            names: mappings
                || wants.contains(Wants::RECORDS)
                || (is_running && wants.follows_calls()),
            mappings,
            // A command line may hold a password.
            lineage: wants.contains(Wants::LINEAGE)
                || (wants.contains(Wants::RECORDS) && !wants.contains(Wants::TRAFFIC)),
        }
    }
}

pub fn request<'a>(
    config: &'a Config,
    selection: &'a Selection,
    scope: &'a Scope,
    chosen: &engine::Chosen,
    coverage: &Coverage,
) -> Request<'a> {
    let (plan, wants, is_kernel) =
        (&selection.probes, config.captured_wants(), chosen.engine == Engine::Kernel);
    let is_stamped_by_bpf =
        !plan.sites.is_empty() || (!config.events.native_only && plan.has_sampled_frames());
    Request {
        scope,
        inherit: !config.target.ignores_new_children,
        cpus: config.target.cpus.as_deref(),
        clock: Clock::new(config.capture.clock(), is_kernel && is_stamped_by_bpf),
        calls: selection.captured(),
        needs: Needs { system_calls: selection.follows_threads, ..chosen.needs.of_plan(plan) },
        call_needs: call_needs(config, selection, wants),
        copying: copying(config),
        plan,
        copies_interpreters: !config.events.native_only,
        names_uring: !chosen.needs.io_uring && !config.remarks.omits_advice,
        // The kernel engine hears of forks with the mappings.
        needs_mappings: (wants.follows_calls() && is_kernel)
            || Interest::new(selection, wants) == Interest::Names
            || coverage.needs_mappings(),
        moves_probed_code: false,
        is_snapshot: config.capture.is_snapshot,
        ring_size: config.capture.ring_size,
        verbosity: config.remarks.verbosity,
        ptrace: engine::ptrace_options(config),
    }
}

fn has_subjects(config: &Config) -> bool {
    !config.filters.paths.is_empty() || config.events.qualifiers.descriptors.is_some()
}

pub fn copying(config: &Config) -> Copying {
    let wants = config.captured_wants();
    Copying {
        arguments: wants.contains(Wants::ARGUMENTS)
            || wants.follows_calls()
            || has_subjects(config),
        limit: config.decoding.limit,
        descriptors: !config.decoding.descriptors.is_empty()
            || wants.contains(Wants::DESCRIPTORS)
            || has_subjects(config),
        directory: !config.filters.paths.is_empty() && !config.filters.paths_are_literal,
        causes: wants.contains(Wants::CAUSES),
        programs: wants.contains(Wants::RECORDS),
        traffic: wants.contains(Wants::TRAFFIC),
        ..Copying::default()
    }
}

fn call_needs(config: &Config, selection: &Selection, wants: Wants) -> CallNeeds {
    // A call's depth is that of the probed calls around its entry.
    if wants.contains(Wants::ENTRIES) || wants.follows_calls() || !selection.probes.is_empty() {
        return CallNeeds::EntriesInOrder;
    }
    let needs_each_call = wants.contains(Wants::EACH_CALL)
        || has_subjects(config)
        || selection.calls.iter().any(|(.., config)| config.filter.is_some())
        || !selection.criteria(config, Timestamp(0)).passes_all_calls();
    if needs_each_call { CallNeeds::WholeCalls } else { CallNeeds::Tallies }
}

pub fn check_machine(config: &Config, selection: &Selection, engine: Engine) -> Result<()> {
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
        && (config.target.uid.is_some() || config.target.name.is_some())
    {
        bail!(
            "--uid and --comm cannot narrow down tracepoints, counters or lasting probes; use -p or -a for those"
        );
    }
    let online = if config.target.cpus.is_some() { procfs::cpus("online")? } else { Vec::new() };
    if let Some(cpu) = config.target.cpus.iter().flatten().find(|cpu| !online.contains(cpu)) {
        bail!("cannot trace on CPU {cpu}: no such CPU is online");
    }
    Ok(())
}
