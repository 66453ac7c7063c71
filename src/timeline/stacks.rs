//! An event's stack: the kernel's frames, then the program's, which are unwound and then named.

use std::rc::Rc;

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};
use rustc_hash::FxHashMap;

use crate::arch::{self, Registers};
use crate::model::{Frame, Place, Record, Sample, Stack, StackEnd, StackImage, Tid, Timestamp};
use crate::os::procfs;
use crate::process::View;
use crate::spec::CallGraph;
use crate::symbols::{self, Environment, KernelPlaces, Mode};
use crate::unwind::{self, Backtrace, FrameRecords, KernelChain, Origin, StackCopy};

/// Marks a chain whose program's part comes in a later record, which we do not read.
const USER_DEFERRED: u64 = -640_i64 as u64;

/// An address, and the bytes there.
type Page = (u64, Vec<u8>);

pub struct Unwinder {
    environment: Rc<Environment>,
    pub kernel: KernelPlaces,
    /// For each thread, the pages that its next sample lacks, and when they were copied.
    pages: FxHashMap<Tid, (Timestamp, Vec<Page>)>,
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
            pages: FxHashMap::default(),
            kernel_adds_caller,
            longest_chain,
        }
    }

    pub fn expect_page(&mut self, record: &Record<'_>, address: u64, bytes: &[u8]) {
        let (time, pages) = self.pages.entry(record.tid).or_default();
        // Those of an earlier hit, whose sample was filtered out.
        if std::mem::replace(time, record.time) != record.time {
            pages.clear();
        }
        pages.push((address, bytes.to_vec()));
    }

    pub fn forget_pages(&mut self, tid: Tid) {
        self.pages.remove(&tid);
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

    /// The kernel's frames, then the program's. `top_word` is what a uprobe found on top of the stack.
    pub fn stack(
        &mut self,
        tid: Tid,
        sample: &Sample<'_>,
        graph: CallGraph,
        space: View<'_>,
        top_word: Option<u64>,
    ) -> Stack {
        let part = |marker: u64| {
            let after =
                sample.call_chain.splitn(2, |&entry| entry == marker).nth(1).unwrap_or_default();
            after.split(|&entry| entry >= PERF_CONTEXT_MAX).next().unwrap_or_default()
        };
        let (in_kernel, in_user) = (part(PERF_CONTEXT_KERNEL), part(PERF_CONTEXT_USER));
        let frames = self.kernel.frames(&in_kernel[..in_kernel.len().min(graph.max_frames)]);
        let graph = CallGraph { max_frames: graph.max_frames - frames.len(), ..graph };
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
        let is_on_stack = sample.stack.is_empty() && arch::pushed_by_call(registers.abi) > 0;
        let top_bytes = top_word.filter(|_| is_on_stack).map(u64::to_le_bytes);
        let pages = self.pages.remove(&tid).unwrap_or_default().1;
        let mut copy = StackCopy(vec![(
            registers.stack_pointer().unwrap_or(0),
            top_bytes.as_ref().map_or(sample.stack, |word| word),
        )]);
        copy.0.extend(pages.iter().map(|(address, bytes)| (*address, &bytes[..])));
        // ptrace has no chain from the kernel, but copies the frame records.
        let user = if graph.frame_pointers && !sample.call_chain.is_empty() {
            let (addresses, cut) = (
                in_user.get(1..).unwrap_or_default(),
                in_kernel.len() + in_user.len() >= self.longest_chain,
            );
            let may_add_caller = self.kernel_adds_caller && top_word.is_some();
            let chain =
                KernelChain { registers, origin, addresses, top: copy, may_add_caller, cut };
            named(space, unwind::follow_chain(&space, &chain, graph.max_frames), graph)
        } else if matches!(self.environment.mode, Mode::Record) && !graph.frame_pointers {
            image(registers, &copy)
        } else {
            of_copy(space, registers, origin, &copy, graph)
        };
        beneath(frames, user)
    }
}

/// The program's frames, from its registers and a copy of its stack.
pub fn of_copy(
    space: View<'_>,
    registers: Registers,
    origin: Origin,
    copy: &StackCopy<'_>,
    graph: CallGraph,
) -> Stack {
    let backtrace = if graph.frame_pointers {
        unwind::unwind(&space, registers, origin, &FrameRecords(copy), graph.max_frames)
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

/// A stack that is left for whoever reads the recording to unwind.
pub fn image(registers: Registers, copy: &StackCopy<'_>) -> Stack {
    let bytes = copy.joined(registers.stack_pointer().unwrap_or(0));
    let image = StackImage { abi: registers.abi, registers: registers.to_perf(), bytes };
    Stack { image: Some(Rc::new(image)), ..Stack::new(Vec::new(), StackEnd::Truncated) }
}
