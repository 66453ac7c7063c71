//! Netfilter, generic netlink, cryptography, SELinux and udev.

use super::Payload::{ByKind, Kind};
use super::*;

const TYPE_NAME: Type = name(64);

structs! {
    GENERIC_HEADER { cmd: HEX8, version: U8, reserved: IfSet(&HEX16) }
    CONTROLLER_HEADER { cmd: enum_of(Byte, &names::CONTROLLER_COMMANDS), version: U8, reserved: IfSet(&HEX16) }
    ALGORITHM_HEADER {
        cru_name: TYPE_NAME, cru_driver_name: TYPE_NAME, cru_module_name: TYPE_NAME, cru_type: HEX,
        cru_mask: HEX, cru_refcnt: UINT, cru_flags: HEX,
    }
    ENFORCEMENT { val: INT }
    POLICY_LOAD { seqno: UINT }
    UDEV_HEADER {
        prefix: name(8), magic: BIG_HEX, header_size: UINT, properties_off: UINT, properties_len: UINT,
        filter_subsystem_hash: BIG_HEX, filter_devtype_hash: BIG_HEX, filter_tag_bloom_hi: BIG_HEX,
        filter_tag_bloom_lo: BIG_HEX,
    }
}

pub static UNKNOWN: Attributes = Attributes::numbered(Payload::Bytes);
static OPERATIONS: Attributes = Attributes::numbered(Nested(&OPERATION));
static GROUPS: Attributes = Attributes::numbered(Nested(&GROUP));
static OPERATION_POLICIES: Attributes = Attributes::numbered(Nested(&OPERATION_POLICY));
static POLICIES: Attributes = Attributes::numbered(Nested(&ATTRIBUTE_POLICIES));
static ATTRIBUTE_POLICIES: Attributes = Attributes::numbered(Nested(&POLICY));

attributes! {
    CONTROLLER {
        FAMILY_ID => Fixed(HEX16),
        FAMILY_NAME => Kind(KindOf::Family),
        VERSION | HDRSIZE | MAXATTR | OP => WORD,
        OPS => Nested(&OPERATIONS),
        MCAST_GROUPS => Nested(&GROUPS),
        POLICY => Nested(&POLICIES),
        OP_POLICY => Nested(&OPERATION_POLICIES),
    }
    OPERATION {
        ID => ByKind(KindOf::Family, &[
            ("", Small(one_of(&names::CONTROLLER_COMMANDS))),
            ("nlctrl", Small(one_of(&names::CONTROLLER_COMMANDS))),
            ("devlink", Small(one_of(&names::DEVLINK_COMMANDS))),
            ("ethtool", Small(one_of(&names::ETHTOOL_COMMANDS))),
            ("IOAM6", Small(one_of(&names::IOAM6_COMMANDS))),
            ("mptcp_pm", Small(one_of(&names::MPTCP_COMMANDS))),
            ("netdev", Small(one_of(&names::NETDEV_COMMANDS))),
            ("nl80211", Small(one_of(&names::WIRELESS_COMMANDS))),
            ("SEG6", Small(one_of(&names::SEG6_COMMANDS))),
            ("TASKSTATS", Small(one_of(&names::TASKSTATS_COMMANDS))),
            ("tcp_metrics", Small(one_of(&names::TCP_METRICS_COMMANDS))),
            ("thermal", Small(one_of(&names::THERMAL_COMMANDS))),
        ], &Fixed(HEX)),
        FLAGS => Small(flags(&names::OPERATION_FLAGS)),
    }
    GROUP { NAME => STRING, ID => Fixed(HEX) }
    OPERATION_POLICY { DO | DUMP => WORD }
    POLICY {
        TYPE => Small(one_of(&names::POLICY_TYPES)),
        MIN_VALUE_S | MAX_VALUE_S => Fixed(I64),
        MIN_VALUE_U | MAX_VALUE_U => DOUBLE,
        MIN_LENGTH | MAX_LENGTH => WORD,
        POLICY_IDX | POLICY_MAXTYPE | BITFIELD32_MASK => Fixed(HEX),
        MASK => Fixed(HEX64),
    }
    ALGORITHM {
        PRIORITY_VAL => WORD,
        REPORT_LARVAL | REPORT_COMPRESS | REPORT_AKCIPHER | REPORT_KPP | REPORT_ACOMP => Payload::TypeName,
        REPORT_HASH => Fixed(Struct(fields! { r#type: TYPE_NAME, blocksize: UINT, digestsize: UINT })),
        REPORT_BLKCIPHER => Fixed(Struct(fields! {
            r#type: TYPE_NAME, geniv: TYPE_NAME, blocksize: UINT, min_keysize: UINT, max_keysize: UINT,
            ivsize: UINT,
        })),
        REPORT_AEAD => Fixed(Struct(fields! {
            r#type: TYPE_NAME, geniv: TYPE_NAME, blocksize: UINT, maxauthsize: UINT, ivsize: UINT,
        })),
        REPORT_RNG => Fixed(Struct(fields! { r#type: TYPE_NAME, seedsize: UINT })),
        REPORT_CIPHER => Fixed(Struct(fields! {
            r#type: TYPE_NAME, blocksize: UINT, min_keysize: UINT, max_keysize: UINT,
        })),
    }
}

/// For the protocols whose headers do not start with an address family.
pub fn message(protocol: u32, kind: u32) -> Option<Body> {
    Some(match (protocol, kind) {
        (NETLINK_GENERIC, 16) => body(&CONTROLLER_HEADER, &CONTROLLER),
        (NETLINK_GENERIC, _) => body(&GENERIC_HEADER, &UNKNOWN),
        (NETLINK_CRYPTO, 16..=19) => body(&ALGORITHM_HEADER, &ALGORITHM),
        (NETLINK_SELINUX, 16) => bare(&ENFORCEMENT),
        (NETLINK_SELINUX, 17) => bare(&POLICY_LOAD),
        _ => return None,
    })
}

pub fn netfilter_types(subsystem: u32) -> Option<&'static Names> {
    Some(match subsystem {
        1 => &names::CONNTRACK_TYPES,
        2 => &names::EXPECTATION_TYPES,
        3 => &names::QUEUE_TYPES,
        4 => &names::LOG_TYPES,
        5 => &names::FINGERPRINT_TYPES,
        6 => &names::SET_TYPES,
        7 => &names::ACCOUNTING_TYPES,
        8 => &names::TIMEOUT_TYPES,
        9 => &names::HELPER_TYPES,
        10 => &names::NFTABLES_TYPES,
        11 => &names::COMPAT_TYPES,
        12 => &names::HOOK_TYPES,
        _ => return None,
    })
}
