//! A call's arguments by their names, for code that reasons about a call and does not show it.

use std::ffi::OsString;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::Invocation;
use super::arguments::LONGEST_PATH;
use super::descriptor::path_of;
use super::memory::Memory;
use crate::abi::{Type, errno};
use crate::model::{CallNotes, Descriptor, SlotKind, Why, little_endian, until_nul};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Internet(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Internet(address) => address.fmt(out),
            Self::Path(path) => path.display().fmt(out),
            Self::Abstract(name) => write!(out, "@{}", String::from_utf8_lossy(name)),
        }
    }
}

impl<'a> Invocation<'a> {
    /// That of the 64-bit call, for i386's wider forms too.
    pub fn plain_name(&self) -> &'static str {
        let name = self.row.map_or("", |row| row.name);
        name.strip_suffix("32").or_else(|| name.strip_suffix("64")).unwrap_or(name)
    }

    pub fn errno(&self) -> Option<i32> {
        errno::of_result(self.exit?.result).map(|number| number as i32)
    }

    pub fn register(&self, name: &str) -> Option<u64> {
        let mut arguments = self.row?.signature(&self.entry.registers).args(self.entry.abi);
        let (position, _) = arguments.find(|(_, member)| member.name == name)?;
        self.entry.registers.get(position).copied()
    }

    /// As many of the bytes that it points to as were copied before the call.
    pub fn input(&self, address: u64, size: usize) -> &'a [u8] {
        let later = self.exit.map(|exit| exit.copied).unwrap_or_default();
        Memory::new(self.entry.copied, later).up_to(address, size)
    }

    /// The files that it names, each with the descriptor of the folder that its path starts from.
    pub fn paths(&self) -> Vec<(i32, Option<PathBuf>)> {
        let signature = self.row.map(|row| row.signature(&self.entry.registers));
        let (name, mut paths, mut folder) = (self.plain_name(), Vec::new(), libc::AT_FDCWD);
        for (position, member) in signature.iter().flat_map(|it| it.args(self.entry.abi)) {
            let bits = self.entry.registers.get(position).copied().unwrap_or(0);
            // The target of a new link, and the source of a mount, can be any text. getcwd is given none.
            let is_text = || {
                matches!(
                    (name, member.name),
                    ("symlink" | "symlinkat", "target") | ("mount", "source") | ("getcwd", _)
                )
            };
            if member.name.ends_with("dirfd") {
                folder = bits as i32;
            } else if matches!(member.kind, Type::Path) && !is_text() {
                let bytes = self.input(bits, LONGEST_PATH + 1);
                paths.push((folder, bytes.contains(&0).then(|| path(until_nul(bytes)))));
            }
        }
        paths
    }

    /// That of `bind` or `connect`.
    pub fn address(&self) -> Option<Address> {
        if !matches!(self.plain_name(), "bind" | "connect") {
            return None;
        }
        let [_, address, size, ..] = self.entry.registers;
        let (family, rest) = self.input(address, size as u32 as usize).split_at_checked(2)?;
        let host = match (little_endian(family) as i32, rest) {
            (libc::AF_UNIX, [0, name @ ..]) => return Some(Address::Abstract(name.into())),
            (libc::AF_UNIX, [_, ..]) => return Some(Address::Path(path(until_nul(rest)))),
            (libc::AF_INET, _) => IpAddr::from(<[u8; 4]>::try_from(rest.get(2..6)?).ok()?),
            (libc::AF_INET6, _) => IpAddr::from(<[u8; 16]>::try_from(rest.get(6..22)?).ok()?),
            _ => return None,
        };
        Some(Address::Internet(SocketAddr::new(
            host.to_canonical(),
            u16::from_be_bytes([rest[0], rest[1]]),
        )))
    }

    /// What `getsockopt` has said of a socket's `SO_ERROR`, which is how a `connect` that does not
    /// block ends. It is zero for a success.
    pub fn socket_error(&self) -> Option<i32> {
        let [_, level, option, address, ..] = self.entry.registers;
        let asks = (level as i32, option as i32) == (libc::SOL_SOCKET, libc::SO_ERROR);
        if !asks || self.plain_name() != "getsockopt" {
            return None;
        }
        Memory::new(self.exit?.copied, Default::default()).int(address).map(|error| error as i32)
    }

    /// What a descriptor of a failed call referred to, with its path if it still has one.
    pub fn whereabouts(&self, fd: i32) -> Option<(Descriptor, Option<PathBuf>)> {
        let mut all = self.exit?.copied.of_kind(SlotKind::Whereabouts);
        let (_, bytes) = all.find(|(number, _)| *number as i32 == fd)?;
        let (fixed, tail) = bytes.split_at_checked(size_of::<Descriptor>())?;
        let file: Descriptor = bytemuck::pod_read_unaligned(fixed);
        let is_placed = file.flags & Descriptor::UNMOUNTED == 0;
        let name = path_of(&file, tail).filter(|name| is_placed && name.starts_with(b"/"));
        Some((file, name.as_deref().map(path)))
    }

    pub fn why(&self) -> Option<Why> {
        let mut notes = CallNotes::default();
        notes.read(self.exit?.copied);
        notes.asked?.why
    }

    /// Whether its first argument is a netlink socket that messages pass.
    pub fn is_on_netlink(&self) -> bool {
        super::descriptor::descriptors(self.entry.copied).any(|(fd, socket, _)| {
            fd == self.entry.registers[0] as i32 && i32::from(socket.family) == libc::AF_NETLINK
        })
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsString::from_vec(bytes.into()).into()
}
