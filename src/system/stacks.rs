//! An event's stack: the kernel's frames, then the program's, which are unwound and then named.

use std::rc::Rc;
use std::sync::Arc;

use perf_event_open_sys::bindings::{
    PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER, PERF_CONTEXT_USER_DEFERRED,
};

use super::managed::ManagedView;
use super::{System, View};
use crate::arch::Registers;
use crate::interpreter::{self, Chain, Instance, Loaded, Managed, Spliced, Walked};
use crate::model::{
    Abi, CallChain, Pid, Place, Sample, SlotKind, Slots, Stack, StackEnd, Timestamp, Wants,
    little_endian,
};
use crate::spec::{CallGraph, MOST_FRAMES};
use crate::symbols::{self, Environment};
use crate::unwind::{self, Backtrace, CodeMap, FrameRecords, KernelChain, Origin, StackCopy};

/// A runtime hides some of its frames, so this many more are unwound than are to be shown.
const MOST_HIDDEN: usize = 64;

/// From this release on, a uprobe's chain has the caller of a function that has no frame yet.
const ADDS_CALLER_SINCE: u32 = 6 << 16 | 12;

/// What was copied for one event's stack.
#[derive(Clone, Copy)]
pub enum Copied<'a> {
    Call(Slots<'a>),
    Signal(Slots<'a>),
    Hit { slots: Slots<'a>, in_kernel: bool },
    Sample { sample: &'a Sample<'a>, is_probe: bool },
}

impl<'a> Copied<'a> {
    pub fn slots(self) -> Slots<'a> {
        match self {
            Self::Call(slots) | Self::Signal(slots) | Self::Hit { slots, .. } => slots,
            Self::Sample { sample, .. } => {
                Slots(sample.noted.map_or(&[], |noted| &noted.stack_slots))
            }
        }
    }

    fn may_have_no_stack(self) -> bool {
        matches!(self, Self::Call(_) | Self::Signal(_))
    }

    #[inline]
    fn kernel_addresses(self) -> Vec<u64> {
        match self {
            Self::Call(_) | Self::Signal(_) => Vec::new(),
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
        let hides_native = self.environment().hides_native_frames;
        let (in_kernel, walker) = self.walker((pid, time), copied, graph, hides_native);
        let user = walker.unwind(copied).map(|unwound| walker.named(&unwound));
        if in_kernel.is_empty() && (user.is_some() || copied.may_have_no_stack()) {
            return user;
        }
        // A kernel thread has no registers of a program.
        let user = user.unwrap_or(Stack::new(Vec::new(), StackEnd::Complete));
        let mut frames = self.kernel.borrow_mut().frames(&in_kernel);
        frames.extend(user.frames);
        Some(Stack::new(frames, user.end))
    }

    /// The program's native frames, however few of them are to be shown.
    pub(super) fn uncut_stack(
        &self,
        (pid, time): (Pid, Timestamp),
        copied: Copied<'_>,
        graph: CallGraph,
    ) -> Option<Stack> {
        let graph = CallGraph { max_frames: MOST_FRAMES, ..graph };
        let (_, walker) = self.walker((pid, time), copied, graph, false);
        let Unwound { backtrace, is_chain, .. } = walker.unwind(copied)?;
        let frames = backtrace.frames.iter().map(Spliced::Native);
        Some(symbols::name_frames(&walker.space, (frames, backtrace.end), MOST_FRAMES, is_chain))
    }

    /// A stack for a recording. With `keeps_copy`, a copied stack is left for its reader to unwind.
    pub fn chain(
        &self,
        (pid, time): (Pid, Timestamp),
        copied: Copied<'_>,
        graph: CallGraph,
        keeps_copy: bool,
    ) -> Option<CallChain> {
        let (addresses, walker) = self.walker((pid, time), copied, graph, false);
        let has_registers = match copied {
            Copied::Sample { sample, .. } => sample.registers.is_some(),
            _ => walker.registers().is_some(),
        };
        let is_copy = has_registers && !graph.frame_pointers;
        let mut chain =
            CallChain { addresses, end: StackEnd::Complete, frames: None, walked: Vec::new() };
        if is_copy && keeps_copy {
            chain.end = StackEnd::Truncated;
        } else if let Some(Unwound { backtrace, walked, .. }) = walker.unwind(copied) {
            walker.explain_walk(&walked);
            chain.walked = walked.to_stored();
            chain.addresses.extend(backtrace.frames.iter().map(|frame| frame.pc.address()));
            (chain.end, chain.frames) = (backtrace.end, is_copy.then(|| backtrace.to_stored()));
        } else if copied.may_have_no_stack() {
            return None;
        }
        Some(chain)
    }

    /// The kernel's frames, and what finds as many of the program's as are left of `graph`.
    fn walker<'a>(
        &'a self,
        (pid, time): (Pid, Timestamp),
        copied: Copied<'a>,
        graph: CallGraph,
        hides_native: bool,
    ) -> (Vec<u64>, Walker<'a>) {
        let mut in_kernel = copied.kernel_addresses();
        let kernel_depth = in_kernel.len();
        in_kernel.truncate(if hides_native { 0 } else { graph.max_frames });
        let most_shown = graph.max_frames - in_kernel.len();
        let space = self.mappings.view(pid, time);
        let managed = if graph.frame_pointers {
            None
        } else {
            self.mappings.managed.get(pid, space.space, time)
        };
        let awaits_names = managed.as_ref().is_none_or(|(managed, _)| managed.obstacle().is_some());
        let walker = Walker {
            managed,
            most_shown,
            is_bare_sample: matches!(copied, Copied::Sample { sample, .. } if sample.noted.is_none()),
            space: View { awaits_names, ..space },
            graph: CallGraph {
                max_frames: if hides_native { MOST_FRAMES } else { most_shown },
                ..graph
            },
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
    managed: Option<(Rc<Managed>, Loaded<'a>)>,
    graph: CallGraph,
    environment: &'a Environment,
    machine: &'a crate::model::Machine,
    copied: Slots<'a>,
    kernel_depth: usize,
    /// Fewer than are unwound, if the native ones are left out.
    most_shown: usize,
    /// It has only what perf copies.
    is_bare_sample: bool,
}

struct Unwound {
    backtrace: Backtrace,
    walked: Walked,
    /// Whether the frames are from a recorded chain.
    is_chain: bool,
}

impl Unwound {
    fn native(backtrace: Backtrace, is_chain: bool) -> Self {
        Self { backtrace, walked: Walked::default(), is_chain }
    }
}

impl Walker<'_> {
    /// None where nothing was copied.
    fn unwind(&self, copied: Copied<'_>) -> Option<Unwound> {
        let origin = match copied {
            Copied::Call(_) => Origin::Syscall,
            Copied::Hit { in_kernel: true, .. } | Copied::Signal(_) => Origin::Kernel,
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
        if self.graph.frame_pointers {
            let backtrace =
                unwind::unwind(&self.space, registers, origin, &FrameRecords(&copy), most);
            return Some(Unwound::native(backtrace, false));
        }
        Some(self.of_copy(registers, origin, &copy))
    }

    fn of_copy(&self, registers: Registers, origin: Origin, copy: &StackCopy<'_>) -> Unwound {
        let most = self.graph.max_frames;
        let Some((managed, runtime)) = &self.managed else {
            return Unwound::native(
                unwind::unwind(&self.space, registers, origin, copy, most),
                false,
            );
        };
        let map = ManagedView {
            view: self.space,
            managed,
            runtime: *runtime,
            walked: Default::default(),
        };
        let backtrace = unwind::unwind(&map, registers, origin, copy, most + MOST_HIDDEN);
        Unwound { backtrace, walked: map.walked.into_inner(), is_chain: false }
    }

    fn of_sample(&self, sample: &Sample<'_>, is_probe: bool, origin: Origin) -> Unwound {
        let in_user = context(sample, PERF_CONTEXT_USER);
        let Some((abi, words)) = sample.registers else {
            let is_deferred = sample.call_chain.contains(&PERF_CONTEXT_USER_DEFERRED);
            let is_whole = in_user.is_empty() && self.kernel_depth > 0 && !is_deferred;
            let end = sample.noted.and_then(|noted| noted.stack_end);
            if sample.has_call_sites {
                return Unwound::native(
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
            return self.of_copy(registers, origin, &copy);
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
        Unwound::native(unwind::follow_chain(&self.space, &chain, self.graph.max_frames), false)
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

    fn recorded(&self, addresses: &[u64], origin: Origin, end: Option<StackEnd>) -> Unwound {
        let stored = self.copied.of_kind(SlotKind::Frames).next().zip(end);
        let most = self.graph.max_frames;
        match stored.and_then(|((_, frames), end)| Backtrace::from_stored(frames, addresses, end)) {
            Some(backtrace) => {
                let reader = self.environment.interpreted.as_ref();
                let walked = reader.and_then(|reader| reader.walked(self.copied));
                Unwound { backtrace, walked: walked.unwrap_or_default(), is_chain: false }
            }
            None => Unwound::native(
                unwind::recorded_chain(&self.space, addresses, origin, end, most),
                true,
            ),
        }
    }

    /// Puts any interpreter's frames among the native ones, and then names those.
    fn named(&self, Unwound { backtrace, walked, is_chain }: &Unwound) -> Stack {
        let found = self.interpreted();
        let spliced = match &found {
            Some((chain, instance)) => {
                interpreter::splice(backtrace, chain, |frame| self.evaluates(*instance, frame))
            }
            None => backtrace.frames.iter().map(Spliced::Native).collect(),
        };
        let mut spliced = walked.splice(backtrace, spliced);
        self.explain_walk(walked);
        let lacks_frames =
            found.is_none() && walked.0.is_empty() && self.environment.interpreted.is_some();
        let name = |frames: &[Spliced<'_>], end| {
            symbols::name_frames(
                &self.space,
                (frames.iter().copied(), end),
                self.most_shown,
                *is_chain,
            )
        };
        if self.environment.hides_native_frames {
            if lacks_frames && self.space.space.interpreters().next().is_some() {
                self.explain_missing_frames(backtrace, &mut name(&spliced, backtrace.end));
            }
            spliced.retain(
                |frame| matches!(frame, Spliced::Interpreted(place) if place.language.is_some()),
            );
            // An interpreter's own chain is whole, however the native one ends.
            let is_whole = found.is_some() && backtrace.end != StackEnd::MaxStack;
            return name(&spliced, if is_whole { StackEnd::Complete } else { backtrace.end });
        }
        let mut stack = name(&spliced, backtrace.end);
        if lacks_frames {
            self.explain_missing_frames(backtrace, &mut stack);
        }
        stack
    }

    fn explain_walk(&self, walked: &Walked) {
        let Some((_, runtime)) = &self.managed else { return };
        if walked.has_gaps() {
            let language = runtime.instance.language();
            self.environment.warn(format!("a ? stands for {language} frames that could not be read for certain, such as those freed at a process's end"));
        }
    }

    /// Whether it is a frame of the interpreter's loop, and may be running something by now.
    fn evaluates(&self, instance: &dyn Instance, frame: &unwind::Frame) -> bool {
        let address = frame.pc.executing();
        let is_at_entry = || self.space.code_at(address).is_some_and(|code| code.is_function_start);
        instance.evaluates_at(address) && !is_at_entry()
    }

    fn interpreted(&self) -> Option<(Rc<Chain>, &dyn Instance)> {
        let reader = self.environment.interpreted.as_ref()?;
        let copy = self.copied.iter().find(|slot| slot.kind == SlotKind::Interpreter);
        let found = copy.and_then(|copy| reader.read(copy, self.space.space.interpreters()));
        let (chain, instance) = found?;
        if chain.is_cut {
            let language = instance.language();
            self.environment.warn(format!("some stacks had more {language} frames than a record has room for; a ? stands for the outer ones"));
        }
        Some((chain, instance))
    }

    fn explain_missing_frames(&self, backtrace: &Backtrace, stack: &mut Stack) {
        if self.managed.as_ref().is_some_and(|(managed, runtime)| managed.is_readable(*runtime)) {
            return;
        }
        for Loaded { instance, binary, .. } in self.space.space.interpreters() {
            let is_running = || {
                let mut frames = backtrace.frames.iter();
                frames.any(|frame| frame.pc.is_return() && self.evaluates(instance, frame))
            };
            let reason = match instance.obstacle() {
                Some(_)
                    if !stack.frames.iter().any(|frame| instance.is_missed_at(&frame.place)) =>
                {
                    continue;
                }
                Some(obstacle) => {
                    self.managed.as_ref().and_then(|(it, _)| it.obstacle()).unwrap_or(obstacle)
                }
                None if self.environment.is_replay() || !is_running() => continue,
                None if self.is_bare_sample => {
                    "a sample has them only with the right to BPF, and a tracepoint from Linux 6.7, if there are at most 16 with stacks and none is a lasting probe or of a system call"
                }
                None => "the state of a thread was not found",
            };
            if instance.hides_callers() && stack.end == StackEnd::Complete {
                stack.end = StackEnd::NoUnwindInfo;
            }
            let (language, path) = (instance.language(), binary.elf.path.display());
            self.environment.warn(format!("stacks lack the {language} frames of {path}: {reason}"));
        }
    }
}
