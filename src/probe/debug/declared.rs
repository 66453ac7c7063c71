//! The parameters that a function is declared with.

use gimli::DW_TAG_formal_parameter;

use super::producer::Language;
use crate::binary::Die;

const MOST_PARAMETERS: usize = 256;

/// A parameter's type, and the entry that says where this function has it.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub kind: Option<Die<'a>>,
    pub instance: Option<Die<'a>>,
}

pub fn parameters_of(function: Die<'_>) -> Vec<Die<'_>> {
    let unpacked = function.children().into_iter().flat_map(|die| {
        if die.tag() == gimli::DW_TAG_GNU_formal_parameter_pack {
            die.children()
        } else {
            vec![die]
        }
    });
    unpacked.filter(|die| die.tag() == DW_TAG_formal_parameter).take(MOST_PARAMETERS).collect()
}

/// Go lists its results among the parameters.
pub fn is_result(parameter: &Die) -> bool {
    parameter.is(gimli::DW_AT_variable_parameter)
}

/// In the order of the declaration, which an instance need not keep.
pub fn declared_parameters(function: Die<'_>, language: Language) -> Vec<(String, Declared<'_>)> {
    let instances = parameters_of(function);
    let declaration =
        function.own(gimli::DW_AT_abstract_origin).and_then(|origin| function.follow(origin));
    // Go's declarations leave out what has no name.
    let has_all = language == Language::Go && function.tag() == gimli::DW_TAG_subprogram;
    let declared = match declaration {
        Some(declaration) if !has_all => parameters_of(declaration),
        _ => instances.clone(),
    };
    let mut found = Vec::<(String, Declared)>::new();
    for die in declared.into_iter().filter(|die| !is_result(die)) {
        let instance = instances
            .iter()
            .copied()
            .find(|instance| instance.origins().any(|origin| origin.key() == die.key()));
        let (name, number) = (die.name(), found.len() + 1);
        // g++ declares these for every form of a constructor or a destructor, whichever takes them.
        if instance.is_none() && matches!(name.as_deref(), Some("__in_chrg" | "__vtt_parm")) {
            continue;
        }
        let name = match name {
            Some(name) if found.iter().any(|(known, _)| *known == name) => {
                format!("{name}#{number}")
            }
            name => name.unwrap_or_else(|| format!("arg{number}")),
        };
        found.push((name, Declared { kind: die.kind(), instance }));
    }
    found
}

/// Line tables alone name a function, but neither its parameters nor its result.
pub fn has_types(function: Die) -> bool {
    let is_type = |die: &Die| {
        [gimli::DW_TAG_base_type, gimli::DW_TAG_pointer_type, gimli::DW_TAG_structure_type]
            .contains(&die.tag())
    };
    function.kind().is_some()
        || function.is(gimli::DW_AT_prototyped)
        || function.origins().any(|origin| !parameters_of(origin).is_empty())
        || function.origins().any(|origin| origin.root().children().iter().any(is_type))
}
