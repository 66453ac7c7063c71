//! What a thread's leaving a CPU and coming back are recorded as. Recordings store these layouts.

use super::{SlotKind, Slots, shared_enum, shared_struct};

shared_enum! {
    /// Why a thread has left its CPU.
    pub enum Departure {
        Preempted = 0,
        InCall = 1,
        /// It sleeps outside any system call, which only a page fault makes it do.
        Fault = 2,
        /// By a signal, a debugger or the freezer.
        Stopped = 3,
        Ended = 4,
        /// Under ptrace: for rtrace's own stops, or for a page fault, which look the same.
        Traced = 5,
    }

    pub enum WakerKind {
        Unknown = 0,
        Task = 1,
        EndingTask = 2,
        /// A thread of the kernel, which works for all processes.
        Kernel = 3,
        /// A timer or a device. The task that it has interrupted is a bystander.
        Interrupt = 4,
        /// The engine sees no wakers.
        Unseen = 5,
    }

    /// What the first argument of a call says of what it sleeps on.
    pub enum Awaits {
        Nothing = 0,
        Descriptor = 1,
        PollList = 2,
        Futex = 3,
    }
}

shared_struct! {
    /// With it come the slot of any descriptor, and for a fault those of a stack.
    #[derive(Default)]
    pub struct Sleep {
        /// Zero where it began before the trace.
        pub since: u64,
        pub args: [u64; 3],
        /// The memory at a futex.
        pub lock: [u32; 5],
        pub number: u32,
        pub departure: u8,
        pub is_compat: u8,
        pub awaits_disk: u8,
        /// It is on the descriptor that was last sent for its thread.
        pub has_same_descriptor: u8,
        pub padding: u32,
    }

    /// A thread is on a CPU again. After a long sleep in a call, the slots of its stack come with it.
    #[derive(Default)]
    pub struct Resumption {
        /// Zero where it has not been seen to leave.
        pub left: u64,
        /// Zero where it has not slept.
        pub woken: u64,
        pub resumed: u64,
        /// How much of its time in the queue its cgroup had no quota left.
        pub throttled: u64,
        pub waker_comm: [u8; 16],
        pub waker_pid: u32,
        pub waker_tid: u32,
        pub waker: u8,
        pub padding: [u8; 7],
    }

    /// It comes with the stack of a thread that has ended a long sleep of another.
    pub struct Waking {
        pub woken: u64,
        pub tid: u32,
        pub padding: u32,
    }
}

/// A part of a record of a switch.
pub enum Switch {
    Sleep(Sleep),
    Resumption(Resumption),
    Waking(Waking),
}

impl Switch {
    pub fn all(copied: Slots<'_>) -> impl Iterator<Item = Self> {
        copied.iter().filter_map(|slot| match slot.kind {
            SlotKind::Sleep => bytemuck::try_pod_read_unaligned(slot.data).ok().map(Self::Sleep),
            SlotKind::Resumption => {
                bytemuck::try_pod_read_unaligned(slot.data).ok().map(Self::Resumption)
            }
            SlotKind::Waking => bytemuck::try_pod_read_unaligned(slot.data).ok().map(Self::Waking),
            _ => None,
        })
    }
}

impl Sleep {
    pub fn departure(&self) -> Departure {
        self.departure.try_into().unwrap_or(Departure::InCall)
    }
}

impl Resumption {
    pub fn waker(&self) -> WakerKind {
        self.waker.try_into().unwrap_or(WakerKind::Unknown)
    }
}
