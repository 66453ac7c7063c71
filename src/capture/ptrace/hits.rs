//! A thread's stop at a breakpoint: fetching its values, and getting it past the instruction.
//!
//! The breakpoint stays in place, so that no other thread can miss it. The instruction is emulated,
//! or else run for one step from a copy.

use nix::errno::Errno;

use super::memory::Memory;
use super::points::{Fetch, Point};
use super::queue::{Fetched, What};
use super::sys::{self, SignalInfo, Stop};
use super::tracer::Tracer;
use crate::arch::{self, Memory as _, Registers, Saved};
use crate::model::{Operand, Tid};

/// The kernel's probes have this much for all of a hit's strings, and the timeline expects it.
const STRING_ROOM: usize = 4080;

/// The kernel resets the handler of one of these if it has to deliver it while it is blocked.
const FAULTS: [i32; 6] =
    [libc::SIGTRAP, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS];

struct Reader<'a> {
    memory: Memory,
    registers: &'a Saved,
    /// What turns the file's addresses into the process's.
    shift: u64,
}

impl Reader<'_> {
    fn value(&self, operand: &Operand) -> Option<u64> {
        let register = |number: usize| self.registers.0[arch::SAVED_AT[number]];
        Some(match operand {
            Operand::Unknown | Operand::KernelSymbol(_) => return None,
            Operand::Constant(value) => *value,
            Operand::Register(number) => register(*number),
            Operand::Flags => self.registers.flags(),
            Operand::Static(address) => address.0.wrapping_add(self.shift),
            Operand::Sum(base, offset) => self.value(base)?.wrapping_add_signed(*offset),
            Operand::Indexed(base, index, scale) => {
                self.value(base)?.wrapping_add(register(*index).wrapping_mul((*scale).into()))
            }
            Operand::SecondByte(whole) => self.value(whole)? >> 8,
            Operand::Load { address, size, .. } => {
                self.memory.read(self.value(address)?, (*size).into())?
            }
        })
    }

    fn fetch(&self, fetch: &Fetch, address: u64) -> Fetched {
        let words = fetch.words.iter().map(|word| self.value(word).unwrap_or(0)).collect();
        let mut found = Fetched {
            source: fetch.source,
            site: fetch.site,
            address,
            words,
            ..Fetched::default()
        };
        for string in &fetch.strings {
            let room = STRING_ROOM.saturating_sub(found.raw.len()).max(1);
            let bytes = self
                .value(string)
                .map(|address| self.memory.until_zero(address, 1, room))
                .unwrap_or_default();
            let size =
                if bytes.len() == room || bytes.last() == Some(&0) { bytes.len() } else { 0 };
            found
                .strings
                .extend([found.raw.len() as u16, size as u16].map(u16::to_le_bytes).concat());
            found.raw.extend(&bytes[..size]);
        }
        for (index, value) in fetch.indexed.iter().map(|operand| self.value(operand)).enumerate() {
            found.indexed.0.extend(value.unwrap_or(0).to_le_bytes());
            found.indexed.1 |= u32::from(value.is_some()) << index;
        }
        found
    }
}

impl<'a> Tracer<'a> {
    /// If the signal is from a breakpoint of ours: that, and the registers as they were before it.
    pub fn breakpoint(
        &self,
        tid: Tid,
        signal: i32,
        info: &SignalInfo,
    ) -> Option<(&'a Point, Saved)> {
        let is_trap = signal == libc::SIGTRAP && sys::signal_code(info) == arch::BREAKPOINT_CODE;
        let mut registers = is_trap.then(|| sys::registers(tid))??;
        registers.jump(registers.program_counter().wrapping_sub(arch::BREAKPOINT_ADVANCE));
        Some((
            self.threads.get(&tid)?.space.borrow().point_at(registers.program_counter())?,
            registers,
        ))
    }

    pub fn on_hit(&mut self, tid: Tid, point: &Point, mut registers: Saved) {
        let (address, memory) = (registers.program_counter(), Memory(tid));
        if self.threads.get(&tid).is_some_and(|thread| thread.is_shown) && !self.is_muted {
            self.report_hit(tid, point, &registers);
        }
        if point.displaced.emulate(&mut registers, &memory) {
            sys::set_registers(tid, registers);
            return self.resume(tid, 0);
        }
        let Some(space) = self.threads.get(&tid).map(|thread| thread.space.clone()) else { return };
        let slot = address.wrapping_sub(point.address.0).wrapping_add(point.slot.0);
        let copy = point.displaced.relocated(address, slot);
        let unused = space
            .borrow()
            .read(slot, copy.len())
            .filter(|_| space.borrow().write(slot, &copy).is_some());
        let Some(unused) = unused else {
            // Code that was moved by mremap may have left its slot behind. The target comes first.
            crate::error::note(format_args!(
                "the probes are taken out of process {tid}: {} cannot be stepped over",
                point.name
            ));
            space.borrow_mut().restore();
            sys::set_registers(tid, registers);
            return self.resume(tid, 0);
        };
        let stop = self.step(tid, point, registers, slot);
        space.borrow().write(slot, &unused);
        match stop {
            Some(stop) => self.backlog.push_front((tid, stop)),
            None => self.resume(tid, 0),
        }
    }

    fn report_hit(&mut self, tid: Tid, point: &Point, saved: &Saved) {
        let (now, address, memory) = (self.setup.clock.now(), saved.program_counter(), Memory(tid));
        self.comm(tid, now);
        let reader =
            Reader { memory, registers: saved, shift: address.wrapping_sub(point.address.0) };
        for fetch in &point.fetches {
            self.hits[fetch.source] += 1;
            if !self.hits[fetch.source].is_multiple_of(fetch.period) {
                continue;
            }
            let (mut found, mut stack) = (reader.fetch(fetch, address), Vec::new());
            if let Some(graph) = fetch.call_graph {
                let registers = Registers::from_kernel(saved.as_kernel());
                memory.copy_stack(&mut stack, &registers, graph);
                found.registers = Some((registers.abi, registers.to_perf()));
            }
            self.emit(tid, now, What::Hit(Box::new(found)), stack);
        }
    }

    /// Runs the copy at `slot`. Returns any stop that came in place of the step's own.
    fn step(&mut self, tid: Tid, point: &Point, mut registers: Saved, slot: u64) -> Option<Stop> {
        let address = registers.program_counter();
        // A handler that ran now would return into the slot. Blocked signals keep their order.
        let mask = sys::blocked_signals(tid)?;
        sys::block_signals(
            tid,
            mask | !FAULTS.iter().fold(0, |bits, signal| bits | 1 << (signal - 1)),
        );
        registers.jump(slot);
        sys::set_registers(tid, registers);
        let (mut signal, mut was_stopped) = (0, false);
        let other = loop {
            sys::step(tid, std::mem::take(&mut signal));
            match self.await_thread(tid) {
                Stop::Signal(libc::SIGSTOP) => signal = libc::SIGSTOP,
                Stop::Group(_) | Stop::Interrupted => was_stopped = true,
                stop @ Stop::Signal(number) => {
                    registers = sys::registers(tid)?;
                    let is_step = number == libc::SIGTRAP
                        && sys::signal_info(tid).is_some_and(|info| sys::signal_code(&info) > 0);
                    // An instruction with a repeat prefix takes many steps.
                    if !is_step || registers.program_counter() != slot {
                        break (!is_step).then_some(stop);
                    }
                }
                gone => return Some(gone),
            }
        };
        match registers.program_counter() == slot {
            true => registers.jump(address),
            false => point.displaced.fix_up(&mut registers, address, slot, &Memory(tid)),
        }
        sys::set_registers(tid, registers);
        sys::block_signals(tid, mask);
        if was_stopped {
            sys::interrupt(tid);
        }
        other
    }

    /// The others are waited for too, since a first thread's end is reported only after theirs.
    fn await_thread(&mut self, tid: Tid) -> Stop {
        loop {
            match sys::wait(true) {
                Ok(Some((found, stop))) if found == tid => return stop,
                Ok(other) => self.backlog.extend(other),
                Err(Errno::EINTR) => {}
                Err(_) => return Stop::Ended(libc::SIGKILL),
            }
        }
    }
}
