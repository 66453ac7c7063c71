//! The options of prctl and arch_prctl. Those without a row take four numbers.

use super::control::at;
use crate::abi::Commands;
use crate::abi::constants::process::*;
use crate::abi::layouts::SECCOMP_PROGRAM;
use crate::abi::names::process::{
    AMBIENT, CAPABILITY, DUMPABLE, SECCOMP_MODE, SPECULATION, SPECULATION_STATE, TRACER,
    VMA_ATTRIBUTE,
};
use crate::abi::short::*;

const X: Type = HEX_LONG;
const CAPABILITY_NAME: Type = long_enum(&CAPABILITY);
const FEATURE: Type = long_enum(&SPECULATION);
const KEYS: Type = long_flags(&ENABLED_POINTER_KEYS);
const SECOND: Selector = Selector::Argument(1, WHOLE);
const STATE_CHANGE: Type = long_enum(&SPECULATION_CHANGE);
const STATE: Style = Style::Flags(&SPECULATION_STATE);
const SVE_LENGTH: Style = Style::Parts(&[
    Part::IfSet(!0xffff, Style::BareFlags(&SVE_FLAGS)),
    Part::Always(0xffff, Style::Hex),
]);
const SME_LENGTH: Style = Style::Parts(&[
    Part::IfSet(!0xffff, Style::BareFlags(&SME_FLAGS)),
    Part::Always(0xffff, Style::Hex),
]);
const TAGGING: Style = Style::Parts(&[
    Part::Negatable(&TAGGED_ADDRESSES),
    Part::Always(6, Style::Enum(&TAG_CHECKS)),
    Part::Shifted(0xffff << 3, Style::Hex, "PR_MTE_TAG_SHIFT"),
    Part::IfSet(!0x7_ffff, Style::Hex),
]);
const VECTORS: Style = Style::Parts(&[
    Part::Always(3, Style::NamedOrHex(&VECTOR_STATE)),
    Part::Shifted(0xc, Style::NamedOrHex(&VECTOR_STATE), "2"),
    Part::Negatable(&VECTOR_INHERITANCE),
    Part::IfSet(!0x1f, Style::Hex),
]);
/// A strict or filtered mode takes no further arguments.
const SECCOMP_UNUSED: Type = Choice(SECOND, &[(1, Unused), (2, Unused)], &X);

const fn long(style: Style) -> Type {
    Type::Int(Width::Long, style)
}

const fn meaning(style: &'static Style) -> Returns {
    Returns::Hexadecimal("", Style::OneWord(style))
}

pub static PRCTL: Commands = at(
    0,
    commands! {
        PR_SET_PDEATHSIG (signal: long(Style::Signal));
        PR_GET_PDEATHSIG (signal: output(&SIGNO));
        PR_GET_DUMPABLE () -> Returns::Explained("", Style::Enum(&DUMPABLE));
        PR_SET_DUMPABLE (state: long_enum(&DUMPABLE));
        PR_GET_UNALIGN (arg2: output(&flags(&UNALIGNED)));
        PR_SET_UNALIGN (arg2: flags(&UNALIGNED));
        PR_GET_KEEPCAPS | PR_GET_SECCOMP | PR_GET_TIMERSLACK | PR_GET_TIMING
            | PR_TASK_PERF_EVENTS_DISABLE | PR_TASK_PERF_EVENTS_ENABLE ();
        PR_SET_KEEPCAPS | PR_SET_TIMING | PR_SET_CHILD_SUBREAPER | PR_SET_FPEMU | PR_SET_FPEXC | PR_SET_ENDIAN (value: ULONG);
        PR_SET_TIMERSLACK (value: LONG);
        PR_GET_CHILD_SUBREAPER | PR_GET_FPEMU | PR_GET_FPEXC | PR_GET_ENDIAN (value: output(&UINT));
        PR_GET_TSC (value: output(&one_of(&TIMESTAMP_COUNTER)));
        PR_SET_TSC (value: one_of(&TIMESTAMP_COUNTER));
        PR_GET_TID_ADDRESS (address: output(&ADDRESS));
        PR_SET_NAME (name: Truncated(15));
        PR_GET_NAME (name: output(&Chars(16)));
        PR_SET_SECCOMP (
            mode: long_enum(&SECCOMP_MODE), filter: Choice(SECOND, &[(1, Unused), (2, input(&SECCOMP_PROGRAM))], &X),
            arg4: SECCOMP_UNUSED, arg5: SECCOMP_UNUSED,
        );
        PR_CAPBSET_READ | PR_CAPBSET_DROP (capability: CAPABILITY_NAME);
        PR_GET_SECUREBITS () -> meaning(&Style::Flags(&SECURE_BITS));
        PR_SET_SECUREBITS (bits: long_flags(&SECURE_BITS));
        PR_MCE_KILL (
            arg2: long_enum(&MACHINE_CHECK), arg3: Choice(SECOND, &[(1, long_enum(&MACHINE_CHECK_POLICY))], &X), arg4: X, arg5: X,
        );
        PR_MCE_KILL_GET (arg2: X, arg3: X, arg4: X, arg5: X) -> Returns::Explained("", Style::Enum(&MACHINE_CHECK_POLICY));
        PR_SET_MM (arg2: one_of(&MEMORY_MAP_FIELD), arg3: X, arg4: X, arg5: X);
        PR_SET_PTRACER (pid: Type::Int(Width::Int, Style::MaybeEnum(&TRACER)));
        PR_SET_NO_NEW_PRIVS | PR_SET_THP_DISABLE | PR_SET_IO_FLUSHER (value: ULONG, arg3: X, arg4: X, arg5: X);
        PR_SET_FP_MODE (arg2: flags(&FLOAT_MODE));
        PR_GET_FP_MODE () -> meaning(&Style::Flags(&FLOAT_MODE));
        PR_CAP_AMBIENT (
            operation: long_enum(&AMBIENT),
            capability: Choice(SECOND, &[(1, CAPABILITY_NAME), (2, CAPABILITY_NAME), (3, CAPABILITY_NAME)], &X), arg4: X, arg5: X,
        );
        PR_SVE_SET_VL (arg2: long(Style::OneWord(&SVE_LENGTH))) -> meaning(&SVE_LENGTH);
        PR_SVE_GET_VL () -> meaning(&SVE_LENGTH);
        PR_SME_SET_VL (arg2: long(Style::OneWord(&SME_LENGTH))) -> meaning(&SME_LENGTH);
        PR_SME_GET_VL () -> meaning(&SME_LENGTH);
        PR_GET_SPECULATION_CTRL (feature: FEATURE) -> Returns::IfBelow(1, 3, &meaning(&STATE));
        PR_SET_SPECULATION_CTRL (feature: FEATURE, state: Choice(SECOND, &[(0, STATE_CHANGE), (1, STATE_CHANGE), (2, STATE_CHANGE)], &X));
        PR_PAC_RESET_KEYS (arg2: long_flags(&POINTER_KEYS), arg3: X, arg4: X, arg5: X);
        PR_PAC_SET_ENABLED_KEYS (arg2: KEYS, arg3: KEYS, arg4: X, arg5: X);
        PR_PAC_GET_ENABLED_KEYS (arg2: X, arg3: X, arg4: X, arg5: X) -> meaning(&Style::Flags(&ENABLED_POINTER_KEYS));
        PR_SET_TAGGED_ADDR_CTRL (arg2: long(Style::OneWord(&TAGGING)), arg3: X, arg4: X, arg5: X);
        PR_GET_TAGGED_ADDR_CTRL (arg2: X, arg3: X, arg4: X, arg5: X) -> meaning(&TAGGING);
        PR_SET_SYSCALL_USER_DISPATCH (arg2: long_enum(&DISPATCH), arg3: X, arg4: X, arg5: ADDRESS);
        PR_SCHED_CORE (
            arg2: one_of(&CORE_SCHEDULING), arg3: INT, arg4: Type::Int(Width::Int, Style::Noted(&Style::Hex, &PID_TYPE)),
            arg5: Either(Selector::Argument(1, LOW), &X, &output(&HEX64)),
        );
        PR_SET_MDWE (value: flags(&WRITE_EXECUTE), arg3: X, arg4: X, arg5: X);
        PR_GET_MDWE (arg2: X, arg3: X, arg4: X, arg5: X) -> meaning(&Style::Flags(&WRITE_EXECUTE));
        PR_RISCV_V_SET_CONTROL (arg2: long(Style::OneWord(&VECTORS)));
        PR_RISCV_V_GET_CONTROL () -> meaning(&VECTORS);
        PR_RISCV_SET_ICACHE_FLUSH_CTX (arg2: long_enum(&CACHE_FLUSH_CONTEXT), arg3: long_enum(&CACHE_FLUSH_SCOPE));
        PR_PPC_GET_DEXCR (arg2: long_enum(&EXECUTION_ASPECT), arg3: X, arg4: X, arg5: X) -> meaning(&Style::Flags(&EXECUTION_CONTROL));
        PR_PPC_SET_DEXCR (arg2: long_enum(&EXECUTION_ASPECT), arg3: long_flags(&EXECUTION_CONTROL), arg4: X, arg5: X);
        PR_SET_VMA (
            attribute: long_enum(&VMA_ATTRIBUTE), addr: Either(SECOND, &X, &ADDRESS), size: Either(SECOND, &X, &ULONG),
            name: Either(SECOND, &X, &Text),
        );
    },
);

pub static ARCH_PRCTL: Commands = at(
    0,
    commands! {
        ARCH_GET_FS = 0x1003 | ARCH_GET_GS = 0x1004 (addr: output(&ADDRESS));
        ARCH_GET_CPUID = 0x1011 ();
        ARCH_GET_XCOMP_SUPP = 0x1021 | ARCH_GET_XCOMP_PERM = 0x1022 | ARCH_GET_XCOMP_GUEST_PERM = 0x1024
            (features: output(&special(Width::Quad, Notation::StateComponents)));
        ARCH_REQ_XCOMP_PERM = 0x1023 | ARCH_REQ_XCOMP_GUEST_PERM = 0x1025
            (addr: special(Width::Long, Notation::StateComponent)) -> meaning(&Style::Flags(&STATE_COMPONENTS));
    },
);
