//! The protocols, each in a file of its own behind `Decoder`.

mod dns;
mod http1;
mod http2;
mod mysql;
mod names;
mod postgres;
mod redis;
mod sql;

use std::collections::VecDeque;
use std::rc::Rc;

use super::pending::{Caller, Pending};
use super::serving::Serving;
use crate::model::{Exchange, Protocol, Timestamp};
pub use dns::Datagrams;

/// Of a query or of a request's headers, no more is read.
const LONGEST_TEXT: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Request,
    Response,
}

pub enum Step {
    /// The same bytes are to come again, with those that follow.
    More,
    /// So many have been dealt with, which may be more than there are yet.
    Take(u64),
    /// They make no sense here.
    Lost,
    /// Another protocol follows.
    Switch,
    /// No more requests do.
    Over,
}

pub trait Decoder {
    /// `bytes` start where the last step on that side has ended, and are not empty.
    fn read(&mut self, side: Side, bytes: &[u8], context: &mut Context<'_>) -> Step;

    /// In place of `read`, for bytes that were not copied but for `tail`. Returns whether the message
    /// ends with them, or None if that cannot be told.
    fn pass_over(
        &mut self,
        _side: Side,
        _size: u64,
        _tail: &[u8],
        _context: &mut Context<'_>,
    ) -> Option<bool> {
        None
    }

    fn is_idle(&self) -> bool;

    fn take_pending(&mut self) -> Vec<Pending>;

    /// Whether the response in progress lasts until the connection is closed.
    fn ends_with_connection(&self) -> bool {
        false
    }

    /// Whether clients commonly send while responses are due, with only the order to pair them by.
    fn is_often_pipelined(&self) -> bool {
        false
    }
}

pub enum Guess {
    /// With the side that has sent those bytes.
    Yes(Box<dyn Decoder>, Side),
    /// More bytes will tell.
    Maybe,
    No,
}

impl Guess {
    fn request<D: Decoder + Default + 'static>(fits: Option<bool>) -> Self {
        match fits {
            Some(true) => Self::Yes(Box::new(D::default()), Side::Request),
            Some(false) => Self::No,
            None => Self::Maybe,
        }
    }
}

pub fn recognise(bytes: &[u8]) -> Guess {
    let all = [
        http2::recognise,
        http1::recognise,
        redis::recognise,
        postgres::recognise,
        mysql::recognise,
        dns::recognise,
    ];
    let mut best = Guess::No;
    if bytes.is_empty() {
        return best;
    }
    for recognise in all {
        match recognise(bytes) {
            Guess::No => {}
            Guess::Maybe => best = Guess::Maybe,
            found => return found,
        }
    }
    best
}

/// What all connections have in common.
#[derive(Default)]
pub struct Shared {
    pub shows_secrets: bool,
    pub serving: Serving,
    pub ended: VecDeque<Pending>,
    /// The bytes in all connections' buffers.
    pub buffered: usize,
    /// How often records have been lost.
    pub losses: u64,
    last_id: u64,
    /// Each pending request holds a clone.
    pending: Rc<()>,
}

impl Shared {
    pub fn new(shows_secrets: bool) -> Self {
        Self { shows_secrets, ..Self::default() }
    }

    pub fn pending_count(&self) -> usize {
        Rc::strong_count(&self.pending) - 1
    }

    pub fn emit(&mut self, pending: Pending) {
        self.ended.push_back(Pending { tokens: [None, None], ..pending });
    }
}

/// What a decoder knows of the call whose bytes it reads.
pub struct Context<'a> {
    pub caller: &'a Caller,
    /// When the first of those bytes were moved.
    pub began: Timestamp,
    pub is_server: bool,
    pub shared: &'a mut Shared,
    /// These end with the bytes of the current step.
    pub ended: &'a mut Vec<Pending>,
}

impl Context<'_> {
    /// `text` may hold secrets.
    fn begin(
        &mut self,
        protocol: Protocol,
        name: String,
        size: u64,
        text: impl FnOnce() -> Vec<u8>,
    ) -> Pending {
        let (shared, is_server, strand) = (&mut *self.shared, self.is_server, self.caller.strand);
        shared.last_id += 1;
        let exchange = Exchange {
            protocol: protocol as i32,
            is_server,
            name,
            request_bytes: size,
            text: shared.shows_secrets.then(text),
            id: shared.last_id,
            parent: if is_server { None } else { shared.serving.current(strand) },
            ..Exchange::default()
        };
        let served = if is_server { shared.serving.begin(strand, shared.last_id) } else { None };
        let caller = Caller { began: self.began, ..self.caller.clone() };
        Pending { exchange, caller, tokens: [Some(shared.pending.clone()), served] }
    }

    fn end(&mut self, pending: Pending) {
        self.ended.push(pending);
    }
}

/// As much of a message of `size` bytes as is ever read. None until that has come.
fn readable(bytes: &[u8], size: u64) -> Option<&[u8]> {
    bytes.get(..size.min(LONGEST_TEXT as u64) as usize)
}
