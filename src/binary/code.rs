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

    /// For code without bounds: the instructions from `start` up to the first that none can follow.
    pub fn straight_code_from(&self, start: FileAddress) -> Option<Function<'_>> {
        const LONGEST: usize = 4096;
        let code = self.code_from(start)?;
        let mut steps = code.steps().take(LONGEST);
        steps.find(|step| step.successors[0].is_none())?;
        let size = steps.next().map_or(code.code.len(), |next| (next.address - start.0) as usize);
        Some(Function { code: &code.code[..size], ..code })
    }

    /// None for an address inside a function, or where no bounds are known.
    pub fn function_starting_at(&self, start: FileAddress) -> Option<Function<'_>> {
        self.bounded_code_around(start).filter(|code| code.start == start)
    }

    /// All of the code, cut wherever a function is known to start, and by address. Each piece comes
    /// with whether it is part of a PLT.
    pub fn pieces_of_code(&self) -> Vec<(Function<'_>, bool)> {
        let mut starts = self.cfi.starts(&self.elf);
        let functions = self.symbols().all().iter().filter(|symbol| symbol.is_function);
        starts.extend(functions.map(|symbol| symbol.address));
        let mut sections = self.elf.code_sections();
        tiny_sort::stable::sort_by_key(&mut sections, |(section, _)| section.address);
        starts.extend(sections.iter().map(|(section, _)| section.address));
        starts.sort();
        starts.dedup();
        let piece = |(index, &start): (usize, &FileAddress)| {
            let before = &sections[..sections.partition_point(|(found, _)| found.address <= start)];
            let (section, is_plt) = before.last()?;
            let rest = section.data.get((start.0 - section.address.0) as usize..)?;
            let size = starts.get(index + 1).map_or(usize::MAX, |next| (next.0 - start.0) as usize);
            let code = &rest[..rest.len().min(size)];
            Some((Function { abi: self.elf.abi, start, code }, *is_plt))
        };
        starts.iter().enumerate().filter_map(piece).collect()
    }

    /// Up to the end of the segment.
    pub fn code_from(&self, start: FileAddress) -> Option<Function<'_>> {
        let code = self.elf.bytes_at(start)?;
        self.elf.is_code(start).then_some(Function { abi: self.elf.abi, start, code })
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
