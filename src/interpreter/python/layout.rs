//! Where each version keeps what we read in a 64-bit build.
//!
//! The offsets are those of `PyThreadState`, of the frame and of `PyCodeObject` in its headers.

use std::ops::Range;

/// These five lie further on by a layout's `header`.
pub const OBJECT_TYPE: u64 = 8;
/// A type's `tp_basicsize`.
pub const TYPE_SIZE: u64 = 32;
/// Of a string in characters, and of a bytes object.
pub const LENGTH: u64 = 16;
pub const BYTES_DATA: u64 = 32;
pub const STRING_STATE: u64 = 32;
/// These bits of that say that a string has its characters after its header, and that they are ASCII.
pub const COMPACT: u64 = 0x20;
pub const ASCII: u64 = 0x40;
/// A frame that belongs to a generator is shown even before its first instruction.
pub const OWNED_BY_GENERATOR: u8 = 1;
/// A frame with this owner or a later one only marks an entry from C.
pub const OWNED_BY_C: u8 = 3;
/// From 3.14, a frame's reference to its code has flags in these bits.
pub const REFERENCE_FLAGS: u64 = 3;
/// Where 3.11's `_PyCFrame` has its frame, and then the previous one.
pub const C_FRAME_LINKS: u64 = 8;

/// A thread's state has the next one of its interpreter here, and then that interpreter.
pub const NEXT_THREAD: u64 = 8;
pub const INTERPRETER: u64 = 16;
pub const NEXT_INTERPRETER: u64 = 0;

/// The way to a thread's states in other interpreters.
#[derive(Clone, Copy)]
pub struct Interpreters {
    // In an interpreter.
    pub first_thread: u64,
    pub runtime: u64,
    /// In the runtime.
    pub newest: u64,
}

/// How a version tells which frames one native call of its loop runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entries {
    /// Each frame that is running has a call to itself.
    EachFrame,
    /// A second chain, on the native stack, has the innermost frame of each call.
    CFrames,
    /// A frame without code, on the native stack, follows those of each call.
    Shims,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub minor: u64,
    /// How much longer every object's header is, in a free-threaded build.
    pub header: u64,
    /// How far up the bits of a string's state lie.
    pub string_shift: u32,
    /// Otherwise a thread has its state under a key.
    pub has_local_state: bool,
    /// Where threads run copies of the bytecode: a frame's index in its code's array of them, and that array.
    pub copies: Option<[u64; 2]>,
    pub entries: Entries,
    /// None where the thread's key follows it from one interpreter to another.
    pub interpreters: Option<Interpreters>,
    // In the thread's state.
    pub thread_id: u64,
    /// The offsets of the loads that lead to the innermost frame.
    pub to_frame: &'static [u64],
    // In a frame.
    pub code: u64,
    pub previous: u64,
    /// An index up to 3.10, and an address after that.
    pub instruction: u64,
    /// In 3.9 this is one while the frame runs, in 3.10 it is not negative then, and after that it
    /// is the frame's owner.
    pub state: u64,
    // In a code object.
    pub first_line: u64,
    pub file: u64,
    /// The qualified one, which code has from 3.11.
    pub name: u64,
    pub line_table: u64,
    /// The index of the instruction from which a frame counts as started.
    pub first_traceable: Option<u64>,
    /// Tells the versions apart: that of a frame up to 3.10, and after that of a code object, whose
    /// instructions follow it.
    pub type_size: u64,
    /// Where a string's characters start if they are ASCII, and if not.
    pub characters: [u64; 2],
}

const V3_9: Layout = Layout {
    minor: 9,
    header: 0,
    string_shift: 0,
    has_local_state: false,
    copies: None,
    entries: Entries::EachFrame,
    interpreters: Some(Interpreters { first_thread: 8, runtime: 16, newest: 32 }),
    thread_id: 176,
    to_frame: &[24],
    code: 32,
    previous: 24,
    instruction: 104,
    state: 116,
    first_line: 40,
    file: 104,
    name: 112,
    line_table: 120,
    first_traceable: None,
    type_size: 368,
    characters: [48, 72],
};
const V3_10: Layout = Layout { minor: 10, instruction: 96, state: 108, type_size: 360, ..V3_9 };
const V3_11: Layout = Layout {
    minor: 11,
    entries: Entries::CFrames,
    interpreters: Some(Interpreters { first_thread: 16, runtime: 40, newest: 40 }),
    thread_id: 152,
    to_frame: &[56, C_FRAME_LINKS],
    previous: 48,
    instruction: 56,
    state: 69,
    first_line: 72,
    file: 112,
    name: 128,
    line_table: 136,
    first_traceable: Some(168),
    type_size: 184,
    ..V3_10
};
const V3_12: Layout = Layout {
    minor: 12,
    entries: Entries::Shims,
    interpreters: None,
    thread_id: 136,
    to_frame: &[56, 0],
    code: 0,
    previous: 8,
    state: 70,
    first_line: 68,
    first_traceable: Some(176),
    type_size: 192,
    characters: [40, 56],
    ..V3_11
};
const V3_13: Layout = Layout {
    minor: 13,
    thread_id: 152,
    to_frame: &[72],
    first_traceable: Some(184),
    type_size: 200,
    ..V3_12
};
const V3_14: Layout =
    Layout { minor: 14, state: 74, first_traceable: Some(192), type_size: 208, ..V3_13 };

const V3_15: Layout = Layout { minor: 15, has_local_state: true, thread_id: 176, ..V3_14 };

const FREE_3_13: Layout = Layout {
    header: 16,
    first_line: 84,
    file: 128,
    name: 144,
    line_table: 152,
    first_traceable: Some(200),
    type_size: 216,
    characters: [56, 72],
    ..V3_13
};
const FREE_3_14: Layout = Layout {
    minor: 14,
    string_shift: 6,
    copies: Some([72, 224]),
    state: 78,
    first_traceable: Some(208),
    type_size: 232,
    ..FREE_3_13
};

pub const LAYOUTS: [Layout; 9] =
    [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14, FREE_3_13, FREE_3_14, V3_15];

/// What tells a layout. Recordings store it.
pub fn build_number(minor: u64, is_free_threaded: bool) -> u64 {
    minor | u64::from(is_free_threaded) << 8
}

impl Layout {
    pub fn of(build: u64) -> Option<&'static Self> {
        LAYOUTS.iter().find(|layout| layout.build() == build)
    }

    pub fn build(&self) -> u64 {
        build_number(self.minor, self.header > 0)
    }

    /// The part of a frame that is copied.
    pub fn frame_fields(&self) -> Range<u64> {
        self.instruction..self.state + 1
    }

    /// The part of a code object that is copied.
    pub fn code_fields(&self) -> Range<u64> {
        self.first_line..self.first_traceable.map_or(self.line_table + 8, |last| last + 4)
    }
}
