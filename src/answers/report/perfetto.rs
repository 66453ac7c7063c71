//! A Perfetto trace: calls as slices on their thread's track, and other events as instants.
//!
//! The messages are the parts that we use of protos/perfetto/trace/ in Perfetto.

use std::collections::VecDeque;
use std::io::{self, Write};

use prost::Message;
use rustc_hash::FxHashMap;

use super::profile::escaped;
use crate::answers::wall_time::{Period, Who};
use crate::model::{Clock, Comm, Event, Exchange, Kind, Pid, Stack, Tid, Timestamp};
use crate::output::Notation;

const BEGIN: i32 = 1;
const END: i32 = 2;
const INSTANT: i32 = 3;

/// Track ids, beside those made of a pid and a tid.
const PROCESS_TRACK: u64 = 1 << 63;
const SPARE_TRACKS: u64 = 1 << 62;
const STATE_TRACK: u64 = 1 << 61;
/// How many of a thread's last slices are kept, to see whether the next one crosses any.
const MOST_SLICES: usize = 1024;
const MOST_THREADS: usize = 4096;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packet: Vec<TracePacket>,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    r#type: i32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, repeated, tag = "22")]
    categories: Vec<String>,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    flow_ids: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = "48")]
    terminating_flow_ids: Vec<u64>,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(string, required, tag = "6")]
    string_value: String,
    #[prost(string, tag = "10")]
    name: String,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    parent_uuid: u64,
}

#[derive(Message)]
struct ProcessDescriptor {
    #[prost(int32, required, tag = "1")]
    pid: i32,
    #[prost(string, tag = "6")]
    process_name: String,
}

#[derive(Message)]
struct ThreadDescriptor {
    #[prost(int32, required, tag = "1")]
    pid: i32,
    #[prost(int32, required, tag = "2")]
    tid: i32,
    #[prost(string, tag = "5")]
    thread_name: String,
}

#[derive(Default)]
struct Thread {
    comm: Option<Comm>,
    /// The starts and ends of its outermost slices so far.
    slices: VecDeque<(u64, u64)>,
    has_state_track: bool,
    /// The arrow from its waker, which its next period ends.
    arrow: Option<u64>,
}

pub struct Perfetto {
    clock: Clock,
    notation: Notation,
    threads: FxHashMap<(Pid, Tid), Thread>,
    spare_tracks: u64,
    arrows: u64,
    packets: Vec<TracePacket>,
}

impl Thread {
    /// Calls end in order. Returns false for one that began inside an earlier slice, as
    /// coroutines' calls can, and so cannot nest on this track.
    fn nests(&mut self, start: u64, end: u64) -> bool {
        let inside = self.slices.iter().rev().take_while(|(other, _)| *other > start).count();
        let kept = self.slices.len() - inside;
        if self
            .slices
            .iter()
            .take(kept)
            .next_back()
            .is_some_and(|(_, other_end)| *other_end > start)
        {
            return false;
        }
        self.slices.truncate(kept);
        if kept == MOST_SLICES {
            self.slices.pop_front();
        }
        self.slices.push_back((start, end));
        true
    }
}

impl Perfetto {
    pub fn new(clock: Clock) -> Self {
        let notation = Notation::default();
        Self {
            clock,
            notation,
            threads: FxHashMap::default(),
            spare_tracks: 0,
            arrows: 0,
            packets: Vec::new(),
        }
    }

    pub fn write(&mut self, out: &mut impl Write, event: &Event) -> io::Result<()> {
        let time = self.clock.shown(event.time);
        let span = match (&event.kind, event.duration()) {
            (Kind::Unfinished(_) | Kind::Notice(_), _) => return Ok(()),
            (Kind::Return(_), Some(duration)) => Some((time.saturating_sub(duration), time)),
            (_, duration) => duration.map(|duration| (time, time.saturating_add(duration))),
        };
        let (track_uuid, name) = match event.kind {
            Kind::Lost(count) => {
                self.describe(TrackDescriptor {
                    uuid: SPARE_TRACKS,
                    name: "lost events".into(),
                    ..Default::default()
                });
                (SPARE_TRACKS, format!("lost {count} events"))
            }
            _ => {
                let who = Who { pid: event.pid, tid: event.tid, comm: event.comm };
                (self.track(who, span), escaped(event.name().as_bytes()))
            }
        };
        let first = TrackEvent {
            debug_annotations: self.annotations(event),
            r#type: if span.is_some() { BEGIN } else { INSTANT },
            track_uuid,
            categories: vec![event.kind.label().into()],
            name,
            ..Default::default()
        };
        self.add(span.map_or(time, |(start, _)| start), first, span.map(|(_, end)| end));
        self.flush(out)
    }

    /// On a track of states below its thread's, with an arrow from any waker to what follows it.
    pub fn write_period(&mut self, out: &mut impl Write, period: &Period<'_>) -> io::Result<()> {
        let [start, end] = [period.start, period.end].map(|time| self.clock.shown(Timestamp(time)));
        let mut arrow = None;
        if let Some(waker) = period.waker {
            self.arrows += 1;
            arrow = Some(self.arrows);
            let waking = TrackEvent {
                r#type: INSTANT,
                track_uuid: self.state_track(waker),
                categories: vec!["waking".into()],
                name: format!("wakes {}/{}", escaped(period.who.comm.as_bytes()), period.who.tid),
                flow_ids: vec![self.arrows],
                ..Default::default()
            };
            self.add(end, waking, None);
        }
        let track_uuid = self.state_track(period.who);
        let thread = self.threads.entry((period.who.pid, period.who.tid)).or_default();
        let slice = TrackEvent {
            debug_annotations: Vec::from_iter(period.stack.map(stack_annotation)),
            r#type: BEGIN,
            track_uuid,
            categories: vec!["state".into()],
            name: escaped(&period.label),
            terminating_flow_ids: Vec::from_iter(std::mem::replace(&mut thread.arrow, arrow)),
            ..Default::default()
        };
        self.add(start, slice, Some(end));
        self.flush(out)
    }

    /// With an `end`, it is a slice.
    fn add(&mut self, time: u64, first: TrackEvent, end: Option<u64>) {
        let last = TrackEvent { r#type: END, track_uuid: first.track_uuid, ..Default::default() };
        for (time, event) in [(time, first)].into_iter().chain(end.map(|end| (end, last))) {
            self.packets.push(TracePacket {
                timestamp: Some(time),
                track_event: Some(event),
                ..packet()
            });
        }
    }

    /// Traces that follow each other are one trace.
    fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&Trace { packet: std::mem::take(&mut self.packets) }.encode_to_vec())
    }

    fn state_track(&mut self, who: Who) -> u64 {
        let parent_uuid = self.track(who, None);
        let (uuid, thread) =
            (STATE_TRACK | parent_uuid, self.threads.entry((who.pid, who.tid)).or_default());
        if !std::mem::replace(&mut thread.has_state_track, true) {
            self.describe(TrackDescriptor {
                uuid,
                name: "state".into(),
                parent_uuid,
                ..Default::default()
            });
        }
        uuid
    }

    fn describe(&mut self, track: TrackDescriptor) {
        self.packets.push(TracePacket { track_descriptor: Some(track), ..packet() });
    }

    fn track(&mut self, who: Who, span: Option<(u64, u64)>) -> u64 {
        if self.threads.len() == MOST_THREADS {
            self.threads.clear();
        }
        let thread = self.threads.entry((who.pid, who.tid)).or_default();
        let nests = span.is_none_or(|(start, end)| thread.nests(start, end));
        let process_track = PROCESS_TRACK | u64::from(who.pid.0);
        let uuid = 1 + (u64::from(who.pid.0 & 0x1fff_ffff) << 32 | u64::from(who.tid.0));
        if thread.comm.replace(who.comm) != Some(who.comm) {
            let (pid, tid, name) =
                (who.pid.0 as i32, who.tid.0 as i32, escaped(who.comm.as_bytes()));
            let process = ProcessDescriptor {
                pid,
                process_name: if pid == tid { name.clone() } else { String::new() },
            };
            self.describe(TrackDescriptor {
                uuid: process_track,
                process: Some(process),
                ..Default::default()
            });
            let thread = Some(ThreadDescriptor { pid, tid, thread_name: name });
            self.describe(TrackDescriptor {
                uuid,
                thread,
                parent_uuid: process_track,
                ..Default::default()
            });
        }
        if nests {
            return uuid;
        }
        self.spare_tracks += 1;
        let spare = SPARE_TRACKS + self.spare_tracks;
        self.describe(TrackDescriptor {
            uuid: spare,
            name: "overlapping calls".into(),
            parent_uuid: uuid,
            ..Default::default()
        });
        spare
    }

    fn annotations(&self, event: &Event) -> Vec<DebugAnnotation> {
        let annotation = |name: &str, write: &dyn Fn(&mut Vec<u8>)| {
            let mut text = Vec::new();
            write(&mut text);
            DebugAnnotation {
                name: escaped(name.as_bytes()),
                string_value: String::from_utf8_lossy(&text).into(),
            }
        };
        let notation = &self.notation;
        let of_request = event.request().map(Exchange::fields).unwrap_or_default();
        let args = event
            .args()
            .iter()
            .chain(&of_request)
            .map(|field| annotation(&field.name, &|out| notation.value(out, &field.value)));
        let result = match &event.kind {
            Kind::Syscall(call) | Kind::Operation(call) => {
                Some(annotation("ret", &|out| notation.outcome(out, &call.outcome)))
            }
            Kind::Return(returned) => returned
                .value
                .as_ref()
                .map(|value| annotation("ret", &|out| notation.value(out, value))),
            Kind::Exit(ending) => Some(annotation("how", &|out| notation.ending(out, ending))),
            _ => None,
        };
        args.chain(result).chain(event.stack.as_ref().map(stack_annotation)).collect()
    }
}

fn stack_annotation(stack: &Stack) -> DebugAnnotation {
    let name = |frame: &crate::model::Frame| {
        let place = &frame.place;
        let symbol = place.symbol.as_deref().map(escaped);
        match (place.language, place.file_name().zip(place.line)) {
            (None, _) => symbol.unwrap_or_else(|| format!("{:#x}", frame.address.0)),
            (Some(language), source) => {
                let source = source.map(|(file, line)| format!(" {}:{line}", escaped(file)));
                let symbol = symbol.as_deref().unwrap_or("?");
                format!("{symbol} ({language}){}", source.unwrap_or_default())
            }
        }
    };
    DebugAnnotation {
        name: "stack".into(),
        string_value: stack.frames.iter().map(name).collect::<Vec<_>>().join("\n"),
    }
}

fn packet() -> TracePacket {
    TracePacket { trusted_packet_sequence_id: 1, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_nests_around_whole_slices_but_not_across_one() {
        let mut thread = Thread::default();
        let fits =
            [(2, 3), (4, 5), (1, 6), (5, 8), (7, 9)].map(|(start, end)| thread.nests(start, end));
        assert_eq!(fits, [true, true, true, false, true]);
    }
}
