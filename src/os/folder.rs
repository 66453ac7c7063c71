//! A folder that rtrace writes in, and that others may be able to write in too.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};

use super::rooted_path::{handle, path_of};

/// It is held open, so no link that is put in its place later leads a write elsewhere.
pub struct Folder(File);

impl Folder {
    /// Makes it if it is missing. It may be a link of our own, or its owner's link to it.
    pub fn make(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let folder = handle(path)?;
        let (held, named) = (folder.metadata()?, path.symlink_metadata()?);
        let is_trusted = if named.is_symlink() {
            [held.uid(), nix::unistd::geteuid().as_raw()].contains(&named.uid())
        } else {
            (named.dev(), named.ino()) == (held.dev(), held.ino())
        };
        if !is_trusted {
            return Err(io::Error::other("it is a link to a folder of another owner"));
        }
        Ok(Self(folder))
    }

    /// Makes the folders that are missing, and passes through no link.
    pub fn make_inside(self, inside: &Path) -> io::Result<Self> {
        let mut names = inside.components().filter(|part| matches!(part, Component::Normal(_)));
        names.try_fold(self, |Self(folder), name| {
            let made = mkdirat(&folder, name.as_os_str(), Mode::from_bits_truncate(0o777));
            let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let opened = openat(&folder, name.as_os_str(), flags, Mode::empty());
            Ok(Self(opened.map_err(|errno| made.err().unwrap_or(errno))?.into()))
        })
    }

    /// It leads there for as long as this is held.
    pub fn path(&self) -> PathBuf {
        path_of(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_a_write_elsewhere_whenever_it_is_put_there() {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| top.path().join(name);
        let inside = |name: &str| Folder::make(&path("cache"))?.make_inside(name.as_ref());
        fs::create_dir(path("victim")).unwrap();
        let held = inside("a/b").unwrap();
        fs::rename(path("cache/a/b"), path("cache/a/moved")).unwrap();
        symlink(path("victim"), path("cache/a/b")).unwrap();

        fs::write(held.path().join("file"), "").unwrap();
        assert!(path("cache/a/moved/file").exists() && inside("a/b/c").is_err());
        assert_eq!(fs::read_dir(path("victim")).unwrap().count(), 0);
    }
}
