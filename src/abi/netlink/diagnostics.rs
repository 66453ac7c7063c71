//! Socket diagnostics, as in sock_diag(7).

use super::*;

shifts! {
    STATES "1<<TCP_" in TCP_STATES - 0, "1<<" "": [
        TCP_ESTABLISHED, TCP_SYN_SENT, TCP_SYN_RECV, TCP_FIN_WAIT1, TCP_FIN_WAIT2, TCP_TIME_WAIT,
        TCP_CLOSE, TCP_CLOSE_WAIT, TCP_LAST_ACK, TCP_LISTEN, TCP_CLOSING, TCP_NEW_SYN_RECV,
        TCP_BOUND_INACTIVE,
    ];
    INET_EXTRAS "1<<INET_DIAG_???-1" in INET_SOCKET - 1, "1<<(" "-1)": [
        INET_DIAG_MEMINFO, INET_DIAG_INFO, INET_DIAG_VEGASINFO, INET_DIAG_CONG, INET_DIAG_TOS,
        INET_DIAG_TCLASS, INET_DIAG_SKMEMINFO, INET_DIAG_SHUTDOWN,
    ];
    SMC_EXTRAS "1<<SMC_DIAG_???-1" in SMC_SOCKET - 1, "1<<(" "-1)": [
        SMC_DIAG_CONNINFO, SMC_DIAG_LGRINFO,
    ];
}

const COOKIE: Type = Array(&UINT, 2);
const STATE: Type = enum_of(Byte, &names::TCP_STATES);
const SOCKET_TYPE: Type = enum_of(Byte, &net::SOCKET_TYPE);
const NETLINK_PROTOCOL: Type = enum_of(Byte, &net::NETLINK_PROTOCOL);
const MEMORY: Payload = Indexed(UINT, &names::MEMORY_COUNTERS, 0);
const REASON: Type = commented(Int, Spelling::Enum(&names::SMC_REASONS));

/// The old request, the request and the answer, for a family with these ends.
macro_rules! inet_headers {
    ($ends:expr) => {
        [
            Struct(fields! {
                idiag_family: FAMILY, idiag_src_len: U8, idiag_dst_len: U8,
                idiag_ext: flags_of(Byte, &INET_EXTRAS), id: $ends, idiag_states: flags(&STATES),
                idiag_dbs: UINT,
            }),
            Struct(fields! {
                sdiag_family: FAMILY, sdiag_protocol: enum_of(Byte, &net::IP_PROTOCOL),
                idiag_ext: flags_of(Byte, &INET_EXTRAS), idiag_states: flags(&STATES), id: $ends,
            }),
            Struct(fields! {
                idiag_family: FAMILY, idiag_state: STATE, idiag_timer: U8, idiag_retrans: U8, id: $ends,
                idiag_expires: UINT, idiag_rqueue: UINT, idiag_wqueue: UINT, idiag_uid: ID,
                idiag_inode: UINT,
            }),
        ]
    };
}

static INET_HEADERS: [[Type; 3]; 2] = [inet_headers!(ENDS), inet_headers!(ENDS6)];

structs! {
    ENDS {
        idiag_sport: PORT, idiag_dport: PORT, idiag_src: IPV4, hidden: Chars(12), idiag_dst: IPV4,
        hidden: Chars(12), idiag_if: INTERFACE, idiag_cookie: COOKIE,
    }
    ENDS6 {
        idiag_sport: PORT, idiag_dport: PORT, idiag_src: IPV6, idiag_dst: IPV6, idiag_if: INTERFACE,
        idiag_cookie: COOKIE,
    }
    OPERATION { code: enum_of(Byte, &names::INET_CONDITIONS), yes: U8, no: U16 }
    HOST_CONDITION { family: FAMILY, prefix_len: U8, port: INT }
    MARK_CONDITION { mark: UINT, mask: UINT }
    INET_MEMORY { idiag_rmem: UINT, idiag_wmem: UINT, idiag_fmem: UINT, idiag_tmem: UINT }
    VEGAS { tcpv_enabled: UINT, tcpv_rttcnt: UINT, tcpv_rtt: UINT, tcpv_minrtt: UINT }
    DCTCP { dctcp_enabled: U16, dctcp_ce_state: U16, dctcp_alpha: UINT, dctcp_ab_ecn: UINT, dctcp_ab_tot: UINT }
    BBR { bbr_bw_lo: HEX, bbr_bw_hi: HEX, bbr_min_rtt: UINT, bbr_pacing_gain: UINT, bbr_cwnd_gain: UINT }

    UNIX_REQUEST {
        sdiag_family: FAMILY, sdiag_protocol: U8, udiag_states: flags(&STATES), udiag_ino: UINT,
        udiag_show: flags(&names::UNIX_SHOWN), udiag_cookie: COOKIE,
    }
    UNIX_ANSWER {
        udiag_family: FAMILY, udiag_type: SOCKET_TYPE, udiag_state: STATE, udiag_ino: UINT,
        udiag_cookie: COOKIE,
    }

    NETLINK_REQUEST {
        sdiag_family: FAMILY,
        sdiag_protocol: Switch("sdiag_protocol", &[(255, enum_of(Byte, &names::ANY_PROTOCOL))], &NETLINK_PROTOCOL),
        ndiag_ino: UINT, ndiag_show: flags(&names::NETLINK_SHOWN), ndiag_cookie: COOKIE,
    }
    NETLINK_ANSWER {
        ndiag_family: FAMILY, ndiag_type: SOCKET_TYPE, ndiag_protocol: NETLINK_PROTOCOL,
        ndiag_state: enum_of(Byte, &names::NETLINK_STATES), ndiag_portid: UINT, ndiag_dst_portid: UINT,
        ndiag_dst_group: UINT, ndiag_ino: UINT, ndiag_cookie: COOKIE,
    }
    NETLINK_RING { ndr_block_size: UINT, ndr_block_nr: UINT, ndr_frame_size: UINT, ndr_frame_nr: UINT }

    PACKET_REQUEST {
        sdiag_family: FAMILY, sdiag_protocol: HEX8, pdiag_ino: UINT,
        pdiag_show: flags(&names::PACKET_SHOWN), pdiag_cookie: COOKIE,
    }
    PACKET_ANSWER {
        pdiag_family: FAMILY, pdiag_type: SOCKET_TYPE, pdiag_num: enum_of(Short, &net::ETHERNET_PROTOCOL),
        pdiag_ino: UINT, pdiag_cookie: COOKIE,
    }
    PACKET_SETUP {
        pdi_index: INTERFACE, pdi_version: one_of(&names::PACKET_VERSIONS), pdi_reserve: UINT,
        pdi_copy_thresh: UINT, pdi_tstamp: UINT, pdi_flags: flags(&names::PACKET_FLAGS),
    }
    PACKET_RING {
        pdr_block_size: UINT, pdr_block_nr: UINT, pdr_frame_size: UINT, pdr_frame_nr: UINT,
        pdr_retire_tmo: UINT, pdr_sizeof_priv: UINT, pdr_features: UINT,
    }

    SMC_REQUEST { diag_family: FAMILY, hidden: Chars(2), diag_ext: flags_of(Byte, &SMC_EXTRAS), id: ENDS }
    SMC_ANSWER {
        diag_family: FAMILY, diag_state: enum_of(Byte, &names::SMC_STATES),
        diag_fallback: enum_of(Byte, &names::SMC_MODES), diag_shutdown: U8, id: ENDS, diag_uid: ID,
        diag_inode: U64,
    }
    CURSOR { reserved: U16, wrap: U16, count: UINT }
    SMC_CONNECTION {
        token: UINT, sndbuf_size: UINT, rmbe_size: UINT, peer_rmbe_size: UINT, rx_prod: CURSOR,
        rx_cons: CURSOR, tx_prod: CURSOR, tx_cons: CURSOR, rx_prod_flags: OCTET,
        rx_conn_state_flags: OCTET, tx_prod_flags: OCTET, tx_conn_state_flags: OCTET, tx_prep: CURSOR,
        tx_sent: CURSOR, tx_fin: CURSOR,
    }
    SMC_LINK { link_id: U8, ibname: name(64), ibport: U8, gid: name(40), peer_gid: name(40) }
    SMC_BUFFER {
        linkid: UINT, hidden: UINT, peer_gid: HEX64, my_gid: HEX64, token: HEX64, peer_token: HEX64,
        peer_gid_ext: HEX64, my_gid_ext: HEX64,
    }
}

attributes! {
    INET_REQUEST { BYTECODE => Payload::Condition, PROTOCOL => ANY_PROTOCOL }
    INET_SOCKET {
        MEMINFO => Fixed(INET_MEMORY),
        VEGASINFO => Fixed(VEGAS),
        DCTCPINFO => Fixed(DCTCP),
        BBRINFO => Fixed(BBR),
        CONG => STRING,
        TOS | TCLASS | SKV6ONLY => BYTE,
        MARK | CLASS_ID => WORD,
        CGROUP_ID => DOUBLE,
        SKMEMINFO => MEMORY,
        SHUTDOWN => Small(commented(Byte, Spelling::Flags(&names::SHUTDOWN_FLAGS))),
        PROTOCOL => ANY_PROTOCOL,
        LOCALS | PEERS => Items(shape(NetShape::SocketAddress, 128)),
        MD5SIG => Items(shape(NetShape::Md5Key, 100)),
        ULP_INFO => Nested(&UPPER_LAYER),
        SK_BPF_STORAGES => Nested(&STORAGES),
        SOCKOPT => Payload::Extended(shape(NetShape::SocketFlags, 2)),
    }
    UPPER_LAYER { NAME => STRING, TLS => Nested(&TLS), MPTCP => Nested(&SUBFLOW) }
    TLS {
        VERSION => Small(enum_of(Short, &names::TLS_VERSIONS)),
        CIPHER => Small(enum_of(Short, &names::TLS_CIPHERS)),
        TXCONF | RXCONF => Small(enum_of(Short, &names::TLS_MODES)),
    }
    SUBFLOW {
        TOKEN_REM | TOKEN_LOC => Fixed(HEX),
        RELWRITE_SEQ | MAP_SFSEQ | SSN_OFFSET => WORD,
        MAP_SEQ => DOUBLE,
        MAP_DATALEN => HALF,
        FLAGS => Small(flags(&names::SUBFLOW_FLAGS)),
        ID_REM | ID_LOC => BYTE,
    }
    STORAGES { SK_DIAG_BPF_STORAGE => Nested(&STORAGE) }
    STORAGE { MAP_ID => WORD, MAP_VALUE => Payload::BySize(&[(1, HEX8), (2, HEX16), (4, HEX), (8, HEX64)]) }
    UNIX_SOCKET {
        NAME => STRING,
        VFS => Fixed(shape(NetShape::UnixFile, 8)),
        PEER => WORD,
        ICONS => Items(UINT),
        RQLEN => Fixed(Struct(fields! { udiag_rqueue: UINT, udiag_wqueue: UINT })),
        MEMINFO => MEMORY,
        SHUTDOWN => BYTE,
        UID => Fixed(ID),
    }
    NETLINK_SOCKET {
        MEMINFO => MEMORY,
        GROUPS => Items(notation(Width::Long, NetNotation::WholeWord)),
        RX_RING | TX_RING => Fixed(NETLINK_RING),
        FLAGS => Fixed(flags(&names::NETLINK_FLAGS)),
    }
    PACKET_SOCKET {
        INFO => Fixed(PACKET_SETUP),
        MCLIST => Items(shape(NetShape::PacketMulticast, 44)),
        RX_RING | TX_RING => Fixed(PACKET_RING),
        FANOUT => WORD,
        UID => Fixed(ID),
        MEMINFO => MEMORY,
        FILTER => Payload::Filter,
    }
    SMC_SOCKET {
        CONNINFO => Fixed(SMC_CONNECTION),
        LGRINFO => Fixed(Struct(fields! { lnk: Array(&SMC_LINK, 1), role: enum_of(Byte, &names::SMC_ROLES) })),
        SHUTDOWN => Small(flags_of(Byte, &names::SHUTDOWN_FLAGS)),
        DMBINFO => Growing(SMC_BUFFER, &[40, 56]),
        FALLBACK => Fixed(Struct(fields! { reason: REASON, peer_diagnosis: REASON })),
    }
}

pub fn message(kind: u32, family: u8, is_request: bool) -> Option<Body> {
    const OLD_REQUESTS: [u32; 2] = [18, 19];
    let inet = &INET_HEADERS[usize::from(i32::from(family) == libc::AF_INET6)];
    Some(match (i32::from(family), is_request) {
        (libc::AF_INET | libc::AF_INET6, true) if OLD_REQUESTS.contains(&kind) => {
            body(&inet[0], &INET_REQUEST)
        }
        (libc::AF_INET | libc::AF_INET6, true) => body(&inet[1], &INET_REQUEST),
        (libc::AF_INET | libc::AF_INET6, false) => body(&inet[2], &INET_SOCKET),
        (libc::AF_UNIX, true) => bare(&UNIX_REQUEST),
        (libc::AF_UNIX, false) => body(&UNIX_ANSWER, &UNIX_SOCKET),
        (libc::AF_NETLINK, true) => bare(&NETLINK_REQUEST),
        (libc::AF_NETLINK, false) => body(&NETLINK_ANSWER, &NETLINK_SOCKET),
        (libc::AF_PACKET, true) => bare(&PACKET_REQUEST),
        (libc::AF_PACKET, false) => body(&PACKET_ANSWER, &PACKET_SOCKET),
        (AF_SMC, true) => bare(&SMC_REQUEST),
        (AF_SMC, false) => body(&SMC_ANSWER, &SMC_SOCKET),
        _ => return None,
    })
}
