//! Following a path as the kernel did, by path_resolution(7), and the checks that all calls share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use libc::{EACCES, ELOOP, ENOENT, ENOTDIR, EPERM, EROFS, S_IFDIR, S_IFLNK, S_ISVTX, S_IWOTH};
use linux_raw_sys::general::{STATX_ATTR_APPEND, STATX_ATTR_IMMUTABLE};

use super::Failure;
use super::access::{Denial, READ, RUN, User, WRITE};
use super::limits::setting;
use super::mounts::Mount;
use super::tree::{Look, Node, Tree};
use crate::model::{Cause, Descriptor, Why};

const MOST_LINKS: usize = 40;

/// Why an inquiry ends before it has checked all.
pub enum Stop {
    Found(Why),
    /// Something could not be seen, or is not as it can have been.
    Doubt,
}

pub type Checked<T = ()> = Result<T, Stop>;

pub fn known<T>(value: Option<T>) -> Checked<T> {
    value.ok_or(Stop::Doubt)
}

/// Where a path has led.
pub struct Entry {
    /// That of its last name.
    pub folder: Rc<Node>,
    pub path: PathBuf,
    pub node: Option<Rc<Node>>,
    /// The link that spelled its last name.
    link: Option<Rc<Node>>,
}

pub struct Inquiry<'a> {
    pub failure: &'a Failure<'a>,
    pub tree: &'a Tree,
    pub user: User<'a>,
}

impl Inquiry<'_> {
    /// Ends the inquiry if the fault is there, and gives the call's very error.
    pub fn check(&self, errno: i32, is_there: bool, why: impl FnOnce() -> Why) -> Checked {
        if is_there && errno == self.failure.errno { Err(Stop::Found(why())) } else { Ok(()) }
    }

    /// For a fault that the call cannot have got past.
    pub fn fail<T>(&self, errno: i32, why: impl FnOnce() -> Why) -> Checked<T> {
        self.check(errno, true, why).and(Err(Stop::Doubt))
    }

    fn unchanged(&self, look: Look) -> Checked<Rc<Node>> {
        match look {
            Look::Found(node) if !node.differs_since(self.failure.time) => Ok(node),
            _ => Err(Stop::Doubt),
        }
    }

    pub fn node_of(&self, fd: i32) -> Checked<Rc<Node>> {
        let (file, _) = known(self.failure.call.whereabouts(fd))?;
        let path = known(self.failure.path_of(fd))?;
        if file.flags & Descriptor::DELETED != 0 {
            return Err(Stop::Doubt);
        }
        self.unchanged(self.tree.look(&path))
    }

    /// `start` is the descriptor of the folder that a relative path starts from.
    pub fn walk(&self, start: i32, path: &Path, follows_last: bool) -> Checked<Entry> {
        let root = || self.unchanged(self.tree.look("/".as_ref()));
        let mut folder = if path.is_absolute() { root()? } else { self.node_of(start)? };
        let follows_last = follows_last || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        // Each name, last first, with the link that spelled it.
        let (mut pending, mut links) = (names(path, None), 0);
        while let Some((name, link)) = pending.pop() {
            if !folder.is(S_IFDIR) {
                let text = format!("{} is not a folder", folder.path.display());
                return self.fail(ENOTDIR, || Why {
                    is_plain: true,
                    ..Why::new(Cause::Missing, &folder.path, text)
                });
            }
            self.permit(&folder, RUN)?;
            let path = match name.as_encoded_bytes() {
                b"." => folder.path.clone(),
                b".." => folder.path.parent().unwrap_or(&folder.path).into(),
                _ => folder.path.join(name),
            };
            let node = match self.tree.look(&path) {
                Look::Absent => {
                    let entry = Entry { folder, path, node: None, link };
                    if pending.is_empty() {
                        return Ok(entry);
                    }
                    // It may have been there then, and a later name missing.
                    let is_certain = !entry.folder.was_written_since(self.failure.time);
                    return if is_certain {
                        self.fail(ENOENT, || self.absence(&entry))
                    } else {
                        Err(Stop::Doubt)
                    };
                }
                Look::Shunned => {
                    let whole = pending.iter().rev().fold(path, |path, (name, _)| path.join(name));
                    return self
                        .writable_mount(&self.tree.mounts.holding(&whole))
                        .and(Err(Stop::Doubt));
                }
                look => self.unchanged(look)?,
            };
            if node.is(S_IFLNK) && (follows_last || !pending.is_empty()) {
                links += 1;
                let target = self.follow(&node, &folder, links, pending.is_empty())?;
                if target.is_absolute() {
                    folder = root()?;
                }
                pending.extend(names(&target, Some(node)));
            } else if pending.is_empty() {
                return Ok(Entry { folder, path, node: Some(node), link });
            } else {
                folder = node;
            }
        }
        Ok(Entry { path: folder.path.clone(), node: Some(folder.clone()), folder, link: None })
    }

    fn follow(&self, link: &Node, folder: &Node, count: usize, is_last: bool) -> Checked<PathBuf> {
        let path = link.path.display();
        if count > MOST_LINKS {
            return self.fail(ELOOP, || {
                Why::new(
                    Cause::Missing,
                    &link.path,
                    format!("the link {path} never leads to a file"),
                )
            });
        }
        self.mount_option(ELOOP, &link.mount, "nosymfollow")?;
        let is_protected = is_last
            && self.is_a_strangers(link, folder)
            && setting("fs/protected_symlinks") > Some(0);
        self.check(EACCES, is_protected, || self.protected(link, "symlinks"))?;
        known(self.tree.link_target(link))
    }

    /// Whether it lies in a folder such as /tmp, and belongs neither to that one's owner nor to the thread.
    pub fn is_a_strangers(&self, node: &Node, folder: &Node) -> bool {
        folder.has_bits(S_ISVTX | S_IWOTH)
            && ![self.user.uid, folder.status.stx_uid].contains(&node.status.stx_uid)
    }

    pub fn protected(&self, node: &Node, kind: &str) -> Why {
        let text = format!(
            "{}, so fs.protected_{kind} keeps {} from it",
            self.described(node),
            self.who()
        );
        Why::new(Cause::Mode, &node.path, text)
    }

    pub fn existing(&self, entry: &Entry) -> Checked<Rc<Node>> {
        entry.node.clone().map_or_else(|| self.fail(ENOENT, || self.absence(entry)), Ok)
    }

    fn absence(&self, Entry { path, link, .. }: &Entry) -> Why {
        let shown = path.display();
        let dangling = link.as_ref().map(|link| link.path.display());
        let text = match &dangling {
            Some(link) => format!("{link} is a link to {shown}, which does not exist"),
            None => format!("{shown} does not exist"),
        };
        Why { is_plain: dangling.is_none(), ..Why::new(Cause::Missing, path, text) }
    }

    pub fn permit(&self, node: &Node, wanted: u32) -> Checked {
        if wanted & WRITE != 0 {
            self.attribute(node, STATX_ATTR_IMMUTABLE)?;
        }
        if self.failure.errno != EACCES {
            return Ok(());
        }
        let Err(denial) = known(self.user.may(wanted, node, self.tree))? else { return Ok(()) };
        let lacks =
            |bit| wanted & bit != 0 && !matches!(self.user.may(bit, node, self.tree), Some(Ok(())));
        let action = match node.is(S_IFDIR) {
            true if lacks(RUN) => "search",
            true if lacks(READ) => "list",
            true => "write in",
            false if lacks(RUN) => "run",
            false if lacks(READ) => "read",
            false => "write to",
        };
        let acl = if matches!(denial, Denial::ByAcl) { " with an ACL" } else { "" };
        let text = format!("{}{acl}, so {} cannot {action} it", self.described(node), self.who());
        Err(Stop::Found(Why::new(Cause::Mode, &node.path, text)))
    }

    pub fn attribute(&self, node: &Node, attribute: u32) -> Checked {
        let meaning = if attribute == STATX_ATTR_APPEND {
            "append-only (chattr +a)"
        } else {
            "immutable (chattr +i)"
        };
        self.check(EPERM, node.status.stx_attributes & u64::from(attribute) != 0, || {
            Why::new(Cause::Attribute, &node.path, format!("{} is {meaning}", node.path.display()))
        })
    }

    pub fn mount_option(&self, errno: i32, mount: &Mount, option: &str) -> Checked {
        self.check(errno, mount.has(option), || {
            let option = if option == "ro" { "read-only" } else { option };
            Why::new(
                Cause::Mount,
                &mount.point,
                format!("{} ({}) is mounted {option}", mount.point.display(), mount.kind),
            )
        })
    }

    pub fn writable_mount(&self, mount: &Mount) -> Checked {
        self.mount_option(EROFS, mount, "ro")
    }

    /// A user namespace has its own numbers, so its files do not name ours.
    fn name(&self, id: u32, is_group: bool) -> Option<&str> {
        if self.failure.has_own_users() { None } else { self.tree.name(id, is_group) }
    }

    /// As in `/srv/app is 0750 root:root`.
    pub fn described(&self, node: &Node) -> String {
        let name = |id: u32, is_group| {
            self.name(id, is_group).map_or_else(|| id.to_string(), String::from)
        };
        let (owner, group) = (name(node.status.stx_uid, false), name(node.status.stx_gid, true));
        format!("{} is {:04o} {owner}:{group}", node.path.display(), node.status.stx_mode & 0o7777)
    }

    pub fn who(&self) -> String {
        let uid = self.user.uid;
        self.name(uid, false)
            .map_or_else(|| format!("user {uid}"), |name| format!("{name} ({uid})"))
    }
}

/// Last first. `Path::components` would drop a `.`, which takes the right to search.
fn names(path: &Path, link: Option<Rc<Node>>) -> Vec<(OsString, Option<Rc<Node>>)> {
    use std::os::unix::ffi::OsStringExt;
    let names = path.as_os_str().as_encoded_bytes().rsplit(|&byte| byte == b'/');
    names
        .filter(|name| !name.is_empty())
        .map(|name| (OsString::from_vec(name.into()), link.clone()))
        .collect()
}
