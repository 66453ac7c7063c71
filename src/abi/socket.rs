//! What socket options and control messages hold.

use linux_raw_sys::net::*;

use super::layouts::*;
use super::names::net as names;
use super::short::*;
use crate::model::Names;

/// The network's numbers with a decoder of their own.
#[derive(Clone, Copy, Debug)]
pub enum NetNotation {
    EthernetProtocol,
    OptionName,
    Protocol,
}

/// The network's structures with a decoder of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetShape {
    HardwareAddress,
    IcmpFilter,
    IpAddress,
    LinkInfo,
}

structs! {
    LINGER { l_onoff: INT, l_linger: INT }
    UCRED { pid: INT, uid: ID, gid: ID }
    IP_MREQ { imr_multiaddr: IPV4, imr_interface: IPV4 }
    IPV6_MREQ { ipv6mr_multiaddr: IPV6, ipv6mr_interface: INTERFACE }
    IN_PKTINFO { ipi_ifindex: INTERFACE, ipi_spec_dst: IPV4, ipi_addr: IPV4 }
    SOCKADDR_PACKET {
        hidden: U16, sll_protocol: special(Width::Short, Notation::Net(NetNotation::EthernetProtocol)), sll_ifindex: INTERFACE,
        sll_hatype: enum_of(Width::Short, &names::HARDWARE),
        sll_pkttype: enum_of(Width::Byte, &names::PACKET_TYPE), sll_halen: U8,
    }
}

pub fn option_names(level: u32) -> Option<&'static Names> {
    Some(match level {
        SOL_SOCKET => &names::SOCKET_OPTION,
        SOL_IP => &names::IP_OPTION,
        SOL_IPV6 => &names::IPV6_OPTION,
        SOL_TCP => &names::TCP_OPTION,
        SOL_UDP => &names::UDP_OPTION,
        SOL_RAW => &names::RAW_OPTION,
        SOL_NETLINK => &names::NETLINK_OPTION,
        SOL_PACKET => &names::PACKET_OPTION,
        _ => return None,
    })
}

/// The type of an option's value, where it is no plain `int`.
pub fn option_type(level: u32, option: u32) -> Option<&'static Type> {
    const ICMP_FILTER: u32 = 1;
    Some(match (level, option) {
        (SOL_SOCKET, SO_LINGER) => &LINGER,
        (SOL_SOCKET, SO_PEERCRED) => &UCRED,
        (SOL_SOCKET, SO_ERROR) => const { &special(Width::Int, Notation::Errno) },
        (SOL_SOCKET, SO_ATTACH_FILTER) => &FILTER_PROGRAM,
        (SOL_IP, IP_ADD_MEMBERSHIP | IP_DROP_MEMBERSHIP) => &IP_MREQ,
        (SOL_IPV6, IPV6_ADD_MEMBERSHIP | IPV6_DROP_MEMBERSHIP) => &IPV6_MREQ,
        (SOL_RAW, ICMP_FILTER) => &Custom(Shape::Net(NetShape::IcmpFilter), 4, 4),
        _ => return None,
    })
}

pub fn control_names(level: u32) -> Option<&'static Names> {
    match level {
        SOL_SOCKET => Some(&names::SOCKET_CONTROL),
        SOL_IP => Some(&names::IP_OPTION),
        _ => None,
    }
}

/// The type of a control message's data, and whether it repeats.
pub fn control_type(level: u32, kind: u32) -> Option<(&'static Type, bool)> {
    Some(match (level, kind) {
        (SOL_SOCKET, SCM_RIGHTS) => (&FD, true),
        (SOL_SOCKET, SCM_CREDENTIALS) => (&UCRED, false),
        (SOL_SOCKET, SO_TIMESTAMP_OLD) => (&TIMEVAL, false),
        (SOL_SOCKET, SO_TIMESTAMPNS_OLD) => (&TIMESPEC, false),
        (SOL_SOCKET, SO_TIMESTAMPING_OLD) => (&TIMESPEC, true),
        (SOL_SOCKET, SO_TIMESTAMPNS_NEW) => (&TIMESPEC64, false),
        (SOL_IP, IP_PKTINFO) => (&IN_PKTINFO, false),
        (SOL_IP, IP_TTL | IP_CHECKSUM) => (&UINT, true),
        (SOL_IP, IP_TOS) => (&Type::Int(Width::Byte, Style::Hex), true),
        _ => return None,
    })
}
