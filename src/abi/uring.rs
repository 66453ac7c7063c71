//! The operations of io_uring, as rows of the call table (io_uring_enter(2)).
//!
//! Six fields of a queue entry stand in for the registers, so most share the row of their call.

use std::sync::OnceLock;

use super::constants::uring::*;
use super::short::*;
use super::{Call, Classes, Member, Selector, layouts};
use crate::model::{Abi, shared_enum, shared_struct};

/// Every code is below this.
pub const CODES: u32 = 256;

shared_enum! {
    pub enum OperationCode {
        /// Stands for that of a completion which could be of several operations.
        Unknown = 255,
    }
}

shared_struct! {
    /// Where an operation has its arguments in the queue entry.
    pub struct OperationFields {
        pub offsets: [u8; 6],
        pub sizes: [u8; 6],
        /// It completes many times if the word here has any of the bits that follow.
        pub repeat_offset: u16,
        /// Whether `file_index` can send its descriptor to the ring's own table.
        pub may_be_direct: u16,
        pub repeat_bits: u64,
        /// Whether its second argument leads to data that the kernel reads only when it runs.
        pub sends_data: u32,
        /// With any of these in its priority, that argument is a vector in place of a buffer.
        pub vector_bits: u32,
    }
}

/// The offset and the size of a field of `io_uring_sqe`.
type Field = (u8, u8);
const NONE: Field = (0, 0);
const PRIORITY: Field = (2, 2);
const FILE: Field = (4, 4);
const OFF: Field = (8, 8);
const COMMAND: Field = (8, 4);
const ADDR: Field = (16, 8);
const LEN: Field = (24, 4);
const FLAGS: Field = (28, 4);
const GROUP: Field = (40, 2);
const INDEX: Field = (44, 4);
const ADDR_LEN: Field = (44, 2);
const ADDR3: Field = (48, 8);

struct Operation {
    code: u64,
    name: &'static str,
    /// The calls whose selection takes it in. It has the first one's classes and result.
    like: &'static [&'static str],
    sources: &'static [Field],
    /// Without these, it has as many of that call's arguments as it has sources.
    args: Option<&'static [Member]>,
}

macro_rules! operations {
    ($($name:ident [$($like:ident)*] ($($source:ident),*) $({ $($args:tt)* })?;)*) => {
        &[$(Operation {
            code: $name,
            name: stringify!($name),
            like: &[$(stringify!($like)),*],
            sources: &[$($source),*],
            args: calls!(@or None $(, Some(fields!($($args)*)))?),
        }),*]
    };
}

/// The time of an operation whose flags are its argument at this position.
macro_rules! timeout {
    ($flags:literal) => {
        Type::Either(
            Selector::Argument($flags, IORING_TIMEOUT_IMMEDIATE_ARG),
            &U64,
            &input(&layouts::TIMESPEC64),
        )
    };
}

/// An argument that is there only if the one at this position has any of these bits.
macro_rules! when {
    ($at:literal, $bits:expr, $kind:expr) => {
        When($at, $bits, &Labelled(&$kind))
    };
}

const ANY: u64 = u64::MAX;

static OPERATIONS: &[Operation] = operations! {
    IORING_OP_NOP [] (FLAGS, LEN) { flags: when!(0, ANY, flags(&NOP)), result: when!(0, IORING_NOP_INJECT_RESULT, INT) };
    IORING_OP_NOP128 [] (FLAGS, LEN) { flags: when!(0, ANY, flags(&NOP)), result: when!(0, IORING_NOP_INJECT_RESULT, INT) };
    IORING_OP_READ [pread64 read] (FILE, ADDR, LEN, OFF);
    IORING_OP_READ_FIXED [pread64 read] (FILE, ADDR, LEN, OFF);
    IORING_OP_READ_MULTISHOT [pread64 read] (FILE, ADDR, LEN, OFF);
    IORING_OP_READV [preadv readv preadv2] (FILE, ADDR, LEN, OFF);
    IORING_OP_READV_FIXED [preadv readv preadv2] (FILE, ADDR, LEN, OFF);
    IORING_OP_WRITE [pwrite64 write] (FILE, ADDR, LEN, OFF);
    IORING_OP_WRITE_FIXED [pwrite64 write] (FILE, ADDR, LEN, OFF);
    IORING_OP_WRITEV [pwritev writev pwritev2] (FILE, ADDR, LEN, OFF);
    IORING_OP_WRITEV_FIXED [pwritev writev pwritev2] (FILE, ADDR, LEN, OFF);
    IORING_OP_FSYNC [fsync fdatasync] (FILE, FLAGS, OFF, LEN)
        { fd: FD, flags: flags(&FSYNC), offset: when!(2, ANY, I64), len: when!(3, ANY, UINT) };
    IORING_OP_SYNC_FILE_RANGE [sync_file_range] (FILE, OFF, LEN, FLAGS);
    IORING_OP_FALLOCATE [fallocate] (FILE, LEN, OFF, ADDR);
    IORING_OP_FTRUNCATE [ftruncate] (FILE, OFF);
    // A long length has a field of its own.
    IORING_OP_FADVISE [fadvise64] (FILE, OFF, LEN, FLAGS, ADDR)
        { fd: FD, offset: I64, len: UINT, advice: INT, len64: when!(4, ANY, U64) };
    IORING_OP_MADVISE [madvise] (ADDR, LEN, FLAGS, OFF)
        { addr: ADDRESS, length: UINT, advice: INT, length64: when!(3, ANY, U64) };
    IORING_OP_SPLICE [splice] (INDEX, ADDR, FILE, OFF, LEN, FLAGS)
        { fd_in: INT, off_in: I64, fd_out: FD, off_out: I64, len: UINT, flags: HEX };
    IORING_OP_TEE [tee] (INDEX, FILE, LEN, FLAGS) { fd_in: INT, fd_out: FD, len: UINT, flags: HEX };
    IORING_OP_PIPE [pipe2 pipe] (ADDR, FLAGS);
    IORING_OP_URING_CMD [ioctl] (FILE, COMMAND, FLAGS) { fd: FD, command: HEX, flags: when!(2, ANY, flags(&COMMAND_FLAGS)) };
    IORING_OP_URING_CMD128 [ioctl] (FILE, COMMAND, FLAGS) { fd: FD, command: HEX, flags: when!(2, ANY, flags(&COMMAND_FLAGS)) };

    IORING_OP_OPENAT [openat open] (FILE, ADDR, FLAGS, LEN);
    IORING_OP_OPENAT2 [openat2] (FILE, ADDR, OFF, LEN);
    IORING_OP_CLOSE [close] (FILE);
    IORING_OP_STATX [statx] (FILE, ADDR, FLAGS, LEN, OFF);
    IORING_OP_RENAMEAT [renameat2 renameat rename] (FILE, ADDR, LEN, OFF, FLAGS);
    IORING_OP_UNLINKAT [unlinkat unlink rmdir] (FILE, ADDR, FLAGS);
    IORING_OP_MKDIRAT [mkdirat mkdir] (FILE, ADDR, LEN);
    IORING_OP_SYMLINKAT [symlinkat symlink] (ADDR, FILE, OFF);
    IORING_OP_LINKAT [linkat link] (FILE, ADDR, LEN, OFF, FLAGS);
    IORING_OP_SETXATTR [setxattr] (ADDR3, ADDR, OFF, LEN, FLAGS);
    IORING_OP_FSETXATTR [fsetxattr] (FILE, ADDR, OFF, LEN, FLAGS);
    IORING_OP_GETXATTR [getxattr] (ADDR3, ADDR, OFF, LEN);
    IORING_OP_FGETXATTR [fgetxattr] (FILE, ADDR, OFF, LEN);

    IORING_OP_SOCKET [socket] (FILE, OFF, LEN);
    IORING_OP_BIND [bind] (FILE, ADDR, OFF);
    IORING_OP_LISTEN [listen] (FILE, LEN);
    IORING_OP_ACCEPT [accept4 accept] (FILE, ADDR, OFF, FLAGS);
    IORING_OP_CONNECT [connect] (FILE, ADDR, OFF);
    IORING_OP_SHUTDOWN [shutdown] (FILE, LEN);
    IORING_OP_SEND [sendto] (FILE, ADDR, LEN, FLAGS, OFF, ADDR_LEN);
    IORING_OP_SEND_ZC [sendto] (FILE, ADDR, LEN, FLAGS, OFF, ADDR_LEN);
    IORING_OP_RECV [recvfrom] (FILE, ADDR, LEN, FLAGS);
    IORING_OP_RECV_ZC [recvfrom] (FILE, LEN, INDEX) { sockfd: FD, len: UINT, queue: when!(2, ANY, UINT) };
    IORING_OP_SENDMSG [sendmsg] (FILE, ADDR, FLAGS);
    IORING_OP_SENDMSG_ZC [sendmsg] (FILE, ADDR, FLAGS);
    IORING_OP_RECVMSG [recvmsg] (FILE, ADDR, FLAGS);

    IORING_OP_POLL_ADD [] (FILE, FLAGS, LEN) { fd: FD, events: flags(&POLL_EVENTS), flags: flags(&POLL) };
    IORING_OP_POLL_REMOVE [] (ADDR, LEN, FLAGS, OFF) {
        target: HEX64, flags: flags(&POLL), events: when!(1, IORING_POLL_UPDATE_EVENTS, flags(&POLL_EVENTS)),
        new_user_data: when!(1, IORING_POLL_UPDATE_USER_DATA, HEX64)
    };
    IORING_OP_EPOLL_CTL [epoll_ctl] (FILE, LEN, OFF, ADDR);
    IORING_OP_EPOLL_WAIT [epoll_wait] (FILE, ADDR, LEN);
    IORING_OP_TIMEOUT [] (ADDR, OFF, FLAGS) { timeout: timeout!(2), count: UINT, flags: flags(&TIMEOUT) };
    IORING_OP_LINK_TIMEOUT [] (ADDR, FLAGS) { timeout: timeout!(1), flags: flags(&TIMEOUT) };
    IORING_OP_TIMEOUT_REMOVE [] (ADDR, FLAGS, OFF)
        { target: HEX64, flags: flags(&TIMEOUT), timeout: when!(1, IORING_TIMEOUT_UPDATE | IORING_LINK_TIMEOUT_UPDATE, timeout!(1)) };
    IORING_OP_ASYNC_CANCEL [] (ADDR, FILE, FLAGS, LEN)
        { target: HEX64, fd: INT, flags: flags(&CANCEL), opcode: when!(2, IORING_ASYNC_CANCEL_OP, UINT) };
    IORING_OP_WAITID [waitid] (LEN, FILE, OFF, INDEX);
    IORING_OP_FUTEX_WAIT [futex_wait futex] (ADDR, OFF, ADDR3, FILE);
    IORING_OP_FUTEX_WAKE [futex_wake futex] (ADDR, ADDR3, OFF, FILE);
    IORING_OP_FUTEX_WAITV [futex_waitv] (ADDR, LEN, FLAGS);

    IORING_OP_FILES_UPDATE [] (ADDR, LEN, OFF) { fds: List(In, &INT, Count::Argument(1)), count: UINT, offset: INT };
    IORING_OP_FIXED_FD_INSTALL [dup] (FILE, FLAGS) { index: INT, flags: HEX };
    IORING_OP_PROVIDE_BUFFERS [] (ADDR, LEN, FILE, GROUP, OFF) { addr: ADDRESS, len: UINT, count: INT, group: U16, first: U16 };
    IORING_OP_REMOVE_BUFFERS [] (FILE, GROUP) { count: INT, group: U16 };
    IORING_OP_MSG_RING [] (FILE, ADDR, LEN, OFF, FLAGS, ADDR3)
        { fd: FD, command: U64, result: INT, data: HEX64, flags: HEX, source: when!(1, ANY, UINT) };
};

impl Operation {
    fn row(&self) -> Call {
        let like = super::calls(Abi::Native)
            .map(|(_, call)| call)
            .find(|call| Some(&call.name) == self.like.first());
        let shared =
            like.map_or(&[][..], |call| &call.args[..self.sources.len().min(call.args.len())]);
        let args = self.args.unwrap_or(shared);
        let has_fd = args.iter().any(|member| matches!(member.kind, Type::Int(_, Style::Fd)));
        Call {
            name: self.name,
            classes: like
                .map_or(if has_fd { Classes::DESC } else { Classes::NONE }, |call| call.classes),
            args,
            result: like.map_or(Returns::Number, |call| call.result),
            commands: if self.args.is_some() { None } else { like.and_then(|call| call.commands) },
        }
    }

    fn fields(&self) -> OperationFields {
        let sources: [Field; 6] =
            std::array::from_fn(|at| self.sources.get(at).copied().unwrap_or(NONE));
        let ((repeat_offset, _), repeat_bits) = match self.code {
            IORING_OP_POLL_ADD => (LEN, IORING_POLL_ADD_MULTI),
            IORING_OP_ACCEPT => (PRIORITY, IORING_ACCEPT_MULTISHOT),
            IORING_OP_RECV | IORING_OP_RECVMSG => (PRIORITY, IORING_RECV_MULTISHOT),
            IORING_OP_SEND => (PRIORITY, IORING_RECVSEND_BUNDLE),
            IORING_OP_TIMEOUT => (FLAGS, IORING_TIMEOUT_MULTISHOT),
            // The entry starts with its code, which is not zero.
            IORING_OP_READ_MULTISHOT
            | IORING_OP_RECV_ZC
            | IORING_OP_URING_CMD
            | IORING_OP_URING_CMD128 => (NONE, ANY),
            _ => (NONE, 0),
        };
        let direct = [
            IORING_OP_OPENAT,
            IORING_OP_OPENAT2,
            IORING_OP_ACCEPT,
            IORING_OP_SOCKET,
            IORING_OP_PIPE,
            IORING_OP_CLOSE,
        ];
        let is_like = |names: &[&str]| self.like.iter().any(|name| names.contains(name));
        OperationFields {
            offsets: sources.map(|(offset, _)| offset),
            sizes: sources.map(|(_, size)| size),
            repeat_offset: repeat_offset.into(),
            may_be_direct: direct.contains(&self.code).into(),
            repeat_bits,
            sends_data: is_like(&["write", "writev", "sendto", "sendmsg"]).into(),
            vector_bits: if is_like(&["sendto"]) { IORING_SEND_VECTORIZED as u32 } else { 0 },
        }
    }
}

pub fn lookup(code: u32) -> Option<&'static Call> {
    static ROWS: OnceLock<Vec<Call>> = OnceLock::new();
    let at = OPERATIONS.iter().position(|operation| operation.code == u64::from(code))?;
    ROWS.get_or_init(|| OPERATIONS.iter().map(Operation::row).collect()).get(at)
}

/// The names of the calls that do what it does.
pub fn calls_like(code: u32) -> &'static [&'static str] {
    OPERATIONS.iter().find(|operation| operation.code == u64::from(code)).map_or(&[], |it| it.like)
}

/// By code.
pub fn fields() -> Vec<OperationFields> {
    let mut all = vec![bytemuck::Zeroable::zeroed(); CODES as usize];
    OPERATIONS.iter().for_each(|operation| all[operation.code as usize] = operation.fields());
    all
}
