//! What keeps this user on this machine from using ptrace.

use linux_raw_sys::general::CAP_SYS_PTRACE;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork, pause};

use crate::capture::{Needs, Unsupported};
use crate::model::{Pid, Tid};
use crate::os::procfs;

pub fn never_does(needs: &Needs) -> Option<&'static str> {
    let beyond = [
        (needs.kprobes || needs.kernel_names, "kernel functions"),
        (needs.io_uring, "the operations of io_uring"),
        (needs.tracepoints, "tracepoints"),
        (needs.counters, "software and hardware events"),
        (needs.whole_machine, "-a, --uid, --cgroup and --cpu"),
    ];
    beyond.into_iter().find_map(|(is_needed, what)| is_needed.then_some(what))
}

/// Yama's setting is read only to explain a refusal, and for attaching, which cannot be tried
/// without a process to disturb.
pub fn check(needs: &Needs) -> Result<(), Unsupported> {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_capable = procfs::has_capability(CAP_SYS_PTRACE);
    let is_traced = procfs::own_property("TracerPid").is_some_and(|tracer| tracer != "0");
    let lower = |to| {
        format!("run `sudo sysctl kernel.yama.ptrace_scope={to}`, or give rtrace CAP_SYS_PTRACE")
    };
    Err(match (try_on_a_child(), scope.trim()) {
        (Err(Errno::EPERM), "3") => Unsupported::new(
            "Yama forbids all ptrace (kernel.yama.ptrace_scope is 3)",
            "reboot with a lower setting",
        ),
        (Err(Errno::EPERM), "2") if !is_capable => Unsupported::new(
            "Yama keeps ptrace for administrators (kernel.yama.ptrace_scope is 2)",
            lower(u8::from(!needs.attaches)),
        ),
        (Ok(()), "1") if needs.attaches && !is_capable => Unsupported::new(
            "Yama allows ptrace only on one's own children (kernel.yama.ptrace_scope is 1)",
            lower(0),
        ),
        (Ok(()), _) => return Ok(()),
        // Our own tracer has taken the child, which says nothing of other processes.
        (Err(Errno::EPERM), _) if is_traced && needs.attaches => return Ok(()),
        (Err(Errno::EPERM), _) if is_traced => Unsupported::new(
            "rtrace's own tracer follows its children, and a process can have only one",
            "trace rtrace alone, or use --engine kernel",
        ),
        (Err(Errno::EIO), _) => Unsupported::new(
            "this kernel lacks PTRACE_GET_SYSCALL_INFO or pidfds",
            "boot Linux 5.3 or later",
        ),
        (Err(errno @ (Errno::EAGAIN | Errno::ENOMEM)), _) => {
            Unsupported::refused("fork", "", errno)
        }
        (Err(errno), _) => Unsupported::refused("ptrace", "ptrace", errno),
    })
}

/// Stops a child of our own as a target is stopped. EIO stands for a request that is unknown.
fn try_on_a_child() -> nix::Result<()> {
    // SAFETY: the child makes only calls that are safe after a fork, until it is killed.
    let child = match unsafe { fork() }? {
        ForkResult::Parent { child } => child,
        ForkResult::Child => loop {
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            pause();
        },
    };
    let outcome = (|| {
        ptrace::seize(child, Options::PTRACE_O_EXITKILL)?;
        ptrace::interrupt(child)?;
        waitpid(child, None)?;
        super::sys::try_asking_for_call(Tid(child.as_raw() as u32))?;
        procfs::pidfd(Pid(child.as_raw() as u32)).map(drop).map_err(|_| Errno::EIO)
    })();
    let _ = kill(child, Signal::SIGKILL);
    let _ = waitpid(child, None);
    outcome
}

pub fn explain_refusal(tid: Tid, errno: Errno) -> String {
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
