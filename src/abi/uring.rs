//! The operations of io_uring, as rows of the call table (io_uring_enter(2)).
//!
//! Six fields of a queue entry stand in for the registers, so most share the row of their call.

use std::sync::OnceLock;

use super::constants::uring::*;
use super::short::*;
use super::{Call, Classes, Member, layouts};
use crate::model::{Abi, shared_struct};

/// Every code is below this.
pub const CODES: u32 = 256;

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

static OPERATIONS: &[Operation] = operations! {
    IORING_OP_NOP [] ();
    IORING_OP_NOP128 [] ();
    IORING_OP_READ [pread64 read] (FILE, ADDR, LEN, OFF);
    IORING_OP_READ_FIXED [pread64 read] (FILE, ADDR, LEN, OFF);
    IORING_OP_READ_MULTISHOT [pread64 read] (FILE, ADDR, LEN, OFF);
    IORING_OP_READV [preadv readv preadv2] (FILE, ADDR, LEN, OFF);
    IORING_OP_READV_FIXED [preadv readv preadv2] (FILE, ADDR, LEN, OFF);
    IORING_OP_WRITE [pwrite64 write] (FILE, ADDR, LEN, OFF);
    IORING_OP_WRITE_FIXED [pwrite64 write] (FILE, ADDR, LEN, OFF);
    IORING_OP_WRITEV [pwritev writev pwritev2] (FILE, ADDR, LEN, OFF);
    IORING_OP_WRITEV_FIXED [pwritev writev pwritev2] (FILE, ADDR, LEN, OFF);
    IORING_OP_FSYNC [fsync fdatasync] (FILE, FLAGS) { fd: FD, flags: flags(&FSYNC) };
    IORING_OP_SYNC_FILE_RANGE [sync_file_range] (FILE, OFF, LEN, FLAGS);
    IORING_OP_FALLOCATE [fallocate] (FILE, LEN, OFF, ADDR);
    IORING_OP_FTRUNCATE [ftruncate] (FILE, OFF);
    // A long length has a field of its own.
    IORING_OP_FADVISE [fadvise64] (FILE, OFF, LEN, FLAGS, ADDR)
        { fd: FD, offset: I64, len: UINT, advice: INT, len64: When(4, u64::MAX, &Labelled(&U64)) };
    IORING_OP_MADVISE [madvise] (ADDR, LEN, FLAGS, OFF)
        { addr: ADDRESS, length: UINT, advice: INT, length64: When(3, u64::MAX, &Labelled(&U64)) };
    IORING_OP_SPLICE [splice] (INDEX, ADDR, FILE, OFF, LEN, FLAGS)
        { fd_in: INT, off_in: I64, fd_out: FD, off_out: I64, len: UINT, flags: HEX };
    IORING_OP_TEE [tee] (INDEX, FILE, LEN, FLAGS) { fd_in: INT, fd_out: FD, len: UINT, flags: HEX };
    IORING_OP_PIPE [pipe2 pipe] (ADDR, FLAGS);
    IORING_OP_URING_CMD [ioctl] (FILE, COMMAND) { fd: FD, command: HEX };
    IORING_OP_URING_CMD128 [ioctl] (FILE, COMMAND) { fd: FD, command: HEX };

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
    IORING_OP_RECV_ZC [recvfrom] (FILE, LEN) { sockfd: FD, len: UINT };
    IORING_OP_SENDMSG [sendmsg] (FILE, ADDR, FLAGS);
    IORING_OP_SENDMSG_ZC [sendmsg] (FILE, ADDR, FLAGS);
    IORING_OP_RECVMSG [recvmsg] (FILE, ADDR, FLAGS);

    IORING_OP_POLL_ADD [] (FILE, FLAGS, LEN) { fd: FD, events: flags(&POLL_EVENTS), flags: flags(&POLL) };
    IORING_OP_POLL_REMOVE [] (ADDR, LEN) { target: HEX64, flags: flags(&POLL) };
    IORING_OP_EPOLL_CTL [epoll_ctl] (FILE, LEN, OFF, ADDR);
    IORING_OP_EPOLL_WAIT [epoll_wait] (FILE, ADDR, LEN);
    IORING_OP_TIMEOUT [] (ADDR, OFF, FLAGS) { timeout: input(&layouts::TIMESPEC64), count: UINT, flags: flags(&TIMEOUT) };
    IORING_OP_LINK_TIMEOUT [] (ADDR, FLAGS) { timeout: input(&layouts::TIMESPEC64), flags: flags(&TIMEOUT) };
    IORING_OP_TIMEOUT_REMOVE [] (ADDR, FLAGS) { target: HEX64, flags: flags(&TIMEOUT) };
    IORING_OP_ASYNC_CANCEL [] (ADDR, FILE, FLAGS) { target: HEX64, fd: INT, flags: flags(&CANCEL) };
    IORING_OP_WAITID [waitid] (LEN, FILE, OFF, INDEX);
    IORING_OP_FUTEX_WAIT [futex_wait futex] (ADDR, OFF, ADDR3, FILE);
    IORING_OP_FUTEX_WAKE [futex_wake futex] (ADDR, ADDR3, OFF, FILE);
    IORING_OP_FUTEX_WAITV [futex_waitv] (ADDR, LEN, FLAGS);

    IORING_OP_FILES_UPDATE [] (ADDR, LEN, OFF) { fds: List(In, &INT, Count::Argument(1)), count: UINT, offset: INT };
    IORING_OP_FIXED_FD_INSTALL [dup] (FILE, FLAGS) { index: INT, flags: HEX };
    IORING_OP_PROVIDE_BUFFERS [] (ADDR, LEN, FILE, GROUP, OFF) { addr: ADDRESS, len: UINT, count: INT, group: U16, first: U16 };
    IORING_OP_REMOVE_BUFFERS [] (FILE, GROUP) { count: INT, group: U16 };
    IORING_OP_MSG_RING [] (FILE, ADDR, LEN, OFF, FLAGS) { fd: FD, command: U64, result: INT, data: HEX64, flags: HEX };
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
            IORING_OP_RECV | IORING_OP_RECVMSG | IORING_OP_RECV_ZC => {
                (PRIORITY, IORING_RECV_MULTISHOT)
            }
            IORING_OP_TIMEOUT => (FLAGS, IORING_TIMEOUT_MULTISHOT),
            // The entry starts with its code, which is not zero.
            IORING_OP_READ_MULTISHOT => (NONE, u64::MAX),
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
        OperationFields {
            offsets: sources.map(|(offset, _)| offset),
            sizes: sources.map(|(_, size)| size),
            repeat_offset: repeat_offset.into(),
            may_be_direct: direct.contains(&self.code).into(),
            repeat_bits,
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
