//! Finding the next thread that has stopped.

use super::sys::{self, Stop};
use super::tracer::Tracer;
use crate::model::Tid;

impl Tracer<'_> {
    pub fn next_stop(&mut self, blocks: bool) -> nix::Result<Option<(Tid, Stop)>> {
        self.cpu_time = None;
        if let Some(found) = self.backlog.pop_front() {
            return Ok(Some(found));
        }
        // The kernel gives the newest thread's report first, so busy ones would starve the older.
        if self.turns.is_empty() && self.threads.len() > 1 {
            self.turns.extend(self.threads.keys());
        }
        match self.turns.pop().and_then(|tid| self.await_stop(Some(tid), false).ok()?) {
            None if blocks => {
                let mut polling = self.polling;
                let found = polling.wait(|blocks| self.await_stop(None, blocks));
                self.polling = polling;
                found
            }
            None => self.await_stop(None, false),
            found => Ok(found),
        }
    }

    fn await_stop(&mut self, whom: Option<Tid>, blocks: bool) -> nix::Result<Option<(Tid, Stop)>> {
        match (&mut self.system_time, whom) {
            (Some(system_time), _) => sys::wait_timed(whom, blocks, system_time),
            _ if self.setup.options.measures_cpu_time || self.setup.calls.switches.is_some() => {
                let Some((tid, time)) = sys::peek(whom, blocks)? else { return Ok(None) };
                self.cpu_time = time;
                self.settle_account(tid, true);
                Ok(sys::take(tid))
            }
            (_, Some(tid)) => Ok(sys::take(tid)),
            (_, None) => sys::wait(blocks),
        }
    }
}
