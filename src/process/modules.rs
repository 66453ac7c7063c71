//! Opening the files that processes map: once each, and only if it is the file that was mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use crate::binary::{Binary, Cache, Elf};
use crate::model::{FileIdentity, Mapping, Tid, Timestamp};
use crate::os::{Roots, procfs};
use crate::symbols::{Environment, Mode, Module};

const VDSO: &str = "[vdso]";
const LARGEST_VDSO: u64 = 1 << 20;

/// A file without a build-id can be rewritten in place, so its time of change is part of the key.
type Key = (PathBuf, FileIdentity, Option<SystemTime>);

pub struct Modules {
    environment: Rc<Environment>,
    known: FxHashMap<Key, Rc<Module>>,
    anonymous: Rc<Module>,
    roots: Roots,
}

impl Modules {
    pub fn new(environment: &Rc<Environment>) -> Self {
        let anonymous = Rc::new(Module::new(None, None));
        Self {
            environment: environment.clone(),
            known: FxHashMap::default(),
            anonymous,
            roots: Roots::default(),
        }
    }

    /// Opens the file at once, since a short-lived program may be deleted right after it ran.
    pub fn open(&mut self, mapping: &Mapping<'_>, tid: Tid, time: Timestamp) -> Rc<Module> {
        let path = mapping.file();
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
        let key = (path.to_owned(), identity, changed);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let binary = match path == VDSO {
            true => self.vdso(mapping, tid, is_compat),
            false => self.find(mapping, tid, self.environment.latest_wall_time(time)),
        };
        let binary = binary.or_else(|| self.cached(mapping));
        // A file that was not found is looked for again, through the next process that maps it.
        let is_final = binary.is_some() || self.environment.is_replay();
        let mut module = Module::new(Some(path), binary);
        module.is_terse = matches!(self.environment.mode, Mode::Record);
        let module = Rc::new(module);
        if is_final {
            self.known.insert(key, module.clone());
        }
        module
    }

    /// The files that had frames but were not found.
    pub fn missed(&self) -> impl Iterator<Item = &Path> {
        self.known.iter().filter(|(_, module)| module.was_missed()).map(|((path, ..), _)| &**path)
    }

    /// Every 64-bit process has the vDSO that we have. The 32-bit one must come from a target.
    fn vdso(&self, mapping: &Mapping<'_>, tid: Tid, is_compat: bool) -> Option<Binary> {
        let id = mapping.identity.build_id();
        if let Mode::Replay { same_kernel, .. } = self.environment.mode
            && (is_compat || !(same_kernel || id.is_some()))
        {
            return None;
        }
        // SAFETY: getauxval only reads the auxiliary vector.
        let ours = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
        let (process, start) =
            if is_compat { (tid.to_string(), mapping.start.0) } else { ("self".into(), ours) };
        let mut image = vec![0; mapping.size.min(LARGEST_VDSO) as usize];
        File::open(format!("/proc/{process}/mem")).ok()?.read_exact_at(&mut image, start).ok()?;
        let elf = Elf::parse(image.leak(), Path::new(VDSO)).ok()?;
        (id.is_none() || elf.build_id == id).then(|| Binary::new(elf, Path::new("/")))
    }

    fn cached(&self, mapping: &Mapping<'_>) -> Option<Binary> {
        let (id, path) = (mapping.identity.build_id()?, mapping.file());
        let file = Cache::locate().ok()?.open(id, if path == VDSO { "vdso" } else { "elf" })?;
        let elf =
            Elf::from_file(&file, path).ok().filter(|elf| mapping.identity.is_of(elf.build_id));
        Some(Binary::new(elf?, Path::new("/")))
    }

    /// Tries the path as the process sees it, as we see it, as other containers do, and then the
    /// mapping itself.
    fn find(&mut self, mapping: &Mapping<'_>, tid: Tid, mapped_at: SystemTime) -> Option<Binary> {
        let (inside, ours) = (mapping.file().strip_prefix("/").ok()?, Path::new("/"));
        let by_path = |root: &Path| {
            Some(Binary::new(Elf::open_mapped(&root.join(inside), mapping, Some(mapped_at))?, root))
        };
        // A recorded thread's id now belongs to another, if to any.
        if self.environment.is_replay() {
            return by_path(ours);
        }
        let theirs = self.roots.of(tid);
        // One that has ended may have been in the container of an earlier one.
        let others = self.roots.all().filter(|_| theirs.is_none());
        theirs.iter().map(PathBuf::as_path).chain([ours]).chain(others).find_map(by_path).or_else(
            || {
                let elf = Elf::open_mapped(&procfs::mapped_file(tid, mapping), mapping, None)?;
                Some(Binary::new(elf, theirs.as_deref().unwrap_or(ours)))
            },
        )
    }
}
