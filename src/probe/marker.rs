//! Finding SDT markers, in the target's files or through the build-id cache.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail};
use wildmatch::WildMatch;

use super::Argument;
use super::library::{Files, ProbeFile};
use super::program::Candidate;
use super::target::Target;
use crate::arch;
use crate::binary::{self, Binary, Cache, Marker};
use crate::error::{note, suggestion};
use crate::fetch::Type;
use crate::model::{Home, Reason};
use crate::os::{Root, RootedPath};
use crate::spec::FileRef;

pub(super) fn find(
    files: &mut Files<'_>,
    path: Option<&Path>,
    provider: &str,
    name: &str,
) -> Result<Vec<(String, Target)>> {
    // A probe's name cannot have a dash, so `sys/sdt.h` spells one as two underscores.
    let wanted = WildMatch::new(&format!("sdt_{provider}:{}", name.replace('-', "__")));
    let mut known = Vec::new();
    let mut search = |candidates: Vec<Rc<ProbeFile>>, must_read: bool| -> Result<Vec<_>> {
        let mut found = Vec::new();
        for file in candidates {
            let markers = binary::markers(&file.binary.elf)
                .or_else(|error| if must_read { Err(error) } else { Ok(Vec::new()) })?;
            known.extend(markers.iter().map(Marker::event_name));
            let matching = markers
                .into_iter()
                .filter(|marker| wanted.matches(&marker.event_name().replace('-', "__")));
            for marker in matching {
                let (name, code) = (marker.event_name(), file.binary.code_around(marker.address));
                let Some((address, true)) = code.and_then(|code| code.safe_place(marker.address))
                else {
                    note(format_args!(
                        "leaving out {name} at {:#x}: it cannot be probed safely",
                        marker.address.0
                    ));
                    continue;
                };
                found.push((name, Target::Marker(file.clone(), Marker { address, ..marker })));
            }
        }
        Ok(found)
    };
    let mut found = match path {
        Some(path) => search(files.find(&FileRef::Path(path.into()))?, true)?,
        None => {
            let loaded = files.loaded();
            search(files.open_all(loaded.into_iter()), false)?
        }
    };
    if found.is_empty() && path.is_none() {
        let builds = Cache::locate().map(|cache| cache.builds()).unwrap_or_default();
        let holders = builds.into_iter().filter(|build| {
            build
                .probes()
                .iter()
                .any(|line| wanted.matches(line.split('=').next().unwrap_or_default()))
        });
        let candidates = holders.map(|build| {
            (
                Candidate { name: build.path.clone(), access: RootedPath::ours(build.path) },
                &Root::Ours,
            )
        });
        found = search(files.open_all(candidates), false)?;
    }
    if found.is_empty() {
        let event = format!("sdt_{provider}:{name}");
        let place = path.map_or("the target, its libraries or the build-id cache".into(), |path| {
            path.display().to_string()
        });
        bail!("there is no marker {event} in {place}{}", suggestion(&event, known));
    }
    Ok(found)
}

/// Each is written `SIZE@OPERAND`, where a negative size means signed and `f` a float.
pub fn arguments(binary: &Binary, marker: &Marker) -> Vec<Argument> {
    let argument = |(index, text): (usize, &str)| {
        let (size, operand) = text.split_once('@').unwrap_or(("", text));
        let bytes = size.trim_matches(['-', 'f']).parse().unwrap_or(binary.elf.abi.word_size());
        let kind = match size {
            _ if !matches!(bytes, 1 | 2 | 4 | 8) => Type::Unknown(Reason::OtherType),
            _ if size.ends_with('f') => Type::Float(bytes),
            _ if size.starts_with('-') => Type::Signed(bytes),
            _ => Type::Unsigned(bytes),
        };
        let name = format!("arg{}", index + 1);
        match arch::marker_operand(operand, bytes, |name| binary.data_symbol(name)) {
            Some(operand) if operand.is_in_vector() => {
                Argument::at(name, Home::of_word(operand, bytes), kind)
            }
            Some(operand) => Argument::new(name, operand, kind),
            None => Argument::unknown(name, Reason::Unreadable),
        }
    };
    // A space within brackets is part of its operand.
    let mut depth = 0;
    let is_between = |c: char| {
        depth += i32::from(matches!(c, '[' | '(')) - i32::from(matches!(c, ']' | ')'));
        c == ' ' && depth <= 0
    };
    marker
        .arguments
        .split(is_between)
        .filter(|text| !text.is_empty())
        .enumerate()
        .map(argument)
        .collect()
}
