//! Split DWARF: the entries that a unit keeps in a `.dwo` file, or in the program's `.dwp`.

use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elsa::FrozenMap;
use gimli::{DebugTypeSignature, DwarfPackage, DwoId, LittleEndian, SectionId};

use super::{Elf, Reader};
use crate::error::note;
use crate::os::Root;

type Sections<'a> = gimli::Dwarf<Reader<'a>>;

/// They stay open for as long as the program's own DWARF.
pub(super) struct SplitFiles {
    program: PathBuf,
    root: Root,
    package: OnceCell<Option<Elf>>,
    files: FrozenMap<u64, Box<Option<Elf>>>,
    has_warned: Cell<bool>,
}

impl SplitFiles {
    pub fn new(program: &Path, root: &Root) -> Self {
        Self {
            program: program.into(),
            root: root.clone(),
            package: Default::default(),
            files: Default::default(),
            has_warned: Default::default(),
        }
    }

    fn package(&self) -> Option<DwarfPackage<Reader<'_>>> {
        let open =
            || Elf::open_rooted(&self.root.join(self.program.with_added_extension("dwp"))).ok();
        let elf = self.package.get_or_init(open).as_ref()?;
        DwarfPackage::load(|id| section(elf, id), Reader::new(&[], LittleEndian)).ok()
    }

    /// The sections whose first unit has this id. `name` is relative to the compiler's `folder`.
    pub fn unit<'a>(
        &'a self,
        id: DwoId,
        [folder, name]: [Option<Reader<'_>>; 2],
        parent: &Sections<'a>,
    ) -> Option<Sections<'a>> {
        if let Some(packed) = self.package().and_then(|package| package.find_cu(id, parent).ok()?) {
            return Some(packed);
        }
        let [folder, name] = [folder, name]
            .map(|text| Path::new(OsStr::from_bytes(text.map_or(&[], |text| text.slice()))));
        let open = || {
            let beside = self.program.parent()?;
            let places = [folder.join(name), beside.join(name), beside.join(name.file_name()?)];
            let mut files = places
                .iter()
                .filter(|place| place.is_absolute())
                .filter_map(|place| Elf::open_rooted(&self.root.join(place)).ok());
            files.find(|elf| with_unit(elf, id, parent).is_some())
        };
        let file =
            self.files.get(&id.0).unwrap_or_else(|| self.files.insert(id.0, Box::new(open())));
        if file.is_none() && !self.has_warned.replace(true) {
            note(format_args!(
                "part of the debug info of {} is missing: {} is gone, or is of another build",
                self.program.display(),
                folder.join(name).display()
            ));
        }
        with_unit(file.as_ref()?, id, parent)
    }

    /// Those that may hold a type which the unit with this id refers to.
    pub fn types<'a>(
        &'a self,
        id: DwoId,
        signature: DebugTypeSignature,
        parent: &Sections<'a>,
    ) -> Vec<Sections<'a>> {
        match self.files.get(&id.0) {
            Some(Some(elf)) => parts(elf, parent),
            _ => Vec::from_iter(
                self.package().and_then(|package| package.find_tu(signature, parent).ok()?),
            ),
        }
    }
}

fn section(elf: &Elf, id: SectionId) -> gimli::Result<Reader<'_>> {
    let found = id.dwo_name().and_then(|name| elf.section(name));
    Ok(Reader::new(found.map_or(&[], |found| found.data), LittleEndian))
}

/// gcc gives each type unit a section of its own, and all of them the same name.
fn parts<'a>(elf: &'a Elf, parent: &Sections<'a>) -> Vec<Sections<'a>> {
    let Ok(shared) = gimli::DwarfSections::load(|id| section(elf, id)) else { return Vec::new() };
    let part = |(info, types)| {
        let mut sections = shared.borrow(|section| *section);
        sections.debug_info = Reader::new(info, LittleEndian).into();
        sections.debug_types = Reader::new(types, LittleEndian).into();
        sections.make_dwo(parent);
        sections
    };
    let infos = elf.sections_named(".debug_info.dwo").map(|found| (found.data, &[][..]));
    infos
        .chain(elf.sections_named(".debug_types.dwo").map(|found| (&[][..], found.data)))
        .map(part)
        .collect()
}

fn with_unit<'a>(elf: &'a Elf, id: DwoId, parent: &Sections<'a>) -> Option<Sections<'a>> {
    parts(elf, parent).into_iter().find_map(|mut sections| {
        let mut headers = sections.units().map_while(Result::ok);
        let header = headers
            .find(|header| sections.unit(*header).is_ok_and(|unit| unit.dwo_id == Some(id)))?;
        // Type units may come ahead of it.
        let rest = gimli::Section::reader(&sections.debug_info).slice().get(header.offset().0..)?;
        sections.debug_info = Reader::new(rest, LittleEndian).into();
        Some(sections)
    })
}
