//! One ELF file. Its program headers are read apart from its sections, which a loader ignores
//! and which may therefore be damaged in a file that runs.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{CompressionFormat, LittleEndian as LE, Object, ObjectSection};
use self_cell::self_cell;

use super::Bytes;
use super::unpacked::unpack;
use crate::error::note;
use crate::model::{Abi, FileAddress, FileIdentity, FileOffset, Mapping, ProcessAddress, Tid};
use crate::os::{RootedPath, procfs};

pub struct Elf {
    pub path: PathBuf,
    pub abi: Abi,
    pub machine: u16,
    pub entry: FileAddress,
    /// Where it starts in the file at its path, which is an archive unless this is zero.
    pub start: u64,
    build_id: Option<Box<[u8]>>,
    segments: Vec<Segment>,
    contents: Contents,
    /// A slot for each section, filled when a compressed one is first read.
    unpacked: OnceLock<Box<[OnceLock<Option<Bytes>>]>>,
    is_go: OnceLock<bool>,
    pub(super) go_table: OnceLock<Option<super::go_table::Location>>,
}

type Sections<'a> = Option<object::File<'a>>;

self_cell!(
    struct Contents {
        owner: Bytes,
        #[covariant]
        dependent: Sections,
    }
);

#[derive(Clone, Copy)]
struct Segment {
    kind: u32,
    executable: bool,
    writable: bool,
    offset: u64,
    address: u64,
    size: u64,
}

impl Segment {
    fn has_page_of(&self, offset: u64, page_size: u64) -> bool {
        let end = self.offset.saturating_add(self.size);
        (self.offset / page_size..end.div_ceil(page_size)).contains(&(offset / page_size))
    }
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub address: FileAddress,
    pub data: &'a [u8],
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_rooted(&RootedPath::ours(path))
    }

    pub fn open_rooted(place: &RootedPath) -> Result<Self> {
        Self::from_file(&Self::open_file(place)?, place.path())
    }

    /// The file at `place`, if it is the one that was mapped. Without a build-id to tell by, it
    /// must not have changed since `mapped_at`.
    pub fn open_mapped(
        place: &RootedPath,
        mapping: &Mapping<'_>,
        mapped_at: Option<SystemTime>,
    ) -> Option<Self> {
        let (file, has_id) = (Self::open_file(place).ok()?, mapping.identity.build_id().is_some());
        if !has_id {
            let found = file.metadata().ok()?;
            // Archives restore a file's modification time, but nothing restores this one.
            let touched = UNIX_EPOCH
                + Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec() as u32);
            let is_another = matches!(mapping.identity, FileIdentity::Inode { number, .. } if number != found.ino());
            if is_another || mapped_at.is_some_and(|time| touched > time) {
                return None;
            }
        }
        let whole = Self::from_file(&file, mapping.file()).ok();
        if has_id && !mapping.identity.is_of(whole.as_ref()?.build_id()) {
            return None;
        }
        match whole {
            Some(whole) if whole.holds(mapping) => Some(whole),
            whole => Self::embedded(&file, mapping).or(whole),
        }
    }

    /// The path of a mapped file. It keeps a final " (deleted)" if the file of that very name is the
    /// one that was mapped. `tid` is the thread that has the mapping, or None in a recording.
    pub fn mapped_name<'a>(mapping: &Mapping<'a>, tid: Option<Tid>) -> &'a Path {
        let Some(marked) = mapping.marked_file() else { return mapping.file() };
        // A build-id does not tell a file from its copy, but a live mapping does.
        let is_a_copy = |place: &RootedPath| {
            let mapped = tid.and_then(|tid| procfs::mapped_file(tid, mapping).metadata().ok());
            mapped.is_some_and(|mapped| place.metadata().is_ok_and(|it| it.ino() != mapped.ino()))
        };
        // perf's records spell a path from the thread's root, and /proc from ours.
        let theirs =
            tid.map(|tid| [procfs::in_root(tid, marked), procfs::listed_file(tid, marked)]);
        let mut places = theirs.into_iter().flatten().chain([RootedPath::ours(marked)]);
        if places
            .any(|place| Self::open_mapped(&place, mapping, None).is_some() && !is_a_copy(&place))
        {
            marked
        } else {
            mapping.file()
        }
    }

    /// Whether any of its own segments is in the mapping.
    pub fn holds(&self, mapping: &Mapping<'_>) -> bool {
        self.loaded().any(|segment| self.overlaps(segment, mapping))
    }

    fn overlaps(&self, segment: &Segment, mapping: &Mapping<'_>) -> bool {
        let offset = self.start.saturating_add(segment.offset);
        offset < mapping.offset.0.saturating_add(mapping.size)
            && mapping.offset.0 < offset.saturating_add(segment.size)
    }

    /// The ELF file that a mapping is of, where that lies inside another file. To be mapped from
    /// there, it must start on a page.
    fn embedded(archive: &File, mapping: &Mapping<'_>) -> Option<Self> {
        const PAGE: usize = 4096;
        /// No file's code is sought further from its header.
        const FURTHEST: usize = 256 << 20;
        let bytes = Bytes::map(archive, 0).ok()?;
        let starts = (PAGE..=mapping.offset.0 as usize).rev().step_by(PAGE).take(FURTHEST / PAGE);
        let mut headers =
            starts.filter(|&at| bytes.get(at..).is_some_and(|it| it.starts_with(&elf::ELFMAG)));
        headers.find_map(|start| {
            let own = Bytes::map(archive, start as u64).ok()?;
            let elf = Self { start: start as u64, ..Self::parse(own, mapping.file()).ok()? };
            elf.shift_of(mapping).map(|_| elf)
        })
    }

    pub fn open_file(place: &RootedPath) -> Result<File> {
        place.open().with_context(|| format!("cannot open {place}"))
    }

    pub fn from_file(file: &File, path: &Path) -> Result<Self> {
        let bytes =
            Bytes::map(file, 0).with_context(|| format!("cannot read {}", path.display()))?;
        if !bytes.starts_with(&elf::ELFMAG) {
            bail!("{} is not an ELF file", path.display());
        }
        Self::parse(bytes, path)
    }

    pub fn parse(bytes: Bytes, path: &Path) -> Result<Self> {
        let parsed = match bytes.get(4) {
            Some(&elf::ELFCLASS32) => Self::parse_as::<FileHeader32<LE>>(&bytes, path, Abi::Compat),
            _ => Self::parse_as::<FileHeader64<LE>>(&bytes, path, Abi::Native),
        };
        parsed.with_context(|| format!("{} is a damaged ELF file", path.display()))
    }

    fn parse_as<H: FileHeader<Endian = LE>>(
        bytes: &Bytes,
        path: &Path,
        abi: Abi,
    ) -> object::Result<Self> {
        let data = &**bytes;
        let header = H::parse(data)?;
        let headers = header.program_headers(header.endian()?, data)?;
        let segment = |header: &H::ProgramHeader| Segment {
            kind: header.p_type(LE),
            executable: header.p_flags(LE) & elf::PF_X != 0,
            writable: header.p_flags(LE) & elf::PF_W != 0,
            offset: header.p_offset(LE).into(),
            address: header.p_vaddr(LE).into(),
            size: header.p_filesz(LE).into(),
        };
        let noted_id = |header: &H::ProgramHeader| {
            let mut notes = header.notes(LE, data).ok()??.map_while(Result::ok);
            let note = notes.find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            });
            Some(note?.desc())
        };
        let contents = Contents::new(bytes.clone(), |bytes| object::File::parse(&**bytes).ok());
        let build_id =
            contents.borrow_dependent().as_ref().and_then(|file| file.build_id().ok()?);
        Ok(Self {
            path: path.into(),
            abi,
            machine: header.e_machine(LE),
            start: 0,
            entry: FileAddress(header.e_entry(LE).into()),
            build_id: build_id
                .or_else(|| headers.iter().find_map(noted_id))
                .filter(|id| id.len() > 1)
                .map(Box::from),
            segments: headers.iter().map(segment).collect(),
            contents,
            unpacked: OnceLock::new(),
            is_go: OnceLock::new(),
            go_table: OnceLock::new(),
        })
    }

    /// The whole file.
    pub fn data(&self) -> &Bytes {
        self.contents.borrow_owner()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    pub(super) fn sections(&self) -> Option<&object::File<'_>> {
        self.contents.borrow_dependent().as_ref()
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.find_section(name).is_some()
    }

    pub fn is_go(&self) -> bool {
        *self.is_go.get_or_init(|| self.has_section(".go.buildinfo"))
    }

    fn find_section(&self, name: &str) -> Option<object::Section<'_, '_>> {
        let section = self.sections()?.section_by_name(name)?;
        section.file_range().is_some_and(|(_, size)| size > 0).then_some(section)
    }

    pub fn section(&self, name: &str) -> Option<Section<'_>> {
        self.read_section(&self.find_section(name)?, name)
    }

    pub fn sections_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Section<'a>> {
        let all = self.sections().into_iter().flat_map(|file| file.sections());
        all.filter(move |found| found.name() == Ok(name))
            .filter_map(move |found| self.read_section(&found, name))
    }

    fn read_section<'a>(
        &'a self,
        section: &object::Section<'a, 'a>,
        name: &str,
    ) -> Option<Section<'a>> {
        let packed = section.compressed_data().ok()?;
        let data = if packed.format == CompressionFormat::None {
            packed.data
        } else {
            let sections = self.sections()?.sections();
            // The table's first entry stands for no section, and is not among those listed.
            let slots =
                self.unpacked.get_or_init(|| vec![OnceLock::new(); sections.count() + 1].into());
            let unpack = || {
                let unpacked = unpack(self.data(), packed);
                let refuse = |error: &_| {
                    note(format_args!("{name} of {} is left out: {error}", self.path.display()))
                };
                unpacked.inspect_err(refuse).ok()
            };
            slots.get(section.index().0)?.get_or_init(unpack).as_deref()?
        };
        Some(Section { address: FileAddress(section.address()), data })
    }

    /// Each with whether it is a PLT. Without sections, the executable segments.
    pub fn code_sections(&self) -> Vec<(Section<'_>, bool)> {
        let all = self.sections().into_iter().flat_map(|file| file.sections());
        let read = |found: object::Section<'_, '_>| {
            let address = FileAddress(found.address());
            let data = self.bytes_at(address)?.get(..found.size() as usize)?;
            let is_plt = found.name().is_ok_and(|name| name.starts_with(".plt"));
            (found.kind() == object::SectionKind::Text && self.is_code(address))
                .then_some((Section { address, data }, is_plt))
        };
        let found: Vec<_> = all.filter_map(read).collect();
        let whole = |segment: &Segment| {
            let address = FileAddress(segment.address);
            Some((Section { address, data: self.contents(segment)? }, false))
        };
        match found.is_empty() {
            true => self.loaded().filter(|found| found.executable).filter_map(whole).collect(),
            false => found,
        }
    }

    /// The first segment of one kind.
    pub fn segment(&self, kind: u32) -> Option<Section<'_>> {
        let segment = self.segments.iter().find(|segment| segment.kind == kind)?;
        Some(Section { address: FileAddress(segment.address), data: self.contents(segment)? })
    }

    fn contents(&self, segment: &Segment) -> Option<&[u8]> {
        self.data().get(segment.offset as usize..)?.get(..segment.size as usize)
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    fn segment_at(&self, address: FileAddress) -> Option<&Segment> {
        self.loaded().find(|segment| address.0.wrapping_sub(segment.address) < segment.size)
    }

    pub fn offset_of(&self, address: FileAddress) -> Option<FileOffset> {
        Some(FileOffset(self.start.wrapping_add(self.own_offset_of(address)?)))
    }

    fn own_offset_of(&self, address: FileAddress) -> Option<u64> {
        let segment = self.segment_at(address)?;
        Some(segment.offset.wrapping_add(address.0.wrapping_sub(segment.address)))
    }

    pub fn address_of(&self, offset: FileOffset) -> Option<FileAddress> {
        let own = offset.0.checked_sub(self.start)?;
        let segment =
            self.loaded().find(|segment| own.wrapping_sub(segment.offset) < segment.size)?;
        Some(FileAddress(segment.address.wrapping_add(own.wrapping_sub(segment.offset))))
    }

    /// What a process that has the file's code at `code` adds to the file's addresses.
    pub fn shift_of(&self, code: &Mapping<'_>) -> Option<u64> {
        let own = self.loaded().find(|found| found.executable && self.overlaps(found, code))?;
        Some(
            code.start
                .0
                .wrapping_add(self.start.wrapping_add(own.offset))
                .wrapping_sub(code.offset.0)
                .wrapping_sub(own.address),
        )
    }

    /// Whether an earlier writable segment has the same page of the file, as lld and mold lay it out.
    pub fn is_mapped_twice(&self, address: FileAddress, page_size: u64) -> bool {
        let Some(offset) = self.own_offset_of(address) else { return false };
        let earlier =
            self.loaded().filter(|found| found.address.saturating_add(found.size) <= address.0);
        earlier.filter(|found| found.writable).any(|found| found.has_page_of(offset, page_size))
    }

    /// Where else an instruction is in memory, ahead of the data, because segments share its page.
    pub fn copies_of(&self, address: FileAddress, page_size: u64) -> Vec<FileAddress> {
        let Some(offset) = self.own_offset_of(address) else { return Vec::new() };
        let ahead = self.loaded().take_while(|found| !found.writable);
        ahead
            .filter(|found| found.has_page_of(offset, page_size))
            .map(|it| FileAddress(it.address.wrapping_add(offset).wrapping_sub(it.offset)))
            .filter(|copy| *copy != address)
            .collect()
    }

    /// Where the file's read-only data is, in a process that has its code at `code`.
    pub fn constant_mappings<'a>(&self, code: &Mapping<'a>) -> Vec<Mapping<'a>> {
        let Some(shift) = self.shift_of(code) else { return Vec::new() };
        let mapping = |found: &Segment| Mapping {
            start: ProcessAddress(found.address.wrapping_add(shift)),
            size: found.size,
            offset: FileOffset(self.start.wrapping_add(found.offset)),
            ..*code
        };
        self.loaded().filter(|found| !found.executable && !found.writable).map(mapping).collect()
    }

    /// Whether it can be run, and so is never unloaded from a process that runs it.
    pub fn is_program(&self) -> bool {
        self.segment(elf::PT_INTERP).is_some()
            || (self.entry.0 != 0 && super::Dynamic::of(self).is_standalone)
    }

    /// The lowest address of its segments.
    pub fn base(&self) -> Option<u64> {
        self.loaded().map(|segment| segment.address.wrapping_sub(segment.offset)).next()
    }

    /// Where its first executable segment is in the file.
    pub fn start_of_code(&self) -> Option<FileOffset> {
        let first = self.loaded().find(|segment| segment.executable)?;
        self.offset_of(FileAddress(first.address))
    }

    pub fn is_code(&self, address: FileAddress) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.executable)
    }

    /// From `address` to the end of its segment.
    #[inline]
    pub fn bytes_at(&self, address: FileAddress) -> Option<&[u8]> {
        let segment = self.segment_at(address)?;
        self.contents(segment)?.get(address.0.wrapping_sub(segment.address) as usize..)
    }
}
