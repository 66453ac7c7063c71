//! strace's lists, `[!]VALUE[,VALUE...]`, of calls, descriptors, signals and words.
//!
//! The errors are worded as scripts that drive strace expect them.

use std::collections::BTreeSet;

use super::SignalSelection;
use super::regex::Regex;
use crate::abi::{self, Call, Classes};
use crate::model::Abi;

/// The classes that may be written without their `%`.
const BARE_CLASSES: [&str; 7] = ["file", "process", "network", "signal", "ipc", "desc", "memory"];

/// Whether the list is inverted, and its items. `all` is the inverse of no items.
fn items(text: &str) -> (bool, Vec<&str>) {
    let rest = text.trim().trim_start_matches('!');
    let is_inverted = (text.trim().len() - rest.len()) % 2 == 1;
    let found: Vec<_> = rest.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
    match rest {
        "none" => (is_inverted, Vec::new()),
        "all" => (!is_inverted, Vec::new()),
        _ if found.is_empty() => (is_inverted, vec![text.trim()]),
        _ => (is_inverted, found),
    }
}

/// The bits of the listed words. `kind` names the list in an error.
pub fn words<F: bitflags::Flags + Copy>(
    text: &str,
    kind: &str,
    known: &[(&str, F)],
) -> Result<F, String> {
    let (is_inverted, items) = items(text);
    let mut flags = F::empty();
    for item in items {
        let found = known.iter().find(|(word, _)| word.eq_ignore_ascii_case(item));
        flags.insert(found.ok_or_else(|| format!("invalid {kind} '{item}'"))?.1);
    }
    Ok(if is_inverted { flags.complement() } else { flags })
}

pub fn signals(text: &str) -> Result<SignalSelection, String> {
    let (is_inverted, items) = items(text);
    let mut bits = 0;
    for item in items {
        let number = item.parse::<u8>().ok().map(u32::from).or_else(|| abi::signal::named(item));
        let number = number.ok_or_else(|| format!("invalid signal '{item}'"))?;
        bits |= 1_u128.checked_shl(number).unwrap_or(0);
    }
    Ok(SignalSelection(if is_inverted { !bits } else { bits }))
}

#[derive(Clone, Debug, Default)]
pub struct DescriptorSet {
    listed: BTreeSet<i32>,
    is_inverted: bool,
}

impl DescriptorSet {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (is_inverted, items) = items(text);
        let number = |item: &str| {
            let number = item.parse().ok().filter(|&fd: &i32| fd >= 0);
            number.ok_or_else(|| format!("invalid descriptor '{item}'"))
        };
        Ok(Self { listed: items.into_iter().map(number).collect::<Result<_, _>>()?, is_inverted })
    }

    pub fn contains(&self, fd: i32) -> bool {
        fd >= 0 && self.listed.contains(&fd) != self.is_inverted
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty() && !self.is_inverted
    }
}

#[derive(Clone, Debug, Default)]
pub struct CallSet {
    listed: BTreeSet<(Abi, u32)>,
    /// x32's calls have no table of their own.
    x32_names: BTreeSet<&'static str>,
    is_inverted: bool,
}

impl CallSet {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (is_inverted, items) = items(text);
        let mut set = Self { is_inverted, ..Self::default() };
        for item in items {
            let bare = item.trim_start_matches('?');
            if !set.add(bare)? && bare.len() == item.len() {
                return Err(format!("invalid system call '{item}'"));
            }
        }
        Ok(set)
    }

    /// Returns whether the item names any call.
    fn add(&mut self, item: &str) -> Result<bool, String> {
        let (pattern, abis, has_x32): (_, &[Abi], _) = match item.rsplit_once('@') {
            None => (item, &[Abi::Native, Abi::Compat], true),
            Some((pattern, "64")) => (pattern, &[Abi::Native], false),
            Some((pattern, "32")) => (pattern, &[Abi::Compat], false),
            Some((pattern, "x32")) => (pattern, &[], true),
            Some((_, other)) => {
                return Err(format!(
                    "incorrect personality designator '{other}' in qualification '{item}'"
                ));
            }
        };
        let covers = matcher(pattern)?;
        let covered = |abi| abi::calls(abi).filter(|(number, call)| covers(*number, call));
        let calls = abis.iter().flat_map(|&abi| covered(abi).map(move |(number, _)| (abi, number)));
        let calls: Vec<_> = calls.collect();
        let x32_names: Vec<_> = if has_x32 {
            covered(Abi::Native).map(|(_, call)| call.name).collect()
        } else {
            Vec::new()
        };
        let names_any = !calls.is_empty() || !x32_names.is_empty();
        self.listed.extend(calls);
        self.x32_names.extend(x32_names);
        Ok(names_any)
    }

    pub fn inverted(self) -> Self {
        Self { is_inverted: !self.is_inverted, ..self }
    }

    pub fn contains(&self, abi: Abi, number: u32) -> bool {
        let is_listed = match abi::x32::call(abi, number) {
            Some(found) => !found.is_64_bit_only && self.x32_names.contains(found.row.name),
            None => self.listed.contains(&(abi, number)),
        };
        is_listed != self.is_inverted
    }
}

type Matcher<'a> = Box<dyn Fn(u32, &Call) -> bool + 'a>;

fn matcher(pattern: &str) -> Result<Matcher<'_>, String> {
    if let Some(expression) = pattern.strip_prefix('/') {
        let regex =
            Regex::new(expression).map_err(|reason| format!("regcomp: {expression}: {reason}"))?;
        return Ok(Box::new(move |_, call| regex.matches(call.name)));
    }
    let class = pattern.strip_prefix('%').or(BARE_CLASSES.contains(&pattern).then_some(pattern));
    if let Some(&(_, class)) = Classes::NAMED.iter().find(|(name, _)| Some(*name) == class) {
        return Ok(Box::new(move |_, call| call.classes.overlaps(class)));
    }
    let wanted = pattern.parse().ok();
    Ok(Box::new(move |number, call| {
        pattern == "all" || call.name == pattern || wanted == Some(number)
    }))
}
