//! Links, their virtual functions and their statistics.

use super::Payload::{ByFamily, ByKind, Bytes, HardwareAddress, Kind};
use super::bridge::{BRIDGE, BRIDGE_FAMILY, BRIDGE_PORT, BRIDGE_STATISTICS};
use super::*;

macro_rules! link_counters {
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

const COUNTERS: Payload = Growing(link_counters!(UINT), &[92, 96]);
const COUNTERS64: Payload = Growing(link_counters!(U64, rx_otherhost_dropped), &[184, 192, 200]);

shifts! {
    STATISTICS_FILTER "1<<IFLA_STATS_" in STATISTICS - 0, "1<<" "": [
        IFLA_STATS_UNSPEC, IFLA_STATS_LINK_64, IFLA_STATS_LINK_XSTATS, IFLA_STATS_LINK_XSTATS_SLAVE,
        IFLA_STATS_LINK_OFFLOAD_XSTATS, IFLA_STATS_AF_SPEC,
    ];
}

structs! {
    HEADER {
        ifi_family: FAMILY, ifi_type: enum_of(Short, &net::HARDWARE), ifi_index: INTERFACE,
        ifi_flags: flags(&net::INTERFACE_FLAGS), ifi_change: HEX,
    }
    STATISTICS_HEADER {
        family: FAMILY, pad1: IfSet(&HEX8), pad2: IfSet(&HEX16), ifindex: INTERFACE,
        filter_mask: flags(&STATISTICS_FILTER),
    }
    RESOURCES { mem_start: HEX64, mem_end: HEX64, base_addr: HEX64, irq: U16, dma: U8, port: U8 }
    CAN_COUNTERS {
        bus_error: UINT, error_warning: UINT, error_passive: UINT, bus_off: UINT,
        arbitration_lost: UINT, restarts: UINT,
    }
    MPLS_COUNTERS {
        rx_packets: U64, tx_packets: U64, rx_bytes: U64, tx_bytes: U64, rx_errors: U64,
        tx_errors: U64, rx_dropped: U64, tx_dropped: U64, rx_noroute: U64,
    }
    INET6_TIMES { max_reasm_len: UINT, tstamp: UINT, reachable_time: UINT, retrans_time: UINT }
    STATION {
        vsi_mgr_id: U8, vsi_type_id: shape(NetShape::Binary, 3), vsi_type_version: U8,
        pad: IfSet(&shape(NetShape::Binary, 3)),
    }
}

attributes! {
    LINK {
        ADDRESS | BROADCAST | PERM_ADDRESS => HardwareAddress,
        IFNAME | QDISC | IFALIAS | PHYS_PORT_NAME | ALT_IFNAME | PARENT_DEV_NAME
            | PARENT_DEV_BUS_NAME => STRING,
        MTU | LINK | MASTER | TXQLEN | WEIGHT | NET_NS_PID | NUM_VF | GROUP | PROMISCUITY
            | NUM_TX_QUEUES | NUM_RX_QUEUES | CARRIER_CHANGES | GSO_MAX_SEGS | GSO_MAX_SIZE
            | CARRIER_UP_COUNT | CARRIER_DOWN_COUNT | MIN_MTU | MAX_MTU | GRO_MAX_SIZE | TSO_MAX_SIZE
            | TSO_MAX_SEGS | ALLMULTI | DEVLINK_PORT | GSO_IPV4_MAX_SIZE | GRO_IPV4_MAX_SIZE => WORD,
        OPERSTATE | LINKMODE | CARRIER | PROTO_DOWN | NETNS_IMMUTABLE => BYTE,
        HEADROOM | TAILROOM => HALF,
        MAX_PACING_OFFLOAD_HORIZON => DOUBLE,
        LINK_NETNSID | IF_NETNSID | NEW_NETNSID => SIGNED,
        NET_NS_FD => Fixed(FD),
        NEW_IFINDEX => DEVICE,
        EXT_MASK => Small(flags(&names::LINK_FILTERS)),
        EVENT => Fixed(one_of(&names::LINK_EVENTS)),
        STATS => COUNTERS,
        STATS64 => COUNTERS64,
        MAP => Growing(RESOURCES, &[28]),
        LINKINFO => Nested(&LINK_INFO),
        PROTINFO => ByFamily(&[(libc::AF_BRIDGE, Nested(&BRIDGE_PORT)), (libc::AF_INET6, Nested(&INET6))], &Bytes),
        AF_SPEC => ByFamily(&[(libc::AF_BRIDGE, Nested(&BRIDGE_FAMILY))], &Nested(&FAMILIES)),
        VFINFO_LIST => Nested(&VF_LIST),
        VF_PORTS => Nested(&VF_PORTS),
        PORT_SELF => Nested(&PORT_PROFILE),
        XDP => Nested(&XDP),
        PROP_LIST => Nested(&PROPERTIES),
        PROTO_DOWN_REASON => Nested(&DOWN_REASON),
    }
    LINK_INFO {
        KIND => Kind(KindOf::Link),
        SLAVE_KIND => Kind(KindOf::Master),
        DATA => ByKind(KindOf::Link, &[("bridge", Nested(&BRIDGE)), ("tun", Nested(&TUN))], &Bytes),
        XSTATS => ByKind(KindOf::Link, &[("can", Fixed(CAN_COUNTERS))], &Bytes),
        SLAVE_DATA => ByKind(KindOf::Master, &[("bridge", Nested(&BRIDGE_PORT))], &Bytes),
    }
    PROPERTIES in names::LINK { ALT_IFNAME => STRING }
    DOWN_REASON { MASK | VALUE => Fixed(HEX) }
    TUN {
        OWNER | GROUP => Fixed(ID),
        TYPE => Small(enum_of(Byte, &names::TUN_TYPES)),
        PI | VNET_HDR | PERSIST | MULTI_QUEUE => BYTE,
        NUM_QUEUES | NUM_DISABLED_QUEUES => WORD,
    }
    XDP {
        FD | EXPECTED_FD => Fixed(FD),
        ATTACHED => Small(enum_of(Byte, &names::XDP_MODES)),
        FLAGS => Fixed(flags(&names::XDP_FLAGS)),
        PROG_ID | DRV_PROG_ID | SKB_PROG_ID | HW_PROG_ID => WORD,
    }
    FAMILIES in net::FAMILY { INET => Nested(&INET), INET6 => Nested(&INET6), MCTP => Nested(&MCTP) }
    INET { CONF => Indexed(INT, &names::INET_SETTINGS, 1) }
    INET6 {
        FLAGS => Small(flags(&names::INET6_FLAGS)),
        CONF => Indexed(INT, &names::INET6_SETTINGS, 0),
        STATS => Payload::UpTo(37 * 8, &Indexed(U64, &names::OLD_IP_COUNTERS, 0), &Indexed(U64, &names::IP_COUNTERS, 0)),
        ICMP6STATS => Indexed(U64, &names::ICMP6_COUNTERS, 0),
        CACHEINFO => Fixed(INET6_TIMES),
        TOKEN => Fixed(IPV6),
        ADDR_GEN_MODE => Small(enum_of(Byte, &names::ADDRESS_MODES)),
        RA_MTU => WORD,
    }
    MCTP { NET => WORD, PHYS_BINDING => Fixed(HEX8) }

    VF_LIST { IFLA_VF_INFO => Nested(&VF) }
    VF {
        MAC => Fixed(Struct(fields! { vf: UINT, mac: mac(32) })),
        VLAN => Fixed(Struct(fields! { vf: UINT, vlan: UINT, qos: UINT })),
        TX_RATE => Fixed(Struct(fields! { vf: UINT, rate: UINT })),
        SPOOFCHK | RSS_QUERY_EN | TRUST => Fixed(Struct(fields! { vf: UINT, setting: UINT })),
        LINK_STATE => Fixed(Struct(fields! { vf: UINT, link_state: one_of(&names::VF_LINK_STATES) })),
        RATE => Fixed(Struct(fields! { vf: UINT, min_tx_rate: UINT, max_tx_rate: UINT })),
        IB_NODE_GUID | IB_PORT_GUID => Payload::BySize(&[
            (12, Struct(fields! { vf: UINT, guid: shape(NetShape::UnalignedHex, 8) })),
            (16, Struct(fields! { vf: UINT, hidden: UINT, guid: HEX64 })),
        ]),
        BROADCAST => Fixed(Struct(fields! { broadcast: mac(32) })),
        STATS => Nested(&VF_STATISTICS),
        VLAN_LIST => Nested(&VF_VLANS),
    }
    VF_STATISTICS {
        RX_PACKETS | TX_PACKETS | RX_BYTES | TX_BYTES | BROADCAST | MULTICAST | RX_DROPPED
            | TX_DROPPED => DOUBLE,
    }
    VF_VLANS {
        IFLA_VF_VLAN_INFO => Fixed(Struct(fields! { vf: UINT, vlan: UINT, qos: UINT, vlan_proto: ETHERNET_PROTOCOL })),
    }
    VF_PORTS { IFLA_VF_PORT => Nested(&PORT_PROFILE) }
    PORT_PROFILE in names::PORT {
        VF => WORD, PROFILE => STRING, VSI_TYPE => Fixed(STATION), REQUEST => BYTE, RESPONSE => HALF,
    }

    STATISTICS {
        LINK_64 => COUNTERS64,
        LINK_XSTATS | LINK_XSTATS_SLAVE => Nested(&EXTENDED_STATISTICS),
        LINK_OFFLOAD_XSTATS => Nested(&OFFLOAD_STATISTICS),
        AF_SPEC => Nested(&FAMILY_STATISTICS),
    }
    EXTENDED_STATISTICS { BRIDGE => Nested(&BRIDGE_STATISTICS), BOND => Nested(&BOND_STATISTICS) }
    OFFLOAD_STATISTICS { CPU_HIT => COUNTERS64 }
    FAMILY_STATISTICS in net::FAMILY { MPLS => Nested(&MPLS_STATISTICS) }
    MPLS_STATISTICS { LINK => Trailing(MPLS_COUNTERS) }
    BOND_STATISTICS { BOND_XSTATS_3AD => Nested(&LACP_STATISTICS) }
    LACP_STATISTICS {
        LACPDU_RX | LACPDU_TX | LACPDU_UNKNOWN_RX | LACPDU_ILLEGAL_RX | MARKER_RX | MARKER_TX
            | MARKER_RESP_RX | MARKER_RESP_TX | MARKER_UNKNOWN_RX => DOUBLE,
    }
}
