//! What a module can tell the unwinder about one of its addresses.

use std::rc::Rc;

use super::{JITTED_AT, Module, remembered};
use crate::arch;
use crate::binary::Symbol;
use crate::model::{FileAddress, FileOffset};
use crate::unwind::{Code, Coverage, Rules};

/// Entry code with no unwind data, like the loader's, makes its calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 80;

/// Where goroutines, Go's threads and contexts start.
const RUNTIME_ROOTS: [&[u8]; 4] =
    [b"runtime.goexit", b"runtime.mstart", b"runtime.rt0_go", b"__start_context"];

impl Module {
    pub fn code(&self, offset: FileOffset) -> Rc<Code> {
        remembered(&self.code, offset, || Rc::new(self.examine(offset)))
    }

    fn examine(&self, offset: FileOffset) -> Code {
        let (symbol, bytes) = (self.symbol(offset), self.bytes(offset));
        let is_root =
            |name: &[u8]| RUNTIME_ROOTS.contains(&name.strip_suffix(b".abi0").unwrap_or(name));
        let is_go = self.binary.as_ref().is_some_and(|binary| binary.elf.is_go());
        Code {
            coverage: Coverage::new(|distance| {
                self.rules(FileOffset(offset.0.wrapping_add_signed(distance)))
            }),
            is_jitted: self.jitted.is_some(),
            is_syscall: arch::is_syscall(bytes),
            is_function_start: (self.jitted.is_some() && offset.0 == 0)
                || symbol.is_some_and(|(symbol, distance)| symbol.is_function && distance == 0),
            omits_frame_pointer: symbol.is_some_and(|(symbol, distance)| {
                self.omits_frame_pointer(symbol, FileOffset(offset.0.wrapping_sub(distance)))
            }),
            is_go,
            is_entry_code: self.is_entry_code(offset, symbol.map(|(symbol, _)| symbol)),
            is_runtime_root: match symbol {
                Some((symbol, _)) => is_root(symbol.name),
                // Go's linker can leave out the symbols and keep DWARF.
                None => is_go && self.function(offset).symbol.as_deref().is_some_and(is_root),
            },
            kernel_adds_caller: arch::kernel_sees_entry(bytes),
        }
    }

    fn rules(&self, offset: FileOffset) -> Option<Rules> {
        // A thread in the trampoline is at its first instruction or at its system call.
        for back in [0, arch::SYSCALL_INSTRUCTION_SIZE] {
            if let Some(at) =
                arch::signal_frame(self.bytes(FileOffset(offset.0.wrapping_sub(back))))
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

    fn omits_frame_pointer(&self, function: &Symbol<'_>, start: FileOffset) -> bool {
        let bytes = self.bytes(start);
        // V8's built-in functions make their frames late, or run in the interpreter's.
        !function.name.starts_with(b"Builtins_")
            && !arch::keeps_frame_pointer(&bytes[..bytes.len().min(function.size as usize)])
    }
}
