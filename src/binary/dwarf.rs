//! A file's DWARF sections, and the source lines that they give for an address.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use self_cell::self_cell;

use super::locality::Locality;
use super::split::SplitFiles;
use super::{Elf, Reader};
use crate::model::FileAddress;

pub(super) const DEEPEST_INLINING: usize = 256;

pub(super) struct Files {
    pub own: Rc<Elf>,
    pub split: SplitFiles,
    /// The file into which dwz moved what several have in common.
    supplementary: Option<Elf>,
    locality: OnceCell<Locality>,
}

pub(super) type Sections<'a> = Arc<gimli::Dwarf<Reader<'a>>>;

self_cell!(
    pub(super) struct Dwarf {
        owner: Files,
        #[covariant]
        dependent: Sections,
    }
);

impl Dwarf {
    pub(super) fn load(
        own: Rc<Elf>,
        supplementary: Option<Elf>,
        split: SplitFiles,
    ) -> Option<Self> {
        let loaded = Self::try_new(
            Files { own, supplementary, split, locality: OnceCell::new() },
            |files| {
                unpack_sections(&files.own);
                let mut dwarf = load_sections(&files.own)?;
                if let Some(supplementary) = &files.supplementary {
                    unpack_sections(supplementary);
                    dwarf.set_sup(load_sections(supplementary)?);
                }
                gimli::Result::Ok(Arc::new(dwarf))
            },
        );
        loaded.ok()
    }

    pub(super) fn sections(&self, of_supplementary: bool) -> Option<&Sections<'_>> {
        let own = self.borrow_dependent();
        if of_supplementary { own.sup.as_ref() } else { Some(own) }
    }

    pub(super) fn locality(&self) -> &Locality {
        self.borrow_owner().locality.get_or_init(|| Locality::new(self.borrow_dependent()))
    }

    /// As if the file had only the unit that starts there.
    fn of_one_unit(&self, start: usize) -> gimli::Result<Sections<'_>> {
        let mut sections = load_sections(&self.borrow_owner().own)?;
        let size = sections.debug_info.header_from_offset(gimli::DebugInfoOffset(start))?;
        let all = gimli::Section::reader(&sections.debug_info);
        sections.debug_info = all.range(start..start + size.length_including_self()).into();
        sections.debug_aranges = gimli::DebugAranges::new(&[], gimli::LittleEndian);
        Ok(Arc::new(sections))
    }
}

/// The largest section takes as long to unpack as all the others, so they get a thread.
fn unpack_sections(elf: &Elf) {
    let others =
        [".debug_abbrev", ".debug_line", ".debug_loclists", ".debug_rnglists", ".debug_str"];
    let unpack = |name| _ = elf.section(name);
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, || others.map(unpack));
        unpack(".debug_info");
    });
}

fn load_sections(elf: &Elf) -> gimli::Result<gimli::Dwarf<Reader<'_>>> {
    use gimli::SectionId::*;
    gimli::Dwarf::load(|id| {
        let wanted = ![DebugMacinfo, DebugMacro, DebugNames].contains(&id);
        let section = wanted.then(|| elf.section(id.name())).flatten();
        Ok(Reader::new(section.map_or(&[], |section| section.data), gimli::LittleEndian))
    })
}

/// A function that an address is in, and the line of it.
pub struct SourceFrame {
    /// Still mangled.
    pub function: Option<Vec<u8>>,
    pub file: Option<Vec<u8>>,
    pub line: Option<u32>,
}

type LineIndex<'a> = addr2line::Context<Reader<'a>>;

self_cell!(
    pub(super) struct Lines {
        owner: Rc<Dwarf>,
        #[not_covariant]
        dependent: LineIndex,
    }
);

impl Lines {
    /// Of the unit that starts at `unit`, or else of all.
    pub(super) fn load(dwarf: Rc<Dwarf>, unit: Option<usize>) -> Option<Self> {
        let loaded = Self::try_new(dwarf, |dwarf| {
            LineIndex::from_arc_dwarf(match unit {
                Some(start) => dwarf.of_one_unit(start)?,
                None => dwarf.borrow_dependent().clone(),
            })
        });
        loaded.ok()
    }

    /// Innermost first.
    pub(super) fn frames_at(&self, address: FileAddress) -> Option<Vec<SourceFrame>> {
        self.with_dependent(|dwarf, index| {
            let mut lookup = index.find_frames(address.0);
            let mut frames = loop {
                match lookup {
                    LookupResult::Output(frames) => break frames.ok()?,
                    LookupResult::Load { load, continuation } => {
                        let split = dwarf.borrow_owner().split.unit(
                            load.dwo_id,
                            [load.comp_dir, load.path],
                            &load.parent,
                        );
                        lookup = continuation.resume(split.map(Arc::new));
                    }
                }
            };
            let mut found = Vec::new();
            while let Some(frame) = frames.next().ok()?
                && found.len() < DEEPEST_INLINING
            {
                let location = frame.location.as_ref();
                found.push(SourceFrame {
                    function: frame.function.map(|function| function.name.to_vec()),
                    file: location.and_then(|location| location.file).map(Vec::from),
                    line: location.and_then(|location| location.line),
                });
            }
            Some(found)
        })
    }
}
