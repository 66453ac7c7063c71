//! The probed functions that a thread is inside of, for pairing each return with its call.
//!
//! A call is known by its place on the stack and its return address. longjmp and exceptions leave
//! calls that never return, and a later call in the same place replaces those.

use std::collections::VecDeque;

use crate::model::{FileAddress, Stack, Timestamp};

/// Deeper calls are not tracked. A stack of 8 MiB holds no more frames of 32 bytes.
const DEEPEST: usize = 1 << 18;
const MOST_SUSPENDED: usize = 1024;

/// Where a call's return address is, and what it is. A deeper call has a lower position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub position: u64,
    pub return_address: u64,
}

pub struct OpenCall {
    pub key: Key,
    pub owner: FileAddress,
    pub event: usize,
    pub time: Timestamp,
    /// The slots of its entry. None for a call that was filtered out.
    pub copied: Option<Vec<u8>>,
    /// For a call whose entry is not shown.
    pub stack: Option<Stack>,
    /// Among the calls of its own kind.
    pub depth: usize,
    /// How many calls and spans of other kinds were around it at its entry.
    pub outer_depth: usize,
    /// Whether the events within it are indented.
    pub indents: bool,
    /// It has jumped to another function, whose return is its own.
    pub in_tail_call: bool,
}

#[derive(Default)]
pub struct Frames {
    /// Outermost first.
    active: Vec<OpenCall>,
    /// Calls that the stack pointer has left: for good, or for a signal's or a coroutine's stack.
    suspended: VecDeque<OpenCall>,
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.active.is_empty() && self.suspended.is_empty()
    }

    /// How many shown calls are around code that runs with the stack at `position`.
    pub fn depth_at(&mut self, position: u64) -> usize {
        while let Some(left) = self.active.pop_if(|call| call.key.position < position) {
            self.suspended.push_front(left);
            self.suspended.truncate(MOST_SUSPENDED);
        }
        self.depth()
    }

    pub fn depth(&self) -> usize {
        self.active.last().map_or(0, |call| call.depth + usize::from(call.indents))
    }

    /// Makes way for a new call of `owner`, and returns its depth. A function can be several events,
    /// which are entered in the order of their indices.
    pub fn clear_place(&mut self, key: Key, owner: FileAddress, event: usize) -> usize {
        self.remove_at(key.position, |call| {
            call.key != key || !(call.in_tail_call || (call.owner == owner && call.event < event))
        });
        self.depth()
    }

    /// Forgets the calls in one place, whose returns have been counted as lost.
    pub fn discard(&mut self, key: Key) {
        self.remove_at(key.position, |_| true);
    }

    fn remove_at(&mut self, position: u64, is_stale: impl Fn(&OpenCall) -> bool) {
        self.depth_at(position);
        let is_stale = |call: &OpenCall| call.key.position == position && is_stale(call);
        while self.active.pop_if(|call| is_stale(call)).is_some() {}
        self.suspended.retain(|call| !is_stale(call));
    }

    pub fn open(&mut self, call: OpenCall) {
        if self.active.len() < DEEPEST {
            self.active.push(call);
        }
    }

    /// Removes the calls that an instruction of `owners` ends, innermost first. After tail calls
    /// there are several.
    pub fn close(&mut self, key: Key, owners: &[FileAddress]) -> Vec<OpenCall> {
        self.depth_at(key.position);
        let ends = |call: &OpenCall| {
            call.key == key && (call.in_tail_call || owners.contains(&call.owner))
        };
        let mut ended: Vec<_> =
            std::iter::from_fn(|| self.active.pop_if(|call| ends(call))).collect();
        while let Some(index) = self.suspended.iter().rposition(ends) {
            ended.extend(self.suspended.remove(index));
        }
        ended
    }
}

/// The spans that a thread is inside of, outermost first. They need not nest as calls do.
#[derive(Default)]
pub struct Spans(Vec<OpenCall>);

impl Spans {
    pub fn depth(&self) -> usize {
        self.0.last().map_or(0, |span| span.depth + usize::from(span.indents))
    }

    pub fn open(&mut self, span: OpenCall) {
        if self.0.len() < DEEPEST {
            self.0.push(span);
        }
    }

    /// The latest that `owner` ends.
    pub fn close(&mut self, owner: FileAddress) -> Option<OpenCall> {
        Some(self.0.remove(self.0.iter().rposition(|span| span.owner == owner)?))
    }

    pub fn discard(&mut self, owner: FileAddress) {
        self.0.retain(|span| span.owner != owner);
    }
}
