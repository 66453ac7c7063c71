//! The structures that ioctl requests pass.

use crate::abi::constants::ioctl::*;
use crate::abi::names::file;
use crate::abi::short::*;
use crate::model::Names;

const DEVICE: Type = Type::Int(Width::Quad, Style::Device);
const OLD_DEVICE: Type = Type::Int(Width::Long, Style::Device);

const fn wide_flags(names: &'static Names) -> Type {
    flags_of(Width::Quad, names)
}

/// The cipher's fields are left out where there is none.
macro_rules! if_encrypted {
    ($kind:expr) => {
        Switch("lo_encrypt_type", &[(0, Unabridged(&$kind))], &$kind)
    };
}

/// strace abridges them to two.
macro_rules! destinations {
    ($item:expr) => {{
        const ALL: Type = Tail(&$item, Count::Field("dest_count"));
        const TWO: Type = Tail(&Capped(&$item, 2), Count::Field("dest_count"));
        in_strace(&Either(Selector::Unabridged, &ALL, &TWO), &ALL)
    }};
}

static FAULT_REQUESTS: Names =
    bit_names!("_UFFDIO_": _UFFDIO_REGISTER = 0, _UFFDIO_UNREGISTER = 1, _UFFDIO_API = 63);
static RANGE_REQUESTS: Names = bit_names!(
    "1<<_UFFDIO_":
    _UFFDIO_WAKE = 2,
    _UFFDIO_COPY = 3,
    _UFFDIO_ZEROPAGE = 4,
    _UFFDIO_MOVE = 5,
    _UFFDIO_WRITEPROTECT = 6,
    _UFFDIO_CONTINUE = 7,
    _UFFDIO_POISON = 8
);

const CPUID_ENTRIES: Type = Either(
    Selector::Unabridged,
    &Tail(&CPUID_ENTRY, Count::Field("nent")),
    &Tail(&Capped(&CPUID_ENTRY, 0), Count::Field("nent")),
);

pub const TRACE_SETUP: Type =
    Ordered(&TRACE_FIELDS, &["act_mask", "buf_size", "buf_nr", "start_lba", "end_lba", "pid"]);

const CALL_NUMBER: Type = {
    const fn of(arch: u32) -> (u64, Type) {
        (arch as u64, special(Width::Int, Notation::CallNumber(arch)))
    }
    // Those of x86-64, i386 and arm64.
    Switch("arch", &[of(0xc000_003e), of(0x4000_0003), of(0xc000_00b7)], &UINT)
};

static CLOCK_FEATURES: Names = bit_names!(
    "1<<RTC_FEATURE_":
    RTC_FEATURE_ALARM = 0,
    RTC_FEATURE_ALARM_RES_MINUTE = 1,
    RTC_FEATURE_NEED_WEEK_DAY = 2,
    RTC_FEATURE_ALARM_RES_2S = 3,
    RTC_FEATURE_UPDATE_INTERRUPT = 4,
    RTC_FEATURE_CORRECTION = 5,
    RTC_FEATURE_BACKUP_SWITCH_MODE = 6,
    RTC_FEATURE_ALARM_WAKEUP_ONLY = 7
);
const RTC_VALUE: Type = Switch(
    "param",
    &[
        (0, wide_flags(&CLOCK_FEATURES)),
        (1, Struct(fields!(svalue: I64))),
        (2, enum_of(Width::Quad, &BACKUP_MODES)),
    ],
    &HEX64,
);

structs! {
    WINSIZE { ws_row: U16, ws_col: U16, ws_xpixel: U16, ws_ypixel: U16 }

    PARTITION { start: I64, length: I64, pno: INT, devname: Chars(64), volname: Chars(64) }
    PARTITION_CHANGE { op: one_of(&PARTITION_OPERATIONS), flags: INT, datalen: INT, data: input(&PARTITION) }
    TRACE_FIELDS {
        name: Returned(&Chars(32)), act_mask: U16, buf_size: UINT, buf_nr: UINT, start_lba: U64,
        end_lba: U64, pid: UINT,
    }
    LOOP_INFO {
        lo_number: INT, lo_device: Unabridged(&OLD_DEVICE), lo_inode: Unabridged(&ULONG),
        lo_rdevice: Unabridged(&OLD_DEVICE), lo_offset: HEX,
        lo_encrypt_type: if_encrypted!(one_of(&LOOP_CIPHERS)), lo_encrypt_key_size: if_encrypted!(UINT),
        lo_flags: flags(&LOOP_FLAGS), lo_name: Chars(64), lo_encrypt_key: if_encrypted!(CountedChars(32, "lo_encrypt_key_size", false)),
        lo_init: Unabridged(&Array(&HEX_LONG, 2)), reserved: Unabridged(&Array(&HEX8, 4)),
    }
    LOOP_INFO64 {
        lo_device: Unabridged(&DEVICE), lo_inode: Unabridged(&U64), lo_rdevice: Unabridged(&DEVICE),
        lo_offset: HEX64, lo_sizelimit: Unabridged(&U64), lo_number: UINT,
        lo_encrypt_type: if_encrypted!(one_of(&LOOP_CIPHERS)), lo_encrypt_key_size: if_encrypted!(UINT),
        lo_flags: flags(&LOOP_FLAGS), lo_file_name: Chars(64), lo_crypt_name: if_encrypted!(Chars(64)),
        lo_encrypt_key: if_encrypted!(CountedChars(32, "lo_encrypt_key_size", false)), lo_init: Unabridged(&Array(&HEX64, 2)),
    }
    LOOP_CONFIG { fd: FD, block_size: UINT, info: LOOP_INFO64, __reserved: IfSet(&Array(&HEX64, 8)) }

    CLONE_RANGE { src_fd: FD, src_offset: U64, src_length: U64, dest_offset: U64 }
    DEDUPE_TARGET { dest_fd: FD, dest_offset: U64, hidden: U64, hidden: U64 }
    DEDUPE_RESULT { hidden: U64, hidden: U64, bytes_deduped: U64, status: INT, hidden: UINT }
    DEDUPE_RANGE {
        src_offset: U64, src_length: U64, dest_count: U16, hidden: U16, hidden: UINT,
        info: destinations!(DEDUPE_TARGET),
    }
    DEDUPE_RESULTS {
        hidden: U64, hidden: U64, dest_count: in_strace(&Unused, &U16), hidden: U16, hidden: UINT,
        info: destinations!(DEDUPE_RESULT),
    }
    TRIM_RANGE { start: HEX64, len: U64, minlen: U64 }
    FIEMAP { fm_start: U64, fm_length: U64, fm_flags: flags(&FIEMAP_FLAGS), hidden: UINT, fm_extent_count: UINT, hidden: UINT }
    EXTENT {
        fe_logical: U64, fe_physical: U64, fe_length: U64, hidden: Array(&U64, 2),
        fe_flags: flags(&EXTENT_FLAGS), hidden: Array(&UINT, 3),
    }
    FIEMAP_EXTENTS {
        hidden: U64, hidden: U64, fm_flags: flags(&FIEMAP_FLAGS), fm_mapped_extents: UINT, hidden: U64,
        fm_extents: Unabridged(&Tail(&EXTENT, Count::Field("fm_mapped_extents"))),
    }
    SYSFS_PATH { len: U8, name: CountedChars(128, "len", true) }
    METADATA {
        lbmd_flags: flags(&INTEGRITY), lbmd_interval: U16, lbmd_size: U8, lbmd_opaque_size: U8,
        lbmd_opaque_offset: U8, lbmd_pi_size: U8, lbmd_pi_offset: U8,
        lbmd_guard_tag_type: enum_of(Width::Byte, &CHECKSUMS), lbmd_app_tag_size: U8,
        lbmd_ref_tag_size: U8, lbmd_storage_tag_size: U8,
    }

    BRIDGE_PORT { hidden: Chars(16), ifr_ifindex: special(Width::Int, Notation::Interface) }
    BUSY_POLL { busy_poll_usecs: special(Width::Int, Notation::Microseconds), busy_poll_budget: U16, prefer_busy_poll: HEX8, __pad: IfSet(&HEX8) }

    BPF_QUESTION { ids_len: UINT, omitted: Unused }
    BPF_QUERY { ids_len: UINT, prog_cnt: UINT, ids: Tail(&UINT, Count::Field("prog_cnt")) }
    SECCOMP_DATA { nr: CALL_NUMBER, arch: one_of(&ARCHITECTURES), instruction_pointer: Type::Int(Width::Quad, Style::Address), args: Array(&HEX64, 6) }
    NOTIFICATION { id: HEX64, pid: INT, flags: HEX, data: SECCOMP_DATA }
    REPLY { id: HEX64, val: I64, error: special(Width::Int, Notation::NegatedErrno), flags: flags(&NOTIFICATION_REPLY) }
    FD_ADDITION { id: HEX64, flags: flags(&ADDED_FD), srcfd: FD, newfd: INT, newfd_flags: flags(&file::NEW_FD_FLAGS) }
    FAULT_RANGE { start: HEX64, len: HEX64 }
    FAULT_API { api: HEX64, features: wide_flags(&FAULT_FEATURES), ioctls: Returned(&wide_flags(&FAULT_REQUESTS)) }
    FAULT_REGISTRATION {
        range: FAULT_RANGE, mode: wide_flags(&FAULT_REGISTER), ioctls: Returned(&wide_flags(&RANGE_REQUESTS)),
    }
    FAULT_COPYING { dst: HEX64, src: HEX64, len: HEX64, mode: wide_flags(&FAULT_COPY), copy: Returned(&HEX64) }
    FAULT_ZEROING { range: FAULT_RANGE, mode: wide_flags(&FAULT_ZERO), zeropage: Returned(&HEX64) }
    FAULT_PROTECTION { range: FAULT_RANGE, mode: wide_flags(&FAULT_PROTECT) }
    FAULT_CONTINUATION { range: FAULT_RANGE, mode: wide_flags(&FAULT_CONTINUE), mapped: Returned(&U64) }
    FAULT_POISONING { range: FAULT_RANGE, mode: wide_flags(&FAULT_POISON), updated: Returned(&U64) }

    RTC_TIME {
        tm_sec: INT, tm_min: INT, tm_hour: INT, tm_mday: INT, tm_mon: INT, tm_year: INT,
        tm_wday: Unabridged(&INT), tm_yday: Unabridged(&INT), tm_isdst: Unabridged(&INT),
    }
    RTC_ALARM { enabled: U8, pending: U8, time: RTC_TIME }
    RTC_PLL {
        pll_ctrl: INT, pll_value: INT, pll_max: INT, pll_min: INT, pll_posmult: INT, pll_negmult: INT,
        pll_clock: LONG,
    }
    RTC_QUESTION { param: enum_of(Width::Quad, &RTC_PARAMETERS), hidden: U64, index: UINT, __pad: IfSet(&HEX) }
    RTC_ANSWER { param: Switch("param", &[], &Struct(fields!(hidden: U64))), uvalue: RTC_VALUE, hidden: UINT, __pad: IfSet(&HEX) }
    RTC_PARAMETER { param: enum_of(Width::Quad, &RTC_PARAMETERS), uvalue: RTC_VALUE, index: UINT, __pad: IfSet(&HEX) }
    WATCHDOG_INFO {
        options: flags(&WATCHDOG_FEATURES), firmware_version: Unabridged(&HEX), identity: Unabridged(&Chars(32)),
    }

    INPUT_ID { bustype: U16, vendor: U16, product: U16, version: U16 }
    KEY_ENTRY {
        flags: U8, len: U8, index: Unabridged(&U16), keycode: Unabridged(&one_of(&KEYS)),
        scancode: Unabridged(&Array(&HEX8, 32)),
    }
    TRIGGER { button: U16, interval: U16 }
    REPLAY { length: U16, delay: U16 }
    EFFECT {
        r#type: enum_of(Width::Short, &EFFECTS), id: SHORT, direction: U16,
        trigger: Unabridged(&TRIGGER), replay: Unabridged(&REPLAY),
    }
    WHOLE_EFFECT {
        r#type: enum_of(Width::Short, &EFFECTS), id: SHORT, direction: U16, trigger: TRIGGER, replay: REPLAY,
        u: Switch("type", &[
            (FF_CONSTANT, Struct(fields!(constant: Struct(fields!(level: SHORT, envelope: ENVELOPE))))),
            (FF_RAMP, Struct(fields!(ramp: Struct(fields!(start_level: SHORT, end_level: SHORT, envelope: ENVELOPE))))),
            (FF_PERIODIC, Struct(fields!(periodic: WAVE))),
            (FF_RUMBLE, Struct(fields!(rumble: Struct(fields!(strong_magnitude: U16, weak_magnitude: U16))))),
        ], &Unused),
    }
    ENVELOPE { attack_length: U16, attack_level: U16, fade_length: U16, fade_level: HEX16 }
    WAVE {
        waveform: U16, period: U16, magnitude: SHORT, offset: SHORT, phase: U16, envelope: ENVELOPE, custom_len: UINT,
        custom_data: ADDRESS,
    }

    KVM_REGION { slot: UINT, flags: flags(&KVM_MEMORY), guest_phys_addr: HEX64, memory_size: U64, userspace_addr: HEX64 }
    SEGMENT {
        base: HEX64, limit: UINT, selector: U16, r#type: U8, present: U8, dpl: U8, db: U8, s: U8, l: U8,
        g: U8, avl: U8,
    }
    DESCRIPTOR_TABLE { base: HEX64, limit: U16, hidden: Array(&HEX16, 3) }
    KVM_SPECIAL_REGISTERS {
        cs: SEGMENT, ds: Unabridged(&SEGMENT), es: Unabridged(&SEGMENT), fs: Unabridged(&SEGMENT),
        gs: Unabridged(&SEGMENT), ss: Unabridged(&SEGMENT), tr: Unabridged(&SEGMENT), ldt: Unabridged(&SEGMENT),
        gdt: Unabridged(&DESCRIPTOR_TABLE), idt: Unabridged(&DESCRIPTOR_TABLE), cr0: Unabridged(&U64),
        cr2: Unabridged(&U64), cr3: Unabridged(&U64), cr4: Unabridged(&U64), cr8: Unabridged(&U64),
        efer: Unabridged(&U64), apic_base: Unabridged(&HEX64), interrupt_bitmap: Unabridged(&Array(&HEX64, 4)),
    }
    CPUID_ENTRY {
        function: HEX, index: HEX, flags: flags(&KVM_CPUID), eax: HEX, ebx: HEX, ecx: HEX, edx: HEX,
        hidden: Array(&UINT, 3),
    }
    KVM_CPUID_LIST { nent: UINT, hidden: UINT, entries: CPUID_ENTRIES }
}
