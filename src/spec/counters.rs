//! perf's software and hardware events.

use perf_event_open_sys::bindings as perf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The usual one first.
    pub names: &'static [&'static str],
    pub is_hardware: bool,
    pub config: u32,
    /// It ticks too fast for each tick to be shown.
    pub is_rate: bool,
    /// Each occurrence is about an address.
    pub has_address: bool,
}

const fn occurrence(names: &'static [&'static str], config: u32, has_address: bool) -> Counter {
    Counter { names, is_hardware: false, config, is_rate: false, has_address }
}

const fn rate(names: &'static [&'static str], config: u32, is_hardware: bool) -> Counter {
    Counter { names, is_hardware, config, is_rate: true, has_address: false }
}

pub const COUNTERS: [Counter; 15] = [
    occurrence(&["page-faults", "faults"], perf::PERF_COUNT_SW_PAGE_FAULTS, true),
    occurrence(&["minor-faults"], perf::PERF_COUNT_SW_PAGE_FAULTS_MIN, true),
    occurrence(&["major-faults"], perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ, true),
    occurrence(&["alignment-faults"], perf::PERF_COUNT_SW_ALIGNMENT_FAULTS, true),
    occurrence(&["context-switches", "cs"], perf::PERF_COUNT_SW_CONTEXT_SWITCHES, false),
    occurrence(&["cpu-migrations", "migrations"], perf::PERF_COUNT_SW_CPU_MIGRATIONS, false),
    rate(&["cpu-clock"], perf::PERF_COUNT_SW_CPU_CLOCK, false),
    rate(&["task-clock"], perf::PERF_COUNT_SW_TASK_CLOCK, false),
    rate(&["cycles", "cpu-cycles"], perf::PERF_COUNT_HW_CPU_CYCLES, true),
    rate(&["instructions"], perf::PERF_COUNT_HW_INSTRUCTIONS, true),
    rate(&["cache-references"], perf::PERF_COUNT_HW_CACHE_REFERENCES, true),
    rate(&["cache-misses"], perf::PERF_COUNT_HW_CACHE_MISSES, true),
    rate(&["branches", "branch-instructions"], perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS, true),
    rate(&["branch-misses"], perf::PERF_COUNT_HW_BRANCH_MISSES, true),
    rate(&["ref-cycles"], perf::PERF_COUNT_HW_REF_CPU_CYCLES, true),
];
