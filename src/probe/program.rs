//! The files that a program loads, found where its own loader would look (ld.so(8)).

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::loader_cache;
use crate::binary::{Dynamic, Elf};
use crate::model::Tid;
use crate::os::{Root, RootedPath, procfs, unlinked};

const DEFAULT_FOLDERS: [&str; 5] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib"];
const MOST_LIBRARIES: usize = 4096;

/// Debian's loader has folders of its own, which matter where there is no cache, as in some containers.
fn default_folders() -> impl Iterator<Item = PathBuf> {
    let multiarch =
        ["/lib", "/usr/lib"].map(|top| format!("{top}/{}-linux-gnu", std::env::consts::ARCH));
    multiarch.into_iter().map(PathBuf::from).chain(DEFAULT_FOLDERS.map(PathBuf::from))
}

/// A program that a traced process runs or is about to.
pub struct Program {
    pub path: PathBuf,
    /// Each as `NAME=VALUE`.
    pub environment: Vec<OsString>,
    /// What its paths start from.
    pub root: Root,
    /// For a running one, its mapped files.
    pub mapped: Vec<Candidate>,
}

/// A file's name, and a path by which we can open it.
#[derive(Clone)]
pub struct Candidate {
    pub name: PathBuf,
    pub access: RootedPath,
}

impl Program {
    pub fn to_start(path: &Path, environment: Vec<OsString>) -> Self {
        Self { path: path.into(), environment, root: Root::Ours, mapped: Vec::new() }
    }

    pub fn running(tid: Tid) -> Self {
        let link = std::fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
        let (mut path, mut mapped) = (link.clone(), Vec::new());
        procfs::mappings(tid, |mapping| {
            let name = Elf::mapped_name(&mapping, Some(tid));
            let is_program = as_path(mapping.path) == link;
            if is_program {
                path = name.into();
            }
            // Through the mapping, we get the file that runs even if its path now leads to another.
            // That takes privilege, though.
            let access = match procfs::mapped_file(tid, &mapping) {
                _ if !name.is_absolute() => return,
                through_mapping if through_mapping.exists() => through_mapping,
                _ if name == as_path(mapping.path) => procfs::listed_file(tid, name),
                _ if is_program => unlinked::program(tid),
                _ => return,
            };
            mapped.push(Candidate { name: name.into(), access });
        });
        Self { path, environment: procfs::environment(tid), root: procfs::root(tid), mapped }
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
        let root = if path.is_absolute() { &self.root } else { &Root::Ours };
        Candidate { name: path.into(), access: root.join(path) }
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
                let is_file =
                    |found: &Candidate| found.access.metadata().is_ok_and(|found| found.is_file());
                on_path.into_iter().find(is_file).unwrap_or(program)
            }
            (Some(interpreter), _) => self.candidate(interpreter),
            (None, _) => program,
        }
    }

    pub(super) fn main_file(&self) -> Candidate {
        let mapped = self.mapped.iter().find(|file| file.name == self.path);
        mapped.cloned().unwrap_or_else(|| self.executable())
    }

    /// What lies in a folder, beside the program, or in the working directory.
    pub(super) fn plug_ins(&self, folder: Option<&Path>) -> Vec<Candidate> {
        let nearby = self.path.parent().into_iter().chain([Path::new(".")]);
        let folders: Vec<_> = folder.map_or_else(|| nearby.collect(), |folder| vec![folder]);
        folders.into_iter().flat_map(|folder| self.listing(folder)).collect()
    }

    /// Breadth first, as the loader goes.
    pub(super) fn loaded(&self) -> Vec<Candidate> {
        if !self.mapped.is_empty() {
            return self.mapped.clone();
        }
        let program = self.executable();
        let Ok(main) = Elf::open_rooted(&program.access) else { return Vec::new() };
        let cache = loader_cache::read(&self.root);
        // A link such as python3 is also known by the name that it leads to.
        let mut found = vec![
            Candidate { name: program.access.real_path().unwrap_or_default(), ..program.clone() },
            program,
        ];
        found.extend(Dynamic::of(&main).interpreter.map(|path| self.candidate(as_path(path))));
        let preloaded = self
            .variable("LD_PRELOAD")
            .split(|byte| b": ".contains(byte))
            .filter(|name| !name.is_empty());
        let mut preloaded = Some(preloaded);
        let (machine, mut queue, mut asked) = (
            (main.machine, main.abi),
            std::collections::VecDeque::from([(main, Vec::new())]),
            std::collections::HashSet::new(),
        );
        while let Some((elf, inherited_rpath)) = queue.pop_front()
            && found.len() < MOST_LIBRARIES
        {
            let needed = Dynamic::of(&elf).needed.into_iter().map(as_path).map(PathBuf::from);
            let (search, rpath) = self.search_path(&elf, inherited_rpath);
            for name in
                preloaded.take().into_iter().flatten().map(as_path).map(PathBuf::from).chain(needed)
            {
                if !asked.insert(name.clone()) {
                    continue;
                }
                let name = name.as_path();
                let cached = cache.iter().filter(|path| path.ends_with(name)).cloned();
                let defaults = default_folders().map(|folder| folder.join(name));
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
                        Elf::open_rooted(&self.candidate(path).access)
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
        let real = self.candidate(&elf.path).access.real_path().unwrap_or_default();
        let origin = real.parent().unwrap_or(&real);
        let (first, rpath) = if dynamic.runpath.is_some() {
            (Vec::new(), inherited_rpath)
        } else {
            let rpath: Vec<_> =
                folders(dynamic.rpath.unwrap_or_default(), origin).chain(inherited_rpath).collect();
            (rpath.clone(), rpath)
        };
        let rest = folders(self.variable("LD_LIBRARY_PATH"), origin)
            .chain(folders(dynamic.runpath.unwrap_or_default(), origin));
        (first.into_iter().chain(rest).collect(), rpath)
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
        let names = self.candidate(folder).access.list().unwrap_or_default();
        names.iter().map(|name| self.candidate(&folder.join(name))).collect()
    }

    /// What dlopen, or another program that this one starts, could load.
    pub(super) fn loadable(&self) -> Vec<Candidate> {
        let search = match Elf::open_rooted(&self.executable().access) {
            Ok(elf) => self.search_path(&elf, Vec::new()).0,
            Err(_) => folders(self.variable("LD_LIBRARY_PATH"), Path::new("")).collect(),
        };
        let cached = loader_cache::read(&self.root).into_iter().map(|path| self.candidate(&path));
        search.iter().flat_map(|folder| self.listing(folder)).chain(cached).collect()
    }

    /// What lies beside the program, in the working directory or on the PATH.
    pub(super) fn runnable(&self) -> Vec<Candidate> {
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
