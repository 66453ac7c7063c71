//! The route protocol's messages, and its addresses, routes, rules and neighbours.

use super::Payload::{Gateway, HardwareAddress, Hops, IpAddress};
use super::*;

const SCOPE: Type = named_or_hex(Byte, &names::SCOPES);
const TABLE: Payload = Fixed(named_or_hex(Int, &names::TABLES));
const ORIGIN: Type = enum_of(Byte, &names::ORIGINS);
const ROUTE_KIND: Type = enum_of(Byte, &names::ROUTE_KINDS);
const SERVICE: Type = flags_of(Byte, &names::SERVICE_FLAGS);
const STATE: Type = flags_of(Short, &names::NEIGHBOUR_STATES);
const NEIGHBOUR_FLAGS: Type = flags_of(Byte, &names::NEIGHBOUR_FLAGS);
const ENCAPSULATION: Payload = Fixed(enum_of(Short, &names::ENCAPSULATIONS));

structs! {
    ADDRESS_HEADER {
        ifa_family: FAMILY, ifa_prefixlen: U8, ifa_flags: flags_of(Byte, &names::ADDRESS_FLAGS),
        ifa_scope: SCOPE, ifa_index: INTERFACE,
    }
    ADDRESS_LIFE { ifa_prefered: UINT, ifa_valid: UINT, cstamp: UINT, tstamp: UINT }
    LABEL_HEADER {
        ifal_family: FAMILY, hidden: U8, ifal_prefixlen: U8, ifal_flags: U8, ifal_index: INTERFACE,
        ifal_seq: UINT,
    }
    ROUTE_HEADER {
        rtm_family: FAMILY, rtm_dst_len: U8, rtm_src_len: U8, rtm_tos: SERVICE,
        rtm_table: named_or_hex(Byte, &names::TABLES), rtm_protocol: ORIGIN, rtm_scope: SCOPE,
        rtm_type: ROUTE_KIND, rtm_flags: flags(&names::ROUTE_FLAGS),
    }
    ROUTE_USE {
        rta_clntref: UINT, rta_lastuse: UINT, rta_expires: UINT, rta_error: UINT, rta_used: UINT,
        rta_id: HEX, rta_ts: UINT, rta_tsage: UINT,
    }
    HOP { rtnh_len: U16, rtnh_flags: flags_of(Byte, &names::HOP_FLAGS), rtnh_hops: U8, rtnh_ifindex: INTERFACE }
    HOP_HEADER {
        nh_family: FAMILY, nh_scope: SCOPE, nh_protocol: ORIGIN, resvd: IfSet(&HEX8),
        nh_flags: flags(&names::HOP_FLAGS),
    }
    HOP_WEIGHT { id: UINT, weight: U8, weight_high: U8, resvd2: IfSet(&HEX16) }
    RULE_HEADER {
        family: FAMILY, dst_len: U8, src_len: U8, tos: SERVICE, table: enum_of(Byte, &names::TABLES),
        hidden: Chars(2), action: enum_of(Byte, &names::RULE_ACTIONS), flags: flags(&names::RULE_FLAGS),
    }
    NEIGHBOUR_HEADER {
        ndm_family: FAMILY, ndm_ifindex: INTERFACE, ndm_state: STATE, ndm_flags: NEIGHBOUR_FLAGS,
        ndm_type: ROUTE_KIND,
    }
    NEIGHBOUR_USE { ndm_confirmed: UINT, ndm_used: UINT, ndm_updated: UINT, ndm_refcnt: UINT }
    TABLE_HEADER { ndtm_family: FAMILY }
    TABLE_SETUP {
        ndtc_key_len: U16, ndtc_entry_size: U16, ndtc_entries: UINT, ndtc_last_flush: UINT,
        ndtc_last_rand: UINT, ndtc_hash_rnd: UINT, ndtc_hash_mask: notation(Int, NetNotation::Padded(8)), ndtc_hash_chain_gc: UINT,
        ndtc_proxy_qlen: UINT,
    }
    TABLE_COUNTERS {
        ndts_allocs: U64, ndts_destroys: U64, ndts_hash_grows: U64, ndts_res_failed: U64,
        ndts_lookups: U64, ndts_hits: U64, ndts_rcv_probes_mcast: U64, ndts_rcv_probes_ucast: U64,
        ndts_periodic_gc_runs: U64, ndts_forced_gc_runs: U64, ndts_table_fulls: U64,
    }
    SETTINGS_HEADER { ncm_family: FAMILY }
    PLAIN_HEADER { rtgen_family: FAMILY }
    REPORT_HEADER { rtgen_family: enum_of(Byte, &names::MULTICAST_FAMILIES) }
}

attributes! {
    ADDRESS {
        ADDRESS | LOCAL | BROADCAST | ANYCAST | MULTICAST => IpAddress,
        LABEL => STRING,
        CACHEINFO => Fixed(ADDRESS_LIFE),
        FLAGS => Fixed(flags(&names::ADDRESS_FLAGS)),
        RT_PRIORITY => WORD,
        TARGET_NETNSID => SIGNED,
    }
    ADDRESS_LABEL { ADDRESS => IpAddress, LABEL => WORD }
    ROUTE {
        DST | SRC | GATEWAY | PREFSRC | NEWDST => IpAddress,
        IIF | OIF => DEVICE,
        PRIORITY | PROTOINFO | FLOW | MP_ALGO | MARK | UID | NH_ID => WORD,
        PREF | TTL_PROPAGATE | IP_PROTO => BYTE,
        SPORT | DPORT => HALF,
        EXPIRES => DOUBLE,
        TABLE => TABLE,
        METRICS => Nested(&METRICS),
        MULTIPATH => Hops,
        VIA => Gateway,
        CACHEINFO => Fixed(ROUTE_USE),
        MFC_STATS => Fixed(Struct(fields! { mfcs_packets: U64, mfcs_bytes: U64, mfcs_wrong_if: U64 })),
        ENCAP_TYPE => ENCAPSULATION,
        FLOWLABEL => Fixed(FLOW),
    }
    METRICS {
        LOCK | MTU | WINDOW | RTT | RTTVAR | SSTHRESH | CWND | ADVMSS | REORDERING | HOPLIMIT
            | INITCWND | FEATURES | RTO_MIN | INITRWND | QUICKACK => WORD,
        CC_ALGO => STRING,
    }
    NEXT_HOP {
        ID | BLACKHOLE | GROUPS | FDB => WORD,
        GROUP => Items(HOP_WEIGHT),
        GROUP_TYPE => Small(enum_of(Short, &names::HOP_GROUP_TYPES)),
        OIF | MASTER => DEVICE,
        GATEWAY => IpAddress,
        ENCAP_TYPE => ENCAPSULATION,
        RES_GROUP => Nested(&HOP_GROUP),
        RES_BUCKET => Nested(&HOP_BUCKET),
    }
    HOP_GROUP { BUCKETS => HALF, IDLE_TIMER | UNBALANCED_TIMER | UNBALANCED_TIME => TICKS }
    HOP_BUCKET { INDEX => HALF, IDLE_TIME => TICKS, NH_ID => WORD }
    RULE {
        DST | SRC => IpAddress,
        IIFNAME | OIFNAME => STRING,
        GOTO | PRIORITY | FWMARK | FWMASK | FLOW | SUPPRESS_IFGROUP | SUPPRESS_PREFIXLEN => WORD,
        TUN_ID => Fixed(big_endian(Quad, Spelling::Unsigned)),
        TABLE => TABLE,
        L3MDEV | DSCP => BYTE,
        UID_RANGE => Fixed(Struct(fields! { start: ID, end: ID })),
        PROTOCOL => Fixed(ORIGIN),
        IP_PROTO => ANY_PROTOCOL,
        SPORT_RANGE | DPORT_RANGE => Fixed(Struct(fields! { start: U16, end: U16 })),
        FLOWLABEL | FLOWLABEL_MASK => Fixed(FLOW),
        SPORT_MASK | DPORT_MASK => Fixed(HEX16),
        DSCP_MASK => Fixed(HEX8),
    }
    NEIGHBOUR {
        DST => IpAddress,
        LLADDR => HardwareAddress,
        CACHEINFO => Fixed(NEIGHBOUR_USE),
        PROBES | VNI | LINK_NETNSID | SRC_VNI | NH_ID => WORD,
        VLAN => HALF,
        PORT => Fixed(PORT),
        IFINDEX | MASTER => DEVICE,
        PROTOCOL => Small(ORIGIN),
        FDB_EXT_ATTRS => Nested(&FORWARDING_ENTRY),
        FLAGS_EXT => Small(flags(&names::NEIGHBOUR_MORE_FLAGS)),
        NDM_STATE_MASK => Small(STATE),
        NDM_FLAGS_MASK => Small(NEIGHBOUR_FLAGS),
    }
    FORWARDING_ENTRY { ACTIVITY_NOTIFY => Small(flags_of(Byte, &names::FORWARDING_NOTICES)) }
    NEIGHBOUR_TABLE {
        NAME => STRING,
        THRESH1 | THRESH2 | THRESH3 => WORD,
        CONFIG => Fixed(TABLE_SETUP),
        PARMS => Nested(&NEIGHBOUR_SETTINGS),
        STATS => Growing(TABLE_COUNTERS, &[80, 88]),
        GC_INTERVAL => DOUBLE,
    }
    NEIGHBOUR_SETTINGS {
        IFINDEX => DEVICE,
        REFCNT | QUEUE_LEN | APP_PROBES | UCAST_PROBES | MCAST_PROBES | PROXY_QLEN | QUEUE_LENBYTES
            | MCAST_REPROBES => WORD,
        REACHABLE_TIME | BASE_REACHABLE_TIME | RETRANS_TIME | GC_STALETIME | DELAY_PROBE_TIME
            | ANYCAST_DELAY | PROXY_DELAY | LOCKTIME | INTERVAL_PROBE_TIME_MS => DOUBLE,
    }
    SETTINGS {
        IFINDEX => DEVICE,
        FORWARDING | RP_FILTER | MC_FORWARDING | PROXY_NEIGH | IGNORE_ROUTES_WITH_LINKDOWN | INPUT
            | BC_FORWARDING | FORCE_FORWARDING => SIGNED,
    }
    NAMESPACE { NSID | TARGET_NSID | CURRENT_NSID => SIGNED, PID => WORD, FD => Fixed(FD) }
    REPORT {
        MSGTYPE => Small(enum_of(Byte, &names::REPORT_TYPES)),
        VIF_ID | TABLE => WORD,
        SRC_ADDR | DST_ADDR => Fixed(IPV4),
    }
    REPORT6 {
        MSGTYPE => Small(enum_of(Byte, &names::REPORT6_TYPES)),
        MIF_ID => WORD,
        SRC_ADDR | DST_ADDR => Fixed(IPV6),
    }
}

pub fn message(kind: u32, family: u8, size: usize) -> Option<Body> {
    names::ROUTE_TYPES.find(kind.into())?;
    // The types come in fours: new, delete, get and set.
    Some(match (kind & !3, family) {
        (16, _) => body(&link::HEADER, &link::LINK),
        (20 | 56 | 60, _) => body(&ADDRESS_HEADER, &ADDRESS),
        (24, _) => body(&ROUTE_HEADER, &ROUTE),
        // A bridge's entries may be asked for with a link's header.
        (28, 7) if kind == 30 && size == 16 => body(&link::HEADER, &link::LINK),
        (28, _) => body(&NEIGHBOUR_HEADER, &NEIGHBOUR),
        (32, _) => body(&RULE_HEADER, &RULE),
        (36 | 40 | 44 | 100, _) => body(&traffic::HEADER, &traffic::TRAFFIC),
        (48, _) => body(&traffic::ACTIONS_HEADER, &traffic::ACTIONS),
        (64, _) => body(&TABLE_HEADER, &NEIGHBOUR_TABLE),
        (72, _) => body(&LABEL_HEADER, &ADDRESS_LABEL),
        (76, _) => body(&traffic::DCB_HEADER, &traffic::DCB),
        (80, _) => body(&SETTINGS_HEADER, &SETTINGS),
        (84, _) => body(&bridge::MDB_HEADER, &bridge::MDB),
        (88, _) => body(&PLAIN_HEADER, &NAMESPACE),
        (92, _) => body(&link::STATISTICS_HEADER, &link::STATISTICS),
        (96, 128) => body(&REPORT_HEADER, &REPORT),
        (96, 129) => body(&REPORT_HEADER, &REPORT6),
        (96, ..128) => Body { header: &PLAIN_HEADER, rest: Rest::Bytes },
        (96, _) => Body { header: &REPORT_HEADER, rest: Rest::Bytes },
        (104, _) => body(&HOP_HEADER, &NEXT_HOP),
        _ => return None,
    })
}
