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

    pub fn of_event(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|call| call.event_name() == name)
    }
}
