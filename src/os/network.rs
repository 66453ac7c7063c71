//! The names that the kernel has given to network interfaces and to the families of generic netlink.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, send,
    socket,
};

use crate::model::{little_endian, until_nul};

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
/// Both the controller's family and its group of notifications have this number.
const CONTROLLER: u8 = 16;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u64 = 1;
const FAMILY_NAME: u64 = 2;

/// Hears of each interface and each family that comes, goes or changes.
pub struct NetworkWatch(Vec<OwnedFd>);

impl NetworkWatch {
    pub fn start() -> Self {
        let groups = [
            (SockProtocol::NetlinkRoute, libc::RTMGRP_LINK as u32),
            (SockProtocol::NetlinkGeneric, 1 << (CONTROLLER - 1)),
        ];
        Self(
            groups
                .into_iter()
                .filter_map(|(protocol, groups)| open(protocol, groups).ok())
                .collect(),
        )
    }

    /// Since this was last asked.
    pub fn has_heard(&self) -> bool {
        let mut has_heard = false;
        for socket in &self.0 {
            // ENOBUFS says that there was more news than the socket holds.
            while let Ok(_) | Err(Errno::ENOBUFS) =
                recv(socket.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT)
            {
                has_heard = true;
            }
        }
        has_heard
    }
}

fn open(protocol: SockProtocol, groups: u32) -> nix::Result<OwnedFd> {
    let socket = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
    Ok(socket)
}

/// Those of our own network namespace, by index.
pub fn interfaces() -> nix::Result<BTreeMap<u32, Vec<u8>>> {
    let all = nix::net::if_::if_nameindex()?;
    Ok(all.iter().map(|found| (found.index(), found.name().to_bytes().into())).collect())
}

pub fn netlink_families() -> nix::Result<BTreeMap<u32, String>> {
    let socket = open(SockProtocol::NetlinkGeneric, 0)?;
    let mut request = [0; MESSAGE_HEADER + 4];
    (request[0], request[4], request[MESSAGE_HEADER]) =
        (request.len() as u8, CONTROLLER, GET_FAMILY);
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_le_bytes());
    send(socket.as_raw_fd(), &request, MsgFlags::empty())?;
    let (mut families, mut buffer) = (BTreeMap::new(), vec![0; 32 << 10]);
    // The kernel queues each part of a dump before the call that takes the last one returns.
    while let Ok(size @ 1..) = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
        let messages =
            records(&buffer[..size], 4).filter(|it| it.get(4..6) == Some(&[CONTROLLER, 0]));
        families.extend(messages.filter_map(|message| family(message.get(request.len()..)?)));
    }
    Ok(families)
}

fn family(attributes: &[u8]) -> Option<(u32, String)> {
    let payload = |kind| {
        let is_it = |it: &&[u8]| it.get(2..4).map(little_endian) == Some(kind);
        records(attributes, 2).find(is_it)?.get(ATTRIBUTE_HEADER..)
    };
    let name = String::from_utf8_lossy(until_nul(payload(FAMILY_NAME)?));
    Some((little_endian(payload(FAMILY_ID)?) as u32, name.into_owned()))
}

/// Records that each start with their length, in this many bytes.
fn records(mut rest: &[u8], length_size: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = little_endian(rest.get(..length_size)?) as usize;
        let record = rest.get(..length).filter(|record| !record.is_empty())?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}
