//! An event's stack: the kernel's frames, then the program's, which are unwound and then named.

use std::rc::Rc;

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};

use crate::arch::Registers;
use crate::model::{Frame, Place, Sample, SlotKind, Slots, Stack, StackEnd, little_endian};
use crate::os::procfs;
use crate::process::View;
use crate::spec::CallGraph;
use crate::symbols::{self, Environment, KernelPlaces, Mode};
use crate::unwind::{self, Backtrace, FrameRecords, KernelChain, Origin, StackCopy};

/// Marks a chain whose program's part comes in a later record, which we do not read.
const USER_DEFERRED: u64 = -640_i64 as u64;

pub struct Unwinder {
    environment: Rc<Environment>,
    pub kernel: KernelPlaces,
    kernel_adds_caller: bool,
    longest_chain: usize,
}

impl Unwinder {
    pub fn new(environment: &Rc<Environment>) -> Self {
        let (kernel_adds_caller, longest_chain) =
            (procfs::kernel_version() >= (6, 12), procfs::longest_call_chain());
        Self {
            environment: environment.clone(),
            kernel: KernelPlaces::new(environment),
            kernel_adds_caller,
            longest_chain,
        }
    }

    pub fn function_at(&mut self, address: u64, space: View<'_>) -> Option<Rc<Place>> {
        if address >> 63 == 1 {
            Some(self.kernel.place(address))
        } else if matches!(self.environment.mode, Mode::Replay { with_lines: true, .. }) {
            space.line_at(address)
        } else {
            space.function_at(address)
        }
    }

    /// The kernel's frames, and what is left of `graph` for the program's.
    fn kernel_frames(&mut self, addresses: &[u64], graph: CallGraph) -> (Vec<Frame>, CallGraph) {
        let frames = self.kernel.frames(&addresses[..addresses.len().min(graph.max_frames)]);
        let graph = CallGraph { max_frames: graph.max_frames - frames.len(), ..graph };
        (frames, graph)
    }

    pub fn of_hit(
        &mut self,
        copied: Slots<'_>,
        in_kernel: bool,
        graph: CallGraph,
        space: View<'_>,
    ) -> Stack {
        let chain = copied.of_kind(SlotKind::KernelChain).next().unwrap_or_default().1;
        let addresses: Vec<_> = chain.chunks_exact(8).map(little_endian).collect();
        let (frames, graph) = self.kernel_frames(&addresses, graph);
        let origin = if in_kernel { Origin::Kernel } else { Origin::Instruction };
        // A kernel thread has no registers of a program.
        let user = of_slots(copied, origin, graph, &self.environment, space);
        beneath(frames, user.unwrap_or_else(|| Stack::new(Vec::new(), StackEnd::Complete)))
    }

    pub fn of_sample(
        &mut self,
        sample: &Sample<'_>,
        is_probe: bool,
        graph: CallGraph,
        space: View<'_>,
    ) -> Stack {
        let part = |marker: u64| {
            let after =
                sample.call_chain.splitn(2, |&entry| entry == marker).nth(1).unwrap_or_default();
            after.split(|&entry| entry >= PERF_CONTEXT_MAX).next().unwrap_or_default()
        };
        let (in_kernel, in_user) = (part(PERF_CONTEXT_KERNEL), part(PERF_CONTEXT_USER));
        let (frames, graph) = self.kernel_frames(in_kernel, graph);
        let origin = if in_kernel.is_empty() { Origin::Instruction } else { Origin::Kernel };
        let noted_end = sample.noted.and_then(|noted| noted.stack_end);
        // A kernel thread has no registers of a program.
        let Some(registers) = sample.registers.map(|(abi, words)| Registers::from_perf(abi, words))
        else {
            let is_deferred = sample.call_chain.contains(&USER_DEFERRED);
            let is_whole = in_user.is_empty() && !in_kernel.is_empty() && !is_deferred;
            let end = noted_end.or(is_whole.then_some(StackEnd::Complete));
            return beneath(frames, recorded(space, in_user, origin, end, graph));
        };
        let copy = StackCopy(vec![(registers.stack_pointer().unwrap_or(0), sample.stack)]);
        let user = if graph.frame_pointers {
            let (addresses, cut) = (
                in_user.get(1..).unwrap_or_default(),
                in_kernel.len() + in_user.len() >= self.longest_chain,
            );
            let may_add_caller = self.kernel_adds_caller && is_probe && in_kernel.is_empty();
            let chain =
                KernelChain { registers, origin, addresses, top: copy, may_add_caller, cut };
            named(space, unwind::follow_chain(&space, &chain, graph.max_frames), graph)
        } else {
            of_copy(space, registers, origin, &copy, graph, &self.environment)
        };
        beneath(frames, user)
    }
}

/// None where no registers were copied.
pub fn of_slots(
    copied: Slots<'_>,
    origin: Origin,
    graph: CallGraph,
    environment: &Environment,
    space: View<'_>,
) -> Option<Stack> {
    let registers = Registers::from_kernel(copied.of_kind(SlotKind::Registers).next()?.1);
    let copy = StackCopy(copied.of_kind(SlotKind::Stack).collect());
    Some(of_copy(space, registers, origin, &copy, graph, environment))
}

/// The program's frames, from its registers and a copy of its stack.
fn of_copy(
    space: View<'_>,
    registers: Registers,
    origin: Origin,
    copy: &StackCopy<'_>,
    graph: CallGraph,
    environment: &Environment,
) -> Stack {
    let backtrace = if graph.frame_pointers {
        unwind::unwind(&space, registers, origin, &FrameRecords(copy), graph.max_frames)
    } else if matches!(environment.mode, Mode::Record) {
        // A recording keeps the copy, for whoever reads it to unwind.
        return Stack::new(Vec::new(), StackEnd::Truncated);
    } else {
        unwind::unwind(&space, registers, origin, copy, graph.max_frames)
    };
    named(space, backtrace, graph)
}

/// The frames of a system call whose addresses a recording holds.
pub fn of_call_chain(
    space: View<'_>,
    addresses: &[u64],
    end: Option<StackEnd>,
    graph: CallGraph,
) -> Stack {
    recorded(space, addresses, Origin::Syscall, end, graph)
}

fn recorded(
    space: View<'_>,
    addresses: &[u64],
    origin: Origin,
    end: Option<StackEnd>,
    graph: CallGraph,
) -> Stack {
    let backtrace = unwind::recorded_chain(&space, addresses, origin, end, graph.max_frames);
    symbols::name_recorded_frames(&space, &backtrace, graph.max_frames)
}

/// Every stack that was unwound passes through here while its frames are still addresses. So this
/// is where an interpreter's frames can be put among them, by their `cfa`.
fn named(space: View<'_>, backtrace: Backtrace, graph: CallGraph) -> Stack {
    symbols::name_frames(&space, &backtrace, graph.max_frames)
}

fn beneath(mut kernel: Vec<Frame>, user: Stack) -> Stack {
    if kernel.is_empty() {
        return user;
    }
    kernel.extend(user.frames);
    Stack { frames: kernel, ..user }
}
