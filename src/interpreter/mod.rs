//! The frames of interpreted code, and their places among the native ones.
//!
//! An interpreter offers three things: a fetch program that copies a thread's frames during the
//! event, a [`Runtime`] for a file that holds it, and a [`Reader`] from the copy to a [`Chain`].
//! CPython, in `python/`, is the only one. Depends on `model`, `arch`, `binary`, `fetch` and `unwind`.

mod python;
mod splice;
mod thread_keys;

use std::ops::Range;
use std::rc::Rc;

pub use python::{Reader, Runtime, limits, program};
pub use splice::{Spliced, splice};

use crate::binary::Binary;
use crate::model::{FileAddress, Place};

/// An interpreter as one process has it.
#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    pub runtime: &'a Runtime,
    pub binary: &'a Binary,
    /// What the process adds to the file's addresses.
    pub shift: u64,
}

/// One thread's interpreted frames, innermost first.
#[derive(Default)]
pub struct Chain {
    pub places: Vec<Rc<Place>>,
    pub activations: Vec<Activation>,
    /// The record had no room for all of it.
    pub is_cut: bool,
}

/// The frames that one native call of the interpreter's loop is running.
pub struct Activation {
    pub places: Range<usize>,
    /// An address within that call's native frame, where the interpreter notes one.
    pub stack_address: Option<u64>,
}

impl Chain {
    fn placed(&self) -> usize {
        self.activations.last().map_or(0, |last| last.places.end)
    }

    /// Makes one of the frames that belong to none yet.
    fn end_activation(&mut self, stack_address: Option<u64>) {
        let places = self.placed()..self.places.len();
        self.activations.push(Activation { places, stack_address });
    }
}

impl<'a> Loaded<'a> {
    /// Whether the code at `address` is the loop that runs interpreted frames.
    pub fn evaluates_at(&self, address: u64) -> bool {
        self.runtime.evaluates_at(FileAddress(address.wrapping_sub(self.shift)))
    }

    /// What the file has from `address` on, which is what an untouched page holds.
    fn static_bytes(&self, address: u64) -> Option<&'a [u8]> {
        self.binary.elf.bytes_at(FileAddress(address.wrapping_sub(self.shift)))
    }
}
