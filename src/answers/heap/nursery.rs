//! The newest blocks, with their stacks as they were copied. Most are freed before those are unwound.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{Comm, Pid, Timestamp};

/// A runtime's frames are read from the process, and so must not wait long.
const LONGEST_STAY_NS: u64 = 200_000_000;
const MOST_BYTES: usize = 32 << 20;
const MOST_SPARES: usize = 64;

pub struct Copied {
    pub time: Timestamp,
    pub comm: Comm,
    pub slots: Vec<u8>,
}

pub struct Young {
    pub pid: Pid,
    pub address: u64,
    pub size: u64,
    pub copied: Copied,
}

#[derive(Default)]
pub struct Nursery {
    by_age: BTreeMap<u64, Young>,
    by_address: FxHashMap<(Pid, u64), u64>,
    next_number: u64,
    bytes: usize,
    spares: Vec<Vec<u8>>,
}

impl Nursery {
    pub fn copy(&mut self, time: Timestamp, comm: Comm, slots: &[u8]) -> Copied {
        let mut buffer = self.spares.pop().unwrap_or_default();
        slots.clone_into(&mut buffer);
        Copied { time, comm, slots: buffer }
    }

    pub fn recycle(&mut self, copied: Copied) {
        if self.spares.len() < MOST_SPARES {
            self.spares.push(copied.slots);
        }
    }

    /// No other may have its address.
    pub fn add(&mut self, young: Young) {
        self.next_number += 1;
        self.bytes += young.copied.slots.capacity();
        self.by_address.insert((young.pid, young.address), self.next_number);
        self.by_age.insert(self.next_number, young);
    }

    pub fn take(&mut self, pid: Pid, address: u64) -> Option<Young> {
        let young = self.by_age.remove(&self.by_address.remove(&(pid, address))?)?;
        self.bytes -= young.copied.slots.capacity();
        Some(young)
    }

    /// The oldest, if it is too old by `now` or there is no more room.
    pub fn take_due(&mut self, now: Timestamp) -> Option<Young> {
        let (_, &Young { pid, address, ref copied, .. }) = self.by_age.first_key_value()?;
        let is_due = self.bytes > MOST_BYTES || now.nanos_since(copied.time) > LONGEST_STAY_NS;
        if is_due { self.take(pid, address) } else { None }
    }

    pub fn take_all_of(&mut self, pid: Pid) -> Vec<Young> {
        let own = self.by_age.values().filter(|young| young.pid == pid);
        let addresses: Vec<_> = own.map(|young| young.address).collect();
        addresses.into_iter().filter_map(|address| self.take(pid, address)).collect()
    }
}
