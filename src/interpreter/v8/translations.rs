//! What optimised code would become if it were given up during a call: the frames of the
//! interpreter. That is all that Maglev keeps of where its calls come from.
//!
//! A translation is a list of operations. One of them repeats some of an earlier translation, at the
//! same places in the list.

use super::tables::unsigned;

/// The numbers of V8 13.6, the first of node's with Maglev turned on.
pub const VERSION: (u64, u64) = (13, 6);
const LAST_INTERPRETED_FRAME: u8 = 1;
const LAST_JAVASCRIPT_FRAME: u8 = 3;
/// With one operand. Each higher number is itself a count, above the first of them.
const REPEAT: u8 = 44;

#[derive(Clone, Copy)]
struct Operation {
    code: u8,
    first_operands: [u64; 3],
}

fn operand_count(code: u8) -> usize {
    match code {
        0 => 6,
        1 | 7 => 4,
        2 | 3 | 6 | 8..=10 | 14 | 15 => 3,
        4 | 43 => 2,
        12 | 13 | 19 | 37 | 45.. => 0,
        _ => 1,
    }
}

fn operations(mut bytes: &[u8]) -> impl Iterator<Item = Operation> {
    std::iter::from_fn(move || {
        let mut operation = Operation { code: *bytes.split_off_first()?, first_operands: [0; 3] };
        for index in 0..operand_count(operation.code) {
            let operand = unsigned(&mut bytes)?;
            if let Some(kept) = operation.first_operands.get_mut(index) {
                *kept = operand;
            }
        }
        Some(operation)
    })
}

/// Its lowest bit is the sign.
fn signed(operand: u64) -> i64 {
    let size = (operand >> 1).cast_signed();
    if operand & 1 == 0 { size } else { -size }
}

/// The interpreted frames of the translation at `start`, innermost first. Each is the index of its
/// function among the literals, and an offset in its bytecode.
pub fn frames(all: &[u8], start: usize) -> Option<Vec<(u64, i64)>> {
    let mut own = operations(all.get(start..)?);
    let [distance, _, frame_count] = own.next()?.first_operands;
    let mut earlier = operations(all.get(start.checked_sub(distance as usize)?..)?).skip(1);
    let (mut frames, mut left, mut repeats) = (Vec::new(), signed(frame_count), 0);
    while left > 0 {
        let operation = match repeats {
            0 => own.next()?,
            _ => earlier.next()?,
        };
        match operation.code {
            _ if repeats > 0 => repeats -= 1,
            REPEAT.. => {
                let listed = operation.code.checked_sub(REPEAT + 1);
                repeats = listed.map_or(operation.first_operands[0], u64::from);
                continue;
            }
            _ => _ = earlier.next(),
        }
        let [offset, function, _] = operation.first_operands.map(signed);
        if operation.code <= LAST_INTERPRETED_FRAME {
            frames.push((u64::try_from(function).ok()?, offset));
        }
        left -= i64::from(operation.code <= LAST_JAVASCRIPT_FRAME);
    }
    frames.reverse();
    Some(frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_translation_takes_the_operations_that_it_repeats_from_the_same_places() {
        let first = [14, 0, 4, 4, 1, 20, 2, 0, 0, 38, 2, 1, 30, 4, 0, 0];
        let second = [14, first.len() as u8, 4, 4, REPEAT + 3, 1, 3, 6, 0, 0];
        let all = [&first[..], &second].concat();
        assert_eq!(frames(&all, 0), Some(vec![(2, 15), (1, 10)]));
        assert_eq!(frames(&all, first.len()), Some(vec![(3, -1), (1, 10)]));
        assert_eq!(frames(&all[..all.len() - 1], first.len()), None);
    }
}
