//! The runtimes that are recognised only to say that their frames are missing.

use std::rc::Rc;

use super::{Chain, Instance, RuntimeFile};
use crate::binary::Binary;
use crate::model::{Place, Slots};

pub struct Unread {
    language: &'static str,
    /// A symbol that its file exports.
    mark: &'static str,
    obstacle: &'static str,
    /// Tells a native frame that stands where its own would be.
    stands_in: fn(&Place) -> bool,
    /// Its compiled code uses the frame pointer for other things.
    hides_callers: bool,
}

const fn interpreter(language: &'static str, mark: &'static str) -> Unread {
    let obstacle = "rtrace cannot read them";
    Unread { language, mark, obstacle, stands_in: |_| true, hides_callers: false }
}

fn is_unnamed_code(place: &Place) -> bool {
    place.symbol.is_none() && place.module.is_none()
}

static ALL: [Unread; 6] = [
    interpreter("Ruby", "ruby_init"),
    interpreter("PHP", "zend_execute"),
    interpreter("Perl", "Perl_runops_standard"),
    Unread {
        obstacle: "for the compiled ones, start it with DOTNET_PerfMapEnabled=1",
        stands_in: is_unnamed_code,
        ..interpreter(".NET", "coreclr_initialize")
    },
    Unread {
        obstacle: "for the compiled ones, start it with -XX:+PreserveFramePointer -agentpath:/PATH/librtrace_jvmti.so",
        stands_in: is_unnamed_code,
        hides_callers: true,
        ..interpreter("Java", "gHotSpotVMStructs")
    },
    Unread {
        obstacle: "start it with --perf-basic-prof --interpreted-frames-native-stack",
        stands_in: |place| {
            let name = place.symbol.as_deref().unwrap_or_default();
            is_unnamed_code(place) || name == b"Builtins_InterpreterEntryTrampoline"
        },
        ..interpreter("JavaScript", "v8dbg_SmiTag")
    },
];

pub fn recognise(binary: &Binary) -> Option<Rc<dyn RuntimeFile>> {
    let found = ALL.iter().find(|runtime| binary.elf.global(runtime.mark).is_some())?;
    Some(Rc::new(found))
}

impl RuntimeFile for &'static Unread {
    fn instance(self: Rc<Self>, _: u64) -> Box<dyn Instance> {
        Box::new(*self)
    }
}

impl Instance for &'static Unread {
    fn language(&self) -> &'static str {
        self.language
    }

    fn tag(&self) -> Option<u16> {
        None
    }

    fn obstacle(&self) -> Option<&str> {
        Some(self.obstacle)
    }

    fn is_missed_at(&self, place: &Place) -> bool {
        (self.stands_in)(place)
    }

    fn hides_callers(&self) -> bool {
        self.hides_callers
    }

    fn evaluates_at(&self, _: u64) -> bool {
        false
    }

    fn read(&self, _: Slots<'_>, _: Option<&Binary>) -> Option<Rc<Chain>> {
        None
    }
}
