//! The mounts under one root, from a `mountinfo`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;

/// These answer without a server, and judge by the mode. /proc reads differently to each process.
const INSPECTED: [&str; 24] = [
    "ext2",
    "ext3",
    "ext4",
    "xfs",
    "btrfs",
    "f2fs",
    "bcachefs",
    "zfs",
    "overlay",
    "tmpfs",
    "ramfs",
    "rootfs",
    "devtmpfs",
    "devpts",
    "hugetlbfs",
    "mqueue",
    "squashfs",
    "erofs",
    "iso9660",
    "vfat",
    "exfat",
    "sysfs",
    "cgroup",
    "cgroup2",
];

pub struct Mount {
    pub id: u32,
    parent: u32,
    pub point: PathBuf,
    pub kind: String,
    /// Its own, and those of its file system.
    options: Vec<String>,
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let words: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let text = |at: usize| str::from_utf8(words.get(at)?).ok();
        let dash = 6 + words.get(6..)?.iter().position(|word| word == b"-")?;
        let options =
            text(5)?.split(',').chain(text(dash + 3).unwrap_or_default().split(',').take(1));
        Some(Self {
            id: text(0)?.parse().ok()?,
            parent: text(1)?.parse().ok()?,
            point: unescape(words[4]),
            kind: text(dash + 1)?.into(),
            options: options.map(String::from).collect(),
        })
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|own| own == option)
    }

    pub fn may_be_inspected(&self) -> bool {
        INSPECTED.contains(&&*self.kind)
    }
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(word: &[u8]) -> PathBuf {
    let mut parts = word.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |all: u8, digit| all << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

pub struct Mounts {
    pub root: Rc<Mount>,
    by_point: FxHashMap<PathBuf, Vec<Rc<Mount>>>,
}

impl Mounts {
    /// `root` is the id of the mount that the root folder is in.
    pub fn parse(table: &[u8], root: u32) -> Option<Self> {
        let rows = |table: &[u8]| -> Vec<_> {
            table.split(|&byte| byte == b'\n').filter_map(Mount::parse).map(Rc::new).collect()
        };
        let find = |all: &[Rc<Mount>]| all.iter().find(|mount| mount.id == root).cloned();
        let all = rows(table);
        // After a chroot into a plain folder, the table lacks that folder's mount.
        let root =
            find(&all).or_else(|| find(&rows(&std::fs::read("/proc/self/mountinfo").ok()?)))?;
        let mut by_point = FxHashMap::<_, Vec<_>>::default();
        for mount in all {
            by_point.entry(mount.point.clone()).or_default().push(mount);
        }
        Some(Self { root, by_point })
    }

    /// The mount that a step to `path` ends in, from a folder of `mount`.
    pub fn step(&self, mount: &Rc<Mount>, path: &Path) -> Rc<Mount> {
        let here = self.by_point.get(path).map_or(&[][..], Vec::as_slice);
        let mut top = mount;
        for _ in here {
            top = here.iter().find(|above| above.parent == top.id).unwrap_or(top);
        }
        top.clone()
    }

    /// For a path that has no link in it.
    pub fn holding(&self, path: &Path) -> Rc<Mount> {
        let steps: Vec<_> = path.ancestors().collect();
        steps.iter().rev().skip(1).fold(self.root.clone(), |mount, step| self.step(&mount, step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_in_the_topmost_mount_that_nothing_hides() {
        let table = b"1 0 8:1 / / rw - ext4 /dev/a rw\n\
            2 1 0:2 / /a\\040b/c rw - nfs server:/ rw\n\
            3 1 0:3 / /a\\040b rw,noexec shared:1 - tmpfs none rw\n\
            4 3 0:4 / /a\\040b rw - squashfs /dev/b ro,errors=continue\n";
        let mounts = Mounts::parse(table, 1).unwrap();
        let hidden = mounts.holding("/a b/c/d".as_ref());
        assert_eq!((hidden.id, hidden.has("ro"), hidden.has("noexec")), (4, true, false));
        assert_eq!(mounts.holding("/a".as_ref()).id, 1);
    }
}
