//! `rtrace buildid-cache`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::print;
use crate::binary::{Build, Cache, Elf};
use crate::cli::CacheArgs;
use crate::model::hex;
use crate::probe::{Files, lasting};
use crate::spec::FileRef;

pub fn run(args: &CacheArgs) -> Result<()> {
    let cache = Cache::locate()?;
    if args.list {
        return print(cache.builds().iter().map(describe));
    }
    let _lock = (!args.dry_run).then(|| cache.lock()).transpose()?;
    for path in &args.add {
        let file = &Files::new(&[]).find(&FileRef::Path(path.clone()))?[0];
        cache
            .add(&file.binary.elf, &lasting::cached_markers(file)?)
            .with_context(|| format!("cannot add {}", path.display()))?;
    }
    let builds = cache.builds();
    let mut chosen =
        if args.prune { prunable(&builds, args) } else { vec![args.purge_all; builds.len()] };
    let mut choose = |path: &PathBuf, test: &dyn Fn(&Build) -> bool| {
        builds.iter().zip(&mut chosen).for_each(|(build, chosen)| *chosen |= test(build));
        builds
            .iter()
            .find(|build| test(build))
            .map(drop)
            .with_context(|| format!("{} is not in the cache", path.display()))
    };
    for path in &args.remove {
        let id = hex(Elf::open(path)?
            .build_id()
            .with_context(|| format!("{} has no build-id", path.display()))?);
        choose(path, &|build| build.id == id)?;
    }
    for path in &args.purge {
        let real = real_path(path);
        choose(path, &|build| build.path == real || build.name() == path)?;
    }
    let mut chosen = chosen.into_iter();
    let (removed, remaining): (Vec<_>, Vec<_>) =
        builds.into_iter().partition(|_| chosen.next() == Some(true));
    if !args.dry_run {
        removed.iter().try_for_each(|build| cache.remove(build, &remaining))?;
    }
    print(removed.iter().map(|build| {
        format!("{} {}", if args.dry_run { "would remove" } else { "removed" }, describe(build))
    }))
}

fn describe(build: &Build) -> String {
    format!("{} {}", build.id, build.name().display())
}

/// The file itself may be gone.
fn real_path(path: &Path) -> PathBuf {
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let by_folder = || Some(whole.parent()?.canonicalize().ok()?.join(whole.file_name()?));
    whole.canonicalize().ok().or_else(by_folder).unwrap_or(whole)
}

/// `builds` are by path, and the oldest of each first.
fn prunable(builds: &[Build], args: &CacheArgs) -> Vec<bool> {
    let newer = |index: usize| {
        builds[index + 1..].iter().take_while(|other| other.path == builds[index].path).count()
    };
    let is_old = |build: &Build| {
        args.older_than.is_some_and(|age| build.added.elapsed().is_ok_and(|elapsed| elapsed > age))
    };
    let mut chosen: Vec<_> = builds
        .iter()
        .enumerate()
        .map(|(index, build)| is_old(build) || args.keep.is_some_and(|keep| newer(index) >= keep))
        .collect();
    let mut kept: Vec<_> = (0..builds.len()).filter(|&index| !chosen[index]).collect();
    tiny_sort::stable::sort_by_key(&mut kept, |&index| std::cmp::Reverse(builds[index].added));
    let mut size = 0;
    for index in kept {
        size += builds[index].size;
        chosen[index] = args.max_size.is_some_and(|most| size > most);
    }
    chosen
}
