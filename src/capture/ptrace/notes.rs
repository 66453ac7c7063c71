//! What options ask to know about a call or a thread, and can be read only while it is stopped.

use super::tracer::Tracer;
use super::{dumps, sys};
use crate::abi;
use crate::model::{Body, CallEntry, NoteTag, Tampering, Tid};
use crate::os::procfs;

const NAMESPACES: [(&str, i32); 8] = [
    ("cgroup", libc::CLONE_NEWCGROUP),
    ("ipc", libc::CLONE_NEWIPC),
    ("mnt", libc::CLONE_NEWNS),
    ("net", libc::CLONE_NEWNET),
    ("pid", libc::CLONE_NEWPID),
    ("time", libc::CLONE_NEWTIME),
    ("user", libc::CLONE_NEWUSER),
    ("uts", libc::CLONE_NEWUTS),
];

impl Tracer<'_> {
    pub fn note_entry(&mut self, slots: &mut Vec<u8>, tid: Tid, tampering: Tampering) {
        note_tampering(slots, tampering);
        if let Some(address) = self.instruction_pointer(tid) {
            NoteTag::InstructionPointer.append(slots, address, &[]);
        }
        if let Some(now) = self.system_time {
            self.threads.entry(tid).and_modify(|thread| thread.system_time = now);
        }
    }

    pub fn note_exit(
        &self,
        slots: &mut Vec<u8>,
        tid: Tid,
        call: &CallEntry<'_>,
        (result, tampering): (i64, Tampering),
    ) {
        let asked = self.setup.options.qualifiers;
        note_tampering(slots, tampering);
        if let Some(now) = self.system_time
            && let Some(thread) = self.threads.get(&tid)
        {
            NoteTag::SystemTime.append(slots, now.saturating_sub(thread.system_time), &[]);
        }
        if asked.dumps_data() {
            dumps::dump(slots, tid, call, result, asked);
        }
        if asked.shows_namespaces
            && result >= 0
            && let Some(names) = new_namespaces(tid, call, result).filter(|names| !names.is_empty())
        {
            NoteTag::Namespaces.append(slots, 0, names.join(", ").as_bytes());
        }
    }

    /// None unless it is asked for.
    pub fn instruction_pointer(&self, tid: Tid) -> Option<u64> {
        if !self.setup.options.reads_instruction_pointers {
            return None;
        }
        Some(sys::registers(tid)?.program_counter())
    }

    /// Tells how a thread is numbered in its own pid namespace.
    pub fn report_inner_id(&self, tid: Tid) {
        if !self.setup.options.qualifiers.pid_details.is_empty()
            && let Some((namespace, id)) = procfs::namespaced_id(tid)
        {
            self.emit_now(tid, Body::InnerId { namespace: namespace.into(), id });
        }
    }
}

fn note_tampering(slots: &mut Vec<u8>, tampering: Tampering) {
    if tampering != Tampering::default() {
        NoteTag::Tampering.append(slots, tampering.bits().into(), &[]);
    }
}

/// Each as `uts:[4026531838]`. None for a call that has no bearing on namespaces.
fn new_namespaces(tid: Tid, call: &CallEntry<'_>, result: i64) -> Option<Vec<String>> {
    let link = |path: String| Some(std::fs::read_link(path).ok()?.to_str()?.to_owned());
    let of = |tid: Tid, kind: &str| link(format!("/proc/{tid}/ns/{kind}"));
    // The caller itself stays in its pid namespace and its time namespace.
    let entered = |flags: u64| {
        let kinds = NAMESPACES.iter().filter(move |(_, flag)| flags & *flag as u64 != 0);
        kinds.filter_map(|(kind, _)| {
            of(tid, &format!("{kind}_for_children")).or_else(|| of(tid, kind))
        })
    };
    let [first, second, ..] = call.registers;
    Some(match abi::lookup(call.abi, call.number)?.name {
        "unshare" => entered(first).collect(),
        "setns" if second as u32 != 0 => entered(second).collect(),
        "setns" => vec![link(format!("/proc/{tid}/fd/{}", first as i32))?],
        "clone" | "clone3" => {
            // The result is the child's id as its parent's namespace has it.
            let child = Some(Tid(result as u32))
                .filter(|&child| procfs::parent(child) == procfs::process_of(tid))?;
            let differing = |(kind, _): &(&str, i32)| {
                of(child, kind).filter(|theirs| Some(theirs) != of(tid, kind).as_ref())
            };
            NAMESPACES.iter().filter_map(differing).collect()
        }
        _ => return None,
    })
}
