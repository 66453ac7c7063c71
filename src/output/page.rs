//! What an answer writes its text with, so that it looks like the events around it.

use std::ops::{Deref, DerefMut};

use super::text::Text;
use super::{Append, Options, Role, escape};
use crate::model::{Comm, Event, Stack, Syscall};

const STACK_INDENT: usize = 8;

/// A buffer that also knows the colours and the notation.
pub struct Page<'a> {
    out: &'a mut Vec<u8>,
    text: Text,
    top: Option<usize>,
}

impl<'a> Page<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>, options: &Options) -> Self {
        Self { out, text: Text::new(options), top: options.top }
    }

    /// How many rows a list is to have, which is `usual` without `--top`.
    pub fn listed(&self, usual: usize) -> usize {
        self.top.unwrap_or(usual)
    }

    /// For any text from the target.
    pub fn name(&mut self, bytes: &[u8]) {
        escape::name(self.out, bytes);
    }

    /// The same in a colour.
    pub fn paint(&mut self, role: Role, bytes: impl AsRef<[u8]>) {
        self.text.notation.palette.paint(self.out, role, |out| escape::name(out, bytes.as_ref()));
    }

    pub fn thread(&mut self, comm: Comm, id: u32) {
        self.name(comm.as_bytes());
        self.format(format_args!("/{id}"));
    }

    pub fn count(&mut self, count: usize, one: &str, many: &str) {
        self.format(format_args!("{count} {}", if count == 1 { one } else { many }));
    }

    pub fn call(&mut self, call: &Syscall) {
        self.text.call(self.out, call);
    }

    /// Whole lines, without a time.
    pub fn event(&mut self, event: &Event) {
        self.thread(event.comm, event.tid.0);
        self.push(b' ');
        self.text.body(self.out, event);
        self.stack(event.stack.as_ref());
    }

    pub fn stack(&mut self, stack: Option<&Stack>) {
        if let Some(stack) = stack {
            self.text.stack(self.out, stack, STACK_INDENT);
        }
    }

    /// A stack's most telling frame, on the current line.
    pub fn site(&mut self, stack: &Stack) {
        self.text.notation.site(self.out, stack);
    }

    pub fn loss(&mut self, count: u64) {
        self.text.notation.loss(self.out, count);
        self.push(b'\n');
    }
}

impl Deref for Page<'_> {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        self.out
    }
}

impl DerefMut for Page<'_> {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        self.out
    }
}
