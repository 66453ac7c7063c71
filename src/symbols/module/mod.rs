//! One mapped file or one JIT function, and what has been worked out about its addresses so far.

mod code;

use std::cell::{Cell, OnceCell, RefCell};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use super::jit::{Details, Line};
use crate::binary::{Binary, LoneCfi, SourceFrame, Symbol, demangle};
use crate::interpreter::{self, RuntimeFile};
use crate::model::{FileAddress, FileOffset, Place};
use crate::unwind::Code;

/// Garbage call chains could otherwise fill the memory with places.
const MOST_PLACES: usize = 1 << 17;
/// Any address will do for a JIT function, since its unwind data has only distances.
const JITTED_AT: u64 = 1 << 32;

/// No two modules have the same one, even after the first has been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(u64);

pub struct Module {
    id: ModuleId,
    /// None for anonymous memory.
    path: Option<Arc<[u8]>>,
    binary: Option<Binary>,
    jitted: Option<JitFunction>,
    /// Its places have no lines and no inlined functions, which take long to load.
    pub is_terse: bool,
    was_missed: Cell<bool>,
    runtime: OnceCell<Option<Rc<dyn RuntimeFile>>>,
    code: RefCell<FxHashMap<FileOffset, Rc<Code>>>,
    places: RefCell<FxHashMap<FileOffset, Rc<[Arc<Place>]>>>,
    functions: RefCell<FxHashMap<FileOffset, Arc<Place>>>,
}

struct JitFunction {
    name: Vec<u8>,
    lines: Vec<Line>,
    cfi: Option<LoneCfi>,
}

fn remembered<T: Clone>(
    known: &RefCell<FxHashMap<FileOffset, T>>,
    offset: FileOffset,
    work_out: impl FnOnce() -> T,
) -> T {
    let mut known = known.borrow_mut();
    if let Some(found) = known.get(&offset) {
        return found.clone();
    } else if known.len() == MOST_PLACES {
        known.clear();
    }
    known.entry(offset).or_insert_with(work_out).clone()
}

impl Module {
    pub fn new(path: Option<&Path>, binary: Option<Binary>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: ModuleId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            path: path.map(|path| path.as_os_str().as_bytes().into()),
            binary,
            jitted: None,
            is_terse: false,
            was_missed: Cell::new(false),
            runtime: OnceCell::new(),
            code: RefCell::default(),
            places: RefCell::default(),
            functions: RefCell::default(),
        }
    }

    /// `path` is the file that named it.
    pub fn jitted(path: &Path, name: Vec<u8>, size: u64, details: Details) -> Self {
        let after_code = FileAddress(JITTED_AT + size.next_multiple_of(8));
        let cfi = details.unwinding.map(|found| LoneCfi::new(found.frames, after_code));
        let jitted = Some(JitFunction { name, lines: details.lines, cfi });
        Self { jitted, ..Self::new(Some(path), None) }
    }

    pub fn id(&self) -> ModuleId {
        self.id
    }

    pub fn binary(&self) -> Option<&Binary> {
        self.binary.as_ref()
    }

    /// The interpreter that it holds.
    pub fn runtime(&self) -> Option<&Rc<dyn RuntimeFile>> {
        self.runtime.get_or_init(|| interpreter::recognise(self.binary.as_ref()?)).as_ref()
    }

    /// Whether a name was wanted from it, and it had no file to take one from.
    pub fn was_missed(&self) -> bool {
        self.was_missed.get()
    }

    fn locate(&self, offset: FileOffset) -> Option<(&Binary, FileAddress)> {
        let binary = self.binary.as_ref()?;
        Some((binary, binary.elf.address_of(offset)?))
    }

    fn symbol(&self, offset: FileOffset) -> Option<(&Symbol<'_>, u64)> {
        let (binary, address) = self.locate(offset)?;
        let symbol = binary.symbols().containing(address)?;
        Some((symbol, address.0 - symbol.address.0))
    }

    /// The functions at `offset`, innermost first. All but the last were inlined.
    pub fn places(&self, offset: FileOffset) -> Rc<[Arc<Place>]> {
        remembered(&self.places, offset, || {
            self.describe(offset).into_iter().map(Arc::new).collect()
        })
    }

    /// The last of those. It has no line, and so needs no debug info where there is a symbol.
    pub fn function(&self, offset: FileOffset) -> Arc<Place> {
        remembered(&self.functions, offset, || {
            let named = self.named(self.blank(offset));
            let described = named.symbol.is_none().then(|| self.describe(offset).pop());
            Arc::new(described.flatten().unwrap_or(named))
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
        let mut places = self.source_places(offset, &blank);
        let outermost = Place { inlined: false, ..places.pop().unwrap_or(blank) };
        places.push(self.named(outermost));
        places
    }

    fn source_places(&self, offset: FileOffset, blank: &Place) -> Vec<Place> {
        let place = |frame: SourceFrame| Place {
            symbol: frame.function.map(|name| demangle(&name).into_owned()),
            file: frame.file,
            line: frame.line,
            inlined: true,
            ..blank.clone()
        };
        match self.locate(offset) {
            Some((binary, address)) if !self.is_terse => {
                binary.source_frames(address).into_iter().map(place).collect()
            }
            _ => Vec::new(),
        }
    }
}
