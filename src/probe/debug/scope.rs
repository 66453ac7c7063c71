//! The variables in reach at one instruction.

use anyhow::{Context, Result, bail};
use gimli::{
    AttributeValue, DW_TAG_formal_parameter, DW_TAG_inlined_subroutine, DW_TAG_lexical_block,
    DW_TAG_variable,
};

use super::lines::prologue_end;
use super::location::{Home, NOWHERE, Position};
use super::types::{self, peel, value_kind};
use crate::arch;
use crate::binary::Die;
use crate::error::suggestion;
use crate::fetch::Type;
use crate::model::{Abi, FileAddress, Operand, parse_integer};
use crate::probe::function::Role;
use crate::probe::{Argument, ProbeFile, Target};

const DEEPEST_BLOCK: usize = 256;
const MOST_STEPS: usize = 16;

pub struct Scope<'a> {
    position: Position<'a>,
    /// The function or inlined copy, then the blocks inside it that hold the instruction.
    blocks: Vec<Die<'a>>,
    role: Role,
}

struct Variable<'a> {
    name: String,
    kind: Option<Die<'a>>,
    home: Home,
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
    let variables = point.scope()?.all().into_iter();
    Some(
        variables
            .map(|found| (types::spell(found.kind), found.name, found.home != NOWHERE))
            .collect(),
    )
}

impl<'a> Scope<'a> {
    pub(in crate::probe) fn new(
        file: &'a ProbeFile,
        address: FileAddress,
        role: Role,
    ) -> Option<Self> {
        let function = file.function_at(address)?;
        // An assembler describes functions too, but not their parameters or results.
        if function.root().own(gimli::DW_AT_language)
            == Some(AttributeValue::Language(gimli::DW_LANG_Mips_Assembler))
        {
            return None;
        }
        let blocks = match role {
            Role::Entry { .. } => vec![function],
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
        Some(Self { position: Position { binary: &file.binary, function, address }, blocks, role })
    }

    pub fn parameters(&self) -> Vec<Argument> {
        self.declared_parameters().iter().map(argument).collect()
    }

    pub fn variables(&self) -> Vec<Argument> {
        self.all().iter().map(argument).collect()
    }

    /// The inner `None` is for a function that returns nothing.
    pub fn result(&self) -> Option<Option<Type>> {
        let function = self.blocks.first()?;
        // Go lists its results among the parameters.
        let go_result = || {
            function
                .children()
                .into_iter()
                .find(|die| die.is(gimli::DW_AT_variable_parameter))?
                .kind()
        };
        let in_register = |kind| match value_kind(Some(kind)) {
            Type::Float(_) => Type::Opaque,
            found if found.size() > self.position.binary.elf.abi.word_size() => Type::Opaque,
            found => found,
        };
        // A changed copy may have stopped returning what no caller used.
        let is_copy = matches!(self.role, Role::Entry { follows_abi: false, .. })
            && !self.position.binary.elf.is_go();
        Some(
            function
                .kind()
                .or_else(go_result)
                .map(|kind| if is_copy { Type::Opaque } else { in_register(kind) }),
        )
    }

    /// In the order of the declaration, which an instance need not keep.
    fn declared_parameters(&self) -> Vec<Variable<'a>> {
        let function = self.blocks[0];
        let parameters_of = |die: Die<'a>| {
            die.children().into_iter().filter(|die| {
                die.tag() == DW_TAG_formal_parameter && !die.is(gimli::DW_AT_variable_parameter)
            })
        };
        let instances: Vec<_> = parameters_of(function).collect();
        let declaration = function
            .own(gimli::DW_AT_abstract_origin)
            .and_then(|origin| function.follow(origin))
            .unwrap_or(function);
        let declared: Vec<_> = parameters_of(declaration).collect();
        let mut by_convention = self.by_convention(&declared).into_iter();
        let variable = |(index, die): (usize, &Die<'a>)| {
            let instance = instances
                .iter()
                .find(|instance| instance.origins().any(|origin| origin.key() == die.key()));
            let (described, conventional) =
                (instance.map_or(NOWHERE, |die| self.home_of(*die)), by_convention.next());
            // The optimiser may drop a parameter of a function that only its own file calls.
            let is_passed = function.is(gimli::DW_AT_external)
                || instance.is_some_and(|die| die.own(gimli::DW_AT_location).is_some());
            let home = conventional
                .filter(|_| described == NOWHERE && is_passed)
                .map_or(described, Home::Value);
            Variable {
                name: die.name().unwrap_or_else(|| format!("arg{}", index + 1)),
                kind: die.kind(),
                home,
            }
        };
        declared.iter().enumerate().map(variable).collect()
    }

    /// Where the calling convention puts the parameters, as far as their types make that plain.
    fn by_convention(&self, parameters: &[Die]) -> Vec<Operand> {
        let abi = self.position.binary.elf.abi;
        // A structure that is returned may come with a hidden first parameter.
        let hides_one = self.blocks[0].kind().is_some_and(|kind| {
            peel(Some(kind)).0.is_some() && value_kind(Some(kind)) == Type::Opaque
        });
        if hides_one || !matches!(self.role, Role::Entry { follows_abi: true, .. }) {
            return Vec::new();
        }
        let (mut integers, mut floats) = (0.., 0..arch::FLOAT_REGISTERS);
        let place = |parameter: &Die| match value_kind(parameter.kind()) {
            Type::Float(_) if abi == Abi::Native => floats.next().map(|_| Operand::Unknown),
            kind if (1..=abi.word_size()).contains(&kind.size()) => {
                Some(arch::argument(abi, integers.next()?))
            }
            _ => None,
        };
        parameters.iter().map_while(place).collect()
    }

    /// An unoptimised variable is described by its slot in the frame, even before that is filled.
    fn home_of(&self, variable: Die) -> Home {
        let home = self.position.home_of(variable);
        let has_one_home = variable
            .own(gimli::DW_AT_location)
            .is_some_and(|location| location.exprloc_value().is_some());
        let Home::Memory(address @ (Operand::Sum(..) | Operand::Register(_))) = &home else {
            return home;
        };
        let is_filled = match self.role {
            _ if !has_one_home => true,
            // What the caller put above the return address is there from the start.
            Role::Entry { .. } => {
                matches!(address.split(), (base, 1..) if *base == arch::STACK_POINTER)
                    && self.frame_is_by_cfa()
            }
            Role::Inlined(_) => false,
            Role::Inside => {
                let function = self.position.function;
                function
                    .entry_address()
                    .and_then(|start| prologue_end(function, start))
                    .is_some_and(|end| self.position.address.0 >= end)
            }
        };
        if is_filled { home } else { NOWHERE }
    }

    /// Any other frame base is a register that the prologue has yet to set.
    fn frame_is_by_cfa(&self) -> bool {
        let base = self
            .position
            .function
            .own(gimli::DW_AT_frame_base)
            .and_then(|base| base.exprloc_value());
        base.is_some_and(|base| base.0.slice() == [gimli::DW_OP_call_frame_cfa.0])
    }

    fn variables_in(&self, block: Die<'a>) -> impl Iterator<Item = Variable<'a>> {
        let variable = |die: Die<'a>| {
            Some(Variable { name: die.name()?, kind: die.kind(), home: self.home_of(die) })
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
        let mut all = self.declared_parameters();
        for local in self.blocks.iter().flat_map(|block| self.variables_in(*block)) {
            all.retain(|outer| outer.name != local.name);
            all.push(local);
        }
        all
    }

    /// A variable, followed by any of `->field`, `.field` and `[N]`.
    pub fn select(&self, text: &str) -> Result<Argument> {
        let text = text.replace("->", ".").replace('[', ".[");
        let mut steps = text.split('.');
        let name = steps.next().unwrap_or_default();
        let mut known: Vec<_> = self
            .all()
            .into_iter()
            .chain(self.variables_in(self.position.function.root()))
            .collect();
        let Some(index) = known.iter().position(|variable| variable.name == name) else {
            bail!(
                "no variable here is called {name}{}",
                suggestion(name, known.iter().map(|variable| &variable.name))
            );
        };
        if steps.clone().count() > MOST_STEPS {
            bail!("it has more than {MOST_STEPS} parts");
        }
        Ok(argument(&steps.try_fold(known.swap_remove(index), step_into)?))
    }
}

/// Moves to a field or an item, through a pointer if there is one.
fn step_into<'a>(outer: Variable<'a>, step: &str) -> Result<Variable<'a>> {
    let mut kind = peel(outer.kind).0.context("it has no type")?;
    let is_array = kind.tag() == gimli::DW_TAG_array_type && kind.children().len() == 1;
    let address = match &outer.home {
        home if types::is_pointer(kind) => home.read(types::size_of(kind).unwrap_or(0)),
        Home::Memory(address) => address.clone(),
        Home::Value(_) => Operand::Unknown,
    };
    let has_items = is_array || types::is_pointer(kind);
    if has_items {
        kind = peel(kind.kind()).0.with_context(|| format!("{} points to void", outer.name))?;
    }
    let (name, offset, inner) = match step
        .strip_prefix('[')
        .and_then(|index| parse_integer(index.strip_suffix(']')?))
    {
        Some(index) if has_items => (
            outer.name,
            (index as i64)
                .wrapping_mul(types::size_of(kind).context("its items have no size")? as i64),
            Some(kind),
        ),
        Some(_) => bail!("{} is no array or pointer", outer.name),
        None => {
            let members = kind.children();
            let names = || members.iter().filter_map(Die::name);
            let member = members.iter().find(|member| member.name().as_deref() == Some(step));
            let member = member.with_context(|| {
                format!("{} has no field {step}{}", outer.name, suggestion(step, names()))
            })?;
            if member.own(gimli::DW_AT_bit_size).is_some()
                || member.own(gimli::DW_AT_external).is_some()
            {
                bail!("{step} is a bit field or a static member, which cannot be fetched");
            }
            let offset = member
                .own(gimli::DW_AT_data_member_location)
                .map_or(Some(0), |offset| offset.udata_value());
            (step.to_owned(), offset.context("the field has no fixed place")? as i64, member.kind())
        }
    };
    Ok(Variable { name, kind: inner, home: Home::Memory(address.plus(offset)) })
}

fn argument(variable: &Variable) -> Argument {
    let name = variable.name.clone();
    let characters = peel(variable.kind)
        .0
        .filter(|kind| kind.tag() == gimli::DW_TAG_array_type && types::is_char(kind.kind()));
    if let (Some(array), Home::Memory(address)) = (characters, &variable.home) {
        let kind = Type::Text(array.unit.encoding().address_size.into());
        return Argument::new(name, address.clone(), kind);
    }
    let kind = value_kind(variable.kind);
    Argument::new(name, variable.home.read(kind.size()), kind)
}
