//! What the BPF program and this process both read. `program/layouts.h` is made from these types
//! and from those of `model` and `fetch`.

use crate::fetch::Limits;
use crate::model::{EntryOptions, shared_enum, shared_struct};
use crate::probe::REACH;

/// The room for the fields of `struct scratch`, ahead of its slots.
pub const SCRATCH_FIELDS: usize = 1024;
/// The room for `struct windows`, behind them.
pub const WINDOWS_SIZE: usize = 37 << 10;
/// Copies to the windows are quicker when they are aligned to this.
pub const CACHE_LINE: usize = 64;
/// A uprobe's file is named by our descriptor, after this.
pub const PATH_PREFIX: &str = "/proc/self/fd/";
/// How long a thread waits for one of ours to raise its semaphore, or to mend its mapping.
pub const ERRAND_WAIT_NS: u64 = 1_000_000_000;
/// Two to this power threads can have a seat, which is found without a search.
pub const SEAT_BITS: u32 = 10;
/// The program calls these as helpers, and the loader replaces them.
pub const DISABLE_PREEMPTION: i32 = 0x7000_0001;
pub const ENABLE_PREEMPTION: i32 = 0x7000_0002;

shared_enum! {
    pub enum ScopeKind {
        Launched = 0,
        Listed = 1,
        System = 2,
    }

    pub enum Listing {
        Process = 1,
        Thread = 2,
        Excluded = 3,
    }

    pub enum RecordKind {
        Entry = 1,
        Exit = 2,
        Signal = 3,
        Exec = 4,
        Death = 5,
        Hit = 6,
        Trap = 7,
        Submission = 8,
        Completion = 9,
        Call = 10,
        /// Only we make these, from the program's cells.
        Tally = 11,
        UnprobedCode = 12,
        /// Just a header, and any interpreter's frames for the next sample on its CPU.
        SampledFrames = 13,
        /// Its number is how many wakings lie between its thread and a traced one.
        Switch = 14,
    }

    pub enum RecordFlag {
        Compat = 1,
        Killed = 2,
        EnteredEarlier = 4,
        InCall = 8,
        LastThread = 16,
        FollowsLoss = 32,
        Debugged = 64,
        /// Of a submission, that its arguments are known; of a completion, that more will follow.
        More = 128,
    }

    /// What a system call does to the mappings in the range of its first two arguments.
    pub enum MappingCall {
        Map = 1,
        Unmap = 2,
        Remap = 3,
        Protect = 4,
        Advise = 5,
        /// No more than splitting them.
        Other = 6,
    }

    /// What may have become of our breakpoints.
    pub enum Damage {
        /// They are in a mapping that is not code.
        InData = 1,
        /// They are gone from one that is.
        Discarded = 2,
        /// The program has copied them to anonymous memory, where no uprobe answers for them.
        InMovedCode = 3,
    }

    /// What a site's hit does to a call that is paired with its return.
    pub enum Pairing {
        None = 0,
        Opens = 1,
        /// The call goes on in another function, whose returns have sites too.
        Jumps = 2,
        Closes = 3,
    }
}

shared_struct! {
    /// Each is zero where this kernel lacks it.
    pub struct SchedulerFacts {
        /// These two are distances from a CPU's run queue.
        pub preemption_count: i32,
        pub backlog_state: i32,
        /// Those of the preemption count that are set in a hard interrupt.
        pub interrupt_bits: u32,
        /// Within a task.
        pub disk_wait_bit: u32,
        /// Within a `cfs_rq`.
        pub throttled_time: u32,
        pub padding: u32,
    }

    /// A `NamePattern`.
    pub struct WantedName {
        pub is_set: u32,
        pub stars: u16,
        pub last: u16,
        pub steps: [u16; 256],
    }

    /// Constant while the program is loaded, so the verifier drops the code that they rule out.
    pub struct Settings {
        /// Zero for any.
        pub cgroup: u64,
        pub cgroup_path_hash: u64,
        pub cgroup_level: u32,
        /// All ones for any.
        pub uid: u32,
        pub scope: u32,
        pub inherit: u32,
        /// The inode of ours, or zero for the first one.
        pub pid_namespace: u32,
        pub own_pid: u32,
        /// All ones if there is none.
        pub launched_pid: u32,
        pub ring_count: u32,
        /// The reader is woken each time that a CPU has offered two to this power more bytes.
        pub wake_shift: u32,
        /// Those of an event's own program.
        pub limits: Limits,
        /// Those of the interpreter's program, which starts at this instruction. Zero for none.
        pub interpreter_limits: Limits,
        pub interpreter_program: u32,
        /// What the verifier is shown: within these lie the slots of both programs.
        pub bounds: Limits,
        pub keeps_programs: u8,
        pub finds_origins: u8,
        /// How many programs report signals: two with a stand-in.
        pub signal_programs: u16,
        /// No piece of a stack starts past this offset. Zero where no stack is copied.
        pub stack_room: u32,
        pub most_slot_bytes: u32,
        pub scratch_count: u32,
        pub scratches_per_cpu: u32,
        /// These three say what the fetch programs use. The verifier is spared the rest.
        pub describes: u8,
        pub tells_netlink: u8,
        pub has_programs: u8,
        pub may_sleep: u8,
        pub is_in_kernel: u8,
        pub reports_threads: u8,
        /// Whether probes also fire in threads that are not traced.
        pub checks_threads: u8,
        pub keeps_ended_threads: u8,
        pub filter_cpus: u8,
        pub raises_semaphores: u8,
        pub links_each_process: u8,
        /// Whether an entry may wait in its thread's seat, to be sent with its exit.
        pub holds_entries: u8,
        /// Whether the kernel can leave a tracepoint's program out, as `tracepoints.rs` explains.
        pub may_be_skipped: u8,
        pub mends_mappings: u8,
        /// Whether every operation of io_uring is noted under its user's word.
        pub names_all_operations: u8,
        /// For a signal or a switch: a `StackCopying`, and below that its size.
        pub signal_stack_copying: u8,
        /// These two are as `Copying` says.
        pub seeks_causes: u8,
        pub notes_programs: u8,
        pub has_allocations: u8,
        pub has_streams: u8,
        pub signal_stack_size: u32,
        pub own_mount_namespace: u32,
        /// They are the same if rtrace may use only one.
        pub mender_cpus: [u32; 2],
        /// A power of two, or zero where calls are not counted in the kernel.
        pub tallies_per_cpu: u32,
        pub scheduler: SchedulerFacts,
        pub name: WantedName,
        /// A bit for each traced CPU.
        pub cpus: [u8; 1024],
    }

    pub struct Status {
        pub lost: u64,
        /// Of those, the hits that were lost before their site's program could run.
        pub blind_losses: u64,
        pub live_threads: u64,
        pub untracked_threads: u64,
        /// Those that are traced and found their seat taken.
        pub unseated_threads: u64,
        /// Cleared once that process is tracked.
        pub launched_pid: u64,
        /// The id of a group that has been made in the place of the traced one.
        pub remade_cgroup: u64,
        pub has_started: u64,
        pub has_stopped: u64,
        pub has_frame_notes: u64,
        pub unraised_semaphores: u64,
        pub unlinked_processes: u64,
        pub unmended_mappings: u64,
        /// Whether a thread waits on one of `mender_cpus`.
        pub holds_a_mender: u64,
        pub has_used_uring: u64,
        pub has_sent_entry: u64,
        /// An allocation has waited in vain for room in its ring, so no other does.
        pub has_stalled_reader: u64,
        /// How many threads have yet to copy the stack of their last sleep.
        pub owed_resumptions: u64,
    }

    pub struct ListedKey {
        pub listing: u32,
        pub id: u32,
    }

    #[derive(PartialEq, Eq, Hash)]
    pub struct PlaceKey {
        /// Our descriptor of the file, as text. In the kernel, 1 for a return and else 0.
        pub file: [u8; 8],
        /// The offset in that file, or the kernel function's address.
        pub position: u64,
    }

    pub struct Site {
        pub program: u32,
        /// The next site at the same instruction, or zero.
        pub next: u32,
        pub counting_site: u32,
        pub stack_size: u32,
        pub kernel_frames: u16,
        pub own_calls: u16,
        pub stack_copying: u8,
        pub pairing: u8,
        /// No earlier site at its instruction opens a call.
        pub opens_first: u8,
        pub shows_entry: u8,
        /// One hit in so many is picked. With zero, one after each `interval` of nanoseconds.
        pub period: u64,
        pub interval: u64,
        /// Where this is not zero, the site only raises the semaphore that is so far from it.
        pub semaphore_distance: u64,
        /// It does that if the kernel has put a breakpoint so far from it.
        pub breakpoint_distance: u64,
        /// Where this is not zero, the site only holds a new process until its probes are attached.
        pub awaits_links: u64,
        /// These are those of an `Allocation`.
        pub bytes_per_stack: u64,
        pub size_inputs: [u8; 2],
        pub is_allocation: u8,
        pub padding: [u8; 5],
        /// The program keeps these two.
        pub hits: u64,
        pub next_time: u64,
    }

    pub struct Header {
        pub kind: u8,
        pub flags: u8,
        pub cpu: u16,
        /// Of the call, the site or the signal; the thread's id before exec; or its wait status.
        pub number: u32,
        pub pid: u32,
        pub tid: u32,
        pub time: u64,
    }

    /// Slots follow this and the next two.
    pub struct EntryRecord {
        pub header: Header,
        pub comm: [u8; 16],
        pub args: [u64; 6],
        pub stack_pointer: u64,
    }

    pub struct ExitRecord {
        pub header: Header,
        pub result: i64,
    }

    /// An entry that had nothing to copy, and its exit. The header has the time of the exit.
    pub struct CallRecord {
        pub entry: EntryRecord,
        pub result: i64,
        pub entered: u64,
    }

    /// The calls with one number and one error whose durations have the same leading bits.
    pub struct Tally {
        pub number: u16,
        pub errno: u16,
        /// Zero in a cell that is free.
        pub bucket: u32,
        pub calls: u64,
        pub total: u64,
        pub shortest: u64,
        pub longest: u64,
    }

    pub struct TallyRecord {
        pub header: Header,
        pub tally: Tally,
    }

    pub struct HitRecord {
        pub header: Header,
        pub comm: [u8; 16],
        pub address: u64,
        pub period: u64,
        pub blind_losses: u64,
    }

    pub struct SubmissionRecord {
        pub header: Header,
        pub comm: [u8; 16],
        pub args: [u64; 6],
        pub request: u64,
        pub user_data: u64,
        pub file_index: u32,
        pub flags: u32,
        pub options: EntryOptions,
    }

    pub struct CompletionRecord {
        pub header: Header,
        pub request: u64,
        pub result: i32,
        pub flags: u32,
    }

    pub struct TrapRecord {
        pub header: Header,
        pub address: u64,
        /// The breakpoint starts in the middle.
        pub code: [u8; 2 * REACH],
    }

    pub struct CodeRecord {
        pub header: Header,
        pub address: u64,
    }

    pub struct MendingRequest {
        pub time: u64,
        pub start: u64,
        pub end: u64,
        /// Where the process has the start of its program's code.
        pub program: u64,
        pub tid: u32,
        pub cpu: u32,
        pub damage: u32,
        /// Without this, a breakpoint would raise SIGTRAP even where there is a uprobe.
        pub has_uprobes: u32,
    }

    /// How far one CPU's requests have come. All three are times.
    pub struct MendingProgress {
        /// Of the last request that has been served.
        pub served: u64,
        /// Of the last request whose thread could not wait.
        pub unawaited: u64,
        /// Until then, such a thread keeps the CPU from the mender.
        pub rest_until: u64,
    }

    pub struct LinkRequest {
        pub pid: u32,
        pub tid: u32,
        /// Its first thread, which another replaces if that calls exec.
        pub leader: u64,
    }

    pub struct SemaphoreRequest {
        pub time: u64,
        pub address: u64,
        pub tid: u32,
        /// What it holds now.
        pub count: u32,
    }

    /// The part of a `siginfo_t` that the kernel uses.
    pub struct SignalInfo {
        pub number: i32,
        pub error: i32,
        pub code: i32,
        pub padding: i32,
        pub fields: [u64; 4],
    }

    pub struct Thread {
        /// The address of the task that has this seat. Zero for none, and where it is no seat.
        pub task: u64,
        /// The time of an entry that has not been sent. Whoever sets this to zero sends it.
        pub held_since: u64,
        /// Its ids, and its latest call.
        pub call: CallRecord,
        pub state: u8,
        pub met_missing_page: u8,
        /// Tells the stand-in that the signal being delivered has been reported.
        pub has_reported_signal: u8,
        pub padding: [u8; 5],
        /// The last one, other than ours, that it was seen in.
        pub mount_namespace: u32,
        /// Its id in the first pid namespace, when `call` got its ids.
        pub kernel_tid: u32,
        pub fatal_signal: SignalInfo,
    }

    pub struct SignalRecord {
        pub header: Header,
        pub comm: [u8; 16],
        pub info: SignalInfo,
    }

    pub struct SwitchRecord {
        pub header: Header,
        pub comm: [u8; 16],
    }

    /// For an exec or a death.
    pub struct TaskRecord {
        pub header: Header,
        pub comm: [u8; 16],
        /// All ones unless the whole process is ending.
        pub process_status: u32,
        pub padding: u32,
        /// Of a thread that ends, as of the scheduler's last look at it.
        pub cpu_time: u64,
    }

    /// The kernel's `pt_regs` follow.
    pub struct BlockedThread {
        pub pid: u32,
        pub tid: u32,
        pub number: u32,
        pub is_compat: u32,
        pub thread_pointer: u64,
        pub args: [u64; 6],
    }
}
