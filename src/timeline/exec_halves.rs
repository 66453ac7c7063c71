//! An exec that gives its thread another id is two lines in strace mode, and the first counts as detached.

use rustc_hash::FxHashMap;

use crate::model::{Event, Kind, Notice, Tid};

/// The first halves of the execs that are in progress.
#[derive(Default)]
pub struct ExecHalves(FxHashMap<Tid, Event>);

impl ExecHalves {
    pub fn push(&mut self, event: Event, is_wanted: bool, show: &mut impl FnMut(Event)) {
        let first_half = self.0.remove(&event.tid);
        match (&event.kind, first_half) {
            (Kind::Unfinished(call), _) if call.name.starts_with("execve") => {
                self.0.insert(event.tid, event);
                return;
            }
            (Kind::Notice(Notice::Renumbered { .. }), Some(first_half)) => show(first_half),
            _ => {}
        }
        if is_wanted {
            show(event);
        }
    }
}
