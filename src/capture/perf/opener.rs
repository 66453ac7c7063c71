//! Opens one owner's events on every CPU.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;

use super::definitions::Definitions;
use super::event::{Event, Owner};
use super::ring::Ring;
use super::wire::Layout;
use super::{Events, attr};
use crate::capture::bpf::{Hook, Tracer};
use crate::capture::{Request, refusals};
use crate::error::{Explained, Failure, explain};
use crate::model::{Pid, Tid};
use crate::probe::{Feed, PerfSource};

pub struct Opener<'a> {
    pub request: &'a Request<'a>,
    /// For each source.
    pub samplers: &'a [perf_event_attr],
    pub hooks: &'a [(&'a Hook, perf_event_attr)],
    pub tracer: Option<&'a Tracer>,
}

impl Opener<'_> {
    fn is_verbose(&self) -> bool {
        self.request.verbosity > 1
    }

    pub fn open_on_thread(&self, events: &mut Events, pid: Pid, tid: Tid) -> Result<()> {
        self.guard(events, pid, tid);
        match self.open(events, Owner::Thread(tid)) {
            Err(error) if error.downcast_ref() == Some(&Errno::ESRCH) => Ok(()),
            result => result,
        }
    }

    fn guard(&self, events: &mut Events, pid: Pid, tid: Tid) {
        let own = self.hooks.iter().filter(|(hook, _)| !hook.is_in_kernel()).map(|(_, attr)| attr);
        let sources = self.request.plan.sources.iter().zip(self.samplers);
        let lasting = sources.filter(|(source, _)| source.is_probe()).map(|(_, attr)| attr);
        let uprobes: Vec<_> = own.chain(lasting).map(attr::pin).collect();
        if !self.request.inherit || uprobes.is_empty() {
            return;
        }
        let guard = &mut events.guard;
        if guard.pin_attrs.is_empty() {
            let attr = attr::swap_stopper(self.request);
            match Event::open(&attr, Owner::Thread(tid), None, self.is_verbose()) {
                Ok(event) => guard.swap_stoppers.push(event),
                Err(Errno::ESRCH) => {}
                Err(_) => guard.pin_attrs = uprobes,
            }
        }
        if !guard.pins.contains_key(&pid) {
            guard.pin(pid);
        }
    }

    pub fn open(&self, events: &mut Events, owner: Owner) -> Result<()> {
        let open = |attr: &perf_event_attr, owner, ring: &Ring| {
            let event = Event::open(attr, owner, Some(ring.cpu), self.is_verbose())?;
            event.write_to(ring.owner()).map(|()| event)
        };
        let watcher = attr::watcher(self.request);
        let watchers = events.context_rings.iter().map(|ring| open(&watcher, owner, ring));
        let watchers = watchers.collect::<nix::Result<Vec<_>>>().map_err(|errno| match errno {
            Errno::ESRCH => errno.into(),
            _ => anyhow!("cannot watch the target's mappings: {}", explain(errno)),
        })?;
        events.watchers.extend(watchers);
        self.open_hooks(events, owner)?;
        let group = self.request.scope.cgroup();
        let sampled = group.map_or(owner, |group| Owner::Cgroup(group.handle.as_raw_fd()));
        if !self.samplers.is_empty() {
            events.sampled_group = group.map(|group| (group.folder.clone(), group.id));
        }
        let is_traced =
            |ring: &&Ring| self.request.cpus.is_none_or(|cpus| cpus.contains(&ring.cpu));
        for (index, (source, attr)) in
            self.request.plan.sources.iter().zip(self.samplers).enumerate()
        {
            for ring in events.sample_rings.iter().filter(is_traced) {
                let event =
                    open(attr, sampled, ring).map_err(|errno| self.refusal(errno, source))?;
                if let Some(filter) = &source.filter
                    && event.set_filter(filter).is_err()
                {
                    return Err(Failure::usage(format!(
                        "the kernel cannot apply the filter {filter}; check each field's type"
                    )));
                }
                if let Some(program) = self.tracer.and_then(|tracer| tracer.sample_program.as_ref())
                    && source.is_counter_with_stack()
                {
                    // If this fails, the first stack that lacks its frames earns a warning.
                    let _ = event.run_at_overflow(program);
                }
                events.layouts.insert(event.id()?, Layout::new(index, attr));
                events.samplers.push(event);
            }
        }
        Ok(())
    }

    /// A program that is attached to one of a probe's events runs at all of its hits. That event
    /// must be one that nobody inherits, or the first child's exit would detach the program.
    fn open_hooks(&self, events: &mut Events, owner: Owner) -> Result<()> {
        let Some(tracer) = self.tracer else { return Ok(()) };
        for (index, (hook, attr)) in self.hooks.iter().enumerate() {
            // A kprobe is in place for all threads, whoever asks for it.
            let owner = if hook.is_in_kernel() { Owner::All } else { owner };
            let open = |attr: &perf_event_attr| {
                open_probe(attr, owner, self.is_verbose()).map_err(|error| match error {
                    _ if refusals::is_refusal(&error) => Refusal { hook: index, owner }.into(),
                    other => other,
                })
            };
            if events.links.len() == index {
                let holder = open(&attr::pin(attr))?;
                events.links.push((attr.config, tracer.attach_to(hook, holder.as_fd())?));
            }
            if let Owner::Thread(_) = owner {
                events.hooks.push(open(attr)?);
            }
        }
        Ok(())
    }

    fn refusal(&self, errno: Errno, source: &PerfSource) -> anyhow::Error {
        let name = &self.request.plan.events[source.event].name;
        match (errno, &source.feed) {
            (Errno::ESRCH, _) => errno.into(),
            (Errno::ENOENT | Errno::EOPNOTSUPP | Errno::ENODEV, Feed::Counter(_)) => anyhow!(
                "cannot trace {name}: this machine has no such counter, as is usual in a virtual one; cpu-clock always works"
            ),
            (Errno::EINVAL, Feed::Counter(_)) => {
                anyhow!("cannot trace {name}: the kernel refuses that rate")
            }
            _ => anyhow!("cannot trace {name}: {}", explain(errno)),
        }
    }
}

fn open_probe(attr: &perf_event_attr, owner: Owner, is_verbose: bool) -> Result<Event> {
    let cpu = matches!(owner, Owner::All).then(super::own_cpu);
    Event::open(attr, owner, cpu, is_verbose).map_err(|errno| match errno {
        Errno::ESRCH => errno.into(),
        _ => anyhow!(Explained(errno)).context("cannot open a probe"),
    })
}

/// The kernel will put no breakpoint on one of a hook's places.
#[derive(Debug)]
pub struct Refusal {
    hook: usize,
    owner: Owner,
}

impl Refusal {
    /// Takes those places out of `hooks`. False if they cannot be told, or if no others are left.
    pub fn leave_out(&self, request: &Request<'_>, hooks: &mut Vec<Hook>) -> bool {
        let hook = &hooks[self.hook];
        let Some(file) = hook.file else { return false };
        let refused = refusals::find(&hook.places, &|some| {
            let mut definitions = Definitions::new()?;
            let id = definitions.add(&Hook { places: some.to_vec(), ..hook.clone() })?;
            open_probe(&attr::pin(&attr::hook(request, id)), self.owner, false).map(drop)
        });
        hooks[self.hook].places.retain(|place| !refused.contains(place));
        hooks.retain(|hook| !hook.places.is_empty());
        if refused.is_empty() || hooks.is_empty() {
            return false;
        }
        refusals::report(request.plan, file, refused.iter().map(|(_, offset)| *offset));
        true
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot open a probe: the kernel cannot put a breakpoint on its instruction")
    }
}

impl std::error::Error for Refusal {}
