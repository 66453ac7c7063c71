//! The attributes of perf_event_open.

use crate::abi::Member;
use crate::abi::names::system::*;
use crate::abi::short::*;

const BIT: Style = Style::Unsigned;
const BY_FREQUENCY: Selector = Selector::Field("options", 1 << 10);
const BY_WATERMARK: Selector = Selector::Field("options", 1 << 14);
const HAS_CLOCK: u64 = 1 << 25;
const SAMPLES_BRANCHES: u64 = 1 << 11;
const SAMPLES_STACK: u64 = 1 << 13;
const BREAKPOINT_TYPE: u64 = 5;
const PMU: Part = Part::Shifted(!LOW, Style::Hex, "32");

#[rustfmt::skip]
const OPTIONS: Type = SetBits(Width::Quad, &[
    ("disabled", 1, BIT), ("inherit", 1, BIT), ("pinned", 1, BIT), ("exclusive", 1, BIT),
    ("exclude_user", 1, BIT), ("exclude_kernel", 1, BIT), ("exclude_hv", 1, BIT),
    ("exclude_idle", 1, BIT), ("mmap", 1, BIT), ("comm", 1, BIT), ("freq", 1, BIT),
    ("inherit_stat", 1, BIT), ("enable_on_exec", 1, BIT), ("task", 1, BIT), ("watermark", 1, BIT),
    ("precise_ip", 2, Style::Special(Notation::Skid)), ("mmap_data", 1, BIT),
    ("sample_id_all", 1, BIT), ("exclude_host", 1, BIT), ("exclude_guest", 1, BIT),
    ("exclude_callchain_kernel", 1, BIT), ("exclude_callchain_user", 1, BIT), ("mmap2", 1, BIT),
    ("comm_exec", 1, BIT), ("use_clockid", 1, BIT), ("context_switch", 1, BIT),
    ("write_backward", 1, BIT), ("namespaces", 1, BIT), ("ksymbol", 1, BIT), ("bpf_event", 1, BIT),
    ("aux_output", 1, BIT), ("cgroup", 1, BIT), ("text_poke", 1, BIT), ("build_id", 1, BIT),
    ("inherit_thread", 1, BIT), ("remove_on_exec", 1, BIT), ("sigtrap", 1, BIT), ("__reserved_1",
    26, Style::Remarked("Bits 63..38")),
]);

const CONFIG: Type = Switch(
    "type",
    &[
        (0, parts(Width::Quad, &[PMU, Part::Always(LOW, Style::Enum(&PERF_HARDWARE))])),
        (1, enum_of(Width::Quad, &PERF_SOFTWARE)),
        (2, U64),
        (
            3,
            parts(
                Width::Quad,
                &[
                    PMU,
                    Part::Shifted(0xff00_0000, Style::Hex, "24"),
                    Part::Shifted(0xff_0000, Style::Enum(&PERF_CACHE_RESULT), "16"),
                    Part::Shifted(0xff00, Style::Enum(&PERF_CACHE_OPERATION), "8"),
                    Part::Always(0xff, Style::Enum(&PERF_CACHE)),
                ],
            ),
        ),
    ],
    &HEX64,
);

/// The fields that are shown only with `abbrev=none`.
const DETAILS: &[Member] = fields! {
    wakeup_events: Either(BY_WATERMARK, &Struct(fields!(wakeup_watermark: UINT)), &UINT),
    bp_type: Switch("type", &[(BREAKPOINT_TYPE, one_of(&BREAKPOINT))], &Unused),
    config1: Switch("type", &[(BREAKPOINT_TYPE, Struct(fields!(bp_addr: HEX64)))], &HEX64),
    hidden: Since(64), config2: Switch("type", &[(BREAKPOINT_TYPE, Struct(fields!(bp_len: U64)))], &HEX64),
    hidden: Since(72), branch_sample_type: if_bits("sample_type", SAMPLES_BRANCHES, &flags64(&PERF_BRANCHES)),
    hidden: Since(80), sample_regs_user: HEX64, hidden: Since(88), sample_stack_user: if_bits("sample_type", SAMPLES_STACK, &HEX),
    hidden: Since(92), clockid: if_bits("options", HAS_CLOCK, &CLOCK_ID), hidden: Since(96), sample_regs_intr: HEX64, hidden: Since(104), aux_watermark: UINT,
    hidden: Since(108), sample_max_stack: U16, hidden: Since(110), reserved: IfSet(&Aside("bytes 110..111", &HEX16)), hidden: Since(112), aux_sample_size: UINT,
    hidden: Since(116), aux_action: Bits(Width::Int, &[
        ("aux_start_paused", 1, BIT), ("aux_pause", 1, BIT), ("aux_resume", 1, BIT),
        ("__reserved_3", 29, Style::Remarked("Bits 931..959")),
    ]),
    hidden: Since(120), sig_data: HEX64, hidden: Since(128), config3: HEX64, hidden: Since(136), config4: HEX64,
};

macro_rules! attributes {
    ($rest:expr, $details:expr) => {
        Extensible(In, &Struct(fields! {
            hidden: grows_from_default(64, $rest), hidden: Since(0), r#type: one_of(&PERF_TYPE),
            size: Changing(&one_of(&PERF_SIZE)), config: CONFIG,
            sample_period: Either(BY_FREQUENCY, &Struct(fields!(sample_freq: U64)), &U64),
            sample_type: flags64(&PERF_SAMPLE), read_format: flags64(&PERF_FORMAT), options: OPTIONS,
            details: Switch("type", &[], &Struct($details)),
        }), Count::Field("size"))
    };
}

pub const ATTRIBUTES: Type = Either(
    Selector::Unabridged,
    &attributes!(Rest::Ellipsis, DETAILS),
    &attributes!(Rest::Ignored, fields!(omitted: U8)),
);
