//! Traffic control and data centre bridging.

use super::*;

structs! {
    HEADER { tcm_family: FAMILY, tcm_ifindex: INTERFACE, tcm_handle: UINT, tcm_parent: UINT, tcm_info: UINT }
    ACTIONS_HEADER { tca_family: FAMILY }
    DCB_HEADER { dcb_family: FAMILY, cmd: enum_of(Byte, &names::DCB_COMMANDS), hidden: U16 }
    COUNTERS {
        bytes: U64, packets: UINT, drops: UINT, overlimits: UINT, bps: UINT, pps: UINT, qlen: UINT,
        backlog: UINT,
    }
    QUEUE { qlen: UINT, backlog: UINT, drops: UINT, requeues: UINT, overlimits: UINT }
    SIZES {
        cell_log: U8, size_log: U8, cell_align: SHORT, overhead: INT, linklayer: UINT, mpu: UINT,
        mtu: UINT, tsize: UINT,
    }
}

static EACH_ACTION: Attributes = Attributes::numbered(Nested(&ACTION));

attributes! {
    TRAFFIC {
        KIND | EXT_WARN_MSG => STRING,
        STATS => Growing(COUNTERS, &[36]),
        RATE => Fixed(Struct(fields! { interval: Type::Int(Byte, Style::Signed), ewma_log: U8 })),
        FCNT | CHAIN | INGRESS_BLOCK | EGRESS_BLOCK | DUMP_FLAGS => WORD,
        HW_OFFLOAD => BYTE,
        STATS2 => Nested(&TRAFFIC_STATISTICS),
        STAB => Nested(&SIZE_TABLE),
    }
    TRAFFIC_STATISTICS {
        BASIC | BASIC_HW => Growing(Struct(fields! { bytes: U64, packets: UINT }), &[12]),
        RATE_EST => Fixed(Struct(fields! { bps: UINT, pps: UINT })),
        RATE_EST64 => Fixed(Struct(fields! { bps: U64, pps: U64 })),
        QUEUE => Fixed(QUEUE),
        PKT64 => DOUBLE,
    }
    SIZE_TABLE { BASE => Fixed(SIZES), DATA => Items(U16) }
    ACTIONS {
        TAB => Nested(&EACH_ACTION),
        FLAGS => Small(flags(&names::ACTIONS_FLAGS)),
        COUNT => WORD,
        TIME_DELTA => Payload::AnyWidth(notation(Quad, NetNotation::Milliseconds)),
        EXT_WARN_MSG => STRING,
    }
    ACTION {
        KIND => STRING,
        INDEX | IN_HW_COUNT => WORD,
        STATS => Nested(&TRAFFIC_STATISTICS),
        FLAGS => Small(flags(&names::ACTION_FLAGS)),
        HW_STATS | USED_HW_STATS => Small(flags(&names::ACTION_COUNTING)),
    }
}

pub static DCB: Attributes =
    Attributes { names: Some(&names::DCB), rows: &[], other: Payload::Bytes };
