//! Asking the kernel whether any traced thread lives, once it may have skipped the end of one.

use std::os::fd::{AsFd, OwnedFd};

use super::loader::{Kind, Loader};
use super::sys;
use crate::model::Timestamp;

/// Each look visits every task of the machine.
const INTERVAL_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct Census {
    program: Option<OwnedFd>,
    last_look: Timestamp,
    empty_looks: u32,
}

impl Census {
    /// It takes two looks, since one can pass a new child by, or a thread that is just ending.
    pub fn finds_none(&mut self, loader: &Loader, now: Timestamp) -> bool {
        if now.nanos_since(self.last_look) >= INTERVAL_NS {
            self.last_look = now;
            if self.program.is_none() {
                self.program = loader.program("list_live", Kind::Iterator).ok();
            }
            let listing = self.program.as_ref().and_then(|it| sys::iterate(it.as_fd()).ok());
            let is_empty = listing.is_some_and(|threads| threads.is_empty());
            self.empty_looks = if is_empty { self.empty_looks + 1 } else { 0 };
        }
        self.empty_looks >= 2
    }
}
