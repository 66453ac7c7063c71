//! An event's stack: the kernel's frames, then the program's, which are unwound and then named.

use std::rc::Rc;

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};

use crate::arch::Registers;
use crate::interpreter::{self, Chain, Instance, Spliced};
use crate::model::{Abi, Frame, Place, Sample, SlotKind, Slots, Stack, StackEnd, little_endian};
use crate::os::procfs;
use crate::process::View;
use crate::spec::CallGraph;
use crate::symbols::{self, Environment, KernelPlaces, Mode};
use crate::unwind::{self, Backtrace, CodeMap, FrameRecords, KernelChain, Origin, StackCopy};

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
        let user = Naming { space, graph, environment: &self.environment, copied }.of_slots(origin);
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
        let stack_slots = Slots(sample.noted.map_or(&[], |noted| &noted.stack_slots));
        let naming = Naming { space, graph, environment: &self.environment, copied: stack_slots };
        let noted_end = sample.noted.and_then(|noted| noted.stack_end);
        // A kernel thread has no registers of a program.
        let Some(registers) = sample.registers.map(|(abi, words)| Registers::from_perf(abi, words))
        else {
            let is_deferred = sample.call_chain.contains(&USER_DEFERRED);
            let is_whole = in_user.is_empty() && !in_kernel.is_empty() && !is_deferred;
            let end = noted_end.or(is_whole.then_some(StackEnd::Complete));
            return beneath(frames, naming.recorded(in_user, origin, end));
        };
        let mut copy = StackCopy(vec![(registers.stack_pointer().unwrap_or(0), sample.stack)]);
        copy.0.extend(stack_slots.of_kind(SlotKind::InterruptedStack));
        let user = if graph.frame_pointers {
            let (addresses, cut) = (
                in_user.get(1..).unwrap_or_default(),
                in_kernel.len() + in_user.len() >= self.longest_chain,
            );
            let may_add_caller = self.kernel_adds_caller && is_probe && in_kernel.is_empty();
            let chain =
                KernelChain { registers, origin, addresses, top: copy, may_add_caller, cut };
            naming.named(&unwind::follow_chain(&space, &chain, graph.max_frames), false)
        } else {
            naming.of_copy(registers, origin, &copy)
        };
        beneath(frames, user)
    }
}

/// What the program's frames of one event are made from.
pub struct Naming<'a> {
    pub space: View<'a>,
    pub graph: CallGraph,
    pub environment: &'a Environment,
    pub copied: Slots<'a>,
}

impl Naming<'_> {
    /// None where no registers were copied.
    pub fn of_slots(&self, origin: Origin) -> Option<Stack> {
        let registers = self.registers()?;
        let pieces = self.copied.iter().filter(|slot| {
            matches!(slot.kind, SlotKind::Stack | SlotKind::InterruptedStack) && slot.was_read()
        });
        let copy = StackCopy(pieces.map(|slot| (slot.address, slot.data)).collect());
        Some(self.of_copy(registers, origin, &copy))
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

    fn of_copy(&self, registers: Registers, origin: Origin, copy: &StackCopy<'_>) -> Stack {
        let (space, max_frames) = (&self.space, self.graph.max_frames);
        let backtrace = if self.graph.frame_pointers {
            unwind::unwind(space, registers, origin, &FrameRecords(copy), max_frames)
        } else if matches!(self.environment.mode, Mode::Record) {
            // A recording keeps the copy, for whoever reads it to unwind.
            return Stack::new(Vec::new(), StackEnd::Truncated);
        } else {
            unwind::unwind(space, registers, origin, copy, max_frames)
        };
        self.named(&backtrace, false)
    }

    /// From the addresses that a recording holds.
    pub fn recorded(&self, addresses: &[u64], origin: Origin, end: Option<StackEnd>) -> Stack {
        let max_frames = self.graph.max_frames;
        self.named(&unwind::recorded_chain(&self.space, addresses, origin, end, max_frames), true)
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

fn beneath(mut kernel: Vec<Frame>, user: Stack) -> Stack {
    if kernel.is_empty() {
        return user;
    }
    kernel.extend(user.frames);
    Stack { frames: kernel, ..user }
}
