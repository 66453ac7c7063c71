//! The structures of GPIO lines, counters, buffers and pidfds.

use crate::abi::constants::devices::*;
use crate::abi::short::*;

const NAME: Type = Chars(32);
const ALL_VALUES: Type = Array(&U8, 64);
const ATTRIBUTE_SIZE: usize = 16;

/// An attribute of lines, in so many bytes. One of a configuration has a mask behind it.
macro_rules! attributes {
    ($size:expr) => {
        if_bits(
            "num_attrs",
            WHOLE,
            &Counted(&Custom(Shape::LineAttribute, $size, $size), 10, "num_attrs"),
        )
    };
}

/// A field that the kernel fills in if it sets this bit of the mask.
macro_rules! fact {
    ($bit:literal, $kind:expr) => {
        if_bits("mask", 1 << $bit, &Returned(&$kind))
    };
}

pub const HANDLE_REQUEST: Type = Ordered(&HANDLE_FIELDS, &["lines"]);
pub const LINE_REQUEST: Type = Ordered(&LINE_FIELDS, &["num_lines"]);
pub const NEW_LINE_FACTS: Type = Ordered(&NEW_LINE_FIELDS, &["name", "consumer", "flags"]);

structs! {
    CHIP { name: NAME, label: NAME, lines: UINT }
    LINE_OFFSET { offset: UINT }
    OLD_LINE { line_offset: UINT, hidden: Array(&UINT, 17) }
    OLD_LINE_FACTS { hidden: UINT, flags: flags(&LINE_FLAGS), name: NAME, consumer: NAME }
    HANDLE_FIELDS {
        lineoffsets: Counted(&UINT, 64, "lines"), flags: flags(&HANDLE_FLAGS),
        default_values: Counted(&U8, 64, "lines"), consumer_label: NAME, lines: UINT, hidden: INT,
    }
    NEW_HANDLE { hidden: Array(&UINT, 90), fd: FD }
    EVENT_REQUEST {
        lineoffset: UINT, handleflags: flags(&HANDLE_FLAGS), eventflags: flags(&EDGES), consumer_label: NAME, hidden: INT,
    }
    NEW_EVENTS { hidden: Array(&UINT, 11), fd: FD }
    HANDLE_VALUES { values: ALL_VALUES }
    HANDLE_SETTINGS { flags: flags(&HANDLE_FLAGS), default_values: ALL_VALUES, hidden: Array(&UINT, 4) }

    NEW_LINE { hidden: Array(&UINT, 16), offset: UINT, hidden: Array(&UINT, 47) }
    NEW_LINE_FIELDS {
        name: NAME, consumer: NAME, hidden: UINT, num_attrs: UINT, flags: flags64(&NEW_LINE_FLAGS),
        attrs: attributes!(ATTRIBUTE_SIZE), padding: reserved!(4),
    }
    LINE_SETTINGS {
        flags: flags64(&NEW_LINE_FLAGS), num_attrs: UINT, padding: reserved!(5), attrs: attributes!(ATTRIBUTE_SIZE + 8),
    }
    LINE_FIELDS {
        offsets: Counted(&UINT, 64, "num_lines"), consumer: NAME, config: LINE_SETTINGS, num_lines: UINT,
        event_buffer_size: IfSet(&UINT), padding: reserved!(5), hidden: INT,
    }
    NEW_LINES { hidden: Array(&UINT, 147), fd: FD }
    LINE_MASK { hidden: U64, mask: HEX64 }
    LINE_BITS { bits: HEX64 }
    LINE_VALUES { bits: HEX64, mask: HEX64 }

    COMPONENT { r#type: enum_of(Width::Byte, &COMPONENTS), scope: enum_of(Width::Byte, &SCOPES), parent: U8, id: U8 }
    COUNTER_WATCH { component: COMPONENT, event: enum_of(Width::Byte, &COUNTER_EVENTS), channel: U8 }

    DMA_BUFFER { memfd: FD, flags: flags(&BUFFER_FLAGS), offset: U64, size: U64 }
    DMA_PIECE { memfd: FD, hidden: UINT, offset: U64, size: U64 }
    DMA_PIECES { flags: flags(&BUFFER_FLAGS), count: UINT, list: Tail(&DMA_PIECE, Count::Field("count")) }

    PROCESS_INFO {
        hidden: grows(64, Rest::Ignored), mask: Changing(&flags64(&PROCESS_FACTS)), cgroupid: fact!(2, U64),
        pid: fact!(0, INT), tgid: fact!(0, INT), ppid: fact!(0, INT), ruid: fact!(1, ID), rgid: fact!(1, ID),
        euid: fact!(1, ID), egid: fact!(1, ID), suid: fact!(1, ID), sgid: fact!(1, ID), fsuid: fact!(1, ID),
        fsgid: fact!(1, ID), exit_code: fact!(3, Array(&special(Width::Int, Notation::WaitStatus), 1)),
        coredump_mask: fact!(4, flags(&CORE_DUMPS)), coredump_signal: fact!(6, SIGNO), coredump_code: fact!(7, UINT),
        hidden: UINT, supported_mask: fact!(5, flags64(&PROCESS_FACTS)),
    }
}

/// A request states the size of its caller's version.
pub const fn process_info(size: usize) -> Type {
    Extensible(Completed, &PROCESS_INFO, Count::Fixed(size))
}
