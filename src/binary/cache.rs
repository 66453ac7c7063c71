//! The build-id cache, in perf's layout: `PATH/BUILDID/{elf,probes}`, linked from `.build-id/`.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::{Binary, Elf};
use crate::model::hex;
use crate::os::{Folder, RootedPath};

const LINKS: &str = ".build-id";
/// All that perf or rtrace puts in a build's folder.
const CONTENTS: [&str; 5] = ["elf", "probes", "debug", "kallsyms", "vdso"];
const DEEPEST_PATH: usize = 256;

static CHOSEN: OnceLock<PathBuf> = OnceLock::new();

pub struct Cache {
    root: PathBuf,
}

/// One build of one file.
pub struct Build {
    pub id: String,
    /// Where the file was when it was added.
    pub path: PathBuf,
    pub added: SystemTime,
    pub size: u64,
    folder: PathBuf,
}

impl Build {
    /// Its path, or a name such as `[vdso]` for code that has no file.
    pub fn name(&self) -> &Path {
        let rest = self.path.strip_prefix("/").unwrap_or(&self.path);
        let is_bracketed = |name: &str| name.starts_with('[') && name.ends_with(']');
        if rest.to_str().is_some_and(is_bracketed) { rest } else { &self.path }
    }

    /// The first line of each entry, such as `sdt_libc:setjmp=setjmp`.
    pub fn probes(&self) -> Vec<String> {
        let text = RootedPath::ours(self.folder.join("probes"))
            .open()
            .and_then(std::io::read_to_string)
            .unwrap_or_default();
        text.lines().filter_map(|line| line.strip_prefix(['%', '#'])).map(String::from).collect()
    }
}

impl Cache {
    /// Overrides the usual place, for the rest of this run.
    pub fn choose(root: &Path) {
        CHOSEN.get_or_init(|| root.into());
    }

    pub fn locate() -> Result<Self> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = CHOSEN
            .get()
            .cloned()
            .or_else(|| variable("PERF_BUILDID_DIR"))
            .or_else(|| Some(variable("HOME")?.join(".debug")));
        Ok(Self { root: root.context("HOME is not set; name the cache with --buildid-dir")? })
    }

    /// Makes other rtraces wait until the result is dropped. Readers need no lock, since each file
    /// appears whole or not at all.
    pub fn lock(&self) -> Result<File> {
        let locked = fs::create_dir_all(&self.root)
            .and_then(|()| File::open(&self.root))
            .and_then(|folder| folder.lock().map(|()| folder));
        locked.with_context(|| format!("cannot use the cache {}", self.root.display()))
    }

    /// By path, and the oldest of each first. No link is followed, so each is inside the cache.
    pub fn builds(&self) -> Vec<Build> {
        let (mut builds, mut pending) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(inside) =
            pending.pop().filter(|inside| inside.components().count() < DEEPEST_PATH)
        {
            let folder = self.root.join(&inside);
            let id = inside.file_name().and_then(|name| name.to_str()).filter(|name| {
                name.len() >= 4 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
            });
            let files: Vec<_> = CONTENTS
                .iter()
                .filter_map(|name| folder.join(name).symlink_metadata().ok())
                .filter(|found| found.is_file())
                .collect();
            if let (Some(id), Some(path), false) = (id, inside.parent(), files.is_empty()) {
                let added = folder
                    .metadata()
                    .and_then(|found| found.modified())
                    .unwrap_or(SystemTime::UNIX_EPOCH);
                let size = files.iter().map(fs::Metadata::len).sum();
                builds.push(Build {
                    id: id.into(),
                    path: Path::new("/").join(path),
                    added,
                    size,
                    folder,
                });
                continue;
            }
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let folders = entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| inside.join(entry.file_name()));
            pending.extend(folders.filter(|inside| inside != LINKS));
        }
        tiny_sort::stable::sort_by(&mut builds, |a, b| (&a.path, a.added).cmp(&(&b.path, b.added)));
        builds
    }

    /// One of the files of a build, such as `elf`. The caller checks what it holds.
    pub fn open(&self, id: &[u8], name: &str) -> Option<File> {
        let (first, rest) = id.split_at_checked(1)?;
        let folder = self.root.join(LINKS).join(hex(first)).join(hex(rest));
        RootedPath::ours(folder.join(name)).open().ok()
    }

    /// `elf` was opened by its real path. Returns its build-id.
    pub fn add(&self, elf: &Elf, probes: &str) -> Result<String> {
        let id = elf.build_id().with_context(|| {
            format!("{} has no build-id; link it with -Wl,--build-id", elf.path.display())
        })?;
        self.store(&elf.path, id, &[("elf", elf.data()), ("probes", probes.as_bytes())])?;
        Ok(hex(id))
    }

    /// Keeps what a recording needs of a binary, unless that is there already.
    pub fn keep(&self, binary: &Binary) -> Result<()> {
        let elf = &binary.elf;
        let own = (if elf.path.is_absolute() { "elf" } else { "vdso" }, &**elf.data());
        let debug = binary.separate().map(|debug| ("debug", &**debug.data()));
        let files: Vec<_> = [own].into_iter().chain(debug).collect();
        // A recording's offsets are those of the archive, so a copy of one member would mislead.
        match elf.build_id() {
            Some(id) if elf.start == 0 => self.keep_files(&elf.path, id, &files),
            _ => Ok(()),
        }
    }

    pub fn keep_files(&self, path: &Path, id: &[u8], files: &[(&str, &[u8])]) -> Result<()> {
        // Recordings name a build by no more than this.
        let id = &id[..id.len().min(20)];
        if files.iter().all(|(name, _)| self.open(id, name).is_some()) {
            return Ok(());
        }
        let _lock = self.lock()?;
        self.store(path, id, files)
    }

    fn store(&self, path: &Path, id: &[u8], files: &[(&str, &[u8])]) -> Result<()> {
        let id = hex(id);
        let parts = path.components().filter(|part| matches!(part, Component::Normal(_)));
        let inside = parts.collect::<PathBuf>().join(&id);
        let folder = self.make_folder(&inside)?;
        // Whoever could not read the file may not read the copy.
        let original = path.metadata().map_or(0, |found| found.permissions().mode());
        // A copy, since a hard link would change along with a file that is rewritten in place.
        for (name, bytes) in files {
            let mut file = tempfile::NamedTempFile::new_in(folder.path())?;
            file.write_all(bytes)?;
            let mode = original & if *name == "elf" { 0o155 } else { 0o044 } | 0o600;
            file.as_file().set_permissions(Permissions::from_mode(mode))?;
            file.persist(folder.path().join(name))?;
        }
        self.link(&id, &inside)
    }

    fn link(&self, id: &str, inside: &Path) -> Result<()> {
        let folder = self.make_folder(&Path::new(LINKS).join(&id[..2]))?;
        let link = tempfile::Builder::new()
            .make_in(folder.path(), |path| symlink(Path::new("../..").join(inside), path))?;
        link.persist(folder.path().join(&id[2..])).map_err(|failure| failure.error)?;
        Ok(())
    }

    /// Refuses to pass through a link, which could lead out of the cache.
    fn make_folder(&self, inside: &Path) -> Result<Folder> {
        let made = Folder::make(&self.root).and_then(|root| root.make_inside(inside));
        made.with_context(|| format!("cannot make the folder {}", self.root.join(inside).display()))
    }

    /// `remaining` are the builds that stay, of which one may have the same id under another path.
    pub fn remove(&self, build: &Build, remaining: &[Build]) -> Result<()> {
        let links = Path::new(LINKS).join(&build.id[..2]);
        let own = self.make_folder(build.folder.strip_prefix(&self.root)?)?;
        match remaining.iter().find(|other| other.id == build.id) {
            Some(other) => self.link(&build.id, other.folder.strip_prefix(&self.root)?)?,
            None => drop(fs::remove_file(self.make_folder(&links)?.path().join(&build.id[2..]))),
        }
        for name in CONTENTS.iter().filter(|name| own.path().join(name).symlink_metadata().is_ok())
        {
            fs::remove_file(own.path().join(name))
                .with_context(|| format!("cannot remove {}", build.folder.join(name).display()))?;
        }
        // Only a folder that is empty goes.
        for start in [&build.folder, &self.root.join(links)] {
            start
                .ancestors()
                .take_while(|folder| *folder != self.root)
                .take_while(|folder| fs::remove_dir(folder).is_ok())
                .for_each(drop);
        }
        Ok(())
    }
}
