//! The other end of a UNIX or TCP socket, where that is on this machine.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use nix::sys::socket::{getsockopt, sockopt};
use rustc_hash::FxHashMap;

use super::Resource;
use super::resources::Access;
use crate::model::{Pid, Tid};
use crate::os::open_files::{OpenFile, OpenFiles};
use crate::os::{descriptors, procfs, socket_peers, socket_tables};

const LISTENS: &str = "anyone may connect";

/// The sockets of one network namespace.
#[derive(Default)]
struct Connections {
    /// Through which the kernel tells of the UNIX ones. The others are TCP's.
    line: Option<OwnedFd>,
    ends: FxHashMap<u64, (SocketAddr, SocketAddr)>,
    inodes: FxHashMap<(SocketAddr, SocketAddr), u64>,
}

#[derive(Default)]
pub struct Sockets(RefCell<FxHashMap<Option<u32>, Connections>>);

impl Sockets {
    pub fn resource(&self, socket: &OpenFile, files: &OpenFiles) -> Resource {
        let (major, minor, inode) = socket.key;
        let holders = |peer| files.holders((major, minor, peer), |_| true);
        let mut namespaces = self.0.borrow_mut();
        let namespace = procfs::namespace(socket.tid, "net");
        let known = namespaces.entry(namespace).or_insert_with(|| Connections::read(socket.tid));
        if let Some(&(local, remote)) = known.ends.get(&inode) {
            if remote.port() == 0 {
                return Resource::unheld("socket", format!("TCP:[{local}]"), LISTENS);
            }
            let name = format!("TCP:[{local}->{remote}]");
            let peer = known.inodes.get(&(remote, local));
            let reason = match peer {
                None => "its other end is not in this network namespace",
                Some(0) => "its other end has not been accepted, or has been closed",
                Some(_) => "no process that you may look at has its other end",
            };
            let found = peer.map(|&peer| holders(peer)).unwrap_or_default();
            return Resource::unheld("socket", name, reason).held_by(found);
        }
        let listener =
            known.line.as_ref().and_then(|line| socket_peers::listening_name(line, inode));
        if let Some(name) = listener {
            return Resource::unheld("socket", [b"UNIX:[", &name[..], b"]"].concat(), LISTENS);
        }
        // A socket stays in the namespace in which it was made, which its process may have left.
        let in_theirs = known.line.as_ref().and_then(|line| socket_peers::ask(line, inode));
        match in_theirs.or_else(|| socket_peers::unix_peer(inode)).filter(|&peer| peer != 0) {
            Some(peer) => {
                let reason = "no process that you may look at has its other end";
                Resource::unheld("socket", format!("UNIX:[{inode}->{peer}]"), reason)
                    .held_by(holders(peer))
            }
            None => Resource::unheld("socket", socket.path(), "no other end is known"),
        }
    }
}

/// A socket that a call reads or writes.
#[derive(Clone, Copy)]
pub struct Usage {
    pid: Pid,
    fd: i32,
    inode: u64,
    reads: bool,
}

impl Usage {
    pub fn new(socket: &OpenFile, access: Access) -> Option<Self> {
        let usage = Self {
            pid: socket.pid,
            fd: socket.fd,
            inode: socket.key.2,
            reads: access == Access::Read,
        };
        (access != Access::Watch).then_some(usage)
    }

    /// Only the socket itself tells of SO_RCVTIMEO and SO_SNDTIMEO. None where it cannot be asked.
    pub fn has_time_limit(&self) -> Option<bool> {
        let copy = descriptors::borrow(self.pid, self.fd, self.inode)?;
        let limit = if self.reads {
            getsockopt(&copy, sockopt::ReceiveTimeout)
        } else {
            getsockopt(&copy, sockopt::SendTimeout)
        };
        limit.ok().map(|limit| limit.tv_sec() != 0 || limit.tv_usec() != 0)
    }
}

impl Connections {
    fn read(tid: Tid) -> Self {
        let mut all = Self { line: socket_peers::line_into(tid), ..Self::default() };
        for socket in socket_tables::read(tid, "tcp").unwrap_or_default() {
            all.ends.insert(socket.inode, (socket.local, socket.remote));
            all.inodes.insert((socket.local, socket.remote), socket.inode);
        }
        all
    }
}
