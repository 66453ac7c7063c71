//! Opening the files that processes map: once each, and only if it is the file that was mapped.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;

use super::module::Module;
use crate::binary::{Binary, Elf};
use crate::model::{FileIdentity, Mapping, Tid};
use crate::target::procfs;

const VDSO: &[u8] = b"[vdso]";
const LARGEST_VDSO: u64 = 1 << 20;

/// A file without a build-id can be rewritten in place, so its time of change is part of the key.
type Key = (Vec<u8>, FileIdentity, Option<SystemTime>);

#[derive(Default)]
pub struct Modules(FxHashMap<Key, Rc<Module>>);

impl Modules {
    /// Opens the file at once, since a short-lived program may be deleted right after it ran.
    pub fn open(&mut self, mapping: &Mapping<'_>, tid: Tid, mapped_at: SystemTime) -> Rc<Module> {
        let name = mapping.path.strip_suffix(b" (deleted)").unwrap_or(mapping.path);
        if name == VDSO {
            return self.vdso(mapping, tid);
        }
        if !name.starts_with(b"/") || name == b"//anon" {
            return Rc::new(Module::new(None, None));
        }
        let path = Path::new(OsStr::from_bytes(name));
        let changed = match mapping.identity {
            FileIdentity::BuildId { .. } => None,
            FileIdentity::Inode { .. } => path.metadata().and_then(|found| found.modified()).ok(),
        };
        self.cached((name.to_vec(), mapping.identity, changed), || {
            find(mapping, path, tid, mapped_at)
        })
    }

    /// A file that was not found is looked for again, through the next process that maps it.
    fn cached(&mut self, key: Key, open: impl FnOnce() -> Option<Binary>) -> Rc<Module> {
        if let Some(known) = self.0.get(&key) {
            return known.clone();
        }
        let binary = open();
        let found = binary.is_some();
        let module = Rc::new(Module::new(Some(&key.0), binary));
        if found {
            self.0.insert(key, module.clone());
        }
        module
    }

    /// Every 64-bit process has the vDSO that we have. The 32-bit one must come from a target.
    fn vdso(&mut self, mapping: &Mapping<'_>, tid: Tid) -> Rc<Module> {
        let compat = mapping.start.0 <= u64::from(u32::MAX);
        let key =
            (VDSO.to_vec(), FileIdentity::Inode { number: compat.into(), generation: 0 }, None);
        self.cached(key, || {
            // SAFETY: getauxval only reads the auxiliary vector.
            let ours = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
            let (process, start) =
                if compat { (tid.to_string(), mapping.start.0) } else { ("self".into(), ours) };
            let mut image = vec![0; mapping.size.min(LARGEST_VDSO) as usize];
            File::open(format!("/proc/{process}/mem"))
                .ok()?
                .read_exact_at(&mut image, start)
                .ok()?;
            Some(Binary::new(Elf::parse(image.leak(), Path::new("[vdso]")).ok()?, Path::new("/")))
        })
    }
}

/// Tries the path as we see it, as the process sees it, and the mapping itself.
fn find(mapping: &Mapping<'_>, path: &Path, tid: Tid, mapped_at: SystemTime) -> Option<Binary> {
    let (ours, theirs) = (PathBuf::from("/"), PathBuf::from(format!("/proc/{tid}/root")));
    let places = [
        (path.to_owned(), &ours, true),
        (theirs.join(path.strip_prefix("/").ok()?), &theirs, true),
        (procfs::mapped_file(tid, mapping), &ours, false),
    ];
    places.into_iter().find_map(|(place, root, by_path)| {
        let file = Elf::open_file(&place).ok()?;
        let elf = match mapping.identity {
            FileIdentity::BuildId { bytes, size } => Elf::from_file(&file, path)
                .ok()
                .filter(|elf| elf.build_id == bytes.get(..size.into()))?,
            FileIdentity::Inode { number, .. } => {
                let found = file.metadata().ok()?;
                // Archives restore a file's modification time, but nothing restores this one.
                let touched = UNIX_EPOCH
                    + Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec() as u32);
                let unchanged = !by_path || touched <= mapped_at;
                (found.ino() == number && unchanged).then(|| Elf::from_file(&file, path).ok())??
            }
        };
        Some(Binary::new(elf, root))
    })
}
