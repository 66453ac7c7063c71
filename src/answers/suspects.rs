//! For a command that has failed, the few failed calls that mattered, likeliest first.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};

use super::everyday::{is_everyday_error, is_optional};
use super::{Observer, doubt_after_loss};
use crate::abi::errno;
use crate::decode::syscall::{self, Invocation};
use crate::model::{
    CallEntry, CallExit, Clock, Ending, Event, Kind, Machine, Pid, Record, SlotKind, Slots, Stack,
    Timestamp, Why,
};
use crate::output::{Answer, Append, Cells, Output, Page};
use crate::system::{Call, CallEnd, Change, System};

const MOST_SHOWN: usize = 5;
/// Of the latest failures with a cause that is worth showing, and as many of the others.
const MOST_KEPT: usize = 2048;
/// Of the latest bytes on standard error.
const MESSAGES_KEPT: usize = 16 << 10;
const STRING_LIMIT: usize = 32;

struct Failed {
    /// Its copied bytes are beside it.
    call: Call<'static>,
    copied: [Vec<u8>; 2],
    result: i64,
    ended: Timestamp,
    stack: Option<Stack>,
    why: Option<Why>,
    /// The paths or the address that it was given.
    names: Vec<PathBuf>,
    /// How many bytes had been written to standard error before it.
    said_before: usize,
    /// The latest call that has found a file of the same name.
    finding: Rc<RefCell<Option<Finding>>>,
}

struct Finding {
    time: Timestamp,
    call: &'static str,
    path: PathBuf,
}

/// How much points to a failure. The earlier fields count most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Evidence {
    /// One line has its name and its error.
    is_reported: bool,
    has_cause: bool,
    is_named_in_full: bool,
    is_named: bool,
    has_error_said: bool,
    time: Timestamp,
}

#[derive(Default)]
pub struct Suspects {
    /// Those without a cause that is worth showing, and those with one.
    failures: [VecDeque<Failed>; 2],
    findings: FxHashMap<OsString, Rc<RefCell<Option<Finding>>>>,
    messages: Vec<u8>,
    /// How many bytes have left the start of `messages`.
    forgotten: usize,
    /// The live processes that were forked in the trace. Any other is the command.
    forked: FxHashSet<Pid>,
    has_command_failed: bool,
    /// Those with failures that have ended well all the same.
    unharmed: FxHashSet<Pid>,
}

impl Observer for Suspects {
    fn change(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {
        match *change {
            Change::Ended(call, CallEnd::Returned { time, exit, .. }) if !exit.killed => {
                let made = call.invocation(Some(exit), &system.machine);
                let made = syscall::unpack(&made).unwrap_or(made);
                let why = made.why();
                match made.errno() {
                    Some(error) if errno::is_restart(error as u32) => {}
                    None if why.is_none() => self.note_success(&made, time),
                    _ => self.note_failure(call, &made, why, time, system),
                }
            }
            Change::Forked { parent_pid, .. } if parent_pid != record.pid => {
                _ = self.forked.insert(record.pid)
            }
            Change::ThreadEnded { ending: Ending::Superseded { .. }, .. } => {}
            Change::ThreadEnded { tid, ending, .. } if tid == record.pid.main_thread() => {
                let (is_command, has_failed) =
                    (!self.forked.remove(&record.pid), *ending != Ending::Exited(0));
                self.has_command_failed |= is_command && has_failed;
                if !has_failed {
                    self.unharmed.insert(record.pid);
                }
                if self.unharmed.len() > 4 * MOST_KEPT {
                    let kept: FxHashSet<_> =
                        self.failures.iter().flatten().map(|it| it.call.pid).collect();
                    self.unharmed.retain(|pid| kept.contains(pid));
                }
            }
            _ => {}
        }
    }

    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        if self.has_command_failed {
            let events =
                self.likeliest().iter().map(|failed| failed.event(&system.machine)).collect();
            output.answer(&Likeliest { events, clock: output.options.clock });
            doubt_after_loss(system, output);
        }
        Ok(())
    }
}

impl Suspects {
    fn note_success(&mut self, made: &Invocation<'_>, time: Timestamp) {
        let CallEntry { registers: [fd, list, ..], copied, .. } = made.entry;
        if made.row.is_some_and(|row| row.writes_text()) && fd as i32 == libc::STDERR_FILENO {
            let is_text = |address: u64| made.plain_name() == "write" || address != list;
            let texts = copied.of_kind(SlotKind::Memory).filter(|(address, _)| is_text(*address));
            self.messages.extend(texts.flat_map(|(_, bytes)| bytes));
            if self.messages.len() > 2 * MESSAGES_KEPT {
                self.forgotten += self.messages.drain(..self.messages.len() - MESSAGES_KEPT).len();
            }
        }
        for path in made.paths().into_iter().filter_map(|(_, path)| path) {
            if let Some(finding) = self.findings.get(last_name(&path)) {
                finding.replace(Some(Finding { time, call: made.plain_name(), path }));
            }
        }
    }

    fn note_failure(
        &mut self,
        call: &Call<'_>,
        made: &Invocation<'_>,
        why: Option<Why>,
        ended: Timestamp,
        system: &System<'_>,
    ) {
        let Some(exit) = made.exit else { return };
        let mut names: Vec<_> = made.paths().into_iter().filter_map(|(_, path)| path).collect();
        names.extend(made.address().map(|address| address.to_string().into()));
        names.retain(|name| !name.as_os_str().is_empty());
        // Compilers and interpreters try to open `<stdin>` and the like, for the line that they quote.
        if names.iter().any(|name| last_name(name).as_encoded_bytes().starts_with(b"<")) {
            return;
        }
        if self.findings.len() > 4 * MOST_KEPT {
            self.findings.retain(|_, finding| Rc::strong_count(finding) > 1);
        }
        let finding = names
            .first()
            .map(|name| self.findings.entry(last_name(name).into()).or_default().clone());
        let list = &mut self.failures[usize::from(why.as_ref().is_some_and(|why| !why.is_plain))];
        if list.len() == MOST_KEPT {
            list.pop_front();
        }
        list.push_back(Failed {
            call: call.with_copied(&[]),
            copied: [call.entry.copied.without(&SlotKind::OF_STACKS), exit.copied.0.into()],
            result: exit.result,
            ended,
            stack: system.stack_of(call),
            why,
            names,
            said_before: self.forgotten + self.messages.len(),
            finding: finding.unwrap_or_default(),
        });
    }

    fn likeliest(&self) -> Vec<&Failed> {
        let mut all: Vec<_> =
            self.failures.iter().flatten().map(|it| (self.weigh(it), it)).collect();
        // A closed folder that one search got past has done no harm to the rest of that search.
        let overcome =
            all.iter().filter(|(evidence, it)| evidence.has_cause && it.was_overcome(*evidence));
        let harmless: FxHashSet<_> = overcome.map(|(_, it)| (it.call.pid, it.identity())).collect();
        all.retain(|(evidence, it)| {
            self.may_matter(it, *evidence)
                && (evidence.is_named || !harmless.contains(&(it.call.pid, it.identity())))
        });
        tiny_sort::stable::sort_by_key(&mut all, |(evidence, _)| Reverse(*evidence));
        // Beside something firm, the failures that only came late are noise.
        if let Some(&(best, _)) = all.first() {
            let is_as_firm =
                |it: &Evidence| (it.is_reported, it.is_named) == (best.is_reported, best.is_named);
            all.retain(|(it, _)| {
                it.has_cause || (is_as_firm(it) && (it.is_reported || !best.has_cause))
            });
        }
        let mut seen = FxHashSet::default();
        let mut all: Vec<_> = all.into_iter().map(|(_, failed)| failed).collect();
        all.retain(|failed| seen.insert(failed.identity()));
        all.truncate(MOST_SHOWN);
        all
    }

    fn weigh(&self, failed: &Failed) -> Evidence {
        let said = &self.messages[failed.said_before.saturating_sub(self.forgotten)..];
        let error = errno::of_result(failed.result);
        let meaning = error.map(|error| errno::describe(error).meaning.to_ascii_lowercase());
        let has_error = |text: &[u8]| {
            meaning
                .as_ref()
                .is_some_and(|it| memmem::find(&text.to_ascii_lowercase(), it.as_bytes()).is_some())
        };
        let has_name =
            |text: &[u8]| failed.names.iter().any(|name| mentions(text, last_name(name)));
        let is_named = has_name(said);
        Evidence {
            is_reported: is_named
                && said.split(|&byte| byte == b'\n').any(|line| has_name(line) && has_error(line)),
            has_cause: failed.why.as_ref().is_some_and(|why| !why.is_plain),
            is_named_in_full: is_named
                && failed.names.iter().any(|name| mentions(said, name.as_os_str())),
            is_named,
            has_error_said: has_error(said),
            time: failed.ended,
        }
    }

    fn may_matter(&self, failed: &Failed, evidence: Evidence) -> bool {
        let error = errno::of_result(failed.result);
        let is_everyday = error.is_some_and(|error| is_everyday_error(error as i32));
        let is_beside_the_point = self.unharmed.contains(&failed.call.pid)
            || failed.names.iter().any(|name| is_optional(name));
        let has_later_message = failed.said_before < self.forgotten + self.messages.len();
        let fits_message = evidence.is_named || evidence.has_error_said || evidence.has_cause;
        let is_ruled_out = failed.was_overcome(evidence)
            || (has_later_message && !fits_message)
            || (is_everyday && !evidence.has_cause && !evidence.has_error_said)
            || (is_beside_the_point && !evidence.is_reported);
        !is_ruled_out
    }
}

impl Failed {
    /// Whether it was a step in a search that then ended well.
    fn was_overcome(&self, evidence: Evidence) -> bool {
        let finding = self.finding.borrow();
        let Some(found) = finding.as_ref().filter(|found| found.time > self.ended) else {
            return false;
        };
        let is_absence = self.result == i64::from(-libc::ENOENT) && !evidence.has_cause;
        let is_elsewhere = !self.names.contains(&found.path);
        let is_complained_of = is_elsewhere && evidence.is_reported && evidence.is_named_in_full;
        (is_absence || found.call == self.call.name()) && !is_complained_of
    }

    /// The steps of one search have the same.
    fn identity(&self) -> (i64, Vec<u8>) {
        let subject = match (&self.why, self.names.first()) {
            (Some(why), _) if !why.is_plain => &why.subject,
            (_, Some(name)) => last_name(name).as_encoded_bytes(),
            _ => self.call.name().as_bytes(),
        };
        (self.result, subject.into())
    }

    fn event(&self, machine: &Machine) -> Event {
        let call = self.call.with_copied(&self.copied[0]);
        let exit = CallExit { result: self.result, killed: false, copied: Slots(&self.copied[1]) };
        let options = syscall::Options { limit: STRING_LIMIT, ..Default::default() };
        let mut decoded = syscall::decode_in_style(
            &call.invocation(Some(exit), machine),
            options,
            Default::default(),
        );
        decoded.duration = (!call.entry.entered_earlier).then(|| self.ended.nanos_since(call.time));
        let Call { time, cpu, pid, tid, comm, .. } = call;
        Event {
            time,
            cpu,
            pid,
            tid,
            comm,
            kind: Kind::Syscall(decoded),
            depth: 0,
            stack: self.stack.clone(),
        }
    }
}

fn last_name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or(path.as_os_str())
}

/// As a whole name, and not as part of a longer one.
fn mentions(text: &[u8], name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let goes_on = |at: usize| {
        text.get(at).is_some_and(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
    };
    memmem::find_iter(text, name)
        .any(|at| !goes_on(at.wrapping_sub(1)) && !goes_on(at + name.len()))
}

struct Likeliest {
    events: Vec<Event>,
    clock: Clock,
}

impl Answer for Likeliest {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for event in &self.events {
            each(Cells::of_call("suspect", event, &self.clock));
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        page.text(match self.events.len() {
            0 => "\nthe command has failed, but no failed call seems to be the reason\n",
            _ => "\nthe command has failed; the likeliest reason first:\n",
        });
        for event in &self.events {
            page.text("    ");
            page.event(event);
        }
    }
}
