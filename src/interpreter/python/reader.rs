//! From the slots of the fetch program to named frames.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::layout::{C_FRAME_LINKS, Entries, LENGTH, Layout, OWNED_BY_C, OWNED_BY_GENERATOR};
use super::program::tag;
use super::{lines, objects};
use crate::binary::Binary;
use crate::interpreter::Chain;
use crate::model::{FileAddress, Place, Slot, SlotKind, SlotStatus, Slots, little_endian};

const LANGUAGE: &str = "python";
/// Past this, all that was remembered is forgotten.
const MOST_REMEMBERED_BYTES: usize = 16 << 20;
/// The same for whole copies, which seldom recur after so many others.
const MOST_CHAIN_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Reader {
    /// By the address of its code, which is only a hint: the contents are compared.
    functions: FxHashMap<u64, Function>,
    remembered_bytes: usize,
    /// By the bytes of their copies, since a busy program makes its calls from a few places.
    chains: FxHashMap<Box<[u8]>, Rc<Chain>>,
    chain_bytes: usize,
}

/// What names the frames of one code object. None stands for what could not be read.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CodeObject<T> {
    minor: u64,
    first_line: i32,
    name: Option<(T, usize)>,
    file: Option<(T, usize)>,
    line_table: Option<(T, bool)>,
}

struct Function {
    source: CodeObject<Box<[u8]>>,
    /// By the offset of the instruction.
    places: FxHashMap<Option<u64>, Arc<Place>>,
}

impl<T> CodeObject<T> {
    fn map<'a, U>(&'a self, convert: impl Fn(&'a T) -> U) -> CodeObject<U> {
        let string = |found: &'a Option<(T, usize)>| {
            found.as_ref().map(|(characters, size)| (convert(characters), *size))
        };
        CodeObject {
            minor: self.minor,
            first_line: self.first_line,
            name: string(&self.name),
            file: string(&self.file),
            line_table: self.line_table.as_ref().map(|(table, whole)| (convert(table), *whole)),
        }
    }
}

impl CodeObject<&[u8]> {
    fn size(&self) -> usize {
        let strings = [self.name, self.file].into_iter().flatten().map(|(text, _)| text.len());
        strings.chain(self.line_table.map(|(table, _)| table.len())).sum()
    }

    /// A frame that has run nothing has no `offset`, and is on its first line.
    fn place(&self, offset: Option<u64>) -> Place {
        let distance = match offset {
            Some(offset) => self.line_table.and_then(|it| lines::distance(self.minor, it, offset)),
            None => Some(0),
        };
        Place {
            symbol: self.name.map(objects::encode),
            file: self.file.map(objects::encode),
            line: distance.and_then(|lines| (i64::from(self.first_line) + lines).try_into().ok()),
            ..unknown_place()
        }
    }
}

fn unknown_place() -> Place {
    Place { language: Some(LANGUAGE), ..Place::default() }
}

/// One event's copy.
struct Copied<'a> {
    layout: &'a Layout,
    slots: &'a [Slot<'a>],
    binary: Option<&'a Binary>,
    /// What the process adds to that file's addresses.
    shift: u64,
}

impl<'a> Copied<'a> {
    /// What was copied from `address`, last before the slot at `end`. BPF cannot read a page that
    /// was never touched, so the interpreter's built-in objects may have to come from its file.
    fn at(&self, address: u64, end: usize) -> Option<&'a [u8]> {
        let is_it = |slot: &&Slot<'_>| slot.address == address && !slot.data.is_empty();
        let copy = self.slots[..end].iter().rfind(is_it).map(|slot| slot.data);
        copy.or_else(|| self.binary?.elf.bytes_at(FileAddress(address.wrapping_sub(self.shift))))
    }

    /// Also gives the offset at which a frame of it counts as started.
    fn code(&self, address: u64, end: usize) -> Option<(CodeObject<&'a [u8]>, u64)> {
        let (layout, start) = (self.layout, self.layout.code_fields().start);
        let fields = self.at(address.wrapping_add(start), end)?;
        let field = |offset: u64, size| {
            Some(little_endian(fields.get((offset - start) as usize..)?.get(..size)?))
        };
        let object = |offset| self.at(field(offset, 8)?.wrapping_add(layout.header + LENGTH), end);
        let string = |offset| objects::characters(object(offset)?, layout);
        let source = CodeObject {
            minor: layout.minor,
            first_line: field(layout.first_line, 4)? as i32,
            name: string(layout.name),
            file: string(layout.file),
            line_table: object(layout.line_table).and_then(objects::bytes),
        };
        Some((source, 2 * layout.first_traceable.map_or(Some(0), |offset| field(offset, 4))?))
    }

    /// Where a frame with these `fields` is within the `bytecode` at that address.
    fn offset(&self, fields: &[u8], bytecode: u64) -> Option<u64> {
        let index = u64::try_from(little_endian(&fields[..4]) as i32).ok();
        match self.layout.minor {
            9 => index,
            10 => index.map(|index| 2 * index),
            _ => little_endian(&fields[..8]).checked_sub(bytecode),
        }
    }
}

impl Reader {
    pub fn read(
        &mut self,
        copied: Slots<'_>,
        layout: &Layout,
        binary: Option<&Binary>,
        shift: u64,
    ) -> Rc<Chain> {
        if let Some(chain) = self.chains.get(copied.0) {
            return chain.clone();
        }
        let slots: Vec<_> =
            copied.iter().take_while(|slot| slot.kind != SlotKind::Overflow).collect();
        let is_cut = slots.iter().any(|slot| slot.status == SlotStatus::NoRoom);
        let mut chain = Chain { is_cut, ..Chain::default() };
        let is_start = |slot: &Slot<'_>| (slot.kind, slot.tag) == (SlotKind::Value, tag::BUILD);
        for slots in slots.split(is_start) {
            chain.doubtful = chain.activations.len();
            self.add_frames(&mut chain, &Copied { layout, slots, binary, shift });
        }
        if self.chain_bytes > MOST_CHAIN_BYTES {
            self.chains.clear();
            self.chain_bytes = 0;
        }
        self.chain_bytes += copied.0.len();
        self.chains.entry(copied.0.into()).or_insert(chain.into()).clone()
    }

    fn add_frames(&mut self, chain: &mut Chain, copied: &Copied<'_>) {
        let (layout, slots) = (copied.layout, copied.slots);
        let mut c_frames = slots.iter().filter(|slot| slot.tag == tag::C_FRAME).peekable();
        let mut c_frame = None;
        let fields = layout.frame_fields();
        for (index, frame) in slots.iter().enumerate().filter(|(_, slot)| slot.tag == tag::FRAME) {
            let address = frame.address.wrapping_sub(fields.start);
            let Some(&state) = frame.data.get((layout.state - fields.start) as usize) else {
                chain.places.push(unknown_place().into());
                break;
            };
            let starts_here = |slot: &&Slot<'_>| slot.data.starts_with(&address.to_le_bytes());
            while let Some(outer) = c_frames.next_if(starts_here) {
                if let Some(inner) = c_frame.replace(outer.address.wrapping_sub(C_FRAME_LINKS)) {
                    chain.end_activation(Some(inner));
                }
            }
            if layout.entries == Entries::Shims && state >= OWNED_BY_C {
                chain.end_activation(Some(address));
                continue;
            }
            chain.places.extend(self.place_of(copied, index, state));
            // A generator that passes an exception on is in the chain, though nothing runs it.
            let is_running = state as i8 >= i8::from(layout.minor == 9);
            if layout.entries == Entries::EachFrame && is_running {
                chain.end_activation(None);
            }
        }
        if chain.placed() < chain.places.len() {
            chain.end_activation(c_frame);
        }
    }

    /// That of the frame in the slot at `index`. None for one that a traceback leaves out too.
    fn place_of(&mut self, copied: &Copied<'_>, index: usize, state: u8) -> Option<Arc<Place>> {
        let own = copied.slots[index + 1..].iter().take_while(|slot| slot.tag != tag::FRAME);
        let end = index + 1 + own.count();
        let mut own = copied.slots[index + 1..end].iter().peekable();
        let copy = own.next_if(|slot| slot.tag == tag::BYTECODE);
        let address = match own.next() {
            Some(slot) if slot.tag == tag::SAME_CODE => slot.address,
            Some(slot) if slot.tag == tag::CODE => {
                slot.address.wrapping_sub(copied.layout.code_fields().start)
            }
            _ => return Some(unknown_place().into()),
        };
        let Some((source, first_traceable)) = copied.code(address, end) else {
            return Some(unknown_place().into());
        };
        if copy.is_some_and(|copy| !copy.was_read()) {
            return Some(unknown_place().into());
        }
        let bytecode = copy.map_or(address.wrapping_add(copied.layout.type_size), |it| it.address);
        let offset = copied.offset(copied.slots[index].data, bytecode);
        let has_started = copied.layout.entries == Entries::EachFrame
            || state == OWNED_BY_GENERATOR
            || offset >= Some(first_traceable);
        has_started.then(|| self.remembered(address, source, offset))
    }

    fn remembered(
        &mut self,
        code: u64,
        source: CodeObject<&[u8]>,
        offset: Option<u64>,
    ) -> Arc<Place> {
        if self.remembered_bytes > MOST_REMEMBERED_BYTES {
            *self = Self::default();
        }
        let is_same = |known: &Function| known.source.map(Box::as_ref) == source;
        let new = || Function { source: source.map(|it| (*it).into()), places: Default::default() };
        let function = self.functions.entry(code).or_insert_with(new);
        if !is_same(function) {
            *function = new();
        }
        let place = function.places.entry(offset).or_insert_with(|| {
            self.remembered_bytes += size_of::<Function>() + size_of::<Place>() + source.size();
            source.place(offset).into()
        });
        place.clone()
    }
}
