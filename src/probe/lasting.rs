//! Probes that outlive rtrace, in perf probe's syntax, and as perf's cache stores them.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use super::{Argument, Files, Location, ProbeFile, Program, Target};
use crate::binary;
use crate::error::Failure;
use crate::fetch::Type;
use crate::os::tracefs::{self, TRANSIENT_PREFIX};
use crate::spec::{self, FileRef};

/// The kernel's limit on a group's or an event's name.
const LONGEST_NAME: usize = 63;

/// The lines that define each event, by its group and name.
pub type Definitions = BTreeMap<(String, String), Vec<String>>;

/// `-x` takes a path, or a library's short name.
pub fn file_reference(file: &Path) -> FileRef {
    match file.to_str().filter(|name| !name.contains('/') && !file.exists()) {
        Some(name) => FileRef::Short(name.into()),
        None => FileRef::Path(file.into()),
    }
}

/// The targets that `place` stands for, in `file` or else in the kernel.
pub fn find(file: Option<&Path>, place: &str) -> Result<Vec<(String, Target)>> {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let programs = [Program::in_general()];
    let mut files = Files::new(&programs);
    let path = file
        .map(|file| {
            anyhow::Ok(quoted(
                &files.find(&file_reference(file))?[0].binary.elf.path.to_string_lossy(),
            ))
        })
        .transpose()?;
    let event = match (
        place.trim_start_matches('%').strip_prefix("sdt_").filter(|rest| rest.contains(':')),
        path,
    ) {
        (Some(marker), Some(path)) => format!("usdt:{path}:{marker}"),
        (Some(marker), None) => format!("sdt_{marker}"),
        (None, Some(path)) => format!("uprobe:{path}:{}", quoted(place)),
        (None, None) => format!("kprobe:{}", quoted(place)),
    };
    let found = spec::parse(&event)?
        .iter()
        .map(|spec| super::find(spec, &mut files))
        .collect::<Result<Vec<_>>>()?;
    Ok(found.into_iter().flatten().map(|wanted| (wanted.name, wanted.target)).collect())
}

/// `text` is `[[GROUP:]NAME=]PLACE [VALUE...]`.
pub fn definitions(file: Option<&Path>, text: &str) -> Result<Definitions> {
    let (head, values) = text
        .trim()
        .split_once(char::is_whitespace)
        .map_or((text.trim(), None), |(head, values)| (head, Some(values)));
    let (given, place) =
        head.split_once('=').map_or((None, head), |(name, place)| (Some(name), place));
    let (given_group, given_name) = given.map_or((None, None), |name| {
        name.split_once(':').map_or((None, Some(name)), |(group, name)| (Some(group), Some(name)))
    });
    // The cache lists a marker as sdt_PROVIDER:NAME=NAME.
    let marker = given_group
        .filter(|group| group.trim_start_matches('%').starts_with("sdt_") && !place.contains(':'))
        .map(|group| format!("{group}:{place}"));
    let mut all = Definitions::new();
    for (usual, target) in find(file, marker.as_deref().unwrap_or(place))? {
        let (group, name) = usual.split_once(':').unwrap_or_default();
        let name = given_name.map_or_else(
            || identifier(name),
            |name| format!("{name}{}", if target.only_return() { "__return" } else { "" }),
        );
        let group = given_group
            .map_or_else(|| identifier(group), |group| group.trim_start_matches('%').into());
        for part in [&group, &name] {
            if *part != identifier(part)
                || part.is_empty()
                || part.len() > LONGEST_NAME
                || group.starts_with(TRANSIENT_PREFIX)
            {
                bail!(Failure::usage(format!(
                    "cannot call a probe {group}:{name}; give it a name of up to {LONGEST_NAME} letters, digits and _, as NAME={place}"
                )));
            }
        }
        // An inlined copy has no return of its own.
        if !matches!(&target, Target::Code(point) if point.only_return && point.is_inlined()) {
            let line = line(&group, &name, &target, values)?;
            all.entry((group, name)).or_default().push(line);
        }
    }
    Ok(all)
}

/// What a file's entry in the build-id cache says of its markers.
pub fn cached_markers(file: &Rc<ProbeFile>) -> Result<String> {
    let mut entries = Vec::<(String, String)>::new();
    for marker in binary::markers(&file.binary.elf)? {
        let title = format!("%{}={}\n", marker.event_name(), marker.name);
        let (group, name) = (format!("sdt_{}", marker.provider), marker.name.clone());
        // A path with spaces cannot be in a definition, but its markers can still be listed.
        let line = line(&group, &name, &Target::Marker(file.clone(), marker), None)
            .map(|line| line + "\n")
            .unwrap_or_default();
        match entries.iter_mut().find(|(known, _)| *known == title) {
            Some((_, lines)) => lines.push_str(&line),
            None => entries.push((title, line)),
        }
    }
    Ok(entries.into_iter().flat_map(|(title, lines)| [title, lines]).collect())
}

fn line(group: &str, name: &str, target: &Target, values: Option<&str>) -> Result<String> {
    let location = target.location().context("only a function or a marker can be probed")?;
    let place = location.spell(|file| file.binary.elf.path.to_string_lossy().into_owned())?;
    if place.contains(|c: char| c.is_whitespace() || c == '#') {
        bail!(
            "the kernel cannot keep a probe on a path with a space or a #; trace it with -e uprobe:PATH:FUNCTION instead"
        );
    }
    let mut line =
        format!("{}:{group}/{name} {place}", if target.only_return() { 'r' } else { 'p' });
    if target.only_return() {
        // By then the parameters are gone.
        if let Some(other) =
            values.unwrap_or_default().split_whitespace().find(|value| !value.contains("$retval"))
        {
            bail!(Failure::usage(format!("a return probe can fetch $retval, but not {other}")));
        }
        return Ok([line.as_str()].into_iter().chain(values).collect::<Vec<_>>().join(" "));
    }
    // As in perf, a marker has its arguments, and a function only those that are asked for.
    let is_marker = matches!(target, Target::Marker(..));
    for argument in
        if values.is_some() || is_marker { target.arguments(values, Some(0))? } else { Vec::new() }
    {
        match fetch(&argument, &location) {
            Some(fetch) => line += &format!(" {}={fetch}", identifier(&argument.name)),
            None if values.is_none() => {}
            None => bail!("{} cannot be fetched by a lasting probe there", argument.name),
        }
    }
    Ok(line)
}

fn fetch(argument: &Argument, location: &Location) -> Option<String> {
    let is_chars =
        matches!(&argument.kind, Type::Indirect(whole) if matches!(**whole, Type::Chars(_)));
    Some(match argument.kind {
        _ if is_chars || matches!(argument.kind, Type::Text(_)) => {
            format!("{}:string", tracefs::spell_at(&argument.operand, location.file_shift())?)
        }
        ref kind if !kind.is_word() || matches!(kind, Type::Buffer { .. }) => return None,
        ref kind => format!(
            "{}:{}",
            tracefs::spell(&argument.operand, location.file_shift())?,
            kind.probe_type()
        ),
    })
}

fn identifier(text: &str) -> String {
    let name = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_digit()) { format!("_{name}") } else { name }
}
