//! `rtrace probe`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use wildmatch::WildMatch;

use super::print;
use crate::binary::{Binary, Cache, Elf, demangle};
use crate::cli::ProbeArgs;
use crate::error::note;
use crate::model::{FileOffset, parse_integer};
use crate::os::kallsyms;
use crate::os::tracefs::{Definition, TRANSIENT_PREFIX, Tracefs};
use crate::probe::{Files, Pattern, Program, lasting, variables_at};

pub fn run(args: &ProbeArgs) -> Result<()> {
    let file = args.file.as_deref();
    let said = match (&args.list, &args.functions, &args.variables) {
        (Some(glob), ..) if args.cache => return print(cached(glob)?),
        (Some(glob), ..) => return print(matching(&Tracefs::open()?, glob)?.iter().map(describe)),
        (_, Some(glob), _) => return print(functions(file, glob)?),
        (.., Some(place)) => return print(variables(file, place)?),
        _ if !args.delete.is_empty() => delete(&args.delete)?,
        _ if args.add.is_empty() => add(file, &[args.words.join(" ")], args.force)?,
        _ => add(file, &args.add, args.force)?,
    };
    if args.quiet { Ok(()) } else { print(said) }
}

/// Defines all of them or none.
fn add(file: Option<&Path>, texts: &[String], renames: bool) -> Result<Vec<String>> {
    let mut events = lasting::Definitions::new();
    for text in texts {
        events.extend(lasting::definitions(file, text)?);
    }
    let tracefs = Tracefs::open()?;
    if renames {
        events = with_free_names(events, &tracefs);
    }
    if let Some((group, name)) =
        events.keys().find(|(group, name)| tracefs.format(group, name).is_some())
    {
        bail!(
            "{group}:{name} already exists; delete it with rtrace probe -d, add -f, or choose another name as NAME=FUNCTION"
        );
    }
    if let Err(error) = events.values().flatten().try_for_each(|line| tracefs.define(line)) {
        events.keys().for_each(|(group, name)| drop(tracefs.remove(&format!("{group}/{name}"))));
        return Err(error);
    }
    if file.is_some() && events.values().flatten().any(|line| line.starts_with('r')) {
        note(
            "while it is traced, a lasting return probe aborts C++ that throws through it and crashes Go; the return term of -e does not",
        );
    }
    Ok(events.keys().map(|(group, name)| format!("Added new event: {group}:{name}")).collect())
}

/// As in perf, a name that is taken becomes the first free one of `NAME_1`, `NAME_2` and so on.
fn with_free_names(events: lasting::Definitions, tracefs: &Tracefs) -> lasting::Definitions {
    let mut renamed = lasting::Definitions::new();
    for ((group, name), lines) in events {
        let is_taken = |name: &String| {
            tracefs.format(&group, name).is_some()
                || renamed.contains_key(&(group.clone(), name.clone()))
        };
        let (mut free, mut number) = (name.clone(), 0);
        while is_taken(&free) {
            number += 1;
            free = format!("{name}_{number}");
        }
        let (old, new) = (format!(":{group}/{name} "), format!(":{group}/{free} "));
        let lines = lines.iter().map(|line| line.replacen(&old, &new, 1)).collect();
        renamed.insert((group, free), lines);
    }
    renamed
}

fn delete(globs: &[String]) -> Result<Vec<String>> {
    let (tracefs, mut said) = (Tracefs::open()?, Vec::new());
    for glob in globs.iter().flat_map(|globs| globs.split(',')) {
        let events: BTreeSet<_> =
            matching(&tracefs, glob)?.into_iter().map(|found| (found.group, found.name)).collect();
        events.first().with_context(|| format!("no lasting probe matches {glob}"))?;
        for (group, name) in events {
            tracefs
                .remove(&format!("{group}/{name}"))
                .with_context(|| format!("cannot delete {group}:{name}"))?;
            said.push(format!("Removed event: {group}:{name}"));
        }
    }
    Ok(said)
}

/// A glob without a group is for the name alone.
fn event_glob(glob: &str) -> WildMatch {
    WildMatch::new(&format!("{}{}", if glob.contains(':') { "" } else { "*:" }, glob.trim()))
}

fn matching(tracefs: &Tracefs, glob: &str) -> Result<Vec<Definition>> {
    let (glob, mut found) = (event_glob(glob), tracefs.definitions()?);
    found.retain(|found| {
        !found.group.starts_with(TRANSIENT_PREFIX)
            && glob.matches(&format!("{}:{}", found.group, found.name))
    });
    Ok(found)
}

fn describe(definition: &Definition) -> String {
    let on_return = if definition.on_return { "%return" } else { "" };
    let place = match definition.place.rsplit_once(':').filter(|(path, _)| path.contains('/')) {
        Some((path, offset)) => format!(
            "{}{on_return} in {path}",
            function_at(path, offset).as_deref().unwrap_or(offset)
        ),
        None => format!("{}{on_return}", definition.place),
    };
    let names: Vec<_> =
        definition.arguments.iter().filter_map(|argument| argument.split('=').next()).collect();
    let with = if names.is_empty() { String::new() } else { format!(" with {}", names.join(" ")) };
    format!("  {:<20} (on {place}{with})", format!("{}:{}", definition.group, definition.name))
}

fn function_at(path: &str, offset: &str) -> Option<String> {
    let binary = Binary::new(Elf::open(path.as_ref()).ok()?, &crate::os::Root::Ours);
    let address =
        binary.elf.address_of(FileOffset(parse_integer(offset.split('(').next()?)? as u64))?;
    let symbol = binary.symbols().containing(address)?;
    let name = String::from_utf8_lossy(&demangle(symbol.name)).into_owned();
    Some(if address == symbol.address {
        name
    } else {
        format!("{name}+{}", address.0 - symbol.address.0)
    })
}

fn cached(glob: &str) -> Result<Vec<String>> {
    let (glob, mut lines) = (event_glob(glob), Vec::new());
    for build in Cache::locate()?.builds() {
        let mut probes = build.probes();
        probes.retain(|probe| {
            probe
                .split('=')
                .next()
                .is_some_and(|event| glob.matches(event) || glob.matches(&format!(":{event}")))
        });
        lines.extend(
            (!probes.is_empty()).then(|| format!("{} ({}):", build.path.display(), build.id)),
        );
        lines.extend(probes);
    }
    Ok(lines)
}

fn functions(file: Option<&Path>, glob: &str) -> Result<BTreeSet<String>> {
    let pattern = Pattern::new(glob.trim());
    let Some(file) = file else {
        return Ok(kallsyms::callable()
            .filter(|symbol| pattern.fits(symbol.name))
            .map(|symbol| symbol.name.into())
            .collect());
    };
    let files = Files::new(&[Program::in_general()]).find(&lasting::file_reference(file))?;
    let symbols = files[0]
        .binary
        .symbols()
        .all()
        .iter()
        .filter(|symbol| symbol.is_function && !symbol.is_part());
    Ok(symbols.filter_map(|symbol| pattern.matches(symbol.name)).collect())
}

fn variables(file: Option<&Path>, place: &str) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (name, target) in lasting::find(file, place)? {
        let variables =
            variables_at(&target).with_context(|| format!("there is no debug info for {place}"))?;
        lines
            .push(format!("Available variables at {}", name.split_once(':').unwrap_or_default().1));
        let line = |(kind, name, is_there)| {
            format!(
                "        {kind:<16} {name}{}",
                if is_there { "" } else { " (not available here)" }
            )
        };
        lines.extend(variables.into_iter().map(line));
    }
    Ok(lines)
}
