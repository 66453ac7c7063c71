//! Which file an event means, found where the target's own loader would look (ld.so(8)).

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, bail};

use super::loader_cache;
use crate::arch;
use crate::binary::{Binary, Dynamic, Elf};
use crate::error::suggestion;
use crate::spec::FileRef;

const DEFAULT_FOLDERS: [&str; 5] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib"];
const MOST_LIBRARIES: usize = 4096;

/// A program that a traced process runs or is about to.
pub struct Program {
    pub path: PathBuf,
    /// Each as `NAME=VALUE`.
    pub environment: Vec<OsString>,
    /// What its paths start from.
    pub root: PathBuf,
    /// For a running one, its mapped files.
    pub mapped: Vec<Candidate>,
}

/// A file's name, and a path by which we can open it.
#[derive(Clone)]
pub struct Candidate {
    pub name: PathBuf,
    pub access: PathBuf,
}

pub struct ProbeFile {
    pub binary: Binary,
    /// Probes are defined through this, so that they land in the very file that was read.
    pub handle: Rc<File>,
}

impl ProbeFile {
    pub fn name(&self) -> String {
        self.binary.elf.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// What comes before the colon in the names of its events.
    pub fn group(&self, reference: &FileRef) -> String {
        match reference {
            FileRef::Short(name) => format!("probe_{name}"),
            FileRef::Path(_) => format!("probe_{}", short_name(&self.name())),
        }
    }
}

/// perf's name for a file: as much of its start as could be an identifier.
pub fn short_name(file_name: &str) -> &str {
    file_name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
}

fn goes_by(path: &Path, wanted: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split(".so").next().unwrap_or_default();
    let as_identifier = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    [short_name(&name), stem, &name, &as_identifier].contains(&wanted)
}

pub struct Files<'a> {
    programs: &'a [Program],
    /// By device and inode.
    opened: HashMap<(u64, u64), Rc<ProbeFile>>,
    loaded: Option<Vec<(Candidate, &'a Path)>>,
}

impl<'a> Files<'a> {
    pub fn new(programs: &'a [Program]) -> Self {
        Self { programs, opened: HashMap::new(), loaded: None }
    }

    /// One file or more: several can share a short name.
    pub fn find(&mut self, reference: &FileRef) -> Result<Vec<Rc<ProbeFile>>> {
        match reference {
            FileRef::Path(path) => {
                // A running process's own file, even if it has been replaced or lives in a container.
                let whole = std::path::absolute(path).unwrap_or_else(|_| path.clone());
                let whole = whole.canonicalize().unwrap_or(whole);
                let programs = self.programs.iter();
                let mapped = programs.flat_map(|program| {
                    program.mapped.iter().map(|file| (file.clone(), &*program.root))
                });
                match self.open_all(mapped.filter(|(file, _)| file.name == whole)) {
                    found if found.is_empty() => {
                        Ok(vec![self.open(
                            &Candidate { name: whole, access: path.clone() },
                            Path::new("/"),
                        )?])
                    }
                    found => Ok(found),
                }
            }
            FileRef::Short(name) => self.find_short(name),
        }
    }

    /// The programs and every library that they load at their start.
    pub fn loaded(&mut self) -> Vec<(Candidate, &'a Path)> {
        let of =
            |program: &'a Program| program.loaded().into_iter().map(|file| (file, &*program.root));
        self.loaded.get_or_insert_with(|| self.programs.iter().flat_map(of).collect()).clone()
    }

    fn find_short(&mut self, name: &str) -> Result<Vec<Rc<ProbeFile>>> {
        let everywhere = |list: fn(&Program) -> Vec<Candidate>,
                          programs: &'a [Program]|
         -> Vec<_> {
            programs
                .iter()
                .flat_map(|program| list(program).into_iter().map(|file| (file, &*program.root)))
                .collect()
        };
        let mut seen = Vec::new();
        for tier in [None, Some(Program::loadable as fn(&Program) -> _), Some(Program::runnable)] {
            let candidates = match tier {
                None => self.loaded(),
                Some(list) => everywhere(list, self.programs),
            };
            let found = self
                .open_all(candidates.iter().filter(|(file, _)| goes_by(&file.name, name)).cloned());
            if !found.is_empty() {
                return Ok(found);
            }
            seen.extend(candidates);
        }
        let names = seen.iter().filter_map(|(file, _)| {
            Some(format!("probe_{}", short_name(file.name.file_name()?.to_str()?)))
        });
        let near = suggestion(&format!("probe_{name}"), names);
        bail!(
            "no program or library is called {name}{}",
            if near.is_empty() { "; give its path, as uprobe:PATH:FUNCTION" } else { &near }
        )
    }

    /// Those that can be opened, each once.
    pub fn open_all(
        &mut self,
        candidates: impl Iterator<Item = (Candidate, &'a Path)>,
    ) -> Vec<Rc<ProbeFile>> {
        let mut files: Vec<Rc<ProbeFile>> = Vec::new();
        for (candidate, root) in candidates {
            let file = self.open(&candidate, root).ok();
            files.extend(file.filter(|file| !files.iter().any(|known| Rc::ptr_eq(known, file))));
        }
        files
    }

    fn open(&mut self, candidate: &Candidate, root: &Path) -> Result<Rc<ProbeFile>> {
        let handle = Elf::open_file(&candidate.access)?;
        let identity = handle.metadata().map(|found| (found.dev(), found.ino()))?;
        if let Some(known) = self.opened.get(&identity) {
            return Ok(known.clone());
        }
        let elf = Elf::from_file(
            &handle,
            &candidate
                .access
                .canonicalize()
                .ok()
                .filter(|_| root == "/")
                .unwrap_or_else(|| candidate.name.clone()),
        )?;
        if !arch::ELF_KINDS.contains(&(elf.machine, elf.abi)) {
            bail!("{} is built for another processor", candidate.name.display());
        }
        let file = Rc::new(ProbeFile { binary: Binary::new(elf, root), handle: Rc::new(handle) });
        self.opened.insert(identity, file.clone());
        Ok(file)
    }
}

impl Program {
    pub fn to_start(path: &Path, environment: Vec<OsString>) -> Self {
        Self { path: path.into(), environment, root: "/".into(), mapped: Vec::new() }
    }

    /// Stands for any program that our own environment would run.
    pub fn in_general() -> Self {
        Self::to_start(
            Path::new(""),
            std::env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("="))).collect(),
        )
    }

    fn variable(&self, name: &str) -> &[u8] {
        let value = |entry: &'_ OsString| {
            entry.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=").map(<[u8]>::len)
        };
        let found = self
            .environment
            .iter()
            .find_map(|entry| Some(&entry.as_bytes()[entry.len() - value(entry)?..]));
        found.unwrap_or_default()
    }

    fn candidate(&self, path: &Path) -> Candidate {
        Candidate {
            name: path.into(),
            access: path.strip_prefix("/").map_or(path.into(), |inside| self.root.join(inside)),
        }
    }

    /// The program, or for a script its interpreter.
    fn executable(&self) -> Candidate {
        let mut start = Vec::new();
        let program = self.candidate(&self.path);
        let _ = Elf::open_file(&program.access).map(|file| file.take(256).read_to_end(&mut start));
        let line =
            start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
        let mut words = line
            .unwrap_or_default()
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
            .map(as_path);
        match (words.next(), words.next()) {
            (Some(env), Some(name)) if env.ends_with("env") => {
                let on_path = folders(self.variable("PATH"), Path::new(""))
                    .map(|folder| self.candidate(&folder.join(name)));
                on_path.into_iter().find(|found| found.access.is_file()).unwrap_or(program)
            }
            (Some(interpreter), _) => self.candidate(interpreter),
            (None, _) => program,
        }
    }

    /// Breadth first, as the loader goes.
    fn loaded(&self) -> Vec<Candidate> {
        if !self.mapped.is_empty() {
            return self.mapped.clone();
        }
        let program = self.executable();
        let Ok(main) = Elf::open(&program.access) else { return Vec::new() };
        let cache = loader_cache::read(&self.root);
        // A link such as python3 is also known by the name that it leads to.
        let mut found = vec![
            Candidate {
                name: program.access.canonicalize().unwrap_or_default(),
                ..program.clone()
            },
            program,
        ];
        found.extend(Dynamic::of(&main).interpreter.map(|path| self.candidate(as_path(path))));
        let preloaded = self
            .variable("LD_PRELOAD")
            .split(|byte| b": ".contains(byte))
            .filter(|name| !name.is_empty());
        let mut preloaded: Vec<_> = preloaded.collect();
        let (machine, mut queue, mut asked) = (
            (main.machine, main.abi),
            std::collections::VecDeque::from([(main, Vec::new())]),
            Vec::new(),
        );
        while let Some((elf, inherited_rpath)) =
            queue.pop_front().filter(|_| found.len() < MOST_LIBRARIES)
        {
            let dynamic = Dynamic::of(&elf);
            let (search, rpath) = self.search_path(&elf, inherited_rpath);
            for name in
                std::mem::take(&mut preloaded).into_iter().chain(dynamic.needed).map(as_path)
            {
                if asked.contains(&name) {
                    continue;
                }
                asked.push(name);
                let cached = cache.iter().filter(|path| path.ends_with(name)).cloned();
                let defaults = DEFAULT_FOLDERS.iter().map(|folder| Path::new(folder).join(name));
                let places: Vec<_> = match name.components().count() {
                    1 => search
                        .iter()
                        .map(|folder| folder.join(name))
                        .chain(cached)
                        .chain(defaults)
                        .collect(),
                    _ => vec![name.into()],
                };
                let fits = |path: &PathBuf| {
                    Some((
                        path.clone(),
                        Elf::open(&self.candidate(path).access)
                            .ok()
                            .filter(|elf| (elf.machine, elf.abi) == machine)?,
                    ))
                };
                if let Some((path, library)) = places.iter().find_map(fits) {
                    found.extend(self.variants(&path));
                    queue.push_back((library, rpath.clone()));
                }
            }
        }
        found
    }

    /// The folders that come before the cache, and the part of them that dependencies inherit.
    fn search_path(
        &self,
        elf: &Elf,
        inherited_rpath: Vec<PathBuf>,
    ) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let dynamic = Dynamic::of(elf);
        let real = elf.path.canonicalize().unwrap_or_default();
        let origin = real.parent().unwrap_or(&real);
        let own_rpath = folders(
            dynamic.rpath.filter(|_| dynamic.runpath.is_none()).unwrap_or_default(),
            origin,
        );
        let rpath: Vec<_> = own_rpath.chain(inherited_rpath).collect();
        let first = rpath.iter().filter(|_| dynamic.runpath.is_none()).cloned();
        let rest = folders(self.variable("LD_LIBRARY_PATH"), origin)
            .chain(folders(dynamic.runpath.unwrap_or_default(), origin));
        (first.chain(rest).collect(), rpath)
    }

    /// A library and its builds for newer processors, of which the loader picks one.
    fn variants(&self, path: &Path) -> Vec<Candidate> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Vec::new();
        };
        let levels = self
            .listing(&folder.join("glibc-hwcaps"))
            .into_iter()
            .map(|level| level.name.join(name));
        [path.into()].into_iter().chain(levels).map(|path| self.candidate(&path)).collect()
    }

    fn listing(&self, folder: &Path) -> Vec<Candidate> {
        let entries = fs::read_dir(self.candidate(folder).access).into_iter().flatten().flatten();
        entries.map(|entry| self.candidate(&folder.join(entry.file_name()))).collect()
    }

    /// What dlopen, or another program that this one starts, could load.
    fn loadable(&self) -> Vec<Candidate> {
        let search = match Elf::open(&self.executable().access) {
            Ok(elf) => self.search_path(&elf, Vec::new()).0,
            Err(_) => folders(self.variable("LD_LIBRARY_PATH"), Path::new("")).collect(),
        };
        let cached = loader_cache::read(&self.root).into_iter().map(|path| self.candidate(&path));
        search.iter().flat_map(|folder| self.listing(folder)).chain(cached).collect()
    }

    /// What lies beside the program, in the working directory or on the PATH.
    fn runnable(&self) -> Vec<Candidate> {
        let nearby = self.path.parent().into_iter().chain([Path::new(".")]).map(PathBuf::from);
        nearby
            .chain(folders(self.variable("PATH"), Path::new("")))
            .flat_map(|folder| self.listing(&folder))
            .collect()
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The folders of a search path, in which `$ORIGIN` is that of the file that asks.
fn folders<'a>(list: &'a [u8], origin: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    let entries = list.split(|byte| b":;".contains(byte)).filter(move |_| !list.is_empty());
    entries.map(move |entry| {
        match entry.strip_prefix(b"$ORIGIN").or_else(|| entry.strip_prefix(b"${ORIGIN}")) {
            Some(rest) => [origin.as_os_str(), OsStr::from_bytes(rest)].join(OsStr::new("")).into(),
            None if entry.is_empty() => ".".into(),
            None => as_path(entry).into(),
        }
    })
}
