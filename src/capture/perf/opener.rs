//! Opens one owner's events on every CPU.

use std::collections::hash_map::Entry;
use std::os::fd::AsFd;

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;

use super::event::{Event, Owner};
use super::ring::Ring;
use super::wire::Layout;
use super::{Events, attr};
use crate::capture::Request;
use crate::capture::bpf::Tracer;
use crate::error::{Failure, explain};
use crate::model::{Pid, Tid};
use crate::probe::{Feed, Source};

pub struct Opener<'a> {
    pub request: &'a Request<'a>,
    pub online: &'a [u32],
    /// For each source.
    pub attrs: &'a [(perf_event_attr, Layout)],
    pub tracer: Option<&'a Tracer>,
}

impl Opener<'_> {
    pub fn open_on_thread(&self, events: &mut Events, pid: Pid, tid: Tid) -> Result<()> {
        let owner = Owner::Thread(tid);
        if self.request.inherit && self.request.plan.has_uprobes() {
            if events.guard.pin_attrs.is_empty() {
                match Event::open(
                    &attr::swap_stopper(self.request),
                    owner,
                    None,
                    self.request.verbosity > 1,
                ) {
                    Ok(event) => events.guard.swap_stoppers.push(event),
                    Err(Errno::ESRCH) => {}
                    Err(_) => {
                        events.guard.pin_attrs =
                            self.attrs.iter().map(|(attr, _)| attr::pin(attr)).collect()
                    }
                }
            }
            if !events.guard.pins.contains_key(&pid) {
                events.guard.pin(pid);
            }
        }
        match self.open(events, owner) {
            Err(error) if error.downcast_ref() == Some(&Errno::ESRCH) => Ok(()),
            result => result,
        }
    }

    pub fn open(&self, events: &mut Events, owner: Owner) -> Result<()> {
        let verbose = self.request.verbosity > 1;
        let open = |attr: &perf_event_attr, cpu, ring: &Ring| {
            let event = Event::open(attr, owner, Some(cpu), verbose)?;
            event.write_to(ring.owner()).map(|()| event)
        };
        let watcher = attr::watcher(self.request);
        let watchers = self
            .online
            .iter()
            .zip(&events.context_rings)
            .map(|(&cpu, ring)| open(&watcher, cpu, ring));
        let watchers: Vec<_> =
            watchers.collect::<nix::Result<_>>().map_err(|errno| self.refusal(errno, None))?;
        events.watchers.extend(watchers);
        for (index, (source, (attr, layout))) in
            self.request.plan.sources.iter().zip(self.attrs).enumerate()
        {
            let rings = self.online.iter().zip(&events.sample_rings);
            for (&cpu, ring) in
                rings.filter(|(cpu, _)| self.request.cpus.is_none_or(|cpus| cpus.contains(cpu)))
            {
                let event =
                    open(attr, cpu, ring).map_err(|errno| self.refusal(errno, Some(source)))?;
                let declined =
                    source.filter.as_ref().filter(|filter| event.set_filter(filter).is_err());
                // Our own probes' filters are checked again later, so the kernel may decline them.
                if let Some(filter) = declined
                    && !matches!(source.feed, Feed::Sites(_))
                {
                    return Err(Failure::usage(format!(
                        "the kernel cannot apply the filter {filter}; check each field's type"
                    )));
                }
                // A program attached to one of a probe's events runs for all of them.
                if let (Some(tracer), Entry::Vacant(links)) =
                    (self.tracer, events.links.entry(index))
                {
                    links.insert(tracer.assist(event.as_fd(), index, self.request)?);
                }
                events.layouts.insert(event.id()?, layout.clone());
                events.samplers.push(event);
            }
        }
        Ok(())
    }

    fn refusal(&self, errno: Errno, source: Option<&Source>) -> anyhow::Error {
        let name = |event: &usize| &self.request.plan.events[*event].name;
        match (errno, source.map(|source| &source.feed)) {
            (Errno::ESRCH, _) => errno.into(),
            (_, None) => anyhow!("cannot watch the target's mappings: {}", explain(errno)),
            (
                Errno::ENOENT | Errno::EOPNOTSUPP | Errno::ENODEV,
                Some(Feed::Counter { event, .. }),
            ) => {
                anyhow!(
                    "cannot trace {}: this machine has no such counter, as is usual in a virtual one; cpu-clock always works",
                    name(event)
                )
            }
            (Errno::EINVAL, Some(Feed::Counter { event, .. })) => {
                anyhow!("cannot trace {}: the kernel refuses that rate", name(event))
            }
            (_, Some(Feed::Counter { event, .. } | Feed::Defined { event, .. })) => {
                anyhow!("cannot trace {}: {}", name(event), explain(errno))
            }
            // The kernel's own ENOTSUPP has no name outside it.
            (Errno::UnknownErrno | Errno::EOPNOTSUPP | Errno::ENOEXEC, _) => anyhow!(
                "cannot open a probe: the kernel cannot put a breakpoint on its instruction"
            ),
            _ => anyhow!("cannot open a probe: {}", explain(errno)),
        }
    }
}
