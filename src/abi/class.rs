//! The classes that `-e %file` and the like select. They are strace's.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classes(u16);

impl Classes {
    pub const NONE: Self = Self(0);
    pub const FILE: Self = Self(1);
    pub const DESC: Self = Self(1 << 1);
    pub const PROCESS: Self = Self(1 << 2);
    pub const NET: Self = Self(1 << 3);
    pub const SIGNAL: Self = Self(1 << 4);
    pub const IPC: Self = Self(1 << 5);
    pub const MEMORY: Self = Self(1 << 6);
    pub const CREDS: Self = Self(1 << 7);
    pub const CLOCK: Self = Self(1 << 8);
    pub const PURE: Self = Self(1 << 9);
    pub const STAT: Self = Self(1 << 10);
    pub const LSTAT: Self = Self(1 << 11);
    pub const FSTAT: Self = Self(1 << 12);
    pub const STATFS: Self = Self(1 << 13);
    pub const FSTATFS: Self = Self(1 << 14);
    pub const USTAT: Self = Self(1 << 15);

    /// Each class as it is spelled after one `%`.
    pub const NAMED: [(&str, Self); 18] = [
        ("file", Self::FILE),
        ("desc", Self::DESC),
        ("process", Self::PROCESS),
        ("net", Self::NET),
        ("network", Self::NET),
        ("signal", Self::SIGNAL),
        ("ipc", Self::IPC),
        ("memory", Self::MEMORY),
        ("creds", Self::CREDS),
        ("clock", Self::CLOCK),
        ("pure", Self::PURE),
        ("stat", Self::STAT),
        ("lstat", Self::LSTAT),
        ("fstat", Self::FSTAT),
        ("%stat", Self::STAT.with(Self::LSTAT).with(Self::FSTAT)),
        ("statfs", Self::STATFS),
        ("fstatfs", Self::FSTATFS),
        ("%statfs", Self::STATFS.with(Self::FSTATFS).with(Self::USTAT)),
    ];

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
