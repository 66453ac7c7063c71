//! The kinds of record that perf itself adds to the kernel's.

/// Those below come from the kernel.
pub const ATTR: u32 = 64;
/// Obsolete, and so passed over by every version of perf. It carries our notes.
pub const EVENT_TYPE: u32 = 65;
pub const TRACING_DATA: u32 = 66;
pub const BUILD_ID: u32 = 67;
pub const FINISHED_ROUND: u32 = 68;
pub const AUXTRACE: u32 = 71;
pub const FEATURE: u32 = 80;
pub const COMPRESSED: u32 = 81;
/// The same, with the size of its data ahead of that.
pub const COMPRESSED2: u32 = 83;

/// From 1.
const KERNEL_NAMES: &str = "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX \
    ITRACE_START LOST_SAMPLES SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE \
    AUX_OUTPUT_HW_ID CALLCHAIN_DEFERRED";
/// From `ATTR`.
const TOOL_NAMES: &str = "HEADER_ATTR HEADER_EVENT_TYPE HEADER_TRACING_DATA HEADER_BUILD_ID \
    FINISHED_ROUND ID_INDEX AUXTRACE_INFO AUXTRACE AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG \
    STAT STAT_ROUND EVENT_UPDATE TIME_CONV HEADER_FEATURE COMPRESSED FINISHED_INIT COMPRESSED2 \
    BPF_METADATA";

/// What records of this kind hold, where a user could expect to see that and we do not show it.
pub fn unshown_content(kind: u32) -> Option<&'static str> {
    match name(kind)? {
        "AUXTRACE" => Some("a hardware trace"),
        "SWITCH" | "SWITCH_CPU_WIDE" => Some("context switches"),
        "READ" | "STAT" => Some("counts"),
        "TEXT_POKE" => Some("changes to the kernel's code"),
        _ => None,
    }
}

/// What follows `PERF_RECORD_`.
pub fn name(kind: u32) -> Option<&'static str> {
    let (names, first) = if kind < ATTR { (KERNEL_NAMES, 1) } else { (TOOL_NAMES, ATTR) };
    names.split(' ').nth(kind.checked_sub(first)? as usize)
}
