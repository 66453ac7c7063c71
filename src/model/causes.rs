//! Why a call failed, and what is copied of its thread to find that out.

use super::{SlotKind, Slots, shared_enum, shared_struct};

/// Stands for a thread's root folder, as `AT_FDCWD` does for its working folder.
pub const ROOT_FD: i32 = -101;
pub const MOST_GROUPS: usize = 64;
pub const MOST_RANGES: usize = 5;
pub const RESOURCES: usize = 16;

/// No inspection explains these, so their cause is the kernel function that made them.
pub const OPAQUE_ERRORS: [i32; 10] = [
    libc::EINVAL,
    libc::EOPNOTSUPP,
    libc::ENODEV,
    libc::ENXIO,
    libc::E2BIG,
    libc::EOVERFLOW,
    libc::EMSGSIZE,
    libc::ENOPROTOOPT,
    libc::EPROTONOSUPPORT,
    libc::EAFNOSUPPORT,
];

/// By the name of a kernel function.
pub fn security_module_of(function: &str) -> Option<&'static str> {
    match function.split_once('_')?.0 {
        "apparmor" => Some("AppArmor"),
        "selinux" => Some("SELinux"),
        "smack" => Some("Smack"),
        "yama" => Some("Yama"),
        _ => None,
    }
}

shared_enum! {
    /// Whether a seccomp filter made the call's result.
    pub enum Refusal {
        No = 0,
        /// The call had an exit, but no entry.
        Seen = 1,
        /// The same, on a kernel that now and then skips an entry for another reason.
        Likely = 2,
        /// The filter gives this error when we run it.
        Computed = 3,
    }
}

shared_struct! {
    /// The ids that a user namespace has.
    pub struct IdMap {
        /// Past `MOST_RANGES`, none is listed.
        pub count: u32,
        /// For each range: its first id inside, the same outside, and how many it has.
        pub ranges: [u32; 3 * MOST_RANGES],
    }

    /// Who a thread was, and where, as its call ended. Ids are those of our user namespace.
    /// Recordings store this.
    pub struct Credentials {
        pub effective_capabilities: u64,
        pub permitted_capabilities: u64,
        /// The soft ones, by resource.
        pub limits: [u64; RESOURCES],
        pub mapped_pages: u64,
        pub root_inode: u64,
        /// The inode of its folder in the unified hierarchy. Zero where it is not known.
        pub cgroup: u64,
        pub uid: u32,
        pub gid: u32,
        pub effective_uid: u32,
        pub file_uid: u32,
        pub file_gid: u32,
        pub user_namespace: u32,
        pub net_namespace: u32,
        pub mount_namespace: u32,
        pub root_mount: u32,
        /// No open descriptor is this high.
        pub descriptor_room: u32,
        /// A `Refusal`.
        pub refusal: u32,
        /// It can be more than are listed.
        pub group_count: u32,
        pub groups: [u32; MOST_GROUPS],
        pub uid_map: IdMap,
        pub gid_map: IdMap,
    }
}

impl IdMap {
    /// Whether an id of ours is among them. None where they are not listed.
    pub fn has(&self, id: u32) -> Option<bool> {
        let ranges = self.ranges.get(..3 * self.count as usize)?;
        Some(ranges.chunks_exact(3).any(|range| id.wrapping_sub(range[1]) < range[2]))
    }
}

impl Credentials {
    #[inline]
    pub fn among(slots: Slots<'_>) -> Option<Self> {
        let (_, bytes) = slots.of_kind(SlotKind::Credentials).next()?;
        bytemuck::try_pod_read_unaligned(bytes).ok()
    }

    pub fn groups(&self) -> &[u32] {
        &self.groups[..MOST_GROUPS.min(self.group_count as usize)]
    }

    /// In its own user namespace.
    pub fn has(&self, capability: u32) -> bool {
        self.effective_capabilities >> capability & 1 == 1
    }

    pub fn limit(&self, resource: u32) -> u64 {
        self.limits[resource as usize]
    }
}

/// Recordings store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Cause {
    Missing = 0,
    Interpreter = 1,
    Mode = 2,
    Attribute = 3,
    Mount = 4,
    Capability = 5,
    Seccomp = 6,
    Lsm = 7,
    Limit = 8,
    Space = 9,
    Holder = 10,
    Listener = 11,
    Kernel = 12,
}

impl Cause {
    pub fn label(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Interpreter => "interpreter",
            Self::Mode => "mode",
            Self::Attribute => "attribute",
            Self::Mount => "mount",
            Self::Capability => "capability",
            Self::Seccomp => "seccomp",
            Self::Lsm => "lsm",
            Self::Limit => "limit",
            Self::Space => "space",
            Self::Holder => "holder",
            Self::Listener => "listener",
            Self::Kernel => "kernel",
        }
    }
}

/// Recordings store these tags.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Why {
    #[prost(enumeration = "Cause", tag = "1")]
    pub cause: i32,
    #[prost(bytes, tag = "2")]
    pub subject: Vec<u8>,
    #[prost(string, tag = "3")]
    pub text: String,
    /// The kernel said so during the call. Otherwise rtrace looked afterwards.
    #[prost(bool, tag = "4")]
    pub is_from_kernel: bool,
    /// Of a holder.
    #[prost(uint32, optional, tag = "5")]
    pub pid: Option<u32>,
    /// A file is simply not there, which programs meet all the time.
    #[prost(bool, tag = "6")]
    pub is_plain: bool,
}

impl Why {
    pub fn new(cause: Cause, subject: impl AsRef<std::ffi::OsStr>, text: String) -> Self {
        let subject = subject.as_ref().as_encoded_bytes().into();
        Self { cause: cause.into(), subject, text, ..Self::default() }
    }

    pub fn told_by_kernel(self) -> Self {
        Self { is_from_kernel: true, ..self }
    }
}
