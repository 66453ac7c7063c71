//! glibc's locks, from 2.28 on (bits/struct_mutex.h, bits/struct_rwlock.h, nptl/descr.h, stdio-lock.h).

use linux_raw_sys::general::{FUTEX_TID_MASK, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAITERS};

use super::{LAST_ID, Lock, NO_OWNER, Sleep};
use crate::answers::waits::process::Process;
use crate::model::{Abi, little_endian};

/// The word of a simple lock that has waiters.
const CONTENDED: u32 = 2;
/// What a semaphore and a barrier hold if processes share them.
const SHARED: u32 = 128;
/// A thread's id and what `pthread_join` waits on both lie within so much of its descriptor's start.
const DESCRIPTOR_PART: u64 = 1024;

/// Those whose memory says the most come first.
pub fn recognise(sleep: &Sleep<'_>) -> Option<Lock> {
    if ![FUTEX_WAIT, FUTEX_WAIT_BITSET].contains(&sleep.command) {
        return None;
    }
    let all = [join, stream, mutex, rwlock, barrier, condition, semaphore];
    all.into_iter().find_map(|recognise| recognise(sleep))
}

fn mutex(sleep: &Sleep<'_>) -> Option<Lock> {
    const TYPE: u32 = 3;
    const RECURSIVE: u32 = 1;
    const ROBUST: u32 = 16;
    const HAS_CEILING: u32 = 64;
    const ELISION: u32 = 256 | 512;
    const BELOW_CEILING: u32 = (1 << 19) - 1;
    let (count, owner, users, kind, is_listed) = if sleep.process.abi == Abi::Native {
        let [_, count, owner, users, kind, _spins, list @ ..] =
            sleep.process.ints::<10>(sleep.address)?;
        (count, owner, users, kind, list != [0; 4])
    } else {
        let [_, count, owner, kind, users] = sleep.process.ints(sleep.address)?;
        (count, owner, users, kind, false)
    };
    if kind & !(TYPE | ROBUST | HAS_CEILING | SHARED | ELISION) != 0 {
        return None;
    }
    let (fits, owner) = if kind & ROBUST != 0 {
        // Until it has been made consistent again, only the word has its owner.
        let id = sleep.expected & FUTEX_TID_MASK;
        (sleep.expected & FUTEX_WAITERS != 0 && (owner == id || owner == i32::MAX as u32), id)
    } else {
        let state = sleep.expected & if kind & HAS_CEILING != 0 { BELOW_CEILING } else { u32::MAX };
        let has_count = if kind & TYPE == RECURSIVE { count > 0 } else { count <= 1 };
        let is_its_operation = (sleep.command == FUTEX_WAIT || sleep.has_timeout)
            && sleep.is_private == (kind & SHARED == 0);
        // A fork keeps the count of the threads that it has left behind.
        let has_users = (1..LAST_ID).contains(&users);
        (state == CONTENDED && has_count && is_its_operation && has_users && !is_listed, owner)
    };
    let lock = Lock::InMemory { kind: "mutex", start: sleep.address, owner: Ok(owner) };
    (fits && (1..=LAST_ID).contains(&owner)).then_some(lock)
}

/// A writer sleeps on the word of the writers or of the phase, and a reader on that of the phase or on the first.
fn rwlock(sleep: &Sleep<'_>) -> Option<Lock> {
    const WRITE_PHASE: u32 = 1;
    const WRITE_LOCKED: u32 = 2;
    const READERS_WAIT: u32 = 4;
    const HAS_SLEEPERS: u32 = 2;
    const HANDED_OVER: u32 = 1 << 31;
    let at = |distance: u64| {
        let start = sleep.before(distance);
        let [state, writers, phase, writing, zeros @ .., seventh, eighth] =
            sleep.process.ints::<8>(start)?;
        let (writer, shared) = match sleep.process.abi {
            Abi::Native => (seventh, eighth),
            Abi::Compat => (eighth, seventh >> 8),
        };
        let is_its_word = match distance {
            0 => sleep.expected & READERS_WAIT != 0 && sleep.expected == state,
            8 => sleep.expected == phase && phase & HAS_SLEEPERS != 0,
            _ => sleep.expected == writing && writing == HAS_SLEEPERS | 1,
        };
        let fits = start.is_multiple_of(sleep.process.abi.word_size() as u64)
            && zeros == [0; 2]
            && shared == u32::from(!sleep.is_private)
            && state & WRITE_LOCKED != 0
            && phase | HAS_SLEEPERS == HAS_SLEEPERS | (state & WRITE_PHASE)
            && writing | HAS_SLEEPERS == HAS_SLEEPERS | 1
            && writers & !HANDED_OVER < LAST_ID;
        let owner = match (state & WRITE_PHASE != 0, writer) {
            (true, 1..=LAST_ID) => Ok(writer),
            (false, 0) if state >> 3 > 0 => Err("readers have it, and it does not record them"),
            _ => return None,
        };
        (is_its_word && fits).then_some(Lock::InMemory { kind: "rwlock", start, owner })
    };
    [8, 12, 0].into_iter().find_map(at)
}

fn barrier(sleep: &Sleep<'_>) -> Option<Lock> {
    let start = sleep.before(4);
    let [entered, round, count, shared, left] = sleep.process.ints(start)?;
    let fits = sleep.command == FUTEX_WAIT
        && !sleep.has_timeout
        && round == sleep.expected
        && (2..LAST_ID).contains(&count)
        && round.is_multiple_of(count)
        && (1..count).contains(&entered.wrapping_sub(round))
        && sleep.allows_users(entered - round)
        && left == round
        && shared == if sleep.is_private { 0 } else { SHARED };
    fits.then_some(Lock::InMemory { kind: "barrier", start, owner: Err(NO_OWNER) })
}

/// Its waiters sleep on one of two words, which follow the count of them. 2.41 has dropped two words ahead of those.
fn condition(sleep: &Sleep<'_>) -> Option<Lock> {
    // Rust and the C++ libraries give a sleep without a time limit no clock.
    if sleep.command == FUTEX_WAIT_BITSET && !sleep.is_realtime && !sleep.has_timeout {
        return None;
    }
    let at = |(signals, group): (u64, u64)| {
        let start = sleep.before(signals + 4 * group);
        let [sequence, sequence_high, group_start, group_start_high] = sleep.process.ints(start)?;
        let [references] = sleep.process.ints(start + signals - 4)?;
        let waiters = references >> 3;
        let is_shared = references & 1 == 1;
        // The sequence counts every wait in twos, and its lowest bit tells the newer group.
        let waits_since = (sequence >> 1).wrapping_sub(if signals == 40 {
            group_start >> 1
        } else {
            group_start
        });
        let fits = start.is_multiple_of(sleep.process.abi.word_size() as u64)
            && sleep.allows_users(waiters)
            && is_shared != sleep.is_private
            && references & 4 == 0
            && sequence >> 1 >= waiters
            && waits_since >= waiters
            && waits_since <= sequence >> 1
            && sequence_high < 256
            && group_start_high <= sequence_high;
        fits.then_some(Lock::InMemory { kind: "condition", start, owner: Err(NO_OWNER) })
    };
    [(32, 0), (32, 1), (40, 0), (40, 1)].into_iter().find_map(at)
}

fn semaphore(sleep: &Sleep<'_>) -> Option<Lock> {
    let [_, second, third, fourth] = sleep.process.ints(sleep.address)?;
    let (waiters, shared, empty) = match sleep.process.abi {
        Abi::Native => (second, third, 0),
        Abi::Compat => (fourth, second, 1),
    };
    let fits = sleep.command == FUTEX_WAIT_BITSET
        && (sleep.is_realtime || sleep.has_timeout)
        && sleep.address.is_multiple_of(sleep.process.abi.word_size() as u64)
        && sleep.expected == empty
        && sleep.allows_users(waiters)
        && shared == if sleep.is_private { 0 } else { SHARED };
    fits.then_some(Lock::InMemory { kind: "semaphore", start: sleep.address, owner: Err(NO_OWNER) })
}

/// Before 2.43 the word is the thread's id. Since, it is a state further on in the descriptor.
fn join(sleep: &Sleep<'_>) -> Option<Lock> {
    const LAST_STATE: u32 = 2;
    // The kernel wakes it as a shared one.
    if sleep.is_private || sleep.expected == 0 {
        return None;
    }
    let (place, id) =
        listed_thread(sleep.process, sleep.readable_before(DESCRIPTOR_PART - 8) & !7)?;
    let fits =
        if place == sleep.address { id == sleep.expected } else { sleep.expected <= LAST_STATE };
    (fits && place <= sleep.address).then_some(Lock::Join(id))
}

/// The place of a thread's id from `start` on, and that id. In a descriptor, it follows the links
/// of the list of threads.
fn listed_thread(process: &Process, start: u64) -> Option<(u64, u32)> {
    let word = process.abi.word_size();
    let bytes = process.bytes(start, DESCRIPTOR_PART as usize)?;
    (2 * word..bytes.len()).step_by(word).find_map(|at| {
        let id = little_endian(&bytes[at..at + 4]) as u32;
        process.thread(id)?;
        let (links, next) = (at - 2 * word, little_endian(&bytes[at - 2 * word..][..word]));
        let back = process.pointer(next.wrapping_add(word as u64))?;
        (back == start + links as u64).then_some((start + at as u64, id))
    })
}

/// Its word, a count, and the descriptor of its owner.
fn stream(sleep: &Sleep<'_>) -> Option<Lock> {
    /// A stream that `fopen` and its like have made lies this close before its lock.
    const NEAR: u64 = 512;
    const LARGEST_DATA: u64 = 1 << 20;
    if sleep.command != FUTEX_WAIT
        || !sleep.is_private
        || sleep.has_timeout
        || sleep.expected != CONTENDED
    {
        return None;
    }
    let process = sleep.process;
    let (_, owner) = listed_thread(process, process.pointer(sleep.address.wrapping_add(8))?)?;
    let near = sleep.readable_before(NEAR);
    let fd = descriptor_of_stream(sleep, near, sleep.address - near).or_else(|| {
        let (start, size) = process.data_before(sleep.address)?;
        descriptor_of_stream(
            sleep,
            start + size.saturating_sub(LARGEST_DATA),
            size.min(LARGEST_DATA),
        )
    });
    Some(Lock::Stream { fd, owner })
}

/// Of the `FILE` in this memory that points to the lock.
fn descriptor_of_stream(sleep: &Sleep<'_>, start: u64, size: u64) -> Option<i32> {
    const MAGIC: u64 = 0xfbad;
    let word = sleep.process.abi.word_size();
    let (fd_at, lock_at) = if word == 8 { (112, 136) } else { (56, 72) };
    let bytes = sleep.process.bytes(start, size as usize)?;
    let is_it = |file: &&[u8]| {
        little_endian(&file[2..4]) == MAGIC && little_endian(&file[lock_at..]) == sleep.address
    };
    let file = bytes.windows(lock_at + word).step_by(word).find(is_it)?;
    Some(little_endian(&file[fd_at..][..4]) as i32)
}
