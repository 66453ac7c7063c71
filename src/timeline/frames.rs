//! The probed functions that a thread is inside of, for pairing each return with its call.
//!
//! A call is known by its place on the stack and its return address. longjmp and exceptions leave
//! calls that never return, and a later call in the same place replaces those. A signal's handler or a
//! fiber leaves them only for a while, and is told from a jump by how far the stack pointer has moved.

use std::collections::VecDeque;

use crate::model::{FileAddress, Stack, Suspension, Timestamp};

/// Deeper calls are not tracked. A stack of 8 MiB holds no more frames of 32 bytes.
const DEEPEST: usize = 1 << 18;
const MOST_LEFT: usize = 1024;
/// Code that runs no farther than this from a frame is on the same stack. Another stack that is
/// in use has more room than this beneath its code: the kernel's least for a signal is as much.
const SAME_STACK: u64 = 2048;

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
    /// The thread has gone to another stack, and may come back.
    pub is_suspended: bool,
}

#[derive(Default)]
pub struct Frames {
    /// Outermost first.
    active: Vec<OpenCall>,
    /// Calls that the stack pointer has left, latest first. Even one that seems to have been left for
    /// good is kept, so that no return goes without its call.
    left: VecDeque<OpenCall>,
    /// What has become of the calls that are shown, since this was last emptied.
    pub news: Vec<Suspension>,
}

fn tell(news: &mut Vec<Suspension>, call: &OpenCall, is_abandoned: bool) {
    if call.is_suspended && call.indents {
        news.push(Suspension { entered: call.time, is_abandoned });
    }
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.active.is_empty() && self.left.is_empty()
    }

    /// The thread runs with its stack at `position`.
    pub fn move_to(&mut self, position: u64) {
        let kept = self.active.partition_point(|call| call.key.position >= position);
        // A jump leaves the frame just beneath where it lands, the one just beneath that, and so on.
        let mut landing = position;
        for mut call in self.active.split_off(kept) {
            if landing.saturating_sub(call.key.position) > SAME_STACK {
                self.suspend(call);
            } else {
                landing = call.key.position;
                tell(&mut self.news, &call, true);
                call.is_suspended = false;
                self.left.push_front(call);
            }
        }
        self.resume_around(position);
        while self.left.len() > MOST_LEFT
            && let Some(oldest) = self.left.pop_back()
        {
            tell(&mut self.news, &oldest, true);
        }
    }

    fn suspend(&mut self, mut call: OpenCall) {
        call.is_suspended = true;
        tell(&mut self.news, &call, false);
        self.left.push_front(call);
    }

    /// The thread may be back on the stack of suspended calls. Those that it has entered since are
    /// then on another.
    fn resume_around(&mut self, position: u64) {
        let (mut resumed, mut floor) = (Vec::<OpenCall>::new(), position);
        while let Some(at) = self.left.iter().position(|call| self.can_resume(call, floor))
            && let Some(call) = self.left.remove(at)
        {
            floor = call.key.position;
            resumed.push(call);
        }
        let Some(outermost) = resumed.last().map(|call| call.time) else { return };
        while let Some(later) = self.active.pop_if(|call| call.time > outermost) {
            self.suspend(later);
        }
        self.active.extend(resumed.into_iter().rev());
    }

    /// Whether it is just above `floor`, where no other call has taken its place.
    fn can_resume(&self, call: &OpenCall, floor: u64) -> bool {
        let is_near = call.key.position.checked_sub(floor).is_some_and(|it| it <= SAME_STACK);
        let is_overwritten = || {
            self.active.last().is_some_and(|last| {
                last.key.position <= call.key.position + SAME_STACK && last.time > call.time
            })
        };
        call.is_suspended && is_near && !is_overwritten()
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
        self.move_to(position);
        let is_stale = |call: &OpenCall| call.key.position == position && is_stale(call);
        while let Some(stale) = self.active.pop_if(|call| is_stale(call)) {
            tell(&mut self.news, &stale, true);
        }
        self.left
            .iter()
            .filter(|call| is_stale(call))
            .for_each(|call| tell(&mut self.news, call, true));
        self.left.retain(|call| !is_stale(call));
    }

    pub fn open(&mut self, call: OpenCall) {
        if self.active.len() < DEEPEST {
            self.active.push(call);
        }
    }

    /// Removes the calls that an instruction of `owners` ends, innermost first. After tail calls
    /// there are several.
    pub fn close(&mut self, key: Key, owners: &[FileAddress]) -> Vec<OpenCall> {
        self.move_to(key.position);
        let ends = |call: &OpenCall| {
            call.key == key && (call.in_tail_call || owners.contains(&call.owner))
        };
        let mut ended: Vec<_> =
            std::iter::from_fn(|| self.active.pop_if(|call| ends(call))).collect();
        while let Some(index) = self.left.iter().rposition(ends) {
            ended.extend(self.left.remove(index));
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
