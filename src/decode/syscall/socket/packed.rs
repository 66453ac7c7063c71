//! i386's `socketcall`, which passes another call's arguments in an array.

use crate::abi;
use crate::decode::syscall::Invocation;
use crate::decode::syscall::memory::{Memory, Raw};
use crate::model::{Abi, CallEntry};

/// The call that it stands for, as if that had been made with registers.
#[inline]
pub fn unpack<'a>(invocation: &Invocation<'a>) -> Option<Invocation<'a>> {
    let (entry, word) = (invocation.entry, Abi::Compat.word_size());
    if entry.abi != Abi::Compat || invocation.row?.name != "socketcall" {
        return None;
    }
    let call = abi::packed_call(entry.registers[0])?;
    let memory =
        Memory::new(entry.copied, invocation.exit.map(|exit| exit.copied).unwrap_or_default());
    let array = Raw(memory.exactly(entry.registers[1], call.args.len() * word)?);
    let registers = std::array::from_fn(|index| array.unsigned(index * word, word));
    Some(Invocation { entry: CallEntry { registers, ..entry }, row: Some(call), ..*invocation })
}
