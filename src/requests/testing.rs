//! A client's connection, fed by hand.

use super::connection::{Connection, Ending};
use super::pending::Caller;
use super::protocols::Shared;
use super::transfer::Piece;
use crate::model::{Comm, Exchange, Pid, Strand, Tid, Timestamp};

/// One call's bytes: whether they are sent, those that were copied, and how many more there were.
pub type Moved<'a> = (bool, &'a [u8], u64);

/// All requests, once the connection has been closed.
pub fn converse<'a>(
    is_stream: bool,
    may_be_midway: bool,
    calls: impl IntoIterator<Item = Moved<'a>>,
) -> Vec<Exchange> {
    let (mut shared, mut connection) =
        (Shared::new(true), Connection::new(is_stream, false, may_be_midway));
    for (time, (sends, head, gap)) in (0..).map(Timestamp).zip(calls) {
        let (pid, tid, comm) = (Pid(1), Tid(1), Comm::default());
        let caller = Caller {
            began: time,
            ended: time,
            pid,
            tid,
            comm,
            strand: Strand::Thread(tid),
            stack: None,
        };
        let piece =
            Piece { size: head.len() as u64 + gap, head, is_first: true, ..Piece::default() };
        connection.carry_piece(sends.into(), piece, &caller, &mut shared);
    }
    connection.end(Ending::Closed, &mut shared);
    assert_eq!((shared.buffered, shared.pending_count()), (0, 0));
    shared.ended.into_iter().map(|pending| pending.exchange).collect()
}

/// For the fuzzers. Each call is a byte of flags, one of length, and its bytes.
pub fn converse_at_random(mut bytes: &[u8]) {
    let mut calls = Vec::new();
    while let [flags, length, rest @ ..] = bytes {
        let head;
        (head, bytes) = rest.split_at(rest.len().min(usize::from(*length)));
        calls.push((flags & 1 == 1, head, if flags & 2 == 0 { 0 } else { u64::from(flags >> 2) }));
    }
    for (is_stream, may_be_midway) in [(true, false), (true, true), (false, false)] {
        converse(is_stream, may_be_midway, calls.iter().copied());
    }
}
