//! One mapped file or one JIT function, and what has been worked out about its addresses so far.

use std::cell::{Cell, OnceCell, RefCell};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::arch;
use crate::binary::{Binary, Cfi, Reader, Symbol, demangle};
use crate::model::{FileAddress, FileOffset, Place};
use crate::symbols::jit::{Details, Line};
use crate::unwind::Rules;

/// Entry code with no unwind data, like the loader's, makes its calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 80;
const DEEPEST_INLINING: usize = 256;

/// Garbage call chains could otherwise fill the memory with places.
const MOST_PLACES: usize = 1 << 17;
/// Any address will do for a JIT function, since its unwind data has only distances.
const JITTED_AT: u64 = 1 << 32;

#[derive(Default)]
pub struct Module {
    /// None for anonymous memory.
    path: Option<Rc<[u8]>>,
    binary: Option<Binary>,
    jitted: Option<JitFunction>,
    /// Its places have no lines and no inlined functions, which take long to load.
    pub is_terse: bool,
    was_missed: Cell<bool>,
    lines: OnceCell<Option<addr2line::Context<Reader>>>,
    rules: RefCell<FxHashMap<FileOffset, Option<Rc<Rules>>>>,
    places: RefCell<FxHashMap<FileOffset, Rc<[Rc<Place>]>>>,
    functions: RefCell<FxHashMap<FileOffset, Rc<Place>>>,
}

struct JitFunction {
    name: Vec<u8>,
    lines: Vec<Line>,
    cfi: Option<Cfi>,
}

fn remembered<T: Clone>(
    known: &RefCell<FxHashMap<FileOffset, T>>,
    offset: FileOffset,
    work_out: impl FnOnce() -> T,
) -> T {
    let mut known = known.borrow_mut();
    if known.len() == MOST_PLACES {
        known.clear();
    }
    known.entry(offset).or_insert_with(work_out).clone()
}

impl Module {
    pub fn new(path: Option<&Path>, binary: Option<Binary>) -> Self {
        Self {
            path: path.map(|path| path.as_os_str().as_bytes().into()),
            binary,
            ..Self::default()
        }
    }

    /// `path` is the file that named it.
    pub fn jitted(path: &Path, name: Vec<u8>, size: u64, details: Details) -> Self {
        let after_code = FileAddress(JITTED_AT + size.next_multiple_of(8));
        let cfi = details.unwinding.map(|found| Cfi::of_section(found.frames.leak(), after_code));
        let jitted = Some(JitFunction { name, lines: details.lines, cfi });
        Self { jitted, ..Self::new(Some(path), None) }
    }

    pub fn binary(&self) -> Option<&Binary> {
        self.binary.as_ref()
    }

    /// Whether a name was wanted from it, and it had no file to take one from.
    pub fn was_missed(&self) -> bool {
        self.was_missed.get()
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
    pub fn rules(&self, offset: FileOffset) -> Option<Rc<Rules>> {
        let row = || match &self.jitted {
            Some(function) => {
                function.cfi.as_ref()?.row(FileAddress(JITTED_AT + offset.0), || None)
            }
            None => self.locate(offset).and_then(|(binary, address)| binary.frame_row(address)),
        };
        // A thread in the trampoline is at its first instruction or at its system call.
        let trampoline = || {
            let starts = [0, arch::SYSCALL_INSTRUCTION_SIZE]
                .map(|back| FileOffset(offset.0.wrapping_sub(back)));
            starts
                .into_iter()
                .find_map(|start| arch::signal_frame(self.code(start)))
                .map(Rules::of_signal_frame)
        };
        remembered(&self.rules, offset, || {
            trampoline().or_else(|| Rules::new(&row()?)).map(Rc::new)
        })
    }

    pub fn is_entry_code(&self, offset: FileOffset) -> bool {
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

    pub fn is_go(&self) -> bool {
        self.binary.as_ref().is_some_and(|binary| binary.elf.is_go())
    }

    pub fn is_function_start(&self, offset: FileOffset) -> bool {
        (self.jitted.is_some() && offset.0 == 0)
            || self
                .symbol(offset)
                .is_some_and(|(symbol, distance)| symbol.is_function && distance == 0)
    }

    pub fn code(&self, offset: FileOffset) -> &'static [u8] {
        self.locate(offset)
            .and_then(|(binary, address)| binary.elf.bytes_at(address))
            .unwrap_or_default()
    }

    /// False only where the function's own code shows that it keeps no frame pointer.
    pub fn may_keep_frame_pointer(&self, offset: FileOffset) -> bool {
        self.symbol(offset).is_none_or(|(symbol, distance)| {
            let code = self.code(FileOffset(offset.0.wrapping_sub(distance)));
            // V8's built-in functions make their frames late, or run in the interpreter's.
            symbol.name.starts_with(b"Builtins_")
                || arch::keeps_frame_pointer(&code[..code.len().min(symbol.size as usize)])
        })
    }

    /// The functions at `offset`, innermost first. All but the last were inlined.
    pub fn places(&self, offset: FileOffset) -> Rc<[Rc<Place>]> {
        remembered(&self.places, offset, || {
            self.describe(offset).into_iter().map(Rc::new).collect()
        })
    }

    /// The last of those. It has no line, and so needs no debug info where there is a symbol.
    pub fn function(&self, offset: FileOffset) -> Rc<Place> {
        remembered(&self.functions, offset, || {
            let named = self.named(self.blank(offset));
            let described = named.symbol.is_none().then(|| self.describe(offset).pop());
            Rc::new(described.flatten().unwrap_or(named))
        })
    }

    fn blank(&self, offset: FileOffset) -> Place {
        self.was_missed.set(self.binary.is_none());
        Place { module: self.path.clone(), file_offset: offset, ..Place::default() }
    }

    fn named(&self, place: Place) -> Place {
        let offset = place.file_offset;
        if let Some(function) = &self.jitted {
            let before = function.lines.partition_point(|line| line.offset <= offset.0);
            let line = function.lines[..before].last().filter(|line| line.number > 0);
            return Place {
                symbol: Some(function.name.clone()),
                symbol_offset: Some(offset.0),
                file: line.map(|line| line.file.to_vec()),
                line: line.map(|line| line.number),
                ..place
            };
        }
        // The symbol table has the public name, where DWARF often has an internal alias.
        match self.symbol(offset) {
            Some((symbol, distance)) => Place {
                symbol: Some(demangle(symbol.name).into_owned()),
                symbol_offset: Some(distance),
                ..place
            },
            None => place,
        }
    }

    fn describe(&self, offset: FileOffset) -> Vec<Place> {
        let blank = self.blank(offset);
        let mut places = self.source_places(offset, &blank).unwrap_or_default();
        let outermost = Place { inlined: false, ..places.pop().unwrap_or(blank) };
        places.push(self.named(outermost));
        places
    }

    fn source_places(&self, offset: FileOffset, blank: &Place) -> Option<Vec<Place>> {
        let (binary, address) = self.locate(offset).filter(|_| !self.is_terse)?;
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
