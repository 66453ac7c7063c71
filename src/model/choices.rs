//! Small sets that options choose from, and that several stages consult.

macro_rules! bit_sets {
    ($($(#[$about:meta])* $name:ident { $($member:ident = $bit:expr),* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub u8);

        impl $name {
            $(pub const $member: u8 = $bit;)*

            /// Whether it has any of `members`.
            pub fn has(self, members: u8) -> bool {
                self.0 & members != 0
            }
        }
    )*};
}

bit_sets! {
    /// The ways in which a call can end.
    Statuses { SUCCESSFUL = 1, FAILED = 2, UNFINISHED = 4, UNAVAILABLE = 8, DETACHED = 16 }

    /// The messages that `-e quiet=` can silence.
    Messages { ATTACH = 1, EXIT = 2, PATH_RESOLUTION = 4, PERSONALITY = 8, SUPERSEDED = 16 }

    /// What can be said about a descriptor.
    DescriptorDetails { PATH = 1, SOCKET = 2, DEVICE = 4, EVENTFD = 8, PIDFD = 16, SIGNALFD = 32 }

    /// What `-e inject=` did to a call. Recordings store these numbers.
    Tampering { RESULT = 1, MEMORY = 2, DELAY = 4, SIGNAL = 8, SUCCESS = 16 }
}
