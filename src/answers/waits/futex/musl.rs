//! The locks of a 64-bit musl, from 1.2 on (pthread_impl.h, stdio_impl.h).

use linux_raw_sys::general::{FUTEX_TID_MASK, FUTEX_WAIT, FUTEX_WAITERS};

use super::{Lock, Sleep};
use crate::model::Abi;

pub fn recognise(sleep: &Sleep<'_>) -> Option<Lock> {
    if sleep.command != FUTEX_WAIT || sleep.is_realtime || sleep.process.abi != Abi::Native {
        return None;
    }
    [join, stream, mutex].into_iter().find_map(|recognise| recognise(sleep))
}

/// Its type, its word and the count of its waiters.
fn mutex(sleep: &Sleep<'_>) -> Option<Lock> {
    const TYPE_AND_ROBUST: u32 = 7;
    const SHARED: u32 = 128;
    let start = sleep.before(4);
    let [kind, word, waiters, unused @ ..] = sleep.process.ints::<5>(start)?;
    let fits = start.is_multiple_of(8)
        && kind & !(TYPE_AND_ROBUST | SHARED) == 0
        && sleep.is_private == (kind & SHARED == 0)
        && word == sleep.expected
        && word & FUTEX_WAITERS != 0
        && sleep.allows_users(waiters)
        && unused == [0; 2];
    let owner = match (kind & TYPE_AND_ROBUST, word & FUTEX_TID_MASK) {
        (0, state) if state == libc::EBUSY as u32 => Err("musl's plain mutexes record no owner"),
        (0, _) => return None,
        (_, id) => Ok(id),
    };
    fits.then_some(Lock::InMemory { kind: "mutex", start, owner })
}

/// The word has the owner's id, in a `FILE` that has a null pointer at a fixed place.
fn stream(sleep: &Sleep<'_>) -> Option<Lock> {
    const HAS_WAITERS: u32 = 1 << 30;
    const LOCK_AT: u64 = 140;
    const NULL_AT: u64 = 48;
    const FD_AT: u64 = 120;
    let (owner, start) = (sleep.expected.checked_sub(HAS_WAITERS)?, sleep.before(LOCK_AT));
    sleep.process.thread(owner)?;
    let [fd] = sleep.process.ints(start.wrapping_add(FD_AT))?;
    let fits = sleep.is_private
        && !sleep.has_timeout
        && start.is_multiple_of(8)
        && sleep.process.pointer(start.wrapping_add(NULL_AT))? == 0;
    fits.then_some(Lock::Stream { fd: Some(fd as i32), owner })
}

/// The word is a state two words after the thread's id, in a descriptor that starts with its own address.
fn join(sleep: &Sleep<'_>) -> Option<Lock> {
    const STATE_AT: u64 = if cfg!(target_arch = "x86_64") { 56 } else { 40 };
    let (start, [id]) = (sleep.before(STATE_AT), sleep.process.ints(sleep.before(8))?);
    sleep.process.thread(id)?;
    (sleep.process.pointer(start)? == start && (1..=2).contains(&sleep.expected))
        .then_some(Lock::Join(id))
}
