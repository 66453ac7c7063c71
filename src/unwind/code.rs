//! What the unwinder asks about the code at an address.

use std::rc::Rc;

use super::{FrameKind, Pc, Rules, StackMemory};
use crate::arch::Registers;
use crate::model::{Abi, StackEnd};

/// The code of one process at one time.
pub trait CodeMap {
    /// None where nothing is known to be mapped.
    fn code_at(&self, address: u64) -> Option<Rc<Code>>;

    /// Rules that need only the stack pointer, for a function whose own need its frame pointer.
    fn rules_by_stack_pointer(&self, _address: u64) -> Option<Rules> {
        None
    }

    /// The caller of a frame, given with its index, if a language's runtime knows that frame as its own.
    fn runtime_step(
        &self,
        _: (usize, Pc),
        _: &Registers,
        _: &dyn StackMemory,
    ) -> Option<Result<Registers, StackEnd>> {
        None
    }
}

/// All that unwinding needs to know of one address. It is the same in every process.
#[derive(Default)]
pub struct Code {
    pub coverage: Coverage,
    pub is_jitted: bool,
    /// It has no unwind data, and may be code that a runtime's own compiler made for its file.
    pub may_be_built_in: bool,
    /// A system call instruction starts here.
    pub is_syscall: bool,
    pub is_function_start: bool,
    /// The function's own instructions show that it keeps no frame pointer.
    pub omits_frame_pointer: bool,
    /// Go describes its frames by the stack pointer, though it keeps a frame pointer too.
    pub is_go: bool,
    /// It follows its file's entry point, and so has no caller unless rules say otherwise.
    pub is_entry_code: bool,
    /// Goroutines or contexts start in this function, whose rules do not say so.
    pub is_runtime_root: bool,
    /// Its function has moved to another stack, which its rules do not say.
    pub has_switched_stacks: bool,
    /// A runtime has made its function seem to be called, from wherever the program was.
    pub interrupts_caller: bool,
    /// This byte ends a call.
    pub ends_call: bool,
    /// What the instructions show where there is no unwind data: for a frame that runs here, and
    /// for one that waits for a call that ends here.
    pub inferred: [Option<Box<Rules>>; 2],
    /// For a probe here, a kernel of 6.12 or later adds the caller to its chain.
    pub kernel_adds_caller: bool,
}

/// The call frame information that applies at an address.
#[derive(Default)]
pub struct Coverage {
    rules: Option<Rules>,
    /// The rules that end just before an address that has none.
    preceding: Option<Box<Rules>>,
    /// Those of a signal trampoline that starts at the next byte, and does not say so a byte early.
    trampoline: Option<Box<Rules>>,
}

impl Coverage {
    /// `rules_at` gives the rules at a distance in bytes from the address.
    pub fn new(rules_at: impl Fn(i64) -> Option<Rules>) -> Self {
        let rules = rules_at(0);
        let preceding = rules.is_none().then(|| rules_at(-1)).flatten().map(Box::new);
        let trampoline = rules_at(1).filter(|rules| rules.is_signal_frame).map(Box::new);
        Self { rules, preceding, trampoline }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_none() && self.trampoline.is_none()
    }
}

/// A frame, with the code that it is executing.
pub(super) struct Position {
    pub pc: Pc,
    pub code: Rc<Code>,
}

impl Position {
    pub fn rules(&self) -> Option<&Rules> {
        let Coverage { rules, preceding, trampoline } = &self.code.coverage;
        match (self.pc, preceding, trampoline) {
            // glibc ends clone's unwind data just before its system call, which changes no frame.
            (Pc::AfterSyscall(_), Some(preceding), _) => Some(preceding),
            (Pc::Return(_), _, Some(trampoline)) => Some(trampoline),
            _ => rules.as_ref(),
        }
    }

    pub fn inferred_rules(&self) -> Option<&Rules> {
        self.code.inferred[usize::from(self.pc.is_return())].as_deref()
    }

    #[inline]
    pub fn kind(&self) -> FrameKind {
        if self.is_signal_frame() {
            FrameKind::Signal
        } else if self.code.is_jitted {
            FrameKind::Jit
        } else {
            FrameKind::Native
        }
    }

    #[inline]
    pub fn is_signal_frame(&self) -> bool {
        self.rules().is_some_and(|rules| rules.is_signal_frame)
    }

    #[inline]
    pub fn is_outermost(&self) -> bool {
        (self.code.is_runtime_root && !self.is_signal_frame())
            || self.rules().map_or(self.code.is_entry_code, Rules::is_outermost)
    }

    /// Whether the function has yet to run its first instruction.
    pub fn is_at_entry(&self) -> bool {
        !self.pc.is_return() && self.code.is_function_start
    }

    /// Whether the frame pointer points at this frame's record.
    pub fn keeps_frame_pointer(&self, abi: Abi) -> bool {
        match self.rules() {
            Some(rules) => {
                rules.keeps_frame_pointer(abi) || (self.code.is_go && !rules.has_no_frame(abi))
            }
            None => !self.code.omits_frame_pointer && !self.is_at_entry(),
        }
    }

    /// Whether its caller stopped before an instruction, and not in a call.
    #[inline]
    pub fn has_interrupted(&self) -> bool {
        self.is_signal_frame() || self.code.interrupts_caller
    }

    /// What the address that the caller resumes at points to.
    #[inline]
    pub fn caller_pc(&self, address: u64) -> Pc {
        if self.has_interrupted() { Pc::Instruction(address) } else { Pc::Return(address) }
    }
}
