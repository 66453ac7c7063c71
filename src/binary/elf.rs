//! One ELF file. Its program headers are read apart from its sections, which a loader ignores
//! and which may therefore be damaged in a file that runs.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSection};

use super::mapped;
use crate::model::{Abi, FileAddress, FileIdentity, FileOffset, Mapping, ProcessAddress};

/// No section is unpacked to more than this.
pub const LARGEST_SECTION: u64 = 4 << 30;

pub struct Elf {
    pub path: PathBuf,
    pub data: &'static [u8],
    pub abi: Abi,
    pub machine: u16,
    pub entry: FileAddress,
    pub build_id: Option<&'static [u8]>,
    segments: Vec<Segment>,
    pub(super) sections: Option<object::File<'static>>,
}

#[derive(Clone, Copy)]
struct Segment {
    kind: u32,
    executable: bool,
    writable: bool,
    offset: u64,
    address: u64,
    size: u64,
}

#[derive(Clone, Copy)]
pub struct Section {
    pub address: FileAddress,
    pub data: &'static [u8],
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_file(&Self::open_file(path)?, path)
    }

    /// The file at `place`, if it is the one that was mapped. Without a build-id to tell by, it
    /// must not have changed since `mapped_at`.
    pub fn open_mapped(
        place: &Path,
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
            (!is_another && mapped_at.is_none_or(|time| touched <= time)).then_some(())?;
        }
        Self::from_file(&file, mapping.file())
            .ok()
            .filter(|elf| !has_id || mapping.identity.is_of(elf.build_id))
    }

    pub fn open_file(path: &Path) -> Result<File> {
        mapped::open_regular(path).with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn from_file(file: &File, path: &Path) -> Result<Self> {
        let mapping =
            mapped::map(file).with_context(|| format!("cannot read {}", path.display()))?;
        if !mapping.starts_with(&elf::ELFMAG) {
            bail!("{} is not an ELF file", path.display());
        }
        Self::parse(Box::leak(Box::new(mapping)), path)
    }

    pub fn parse(data: &'static [u8], path: &Path) -> Result<Self> {
        let parsed = match data.get(4) {
            Some(&elf::ELFCLASS32) => Self::parse_as::<FileHeader32<LE>>(data, path, Abi::Compat),
            _ => Self::parse_as::<FileHeader64<LE>>(data, path, Abi::Native),
        };
        parsed.with_context(|| format!("{} is a damaged ELF file", path.display()))
    }

    fn parse_as<H: FileHeader<Endian = LE>>(
        data: &'static [u8],
        path: &Path,
        abi: Abi,
    ) -> object::Result<Self> {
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
        let noted_id = |header: &'static H::ProgramHeader| {
            let mut notes = header.notes(LE, data).ok()??.map_while(Result::ok);
            let note = notes.find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            });
            Some(note?.desc())
        };
        let sections = object::File::parse(data).ok();
        let build_id = sections.as_ref().and_then(|file| file.build_id().ok()?);
        Ok(Self {
            path: path.into(),
            data,
            abi,
            machine: header.e_machine(LE),
            entry: FileAddress(header.e_entry(LE).into()),
            build_id: build_id
                .or_else(|| headers.iter().find_map(noted_id))
                .filter(|id| id.len() > 1),
            segments: headers.iter().map(segment).collect(),
            sections,
        })
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.find_section(name).is_some()
    }

    pub fn is_go(&self) -> bool {
        self.has_section(".go.buildinfo")
    }

    fn find_section(&self, name: &str) -> Option<object::Section<'static, '_>> {
        let section = self.sections.as_ref()?.section_by_name(name)?;
        section.file_range().is_some_and(|(_, size)| size > 0).then_some(section)
    }

    pub fn section(&self, name: &str) -> Option<Section> {
        let section = self.find_section(name)?;
        let packed = section
            .compressed_data()
            .ok()
            .filter(|packed| packed.uncompressed_size <= LARGEST_SECTION)?;
        // Probing and unwinding each open the file, and unpacking is most of what either costs.
        static UNPACKED: Mutex<Vec<(&[u8], &[u8])>> = Mutex::new(Vec::new());
        let known =
            UNPACKED.lock().ok()?.iter().find(|(source, _)| *source == packed.data).copied();
        let data =
            match known.map_or_else(|| packed.decompress(), |(_, data)| Ok(data.into())).ok()? {
                Cow::Borrowed(data) => data,
                Cow::Owned(data) => {
                    let data = &*data.leak();
                    UNPACKED.lock().ok()?.push((packed.data, data));
                    data
                }
            };
        Some(Section { address: FileAddress(section.address()), data })
    }

    /// The first segment of one kind.
    pub fn segment(&self, kind: u32) -> Option<Section> {
        let segment = self.segments.iter().find(|segment| segment.kind == kind)?;
        Some(Section { address: FileAddress(segment.address), data: self.contents(segment)? })
    }

    fn contents(&self, segment: &Segment) -> Option<&'static [u8]> {
        self.data.get(segment.offset as usize..)?.get(..segment.size as usize)
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    fn segment_at(&self, address: FileAddress) -> Option<&Segment> {
        self.loaded().find(|segment| address.0.wrapping_sub(segment.address) < segment.size)
    }

    pub fn offset_of(&self, address: FileAddress) -> Option<FileOffset> {
        let segment = self.segment_at(address)?;
        Some(FileOffset(segment.offset.wrapping_add(address.0.wrapping_sub(segment.address))))
    }

    pub fn address_of(&self, offset: FileOffset) -> Option<FileAddress> {
        let segment =
            self.loaded().find(|segment| offset.0.wrapping_sub(segment.offset) < segment.size)?;
        Some(FileAddress(segment.address.wrapping_add(offset.0.wrapping_sub(segment.offset))))
    }

    /// Where the file's read-only data is, in a process that has its code at `code`.
    pub fn constant_mappings<'a>(&self, code: &Mapping<'a>) -> Vec<Mapping<'a>> {
        let mapped = code.offset.0..code.offset.0.saturating_add(code.size);
        let Some(own) =
            self.loaded().find(|found| found.executable && mapped.contains(&found.offset))
        else {
            return Vec::new();
        };
        let shift = code.start.0.wrapping_add(own.offset - code.offset.0).wrapping_sub(own.address);
        let mapping = |found: &Segment| Mapping {
            start: ProcessAddress(found.address.wrapping_add(shift)),
            size: found.size,
            offset: FileOffset(found.offset),
            ..*code
        };
        self.loaded().filter(|found| !found.executable && !found.writable).map(mapping).collect()
    }

    pub fn is_code(&self, address: FileAddress) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.executable)
    }

    /// From `address` to the end of its segment.
    pub fn bytes_at(&self, address: FileAddress) -> Option<&'static [u8]> {
        let segment = self.segment_at(address)?;
        self.contents(segment)?.get(address.0.wrapping_sub(segment.address) as usize..)
    }
}
