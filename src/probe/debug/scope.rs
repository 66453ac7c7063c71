//! The variables in reach at one instruction, and the result of the function there.

use anyhow::{Context, Result};
use gimli::{DW_TAG_inlined_subroutine, DW_TAG_lexical_block, DW_TAG_variable};

use super::declared::{Declared, declared_parameters, has_types, is_result, parameters_of};
use super::entry::Entry;
use super::go;
use super::lines::prologue_end;
use super::location::{Position, pieces_of};
use super::members::{is_char, is_pointer, peel, size_of};
use super::producer::{Language, Producer};
use super::select::Variable;
use super::types::{self, Types};
use crate::arch::Returned;
use crate::binary::Die;
use crate::error::suggestion;
use crate::fetch::{Member, Type};
use crate::model::{Home, Operand, Piece, Reason};
use crate::probe::point::{CodePoint, Described, Linkage, Role};
use crate::probe::{Argument, Target};

const DEEPEST_BLOCK: usize = 256;

pub struct Scope<'a> {
    point: &'a CodePoint,
    position: Position<'a>,
    /// The function or inlined copy, then the blocks inside it that hold the instruction.
    blocks: Vec<Die<'a>>,
    types: Types<'a>,
    parameters: Vec<Variable<'a>>,
    /// Only at an entry. Go can have several.
    results: Vec<(Die<'a>, Returned)>,
}

/// The inlined copies and blocks that hold `address`, outermost first.
pub(super) fn nested_at<'a>(function: Die<'a>, address: u64) -> Vec<Die<'a>> {
    let inner = |outer: &Die<'a>| {
        outer.children().into_iter().find(|die| {
            [DW_TAG_inlined_subroutine, DW_TAG_lexical_block].contains(&die.tag())
                && die.covers(address)
        })
    };
    std::iter::successors(inner(&function), inner).take(DEEPEST_BLOCK).collect()
}

/// Each variable's type and name, and whether it can be fetched there.
pub fn variables_at(target: &Target) -> Option<Vec<(String, String, bool)>> {
    let Target::Code(point) = target else { return None };
    let describe = |found: Variable| {
        (types::spell(found.kind), found.name, !matches!(found.home, Home::Nowhere(_)))
    };
    Some(point.scope(None)?.all().into_iter().map(describe).collect())
}

impl<'a> Scope<'a> {
    pub(in crate::probe) fn new(point: &'a CodePoint, deref: Option<u8>) -> Option<Self> {
        let (file, address) = (&*point.file, point.address);
        let function = match point.described {
            Described::AtItsAddress => file.function_at(address)?,
            Described::Apart(own) => file.entry(own)?,
            Described::Nowhere => return None,
        };
        let producer = Producer::of(function);
        // An assembler describes functions too, but not their parameters or results.
        if producer.language == Language::Assembly {
            return None;
        }
        let blocks = match point.role {
            Role::Entry { start, .. } => {
                let is_its_own = point.described != Described::AtItsAddress
                    || function.ranges().iter().any(|range| range.start == start.0);
                (is_its_own && (producer.language == Language::Go || has_types(function)))
                    .then(|| vec![function])?
            }
            Role::Inlined(copy) => vec![file.entry(copy)?],
            Role::Inside => {
                // An inlined call that starts here has not begun yet.
                let has_begun = |die: &Die| {
                    die.tag() == DW_TAG_lexical_block || die.entry_address() != Some(address.0)
                };
                let mut blocks: Vec<_> = [function]
                    .into_iter()
                    .chain(nested_at(function, address.0).into_iter().take_while(has_begun))
                    .collect();
                blocks.split_off(blocks.iter().rposition(|die| die.tag() != DW_TAG_lexical_block)?)
            }
        };
        let position = Position { binary: &file.binary, function, address: point.described_at() };
        let types =
            Types { file, language: producer.language, deref, go_release: producer.go_release() };
        let (names, declared): (Vec<_>, Vec<_>) =
            declared_parameters(blocks[0], producer.language).into_iter().unzip();
        let mut scope =
            Self { point, position, blocks, types, parameters: Vec::new(), results: Vec::new() };
        let homes = match point.role {
            Role::Entry { linkage, .. } => scope.place_at_entry(&declared, &producer, linkage),
            _ => declared
                .iter()
                .map(|found| found.instance.map_or(Home::of_pieces([]), |die| scope.home_of(die)))
                .collect(),
        };
        let variable = |((name, declared), home): ((_, &Declared<'a>), _)| {
            Variable::new(name, declared.kind, point.still_there(home))
        };
        scope.parameters = names.into_iter().zip(&declared).zip(homes).map(variable).collect();
        // That is the dictionary of a generic Go function, which the source does not have.
        scope.parameters.retain(|found| found.name != ".dict");
        Some(scope)
    }

    /// Gives the homes of the parameters, and notes those of the results.
    fn place_at_entry(
        &mut self,
        declared: &[Declared<'a>],
        producer: &Producer,
        linkage: Linkage,
    ) -> Vec<Home> {
        let (start, is_go) = (self.position, producer.language == Language::Go);
        let mut listed: Vec<_> =
            parameters_of(start.function).into_iter().filter(is_result).collect();
        // Go lists a result twice if the function defers a call.
        let mut seen = rustc_hash::FxHashSet::default();
        listed.retain(|die| die.name().is_none_or(|name| name == "_" || seen.insert(name)));
        let kinds: Vec<_> = if is_go {
            listed.iter().map(Die::kind).collect()
        } else {
            Vec::from_iter(start.function.kind().map(Some))
        };
        let unknown = |reason| {
            (
                vec![Home::Nowhere(reason); declared.len()],
                vec![Returned::At(Home::Nowhere(reason)); kinds.len()],
            )
        };
        let (homes, results) = if self.point.described != Described::AtItsAddress {
            unknown(Reason::Folded)
        } else if is_go && producer.has_option("regabi") {
            go::place(start, declared, &kinds).map_or_else(
                || unknown(Reason::Convention),
                |found| (found.parameters, found.results.into_iter().map(Returned::At).collect()),
            )
        } else if let Some(entry) = Entry::new(start, producer, linkage, declared) {
            let results =
                kinds.iter().flatten().map(|kind| entry.result(&self.point.file, *kind)).collect();
            (entry.homes(), if is_go { unknown(Reason::Convention).1 } else { results })
        } else {
            unknown(Reason::Convention)
        };
        self.results = kinds
            .into_iter()
            .zip(results)
            .filter_map(|(kind, place)| Some((kind?, place)))
            .collect();
        homes
    }

    pub fn parameters(&self) -> Vec<Argument> {
        self.parameters.iter().map(|found| self.argument(found)).collect()
    }

    pub fn parameter(&self, position: usize) -> Option<&Variable<'a>> {
        self.parameters.get(position)
    }

    pub fn variables(&self) -> Vec<Argument> {
        self.all().iter().map(|found| self.argument(found)).collect()
    }

    /// None for a function that returns nothing.
    pub fn result(&self) -> Option<(Type, Returned)> {
        if let [(kind, place)] = &self.results[..] {
            let is_string =
                peel(Some(*kind)).0.is_some_and(|kind| is_pointer(kind) && is_char(kind.kind()));
            let shown = if is_string {
                self.types.of_followed(Some(*kind))
            } else {
                self.types.of(Some(*kind))
            };
            return Some((shown, place.clone()));
        }
        let (mut members, mut pieces, mut size) = (Vec::new(), Vec::new(), 0);
        for (index, (kind, place)) in self.results.iter().enumerate() {
            let Returned::At(home @ (Home::Memory(_) | Home::Pieces(_))) = place else {
                return Some((self.types.of(Some(*kind)), place.clone()));
            };
            let own_size = size_of(*kind).unwrap_or(0);
            pieces.extend(
                pieces_of(home, own_size)
                    .into_iter()
                    .map(|piece| Piece { offset: size + piece.offset, ..piece }),
            );
            members.push(Member {
                name: index.to_string(),
                offset: size,
                kind: self.types.of(Some(*kind)),
            });
            size += own_size;
        }
        (!members.is_empty()).then(|| {
            (Type::Results { size, members: members.into() }, Returned::At(Home::of_pieces(pieces)))
        })
    }

    /// An unoptimised variable is described by its slot in the frame, even before that is filled.
    fn home_of(&self, variable: Die<'a>) -> Home {
        let home = self.position.home_of(variable, matches!(self.point.role, Role::Inlined(_)));
        let has_one_home = variable
            .own(gimli::DW_AT_location)
            .is_some_and(|location| location.exprloc_value().is_some());
        let is_global = matches!(&home, Home::Memory(Operand::Static(_)));
        let is_filled = match self.point.role {
            _ if is_global || !has_one_home || !matches!(home, Home::Memory(_)) => true,
            Role::Entry { .. } | Role::Inlined(_) => false,
            Role::Inside => {
                let function = self.position.function;
                function
                    .entry_address()
                    .and_then(|start| prologue_end(function, start))
                    .is_some_and(|end| self.position.address.0 >= end)
            }
        };
        if is_filled { home } else { Home::Nowhere(Reason::OptimisedOut) }
    }

    fn variables_in(&self, block: Die<'a>) -> impl Iterator<Item = Variable<'a>> {
        let variable = |die: Die<'a>| {
            Some(Variable::new(die.name()?, die.kind(), self.point.still_there(self.home_of(die))))
        };
        block
            .children()
            .into_iter()
            .filter(|die| {
                die.tag() == DW_TAG_variable && die.own(gimli::DW_AT_declaration).is_none()
            })
            .filter_map(variable)
    }

    /// The parameters, then the locals, each name once as the innermost block has it.
    fn all(&self) -> Vec<Variable<'a>> {
        let mut all = self.parameters.clone();
        // Before its first statement, a function's parameter is still the one that was passed.
        let is_hidden = |local: &Variable| {
            !matches!(self.point.role, Role::Inside)
                && self.parameters.iter().any(|found| found.name == local.name)
        };
        for local in self
            .blocks
            .iter()
            .flat_map(|block| self.variables_in(*block))
            .filter(|local| !is_hidden(local))
        {
            all.retain(|outer| outer.name != local.name);
            all.push(local);
        }
        all
    }

    /// A variable, or a part of one.
    pub fn select(&self, text: &str) -> Result<Argument> {
        let known: Vec<_> = self
            .all()
            .into_iter()
            .chain(self.variables_in(self.position.function.root()))
            .collect();
        let find = |name: &str| {
            known.iter().find(|variable| variable.name == name).cloned().with_context(|| {
                format!(
                    "no variable here is called {name}{}",
                    suggestion(name, known.iter().map(|variable| &variable.name))
                )
            })
        };
        Ok(self.argument(&Variable::select(text, find)?))
    }

    fn argument(&self, variable: &Variable) -> Argument {
        // A constructor's object holds nothing yet.
        let is_constructor = || {
            let class = peel(peel(variable.kind).0?.kind()).0?.name()?;
            Some(class.split('<').next()? == self.blocks[0].name()?.split('<').next()?)
        };
        let is_followed = variable.name == "this"
            && self.types.language == Language::C
            && is_constructor() == Some(false);
        let kind = if is_followed {
            self.types.of_followed(variable.kind)
        } else {
            self.types.of(variable.kind)
        };
        Argument::at(
            variable.name.clone(),
            variable.home.clone(),
            types::with_bits(kind, variable.bits),
        )
    }
}
