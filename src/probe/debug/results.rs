//! Where a function's result is. DWARF never says, so only a calling convention can.

use super::entry::Entry;
use super::members::{is_aggregate, size_of};
use super::producer::Language;
use super::rust;
use super::shapes::shape;
use crate::arch::{self, Returned};
use crate::binary::Die;
use crate::model::{Home, Reason};

impl Entry<'_> {
    pub fn result(&self, kind: Die) -> Returned {
        let (abi, unknown) =
            (self.start.binary.elf.abi, |reason| Returned::At(Home::Nowhere(reason)));
        let is_kept = self.producer.is_gcc()
            || self.linkage.is_global
            || self.producer.marks_dropped_results()
            || self.is_unoptimised_by_clang();
        if self.linkage.is_changed || self.convention() == Some(gimli::DW_CC_nocall) || !is_kept {
            return unknown(Reason::ResultDropped);
        }
        let in_c = shape(kind).map(|found| arch::place_result(abi, &found));
        let is_word =
            !is_aggregate(kind) && size_of(kind).is_some_and(|size| size <= abi.word_size());
        let is_usual = self.convention().is_none()
            && (!self.producer.is_gcc() || self.by_convention().is_some());
        let found = match self.producer.language {
            Language::Rust => self.rust_result(kind, in_c),
            // All conventions agree on a number or a pointer.
            _ if is_word => in_c,
            Language::C if is_usual => in_c,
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

    /// Rust promises no convention, so the function's code must bear out its present one.
    fn rust_result(&self, kind: Die, in_c: Option<Returned>) -> Option<Returned> {
        let (abi, size) = (self.start.binary.elf.abi, size_of(kind)?);
        let hidden = self.origin_of(arch::hidden_pointer(abi));
        let (is_claimed, is_read) = (self.claims(hidden), self.prologue.reads(hidden));
        let found = rust::place_result(kind, abi, self.producer.rust_release()?)?;
        let is_borne_out = match &found {
            Returned::Hidden(_) => {
                !is_claimed && (is_read || size > 16 || arch::RETURNS_HIDDEN_POINTER)
            }
            Returned::At(_) => size <= 8 || is_claimed || !is_read,
        };
        // A function under its plain name may well be `extern "C"`, which DWARF does not say.
        let is_mangled = self.start.function.text(gimli::DW_AT_linkage_name).is_some();
        let is_alike = |other: Returned| match (&found, other) {
            (Returned::At(ours), Returned::At(theirs)) => {
                let state = &self.prologue.at_entry;
                let theirs = state.origins(&theirs, size, true);
                state
                    .origins(ours, size, true)
                    .iter()
                    .zip(theirs)
                    .all(|(ours, theirs)| ours.is_none() || *ours == theirs)
            }
            (ours, theirs) => matches!((ours, theirs), (Returned::Hidden(_), Returned::Hidden(_))),
        };
        (is_borne_out && (is_mangled || size > 16 || in_c.is_some_and(is_alike))).then_some(found)
    }
}
