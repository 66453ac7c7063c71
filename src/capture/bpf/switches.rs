//! What the programs of `switches.h` need to know of this kernel.

use super::layouts::SchedulerFacts;
use crate::abi;
use crate::model::Abi;
use crate::os::btf::KernelTypes;

pub const STRUCTURES: [&str; 2] = ["pcpu_hot", "softnet_data"];
pub const VARIABLES: [&str; 5] =
    ["runqueues", "__preempt_count", "pcpu_hot", "softnet_data", SIGN_OF_WIDER_COUNT];
/// From Linux 6.15 a tracepoint fires in a thread as it leaves the scheduler.
pub const SIGN_OF_EXIT_TRACEPOINT: &str = "__bpf_trace_sched_exit_tp";
/// With it came a byte in the preemption count, below the count of interrupts.
const SIGN_OF_WIDER_COUNT: &str = "local_interrupt_disable_state";

/// A per-CPU variable is found from the run queue, to which each task points. To ask the kernel for
/// its address would need CONFIG_KALLSYMS_ALL.
pub fn facts(kernel: &KernelTypes) -> SchedulerFacts {
    let from_queue = |variable: &str, fields: &[&str]| {
        let within = match fields {
            [] => 0,
            _ => kernel.offset(variable, fields.iter().copied())?,
        };
        let offset = kernel.per_cpu_offset(variable)? + within;
        Some(offset.wrapping_sub(kernel.per_cpu_offset("runqueues")?) as i32)
    };
    let count =
        from_queue("__preempt_count", &[]).or_else(|| from_queue("pcpu_hot", &["preempt_count"]));
    let has_wider_count = kernel.per_cpu_offset(SIGN_OF_WIDER_COUNT).is_some();
    // Before Linux 6.6 only the load tracker's clock counts a throttling of the groups above.
    let clocks = ["throttled_clock_self_time", "throttled_clock_pelt_time"];
    SchedulerFacts {
        preemption_count: count.unwrap_or(0),
        backlog_state: from_queue("softnet_data", &["backlog", "state"]).unwrap_or(0),
        interrupt_bits: if has_wider_count { 0x7f00_0000 } else { 0x00ff_0000 },
        disk_wait_bit: kernel.bit_offset("task_struct", ["in_iowait"]).unwrap_or(0),
        throttled_time: clocks.iter().find_map(|it| kernel.offset("cfs_rq", [*it])).unwrap_or(0),
        padding: 0,
    }
}

/// An `Awaits` for each call, by its index.
pub fn awaited() -> Vec<u64> {
    let of = |abi, number| abi::lookup(abi, number).map_or(0, |row| row.awaits() as u64);
    let all =
        [Abi::Native, Abi::Compat].map(|abi| (0..abi::NUMBERS).map(move |number| of(abi, number)));
    all.into_iter().flatten().collect()
}
