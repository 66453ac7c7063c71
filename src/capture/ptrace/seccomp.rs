//! The filter that lets the calls which we need not see run at full speed.

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter,
};

use super::calls::{FREES, MAPS, RENAMES};
use super::debuggers::PTRACE;
use super::forks::FORKS;
use super::tracer::Tracer;
use super::trap_action::ACTIONS;
use super::trap_mask::{MASKED_WAITS, MASKS};
use crate::model::{Abi, CallEntry, Tid};
use crate::spec::CallSelection;
use crate::{abi, arch};

/// The calls that can install a filter.
pub const FILTERS: [&str; 2] = ["seccomp", "prctl"];

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ABI: u32 = 4;
const ARGUMENTS: u32 = 16;

/// `follows_code` is set where stacks or probes need the mappings.
pub fn filter(calls: &CallSelection, follows_code: bool, has_probes: bool) -> Vec<sock_filter> {
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let end = |verdict| instruction(BPF_RET | BPF_K, verdict, 0, 0);
    let mut program = Vec::new();
    for abi in [Abi::Native, Abi::Compat] {
        let is_needed = |name| {
            FORKS.contains(&name)
                || RENAMES.contains(&name)
                || FILTERS.contains(&name)
                || name == PTRACE
                || (follows_code && (MAPS.contains(&name) || FREES.contains(&name)))
                || (has_probes && (MASKS.contains(&name) || ACTIONS.contains(&name)))
        };
        let is_traced = |&number: &u32| {
            calls.get(abi, number).is_some()
                || abi::lookup(abi, number).is_some_and(|call| is_needed(call.name))
        };
        let (numbers, mut tests) =
            ((0..abi::NUMBERS).filter(is_traced).collect::<Vec<_>>(), vec![load(NUMBER)]);
        for run in numbers.chunk_by(|a, b| a + 1 == *b) {
            // The last number stands for all greater ones.
            let last = Some(run[run.len() - 1])
                .filter(|&last| last < abi::NUMBERS - 1)
                .unwrap_or(u32::MAX);
            tests.extend([
                instruction(BPF_JMP | BPF_JGE | BPF_K, run[0], 0, 2),
                instruction(BPF_JMP | BPF_JGT | BPF_K, last, 1, 0),
                end(libc::SECCOMP_RET_TRACE),
            ]);
        }
        let masked_waits = if has_probes { &MASKED_WAITS[..] } else { &[] };
        for (number, call) in abi::calls(abi) {
            let Some((_, index)) = masked_waits.iter().find(|(name, _)| *name == call.name) else {
                continue;
            };
            tests.extend([
                instruction(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 6),
                load(ARGUMENTS + 8 * index),
                instruction(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3),
                load(ARGUMENTS + 8 * index + 4),
                instruction(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
                end(libc::SECCOMP_RET_ALLOW),
                end(libc::SECCOMP_RET_TRACE),
            ]);
        }
        tests.push(end(libc::SECCOMP_RET_ALLOW));
        program.extend([
            load(ABI),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, arch::AUDIT_ABIS[abi as usize], 1, 0),
            instruction(BPF_JMP | BPF_JA, tests.len() as u32, 0, 0),
        ]);
        program.extend(tests);
    }
    program.push(end(libc::SECCOMP_RET_TRACE));
    program
}

/// For one of `FILTERS`.
pub fn installs_filter(name: &str, call: &CallEntry<'_>) -> bool {
    let [operation, _, program, ..] = call.registers;
    let installs = match name {
        "prctl" => operation as i32 == libc::PR_SET_SECCOMP,
        _ => operation as u32 == libc::SECCOMP_SET_MODE_FILTER,
    };
    // Libraries ask what the kernel can do by giving it no program.
    installs && program != 0
}

impl Tracer<'_> {
    /// At the entry of one of `FILTERS`. A filter of the target's own outranks ours when it denies a
    /// call, so from here on the thread stops at each call before any filter runs.
    pub fn note_own_filter(&mut self, tid: Tid, name: &str, call: &CallEntry<'_>) {
        if !installs_filter(name, call) || !self.setup.is_filtered {
            return;
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.has_own_filter = true;
        if name == "prctl" || call.registers[1] & libc::SECCOMP_FILTER_FLAG_TSYNC == 0 {
            return;
        }
        let (pid, mut running) = (thread.pid, Vec::new());
        for (&tid, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.pid == pid) {
            if !std::mem::replace(&mut thread.has_own_filter, true) && thread.call.is_none() {
                running.push(tid);
            }
        }
        running.into_iter().for_each(|tid| self.interrupt(tid));
    }
}
