//! One end of a connection: its two streams of bytes, and the protocol that they turn out to have.
//!
//! A protocol is told only from the start of what one call has moved. After a gap that it cannot
//! pass over, the connection is as one that has just been met.

use super::pending::{Caller, Pending};
use super::protocols::{self, Context, Datagrams, Decoder, Guess, Shared, Side, Step};
use super::transfer::{Piece, Transfer};
use crate::model::Timestamp;

/// No decoder needs more of a message at once.
const LONGEST_BUFFER: usize = 128 << 10;
/// In all connections together.
const MOST_BUFFERED: usize = 64 << 20;
const MOST_PENDING: usize = 1 << 18;
/// A pipelined connection that was joined midway is trusted after so many turns in which requests
/// and responses have come out even, or after so long with none pending.
const TURNS_ON_TRIAL: u32 = 3;
const QUIET_NS: u64 = 100_000_000;
const MOST_ON_TRIAL: usize = 4096;

#[derive(Default)]
struct Stream {
    /// The start of a message that is not whole, and the time of its first byte.
    buffer: Vec<u8>,
    began: Timestamp,
    /// So many of the next bytes are not looked at. The requests of `ending` end with them.
    skip: u64,
    ending: Vec<Pending>,
    /// The rest of this message is passed over, until the end of a buffer shows it to be over.
    is_unframed: bool,
    last_number: u32,
    last_time: Timestamp,
}

enum State {
    Unknown,
    Encrypted,
    Known {
        decoder: Box<dyn Decoder>,
        is_server: bool,
    },
    Datagrams(Datagrams),
    /// It holds nothing more that is a request.
    Over,
}

/// The responses may be those of earlier requests, so what has ended is held back.
#[derive(Default)]
struct Trial {
    even_turns: u32,
    ended: Vec<Pending>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Closed,
    /// The trace has ended, or rtrace has lost its place.
    Unseen,
}

pub enum Reading {
    Whole,
    Interrupted,
    Unknown,
    Encrypted,
}

pub struct Connection {
    pub peer: Option<String>,
    is_tls: bool,
    /// What it receives, and what it sends.
    streams: [Stream; 2],
    state: State,
    trial: Option<Trial>,
    may_be_midway: bool,
    has_carried: bool,
    has_had_protocol: bool,
    /// Whether its bytes are surely of its protocol, and not a body that looks so.
    is_certain: bool,
    was_interrupted: bool,
    losses_before: u64,
}

impl Connection {
    pub fn new(is_stream: bool, is_tls: bool, may_be_midway: bool) -> Self {
        Self {
            peer: None,
            is_tls,
            streams: Default::default(),
            state: if is_stream { State::Unknown } else { State::Datagrams(Datagrams::default()) },
            trial: None,
            may_be_midway,
            has_carried: false,
            has_had_protocol: false,
            is_certain: true,
            was_interrupted: false,
            losses_before: 0,
        }
    }

    pub fn reading(&self) -> Reading {
        match self.state {
            _ if self.was_interrupted => Reading::Interrupted,
            State::Encrypted => Reading::Encrypted,
            State::Unknown if self.has_carried && !self.has_had_protocol => Reading::Unknown,
            _ => Reading::Whole,
        }
    }

    pub fn has_datagrams(&self) -> bool {
        matches!(self.state, State::Datagrams(_))
    }

    pub fn has_deadline(&self) -> bool {
        matches!(&self.state, State::Datagrams(all) if !all.is_idle())
            || self.trial.as_ref().is_some_and(|trial| !trial.ended.is_empty())
    }

    /// Sets those of the last transfer in each direction, and returns what they were.
    pub fn swap_numbers(&mut self, numbers: [u32; 2]) -> [u32; 2] {
        [0, 1].map(|side| std::mem::replace(&mut self.streams[side].last_number, numbers[side]))
    }

    pub fn carry(&mut self, transfer: &Transfer<'_>, caller: &Caller, shared: &mut Shared) {
        let (direction, number) = (usize::from(transfer.sends), transfer.number);
        let last = std::mem::replace(&mut self.streams[direction].last_number, number);
        if number != 0 && number != last.wrapping_add(1) {
            self.may_be_midway = true;
            self.lose_place(shared);
        }
        self.losses_before = shared.losses;
        let mut size = 0;
        let is_whole = transfer.each_piece(|piece| {
            size += piece.size;
            self.carry_piece(direction, piece, caller, shared)
        });
        if !is_whole {
            self.lose_place(shared);
        } else if size == 0
            && !transfer.sends
            && matches!(self.state, State::Known { is_server: false, .. })
        {
            self.end(Ending::Closed, shared);
        }
    }

    pub fn carry_piece(
        &mut self,
        direction: usize,
        piece: Piece<'_>,
        caller: &Caller,
        shared: &mut Shared,
    ) {
        if piece.size == 0 {
            return;
        }
        (self.has_carried, self.streams[direction].last_time) = (true, caller.ended);
        match &mut self.state {
            State::Encrypted | State::Over => return,
            State::Datagrams(all) if piece.is_first => {
                let peer = piece.peer.map(|address| address.to_string()).or(self.peer.clone());
                return all.read(piece.head, piece.size, direction == 1, peer, caller, shared);
            }
            State::Datagrams(_) => return,
            State::Unknown => {
                if !self.recognise(direction, &piece, caller, shared) {
                    return;
                }
            }
            State::Known { .. } => {}
        }
        let stream = &mut self.streams[direction];
        if !stream.is_unframed {
            self.feed(direction, piece.head, caller, shared);
        }
        let head = if self.streams[direction].is_unframed { 0 } else { piece.head.len() as u64 };
        if piece.size > head {
            let tail = if piece.size == piece.head.len() as u64 { piece.head } else { piece.tail };
            self.pass_gap(direction, piece.size - head, tail, caller, shared);
        }
        self.judge_trial(direction, shared);
    }

    /// Returns whether the piece is for a decoder. Its stream keeps all that came before it.
    fn recognise(
        &mut self,
        direction: usize,
        piece: &Piece<'_>,
        caller: &Caller,
        shared: &mut Shared,
    ) -> bool {
        self.clear(1 - direction, shared);
        let stream = &mut self.streams[direction];
        if stream.buffer.is_empty() && !piece.is_first {
            return false;
        }
        let joined = if stream.buffer.is_empty() {
            Vec::new()
        } else {
            [&stream.buffer, piece.head].concat()
        };
        let bytes = if joined.is_empty() { piece.head } else { &joined };
        if !self.is_tls && matches!(bytes, [0x16 | 0x17, 3, 0..=4, _, _, ..]) {
            self.clear(direction, shared);
            self.state = State::Encrypted;
            return false;
        }
        match protocols::recognise(bytes) {
            Guess::Yes(decoder, side) => {
                self.trial =
                    (self.may_be_midway && decoder.is_often_pipelined()).then(Trial::default);
                let is_server = (side == Side::Request) == (direction == 0);
                (self.state, self.has_had_protocol) = (State::Known { decoder, is_server }, true);
                true
            }
            Guess::Maybe
                if piece.size == piece.head.len() as u64
                    && self.keep(direction, piece.head, caller.began, shared) =>
            {
                false
            }
            _ => {
                let had_start = !self.streams[direction].buffer.is_empty();
                self.clear(direction, shared);
                self.is_certain = false;
                had_start && self.recognise(direction, piece, caller, shared)
            }
        }
    }

    /// Returns whether there was room.
    fn keep(
        &mut self,
        direction: usize,
        bytes: &[u8],
        began: Timestamp,
        shared: &mut Shared,
    ) -> bool {
        let stream = &mut self.streams[direction];
        if stream.buffer.len() + bytes.len() > LONGEST_BUFFER
            || shared.buffered + bytes.len() > MOST_BUFFERED
        {
            return false;
        }
        if stream.buffer.is_empty() {
            stream.began = began;
        }
        stream.buffer.extend_from_slice(bytes);
        shared.buffered += bytes.len();
        true
    }

    fn clear(&mut self, direction: usize, shared: &mut Shared) -> Vec<u8> {
        let buffer = std::mem::take(&mut self.streams[direction].buffer);
        shared.buffered -= buffer.len();
        buffer
    }

    /// Runs `work` on the decoder, and keeps the requests that it ends.
    fn decode<T>(
        &mut self,
        direction: usize,
        caller: &Caller,
        began: Timestamp,
        shared: &mut Shared,
        work: impl FnOnce(&mut dyn Decoder, Side, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let State::Known { decoder, is_server } = &mut self.state else { return None };
        let side = if *is_server == (direction == 0) { Side::Request } else { Side::Response };
        let ended = &mut self.streams[direction].ending;
        Some(work(
            &mut **decoder,
            side,
            &mut Context { caller, began, is_server: *is_server, shared, ended },
        ))
    }

    fn feed(&mut self, direction: usize, fresh: &[u8], caller: &Caller, shared: &mut Shared) {
        let (mut joined, mut began) =
            (self.clear(direction, shared), self.streams[direction].began);
        let mut bytes = fresh;
        if joined.is_empty() {
            began = caller.began;
        } else {
            joined.extend_from_slice(fresh);
            bytes = &joined;
        }
        loop {
            bytes = &bytes[self.skip(direction, bytes.len() as u64, caller, shared) as usize..];
            if bytes.is_empty() {
                return;
            }
            let step = self.decode(direction, caller, began, shared, |decoder, side, context| {
                decoder.read(side, bytes, context)
            });
            let next = match step {
                None => return,
                Some(Step::Take(size)) if size > 0 && shared.pending_count() <= MOST_PENDING => {
                    (self.streams[direction].skip, began) = (size, caller.began);
                    continue;
                }
                Some(Step::More) if self.keep(direction, bytes, began, shared) => return,
                Some(Step::Take(_) | Step::More | Step::Lost) => return self.lose_place(shared),
                Some(Step::Switch) => State::Unknown,
                Some(Step::Over) => State::Over,
            };
            self.skip(direction, 0, caller, shared);
            self.end(Ending::Unseen, shared);
            self.state = next;
            return;
        }
    }

    /// Passes over up to `available` bytes, and returns how many.
    fn skip(
        &mut self,
        direction: usize,
        available: u64,
        caller: &Caller,
        shared: &mut Shared,
    ) -> u64 {
        let stream = &mut self.streams[direction];
        let skipped = stream.skip.min(available);
        stream.skip -= skipped;
        if stream.skip == 0 && !stream.ending.is_empty() {
            let mut ending = std::mem::take(&mut stream.ending);
            for mut pending in ending.drain(..) {
                pending.end_at(caller.ended);
                self.is_certain = true;
                self.emit(pending, shared);
            }
            self.streams[direction].ending = ending;
        }
        skipped
    }

    fn pass_gap(
        &mut self,
        direction: usize,
        size: u64,
        tail: &[u8],
        caller: &Caller,
        shared: &mut Shared,
    ) {
        let is_between_messages = self.streams[direction].buffer.is_empty();
        let rest =
            size - if is_between_messages { self.skip(direction, size, caller, shared) } else { 0 };
        if rest == 0 {
            return;
        }
        let unread = rest + self.clear(direction, shared).len() as u64;
        let pass = |decoder: &mut dyn Decoder, side, context: &mut Context<'_>| {
            decoder.pass_over(side, unread, tail, context)
        };
        match self.decode(direction, caller, caller.began, shared, pass) {
            Some(Some(is_over)) => {
                self.streams[direction].is_unframed = !is_over;
                self.skip(direction, 0, caller, shared);
            }
            Some(None) => self.lose_place(shared),
            None => {}
        }
    }

    fn emit(&mut self, mut pending: Pending, shared: &mut Shared) {
        (pending.exchange.peer, pending.exchange.is_tls) = (self.peer.clone(), self.is_tls);
        match &mut self.trial {
            Some(trial) => trial.ended.push(pending),
            None => shared.emit(pending),
        }
    }

    fn judge_trial(&mut self, direction: usize, shared: &mut Shared) {
        let (Some(trial), State::Known { decoder, is_server }) = (&mut self.trial, &self.state)
        else {
            return;
        };
        trial.even_turns += u32::from(
            *is_server == (direction == 1)
                && decoder.is_idle()
                && self.streams[direction].skip == 0,
        );
        if trial.even_turns > TURNS_ON_TRIAL {
            self.acquit(shared);
        } else if trial.ended.len() > MOST_ON_TRIAL {
            self.lose_place(shared);
        }
    }

    fn acquit(&mut self, shared: &mut Shared) {
        self.trial
            .take()
            .into_iter()
            .flat_map(|trial| trial.ended)
            .for_each(|pending| shared.emit(pending));
    }

    pub fn advance(&mut self, now: Timestamp, shared: &mut Shared) {
        let is_quiet =
            self.streams.iter().all(|stream| now.nanos_since(stream.last_time) > QUIET_NS);
        match &mut self.state {
            State::Datagrams(all) => all.time_out(now, shared),
            State::Known { decoder, .. } if is_quiet && decoder.is_idle() => self.acquit(shared),
            _ => {}
        }
    }

    fn lose_place(&mut self, shared: &mut Shared) {
        if matches!(self.state, State::Known { .. }) {
            self.trial = None;
            self.end(Ending::Unseen, shared);
            (self.was_interrupted, self.may_be_midway, self.is_certain) = (true, true, false);
        }
    }

    pub fn awaits_responses(&self) -> bool {
        let State::Known { decoder, is_server: false } = &self.state else { return false };
        (!decoder.is_idle() && !decoder.ends_with_connection()) || self.streams[0].skip > 0
    }

    /// Tells of every request that is pending, and forgets the protocol.
    pub fn end(&mut self, ending: Ending, shared: &mut Shared) {
        let has_failed = ending == Ending::Closed && self.losses_before == shared.losses;
        let (mut unanswered, mut last_response) = (Vec::new(), Timestamp(0));
        for direction in 0..2 {
            self.clear(direction, shared);
            let stream = &mut self.streams[direction];
            (stream.skip, stream.is_unframed) = (0, false);
            unanswered.append(&mut stream.ending);
        }
        let mut is_whole = false;
        match &mut self.state {
            State::Datagrams(all) => return all.end(has_failed, shared),
            State::Known { decoder, is_server } => {
                (is_whole, last_response) = (
                    has_failed && decoder.ends_with_connection(),
                    self.streams[usize::from(*is_server)].last_time,
                );
                unanswered.extend(decoder.take_pending());
                self.state = State::Unknown;
            }
            _ => {}
        }
        self.acquit(shared);
        if !self.is_certain && !is_whole {
            self.was_interrupted |= !unanswered.is_empty();
            return;
        }
        for mut pending in unanswered {
            if is_whole && pending.exchange.code.is_some() {
                pending.end_at(last_response);
            } else {
                pending.exchange.has_failed |= has_failed;
            }
            self.emit(pending, shared);
        }
    }
}
