//! For `--with-inner`: holds all that happens inside a call until that is known to be slow, or fast.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Event, Kind, Strand, Timestamp};

/// In all strands together. Past that, a call's earliest events are counted as lost.
const MOST_HELD: usize = 1 << 18;

pub struct InnerEvents {
    least: u64,
    calls: BTreeMap<Strand, Outermost>,
    /// The quick requests that were made for each served one that has yet to end, by its id.
    requests: BTreeMap<u64, Vec<Event>>,
    held_count: usize,
}

/// A call in progress. None inside it can be slow unless it is too.
struct Outermost {
    entered: Timestamp,
    depth: usize,
    /// None once it has been shown.
    entry: Option<Event>,
    /// Each with whether it is shown even if the call is fast.
    held: VecDeque<(Event, bool)>,
    lost: u64,
}

impl Outermost {
    /// Returns how many were held.
    fn release(&mut self, is_slow: bool, show: &mut impl FnMut(Event)) -> usize {
        if let Some(entry) = self.entry.take().filter(|_| is_slow) {
            show(entry);
            if self.lost > 0 {
                show(Event { time: self.entered, ..Event::new(Kind::Lost(self.lost)) });
            }
        }
        let count = self.held.len();
        for (event, stands_alone) in self.held.drain(..) {
            if is_slow || stands_alone {
                show(event);
            }
        }
        count
    }
}

impl InnerEvents {
    pub fn new(least: u64) -> Self {
        Self { least, calls: BTreeMap::new(), requests: BTreeMap::new(), held_count: 0 }
    }

    /// `is_wanted` says whether it passes every filter but that on durations, and `is_long` that one.
    pub fn push(
        &mut self,
        event: Event,
        is_wanted: bool,
        is_long: bool,
        show: &mut impl FnMut(Event),
    ) {
        match event.request().map(|request| (request.id, request.parent)) {
            Some((_, Some(parent))) if is_wanted && !is_long => {
                return self.hold_request(parent, event, show);
            }
            Some((id, None)) => {
                let inner = self.requests.remove(&id).unwrap_or_default();
                self.held_count -= inner.len();
                if is_wanted && is_long {
                    inner.into_iter().for_each(&mut *show);
                }
            }
            _ => {}
        }
        let strand = event.strand();
        if let Some(call) = self.calls.get_mut(&strand) {
            let has_exited = matches!(event.kind, Kind::Exit(_));
            let is_over = has_exited || (event.is_nested() && event.depth <= call.depth);
            // An exception or a longjmp may have left it, at a time that is not known.
            let has_lasted = !is_over || has_exited || matches!(event.kind, Kind::Return(_));
            let is_slow = call.entry.is_none()
                || (has_lasted && event.end_time().nanos_since(call.entered) >= self.least);
            if is_over || is_slow {
                self.held_count -= call.release(is_slow, show);
            }
            if !is_over {
                match (is_wanted, is_slow) {
                    (true, true) => show(event),
                    (true, false) => self.hold(strand, event, is_long, show),
                    (false, _) => {}
                }
                return;
            }
            self.calls.remove(&strand);
        }
        if is_wanted && event.opens_call() {
            let (entered, depth) = (event.time, event.depth);
            self.calls.insert(
                strand,
                Outermost { entered, depth, entry: Some(event), held: VecDeque::new(), lost: 0 },
            );
        } else if is_wanted && is_long {
            show(event);
        }
    }

    fn hold_request(&mut self, parent: u64, event: Event, show: &mut impl FnMut(Event)) {
        if self.held_count >= MOST_HELD
            && let Some((_, oldest)) = self.requests.pop_first()
        {
            self.held_count -= oldest.len();
            show(Event { time: event.time, ..Event::new(Kind::Lost(oldest.len() as u64)) });
        }
        self.held_count += 1;
        self.requests.entry(parent).or_default().push(event);
    }

    fn hold(&mut self, strand: Strand, event: Event, is_long: bool, show: &mut impl FnMut(Event)) {
        let Some(call) = self.calls.get_mut(&strand) else { return };
        let stands_alone = is_long && !event.opens_call();
        call.held.push_back((event, stands_alone));
        if self.held_count < MOST_HELD {
            self.held_count += 1;
        } else if let Some((earliest, true)) = call.held.pop_front() {
            show(earliest);
        } else {
            call.lost += 1;
        }
    }

    pub fn advance(&mut self, now: Timestamp, show: &mut impl FnMut(Event)) {
        for call in
            self.calls.values_mut().filter(|call| now.nanos_since(call.entered) >= self.least)
        {
            self.held_count -= call.release(true, show);
        }
    }

    pub fn finish(&mut self, show: &mut impl FnMut(Event)) {
        for call in self.calls.values_mut() {
            call.release(false, show);
        }
    }
}
