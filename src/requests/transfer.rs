//! What one call has moved, as its slots have it.

use std::net::{IpAddr, SocketAddr};

use crate::model::{Descriptor, Slot, Slots, TrafficTag};

pub struct Transfer<'a> {
    /// All that the call's record has.
    pub slots: Slots<'a>,
    pub sends: bool,
    /// Which of its connection's transfers in this direction it is. Zero where none can be lost.
    pub number: u32,
    /// None for a TLS session's.
    pub socket: Option<Descriptor>,
}

/// One buffer.
#[derive(Clone, Copy, Default)]
pub struct Piece<'a> {
    pub size: u64,
    /// Its first bytes, which may be all or none. Where they are not all, `tail` has a few of the last.
    pub head: &'a [u8],
    pub tail: &'a [u8],
    /// Whether it starts a call's bytes, or a datagram.
    pub is_first: bool,
    pub peer: Option<SocketAddr>,
}

fn from_start<'a>(slots: Slots<'a>, sends: bool) -> impl Iterator<Item = Slot<'a>> {
    let start = Some(if sends { TrafficTag::Sent } else { TrafficTag::Received });
    slots.iter().skip_while(move |slot| slot.traffic_tag() != start)
}

impl<'a> Transfer<'a> {
    pub fn find(slots: Slots<'a>, sends: bool) -> Option<Self> {
        let mut own = from_start(slots, sends);
        let (start, connection) = (own.next()?, own.next()?);
        let socket = match connection.traffic_tag()? {
            TrafficTag::Session => None,
            _ => Some(
                bytemuck::try_pod_read_unaligned(connection.data.get(..size_of::<Descriptor>())?)
                    .ok()?,
            ),
        };
        Some(Self { slots, sends, number: (start.address >> 32) as u32, socket })
    }

    /// Returns false if the record had no room to tell of them all.
    pub fn each_piece(&self, mut each: impl FnMut(Piece<'a>)) -> bool {
        let (mut open, mut next) =
            (None::<Piece<'a>>, Piece { is_first: true, ..Piece::default() });
        for slot in from_start(self.slots, self.sends).skip(2) {
            match (slot.traffic_tag(), &mut open) {
                (Some(TrafficTag::Head), Some(piece)) => piece.head = slot.data,
                (Some(TrafficTag::Tail), Some(piece)) => piece.tail = slot.data,
                (Some(TrafficTag::Message), _) => (next.is_first, next.peer) = (true, None),
                (Some(TrafficTag::Peer), _) => next.peer = address(slot.data),
                (Some(TrafficTag::Size), _) if slot.address == 0 && !next.is_first => {}
                (Some(TrafficTag::Size), _) => {
                    open.replace(Piece { size: slot.address, ..next })
                        .into_iter()
                        .for_each(&mut each);
                    next.is_first &= slot.address == 0;
                }
                _ => break,
            }
        }
        open.into_iter().for_each(each);
        !self.slots.iter().any(|slot| slot.kind == crate::model::SlotKind::Overflow)
    }
}

fn address(bytes: &[u8]) -> Option<SocketAddr> {
    let ([family_low, family_high, port_high, port_low], rest) = bytes.split_first_chunk()?;
    let host = match i32::from(u16::from_le_bytes([*family_low, *family_high])) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(host.to_canonical(), u16::from_be_bytes([*port_high, *port_low])))
}

/// The other end of a connected socket, as `--summary-by peer` spells it.
pub fn peer_of(socket: &Descriptor) -> Option<String> {
    let [a, b, c, d, ..] = socket.remote_address;
    let host = match i32::from(socket.family) {
        libc::AF_UNIX if socket.peer_inode != 0 => {
            return Some(format!("UNIX:[{}]", socket.peer_inode));
        }
        libc::AF_INET => IpAddr::from([a, b, c, d]),
        libc::AF_INET6 => IpAddr::from(socket.remote_address).to_canonical(),
        _ => return None,
    };
    (socket.remote_port != 0).then(|| SocketAddr::new(host, socket.remote_port).to_string())
}
