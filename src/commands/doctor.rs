//! `rtrace doctor`.

use anyhow::Result;
use linux_raw_sys::general::{CAP_SYS_NICE, CAP_SYS_PTRACE};
use nix::sys::resource::{Resource, getrlimit};

use super::print;
use crate::capture::{Engine, Needs, Unsupported, check_origins};
use crate::os::{kallsyms, procfs};
use crate::target::End;

/// Fails only if nothing at all can be traced.
pub fn run() -> Result<End> {
    let none = Needs::default();
    let kernel = |needs| Engine::Kernel.try_out(needs).err();
    let ptrace = |attaches| Engine::Ptrace.try_out(Needs { attaches, ..none }).err();
    let (calls, launching) = (kernel(Needs { system_calls: true, ..none }), ptrace(false));
    let unless = |is_fine: bool, cause: &str, remedy: &str| {
        (!is_fine).then(|| Unsupported::new(cause, remedy))
    };
    let may_be_real_time = (procfs::has_capability(CAP_SYS_NICE) && !procfs::has_own_users())
        || getrlimit(Resource::RLIMIT_RTPRIO).is_ok_and(|(soft, _)| soft > 0);
    let sees_kernel = kallsyms::anchor().is_some_and(|(_, address)| address != 0);
    let sections = [
        (
            "The kernel engine, which never stops the target",
            vec![
                ("system calls, and -a", calls.clone()),
                ("function probes and SDT markers", kernel(Needs { uprobes: true, ..none })),
                ("kernel function probes", kernel(Needs { kprobes: true, ..none })),
                (
                    "the kernel function or security module behind an error, for --why",
                    calls.clone().or_else(|| check_origins().err()),
                ),
                ("tracepoints", kernel(Needs { tracepoints: true, ..none })),
                (
                    "cpu-clock, page faults and other software events",
                    kernel(Needs { counters: true, ..none }),
                ),
                (
                    "cycles and other hardware events",
                    kernel(Needs { hardware_counters: true, ..none }),
                ),
                (
                    "names for the kernel's frames",
                    unless(
                        sees_kernel,
                        "/proc/kallsyms hides its addresses",
                        "run rtrace as root with CAP_SYSLOG, and `sysctl kernel.kptr_restrict=1` if that is 2",
                    ),
                ),
                (
                    "keeping up with a busy target",
                    unless(
                        may_be_real_time,
                        "this process may not have real-time priority",
                        "give it CAP_SYS_NICE, or raise `ulimit -r` to 1",
                    ),
                ),
            ],
        ),
        (
            "The ptrace engine: system calls, function probes, SDT markers and stacks",
            vec![
                ("commands that rtrace launches", launching.clone()),
                ("your own running processes", ptrace(true)),
                (
                    "other users' processes, and setuid programs",
                    ptrace(true).or(unless(
                        procfs::has_capability(CAP_SYS_PTRACE),
                        "this process lacks CAP_SYS_PTRACE",
                        "run rtrace as root; in Docker, add --cap-add SYS_PTRACE",
                    )),
                ),
            ],
        ),
    ];
    let mut lines = Vec::new();
    for (title, checks) in sections {
        lines.push(title.to_owned());
        let mut said = Vec::new();
        for (what, reason) in checks {
            match reason {
                None => lines.push(format!("  yes  {what}")),
                Some(Unsupported { cause, remedy, .. }) => {
                    lines.push(format!("  no   {what}: {cause}"));
                    lines.extend(
                        (!said.contains(&remedy)).then(|| format!("         remedy: {remedy}")),
                    );
                    said.push(remedy);
                }
            }
        }
        lines.push(String::new());
    }
    let (verdict, status) = match (calls, launching) {
        (None, _) => ("--engine auto uses the kernel engine.", 0),
        (_, None) => ("--engine auto uses ptrace.", 0),
        _ => ("Nothing can be traced here.", 1),
    };
    print(lines.into_iter().chain([verdict.into()])).map(|()| End::Status(status))
}
