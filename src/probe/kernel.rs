//! Finding kernel functions and tracepoints.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use wildmatch::WildMatch;

use super::Location;
use super::pattern::{Form, Pattern};
use super::target::{Target, check_count};
use crate::error::suggestion;
use crate::fetch::Type;
use crate::os::btf::{KernelTypes, Returned};
use crate::os::kallsyms;
use crate::os::tracefs::Tracefs;

/// Closing each one takes the kernel some 40 ms.
const MOST_TRACEPOINTS: usize = 1024;

pub struct KernelPoint {
    /// A symbol or an address, with any offset.
    pub place: String,
    pub function: String,
    pub is_entry: bool,
    pub only_return: bool,
    /// None where it returns nothing.
    pub result: Option<Type>,
    /// Of the function. Zero without the privilege to see it.
    address: u64,
}

impl KernelPoint {
    pub fn location(&self, on_return: bool) -> Location {
        let entry = (self.is_entry && self.address != 0).then_some(self.address);
        Location::Kernel { place: self.place.clone(), entry, on_return }
    }
}

pub(super) fn functions(text: &str) -> Result<Vec<(String, Target)>> {
    let tracefs = Tracefs::open()?;
    if !tracefs.path("kprobe_events").exists() {
        bail!(
            "this kernel has no kprobes; it needs CONFIG_KPROBE_EVENTS. A program's function is written probe_LIBRARY:NAME"
        );
    }
    let form = Form::parse(text)?;
    if form.line.is_some() || form.version.is_some() {
        bail!("a kernel function is named as NAME or NAME+OFFSET, not by its source");
    }
    let pattern = Pattern::new(form.name);
    let is_match = |name: &str| {
        name == form.name
            || (pattern.fits(name) && !name.contains(".cold") && !kallsyms::is_preamble(name))
    };
    let mut symbols: Vec<_> =
        kallsyms::functions().iter().filter(|symbol| is_match(symbol.name)).collect();
    if symbols.is_empty() {
        bail!(
            "the kernel has no such function{}",
            suggestion(form.name, kallsyms::callable().map(|symbol| symbol.name))
        );
    }
    if let Some(listing) = pattern.is_glob().then(|| tracefs.traceable_functions()).flatten() {
        let traceable: HashSet<_> =
            listing.lines().filter_map(|line| line.split(' ').next()).collect();
        symbols.retain(|symbol| traceable.contains(symbol.name));
        symbols.first().context("each function that matches is marked notrace")?;
    }
    check_count(symbols.len())?;
    let mut namesakes = HashMap::<_, usize>::new();
    symbols.iter().for_each(|symbol| *namesakes.entry(symbol.name).or_default() += 1);
    let types = KernelTypes::read(&[], &Vec::from_iter(namesakes.keys().copied())).ok();
    // Functions of one name need not have one type.
    let result = |name: &str| match types
        .as_ref()
        .filter(|_| namesakes[name] == 1)
        .and_then(|it| it.result(name))
    {
        Some(Returned::Nothing) => None,
        Some(Returned::Pointer) => Some(Type::Hex(8)),
        Some(Returned::Integer(size, true)) => Some(Type::Signed(size)),
        Some(Returned::Integer(size, false)) => Some(Type::Unsigned(size)),
        None => Some(Type::Register(8)),
    };
    let point = |symbol: &kallsyms::KernelSymbol| {
        // The kernel refuses, or picks one, where several functions share a name.
        let place = match namesakes[symbol.name] {
            1 => format!("{}+{}", symbol.name, form.offset),
            _ => format!("{:#x}", symbol.address.wrapping_add(form.offset)),
        };
        let point = KernelPoint {
            place,
            function: symbol.name.into(),
            is_entry: form.offset == 0,
            only_return: form.only_return,
            result: result(symbol.name),
            address: symbol.address,
        };
        (format!("probe:{}", form.label(symbol.name)), Target::Kernel(point))
    };
    Ok(symbols.into_iter().map(point).collect())
}

pub(super) fn tracepoints(group: &str, name: &str) -> Result<Vec<(String, Target)>> {
    let tracefs = Tracefs::open()
        .with_context(|| format!("cannot look for the tracepoint {group}:{name}"))?;
    let (pattern, all) =
        (WildMatch::new_case_insensitive(&format!("{group}:{name}")), tracefs.events()?);
    let names: Vec<_> = all.iter().filter(|event| pattern.matches(event)).collect();
    if names.is_empty() {
        let near = suggestion(&format!("{group}:{name}"), &all);
        bail!(
            "no tracepoint matches {group}:{name}{}",
            if near.is_empty() { "; a function is probe_LIBRARY:NAME" } else { &near }
        );
    }
    if names.len() > MOST_TRACEPOINTS {
        bail!("{group}:{name} is {} tracepoints, and the limit is {MOST_TRACEPOINTS}", names.len());
    }
    let target = |event: &String| {
        let format = event.split_once(':').and_then(|(group, name)| tracefs.format(group, name));
        Ok((
            event.clone(),
            Target::Defined(Rc::new(
                format.with_context(|| format!("cannot read the format of {event}"))?,
            )),
        ))
    };
    names.into_iter().map(target).collect()
}
