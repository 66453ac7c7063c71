//! The engine that never stops the target.
//!
//! System calls come from BPF; probes and mappings come from perf events. Threads of their own drain
//! the rings into a backlog, and the caller's thread merges the batches by time.

use anyhow::Result;

use super::transport::batch::Origin;
use super::transport::{drain, lane, merge};
use super::{BlockedThread, Request, bpf, perf};
use crate::model::{Body, Pid, Record, Tid, Timestamp};
use crate::target::{Order, Progress, Scope};

pub struct Kernel {
    drain: drain::Drain,
    merger: merge::Merger,
    decoder: perf::Decoder,
}

impl Kernel {
    /// Also returns the attached threads that are asleep in a system call.
    pub fn start(request: &Request<'_>) -> Result<(Self, Vec<BlockedThread>)> {
        let assists_probes = request
            .plan
            .sources
            .iter()
            .any(|source| bpf::assistants(request, source).next().is_some());
        let mut tracer = (request.follow_threads || assists_probes)
            .then(|| bpf::Tracer::load(request))
            .transpose()?;
        let (mut events, decoder) = perf::Events::open(request, tracer.as_ref())?;
        let mut drain = drain::Drain::prepare(&mut events, tracer.as_mut())?;
        let mut blocked = Vec::new();
        if let Some(tracer) = tracer.as_mut().filter(|_| request.follow_threads) {
            tracer.attach()?;
            if matches!(request.scope, Scope::Listed { .. }) {
                blocked = tracer.blocked_threads()?;
            }
        }
        events.enable()?;
        drain.start(events, tracer, request.clock)?;
        Ok((Self { drain, merger: merge::Merger::default(), decoder }, blocked))
    }

    pub fn remote(&self) -> impl Fn(Order) -> Progress + Send + use<> {
        let remote = self.drain.remote();
        move |order| remote.order(order)
    }

    pub fn advance(&mut self, mut each: impl FnMut(&Record<'_>)) -> Result<Timestamp> {
        let backlog = self.drain.backlog();
        let batches = lane::urgently(|| backlog.pop_settled())?;
        if batches.is_empty() {
            return Ok(Timestamp(u64::MAX));
        }
        let settled = self.merger.merge(&batches, |time, origin, payload| {
            let record = match origin {
                Origin::Bpf => bpf::decode(payload),
                Origin::Perf => self.decoder.decode(payload),
                Origin::LostEvents => Some(loss(time, Body::LostEvents, payload)),
                Origin::LostContext => Some(loss(time, Body::LostContext, payload)),
            };
            record.iter().for_each(&mut each);
        });
        lane::urgently(|| batches.into_iter().for_each(|batch| backlog.recycle(batch)));
        Ok(settled)
    }

    pub fn finish(&mut self) -> Vec<String> {
        self.drain.finish()
    }
}

fn loss(time: Timestamp, body: fn(u64) -> Body<'static>, count: &[u8]) -> Record<'static> {
    Record {
        time,
        cpu: 0,
        pid: Pid(0),
        tid: Tid(0),
        body: body(crate::model::little_endian(count)),
    }
}
