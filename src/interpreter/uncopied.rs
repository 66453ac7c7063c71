//! The runtimes of which nothing but the stack is copied during an event. Some have a walker,
//! and the others are recognised only to say that their frames are missing.

use std::rc::Rc;

use super::{Chain, Instance, Memory, RuntimeFile, Started, hotspot, v8};
use crate::binary::Binary;
use crate::model::{Place, Slots};

/// For the file, what a process adds to its addresses, and that process's memory.
pub type StartWalker = fn(&Binary, u64, &Memory) -> Started;

pub struct Uncopied {
    pub language: &'static str,
    /// A symbol that its file exports.
    pub mark: &'static str,
    /// Why a stack lacks its frames, if no walker has been through it.
    pub obstacle: &'static str,
    /// Tells a native frame that stands where its own would be.
    pub stands_in: fn(&Place) -> bool,
    /// Its compiled code uses the frame pointer for other things.
    pub hides_callers: bool,
    pub walker: Option<StartWalker>,
    /// What its file is usually called, without any version.
    pub file_names: &'static [&'static str],
}

const fn unread(language: &'static str, mark: &'static str) -> Uncopied {
    Uncopied {
        language,
        mark,
        obstacle: "rtrace cannot read them",
        stands_in: |_| true,
        hides_callers: false,
        walker: None,
        file_names: &[],
    }
}

pub const fn walked(language: &'static str, mark: &'static str, start: StartWalker) -> Uncopied {
    Uncopied {
        obstacle: "they take call-graph=dwarf, no --raw-stacks, and the right to read the process while it runs",
        stands_in: is_unnamed_code,
        walker: Some(start),
        ..unread(language, mark)
    }
}

pub fn is_unnamed_code(place: &Place) -> bool {
    place.symbol.is_none() && place.module.is_none()
}

static ALL: [Uncopied; 6] = [
    hotspot::RUNTIME,
    v8::RUNTIME,
    unread("Ruby", "ruby_init"),
    unread("PHP", "zend_execute"),
    unread("Perl", "Perl_runops_standard"),
    Uncopied {
        obstacle: "for the compiled ones, start it with DOTNET_PerfMapEnabled=1",
        stands_in: is_unnamed_code,
        ..unread(".NET", "coreclr_initialize")
    },
];

pub fn recognise(binary: &Binary) -> Option<Rc<dyn RuntimeFile>> {
    let found = ALL.iter().find(|runtime| binary.elf.global(runtime.mark).is_some())?;
    Some(Rc::new(found))
}

/// Whether a file is named like one of a runtime that has a walker. That is quick to tell, while
/// its process is young.
pub fn may_have_walker(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_version = |rest: &[u8]| rest.iter().all(|byte| b"0123456789.-".contains(byte));
    let mut names = ALL.iter().flat_map(|runtime| runtime.file_names);
    names.any(|known| name.strip_prefix(known.as_bytes()).is_some_and(is_version))
}

struct Process {
    runtime: &'static Uncopied,
    shift: u64,
}

impl RuntimeFile for &'static Uncopied {
    fn instance(self: Rc<Self>, shift: u64) -> Box<dyn Instance> {
        Box::new(Process { runtime: *self, shift })
    }
}

impl Instance for Process {
    fn language(&self) -> &'static str {
        self.runtime.language
    }

    fn tag(&self) -> Option<u16> {
        None
    }

    fn obstacle(&self) -> Option<&str> {
        Some(self.runtime.obstacle)
    }

    fn is_missed_at(&self, place: &Place) -> bool {
        (self.runtime.stands_in)(place)
    }

    fn hides_callers(&self) -> bool {
        self.runtime.hides_callers
    }

    fn evaluates_at(&self, _: u64) -> bool {
        false
    }

    fn read(&self, _: Slots<'_>, _: Option<&Binary>) -> Option<Rc<Chain>> {
        None
    }

    fn has_walker(&self) -> bool {
        self.runtime.walker.is_some()
    }

    fn walker(&self, binary: &Binary, memory: &Memory) -> Started {
        self.runtime.walker.ok_or(self.runtime.obstacle)?(binary, self.shift, memory)
    }
}
