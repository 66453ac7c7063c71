//! The requests of ptrace.

use linux_raw_sys::ptrace::*;

use super::control::at;
use crate::abi::Commands;
use crate::abi::layouts::*;
use crate::abi::names::process as names;
use crate::abi::short::*;

const IS_X86: bool = cfg!(target_arch = "x86_64");
pub const REQUEST: Type =
    long_enum(if IS_X86 { &names::X86_PTRACE_REQUEST } else { &names::PTRACE_REQUEST });

const USER_OFFSET: Type = special(Width::Long, Notation::UserOffset);
const SET_NAME: Type = one_of(&names::REGISTER_SET);
const OPTIONS: Type = long_flags(&names::PTRACE_OPTIONS);

/// Those of one ABI, in an iovec whose length has none of these low bits.
macro_rules! aligned {
    ($direction:expr, $registers:ident, $low_bits:literal) => {
        Either(
            Selector::Field("iov_len", $low_bits),
            &ADDRESS,
            &Extensible($direction, &$registers, Count::Field("iov_len")),
        )
    };
}

/// An iovec that leads to registers, of which it may hold any number.
macro_rules! register_set {
    ($direction:expr) => {
        Pointer(In, &Struct(fields! {
            iov_base: Choice(Selector::Argument(2, LOW), &[
                (1, PerAbi(&aligned!($direction, GENERAL_REGISTERS, 7), &aligned!($direction, I386_REGISTERS, 3))),
                (2, PerAbi(&aligned!($direction, FLOAT_REGISTERS, 7), &aligned!($direction, I387_REGISTERS, 3))),
            ], &ADDRESS),
            iov_len: Changing(&ULONG),
        }))
    };
}

/// arm64 has none of the requests that take these.
macro_rules! registers {
    ($direction:expr, $native:ident, $compat:ident) => {
        if IS_X86 {
            PerAbi(&Pointer($direction, &$native), &Pointer($direction, &$compat))
        } else {
            ADDRESS
        }
    };
}

const REGISTERS_OUT: Type = registers!(Out, GENERAL_REGISTERS, I386_REGISTERS);
const REGISTERS_IN: Type = registers!(In, GENERAL_REGISTERS, I386_REGISTERS);
const FLOATS_OUT: Type = registers!(Out, FLOAT_REGISTERS, I387_REGISTERS);
const FLOATS_IN: Type = registers!(In, FLOAT_REGISTERS, I387_REGISTERS);

structs! {
    SIGNAL_RANGE { off: U64, flags: flags(&names::PEEK_SIGNAL), nr: UINT }
    FILTER_METADATA {
        hidden: grows(8, Rest::Ellipsis), filter_off: U64, flags: Returned(&flags64(&names::SECCOMP_FLAGS)),
    }
}

const FILTER_QUESTION: Type = Either(
    Selector::Success,
    &sized_in(&FILTER_METADATA, 2),
    &sized_in(&Struct(fields!(hidden: grows(8, Rest::Ignored), filter_off: U64)), 2),
);

pub static PTRACE: Commands = at(
    0,
    commands! {
        PTRACE_TRACEME ();
        PTRACE_ATTACH | PTRACE_KILL | PTRACE_INTERRUPT | PTRACE_LISTEN (pid: INT);
        PTRACE_PEEKTEXT | PTRACE_PEEKDATA (pid: INT, addr: ADDRESS, data: output(&ADDRESS));
        PTRACE_PEEKUSR (pid: INT, addr: USER_OFFSET, data: output(&ADDRESS));
        PTRACE_POKETEXT | PTRACE_POKEDATA (pid: INT, addr: ADDRESS, data: ADDRESS);
        PTRACE_POKEUSR (pid: INT, addr: USER_OFFSET, data: ADDRESS);
        PTRACE_GETREGS = 12 (pid: INT, addr: Unused, data: REGISTERS_OUT);
        PTRACE_SETREGS = 13 (pid: INT, addr: Unused, data: REGISTERS_IN);
        PTRACE_GETFPREGS = 14 (pid: INT, addr: Unused, data: FLOATS_OUT);
        PTRACE_SETFPREGS = 15 (pid: INT, addr: Unused, data: FLOATS_IN);
        PTRACE_GETREGSET (pid: INT, addr: SET_NAME, data: register_set!(Out));
        PTRACE_SETREGSET (pid: INT, addr: SET_NAME, data: register_set!(In));
        PTRACE_CONT | PTRACE_SINGLESTEP | PTRACE_SYSCALL | PTRACE_DETACH | PTRACE_SYSEMU = 31
            | PTRACE_SYSEMU_SINGLESTEP = 32 | PTRACE_SINGLEBLOCK = 33
            (pid: INT, addr: ADDRESS, signal: in_strace(&SIGNO, &Type::Int(Width::Long, Style::Signal)));
        PTRACE_SEIZE | PTRACE_SETOPTIONS | PTRACE_OLDSETOPTIONS = 21 (pid: INT, addr: ADDRESS, options: OPTIONS);
        PTRACE_GETEVENTMSG (pid: INT, addr: ADDRESS, message: output(&ULONG));
        PTRACE_GETSIGINFO (pid: INT, addr: ADDRESS, info: output(&SIGINFO));
        PTRACE_SETSIGINFO (pid: INT, addr: ADDRESS, info: input(&SIGINFO));
        PTRACE_PEEKSIGINFO (pid: INT, addr: input(&SIGNAL_RANGE), data: List(Out, &SIGINFO, Count::Results));
        PTRACE_GETSIGMASK (pid: INT, size: ULONG, mask: Choice(Selector::Argument(2, WHOLE), &[(8, output(&SIGSET))], &ADDRESS));
        PTRACE_SETSIGMASK (pid: INT, size: ULONG, mask: mask_in(2));
        PTRACE_SECCOMP_GET_FILTER (pid: INT, index: ULONG, data: instructions(&List(Out, &SECCOMP_FILTER, Count::Results)));
        PTRACE_SECCOMP_GET_METADATA (pid: INT, size: ULONG, data: FILTER_QUESTION);
        PTRACE_GET_SYSCALL_INFO (pid: INT, addr: ULONG, data: Buffer(Out, Count::Result(2), Content::SyscallInfo));
        PTRACE_SET_SYSCALL_INFO = 0x4212 (pid: INT, addr: ULONG, data: Buffer(In, Count::Argument(2), Content::SyscallInfo));
    },
);
