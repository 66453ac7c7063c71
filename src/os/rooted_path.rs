//! Opening a file that a target chose, as someone who may read far more than it may.
//!
//! No link and no `..` leads out of the target's root, and nothing but a regular file is opened, so
//! no FIFO blocks and no device wakes.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::{fmt, io};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;

use super::Root;

/// The kernel's own limit for one path.
const MOST_LINKS: usize = 40;

/// A path, and the root that it means something in.
#[derive(Clone, Debug)]
pub struct RootedPath {
    pub(super) root: Root,
    pub(super) path: PathBuf,
}

/// Where a path has led.
struct Resolved {
    handle: File,
    /// From the root, with no link in it.
    real_path: PathBuf,
    links: Vec<Link>,
}

struct Link {
    owner: u32,
    /// Whether more of the path came after it.
    is_to_folder: bool,
}

impl RootedPath {
    pub fn ours(path: impl Into<PathBuf>) -> Self {
        Root::Ours.join(path)
    }

    /// As the target spells it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a regular file for reading.
    pub fn open(&self) -> io::Result<File> {
        self.reopen(&self.locate()?)
    }

    /// The same, if it is a file of one of `users` or of root, and no link led to another's file.
    /// Without any `users`, it may be anyone's.
    pub fn open_owned(&self, users: &[u32]) -> io::Result<File> {
        let Resolved { handle, links, .. } = self.resolve()?;
        let found = regular(&handle)?;
        // Root's links to folders are part of the system, as where /tmp is one.
        let is_trusted =
            |link: &Link| link.owner == found.uid() || (link.owner == 0 && link.is_to_folder);
        if !links.iter().all(is_trusted) {
            return Err(io::Error::other("it is a link to a file of another owner"));
        }
        // A second name may be a hard link that someone else made.
        let is_roots = found.uid() == 0 && found.nlink() <= 1;
        if !users.is_empty() && !users.contains(&found.uid()) && !is_roots {
            return Err(io::Error::other("it belongs to another user"));
        }
        self.reopen(&handle)
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.locate()?.metadata()
    }

    pub fn exists(&self) -> bool {
        self.locate().is_ok()
    }

    /// The path from the same root that has no link in it.
    pub fn real_path(&self) -> io::Result<PathBuf> {
        if self.root.is_ours() {
            return self.path.canonicalize();
        }
        Ok(self.resolve()?.real_path)
    }

    /// The names in a folder.
    pub fn list(&self) -> io::Result<Vec<OsString>> {
        let entries = if self.root.is_ours() {
            fs::read_dir(&self.path)?
        } else {
            fs::read_dir(path_of(&self.locate()?))?
        };
        Ok(entries.flatten().map(|entry| entry.file_name()).collect())
    }

    /// In our own root there is nowhere to escape to, and a path may be relative or lead through
    /// one of /proc's links.
    fn locate(&self) -> io::Result<File> {
        if self.root.is_ours() { handle(&self.path) } else { Ok(self.resolve()?.handle) }
    }

    /// Goes one name at a time. `openat2` can stay in a root too, but does not say whose links it
    /// followed, and the ptrace engine runs on kernels that lack it.
    fn resolve(&self) -> io::Result<Resolved> {
        let root = self.root.folder()?;
        let (mut entered, mut real_path) = (Vec::<File>::new(), PathBuf::from("/"));
        let (mut pending, mut links) = (names_in_reverse(&self.path), Vec::new());
        while let Some(name) = pending.pop() {
            // The kernel's `..` would follow a folder that has been moved out of the root.
            if name == ".." {
                entered.pop();
                real_path.pop();
                continue;
            }
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let folder = entered.last().unwrap_or(&root);
            let next = File::from(openat(folder, name.as_os_str(), flags, Mode::empty())?);
            let found = next.metadata()?;
            if !found.is_symlink() {
                entered.push(next);
                real_path.push(name);
                continue;
            }
            if links.len() == MOST_LINKS {
                return Err(Errno::ELOOP.into());
            }
            links.push(Link { owner: found.uid(), is_to_folder: !pending.is_empty() });
            let target = PathBuf::from(readlinkat(&next, "")?);
            if target.is_absolute() {
                (entered, real_path) = (Vec::new(), "/".into());
            }
            pending.extend(names_in_reverse(&target));
        }
        let handle = entered.pop().map_or_else(|| root.try_clone(), Ok)?;
        Ok(Resolved { handle, real_path, links })
    }

    /// Opens the very file that was checked, whatever has become of its path.
    fn reopen(&self, handle: &File) -> io::Result<File> {
        regular(handle)?;
        // Someone's lease on the file would otherwise make us wait.
        let open = |path: &Path| {
            OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
        };
        match open(&path_of(handle)) {
            // A recording can be read where no /proc is mounted.
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.root.is_ours() => {
                let file = open(&self.path)?;
                let id = |file| regular(file).map(|found| (found.dev(), found.ino()));
                if id(&file)? == id(handle)? { Ok(file) } else { Err(error) }
            }
            opened => opened,
        }
    }
}

impl fmt::Display for RootedPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Root::OfThread(tid) = self.root {
            write!(out, "/proc/{tid}/root")?;
        }
        self.path.display().fmt(out)
    }
}

/// A descriptor that stands for a file without opening it.
pub(super) fn handle(path: &Path) -> io::Result<File> {
    Ok(nix::fcntl::open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?.into())
}

pub(super) fn path_of(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

fn regular(handle: &File) -> io::Result<Metadata> {
    let found = handle.metadata()?;
    if found.is_file() { Ok(found) } else { Err(io::Error::other("it is not a regular file")) }
}

fn names_in_reverse(path: &Path) -> Vec<OsString> {
    let is_name = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(is_name).map(|part| part.as_os_str().into()).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A root with `/lib/real` in it, and beside the root a file called `outside`.
    fn container() -> (tempfile::TempDir, PathBuf, Root) {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().join("root");
        fs::create_dir_all(top.join("lib")).unwrap();
        fs::write(top.join("lib/real"), "inside").unwrap();
        fs::write(folder.path().join("outside"), "outside").unwrap();
        let root = Root::Held(handle(&top).unwrap().into());
        (folder, top, root)
    }

    #[test]
    fn links_are_followed_as_the_target_would_follow_them() {
        let (_folder, top, root) = container();
        symlink("/lib/real", top.join("lib/absolute")).unwrap();
        symlink("../../../lib/absolute", top.join("lib/climbing")).unwrap();
        symlink("/lib", top.join("lib64")).unwrap();
        for path in ["/lib/real", "/lib/absolute", "/lib64/climbing", "/../lib64/../lib/./real"] {
            assert_eq!(io::read_to_string(root.join(path).open().unwrap()).unwrap(), "inside");
            assert_eq!(root.join(path).real_path().unwrap(), Path::new("/lib/real"));
        }
        assert_eq!(root.join("/lib64").list().unwrap().len(), 3);
    }

    #[test]
    fn no_path_leads_out_of_the_root() {
        let (folder, top, root) = container();
        symlink(folder.path().join("outside"), top.join("absolute")).unwrap();
        symlink("../outside", top.join("relative")).unwrap();
        for path in ["absolute", "relative", "../outside", "lib/../../outside"] {
            assert!(top.join(path).is_file());
            assert_eq!(root.join(path).open().unwrap_err().kind(), io::ErrorKind::NotFound);
        }
    }

    #[test]
    fn a_fifo_a_folder_and_a_loop_of_links_are_refused() {
        let (_folder, top, root) = container();
        nix::unistd::mkfifo(&top.join("fifo"), Mode::S_IRWXU).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        for path in [root.join("/fifo"), root.join("/"), RootedPath::ours(top.join("fifo"))] {
            assert_eq!(path.open().unwrap_err().to_string(), "it is not a regular file");
        }
        assert_eq!(root.join("/loop").open().unwrap_err().raw_os_error(), Some(libc::ELOOP));
    }

    #[test]
    fn an_owned_file_must_belong_to_one_of_the_users() {
        let (_folder, top, root) = container();
        // With a second name, not even a file of root's passes for everyone.
        fs::hard_link(top.join("lib/real"), top.join("twin")).unwrap();
        symlink("twin", top.join("link")).unwrap();
        let (us, link) = (nix::unistd::geteuid().as_raw(), root.join("/link"));
        assert!(link.open_owned(&[us + 1, us]).is_ok());
        let refusal = link.open_owned(&[us + 1]).unwrap_err();
        assert_eq!(refusal.to_string(), "it belongs to another user");
    }
}
