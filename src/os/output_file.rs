//! The files that traces are written to. A trace can hold environments and plaintext, so a new file
//! is its owner's alone.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::Path;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Readers {
    #[default]
    Owner,
    /// As the umask allows, which is what strace does.
    Anyone,
}

/// Fails if there is anything at the path, even a link.
pub fn create_new(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    give_to_caller(&file);
    Ok(file)
}

/// A file that is there already keeps its owner and its mode.
pub fn open(path: &Path, appends: bool, readers: Readers) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).append(appends);
    if readers == Readers::Owner
        && let Ok(file) = options.mode(0o600).clone().create_new(true).open(path)
    {
        give_to_caller(&file);
        return Ok(file);
    }
    options.create(true).truncate(!appends).open(path)
}

/// Under sudo, gives a file that has just been made to the user who ran sudo.
pub fn give_to_caller(file: &File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    if nix::unistd::geteuid().is_root()
        && let Some(user) = id("SUDO_UID")
    {
        // Some file systems have no owners, and the trace is wanted all the same.
        let _ = fchown(file, Some(user), id("SUDO_GID"));
    }
}
