//! From samples to probe events.

use perf_event_open_sys::bindings::PERF_CONTEXT_USER;

use super::processes::Processes;
use crate::arch::Registers;
use crate::model::{Event, Kind, Probe, Record, Sample, Stack};
use crate::probe::Plan;
use crate::spec::CallGraph;
use crate::stack::{self, AddressSpace, KernelChain, Origin, StackCopy};
use crate::target::procfs;

pub struct Probes<'a> {
    plan: &'a Plan,
    kernel_adds_caller: bool,
    longest_chain: usize,
}

impl<'a> Probes<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            kernel_adds_caller: procfs::kernel_version() >= (6, 12),
            longest_chain: procfs::longest_call_chain(),
        }
    }

    pub fn hit(
        &mut self,
        record: &Record<'_>,
        sample: &Sample<'_>,
        processes: &Processes,
        emit: &mut impl FnMut(Event),
    ) {
        let Some(site) = sample.hit.and_then(|hit| self.plan.sites.get(hit.site)) else { return };
        let event = &self.plan.events[site.event];
        let probe = Probe {
            name: event.name.clone(),
            address: sample.ip,
            function: event.function.clone(),
            args: Vec::new(),
        };
        let stack = self.plan.sources[sample.source]
            .call_graph
            .and_then(|graph| self.stack(sample, graph, processes.space(record.pid)));
        emit(Event {
            stack,
            ..super::event(record, processes.comm(record.tid), Kind::Probe(probe))
        });
    }

    fn stack(&self, sample: &Sample<'_>, graph: CallGraph, space: &AddressSpace) -> Option<Stack> {
        let (abi, words) = sample.registers?;
        let registers = Registers::from_perf(abi, words);
        if !graph.frame_pointers {
            let copy = StackCopy(vec![(registers.stack_pointer()?, sample.stack)]);
            return Some(stack::unwind(space, registers, Origin::Instruction, &copy, graph));
        }
        let addresses = sample.call_chain.rsplit(|&address| address == PERF_CONTEXT_USER).next()?;
        let chain = KernelChain {
            abi,
            addresses,
            top_word: sample.hit.and_then(|hit| hit.words.first().copied()),
            may_add_caller: self.kernel_adds_caller,
            cut: addresses.len() >= self.longest_chain,
        };
        Some(stack::follow_chain(space, &chain, graph.max_frames))
    }
}
