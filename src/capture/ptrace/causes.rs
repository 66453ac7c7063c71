//! What surrounds a thread as a call fails or a program starts.

use std::rc::Rc;
use std::time::{Duration, Instant};

use libc::{EAGAIN, EBADF, ECHILD, EEXIST, EINTR, EINVAL, ENOENT, ENOTTY, ESPIPE, ETIMEDOUT};

use super::seccomp::FILTERS;
use super::sys;
use super::tracer::Tracer;
use super::verdicts::Filter;
use crate::abi::{self, errno};
use crate::capture::memory::ThreadMemory;
use crate::model::{CallEntry, Credentials, Refusal, Slot, SlotKind, SlotStatus, Slots, Tid};
use crate::os::{credentials, procfs};

/// Limits can be changed from outside, so a reading serves for no longer than this.
const FRESH: Duration = Duration::from_millis(20);
/// Programs meet these all the time, and do not wait for us to look at each.
const EVERYDAY: [i32; 10] =
    [ENOENT, EAGAIN, EINTR, ENOTTY, ECHILD, ETIMEDOUT, EINVAL, EEXIST, ESPIPE, EBADF];
/// Their causes lie in numbers that most calls change.
const OF_AMOUNTS: [i32; 2] = [libc::ENOMEM, libc::EMFILE];

/// What a thread keeps from one failure to the next.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// Those that it has installed or inherited during the trace.
    pub filters: Vec<Rc<Filter>>,
    reading: Option<(Instant, Box<Credentials>)>,
    /// When it last waited for a failure to be looked at, with that call's number and error.
    awaited: Option<(Instant, u32, u32)>,
    /// It has failed in a mount namespace that may end with it.
    has_failed_elsewhere: bool,
}

impl Tracer<'_> {
    /// At the exit of a call that is reported.
    pub fn note_surroundings(
        &mut self,
        slots: &mut Vec<u8>,
        tid: Tid,
        call: &CallEntry<'_>,
        result: i64,
    ) {
        let copying = self.setup.copying;
        let Some(row) = abi::lookup(call.abi, call.number) else { return };
        match errno::of_result(result) {
            Some(error) if copying.causes && !errno::is_restart(error) => {
                if let Some(found) = self.credentials_at_failure(tid, call, error) {
                    Slots::append(slots, SlotKind::Credentials, 0, bytemuck::bytes_of(&found));
                }
            }
            None if copying.programs && row.starts_program() => {
                note_program(slots, tid, self.call_programs.limits.longest_copy as usize)
            }
            None if copying.causes && row.changes_surroundings() => {
                // Threads can share their root and their limits.
                self.threads.values_mut().for_each(|thread| thread.surroundings.reading = None);
                if FILTERS.contains(&row.name) && super::seccomp::installs_filter(row.name, call) {
                    self.add_filter(tid, row.name, call);
                }
            }
            _ => {}
        }
        if row.starts_program() {
            self.threads.entry(tid).and_modify(|thread| thread.surroundings.reading = None);
        }
    }

    fn credentials_at_failure(
        &mut self,
        tid: Tid,
        call: &CallEntry<'_>,
        error: u32,
    ) -> Option<Credentials> {
        let known = &mut self.threads.get_mut(&tid)?.surroundings;
        known
            .reading
            .take_if(|(at, _)| at.elapsed() > FRESH || OF_AMOUNTS.contains(&(error as i32)));
        if known.reading.is_none() {
            let found = credentials::read(tid)?;
            known.has_failed_elsewhere |=
                Some(found.mount_namespace) != procfs::namespace("self", "mnt");
            known.reading = Some((Instant::now(), Box::new(found)));
            // The kernel hands out all of a thread's filters, but only to root.
            let all: Vec<_> = (0..).map_while(|index| sys::seccomp_filter(tid, index)).collect();
            if !all.is_empty() {
                known.filters = all.into_iter().map(|bytes| Rc::new(Filter(bytes))).collect();
            }
        }
        let is_refused = known.filters.iter().any(|filter| filter.refuses(call, error));
        let refusal = if is_refused { Refusal::Computed } else { Refusal::No } as u32;
        known.reading.as_ref().map(|(_, found)| Credentials { refusal, ..**found })
    }

    fn add_filter(&mut self, tid: Tid, name: &str, call: &CallEntry<'_>) {
        let Some(filter) = Filter::given_to(tid, call).map(Rc::new) else { return };
        let is_for_all =
            name == "seccomp" && call.registers[1] & libc::SECCOMP_FILTER_FLAG_TSYNC != 0;
        let pid = self.threads.get(&tid).map(|thread| thread.pid);
        for (&other, thread) in &mut self.threads {
            if other == tid || (is_for_all && Some(thread.pid) == pid) {
                thread.surroundings.filters.push(filter.clone());
            }
        }
    }

    /// Keeps the thread from changing what its failure is to be explained by.
    pub fn await_inspection(&mut self, tid: Tid, call: &CallEntry<'_>, result: i64) {
        let (Some(error), Some(thread)) = (errno::of_result(result), self.threads.get_mut(&tid))
        else {
            return;
        };
        let name = abi::lookup(call.abi, call.number).map_or("", |row| row.name);
        let is_rare = name.starts_with("exec")
            || name == "flock"
            || name.starts_with("fcntl")
            || super::forks::FORKS.contains(&name);
        let is_everyday =
            errno::is_restart(error) || (EVERYDAY.contains(&(error as i32)) && !is_rare);
        let is_repeated = thread.surroundings.awaited.is_some_and(|(at, number, last_error)| {
            (number, last_error) == (call.number, error) && at.elapsed() < FRESH
        });
        if !is_everyday && !is_repeated {
            thread.surroundings.awaited = Some((Instant::now(), call.number, error));
            self.control.queue.await_decoding();
        }
    }

    /// At the entry of `exit_group`.
    pub fn await_last_inspection(&self, tid: Tid) {
        if self.threads.get(&tid).is_some_and(|thread| thread.surroundings.has_failed_elsewhere) {
            self.control.queue.await_decoding();
        }
    }
}

fn note_program(slots: &mut Vec<u8>, tid: Tid, most_bytes: usize) {
    if let Some(found) = credentials::read(tid) {
        Slots::append(slots, SlotKind::Credentials, 0, bytemuck::bytes_of(&found));
    }
    let Some(place) = procfs::environment_place(tid) else { return };
    let size = place.end.saturating_sub(place.start) as usize;
    let bytes = ThreadMemory(tid).bytes(place.start, size.min(most_bytes));
    let status = if bytes.len() < size { SlotStatus::Cut } else { SlotStatus::Read };
    Slot { status, ..Slot::new(SlotKind::Environment, 0, &bytes) }.append_to(slots);
}
