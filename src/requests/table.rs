//! All connections, from their first bytes to their end.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::connection::{Connection, Ending, Reading};
use super::pending::Caller;
use super::protocols::Shared;
use super::transfer::{self, Transfer};
use crate::model::{Pid, Timestamp};

const MOST_CONNECTIONS: usize = 1 << 17;
/// A socket may live on under another descriptor, so its requests wait so long after a close.
const GRACE_NS: u64 = 1_000_000_000;

/// How a process knows a connection: by a descriptor, or by the address of a TLS session.
pub type Handle = (Pid, u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Inode(u64),
    Session(Handle),
}

struct Entry {
    connection: Connection,
    /// That of its latest transfer.
    handle: Handle,
    closed: Option<Timestamp>,
    /// For a socket: whether a session has been seen to write to it.
    has_session: bool,
}

#[derive(Default)]
struct Unread {
    without_plaintext: u64,
    unknown: u64,
    interrupted: u64,
    without_room: u64,
}

pub struct Table {
    pub shared: Shared,
    entries: FxHashMap<Key, Entry>,
    handles: BTreeMap<Handle, Key>,
    /// The kernel numbers transfers by a session's address, and so goes on from these when one is used again.
    freed_numbers: BTreeMap<Handle, [u32; 2]>,
    /// Those that have something to do when some time has passed.
    timed: BTreeSet<Key>,
    /// The processes that have plaintext which no socket is known for, as node has.
    has_loose_sessions: FxHashSet<Pid>,
    has_attached: bool,
    unread: Unread,
}

impl Table {
    pub fn new(shows_secrets: bool, has_attached: bool) -> Self {
        Self {
            shared: Shared::new(shows_secrets),
            entries: FxHashMap::default(),
            handles: BTreeMap::new(),
            freed_numbers: BTreeMap::new(),
            timed: BTreeSet::new(),
            has_loose_sessions: FxHashSet::default(),
            has_attached,
            unread: Unread::default(),
        }
    }

    pub fn carry(&mut self, handle: Handle, caller: &Caller, transfer: &Transfer<'_>) {
        let key = transfer.socket.map_or(Key::Session(handle), |socket| Key::Inode(socket.inode));
        if self
            .entries
            .get(&key)
            .is_none_or(|entry| entry.handle != handle || entry.closed.is_some())
            && !self.open(key, handle, transfer, caller.ended)
        {
            return;
        }
        let Some(entry) = self.entries.get_mut(&key) else { return };
        if let Some(socket) = &transfer.socket
            && (entry.connection.peer.is_none() || entry.connection.has_datagrams())
        {
            entry.connection.peer = transfer::peer_of(socket);
        }
        entry.connection.carry(transfer, caller, &mut self.shared);
        if entry.connection.has_deadline() {
            self.timed.insert(key);
        }
        if transfer.socket.is_none() && transfer.sends && entry.connection.peer.is_none() {
            self.has_loose_sessions.insert(handle.0);
        }
    }

    /// Returns whether it is followed.
    fn open(&mut self, key: Key, handle: Handle, transfer: &Transfer<'_>, now: Timestamp) -> bool {
        let families = [libc::AF_INET, libc::AF_INET6, libc::AF_UNIX];
        if transfer.socket.is_some_and(|socket| !families.contains(&socket.family.into())) {
            return false;
        }
        let is_stream =
            transfer.socket.is_none_or(|socket| i32::from(socket.socket_type) == libc::SOCK_STREAM);
        self.add(key, handle, is_stream, now)
    }

    fn add(&mut self, key: Key, handle: Handle, is_stream: bool, now: Timestamp) -> bool {
        if self.entries.len() >= MOST_CONNECTIONS && !self.entries.contains_key(&key) {
            self.unread.without_room += 1;
            return false;
        }
        // A `dup2` closes a descriptor too.
        if self.handles.get(&handle).is_some_and(|known| *known != key) {
            self.close(handle, now);
        }
        self.handles.insert(handle, key);
        let new = || Entry {
            connection: Connection::new(
                is_stream,
                matches!(key, Key::Session(_)),
                self.has_attached,
            ),
            handle,
            closed: None,
            has_session: false,
        };
        let entry = self.entries.entry(key).or_insert_with(new);
        (entry.handle, entry.closed) = (handle, None);
        if let Key::Session(session) = key
            && let Some(numbers) = self.freed_numbers.remove(&session)
        {
            entry.connection.swap_numbers(numbers);
        }
        true
    }

    /// The session has written to the socket.
    pub fn join(&mut self, session: Handle, socket: Handle) {
        let Some(entry) = self.handles.get(&socket).and_then(|key| self.entries.get_mut(key))
        else {
            return;
        };
        if session == socket || std::mem::replace(&mut entry.has_session, true) {
            return;
        }
        let (key, peer) = (Key::Session(session), entry.connection.peer.clone());
        if self.add(key, session, true, Timestamp(0)) {
            self.entries.entry(key).and_modify(|entry| entry.connection.peer = peer);
        }
    }

    pub fn move_session(&mut self, old: Handle, new: Handle) {
        let Some(mut entry) = self.entries.remove(&Key::Session(old)) else { return };
        let key = Key::Session(new);
        entry.handle = new;
        let numbers = self.freed_numbers.remove(&new).unwrap_or_default();
        self.keep_numbers(old, entry.connection.swap_numbers(numbers));
        self.handles.remove(&old);
        self.handles.insert(new, key);
        self.entries.insert(key, entry);
        self.timed.insert(key);
    }

    fn keep_numbers(&mut self, session: Handle, numbers: [u32; 2]) {
        if self.freed_numbers.len() < MOST_CONNECTIONS {
            self.freed_numbers.insert(session, numbers);
        }
    }

    pub fn close(&mut self, handle: Handle, now: Timestamp) {
        let Some(key) = self.handles.remove(&handle) else { return };
        let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.handle == handle) else {
            return;
        };
        // A session's address is soon another's.
        if matches!(key, Key::Inode(_)) && entry.connection.awaits_responses() {
            entry.closed = Some(now);
            self.timed.insert(key);
        } else {
            self.remove(key, Ending::Closed);
        }
    }

    pub fn close_all_of(&mut self, pid: Pid, now: Timestamp) {
        let own: Vec<_> =
            self.handles.range((pid, 0)..=(pid, u64::MAX)).map(|(handle, _)| *handle).collect();
        own.into_iter().for_each(|handle| self.close(handle, now));
        self.has_loose_sessions.remove(&pid);
        self.freed_numbers.extract_if((pid, 0)..=(pid, u64::MAX), |_, _| true).for_each(drop);
    }

    fn remove(&mut self, key: Key, ending: Ending) {
        let Some(mut entry) = self.entries.remove(&key) else { return };
        self.timed.remove(&key);
        if let Key::Session(session) = key {
            self.keep_numbers(session, entry.connection.swap_numbers([0; 2]));
        }
        entry.connection.end(ending, &mut self.shared);
        let is_read = entry.has_session || self.has_loose_sessions.contains(&entry.handle.0);
        match entry.connection.reading() {
            Reading::Encrypted if !is_read => self.unread.without_plaintext += 1,
            Reading::Unknown => self.unread.unknown += 1,
            Reading::Interrupted => self.unread.interrupted += 1,
            Reading::Whole | Reading::Encrypted => {}
        }
    }

    /// A request that is pending now may have had its response.
    pub fn note_loss(&mut self) {
        self.shared.losses += 1;
    }

    pub fn advance(&mut self, now: Timestamp) {
        for key in std::mem::take(&mut self.timed) {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            entry.connection.advance(now, &mut self.shared);
            match entry.closed {
                Some(time) if now.nanos_since(time) > GRACE_NS => self.remove(key, Ending::Closed),
                None if !entry.connection.has_deadline() => {}
                _ => _ = self.timed.insert(key),
            }
        }
    }

    pub fn finish(&mut self) -> Vec<String> {
        let all: BTreeMap<_, _> =
            self.entries.iter().map(|(key, entry)| (*key, entry.closed)).collect();
        for (key, closed) in all {
            self.remove(key, if closed.is_some() { Ending::Closed } else { Ending::Unseen });
        }
        let Unread { without_plaintext, unknown, interrupted, without_room } = self.unread;
        let counts = [
            (
                without_plaintext,
                "TLS connections whose plaintext could not be had, since it takes OpenSSL, GnuTLS, Go's crypto/tls or rustls with debug information, in a program that rtrace launches or attaches to",
            ),
            (
                unknown,
                "connections in which no request was found, since they have another protocol or are HTTP/2 from before the trace",
            ),
            (
                interrupted,
                "connections that could not be followed throughout, and so may lack requests or responses",
            ),
            (
                without_room,
                "transfers that were not read, since at most 131072 connections are followed at once",
            ),
        ];
        let said = counts.into_iter().filter(|(count, _)| *count > 0);
        said.map(|(count, what)| format!("{what}: {count}")).collect()
    }
}
