//! What a module can tell the unwinder about one of its addresses.

use std::rc::Rc;

use super::{JITTED_AT, Module, remembered};
use crate::arch;
use crate::binary::Symbol;
use crate::model::{Abi, FileAddress, FileOffset};
use crate::unwind::{Code, Coverage, Rules, analysis};

/// Entry code with no unwind data, like the loader's, makes its calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 80;

/// Where goroutines, Go's threads and contexts start.
const RUNTIME_ROOTS: [&[u8]; 4] =
    [b"runtime.goexit", b"runtime.mstart", b"runtime.rt0_go", b"__start_context"];

/// Go's signal handler makes a goroutine seem to have called these.
const INJECTED_CALLS: [&[u8]; 3] =
    [b"runtime.asyncPreempt", b"runtime.sigpanic", b"runtime.sigpanic0"];

fn is_among(names: &[&[u8]], name: &[u8]) -> bool {
    names.contains(&name.strip_suffix(b".abi0").unwrap_or(name))
}

impl Module {
    pub fn code(&self, offset: FileOffset) -> Rc<Code> {
        remembered(&self.code, offset, || Rc::new(self.examine(offset)))
    }

    fn examine(&self, offset: FileOffset) -> Code {
        let (symbol, bytes) = (self.symbol(offset), self.bytes(offset));
        let is_go = self.binary.as_ref().is_some_and(|binary| binary.elf.is_go());
        let described = (symbol.is_none() && is_go).then(|| self.function(offset));
        let name = match symbol {
            Some((symbol, _)) => symbol.name,
            // Go's linker can leave out the symbols and keep DWARF.
            None => {
                described.as_ref().and_then(|place| place.symbol.as_deref()).unwrap_or_default()
            }
        };
        let coverage = Coverage::new(|distance| {
            self.rules(FileOffset(offset.0.wrapping_add_signed(distance)))
        });
        // V8's built-in functions make their frames late, or run in the interpreter's.
        let is_conventional = !name.starts_with(b"Builtins_");
        let omits_frame_pointer = symbol.is_some_and(|(symbol, distance)| {
            let code = self.bytes(FileOffset(offset.0.wrapping_sub(distance)));
            is_conventional
                && !arch::keeps_frame_pointer(&code[..code.len().min(symbol.size as usize)])
        });
        let needs_analysis = coverage.is_empty() && is_conventional;
        let is_go_runtime = is_go && (name.starts_with(b"runtime.") || name == b"gogo");
        Code {
            may_be_built_in: coverage.is_empty() && (symbol.is_none() || !is_conventional),
            coverage,
            is_jitted: self.jitted.is_some(),
            is_syscall: arch::is_syscall(bytes),
            is_function_start: (self.jitted.is_some() && offset.0 == 0)
                || symbol.is_some_and(|(symbol, distance)| symbol.is_function && distance == 0),
            omits_frame_pointer,
            is_go,
            is_entry_code: self.is_entry_code(offset, symbol.map(|(symbol, _)| symbol)),
            is_runtime_root: is_among(&RUNTIME_ROOTS, name),
            has_switched_stacks: is_go_runtime && self.has_switched_stacks(offset),
            interrupts_caller: is_among(&INJECTED_CALLS, name),
            ends_call: self.ends_call(offset),
            inferred: needs_analysis
                .then(|| self.infer_rules(offset))
                .flatten()
                .unwrap_or_default(),
            kernel_adds_caller: arch::kernel_sees_entry(bytes),
        }
    }

    fn rules(&self, offset: FileOffset) -> Option<Rules> {
        let is_native = self.binary.as_ref().is_some_and(|binary| binary.elf.abi == Abi::Native);
        // A thread in the trampoline is at its first instruction or at its system call.
        let is_at_call = arch::is_syscall(self.bytes(offset));
        let starts = if is_at_call { &arch::TRAMPOLINE_STARTS[..] } else { &[] };
        for back in starts.iter().chain(&[0]) {
            if is_native
                && let Some(at) =
                    arch::signal_frame(self.bytes(FileOffset(offset.0.wrapping_sub(*back))))
            {
                return Some(Rules::of_signal_frame(at));
            }
        }
        let row = match &self.jitted {
            Some(function) => {
                function.cfi.as_ref()?.row(FileAddress(JITTED_AT.wrapping_add(offset.0)))
            }
            None => self.locate(offset).and_then(|(binary, address)| binary.frame_row(address)),
        };
        Rules::new(&row?)
    }

    fn ends_call(&self, offset: FileOffset) -> bool {
        /// No call is longer.
        const REACH: usize = 8;
        let before = self.bytes(FileOffset(offset.0.wrapping_sub(REACH as u64 - 1)));
        before.get(..REACH).is_some_and(arch::ends_with_call)
    }

    /// Judged by all that comes earlier in the function, so it may also hold after a switch back.
    fn has_switched_stacks(&self, offset: FileOffset) -> bool {
        let Some((binary, address)) = self.locate(offset) else { return false };
        binary.bounded_code_around(address).is_some_and(|function| {
            analysis::switches_stacks(function.steps().take_while(|step| step.address < address.0))
        })
    }

    /// As [`Code::inferred`] has them.
    fn infer_rules(&self, offset: FileOffset) -> Option<[Option<Box<Rules>>; 2]> {
        let (binary, address) = self.locate(offset).filter(|(it, _)| it.elf.abi == Abi::Native)?;
        let step_at = |at| binary.code_from(FileAddress(at))?.steps().next();
        let function = binary.symbols().containing(address);
        let since_entry = |function: &Symbol<'_>| {
            let own_step = |at| function.contains(FileAddress(at)).then(|| step_at(at)).flatten();
            analysis::since_entry(function.address.0, address.0, own_step)
        };
        let function = function.filter(|it| it.is_function && !it.is_part());
        Some([false, true].map(|is_waiting| {
            let until_return = || {
                let start = address.0 + u64::from(is_waiting);
                (!is_waiting || self.ends_call(offset))
                    .then(|| analysis::until_return(start, is_waiting, step_at))?
            };
            function.and_then(since_entry).or_else(until_return).map(Box::new)
        }))
    }

    /// None for a function whose frame has no fixed size.
    pub fn rules_by_stack_pointer(&self, offset: FileOffset) -> Option<Rules> {
        let (binary, address) = self.locate(offset).filter(|(it, _)| it.elf.abi == Abi::Native)?;
        let function = binary.bounded_code_around(address)?;
        // A part that was split off a function starts with that function's frame.
        let at_start = Rules::new(&binary.frame_row(function.start)?)?;
        if !at_start.has_no_frame(Abi::Native) || analysis::resizes_frame(function.steps()) {
            return None;
        }
        let own_step = |at: u64| {
            let is_own = at.wrapping_sub(function.start.0) < function.code.len() as u64;
            if is_own { binary.code_from(FileAddress(at))?.steps().next() } else { None }
        };
        analysis::since_entry(function.start.0, address.0, own_step)
    }

    /// From `offset` to the end of its segment.
    fn bytes(&self, offset: FileOffset) -> &[u8] {
        self.locate(offset)
            .and_then(|(binary, address)| binary.elf.bytes_at(address))
            .unwrap_or_default()
    }

    fn is_entry_code(&self, offset: FileOffset, symbol: Option<&Symbol<'_>>) -> bool {
        let Some((binary, address)) = self.locate(offset) else { return false };
        let entry = binary.elf.entry;
        // The vDSO's entry point is where 32-bit programs make system calls.
        let has_entry = entry.0 != 0 && binary.elf.path.is_absolute();
        has_entry
            && address.0.wrapping_sub(entry.0) < ENTRY_CODE_SIZE
            && !symbol.is_some_and(|symbol| symbol.is_function && symbol.address != entry)
    }
}
