//! Telling a file that holds CPython, and which version it is, by the symbols that it exports.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::layout::{LAYOUTS, Layout, build_number};
use super::program::{self, tag};
use super::reader::Reader;
use crate::arch::JumpTarget;
use crate::binary::Binary;
use crate::fetch::{Limits, Program};
use crate::interpreter::{Chain, Instance, Runtime, RuntimeFile};
use crate::model::{Abi, FileAddress, Slots, little_endian};
use crate::unwind::Rules;

pub struct CPython;

#[derive(Default)]
struct File {
    /// The number of its layout, or why its frames cannot be read. None for a file that was not found.
    version: Option<Result<u64, String>>,
    /// The code of the loop that runs frames.
    evaluator: Vec<Range<u64>>,
    /// It goes by the contents of a copy, so all the file's processes can share it.
    reader: RefCell<Reader>,
}

#[derive(Default)]
struct Process {
    file: Rc<File>,
    shift: u64,
}

impl Runtime for CPython {
    fn tag(&self) -> u16 {
        0
    }

    fn recognise(&self, binary: &Binary) -> Option<Rc<dyn RuntimeFile>> {
        // Every version has this one, but only up to 3.5 is it the loop itself.
        binary.elf.global("PyEval_EvalFrameEx")?;
        let evaluator = binary.elf.global("_PyEval_EvalFrameDefault");
        let evaluator = evaluator.map_or_else(Vec::new, |whole| with_parts(binary, whole));
        Some(Rc::new(File { version: Some(version(binary)), evaluator, ..File::default() }))
    }

    fn program(&self) -> Program {
        program::program()
    }

    fn limits(&self) -> Limits {
        program::limits()
    }

    fn without_file(&self) -> Box<dyn Instance> {
        Box::<Process>::default()
    }
}

impl RuntimeFile for File {
    fn instance(self: Rc<Self>, shift: u64) -> Box<dyn Instance> {
        Box::new(Process { file: self, shift })
    }
}

impl Instance for Process {
    fn language(&self) -> &'static str {
        "Python"
    }

    fn tag(&self) -> Option<u16> {
        Some(CPython.tag())
    }

    fn obstacle(&self) -> Option<&str> {
        self.file.version.as_ref()?.as_ref().err().map(String::as_str)
    }

    fn evaluates_at(&self, address: u64) -> bool {
        self.file.evaluator.iter().any(|range| range.contains(&address.wrapping_sub(self.shift)))
    }

    fn read(&self, copy: Slots<'_>, binary: Option<&Binary>) -> Option<Rc<Chain>> {
        let layout = Layout::of(copy.word(tag::BUILD)?)?;
        if self.file.version.as_ref().is_some_and(|version| *version != Ok(layout.build())) {
            return None;
        }
        Some(self.file.reader.borrow_mut().read(copy, layout, binary, self.shift))
    }
}

fn version(binary: &Binary) -> Result<u64, String> {
    let elf = &binary.elf;
    let has = |name| elf.global(name).is_some();
    let [oldest, .., newest] = LAYOUTS.map(|layout| layout.minor);
    let unknown =
        |what: &str| format!("it is {what}, and rtrace reads CPython 3.{oldest} to 3.{newest}");
    if elf.abi != Abi::Native {
        return Err("it is a 32-bit build of Python".into());
    }
    // Only that build has this function, and it lays its objects out in its own way.
    let build = |minor: u8| build_number(minor.into(), has("_Py_DecRefShared"));
    let number = elf.global("Py_Version");
    let number = number.and_then(|found| elf.bytes_at(FileAddress(found.start))?.get(..4));
    match number.map(|bytes| (little_endian(bytes) as u32).to_be_bytes()) {
        Some([major, minor, _, release]) if release >> 4 == 0xa => {
            Err(format!("it is an alpha release of Python {major}.{minor}"))
        }
        Some([3, minor, ..]) if Layout::of(build(minor)).is_some() => Ok(build(minor)),
        Some([3, minor, ..]) if Layout::of(minor.into()).is_some() => {
            Err(format!("it is a free-threaded build of Python 3.{minor}"))
        }
        Some([major, minor, ..]) => Err(unknown(&format!("Python {major}.{minor}"))),
        // Before 3.11 only the functions that each version added tell it.
        None if has("Py_NewRef") => Ok(10),
        None if has("PyFrame_GetCode") => Ok(9),
        None => Err(unknown("an older Python")),
    }
}

/// A function's code, and the rarely run parts that the compiler has moved elsewhere. A jump to
/// one of those finds the frame still there, and a tail call does not.
fn with_parts(binary: &Binary, whole: Range<u64>) -> Vec<Range<u64>> {
    let mut parts = vec![whole.clone()];
    let mut unvisited = 0;
    while let Some(part) = parts.get(unvisited).cloned() {
        unvisited += 1;
        let Some(mut code) = binary.code_from(FileAddress(part.start)) else { continue };
        code.code = code.code.get(..part.end.wrapping_sub(part.start) as usize).unwrap_or_default();
        for departure in code.departures().unwrap_or_default() {
            if let JumpTarget::Fixed(target) = departure.to
                && !parts.iter().any(|known| known.contains(&target.0))
                && let Some(row) = binary.frame_row(target)
                && Rules::new(&row).is_some_and(|rules| !rules.has_no_frame(code.abi))
            {
                parts.push(row.function);
            }
        }
    }
    parts
}
