//! Calls on AIO contexts and io_uring instances.

use super::io::SELECT_MASK;
use crate::abi::constants::uring::{self, NOP};
use crate::abi::layouts::*;
use crate::abi::names::system::*;
use crate::abi::short::*;
use crate::abi::{Call, Commands};

const EVENTS: Type = List(Out, &IO_EVENT, Count::Result(2));
const COUNT: Count = Count::Argument(3);
const OPCODE: Type = parts(
    Width::Int,
    &[
        Part::Always(0x7fff_ffff, Style::Enum(&URING_REGISTER)),
        Part::IfSet(0x8000_0000, Style::Flags(&URING_REGISTERED)),
    ],
);
/// With `IORING_ENTER_EXT_ARG` but not `IORING_ENTER_EXT_ARG_REG`, it is more than a signal set.
const WAIT_ARGUMENT: Type = Choice(
    Selector::Argument(3, 0x48),
    &[
        (8, Choice(Selector::Argument(5, WHOLE), &[(24, input(&URING_WAIT))], &ADDRESS)),
        (0x40, ULONG),
    ],
    &mask_in(5),
);
const FILE: Type = Type::Int(Width::Int, Style::FdOr(&URING_SKIPPED_FILE));
const ENTRY_FLAGS: Type = flags_of(Width::Byte, &URING_ENTRY_FLAGS);
const OPERATION: Type = enum_of(Width::Byte, &URING_OPERATION);
const TAGS: Type = Wide(&List(In, &HEX64, Count::Field("nr")));

/// With this flag, a ring is given by its index among the registered ones, which is no descriptor.
const fn ring(flags: usize, is_registered: u64, index: &'static Type) -> Type {
    Either(Selector::Argument(flags, is_registered), index, &FD)
}

/// A structure that is read only where the last argument has this value.
macro_rules! counted {
    ($count:literal, $pointer:expr) => {
        Choice(Selector::Argument(3, LOW), &[($count, $pointer)], &ADDRESS)
    };
}

macro_rules! resources {
    ($item:expr) => {
        sized_in(&Struct(fields! {
            hidden: grows(32, Rest::Bytes), nr: UINT, flags: flags(&URING_RESOURCE_FLAGS), resv2: IfSet(&HEX64),
            data: Wide(&List(In, &$item, Count::Field("nr"))), tags: TAGS,
        }), 3)
    };
}

macro_rules! updates {
    ($item:expr) => {
        sized_in(&Struct(fields! {
            hidden: grows(32, Rest::Bytes), offset: UINT, resv: IfSet(&HEX),
            data: Wide(&List(In, &$item, Count::Field("nr"))), tags: TAGS, nr: UINT, resv2: IfSet(&HEX),
        }), 3)
    };
}

/// The union that ends a queue entry, which for these operations holds attributes if its last word is set.
macro_rules! with_attributes {
    ($($operation:ident)*) => {
        Switch("opcode", &[$((uring::$operation, Either(Selector::Field("hidden", WHOLE), &ATTRIBUTES, &VALUE))),*], &VALUE)
    };
}

/// A query, with what its `next_entry` is shown as.
macro_rules! query {
    ($next:expr) => {
        staged!(
            only!(QUERY; query_data query_op size result __resv),
            only!(Struct(fields!(next_entry: $next, query_data: if_bits("query_data", WHOLE, &QUERY_DATA), query_op: UINT, size: UINT)); query_data next_entry),
            Left,
            Within
        )
    };
}

const QUERY_DATA: Type = if_bits(
    "size",
    WHOLE,
    &Switch(
        "query_op",
        &[
            (0, Wide(&Pointer(Left, &KNOWN_OPERATIONS))),
            (1, Wide(&Pointer(Left, &RECEIVE_FEATURES))),
            (2, Wide(&Pointer(Left, &QUEUE_HEADER))),
            (3, Wide(&Pointer(Left, &RECEIVE_EVENTS))),
        ],
        &ADDRESS64,
    ),
);
/// Queries are chained. Any after the third is shown as its address.
const QUERIES: Type = query!(Wide(&query!(Wide(&query!(ADDRESS64)))));

structs! {
    FILES_UPDATE { offset: UINT, resv: IfSet(&HEX), fds: Wide(&List(In, &FILE, COUNT)) }
    RESTRICTION {
        opcode: enum_of(Width::Short, &URING_RESTRICTION),
        sqe_flags: Switch("opcode", &[
            (0, Struct(fields!(register_op: enum_of(Width::Byte, &URING_REGISTER)))),
            (1, Struct(fields!(sqe_op: OPERATION))),
            (2, ENTRY_FLAGS),
            (3, ENTRY_FLAGS),
        ], &Aside("op", &HEX8)),
        resv: IfSet(&HEX8), resv2: IfSet(&Array(&HEX, 3)),
    }
    RING_FD {
        offset: Switch("offset", &[(LOW, INT)], &UINT), resv: IfSet(&HEX), data: FD, hidden: UINT,
    }
    RING_SLOT { offset: UINT, resv: IfSet(&HEX), data: IfSet(&HEX64) }
    BUFFER_RING {
        ring_addr: ADDRESS64, ring_entries: UINT, bgid: U16, flags: in_strace(&HEX16, &flags_of(Width::Short, &URING_BUFFER_RING)),
        min_left: UINT, resv: IfSet(&Array(&HEX, 5)),
    }
    CANCELLATION {
        addr: ADDRESS64, fd: FD, flags: flags(&URING_CANCEL), timeout: Struct(fields!(tv_sec: I64, tv_nsec: I64)), opcode: OPERATION,
        pad: IfSet(&Array(&HEX8, 7)), pad2: IfSet(&Array(&HEX64, 3)),
    }
    FILE_RANGE { off: UINT, len: UINT, resv: IfSet(&HEX64) }
    BUFFER_STATUS { buf_group: HEX, head: Changing(&HEX), resv: IfSet(&Array(&HEX, 8)) }
    NAPI {
        busy_poll_to: HEX, prefer_busy_poll: HEX8, opcode: enum_of(Width::Byte, &URING_NAPI),
        pad: IfSet(&Array(&HEX8, 2)), op_param: Switch("opcode", &[(0, one_of(&URING_NAPI_TRACKING))], &HEX),
        resv: IfSet(&HEX),
    }
    CLOCK { clockid: CLOCK_ID, __resv: IfSet(&Array(&HEX, 3)) }
    CLONING {
        src_fd: FD, flags: flags(&URING_CLONE), src_off: UINT, dst_off: UINT, nr: UINT, pad: IfSet(&Array(&HEX, 3)),
    }
    MESSAGE {
        opcode: URING_OPERATION_NAME, flags: ENTRY_FLAGS, ioprio: U16, fd: FD, off: HEX64, addr: HEX64, len: UINT,
        rw_flags: Switch("opcode", &[
            (uring::IORING_OP_NOP, NOP_FLAGS),
            (uring::IORING_OP_NOP128, NOP_FLAGS),
            (uring::IORING_OP_MSG_RING, Struct(fields!(msg_ring_flags: flags(&URING_MESSAGE_FLAGS)))),
            (uring::IORING_OP_FIXED_FD_INSTALL, Struct(fields!(install_fd_flags: flags(&URING_INSTALL_FLAGS)))),
        ], &HEX),
        user_data: HEX64, buf_index: HEX16, personality: U16, file_index: HEX,
        last: with_attributes!(
            IORING_OP_READ IORING_OP_READV IORING_OP_READ_FIXED IORING_OP_READV_FIXED IORING_OP_READ_MULTISHOT
            IORING_OP_WRITE IORING_OP_WRITEV IORING_OP_WRITE_FIXED IORING_OP_WRITEV_FIXED
            IORING_OP_SEND IORING_OP_SEND_ZC IORING_OP_SENDMSG IORING_OP_RECV IORING_OP_RECV_ZC IORING_OP_RECVMSG
        ),
        hidden: U64,
    }
    NOP_FLAGS { nop_flags: flags(&NOP) }
    VALUE { optval: HEX64 }
    ATTRIBUTES { attr_ptr: ADDRESS64, attr_type_mask: Overlaid(&flags64(&URING_ATTRIBUTES)) }
    REFILL_OFFSETS { head: UINT, tail: UINT, rqes: UINT, __resv2: IfSet(&HEX), __resv: IfSet(&Array(&HEX64, 2)) }
    RECEIVE_QUEUE {
        if_idx: UINT, if_rxq: UINT, rq_entries: UINT, flags: flags(&URING_RECEIVE), area_ptr: ADDRESS64,
        region_ptr: ADDRESS64, offsets: REFILL_OFFSETS, zcrx_id: UINT, rx_buf_len: UINT, event_desc: ADDRESS64,
        __resv: IfSet(&Array(&HEX64, 2)),
    }
    EXPORT { zcrx_fd: FD, __resv1: IfSet(&Array(&HEX, 11)) }
    FLUSH { __resv: IfSet(&Array(&HEX64, 6)) }
    ARMING { event_type: one_of(&URING_RECEIVE_EVENT), __resv: IfSet(&Array(&HEX, 11)) }
    RECEIVE_CONTROL {
        zcrx_id: UINT, op: one_of(&URING_RECEIVE_CONTROL), __resv: IfSet(&Array(&HEX64, 2)),
        details: Switch("op", &[
            (0, Struct(fields!(zc_flush: FLUSH))),
            (1, Struct(fields!(zc_export: Returned(&EXPORT)))),
            (2, Struct(fields!(zc_arm_event: ARMING))),
        ], &Unused),
    }
    QUERY {
        next_entry: ADDRESS64, query_data: ADDRESS64, query_op: one_of(&URING_QUERY), size: Changing(&UINT),
        result: Changing(&INT), __resv: IfSet(&Array(&HEX, 3)),
    }
    KNOWN_OPERATIONS {
        nr_request_opcodes: UINT, nr_register_opcodes: UINT, feature_flags: flags64(&URING_FEATURES),
        ring_setup_flags: flags64(&URING_SETUP), enter_flags: flags64(&URING_ENTER),
        sqe_flags: flags64(&URING_ENTRY_FLAGS), nr_query_opcodes: UINT, __pad: IfSet(&HEX),
    }
    RECEIVE_FEATURES {
        register_flags: flags64(&URING_RECEIVE), area_flags: flags64(&URING_AREA_FLAGS), nr_ctrl_opcodes: UINT,
        features: HEX, rq_hdr_size: UINT, rq_hdr_alignment: UINT, __resv2: IfSet(&HEX64),
    }
    QUEUE_HEADER { hdr_size: U64, hdr_alignment: U64 }
    RECEIVE_EVENTS {
        event_flags: HEX, stats_size: UINT, stats_off_alignment: UINT, __resv1: IfSet(&HEX),
        __resv2: IfSet(&Array(&HEX64, 4)),
    }
    REGION { region_uptr: ADDRESS64, flags: flags64(&URING_REGION), __resv: IfSet(&Array(&HEX64, 2)) }
}

#[rustfmt::skip]
const MESSAGE_ORDER: &[&str] = &[
    "opcode", "flags", "ioprio", "fd", "off", "addr", "len", "rw_flags", "nop_flags", "msg_ring_flags",
    "install_fd_flags", "user_data", "buf_index", "personality", "file_index", "attr_type_mask",
];
const SIZES_ORDER: &[&str] = &["sq_entries", "cq_entries", "flags", "sq_off", "cq_off"];

static REGISTER: Commands = Commands {
    position: 1,
    mask: 0x7fff_ffff,
    shared: 2,
    list: commands! {
        IORING_REGISTER_BUFFERS (arg: List(In, &IOVEC, COUNT), nr_args: UINT);
        IORING_REGISTER_FILES | IORING_REGISTER_EVENTFD | IORING_REGISTER_EVENTFD_ASYNC (arg: List(In, &FD, COUNT), nr_args: UINT);
        IORING_REGISTER_FILES_UPDATE (arg: input(&FILES_UPDATE), nr_args: UINT);
        IORING_REGISTER_PROBE (arg: Buffer(Exchanged, COUNT, Content::RingProbe), nr_args: UINT);
        IORING_REGISTER_RESTRICTIONS (arg: List(In, &RESTRICTION, COUNT), nr_args: UINT);
        IORING_REGISTER_FILES2 (arg: resources!(FD), nr_args: UINT);
        IORING_REGISTER_BUFFERS2 (arg: resources!(IOVEC), nr_args: UINT);
        IORING_REGISTER_FILES_UPDATE2 (arg: updates!(FILE), nr_args: UINT);
        IORING_REGISTER_BUFFERS_UPDATE (arg: updates!(IOVEC), nr_args: UINT);
        IORING_REGISTER_IOWQ_AFF (arg: Buffer(In, COUNT, Content::CpuSet), nr_args: UINT);
        IORING_REGISTER_IOWQ_MAX_WORKERS (arg: Either(Selector::Argument(3, LOW), &Buffer(Exchanged, COUNT, Content::RingWorkers), &List(In, &UINT, COUNT)), nr_args: UINT);
        IORING_REGISTER_RING_FDS (arg: List(In, &RING_FD, COUNT), nr_args: UINT);
        IORING_UNREGISTER_RING_FDS (arg: List(In, &RING_SLOT, COUNT), nr_args: UINT);
        IORING_REGISTER_PBUF_RING | IORING_UNREGISTER_PBUF_RING (arg: counted!(1, input(&BUFFER_RING)), nr_args: UINT);
        IORING_REGISTER_SYNC_CANCEL (arg: counted!(1, input(&CANCELLATION)), nr_args: UINT);
        IORING_REGISTER_FILE_ALLOC_RANGE (arg: counted!(1, input(&FILE_RANGE)), nr_args: UINT);
        IORING_REGISTER_PBUF_STATUS (arg: counted!(1, Either(Selector::Success, &input(&BUFFER_STATUS), &ADDRESS)), nr_args: UINT);
        IORING_REGISTER_NAPI (arg: counted!(1, Pointer(Exchanged, &NAPI)), nr_args: UINT);
        IORING_UNREGISTER_NAPI (arg: counted!(1, output(&NAPI)), nr_args: UINT);
        IORING_REGISTER_CLOCK (arg: counted!(0, input(&CLOCK)), nr_args: UINT);
        IORING_REGISTER_CLONE_BUFFERS (arg: counted!(1, input(&CLONING)), nr_args: UINT);
        IORING_REGISTER_SEND_MSG_RING (arg: counted!(1, input(&Ordered(&MESSAGE, MESSAGE_ORDER))), nr_args: UINT);
        IORING_REGISTER_ZCRX_IFQ (arg: counted!(1, input(&RECEIVE_QUEUE)), nr_args: UINT);
        IORING_REGISTER_RESIZE_RINGS (arg: counted!(1, input(&Ordered(&URING_SIZES, SIZES_ORDER))), nr_args: UINT);
        IORING_REGISTER_ZCRX_CTRL (arg: counted!(1, input(&RECEIVE_CONTROL)), nr_args: UINT);
        IORING_REGISTER_QUERY (arg: counted!(0, QUERIES), nr_args: UINT);
        IORING_REGISTER_MEM_REGION (arg: counted!(1, input(&REGION)), nr_args: UINT);
    },
};

pub const CALLS: &[Call] = calls! {
    io_setup [MEMORY] (nr_events: UINT, ctx_id: output(&ADDRESS));
    io_destroy [MEMORY] (ctx_id: ADDRESS);
    io_submit [] (ctx_id: ADDRESS, nr: LONG, iocbpp: List(In, &input(&IOCB), Count::AtMost(1, isize::MAX as usize)));
    io_cancel [] (ctx_id: ADDRESS, iocb: input(&CANCELLED_IOCB), result: output(&IO_EVENT));
    io_getevents [] (ctx_id: ADDRESS, min_nr: LONG, nr: LONG, events: EVENTS, timeout: input(&TIMESPEC));
    io_pgetevents [] (ctx_id: ADDRESS, min_nr: LONG, nr: LONG, events: EVENTS, timeout: input(&TIMESPEC), usig: SELECT_MASK);
    io_pgetevents_time64 [] (ctx_id: ADDRESS, min_nr: LONG, nr: LONG, events: EVENTS, timeout: input(&TIMESPEC64), usig: SELECT_MASK);
    io_uring_setup [DESC] (entries: UINT, params: input(&URING_PARAMS)) -> NEW_FD;
    io_uring_enter [DESC SIGNAL] (fd: ring(3, 0x10, &INT), to_submit: UINT, min_complete: UINT, flags: flags(&URING_ENTER), arg: WAIT_ARGUMENT, argsz: ULONG);
    io_uring_register [DESC MEMORY] (fd: ring(1, 0x8000_0000, &UINT), opcode: OPCODE, arg: ADDRESS, nr_args: UINT) => REGISTER;
};
