//! Bridges, their ports and their multicast databases.

use super::Payload::{HardwareAddress, Headed};
use super::*;

shifts! {
    OPTIONS "1<<BR_BOOLOPT_" in BRIDGE_OPTIONS - 0, "1<<" "": [
        BR_BOOLOPT_NO_LL_LEARN, BR_BOOLOPT_MCAST_VLAN_SNOOPING, BR_BOOLOPT_MST_ENABLE,
        BR_BOOLOPT_MDB_OFFLOAD_FAIL_NOTIFICATION, BR_BOOLOPT_FDB_LOCAL_VLAN_0,
    ];
}

const VLAN_FLAGS: Type = flags_of(Short, &names::BRIDGE_VLAN_FLAGS);
const BOTH_WAYS: Type = shape(NetShape::Counters(&names::DIRECTIONS), 16);

structs! {
    MDB_HEADER { family: FAMILY, ifindex: INTERFACE }
    IDENTITY { prio: Array(&U8, 2), addr: mac(6) }
    GROUP {
        ifindex: INTERFACE, state: enum_of(Byte, &names::MDB_STATES),
        flags: flags_of(Byte, &names::MDB_FLAGS), vid: U16, addr: shape(NetShape::MulticastGroup, 20),
    }
    VLAN_COUNTERS {
        rx_bytes: U64, rx_packets: U64, tx_bytes: U64, tx_packets: U64, vid: U16, flags: VLAN_FLAGS,
        pad2: IfSet(&HEX),
    }
    MULTICAST_COUNTERS {
        igmp_v1queries: BOTH_WAYS, igmp_v2queries: BOTH_WAYS, igmp_v3queries: BOTH_WAYS,
        igmp_leaves: BOTH_WAYS, igmp_v1reports: BOTH_WAYS, igmp_v2reports: BOTH_WAYS,
        igmp_v3reports: BOTH_WAYS, igmp_parse_errors: U64, mld_v1queries: BOTH_WAYS,
        mld_v2queries: BOTH_WAYS, mld_leaves: BOTH_WAYS, mld_v1reports: BOTH_WAYS,
        mld_v2reports: BOTH_WAYS, mld_parse_errors: U64, mcast_bytes: BOTH_WAYS,
        mcast_packets: BOTH_WAYS,
    }
    STP_COUNTERS {
        transition_blk: U64, transition_fwd: U64, rx_bpdu: U64, tx_bpdu: U64, rx_tcn: U64, tx_tcn: U64,
    }
}

attributes! {
    BRIDGE {
        FORWARD_DELAY | HELLO_TIME | MAX_AGE | AGEING_TIME | HELLO_TIMER | TCN_TIMER
            | TOPOLOGY_CHANGE_TIMER | GC_TIMER | MCAST_LAST_MEMBER_INTVL | MCAST_MEMBERSHIP_INTVL
            | MCAST_QUERIER_INTVL | MCAST_QUERY_INTVL | MCAST_QUERY_RESPONSE_INTVL
            | MCAST_STARTUP_QUERY_INTVL => TICKS,
        STP_STATE | ROOT_PATH_COST | MCAST_HASH_ELASTICITY | MCAST_HASH_MAX | MCAST_LAST_MEMBER_CNT
            | MCAST_STARTUP_QUERY_CNT | FDB_N_LEARNED | FDB_MAX_LEARNED => WORD,
        PRIORITY | ROOT_PORT | VLAN_DEFAULT_PVID => HALF,
        VLAN_FILTERING | TOPOLOGY_CHANGE | TOPOLOGY_CHANGE_DETECTED | MCAST_ROUTER | MCAST_SNOOPING
            | MCAST_QUERY_USE_IFADDR | MCAST_QUERIER | NF_CALL_IPTABLES | NF_CALL_IP6TABLES
            | NF_CALL_ARPTABLES | VLAN_STATS_ENABLED | MCAST_STATS_ENABLED | MCAST_IGMP_VERSION
            | MCAST_MLD_VERSION | VLAN_STATS_PER_PORT => BYTE,
        VLAN_PROTOCOL => Small(big_endian(Short, Spelling::Enum(&names::VLAN_PROTOCOLS))),
        GROUP_FWD_MASK => Fixed(HEX16),
        ROOT_ID | BRIDGE_ID => Fixed(IDENTITY),
        GROUP_ADDR => HardwareAddress,
        MULTI_BOOLOPT => Fixed(Struct(fields! { optval: flags(&OPTIONS), optmask: flags(&OPTIONS) })),
        MCAST_QUERIER_STATE => Nested(&BRIDGE_QUERIER),
        STP_MODE => Small(one_of(&names::BRIDGE_STP_MODES)),
    }
    BRIDGE_QUERIER {
        IP_ADDRESS => Fixed(IPV4),
        IPV6_ADDRESS => Fixed(IPV6),
        IP_PORT | IPV6_PORT => DEVICE,
        IP_OTHER_TIMER | IPV6_OTHER_TIMER => TICKS,
    }
    BRIDGE_PORT {
        STATE | MODE | GUARD | PROTECT | FAST_LEAVE | LEARNING | UNICAST_FLOOD | PROXYARP
            | LEARNING_SYNC | PROXYARP_WIFI | TOPOLOGY_CHANGE_ACK | CONFIG_PENDING | MULTICAST_ROUTER
            | MCAST_FLOOD | MCAST_TO_UCAST | VLAN_TUNNEL | BCAST_FLOOD | NEIGH_SUPPRESS | ISOLATED
            | MRP_RING_OPEN | MRP_IN_OPEN | LOCKED | MAB | NEIGH_VLAN_SUPPRESS | NEIGH_FORWARD_GRAT => BYTE,
        PRIORITY | DESIGNATED_PORT | DESIGNATED_COST | ID | NO => HALF,
        COST | MCAST_EHT_HOSTS_LIMIT | MCAST_EHT_HOSTS_CNT | MCAST_N_GROUPS | MCAST_MAX_GROUPS
            | BACKUP_NHID => WORD,
        ROOT_ID | BRIDGE_ID => Fixed(IDENTITY),
        MESSAGE_AGE_TIMER | FORWARD_DELAY_TIMER | HOLD_TIMER => TICKS,
        GROUP_FWD_MASK => Fixed(HEX16),
        BACKUP_PORT => DEVICE,
    }
    BRIDGE_FAMILY {
        FLAGS => Small(flags_of(Short, &names::BRIDGE_FLAGS)),
        MODE => Small(enum_of(Short, &names::BRIDGE_MODES)),
        VLAN_INFO => Trailing(Struct(fields! { flags: VLAN_FLAGS, vid: U16 })),
        VLAN_TUNNEL_INFO => Nested(&BRIDGE_TUNNEL),
    }
    BRIDGE_TUNNEL { ID => WORD, VID => HALF, FLAGS => Small(VLAN_FLAGS) }
    BRIDGE_STATISTICS {
        VLAN => Trailing(VLAN_COUNTERS), MCAST => Trailing(MULTICAST_COUNTERS), STP => Trailing(STP_COUNTERS),
    }

    MDB { MDB => Nested(&MDB_LIST), ROUTER => Nested(&MDB_ROUTER) }
    MDB_LIST { ENTRY => Nested(&MDB_ENTRY) }
    MDB_ENTRY { INFO => Headed(GROUP, &MDB_DETAILS) }
    MDB_DETAILS { TIMER => TICKS }
    MDB_ROUTER { PORT => Headed(INTERFACE, &MDB_ROUTER_DETAILS) }
    MDB_ROUTER_DETAILS {
        TIMER | INET_TIMER | INET6_TIMER => TICKS,
        TYPE => Small(enum_of(Byte, &names::MDB_ROUTER_TYPES)),
    }
}
