//! Groups of the version 2 hierarchy, by their paths or by the units that they are for.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use super::containers;
use crate::error::completion;
use crate::model::Pid;

const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
const UNIT_ENDINGS: [&str; 3] = [".service", ".scope", ".slice"];

/// How the user names a group.
#[derive(Clone)]
pub enum GroupName {
    /// A folder, or a name as /proc/PID/cgroup shows it.
    Path(PathBuf),
    Container(String),
    Unit(String),
}

pub struct Cgroup {
    pub id: u64,
    /// How many groups are above it.
    pub level: u32,
    /// From the hierarchy's root, as the kernel spells it.
    pub path: PathBuf,
    pub handle: File,
    pub folder: PathBuf,
}

impl Cgroup {
    pub fn open(name: &GroupName) -> Result<Self> {
        let folder = match name {
            GroupName::Path(path) => at_path(path)?,
            GroupName::Container(name) => containers::group_of(name.trim(), &all()?)?,
            GroupName::Unit(name) => of_unit(name.trim())?,
        };
        let groups: Vec<_> = folder.ancestors().take_while(|folder| is_unified(folder)).collect();
        let top = groups[groups.len() - 1];
        // Only the true root lacks this file, and the kernel counts levels from there.
        if top.join("cgroup.type").exists() {
            bail!(
                "cannot trace the cgroup {}: the root of the hierarchy is hidden here; run rtrace on the host",
                folder.display()
            );
        }
        let (handle, level) = (File::open(&folder)?, groups.len() as u32 - 1);
        let path = Path::new("/").join(folder.strip_prefix(top)?);
        Ok(Self { id: handle.metadata()?.ino(), level, path, handle, folder })
    }

    /// Those of the groups below it too.
    pub fn processes(&self) -> Vec<Pid> {
        let listed = |group: PathBuf| fs::read_to_string(group.join("cgroup.procs")).ok();
        let lists: String =
            with_those_below(self.folder.clone()).into_iter().filter_map(listed).collect();
        lists.lines().filter_map(|line| line.parse().ok()).map(Pid).collect()
    }
}

fn is_unified(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

fn at_path(path: &Path) -> Result<PathBuf> {
    let name = path.strip_prefix("/").unwrap_or(path);
    let mounts = MOUNTS.map(|mount| Path::new(mount).join(name));
    let mut places = [PathBuf::from(path)].into_iter().chain(mounts);
    let Some(folder) = places.find(|folder| folder.is_dir() && is_unified(folder)) else {
        bail!(
            "cannot trace the cgroup {}: there is no such group in the version 2 hierarchy",
            path.display()
        );
    };
    Ok(fs::canonicalize(folder)?)
}

/// Each comes before those below it.
fn with_those_below(top: PathBuf) -> Vec<PathBuf> {
    let (mut groups, mut next) = (vec![top], 0);
    while let Some(group) = groups.get(next) {
        let entries = fs::read_dir(group).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        groups.extend(folders.map(|entry| entry.path()));
        next += 1;
    }
    groups
}

fn all() -> Result<Vec<PathBuf>> {
    let top = MOUNTS.into_iter().map(PathBuf::from).find(|mount| is_unified(mount));
    let missing = "containers and units are found by their cgroups, and /sys/fs/cgroup has none of version 2; attach with -p";
    Ok(with_those_below(top.context(missing)?))
}

pub(super) fn name_of(group: &Path) -> &str {
    group.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The names of those that run.
pub fn units() -> Vec<String> {
    let groups = all().unwrap_or_default();
    let names = groups.iter().map(|group| name_of(group));
    names.filter(|name| UNIT_ENDINGS.iter().any(|it| name.ends_with(it))).map(Into::into).collect()
}

/// The names and short ids of those that run.
pub fn containers() -> Vec<String> {
    containers::names(&all().unwrap_or_default())
}

fn of_unit(name: &str) -> Result<PathBuf> {
    let is_whole = UNIT_ENDINGS.iter().any(|ending| name.to_lowercase().ends_with(ending));
    let whole = if is_whole { name.into() } else { format!("{name}.service") };
    let mut found = all()?;
    found.retain(|group| name_of(group).eq_ignore_ascii_case(&whole));
    // A container or a user may have a unit of the same name, further down.
    let depth = |group: &PathBuf| group.components().count();
    let least_depth = found.first().map(depth);
    found.retain(|group| Some(depth(group)) == least_depth);
    match found.as_slice() {
        [only] => Ok(only.clone()),
        [] => {
            let units = units();
            let short: Vec<_> = units.iter().map(|it| it.trim_end_matches(".service")).collect();
            bail!("no unit called {whole} is running{}", completion(name, &short))
        }
        several => {
            let paths: Vec<_> = several.iter().map(|group| group.display().to_string()).collect();
            bail!("several units are called {whole}; give --cgroup one of {}", paths.join(", "))
        }
    }
}
