//! What the unwinder asks about the code at an address.

use std::rc::Rc;

use super::{FrameKind, Pc, Rules};
use crate::model::Abi;

/// The code of one process at one time.
pub trait CodeMap {
    /// None where nothing is known to be mapped.
    fn code_at(&self, address: u64) -> Option<Rc<Code>>;
}

/// All that unwinding needs to know of one address. It is the same in every process.
#[derive(Default)]
pub struct Code {
    pub coverage: Coverage,
    pub is_jitted: bool,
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
    /// For a probe here, a kernel of 6.12 or later adds the caller to its chain.
    pub kernel_adds_caller: bool,
}

/// The call frame information that applies at an address.
#[derive(Default)]
pub struct Coverage {
    rules: Option<Rules>,
    /// The rules that end just before an address that has none.
    preceding: Option<Box<Rules>>,
}

impl Coverage {
    /// `rules_at` gives the rules at a distance in bytes from the address.
    pub fn new(rules_at: impl Fn(i64) -> Option<Rules>) -> Self {
        if let Some(rules) = rules_at(0) {
            return Self { rules: Some(rules), preceding: None };
        }
        // The 32-bit vDSO does not start a trampoline's unwind data one byte early, as others do.
        let trampoline = rules_at(1).filter(|rules| rules.is_signal_frame);
        Self { rules: trampoline, preceding: rules_at(-1).map(Box::new) }
    }
}

/// A frame, with the code that it is executing.
pub(super) struct Position {
    pub pc: Pc,
    pub code: Rc<Code>,
}

impl Position {
    pub fn rules(&self) -> Option<&Rules> {
        let Coverage { rules, preceding } = &self.code.coverage;
        match (self.pc, preceding) {
            // glibc ends clone's unwind data just before its system call, which changes no frame.
            (Pc::AfterSyscall(_), Some(preceding)) => Some(preceding),
            _ => rules.as_ref(),
        }
    }

    pub fn kind(&self) -> FrameKind {
        if self.is_signal_frame() {
            FrameKind::Signal
        } else if self.code.is_jitted {
            FrameKind::Jit
        } else {
            FrameKind::Native
        }
    }

    pub fn is_signal_frame(&self) -> bool {
        self.rules().is_some_and(|rules| rules.is_signal_frame)
    }

    pub fn is_outermost(&self) -> bool {
        self.code.is_runtime_root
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

    /// What the address that the caller resumes at points to.
    pub fn caller_pc(&self, address: u64) -> Pc {
        if self.is_signal_frame() { Pc::Instruction(address) } else { Pc::Return(address) }
    }
}
