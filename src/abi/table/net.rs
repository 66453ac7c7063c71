//! Calls on sockets.

use crate::abi::Call;
use crate::abi::layouts::*;
use crate::abi::names::net as names;
use crate::abi::short::*;
use crate::abi::socket::{NetNotation, notation};

const FAMILY: Type = one_of(&names::FAMILY);
const SOCKET_TYPE: Type = notation(Width::Int, NetNotation::SocketType);
const PROTOCOL: Type = notation(Width::Long, NetNotation::Protocol);
const LEVEL: Type = one_of(&names::LEVEL);
const SET_OPTION: Type = notation(Width::Int, NetNotation::SetOptionName);
const GET_OPTION: Type = notation(Width::Int, NetNotation::GetOptionName);
pub const FLAGS: Type = flags(&names::MESSAGE_FLAGS);
const SIZE: Type = Pointer(InOut, &notation(Width::Int, NetNotation::Length));

const fn address_in(size: usize) -> Type {
    Buffer(In, Count::Argument(size), Content::SocketAddress)
}

const fn address_out(size: usize) -> Type {
    Buffer(Out, Count::Pointed(size), Content::SocketAddress)
}

/// Without an address at this position, the kernel does not look at its length.
const fn room_for(address: usize) -> Type {
    Either(Selector::Argument(address, u64::MAX), const { &SIZE }, &ADDRESS)
}

pub const CALLS: &[Call] = calls! {
    socket [NET] (domain: FAMILY, r#type: SOCKET_TYPE, protocol: PROTOCOL) -> NEW_FD;
    socketpair [NET] (domain: FAMILY, r#type: SOCKET_TYPE, protocol: ULONG, sv: output(&FD_PAIR));
    bind [NET] (sockfd: FD, addr: address_in(2), addrlen: INT);
    connect [NET] (sockfd: FD, addr: address_in(2), addrlen: INT);
    listen [NET] (sockfd: FD, backlog: INT);
    accept [NET] (sockfd: FD, addr: address_out(2), addrlen: room_for(1)) -> NEW_FD;
    accept4 [NET] (sockfd: FD, addr: address_out(2), addrlen: room_for(1), flags: flags(&names::SOCKET_FLAGS)) -> NEW_FD;
    getsockname [NET] (sockfd: FD, addr: address_out(2), addrlen: room_for(1));
    getpeername [NET] (sockfd: FD, addr: address_out(2), addrlen: room_for(1));
    shutdown [NET] (sockfd: FD, how: one_of(&names::SHUTDOWN));
    sendto [NET] (sockfd: FD, buf: Buffer(In, Count::Argument(2), Content::SocketData), len: ULONG, flags: FLAGS, dest_addr: address_in(5), addrlen: INT);
    recvfrom [NET] (sockfd: FD, buf: Buffer(Out, Count::Result(2), Content::SocketData), len: ULONG, flags: FLAGS, src_addr: address_out(5), addrlen: room_for(4));
    sendmsg [NET] (sockfd: FD, msg: Message(In), flags: FLAGS);
    recvmsg [NET] (sockfd: FD, msg: Message(Out), flags: FLAGS);
    sendmmsg [NET] (sockfd: FD, msgvec: Messages(In, 2), vlen: UINT, flags: FLAGS);
    recvmmsg [NET] (sockfd: FD, msgvec: Messages(Out, 2), vlen: UINT, flags: FLAGS, timeout: Pointer(Updated, &TIMESPEC)) -> Returns::Readiness;
    setsockopt [NET] (sockfd: FD, level: LEVEL, optname: SET_OPTION, optval: Buffer(In, Count::Argument(4), Content::SocketOption), optlen: INT);
    getsockopt [NET] (sockfd: FD, level: LEVEL, optname: GET_OPTION, optval: Buffer(Out, Count::Pointed(4), Content::SocketOption), optlen: SIZE);
};

/// These exist only as cases of i386's `socketcall`.
const PACKED_ONLY: &[Call] = calls! {
    send [NET] (sockfd: FD, buf: Buffer(In, Count::Argument(2), Content::SocketData), len: ULONG, flags: FLAGS);
    recv [NET] (sockfd: FD, buf: Buffer(Out, Count::Result(2), Content::SocketData), len: ULONG, flags: FLAGS);
};

/// The call that `socketcall` makes for this number, with its arguments packed in an array.
pub fn packed_call(number: u64) -> Option<&'static Call> {
    let name = names::SOCKET_CALL.find(number)?.strip_prefix("SYS_")?;
    CALLS.iter().chain(PACKED_ONLY).find(|call| call.name.eq_ignore_ascii_case(name))
}
