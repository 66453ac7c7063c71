//! A program that is to be loaded, and where it goes.

use super::loader::Kind;
use super::tracepoints::Tracepoint;

#[derive(Clone, Copy)]
pub struct Wanted {
    /// As in the C source.
    pub name: &'static str,
    pub kind: Kind,
    pub tracepoint: Option<Tracepoint>,
}

impl Wanted {
    pub fn for_probes(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, tracepoint: None }
    }

    pub fn at(name: &'static str, tracepoint: Tracepoint) -> Self {
        Self { name, kind: tracepoint.kind(), tracepoint: Some(tracepoint) }
    }

    /// One that has the name of its tracepoint.
    pub fn named_after(tracepoint: Tracepoint) -> Self {
        Self::at(tracepoint.name, tracepoint)
    }

    pub fn for_signals(with_stand_ins: bool) -> Vec<Self> {
        let [sent, delivered] = ["signal_generate", "signal_deliver"].map(Tracepoint::raw);
        let mut all = vec![Self::named_after(sent)];
        all.extend(with_stand_ins.then(|| Self::named_after(sent.stand_in())));
        all.push(Self::named_after(delivered));
        all.extend(with_stand_ins.then(|| Self::at("signal_stand_in", delivered.stand_in())));
        all
    }
}
