//! One probed instruction in a function, and what is known of the values there.

use std::rc::Rc;

use super::debug::{Scope, fills_result};
use super::library::ProbeFile;
use super::notation::Context;
use super::{Argument, prototypes};
use crate::arch::{self, Condition, Returned};
use crate::binary::DieId;
use crate::fetch::Type;
use crate::model::{FileAddress, Home, Operand, Reason};

pub struct CodePoint {
    pub file: Rc<ProbeFile>,
    pub address: FileAddress,
    pub function: String,
    pub only_return: bool,
    pub(super) role: Role,
    pub(super) described: Described,
    /// Set where the probe had to move on, with whether the general registers are still the same.
    pub(super) moved: Option<bool>,
    /// Whether a glob has matched it, and so can do without it.
    pub(super) is_optional: bool,
}

/// Where the debug info describes a point's function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Described {
    /// In the entry that covers its address.
    AtItsAddress,
    /// Other functions have the same code, and this entry is its own.
    Apart(DieId),
    /// What covers its address may be another function's.
    Nowhere,
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    /// The function starts at this address, at the probe or a little before it.
    Entry {
        start: FileAddress,
        linkage: Linkage,
    },
    Inlined(DieId),
    Inside,
}

/// What a function's symbol says of who may have changed its parameters.
#[derive(Clone, Copy, Default)]
pub(super) struct Linkage {
    pub is_global: bool,
    pub is_changed: bool,
}

/// What a call gives back.
#[derive(Clone)]
pub(super) struct Ending {
    /// None for a function that returns nothing.
    pub result: Option<(Type, Returned)>,
    /// What it is known to fill in.
    pub outputs: Vec<Argument>,
    /// What it was given, since to find the rest finds that too.
    pub parameters: Vec<Argument>,
}

impl CodePoint {
    pub fn is_inlined(&self) -> bool {
        matches!(self.role, Role::Inlined(_))
    }

    pub fn scope(&self, deref: Option<u8>) -> Option<Scope<'_>> {
        Scope::new(self, deref)
    }

    /// The instruction for which DWARF is asked.
    pub(super) fn described_at(&self) -> FileAddress {
        if let Role::Entry { start, .. } = self.role { start } else { self.address }
    }

    /// A probe moves past vector instructions, which may change what a function was given.
    pub(super) fn still_there(&self, home: Home) -> Home {
        let is_entry = matches!(self.role, Role::Entry { .. });
        match self.moved {
            Some(false) => Home::Nowhere(Reason::ProbeMoved),
            Some(true) if is_entry => home.without_vectors(),
            _ => home,
        }
    }

    /// Whether the arguments are where C's convention puts them.
    fn is_at_entry(&self) -> bool {
        matches!(self.role, Role::Entry { linkage: Linkage { is_changed: false, .. }, .. })
            && self.moved != Some(false)
            && !self.file.binary.is_go_function(self.address)
    }

    /// What `args=` can refer to here, and what is shown without it.
    pub(super) fn context(&self, deref: Option<u8>) -> Context<'_> {
        let (binary, scope) = (&self.file.binary, self.scope(deref));
        let mut parameters = scope.as_ref().map(Scope::parameters).unwrap_or_default();
        if let Some(prototype) = self.prototype(&parameters, deref) {
            parameters = prototype.parameters;
        }
        Context {
            parameters,
            scope,
            binary: Some(binary),
            ..Context::bare(binary.elf.abi, self.is_at_entry())
        }
    }

    pub(super) fn ending(&self, deref: Option<u8>) -> Ending {
        let (scope, word) = (self.scope(deref), self.file.binary.elf.abi.word_size());
        let declared = scope.as_ref().map(Scope::parameters).unwrap_or_default();
        let in_register = |kind: Type| {
            let register =
                if matches!(kind, Type::Float(_)) { Operand::Vector(0) } else { arch::RESULT };
            (kind, Returned::At(Home::of_word(register, word)))
        };
        let prototype = self.prototype(&declared, deref);
        let has_own_code =
            |start| self.described != Described::Nowhere && fills_result(&self.file, start);
        let result = match (&scope, &prototype, self.role) {
            (Some(scope), ..) => scope.result(),
            (_, Some(prototype), _) => prototype.result.clone().map(in_register),
            (.., Role::Entry { start, .. }) if has_own_code(start) => {
                Some(in_register(Type::Hex(word)))
            }
            _ => Some(in_register(Type::Register(word))),
        };
        let (outputs, parameters) =
            prototype.map_or((Vec::new(), declared), |found| (found.outputs, found.parameters));
        Ending { result, outputs, parameters }
    }

    /// `declared` are the parameters that the debug info has, if there is any.
    fn prototype(&self, declared: &[Argument], deref: Option<u8>) -> Option<prototypes::Prototype> {
        let binary = &self.file.binary;
        let found = prototypes::find(&self.function, binary.elf.abi, declared, deref != Some(0))?;
        // A program's own function called `read` need not be like the C library's.
        let is_meant = || {
            prototypes::is_distinctive(&self.function) || self.file.is_libc() || self.file.is_libm()
        };
        (self.is_at_entry() && is_meant()).then_some(found)
    }

    /// The jumps by which a loop comes back to the probe, without a new call.
    pub(super) fn loop_backs(&self) -> Vec<(FileAddress, Option<Condition>)> {
        let (Role::Entry { start, .. }, binary) = (self.role, &self.file.binary) else {
            return Vec::new();
        };
        let Some(code) = binary.bounded_code_around(start) else { return Vec::new() };
        // Go jumps to its start after growing the stack, and has not passed the probe by then.
        let first = if binary.is_go_function(start) { self.address } else { start };
        let mut jumps = code.jumps_to(first.0..=self.address.0);
        jumps.retain(|&(at, _)| at >= self.address && code.safe_place(at) == Some((at, true)));
        jumps
    }
}
