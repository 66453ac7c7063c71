//! The values of options. Those that clap does not know are told by the names that `--help` shows.

use std::path::Path;

use clap::{Arg, ValueEnum, ValueHint};

use super::line::Line;
use super::{Answer, Offer, after, described, events, kernel, offers};
use crate::abi;
use crate::answers::report::Key;
use crate::answers::summary::{SummaryKey, TableColumn};
use crate::cli::ListKind;
use crate::model::{Abi, Tid};
use crate::os::procfs;
use crate::output::{Column, Part};
use crate::probe::{lasting, names};
use crate::target::cgroups;

pub fn of(line: &Line<'_>, option: &Arg, typed: &str) -> Answer {
    let kind = option.get_value_names().and_then(|names| names.first());
    let (head, item) = typed.split_at(typed.rfind(',').map_or(0, |at| at + 1));
    let is_script = line.command.get_name() == "script";
    Answer::Offers(match (option.get_value_hint(), kind.map_or("", |name| name.as_str())) {
        (ValueHint::DirPath, _) => return Answer::Folders,
        (ValueHint::FilePath | ValueHint::AnyPath, _) => return Answer::Files,
        (ValueHint::Username, _) => users(),
        (_, "EVENT") => offers(events::complete(&line.program(), typed)),
        (_, "PID|NAME") if item.starts_with(|first: char| !first.is_ascii_digit()) => {
            after(head, process_names())
        }
        (_, "NAME|GLOB") => process_names(),
        (_, "NAME|ID") => offers(cgroups::containers()),
        (_, "UNIT") => offers(cgroups::units()),
        (_, "PID" | "PID|NAME") => {
            after(head, tasks(procfs::processes().map(|pid| pid.main_thread()), item))
        }
        (_, "TID") => after(head, tasks(procfs::processes().flat_map(procfs::threads), item)),
        (_, "MODE[,BYTES]") => offers(events::STACK_MODES),
        (_, "ORDER[,PERCENT]") => offers(["caller", "callee", "none"]),
        (_, "CLOCK") => offers(["monotonic", "monotonic_raw", "boottime", "realtime", "tai"]),
        (_, "CALLS" | "CALLS:ACTION" | "CALLS[:ACTION]") => {
            after(head, offers(abi::calls(Abi::Native).map(|(_, call)| call.name)))
        }
        (_, "SIGNALS") => {
            after(head, offers((1..=abi::signal::LAST).filter_map(abi::signal::name)))
        }
        (_, "PRECISION") => offers(["s", "ms", "us", "ns"]),
        (_, "COLUMN" | "COLUMNS") => after(head, offers(TableColumn::names())),
        (_, "KEY[,KEY]") => after(head, offers(SummaryKey::NAMED.iter().map(SummaryKey::name))),
        (_, "KEYS") => after(head, variants::<Key>()),
        (_, "KIND|GLOB") if line.value("words").is_none() => variants::<ListKind>(),
        (_, "GLOB") if option.get_id() != "functions" => offers(kernel::lasting_probes()),
        (_, "PROBE" | "FUNCTION" | "GLOB") => offers(match line.path("file") {
            Some(file) => names::functions(&line.program(), &lasting::file_reference(&file), typed),
            None => kernel::functions(typed),
        }),
        _ if option.get_id() == "fields" && is_script && line.value("format").is_none() => {
            let sign = item.get(..1).filter(|sign| ["+", "-"].contains(sign)).unwrap_or_default();
            after(&format!("{head}{sign}"), variants::<Part>())
        }
        _ if option.get_id() == "fields" => after(head, variants::<Column>()),
        _ => possible(option.get_possible_values()),
    })
}

fn process_names() -> Vec<Offer> {
    let names = procfs::process_names().into_iter().map(|(_, name)| name);
    offers(std::collections::BTreeSet::from_iter(names))
}

fn variants<T: ValueEnum>() -> Vec<Offer> {
    possible(T::value_variants().iter().filter_map(T::to_possible_value))
}

fn possible(values: impl IntoIterator<Item = clap::builder::PossibleValue>) -> Vec<Offer> {
    let shown = values.into_iter().filter(|value| !value.is_hide_set());
    shown.map(|value| described(value.get_name(), value.get_help())).collect()
}

fn tasks(ids: impl Iterator<Item = Tid>, typed: &str) -> Vec<Offer> {
    let offer = |id: Tid| {
        let name = std::fs::read_to_string(format!("/proc/{id}/comm")).ok();
        described(id.to_string(), name.as_deref().map(str::trim_end))
    };
    let others = ids.filter(|id| id.0 != std::process::id());
    others.filter(|id| id.to_string().starts_with(typed)).map(offer).collect()
}

/// Only the local ones, since the C library could ask the network for the rest.
fn users() -> Vec<Offer> {
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    offers(accounts.lines().filter_map(|account| Some(account.split_once(':')?.0)))
}

/// Folders end in a slash.
pub fn paths(typed: &str, with_files: bool) -> Vec<String> {
    let (folder, start) = typed.split_at(typed.rfind('/').map_or(0, |at| at + 1));
    let entries = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    let path = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.starts_with(start))?;
        match entry.path().is_dir() {
            _ if start.is_empty() && name.starts_with('.') => None,
            true => Some(format!("{folder}{name}/")),
            false => with_files.then(|| format!("{folder}{name}")),
        }
    };
    entries.filter_map(path).collect()
}
