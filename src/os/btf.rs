//! Field offsets and the results of functions, from the kernel's BTF (Documentation/bpf/btf.rst).
//!
//! A general parser builds all of some hundred thousand types, which takes longer than the rest
//! of rtrace's start. This one only notes where each begins.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{little_endian, until_nul};

const PATH: &str = "/sys/kernel/btf/vmlinux";

const INTEGER: u32 = 1;
const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUMERATION: u32 = 6;
const FUNCTION: u32 = 12;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
/// Typedefs, qualifiers and tags, which each stand for another type.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
const TYPE_HEADER: usize = 12;
const MEMBER: usize = 12;

pub enum Returned {
    Nothing,
    Pointer,
    /// Its size, and whether it has a sign.
    Integer(usize, bool),
}

pub struct KernelTypes {
    data: Box<dyn AsRef<[u8]> + Send + Sync>,
    strings: usize,
    /// By type id, from 1 on.
    starts: Vec<u32>,
    /// The ids of the structures that were asked for.
    structures: FxHashMap<Vec<u8>, u32>,
    /// The same for functions and variables.
    functions: FxHashMap<Vec<u8>, u32>,
}

impl KernelTypes {
    /// No name may be shorter than three letters.
    pub fn read(structures: &[&str], functions: &[&str]) -> Result<Self> {
        let mut file = File::open(PATH).with_context(|| {
            format!("cannot read {PATH}; the kernel needs CONFIG_DEBUG_INFO_BTF, and sysfs mounted")
        })?;
        let size = file.metadata()?.len() as usize;
        // SAFETY: the kernel never changes its own types. Before Linux 6.16 the mapping is refused.
        let data: Box<dyn AsRef<[u8]> + Send + Sync> =
            match unsafe { memmap2::MmapOptions::new().len(size).map_copy_read_only(&file) } {
                Ok(mapping) => Box::new(mapping),
                Err(_) => {
                    let mut bytes = Vec::with_capacity(size);
                    file.read_to_end(&mut bytes)?;
                    Box::new(bytes)
                }
            };

        let mut types = Self {
            data,
            strings: 0,
            starts: Vec::new(),
            structures: Default::default(),
            functions: Default::default(),
        };
        types.index(structures, functions);
        Ok(types)
    }

    fn index(&mut self, structures: &[&str], functions: &[&str]) {
        let bytes = (*self.data).as_ref();
        let word = |at| word(bytes, at) as usize;
        let header_size = word(4);
        let mut at = header_size + word(8);
        let end = (at + word(12)).min(bytes.len());
        self.strings = header_size + word(16);
        self.starts.reserve(end.saturating_sub(at) / TYPE_HEADER);
        // Most names are told from all that are wanted by how they start.
        let start_of = |name: &[u8]| {
            let start = name.iter().take(3).fold(0, |all, byte| all << 5 ^ usize::from(*byte));
            start % (1 << 15)
        };
        let mut wanted_starts = vec![false; 1 << 15];
        for name in structures.iter().chain(functions) {
            wanted_starts[start_of(name.as_bytes())] = true;
        }
        let [structures, functions] = [structures, functions]
            .map(|names| names.iter().map(|name| name.as_bytes()).collect::<FxHashSet<_>>());
        while at < end {
            self.starts.push(at as u32);
            let (kind, count) = kind_and_count(word(at + 4) as u32);
            let wanted = match kind {
                STRUCT => Some((&structures, &mut self.structures)),
                FUNCTION | VARIABLE => Some((&functions, &mut self.functions)),
                _ => None,
            };
            if let Some((wanted, ids)) = wanted {
                let text = bytes.get(self.strings + word(at)..).unwrap_or_default();
                if wanted_starts[start_of(text)] && wanted.contains(until_nul(text)) {
                    ids.entry(until_nul(text).to_vec()).or_insert(self.starts.len() as u32);
                }
            }
            at += TYPE_HEADER
                + match kind {
                    1 | 14 | 17 => 4,
                    3 => 12,
                    STRUCT | UNION | 15 | 19 => 12 * count,
                    6 | 13 => 8 * count,
                    _ => 0,
                };
        }
    }

    fn word(&self, at: usize) -> u32 {
        word((*self.data).as_ref(), at)
    }

    fn name(&self, at: usize) -> &[u8] {
        until_nul(
            (*self.data).as_ref().get(self.strings + self.word(at) as usize..).unwrap_or_default(),
        )
    }

    /// The offset of `fields[0].fields[1]...` in a structure that was asked for.
    pub fn offset<'a>(
        &self,
        structure: &str,
        fields: impl IntoIterator<Item = &'a str>,
    ) -> Option<u32> {
        Some(self.bit_offset(structure, fields)? / 8)
    }

    pub fn bit_offset<'a>(
        &self,
        structure: &str,
        fields: impl IntoIterator<Item = &'a str>,
    ) -> Option<u32> {
        let outermost = (0, *self.structures.get(structure.as_bytes())?);
        let step = |(offset, id), field: &str| {
            self.member(id, field.as_bytes()).map(|(at, inner)| (offset + at, inner))
        };
        fields.into_iter().try_fold(outermost, step).map(|(offset, _)| offset)
    }

    /// A member's offset in bits and its type, also where it sits in a nameless union or structure.
    fn member(&self, id: u32, name: &[u8]) -> Option<(u32, u32)> {
        let at = self.start(id)?;
        let info = self.word(at + 4);
        let (kind, count) = kind_and_count(info);
        if ALIASES.contains(&kind) {
            return self.member(self.word(at + 8), name);
        }
        // With this flag, the top byte of a member's bit offset is its width.
        let offset_bits = if info >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        if kind != STRUCT && kind != UNION {
            return None;
        }
        (0..count).map(|index| at + TYPE_HEADER + index * MEMBER).find_map(|member| {
            let (inner, offset) = (self.word(member + 4), self.word(member + 8) & offset_bits);
            match self.name(member) {
                [] => self.member(inner, name).map(|(at, found)| (offset + at, found)),
                found => (found == name).then_some((offset, inner)),
            }
        })
    }

    /// Where each CPU has its copy of a variable that was asked for, from the start of its own area.
    pub fn per_cpu_offset(&self, name: &str) -> Option<u32> {
        let id = self.function_id(name)?;
        let mut sections = self.starts.iter().rev().map(|&at| at as usize);
        let at = sections.find(|&at| {
            kind_and_count(self.word(at + 4)).0 == SECTION && self.name(at) == b".data..percpu"
        })?;
        let count = kind_and_count(self.word(at + 4)).1;
        let mut entries = (0..count).map(|index| at + TYPE_HEADER + index * MEMBER);
        entries.find(|&entry| self.word(entry) == id).map(|entry| self.word(entry + 4))
    }

    fn start(&self, id: u32) -> Option<usize> {
        self.starts.get((id as usize).checked_sub(1)?).map(|&at| at as usize)
    }

    /// Where it starts, for a function that was asked for.
    fn prototype(&self, name: &str) -> Option<usize> {
        self.start(self.word(self.start(self.function_id(name)?)? + 8))
    }

    pub fn parameter_count(&self, name: &str) -> Option<usize> {
        Some(kind_and_count(self.word(self.prototype(name)? + 4)).1)
    }

    /// None for a structure too.
    pub fn result(&self, name: &str) -> Option<Returned> {
        const IS_SIGNED: u32 = 1 << 24;
        let mut id = self.word(self.prototype(name)? + 8);
        while id != 0 {
            let at = self.start(id)?;
            let size_or_type = self.word(at + 8);
            let size = size_or_type as usize;
            match kind_and_count(self.word(at + 4)).0 {
                POINTER => return Some(Returned::Pointer),
                INTEGER if size <= 8 => {
                    return Some(Returned::Integer(
                        size,
                        self.word(at + TYPE_HEADER) & IS_SIGNED != 0,
                    ));
                }
                ENUMERATION => return Some(Returned::Integer(size, true)),
                kind if ALIASES.contains(&kind) => id = size_or_type,
                _ => return None,
            }
        }
        Some(Returned::Nothing)
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        self.functions.get(name.as_bytes()).copied()
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..at + 4).map_or(0, little_endian) as u32
}

fn kind_and_count(info: u32) -> (u32, usize) {
    (info >> 24 & 0x7f, info as usize & 0xff_ffff)
}
