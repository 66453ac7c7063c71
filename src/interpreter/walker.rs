//! The runtimes whose frames lie on the native stack, and so are in the event's copy of it.
//!
//! What those frames point to is read from the process when the event is decoded. It may have
//! changed by then, so a walker checks all that it reads, and marks a frame that it cannot be sure of.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::{Loaded, Memory, Spliced};
use crate::arch::{self, Function, Registers};
use crate::model::{Abi, FileAddress, Place, StackEnd, Timestamp};
use crate::unwind::{Backtrace, Pc, Rules, StackMemory, analysis};

/// A walker forgets its frames when it has so many.
pub const MOST_REMEMBERED: usize = 1 << 16;

/// The functions of one native frame, innermost first.
pub type Places = Rc<[Arc<Place>]>;

pub trait Walker {
    /// What it has read so far may be out of date for the events to come.
    fn renew(&mut self, memory: &Memory, now: &dyn Fn() -> Timestamp);

    /// None if the code is not the runtime's.
    fn step(&mut self, memory: &Memory, frame: &RawFrame<'_>) -> Option<Step>;

    /// The threads that wait for one of the runtime's own locks just now.
    fn lock_waits(&self, _: &Memory) -> Vec<LockWait> {
        Vec::new()
    }
}

/// None until the runtime has set itself up. An error says why its frames cannot be read.
pub type Started = Result<Option<Box<dyn Walker>>, String>;

/// Threads have the ids that their process knows them by.
pub struct LockWait {
    pub thread: u32,
    pub kind: &'static str,
    pub name: Vec<u8>,
    pub owner: Option<u32>,
    /// Otherwise any timeout of the thread's call only makes it look again.
    pub may_time_out: bool,
}

/// A frame in code that has no unwind data.
pub struct RawFrame<'a> {
    pub pc: Pc,
    pub registers: &'a Registers,
    pub stack: &'a dyn StackMemory,
    /// Whether the code was made at run time. Otherwise it is in the runtime's own file.
    pub is_generated: bool,
    /// That of the event.
    pub time: Timestamp,
}

pub struct Step {
    pub meaning: Meaning,
    pub caller: Result<Registers, StackEnd>,
}

/// What a native frame stands for.
#[derive(Clone)]
pub struct Meaning {
    pub places: Places,
    /// Whether the native frame is shown too, above them.
    pub keeps_native: bool,
}

/// The frames of a backtrace that a walker has stepped through, each with its index there.
#[derive(Default)]
pub struct Walked(pub Vec<(usize, Meaning)>);

/// A process that has such a runtime.
pub struct Managed {
    memory: Memory,
    walker: OnceCell<Result<RefCell<Box<dyn Walker>>, String>>,
    /// Nothing that is remembered of the memory is older.
    renewed: Cell<Timestamp>,
}

impl Managed {
    pub fn new(memory: Memory) -> Self {
        Self { memory, walker: OnceCell::new(), renewed: Cell::default() }
    }

    pub fn renew(&self, now: &dyn Fn() -> Timestamp) {
        self.renewed.set(now());
        self.memory.forget();
        if let Some(Ok(walker)) = self.walker.get() {
            walker.borrow_mut().renew(&self.memory, now);
        }
    }

    pub fn is_older_than(&self, event: Timestamp) -> bool {
        self.renewed.get() < event
    }

    /// What the process has done before `now` cannot be told from what it has done since an earlier event.
    pub fn start(&self, runtime: Loaded<'_>, now: &dyn Fn() -> Timestamp) {
        if self.walker.get().is_some() {
            return;
        }
        self.memory.forget();
        if let Some(mut started) = runtime.instance.walker(runtime.binary, &self.memory).transpose()
        {
            if let Ok(walker) = &mut started {
                walker.renew(&self.memory, now);
            }
            let _ = self.walker.set(started.map(RefCell::new));
        }
    }

    pub fn step(&self, frame: &RawFrame<'_>) -> Option<Step> {
        self.walker.get()?.as_ref().ok()?.borrow_mut().step(&self.memory, frame)
    }

    /// Also while the runtime is setting itself up, and so has no frames.
    pub fn is_readable(&self, runtime: Loaded<'_>) -> bool {
        self.walker
            .get()
            .map_or_else(|| self.memory.word(runtime.start, 0).is_some(), Result::is_ok)
    }

    /// Why it can have no walker.
    pub fn obstacle(&self) -> Option<&str> {
        self.walker.get()?.as_ref().err().map(String::as_str)
    }
}

impl Meaning {
    pub fn native() -> Self {
        Self { places: Rc::new([]), keeps_native: true }
    }

    pub fn of(places: Places) -> Self {
        Self { places, keeps_native: false }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(&*self.places, [only] if only.symbol.is_none())
    }

    pub fn unknown(language: &'static str) -> Self {
        Self::of(Rc::new([Arc::new(Place { language: Some(language), ..Place::default() })]))
    }
}

impl Walked {
    /// Whether a frame is marked as unknown, other than one that was running.
    pub fn has_gaps(&self) -> bool {
        let waiting = self.0.iter().filter(|(index, _)| *index > 0);
        waiting.flat_map(|(_, meaning)| meaning.places.iter()).any(|place| place.symbol.is_none())
    }

    /// Puts the runtime's frames among those of `backtrace`, which `frames` has in their order.
    pub fn splice<'a>(
        &'a self,
        backtrace: &Backtrace,
        frames: Vec<Spliced<'a>>,
    ) -> Vec<Spliced<'a>> {
        if self.0.is_empty() {
            return frames;
        }
        let (mut all, mut walked) = (Vec::with_capacity(frames.len()), self.0.iter().peekable());
        for frame in frames {
            let is_it = |(index, _): &&(usize, Meaning)| match (frame, backtrace.frames.get(*index))
            {
                (Spliced::Native(one), Some(other)) => std::ptr::eq(one, other),
                _ => false,
            };
            let meaning = walked.next_if(is_it).map(|(_, meaning)| meaning);
            if meaning.is_none_or(|meaning| meaning.keeps_native) {
                all.push(frame);
            }
            if let Some(meaning) = meaning {
                all.extend(meaning.places.iter().map(Spliced::Interpreted));
            }
        }
        all
    }
}

impl RawFrame<'_> {
    /// The word that lies so many words above `base` on the stack.
    #[inline]
    pub fn slot(&self, base: u64, words: i64) -> Result<u64, StackEnd> {
        self.stack.read(base.wrapping_add_signed(8 * words), 8)
    }

    /// For a thread that was stopped in the function at `start`: the rules by which to leave it, if
    /// it is still making its frame, or already taking it down.
    pub fn rules_at_edge(&self, memory: &Memory, start: u64) -> Option<Rules> {
        const LONGEST_PROLOGUE: u64 = 160;
        const LONGEST_EPILOGUE: u64 = 48;
        if self.pc.is_return() {
            return None;
        }
        let pc = self.pc.address();
        let made = if pc.wrapping_sub(start) < LONGEST_PROLOGUE {
            analysis::since_entry(start, pc, steps(memory, start, LONGEST_PROLOGUE))
        } else {
            None
        };
        made.or_else(|| analysis::until_return(pc, false, steps(memory, pc, LONGEST_EPILOGUE)))
    }
}

/// The instructions within `reach` bytes from `start`.
pub fn steps(memory: &Memory, start: u64, reach: u64) -> impl Fn(u64) -> Option<arch::Step> {
    const LONGEST_INSTRUCTION: u64 = 16;
    move |address| {
        if address.wrapping_sub(start) >= reach {
            return None;
        }
        let code = memory.bytes(address, LONGEST_INSTRUCTION)?;
        Function { abi: Abi::Native, start: FileAddress(address), code: &code }.steps().next()
    }
}

/// For a function that has made a call from within others that may have been inlined into it.
pub fn beneath_unknown(language: &'static str, outer: &[Arc<Place>]) -> Places {
    Meaning::unknown(language).places.iter().chain(outer).cloned().collect()
}

pub fn follows_call(memory: &Memory, address: u64) -> bool {
    memory.bytes(address.wrapping_sub(8), 8).is_some_and(|code| arch::ends_with_call(&code))
}
