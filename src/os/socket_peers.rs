//! The other end of a UNIX socket, which the kernel tells only within the socket's network namespace
//! (sock_diag(7)).

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use crate::model::{Tid, until_nul};

fn line() -> nix::Result<OwnedFd> {
    socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )
}

/// The inode at the other end, for a socket of our own namespace.
pub fn unix_peer(inode: u64) -> Option<u64> {
    ask(&line().ok()?, inode)
}

/// What to `ask` about the sockets in a thread's namespace. A child enters that, and opens it in the
/// table of descriptors that it shares with us. Without root it must first enter the thread's user
/// namespace, which no process with several threads may.
pub fn line_into(tid: Tid) -> Option<OwnedFd> {
    let [network, users] = ["net", "user"].map(|kind| File::open(format!("/proc/{tid}/ns/{kind}")));
    let (network, users) = (network.ok()?, users.ok()?);
    // The child replaces this one.
    let place = line().ok()?;
    // SAFETY: the child has its own copy of our memory, makes only system calls, and never returns.
    let child = unsafe {
        let child = libc::syscall(libc::SYS_clone, libc::CLONE_FILES, 0, 0, 0, 0);
        if child == 0 {
            let enter = |namespace: &File| libc::setns(namespace.as_raw_fd(), 0) == 0;
            let is_inside = enter(&network) || (enter(&users) && enter(&network));
            let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
            let new = if is_inside {
                libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG)
            } else {
                -1
            };
            let is_placed = new >= 0 && libc::dup3(new, place.as_raw_fd(), libc::O_CLOEXEC) >= 0;
            if new >= 0 {
                drop(OwnedFd::from_raw_fd(new));
            }
            libc::_exit(i32::from(!is_placed));
        }
        child
    };
    let child = nix::unistd::Pid::from_raw(i32::try_from(child).ok().filter(|&id| id > 0)?);
    matches!(waitpid(child, Some(WaitPidFlag::__WALL)), Ok(WaitStatus::Exited(_, 0)))
        .then_some(place)
}

pub fn ask(line: &OwnedFd, inode: u64) -> Option<u64> {
    const SHOW_PEER: u32 = 4;
    /// An attribute's size and its kind, which is that of the peer.
    const PEER: u32 = 8 | 2 << 16;
    let answer = describe(line, inode, SHOW_PEER)?;
    (answer[8] == PEER).then_some(answer[9].into())
}

/// The path on which a socket listens, or its abstract name after an `@`.
pub fn listening_name(line: &OwnedFd, inode: u64) -> Option<Vec<u8>> {
    const SHOW_NAME: u32 = 1;
    const LISTENING: u8 = 10;
    let answer = describe(line, inode, SHOW_NAME)?;
    let [_family, _type, state, _] = answer[4].to_ne_bytes();
    // A listener has a name, which is then the first attribute.
    let attribute: &[u8] = bytemuck::cast_slice(&answer[8..]);
    match attribute.get(4..answer[8] as usize & 0xffff).filter(|_| state == LISTENING)? {
        [0, name @ ..] => Some([b"@", name].concat()),
        path => Some(until_nul(path).into()),
    }
}

/// The kernel's answer: a header of four words, four about the socket, and then the attributes.
fn describe(line: &OwnedFd, inode: u64, wanted: u32) -> Option<[u32; 48]> {
    const BY_FAMILY: u32 = 20;
    let header = [40, BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
    let question = [libc::AF_UNIX as u32, u32::MAX, inode as u32, wanted, u32::MAX, u32::MAX];
    let message = [&header[..], &question].concat();
    send(line.as_raw_fd(), bytemuck::cast_slice(&message), MsgFlags::empty()).ok()?;
    let mut answer = [0; 48];
    recv(line.as_raw_fd(), bytemuck::cast_slice_mut(&mut answer), MsgFlags::MSG_DONTWAIT).ok()?;
    (answer[1] & 0xffff == BY_FAMILY).then_some(answer)
}
