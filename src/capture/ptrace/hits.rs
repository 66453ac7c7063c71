//! A thread's stop at a breakpoint: fetching its values, and getting it past the instruction.
//!
//! The breakpoint stays in place, so that no other thread can miss it. The instruction is emulated,
//! or else run for one step from a copy.

use std::hash::{BuildHasher, RandomState};

use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::points::Point;
use super::sys::{self, SignalInfo, Stop};
use super::tracer::Tracer;
use crate::arch::{self, EmulatedMemory as _, Saved};
use crate::capture::memory::{ThreadMemory, ThreadView};
use crate::fetch::{INPUTS, Memory, PROBED_ADDRESS};
use crate::model::{Body, Hit, ProcessAddress, Slots, Tid, little_endian};

/// The kernel resets the handler of one of these if it has to deliver it while it is blocked.
const FAULTS: [i32; 6] =
    [libc::SIGTRAP, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS];

/// A thread that we hold, and so can ask for its vector registers.
struct Stopped(ThreadView);

impl Memory for Stopped {
    fn thread_id(&self) -> u32 {
        let ThreadView(_, tid) = self.0;
        tid.0
    }

    fn read_exact(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.0.read_exact(address, buffer)
    }

    fn describe(&self, fd: i32) -> Option<Vec<u8>> {
        self.0.describe(fd)
    }

    fn is_netlink(&self, fd: i32) -> bool {
        self.0.is_netlink(fd)
    }

    fn vector_word(&self, index: usize) -> Option<u64> {
        sys::vector_word(self.0.1, index)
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
        let mut space = self.threads.get(&tid)?.space.borrow_mut();
        Some((space.point_at(registers.program_counter(), &self.setup.points)?, registers))
    }

    /// At any stop.
    pub fn check_breakpoints(&mut self, tid: Tid) {
        const INTERVAL: Duration = Duration::from_millis(100);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.space.borrow_mut().set_resident(tid);
        // The second limit is for a process with thousands of threads.
        if thread.checked.elapsed() < INTERVAL || self.last_check.elapsed() < INTERVAL / 50 {
            return;
        }
        (thread.checked, self.last_check) = (Instant::now(), Instant::now());
        let (pid, gone) = (thread.pid, thread.space.borrow_mut().check());
        if let Some(point) = gone.first() {
            self.warn_once(format!(
                "another tool has taken the breakpoint of {} out of process {pid}; it is back, but hits may be missing",
                point.name
            ));
        }
    }

    pub fn on_hit(&mut self, tid: Tid, point: &Point, mut registers: Saved) {
        let (address, memory) = (registers.program_counter(), ThreadMemory(tid));
        if self.threads.get(&tid).is_some_and(|thread| thread.is_shown) && !self.is_muted {
            self.report_hit(tid, point, &registers);
        }
        if point.displaced.emulate(&mut registers, &memory) {
            sys::set_registers(tid, registers);
            return self.resume(tid, 0);
        }
        let Some(space) = self.threads.get(&tid).map(|thread| thread.space.clone()) else { return };
        let slot = space.borrow().slot_for(address, point).unwrap_or_else(|| {
            // The instruction then runs in its own place, without its breakpoint.
            if self.threads.values().filter(|other| Rc::ptr_eq(&other.space, &space)).count() > 1 {
                self.warn_once(format!(
                    "{} is in code that has been moved, where threads that hit it at once can be missed",
                    point.name
                ));
            }
            address
        });
        let copy = point.displaced.relocated(address, slot);
        let unused = space.borrow().bytes(slot, copy.len());
        let is_written = unused.is_some() && space.borrow().write(slot, &copy);
        let (Some(unused), true) = (unused, is_written) else {
            // The target comes first.
            crate::error::note(format_args!(
                "the probes are taken out of process {tid}: {} cannot be stepped over",
                point.name
            ));
            space.borrow_mut().restore(tid, &self.setup.points);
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
        let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) else { return };
        let (now, address) = (self.setup.clock.now(), saved.program_counter());
        let comm = self.comm(tid, now);
        let mut inputs = [None; INPUTS as usize];
        let words = saved.as_kernel().chunks_exact(8).map(little_endian);
        inputs.iter_mut().zip(words).for_each(|(input, word)| *input = Some(word));
        // Only in its file's own place does the address tell where that file's data is.
        let is_at_home = self.threads[&tid].space.borrow().is_at_home(address, point);
        inputs[usize::from(PROBED_ADDRESS)] = is_at_home.then_some(address);
        for site in &point.sites {
            self.hits[site.counting_site] += 1;
            if !self.hits[site.counting_site].is_multiple_of(site.period) {
                continue;
            }
            let (code, thread) = (&self.setup.points.programs, Stopped(ThreadView(pid, tid)));
            let Some(mut copied) =
                self.probe_executor.run(code, site.program, &inputs, pid, &thread)
            else {
                continue;
            };
            let random = || RandomState::new().hash_one(now);
            if let Some(graph) = site.call_graph
                && site.allocation.is_none_or(|it| it.wants_stack(&inputs, random()))
            {
                self.copy_stack(&mut copied, tid, saved, graph);
            }
            let (address, period) = (ProcessAddress(address), site.period);
            let hit = Hit { site: site.index, address, comm, period, ..Hit::default() };
            self.emit(tid, now, Body::Hit(Hit { copied: Slots(&copied), ..hit }));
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
        if registers.program_counter() == slot {
            registers.jump(address);
        } else {
            // Unlike the thread's own, this way to its memory stays open when it is not dumpable.
            let space = self.threads.get(&tid)?.space.borrow();
            point.displaced.fix_up(&mut registers, address, slot, &*space);
        }
        sys::set_registers(tid, registers);
        sys::block_signals(tid, mask);
        if was_stopped {
            sys::interrupt(tid);
        }
        other
    }

    /// A first thread's end is reported only after the others', so beside it they are waited for too.
    /// That is not done for all, since the kernel then looks at every thread.
    fn await_thread(&mut self, tid: Tid) -> Stop {
        let is_first = self.threads.get(&tid).is_none_or(|thread| thread.pid.main_thread() == tid);
        let ask =
            |blocks| if is_first && blocks { sys::wait(true) } else { sys::wait_for(tid, blocks) };
        loop {
            match self.polling.wait(ask) {
                Ok(Some((found, stop))) if found == tid => return stop,
                Ok(other) => self.backlog.extend(other),
                Err(Errno::EINTR) => {}
                Err(_) => return Stop::Ended(libc::SIGKILL),
            }
        }
    }
}
