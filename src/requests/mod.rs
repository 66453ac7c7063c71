//! From the bytes that sockets and TLS libraries move to requests, each with its response.
//!
//! It runs only in a live trace, ahead of the model, so no recording holds those bytes.
//!
//! Depends on `abi`, `model` and `system`.

mod connection;
mod pending;
mod protocols;
mod serving;
mod table;
#[cfg(any(test, fuzzing))]
pub mod testing;
#[cfg(test)]
mod tests;
mod transfer;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::abi;
use crate::model::{
    Body, CallEntry, Pid, Record, SlotKind, Slots, Strand, Tid, Timestamp, TrafficTag,
};
use crate::system::System;
pub use pending::Pending;
use pending::{Caller, CopiedStack};
use table::{Handle, Table};
use transfer::Transfer;

/// So many receipts wait for a send that is blocked, and for so long.
const MOST_DEFERRED: usize = 64;
const LONGEST_DEFERRAL_NS: u64 = 100_000_000;

/// A send in progress. Another thread can receive the response before it returns.
struct Sending {
    strand: Strand,
    since: Timestamp,
    /// Those of a TLS library's entry. The model has those of a system call.
    stack: Option<CopiedStack>,
    deferred: Vec<(Caller, Vec<u8>)>,
}

pub struct Traffic {
    table: Table,
    sending: FxHashMap<Handle, Sending>,
    /// The session that each strand is inside a send of.
    sessions: FxHashMap<Strand, Handle>,
    /// Shared by all stacks that are held, to count them.
    stacks: Rc<()>,
}

fn word(slots: Slots<'_>, tag: TrafficTag) -> Option<u64> {
    slots.tagged(SlotKind::Traffic, tag as u16).map(|slot| slot.address)
}

fn strand_of(pid: Pid, tid: Tid, slots: Slots<'_>) -> Strand {
    word(slots, TrafficTag::Goroutine).map_or(Strand::Thread(tid), |id| Strand::Goroutine(pid, id))
}

impl Traffic {
    pub fn new(shows_secrets: bool, has_attached: bool) -> Self {
        let (sending, sessions) = (FxHashMap::default(), FxHashMap::default());
        Self {
            table: Table::new(shows_secrets, has_attached),
            sending,
            sessions,
            stacks: Rc::new(()),
        }
    }

    pub fn next_ended(&mut self) -> Option<Pending> {
        self.table.shared.ended.pop_front()
    }

    /// Comes before the model takes the record in.
    pub fn observe(&mut self, record: &Record<'_>, system: &System<'_>) {
        let (pid, tid) = (record.pid, record.tid);
        match &record.body {
            Body::CallEntry(entry) => self.enter(record, entry),
            Body::CallExit(exit) => {
                let Some(call) = system.call_of(tid) else { return };
                let Some(row) = abi::lookup(call.entry.abi, call.entry.number) else { return };
                let strand = strand_of(pid, tid, call.entry.copied);
                for movement in row.movements() {
                    let handle = (pid, call.entry.registers[movement.fd] as u32 as u64);
                    let transfer = Transfer::find(exit.copied, movement.sends);
                    let stack = if movement.sends && transfer.is_some() {
                        CopiedStack::new(call.entry.copied, &self.stacks)
                    } else {
                        None
                    };
                    let began = if movement.sends { call.time } else { record.time };
                    let caller = Caller {
                        began,
                        ended: record.time,
                        pid,
                        tid,
                        comm: call.comm,
                        strand,
                        stack,
                    };
                    self.leave(handle, caller, movement.sends, transfer);
                }
            }
            Body::Death(death) => {
                self.table.shared.serving.forget(tid);
                if death.last_thread {
                    self.table.close_all_of(pid, record.time);
                }
            }
            Body::LostEvents(_) => self.table.note_loss(),
            _ => {}
        }
    }

    fn enter(&mut self, record: &Record<'_>, entry: &CallEntry<'_>) {
        let Some(row) = abi::lookup(entry.abi, entry.number) else { return };
        let handle = |position: usize| (record.pid, entry.registers[position] as u32 as u64);
        if row.name == "close" {
            self.table.close(handle(0), record.time);
        } else if row.may_multiplex(&entry.registers) {
            self.table.shared.serving.multiplex(record.tid, row.is_epoll_wait());
        } else if let Some(movement) = row.movements().iter().find(|movement| movement.sends) {
            let strand = strand_of(record.pid, record.tid, entry.copied);
            self.begin_send(handle(movement.fd), strand, record.time, None);
        }
    }

    /// For a hit in a TLS library.
    pub fn observe_plaintext(&mut self, record: &Record<'_>) {
        let Body::Hit(hit) = &record.body else { return };
        let (pid, tid, time, slots) = (record.pid, record.tid, record.time, hit.copied);
        let strand = strand_of(pid, tid, slots);
        let caller =
            Caller { began: time, ended: time, pid, tid, comm: hit.comm, strand, stack: None };
        let session = word(slots, TrafficTag::Session).map(|session| (pid, session));
        if let Some(freed) = word(slots, TrafficTag::Freed) {
            self.table.close((pid, freed), time);
            if let Some(old) = word(slots, TrafficTag::Moved) {
                self.table.move_session((pid, old), (pid, freed));
            }
        } else if let Some((handle, transfer)) = session.zip(Transfer::find(slots, false)) {
            self.leave(handle, caller, false, Some(transfer));
        } else if let (Some(handle), None) = (session, Transfer::find(slots, true)) {
            self.sessions.insert(strand, handle);
            self.begin_send(handle, strand, time, CopiedStack::new(slots, &self.stacks));
        } else if let Some(handle) = self.sessions.remove(&strand).or(session) {
            let began = self.sending.get(&handle).filter(|it| it.strand == strand);
            let (began, stack) = match began {
                Some(send) => (send.since, send.stack.clone()),
                None => (time, CopiedStack::new(slots, &self.stacks)),
            };
            self.leave(
                handle,
                Caller { began, stack, ..caller },
                true,
                Transfer::find(slots, true),
            );
        }
    }

    fn begin_send(
        &mut self,
        handle: Handle,
        strand: Strand,
        since: Timestamp,
        stack: Option<CopiedStack>,
    ) {
        let earlier =
            self.sending.insert(handle, Sending { strand, since, stack, deferred: Vec::new() });
        self.release(handle, earlier);
    }

    fn leave(
        &mut self,
        handle: Handle,
        caller: Caller,
        sends: bool,
        transfer: Option<Transfer<'_>>,
    ) {
        if !sends {
            let Some(transfer) = transfer else { return };
            match self.sending.get_mut(&handle) {
                Some(send)
                    if send.strand != caller.strand && send.deferred.len() < MOST_DEFERRED =>
                {
                    return send.deferred.push((caller, transfer.slots.0.into()));
                }
                Some(send) => {
                    let deferred = std::mem::take(&mut send.deferred);
                    self.receive(handle, deferred);
                }
                None => {}
            }
            return self.table.carry(handle, &caller, &transfer);
        }
        if let Some(transfer) = transfer {
            self.table.carry(handle, &caller, &transfer);
            if let Some(&session) = self.sessions.get(&caller.strand) {
                self.table.join(session, handle);
            }
        }
        let send = self.sending.remove(&handle);
        self.release(handle, send);
    }

    fn release(&mut self, handle: Handle, send: Option<Sending>) {
        self.receive(handle, send.map(|send| send.deferred).unwrap_or_default());
    }

    fn receive(&mut self, handle: Handle, deferred: Vec<(Caller, Vec<u8>)>) {
        for (caller, slots) in deferred {
            if let Some(transfer) = Transfer::find(Slots(&slots), false) {
                self.table.carry(handle, &caller, &transfer);
            }
        }
    }

    /// Every record before `now` has been observed.
    pub fn advance(&mut self, now: Timestamp) {
        // Its thread is blocked, or has died in it.
        let is_stuck =
            |_: &Handle, send: &mut Sending| now.nanos_since(send.since) > LONGEST_DEFERRAL_NS;
        let mut stuck: Vec<_> = self.sending.extract_if(is_stuck).collect();
        stuck.sort_by_key(|(_, send)| send.since);
        for (handle, send) in stuck {
            self.sessions.remove(&send.strand);
            self.release(handle, Some(send));
        }
        self.table.advance(now);
    }

    /// Ends the requests that are still in progress. Returns what the user should know of the connections that were not read.
    pub fn finish(&mut self) -> Vec<String> {
        for (handle, send) in std::mem::take(&mut self.sending) {
            self.release(handle, Some(send));
        }
        self.table.finish()
    }
}
