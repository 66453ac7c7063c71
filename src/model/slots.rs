//! What was copied from the target at one event: a run of slots, each a header and its bytes.

use serde::{Deserialize, Serialize, Serializer};

use super::{shared_enum, shared_struct};

shared_enum! {
    /// What a slot holds. Recordings store these numbers.
    pub enum SlotKind {
        Memory = 0,
        /// An input that could not be read at entry, copied at exit.
        Retried = 1,
        Stack = 2,
        /// The kernel's `pt_regs`.
        Registers = 3,
        /// A [`Descriptor`]; the address is its number.
        Descriptor = 4,
        /// The argument strings on the stack of the program that exec started.
        NewArguments = 5,
        /// The path that exec was given, from the same stack.
        NewPath = 6,
        /// The mask in the signal frame that `rt_sigreturn` restores.
        SignalMask = 7,
        /// One word, which stands in place of the address.
        Value = 8,
        /// The record is full, so every slot that would have followed is without room.
        Overflow = 9,
        /// The addresses of the kernel's own frames.
        KernelChain = 10,
        /// Its bytes are the slots of the program that copies an interpreter's frames, and its tag
        /// says which runtime's.
        Interpreter = 11,
        /// Of the stack that a handler on an alternate one has interrupted.
        InterruptedStack = 12,
        /// In place of `Registers`, only the stack pointer and the program counter. Its address is
        /// the ABI. No recording has one.
        Place = 13,
        /// Starts the items of a container, which its address tells from others.
        Walk = 14,
        /// The address of a container's next item, or in turn of a map's keys and values.
        Item = 15,
        /// Its address is a `WalkEnd`.
        WalkEnd = 16,
        /// As `Descriptor`, at the end of a call that has failed. It is never shown.
        Whereabouts = 17,
        Credentials = 18,
        /// The strings of the environment that an exec has given its program.
        Environment = 19,
        /// These three hold the structures of their names.
        Sleep = 20,
        Resumption = 21,
        Waking = 22,
        /// What a connection has carried. Its tag is a `TrafficTag`.
        Traffic = 23,
        /// Only from a recording: the frames' addresses. Its own address is why they end.
        Chain = 64,
        /// Only in a recording: what unwinding has found of each frame, beside its address.
        Frames = 65,
        /// Only in a recording's file: an `Interpreter` slot, as the numbers of its pieces.
        Shared = 66,
    }

    pub enum SlotStatus {
        Read = 0,
        /// There was more than the limit allows.
        Cut = 1,
        Unreadable = 2,
        /// It was not read, because the record had no room left.
        NoRoom = 3,
    }

    /// Why a container has no more items. Recordings store these numbers.
    pub enum WalkEnd {
        Whole = 0,
        Cut = 1,
        /// It is damaged, or another thread was changing it.
        Broken = 2,
        /// It is a Go map that was never made.
        Nil = 3,
    }

    pub enum DescriptorFlag {
        WholePath = 1,
        Deleted = 2,
        /// The file is in no directory: a pipe, a memfd or the like.
        Unmounted = 4,
    }
}

shared_struct! {
    /// The slot's bytes follow, padded to a multiple of eight.
    pub struct SlotHeader {
        pub address: u64,
        pub size: u32,
        pub kind: u8,
        pub status: u8,
        /// Which of a probe's values it belongs to.
        pub tag: u16,
    }

    /// What a descriptor refers to. After it come the components of its path, last one first and
    /// each ending in NUL, or the address of a Unix socket.
    #[derive(Default)]
    pub struct Descriptor {
        pub inode: u64,
        pub peer_inode: u64,
        pub filesystem: u32,
        /// In the kernel's own encoding: 20 bits of minor number below the major one.
        pub device: u32,
        pub mode: u16,
        pub flags: u16,
        pub family: u16,
        pub socket_type: u16,
        pub protocol: u16,
        pub local_port: u16,
        pub remote_port: u16,
        pub padding: u16,
        pub local_address: [u8; 16],
        pub remote_address: [u8; 16],
    }
}

/// The tag of the copy of an operation's iovec array, which need not outlast the submission.
pub const VECTOR_TAG: u16 = 1;

impl SlotKind {
    /// All that is copied only for an event's stack.
    pub const OF_STACKS: [Self; 5] = [
        Self::Registers,
        Self::Stack,
        Self::KernelChain,
        Self::Interpreter,
        Self::InterruptedStack,
    ];
}

impl Descriptor {
    pub const WHOLE_PATH: u16 = DescriptorFlag::WholePath as u16;
    pub const DELETED: u16 = DescriptorFlag::Deleted as u16;
    pub const UNMOUNTED: u16 = DescriptorFlag::Unmounted as u16;

    /// An eventfd's count, a pidfd's process, a signalfd's mask, a namespace's inode or the number of
    /// a terminal's other end. Such a file has no use for the
    /// fields of a socket, so they hold this. An eventfd's id is its `device`, and whether it is a
    /// semaphore its `protocol`.
    pub fn anonymous_state(&self) -> Option<u64> {
        (self.socket_type != 0).then_some(self.peer_inode)
    }

    pub fn set_anonymous_state(&mut self, state: u64) {
        (self.socket_type, self.peer_inode) = (1, state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot<'a> {
    pub kind: SlotKind,
    pub status: SlotStatus,
    pub tag: u16,
    pub address: u64,
    pub data: &'a [u8],
}

impl SlotStatus {
    fn has_bytes(self) -> bool {
        matches!(self, Self::Read | Self::Cut)
    }
}

impl<'a> Slot<'a> {
    pub fn new(kind: SlotKind, address: u64, data: &'a [u8]) -> Self {
        Self { kind, status: SlotStatus::Read, tag: 0, address, data }
    }

    #[inline]
    fn read(
        SlotHeader { address, kind, status, tag, .. }: SlotHeader,
        data: &'a [u8],
    ) -> Option<Self> {
        Some(Self {
            kind: kind.try_into().ok()?,
            status: status.try_into().ok()?,
            tag,
            address,
            data,
        })
    }

    pub fn was_read(&self) -> bool {
        self.status.has_bytes()
    }

    #[inline]
    pub fn append_to(&self, buffer: &mut Vec<u8>) {
        let Self { kind, status, tag, address, data } = *self;
        let (size, kind, status) = (data.len() as u32, kind as u8, status as u8);
        buffer.extend_from_slice(bytemuck::bytes_of(&SlotHeader {
            address,
            size,
            kind,
            status,
            tag,
        }));
        buffer.extend_from_slice(data);
        buffer.resize(buffer.len().next_multiple_of(8), 0);
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Slots<'a>(pub &'a [u8]);

/// As one run of bytes, since a derived form would go through a stack one byte at a time.
impl Serialize for Slots<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl<'a> Slots<'a> {
    /// Passes over the kinds that only a later release knows. `filter` and `filter_map` would each
    /// make a call for every slot, unless the build optimises across crates.
    #[inline]
    fn matching(self, is_wanted: impl Fn(&SlotHeader) -> bool) -> impl Iterator<Item = Slot<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            loop {
                let (header, body) = rest.split_at_checked(size_of::<SlotHeader>())?;
                let header: SlotHeader = bytemuck::pod_read_unaligned(header);
                let data = body.get(..header.size as usize)?;
                rest = body.get(data.len().next_multiple_of(8)..).unwrap_or_default();
                if is_wanted(&header)
                    && let Some(slot) = Slot::read(header, data)
                {
                    return Some(slot);
                }
            }
        })
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Slot<'a>> {
        self.matching(|_| true)
    }

    /// The address and bytes of each slot of one kind that could be read.
    #[inline]
    pub fn of_kind(self, kind: SlotKind) -> impl Iterator<Item = (u64, &'a [u8])> {
        let is_wanted = move |header: &SlotHeader| {
            header.kind == kind as u8 && header.status.try_into().is_ok_and(SlotStatus::has_bytes)
        };
        self.matching(is_wanted).map(|slot| (slot.address, slot.data))
    }

    #[inline]
    pub fn tagged(self, kind: SlotKind, tag: u16) -> Option<Slot<'a>> {
        self.matching(|header| header.tag == tag && header.kind == kind as u8).next()
    }

    /// None where it could not be read.
    #[inline]
    pub fn word(self, tag: u16) -> Option<u64> {
        self.tagged(SlotKind::Value, tag).filter(Slot::was_read).map(|slot| slot.address)
    }

    pub fn has_stack(self) -> bool {
        self.iter().any(|slot| {
            matches!(slot.kind, SlotKind::Registers | SlotKind::Place | SlotKind::Chain)
        })
    }

    /// Whether anything was left out for want of room.
    #[inline]
    pub fn lacked_room(self) -> bool {
        self.matching(|header| header.status == SlotStatus::NoRoom as u8).next().is_some()
    }

    /// The slots of every other kind.
    pub fn without(self, kinds: &[SlotKind]) -> Vec<u8> {
        const USUAL_SIZE: usize = 256;
        let mut kept = Vec::with_capacity(self.0.len().min(USUAL_SIZE));
        for slot in self.matching(|header| kinds.iter().all(|&kind| kind as u8 != header.kind)) {
            slot.append_to(&mut kept);
        }
        kept
    }

    pub fn append(buffer: &mut Vec<u8>, kind: SlotKind, address: u64, data: &[u8]) {
        Slot::new(kind, address, data).append_to(buffer);
    }
}
