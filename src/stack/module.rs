//! One mapped file, and what has been worked out about its addresses so far.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::rules::Rules;
use crate::arch;
use crate::binary::{Binary, Reader, Symbol, demangle};
use crate::model::{FileAddress, FileOffset, Place};

/// Entry code with no unwind data, like the loader's, makes its calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 80;
const DEEPEST_INLINING: usize = 256;

pub struct Module {
    /// None for anonymous memory.
    path: Option<Rc<[u8]>>,
    binary: Option<Binary>,
    lines: OnceCell<Option<addr2line::Context<Reader>>>,
    rules: RefCell<FxHashMap<FileOffset, Option<Rc<Rules>>>>,
    places: RefCell<FxHashMap<FileOffset, Rc<[Rc<Place>]>>>,
}

impl Module {
    pub(super) fn new(path: Option<&[u8]>, binary: Option<Binary>) -> Self {
        Self {
            path: path.map(Rc::from),
            binary,
            lines: OnceCell::new(),
            rules: RefCell::default(),
            places: RefCell::default(),
        }
    }

    fn locate(&self, offset: FileOffset) -> Option<(&Binary, FileAddress)> {
        let binary = self.binary.as_ref()?;
        Some((binary, binary.elf.address_of(offset)?))
    }

    fn symbol(&self, offset: FileOffset) -> Option<(&Symbol, u64)> {
        let (binary, address) = self.locate(offset)?;
        let symbol = binary.symbols().containing(address)?;
        Some((symbol, address.0 - symbol.address.0))
    }

    /// How to find the caller of the code at `offset`.
    pub(super) fn rules(&self, offset: FileOffset) -> Option<Rc<Rules>> {
        let (binary, address) = self.locate(offset)?;
        let find = || Rules::new(&binary.frame_row(address)?).map(Rc::new);
        self.rules.borrow_mut().entry(offset).or_insert_with(find).clone()
    }

    pub(super) fn is_entry_code(&self, offset: FileOffset) -> bool {
        self.locate(offset).is_some_and(|(binary, address)| {
            let entry = binary.elf.entry;
            let is_another_function =
                |(symbol, _): (&Symbol, u64)| symbol.is_function && symbol.address != entry;
            // The vDSO's entry point is where 32-bit programs make system calls.
            let has_entry = entry.0 != 0 && binary.elf.path.is_absolute();
            has_entry
                && address.0.wrapping_sub(entry.0) < ENTRY_CODE_SIZE
                && !self.symbol(offset).is_some_and(is_another_function)
        })
    }

    pub(super) fn is_go(&self) -> bool {
        self.binary.as_ref().is_some_and(|binary| binary.elf.is_go())
    }

    pub(super) fn is_function_start(&self, offset: FileOffset) -> bool {
        self.symbol(offset).is_some_and(|(symbol, distance)| symbol.is_function && distance == 0)
    }

    pub(super) fn code(&self, offset: FileOffset) -> &'static [u8] {
        self.locate(offset)
            .and_then(|(binary, address)| binary.elf.bytes_at(address))
            .unwrap_or_default()
    }

    /// False only where the function's own code shows that it keeps no frame pointer.
    pub(super) fn may_keep_frame_pointer(&self, offset: FileOffset) -> bool {
        self.symbol(offset).is_none_or(|(symbol, distance)| {
            let code = self.code(FileOffset(offset.0.wrapping_sub(distance)));
            arch::keeps_frame_pointer(&code[..code.len().min(symbol.size as usize)])
        })
    }

    /// The functions at `offset`, innermost first. All but the last were inlined.
    pub(super) fn places(&self, offset: FileOffset) -> Rc<[Rc<Place>]> {
        let describe = || self.describe(offset).into_iter().map(Rc::new).collect();
        if self.binary.is_none() {
            return describe();
        }
        self.places.borrow_mut().entry(offset).or_insert_with(describe).clone()
    }

    fn describe(&self, offset: FileOffset) -> Vec<Place> {
        let blank = Place { module: self.path.clone(), file_offset: offset, ..Place::default() };
        let mut places = self.source_places(offset, &blank).unwrap_or_default();
        let mut outermost = Place { inlined: false, ..places.pop().unwrap_or(blank) };
        // The symbol table has the public name, where DWARF often has an internal alias.
        if let Some((symbol, distance)) = self.symbol(offset) {
            outermost.symbol = Some(demangle(symbol.name).into_owned());
            outermost.symbol_offset = Some(distance);
        }
        places.push(outermost);
        places
    }

    fn source_places(&self, offset: FileOffset, blank: &Place) -> Option<Vec<Place>> {
        let (binary, address) = self.locate(offset)?;
        let lines = self
            .lines
            .get_or_init(|| addr2line::Context::from_arc_dwarf(binary.dwarf()?.clone()).ok());
        let mut frames = lines.as_ref()?.find_frames(address.0).skip_all_loads().ok()?;
        let mut places = Vec::new();
        while let Some(frame) = frames.next().ok()?.filter(|_| places.len() < DEEPEST_INLINING) {
            let location = frame.location.as_ref();
            places.push(Place {
                symbol: frame.function.map(|function| demangle(function.name.slice()).into_owned()),
                file: location.and_then(|location| location.file).map(Vec::from),
                line: location.and_then(|location| location.line),
                inlined: true,
                ..blank.clone()
            });
        }
        Some(places)
    }
}
