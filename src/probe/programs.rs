//! The fetch program of each kind of site.

use super::call_sites::CallSite;
use super::returns::{Exit, ExitKind};
use super::{Location, Parameter};
use crate::arch::{self, Condition};
use crate::fetch::values::{self, Argument, Fetcher};
use crate::fetch::{self, Number, Op, Program, Type};
use crate::model::{FileAddress, Operand, Reason};
use crate::spec;

/// The values that one event reads at its return.
#[derive(Clone, Default)]
pub struct ReadAtReturn {
    pub arguments: Vec<(Argument, Parameter)>,
    pub result: Option<(Argument, Parameter)>,
    /// Where the function gets the pointer to its result, if it has one.
    pub hidden_pointer: Option<arch::HiddenPointer>,
    /// Set where another event stands for the return, to the owner that both have.
    pub span: Option<FileAddress>,
}

impl ReadAtReturn {
    /// Whether it needs no memory, and no register but the result's.
    pub fn is_only_a_word(&self) -> bool {
        use Type::{Bool, Enum, Hex, Pointer, Register, Signed, Unknown, Unsigned};
        let is_word = |(_, result): &(_, Parameter)| {
            let is_plain = matches!(
                result.kind,
                Signed(_)
                    | Unsigned(_)
                    | Hex(_)
                    | Register(_)
                    | Pointer(_)
                    | Bool
                    | Enum { .. }
                    | Unknown(_)
            );
            is_plain && result.tag == values::RESULT
        };
        self.arguments.is_empty() && self.result.iter().all(is_word)
    }
}

pub(super) struct EntryFetch<'a> {
    pub arguments: &'a [(Argument, Parameter)],
    pub filter: Option<&'a spec::Condition>,
    /// Set where the call is paired with its return.
    pub at_return: Option<&'a ReadAtReturn>,
    /// Whether any call is, so that this hit has a depth.
    pub needs_frame: bool,
    /// That under which a loop notes that it is coming back here.
    pub loop_tag: Option<u16>,
    /// Set where the probe is on a call into a library.
    pub call: Option<&'a CallSite>,
    /// Whether a return was asked for that this place does not have.
    pub lacks_return: bool,
    pub string_limit: usize,
}

pub(super) fn fetcher(location: &Location) -> Fetcher {
    let Location::User { address, .. } = location else { return Fetcher::new(FileAddress(0)) };
    Fetcher::new(*address)
}

pub(super) fn entry(location: &Location, wanted: &EntryFetch<'_>) -> Program {
    let mut fetcher = fetcher(location);
    if let Some(call) = wanted.call {
        fetcher.scoped(|fetcher| discard_unless_made(fetcher, location, call));
    }
    if let Some(tag) = wanted.loop_tag {
        fetcher.scoped(|fetcher| {
            let identity = frame(fetcher, location, None).identity;
            fetcher.builder.frame(identity);
            let (mark, is_call) = (fetcher.builder.recall(tag), fetcher.builder.label());
            fetcher.builder.jump_if(Op::JumpIfUnknown, mark, 0, is_call);
            fetcher.builder.discard();
            fetcher.builder.place(is_call);
        });
    }
    // A call that was dropped here could be taken for an earlier one that never returned.
    if let (Some(filter), None) = (wanted.filter, wanted.at_return) {
        let arguments: Vec<_> = wanted.arguments.iter().map(|(found, _)| found.clone()).collect();
        fetch::discard_unless(&mut fetcher, filter, &arguments);
    }
    if wanted.needs_frame {
        let comes_back = wanted.call.and_then(|call| call.comes_back);
        fetcher.scoped(|fetcher| {
            report_frame(fetcher, location, comes_back, wanted.at_return.is_some())
        });
    }
    if let Some(owner) = wanted.at_return.and_then(|read| read.span) {
        fetcher.builder.frame(span_identity(owner));
    }
    if wanted.lacks_return {
        fetcher.builder.value(Number::ZERO, values::NO_RETURN);
    }
    for (argument, parameter) in wanted.arguments {
        let judged =
            wanted.filter.map_or(0, |filter| fetch::length_to_judge(filter, &argument.name));
        fetcher.fetch(argument, parameter.tag, wanted.string_limit.max(judged));
    }
    for (argument, parameter) in wanted.at_return.iter().flat_map(|found| &found.arguments) {
        fetcher.keep(argument, parameter.tag);
    }
    if let Some(ReadAtReturn { result: Some((_, result)), hidden_pointer: Some(pointer), .. }) =
        wanted.at_return
    {
        fetcher.keep_word(&pointer.operand, result.tag);
    }
    fetcher.builder.finish()
}

fn span_identity(owner: FileAddress) -> [Number; 2] {
    [owner.0, u64::MAX].map(Number::constant)
}

/// A jump may not be taken, and a call through a register may go elsewhere.
fn discard_unless_made(fetcher: &mut Fetcher, location: &Location, call: &CallSite) {
    let (made, not_made) = (fetcher.builder.label(), fetcher.builder.label());
    if let Some((target, likelier)) = &call.computed {
        let target = fetcher.evaluate(target);
        let slots = likelier.iter().map(|slot| (*slot, not_made)).chain([(call.slot, made)]);
        for (slot, label) in slots {
            fetcher.scoped(|fetcher| {
                let function =
                    fetcher.evaluate(&Operand::Static(slot).load(location.abi().word_size()));
                fetcher.builder.jump_if(Op::JumpIfEqual, target, function, label);
            });
        }
    } else if let Some(condition) = call.condition {
        jump_if_taken(fetcher, condition, made);
    } else {
        return;
    }
    fetcher.builder.place(not_made);
    fetcher.builder.discard();
    fetcher.builder.place(made);
}

/// A jump can lead to the instruction after a call too, but it leaves no return address behind.
fn discard_unless_returned(fetcher: &mut Fetcher, location: &Location, comes_back: FileAddress) {
    let mask = arch::without_signature(u64::MAX);
    let spent = fetcher.evaluate(&arch::spent_return_address(location.abi()).masked(mask));
    let (expected, fine) =
        (fetcher.evaluate(&Operand::Static(comes_back)), fetcher.builder.label());
    fetcher.builder.jump_if(Op::JumpIfEqual, spent, expected, fine);
    fetcher.builder.discard();
    fetcher.builder.place(fine);
}

/// For a jump back to a function's entry. It reports nothing.
pub fn loop_back(location: &Location, condition: Option<Condition>, tag: u16) -> Program {
    let mut fetcher = fetcher(location);
    let taken = fetcher.builder.label();
    if let Some(condition) = condition {
        jump_if_taken(&mut fetcher, condition, taken);
        fetcher.builder.discard();
    }
    fetcher.builder.place(taken);
    let identity = frame(&mut fetcher, location, None).identity;
    fetcher.builder.frame(identity);
    fetcher.builder.keep(Number::ZERO, tag);
    fetcher.builder.discard();
    fetcher.builder.finish()
}

/// `events` are those whose calls can end there.
pub fn exit(
    location: &Location,
    Exit { kind, owners }: &Exit,
    events: &[ReadAtReturn],
    string_limit: usize,
) -> Program {
    let mut fetcher = fetcher(location);
    if let ExitKind::TailCall { condition, target, .. } = kind {
        let (stays, leaves) = (fetcher.builder.label(), fetcher.builder.label());
        if let Some((target, inside)) = target {
            let base = fetcher.evaluate(&Operand::Static(FileAddress(0)));
            let target = fetcher.evaluate(target);
            let builder = &mut fetcher.builder;
            let in_file = builder.compute(Op::Subtract, target, base);
            builder.jump_if(Op::JumpIfUnknown, in_file, 0, stays);
            for range in inside {
                let (past_start, size) =
                    (in_file.plus(range.start.wrapping_neg()), range.end - range.start);
                builder.jump_if(Op::JumpIfBelow, past_start, size as usize, stays);
            }
        }
        match condition {
            Some(condition) => jump_if_taken(&mut fetcher, *condition, leaves),
            None => fetcher.builder.jump(leaves),
        }
        fetcher.builder.place(stays);
        fetcher.builder.discard();
        fetcher.builder.place(leaves);
    }
    let comes_back = match *kind {
        ExitKind::SpanEnd => {
            fetcher.builder.frame(span_identity(owners[0]));
            return fetcher.builder.finish();
        }
        ExitKind::AfterCall { comes_back, is_landing } => {
            if !is_landing {
                fetcher.scoped(|fetcher| discard_unless_returned(fetcher, location, comes_back));
            }
            Some(comes_back)
        }
        _ => None,
    };
    fetcher.scoped(|fetcher| report_frame(fetcher, location, comes_back, true));
    if matches!(kind, ExitKind::TailCall { followed: false, .. }) {
        let first = Argument::new(String::new(), arch::argument(location.abi(), 0), Type::Hex(8));
        fetcher.fetch(&first, values::RESULT, string_limit);
    } else if !matches!(kind, ExitKind::TailCall { .. }) {
        let is_text = |event: &ReadAtReturn| {
            matches!(
                &event.result,
                Some((_, Parameter { kind: Type::Text(_), tag: values::RESULT, .. }))
            )
        };
        let kind = if events.iter().any(is_text) { Type::Text(8) } else { Type::Hex(8) };
        fetcher.fetch(
            &Argument::new(String::new(), arch::RESULT, kind),
            values::RESULT,
            string_limit,
        );
        for event in events {
            match (&event.result, &event.hidden_pointer) {
                (Some((_, result)), Some(pointer)) => fetcher.fetch_hidden_result(
                    &result.kind,
                    pointer.is_returned,
                    result.tag,
                    string_limit,
                ),
                (Some((argument, result)), _) if result.tag != values::RESULT => {
                    fetcher.fetch(argument, result.tag, string_limit)
                }
                _ => {}
            }
            let none = Type::Unknown(Reason::NotRecorded);
            let result = event.result.as_ref().map_or(&none, |(_, result)| &result.kind);
            for (argument, parameter) in &event.arguments {
                fetcher.fetch_kept(argument, result, parameter.tag, string_limit);
            }
        }
    }
    fetcher.builder.finish()
}

/// Tries each value that the tested bits can have. A test of more than a few is one for zero.
fn jump_if_taken(fetcher: &mut Fetcher, condition: Condition, taken: fetch::Label) {
    const MOST_BITS: u32 = 5;
    let (mask, tested) = (condition.tested_bits(), fetcher.evaluate(&condition.operand()));
    let builder = &mut fetcher.builder;
    let bits = builder.compute(Op::And, tested, Number::constant(mask));
    if mask.count_ones() > MOST_BITS {
        let op = if condition.holds(0) { Op::JumpIfEqual } else { Op::JumpIfDifferent };
        return builder.jump_if(op, bits, 0, taken);
    }
    let subsets = std::iter::successors(Some(mask), |&last| Some(last.checked_sub(1)? & mask));
    for value in subsets.filter(|&value| condition.holds(value)) {
        builder.jump_if(Op::JumpIfEqual, bits, Number::constant(value), taken);
    }
}

/// What tells one call of a function from another, at its first instruction or its last.
pub(super) struct Frame {
    position: Number,
    pub goroutine: Option<Number>,
    /// With the return address second.
    pub identity: [Number; 2],
}

fn report_frame(
    fetcher: &mut Fetcher,
    location: &Location,
    comes_back: Option<FileAddress>,
    is_paired: bool,
) {
    let Frame { position, goroutine, identity } = frame(fetcher, location, comes_back);
    if let Some(goroutine) = goroutine {
        fetcher.builder.value(goroutine, values::GOROUTINE);
    }
    fetcher.builder.value(position, values::POSITION);
    fetcher.builder.value(identity[1], values::RETURN_ADDRESS);
    if is_paired {
        fetcher.builder.frame(identity);
    }
}

/// `comes_back` is the return address, for a probe in the caller.
pub(super) fn frame(
    fetcher: &mut Fetcher,
    location: &Location,
    comes_back: Option<FileAddress>,
) -> Frame {
    let (abi, mut position) = (location.abi(), fetcher.evaluate(&arch::STACK_POINTER));
    if location.is_on_return() || comes_back.is_some() {
        // The return address is not on the stack there.
        position = position.plus((arch::pushed_by_call(abi) as u64).wrapping_neg());
    }
    // A kretprobe replaces the return address.
    let return_address = if location.is_in_kernel() {
        Number::ZERO
    } else if let Some(address) = comes_back {
        fetcher.evaluate(&Operand::Static(address))
    } else {
        let signed = fetcher.evaluate(&arch::return_address(abi));
        fetcher.builder.compute(
            Op::And,
            signed,
            Number::constant(arch::without_signature(u64::MAX)),
        )
    };
    let mut identity = position;
    let goroutine = location.is_in_go().then(|| fetcher.evaluate(&arch::GOROUTINE));
    if let Some(goroutine) = goroutine {
        // A goroutine's stack moves, but not its frames' distance from the top.
        let top = fetcher.evaluate(&arch::GOROUTINE.plus(8).load(8));
        let builder = &mut fetcher.builder;
        position = builder.compute(Op::Subtract, position, top);
        identity = builder.compute(Op::Multiply, position, 1 << 36);
        builder.set(identity, Op::Add, identity, goroutine);
    }
    Frame { position, goroutine, identity: [identity, return_address] }
}
