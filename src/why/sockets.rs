//! Who has an address, and that nobody listens on one.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use linux_raw_sys::general::CAP_NET_BIND_SERVICE;
use rustc_hash::FxHashMap;

use super::holders::{held, label};
use super::tree::Node;
use super::{Failure, Sight, capabilities, files, limits};
use crate::decode::syscall::Address;
use crate::model::{Cause, Descriptor, Tid, Why};
use crate::os::open_files::Holder;
use crate::os::socket_tables::{self, LISTENING, Socket};

/// A thread, and the network namespace that it was in.
type Network = (Tid, u32);
type Table = Option<Rc<[Socket]>>;

#[derive(Default)]
pub struct Tables(RefCell<FxHashMap<(u32, &'static str), Table>>);

fn table(sight: &Sight, (tid, namespace): Network, protocol: &'static str) -> Table {
    let read = || Some(socket_tables::read(sight.in_network(tid, namespace)?, protocol)?.into());
    sight.sockets.0.borrow_mut().entry((namespace, protocol)).or_insert_with(read).clone()
}

pub fn cause(failure: &Failure<'_>) -> Option<Why> {
    let network = (failure.tid, failure.credentials.net_namespace);
    if ![libc::ECONNREFUSED, libc::EADDRINUSE, libc::EACCES].contains(&failure.errno) {
        return None;
    }
    let (socket, _) = failure.call.whereabouts(failure.call.entry.registers[0] as i32)?;
    let protocol = if i32::from(socket.socket_type) == libc::SOCK_DGRAM { "udp" } else { "tcp" };
    match (failure.name(), failure.errno, failure.call.address()) {
        (_, libc::ECONNREFUSED, address) => {
            no_listener(failure.sight, network, &address.or_else(|| peer(&socket))?, protocol)
        }
        ("bind", libc::EADDRINUSE, Some(Address::Internet(address))) => {
            taken_port(failure, address, protocol)
        }
        ("bind", libc::EADDRINUSE, Some(name @ Address::Abstract(_))) => {
            let name = name.to_string();
            Some(held(&name, unix_holder(failure, &name)?, format_args!("has bound {name}")))
        }
        ("bind", libc::EACCES, Some(Address::Internet(address)))
            if is_privileged(failure, address.port()) =>
        {
            capabilities::lacking(failure, CAP_NET_BIND_SERVICE)
        }
        (_, libc::EACCES, Some(Address::Internet(_)))
            if failure.is_landlocked && protocol == "tcp" =>
        {
            Some(files::landlock("the port takes no privilege"))
        }
        _ => None,
    }
}

/// Another namespace has its own setting, which starts as the usual one.
fn is_privileged(failure: &Failure<'_>, port: u16) -> bool {
    let is_ours = failure.credentials.net_namespace == failure.sight.own.net_namespace;
    let first_free =
        if is_ours { limits::setting("net/ipv4/ip_unprivileged_port_start") } else { None };
    (1..first_free.unwrap_or(1024)).contains(&port.into())
}

/// That of a connected socket, to which a refusal comes with a later call.
fn peer(socket: &Descriptor) -> Option<Address> {
    let host = match i32::from(socket.family) {
        libc::AF_INET => IpAddr::from(*socket.remote_address.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(socket.remote_address).to_canonical(),
        _ => return None,
    };
    (socket.remote_port != 0).then(|| Address::Internet(SocketAddr::new(host, socket.remote_port)))
}

/// Whether a socket that is bound to `bound` can get what is sent to `wanted`.
fn covers(bound: IpAddr, wanted: IpAddr) -> bool {
    bound == wanted || (bound.is_unspecified() && (bound.is_ipv6() || wanted.is_ipv4()))
}

/// Of another machine's addresses, nothing is known.
pub fn no_listener(
    sight: &Sight,
    network: Network,
    address: &Address,
    protocol: &'static str,
) -> Option<Why> {
    let mut text = format!("nothing listens on {address}");
    match address {
        Address::Path(_) => return None,
        Address::Abstract(_) => {}
        Address::Internet(wanted)
            if !wanted.ip().is_loopback() && !is_ours(sight, network, wanted.ip()) =>
        {
            return None;
        }
        Address::Internet(wanted) => {
            let table = table(sight, network, protocol)?;
            let listens = |it: &&Socket| {
                it.local.port() == wanted.port() && (it.state == LISTENING || protocol == "udp")
            };
            let mut on_port = table.iter().filter(listens);
            if on_port.clone().any(|socket| covers(socket.local.ip(), wanted.ip())) {
                return None;
            }
            if let Some(other) = on_port.next() {
                let who = sight.holders.of_socket(other.inode).map_or("a process".into(), label);
                text += &format!("; {who} listens on {}", other.local);
            }
        }
    }
    Some(Why::new(Cause::Listener, address.to_string(), text))
}

fn is_ours(sight: &Sight, (_, namespace): Network, host: IpAddr) -> bool {
    let has_it = |interface: nix::ifaddrs::InterfaceAddress| {
        let v4 =
            interface.address.and_then(|it| it.as_sockaddr_in().map(|it| IpAddr::from(it.ip())));
        let v6 =
            interface.address.and_then(|it| it.as_sockaddr_in6().map(|it| IpAddr::from(it.ip())));
        v4.or(v6) == Some(host)
    };
    namespace == sight.own.net_namespace
        && nix::ifaddrs::getifaddrs().is_ok_and(|mut all| all.any(has_it))
}

fn taken_port(failure: &Failure<'_>, wanted: SocketAddr, protocol: &'static str) -> Option<Why> {
    let table = table(failure.sight, (failure.tid, failure.credentials.net_namespace), protocol)?;
    let overlaps = |host: IpAddr| covers(host, wanted.ip()) || covers(wanted.ip(), host);
    let rivals = table
        .iter()
        .filter(|socket| socket.local.port() == wanted.port() && overlaps(socket.local.ip()));
    let rival = rivals.max_by_key(|socket| (socket.state == LISTENING, socket.inode != 0))?;
    let (subject, local) = (wanted.to_string(), rival.local);
    let deed = if rival.state == LISTENING { "listens on" } else { "has bound" };
    Some(match failure.sight.holders.of_socket(rival.inode) {
        Some(holder) => held(subject, holder, format_args!("{deed} {local}")),
        None if rival.inode == 0 => Why::new(
            Cause::Holder,
            subject,
            format!("a closed connection still has {local}, which takes SO_REUSEADDR to bind"),
        ),
        None => Why::new(
            Cause::Holder,
            subject,
            format!("a process that you may not look at {deed} {local}"),
        ),
    })
}

/// By the name that it was bound with.
fn unix_holder(failure: &Failure<'_>, name: &str) -> Option<Holder> {
    let process = failure.sight.in_network(failure.tid, failure.credentials.net_namespace)?;
    let table = std::fs::read(format!("/proc/{process}/net/unix")).ok()?;
    String::from_utf8_lossy(&table).lines().find_map(|line| {
        let inode = line.strip_suffix(name)?.strip_suffix(' ')?.split_whitespace().nth(6)?;
        failure.sight.holders.of_socket(inode.parse().ok()?)
    })
}

pub fn taken_path(failure: &Failure<'_>, node: &Node) -> Why {
    let path = node.path.display();
    match unix_holder(failure, &path.to_string()) {
        Some(holder) => held(&node.path, holder, format_args!("has bound {path}")),
        None => Why::new(
            Cause::Holder,
            &node.path,
            format!("{path} exists, and must be removed before it is bound again"),
        ),
    }
}
