//! Whether a parameter's place on the stack holds its value, or a pointer to that.

use super::entry::Entry;
use super::members::{cases, has_members, is_aggregate, is_pointer, members, peel};
use super::origins::{Base, ByteOrigin, Origins};
use super::producer::Language;
use super::rust;
use super::shapes::shape;
use crate::arch::{self, Effect, Step, Storage};
use crate::binary::Die;
use crate::model::{Abi, FileAddress, Home, Operand};

const MOST_STEPS: usize = 65_536;
const DEEPEST: usize = 8;

/// What an instruction does with a place, which counts from the stack pointer at the entry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SlotUse {
    LoadsWord,
    TakesAddress,
    Other,
}

impl<'a> Entry<'a> {
    /// Where a value is passed by a pointer on the stack, LLVM gives that pointer's place as the value's.
    pub(super) fn corrected(
        &self,
        origins: Origins,
        home: &Home,
        kind: Die<'a>,
        size: usize,
    ) -> Origins {
        let abi = self.start.binary.elf.abi;
        let (Home::Memory(_), Some(Some(ByteOrigin::Memory(Base::Stack, at))), false) =
            (home, origins.first(), self.producer.is_gcc())
        else {
            return origins;
        };
        let is_by_pointer = match self.producer.language {
            Language::Rust => match rust::is_passed_by_pointer(
                kind,
                abi,
                self.producer.rust_release().unwrap_or(0),
            ) {
                Some(true) => self.is_pointer_in_rust(kind, *at, size),
                other => other,
            },
            Language::C if is_aggregate(kind) => match shape(kind, self.producer) {
                Some(found) => Some(
                    found.is_by_reference
                        || (size > 16
                            && !arch::PASSES_LARGE_VALUES_WHOLE
                            && !found.leaves.iter().all(|leaf| leaf.is_float)),
                ),
                None => None,
            },
            _ => Some(false),
        };
        match is_by_pointer {
            Some(true) => (0..)
                .take(origins.len())
                .map(|index| Some(ByteOrigin::Memory(Base::Passed(*at), index)))
                .collect(),
            Some(false) => origins,
            None => Vec::new(),
        }
    }

    /// By the parameters that have been described so far.
    fn has_used_all_registers(&self) -> bool {
        let is_on_stack = |origin: &Option<ByteOrigin>| {
            matches!(origin, Some(ByteOrigin::Memory(Base::Stack, _)))
        };
        let last =
            ByteOrigin::Register(arch::ARGUMENT_REGISTERS[arch::ARGUMENT_REGISTERS.len() - 1], 0);
        self.start.binary.elf.abi == Abi::Native
            && (self.claims(last)
                || self.prologue.reads(last)
                || self.described.iter().flatten().any(is_on_stack))
    }

    /// Rust passes a pointer where `extern "C"` passes the value, and DWARF does not say which of
    /// the two a function is. None where its code does not tell either.
    fn is_pointer_in_rust(&self, kind: Die<'a>, slot: i64, size: usize) -> Option<bool> {
        let abi = self.start.binary.elf.abi;
        let whole = slot..slot.saturating_add(size.try_into().ok()?);
        let mut uses = self.stack_uses()?;
        uses.retain(|(at, _)| whole.contains(at));
        if uses.contains(&(slot, SlotUse::TakesAddress)) {
            return Some(false);
        }
        // A pointer is on the stack only once the registers have run out.
        let is_mangled = self.start.function.text(gimli::DW_AT_linkage_name).is_some();
        if !is_mangled || !self.has_used_all_registers() {
            return None;
        }
        let is_inside = |origin: ByteOrigin| match origin.word(abi) {
            ByteOrigin::Memory(Base::Stack, at) => at != slot && whole.contains(&at),
            _ => false,
        };
        let later = self.parameters.iter().skip(self.described.len() + 1);
        let leaves_no_room = later
            .filter_map(|parameter| self.describe(parameter, false))
            .flatten()
            .flatten()
            .any(is_inside);
        let is_one_word =
            !uses.is_empty() && uses.iter().all(|found| *found == (slot, SlotUse::LoadsWord));
        let is_address =
            is_one_word && !may_start_with_pointer(kind, 0) && self.follows_word_at(slot)?;
        (leaves_no_room || is_address).then_some(true)
    }

    /// Whether the code reads memory through a register that it has loaded from the slot.
    fn follows_word_at(&self, slot: i64) -> Option<bool> {
        let mut holders = Vec::new();
        for step in self.steps()? {
            for effect in &step.effects {
                let (written, source) = match *effect {
                    Effect::Copy { to, from, .. } => (Some(to), Some(from)),
                    Effect::Read(from, _) => (None, Some(from)),
                    Effect::Overwrite(to, _) => (Some(to), None),
                    Effect::Offset { to, .. } => (Some(Storage::Register(to, 0)), None),
                };
                let mut holds_word = false;
                match source {
                    Some(Storage::Memory(base, _)) if holders.contains(&base) => return Some(true),
                    Some(Storage::Memory(base, added)) => {
                        holds_word = self.place_at_entry(&step, base, added)? == Some(slot)
                    }
                    Some(Storage::Register(from, _)) => holds_word = holders.contains(&from),
                    _ => {}
                }
                if let Some(Storage::Register(register, _)) = written {
                    holders.retain(|holder| *holder != register);
                    holders.extend(holds_word.then_some(register));
                }
            }
        }
        Some(false)
    }

    fn steps(&self) -> Option<Vec<Step>> {
        let code = self.start.binary.bounded_code_around(self.start.address)?;
        Some(code.steps().take(MOST_STEPS).collect())
    }

    /// Counted from the stack pointer at the entry. The inner None is for a place off the stack.
    fn place_at_entry(&self, step: &Step, base: usize, added: i64) -> Option<Option<i64>> {
        let binary = self.start.binary;
        let frame = binary.frame_address(FileAddress(step.address));
        let frame = frame.filter(|frame| *frame != Operand::Unknown)?;
        let (register, offset) = frame.split();
        let from_entry = (arch::pushed_by_call(binary.elf.abi) as i64).wrapping_sub(offset);
        Some((Operand::Register(base) == *register).then(|| added.wrapping_add(from_entry)))
    }

    fn stack_uses(&self) -> Option<Vec<(i64, SlotUse)>> {
        let abi = self.start.binary.elf.abi;
        let mut found = Vec::new();
        for step in self.steps()? {
            for (base, added, how) in step.effects.iter().filter_map(|it| use_of(*it, abi)) {
                found.extend(self.place_at_entry(&step, base, added)?.map(|at| (at, how)));
            }
        }
        Some(found)
    }
}

/// With the register that its place counts from, and what is added to that.
fn use_of(effect: Effect, abi: Abi) -> Option<(usize, i64, SlotUse)> {
    match effect {
        Effect::Copy { from: Storage::Memory(base, added), size, .. }
            if size == abi.word_size() =>
        {
            Some((base, added, SlotUse::LoadsWord))
        }
        Effect::Copy { from: Storage::Memory(base, added), .. }
        | Effect::Copy { to: Storage::Memory(base, added), .. }
        | Effect::Read(Storage::Memory(base, added), _)
        | Effect::Overwrite(Storage::Memory(base, added), _) => Some((base, added, SlotUse::Other)),
        // The end of a function moves the stack pointer up to the arguments without using them.
        Effect::Offset { to, from, by } if Operand::Register(to) != arch::STACK_POINTER => {
            Some((from, by, SlotUse::TakesAddress))
        }
        _ => None,
    }
}

/// To load such a value's first word looks just like loading a pointer to the value.
fn may_start_with_pointer(kind: Die, depth: usize) -> bool {
    if depth >= DEEPEST {
        return true;
    }
    let Some(kind) = peel(Some(kind)).0 else { return true };
    let parts: Vec<_> = match cases(kind) {
        Some((_, cases)) => cases.iter().map(|case| case.fields).collect(),
        None if has_members(kind) => {
            let first = members(kind).into_iter().filter(|member| member.offset == Some(0));
            first.filter_map(|member| member.kind).collect()
        }
        None if kind.tag() == gimli::DW_TAG_array_type => Vec::from_iter(kind.kind()),
        None => return is_pointer(kind),
    };
    parts.into_iter().any(|part| may_start_with_pointer(part, depth + 1))
}
