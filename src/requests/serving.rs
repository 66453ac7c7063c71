//! Which request each thread or goroutine is serving, where that can be told.
//!
//! It can be told of one that has read a single request and not answered it, unless it waits for
//! several descriptors at once. What an event loop does next may be for anybody.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Strand, Tid};

struct Served {
    /// None once it cannot be told.
    id: Option<u64>,
    /// Each request that it has not answered holds a clone.
    unanswered: Rc<()>,
}

#[derive(Default)]
pub struct Serving {
    strands: FxHashMap<Strand, Served>,
    event_loops: FxHashSet<Tid>,
    /// How many strands there were after those that serve nothing were last forgotten.
    kept: usize,
}

impl Served {
    fn count(&self) -> usize {
        Rc::strong_count(&self.unanswered) - 1
    }
}

impl Serving {
    /// The request is served for as long as the result lives.
    pub fn begin(&mut self, strand: Strand, id: u64) -> Option<Rc<()>> {
        if matches!(strand, Strand::Thread(tid) if self.event_loops.contains(&tid)) {
            return None;
        }
        if self.strands.len() > 2 * self.kept + 1024 {
            self.strands.retain(|_, served| served.count() > 0);
            self.kept = self.strands.len();
        }
        let served = self
            .strands
            .entry(strand)
            .or_insert_with(|| Served { id: None, unanswered: Rc::new(()) });
        served.id = (served.count() == 0).then_some(id);
        Some(served.unanswered.clone())
    }

    pub fn current(&self, strand: Strand) -> Option<u64> {
        self.strands.get(&strand).filter(|served| served.count() == 1)?.id
    }

    /// A plain server may call `select` between its requests, but only an event loop uses epoll.
    pub fn multiplex(&mut self, tid: Tid, is_epoll: bool) {
        if is_epoll {
            self.event_loops.insert(tid);
        }
        if let Some(served) = self.strands.get_mut(&Strand::Thread(tid)) {
            served.id = None;
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        self.event_loops.remove(&tid);
        self.strands.remove(&Strand::Thread(tid));
    }
}
