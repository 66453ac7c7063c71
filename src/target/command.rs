//! The command to launch, checked as far as it can be before it runs.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, Gid, Uid, User, access, getgrouplist};

use crate::error::Failure;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A command as the user has asked for it.
#[derive(Clone, Default)]
pub struct Launch {
    pub words: Vec<OsString>,
    /// Each is `NAME=VALUE` to set a variable, or `NAME` to remove it.
    pub variables: Vec<OsString>,
    pub user: Option<User>,
    /// The name that it is to know itself by.
    pub argv0: Option<OsString>,
    pub daemon: Option<super::Daemon>,
    pub exec_failure: ExecFailure,
}

/// What becomes of a file that cannot be run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ExecFailure {
    /// rtrace ends with a shell's status for it.
    #[default]
    Refused,
    /// The trace shows its exec fail, and the child says why and ends with status 1.
    Traced,
}

pub struct Command {
    pub program: PathBuf,
    pub(super) arguments: Vec<OsString>,
    /// Each as `NAME=VALUE`.
    pub(super) environment: Vec<OsString>,
    pub(super) identity: Option<Identity>,
    /// Its standard output goes there, because ours carries a recording.
    pub writes_to_stderr: bool,
    pub seccomp_filter: Option<Vec<libc::sock_filter>>,
    pub daemon: Option<super::Daemon>,
    pub(super) exec_failure: ExecFailure,
}

pub(super) struct Identity {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

impl Command {
    pub fn new(launch: &Launch) -> Result<Self> {
        let typed = launch.words.first().context("no command was given")?;
        let program = match launch.exec_failure {
            ExecFailure::Refused => find_program(typed)?,
            ExecFailure::Traced => find_any_file(typed)?,
        };
        let mut arguments = launch.words.clone();
        arguments[0] = launch.argv0.as_ref().unwrap_or(typed).clone();
        let name =
            |entry: &OsStr| entry.as_bytes().split(|&byte| byte == b'=').next().map(Vec::from);
        let inherited =
            std::env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("=")));
        let mut environment: Vec<_> = inherited.collect();
        for change in &launch.variables {
            let place = environment.iter().position(|entry| name(entry) == name(change));
            environment.retain(|entry| name(entry) != name(change));
            if change.as_bytes().contains(&b'=') {
                environment.insert(place.unwrap_or(environment.len()), change.clone());
            }
        }
        Ok(Self {
            program,
            arguments,
            environment,
            identity: launch.user.as_ref().map(identity).transpose()?,
            writes_to_stderr: false,
            seccomp_filter: None,
            daemon: launch.daemon,
            exec_failure: launch.exec_failure,
        })
    }

    /// The user and the group that it starts as.
    pub fn ids(&self) -> (u32, u32) {
        let (uid, gid) = self
            .identity
            .as_ref()
            .map_or((Uid::current(), Gid::current()), |found| (found.uid, found.gid));
        (uid.as_raw(), gid.as_raw())
    }

    pub fn environment(&self) -> &[OsString] {
        &self.environment
    }
}

fn identity(user: &User) -> Result<Identity> {
    let groups = match user.name.as_str() {
        "" => Ok(Vec::new()),
        name => getgrouplist(&CString::new(name)?, user.gid),
    };
    Ok(Identity {
        uid: user.uid,
        gid: user.gid,
        groups: groups.context("cannot list the user's groups")?,
    })
}

pub fn is_on_path(name: &OsStr) -> bool {
    find_program(name).is_ok()
}

/// Searching here, and not with execvp, leaves the target exactly one execve.
fn find_program(name: &OsStr) -> Result<PathBuf> {
    let runnable = |path: &Path| match path.is_dir() {
        true => Err(Errno::EISDIR),
        false => access(path, AccessFlags::X_OK),
    };
    if name.as_bytes().contains(&b'/') {
        return runnable(name.as_ref())
            .map(|()| name.into())
            .map_err(|errno| cannot_run(name, errno));
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let found: Vec<_> = std::env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .filter(|path| path.is_file())
        .collect();
    match found.iter().find(|path| runnable(path).is_ok()) {
        Some(path) => Ok(path.clone()),
        None if found.is_empty() => {
            let hint = name.to_str().and_then(likely_meaning).map(|hint| format!("; {hint}"));
            let hint = hint.unwrap_or_default();
            let message = format!("cannot run {}: command not found{hint}", name.display());
            Err(Failure { status: Failure::NOT_FOUND, message, unstarted: None }.into())
        }
        None => Err(cannot_run(found[0].as_os_str(), Errno::EACCES)),
    }
}

/// What to type instead of a word that names no program.
fn likely_meaning(word: &str) -> Option<String> {
    const BUILT_IN: [&str; 7] = ["cd", "source", ".", "export", "exec", "eval", "ulimit"];
    if let Ok(pid) = word.parse::<u32>() {
        return Some(format!("to attach to that process, use -p {pid}"));
    }
    let hint = match word {
        "version" => "for rtrace's own, use --version",
        "attach" => "to attach to a process, use -p PID",
        "trace" | "run" => "rtrace traces without a subcommand, so leave this word out",
        _ if word.ends_with(".data") => "to show a recording, use rtrace script -i FILE",
        _ if word.contains(char::is_whitespace) => "a line for the shell goes after sh -c",
        _ if word.contains('=') => "to set a variable, put -E before it",
        _ if BUILT_IN.contains(&word) => "it is part of the shell, so use sh -c 'LINE'",
        _ if Path::new(word).is_file() => "for the file in this folder, put ./ before it",
        _ => return None,
    };
    Some(hint.into())
}

/// A path is taken even if it cannot be run, so that the trace shows its exec fail.
fn find_any_file(name: &OsStr) -> Result<PathBuf> {
    anyhow::ensure!(name.len() < libc::PATH_MAX as usize, "exec: {}", Errno::ENAMETOOLONG.desc());
    if !name.as_bytes().contains(&b'/') {
        return find_program(name)
            .ok()
            .with_context(|| format!("Cannot find executable '{}'", name.display()));
    }
    match nix::sys::stat::stat(name) {
        Ok(_) => Ok(name.into()),
        Err(errno) => anyhow::bail!("Cannot stat '{}': {}", name.display(), errno.desc()),
    }
}

pub(super) fn cannot_run(name: &OsStr, errno: Errno) -> anyhow::Error {
    let status = if errno == Errno::ENOENT { Failure::NOT_FOUND } else { Failure::CANNOT_RUN };
    let message = format!("cannot run {}: {}", name.display(), errno.desc());
    Failure { status, message, unstarted: Some((name.into(), errno as i32)) }.into()
}

pub(super) fn c_strings(items: &[OsString]) -> Result<Vec<CString>> {
    items.iter().map(|item| Ok(CString::new(item.clone().into_vec())?)).collect()
}
