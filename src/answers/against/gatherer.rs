//! From the model's changes to the facts of a run.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::differences::Differences;
use super::names::LOWEST_DISTINCT_ID;
use super::{Fact, Kind, Run, Topic};
use crate::abi::errno;
use crate::abi::names::process::{CAPABILITY, RESOURCE};
use crate::answers::everyday::is_everyday_error;
use crate::answers::{Doubt, Observer};
use crate::decode::environment;
use crate::decode::syscall::{self, Address, Invocation};
use crate::model::{Body, Credentials, Ending, Mapping, Pid, Record, Slots, Timestamp};
use crate::output::Output;
use crate::system::{Call, CallEnd, Change, System};

const MOST_FACTS: usize = 1 << 21;
pub const SUCCESS: &str = "ok";

#[derive(Default)]
pub struct Gatherer {
    pub run: Run,
    other: Option<Arc<Run>>,
    processes: FxHashMap<Pid, Process>,
}

#[derive(Default)]
struct Process {
    comm: Rc<str>,
    /// An exec maps the program's own file first.
    awaits_program: bool,
    /// By descriptor.
    connecting: FxHashMap<i32, String>,
}

impl Observer for Gatherer {
    fn record(&mut self, record: &Record<'_>, _: usize, _: &System<'_>) {
        match &record.body {
            &Body::Renamed { comm, by_exec: true } => {
                let comm = String::from_utf8_lossy(comm.as_bytes()).into();
                self.processes.insert(
                    record.pid,
                    Process { comm, awaits_program: true, ..Process::default() },
                );
            }
            Body::Mapping(mapping) if mapping.has_file() && record.pid != Pid::KERNEL => {
                self.map(record, mapping)
            }
            _ => {}
        }
    }

    fn change(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {
        self.run.ids.insert(record.tid.0);
        match *change {
            Change::Forked { parent_pid, .. } if parent_pid != record.pid => {
                let comm = self
                    .processes
                    .get(&parent_pid)
                    .map(|parent| parent.comm.clone())
                    .unwrap_or_default();
                self.processes.insert(record.pid, Process { comm, ..Process::default() });
            }
            Change::Ended(call, CallEnd::Returned { time, exit, .. }) if !exit.killed => {
                let made = call.invocation(Some(exit), &system.machine);
                self.call(call, &syscall::unpack(&made).unwrap_or(made), time);
            }
            Change::ThreadEnded { tid, ending, .. } if tid == record.pid.main_thread() => {
                let status = match ending {
                    Ending::Exited(status) => format!("exited with {status}"),
                    Ending::Killed { signal, .. } => format!("killed by {signal}"),
                    Ending::Superseded { .. } => return,
                };
                self.add(record.pid, Kind::Status, "status".into(), status, record.time);
                self.processes.remove(&record.pid);
            }
            _ => {}
        }
    }

    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        let lost = system.lost_events.saturating_add(system.lost_context);
        if lost > 0 {
            self.run.doubts.push(format!("{lost} events were lost"));
        }
        if self.run.facts.len() >= MOST_FACTS {
            self.run.doubts.push(format!("only a run's first {MOST_FACTS} facts are compared"));
        }
        if let Some(other) = &self.other {
            output.answer(&Differences::new(&self.run, other));
            self.run
                .doubts
                .iter()
                .chain(&other.doubts)
                .for_each(|reason| output.answer(&Doubt(reason.clone())));
        }
        Ok(())
    }
}

impl Gatherer {
    pub fn against(other: Arc<Run>) -> Self {
        Self { other: Some(other), ..Self::default() }
    }

    fn add(&mut self, pid: Pid, kind: Kind, subject: String, value: String, time: Timestamp) {
        let comm = self.processes.get(&pid).map_or("", |process| &process.comm).into();
        let (facts, topic) = (&mut self.run.facts, Topic { kind, comm, subject });
        if facts.len() < MOST_FACTS || facts.contains_key(&topic) {
            let fact = facts.entry(topic).or_insert_with(|| Fact { time, ..Fact::default() });
            if kind == Kind::Call && value != SUCCESS {
                fact.time = time;
            }
            fact.values.insert(value);
        }
    }

    fn map(&mut self, record: &Record<'_>, mapping: &Mapping<'_>) {
        let process = self.processes.entry(record.pid).or_default();
        let path = mapping.file();
        let (kind, subject) = if std::mem::take(&mut process.awaits_program) {
            (Kind::Program, process.comm.to_string())
        } else {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // Two versions of a library are one subject.
            (Kind::Library, name.split_inclusive(".so").next().unwrap_or_default().into())
        };
        let id = mapping.identity.build_id().unwrap_or_default();
        let build: String = id.iter().take(6).map(|byte| format!("{byte:02x}")).collect();
        let build = if build.is_empty() { build } else { format!(" (build {build})") };
        self.add(record.pid, kind, subject, format!("{}{build}", path.display()), record.time);
    }

    fn call(&mut self, call: &Call<'_>, made: &Invocation<'_>, time: Timestamp) {
        let (pid, fd) = (call.pid, made.entry.registers[0] as i32);
        let process = self.processes.entry(pid).or_insert_with(|| Process {
            comm: String::from_utf8_lossy(call.comm.as_bytes()).into(),
            ..Process::default()
        });
        let paths = made.paths().into_iter().filter_map(|(_, path)| path);
        let mut subjects: Vec<_> =
            paths.map(|path| path.display().to_string()).filter(|it| !it.is_empty()).collect();
        let mut error = made.errno();
        if let Some(address) = made.address() {
            self.run.has_chosen_ports |= matches!(address, Address::Internet(it) if it.port() == 0);
            if error == Some(libc::EINPROGRESS) {
                process.connecting.insert(fd, address.to_string());
                return;
            }
            subjects.push(address.to_string());
        } else if let Some(outcome) = made.socket_error() {
            let Some(address) = process.connecting.remove(&fd) else { return };
            (subjects, error) = (vec![address], (outcome != 0).then_some(outcome));
        }
        if error.is_none() {
            self.note_made(pid, made, subjects.last());
            if let Some(exit) =
                made.exit.filter(|_| made.row.is_some_and(|row| row.starts_program()))
            {
                return self.start(pid, exit.copied, time);
            }
        }
        let is_everyday = error.is_some_and(is_everyday_error);
        let outcome = match error {
            Some(libc::ETIMEDOUT) if !subjects.is_empty() => "ETIMEDOUT".into(),
            Some(error) if !is_everyday => errno::describe(error as u32).name.into_owned(),
            _ if subjects.is_empty()
                || error.is_some_and(|error| errno::is_restart(error as u32)) =>
            {
                return;
            }
            _ => SUCCESS.into(),
        };
        if subjects.is_empty() {
            subjects.push(made.plain_name().into());
        }
        // A file can be there, and yet its interpreter not.
        let is_exec = made.row.is_some_and(|row| row.starts_program());
        let outcome = if is_exec { format!("{outcome} from exec") } else { outcome };
        subjects
            .into_iter()
            .for_each(|subject| self.add(pid, Kind::Call, subject, outcome.clone(), time));
    }

    fn note_made(&mut self, pid: Pid, made: &Invocation<'_>, path: Option<&String>) {
        let Some(name) = path.and_then(|path| path.rsplit('/').find(|name| !name.is_empty()))
        else {
            return;
        };
        let has_flag =
            |flag: i32| made.register("flags").is_some_and(|flags| flags as i32 & flag != 0);
        // A name with an id must count however long that is, or runs on either side of 1000 would differ.
        let is_id =
            |id: u32| id == pid.0 || (id >= LOWEST_DISTINCT_ID && self.run.ids.contains(&id));
        let mut numbers = name.split(|it: char| !it.is_ascii_digit()).flat_map(str::parse);
        let has_digits = name.bytes().filter(u8::is_ascii_digit).count() >= 4 || numbers.any(is_id);
        let may_be_temporary = match made.plain_name() {
            "open" | "openat" => has_flag(libc::O_EXCL) || (has_flag(libc::O_CREAT) && has_digits),
            "mkdir" | "mkdirat" => has_digits || made.register("mode") == Some(0o700),
            "creat" | "bind" | "mknodat" | "symlinkat" | "linkat" | "rename" | "renameat"
            | "renameat2" => has_digits,
            _ => false,
        };
        if may_be_temporary && self.run.made.len() < MOST_FACTS {
            self.run.made.insert(name.into());
        }
    }

    fn start(&mut self, pid: Pid, copied: Slots<'_>, time: Timestamp) {
        if let Some(found) = environment::among(copied) {
            for (name, value) in found.variables {
                let [name, value] =
                    [name, value].map(|text| String::from_utf8_lossy(text).into_owned());
                self.add(pid, Kind::Environment, name, value, time);
            }
            if found.is_whole {
                self.run
                    .with_environment
                    .extend(self.processes.get(&pid).map(|process| process.comm.to_string()));
            }
        }
        for (subject, value) in Credentials::among(copied).iter().flat_map(identity) {
            self.add(pid, Kind::Identity, subject.into(), value, time);
        }
    }
}

fn identity(thread: &Credentials) -> Vec<(&'static str, String)> {
    let list = |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(",") };
    let (held, lacked): (Vec<_>, Vec<_>) =
        CAPABILITY.0.iter().partition(|name| thread.has(name.value as u32));
    let names =
        |all: &[&crate::model::Name]| list(all.iter().map(|name| name.text.into()).collect());
    let capabilities = match lacked.len() {
        0 => "all".into(),
        few if few < held.len() => format!("all but {}", names(&lacked)),
        _ => names(&held),
    };
    let mut facts = vec![
        ("uid", thread.effective_uid.to_string()),
        ("gid", thread.file_gid.to_string()),
        ("groups", list(thread.groups().iter().map(u32::to_string).collect())),
        ("capabilities", capabilities),
    ];
    for (name, limit) in RESOURCE.0.iter().zip(thread.limits) {
        facts.push((
            name.text,
            if limit == u64::MAX { "unlimited".into() } else { limit.to_string() },
        ));
    }
    facts
}
