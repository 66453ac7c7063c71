//! What keeps this user on this machine from tracing, found by trying, each with its remedy.

use std::fmt;

use linux_raw_sys::general::{CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{
    PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_SW_DUMMY, PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE,
};

use super::{bpf, perf};
use crate::model::Tid;
use crate::os::procfs::{self, has_capability};
use crate::os::tracefs::Tracefs;

const OLDEST_KERNEL: (u32, u32) = (6, 1);
/// For `PTRACE_GET_SYSCALL_INFO` and pidfds.
const OLDEST_FOR_PTRACE: (u32, u32) = (5, 3);

#[derive(Clone)]
pub struct Obstacle {
    pub cause: String,
    pub remedy: String,
}

impl Obstacle {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.remedy)
    }
}

/// The first obstacle, with a remedy that leaves the user no second one to run into.
pub fn both(first: Option<Obstacle>, second: Option<Obstacle>) -> Option<Obstacle> {
    match (first, second) {
        (Some(Obstacle { cause, remedy }), Some(second)) => {
            Some(Obstacle::new(cause, format!("{remedy}. Also, {second}")))
        }
        (first, second) => first.or(second),
    }
}

fn needs_version((major, minor): (u32, u32)) -> Option<Obstacle> {
    let running = procfs::kernel_version();
    (running < (major, minor)).then(|| {
        Obstacle::new(
            format!("this is Linux {}.{}", running.0, running.1),
            format!("boot {major}.{minor} or later"),
        )
    })
}

pub fn has_own_users() -> bool {
    std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"))
}

/// For a call that the capabilities should have allowed.
fn refused(call: &str, option: &str, errno: Errno) -> Obstacle {
    let is_filtered = procfs::own_property("Seccomp").is_some_and(|mode| mode == "2");
    let remedy = match errno {
        Errno::EPERM | Errno::ENOSYS if is_filtered => format!(
            "let the seccomp filter allow {call}; in Docker, add --security-opt seccomp=unconfined"
        ),
        Errno::ENOSYS => format!("build the kernel with {option}"),
        Errno::EMFILE => "raise the limit on open files with `ulimit -n`".into(),
        _ => format!("let the security module (AppArmor or SELinux) allow {call}"),
    };
    Obstacle::new(format!("the kernel refuses {call} ({})", errno.desc()), remedy)
}

/// To the kernel engine, for anything.
pub fn kernel() -> Option<Obstacle> {
    let is_capable =
        has_capability(CAP_SYS_ADMIN) || (has_capability(CAP_BPF) && has_capability(CAP_PERFMON));
    let lockdown = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    needs_version(OLDEST_KERNEL).or_else(|| {
        Some(if has_own_users() {
            Obstacle::new("a user namespace gives no rights over the kernel", "run rtrace as root outside it, with CAP_BPF and CAP_PERFMON")
        } else if !is_capable {
            Obstacle::new("this process lacks CAP_BPF and CAP_PERFMON", "run rtrace as root, for example with sudo; in Docker, add --cap-add BPF --cap-add PERFMON")
        } else if lockdown.contains("[confidentiality]") {
            Obstacle::new("the kernel is locked down for confidentiality", "boot it with lockdown=integrity")
        } else {
            refused("perf_event_open", "CONFIG_PERF_EVENTS", perf::try_opening(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY).err()?)
        })
    })
}

/// To its system calls, beside that.
pub fn system_calls() -> Option<Obstacle> {
    let has_types = std::path::Path::new("/sys/kernel/btf/vmlinux").exists();
    let no_types = || {
        Obstacle::new(
            "/sys/kernel/btf/vmlinux is missing",
            "mount sysfs, or build the kernel with CONFIG_DEBUG_INFO_BTF",
        )
    };
    bpf::try_calling()
        .err()
        .map(|errno| refused("bpf", "CONFIG_BPF_SYSCALL", errno))
        .or_else(|| (!has_types).then(no_types))
}

pub fn hardware_counters() -> Option<Obstacle> {
    perf::try_opening(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES).err().map(|_| {
        Obstacle::new(
            "this machine shows no such counters",
            "in a virtual machine, turn on its virtual PMU; cpu-clock always works",
        )
    })
}

/// To its tracepoints, or with `control` to the probes that that file defines.
pub fn trace_events(control: Option<(&str, &str)>) -> Option<Obstacle> {
    let tracefs = match Tracefs::open() {
        Ok(tracefs) if tracefs.path("events").read_dir().is_ok() => tracefs,
        Err(_)
            if !std::fs::read_to_string("/proc/filesystems")
                .unwrap_or_default()
                .contains("tracefs") =>
        {
            return Some(Obstacle::new(
                "this kernel has no tracefs",
                "build it with CONFIG_TRACING",
            ));
        }
        _ => {
            return Some(Obstacle::new(
                "this process may not use tracefs",
                "run rtrace as root with CAP_SYS_ADMIN; in Docker, add --cap-add SYS_ADMIN --security-opt apparmor=unconfined",
            ));
        }
    };
    let (file, option) = control?;
    if !tracefs.path(file).exists() {
        return Some(Obstacle::new(
            format!("this kernel has no {}s", file.trim_end_matches("_events")),
            format!("it needs {option}"),
        ));
    }
    tracefs.control().err().map(|_| {
        Obstacle::new(
            "this process may not define probes in tracefs",
            "run rtrace as root with CAP_SYS_ADMIN",
        )
    })
}

pub const UPROBES: (&str, &str) = ("uprobe_events", "CONFIG_UPROBE_EVENTS");
pub const KPROBES: (&str, &str) = ("kprobe_events", "CONFIG_KPROBE_EVENTS");

/// To ptrace, on a command that we launch or on a running process of this user's.
pub fn ptrace(attaches: bool) -> Option<Obstacle> {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_capable = has_capability(linux_raw_sys::general::CAP_SYS_PTRACE);
    let lower = |to| {
        format!("run `sudo sysctl kernel.yama.ptrace_scope={to}`, or give rtrace CAP_SYS_PTRACE")
    };
    needs_version(OLDEST_FOR_PTRACE).or_else(|| match scope.trim() {
        "3" => Some(Obstacle::new(
            "Yama forbids all ptrace (kernel.yama.ptrace_scope is 3)",
            "reboot with a lower setting",
        )),
        "2" if !is_capable => Some(Obstacle::new(
            "Yama keeps ptrace for administrators (kernel.yama.ptrace_scope is 2)",
            lower(u8::from(!attaches)),
        )),
        "1" if attaches && !is_capable => Some(Obstacle::new(
            "Yama allows ptrace only on one's own children (kernel.yama.ptrace_scope is 1)",
            lower(0),
        )),
        // No process has this id, so only a filter can give another answer.
        _ => match nix::sys::ptrace::seize(
            nix::unistd::Pid::from_raw(i32::MAX),
            nix::sys::ptrace::Options::empty(),
        ) {
            Err(Errno::ESRCH) | Ok(()) => None,
            Err(errno) => Some(refused("ptrace", "ptrace", errno)),
        },
    })
}

pub(super) fn explain_refusal(tid: Tid, errno: Errno) -> String {
    match procfs::tracer(tid) {
        Some(Tid(tracer @ 1..)) => format!(
            "process {tracer} traces it already; the kernel engine, as root, can trace beside that"
        ),
        _ if errno == Errno::EPERM => {
            "it is another user's, or it has changed its privileges; that takes CAP_SYS_PTRACE"
                .into()
        }
        _ => errno.desc().into(),
    }
}
