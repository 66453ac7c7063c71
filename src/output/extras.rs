//! What `-n`, `-i` and `-N` add to a line.

use super::Append;
use crate::model::{Abi, Event, Kind};

#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    pub number: bool,
    pub instruction_pointer: bool,
    pub argument_names: bool,
}

impl Extras {
    /// Only a system call has them.
    pub(super) fn write_for(self, out: &mut Vec<u8>, event: &Event) {
        if let Kind::Syscall(call) | Kind::Unfinished(call) = &event.kind {
            self.write(out, call.notes.abi, call.notes.number, call.notes.instruction_pointer());
        }
    }

    pub(super) fn write(self, out: &mut Vec<u8>, abi: Abi, number: u32, address: Option<u64>) {
        if self.number {
            out.format(format_args!("[{:4}] ", number as i32));
        }
        let width = 2 * abi.word_size();
        match address {
            _ if !self.instruction_pointer => {}
            Some(address) => out.format(format_args!("[{address:0width$x}] ")),
            None => out.format(format_args!("[{:?<width$}] ", "")),
        }
    }
}
