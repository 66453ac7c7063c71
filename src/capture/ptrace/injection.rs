//! `-e inject=`: the one way in which the target is changed on purpose.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::code_memory::CodeMemory;
use super::sys::{self, Stop};
use super::tracer::Tracer;
use crate::abi;
use crate::arch::EmulatedMemory as _;
use crate::capture::memory::ThreadMemory;
use crate::model::{Abi, CallEntry, Tampering, Tid};
use crate::spec::{Injection, Interference};

/// What is kept for each thread.
#[derive(Clone, Default)]
pub struct Injected<'a> {
    /// How often it has made each call that an injection covers.
    counts: FxHashMap<(Abi, u32), u64>,
    /// The one that applies to the call that it is in.
    current: Option<&'a Injection>,
    /// These two say how it is to leave its present stop.
    delay: Option<Duration>,
    signal: i32,
}

/// A thread that is kept in its stop.
pub struct Delayed {
    tid: Tid,
    until: Instant,
    signal: i32,
}

impl Tracer<'_> {
    /// `call` has the bytes that were copied for it. Returns what was done.
    pub fn inject_at_entry(&mut self, tid: Tid, call: &CallEntry<'_>) -> Tampering {
        let options = &self.setup.options;
        let mut injections = options.qualifiers.injections.iter().rev();
        let covering = injections.find(|found| found.calls.contains(call.abi, call.number));
        // The exec that launches the command is rtrace's own call.
        if covering.is_none() || self.is_ours(tid) || !(options.passes_filters)(call) {
            return Tampering::default();
        }
        let (Some(injection), Some(thread)) = (covering, self.threads.get_mut(&tid)) else {
            return Tampering::default();
        };
        let count = thread.injected.counts.entry((call.abi, call.number)).or_default();
        *count += 1;
        // A call that began before the tracing may have done part of its work.
        if !injection.when.include(*count) || call.entered_earlier {
            return Tampering::default();
        }
        thread.injected.current = Some(injection);
        let mut done = Tampering::empty();
        if let Some(signal) = injection.signal {
            done |= Tampering::SIGNAL;
            // A stop that a seccomp filter caused cannot pass a signal on.
            if self.setup.is_filtered {
                sys::send(thread.pid, tid, signal);
            } else {
                thread.injected.signal = signal;
            }
        }
        if let Some(result) = injection.result {
            done |= Tampering::RESULT;
            let is_substitute =
                |(_, row): &(u32, &abi::Call)| Some(row.name) == injection.substitute;
            let substitute = abi::calls(call.abi).find(is_substitute).map(|(number, _)| number);
            // With the result in place already, the call ends as asked even if we detach now.
            sys::set_result(tid, result);
            sys::set_call_number(tid, substitute.map_or(-1, |number| number as i32));
        }
        done | self.interfere(tid, call, &injection.at_entry)
    }

    /// Returns the call's result as the thread will see it, and what was done.
    pub fn inject_at_exit(
        &mut self,
        tid: Tid,
        call: &CallEntry<'_>,
        result: i64,
    ) -> (i64, Tampering) {
        let current = self.threads.get_mut(&tid).and_then(|thread| thread.injected.current.take());
        let Some(injection) = current else { return (result, Tampering::default()) };
        let mut done = self.interfere(tid, call, &injection.at_exit);
        if let Some(result) = injection.result {
            sys::set_result(tid, result);
            done |= Tampering::RESULT;
            done.set(Tampering::SUCCESS, injection.is_success);
        }
        (injection.result.unwrap_or(result), done)
    }

    fn interfere(
        &mut self,
        tid: Tid,
        call: &CallEntry<'_>,
        interference: &Interference,
    ) -> Tampering {
        let mut done = Tampering::empty();
        done.set(Tampering::DELAY, interference.delay.is_some());
        self.threads.entry(tid).and_modify(|thread| thread.injected.delay = interference.delay);
        for (position, bytes) in &interference.pokes {
            let number = position + 1;
            if !has_argument(call, *position) {
                let name = abi::lookup(call.abi, call.number).map_or("the call", |it| it.name);
                self.warn_once(format!("cannot poke {tid}: {name} has no argument {number}"));
            } else if poke(tid, call.registers[*position], bytes) {
                done |= Tampering::MEMORY;
            } else {
                self.warn_once(format!(
                    "cannot poke {tid}: its argument {number} does not point to memory for all {} bytes",
                    bytes.len()
                ));
            }
        }
        done
    }

    /// Lets a thread go on from its stop at a call, with any signal and after any delay.
    pub fn resume_from_call(&mut self, tid: Tid) {
        let Some(thread) = self.threads.get_mut(&tid) else { return self.resume(tid, 0) };
        let signal = std::mem::take(&mut thread.injected.signal);
        match thread.injected.delay.take() {
            Some(delay) => {
                self.delayed.push(Delayed { tid, until: Instant::now() + delay, signal })
            }
            None => self.resume(tid, signal),
        }
    }

    /// Lets go of those whose delay is over.
    pub fn resume_delayed(&mut self) {
        if self.delayed.is_empty() {
            return;
        }
        let now = Instant::now();
        let due: Vec<_> = self.delayed.extract_if(.., |delayed| delayed.until <= now).collect();
        due.into_iter().for_each(|delayed| self.resume(delayed.tid, delayed.signal));
    }

    /// For a thread that has ended, or whose id another has taken.
    pub fn forget_delay(&mut self, tid: Tid) {
        self.delayed.retain(|delayed| delayed.tid != tid);
    }

    /// Has each delayed thread's stop handled again, as the tracing ends.
    pub fn end_delays(&mut self) {
        self.backlog.extend(self.delayed.drain(..).map(|delayed| (delayed.tid, Stop::Call)));
    }
}

/// Any register past a call's own holds whatever the program left there.
fn has_argument(call: &CallEntry<'_>, position: usize) -> bool {
    let Some(row) = abi::lookup(call.abi, call.number) else {
        return position < call.registers.len();
    };
    let mut args = row.signature(&call.registers).args(call.abi);
    args.any(|(first, arg)| (first..first + arg.kind.registers(call.abi)).contains(&position))
}

/// Writes all of the bytes or none. The second way reaches memory that the thread itself may only read,
/// such as a string literal.
fn poke(tid: Tid, address: u64, bytes: &[u8]) -> bool {
    let write = |bytes: &[u8]| {
        ThreadMemory(tid).write(address, bytes)
            || CodeMemory::open(tid).is_ok_and(|memory| memory.write(address, bytes))
    };
    let before = ThreadMemory(tid).bytes(address, bytes.len());
    if before.len() < bytes.len() {
        return false;
    }
    let is_written = write(bytes);
    if !is_written {
        write(&before);
    }
    is_written
}
