//! The frames of interpreted and JIT-compiled code, and their places among the native ones.
//!
//! Where a language keeps its frames apart from the native stack, it is three things: a [`Runtime`],
//! which recognises files and has a fetch program that copies a thread's frames during the event; a
//! [`RuntimeFile`] for each file that holds it; and an [`Instance`] for each process, which turns a
//! copy into a [`Chain`]. To add one, give it a folder and a place in [`RUNTIMES`].
//!
//! Where they lie on the native stack, it is a [`Walker`], with a folder and a row in `uncopied.rs`.
//!
//! Depends on `arch`, `binary`, `fetch`, `model` and `unwind`.

mod hotspot;
#[cfg(test)]
pub mod images;
mod memory;
mod python;
mod splice;
mod stored;
mod thread_values;
mod uncopied;
mod v8;
mod walker;

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

pub use memory::Memory;
pub use splice::{Spliced, splice};
pub use uncopied::may_have_walker;
pub use walker::{LockWait, Managed, RawFrame, Walked};
use walker::{Meaning, Places, Started, Step, Walker};

use crate::binary::Binary;
use crate::fetch::{Limits, Program};
use crate::model::{Place, Slot, Slots};

/// Their programs are tried in this order, and the first that finds frames gives the event's copy.
const RUNTIMES: &[&dyn Runtime] = &[&python::CPython];

pub trait Runtime {
    /// The tag of its `Interpreter` slots. Recordings store it, so it never changes.
    fn tag(&self) -> u16;

    fn recognise(&self, binary: &Binary) -> Option<Rc<dyn RuntimeFile>>;

    /// Its one input is the thread pointer. For a thread that has none of its frames, it discards
    /// before it has added a slot.
    fn program(&self) -> Program;

    fn limits(&self) -> Limits;

    /// Stands for all the processes whose file of this runtime was not found.
    fn without_file(&self) -> Box<dyn Instance>;
}

/// What a runtime has learnt of a file that holds it.
pub trait RuntimeFile {
    /// For a process that adds `shift` to the file's addresses.
    fn instance(self: Rc<Self>, shift: u64) -> Box<dyn Instance>;
}

/// What a runtime has learnt of one process.
pub trait Instance {
    /// For messages.
    fn language(&self) -> &'static str;

    /// That of its `Runtime`, if it has one.
    fn tag(&self) -> Option<u16>;

    /// Why none of its frames can be read.
    fn obstacle(&self) -> Option<&str>;

    /// Under an obstacle, whether a stack that has this native frame lacks any of its own.
    fn is_missed_at(&self, _: &Place) -> bool {
        true
    }

    /// Whether the step from such a frame may pass over callers.
    fn hides_callers(&self) -> bool {
        false
    }

    /// Whether the code at `address` is the loop that runs interpreted frames.
    fn evaluates_at(&self, address: u64) -> bool;

    /// None if the slots of its program do not fit `binary`, the file that it was made from.
    fn read(&self, copy: Slots<'_>, binary: Option<&Binary>) -> Option<Rc<Chain>>;

    fn has_walker(&self) -> bool {
        false
    }

    fn walker(&self, _: &Binary, _: &Memory) -> Started {
        Ok(None)
    }
}

pub fn recognise(binary: &Binary) -> Option<Rc<dyn RuntimeFile>> {
    RUNTIMES
        .iter()
        .find_map(|runtime| runtime.recognise(binary))
        .or_else(|| uncopied::recognise(binary))
}

/// The program that copies a thread's frames, whichever runtime has them.
pub fn program() -> Program {
    Program::first_of(RUNTIMES.iter().map(|runtime| (runtime.tag(), runtime.program())).collect())
}

pub fn limits() -> Limits {
    RUNTIMES.iter().map(|runtime| runtime.limits()).fold(Limits::default(), Limits::max)
}

/// The instance for one process's mapping of a file, made when it is first needed.
#[derive(Default)]
pub struct LazyInstance(pub OnceCell<Option<Box<dyn Instance>>>);

/// A forked child's memory goes its own way, so the child learns for itself.
impl Clone for LazyInstance {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// A runtime as one process has it.
#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    pub instance: &'a dyn Instance,
    pub binary: &'a Binary,
    /// Where the process has its code.
    pub start: u64,
}

/// Hands each event's copy to the runtime that its tag names.
pub struct Reader {
    without_files: Vec<Box<dyn Instance>>,
    restorer: stored::Restorer,
}

impl Default for Reader {
    fn default() -> Self {
        let without_files = RUNTIMES.iter().map(|runtime| runtime.without_file()).collect();
        Self { without_files, restorer: stored::Restorer::default() }
    }
}

impl Reader {
    /// What a walker found when the event was recorded.
    pub fn walked(&self, copied: Slots<'_>) -> Option<Walked> {
        self.restorer.restore(copied)
    }

    /// The frames in an `Interpreter` slot of a process that has `loaded`, and who has read them.
    /// None also for a language that only a later release knows.
    pub fn read<'a>(
        &'a self,
        copy: Slot<'_>,
        loaded: impl Iterator<Item = Loaded<'a>>,
    ) -> Option<(Rc<Chain>, &'a dyn Instance)> {
        let with_files = loaded.map(|loaded| (loaded.instance, Some(loaded.binary)));
        let mut all = with_files.chain(self.without_files.iter().map(|it| (it.as_ref(), None)));
        let (instance, binary) = all.find(|(instance, _)| instance.tag() == Some(copy.tag))?;
        Some((instance.read(Slots(copy.data), binary)?, instance))
    }
}

/// One thread's interpreted frames, innermost first.
#[derive(Default)]
pub struct Chain {
    pub places: Vec<Arc<Place>>,
    pub activations: Vec<Activation>,
    /// The first so many may be those of another thread, which has borrowed this one's state.
    pub doubtful: usize,
    /// The record had no room for all of it.
    pub is_cut: bool,
}

/// The frames that one native call of the interpreter's loop is running.
pub struct Activation {
    pub places: Range<usize>,
    /// An address within that call's native frame, where the interpreter notes one.
    pub stack_address: Option<u64>,
}

impl Chain {
    fn placed(&self) -> usize {
        self.activations.last().map_or(0, |last| last.places.end)
    }

    /// Makes one of the frames that belong to none yet.
    fn end_activation(&mut self, stack_address: Option<u64>) {
        let places = self.placed()..self.places.len();
        self.activations.push(Activation { places, stack_address });
    }
}
