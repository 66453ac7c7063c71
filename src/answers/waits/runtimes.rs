//! The locks of a language's runtime, which only its own structures tell of, and its idle threads.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{Awaited, Resource, Thread, Wait};
use crate::interpreter::{self, LockWait};
use crate::model::{Frame, Pid, Tid};
use crate::os::open_files::thread_holder;

/// The JVM's own Java threads run in these packages.
const HOUSEKEEPING: [&[u8]; 2] = [b"java.lang.ref.", b"jdk.internal.ref."];

#[derive(Default)]
pub struct RuntimeLocks(RefCell<FxHashMap<Pid, FxHashMap<Tid, LockWait>>>);

impl RuntimeLocks {
    /// For a thread that sleeps on a futex.
    pub fn awaited(&self, thread: &Thread) -> Option<Awaited> {
        let (process, mut known) = (&thread.process, self.0.borrow_mut());
        let read = || {
            let waits = process.lock_waits().unwrap_or_default().into_iter();
            waits.filter_map(|wait| Some((process.thread(wait.thread)?, wait))).collect()
        };
        let wait = known.entry(thread.pid).or_insert_with(read).get(&thread.tid)?;
        let holder = wait.owner.and_then(|id| thread_holder(thread.pid, process.thread(id)?));
        let resource =
            Resource::unheld(wait.kind, &*wait.name, "no thread of the system has it just now");
        let [_, _, _, timeout, ..] = thread.call?.registers;
        let has_limit = wait.may_time_out && timeout != 0;
        let mut awaited = Awaited::new(resource.held_by(Vec::from_iter(holder)), !has_limit);
        awaited.is_polled = !wait.may_time_out;
        Some(awaited)
    }
}

/// Whether it is a thread that a runtime keeps for its own work, and has none.
pub fn is_idle(wait: &Wait) -> bool {
    let (Some(stack), Some(call)) = (&wait.stack, &wait.call) else { return false };
    let is_in_runtime =
        |frame: &Frame| frame.place.module.as_deref().is_some_and(interpreter::may_have_walker);
    let mut functions = stack
        .frames
        .iter()
        .filter(|it| it.place.language.is_some())
        .map(|it| it.place.symbol.as_deref().unwrap_or_default())
        .peekable();
    let keeps_house = |name: &[u8]| HOUSEKEEPING.iter().any(|package| name.starts_with(package));
    call.name.starts_with("futex")
        && wait.resource.as_ref().is_none_or(|it| it.holders.is_err() && it.kind != "mutex")
        && stack.frames.iter().any(is_in_runtime)
        && (functions.peek().is_none() || functions.any(keeps_house))
}
