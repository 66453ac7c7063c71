//! strace mode: what strace itself writes, with its defaults and its messages.
//!
//! A call's line is begun when it is announced, and stays open until the call ends or another line
//! must be written.

use rustc_hash::FxHashMap;

use super::Lines;
use crate::error::message;
use crate::model::{
    Abi, Comm, Ending, Event, Kind, Messages, Notice, Outcome, Personality, Syscall, Tid, Timestamp,
};
use crate::output::time::Stamper;
use crate::output::{Append, Formatter, Options, TimeStyle, dump};

#[derive(Clone, Debug, Default)]
pub struct ExactLayout {
    /// The threads that are traced from the start, and their attaching needs no message.
    pub first_threads: Vec<Tid>,
    pub is_to_stderr: bool,
    pub is_file_per_thread: bool,
    pub follows_children: bool,
    pub always_shows_pid: bool,
    pub names_pids: bool,
    /// The decimals of the time since the previous line, where the time of day is shown too.
    pub also_relative: Option<u32>,
    pub silenced: Messages,
    /// An end by one of these signals is not shown.
    pub hidden_signals: Vec<String>,
    /// Tracing ends after so many calls.
    pub most_calls: Option<u64>,
}

#[derive(Default)]
struct Thread {
    personality: Personality,
    last_call: (Abi, u32),
    /// The arguments that were written when its call was announced.
    announced: Vec<u8>,
    /// When an exec gave it this id.
    renumbered: Timestamp,
    /// For the line of a signal.
    instruction_pointer: Option<u64>,
}

pub struct Exact {
    lines: Lines,
    layout: ExactLayout,
    shows_events: bool,
    relative: Option<Stamper>,
    threads: FxHashMap<Tid, Thread>,
    /// The width so far of each line that is open. One file has one at most.
    open: FxHashMap<Tid, usize>,
    last_time: Timestamp,
}

impl Exact {
    pub fn new(options: &Options, mut layout: ExactLayout) -> Self {
        let is_one_file = !layout.is_to_stderr && !layout.is_file_per_thread;
        layout.always_shows_pid |=
            is_one_file && (layout.follows_children || layout.first_threads.len() > 1);
        let relative = |decimals| Stamper::new(TimeStyle::SincePrevious(decimals), options.clock);
        Self {
            lines: Lines::new(options, options.colour),
            shows_events: options.show_events,
            relative: layout.also_relative.map(relative),
            threads: layout.first_threads.iter().map(|&tid| (tid, Thread::default())).collect(),
            open: FxHashMap::default(),
            last_time: Timestamp(0),
            layout,
        }
    }

    /// It keeps its place among the lines where those go to standard error too.
    fn say(&self, out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
        if self.layout.is_to_stderr {
            out.text(&message(text));
        } else {
            crate::error::note(text);
        }
    }

    fn say_attachment(&self, out: &mut Vec<u8>, tid: Tid, change: &str) {
        if !self.layout.silenced.contains(Messages::ATTACH) {
            self.say(out, format_args!("Process {tid} {change}"));
        }
    }

    fn detach(&mut self, out: &mut Vec<u8>, tid: Tid) {
        if self.threads.remove(&tid).is_some() {
            self.say_attachment(out, tid, "detached");
        }
    }

    /// Starts a line, and returns where.
    fn begin(
        &mut self,
        out: &mut Vec<u8>,
        event: &Event,
        time: Timestamp,
        at: Option<u64>,
    ) -> usize {
        let was_open = if self.layout.is_file_per_thread {
            self.open.remove(&event.tid).is_some()
        } else {
            self.open.drain().next().is_some()
        };
        if was_open {
            out.text(" <unfinished ...>\n");
        }
        let start = out.len();
        self.pid(out, event.tid, event.comm);
        self.last_time = self.last_time.max(time);
        if let Some(stamper) = &mut self.lines.stamper {
            stamper.write(out, time);
            out.push(b' ');
        }
        if let Some(relative) = &mut self.relative {
            out.text("(+");
            relative.write(out, time);
            out.text(") ");
        }
        let (abi, number) =
            self.threads.get(&event.tid).map(|thread| thread.last_call).unwrap_or_default();
        self.lines.extras.write(out, abi, number, at);
        start
    }

    fn pid(&self, out: &mut Vec<u8>, tid: Tid, comm: Comm) {
        let layout = &self.layout;
        if !(layout.always_shows_pid || (layout.is_to_stderr && self.threads.len() > 1)) {
            return;
        }
        let name =
            if layout.names_pids { format!("<{}>", comm.bracketed()) } else { String::new() };
        if layout.is_to_stderr {
            out.format(format_args!("[pid {:5}{name}] ", tid.0));
        } else if layout.names_pids {
            out.format(format_args!("{tid}{name} "));
        } else {
            out.format(format_args!("{:<5} ", tid.0));
        }
    }

    /// Writes the line up to the arguments that are known at entry, and returns where it starts.
    fn enter(&mut self, out: &mut Vec<u8>, event: &Event, call: &Syscall) -> usize {
        self.tell_personality(out, event, call);
        self.threads.entry(event.tid).or_default().last_call = (call.notes.abi, call.notes.number);
        let start = self.begin(out, event, event.time, call.notes.instruction_pointer());
        self.lines.opening(out, call);
        start
    }

    fn tell_personality(&mut self, out: &mut Vec<u8>, event: &Event, call: &Syscall) {
        let (personality, at) = (call.notes.personality(), call.notes.instruction_pointer());
        let thread = self.threads.entry(event.tid).or_default();
        if std::mem::replace(&mut thread.personality, personality) != personality
            && !self.layout.silenced.contains(Messages::PERSONALITY)
        {
            self.begin(out, event, event.time, at);
            let (tid, name) = (event.tid, personality.name());
            out.format(format_args!("[ Process PID={tid} runs in {name} mode. ]\n"));
        }
    }

    fn call(&mut self, out: &mut Vec<u8>, event: &Event, call: &Syscall) {
        let (start, earlier_width) = match self.open.remove(&event.tid) {
            Some(width) => (out.len(), width),
            None if call.announced && call.outcome == Outcome::Pending => return,
            None if call.announced || self.began_under_another_id(event) => {
                let ended = call.duration.map(|duration| Timestamp(event.time.0 + duration));
                let time = ended.unwrap_or(self.last_time);
                let start = self.begin(out, event, time, call.notes.instruction_pointer());
                out.format(format_args!("<... {} resumed>", call.name));
                (start, 0)
            }
            None => (self.enter(out, event, call), 0),
        };
        match call.outcome {
            Outcome::Pending => {
                self.detach(out, event.tid);
                return out.text(" <detached ...>\n");
            }
            Outcome::NeverReturned if call.inputs < call.args.len() => {
                out.text(" <unfinished ...>")
            }
            _ => self.remaining_arguments(out, event.tid, call),
        }
        self.lines.result(out, call, start, earlier_width);
        self.lines.duration(out, event);
        out.push(b'\n');
        dump::data(out, event.tid, &call.notes);
    }

    /// Such a call's end is a line of its own, even where `status=` has left out its start.
    fn began_under_another_id(&self, event: &Event) -> bool {
        self.threads.get(&event.tid).is_some_and(|thread| event.time < thread.renumbered)
    }

    /// The call's end can add to the last argument that was announced, as clone3's does.
    fn remaining_arguments(&self, out: &mut Vec<u8>, tid: Tid, call: &Syscall) {
        if call.announced
            && let Some(thread) = self.threads.get(&tid)
        {
            let mut all = Vec::new();
            self.lines.arguments(&mut all, &call.args);
            if let Some(rest) = all.strip_prefix(&thread.announced[..]) {
                return out.extend(rest);
            }
        }
        if (1..call.args.len()).contains(&call.inputs) {
            out.text(", ");
        }
        self.lines.arguments(out, &call.args[call.inputs..]);
    }

    fn shows(&self, ending: &Ending) -> bool {
        match ending {
            Ending::Exited(_) => !self.layout.silenced.contains(Messages::EXIT),
            Ending::Killed { signal, .. } => {
                !self.layout.hidden_signals.iter().any(|name| name == signal)
            }
            Ending::Superseded { .. } => !self.layout.silenced.contains(Messages::SUPERSEDED),
        }
    }

    fn line(&mut self, out: &mut Vec<u8>, event: &Event) {
        let thread = self.threads.get_mut(&event.tid);
        let at = thread.and_then(|thread| thread.instruction_pointer.take());
        match &event.kind {
            Kind::Syscall(call) => self.call(out, event, call),
            Kind::Unfinished(call) => {
                let start = self.enter(out, event, call);
                self.open.insert(event.tid, self.lines.width(&out[start..]));
                let announced = &mut self.threads.entry(event.tid).or_default().announced;
                announced.clear();
                self.lines.arguments(announced, &call.args[..call.inputs]);
                return;
            }
            Kind::Exit(ending) if !self.shows(ending) => return,
            Kind::Notice(Notice::Stopped { signal }) => {
                self.begin(out, event, event.time, at);
                out.format(format_args!("--- stopped by {signal} ---\n"));
            }
            Kind::Notice(_) => return,
            _ => {
                self.begin(out, event, event.time, at);
                self.lines.other(out, event);
                out.push(b'\n');
            }
        }
        if let Some(stack) = &event.stack {
            Lines::stack(out, stack);
        }
    }
}

impl Formatter for Exact {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        let tid = event.tid;
        // The kernel engine tells of a new thread only by its first event.
        if !self.threads.contains_key(&tid)
            && !matches!(event.kind, Kind::Lost(_) | Kind::Notice(Notice::Detached))
        {
            self.threads.insert(tid, Thread::default());
            self.say_attachment(out, tid, "attached");
        }
        if self.shows_events {
            self.line(out, event);
        } else if let Kind::Syscall(call) = &event.kind {
            self.tell_personality(out, event, call);
        }
        match event.kind {
            Kind::Syscall(_) => {
                self.layout.most_calls = self.layout.most_calls.map(|left| left.saturating_sub(1));
            }
            Kind::Notice(Notice::Detached) => self.detach(out, tid),
            Kind::Notice(Notice::Located(address)) => {
                self.threads.entry(tid).or_default().instruction_pointer = Some(address.0);
            }
            Kind::Notice(Notice::LastCall(number)) => {
                self.threads.entry(tid).or_default().last_call.1 = number;
            }
            Kind::Notice(Notice::Renumbered { to }) => {
                if self.open.remove(&tid).is_some() {
                    out.format(format_args!(" <pid changed to {to} ...>\n"));
                }
                let thread = self.threads.remove(&tid).unwrap_or_default();
                self.threads.insert(to, Thread { renumbered: event.time, ..thread });
            }
            Kind::Exit(Ending::Exited(_) | Ending::Killed { .. }) => _ = self.threads.remove(&tid),
            _ => {}
        }
    }

    fn notice(&mut self, out: &mut Vec<u8>, event: &Event) {
        self.event(out, event);
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        if self.layout.most_calls == Some(0) && !self.layout.silenced.contains(Messages::ATTACH) {
            self.say(out, format_args!("System call limit has been reached, detaching tracees"));
        }
        let mut left: Vec<_> = self.threads.keys().copied().collect();
        tiny_sort::stable::sort(&mut left);
        left.into_iter().for_each(|tid| self.detach(out, tid));
    }
}
