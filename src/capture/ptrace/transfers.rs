//! Finishing a read or a write that only a stop of ours has cut short.
//!
//! A blocked call that has moved some bytes returns their count when its thread is woken. So we have
//! the thread call again for the rest, and then give it the sum and its own arguments back.

use super::ignored_signals::Pending;
use super::sys;
use super::tracer::Tracer;
use crate::abi::{self, errno};
use crate::arch::EmulatedMemory as _;
use crate::capture::memory::ThreadMemory;
use crate::model::{Abi, CallEntry, Tid, little_endian};
use crate::os::descriptors;

/// The kernel's limits on one call's bytes, and on its buffers.
const MOST_BYTES: u64 = 0x7fff_f000;
const MOST_BUFFERS: u64 = 1024;
const BUFFER_SIZE: u64 = 16;
/// Where a `msghdr` has the address of its buffers, their count, and the size of its control data.
const MESSAGE_BUFFERS: u64 = 16;
const MESSAGE_COUNT: u64 = 24;
const MESSAGE_CONTROL_SIZE: u64 = 40;

/// A call that is being made for the rest of its bytes.
#[derive(Clone)]
pub struct Transfer {
    /// As the program made it.
    call: CallEntry<'static>,
    /// The address after its instruction.
    resumes_at: u64,
    done: u64,
    /// The words that we have changed in the program's lists of buffers, as they were.
    replaced: Vec<(u64, u64)>,
}

/// What makes a call move only the rest.
struct Rest {
    arguments: [u64; 6],
    /// Each word to change in memory, with its new value.
    words: Vec<(u64, u64)>,
}

/// None if no bytes are left, or the call is not one that waits until all have been moved.
fn rest_of(call: &CallEntry<'_>, done: u64, memory: ThreadMemory) -> Option<Rest> {
    if call.abi != Abi::Native {
        return None;
    }
    let name = abi::lookup(call.abi, call.number)?.name;
    let (mut arguments, mut words) = (call.registers, Vec::new());
    let [_, start, size, fourth, ..] = arguments;
    let has = |flags: u64, wanted: i32| flags as i32 & wanted != 0;
    let is_plain = |flags| !has(flags, libc::MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_FASTOPEN);
    let wants_all = has(fourth, libc::MSG_WAITALL) && !has(fourth, libc::MSG_PEEK);
    match name {
        "sendto" | "recvfrom" if !is_plain(fourth) => return None,
        "recvfrom" if !wants_all => return None,
        "write" | "sendto" | "recvfrom" if done < size.min(MOST_BYTES) => {
            (arguments[1], arguments[2]) = (start + done, size - done);
        }
        "writev" => (arguments[1], arguments[2]) = skip(start, size, done, memory, &mut words)?,
        "sendmsg" if is_plain(size) => {
            let field = |offset| memory.read(start + offset, 8);
            let (list, count) = (field(MESSAGE_BUFFERS)?, field(MESSAGE_COUNT)?);
            let (list, count) = skip(list, count, done, memory, &mut words)?;
            // Descriptors have gone with the first bytes.
            let fields =
                [(MESSAGE_BUFFERS, list), (MESSAGE_COUNT, count), (MESSAGE_CONTROL_SIZE, 0)];
            words.extend(fields.map(|(offset, value)| (start + offset, value)));
        }
        _ => return None,
    }
    Some(Rest { arguments, words })
}

/// The part of a list of buffers that follows its first `done` bytes, as its address and length.
fn skip(
    list: u64,
    count: u64,
    done: u64,
    memory: ThreadMemory,
    words: &mut Vec<(u64, u64)>,
) -> Option<(u64, u64)> {
    let bytes = memory.bytes(list, (count.min(MOST_BUFFERS) * BUFFER_SIZE) as usize);
    let mut left = Some(done).filter(|&done| done < MOST_BYTES)?;
    for (buffer, index) in bytes.chunks_exact(BUFFER_SIZE as usize).zip(0..) {
        let (start, size) = (little_endian(&buffer[..8]), little_endian(&buffer[8..]));
        if left < size {
            let address = list + index * BUFFER_SIZE;
            words.extend([(address, start + left), (address + 8, size - left)]);
            return Some((address, count - index));
        }
        left -= size;
    }
    None
}

impl Tracer<'_> {
    /// At a call's exit, once that has been reported.
    pub fn follow_transfer(&mut self, tid: Tid, call: &CallEntry<'static>, result: i64) {
        let Some(thread) = self.threads.get(&tid) else { return };
        let was_signalled = thread.signals_at_entry != self.signals;
        let is_continued = thread.transfer.is_some();
        let (call, done) = self.end_transfer(tid, result).unwrap_or((*call, result));
        let was_interrupted = errno::of_result(result)
            .is_some_and(|number| number == libc::EINTR as u32 || errno::is_restart(number));
        let is_cut_by_us = || match Pending::for_thread(tid, None) {
            Pending::OnlyIgnored => true,
            Pending::Nothing => was_signalled,
            Pending::Heeded => false,
        };
        if (result > 0 || (is_continued && was_interrupted))
            && rest_of(&call, done as u64, ThreadMemory(tid)).is_some()
            && is_cut_by_us()
        {
            self.continue_transfer(tid, &call, done);
        }
    }

    /// For a thread that is on its way out of `call`, with the result `done`.
    pub fn continue_transfer(&mut self, tid: Tid, call: &CallEntry<'static>, done: i64) {
        let memory = ThreadMemory(tid);
        let rest = u64::try_from(done).ok().filter(|&done| done > 0);
        let rest = rest.and_then(|done| rest_of(call, done, memory));
        let (Some(Rest { arguments, words }), Some(mut registers), Some(thread)) =
            (rest, sys::registers(tid), self.threads.get_mut(&tid))
        else {
            return;
        };
        if !descriptors::can_block(tid, arguments[0] as i32) {
            return;
        }
        let mut replaced = Vec::new();
        for (address, value) in words {
            match memory.read(address, 8) {
                Some(old) if memory.write(address, &value.to_ne_bytes()) => {
                    replaced.push((address, old))
                }
                _ => return put_back(memory, &replaced),
            }
        }
        let resumes_at = registers.program_counter();
        thread.transfer = Some(Transfer { call: *call, resumes_at, done: done as u64, replaced });
        (0..6).for_each(|position| registers.set_argument(call.abi, position, arguments[position]));
        registers.call_again(call.number);
        sys::set_registers(tid, registers);
    }

    /// Has the program's call return, with any bytes that `result` adds. Gives that call and the sum.
    pub fn end_transfer(&mut self, tid: Tid, result: i64) -> Option<(CallEntry<'static>, i64)> {
        let Transfer { call, resumes_at, done, replaced } =
            self.threads.get_mut(&tid)?.transfer.take()?;
        put_back(ThreadMemory(tid), &replaced);
        let (mut registers, sum) = (sys::registers(tid)?, done as i64 + result.max(0));
        (0..6).for_each(|position| {
            registers.set_argument(call.abi, position, call.registers[position])
        });
        registers.jump(resumes_at);
        registers.set_result(sum);
        sys::set_registers(tid, registers);
        Some((call, sum))
    }
}

fn put_back(memory: ThreadMemory, words: &[(u64, u64)]) {
    words.iter().for_each(|(address, old)| _ = memory.write(*address, &old.to_ne_bytes()));
}
