//! Describing the descriptors of other processes, which `kcmp` and `pidfd_getfd` name.

use super::tracer::Tracer;
use crate::capture::memory::ThreadMemory;
use crate::model::{CallEntry, NoteTag, Pid, Tid, foreign_key, little_endian};
use crate::os::{descriptors, procfs};

const KCMP_FILE: u32 = 0;
const KCMP_EPOLL_TFD: u32 = 7;

impl Tracer<'_> {
    pub fn note_foreign_descriptors(&self, slots: &mut Vec<u8>, tid: Tid, call: &CallEntry<'_>) {
        let [first, second, kind, first_fd, second_fd, _] = call.registers;
        let mut note = |position: usize, owner: Option<Tid>, fd: u64| {
            if let (Some(owner), fd @ 0..) = (owner, fd as i32)
                && let Some(file) = descriptors::describe(Pid(owner.0), owner, fd)
            {
                NoteTag::ForeignDescriptor.append(slots, foreign_key(position, fd), &file);
            }
        };
        let name = crate::abi::lookup(call.abi, call.number).map_or("", |found| found.name);
        match (name, kind as u32) {
            ("pidfd_getfd", _) => note(0, process_of_pidfd(tid, first as i32), second),
            ("kcmp", KCMP_FILE) => {
                note(0, self.known_as(tid, first as u32), first_fd);
                note(1, self.known_as(tid, second as u32), second_fd);
            }
            ("kcmp", KCMP_EPOLL_TFD) => {
                note(0, self.known_as(tid, first as u32), first_fd);
                for fd in ThreadMemory(tid).bytes(second_fd, 8).chunks_exact(4) {
                    note(1, self.known_as(tid, second as u32), little_endian(fd));
                }
            }
            _ => {}
        }
    }

    /// The thread that `viewer` knows by `id`. From another pid namespace, only a traced one is found.
    fn known_as(&self, viewer: Tid, id: u32) -> Option<Tid> {
        let (namespace, _) = procfs::namespaced_id(viewer)?;
        if Some(namespace) == procfs::namespace("self", "pid") {
            return Some(Tid(id));
        }
        self.threads
            .keys()
            .copied()
            .find(|&tid| procfs::namespaced_id(tid) == Some((namespace, id)))
    }
}

fn process_of_pidfd(tid: Tid, pidfd: i32) -> Option<Tid> {
    procfs::property(tid, &format!("fdinfo/{pidfd}"), "Pid")?.parse().ok().map(Tid)
}
