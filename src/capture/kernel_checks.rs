//! What keeps this user on this machine from using the kernel engine, each with its remedy.

use linux_raw_sys::general::{CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{
    PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_SW_DUMMY, PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE,
};

use super::{Needs, Unsupported, bpf, perf};
use crate::os::kernel;
use crate::os::procfs::{self, has_capability};
use crate::os::tracefs::Tracefs;

/// The file that defines one kind of probe, and the kernel's option for it.
const UPROBES: (&str, &str) = ("uprobe_events", "CONFIG_UPROBE_EVENTS");
const KPROBES: (&str, &str) = ("kprobe_events", "CONFIG_KPROBE_EVENTS");

pub const NEWER_KERNEL: &str = "boot Linux 6.1 or later";

pub fn check(needs: &Needs) -> Result<(), Unsupported> {
    let needs_bpf = needs.system_calls || needs.uprobes || needs.kprobes;
    let rights = perf_events()
        .or_else(|| needs_bpf.then(bpf_programs)?)
        .or_else(|| needs.hardware_counters.then(hardware_counters)?);
    let controls = [
        (needs.uprobes, Some(UPROBES)),
        (needs.kprobes, Some(KPROBES)),
        (needs.tracepoints || needs.kernel_names, None),
    ];
    let in_tracefs =
        controls.into_iter().find_map(|(is_needed, file)| is_needed.then(|| trace_events(file))?);
    match (rights, in_tracefs) {
        // The remedy leaves the user no second cause to run into.
        (Some(Unsupported { cause, remedy, .. }), Some(second)) => {
            Err(Unsupported::new(cause, format!("{remedy}. Also, {second}")))
        }
        (first, second) => first.or(second).map_or(Ok(()), Err),
    }
}

fn perf_events() -> Option<Unsupported> {
    let is_capable =
        has_capability(CAP_SYS_ADMIN) || (has_capability(CAP_BPF) && has_capability(CAP_PERFMON));
    Some(if procfs::has_own_users() {
        Unsupported::new(
            "a user namespace gives no rights over the kernel",
            "run rtrace as root outside it, with CAP_BPF and CAP_PERFMON",
        )
    } else if !is_capable {
        Unsupported::new(
            "this process lacks CAP_BPF and CAP_PERFMON",
            "run rtrace as root, for example with sudo; in Docker, add --cap-add BPF --cap-add PERFMON",
        )
    } else if kernel::is_locked_down() {
        Unsupported::new(
            "the kernel is locked down for confidentiality",
            "boot it with lockdown=integrity",
        )
    } else {
        match perf::try_opening(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY).err()? {
            Errno::EINVAL => Unsupported::new(
                "this kernel cannot count a perf event's lost samples",
                NEWER_KERNEL,
            ),
            errno => Unsupported::refused("perf_event_open", "CONFIG_PERF_EVENTS", errno),
        }
    })
}

fn bpf_programs() -> Option<Unsupported> {
    let has_types = std::path::Path::new("/sys/kernel/btf/vmlinux").exists();
    let no_types = || {
        Unsupported::new(
            "/sys/kernel/btf/vmlinux is missing",
            "mount sysfs, or build the kernel with CONFIG_DEBUG_INFO_BTF",
        )
    };
    bpf::try_calling()
        .err()
        .map(|errno| Unsupported::refused("bpf", "CONFIG_BPF_SYSCALL", errno))
        .or_else(|| (!has_types).then(no_types))
}

fn hardware_counters() -> Option<Unsupported> {
    perf::try_opening(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES).err().map(|_| {
        Unsupported::new(
            "this machine shows no such counters",
            "in a virtual machine, turn on its virtual PMU; cpu-clock always works",
        )
    })
}

/// For tracepoints, or with `control` for the probes that that file defines.
fn trace_events(control: Option<(&str, &str)>) -> Option<Unsupported> {
    if kernel::is_locked_down() {
        // `perf_events` has said so.
        return None;
    }
    let tracefs = match Tracefs::open() {
        Ok(tracefs) if tracefs.path("events").read_dir().is_ok() => tracefs,
        Err(_)
            if !std::fs::read_to_string("/proc/filesystems")
                .unwrap_or_default()
                .contains("tracefs") =>
        {
            return Some(Unsupported::new(
                "this kernel has no tracefs",
                "build it with CONFIG_TRACING",
            ));
        }
        _ => {
            return Some(Unsupported::new(
                "this process may not use tracefs",
                "run rtrace as root with CAP_SYS_ADMIN; in Docker, add --cap-add SYS_ADMIN --security-opt apparmor=unconfined",
            ));
        }
    };
    let (file, option) = control?;
    if !tracefs.path(file).exists() {
        return Some(Unsupported::new(
            format!("this kernel has no {}s", file.trim_end_matches("_events")),
            format!("it needs {option}"),
        ));
    }
    tracefs.control().err().map(|_| {
        Unsupported::new(
            "this process may not define probes in tracefs",
            "run rtrace as root with CAP_SYS_ADMIN",
        )
    })
}
