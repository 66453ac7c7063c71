//! Whether the processes run now or were recorded, which decides where their files are.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::SystemTime;

use crate::interpreter;
use crate::model::{Clock, Timestamp};
use crate::os::memory_keeper::MemoryKeeper;

const MOST_WARNINGS: usize = 20;

pub struct Environment {
    pub mode: Mode,
    pub clock: Clock,
    /// None where stacks are to have only native frames.
    pub interpreted: Option<interpreter::Reader>,
    pub hides_native_frames: bool,
    pub keeper: Option<Rc<MemoryKeeper>>,
    warnings: RefCell<BTreeSet<String>>,
}

pub enum Mode {
    Live {
        /// Called before an event is held back, so that the earlier ones are not.
        before_waiting: Box<dyn Fn()>,
        /// Whether the target soon waits too.
        holds_up_target: bool,
    },
    /// Live too, but frames need no names, and copied stacks are kept as they are.
    Record,
    Replay {
        /// No file was mapped later than this.
        ended: SystemTime,
        /// Whether its kernel is the running one. None if the recording's header does not say.
        same_kernel: Option<bool>,
        /// The kernel's build-id.
        kernel: Option<Vec<u8>>,
    },
}

impl Environment {
    pub fn new(mode: Mode, clock: Clock) -> Self {
        Self {
            mode,
            clock,
            interpreted: None,
            hides_native_frames: false,
            keeper: None,
            warnings: RefCell::default(),
        }
    }

    /// A recorder stores an interpreter's frames as they were copied.
    pub fn with_interpreters(self, are_wanted: bool, hides_native_frames: bool) -> Self {
        let are_shown = are_wanted && !matches!(self.mode, Mode::Record);
        Self {
            interpreted: are_shown.then(interpreter::Reader::default),
            hides_native_frames,
            ..self
        }
    }

    pub fn with_keeper(self, keeper: Option<Rc<MemoryKeeper>>) -> Self {
        Self { keeper, ..self }
    }

    /// Whether a runtime's frames are read from its running process.
    pub fn reads_processes(&self) -> bool {
        self.interpreted.is_some() && !self.is_replay()
    }

    pub fn is_replay(&self) -> bool {
        matches!(self.mode, Mode::Replay { .. })
    }

    /// Time zero is that of what was there before the trace.
    pub fn wall_time(&self, time: Timestamp) -> Option<SystemTime> {
        (time.0 > 0 && self.clock.has_wall_time()).then(|| self.clock.wall_time(time))
    }

    /// The same, or else a time that is no earlier.
    pub fn latest_wall_time(&self, time: Timestamp) -> SystemTime {
        self.wall_time(time).unwrap_or_else(|| match self.mode {
            Mode::Replay { ended, .. } => ended,
            _ => SystemTime::now(),
        })
    }

    /// Each is kept once, for the end of the run.
    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.len() < MOST_WARNINGS {
            warnings.insert(warning);
        }
    }

    pub fn take_warnings(&self) -> BTreeSet<String> {
        self.warnings.take()
    }
}
