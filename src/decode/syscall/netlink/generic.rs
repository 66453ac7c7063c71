//! The names of generic netlink's families, whose numbers the kernel hands out as they register.

use std::cell::RefCell;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};
use rustc_hash::FxHashMap;

use super::{ATTRIBUTE_HEADER, MESSAGE_HEADER};
use crate::decode::syscall::memory::Raw;
use crate::model::until_nul;

/// A module may register a family at any time, but a target must not make rtrace ask without end.
const PAUSE: Duration = Duration::from_secs(1);
const CONTROLLER: u8 = 16;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u64 = 1;
const FAMILY_NAME: u64 = 2;

type Families = FxHashMap<u64, String>;

thread_local! {
    static KNOWN: RefCell<(Option<Instant>, Families)> = RefCell::default();
}

pub fn family_name(id: u64) -> Option<String> {
    KNOWN.with_borrow_mut(|(asked, families)| {
        if !families.contains_key(&id) && asked.is_none_or(|when| when.elapsed() > PAUSE) {
            *asked = Some(Instant::now());
            *families = ask_kernel().unwrap_or_default();
        }
        families.get(&id).cloned()
    })
}

fn ask_kernel() -> nix::Result<Families> {
    let protocol = SockProtocol::NetlinkGeneric;
    let socket = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let mut request = [0; MESSAGE_HEADER + 4];
    (request[0], request[4], request[MESSAGE_HEADER]) =
        (request.len() as u8, CONTROLLER, GET_FAMILY);
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_le_bytes());
    send(socket.as_raw_fd(), &request, MsgFlags::empty())?;
    let (mut families, mut buffer) = (Families::default(), vec![0; 32 << 10]);
    // The kernel queues each part of a dump before the call that takes the last one returns.
    while let Ok(size @ 1..) = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
        let messages =
            records(&buffer[..size], 4).filter(|it| it.unsigned(4, 2) == CONTROLLER.into());
        families.extend(messages.filter_map(|message| {
            let find =
                |kind| records(message.from(request.len()), 2).find(|it| it.unsigned(2, 2) == kind);
            let name =
                String::from_utf8_lossy(until_nul(find(FAMILY_NAME)?.from(ATTRIBUTE_HEADER)));
            Some((find(FAMILY_ID)?.unsigned(ATTRIBUTE_HEADER, 2), name.into_owned()))
        }));
    }
    Ok(families)
}

/// Records that each start with their length, in this many bytes.
fn records(mut rest: &[u8], length_size: usize) -> impl Iterator<Item = Raw<'_>> {
    std::iter::from_fn(move || {
        let length = Raw(rest).unsigned(0, length_size) as usize;
        let record = rest.get(..length).filter(|record| !record.is_empty())?;
        rest = Raw(rest).from(length.next_multiple_of(4));
        Some(Raw(record))
    })
}
