//! What a descriptor referred to when the call used it.

use std::net::{IpAddr, SocketAddr};

use linux_raw_sys::general::{
    ANON_INODE_FS_MAGIC, AT_FDCWD, NSFS_MAGIC, PID_FS_MAGIC, PIPEFS_MAGIC, SOCKFS_MAGIC,
    TMPFS_MAGIC,
};

use super::arguments::LONGEST_PATH;
use super::memory::Memory;
use super::socket::unix_name;
use super::{Decoder, Invocation};
use crate::abi::names::net;
use crate::abi::{self, Style, Type};
use crate::model::{
    Description, Descriptor, DescriptorDetails, NoteTag, SlotKind, Slots, Value, foreign_key,
    little_endian,
};

impl<'a> Decoder<'a> {
    pub(super) fn described(&self, number: Value, fd: i32, memory: Memory<'a>) -> Value {
        if self.options.descriptors.is_empty() {
            return number;
        }
        self.with_description(number, find(memory.copied, fd))
    }

    /// Only the ptrace engine looks those of other processes up.
    pub(super) fn described_elsewhere(&self, fd: i32, owner: usize) -> Value {
        let found = NoteTag::ForeignDescriptor.find(self.before.copied, foreign_key(owner, fd));
        self.with_description(Value::Int(fd.into()), found.and_then(split))
    }

    fn with_description(&self, number: Value, found: Option<(Descriptor, &[u8])>) -> Value {
        match found.and_then(|(file, tail)| describe(&file, tail, self.options.descriptors)) {
            Some(description) => Value::Described(Box::new((number, description))),
            None => number,
        }
    }

    /// The protocol of the first argument, where that is a netlink socket that messages pass.
    pub(super) fn netlink_protocol(&self) -> Option<u32> {
        let takes_messages =
            self.signature?.args(self.abi).any(|(_, member)| member.kind.holds_socket_data());
        let (socket, _) = find(self.before.copied, self.registers[0] as i32)?;
        (takes_messages && i32::from(socket.family) == libc::AF_NETLINK)
            .then_some(socket.protocol.into())
    }
}

/// Every path that a call names or reaches through a descriptor; a relative one also made whole.
pub fn touched_paths(invocation: &Invocation<'_>) -> Vec<Vec<u8>> {
    let entry = &invocation.entry;
    let exit = invocation.exit.map(|exit| exit.copied).unwrap_or_default();
    let path_of = |(descriptor, tail)| path_of(&descriptor, tail);
    let mut paths = Vec::new();
    let mut directories = Vec::new();
    let mut base = AT_FDCWD;
    let signature = invocation.row.map(|call| call.signature(&entry.registers));
    for (position, member) in signature.iter().flat_map(|signature| signature.args(entry.abi)) {
        let bits = entry.registers[position];
        match member.kind {
            Type::Int(_, Style::DirFd | Style::DirFdOr(_)) => base = bits as i32,
            Type::Path => {
                let Value::Bytes(path) = Memory::new(entry.copied, exit).string(bits, LONGEST_PATH)
                else {
                    continue;
                };
                // An empty path means the directory's descriptor itself.
                if !path.data.is_empty() {
                    directories.push(base);
                }
                if !path.data.starts_with(b"/")
                    && let Some(directory) = find(entry.copied, base).and_then(path_of)
                {
                    paths.push([&directory[..], b"/", &path.data].concat());
                }
                paths.push(path.data);
            }
            _ => {}
        }
    }
    let used =
        descriptors(entry.copied).filter(|(fd, ..)| *fd != AT_FDCWD && !directories.contains(fd));
    paths.extend(
        used.chain(descriptors(exit))
            .filter_map(|(_, descriptor, tail)| path_of((descriptor, tail))),
    );
    paths
}

pub fn path_of(file: &Descriptor, tail: &[u8]) -> Option<Vec<u8>> {
    Some(describe(file, tail, DescriptorDetails::PATH)?.target)
}

pub fn descriptors(copied: Slots<'_>) -> impl Iterator<Item = (i32, Descriptor, &[u8])> {
    // The engines take that number for the root folder, even where a program has passed it.
    let all =
        copied.of_kind(SlotKind::Descriptor).filter(|(fd, _)| *fd as i32 != crate::model::ROOT_FD);
    all.filter_map(|(fd, data)| split(data).map(|(file, tail)| (fd as i32, file, tail)))
}

fn split(data: &[u8]) -> Option<(Descriptor, &[u8])> {
    let (fixed, tail) = data.split_at_checked(size_of::<Descriptor>())?;
    Some((bytemuck::pod_read_unaligned(fixed), tail))
}

/// Whether a descriptor is an anonymous inode of this name.
pub fn is_anonymous(copied: Slots<'_>, fd: i32, name: &str) -> bool {
    find(copied, fd).is_some_and(|(file, tail)| {
        file.filesystem == ANON_INODE_FS_MAGIC && tail.strip_suffix(&[0]) == Some(name.as_bytes())
    })
}

fn find(copied: Slots<'_>, fd: i32) -> Option<(Descriptor, &[u8])> {
    descriptors(copied)
        .find(|(number, ..)| *number == fd)
        .map(|(_, descriptor, tail)| (descriptor, tail))
}

/// Spelled as the links in /proc/PID/fd are. None where that spelling cannot be known.
pub fn describe(file: &Descriptor, tail: &[u8], detail: DescriptorDetails) -> Option<Description> {
    let components =
        tail.strip_suffix(&[0]).into_iter().flat_map(|names| names.rsplit(|&byte| byte == 0));
    let path: Vec<u8> = components.flat_map(|name| [b"/", name].concat()).collect();
    let plain = |target: Vec<u8>| Description {
        target,
        is_path: false,
        is_link: false,
        deleted: false,
        device: None,
        socket_name: None,
    };
    let unmounted = file.flags & Descriptor::UNMOUNTED != 0;
    if file.filesystem == ANON_INODE_FS_MAGIC
        && let Some(state) = anonymous_state(file, &path, detail)
    {
        return Some(plain(state.into_bytes()));
    }
    let mut is_detailed = false;
    let description = match file.filesystem {
        SOCKFS_MAGIC => match endpoint(file) {
            Some(text) if detail.contains(DescriptorDetails::SOCKET) => {
                is_detailed = true;
                let socket_name = match unix_name(tail) {
                    Value::Bytes(name) if !tail.is_empty() => Some(name),
                    _ => None,
                };
                Description { socket_name, ..plain(text.into_bytes()) }
            }
            _ => plain(format!("socket:[{}]", file.inode).into_bytes()),
        },
        PIPEFS_MAGIC => plain(format!("pipe:[{}]", file.inode).into_bytes()),
        ANON_INODE_FS_MAGIC => plain([b"anon_inode:", path.get(1..)?].concat()),
        NSFS_MAGIC if file.anonymous_state().is_some() => {
            plain([path.get(1..)?, format!(":[{}]", file.inode).as_bytes()].concat())
        }
        PID_FS_MAGIC => plain(b"anon_inode:[pidfd]".to_vec()),
        _ if file.flags & Descriptor::WHOLE_PATH == 0
            || (unmounted && file.filesystem != TMPFS_MAGIC) =>
        {
            return None;
        }
        _ => {
            let kind = match u32::from(file.mode) & libc::S_IFMT {
                libc::S_IFCHR => Some("char"),
                libc::S_IFBLK => Some("block"),
                _ => None,
            };
            let terminal = match file.anonymous_state() {
                Some(index) if detail.contains(DescriptorDetails::TERMINAL) => {
                    format!(" @/dev/pts/{index}")
                }
                _ => String::new(),
            };
            let device =
                |kind| format!("{kind} {}:{}{terminal}", file.device >> 20, file.device & 0xf_ffff);
            Description {
                is_path: true,
                deleted: unmounted || file.flags & Descriptor::DELETED != 0,
                device: if detail.contains(DescriptorDetails::DEVICE) {
                    kind.map(device)
                } else {
                    None
                },
                ..plain(if path.is_empty() { b"/".to_vec() } else { path })
            }
        }
    };
    let description = Description { is_link: !is_detailed, ..description };
    let is_wanted = is_detailed || description.device.is_some();
    (is_wanted || detail.contains(DescriptorDetails::PATH)).then_some(description)
}

/// What an eventfd, a pidfd or a signalfd holds, where that was read and is asked for.
fn anonymous_state(file: &Descriptor, name: &[u8], detail: DescriptorDetails) -> Option<String> {
    let state = file.anonymous_state()?;
    match name {
        b"/[eventfd]" if detail.contains(DescriptorDetails::EVENTFD) => {
            let count = if state == 0 { "0".into() } else { format!("{state:#x}") };
            let (id, is_semaphore) = (file.device, file.protocol);
            Some(format!(
                "{{eventfd-count={count}, eventfd-id={id}, eventfd-semaphore={is_semaphore}}}"
            ))
        }
        b"/[pidfd]" if detail.contains(DescriptorDetails::PIDFD) => Some(format!("pid:{state}")),
        b"/[signalfd]" if detail.contains(DescriptorDetails::SIGNALFD) => {
            let is_inverted = state.count_ones() >= u64::BITS * 2 / 3;
            let members = (1..=abi::signal::LAST)
                .filter(|number| (state >> (number - 1) & 1 == 1) != is_inverted)
                .map(|number| abi::signal::name_or_number(number)[3..].to_owned());
            let members = members.collect::<Vec<_>>().join(" ");
            Some(format!("signalfd:{}[{members}]", if is_inverted { "~" } else { "" }))
        }
        _ => None,
    }
}

/// A socket's protocol, with its addresses where it has any and its inode otherwise.
fn endpoint(socket: &Descriptor) -> Option<String> {
    let (family, kind, inode) =
        (i32::from(socket.family), i32::from(socket.socket_type), socket.inode);
    match family {
        libc::AF_UNIX => {
            let name = if kind == libc::SOCK_STREAM { "UNIX-STREAM" } else { "UNIX" };
            let peer = if socket.peer_inode == 0 {
                String::new()
            } else {
                format!("->{}", socket.peer_inode)
            };
            Some(format!("{name}:[{inode}{peer}]"))
        }
        libc::AF_NETLINK => {
            let protocol =
                net::NETLINK_PROTOCOL.find(socket.protocol.into())?.trim_start_matches("NETLINK_");
            Some(match little_endian(&socket.local_address[..4]) {
                0 => format!("NETLINK:[{inode}]"),
                port => format!("NETLINK:[{protocol}:{port}]"),
            })
        }
        libc::AF_INET | libc::AF_INET6 => {
            let protocol = match i32::from(socket.protocol) {
                _ if kind == libc::SOCK_RAW => "RAW",
                libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => "PING",
                number => net::IP_PROTOCOL.find(number as u64)?.trim_start_matches("IPPROTO_"),
            };
            let address = |octets: [u8; 16], port| match octets {
                [a, b, c, d, ..] if family == libc::AF_INET => {
                    SocketAddr::new(IpAddr::from([a, b, c, d]), port)
                }
                _ => SocketAddr::new(IpAddr::from(octets), port),
            };
            let local = address(socket.local_address, socket.local_port);
            let ends = match (socket.local_port, socket.remote_port) {
                (0, _) => inode.to_string(),
                (_, 0) => local.to_string(),
                (_, port) => format!("{local}->{}", address(socket.remote_address, port)),
            };
            Some(format!("{protocol}{}:[{ends}]", if family == libc::AF_INET { "" } else { "v6" }))
        }
        _ => None,
    }
}
