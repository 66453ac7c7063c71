//! Dropping, before they reach a ring, the hits that a filter is sure to turn down.
//!
//! The decoded values have the last word. So where a program cannot judge, it keeps the hit.

use super::builder::Label;
use super::values::{Argument, Fetcher};
use super::{MOST_BYTES, Number, Op, Type};
use crate::spec::{Comparison, Condition, Domain, Literal};

/// A string is compared a byte at a time, and no further than this.
const LONGEST_COMPARED: usize = 256;

pub fn discard_unless(fetcher: &mut Fetcher, filter: &Condition, arguments: &[Argument]) {
    let (refused, kept) = (fetcher.builder.label(), fetcher.builder.label());
    refuse_unless(fetcher, filter, true, arguments, refused);
    fetcher.builder.jump(kept);
    fetcher.builder.place(refused);
    fetcher.builder.discard();
    fetcher.builder.place(kept);
}

/// What a filter can find in a value of this type.
pub fn domain(kind: &Type) -> Domain {
    match kind.whole() {
        Type::Signed(size @ ..=8) => Domain::of_integer(*size, true),
        Type::Unsigned(size @ ..=8) | Type::Hex(size @ ..=8) => Domain::of_integer(*size, false),
        Type::Pointer(_) => Domain::of_pointer(),
        Type::Bool => Domain::of_names([false, true]),
        Type::Enum { names, .. } => Domain::of_names(names.iter().map(|(_, name)| name)),
        Type::Text(_) | Type::Chars(_) | Type::PackedString(_) => Domain::Text,
        Type::Struct { .. } | Type::Array { .. } | Type::Unknown(_) => Domain::Nothing,
        _ => Domain::Any,
    }
}

/// How many bytes of the string called `name` the filter needs to see.
pub fn length_to_judge(filter: &Condition, name: &str) -> usize {
    let needed = |comparison: &Comparison| match &comparison.literal {
        Literal::Text(text) if comparison.operator != "~" || comparison.is_prefix_test() => {
            text.len() + 1
        }
        Literal::Text(_) => MOST_BYTES,
        Literal::Number(_) => 0,
    };
    let comparisons = filter
        .comparisons()
        .into_iter()
        .filter(|found| found.name == name || found.steps()[0] == name);
    comparisons.map(needed).max().unwrap_or(0)
}

/// Jumps to `refused` only if the condition is sure not to come out as `wanted`.
fn refuse_unless(
    fetcher: &mut Fetcher,
    condition: &Condition,
    wanted: bool,
    arguments: &[Argument],
    refused: Label,
) {
    match (condition, wanted) {
        (Condition::Not(inner), _) => refuse_unless(fetcher, inner, !wanted, arguments, refused),
        (Condition::All(parts), true) | (Condition::Any(parts), false) => {
            parts.iter().for_each(|part| refuse_unless(fetcher, part, wanted, arguments, refused))
        }
        (Condition::All(parts) | Condition::Any(parts), _) => {
            let possible = fetcher.builder.label();
            for part in parts {
                let next = fetcher.builder.label();
                refuse_unless(fetcher, part, wanted, arguments, next);
                fetcher.builder.jump(possible);
                fetcher.builder.place(next);
            }
            fetcher.builder.jump(refused);
            fetcher.builder.place(possible);
        }
        (Condition::Compare(comparison), _) => {
            let Some(argument) = arguments.iter().find(|found| found.name == comparison.name)
            else {
                return;
            };
            fetcher.scoped(|fetcher| match (&argument.kind, &comparison.literal) {
                (Type::Text(_), Literal::Text(text)) if text != "NULL" => {
                    compare_text(fetcher, argument, comparison, text, wanted, refused)
                }
                (Type::Text(_) | Type::Buffer { .. } | Type::Float(_) | Type::OfCall { .. }, _) => {
                }
                (kind, _) if !kind.is_word() => {}
                (kind, Literal::Number(number)) if kind.number(*number as u64) == *number => {
                    let test = (comparison.operator, wanted);
                    compare_number(fetcher, argument, test, *number as u64, refused)
                }
                _ => {}
            });
        }
    }
}

fn compare_number(
    fetcher: &mut Fetcher,
    argument: &Argument,
    (operator, wanted): (&str, bool),
    literal: u64,
    refused: Label,
) {
    let (kind, value) = (&argument.kind, fetcher.evaluate(&argument.operand));
    let (left, right) = if operator == "&" {
        (fetcher.builder.compute(Op::And, value, Number::constant(literal & kind.mask())), 0)
    } else {
        // Adding the sign bit puts signed numbers in the order of unsigned ones.
        let bias = kind.sign_bit();
        (fetcher.narrowed(value.plus(bias), kind), literal.wrapping_add(bias) & kind.mask())
    };
    let right = Number::constant(right);
    let (op, a, b) = match (operator, wanted) {
        ("==", true) | ("!=" | "&", false) => (Op::JumpIfDifferent, left, right),
        ("==", false) | ("!=" | "&", true) => (Op::JumpIfEqual, left, right),
        ("<", true) | (">=", false) => (Op::JumpIfNotBelow, left, right),
        ("<", false) | (">=", true) => (Op::JumpIfBelow, left, right),
        (">", true) | ("<=", false) => (Op::JumpIfNotBelow, right, left),
        (">", false) | ("<=", true) => (Op::JumpIfBelow, right, left),
        _ => return,
    };
    fetcher.builder.jump_if(op, a, b, refused);
}

fn compare_text(
    fetcher: &mut Fetcher,
    argument: &Argument,
    comparison: &Comparison,
    text: &str,
    wanted: bool,
    refused: Label,
) {
    // The bytes that a matching string starts with, and whether any such string matches.
    let (start, is_enough) = match comparison.operator {
        "==" | "!=" => ([text.as_bytes(), b"\0"].concat(), true),
        "~" => (comparison.fixed_start().as_bytes().to_vec(), comparison.is_prefix_test()),
        _ => return,
    };
    let wants_match = wanted != (comparison.operator == "!=");
    let is_decisive = is_enough && start.len() <= LONGEST_COMPARED;
    // A pattern is matched to decoded text, in which other bytes than these may spell the same.
    if text.contains(char::REPLACEMENT_CHARACTER) || !(wants_match || is_decisive) {
        return;
    }
    let pointer = fetcher.evaluate(&argument.operand);
    let builder = &mut fetcher.builder;
    let (byte, kept) = (builder.variable(), builder.label());
    for (offset, &expected) in (0..).zip(start.iter().take(LONGEST_COMPARED)) {
        builder.load_into(byte, pointer.plus(offset), 1);
        builder.jump_if(Op::JumpIfUnknown, byte, 0, kept);
        let on_difference = if wants_match { refused } else { kept };
        builder.jump_if(Op::JumpIfDifferent, byte, usize::from(expected), on_difference);
    }
    if !wants_match {
        builder.jump(refused);
    }
    builder.place(kept);
}
