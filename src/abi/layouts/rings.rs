//! The two interfaces for asynchronous I/O: AIO and io_uring.

use super::{IOVEC, SIGSET, TIMESPEC64};
use crate::abi::names::{file, system as names};
use crate::abi::short::*;

pub const URING_OPERATION_NAME: Type =
    Type::Int(Width::Byte, Style::DecimalEnum(&names::URING_OPERATION));
pub const URING_PARAMS: Type =
    Ordered(&SETUP_PARAMS, &["flags", "sq_thread_cpu", "sq_thread_idle", "wq_fd", "resv"]);

const SETUP_FLAGS: Type = flags(&names::URING_SETUP);
const ATTACHES_WORKERS: u64 = 0x20;
const AIO_FLAGS: Type = IfSet(&flags(&names::AIO_FLAGS));
const AIO_EVENT_FD: Type = Either(Selector::Field("aio_flags", 1), &FD, &IfSet(&HEX));
const AIO_COUNT: Count = Count::Field("aio_nbytes");

macro_rules! control_block {
    ($($rest:tt)*) => {
        Struct(fields! {
            aio_data: HEX64, aio_key: IfSet(&UINT), aio_rw_flags: IfSet(&flags(&file::READ_WRITE)),
            aio_lio_opcode: Type::Int(Width::Short, Style::DecimalEnum(&names::AIO_COMMAND)),
            aio_reqprio: Either(
                Selector::Field("aio_flags", 2), &special(Width::Short, Notation::IoPriority), &IfSet(&SHORT),
            ),
            aio_fildes: FD, $($rest)*
        })
    };
}

/// `kind` for a command that moves data, or that polls too.
macro_rules! moving {
    ($kind:expr $(, $poll:literal)?) => {
        Switch("aio_lio_opcode", &[(0, $kind), (1, $kind), (7, $kind), (8, $kind) $(, ($poll, $kind))?], &Unused)
    };
}

pub const IOCB: Type = control_block! {
    aio_buf: Switch("aio_lio_opcode", &[
        (0, HEX64),
        (1, Wide(&Buffer(In, AIO_COUNT, Content::Data))),
        (5, flags64(&file::POLL)),
        (7, Wide(&List(In, &IOVEC, AIO_COUNT))),
        (8, Wide(&List(In, &FILLED_IOVEC, AIO_COUNT))),
    ], &Unused),
    aio_nbytes: Switch("aio_lio_opcode", &[(0, U64), (1, U64)], &Unused), aio_offset: moving!(I64),
    hidden: U64, aio_flags: moving!(AIO_FLAGS, 5), aio_resfd: moving!(AIO_EVENT_FD, 5),
};
pub const CANCELLED_IOCB: Type = control_block!(hidden: Array(&U64, 4), aio_flags: Switch("aio_flags", &[], &Struct(fields!(hidden: UINT))), hidden: UINT);

structs! {
    FILLED_IOVEC { iov_base: Buffer(In, Count::Field("iov_len"), Content::Data), iov_len: ULONG }
    IO_EVENT { data: HEX64, obj: HEX64, res: I64, res2: I64 }

    SUBMISSION_OFFSETS {
        head: UINT, tail: UINT, ring_mask: UINT, ring_entries: UINT, flags: UINT, dropped: UINT,
        array: UINT, resv1: IfSet(&HEX), user_addr: HEX64,
    }
    COMPLETION_OFFSETS {
        head: UINT, tail: UINT, ring_mask: UINT, ring_entries: UINT, overflow: UINT, cqes: UINT,
        flags: UINT, resv1: IfSet(&HEX), user_addr: HEX64,
    }
    SETUP_PARAMS {
        sq_entries: Returned(&UINT), cq_entries: Returned(&UINT), flags: SETUP_FLAGS,
        sq_thread_cpu: HEX, sq_thread_idle: UINT, features: Returned(&flags(&names::URING_FEATURES)),
        wq_fd: if_bits("flags", ATTACHES_WORKERS, &FD), resv: IfSet(&Array(&HEX, 3)),
        sq_off: Returned(&SUBMISSION_OFFSETS), cq_off: Returned(&COMPLETION_OFFSETS),
    }
    RING_ADDRESS { user_addr: HEX64 }
    URING_SIZES {
        sq_entries: UINT, cq_entries: UINT, flags: SETUP_FLAGS, hidden: Array(&UINT, 4),
        resv: IfSet(&Array(&HEX, 3)),
        hidden: Array(&UINT, 8), sq_off: IfSet(&RING_ADDRESS), hidden: Array(&UINT, 8), cq_off: IfSet(&RING_ADDRESS),
    }
    URING_WAIT {
        sigmask: Switch("sigmask_sz", &[(8, Wide(&input(&SIGSET)))], &ADDRESS64), sigmask_sz: UINT,
        min_wait_usec: UINT, ts: Wide(&input(&TIMESPEC64)),
    }
    URING_PROBE {
        last_op: URING_OPERATION_NAME, ops_len: U8, resv: IfSet(&HEX16), resv2: IfSet(&Array(&HEX, 3)),
    }
    URING_PROBED {
        op: URING_OPERATION_NAME, resv: IfSet(&HEX8), flags: flags_of(Width::Short, &names::URING_SUPPORT),
        resv2: IfSet(&HEX),
    }
}
