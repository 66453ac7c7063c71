//! Socket addresses, for the families where a list of fields says all or most there is to say.

use super::*;
use crate::abi::layouts::{INTERFACE, IPV4};
use Width::{Byte, Int, Short};

const PSM: Type =
    bluetooth(Spelling::Dynamic(&names::L2CAP_SERVICE, &[(0x80, 0xff), (0x1001, 0xffff)]));
const CID: Type = bluetooth(Spelling::Dynamic(&names::L2CAP_CHANNEL, &[(0x40, 0xffff)]));
const ACCESS_POINT: Type = commented(Byte, Spelling::NamedOrHex(&names::NFC_ACCESS_POINT));
const ALGORITHM_FLAGS: Type = commented(Int, Spelling::Flags(&names::ALGORITHM_FLAGS));

const CALL_SIGN: Type = shape(NetShape::CallSign, 7);

const fn bluetooth(spelling: Spelling) -> Type {
    notation(Short, NetNotation::Bluetooth(spelling))
}

structs! {
    INET { hidden: U16, sin_port: PORT, sin_addr: IPV4, hidden: Chars(8) }
    AX25 { hidden: U16, sax25_call: CALL_SIGN, sax25_ndigis: INT }
    IPX {
        hidden: U16, sipx_port: PORT, sipx_network: BIG_HEX, sipx_node: Array(&OCTET, 6),
        sipx_type: OCTET, sipx_zero: IfSet(&HEX8),
    }
    X25 { hidden: U16, sx25_addr: Struct(fields! { x25_addr: name(16) }) }
    PACKET {
        hidden: U16, sll_protocol: notation(Short, NetNotation::PacketProtocol), sll_ifindex: INTERFACE,
        sll_hatype: enum_of(Short, &names::HARDWARE), sll_pkttype: enum_of(Byte, &names::PACKET_TYPE),
        sll_halen: U8,
    }
    TIPC {
        hidden: U16, addrtype: enum_of(Byte, &names::TIPC_ADDRESS_TYPE),
    }
    TIPC_RANGE { nameseq: Struct(fields! { r#type: UINT, lower: UINT, upper: UINT }) }
    TIPC_SERVICE { name: Struct(fields! { name: Struct(fields! { r#type: UINT, instance: UINT }), domain: HEX }) }
    TIPC_SOCKET { id: Struct(fields! { r#ref: UINT, node: HEX }) }
    HCI {
        hidden: U16, hci_dev: bluetooth(Spelling::Unsigned),
        hci_channel: enum_of(Short, &names::HCI_CHANNEL),
    }
    SCO { hidden: U16, sco_bdaddr: mac(6) }
    RFCOMM { hidden: U16, rc_bdaddr: mac(6), rc_channel: U8 }
    L2CAP {
        hidden: U16, l2_psm: PSM, l2_bdaddr: mac(6), l2_cid: CID,
        l2_bdaddr_type: enum_of(Byte, &names::BLUETOOTH_ADDRESS_TYPE),
    }
    RXRPC {
        hidden: U16, srx_service: commented(Short, Spelling::Enum(&names::RXRPC_SERVICE)),
        transport_type: enum_of(Short, &names::SOCKET_TYPE), transport_len: U16,
    }
    WPAN { hidden: U16, addr: WPAN_ADDRESS }
    WPAN_ADDRESS {
        addr_type: commented(Int, Spelling::Enum(&names::WPAN_ADDRESS_TYPE)),
        pan_id: commented(Short, Spelling::NamedOrHex(&names::WPAN_NETWORK)),
        hwaddr: Switch("addr_type", &[
            (0, Unused),
            (2, Struct(fields! { short_addr: commented(Short, Spelling::NamedOrHex(&names::WPAN_ADDRESS)) })),
        ], &mac(8)),
    }
    ALGORITHM { hidden: U16, salg_type: name(14), salg_feat: ALGORITHM_FLAGS, salg_mask: ALGORITHM_FLAGS }
    NFC { hidden: U16, dev_idx: INTERFACE, target_idx: HEX, nfc_protocol: one_of(&names::NFC_PROTOCOL) }
    NFC_LINK { dsap: ACCESS_POINT, ssap: ACCESS_POINT }
    QRTR { hidden: U16, sq_node: named_or_hex(Int, &names::QRTR_NODE), sq_port: named_or_hex(Int, &names::QRTR_PORT) }
    XDP { hidden: U16, sxdp_flags: flags_of(Short, &names::XDP_BIND_FLAGS), sxdp_ifindex: INTERFACE, sxdp_queue_id: UINT }
    MCTP {
        hidden: U16, __smctp_pad0: IfSet(&HEX16), smctp_network: named_or_hex(Int, &names::MCTP_NETWORK),
        smctp_addr: Struct(fields! { s_addr: named_or_hex(Byte, &names::MCTP_ADDRESS) }),
        smctp_type: HEX8, smctp_tag: HEX8, __smctp_pad1: IfSet(&HEX8),
    }
}

/// The fewest bytes that an address of this family has, and its fixed fields.
pub fn layout(family: i32, size: usize) -> Option<(usize, &'static Type)> {
    Some(match (family, size) {
        (libc::AF_INET, _) => (16, &INET),
        (libc::AF_IPX, _) => (16, &IPX),
        (libc::AF_X25, _) => (18, &X25),
        (libc::AF_PACKET, _) => (20, &PACKET),
        (libc::AF_TIPC, _) => (16, &TIPC),
        // Only the length tells Bluetooth's protocols apart.
        (libc::AF_BLUETOOTH, 4 | 6) => (4, &HCI),
        (libc::AF_BLUETOOTH, 8) => (8, &SCO),
        (libc::AF_BLUETOOTH, 10) => (10, &RFCOMM),
        (libc::AF_BLUETOOTH, 12 | 14) => (12, &L2CAP),
        (libc::AF_RXRPC, _) => (36, &RXRPC),
        (libc::AF_IEEE802154, _) => (20, &WPAN),
        (libc::AF_ALG, _) => (25, &ALGORITHM),
        (libc::AF_NFC, _) => (16, &NFC),
        (AF_QIPCRTR, _) => (12, &QRTR),
        (libc::AF_XDP, _) => (16, &XDP),
        (AF_MCTP, _) => (12, &MCTP),
        _ => return None,
    })
}
