//! Reading the calls that threads are asleep in, without waking them.

use super::Request;
use super::memory::ThreadView;
use super::stacks::{Known, StackCopier, ThreadState};
use crate::fetch::{self, CallPrograms, Executor, Memory, Moment};
use crate::model::{
    Abi, Awaits, BlockedCall, CallEntry, Departure, Pid, Sleep, SlotKind, Slots, Tid, Timestamp,
};
use crate::os::procfs;
use crate::{abi, arch};

pub struct Reader<'a> {
    request: &'a Request<'a>,
    calls: &'a CallPrograms,
    executor: Executor,
    copier: StackCopier,
}

impl<'a> Reader<'a> {
    /// `has_threads` spares the making of the interpreter's program where nothing will be read.
    pub fn new(request: &'a Request<'a>, calls: &'a CallPrograms, has_threads: bool) -> Self {
        let copier = StackCopier::new(request.copies_interpreters && has_threads);
        Self { request, calls, executor: Executor::new(calls.limits), copier }
    }

    /// None for a call that is not selected.
    pub fn read(
        &mut self,
        thread: &ThreadState<'_>,
        call: CallEntry<'static>,
    ) -> Option<BlockedCall> {
        let (pid, tid) = (thread.pid, thread.tid);
        let config = self.request.calls.get(call.abi, call.number)?;
        let entry = CallEntry {
            stack_pointer: thread.registers.decode().stack_pointer()?,
            comm: procfs::comm(tid).unwrap_or_default(),
            entered_earlier: true,
            ..call
        };
        let (start, inputs) =
            (self.calls.start(&entry, Moment::Entry), fetch::call_inputs(&entry, None));
        let mut copied =
            self.executor.run(&self.calls.code, start, &inputs, pid, &ThreadView(pid, tid))?;
        if let Some(graph) = config.call_graph {
            self.copier.copy(&mut copied, thread, graph);
        }
        Some(BlockedCall { time: self.request.clock.now(), pid, tid, entry, copied })
    }
}

/// Those of the request's threads, by what /proc tells of their registers.
pub fn read_from_proc(request: &Request<'_>) -> Vec<BlockedCall> {
    let calls = CallPrograms::new(request.calls, request.copying);
    let mut reader = Reader::new(request, &calls, true);
    let read = |(pid, tid): (Pid, Tid)| {
        let (switches, sleeper, abi) =
            (procfs::switches(tid), procfs::sleeper(tid)?, procfs::abi(tid));
        let registers = Known::Place(abi, sleeper.stack_pointer, sleeper.program_counter);
        let thread = ThreadState { pid, tid, registers, thread_pointer: thread_pointer(tid) };
        let call = reader.read(&thread, CallEntry::bare(abi, sleeper.number, sleeper.arguments))?;
        // The copy is of one moment only if the thread has slept through it.
        (procfs::sleeper(tid) == Some(sleeper) && procfs::switches(tid) == switches).then_some(call)
    };
    request.scope.threads().into_iter().filter_map(read).collect()
}

/// The slots of a `Sleep` in `call`, with what can be read of its subject now.
pub fn sleep_slots((pid, tid): (Pid, Tid), call: &CallEntry<'_>, since: Timestamp) -> Vec<u8> {
    let [first, second, third, ..] = call.registers;
    let mut sleep = Sleep {
        since: since.0,
        args: [first, second, third],
        number: call.number,
        departure: Departure::InCall as u8,
        is_compat: (call.abi == Abi::Compat).into(),
        ..Sleep::default()
    };
    let (view, mut polled) = (ThreadView(pid, tid), [0; 4]);
    let fd = match abi::lookup(call.abi, call.number).map(abi::Call::awaits) {
        Some(Awaits::Descriptor) => first as i32,
        Some(Awaits::PollList) if second as u32 == 1 && view.read_exact(first, &mut polled) => {
            i32::from_ne_bytes(polled)
        }
        Some(Awaits::Futex) => {
            view.read_exact(first, bytemuck::bytes_of_mut(&mut sleep.lock));
            -1
        }
        _ => -1,
    };
    let mut slots = Vec::new();
    Slots::append(&mut slots, SlotKind::Sleep, 0, bytemuck::bytes_of(&sleep));
    if fd >= 0
        && let Some(descriptor) = view.describe(fd)
    {
        Slots::append(&mut slots, SlotKind::Descriptor, fd as u64, &descriptor);
    }
    slots
}

/// glibc tells the kernel of each thread's list of robust mutexes, which is in its `struct pthread`.
/// An interpreter's program checks what it finds there.
fn thread_pointer(tid: Tid) -> Option<u64> {
    const LIST_BEFORE_KEYS: u64 = 0x30;
    let (mut list, mut size) = (0_u64, 0_usize);
    // SAFETY: the kernel writes one word to each.
    unsafe { libc::syscall(libc::SYS_get_robust_list, tid.0, &raw mut list, &raw mut size) };
    let thread = list.checked_sub(arch::GLIBC_KEYS - LIST_BEFORE_KEYS)?;
    Some(thread + arch::GLIBC_THREAD_DISTANCES.start())
}
