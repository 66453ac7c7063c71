//! Opening the files that processes map: once each, and only if it is the file that was mapped.
//!
//! Address spaces own the modules, so one is dropped with the last process that maps it, unless it
//! is among the most recently mapped.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use crate::binary::{Binary, Cache, Elf};
use crate::model::{FileIdentity, FileOffset, Mapping, Tid, Timestamp};
use crate::os::{Root, Roots, unlinked};
use crate::symbols::{Environment, Mode, Module};

const VDSO: &str = "[vdso]";
const LARGEST_VDSO: u64 = 1 << 20;
/// This many stay open with no process, so that a loop of short ones does not load libc each time.
pub(super) const RECENTLY_MAPPED: usize = 64;

/// A file without a build-id can be rewritten in place, so its time of change is part of the key.
/// An archive can hold several, so for those the mapping's offset is too.
type Key = (PathBuf, FileIdentity, Option<SystemTime>, Option<FileOffset>);

pub struct Modules {
    environment: Rc<Environment>,
    opened: FxHashMap<Key, Weak<Module>>,
    /// The latest first.
    recent: VecDeque<Rc<Module>>,
    /// The files of a recording that were not found, and so never will be.
    absent: FxHashMap<Key, Rc<Module>>,
    anonymous: Rc<Module>,
    roots: Roots,
}

impl Modules {
    pub fn new(environment: &Rc<Environment>) -> Self {
        let anonymous = Rc::new(Module::new(None, None));
        Self {
            environment: environment.clone(),
            opened: FxHashMap::default(),
            recent: VecDeque::new(),
            absent: FxHashMap::default(),
            anonymous,
            roots: Roots::default(),
        }
    }

    /// Opens the file at once, since a short-lived program may be deleted right after it ran.
    pub fn open(&mut self, mapping: &Mapping<'_>, tid: Tid, time: Timestamp) -> Rc<Module> {
        let is_live = !self.environment.is_replay();
        let path = Elf::mapped_name(mapping, is_live.then_some(tid));
        let changed = match mapping.identity {
            _ if path == VDSO => None,
            _ if !mapping.has_file() => return self.anonymous.clone(),
            FileIdentity::BuildId { .. } => None,
            _ => path.metadata().and_then(|found| found.modified()).ok(),
        };
        // There is one vDSO for each ABI.
        let is_compat = mapping.start.0 <= u64::from(u32::MAX);
        let identity = match mapping.identity.build_id() {
            None if path == VDSO => FileIdentity::Inode { number: is_compat.into(), generation: 0 },
            _ => mapping.identity,
        };
        let mut key = (path.to_owned(), identity, changed, None);
        let member_key = (path.to_owned(), identity, changed, Some(mapping.offset));
        let is_mapped =
            |module: &Rc<Module>| module.binary().is_some_and(|it| it.elf.holds(mapping));
        let known = |key| self.opened.get(key)?.upgrade().filter(is_mapped);
        if let Some(module) = known(&key).or_else(|| known(&member_key)) {
            self.note_use(&module);
            return module;
        }
        if let Some(module) = self.absent.get(&key) {
            return module.clone();
        }
        let binary = if path == VDSO {
            self.vdso(mapping, tid, is_compat)
        } else {
            self.find(mapping, path, tid, self.environment.latest_wall_time(time))
        };
        let mut module = Module::new(Some(path), binary.or_else(|| self.cached(mapping, path)));
        module.is_terse = matches!(self.environment.mode, Mode::Record);
        let module = Rc::new(module);
        // In a live trace, a file that was not found is looked for again through the next process.
        if let Some(binary) = module.binary() {
            key.3 = if binary.elf.start == 0 { None } else { member_key.3 };
            self.remember(key, &module);
        } else if self.environment.is_replay() {
            self.absent.insert(key, module.clone());
        }
        module
    }

    fn remember(&mut self, key: Key, module: &Rc<Module>) {
        // The keys of dropped modules make way before the table grows.
        if self.opened.len() == self.opened.capacity() {
            self.opened.retain(|_, module| module.strong_count() > 0);
            self.opened.reserve(self.opened.len());
        }
        self.opened.insert(key, Rc::downgrade(module));
        self.note_use(module);
    }

    fn note_use(&mut self, module: &Rc<Module>) {
        if let Some(at) = self.recent.iter().position(|other| Rc::ptr_eq(other, module)) {
            self.recent.remove(at);
        }
        self.recent.push_front(module.clone());
        self.recent.truncate(RECENTLY_MAPPED);
    }

    /// The files that had frames but were not found.
    pub fn missed(&self) -> impl Iterator<Item = &Path> {
        self.absent.iter().filter(|(_, module)| module.was_missed()).map(|((path, ..), _)| &**path)
    }

    /// Every 64-bit process has the vDSO that we have. The 32-bit one must come from a target.
    fn vdso(&self, mapping: &Mapping<'_>, tid: Tid, is_compat: bool) -> Option<Binary> {
        let id = mapping.identity.build_id();
        if let Mode::Replay { same_kernel, .. } = self.environment.mode
            && (is_compat || !(same_kernel == Some(true) || id.is_some()))
        {
            return None;
        }
        // SAFETY: getauxval only reads the auxiliary vector.
        let ours = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
        let (process, start) =
            if is_compat { (tid.to_string(), mapping.start.0) } else { ("self".into(), ours) };
        let mut image = vec![0; mapping.size.min(LARGEST_VDSO) as usize];
        File::open(format!("/proc/{process}/mem")).ok()?.read_exact_at(&mut image, start).ok()?;
        let elf = Elf::parse(image.into(), Path::new(VDSO)).ok()?;
        (id.is_none() || elf.build_id() == id).then(|| Binary::new(elf, &Root::Ours))
    }

    fn cached(&self, mapping: &Mapping<'_>, path: &Path) -> Option<Binary> {
        let id = mapping.identity.build_id()?;
        let file = Cache::locate().ok()?.open(id, if path == VDSO { "vdso" } else { "elf" })?;
        let elf =
            Elf::from_file(&file, path).ok().filter(|elf| mapping.identity.is_of(elf.build_id()));
        Some(Binary::new(elf?, &Root::Ours))
    }

    /// Tries the path as the process sees it, as we see it, as other containers do, and then the
    /// ways to a file that has no path.
    fn find(
        &mut self,
        mapping: &Mapping<'_>,
        path: &Path,
        tid: Tid,
        mapped_at: SystemTime,
    ) -> Option<Binary> {
        let ours = &Root::Ours;
        let by_path = |root: &Root| {
            let mut elf = Elf::open_mapped(&root.join(path), mapping, Some(mapped_at))?;
            elf.path = path.into();
            Some(Binary::new(elf, root))
        };
        // A recorded thread's id now belongs to another, if to any.
        if self.environment.is_replay() {
            return by_path(ours);
        }
        let theirs = self.roots.of(tid);
        // One that has ended may have been in the container of an earlier one.
        let others = theirs.is_none().then(|| self.roots.all()).into_iter().flatten();
        theirs.iter().chain([ours]).chain(others).find_map(by_path).or_else(|| {
            let mut routes = unlinked::routes(tid, mapping).chain(unlinked::kept());
            let elf = routes.find_map(|place| Elf::open_mapped(&place, mapping, None))?;
            Some(Binary::new(elf, theirs.as_ref().unwrap_or(ours)))
        })
    }
}
