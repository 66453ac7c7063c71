//! Loading the instances and the programs that a request needs.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};

use super::bulk::{Attaching, BulkProbes};
use super::census::Census;
use super::instance::{Blueprint, Instance, MOST_THREADS};
use super::layouts::{Settings, Status};
use super::loader::{self, Compiled, Kind};
use super::mender::{self, Mender};
use super::sites::SiteTable;
use super::tracepoints::{Preempted, Tracepoint, Ways};
use super::unsent::{self, Unsent};
use super::verifiers::Verifiers;
use super::wanted::Wanted;
use super::{Tracer, errands, linker, origins, settings, switches};
use crate::abi;
use crate::capture::transport::shared_memory::SharedMemory;
use crate::capture::{CallNeeds, Request};
use crate::error::note;
use crate::fetch::{CallPrograms, Code, Limits, StackCopying};
use crate::os::procfs;
use crate::probe::PerfSource;
use crate::target::Scope;

const MOST_RINGS: usize = 32;
/// For the scratch space of all the hits that can be in progress at once.
const SCRATCH_BUDGET: u32 = 24 << 20;
const MOST_SCRATCHES: u32 = 1024;
/// The most operations that can be in progress at once.
const MOST_OPERATIONS: usize = 1 << 16;
const MOST_NAMESAKES: usize = MOST_OPERATIONS;
const MOST_MARKS: usize = 1 << 12;

struct Builder<'a> {
    request: &'a Request<'a>,
    compiled: Compiled,
    common: Settings,
    cpu_count: usize,
    /// One more than the greatest number that a CPU can have.
    possible_cpus: u32,
    instances: Vec<Instance>,
    programs: Vec<Wanted>,
    verifiers: Verifiers,
    ways: Ways,
    /// The kernel functions whose returns are to be hooked.
    origins: Option<Vec<u64>>,
}

impl Tracer {
    /// `calls` are those of the request.
    pub fn load(request: &Request<'_>, calls: &CallPrograms, compiled: Compiled) -> Result<Self> {
        let (needs, plan) = (&request.needs, request.plan);
        let attaching = Attaching::choose(request, &compiled.kernel);
        let table = |is_needed: bool, is_in_kernel| {
            is_needed.then(|| SiteTable::new(plan, is_in_kernel, attaching)).transpose()
        };
        let (mut uprobes, kprobes) = (table(needs.uprobes, false)?, table(needs.kprobes, true)?);
        let probed = mender::probed_files(plan, uprobes.as_ref());
        let mut builder = Builder::new(request, compiled, attaching)?;

        // The kernel runs a uprobe's program in all of a process's threads, and a kprobe's in all.
        let in_whole_processes = match request.scope {
            Scope::Listed { threads, .. } => request.inherit && threads.is_empty(),
            _ => request.inherit,
        };
        let is_system_wide = matches!(request.scope, Scope::System { .. });
        let checks_kprobes = needs.kprobes && !is_system_wide;
        let sampled =
            if request.copies_interpreters { plan.tracepoints_with_frames() } else { Vec::new() };
        let follows_threads = !sampled.is_empty()
            || needs.system_calls
            || !probed.is_empty()
            || checks_kprobes
            || builder.common.cgroup != 0
            || request.has_stacks();
        let mut unsent = None;
        if follows_threads {
            unsent = builder.add_threads(checks_kprobes, probed.len(), calls)?;
        }
        let mut uprobe_instance = None;
        if let Some(table) = &uprobes {
            uprobe_instance = Some(builder.instances.len());
            builder.add_probes(table, false, !in_whole_processes && !is_system_wide)?;
        }
        if let Some(table) = &kprobes {
            builder.add_probes(table, true, checks_kprobes)?;
        }
        if request.calls.switches.is_some() {
            builder.add_switches()?;
        }
        if needs.io_uring {
            builder.add_operations()?;
        }
        if request.copies_sampled_frames() {
            builder.add_samples(&sampled)?;
        }
        let (mut sample_program, mut origins) = (None, None);

        let (mut tracepoints, mut probe_programs, mut bulk) = (Vec::new(), [None, None], None);
        for (wanted, program) in builder.programs.iter().zip(builder.verifiers.finish()?) {
            match (wanted.kind, &mut uprobes) {
                (Kind::Uprobe, _) => probe_programs[0] = Some(program),
                (Kind::Kprobe, _) => probe_programs[1] = Some(program),
                (Kind::KernelReturns, _) => origins = builder.origins.take().zip(Some(program)),
                (Kind::Sample, _) => sample_program = Some(program),
                (Kind::Uprobes, Some(table)) => {
                    bulk = Some(BulkProbes { program, files: std::mem::take(&mut table.bulk) })
                }
                _ => tracepoints.extend(wanted.tracepoint.map(|found| (found, program))),
            }
        }
        let first = builder.instances.first().context("there is nothing to load")?;
        first.fill_hash("listed", settings::listed(request).into_iter().map(|key| (key, 0_u8)))?;
        let status = SharedMemory::map(first.loader.map(".bss")?, size_of::<Status>())?;
        if let Some(pid) = request.scope.launched()
            && follows_threads
        {
            status.word(offset_of!(Status, launched_pid)).store(pid.0.into(), Ordering::Release);
        }

        let mut errands = Vec::new();
        if request.has_stacks() {
            errands.push(errands::serve(
                first.loader.map("unlinked_programs")?,
                errands::keep_program,
            )?);
        }
        if request.copying.causes {
            let requests = first.loader.map("namespace_requests")?;
            errands.push(errands::serve(requests, errands::keep_mounts)?);
        }
        let has_probed_files = !probed.is_empty();
        let mender = Arc::new(Mender::new(probed));
        if has_probed_files {
            errands.push(mender.clone().serve(
                first,
                builder.common.mender_cpus,
                builder.possible_cpus,
            )?);
        }
        let mut link_requests = None;
        if let Some((table, index)) = uprobes.as_ref().zip(uprobe_instance) {
            let loader = &builder.instances[index].loader;
            if table.raises_semaphores() {
                errands.push(errands::serve(
                    loader.map("semaphore_requests")?,
                    errands::raise_semaphore,
                )?);
            }
            if attaching == Attaching::ToEachProcess {
                link_requests = Some(linker::Requests::new(loader)?);
            }
        }
        Ok(Self {
            tracepoints,
            probe_programs,
            sample_program,
            origins,
            instances: builder.instances,
            status,
            unsent,
            hooks: uprobes.into_iter().chain(kprobes).flat_map(|table| table.hooks).collect(),
            links: Vec::new(),
            slow_links: Vec::new(),
            census: Census::default(),
            _errands: errands,
            mender,
            bulk: bulk.map(|probes| (probes, link_requests)),
            linker: None,
            names_uring: request.names_uring,
            reported_lost: 0,
        })
    }
}

impl<'a> Builder<'a> {
    fn new(request: &'a Request<'a>, compiled: Compiled, attaching: Attaching) -> Result<Self> {
        let ways = Ways::new(&compiled.kernel);
        let common = Settings {
            may_be_skipped: (ways.preempted != Preempted::None).into(),
            links_each_process: (attaching == Attaching::ToEachProcess).into(),
            mender_cpus: Mender::cpus()?,
            ..Settings::for_scope(request)?
        };
        let cpu_count = procfs::cpus("present")?.len().max(1);
        let origins = request.copying.causes.then(|| origins::choose(&compiled.kernel)).flatten();
        Ok(Self {
            request,
            origins,
            compiled,
            common,
            cpu_count,
            verifiers: Verifiers::start(cpu_count),
            possible_cpus: procfs::cpus("possible")?.last().map_or(1, |last| last + 1),
            instances: Vec::new(),
            programs: Vec::new(),
            ways,
        })
    }

    /// `title` is None for an instance that sends next to nothing.
    fn add(
        &mut self,
        title: Option<&str>,
        mut blueprint: Blueprint<'_>,
        programs: &[Wanted],
    ) -> Result<&Instance> {
        if let Some(title) = title {
            let (settings, count) = (&blueprint.settings, self.cpu_count.min(MOST_RINGS));
            let is_large = settings.stack_room > 0 || settings.most_slot_bytes > 256 << 10;
            let largest = (2 * settings.scratch_size() as usize).next_power_of_two();
            let wanted = largest.max(if is_large { 8 << 20 } else { 2 << 20 });
            let size = self.request.ring_size(wanted, count);
            (blueprint.ring_count, blueprint.ring_size) = (count, size);
            blueprint.cpus_per_ring = self.cpu_count.div_ceil(count);
            if self.request.verbosity > 0 {
                note(format_args!("{title}: {count} BPF rings of {size} bytes"));
            }
        }
        let listed = [("listed", settings::listed(self.request).len())];
        let entries = [blueprint.entries, &listed].concat();
        let blueprint = Blueprint { entries: &entries, ..blueprint };
        let (index, sibling) = (self.instances.len(), self.instances.first());
        let names = programs.iter().map(|wanted| wanted.name);
        let names: Vec<_> = names.chain(["list_blocked", "list_live"]).collect();
        self.instances.push(Instance::new(&blueprint, &names, &self.compiled, sibling)?);
        // The last ones take longest.
        for (place, Wanted { name, kind, .. }) in programs.iter().enumerate().rev() {
            let loader = &self.instances[index].loader;
            self.verifiers.add(self.programs.len() + place, loader, name, *kind);
        }
        self.programs.extend(programs);
        Ok(&self.instances[index])
    }

    fn add_threads(
        &mut self,
        keeps_ended: bool,
        probed_files: usize,
        calls: &CallPrograms,
    ) -> Result<Option<Unsent>> {
        let reports = self.request.needs.system_calls;
        let of_signals = self.request.calls.signal_stack();
        let stacks = self.request.calls.call_graphs();
        let (signal_stack_copying, signal_stack_size) = StackCopying::of(of_signals);
        let mut code = calls.code.clone();
        let cpus = self.possible_cpus;
        let holds_entries = reports && self.request.call_needs != CallNeeds::EntriesInOrder;
        let is_counted = holds_entries && self.request.call_needs == CallNeeds::Tallies;
        let signal_programs = if self.ways.needs_stand_ins() { 2 } else { 1 };
        let signal_scratches = if of_signals.is_some() { signal_programs.into() } else { 0 };
        let mut settings = Settings {
            scratch_count: (2 + signal_scratches) * cpus,
            signal_programs,
            signal_stack_copying,
            signal_stack_size,
            describes: 1,
            holds_entries: holds_entries.into(),
            tallies_per_cpu: if is_counted { unsent::tallies_per_cpu(cpus) } else { 0 },
            reports_threads: reports.into(),
            seeks_causes: self.request.copying.causes.into(),
            notes_programs: self.request.copying.programs.into(),
            own_mount_namespace: procfs::namespace("self", "mnt").unwrap_or(0),
            keeps_programs: self.request.has_stacks().into(),
            mends_mappings: (probed_files > 0).into(),
            keeps_ended_threads: keeps_ended.into(),
            ..self.common
        };
        if self.origins.is_some() {
            (settings.finds_origins, settings.scheduler) =
                (1, switches::facts(&self.compiled.kernel));
        }
        settings = settings.with_stacks(self.request, &mut code, calls.limits, stacks);
        let tallies = (cpus * settings.tallies_per_cpu) as usize;
        let entries = &[
            ("commands", calls.by_command.len()),
            ("tallies", tallies),
            ("probed_files", probed_files),
            ("mended", cpus as usize),
        ];
        let mut blueprint = Blueprint::new(settings, &code, entries);
        // Without calls, it sends only a record for each library that is loaded.
        blueprint.ring_size = errands::ring_size();

        // Threads are followed before their calls are, and an exit is heard before any entry is.
        let mut tracepoints =
            Vec::from_iter(keeps_ended.then(|| Tracepoint::raw("sched_process_free")));
        tracepoints.extend([
            self.ways.exact("sched", "sched_process_exit"),
            Tracepoint::raw("sched_wakeup_new"),
            self.ways.exact("sched", "sched_process_exec"),
        ]);
        if settings.cgroup != 0 {
            tracepoints.push(Tracepoint::raw("cgroup_mkdir"));
        }
        // A tracepoint on system calls slows them all, and switches alone need none.
        let selected = self.request.calls;
        let has_calls =
            reports && (selected.switches.is_none() || selected.iter().next().is_some());
        let mut programs: Vec<_> = tracepoints.into_iter().map(Wanted::named_after).collect();
        if reports {
            programs.extend(Wanted::for_signals(self.ways.needs_stand_ins()));
        }
        let of_calls = |name| Wanted::named_after(self.ways.exact("raw_syscalls", name));
        if has_calls {
            programs.extend(["sys_exit", "sys_enter"].map(of_calls));
        } else if probed_files > 0 {
            programs.push(of_calls("sys_exit"));
        }
        if self.origins.is_some() {
            programs.push(Wanted::for_probes("on_kernel_return", Kind::KernelReturns));
        }
        let instance = self.add(reports.then_some("system calls"), blueprint, &programs)?;
        instance.fill_array("calls", &calls.by_number)?;
        instance
            .fill_hash("commands", calls.by_command.iter().map(|(key, found)| (*key, *found)))?;
        let unsent = holds_entries.then(|| Unsent::map(&instance.loader, tallies)).transpose()?;
        Ok(unsent)
    }

    fn add_probes(
        &mut self,
        table: &SiteTable,
        is_in_kernel: bool,
        checks_threads: bool,
    ) -> Result<()> {
        let sites = self.request.plan.sites.iter();
        let sites = sites.filter(|site| site.location.is_in_kernel() == is_in_kernel);
        let mut settings = Settings {
            may_sleep: (!is_in_kernel).into(),
            is_in_kernel: is_in_kernel.into(),
            checks_threads: checks_threads.into(),
            raises_semaphores: table.raises_semaphores().into(),
            has_allocations: sites.clone().any(|site| site.allocation.is_some()).into(),
            ..self.common
        };
        let limits = Limits::for_programs(sites.clone().map(|site| &site.program));
        let stacks = sites.filter_map(|site| site.call_graph);
        let mut code = table.code.clone();
        settings = settings.with_stacks(self.request, &mut code, limits, stacks);
        // A kprobe cannot be preempted, but an interrupt's can fire within it.
        let affordable = (SCRATCH_BUDGET / settings.scratch_size()).min(MOST_SCRATCHES);
        let cpu_count = self.cpu_count as u32;
        settings.scratches_per_cpu = if is_in_kernel { 2 } else { (affordable / cpu_count).max(2) };
        settings.scratch_count = settings.scratches_per_cpu * cpu_count;

        let (title, name, kind) = if is_in_kernel {
            ("kernel probes", "on_kprobe", Kind::Kprobe)
        } else {
            loader::check_uprobe_fields(&self.compiled.kernel)?;
            ("probes", "on_uprobe", Kind::Uprobe)
        };
        let entries = &[("sites", table.sites.len()), ("places", table.places.len())];
        let mut programs = vec![Wanted::for_probes(name, kind)];
        if !table.bulk.is_empty() {
            programs.push(Wanted::for_probes("on_uprobes", Kind::Uprobes));
        }
        if !is_in_kernel {
            programs.push(Wanted::at("on_trap", Tracepoint::raw("signal_deliver")));
        }
        let instance =
            self.add(Some(title), Blueprint::new(settings, &code, entries), &programs)?;
        instance.fill_array("sites", &table.sites)?;
        instance.fill_hash("places", table.places.iter().copied())?;
        Ok(())
    }

    fn add_switches(&mut self) -> Result<()> {
        let (request, mut code) = (self.request, Code::default());
        let graph = request.calls.switch_stack();
        let (signal_stack_copying, signal_stack_size) = StackCopying::of(graph);
        let settings = Settings {
            scratch_count: 2 * self.possible_cpus,
            signal_stack_copying,
            signal_stack_size,
            describes: 1,
            scheduler: switches::facts(&self.compiled.kernel),
            ..self.common
        };
        // One descriptor's path fits beside the switch itself.
        let limits = Limits::new(2 * settings::PIECE, settings::PIECE, 0);
        let settings = settings.with_stacks(request, &mut code, limits, graph.into_iter());
        let awaited = switches::awaited();
        let entries =
            &[("turns", MOST_THREADS as usize), ("awaited", awaited.len()), ("stack_budgets", 1)];
        let back_in_thread =
            match self.compiled.kernel.function_id(switches::SIGN_OF_EXIT_TRACEPOINT) {
                Some(_) => Tracepoint::raw("sched_exit_tp"),
                None => self.ways.exact("raw_syscalls", "sys_exit"),
            };
        // The scheduler cannot be preempted, so no kernel skips its programs.
        let mut wanted = vec![Wanted::at("after_sleep", back_in_thread)];
        wanted.push(Wanted::at("follow_outsider", Tracepoint::raw("sched_wakeup_new")));
        wanted
            .extend(["sched_waking", "sched_switch"].map(Tracepoint::raw).map(Wanted::named_after));
        let instance =
            self.add(Some("switches"), Blueprint::new(settings, &code, entries), &wanted)?;
        instance.fill_array("awaited", &awaited)
    }

    fn add_samples(&mut self, tracepoints: &[u64]) -> Result<()> {
        let mut code = Code::default();
        let settings = Settings { scratch_count: self.possible_cpus, ..self.common };
        let settings =
            settings.with_interpreters(&mut code).with_room(Limits::default(), std::iter::empty());
        let mut programs = Vec::from_iter(
            tracepoints.iter().map(|&id| Wanted::at("on_tracepoint", Tracepoint::of_event(id))),
        );
        if self.request.plan.sources.iter().any(PerfSource::is_counter_with_stack) {
            programs.push(Wanted::for_probes("on_sample", Kind::Sample));
        }
        self.add(Some("sampled frames"), Blueprint::new(settings, &code, &[]), &programs).map(drop)
    }

    fn add_operations(&mut self) -> Result<()> {
        let (request, [submissions, on_completion]) =
            (self.request, loader::uring_hooks(&self.compiled.kernel)?);
        let mut programs = CallPrograms::of_operations(request.calls, request.copying);
        // An interrupt's completion can come within a submission, and that can be preempted.
        let (scratches_per_cpu, describes) = (4, 1);
        let scratch_count = scratches_per_cpu * self.cpu_count as u32;
        let mut settings = Settings { scratches_per_cpu, scratch_count, describes, ..self.common };
        let stacks = request.calls.operations.values().filter_map(|config| config.call_graph);
        settings = settings.with_stacks(request, &mut programs.code, programs.limits, stacks);
        // Until then, a request's completion could overflow outside of any batch or worker.
        settings.names_all_operations = (procfs::kernel_version() < (6, 10)).into();
        let entries = &[
            ("commands", programs.by_command.len()),
            ("operations", MOST_OPERATIONS),
            ("namesakes", MOST_NAMESAKES),
            ("marks", MOST_MARKS),
        ];
        let blueprint = Blueprint::new(settings, &programs.code, entries);
        let program = |tracepoint, if_raw, if_event| {
            let tracepoint = self.ways.exact("io_uring", tracepoint);
            Wanted::at(if tracepoint.is_event() { if_event } else { if_raw }, tracepoint)
        };
        let wanted = [
            program("io_uring_complete", on_completion, "io_uring_complete_event"),
            program("io_uring_cqe_overflow", "io_uring_overflow", "io_uring_overflow_event"),
            Wanted::at("io_uring_poll_arm", Tracepoint::raw("io_uring_poll_arm")),
            program("io_uring_req_failed", "io_uring_req_failed", "io_uring_req_failed_event"),
            program(submissions, "io_uring_submit", "io_uring_submit_event"),
        ];
        let instance = self.add(Some("io_uring"), blueprint, &wanted)?;
        instance.fill_array("calls", &programs.by_number)?;
        instance.fill_array("operation_fields", &abi::uring::fields())?;
        instance.fill_hash("commands", programs.by_command)
    }
}
