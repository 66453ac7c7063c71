//! `rtrace list`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use wildmatch::WildMatch;

use crate::abi;
use crate::binary::Cache;
use crate::cli::{ListArgs, ListKind};
use crate::error::{Failure, note};
use crate::model::{Abi, Tid};
use crate::os::procfs;
use crate::os::tracefs::{TRANSIENT_PREFIX, Tracefs};
use crate::probe::{self, Program};
use crate::spec::COUNTERS;

const FUNCTIONS: &str = "rtrace probe -x FILE -F lists the functions of a file";

pub fn run(args: &ListArgs) -> Result<()> {
    let kind = args.words.first().and_then(|word| ListKind::from_str(word.trim(), true).ok());
    let glob = match &args.words[usize::from(kind.is_some())..] {
        [] => "*".into(),
        [glob] if glob.contains(['*', '?']) => glob.trim().into(),
        [word] => format!("*{}*", word.trim()),
        [first, ..] => {
            return Err(Failure::usage(format!(
                "{first} is no kind of event; the kinds are syscall, tracepoint, sdt, probe and counter, and {FUNCTIONS}"
            )));
        }
    };
    if args.pid.is_some() && kind.is_some_and(|kind| kind != ListKind::Sdt) {
        return Err(Failure::usage("-p lists only markers, as in rtrace list sdt -p PID"));
    }
    let kind = args.pid.map_or(kind, |_| Some(ListKind::Sdt));
    let (glob, mut lines) = (WildMatch::new_case_insensitive(&glob), Vec::new());
    for &each in
        ListKind::value_variants().iter().filter(|&&each| kind.is_none_or(|kind| kind == each))
    {
        match args.pid.map_or_else(|| names(each), markers_of) {
            Ok((label, names)) => lines.extend(
                names
                    .iter()
                    .filter(|name| glob.matches(name))
                    .map(|name| format!("  {name:<50} [{label}]")),
            ),
            // Without privilege, the other kinds can still be listed.
            Err(error) if kind.is_none() => note(error),
            Err(error) => return Err(error),
        }
    }
    if lines.is_empty() && kind.is_none() {
        note(format_args!("no event matches; {FUNCTIONS}"));
    }
    super::print(lines)
}

fn markers_of(pid: u32) -> Result<(&'static str, BTreeSet<String>)> {
    ensure!(procfs::process_of(Tid(pid)).is_some(), "there is no process {pid}");
    let program = Program::running(Tid(pid));
    ensure!(
        !program.mapped.is_empty(),
        "cannot read the mappings of process {pid}; run rtrace as its user or as root"
    );
    Ok((
        "SDT event",
        probe::names::markers(&program, "").into_iter().map(|name| format!("sdt_{name}")).collect(),
    ))
}

fn names(kind: ListKind) -> Result<(&'static str, BTreeSet<String>)> {
    let probes = |tracefs: &Tracefs| -> Result<BTreeSet<_>> {
        let lasting = tracefs
            .definitions()?
            .into_iter()
            .filter(|found| !found.group.starts_with(TRANSIENT_PREFIX));
        Ok(lasting.map(|found| format!("{}:{}", found.group, found.name)).collect())
    };
    Ok(match kind {
        ListKind::Syscall => {
            ("System call", abi::calls(Abi::Native).map(|(_, call)| call.name.into()).collect())
        }
        ListKind::Counter => {
            ("Software or hardware event", COUNTERS.map(|counter| counter.names[0].into()).into())
        }
        ListKind::Probe => ("Probe", probes(&Tracefs::open()?)?),
        ListKind::Tracepoint => {
            let tracefs = Tracefs::open()?;
            (
                "Tracepoint event",
                &tracefs.events()?.into_iter().collect::<BTreeSet<_>>() - &probes(&tracefs)?,
            )
        }
        ListKind::Sdt => {
            let entries = Cache::locate()?.builds().into_iter().flat_map(|build| build.probes());
            (
                "SDT event",
                entries
                    .filter(|entry| entry.starts_with("sdt_"))
                    .filter_map(|entry| Some(entry.split_once('=')?.0.into()))
                    .collect(),
            )
        }
    })
}
