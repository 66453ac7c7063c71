//! What the probes of `--heap` are called. Recordings store these names.

/// What an allocator's function does, and so which of its arguments matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapCall {
    Allocate,
    /// Its size is the product of two arguments.
    AllocateItems,
    /// Its size comes second.
    AllocateAligned,
    /// It stores the block through its first argument.
    AllocateThrough,
    Resize,
    Free,
}

/// The event that samples page faults, for a runtime with a heap of its own, and how many each stands for.
pub const HEAP_FAULTS: &str = "heap_faults";
pub const FAULTS_PER_SAMPLE: u64 = 16;

impl HeapCall {
    const ALL: [Self; 6] = [
        Self::Allocate,
        Self::AllocateItems,
        Self::AllocateAligned,
        Self::AllocateThrough,
        Self::Resize,
        Self::Free,
    ];

    pub fn event_name(self) -> &'static str {
        match self {
            Self::Allocate => "heap_malloc",
            Self::AllocateItems => "heap_calloc",
            Self::AllocateAligned => "heap_memalign",
            Self::AllocateThrough => "heap_posix_memalign",
            Self::Resize => "heap_realloc",
            Self::Free => "heap_free",
        }
    }

    /// The positions of the first and the last of the arguments whose product is the size.
    pub fn size_arguments(self) -> Option<[usize; 2]> {
        match self {
            Self::Allocate => Some([0, 0]),
            Self::AllocateItems => Some([0, 1]),
            Self::AllocateAligned | Self::Resize => Some([1, 1]),
            Self::AllocateThrough => Some([2, 2]),
            Self::Free => None,
        }
    }

    pub fn of_event(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|call| call.event_name() == name)
    }
}
