//! Names for the code that one process made while it ran.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::environment::{Environment, Mode};
use super::module::Module;
use crate::model::{FileIdentity, FileOffset, Pid, Record, Timestamp};
use crate::os::procfs;
use crate::symbols::jit::{
    Details, Dump, Found, MapFile, Owner, PATIENCE_NS, Table, Timing, add_map_lines,
};

const RETRY: Duration = Duration::from_millis(10);
const MOST_DUMPS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameFile {
    Dump(usize),
    /// The lines of the map whose times are known.
    Timed,
    /// The map as it is now, for a recording.
    Untimed,
}

pub struct Jitted {
    environment: Rc<Environment>,
    pid: Pid,
    owner: Owner,
    /// A child has the code that its parent had at the fork.
    parent: Option<(Rc<Jitted>, Timestamp)>,
    state: RefCell<State>,
    /// What was found for the latest event, whose stack is first unwound and then named.
    answers: RefCell<(Timestamp, FxHashMap<u64, Answer>)>,
}

/// A function, and an offset in it.
type Answer = Option<(Rc<Module>, FileOffset)>;

struct State {
    /// Each with the inode that was mapped, and whether it can still be read.
    dumps: Vec<(Dump, FileIdentity, bool)>,
    map: MapFile,
    map_failed: bool,
    /// The same two for a recorder, which has its own place in the file.
    recorded_map: (MapFile, bool),
    timed: Table,
    untimed: Table,
    /// When the files were last read.
    looked: Option<Timestamp>,
    has_ended: bool,
    has_waited_in_vain: bool,
    modules: FxHashMap<(NameFile, Found), Rc<Module>>,
}

impl Jitted {
    pub fn new(
        environment: &Rc<Environment>,
        record: &Record<'_>,
        owner: Owner,
        parent: Option<(Rc<Self>, Timestamp)>,
    ) -> Self {
        // One generation is kept, so that a chain of forks holds no chain of these.
        let parent = parent.map(|(parent, time)| match &parent.parent {
            Some(older) if parent.state.borrow().dumps.is_empty() => older.clone(),
            _ => (parent, time),
        });
        let parent = parent.filter(|(parent, _)| {
            parent.parent.as_ref().is_none_or(|(older, _)| older.parent.is_none())
        });
        let state = State {
            dumps: Vec::new(),
            map: MapFile::new(&owner, record.time),
            map_failed: false,
            recorded_map: (MapFile::new(&owner, record.time), false),
            timed: Table::default(),
            untimed: Table::default(),
            looked: None,
            has_ended: false,
            has_waited_in_vain: false,
            modules: FxHashMap::default(),
        };
        Self {
            environment: environment.clone(),
            pid: record.pid,
            owner,
            parent,
            state: RefCell::new(state),
            answers: RefCell::default(),
        }
    }

    pub fn add_dump(&self, path: &Path, identity: FileIdentity, time: Timestamp) {
        let state = &mut *self.state.borrow_mut();
        let is_known = state.dumps.iter().any(|(dump, ..)| dump.path == path);
        if is_known
            || state.dumps.len() == MOST_DUMPS
            || matches!(self.environment.mode, Mode::Record)
        {
            return;
        }
        match Dump::open(&self.owner, path, Timing::new(&self.environment.clock, time)) {
            Ok(dump) => state.dumps.push((dump, identity, true)),
            Err(error) => self.cannot_read(path, &error),
        }
        state.looked = None;
        self.answers.take();
    }

    /// Lines of the map, as a recording holds them.
    pub fn add_lines(&self, since: Timestamp, lines: &[u8]) {
        add_map_lines(&mut self.state.borrow_mut().timed, since, lines);
        self.answers.take();
    }

    /// Passes on the new lines of a running process's map. The more often, the better their times.
    pub fn follow_map(&self, each: impl FnMut(Timestamp, &[u8])) {
        let (map, map_failed) = &mut self.state.borrow_mut().recorded_map;
        self.read_map(map, map_failed, each);
    }

    /// The same, for our own use.
    pub fn keep_up(&self) {
        let State { map, map_failed, timed, untimed, .. } = &mut *self.state.borrow_mut();
        let table = if self.environment.is_replay() { untimed } else { timed };
        self.read_map(map, map_failed, |since, lines| add_map_lines(table, since, lines));
    }

    fn read_map(&self, map: &mut MapFile, failed: &mut bool, each: impl FnMut(Timestamp, &[u8])) {
        let clock = (!self.environment.is_replay()).then_some(&self.environment.clock);
        if !*failed && let Err(error) = map.read(&self.owner, clock, each) {
            *failed = true;
            self.cannot_read(&map.path, &error);
        }
    }

    fn cannot_read(&self, path: &Path, error: &std::io::Error) {
        self.environment.warn(format!("cannot take JIT names from {}: {error}", path.display()));
    }

    /// `time` is that of the event which needs the names.
    fn look(&self, time: Timestamp) {
        let now = if self.environment.is_replay() { time } else { self.environment.clock.now() };
        self.keep_up();
        let state = &mut *self.state.borrow_mut();
        for (dump, identity, is_readable) in state.dumps.iter_mut().filter(|(.., good)| *good) {
            if let Err(error) = dump.read(now) {
                *is_readable = false;
                self.cannot_read(&dump.path, &error);
            }
            let Timing::Foreign(why) = dump.timing else { continue };
            let is_same_file =
                !matches!(*identity, FileIdentity::Inode { number, .. } if number != dump.inode);
            if !is_same_file {
                (dump.table, *is_readable) = (Table::default(), false);
                self.cannot_read(&dump.path, &std::io::Error::other("it is of another run"));
            } else {
                self.environment.warn(format!(
                    "{} is on another clock: {why}; an address that was used twice shows both names",
                    dump.path.display()
                ));
            }
        }
        let tables = state.dumps.iter().map(|(dump, ..)| &dump.table);
        if tables.chain([&state.timed, &state.untimed]).any(Table::is_full) {
            self.environment
                .warn(format!("process {} has too many JIT names to keep all", self.pid));
        }
        state.looked = Some(if self.environment.is_replay() { Timestamp(u64::MAX) } else { now });
    }

    /// Without `expects_names`, it waits only for a process that has written some.
    pub fn find(&self, address: u64, time: Timestamp, expects_names: bool) -> Answer {
        if !expects_names {
            let known = self.find_known(address, time);
            if !self.state.borrow().writes_names() {
                return known;
            }
        }
        let (asked_at, answers) = &mut *self.answers.borrow_mut();
        if std::mem::replace(asked_at, time) != time {
            answers.clear();
        }
        answers.entry(address).or_insert_with(|| self.await_name(address, time)).clone()
    }

    /// Waits for a running process's name until a second after `time`.
    fn await_name(&self, address: u64, time: Timestamp) -> Answer {
        let deadline = Timestamp(time.0.saturating_add(PATIENCE_NS));
        let mut wanted = time;
        loop {
            let is_old = self.state.borrow().looked.is_none_or(|looked| looked < wanted);
            match &self.environment.mode {
                Mode::Record => return None,
                _ if is_old => self.look(time),
                _ => {}
            }
            let (found, is_sure) = self.state.borrow_mut().find(address, time);
            let found = found.or_else(|| {
                let (parent, forked) = self.parent.as_ref()?;
                parent.find_known(address, *forked)
            });
            let Mode::Live { before_waiting, holds_up_target } = &self.environment.mode else {
                return found;
            };
            if (found.is_some() && is_sure)
                || !self.state.borrow_mut().goes_on_waiting(deadline, *holds_up_target)
            {
                return found;
            }
            // Checked before the next look, which then sees all that it ever wrote.
            let has_ended = procfs::threads(self.pid).is_empty();
            self.state.borrow_mut().has_ended = has_ended;
            if !has_ended && self.environment.clock.now() < deadline {
                before_waiting();
                std::thread::sleep(RETRY);
            }
            wanted = Timestamp(u64::MAX);
        }
    }

    fn find_known(&self, address: u64, time: Timestamp) -> Answer {
        if self.state.borrow().looked.is_none_or(|looked| looked < time) {
            self.look(time);
        }
        self.state.borrow_mut().find(address, time).0
    }
}

impl State {
    fn writes_names(&self) -> bool {
        self.map.has_been_seen() || !self.dumps.is_empty()
    }

    /// Most JITs write no names, and one wait shows that. Nor must the target be held up again and again.
    fn goes_on_waiting(&mut self, deadline: Timestamp, holds_up_target: bool) -> bool {
        let is_over = self.looked.unwrap_or_default() >= deadline;
        self.has_waited_in_vain |= is_over;
        !is_over
            && !self.has_ended
            && (!self.has_waited_in_vain || (self.writes_names() && !holds_up_target))
    }

    /// Also says whether the files have been written up to `time`, as far as can be told.
    fn find(&mut self, address: u64, time: Timestamp) -> (Answer, bool) {
        let dumps = self.dumps.iter().enumerate().map(|(at, _)| NameFile::Dump(at));
        let sources = || dumps.clone().chain([NameFile::Timed, NameFile::Untimed]);
        let is_exact = |source| matches!(source, NameFile::Dump(at) if self.dumps[at].0.timing == Timing::Shared);
        let named =
            |source| Some((source, self.table(source).near_time(address, time, is_exact(source))?));
        let Some((source, index)) = sources().find_map(named) else {
            return (None, false);
        };
        let found =
            if is_exact(source) { vec![index] } else { self.table(source).rivals(address, index) };
        let is_sure = match source {
            NameFile::Dump(at) => !self.dumps[at].0.is_behind || self.dumps[at].0.reaches >= time,
            _ => !self.map.is_behind,
        };
        let offset = FileOffset(address - self.table(source).get(found[0]).start);
        let key = (source, found);
        if !self.modules.contains_key(&key) {
            self.modules.insert(key.clone(), Rc::new(self.module(source, &key.1)));
        }
        (Some((self.modules[&key].clone(), offset)), is_sure)
    }

    fn table(&self, source: NameFile) -> &Table {
        match source {
            NameFile::Dump(at) => &self.dumps[at].0.table,
            NameFile::Timed => &self.timed,
            NameFile::Untimed => &self.untimed,
        }
    }

    fn module(&self, source: NameFile, found: &[usize]) -> Module {
        let table = self.table(source);
        let names: Vec<_> = found.iter().map(|&index| &*table.get(index).name).collect();
        let (path, details) = match (source, found) {
            (NameFile::Dump(at), &[only]) => {
                (&self.dumps[at].0.path, self.dumps[at].0.details(only))
            }
            (NameFile::Dump(at), _) => (&self.dumps[at].0.path, Details::default()),
            _ => (&self.map.path, Details::default()),
        };
        Module::jitted(path, names.join(&b" or "[..]), table.get(found[0]).size, details)
    }
}
