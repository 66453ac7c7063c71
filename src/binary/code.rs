//! A binary's functions as stretches of machine code.

use gimli::CfaRule;

use super::Binary;
use crate::arch::{self, Function};
use crate::model::{FileAddress, Operand};

impl Binary {
    /// The function that holds `address`, by its symbol or else by its unwind data.
    pub fn bounded_code_around(&self, address: FileAddress) -> Option<Function<'_>> {
        let by_symbol =
            self.symbols().containing(address).map(|symbol| (symbol.address, symbol.size));
        let by_frame = || {
            self.frame_row(address).map(|row| {
                (FileAddress(row.function.start), row.function.end.wrapping_sub(row.function.start))
            })
        };
        let (start, size) = by_symbol.or_else(by_frame)?;
        let code = self.code_from(start)?;
        Some(Function { code: code.code.get(..size as usize)?, ..code })
    }

    /// The same, or where no bounds are known, the first few instructions from `address` on.
    pub fn code_around(&self, address: FileAddress) -> Option<Function<'_>> {
        let unbounded = || {
            self.code_from(address)
                .map(|code| Function { code: &code.code[..code.code.len().min(64)], ..code })
        };
        self.bounded_code_around(address).or_else(unbounded)
    }

    /// Up to the end of the segment.
    pub fn code_from(&self, start: FileAddress) -> Option<Function<'_>> {
        Some(Function {
            abi: self.elf.abi,
            start,
            code: self.elf.bytes_at(start).filter(|_| self.elf.is_code(start))?,
        })
    }

    /// The canonical frame address at an instruction: the stack pointer before the call.
    pub fn frame_address(&self, address: FileAddress) -> Option<Operand> {
        match self.frame_row(address)?.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Some(arch::register(self.elf.abi, register.0).plus(*offset))
            }
            CfaRule::Expression(_) => Some(Operand::Unknown),
        }
    }

    /// Whether the code there has Go's own calling convention, unlike its assembly and C.
    pub fn is_go_function(&self, address: FileAddress) -> bool {
        let is_go_name = |name: &[u8]| name.contains(&b'.') && !name.ends_with(b".abi0");
        self.elf.is_go()
            && self
                .symbols()
                .containing(address)
                .is_some_and(|symbol| is_go_name(symbol.name) && !symbol.is_part())
    }
}
