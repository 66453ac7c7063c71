//! Where a function's result is. DWARF never says, so only a calling convention can.

use super::entry::Entry;
use super::filled::fills_any;
use super::members::{is_aggregate, size_of};
use super::origins::{ByteOrigin, Origins};
use super::producer::Language;
use super::rust;
use super::shapes::shape;
use crate::arch::{self, Returned};
use crate::binary::Die;
use crate::model::{Home, Reason};
use crate::probe::ProbeFile;

impl Entry<'_> {
    pub fn result(&self, file: &ProbeFile, kind: Die) -> Returned {
        let (abi, unknown) =
            (self.start.binary.elf.abi, |reason| Returned::At(Home::Nowhere(reason)));
        let is_kept = self.producer.is_gcc()
            || self.linkage.is_global
            || self.producer.marks_dropped_results()
            || self.is_unoptimised_by_clang();
        if self.linkage.is_changed || self.convention() == Some(gimli::DW_CC_nocall) || !is_kept {
            return unknown(Reason::ResultDropped);
        }
        let in_c = shape(kind, self.producer).map(|found| arch::place_result(abi, &found));
        let is_word =
            !is_aggregate(kind) && size_of(kind).is_some_and(|size| size <= abi.word_size());
        let is_usual = self.convention().is_none()
            && (!self.producer.is_gcc() || self.by_convention().is_some());
        let found = match self.producer.language {
            Language::Rust => self.rust_result(file, kind, in_c),
            // All conventions agree on a number or a pointer.
            _ if is_word => in_c,
            Language::C if is_usual => {
                in_c.filter(|found| !self.is_contradicted(file, kind, found))
            }
            _ => None,
        };
        let mut found = found.unwrap_or(unknown(Reason::Convention));
        // LLVM stops returning the pointer where no other file can call the function.
        if let Returned::Hidden(pointer) = &mut found
            && !self.producer.is_gcc()
            && !self.linkage.is_global
        {
            let origin = self.origin_of(pointer.operand.clone());
            // Where the pointer has a register of its own, LLVM may make it the first argument instead.
            let first = self.origin_of(arch::argument(abi, 0));
            if !arch::RETURNS_HIDDEN_POINTER && !self.prologue.reads(origin) && !self.claims(first)
            {
                return unknown(Reason::Convention);
            }
            let is_certain =
                !self.claims(origin) && (size_of(kind) > Some(16) || self.prologue.reads(origin));
            pointer.is_returned &= !is_certain;
        }
        found
    }

    /// Before gcc 12, a bit field without width sends the floats beside it to a general register. DWARF
    /// leaves such a field out, so only the code can tell.
    fn is_contradicted(&self, file: &ProbeFile, kind: Die, found: &Returned) -> bool {
        let Returned::At(Home::Pieces(pieces)) = found else { return false };
        self.producer.is_gcc()
            && is_aggregate(kind)
            && pieces.iter().all(|piece| piece.operand.is_in_vector())
            && fills_any(file, self.start.address, kind, &arch::RESULT_REGISTERS[..1])
    }

    /// Rust promises no convention, so the function's code must bear out its present one.
    fn rust_result(&self, file: &ProbeFile, kind: Die, in_c: Option<Returned>) -> Option<Returned> {
        let (abi, size) = (self.start.binary.elf.abi, size_of(kind)?);
        let hidden = self.origin_of(arch::hidden_pointer(abi));
        let (is_claimed, is_read) = (self.claims(hidden), self.prologue.reads(hidden));
        let found = rust::place_result(kind, abi, self.producer.rust_release()?)?;
        let is_borne_out = match &found {
            Returned::Hidden(_) => {
                // A function under its plain name may well be `extern "C"`.
                let is_mangled = self.start.function.text(gimli::DW_AT_linkage_name).is_some();
                let is_in_memory =
                    is_mangled || size > 16 || matches!(in_c, Some(Returned::Hidden(_)));
                is_in_memory
                    && !is_claimed
                    && (is_read || size > 16 || arch::RETURNS_HIDDEN_POINTER)
            }
            Returned::At(home) => {
                // DWARF marks neither `extern "C"` nor `#[repr(C)]`, and each can move a result.
                let in_c = in_c.unwrap_or_else(|| rust::place_in_c(size, abi));
                let as_bytes = rust::may_be_bytes(kind).then(|| rust::place_bytes(size, abi));
                let is_ruled_out = |rival: Returned| match rival {
                    Returned::Hidden(_) if is_claimed => true,
                    Returned::Hidden(_) => {
                        let pointer = Home::of_word(arch::RESULT, abi.word_size());
                        self.fills_more_than(file, kind, home, &pointer)
                    }
                    Returned::At(other) => {
                        self.is_alike(home, &other, size)
                            || self.fills_more_than(file, kind, home, &other)
                    }
                };
                (size <= 8 || is_claimed || !is_read)
                    && [Some(in_c), as_bytes].into_iter().flatten().all(is_ruled_out)
            }
        };
        is_borne_out.then_some(found)
    }

    fn bytes_at(&self, home: &Home, size: usize) -> Origins {
        self.prologue.at_entry.origins(home, size, true)
    }

    /// Whether each byte that `home` has is in the same place in `other`.
    fn is_alike(&self, home: &Home, other: &Home, size: usize) -> bool {
        let mut both = self.bytes_at(home, size).into_iter().zip(self.bytes_at(other, size));
        both.all(|(ours, theirs)| ours.is_none() || ours == theirs)
    }

    /// Whether the function fills a register of `home` that `other` does not have.
    fn fills_more_than(&self, file: &ProbeFile, kind: Die, home: &Home, other: &Home) -> bool {
        let registers = |home| -> Vec<usize> {
            let number = |origin| match origin {
                ByteOrigin::Register(number, 0) => Some(number),
                _ => None,
            };
            self.bytes_at(home, 16).into_iter().flatten().filter_map(number).collect()
        };
        let (mut telling, shared) = (registers(home), registers(other));
        telling.retain(|register| !shared.contains(register));
        !telling.is_empty() && fills_any(file, self.start.address, kind, &telling)
    }
}
