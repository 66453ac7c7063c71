//! Netlink's headers, and the route protocol's messages with the attributes of Linux 6.1.

use linux_raw_sys::netlink::rt_class_t::*;
use linux_raw_sys::netlink::rt_scope_t::*;
use linux_raw_sys::netlink::rtattr_type_t::*;
use linux_raw_sys::netlink::*;

use super::Command;
use super::layouts::INTERFACE;
use super::names::net;
use super::short::*;
use crate::model::Names;

/// Defines the flags that every message has, followed by the given ones.
macro_rules! message_flags {
    ($($table:ident: [$($name:ident),*];)*) => {
        names! {$($table: [
            NLM_F_REQUEST, NLM_F_MULTI, NLM_F_ACK, NLM_F_ECHO, NLM_F_DUMP_INTR, NLM_F_DUMP_FILTERED,
            $($name),*
        ];)*}
    };
}

message_flags! {
    PLAIN_FLAGS: [];
    GET_FLAGS: [NLM_F_DUMP, NLM_F_ROOT, NLM_F_MATCH, NLM_F_ATOMIC];
    NEW_FLAGS: [NLM_F_REPLACE, NLM_F_EXCL, NLM_F_CREATE, NLM_F_APPEND];
    DELETE_FLAGS: [NLM_F_NONREC, NLM_F_BULK];
    ACK_FLAGS: [NLM_F_CAPPED, NLM_F_ACK_TLVS];
}

names! {
    CONTROL_TYPES: [NLMSG_NOOP, NLMSG_ERROR, NLMSG_DONE, NLMSG_OVERRUN];
    ROUTE_TYPES: [
        RTM_NEWLINK, RTM_DELLINK, RTM_GETLINK, RTM_SETLINK, RTM_NEWADDR, RTM_DELADDR, RTM_GETADDR,
        RTM_NEWROUTE, RTM_DELROUTE, RTM_GETROUTE, RTM_NEWNEIGH, RTM_DELNEIGH, RTM_GETNEIGH,
        RTM_NEWRULE, RTM_DELRULE, RTM_GETRULE, RTM_NEWQDISC, RTM_DELQDISC, RTM_GETQDISC,
        RTM_NEWTCLASS, RTM_DELTCLASS, RTM_GETTCLASS, RTM_NEWTFILTER, RTM_DELTFILTER, RTM_GETTFILTER,
        RTM_NEWNETCONF, RTM_GETNETCONF, RTM_NEWNSID, RTM_DELNSID, RTM_GETNSID, RTM_NEWSTATS,
        RTM_GETSTATS, RTM_NEWNEXTHOP, RTM_DELNEXTHOP, RTM_GETNEXTHOP,
    ];
    DIAG_TYPES: [SOCK_DIAG_BY_FAMILY = 20, SOCK_DESTROY = 21];
    ADDRESS_FLAGS: [
        IFA_F_SECONDARY, IFA_F_NODAD, IFA_F_OPTIMISTIC, IFA_F_DADFAILED, IFA_F_HOMEADDRESS,
        IFA_F_DEPRECATED, IFA_F_TENTATIVE, IFA_F_PERMANENT, IFA_F_MANAGETEMPADDR,
        IFA_F_NOPREFIXROUTE, IFA_F_MCAUTOJOIN, IFA_F_STABLE_PRIVACY,
    ];
    SCOPES: [RT_SCOPE_UNIVERSE, RT_SCOPE_SITE, RT_SCOPE_LINK, RT_SCOPE_HOST, RT_SCOPE_NOWHERE];
    TABLES: [RT_TABLE_UNSPEC, RT_TABLE_COMPAT, RT_TABLE_DEFAULT, RT_TABLE_MAIN, RT_TABLE_LOCAL];
    ORIGINS: [
        RTPROT_UNSPEC, RTPROT_REDIRECT, RTPROT_KERNEL, RTPROT_BOOT, RTPROT_STATIC, RTPROT_RA,
        RTPROT_ZEBRA, RTPROT_BIRD, RTPROT_DHCP, RTPROT_BGP, RTPROT_OSPF,
    ];
    ROUTE_KINDS: [
        RTN_UNSPEC, RTN_UNICAST, RTN_LOCAL, RTN_BROADCAST, RTN_ANYCAST, RTN_MULTICAST,
        RTN_BLACKHOLE, RTN_UNREACHABLE, RTN_PROHIBIT, RTN_THROW, RTN_NAT, RTN_XRESOLVE,
    ];
    ROUTE_FLAGS: [
        RTM_F_NOTIFY, RTM_F_CLONED, RTM_F_EQUALIZE, RTM_F_PREFIX, RTM_F_LOOKUP_TABLE,
        RTM_F_FIB_MATCH, RTM_F_OFFLOAD, RTM_F_TRAP,
    ];
    NEIGHBOUR_STATES: [
        NUD_NONE, NUD_INCOMPLETE, NUD_REACHABLE, NUD_STALE, NUD_DELAY, NUD_PROBE, NUD_FAILED,
        NUD_NOARP, NUD_PERMANENT,
    ];
    NEIGHBOUR_FLAGS: [
        NTF_USE, NTF_SELF, NTF_MASTER, NTF_PROXY, NTF_EXT_LEARNED, NTF_OFFLOADED, NTF_STICKY,
        NTF_ROUTER,
    ];
    RULE_ACTIONS: [
        FR_ACT_UNSPEC, FR_ACT_TO_TBL, FR_ACT_GOTO, FR_ACT_NOP, FR_ACT_BLACKHOLE, FR_ACT_UNREACHABLE,
        FR_ACT_PROHIBIT,
    ];
    RULE_FLAGS: [FIB_RULE_PERMANENT, FIB_RULE_INVERT, FIB_RULE_UNRESOLVED];
    LINK_FILTERS: [
        RTEXT_FILTER_VF, RTEXT_FILTER_BRVLAN, RTEXT_FILTER_BRVLAN_COMPRESSED,
        RTEXT_FILTER_SKIP_STATS,
    ];
    ATTRIBUTE_FLAGS: [NLA_F_NESTED, NLA_F_NET_BYTEORDER];
}

const FAMILY: Type = enum_of(Width::Byte, &net::FAMILY);
const LINK_FLAGS: Type = flags(&net::INTERFACE_FLAGS);
const SCOPE: Type = Type::Int(Width::Byte, Style::NamedOrHex(&SCOPES));
const SHORT_TABLE: Type = Type::Int(Width::Byte, Style::NamedOrHex(&TABLES));
const TABLE: Type = Type::Int(Width::Int, Style::NamedOrHex(&TABLES));
const ORIGIN: Type = enum_of(Width::Byte, &ORIGINS);
const ROUTE_KIND: Type = enum_of(Width::Byte, &ROUTE_KINDS);
const STRING: Type = Chars(0);
const IP: Type = Custom(Shape::Net(super::socket::NetShape::IpAddress), 0, 0);
const HARDWARE: Type = Custom(Shape::Net(super::socket::NetShape::HardwareAddress), 0, 0);

macro_rules! link_statistics {
    ($count:expr $(, $more:ident)?) => {
        Type::Struct(fields! {
            rx_packets: $count, tx_packets: $count, rx_bytes: $count, tx_bytes: $count,
            rx_errors: $count, tx_errors: $count, rx_dropped: $count, tx_dropped: $count,
            multicast: $count, collisions: $count, rx_length_errors: $count, rx_over_errors: $count,
            rx_crc_errors: $count, rx_frame_errors: $count, rx_fifo_errors: $count,
            rx_missed_errors: $count, tx_aborted_errors: $count, tx_carrier_errors: $count,
            tx_fifo_errors: $count, tx_heartbeat_errors: $count, tx_window_errors: $count,
            rx_compressed: $count, tx_compressed: $count, rx_nohandler: $count $(, $more: $count)?
        })
    };
}

structs! {
    LINK {
        ifi_family: FAMILY, ifi_type: enum_of(Width::Short, &net::HARDWARE), ifi_index: INTERFACE,
        ifi_flags: LINK_FLAGS, ifi_change: HEX,
    }
    LINK_MAP { mem_start: HEX64, mem_end: HEX64, base_addr: HEX64, irq: U16, dma: U8, port: U8 }
    INTERFACE_ADDRESS {
        ifa_family: FAMILY, ifa_prefixlen: U8, ifa_flags: flags_of(Width::Byte, &ADDRESS_FLAGS),
        ifa_scope: SCOPE, ifa_index: INTERFACE,
    }
    ADDRESS_LIFE { ifa_prefered: UINT, ifa_valid: UINT, cstamp: UINT, tstamp: UINT }
    ROUTE {
        rtm_family: FAMILY, rtm_dst_len: U8, rtm_src_len: U8, rtm_tos: U8, rtm_table: SHORT_TABLE,
        rtm_protocol: ORIGIN, rtm_scope: SCOPE, rtm_type: ROUTE_KIND, rtm_flags: flags(&ROUTE_FLAGS),
    }
    ROUTE_USE {
        rta_clntref: UINT, rta_lastuse: UINT, rta_expires: INT, rta_error: UINT, rta_used: UINT,
        rta_id: HEX, rta_ts: UINT, rta_tsage: UINT,
    }
    NEIGHBOUR {
        ndm_family: FAMILY, ndm_ifindex: INTERFACE,
        ndm_state: flags_of(Width::Short, &NEIGHBOUR_STATES),
        ndm_flags: flags_of(Width::Byte, &NEIGHBOUR_FLAGS), ndm_type: ROUTE_KIND,
    }
    NEIGHBOUR_USE { ndm_confirmed: UINT, ndm_used: UINT, ndm_updated: UINT, ndm_refcnt: UINT }
    RULE {
        family: FAMILY, dst_len: U8, src_len: U8, tos: U8, table: SHORT_TABLE, hidden: Chars(2),
        action: enum_of(Width::Byte, &RULE_ACTIONS), flags: flags(&RULE_FLAGS),
    }
}

/// Attribute types, each with the type of its payload; one without is shown as bytes.
pub type Attributes = &'static [Command];

static LINK_ATTRIBUTES: Attributes = commands! {
    IFLA_ADDRESS | IFLA_BROADCAST | IFLA_PERM_ADDRESS (payload: HARDWARE);
    IFLA_IFNAME | IFLA_QDISC | IFLA_IFALIAS | IFLA_PHYS_PORT_NAME | IFLA_ALT_IFNAME
        | IFLA_PARENT_DEV_NAME | IFLA_PARENT_DEV_BUS_NAME (payload: STRING);
    IFLA_MTU | IFLA_LINK | IFLA_MASTER | IFLA_TXQLEN | IFLA_WEIGHT | IFLA_NET_NS_PID | IFLA_NUM_VF
        | IFLA_GROUP | IFLA_PROMISCUITY | IFLA_NUM_TX_QUEUES | IFLA_NUM_RX_QUEUES
        | IFLA_CARRIER_CHANGES | IFLA_GSO_MAX_SEGS | IFLA_GSO_MAX_SIZE | IFLA_CARRIER_UP_COUNT
        | IFLA_CARRIER_DOWN_COUNT | IFLA_MIN_MTU | IFLA_MAX_MTU | IFLA_GRO_MAX_SIZE
        | IFLA_TSO_MAX_SIZE | IFLA_TSO_MAX_SEGS | IFLA_ALLMULTI (payload: UINT);
    IFLA_OPERSTATE | IFLA_LINKMODE | IFLA_CARRIER | IFLA_PROTO_DOWN (payload: U8);
    IFLA_NET_NS_FD | IFLA_LINK_NETNSID | IFLA_IF_NETNSID | IFLA_NEW_NETNSID (payload: INT);
    IFLA_EXT_MASK (payload: flags(&LINK_FILTERS));
    IFLA_STATS (payload: link_statistics!(UINT));
    IFLA_STATS64 (payload: link_statistics!(U64, rx_otherhost_dropped));
    IFLA_MAP (payload: LINK_MAP);
    IFLA_LINKINFO (payload: Custom(Shape::Net(super::socket::NetShape::LinkInfo), 0, 0));
    IFLA_PROTINFO | IFLA_AF_SPEC | IFLA_VFINFO_LIST | IFLA_XDP | IFLA_PROP_LIST | IFLA_PHYS_PORT_ID
        | IFLA_PHYS_SWITCH_ID | IFLA_EVENT | IFLA_WIRELESS ();
};

pub static LINK_INFO_ATTRIBUTES: Attributes = commands! {
    IFLA_INFO_KIND | IFLA_INFO_SLAVE_KIND (payload: STRING);
    IFLA_INFO_DATA | IFLA_INFO_XSTATS | IFLA_INFO_SLAVE_DATA ();
};

static ADDRESS_ATTRIBUTES: Attributes = commands! {
    IFA_ADDRESS | IFA_LOCAL | IFA_BROADCAST | IFA_ANYCAST | IFA_MULTICAST (payload: IP);
    IFA_LABEL (payload: STRING);
    IFA_CACHEINFO (payload: ADDRESS_LIFE);
    IFA_FLAGS (payload: flags(&ADDRESS_FLAGS));
    IFA_RT_PRIORITY | IFA_TARGET_NETNSID (payload: UINT);
    IFA_PROTO ();
};

static ROUTE_ATTRIBUTES: Attributes = commands! {
    RTA_DST | RTA_SRC | RTA_GATEWAY | RTA_PREFSRC (payload: IP);
    RTA_IIF | RTA_OIF (payload: INTERFACE);
    RTA_PRIORITY | RTA_FLOW | RTA_MARK | RTA_UID | RTA_EXPIRES | RTA_NH_ID (payload: UINT);
    RTA_TABLE (payload: TABLE);
    RTA_CACHEINFO (payload: ROUTE_USE);
    RTA_PREF | RTA_IP_PROTO (payload: U8);
    RTA_METRICS | RTA_MULTIPATH | RTA_VIA | RTA_ENCAP_TYPE | RTA_ENCAP | RTA_SPORT | RTA_DPORT ();
};

static NEIGHBOUR_ATTRIBUTES: Attributes = commands! {
    NDA_DST (payload: IP);
    NDA_LLADDR (payload: HARDWARE);
    NDA_CACHEINFO (payload: NEIGHBOUR_USE);
    NDA_PROBES | NDA_VNI (payload: UINT);
    NDA_VLAN (payload: U16);
    NDA_IFINDEX | NDA_MASTER (payload: INTERFACE);
};

static RULE_ATTRIBUTES: Attributes = commands! {
    FRA_DST | FRA_SRC (payload: IP);
    FRA_IIFNAME | FRA_OIFNAME (payload: STRING);
    FRA_GOTO | FRA_PRIORITY | FRA_FWMARK | FRA_FWMASK | FRA_FLOW | FRA_SUPPRESS_IFGROUP
        | FRA_SUPPRESS_PREFIXLEN (payload: UINT);
    FRA_TABLE (payload: TABLE);
    FRA_PROTOCOL (payload: ORIGIN);
};

pub static ERROR_ATTRIBUTES: Attributes = commands! {
    NLMSGERR_ATTR_MSG = 1 (payload: STRING);
    NLMSGERR_ATTR_OFFS = 2 (payload: UINT);
};

/// The fixed header and the attributes of a route message.
pub fn route_message(kind: u32) -> Option<(&'static Type, Attributes)> {
    // The types come in fours: new, delete, get and set.
    Some(match kind.checked_sub(RTM_BASE as u32)? / 4 {
        0 => (&LINK, LINK_ATTRIBUTES),
        1 => (&INTERFACE_ADDRESS, ADDRESS_ATTRIBUTES),
        2 => (&ROUTE, ROUTE_ATTRIBUTES),
        3 => (&NEIGHBOUR, NEIGHBOUR_ATTRIBUTES),
        4 => (&RULE, RULE_ATTRIBUTES),
        _ => return None,
    })
}

pub fn type_names(protocol: u32, kind: u32) -> &'static Names {
    match protocol {
        _ if kind < NLMSG_MIN_TYPE => &CONTROL_TYPES,
        NETLINK_ROUTE => &ROUTE_TYPES,
        NETLINK_SOCK_DIAG => &DIAG_TYPES,
        _ => &CONTROL_TYPES,
    }
}

/// What the upper flags mean depends on the message's type.
pub fn flag_names(protocol: u32, kind: u32) -> &'static Names {
    match (protocol, kind % 4) {
        _ if kind == NLMSG_ERROR => &ACK_FLAGS,
        _ if kind < NLMSG_MIN_TYPE => &PLAIN_FLAGS,
        (NETLINK_ROUTE, 0) => &NEW_FLAGS,
        (NETLINK_ROUTE, 1) => &DELETE_FLAGS,
        (NETLINK_ROUTE, 2) | (NETLINK_SOCK_DIAG, _) => &GET_FLAGS,
        _ => &PLAIN_FLAGS,
    }
}
