//! i386's `socketcall`, which passes another call's arguments in an array.

use super::arguments::{UNLIMITED, program};
use super::calls::{Copying, Moment};
use super::{Builder, Number, Op, Program};
use crate::abi::names::net::SOCKET_CALL;
use crate::abi::{self, Call};
use crate::model::{Abi, SlotKind};

const WORD: usize = Abi::Compat.word_size();
const ARRAY: Number = Number::input(1);
/// An input that no call has.
const SAVED_ARRAY: Number = Number::input(20);

/// Each case's number, and its program for each moment.
pub fn programs(copying: Copying) -> impl Iterator<Item = (u64, [Program; 4])> {
    let calls =
        SOCKET_CALL.0.iter().filter_map(|name| Some((name.value, abi::packed_call(name.value)?)));
    let moments = [Moment::Entry, Moment::Success, Moment::Failure, Moment::Retry];
    calls
        .map(move |(number, call)| (number, moments.map(|moment| unpacking(call, copying, moment))))
}

/// The call's own program, run with the array's words in place of the registers.
fn unpacking(call: &Call, copying: Copying, moment: Moment) -> Program {
    let (mut before, mut after) = (Builder::default(), Builder::default());
    if moment == Moment::Retry {
        before.kind = SlotKind::Retried;
    }
    if matches!(moment, Moment::Entry | Moment::Retry) {
        before.bytes(ARRAY, call.args.len() * WORD, UNLIMITED);
    }
    before.set(SAVED_ARRAY, Op::Add, ARRAY, 0);
    for index in 0..call.args.len() {
        before.load_into(Number::input(index), SAVED_ARRAY.plus((index * WORD) as u64), WORD);
    }
    // A second program may run at the same exit, on the same variables.
    after.set(ARRAY, Op::Add, SAVED_ARRAY, 0);
    let mut instructions = Vec::new();
    for part in
        [before.finish(), program(call.general(), Abi::Compat, copying, moment), after.finish()]
    {
        // Jumps are relative, so one to a part's end leads on to the next part.
        instructions.pop();
        instructions.extend(part.0);
    }
    Program(instructions)
}
