//! Probes of our own in place of a lasting one that is not safe to enable.
//!
//! tracefs copies all of a hit's strings into one page, and no definition can bound them. Long ones
//! come out short, or overflow that page. And its return probes end a program that unwinds its stack.
//! So such a probe is never enabled: its places and its values are read from its definition.

use anyhow::{Context, Result, ensure};

use super::notation::{self, Context as Sources};
use super::returns::{self, ExitKind};
use super::target::{Target, Wanted};
use super::{Argument, Files, Location};
use crate::arch;
use crate::binary::readable_name;
use crate::error::note;
use crate::model::{Abi, FileOffset, Reason, parse_integer};
use crate::os::tracefs::{Definition, Tracefs};
use crate::spec::FileRef;

/// One place of a lasting probe.
#[derive(Clone)]
pub struct LastingPoint {
    /// The id of its event, and which of that event's places it is.
    pub identity: (u64, usize),
    pub location: Location,
    pub function: Option<String>,
    pub arguments: Vec<Argument>,
}

pub fn if_unsafe(wanted: Wanted, files: &mut Files<'_>) -> Result<Vec<Wanted>> {
    let id = match &wanted.target {
        Target::Defined(format) if format.is_probe() => format.id,
        _ => return Ok(vec![wanted]),
    };
    let definitions = definitions_of(&wanted)?;
    let is_string = |text: &String| text.contains("string") && !text.contains("$comm");
    let has_strings = definitions.iter().flat_map(|found| &found.arguments).any(is_string);
    let mut places = definitions.iter().filter_map(|found| location_in_program(found, files)?.ok());
    let is_unsafe = has_strings || places.any(|place| would_break_unwinding(&place));
    // The kernel scrambles the addresses that it lists.
    if !is_unsafe || definitions.iter().any(|found| found.place.starts_with("0x")) {
        return Ok(vec![wanted]);
    }
    let failure = || format!("cannot trace {}", wanted.name);
    let mut replacements = Vec::new();
    for definition in &definitions {
        let whole = point((id, 0), definition, files).with_context(failure)?;
        for location in safe_places(&whole.location).with_context(failure)? {
            let identity = (id, replacements.len());
            let target = Target::Lasting(LastingPoint { identity, location, ..whole.clone() });
            let (name, terms) = (wanted.name.clone(), wanted.terms.clone());
            replacements.push(Wanted { name, target, terms });
        }
    }
    Ok(replacements)
}

/// glibc has tables for exceptions too, but only to cancel threads.
fn would_break_unwinding(location: &Location) -> bool {
    let Location::User { file, on_return: true, .. } = location else { return false };
    let elf = &file.binary.elf;
    elf.is_go() || (elf.has_section(".gcc_except_table") && !elf.path.ends_with("libc.so.6"))
}

/// The function's own return instructions, where the kernel's return probe would do harm.
fn safe_places(location: &Location) -> Result<Vec<Location>> {
    let (Location::User { file, address, .. }, true) = (location, would_break_unwinding(location))
    else {
        return Ok(vec![location.clone()]);
    };
    let exits = returns::exits(file, *address, false)?;
    ensure!(
        exits.iter().all(|(_, exit)| matches!(exit.kind, ExitKind::Return)),
        "the kernel's return probe would end a program that unwinds through it; use -e uprobe:PATH:FUNCTION%return"
    );
    let file = || file.clone();
    let place =
        |address| Location::User { file: file(), address, semaphore: None, on_return: false };
    Ok(exits.into_iter().map(|(address, _)| place(address)).collect())
}

fn definitions_of(wanted: &Wanted) -> Result<Vec<Definition>> {
    let mut definitions = Tracefs::open()?.definitions()?;
    definitions.retain(|found| format!("{}:{}", found.group, found.name) == wanted.name);
    Ok(definitions)
}

/// The places of a lasting uprobe that is not replaced, each with the id of its trace event.
pub fn places_in_programs(wanted: &Wanted, files: &mut Files<'_>) -> Vec<(u64, Location)> {
    let id = match &wanted.target {
        Target::Defined(format) if format.is_probe() => format.id,
        _ => return Vec::new(),
    };
    let definitions = definitions_of(wanted).unwrap_or_default();
    let locations = definitions.iter().filter_map(|found| location_in_program(found, files)?.ok());
    locations.map(|location| (id, location)).collect()
}

/// None for a place in the kernel.
fn location_in_program(definition: &Definition, files: &mut Files<'_>) -> Option<Result<Location>> {
    let (place, on_return) = (&definition.place, definition.on_return);
    let (path, offsets) = place.rsplit_once(':').filter(|(path, _)| path.contains('/'))?;
    Some(files.find(&FileRef::Path(path.into())).and_then(|mut found| {
        let file = found.swap_remove(0);
        let binary = &file.binary;
        let mut addresses = offsets
            .trim_end_matches(')')
            .split('(')
            .map(|offset| binary.elf.address_of(FileOffset(parse_integer(offset)? as u64)));
        let is_instruction = |address: &_| {
            binary.code_around(*address).and_then(|code| code.instruction_at(*address))
                == Some(*address)
        };
        let address = addresses.next().flatten().filter(is_instruction).with_context(|| {
            format!(
                "no instruction starts at {place}; if the file has changed, define the probe anew"
            )
        })?;
        let semaphore = addresses.next().flatten();
        Ok(Location::User { file: file.clone(), address, semaphore, on_return })
    }))
}

fn point(
    identity: (u64, usize),
    definition: &Definition,
    files: &mut Files<'_>,
) -> Result<LastingPoint> {
    let (place, on_return) = (&definition.place, definition.on_return);
    let found = location_in_program(definition, files).transpose()?;
    let Some(location @ Location::User { file, address, .. }) = &found else {
        let function = place.split('+').next().map(String::from);
        let location = Location::Kernel { place: place.clone(), entry: None, on_return };
        let arguments = arguments(definition, &Sources::bare(Abi::Native, !on_return));
        return Ok(LastingPoint { identity, location, function, arguments });
    };
    let (binary, location) = (&file.binary, location.clone());
    let sources = Sources {
        binary: Some(binary),
        file_shift: Some(location.file_shift()),
        ..Sources::bare(binary.elf.abi, false)
    };
    let symbol = binary.symbols().containing(*address);
    let function = symbol.map(|found| readable_name(found.name));
    Ok(LastingPoint { identity, arguments: arguments(definition, &sources), location, function })
}

fn arguments(definition: &Definition, sources: &Sources<'_>) -> Vec<Argument> {
    let result = format!("%{}", arch::REGISTER_NAMES[0]);
    let translate = |text: &String| {
        let parsed = notation::parse(&text.replace("$retval", &result), sources);
        parsed.ok().and_then(|mut found| found.pop()).unwrap_or_else(|| {
            note(format_args!("{text} cannot be fetched safely, so it is shown as ?"));
            let name = text.split('=').next().unwrap_or_default();
            Argument::unknown(name.into(), Reason::NotRecorded)
        })
    };
    definition.arguments.iter().map(translate).collect()
}
