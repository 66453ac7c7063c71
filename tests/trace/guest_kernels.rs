//! Kernels that schedule differently from the default guest's: fully preemptible, and real-time.

use crate::support::guest::Guest;
use crate::support::*;

static PREEMPTIBLE: Guest = Guest::new(
    &guest::PREEMPTIBLE,
    programs,
    &[
        ("release", "uname -r"),
        ("cpus", "nproc"),
        (
            "preemption",
            "mount -t debugfs none /sys/kernel/debug; cat /sys/kernel/debug/sched/preempt",
        ),
        ("calls", TRACE_CALLS),
        ("patching", "patching"),
    ],
);

static REAL_TIME: Guest = Guest::new(
    &guest::REAL_TIME,
    programs,
    &[
        ("release", "uname -r"),
        ("cpus", "nproc"),
        ("preemption", "uname -v; cat /sys/kernel/realtime"),
        ("failure", "printf out; printf error >&2; exit 3"),
        ("calls", TRACE_CALLS),
        ("patching", "patching"),
    ],
);

const TRACE_CALLS: &str = "rtrace --engine kernel --format json -e getppid storm getppid 3";

fn programs() -> Vec<String> {
    vec![fixture("storm", ""), fixture("patching", "")]
}

fn assert_traces_calls(guest: &Guest) {
    let events = parse_lines(guest.output("calls"));
    assert_eq!(select(&events, "syscall", "getppid").len(), 3, "{events:?}");
    guest::assert_sound(guest.output("patching"), guest.output("kernel-log"));
}

#[test]
fn calls_are_traced_on_linux_6_12_with_full_preemption() {
    if !PREEMPTIBLE.is_available() {
        return;
    }
    let [release, cpus, preemption] =
        ["release", "cpus", "preemption"].map(|name| PREEMPTIBLE.output(name));
    assert!(release.starts_with("6.12."), "{release}");
    assert_eq!(cpus, "4\n");
    assert!(preemption.contains("(full)"), "{preemption}");
    assert_traces_calls(&PREEMPTIBLE);
}

#[test]
fn calls_are_traced_on_a_real_time_kernel() {
    if !REAL_TIME.is_available() {
        return;
    }
    let [release, cpus, preemption] =
        ["release", "cpus", "preemption"].map(|name| REAL_TIME.output(name));
    assert!(release.starts_with("6.1.") && release.contains("-rt-"), "{release}");
    assert_eq!(cpus, "2\n");
    assert!(preemption.contains(" PREEMPT_RT ") && preemption.ends_with("\n1\n"), "{preemption}");
    assert_traces_calls(&REAL_TIME);
}

#[test]
fn a_step_that_fails_keeps_its_output_and_status() {
    if !REAL_TIME.is_available() {
        return;
    }
    let step = REAL_TIME.step("failure");
    assert_eq!((step.output.as_str(), step.status), ("outerror", 3));
}
