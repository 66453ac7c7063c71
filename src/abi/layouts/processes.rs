//! Threads, their scheduling and their registers.

use linux_raw_sys::general::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_INTO_CGROUP, CLONE_PARENT_SETTID, CLONE_PIDFD,
    CLONE_SETTLS,
};

use crate::abi::names::process as names;
use crate::abi::short::*;

pub const SCHED_PARAM: Type = Custom(Shape::SchedParam, 4, 4);
pub const SYSCALL_ARGUMENTS: Type = Array(&HEX64, 6);
pub const POLICY: Type = one_of(&names::SCHEDULER);

const SCHEDULER_FLAGS: Type = flags64(&names::SCHEDULER_FLAGS);
const KEEPS_POLICY: u64 = 8;
const KEEPS_PARAMETERS: u64 = 0x10;
const CPU: Type = Type::Int(Width::Int, Style::NamedOrUnsigned(&names::RSEQ_CPU));
const SECTION_FLAGS: Type = flags(&names::RSEQ_SECTION_FLAGS);
const SEGMENT_PART: Type = Type::Int(Width::Int, Style::Padded(8));
const BIT: Style = Style::Unsigned;
const WIDE_FD: Type = special(Width::Quad, Notation::WideFd);
const SET_TID: Type = Wide(&List(In, &INT, Count::Field("set_tid_size")));

const fn cloning(bits: u32, kind: &'static Type) -> Type {
    if_bits("flags", bits as u64, kind)
}

const fn unless_kept(bits: u64, kind: &'static Type) -> Type {
    Either(Selector::Field("sched_flags", bits), &Unused, kind)
}

/// Fields that are all registers.
macro_rules! registers {
    ($($name:ident)*) => { Struct(fields!(hidden: grows(1, Rest::Ellipsis), $($name: HEX_LONG),*)) };
}

#[cfg(target_arch = "x86_64")]
pub const GENERAL_REGISTERS: Type = registers! {
    r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss fs_base
    gs_base ds es fs gs
};
pub const I386_REGISTERS: Type =
    registers!(ebx ecx edx esi edi ebp eax xds xes xfs xgs orig_eax eip xcs eflags esp xss);

#[cfg(target_arch = "x86_64")]
structs! {
    FLOAT_REGISTERS {
        hidden: grows(1, Rest::Ellipsis), cwd: HEX16, swd: HEX16, ftw: HEX16, fop: HEX16, rip: HEX64,
        rdp: HEX64, mxcsr: HEX, mxcr_mask: HEX, st_space: Array(&HEX, 32), xmm_space: Array(&HEX, 64),
        padding: Array(&HEX, 24),
    }
}

#[cfg(target_arch = "aarch64")]
structs! {
    GENERAL_REGISTERS {
        hidden: grows(1, Rest::Ellipsis), regs: Array(&HEX64, 31), sp: HEX64, pc: HEX64, pstate: HEX64,
    }
    FLOAT_REGISTERS {
        hidden: grows(1, Rest::Ellipsis), vregs: Array(&Array(&HEX64, 2), 32), fpsr: HEX, fpcr: HEX,
        hidden: U64,
    }
}

structs! {
    I387_REGISTERS {
        hidden: grows(1, Rest::Ellipsis), cwd: HEX, swd: HEX, twd: HEX, fip: HEX, fcs: HEX, foo: HEX,
        fos: HEX, st_space: Array(&HEX, 20),
    }
    CLONE_ARGS {
        hidden: grows(64, Rest::Bytes), flags: flags64(&names::CLONE3),
        pidfd: cloning(CLONE_PIDFD, &ADDRESS64),
        child_tid: cloning(CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID, &ADDRESS64),
        parent_tid: cloning(CLONE_PARENT_SETTID, &ADDRESS64),
        exit_signal: Type::Int(Width::Quad, Style::Signal), stack: ADDRESS64, stack_size: HEX64,
        tls: cloning(CLONE_SETTLS, &ADDRESS64), hidden: Since(64),
        set_tid: Switch("set_tid_size", &[(0, IfSet(&ADDRESS64)), (32, SET_TID)],
            &Either(Selector::Field("set_tid_size", !31), &ADDRESS64, &SET_TID)),
        set_tid_size: Either(Selector::Field("set_tid", WHOLE), &U64, &IfSet(&U64)), hidden: Since(80),
        cgroup: Either(Selector::Field("flags", CLONE_INTO_CGROUP), &WIDE_FD, &IfSet(&U64)),
    }
    NAMESPACE_REQUEST {
        hidden: grows(32, Rest::Bytes), size: UINT, spare: IfSet(&HEX), ns_id: HEX64,
        ns_type: flags(&names::NAMESPACE_TYPES), spare2: IfSet(&HEX),
        user_ns_id: Type::Int(Width::Quad, Style::NamedOrHex(&names::OWN_USER_NAMESPACE)),
    }
    SCHED_ATTR {
        hidden: grows(1, Rest::Ignored), size: UINT, sched_policy: POLICY, sched_flags: SCHEDULER_FLAGS,
        sched_nice: INT, sched_priority: UINT, sched_runtime: U64, sched_deadline: U64,
        sched_period: U64, sched_util_min: UINT, sched_util_max: UINT,
    }
    NEW_SCHED_ATTR {
        hidden: grows_from_default(48, Rest::Ellipsis), size: UINT,
        sched_policy: Choice(Selector::Field("sched_flags", KEEPS_POLICY | KEEPS_PARAMETERS), &[(0, POLICY)], &if_bits("sched_policy", 1 << 31, &POLICY)),
        sched_flags: SCHEDULER_FLAGS, sched_nice: unless_kept(KEEPS_PARAMETERS, &INT),
        sched_priority: unless_kept(KEEPS_PARAMETERS, &UINT),
        sched_runtime: unless_kept(KEEPS_PARAMETERS, &U64),
        sched_deadline: unless_kept(KEEPS_PARAMETERS, &U64),
        sched_period: unless_kept(KEEPS_PARAMETERS, &U64), sched_util_min: UINT, sched_util_max: UINT,
    }
    RSEQ_SECTION {
        version: UINT, flags: SECTION_FLAGS, start_ip: HEX64, post_commit_offset: HEX64, abort_ip: HEX64,
    }
    RSEQ_SLICE { request: U8, granted: U8, __reserved: HEX16 }
    RSEQ {
        hidden: grows(32, Rest::Ignored), hidden: Since(0), cpu_id_start: CPU, cpu_id: CPU,
        rseq_cs: Located(&Wide(&input(&RSEQ_SECTION))), flags: SECTION_FLAGS, node_id: UINT,
        mm_cid: UINT, slice_ctrl: RSEQ_SLICE, __reserved: HEX8,
    }
    USER_DESC {
        entry_number: ID, base_addr: SEGMENT_PART, limit: SEGMENT_PART,
        options: PerAbi(
            &Bits(Width::Int, &[
                ("seg_32bit", 1, BIT), ("contents", 2, BIT), ("read_exec_only", 1, BIT),
                ("limit_in_pages", 1, BIT), ("seg_not_present", 1, BIT), ("useable", 1, BIT), ("lm", 1, BIT),
            ]),
            &Bits(Width::Int, &[
                ("seg_32bit", 1, BIT), ("contents", 2, BIT), ("read_exec_only", 1, BIT),
                ("limit_in_pages", 1, BIT), ("seg_not_present", 1, BIT), ("useable", 1, BIT),
            ]),
        ),
    }
    USER_DESC_WANTED { entry_number: ID, omitted: U8 }
    EPOLL_SLOT { efd: foreign_fd(1), tfd: foreign_fd(1), toff: UINT }
}
