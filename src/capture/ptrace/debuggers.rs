//! A target's own use of ptrace. A thread can have only one tracer.
//!
//! A leak check or a crash handler starts a helper with CLONE_UNTRACED, which stops the process
//! that made it. We let go of that process until the helper ends.

use super::tracer::Tracer;
use crate::binary::Elf;
use crate::model::{CallEntry, Tid};

pub const PTRACE: &str = "ptrace";
pub const EXITS: [&str; 2] = ["exit", "exit_group"];

fn attaches(call: &CallEntry<'_>) -> bool {
    [libc::PTRACE_ATTACH as u64, libc::PTRACE_SEIZE as u64].contains(&call.registers[0])
}

impl Tracer<'_> {
    /// At the entry of `PTRACE`. Without a tracer, the calls that our filter picks would fail.
    pub fn make_way(&mut self, tid: Tid, call: &CallEntry<'_>) {
        if !attaches(call) || self.setup.is_filtered {
            return;
        }
        let thread = self.threads.get_mut(&tid);
        let Some(pid) = thread.and_then(|thread| thread.helps.take()) else { return };
        let shown = self.threads.iter().filter(|(_, thread)| thread.pid == pid && thread.is_shown);
        self.lent.insert(tid, (pid, shown.map(|(tid, _)| *tid).collect()));
        self.let_go_of(pid);
        self.warn_once(
            "a process is not traced while a helper of its own inspects it, as a leak check does"
                .into(),
        );
    }

    /// When a thread is about to end, or has.
    pub fn take_back(&mut self, helper: Tid) {
        if let Some((pid, shown)) = self.lent.remove(&helper)
            && !self.is_muted
            && let Err(error) = self.hold(pid, |tid| shown.contains(&tid))
        {
            self.warn_once(format!("process {pid} is no longer traced: {error}"));
        }
    }

    /// At the exit of a `PTRACE` that was not permitted.
    pub fn explain_refusal(&mut self, call: &CallEntry<'_>) {
        let wanted = Tid(call.registers[1] as u32);
        if call.registers[0] == libc::PTRACE_TRACEME as u64
            || (attaches(call) && self.threads.contains_key(&wanted))
        {
            self.warn_once(
                "the target's own use of ptrace has failed, since a process can have only one tracer; as root, --engine kernel traces beside it".into(),
            );
        }
    }

    /// For a thread that has just run exec.
    pub fn leak_check_warning(&self, tid: Tid) -> Option<String> {
        let link = self.setup.is_filtered.then(|| format!("/proc/{tid}/exe"))?;
        let program = Elf::open(link.as_ref()).ok()?;
        let mut names = program.section(".dynstr")?.data.split(|&byte| byte == 0);
        names.any(|name| name == b"__asan_init" || name == b"__lsan_init").then(|| {
            format!(
                "the leak check of {} needs ptrace, and will fail; leave out --seccomp-bpf, or add -E LSAN_OPTIONS=detect_leaks=0",
                std::fs::read_link(&link).unwrap_or_default().display()
            )
        })
    }
}
