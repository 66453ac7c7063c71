//! Small sets that options choose from, and that several stages consult.

bitflags::bitflags! {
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
