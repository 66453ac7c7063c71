//! Finding a container's cgroup. Every runtime names that after the container's id, and only the
//! runtime's own command knows the names.

use std::io::Read;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use nix::poll::{PollFd, PollFlags, poll};

use super::cgroups::name_of;
use crate::error::suggestion;

const ID_SIZE: usize = 64;
const SHORT_ID_SIZE: usize = 12;
/// A daemon that hangs is a common reason to trace.
const PATIENCE_MS: u16 = 5000;
const LONGEST_LISTING: usize = 16 << 20;
const MOST_LISTED: usize = 10;

struct Container {
    id: String,
    names: Vec<String>,
    group: PathBuf,
}

impl Container {
    fn label(&self) -> String {
        let id = &self.id[..SHORT_ID_SIZE];
        self.names.last().map_or(id.into(), |name| format!("{} ({id})", name.escape_debug()))
    }
}

/// `ID`, `docker-ID.scope`, `libpod-ID.scope`, `cri-containerd-ID.scope` and the like.
fn id_in(name: &str) -> Option<&str> {
    let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id = id.len() == ID_SIZE && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // That monitor has a group of its own, beside the container's.
    (is_id && !name.contains("conmon")).then_some(id)
}

/// What the command prints. None if it is missing, or silent for too long.
fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let (mut output, mut listing, mut piece) = (child.stdout.take()?, Vec::new(), [0; 4096]);
    let is_whole = loop {
        let ready = poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], PATIENCE_MS);
        if ready != Ok(1) || listing.len() > LONGEST_LISTING {
            crate::error::note(format_args!("{program} does not answer; give the container's id"));
            break false;
        }
        match output.read(&mut piece) {
            Ok(size @ 1..) => listing.extend(&piece[..size]),
            _ => break true,
        }
    };
    let _ = (child.kill(), child.wait());
    is_whole.then(|| String::from_utf8_lossy(&listing).into())
}

/// Each name with its container's id.
fn named_by_runtimes() -> Vec<(String, String)> {
    let mut all = Vec::new();
    for program in ["docker", "podman", "nerdctl"] {
        let listing = ask(program, &["ps", "--no-trunc", "--format", "{{.ID}} {{.Names}}"]);
        for (id, names) in
            listing.iter().flat_map(|it| it.lines()).filter_map(|it| it.split_once(' '))
        {
            all.extend(names.split(',').map(|name| (name.trim().into(), id.into())));
        }
    }
    let listing = ask("crictl", &["ps", "-o", "json"]).unwrap_or_default();
    let listing: serde_json::Value = serde_json::from_str(&listing).unwrap_or_default();
    for container in listing["containers"].as_array().into_iter().flatten() {
        let (Some(id), Some(name)) =
            (container["id"].as_str(), container["metadata"]["name"].as_str())
        else {
            continue;
        };
        all.push((name.into(), id.into()));
        if let Some(pod) = container["labels"]["io.kubernetes.pod.name"].as_str() {
            all.extend([pod.into(), format!("{pod}/{name}")].map(|name| (name, id.into())));
        }
    }
    all
}

/// `groups` has each before those below it.
fn running(groups: &[PathBuf], names: &[(String, String)]) -> Vec<Container> {
    let mut all = Vec::<Container>::new();
    for group in groups {
        if let Some(id) = id_in(name_of(group))
            && all.iter().all(|known| known.id != id)
        {
            let own = names.iter().filter(|(_, owner)| owner == id);
            let names = own.map(|(name, _)| name.clone()).collect();
            all.push(Container { id: id.into(), names, group: group.clone() });
        }
    }
    all
}

pub fn names(groups: &[PathBuf]) -> Vec<String> {
    let names = |it: Container| it.names.into_iter().chain([it.id[..SHORT_ID_SIZE].into()]);
    running(groups, &named_by_runtimes()).into_iter().flat_map(names).collect()
}

/// A name goes before the start of an id, as in the runtimes' own commands.
pub fn group_of(word: &str, groups: &[PathBuf]) -> Result<PathBuf> {
    let lower = word.to_lowercase();
    let is_an_id = word.len() >= SHORT_ID_SIZE && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let all = running(groups, &if is_an_id { Vec::new() } else { named_by_runtimes() });
    let those =
        |fits: &dyn Fn(&Container) -> bool| Vec::from_iter(all.iter().filter(|it| fits(it)));
    let mut found = those(&|it| it.names.iter().any(|name| name.eq_ignore_ascii_case(word)));
    if found.is_empty() && !word.is_empty() {
        found = those(&|it| it.id.starts_with(&lower));
    }
    match found.as_slice() {
        [only] => return Ok(only.group.clone()),
        [] => {}
        several => bail!("{word} fits several containers: {}", listed(several)),
    }
    let longer = those(&|it| it.names.iter().any(|name| name.to_lowercase().contains(&lower)));
    let misspelt = suggestion(word, all.iter().flat_map(|it| &it.names));
    let advice = if !longer.is_empty() {
        format!("; did you mean {}?", listed(&longer))
    } else if !misspelt.is_empty() || all.is_empty() {
        misspelt
    } else {
        format!("; these run: {}", listed(&those(&|_| true)))
    };
    bail!("no running container has the name or id {word}{advice}")
}

fn listed(containers: &[&Container]) -> String {
    let labels: Vec<_> = containers.iter().take(MOST_LISTED).map(|it| it.label()).collect();
    labels.join(", ") + if containers.len() > MOST_LISTED { ", ..." } else { "" }
}
