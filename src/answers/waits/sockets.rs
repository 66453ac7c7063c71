//! The other end of a UNIX or TCP socket, where that is on this machine.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::Resource;
use super::files::{OpenFile, OpenFiles};
use crate::model::Tid;
use crate::os::descriptors;

const LISTENS: &str = "anyone may connect";

/// The TCP sockets of one network namespace.
#[derive(Default)]
struct Connections {
    ends: FxHashMap<u64, (SocketAddr, SocketAddr)>,
    inodes: FxHashMap<(SocketAddr, SocketAddr), u64>,
}

#[derive(Default)]
pub struct Sockets(RefCell<FxHashMap<Option<PathBuf>, Connections>>);

impl Sockets {
    pub fn resource(&self, socket: &OpenFile, files: &OpenFiles) -> Resource {
        let (major, minor, inode) = socket.key;
        let holders = |peer| files.holders((major, minor, peer), |_| true);
        let mut namespaces = self.0.borrow_mut();
        let namespace = std::fs::read_link(format!("/proc/{}/ns/net", socket.tid)).ok();
        let tcp = namespaces.entry(namespace).or_insert_with(|| Connections::read(socket.tid));
        if let Some(&(local, remote)) = tcp.ends.get(&inode) {
            if remote.port() == 0 {
                return Resource::unheld("socket", format!("TCP:[{local}]"), LISTENS);
            }
            let name = format!("TCP:[{local}->{remote}]");
            let peer = tcp.inodes.get(&(remote, local));
            let reason = match peer {
                None => "its other end is not in this network namespace",
                Some(0) => "its other end has not been accepted, or has been closed",
                Some(_) => "no process that you may look at has its other end",
            };
            let found = peer.map(|&peer| holders(peer)).unwrap_or_default();
            return Resource::unheld("socket", name, reason).held_by(found);
        }
        match descriptors::unix_peer(inode).filter(|&peer| peer != 0) {
            Some(peer) => {
                let reason = "no process that you may look at has its other end";
                Resource::unheld("socket", format!("UNIX:[{inode}->{peer}]"), reason)
                    .held_by(holders(peer))
            }
            None => Resource::unheld("socket", socket.path(), "no other end is known"),
        }
    }
}

impl Connections {
    fn read(tid: Tid) -> Self {
        let mut all = Self::default();
        for table in ["tcp", "tcp6"] {
            let text = std::fs::read_to_string(format!("/proc/{tid}/net/{table}"));
            for (inode, ends) in text.unwrap_or_default().lines().filter_map(row) {
                all.ends.insert(inode, ends);
                all.inodes.insert(ends, inode);
            }
        }
        all
    }
}

fn row(line: &str) -> Option<(u64, (SocketAddr, SocketAddr))> {
    let words: Vec<_> = line.split_whitespace().collect();
    Some((words.get(9)?.parse().ok()?, (address(words[1])?, address(words[2])?)))
}

/// The kernel writes each 32 bits of an address as a number of this machine.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(host.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..host.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}
