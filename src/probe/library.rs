//! Which file an event means.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail};
use wildmatch::WildMatch;

use super::debug::{Index, Indexes, TypeCache};
use super::program::{Candidate, Program};
use crate::arch;
use crate::binary::{Binary, Die, DieId, Elf};
use crate::error::suggestion;
use crate::model::FileAddress;
use crate::os::procfs::{self, FileId};
use crate::os::{Root, RootedPath};
use crate::spec::FileRef;

pub struct ProbeFile {
    pub binary: Binary,
    /// Probes are defined through this, so that they land in the very file that was read.
    pub handle: File,
    pub(super) was_named_by_path: Cell<bool>,
    indexes: Indexes,
    pub(super) types: TypeCache,
    id: OnceCell<Option<FileId>>,
    is_libc: OnceCell<bool>,
    checked_code: OnceCell<Vec<std::ops::Range<FileAddress>>>,
    pub(super) cold_parts: OnceCell<super::returns::ColdParts>,
    /// Never read. A suspended target inherits it, so an instruction that the kernel cannot probe
    /// fails when its event is opened, and not silently at exec.
    private_mapping: memmap2::Mmap,
}

impl ProbeFile {
    /// It has at least the functions at the address.
    pub(super) fn index_at(&self, address: FileAddress) -> &Index {
        self.indexes.of(&self.binary, |units| units.holding(address.0))
    }

    /// It has at least the functions and the copies that match.
    pub(super) fn index_for(&self, pattern: &super::Pattern) -> &Index {
        self.indexes.of(&self.binary, |units| units.naming(pattern.word()?))
    }

    pub(super) fn entry(&self, id: DieId) -> Option<Die<'_>> {
        self.binary.units()?.get(id)
    }

    pub(super) fn function_at(&self, address: FileAddress) -> Option<Die<'_>> {
        self.entry(self.index_at(address).function_at(address)?)
    }

    /// Whether it is the C library, or has that linked in.
    pub(super) fn is_libc(&self) -> bool {
        let mut symbols = self.binary.symbols().all().iter();
        *self.is_libc.get_or_init(|| symbols.any(|symbol| symbol.name == b"__libc_start_main"))
    }

    pub(super) fn is_libm(&self) -> bool {
        ["libm.so", "libm-2."].iter().any(|start| self.name().starts_with(start))
    }

    /// Whether the program would find a breakpoint there, and abort.
    pub(super) fn checks_itself(&self, address: FileAddress) -> bool {
        let ranges = self.checked_code.get_or_init(|| super::delicate::checked_code(&self.binary));
        ranges.iter().any(|range| range.contains(&address))
    }

    /// What tells it in any process's mappings.
    pub fn id(&self) -> Option<FileId> {
        *self.id.get_or_init(|| {
            let (start, mut found) = (self.private_mapping.as_ptr() as u64, None);
            procfs::regions("self", |region| {
                found = found
                    .or((start.wrapping_sub(region.mapping.start.0) < region.mapping.size)
                        .then_some(region.file));
            });
            found
        })
    }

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
    loaded: Option<Vec<(Candidate, &'a Root)>>,
}

impl<'a> Files<'a> {
    pub fn new(programs: &'a [Program]) -> Self {
        Self { programs, opened: HashMap::new(), loaded: None }
    }

    /// One file or more: several can share a short name.
    pub fn find(&mut self, reference: &FileRef) -> Result<Vec<Rc<ProbeFile>>> {
        match reference {
            // As in a shell, a bare name can be that of a program.
            FileRef::Path(path) if path.components().count() == 1 && !path.exists() => {
                self.find_short(&path.to_string_lossy()).or_else(|_| self.find_path(path))
            }
            FileRef::Path(path) => self.find_path(path),
            FileRef::Short(name) => self.find_short(name),
        }
    }

    fn find_path(&mut self, path: &Path) -> Result<Vec<Rc<ProbeFile>>> {
        // A running process's own file, even if it has been replaced or lives in a container.
        let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let whole = whole.canonicalize().unwrap_or(whole);
        let programs = self.programs.iter();
        let mapped = programs
            .flat_map(|program| program.mapped.iter().map(|file| (file.clone(), &program.root)));
        let mut found = self.open_all(mapped.filter(|(file, _)| file.name == whole));
        if found.is_empty() {
            let candidate = Candidate { name: whole, access: RootedPath::ours(path) };
            found.push(self.open(&candidate, &Root::Ours)?);
        }
        found.iter().for_each(|file| file.was_named_by_path.set(true));
        Ok(found)
    }

    /// The files that `from=` names, or without it the programs.
    pub(super) fn callers(&mut self, glob: Option<&str>) -> Result<Vec<Rc<ProbeFile>>> {
        let programs = self.programs;
        let of_all = |list: &dyn Fn(&Program) -> Vec<Candidate>| -> Vec<_> {
            let of =
                |program: &'a Program| list(program).into_iter().map(|file| (file, &program.root));
            programs.iter().flat_map(of).collect()
        };
        let Some(glob) = glob else {
            let found = self.open_all(of_all(&|program| vec![program.main_file()]).into_iter());
            if found.is_empty() {
                bail!("no program is known to make them; name the calling files with from=GLOB");
            }
            return Ok(found);
        };
        let (folder, name) = glob.rsplit_once('/').map_or((None, glob), |(folder, name)| {
            (Some(Path::new(if folder.is_empty() { "/" } else { folder })), name)
        });
        let (name_glob, whole_glob) = (WildMatch::new(name), WildMatch::new(glob));
        let has_name = |(file, _): &(Candidate, &Root)| {
            name_glob.matches(&file.name.file_name().unwrap_or_default().to_string_lossy())
                || goes_by(&file.name, name)
        };
        let mut loaded = self.loaded();
        loaded.retain(|(file, _)| {
            folder.is_none() || whole_glob.matches(&file.name.to_string_lossy())
        });
        let tiers: [&dyn Fn() -> Vec<_>; 3] =
            [&|| loaded.clone(), &|| of_all(&|program| program.plug_ins(folder)), &|| {
                if folder.is_none() { of_all(&Program::loadable) } else { Vec::new() }
            }];
        for tier in tiers {
            let found = self.open_all(tier().into_iter().filter(has_name));
            if !found.is_empty() {
                return Ok(found);
            }
        }
        bail!("no program or library matches {glob}; give a plug-in's path, as from=PATH")
    }

    /// The programs and every library that they load at their start.
    pub fn loaded(&mut self) -> Vec<(Candidate, &'a Root)> {
        let of =
            |program: &'a Program| program.loaded().into_iter().map(|file| (file, &program.root));
        self.loaded.get_or_insert_with(|| self.programs.iter().flat_map(of).collect()).clone()
    }

    /// The same, opened, with those that could be loaded later and whose names start so.
    pub fn loaded_or_loadable(&mut self, starts: &[&str]) -> Vec<Rc<ProbeFile>> {
        let is_named = |file: &Candidate| {
            let name = file.name.file_name().unwrap_or_default().as_encoded_bytes();
            starts.iter().any(|start| name.starts_with(start.as_bytes()))
        };
        let mut candidates = self.loaded();
        for program in self.programs {
            candidates.extend(
                program.loadable().into_iter().filter(is_named).map(|file| (file, &program.root)),
            );
        }
        self.open_all(candidates.into_iter())
    }

    fn find_short(&mut self, name: &str) -> Result<Vec<Rc<ProbeFile>>> {
        let everywhere =
            |list: fn(&Program) -> Vec<Candidate>, programs: &'a [Program]| -> Vec<_> {
                programs
                    .iter()
                    .flat_map(|program| list(program).into_iter().map(|file| (file, &program.root)))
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
        candidates: impl Iterator<Item = (Candidate, &'a Root)>,
    ) -> Vec<Rc<ProbeFile>> {
        let mut files: Vec<Rc<ProbeFile>> = Vec::new();
        for (candidate, root) in candidates {
            let file = self.open(&candidate, root).ok();
            files.extend(file.filter(|file| !files.iter().any(|known| Rc::ptr_eq(known, file))));
        }
        files
    }

    fn open(&mut self, candidate: &Candidate, root: &Root) -> Result<Rc<ProbeFile>> {
        let handle = Elf::open_file(&candidate.access)?;
        let identity = handle.metadata().map(|found| (found.dev(), found.ino()))?;
        if let Some(known) = self.opened.get(&identity) {
            return Ok(known.clone());
        }
        let real_path = if root.is_ours() { candidate.access.real_path().ok() } else { None };
        let elf = Elf::from_file(&handle, real_path.as_ref().unwrap_or(&candidate.name))?;
        if !arch::ELF_KINDS.contains(&(elf.machine, elf.abi)) {
            bail!("{} is built for another processor", candidate.name.display());
        }
        // SAFETY: no byte of it is ever read.
        let private_mapping = unsafe { memmap2::MmapOptions::new().map_copy_read_only(&handle) }?;
        let file = Rc::new(ProbeFile {
            private_mapping,
            binary: Binary::new(elf, root),
            handle,
            was_named_by_path: Cell::new(false),
            indexes: Indexes::default(),
            types: TypeCache::default(),
            id: OnceCell::new(),
            is_libc: OnceCell::new(),
            checked_code: OnceCell::new(),
            cold_parts: OnceCell::new(),
        });
        self.opened.insert(identity, file.clone());
        Ok(file)
    }
}
