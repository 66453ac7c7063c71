//! Small sets that options choose from, and that several stages consult.

bitflags::bitflags! {
    /// What an observer needs. A run provides the union of what its observers want.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Wants: u32 {
        /// Decoded events.
        const EVENTS = 1;
        /// Every call by itself. Otherwise the kernel may count them.
        const EACH_CALL = 1 << 1;
        /// Every call's entry in its place among all records.
        const ENTRIES = 1 << 2;
        /// What a call's arguments point to.
        const ARGUMENTS = 1 << 3;
        /// The CPU time that the kernel spends on each call.
        const SYSTEM_TIME = 1 << 4;
        /// Every sample with its time and values. Otherwise those that are alike may be merged.
        const EACH_SAMPLE = 1 << 5;
        /// Whole stacks of probes and samples, where they have been recorded.
        const SAMPLE_STACKS = 1 << 6;
        /// The source line of a sample that has no stack.
        const SOURCE_LINES = 1 << 7;
        /// A trace event's arguments as its own format prints them.
        const PRINTED_FORMATS = 1 << 8;
        /// The model follows each process's parent, command and times.
        const LINEAGE = 1 << 9;
        /// The model follows each table of descriptors.
        const DESCRIPTORS = 1 << 10;
        /// All that a later replay could need, with each hit's raw copy.
        const RECORDS = 1 << 11;
        /// The cause of each call's failure, and what processes write to standard error.
        const CAUSES = 1 << 12;
        /// Each change in the model, whichever events are shown.
        const CHANGES = 1 << 13;
        /// Each call of the allocators, before any filter, and each anonymous mapping.
        const HEAP = 1 << 14;
        /// Each time that a thread waits, for a CPU or for anything else.
        const SWITCHES = 1 << 15;
        /// The bytes that sockets and TLS libraries move, to be read as requests.
        const TRAFFIC = 1 << 16;
    }

    /// The ways in which a call can end.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Statuses: u8 {
        const SUCCESSFUL = 1;
        const FAILED = 2;
        const UNFINISHED = 4;
        const UNAVAILABLE = 8;
        const DETACHED = 16;
    }

    /// The messages that `-e quiet=` can silence.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Messages: u8 {
        const ATTACH = 1;
        const EXIT = 2;
        const PATH_RESOLUTION = 4;
        const PERSONALITY = 8;
        const SUPERSEDED = 16;
    }

    /// What can be said about a descriptor. With none, it is only a number.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct DescriptorDetails: u8 {
        const PATH = 1;
        const SOCKET = 2;
        const DEVICE = 4;
        const EVENTFD = 8;
        const PIDFD = 16;
        const SIGNALFD = 32;
        /// The other end of a pseudo-terminal.
        const TERMINAL = 64;
    }

    /// What can be said about a process id.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct PidDetails: u8 {
        const NAME = 1;
        const TRANSLATION = 2;
    }

    /// What `-e inject=` did to a call. Recordings store these numbers.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Tampering: u8 {
        const RESULT = 1;
        const MEMORY = 2;
        const DELAY = 4;
        const SIGNAL = 8;
        const SUCCESS = 16;
    }
}

impl Wants {
    /// Whether the model needs calls of its own, whichever are shown.
    pub fn follows_calls(self) -> bool {
        self.intersects(
            Self::LINEAGE
                | Self::DESCRIPTORS
                | Self::CAUSES
                | Self::HEAP
                | Self::SWITCHES
                | Self::TRAFFIC,
        )
    }
}

impl DescriptorDetails {
    /// All that either engine can tell.
    pub const ENDPOINT: Self = Self::PATH.union(Self::SOCKET).union(Self::DEVICE);

    /// What so many `-y` ask for.
    pub fn of_level(level: u32) -> Self {
        [Self::empty(), Self::PATH, Self::ENDPOINT][level.min(2) as usize]
    }

    pub fn level(self) -> u32 {
        if self.contains(Self::ENDPOINT) { 2 } else { u32::from(!self.is_empty()) }
    }
}
