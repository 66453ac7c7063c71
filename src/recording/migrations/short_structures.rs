//! Versions 1 and 2 may hold only the start of some structures.
//!
//! The rest is filled with zeros. A replay shows none of it, since it is either reserved or shown
//! only with `abbrev=none`.

use linux_raw_sys::general::{F_OFD_SETLK, F_OFD_SETLKW, F_SETLK, F_SETLKW};
use linux_raw_sys::ioctl::{FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR};
use rustc_hash::FxHashMap;

use crate::abi::layouts::{
    FLOCK, FLOCK64, FSXATTR, MQ_ATTR, OLD_UTSNAME, RUSAGE, SIGINFO, UTSNAME,
};
use crate::abi::{self, Type};
use crate::model::{Abi, Slot, SlotKind, SlotStatus, Slots, Tid};

/// Only 32-bit programs have these two.
const F_SETLK64: u32 = 13;
const F_SETLKW64: u32 = 14;

/// Which arguments of a call point to such a structure, by their positions.
fn short_arguments(call: &str, registers: &[u64; 6]) -> &'static [(usize, &'static Type)] {
    const SIGINFO_REQUESTS: [u64; 2] =
        [libc::PTRACE_GETSIGINFO as u64, libc::PTRACE_SETSIGINFO as u64];
    let [first_argument, command, ..] = *registers;
    match call {
        "fcntl" | "fcntl64" => match command as u32 {
            F_SETLK | F_SETLKW => &[(2, &FLOCK)],
            F_SETLK64 | F_SETLKW64 | F_OFD_SETLK | F_OFD_SETLKW => &[(2, &FLOCK64)],
            _ => &[],
        },
        "ioctl" if matches!(command as u32, FS_IOC_FSGETXATTR | FS_IOC_FSSETXATTR) => {
            &[(2, &FSXATTR)]
        }
        "uname" => &[(0, &UTSNAME)],
        "olduname" => &[(0, &OLD_UTSNAME)],
        "getrusage" => &[(1, &RUSAGE)],
        "wait4" => &[(3, &RUSAGE)],
        "waitid" => &[(2, &SIGINFO), (4, &RUSAGE)],
        "rt_sigtimedwait" | "rt_sigtimedwait_time64" => &[(1, &SIGINFO)],
        "rt_sigqueueinfo" | "pidfd_send_signal" => &[(2, &SIGINFO)],
        "rt_tgsigqueueinfo" => &[(3, &SIGINFO)],
        "ptrace" if SIGINFO_REQUESTS.contains(&first_argument) => &[(3, &SIGINFO)],
        "mq_open" => &[(3, &MQ_ATTR)],
        "mq_getsetattr" => &[(1, &MQ_ATTR), (2, &MQ_ATTR)],
        _ => &[],
    }
}

struct Structure {
    address: u64,
    size: usize,
}

#[derive(Default)]
pub struct ShortStructures {
    /// Those of the call that each thread is in. An exit does not repeat the arguments.
    in_progress: FxHashMap<Tid, Vec<Structure>>,
}

impl ShortStructures {
    pub fn complete_entry(
        &mut self,
        tid: Tid,
        (abi, number): (Abi, u32),
        registers: &[u64; 6],
        copied: &mut Vec<u8>,
    ) {
        let arguments =
            abi::lookup(abi, number).map_or(&[][..], |call| short_arguments(call.name, registers));
        if arguments.is_empty() {
            self.in_progress.remove(&tid);
            return;
        }
        let structures: Vec<_> = arguments
            .iter()
            .map(|&(position, kind)| Structure {
                address: registers[position],
                size: kind.size(abi),
            })
            .collect();
        *copied = padded(Slots(copied), &structures);
        self.in_progress.insert(tid, structures);
    }

    pub fn complete_exit(&mut self, tid: Tid, copied: &mut Vec<u8>) {
        if let Some(structures) = self.in_progress.remove(&tid) {
            *copied = padded(Slots(copied), &structures);
        }
    }
}

fn padded(slots: Slots<'_>, structures: &[Structure]) -> Vec<u8> {
    let mut all = Vec::new();
    for slot in slots.iter() {
        let mut data = slot.data.to_vec();
        if matches!(slot.kind, SlotKind::Memory | SlotKind::Retried)
            && slot.status == SlotStatus::Read
            && let Some(structure) = structures.iter().find(|found| found.address == slot.address)
        {
            data.resize(structure.size.max(data.len()), 0);
        }
        Slot { data: &data, ..slot }.append_to(&mut all);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    const USAGE_AT: u64 = 0x1000;

    fn enter(migration: &mut ShortStructures, tid: u32, abi: Abi, name: &str) {
        let (number, _) = abi::calls(abi).find(|(_, call)| call.name == name).unwrap();
        let registers = [0, USAGE_AT, 0, 0, 0, 0];
        migration.complete_entry(Tid(tid), (abi, number), &registers, &mut Vec::new());
    }

    /// What becomes of 20 bytes that the exit copied.
    fn leave(migration: &mut ShortStructures, tid: u32, address: u64) -> Vec<u8> {
        let mut copied = Vec::new();
        Slots::append(&mut copied, SlotKind::Memory, address, &[7; 20]);
        migration.complete_exit(Tid(tid), &mut copied);
        Slots(&copied).iter().next().unwrap().data.to_vec()
    }

    #[test]
    fn only_the_structure_of_the_threads_own_call_is_filled_up() {
        let mut migration = ShortStructures::default();
        enter(&mut migration, 1, Abi::Native, "getrusage");
        enter(&mut migration, 2, Abi::Native, "read");
        enter(&mut migration, 3, Abi::Native, "getrusage");

        let mut whole = vec![7; 20];
        whole.resize(size_of::<libc::rusage>(), 0);
        assert_eq!(leave(&mut migration, 2, USAGE_AT), [7; 20]);
        assert_eq!(leave(&mut migration, 3, USAGE_AT + 8), [7; 20]);
        assert_eq!(leave(&mut migration, 1, USAGE_AT), whole);
    }

    #[test]
    fn a_lock_is_filled_up_only_for_a_command_that_takes_one() {
        let size_after = |command: u32| {
            let (mut copied, registers) = (Vec::new(), [3, command.into(), USAGE_AT, 0, 0, 0]);
            Slots::append(&mut copied, SlotKind::Memory, USAGE_AT, &[7; 24]);
            let call = (Abi::Native, libc::SYS_fcntl as u32);
            ShortStructures::default().complete_entry(Tid(1), call, &registers, &mut copied);
            Slots(&copied).iter().next().unwrap().data.len()
        };
        assert_eq!(size_after(F_SETLKW), size_of::<libc::flock>());
        assert_eq!(size_after(libc::F_SETOWN as u32), 24);
    }

    #[test]
    fn a_call_whose_exit_was_lost_does_not_change_the_next() {
        let mut migration = ShortStructures::default();
        enter(&mut migration, 1, Abi::Native, "getrusage");
        enter(&mut migration, 1, Abi::Native, "read");
        assert_eq!(leave(&mut migration, 1, USAGE_AT), [7; 20]);
    }
}
