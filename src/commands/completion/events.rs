//! Continuing the text of `-e`, by the grammar in `spec`.

use super::{kernel, values};
use crate::abi::{self, Classes};
use crate::binary::Cache;
use crate::model::Abi;
use crate::probe::{Program, names};
use crate::spec::{self, COUNTERS, FileRef};

pub const STACK_MODES: [&str; 3] = ["dwarf", "fp", "no"];

/// Texts for the whole option. The caller drops those that do not start with `typed`.
pub fn complete(program: &Program, typed: &str) -> Vec<String> {
    let qualifier = ["trace=", "signal="].into_iter().find(|word| typed.starts_with(word));
    let mut rest = &typed[qualifier.map_or(0, str::len)..];
    let (last, found) = loop {
        let event = rest.trim_start_matches(['!', '\\', '?', ' ']);
        let Some(end) = end_of_name(event) else {
            break match qualifier {
                Some("signal=") => (event, signals(event)),
                _ => (event, event_names(program, event, event == typed)),
            };
        };
        rest = &event[end + 1..];
        if event[end..].starts_with('/') {
            let Some(close) = unquoted(rest, &['/']).next() else {
                let term = &rest[unquoted(rest, &[',']).last().map_or(0, |at| at + 1)..];
                break (term, terms(term));
            };
            let Some(next) = rest[close + 1..].strip_prefix(',') else { return Vec::new() };
            rest = next;
        }
    };
    within(&typed[..typed.len() - last.len()], found)
}

fn within(head: &str, names: impl IntoIterator<Item = String>) -> Vec<String> {
    names.into_iter().map(|name| [head, &name].concat()).collect()
}

/// Where `stops` are, outside double quotes.
fn unquoted<'a>(text: &'a str, stops: &'a [char]) -> impl Iterator<Item = usize> + 'a {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.char_indices().filter_map(move |(at, c)| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = is_quoted && c == '\\' && !is_escaped;
        (!is_quoted && stops.contains(&c)).then_some(at)
    })
}

/// The slash or comma after an event's name. Those in a path do not count.
fn end_of_name(event: &str) -> Option<usize> {
    let has_path = event.starts_with("uprobe:") || event.starts_with("usdt:");
    let from = if has_path { unquoted(event, &[':']).nth(1)? } else { 0 };
    unquoted(event, &['/', ',']).find(|&at| at >= from)
}

fn terms(typed: &str) -> Vec<String> {
    let finished = |term: &str| [format!("{term}/"), format!("{term},")];
    if typed.starts_with("call-graph=") {
        return within("call-graph=", STACK_MODES.into_iter().flat_map(finished));
    }
    let spellings = |(name, has_value)| match has_value {
        true => vec![format!("{name}=")],
        false => finished(name).into(),
    };
    spec::term_names().flat_map(spellings).collect()
}

fn signals(typed: &str) -> Vec<String> {
    let names = (1..=abi::signal::LAST).map(abi::signal::name_or_number);
    let skipped = if typed.starts_with("SIG") { "" } else { "SIG" };
    let names = names.map(|name| name.trim_start_matches(skipped).to_owned());
    names.chain(["all".into(), "none".into()]).collect()
}

fn event_names(program: &Program, typed: &str, is_first: bool) -> Vec<String> {
    if let Some(marker) = typed.trim_start_matches('%').strip_prefix("sdt_") {
        return within(&typed[..typed.len() - marker.len()], markers(program, marker));
    }
    let Some((kind, rest)) = typed.split_once(':') else { return starts(program, typed, is_first) };
    let mut found = match (kind, kind.strip_prefix("probe_")) {
        ("uprobe" | "usdt", _) => by_path(program, kind, rest),
        ("libcall", _) => names::imports(program),
        ("probe" | "kprobe" | "kretprobe", _) => kernel::functions(rest),
        (_, Some(file)) => functions(program, &FileRef::Short(file.into()), rest),
        _ => return kernel::events(),
    };
    found = within(&format!("{kind}:"), found);
    found.extend(kernel::lasting_probes());
    found
}

/// Whole names that have no colon, and the others up to theirs.
fn starts(program: &Program, typed: &str, is_first: bool) -> Vec<String> {
    let mut found: Vec<_> = abi::calls(Abi::Native).map(|(_, call)| call.name.into()).collect();
    found.extend(Classes::NAMED.map(|(name, _)| format!("%{name}")));
    found.extend(COUNTERS.map(|counter| counter.names[0].into()));
    found.extend(
        ["all", "none", "libcall:", "uprobe:", "usdt:", "kprobe:", "probe:"].map(String::from),
    );
    if is_first {
        found.extend(["trace=", "signal="].map(String::from));
    }
    found.extend(groups(kernel::events()));
    // Files and providers are many and slow to find, so they wait until their prefix is in sight.
    let after = |prefix: &str, least: usize| {
        let is_begun = typed.len() >= least && prefix.starts_with(typed);
        typed.strip_prefix(prefix).or(is_begun.then_some(""))
    };
    match after("probe_", "prob".len()) {
        Some(file) => {
            found.extend(names::files(program, file).iter().map(|name| format!("probe_{name}:")))
        }
        None => found.push("probe_libc:".into()),
    }
    if after("sdt_", "sd".len()).is_some() {
        found.extend(within("sdt_", markers(program, "")));
    }
    found
}

fn groups(events: Vec<String>) -> Vec<String> {
    events.iter().filter_map(|event| Some(event[..=event.find(':')?].to_owned())).collect()
}

/// `typed` and the results are what follows `sdt_`.
fn markers(program: &Program, typed: &str) -> Vec<String> {
    let builds = Cache::locate().map(|cache| cache.builds()).unwrap_or_default();
    let known = builds.iter().flat_map(|build| build.probes()).chain(kernel::lasting_probes());
    let mut found = names::markers(program, typed.split(':').next().unwrap_or_default());
    found.extend(
        known.filter_map(|entry| Some(entry.strip_prefix("sdt_")?.split('=').next()?.into())),
    );
    if typed.contains(':') { found } else { groups(found) }
}

/// `typed` and the results are what follows `uprobe:` or `usdt:`.
fn by_path(program: &Program, kind: &str, typed: &str) -> Vec<String> {
    let Some(colon) = unquoted(typed, &[':']).next() else {
        let paths = values::paths(typed, true).into_iter().filter(|path| !path.contains(':'));
        return paths.map(|path| if path.ends_with('/') { path } else { path + ":" }).collect();
    };
    let (path, name) = (typed[..colon].trim_matches('"'), &typed[colon + 1..]);
    let found = match kind {
        "usdt" => names::markers_in(path.as_ref()),
        _ => functions(program, &FileRef::Path(path.into()), name),
    };
    within(&typed[..=colon], found)
}

/// A name that holds the grammar's own characters is offered in double quotes.
fn functions(program: &Program, file: &FileRef, typed: &str) -> Vec<String> {
    let inside = typed.strip_prefix('"');
    let spell = |name: String| match inside.is_some() || name.contains(['/', ',', '"']) {
        true => {
            let close = if name.ends_with("::") { "" } else { "\"" };
            format!("\"{}{close}", name.replace('\\', r"\\").replace('"', "\\\""))
        }
        false => name,
    };
    names::functions(program, file, inside.unwrap_or(typed)).into_iter().map(spell).collect()
}
