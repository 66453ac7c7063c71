//! What the threads of one process share. Each part is read once, however many threads ask.

use std::cell::{OnceCell, RefCell};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use crate::binary::{self, Binary, Elf};
use crate::interpreter::{self, LockWait, Memory};
use crate::model::{Abi, FileAddress, Mapping, Pid, Tid, little_endian};
use crate::os::procfs;

pub struct Process {
    pub pid: Pid,
    /// A live thread, through which /proc shows it.
    tid: Tid,
    pub abi: Abi,
    memory: Option<File>,
    /// By the ids that the program knows them by.
    threads: OnceCell<FxHashMap<u32, Tid>>,
    children: OnceCell<Vec<Pid>>,
    /// By address.
    areas: OnceCell<Vec<Area>>,
    /// Each file with what the process adds to its addresses, by where its code starts.
    files: RefCell<FxHashMap<u64, Option<(Binary, u64)>>>,
}

/// A mapping of a file, or a shared one.
pub struct Area {
    place: Mapping<'static>,
    path: Vec<u8>,
    is_code: bool,
    is_writable: bool,
    is_private: bool,
}

impl Area {
    fn mapping(&self) -> Mapping<'_> {
        Mapping { path: &self.path, ..self.place }
    }
}

impl Process {
    pub fn new(pid: Pid, tid: Tid) -> Self {
        Self {
            pid,
            tid,
            abi: procfs::abi(tid),
            memory: File::open(format!("/proc/{tid}/mem")).ok(),
            threads: OnceCell::new(),
            children: OnceCell::new(),
            areas: OnceCell::new(),
            files: RefCell::default(),
        }
    }

    pub fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.memory.as_ref()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub fn ints<const COUNT: usize>(&self, address: u64) -> Option<[u32; COUNT]> {
        let bytes = self.bytes(address, 4 * COUNT)?;
        Some(std::array::from_fn(|index| little_endian(&bytes[4 * index..][..4]) as u32))
    }

    pub fn pointer(&self, address: u64) -> Option<u64> {
        self.bytes(address, self.abi.word_size()).map(|bytes| little_endian(&bytes))
    }

    fn threads(&self) -> &FxHashMap<u32, Tid> {
        self.threads.get_or_init(|| {
            let is_nested = procfs::inner_id(self.tid) != Some(self.tid.0);
            let id = |tid: Tid| if is_nested { procfs::inner_id(tid) } else { Some(tid.0) };
            procfs::threads(self.pid).into_iter().filter_map(|tid| Some((id(tid)?, tid))).collect()
        })
    }

    pub fn thread_count(&self) -> u32 {
        self.threads().len() as u32
    }

    /// Its own thread that it knows by this id.
    pub fn thread(&self, id: u32) -> Option<Tid> {
        self.threads().get(&id).copied()
    }

    /// The same in any process of its pid namespace.
    pub fn neighbour(&self, id: u32) -> Option<(Pid, Tid)> {
        let namespace = |tid: Tid| fs::read_link(format!("/proc/{tid}/ns/pid")).ok();
        let own = namespace(self.tid)?;
        if Some(&own) == namespace(Tid(std::process::id())).as_ref() {
            return Some((procfs::process_of(Tid(id))?, Tid(id)));
        }
        let near =
            procfs::processes().filter(|it| namespace(it.main_thread()).as_ref() == Some(&own));
        let mut threads =
            near.flat_map(|pid| procfs::threads(pid).into_iter().map(move |tid| (pid, tid)));
        threads.find(|(_, tid)| procfs::inner_id(*tid) == Some(id))
    }

    pub fn children(&self) -> &[Pid] {
        self.children.get_or_init(|| procfs::children(self.pid))
    }

    /// The areas that start no later than `address`, the nearest first.
    fn areas_down_from(&self, address: u64) -> impl Iterator<Item = &Area> {
        let areas = self.areas.get_or_init(|| {
            let mut areas = Vec::new();
            procfs::regions(self.tid, |region| {
                if region.mapping.has_file() || !region.is_private {
                    areas.push(Area {
                        path: region.mapping.path.into(),
                        place: Mapping { path: &[], ..region.mapping },
                        is_code: region.is_executable,
                        is_writable: region.is_writable,
                        is_private: region.is_private,
                    });
                }
            });
            areas
        });
        areas[..areas.partition_point(|area| area.place.start.0 <= address)].iter().rev()
    }

    pub fn is_shared(&self, address: u64) -> bool {
        let nearest = self.areas_down_from(address).next();
        nearest.is_some_and(|it| !it.is_private && address - it.place.start.0 < it.place.size)
    }

    /// The start and the size of the initialised variables that a zeroed one at `address` follows.
    pub fn data_before(&self, address: u64) -> Option<(u64, u64)> {
        let area = self.areas_down_from(address).next().filter(|area| area.is_writable)?;
        Some((area.place.start.0, area.place.size))
    }

    /// A global variable's name, and how far into it the address is.
    pub fn variable_at(&self, address: u64) -> Option<(Vec<u8>, u64)> {
        // Zeroed variables follow their file in a mapping that has no name, so the file is the last
        // one with code before the address.
        let code = self.areas_down_from(address).find(|area| area.is_code)?.mapping();
        let mut files = self.files.borrow_mut();
        let (file, shift) =
            files.entry(code.start.0).or_insert_with(|| self.open(&code)).as_ref()?;
        let (name, offset) = file.variable_at(FileAddress(address.wrapping_sub(*shift)))?;
        Some((binary::demangle(name).into_owned(), offset))
    }

    /// Those that its language's runtime knows of.
    pub fn lock_waits(&self) -> Option<Vec<LockWait>> {
        let mut areas = self.areas_down_from(u64::MAX);
        let code = areas.find(|area| area.is_code && interpreter::may_have_walker(&area.path))?;
        let (binary, shift) = self.open(&code.mapping())?;
        let memory = Memory::new(Box::new(self.memory.as_ref()?.try_clone().ok()?));
        let walker =
            interpreter::recognise(&binary)?.instance(shift).walker(&binary, &memory).ok()??;
        Some(walker.lock_waits(&memory))
    }

    fn open(&self, code: &Mapping<'_>) -> Option<(Binary, u64)> {
        let path = Elf::mapped_name(code, Some(self.tid));
        let mapped = Elf::open_rooted(&procfs::mapped_file(self.tid, code)).ok();
        let listed = || Elf::open_mapped(&procfs::listed_file(self.tid, path), code, None);
        let elf = mapped.or_else(listed)?;
        let shift = elf.shift_of(code)?;
        Some((Binary::new(elf, &procfs::root(self.tid)), shift))
    }
}
