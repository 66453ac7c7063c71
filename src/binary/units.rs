//! DWARF's units: the file's own, those in dwz's shared file, split ones and those of types.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use elsa::FrozenMap;
use gimli::{
    DebugInfoOffset, DebugTypeSignature, DwoId, UnitHeader, UnitOffset, UnitRef, UnitType,
};
use rustc_hash::FxHashMap;
use self_cell::self_cell;

use super::definitions::Definitions;
use super::dwarf::{Dwarf, Sections};
use super::{Die, Reader};

/// A pass over all units lets go of the file's pages each time that it has read this much.
const MOST_HELD: usize = 32 << 20;
const MOST_THREADS: usize = 8;

/// Naming the type of its offsets lets a unit's lifetime be shortened.
pub(super) type Unit<'a> = gimli::Unit<Reader<'a>, usize>;

pub(super) struct Parsed<'a> {
    pub sections: Sections<'a>,
    unit: Unit<'a>,
    /// What stands for a split unit in the program.
    pub skeleton: Option<(Sections<'a>, Unit<'a>)>,
    /// That of the split unit whose file it is in.
    pub split_id: Option<DwoId>,
}

self_cell!(
    struct ParsedUnit {
        owner: Rc<Dwarf>,
        #[covariant]
        dependent: Parsed,
    }
);

struct Slot {
    start: usize,
    unit: OnceCell<Option<ParsedUnit>>,
}

pub struct Units {
    dwarf: Rc<Dwarf>,
    /// The file's own, then those of the shared file.
    slots: [Vec<Slot>; 2],
    /// Whether each of its own type units is in `.debug_types`, and where it starts.
    signatures: FxHashMap<u64, (bool, usize)>,
    types: FrozenMap<u64, Box<Option<ParsedUnit>>>,
    definitions: OnceCell<Definitions>,
    /// What `definition_of` has found, since finding a name's scopes is slow.
    defined: RefCell<FxHashMap<DieId, Option<DieId>>>,
}

/// Some of a file's own units.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Choice(Vec<usize>);

/// Tells an entry from every other of its binary, and can be kept where a [`Die`] cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DieId {
    source: UnitKind,
    /// The unit's slot, or its signature.
    unit: u64,
    offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum UnitKind {
    Own,
    Shared,
    Type,
}

impl DieId {
    /// Another entry of the same unit.
    pub fn at(self, offset: UnitOffset) -> Self {
        Self { offset: offset.0 as u32, ..self }
    }

    pub(super) fn is_shared(self) -> bool {
        self.source == UnitKind::Shared
    }
}

fn type_of(header: &UnitHeader<Reader<'_>>) -> Option<(u64, UnitOffset)> {
    match header.type_() {
        UnitType::Type { type_signature, type_offset }
        | UnitType::SplitType { type_signature, type_offset } => {
            Some((type_signature.0, type_offset))
        }
        _ => None,
    }
}

fn parse<'a>(sections: &gimli::Dwarf<Reader<'a>>, start: usize) -> Option<Unit<'a>> {
    sections.unit(sections.debug_info.header_from_offset(DebugInfoOffset(start)).ok()?).ok()
}

/// A skeleton gives way to its split unit, if that can be found.
fn parse_whole(dwarf: &Dwarf, shared: bool, start: usize) -> Option<Parsed<'_>> {
    let sections = dwarf.sections(shared)?.clone();
    let unit = parse(&sections, start)?;
    let split = unit.dwo_id.and_then(|id| {
        let name = unit.dwo_name().ok()?.and_then(|name| sections.attr_string(&unit, name).ok());
        let split = dwarf.borrow_owner().split.unit(id, [unit.comp_dir, name], &sections)?;
        let mut whole = parse(&split, 0)?;
        whole.copy_relocated_attributes(&unit);
        Some((Arc::new(split), whole))
    });
    Some(match split {
        Some((split, whole)) => Parsed {
            sections: split,
            split_id: unit.dwo_id,
            skeleton: Some((sections, unit)),
            unit: whole,
        },
        None => Parsed { sections, unit, skeleton: None, split_id: None },
    })
}

impl Units {
    pub(super) fn new(dwarf: Rc<Dwarf>) -> Self {
        let (mut slots, mut signatures) = (<[Vec<Slot>; 2]>::default(), FxHashMap::default());
        for (shared, slots) in [false, true].into_iter().zip(&mut slots) {
            for header in
                dwarf.sections(shared).iter().flat_map(|found| found.units()).map_while(Result::ok)
            {
                let start = header.offset().0;
                match type_of(&header) {
                    Some((signature, _)) if !shared => {
                        signatures.extend([(signature, (false, start))])
                    }
                    _ => slots.push(Slot { start, unit: OnceCell::new() }),
                }
                if start / MOST_HELD != (start + header.length_including_self()) / MOST_HELD {
                    dwarf.borrow_owner().own.data().release();
                }
            }
        }
        let apart = dwarf.borrow_dependent().type_units().map_while(Result::ok);
        signatures.extend(
            apart.filter_map(|header| Some((type_of(&header)?.0, (true, header.offset().0)))),
        );
        Self {
            slots,
            signatures,
            types: FrozenMap::new(),
            definitions: OnceCell::new(),
            defined: RefCell::default(),
            dwarf,
        }
    }

    /// The top entry of each of the file's own units.
    pub fn roots(&self) -> impl Iterator<Item = Die<'_>> {
        (0..self.slots[0].len()).filter_map(|slot| self.root(UnitKind::Own, slot as u64))
    }

    /// Those that have code at the address. None where that cannot be told cheaply.
    pub fn holding(&self, address: u64) -> Option<Choice> {
        let slot = |start| self.slots[0].binary_search_by_key(&start, |slot| slot.start).ok();
        self.dwarf
            .locality()
            .units_at(address)?
            .into_iter()
            .map(slot)
            .collect::<Option<_>>()
            .map(Choice)
    }

    /// The same for those that may have a name which starts with this whole word.
    pub fn naming(&self, word: &str) -> Option<Choice> {
        let sections = self.dwarf.borrow_dependent();
        let spellings = self.dwarf.locality().spellings(sections, word)?;
        let all = gimli::Section::reader(&sections.debug_info).slice();
        let starts: Vec<_> = self.slots[0].iter().map(|slot| slot.start).collect();
        let file = self.dwarf.borrow_owner().own.data();
        let shares = share_out(starts.len(), |found: &mut Vec<usize>, slot| {
            let (start, end) = (starts[slot], starts.get(slot + 1).copied().unwrap_or(all.len()));
            if start / MOST_HELD != end / MOST_HELD {
                file.release();
            }
            if spellings.iter().any(|spelling| spelling.find(&all[start..end]).is_some()) {
                found.push(slot);
            }
        });
        let mut chosen = shares.concat();
        chosen.sort_unstable();
        Some(Choice(chosen))
    }

    /// Passes each of the chosen units to `work`, or else each of the file's own. It uses several
    /// threads, each with its own `T`, and keeps no unit in memory.
    pub fn visit<T: Default + Send>(
        &self,
        choice: Option<&Choice>,
        work: impl Fn(&mut T, UnitRef<'_, Reader<'_>>, DieId) + Sync,
    ) -> Vec<T> {
        let starts: Vec<_> = self.slots[0].iter().map(|slot| slot.start).collect();
        let chosen = choice.map_or_else(|| (0..starts.len()).collect(), |choice| choice.0.clone());
        let (sections, file) =
            (&**self.dwarf.borrow_dependent(), self.dwarf.borrow_owner().own.data());
        let id = |slot: usize| DieId { source: UnitKind::Own, unit: slot as u64, offset: 0 };
        let shares = share_out(chosen.len(), |(found, skeletons): &mut (T, Vec<usize>), index| {
            let slot = chosen[index];
            let start = starts[slot];
            match parse(sections, start) {
                Some(unit) if unit.dwo_id.is_some() => skeletons.push(slot),
                Some(unit) => work(found, unit.unit_ref(sections), id(slot)),
                None => {}
            }
            if starts.get(slot + 1).is_some_and(|end| start / MOST_HELD != end / MOST_HELD) {
                file.release();
            }
        });
        let with_split = |(mut found, skeletons): (T, Vec<usize>)| {
            for slot in skeletons {
                if let Some(Parsed { sections, unit, .. }) =
                    parse_whole(&self.dwarf, false, starts[slot])
                {
                    work(&mut found, unit.unit_ref(&sections), id(slot));
                }
            }
            found
        };
        shares.into_iter().map(with_split).collect()
    }

    pub fn get(&self, id: DieId) -> Option<Die<'_>> {
        Some(self.root(id.source, id.unit)?.at(UnitOffset(id.offset as usize)))
    }

    pub(super) fn definition_of(&self, declaration: Die) -> Option<Die<'_>> {
        let find = || {
            let key = Definitions::key(declaration)?;
            self.definitions.get_or_init(|| Definitions::new(self)).get(key)
        };
        let found = *self.defined.borrow_mut().entry(declaration.key()).or_insert_with(find);
        self.get(found?)
    }

    pub(super) fn at_offset(&self, shared: bool, offset: DebugInfoOffset) -> Option<Die<'_>> {
        let slot = self.slots[usize::from(shared)]
            .partition_point(|slot| slot.start <= offset.0)
            .checked_sub(1)?;
        let root = self.root(if shared { UnitKind::Shared } else { UnitKind::Own }, slot as u64)?;
        Some(root.at(offset.to_unit_offset(&root.unit.header)?))
    }

    /// `split_id` is that of the unit which refers to it.
    pub(super) fn type_with(
        &self,
        signature: DebugTypeSignature,
        split_id: Option<DwoId>,
    ) -> Option<Die<'_>> {
        if self.types.get(&signature.0).is_none() {
            let parsed = ParsedUnit::try_new(self.dwarf.clone(), |dwarf| {
                self.parse_type(dwarf, signature, split_id).ok_or(())
            });
            self.types.insert(signature.0, Box::new(parsed.ok()));
        }
        let root = self.root(UnitKind::Type, signature.0)?;
        Some(root.at(type_of(&root.unit.header)?.1))
    }

    fn parse_type<'a>(
        &self,
        dwarf: &'a Dwarf,
        signature: DebugTypeSignature,
        split_id: Option<DwoId>,
    ) -> Option<Parsed<'a>> {
        let own = dwarf.borrow_dependent();
        let (sections, header) = match self.signatures.get(&signature.0) {
            Some(&(false, start)) => {
                (own.clone(), own.debug_info.header_from_offset(DebugInfoOffset(start)).ok()?)
            }
            Some(&(true, start)) => {
                // That section can only be read from its start.
                let rest = gimli::Section::reader(&own.debug_types).slice().get(start..)?;
                (
                    own.clone(),
                    gimli::DebugTypes::new(rest, gimli::LittleEndian).units().next().ok()??,
                )
            }
            None => {
                dwarf.borrow_owner().split.types(split_id?, signature, own).into_iter().find_map(
                    |part| {
                        let mut headers = part
                            .units()
                            .map_while(Result::ok)
                            .chain(part.type_units().map_while(Result::ok));
                        let header = headers.find(|header| {
                            type_of(header).is_some_and(|(found, _)| found == signature.0)
                        })?;
                        Some((Arc::new(part), header))
                    },
                )?
            }
        };
        Some(Parsed { unit: sections.unit(header).ok()?, sections, skeleton: None, split_id })
    }

    fn root(&self, source: UnitKind, unit: u64) -> Option<Die<'_>> {
        let parsed = if source == UnitKind::Type {
            self.types.get(&unit)?
        } else {
            let shared = source == UnitKind::Shared;
            let slot = self.slots[usize::from(shared)].get(unit as usize)?;
            let parse = || {
                ParsedUnit::try_new(self.dwarf.clone(), |dwarf| {
                    parse_whole(dwarf, shared, slot.start).ok_or(())
                })
            };
            slot.unit.get_or_init(|| parse().ok())
        };
        let (parsed, sibling) =
            (parsed.as_ref()?.borrow_dependent(), DieId { source, unit, offset: 0 });
        Some(Die {
            units: self,
            parsed,
            sibling,
            unit: &parsed.unit,
            offset: parsed.unit.header.root_offset(),
        })
    }
}

/// Calls `work` with each number below `count`, on several threads that each have their own `T`.
fn share_out<T: Default + Send>(count: usize, work: impl Fn(&mut T, usize) + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take_some = || {
        let mut share = T::default();
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|&number| number < count).for_each(|number| work(&mut share, number));
        share
    };
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..cpus.min(MOST_THREADS).min(count))
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, take_some).ok())
            .collect();
        let own = take_some();
        [own].into_iter().chain(helpers.into_iter().filter_map(|it| it.join().ok())).collect()
    })
}
