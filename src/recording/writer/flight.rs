//! For `--last`: holds each event's bytes back, and writes only those of the events that are shown.
//!
//! Mappings, forks and names are always written, in their place among those.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Tid, Timestamp};

/// An event is held for longer than it is wanted, since not all that are captured are shown.
const SPARE_EVENTS: u64 = 1 << 16;
const MOST_BYTES: usize = 256 << 20;

/// An event's thread and time. The end of a thread has the time zero.
pub type Key = (Tid, Timestamp);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Piece {
    Context,
    Entry(Key),
    Exit(Key),
    Whole(Key),
    /// That of a thread, and of the call that it is in.
    End(Key),
}

pub struct Flight {
    most_pieces: usize,
    /// Each with its size in `bytes`.
    pieces: VecDeque<(Piece, usize)>,
    bytes: VecDeque<u8>,
    /// The entries that have left `pieces` while their calls went on.
    open: FxHashMap<Tid, (Timestamp, Box<[u8]>)>,
    /// When each thread entered its call.
    pub entered: FxHashMap<Tid, Timestamp>,
    wanted: FxHashSet<Key>,
    pub written: u64,
    /// How many that were wanted had been given up.
    pub missed: u64,
}

impl Flight {
    pub fn new(last: u64) -> Self {
        Self {
            most_pieces: 2 * (last + SPARE_EVENTS) as usize,
            pieces: VecDeque::new(),
            bytes: VecDeque::new(),
            open: FxHashMap::default(),
            entered: FxHashMap::default(),
            wanted: FxHashSet::default(),
            written: 0,
            missed: 0,
        }
    }

    /// Takes the bytes of `out` from `start` on, and leaves there any that are due.
    pub fn hold(&mut self, piece: Piece, out: &mut Vec<u8>, start: usize) {
        if out.len() == start || (piece == Piece::Context && self.pieces.is_empty()) {
            return;
        }
        self.bytes.extend(&out[start..]);
        self.pieces.push_back((piece, out.len() - start));
        out.truncate(start);
        while self.pieces.len() > self.most_pieces || self.bytes.len() > MOST_BYTES {
            self.pass_first(out);
        }
    }

    pub fn want(&mut self, key: Key) {
        self.wanted.insert(key);
    }

    fn pass_first(&mut self, out: &mut Vec<u8>) {
        let Some((piece, size)) = self.pieces.pop_front() else { return };
        // Most are a call that nobody wants, whose bytes need no copying.
        if let Piece::Entry(key) = piece
            && !self.wanted.contains(&key)
            && let Some((_, exit_size)) =
                self.pieces.pop_front_if(|(next, _)| *next == Piece::Exit(key))
        {
            self.bytes.drain(..size + exit_size);
            return;
        }
        let bytes: Box<[u8]> = self.bytes.drain(..size).collect();
        match piece {
            Piece::Context => out.extend(bytes),
            Piece::Entry(key) if self.wanted.contains(&key) => out.extend(bytes),
            Piece::Entry((tid, time)) => _ = self.open.insert(tid, (time, bytes)),
            Piece::Whole(key) => {
                if self.take_wish(key) {
                    out.extend(bytes);
                }
            }
            Piece::Exit(key) | Piece::End(key) => {
                let is_call_wanted = self.take_wish(key);
                let is_end_wanted =
                    piece == Piece::End(key) && self.take_wish((key.0, Timestamp(0)));
                let entry = self.take_entry(key);
                if is_call_wanted {
                    out.extend(entry);
                }
                if is_call_wanted || is_end_wanted {
                    out.extend(bytes);
                }
            }
        }
    }

    fn take_wish(&mut self, key: Key) -> bool {
        let is_wanted = self.wanted.remove(&key);
        self.written += u64::from(is_wanted);
        is_wanted
    }

    /// Nothing if it has been written.
    fn take_entry(&mut self, (tid, time): Key) -> Box<[u8]> {
        match self.open.remove(&tid) {
            Some((entered, bytes)) if entered == time => bytes,
            _ => Box::default(),
        }
    }

    /// Writes all that is wanted so far, so that it outlives a recorder that is killed.
    pub fn release(&mut self, out: &mut Vec<u8>) {
        if self.wanted.is_empty() {
            return;
        }
        let is_wanted = |&(piece, _): &(Piece, _)| match piece {
            Piece::Exit(key) | Piece::Whole(key) => self.wanted.contains(&key),
            Piece::End((tid, _)) => self.wanted.contains(&(tid, Timestamp(0))),
            Piece::Context | Piece::Entry(_) => false,
        };
        let count = self.pieces.iter().rposition(is_wanted).map_or(0, |at| at + 1);
        (0..count).for_each(|_| self.pass_first(out));
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        while !self.pieces.is_empty() {
            self.pass_first(out);
        }
        // The calls that are still in progress.
        for key in self.entered.clone() {
            if self.take_wish(key) {
                out.extend(self.take_entry(key));
            }
        }
        self.missed = self.wanted.len() as u64;
    }
}
