//! Where a function's parameters are at its first instruction.
//!
//! There are two witnesses: DWARF, traced back through the prologue, and the calling convention.
//! The second counts only for a function that is known to follow it.

use gimli::{AttributeValue, Operation};
use rustc_hash::FxHashMap;

use super::declared::Declared;
use super::location::{EVERYWHERE, Position, expressions, operations};
use super::members::{is_aggregate, size_of};
use super::origins::{self, Base, ByteOrigin, Origins};
use super::producer::{Language, Producer};
use super::prologue::Prologue;
use super::shapes::shape;
use crate::arch::{self, Returned};
use crate::binary::Die;
use crate::model::{Abi, FileAddress, Home, Operand, Reason};
use crate::probe::point::Linkage;

pub struct Entry<'a> {
    pub start: Position<'a>,
    pub producer: &'a Producer,
    pub linkage: Linkage,
    pub prologue: Prologue,
    pub(super) parameters: &'a [Declared<'a>],
    /// What DWARF says of each.
    pub(super) described: Vec<Origins>,
}

impl<'a> Entry<'a> {
    pub fn new(
        start: Position<'a>,
        producer: &'a Producer,
        linkage: Linkage,
        parameters: &'a [Declared<'a>],
    ) -> Option<Self> {
        let prologue = Prologue::new(start.binary.function_starting_at(start.address)?);
        let mut entry =
            Self { start, producer, linkage, prologue, parameters, described: Vec::new() };
        for parameter in parameters {
            entry.described.push(entry.describe(parameter, true).unwrap_or_default());
        }
        Some(entry)
    }

    /// Without `follows_pointers`, a place on the stack is left as DWARF gives it.
    pub(super) fn describe(
        &self,
        parameter: &Declared<'a>,
        follows_pointers: bool,
    ) -> Option<Origins> {
        let (die, kind) = (parameter.instance?, parameter.kind?);
        let (size, is_aggregate) = (size_of(kind)?, is_aggregate(kind));
        let (prologue, abi) = (&self.prologue, self.start.binary.elf.abi);
        let mut all = expressions(die, gimli::DW_AT_location, true);
        all.retain(|(range, _)| range.end > self.start.address.0 && range.start <= prologue.end.0);
        let mut found = vec![None; size.min(origins::MOST_TRACED)];
        for (range, expression) in &all {
            let address = FileAddress(range.start.max(self.start.address.0));
            let mut home = Position { address, ..self.start }.translate(die, *expression);
            let origins = if size > 8
                && matches!(operations(die, *expression)[..], [Operation::Register { .. }])
                && !home.read(0, 8).is_in_vector()
            {
                // No general register holds so much, so that is a pointer or only a part.
                Vec::new()
            } else if *range != EVERYWHERE {
                prologue.state_at(address).origins(&home, size, is_aggregate)
            } else if is_in_frame(&operations(die, *expression), abi) {
                home = Position { address: prologue.end, ..self.start }.translate(die, *expression);
                let mut origins = prologue.at_end.origins(&home, size, is_aggregate);
                if !prologue.has_whole_frame && self.has_moving_frame_base(die) {
                    origins.iter_mut().for_each(|origin| {
                        _ = origin.take_if(|found| matches!(found, ByteOrigin::Memory(..)))
                    });
                }
                origins
            } else if self.producer.has_option("-fno-var-tracking") {
                Vec::new()
            } else {
                prologue.at_entry.origins(&home, size, is_aggregate)
            };
            let origins =
                if follows_pointers { self.corrected(origins, &home, kind, size) } else { origins };
            found.iter_mut().zip(origins).for_each(|(known, origin)| *known = known.or(origin));
        }
        // LLVM may give only `x + 5` for a function that starts with that. It is made from x.
        if let Some((range, expression)) = all.first()
            && !is_aggregate
            && found.iter().all(Option::is_none)
            && let Some(register) = sole_register(&operations(die, *expression))
        {
            let register = arch::register(abi, register);
            found = prologue.state_at(FileAddress(range.start)).origins(
                &Home::of_word(register, 8),
                size,
                false,
            );
        }
        let is_shifted =
            !is_aggregate && matches!(found.first(), Some(Some(ByteOrigin::Register(_, 1..))));
        Some(if is_shifted || self.is_reversed(&found) { vec![None; found.len()] } else { found })
    }

    /// Whether its place in the frame counts from the stack pointer.
    fn has_moving_frame_base(&self, die: Die<'a>) -> bool {
        let uses_pointer = |die, name| {
            let all = expressions(die, name, false)
                .into_iter()
                .flat_map(|(_, found)| operations(die, found));
            all.filter_map(|found| register_in(&found)).any(|found| {
                arch::register(self.start.binary.elf.abi, found) == arch::STACK_POINTER
            })
        };
        uses_pointer(self.start.function, gimli::DW_AT_frame_base)
            || uses_pointer(die, gimli::DW_AT_location)
    }

    pub fn convention(&self) -> Option<gimli::DwCc> {
        match self.start.function.attribute(gimli::DW_AT_calling_convention)? {
            AttributeValue::CallingConvention(found) => {
                Some(found).filter(|found| *found != gimli::DW_CC_normal)
            }
            _ => None,
        }
    }

    /// clang says of optimised code that all of its calls are described.
    pub fn is_unoptimised_by_clang(&self) -> bool {
        let function = self.start.function;
        let is_optimised = [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites]
            .iter()
            .any(|mark| function.own(*mark).is_some());
        let is_placed = |found: &Declared<'a>| {
            found.instance.is_some_and(|die| die.own(gimli::DW_AT_location).is_some())
        };
        self.producer.language == Language::C
            && !is_optimised
            && function.unit.encoding().version >= 4
            && self.parameters.iter().all(is_placed)
    }

    /// Whether a parameter is said to be in this word.
    pub fn claims(&self, word: ByteOrigin) -> bool {
        let abi = self.start.binary.elf.abi;
        self.described.iter().flatten().flatten().any(|origin| origin.word(abi) == word)
    }

    /// Where the platform's convention puts the first parameters. None if that does not apply.
    pub fn by_convention(&self) -> Option<Vec<Home>> {
        let (function, abi) = (self.start.function, self.start.binary.elf.abi);
        // gcc renames what it changes. LLVM changes whatever no other file can call.
        let is_unchanged = !self.linkage.is_changed
            && (self.producer.is_gcc() || self.linkage.is_global || self.is_unoptimised_by_clang());
        if self.producer.language != Language::C || self.convention().is_some() || !is_unchanged {
            return None;
        }
        let result = function
            .kind()
            .and_then(|kind| shape(kind, self.producer))
            .map(|found| arch::place_result(abi, &found));
        let has_unknown_result = function.kind().is_some() && result.is_none();
        let shapes: Vec<_> = if has_unknown_result && arch::RETURNS_HIDDEN_POINTER {
            Vec::new()
        } else {
            self.parameters.iter().map_while(|found| self.passed_shape(found.kind?)).collect()
        };
        let homes =
            arch::place_parameters(abi, &shapes, matches!(result, Some(Returned::Hidden(_))));
        // gcc does not say that a function has another convention, such as ms_abi.
        let agrees = |(home, described): (&Home, &Origins)| {
            let expected = self.prologue.at_entry.origins(home, described.len(), true);
            expected
                .iter()
                .zip(described)
                .all(|(expected, found)| found.is_none() || expected.is_none() || expected == found)
        };
        let undisputed = self.undisputed();
        (!self.producer.is_gcc() || homes.iter().zip(&undisputed).all(agrees)).then_some(homes)
    }

    /// A C function without a prototype gets a `float` as a `double`.
    fn passed_shape(&self, kind: Die<'a>) -> Option<arch::Shape> {
        let found = shape(kind, self.producer)?;
        let is_float = !found.is_aggregate
            && matches!(found.leaves[..], [arch::Leaf { size: 4, is_float: true, .. }]);
        let is_promoted = is_float
            && self.producer.is_plain_c
            && !self.start.function.is(gimli::DW_AT_prototyped);
        (!is_promoted).then_some(found)
    }

    /// Without the bytes that two parameters claim, as after `a = b`.
    fn undisputed(&self) -> Vec<Origins> {
        let mut claims = FxHashMap::<ByteOrigin, usize>::default();
        self.described
            .iter()
            .flatten()
            .flatten()
            .for_each(|origin| *claims.entry(*origin).or_default() += 1);
        let sole = |origin: &Option<ByteOrigin>| origin.filter(|found| claims[found] == 1);
        self.described.iter().map(|origins| origins.iter().map(sole).collect()).collect()
    }

    /// Which of the registers for arguments a byte is in.
    fn rank(&self, origin: &ByteOrigin) -> Option<usize> {
        let abi = self.start.binary.elf.abi;
        let ByteOrigin::Register(number, _) = origin.word(abi) else { return None };
        (0..arch::ARGUMENT_REGISTERS.len())
            .position(|index| arch::argument(abi, index) == Operand::Register(number))
    }

    /// No convention passes a value's later word in an earlier register, but gcc can say so of one.
    fn is_reversed(&self, origins: &Origins) -> bool {
        !origins.iter().flatten().filter_map(|origin| self.rank(origin)).is_sorted()
    }

    /// LLVM drops parameters, but never swaps them.
    fn is_in_order(&self, described: &[Origins]) -> bool {
        let rank = |origin: &ByteOrigin| self.rank(origin);
        let is_usual = self.convention().is_none_or(|found| found == gimli::DW_CC_nocall);
        !is_usual
            || described
                .iter()
                .filter_map(|origins| origins.iter().flatten().find_map(rank))
                .is_sorted()
    }

    pub fn homes(&self) -> Vec<Home> {
        let abi = self.start.binary.elf.abi;
        let (conventional, described) =
            (self.by_convention().unwrap_or_default(), self.undisputed());
        let is_believed = self.producer.is_gcc() || self.is_in_order(&described);
        let home = |(index, (parameter, described)): (usize, (&Declared<'a>, &Origins))| {
            let has = |name| parameter.instance.is_some_and(|die| die.own(name).is_some());
            let is_placed = has(gimli::DW_AT_location);
            let by_convention = conventional
                .get(index)
                .map(|home| self.as_far_as_passed(home, described.len(), is_placed));
            let traced = is_believed.then(|| origins::home_of(described, abi));
            let stated = match parameter.instance {
                Some(die) if self.producer.is_gcc() => self.stated_by_gcc(die),
                _ => None,
            };
            let mut all = [by_convention, stated, traced].into_iter().flatten();
            let reason = if is_placed || has(gimli::DW_AT_const_value) {
                self.why_not(parameter)
            } else {
                Reason::OptimisedOut
            };
            all.find(|home| !matches!(home, Home::Nowhere(_))).unwrap_or(Home::Nowhere(reason))
        };
        self.parameters.iter().zip(&described).enumerate().map(home).collect()
    }

    fn why_not(&self, parameter: &Declared<'a>) -> Reason {
        let home = parameter.instance.map(|die| self.start.home_of(die, true));
        if matches!(home, Some(Home::Pieces(_))) { Reason::Changed } else { Reason::OptimisedOut }
    }

    /// LLVM has the callers in its own file pass anything at all for what a function does not use.
    fn as_far_as_passed(&self, home: &Home, size: usize, is_placed: bool) -> Home {
        let (abi, is_gcc) = (self.start.binary.elf.abi, self.producer.is_gcc());
        if (is_gcc && (is_placed || self.start.function.is(gimli::DW_AT_external)))
            || (!is_gcc && self.is_unoptimised_by_clang())
        {
            return home.clone();
        }
        let mut origins = self.prologue.at_entry.origins(home, size, true);
        let is_used = |origin: &ByteOrigin| {
            // An instruction that writes part of a vector register counts as reading it.
            let is_telling =
                is_placed || !matches!(origin, ByteOrigin::Register(arch::FIRST_VECTOR.., _));
            (is_placed && self.claims(origin.word(abi)))
                || (is_telling && self.prologue.reads(*origin))
        };
        if matches!(home, Home::Memory(_)) && origins.iter().flatten().any(is_used) {
            return home.clone();
        }
        origins.iter_mut().for_each(|origin| *origin = origin.filter(is_used));
        origins::home_of(&origins, abi)
    }

    /// gcc's first word on a parameter is its value at the entry, even where that is a constant.
    fn stated_by_gcc(&self, die: Die<'a>) -> Option<Home> {
        let home = self.start.home_of(die, true);
        let has_one_place =
            die.own(gimli::DW_AT_location).is_some_and(|found| found.exprloc_value().is_some());
        let is_constant = matches!(&home, Home::Pieces(pieces) if pieces.iter().all(|piece| matches!(piece.operand, Operand::Constant(_) | Operand::Static(_))));
        let is_unfilled = self.prologue.at_entry.origins(&home, 1, true) == [None]
            && matches!(&home, Home::Memory(_));
        let is_reversed = self.is_reversed(&self.prologue.at_entry.origins(&home, 16, true));
        (is_constant || !(has_one_place || is_unfilled || is_reversed)).then_some(home)
    }

    /// The word that `operand` is, at the entry.
    pub fn origin_of(&self, operand: Operand) -> ByteOrigin {
        let found = self.prologue.at_entry.origins(&Home::of_word(operand, 1), 1, true);
        found[0].unwrap_or(ByteOrigin::Memory(Base::Aligned, 0))
    }
}

/// A place in the frame is described as if it were filled from the start.
fn is_in_frame<R: gimli::Reader>(all: &[Operation<R>], abi: Abi) -> bool {
    let roles = arch::roles(abi);
    all.iter().any(|found| match found {
        Operation::FrameOffset { .. } | Operation::CallFrameCFA => true,
        Operation::RegisterOffset { register, .. } => {
            usize::from(register.0) == roles.stack_pointer
                || roles.preserved.checked_shr(register.0.into()).unwrap_or(0) & 1 == 1
        }
        _ => false,
    })
}

fn register_in<R: gimli::Reader>(operation: &Operation<R>) -> Option<u16> {
    match operation {
        Operation::Register { register } | Operation::RegisterOffset { register, .. } => {
            Some(register.0)
        }
        _ => None,
    }
}

/// The one register that a value is computed from.
fn sole_register<R: gimli::Reader>(all: &[Operation<R>]) -> Option<u16> {
    let is_other_source = |found: &Operation<R>| {
        matches!(
            found,
            Operation::Deref { .. }
                | Operation::Piece { .. }
                | Operation::FrameOffset { .. }
                | Operation::Address { .. }
                | Operation::AddressIndex { .. }
                | Operation::EntryValue { .. }
        )
    };
    let mut registers = all.iter().filter_map(register_in);
    let first = registers.next()?;
    (matches!(all.last()?, Operation::StackValue)
        && !all.iter().any(is_other_source)
        && registers.all(|other| other == first))
    .then_some(first)
}
