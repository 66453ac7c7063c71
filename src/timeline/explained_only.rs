//! For a plain `--why`: the failures whose causes are worth showing, and the signals that kill.

use rustc_hash::FxHashMap;

use crate::model::{Ending, Event, Kind, Pid};

/// Each process's latest signal, which only its end can show to be fatal.
#[derive(Default)]
pub struct ExplainedOnly(FxHashMap<Pid, Event>);

impl ExplainedOnly {
    pub fn push(&mut self, event: Event, show: &mut impl FnMut(Event)) {
        match &event.kind {
            Kind::Syscall(call) if call.notes.why().is_some_and(|why| !why.is_plain) => show(event),
            Kind::Signal { .. } => _ = self.0.insert(event.pid, event),
            Kind::Exit(Ending::Killed { signal, .. }) => {
                if let Some(fatal) = self.0.remove(&event.pid).filter(|held| held.name() == signal)
                {
                    show(fatal);
                }
                if event.tid == event.pid.main_thread() {
                    show(event);
                }
            }
            Kind::Exit(_) if event.tid == event.pid.main_thread() => _ = self.0.remove(&event.pid),
            Kind::Lost(_) => show(event),
            _ => {}
        }
    }
}
