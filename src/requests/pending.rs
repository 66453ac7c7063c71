//! A request on its way to being an event, and who has made it.

use std::rc::Rc;

use crate::model::{Body, Comm, Exchange, Pid, Record, Slots, Strand, Tid, Timestamp};

/// Each takes up to 32 KiB, or whatever `stack-size` says. Further requests have none.
const MOST_STACKS: usize = 4096;

/// The slots of a call that has a stack.
#[derive(Clone)]
pub struct CopiedStack(Rc<(Vec<u8>, Rc<()>)>);

impl CopiedStack {
    /// Each holds a clone of `all`.
    pub fn new(slots: Slots<'_>, all: &Rc<()>) -> Option<Self> {
        use crate::model::SlotKind::{Memory, Retried, Traffic};
        let is_kept = slots.has_stack() && Rc::strong_count(all) <= MOST_STACKS;
        is_kept.then(|| Self(Rc::new((slots.without(&[Memory, Retried, Traffic]), all.clone()))))
    }
}

/// One call that has moved bytes.
#[derive(Clone)]
pub struct Caller {
    /// A receipt has only the time of its end.
    pub began: Timestamp,
    pub ended: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    pub strand: Strand,
    pub stack: Option<CopiedStack>,
}

pub struct Pending {
    pub exchange: Exchange,
    pub caller: Caller,
    /// It counts while this lives: among all that are pending, and among those that its strand serves.
    pub tokens: [Option<Rc<()>>; 2],
}

impl Pending {
    pub fn succeed(&mut self, word: &str) {
        self.exchange.word = Some(word.into());
    }

    pub fn fail(&mut self, word: &str) {
        (self.exchange.word, self.exchange.has_failed) = (Some(word.into()), true);
    }

    pub fn end_at(&mut self, time: Timestamp) {
        self.exchange.duration = Some(time.nanos_since(self.caller.began));
    }

    pub fn into_record(mut self, now: Timestamp, each: impl FnOnce(&Record<'_>)) {
        let Caller { began, pid, tid, comm, stack, .. } = &self.caller;
        self.exchange.age = now.nanos_since(*began);
        let copied = stack.as_ref().map_or(Slots::default(), |stack| Slots(&stack.0.0));
        each(&Record::made_up(
            now,
            *pid,
            *tid,
            Body::Exchange { comm: *comm, exchange: &self.exchange, copied },
        ));
    }
}
