//! An event's stack: the kernel's frames, then the program's, which are unwound and then named.

use std::rc::Rc;
use std::sync::Arc;

use perf_event_open_sys::bindings::{
    PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER, PERF_CONTEXT_USER_DEFERRED,
};

use super::{System, View};
use crate::arch::Registers;
use crate::interpreter::{self, Chain, Instance, Spliced};
use crate::model::{
    Abi, CallChain, Pid, Place, Sample, SlotKind, Slots, Stack, StackEnd, Timestamp, Wants,
    little_endian,
};
use crate::spec::CallGraph;
use crate::symbols::{self, Environment};
use crate::unwind::{self, Backtrace, CodeMap, FrameRecords, KernelChain, Origin, StackCopy};

/// From this release on, a uprobe's chain has the caller of a function that has no frame yet.
const ADDS_CALLER_SINCE: u32 = 6 << 16 | 12;

/// What was copied for one event's stack.
#[derive(Clone, Copy)]
pub enum Copied<'a> {
    Call(Slots<'a>),
    Hit { slots: Slots<'a>, in_kernel: bool },
    Sample { sample: &'a Sample<'a>, is_probe: bool },
}

impl<'a> Copied<'a> {
    fn slots(self) -> Slots<'a> {
        match self {
            Self::Call(slots) | Self::Hit { slots, .. } => slots,
            Self::Sample { sample, .. } => {
                Slots(sample.noted.map_or(&[], |noted| &noted.stack_slots))
            }
        }
    }

    fn kernel_addresses(self) -> Vec<u64> {
        match self {
            Self::Call(_) => Vec::new(),
            Self::Hit { slots, .. } => {
                words(slots.of_kind(SlotKind::KernelChain).next().unwrap_or_default().1)
            }
            Self::Sample { sample, .. } => context(sample, PERF_CONTEXT_KERNEL).into(),
        }
    }
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks_exact(8).map(little_endian).collect()
}

/// The part of a sample's chain that follows this marker.
fn context<'a>(sample: &Sample<'a>, marker: u64) -> &'a [u64] {
    let after = sample.call_chain.splitn(2, |&entry| entry == marker).nth(1).unwrap_or_default();
    after.split(|&entry| entry >= PERF_CONTEXT_MAX).next().unwrap_or_default()
}

impl System<'_> {
    pub fn function_at(&self, pid: Pid, time: Timestamp, address: u64) -> Option<Arc<Place>> {
        if address >> 63 == 1 {
            Some(self.kernel.borrow_mut().place(address))
        } else if self.settings.wants.contains(Wants::SOURCE_LINES) {
            self.mappings.view(pid, time).line_at(address)
        } else {
            self.mappings.view(pid, time).function_at(address)
        }
    }

    /// A call has none before a launched target's exec, when the stack is still that of rtrace.
    pub fn stack(
        &self,
        pid: Pid,
        time: Timestamp,
        copied: Copied<'_>,
        graph: CallGraph,
    ) -> Option<Stack> {
        let (in_kernel, walker) = self.walker(pid, time, copied, graph);
        let user =
            walker.unwind(copied).map(|(backtrace, is_chain)| walker.named(&backtrace, is_chain));
        if in_kernel.is_empty() && (user.is_some() || matches!(copied, Copied::Call(_))) {
            return user;
        }
        // A kernel thread has no registers of a program.
        let user = user.unwrap_or(Stack::new(Vec::new(), StackEnd::Complete));
        let mut frames = self.kernel.borrow_mut().frames(&in_kernel);
        frames.extend(user.frames);
        Some(Stack::new(frames, user.end))
    }

    /// The same for a recording. With `keeps_copy`, a copied stack is left for its reader to unwind.
    pub fn chain(
        &self,
        (pid, time): (Pid, Timestamp),
        copied: Copied<'_>,
        graph: CallGraph,
        keeps_copy: bool,
    ) -> Option<CallChain> {
        let (addresses, walker) = self.walker(pid, time, copied, graph);
        let has_registers = match copied {
            Copied::Sample { sample, .. } => sample.registers.is_some(),
            _ => walker.registers().is_some(),
        };
        let is_copy = has_registers && !graph.frame_pointers;
        let mut chain = CallChain { addresses, end: StackEnd::Complete, frames: None };
        if is_copy && keeps_copy {
            chain.end = StackEnd::Truncated;
        } else if let Some((backtrace, _)) = walker.unwind(copied) {
            chain.addresses.extend(backtrace.frames.iter().map(|frame| frame.pc.address()));
            (chain.end, chain.frames) = (backtrace.end, is_copy.then(|| backtrace.to_stored()));
        } else if matches!(copied, Copied::Call(_)) {
            return None;
        }
        Some(chain)
    }

    /// The kernel's frames, and what finds as many of the program's as are left of `graph`.
    fn walker<'a>(
        &'a self,
        pid: Pid,
        time: Timestamp,
        copied: Copied<'a>,
        graph: CallGraph,
    ) -> (Vec<u64>, Walker<'a>) {
        let mut in_kernel = copied.kernel_addresses();
        let kernel_depth = in_kernel.len();
        in_kernel.truncate(graph.max_frames);
        let walker = Walker {
            space: self.mappings.view(pid, time),
            graph: CallGraph { max_frames: graph.max_frames - in_kernel.len(), ..graph },
            environment: self.environment(),
            machine: &self.machine,
            copied: copied.slots(),
            kernel_depth,
        };
        (in_kernel, walker)
    }
}

/// What the program's frames of one event are made from.
struct Walker<'a> {
    space: View<'a>,
    graph: CallGraph,
    environment: &'a Environment,
    machine: &'a crate::model::Machine,
    copied: Slots<'a>,
    kernel_depth: usize,
}

impl Walker<'_> {
    /// Also says whether the frames are from a recorded chain. None where nothing was copied.
    fn unwind(&self, copied: Copied<'_>) -> Option<(Backtrace, bool)> {
        let origin = match copied {
            Copied::Call(_) => Origin::Syscall,
            Copied::Hit { in_kernel: true, .. } => Origin::Kernel,
            Copied::Sample { .. } if self.kernel_depth > 0 => Origin::Kernel,
            _ => Origin::Instruction,
        };
        if let Copied::Sample { sample, is_probe } = copied {
            return Some(self.of_sample(sample, is_probe, origin));
        }
        if let Some((end, chain)) = self.copied.of_kind(SlotKind::Chain).next() {
            return Some(self.recorded(&words(chain), origin, StackEnd::numbered(end as u32)));
        }
        let pieces = self.copied.iter().filter(|slot| {
            matches!(slot.kind, SlotKind::Stack | SlotKind::InterruptedStack) && slot.was_read()
        });
        let copy = StackCopy(pieces.map(|slot| (slot.address, slot.data)).collect());
        let (registers, most) = (self.registers()?, self.graph.max_frames);
        let backtrace = if self.graph.frame_pointers {
            unwind::unwind(&self.space, registers, origin, &FrameRecords(&copy), most)
        } else {
            unwind::unwind(&self.space, registers, origin, &copy, most)
        };
        Some((backtrace, false))
    }

    fn of_sample(&self, sample: &Sample<'_>, is_probe: bool, origin: Origin) -> (Backtrace, bool) {
        let in_user = context(sample, PERF_CONTEXT_USER);
        let Some((abi, words)) = sample.registers else {
            let is_deferred = sample.call_chain.contains(&PERF_CONTEXT_USER_DEFERRED);
            let is_whole = in_user.is_empty() && self.kernel_depth > 0 && !is_deferred;
            let end = sample.noted.and_then(|noted| noted.stack_end);
            if sample.has_call_sites {
                return (
                    unwind::call_sites(&self.space, in_user, origin, self.graph.max_frames),
                    true,
                );
            }
            return self.recorded(in_user, origin, end.or(is_whole.then_some(StackEnd::Complete)));
        };
        let registers = Registers::from_perf(abi, words);
        let mut copy = StackCopy(vec![(registers.stack_pointer().unwrap_or(0), sample.stack)]);
        copy.0.extend(self.copied.of_kind(SlotKind::InterruptedStack));
        if !self.graph.frame_pointers {
            return (
                unwind::unwind(&self.space, registers, origin, &copy, self.graph.max_frames),
                false,
            );
        }
        let chain = KernelChain {
            registers,
            origin,
            addresses: in_user.get(1..).unwrap_or_default(),
            top: copy,
            may_add_caller: is_probe
                && self.kernel_depth == 0
                && self.machine.kernel_version >= ADDS_CALLER_SINCE,
            cut: self.kernel_depth + in_user.len() >= self.machine.longest_call_chain as usize,
        };
        (unwind::follow_chain(&self.space, &chain, self.graph.max_frames), false)
    }

    fn registers(&self) -> Option<Registers> {
        if let Some((_, words)) = self.copied.of_kind(SlotKind::Registers).next() {
            return Some(Registers::from_kernel(words));
        }
        let (abi, words) = self.copied.of_kind(SlotKind::Place).next()?;
        let abi = if abi == Abi::Native as u64 { Abi::Native } else { Abi::Compat };
        let [stack_pointer, counter]: [u64; 2] = bytemuck::try_pod_read_unaligned(words).ok()?;
        Some(Registers::at(abi, stack_pointer, counter))
    }

    fn recorded(
        &self,
        addresses: &[u64],
        origin: Origin,
        end: Option<StackEnd>,
    ) -> (Backtrace, bool) {
        let stored = self.copied.of_kind(SlotKind::Frames).next().zip(end);
        let most = self.graph.max_frames;
        match stored.and_then(|((_, frames), end)| Backtrace::from_stored(frames, addresses, end)) {
            Some(unwound) => (unwound, false),
            None => (unwind::recorded_chain(&self.space, addresses, origin, end, most), true),
        }
    }

    /// Puts any interpreter's frames among the native ones, and then names those.
    fn named(&self, backtrace: &Backtrace, is_chain: bool) -> Stack {
        let (space, max_frames, end) = (&self.space, self.graph.max_frames, backtrace.end);
        let Some((chain, instance)) = self.interpreted(backtrace) else {
            let native = backtrace.frames.iter().map(Spliced::Native);
            return symbols::name_frames(space, (native, end), max_frames, is_chain);
        };
        let spliced =
            interpreter::splice(backtrace, &chain, |frame| self.evaluates(instance, frame));
        symbols::name_frames(space, (spliced.into_iter(), end), max_frames, is_chain)
    }

    /// Whether it is a frame of the interpreter's loop, and may be running something by now.
    fn evaluates(&self, instance: &dyn Instance, frame: &unwind::Frame) -> bool {
        let address = frame.pc.executing();
        let is_at_entry = || self.space.code_at(address).is_some_and(|code| code.is_function_start);
        instance.evaluates_at(address) && !is_at_entry()
    }

    fn interpreted(&self, backtrace: &Backtrace) -> Option<(Rc<Chain>, &dyn Instance)> {
        let reader = self.environment.interpreted.as_ref()?;
        let copy = self.copied.iter().find(|slot| slot.kind == SlotKind::Interpreter);
        let found = copy.and_then(|copy| reader.read(copy, self.space.space.interpreters()));
        let Some((chain, instance)) = found else {
            self.explain_missing_frames(backtrace);
            return None;
        };
        if chain.is_cut {
            let language = instance.runtime().language();
            self.environment.warn(format!("some stacks had more {language} frames than a record has room for; a ? stands for the outer ones"));
        }
        Some((chain, instance))
    }

    fn explain_missing_frames(&self, backtrace: &Backtrace) {
        for interpreter::Loaded { instance, binary } in self.space.space.interpreters() {
            let is_running = || {
                let mut frames = backtrace.frames.iter();
                frames.any(|frame| frame.pc.is_return() && self.evaluates(instance, frame))
            };
            let reason = match instance.obstacle() {
                Some(obstacle) => obstacle,
                None if self.environment.is_replay() || !is_running() => continue,
                None if self.copied.0.is_empty() => {
                    "they are copied only for system calls and probes"
                }
                None => "the state of a thread was not found",
            };
            let (language, path) = (instance.runtime().language(), binary.elf.path.display());
            self.environment.warn(format!("stacks lack the {language} frames of {path}: {reason}"));
        }
    }
}
