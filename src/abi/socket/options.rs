//! What socket options and control messages hold.

use linux_raw_sys::if_packet::{
    PACKET_ADD_MEMBERSHIP, PACKET_DROP_MEMBERSHIP, PACKET_RX_RING, PACKET_STATISTICS,
    PACKET_TX_RING,
};
use linux_raw_sys::net::*;
use linux_raw_sys::netlink::NETLINK_LIST_MEMBERSHIPS;

use super::{NetNotation, NetShape, names, notation, shape};
use crate::abi::layouts::{INTERFACE, IPV4, IPV6, TIMESPEC, TIMEVAL};
use crate::abi::short::*;
use crate::model::Names;

const ICMP_FILTER: u32 = 1;
/// Its options go by the family's number.
const VSOCK_LEVEL: u32 = 40;
const TCP_AO_ADD_KEY: u32 = 38;
const TIPC_IMPORTANCE: u32 = 127;
const TIPC_GROUP_JOIN: u32 = 135;
pub const SCM_PIDFD: u32 = 4;
/// No option that is decoded field by field is longer.
pub const LONGEST_OPTION: usize = 288;
/// The size of a socket filter's instruction.
pub const INSTRUCTION: usize = 8;
/// The kernel takes no longer filter.
pub const MOST_INSTRUCTIONS: usize = 4096;

structs! {
    LINGER { l_onoff: INT, l_linger: INT }
    UCRED { pid: INT, uid: ID, gid: ID }
    IP_MREQ { imr_multiaddr: IPV4, imr_interface: IPV4 }
    IPV6_MREQ { ipv6mr_multiaddr: IPV6, ipv6mr_interface: INTERFACE }
    GROUP_REQUEST { gr_interface: INTERFACE, hidden: Array(&LONG, 0), gr_group: shape(NetShape::SocketAddress, 128) }
    RING_REQUEST { tp_block_size: UINT, tp_block_nr: UINT, tp_frame_size: UINT, tp_frame_nr: UINT }
    PACKET_COUNTS { tp_packets: UINT, tp_drops: UINT, tp_freeze_q_cnt: UINT }
    TIPC_GROUP { r#type: UINT, instance: UINT, scope: one_of(&names::TIPC_SCOPE), flags: flags(&names::TIPC_GROUP_FLAGS) }
    PACKET_INFO { ipi_ifindex: INTERFACE, ipi_spec_dst: IPV4, ipi_addr: IPV4 }
    EXTENDED_ERROR {
        ee_errno: UINT, ee_origin: U8, ee_type: U8, ee_code: U8, ee_info: UINT, ee_data: UINT,
    }
    NEW_TIMEVAL { tv_sec: I64, tv_usec: U64 }
    NEW_TIMESPEC { tv_sec: I64, tv_nsec: U64 }
}

/// The names of a level's options, after those that only this direction has.
pub fn option_names(level: u32, is_get: bool) -> &'static [&'static Names] {
    macro_rules! tables {
        ($($table:ident),*) => { const { &[$(&names::$table),*] } };
    }
    match (level, is_get) {
        (SOL_SOCKET, true) => tables!(SOCKET_GET_OPTION, SOCKET_OPTION),
        (SOL_SOCKET, false) => tables!(SOCKET_SET_OPTION, SOCKET_OPTION),
        (SOL_IP, true) => tables!(IP_GET_OPTION, IP_OPTION),
        (SOL_IP, false) => tables!(IP_SET_OPTION, IP_OPTION),
        (SOL_IPV6, true) => tables!(IPV6_GET_OPTION, IPV6_OPTION),
        (SOL_IPV6, false) => tables!(IPV6_SET_OPTION, IPV6_OPTION),
        (SOL_TCP, _) => tables!(TCP_OPTION),
        (SOL_UDP, _) => tables!(UDP_OPTION),
        (SOL_SCTP, _) => tables!(SCTP_OPTION),
        (SOL_RAW, _) => tables!(RAW_OPTION),
        (SOL_IPX, _) => tables!(IPX_OPTION),
        (SOL_AX25, _) => tables!(AX25_OPTION),
        (SOL_PACKET, _) => tables!(PACKET_OPTION),
        (SOL_IRDA, _) => tables!(IRDA_OPTION),
        (SOL_LLC, _) => tables!(LLC_OPTION),
        (SOL_DCCP, _) => tables!(DCCP_OPTION),
        (SOL_NETLINK, _) => tables!(NETLINK_OPTION),
        (SOL_TIPC, _) => tables!(TIPC_OPTION),
        (SOL_RXRPC, _) => tables!(RXRPC_OPTION),
        (SOL_PPPOL2TP, _) => tables!(L2TP_OPTION),
        (SOL_BLUETOOTH, _) => tables!(BLUETOOTH_OPTION),
        (SOL_PNPIPE, _) => tables!(PHONET_OPTION),
        (SOL_RDS, _) => tables!(RDS_OPTION),
        (SOL_IUCV, _) => tables!(IUCV_OPTION),
        (SOL_CAIF, _) => tables!(CAIF_OPTION),
        (SOL_ALG, _) => tables!(ALG_OPTION),
        (SOL_NFC, _) => tables!(NFC_OPTION),
        (SOL_KCM, _) => tables!(KCM_OPTION),
        (SOL_TLS, _) => tables!(TLS_OPTION),
        (SOL_XDP, _) => tables!(XDP_OPTION),
        (VSOCK_LEVEL, _) => tables!(VSOCK_OPTION),
        _ => &[],
    }
}

/// An option's value, and what becomes of one with another length than its type's.
#[derive(Clone, Copy)]
pub enum OptionValue {
    /// An `int` if it has that length, and otherwise a string.
    Plain,
    /// The kernel refuses a shorter one.
    AtLeast(Type),
    Exactly(Type),
    /// A number, or bytes at any other length.
    Number(Type),
    /// The kernel fills in as much as there is room for.
    Partial(Type),
    /// The kernel pads a shorter one with zeros.
    Padded(Type),
    List(Type),
    IcmpFilter,
    /// A `sock_fprog`.
    Program,
    /// Its length counts instructions.
    Instructions,
}

const PORT_RANGE: Type = notation(Width::Int, NetNotation::PortRange);
const REHASH: Type = notation(Width::Int, NetNotation::SignedName(&names::REHASH));
const PROTOCOL: Type = Array(&one_of(&names::CONTROL_PROTOCOL), 1);
const IMPORTANCE: Type = one_of(&names::TIPC_IMPORTANCE);

fn holds_int(option: u32) -> bool {
    matches!(
        option,
        SO_DEBUG | SO_REUSEADDR | SO_DONTROUTE..=SO_PRIORITY | SO_BSDCOMPAT..=SO_PASSCRED
            | SO_RCVLOWAT | SO_SNDLOWAT | SO_DETACH_FILTER | SO_TIMESTAMP_OLD | SO_ACCEPTCONN
            | SO_SNDBUFFORCE..=SO_TIMESTAMPING_OLD | SO_RXQ_OVFL..=SO_BUSY_POLL | SO_INCOMING_CPU
            | SO_CNX_ADVICE | SO_INCOMING_NAPI_ID | SO_ZEROCOPY | SO_TIMESTAMP_NEW..=SO_TIMESTAMPING_NEW
            | SO_DETACH_REUSEPORT_BPF..=SO_BUSY_POLL_BUDGET | SO_RESERVE_MEM | SO_RCVMARK
            | SO_PASSPIDFD | SO_RCVPRIORITY..=SO_INQ
    )
}

const SO_RCVPRIORITY: u32 = 82;
const SO_INQ: u32 = 84;

pub fn set_value(level: u32, option: u32) -> OptionValue {
    use OptionValue::*;
    match (level, option) {
        (SOL_SOCKET, SO_LINGER) => AtLeast(LINGER),
        (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF) => Program,
        (SOL_SOCKET, SO_TXREHASH) => AtLeast(REHASH),
        (SOL_SOCKET, _) if holds_int(option) => AtLeast(INT),
        (SOL_IP, IP_ADD_MEMBERSHIP | IP_DROP_MEMBERSHIP) => AtLeast(IP_MREQ),
        (SOL_IP | SOL_IPV6, MCAST_JOIN_GROUP | MCAST_LEAVE_GROUP) => AtLeast(GROUP_REQUEST),
        (SOL_IP, IP_LOCAL_PORT_RANGE) => Number(PORT_RANGE),
        (
            SOL_IPV6,
            IPV6_ADD_MEMBERSHIP | IPV6_DROP_MEMBERSHIP | IPV6_JOIN_ANYCAST | IPV6_LEAVE_ANYCAST,
        ) => AtLeast(IPV6_MREQ),
        (SOL_TCP, TCP_AO_ADD_KEY) => Padded(shape(NetShape::AuthenticationKey, LONGEST_OPTION)),
        (SOL_RAW, ICMP_FILTER) => IcmpFilter,
        (SOL_PACKET, PACKET_ADD_MEMBERSHIP | PACKET_DROP_MEMBERSHIP) => {
            Exactly(shape(NetShape::PacketMembership, 16))
        }
        (SOL_PACKET, PACKET_RX_RING | PACKET_TX_RING) => Exactly(RING_REQUEST),
        (SOL_TIPC, TIPC_IMPORTANCE) => AtLeast(IMPORTANCE),
        (SOL_TIPC, TIPC_GROUP_JOIN) => AtLeast(TIPC_GROUP),
        (SOL_NETLINK | SOL_TIPC, _) => AtLeast(INT),
        _ => Plain,
    }
}

pub fn get_value(level: u32, option: u32) -> OptionValue {
    use OptionValue::*;
    match (level, option) {
        (SOL_SOCKET, SO_LINGER) => Partial(LINGER),
        (SOL_SOCKET, SO_PEERCRED) => Partial(UCRED),
        (SOL_SOCKET, SO_ERROR) => Partial(notation(Width::Int, NetNotation::Error)),
        (SOL_SOCKET, SO_GET_FILTER) => Instructions,
        (SOL_SOCKET, SO_TXREHASH) => Partial(REHASH),
        (SOL_SOCKET, SO_PEERPIDFD) => Partial(FD),
        (SOL_SOCKET, _) if holds_int(option) => Partial(INT),
        (SOL_IP, IP_LOCAL_PORT_RANGE) => Number(PORT_RANGE),
        (SOL_IP, IP_PROTOCOL) => Number(one_of(&names::IP_PROTOCOL)),
        (SOL_RAW, ICMP_FILTER) => IcmpFilter,
        (SOL_PACKET, PACKET_STATISTICS) => Partial(PACKET_COUNTS),
        (SOL_NETLINK, NETLINK_LIST_MEMBERSHIPS) => List(UINT),
        (SOL_TIPC, TIPC_IMPORTANCE) => AtLeast(IMPORTANCE),
        (SOL_TIPC, TIPC_GROUP_JOIN) => AtLeast(TIPC_GROUP),
        (SOL_NETLINK | SOL_TIPC, _) => Partial(INT),
        _ => Plain,
    }
}

pub fn control_names(level: u32) -> Option<&'static Names> {
    match level {
        SOL_SOCKET => Some(&names::SOCKET_CONTROL),
        SOL_IP => Some(&names::IP_CONTROL),
        _ => None,
    }
}

/// What a control message holds.
pub enum ControlData {
    Bytes,
    Text,
    One(Type),
    List(Type),
    Time(Type),
    Address,
    /// An error, and the address of who reported it.
    Error,
}

pub fn control_data(level: u32, kind: u32) -> ControlData {
    use ControlData::*;
    match (level, kind) {
        (SOL_SOCKET, SCM_RIGHTS) => List(FD),
        (SOL_SOCKET, SCM_CREDENTIALS) => One(UCRED),
        (SOL_SOCKET | SOL_IP, SCM_SECURITY) => Text,
        (SOL_SOCKET, SCM_PIDFD) => One(FD),
        (SOL_SOCKET, SO_TIMESTAMP_OLD) => Time(TIMEVAL),
        (SOL_SOCKET, SO_TIMESTAMPNS_OLD) => Time(TIMESPEC),
        (SOL_SOCKET, SO_TIMESTAMPING_OLD) => Time(Array(&TIMESPEC, 3)),
        (SOL_SOCKET, SO_TIMESTAMP_NEW) => Time(NEW_TIMEVAL),
        (SOL_SOCKET, SO_TIMESTAMPNS_NEW) => Time(NEW_TIMESPEC),
        (SOL_SOCKET, SO_TIMESTAMPING_NEW) => Time(Array(&NEW_TIMESPEC, 3)),
        (SOL_IP, IP_TOS | IP_RECVOPTS | IP_RETOPTS) => List(super::HEX8),
        (SOL_IP, IP_TTL | IP_CHECKSUM) => List(UINT),
        (SOL_IP, IP_PKTINFO) => One(PACKET_INFO),
        (SOL_IP, IP_RECVERR) => Error,
        (SOL_IP, IP_ORIGDSTADDR) => Address,
        (SOL_IP, IP_PROTOCOL) => One(PROTOCOL),
        _ => Bytes,
    }
}
