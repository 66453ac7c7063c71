//! Loading the instances and the programs that a request needs.

use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

use super::bulk::{Attaching, Linker};
use super::instance::{Blueprint, Instance};
use super::layouts::{Settings, Status};
use super::loader::{self, Compiled, Kind};
use super::sites::SiteTable;
use super::unsent::{self, Unsent};
use super::{Tracer, errands, settings};
use crate::abi;
use crate::capture::transport::shared_memory::SharedMemory;
use crate::capture::{CallNeeds, Request};
use crate::error::note;
use crate::fetch::{CallPrograms, Limits};
use crate::os::procfs;
use crate::target::Scope;

const MOST_RINGS: usize = 32;
/// For the scratch space of all the hits that can be in progress at once.
const SCRATCH_BUDGET: u32 = 24 << 20;
const MOST_SCRATCHES: u32 = 1024;
/// Any other tracepoint's program has the name of its tracepoint.
const ON_TRAP: &str = "on_trap";
const ON_SUBMISSION: &str = "io_uring_submit";
/// The most operations that can be in progress at once.
const MOST_OPERATIONS: usize = 1 << 16;

struct Builder<'a> {
    request: &'a Request<'a>,
    compiled: Compiled,
    common: Settings,
    cpu_count: usize,
    instances: Vec<Instance>,
    /// Each program to load, with the index of its instance.
    programs: Vec<(usize, &'static str, Kind)>,
}

impl Tracer {
    /// `calls` are those of the request.
    pub fn load(request: &Request<'_>, calls: &CallPrograms, compiled: Compiled) -> Result<Self> {
        let needs = &request.needs;
        let mut builder = Builder {
            request,
            compiled,
            common: Settings::for_scope(request)?,
            cpu_count: procfs::cpus("present")?.len().max(1),
            instances: Vec::new(),
            programs: Vec::new(),
        };
        // The kernel runs a uprobe's program in all of a process's threads, and a kprobe's in all.
        let in_whole_processes = match request.scope {
            Scope::Listed { threads, .. } => request.inherit && threads.is_empty(),
            _ => request.inherit,
        };
        let is_system_wide = matches!(request.scope, Scope::System { .. });
        let check_threads = [needs.uprobes && !in_whole_processes, needs.kprobes]
            .map(|is_needed| is_needed && !is_system_wide);
        let keeps_programs = request.has_stacks();
        let follows_threads = needs.system_calls || check_threads.contains(&true) || keeps_programs;
        let mut unsent = None;
        if follows_threads {
            unsent = builder.add_threads(needs.system_calls, check_threads[1], calls)?;
        }
        let (mut hooks, mut _errands, mut bulk) = (Vec::new(), Vec::new(), Vec::new());
        let attaching = Attaching::choose(request, &builder.compiled.kernel);
        if let Some(threads) = builder.instances.first().filter(|_| keeps_programs) {
            let requests = threads.loader.map("unlinked_programs")?;
            _errands.push(errands::serve(requests, errands::keep_program)?);
        }
        for (is_in_kernel, is_needed) in [(false, needs.uprobes), (true, needs.kprobes)] {
            if is_needed {
                let table = SiteTable::new(request.plan, is_in_kernel, attaching)?;
                builder.add_probes(
                    &table,
                    is_in_kernel,
                    check_threads[usize::from(is_in_kernel)],
                )?;
                if let Some(instance) =
                    builder.instances.last().filter(|_| table.raises_semaphores())
                {
                    let requests = instance.loader.map("semaphore_requests")?;
                    _errands.push(errands::serve(requests, errands::raise_semaphore)?);
                }
                hooks.extend(table.hooks);
                bulk.extend(table.bulk);
            }
        }

        let submissions = needs.io_uring.then(|| builder.add_operations()).transpose()?;

        let (mut tracepoints, mut probe_programs) = (Vec::new(), [None, None]);
        let mut bulk_links = None;
        for (&(instance, name, kind), program) in
            builder.programs.iter().zip(builder.load_programs()?)
        {
            match kind {
                Kind::Uprobe => probe_programs[0] = Some(program),
                Kind::Uprobes => {
                    let loader = &builder.instances[instance].loader;
                    let linker = Linker::new(program, std::mem::take(&mut bulk), loader)?;
                    bulk_links = Some(linker.start(request.scope, loader)?);
                }
                Kind::Kprobe => probe_programs[1] = Some(program),
                _ if name == ON_TRAP => tracepoints.push(("signal_deliver", program)),
                _ if name == ON_SUBMISSION => {
                    tracepoints.push((submissions.unwrap_or(name), program))
                }
                _ => tracepoints.push((name.trim_end_matches("_by_fields"), program)),
            }
        }
        let first = builder.instances.first().context("there is nothing to load")?;
        first.fill_hash("listed", settings::listed(request).into_iter().map(|key| (key, 0_u8)))?;
        let status = SharedMemory::map(first.loader.map(".bss")?, 0, size_of::<Status>(), true)?;
        if let Some(pid) = request.scope.launched().filter(|_| follows_threads) {
            status.word(offset_of!(Status, launched_pid)).store(pid.0.into(), Ordering::Release);
        }
        Ok(Self {
            tracepoints,
            probe_programs,
            instances: builder.instances,
            status,
            unsent,
            hooks,
            links: Vec::new(),
            _errands,
            _bulk_links: bulk_links,
            names_uring: request.names_uring,
            reported_lost: 0,
        })
    }
}

impl Builder<'_> {
    /// `title` is None for an instance that sends nothing.
    fn add(
        &mut self,
        title: Option<&str>,
        mut blueprint: Blueprint<'_>,
        programs: &[(&'static str, Kind)],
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
        let names: Vec<_> =
            programs.iter().map(|(name, _)| *name).chain(["list_blocked"]).collect();
        self.instances.push(Instance::new(&blueprint, &names, &self.compiled, sibling)?);
        self.programs.extend(programs.iter().map(|&(name, kind)| (index, name, kind)));
        Ok(&self.instances[index])
    }

    fn add_threads(
        &mut self,
        reports: bool,
        keeps_ended: bool,
        calls: &CallPrograms,
    ) -> Result<Option<Unsent>> {
        let stacks = self.request.calls.iter().filter_map(|(.., config)| config.call_graph);
        let (mut stacks, mut code) = (stacks.peekable(), calls.code.clone());
        let cpus = procfs::cpus("possible")?.last().map_or(1, |last| last + 1);
        let holds_entries = reports && self.request.call_needs != CallNeeds::EntriesInOrder;
        let is_counted = holds_entries && self.request.call_needs == CallNeeds::Tallies;
        let mut settings = Settings {
            scratch_count: 2 * cpus,
            describes: 1,
            holds_entries: holds_entries.into(),
            tallies_per_cpu: if is_counted { unsent::tallies_per_cpu(cpus) } else { 0 },
            reports_threads: reports.into(),
            keeps_programs: self.request.has_stacks().into(),
            keeps_ended_threads: keeps_ended.into(),
            ..self.common
        };
        if self.request.copies_interpreters && stacks.peek().is_some() {
            settings = settings.with_interpreter(&mut code);
        }
        let tallies = (cpus * settings.tallies_per_cpu) as usize;
        let entries = &[("commands", calls.by_command.len()), ("tallies", tallies)];
        let blueprint = Blueprint::new(settings.with_room(calls.limits, stacks), &code, entries);

        // Threads are followed before their calls are, and an exit is heard before any entry is.
        let mut names = Vec::from_iter(keeps_ended.then_some("sched_process_free"));
        names.extend(["sched_process_exit", "sched_process_fork", "sched_process_exec"]);
        if reports {
            names.extend(["signal_generate", "signal_deliver", "sys_exit", "sys_enter"]);
        }
        let programs: Vec<_> = names.into_iter().map(|name| (name, Kind::Tracepoint)).collect();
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
            links_in_bulk: (!table.bulk.is_empty()).into(),
            raises_semaphores: table.raises_semaphores().into(),
            ..self.common
        };
        let limits = Limits::for_programs(sites.clone().map(|site| &site.program));
        let mut stacks = sites.filter_map(|site| site.call_graph).peekable();
        let mut code = table.code.clone();
        if self.request.copies_interpreters && stacks.peek().is_some() {
            settings = settings.with_interpreter(&mut code);
        }
        settings = settings.with_room(limits, stacks);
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
        let mut programs = vec![(name, kind)];
        programs.extend((!table.bulk.is_empty()).then_some(("on_uprobes", Kind::Uprobes)));
        programs.extend((!is_in_kernel).then_some((ON_TRAP, Kind::Tracepoint)));
        let instance =
            self.add(Some(title), Blueprint::new(settings, &code, entries), &programs)?;
        instance.fill_array("sites", &table.sites)?;
        instance.fill_hash("places", table.places.iter().copied())?;
        Ok(())
    }

    /// Returns the name of the tracepoint for submissions.
    fn add_operations(&mut self) -> Result<&'static str> {
        let (request, [submissions, on_completion]) =
            (self.request, loader::uring_hooks(&self.compiled.kernel)?);
        let mut programs = CallPrograms::of_operations(request.calls, request.copying);
        // An interrupt's completion can come within a submission, and that can be preempted.
        let (scratches_per_cpu, describes) = (4, 1);
        let scratch_count = scratches_per_cpu * self.cpu_count as u32;
        let mut settings = Settings { scratches_per_cpu, scratch_count, describes, ..self.common };
        let mut stacks =
            request.calls.operations().filter_map(|(_, config)| config.call_graph).peekable();
        if request.copies_interpreters && stacks.peek().is_some() {
            settings = settings.with_interpreter(&mut programs.code);
        }
        let entries = &[("commands", programs.by_command.len()), ("operations", MOST_OPERATIONS)];
        let blueprint =
            Blueprint::new(settings.with_room(programs.limits, stacks), &programs.code, entries);
        let names = [on_completion, "io_uring_req_failed", ON_SUBMISSION];
        let names = names.map(|name| (name, Kind::Tracepoint));
        let instance = self.add(Some("io_uring"), blueprint, &names)?;
        instance.fill_array("calls", &programs.by_number)?;
        instance.fill_array("operation_fields", &abi::uring::fields())?;
        instance.fill_hash("commands", programs.by_command)?;
        Ok(submissions)
    }

    /// Verifying them is most of rtrace's start, so threads share them. The last ones take longest.
    fn load_programs(&self) -> Result<Vec<OwnedFd>> {
        const MOST_THREADS: usize = 4;
        let (instances, programs, taken) = (&self.instances, &self.programs, AtomicUsize::new(0));
        let load_some = || -> Vec<_> {
            let next = || programs.len().checked_sub(taken.fetch_add(1, Ordering::Relaxed) + 1);
            let load = |index: usize| {
                let (instance, name, kind) = programs[index];
                (index, instances[instance].loader.program(name, kind))
            };
            std::iter::from_fn(next).map(load).collect()
        };
        let mut loaded = std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, load_some).ok();
            let helpers: Vec<_> = (1..self.cpu_count.min(MOST_THREADS)).filter_map(spawn).collect();
            let mut loaded = load_some();
            for helper in helpers {
                loaded.extend(helper.join().ok().context("cannot load the BPF programs")?);
            }
            anyhow::Ok(loaded)
        })?;
        loaded.sort_by_key(|(index, _)| *index);
        loaded.into_iter().map(|(_, program)| program).collect()
    }
}
