//! How system calls move a connection's bytes.

use super::Call;

/// Where the bytes are. Unless they are unseen, that is told by the second and the third argument.
#[derive(Clone, Copy)]
pub enum Moves {
    Buffer,
    /// With the other end's address in the last two arguments.
    AddressedBuffer,
    Vector,
    Message,
    Messages,
    /// They never pass through the program's memory.
    Unseen,
}

#[derive(Clone, Copy)]
pub struct Movement {
    /// The position of the descriptor, and below that of the `MSG_` flags of a call that receives.
    pub fd: usize,
    pub sends: bool,
    pub moves: Moves,
    pub flags: Option<usize>,
}

const fn sends(fd: usize, moves: Moves) -> Movement {
    Movement { fd, sends: true, moves, flags: None }
}

const fn receives(moves: Moves, flags: Option<usize>) -> Movement {
    Movement { fd: 0, sends: false, moves, flags }
}

impl Call {
    pub fn movements(&self) -> &'static [Movement] {
        match self.name {
            "read" => const { &[receives(Moves::Buffer, None)] },
            "readv" => const { &[receives(Moves::Vector, None)] },
            "recvfrom" => const { &[receives(Moves::AddressedBuffer, Some(3))] },
            "recvmsg" => const { &[receives(Moves::Message, Some(2))] },
            "recvmmsg" | "recvmmsg_time64" => const { &[receives(Moves::Messages, Some(3))] },
            "write" => const { &[sends(0, Moves::Buffer)] },
            "writev" => const { &[sends(0, Moves::Vector)] },
            "sendto" => const { &[sends(0, Moves::AddressedBuffer)] },
            "sendmsg" => const { &[sends(0, Moves::Message)] },
            "sendmmsg" => const { &[sends(0, Moves::Messages)] },
            "sendfile" | "sendfile64" => const { &[sends(0, Moves::Unseen)] },
            "splice" => const { &[receives(Moves::Unseen, None), sends(2, Moves::Unseen)] },
            _ => &[],
        }
    }

    pub fn is_epoll_wait(&self) -> bool {
        matches!(self.name, "epoll_wait" | "epoll_pwait" | "epoll_pwait2")
    }

    /// Whether, with these arguments, it may wait for several descriptors at once.
    pub fn may_multiplex(&self, registers: &[u64; 6]) -> bool {
        match self.name {
            "poll" | "ppoll" | "ppoll_time64" => registers[1] as u32 > 1,
            "select" | "_newselect" | "pselect6" | "pselect6_time64" => registers[0] as u32 > 0,
            _ => self.is_epoll_wait(),
        }
    }

    /// Whether `--requests` must see it.
    pub fn concerns_traffic(&self) -> bool {
        !self.movements().is_empty() || self.name == "close" || self.may_multiplex(&[u64::MAX; 6])
    }
}
