//! The table over hand-built records. Where /proc is read, the process is the test's own.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::SystemTime;

use super::Mappings;
use super::mappings::RECENTLY_GONE;
use super::modules::RECENTLY_MAPPED;
use crate::binary::sample::{CODE, CODE_SIZE, elf_file};
use crate::model::{
    Body, Clock, Comm, FileIdentity, FileOffset, Mapping, Pid, ProcessAddress, Record, Tid,
    Timestamp,
};
use crate::symbols::{Environment, Mode, Module, ModuleMap};

/// No kernel hands out ids this high.
const PARENT: u32 = 5_000_000;
const CHILD: u32 = PARENT + 1;

struct Table {
    processes: Mappings,
    clock: Clock,
}

fn record(id: u32, time: Timestamp, body: Body<'_>) -> Record<'_> {
    Record { time, cpu: 0, pid: Pid(id), tid: Tid(id), body }
}

impl Table {
    fn new(mode: Mode) -> Self {
        let clock = Clock::new(libc::CLOCK_MONOTONIC, true);
        Self { processes: Mappings::new(&Rc::new(Environment::new(mode, clock))), clock }
    }

    fn live() -> Self {
        Self::new(Mode::Live { before_waiting: Box::new(|| ()), holds_up_target: false })
    }

    fn push(&mut self, id: u32, body: Body<'_>) {
        self.processes.update(&record(id, self.clock.now(), body));
    }

    fn map(&mut self, id: u32, path: impl AsRef<Path>, start: u64, size: u64) {
        let (start, offset) = (ProcessAddress(start), FileOffset(CODE));
        let (path, identity) = (path.as_ref().as_os_str().as_bytes(), FileIdentity::Unknown);
        self.push(id, Body::Mapping(Mapping { start, size, offset, path, identity }));
    }

    fn fork(&mut self, parent: u32, child: u32) {
        self.push(child, Body::Forked { parent_pid: Pid(parent), parent_tid: Tid(parent) });
    }

    fn exec(&mut self, id: u32, name: &str) {
        self.push(id, Body::Renamed { comm: Comm::new(name.as_bytes()), by_exec: true });
    }

    /// Returns the time at which the gap ended.
    fn lose_records(&mut self) -> Timestamp {
        let time = self.clock.now();
        self.processes.note_loss(time);
        time
    }

    /// Ends enough other threads for those that have ended to be forgotten.
    fn let_time_pass(&mut self) {
        for id in (2 * PARENT..).take(RECENTLY_GONE) {
            self.push(id, Body::Gone);
        }
    }

    fn module(&self, id: u32, address: u64) -> Weak<Module> {
        Rc::downgrade(self.processes.space(Pid(id)).module_at(address).unwrap())
    }

    /// The file and the offset that an event at `time` would get for an address.
    fn file_then(&mut self, id: u32, address: u64, time: Timestamp) -> Option<(String, u64)> {
        let event = record(id, time, Body::LostEvents(0));
        self.processes.recover(&event);
        let (module, offset) = self.processes.view(event.pid, time).find(address)?;
        let path = module.binary().map(|binary| binary.elf.path.as_os_str().as_bytes().into());
        let path = path.or_else(|| module.function(offset).module.clone())?;
        Some((String::from_utf8_lossy(&path).into(), offset.0))
    }

    fn file(&mut self, id: u32, address: u64) -> Option<String> {
        self.file_then(id, address, self.clock.now()).map(|(path, _)| path)
    }
}

#[test]
fn a_mapping_replaces_just_what_it_overlaps() {
    let mut table = Table::live();
    table.map(PARENT, "/wide", 0x1000, 0x6000);
    table.map(PARENT, "/inside", 0x2000, 0x1000);
    table.map(PARENT, "/covered", 0x5000, 0x800);
    table.map(PARENT, "/across", 0x4000, 0x2000);
    table.map(PARENT, "/empty", 0x1800, 0);
    for (address, expected) in [
        (0xfff, None),
        (0x1fff, Some(("/wide", 0xfff))),
        (0x2000, Some(("/inside", 0))),
        (0x3000, Some(("/wide", 0x2000))),
        (0x5400, Some(("/across", 0x1400))),
        (0x6fff, Some(("/wide", 0x5fff))),
        (0x7000, None),
    ] {
        let expected = expected.map(|(path, offset)| (path.to_owned(), CODE + offset));
        assert_eq!(table.file_then(PARENT, address, table.clock.now()), expected);
    }
}

#[test]
fn a_child_starts_with_its_parents_mappings_and_name_and_then_goes_its_own_way() {
    let mut table = Table::live();
    table.exec(PARENT, "sh");
    table.map(PARENT, "/both", 0x1000, 0x1000);
    table.fork(PARENT, CHILD);
    table.map(PARENT, "/parents", 0x2000, 0x1000);
    table.map(CHILD, "/childs", 0x3000, 0x1000);
    let mut files = |id| [0x1000, 0x2000, 0x3000].map(|at| table.file(id, at).unwrap_or_default());
    assert_eq!(files(PARENT), ["/both", "/parents", ""]);
    assert_eq!(files(CHILD), ["/both", "", "/childs"]);
    assert_eq!(table.processes.comm(Tid(CHILD)).as_bytes(), b"sh");

    table.exec(CHILD, "ls");
    assert_eq!(table.processes.comm(Tid(CHILD)).as_bytes(), b"ls");
    assert_eq!([CHILD, PARENT].map(|id| table.file(id, 0x1000)), [None, Some("/both".into())]);
}

#[test]
fn mappings_last_until_some_time_after_the_last_thread_has_ended() {
    let mut table = Table::live();
    let of_thread = |body| Record { tid: Tid(CHILD), ..record(PARENT, Timestamp(1), body) };
    table.map(PARENT, "/program", 0x1000, 0x1000);
    let (parent_pid, parent_tid) = (Pid(PARENT), Tid(PARENT));
    table.processes.update(&of_thread(Body::Forked { parent_pid, parent_tid }));
    table.push(PARENT, Body::Gone);
    table.let_time_pass();
    table.processes.update(&of_thread(Body::Gone));
    assert!(table.file(PARENT, 0x1000).is_some());
    table.let_time_pass();
    assert_eq!(table.file(PARENT, 0x1000), None);
}

#[test]
fn a_reused_id_has_nothing_of_its_former_process() {
    let mut table = Table::live();
    table.map(PARENT, "/new", 0x2000, 0x1000);
    table.map(CHILD, "/former", 0x1000, 0x1000);
    table.push(CHILD, Body::Gone);
    table.fork(PARENT, CHILD);
    table.let_time_pass();
    assert_eq!([0x1000, 0x2000].map(|at| table.file(CHILD, at)), [None, Some("/new".into())]);
}

#[test]
fn a_binary_is_shared_and_is_dropped_once_it_is_neither_mapped_nor_recent() {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> =
        (0..3 * RECENTLY_MAPPED).map(|n| folder.path().join(n.to_string())).collect();
    for path in &paths {
        std::fs::write(path, elf_file(&["main"], &[])).unwrap();
    }
    let [lasting, common, programs @ ..] = &paths[..] else { unreachable!() };
    let mut table = Table::live();
    table.map(PARENT, lasting, 0x1000, CODE_SIZE);
    let (mut libraries, mut modules) = (Vec::new(), Vec::new());
    for program in programs {
        table.exec(CHILD, "short");
        table.map(CHILD, program, 0x1000, CODE_SIZE);
        table.map(CHILD, common, 0x2000, CODE_SIZE);
        modules.push(table.module(CHILD, 0x1000));
        libraries.push(table.module(CHILD, 0x2000));
    }
    table.push(CHILD, Body::Gone);
    table.let_time_pass();
    assert!(libraries.iter().all(|library| library.ptr_eq(&libraries[0])));
    let (dropped, recent) = modules.split_at(programs.len() - (RECENTLY_MAPPED - 1));
    assert!(dropped.iter().all(|module| module.upgrade().is_none()));
    assert!(recent.iter().all(|module| module.upgrade().is_some()));
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert_eq!(maps.matches(folder.path().to_str().unwrap()).count(), RECENTLY_MAPPED + 1);

    table.map(CHILD, lasting, 0x1000, CODE_SIZE);
    assert!(table.module(CHILD, 0x1000).ptr_eq(&table.module(PARENT, 0x1000)));
    table.map(CHILD, &programs[0], 0x1000, CODE_SIZE);
    let reopened = table.module(CHILD, 0x1000).upgrade().unwrap();
    assert_eq!(reopened.function(FileOffset(CODE)).symbol.as_deref(), Some(&b"main"[..]));
}

/// Our id, an address in our code, and the file that holds it.
fn ourselves() -> (u32, u64, Option<String>) {
    let file = std::env::current_exe().unwrap().to_str().map(String::from);
    (std::process::id(), ourselves as fn() -> _ as usize as u64, file)
}

#[test]
fn after_a_loss_proc_tells_of_the_events_that_come_after_it_was_read() {
    let ((us, code, file), mut table) = (ourselves(), Table::live());
    table.map(us, "/stale", code, 0x1000);
    let lost_at = table.lose_records();
    assert_eq!(table.file_then(us, code, lost_at), None);
    assert_eq!(table.file(us, code), file);
    let tid = Tid(us);
    assert_eq!(table.processes.comm(tid), crate::os::procfs::comm(tid).unwrap());
}

#[test]
fn a_process_whose_start_was_lost_is_read_at_its_first_event() {
    let ((us, code, file), mut table) = (ourselves(), Table::live());
    table.map(PARENT, "/ended", code, 0x1000);
    table.lose_records();
    assert_eq!([table.file(us, code), table.file(us, code)], [None, file]);
    assert_eq!([table.file(PARENT, code), table.file(PARENT, code)], [None, None]);
}

#[test]
fn a_mapping_or_an_exec_since_the_loss_overrules_proc() {
    let ((us, code, file), mut table) = (ourselves(), Table::live());
    table.map(us, "/stale", code, 0x1000);
    table.lose_records();
    table.map(us, "/later", code, 1);
    assert_eq!([table.file(us, code), table.file(us, code + 1)], [Some("/later".into()), file]);
    table.lose_records();
    table.exec(us, "another");
    assert_eq!([table.file(us, code), table.file(us, code)], [None, None]);
}

#[test]
fn a_child_inherits_what_was_recovered() {
    let ((us, code, file), mut table) = (ourselves(), Table::live());
    table.map(us, "/stale", code, 0x1000);
    table.lose_records();
    table.fork(us, CHILD);
    assert_eq!(table.file(CHILD, code), file);
}

#[test]
fn a_second_loss_voids_only_a_reading_that_is_older_than_it() {
    let ((us, code, file), mut table) = (ourselves(), Table::live());
    table.map(us, "/stale", code, 0x1000);
    let lost_at = table.lose_records();
    let after_reading = table.clock.now();
    table.processes.note_loss(lost_at);
    assert_eq!(table.file_then(us, code, after_reading).map(|(path, _)| path), file);
    table.lose_records();
    let lost_at = table.lose_records();
    assert_eq!(table.file_then(us, code, lost_at), None);
}

#[test]
fn proc_is_not_believed_in_a_replay_or_where_mappings_are_not_followed() {
    let (us, code, _) = ourselves();
    let (ended, kernel) = (SystemTime::now(), None);
    let mut replay = Table::new(Mode::Replay { ended, same_kernel: Some(true), kernel });
    replay.map(us, "/stale", code, 0x1000);
    for mut table in [replay, Table::live()] {
        table.lose_records();
        assert_eq!([table.file(us, code), table.file(us, code)], [None, None]);
    }
}
