//! Where C and C++ pass values (AAPCS64, section 6.8).

use super::STACK_POINTER;
use crate::arch::{Returned, Shape};
use crate::model::{Abi, Home, Operand, Piece};

pub const ARGUMENT_REGISTERS: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
pub const RESULT_REGISTERS: [usize; 2] = [0, 1];
/// Whether a function gives back the pointer to its result.
pub const RETURNS_HIDDEN_POINTER: bool = false;
/// On the stack, as against by a pointer to a copy.
pub const PASSES_LARGE_VALUES_WHOLE: bool = false;
/// Those of Go's own convention (cmd/compile/abi-internal.md).
pub const GO_REGISTERS: [usize; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
pub const GO_FLOAT_REGISTERS: usize = 16;
const REGISTERS: usize = 8;

pub fn hidden_pointer(_abi: Abi) -> Operand {
    Operand::Register(8)
}

/// The size of its floats, if it is up to four of one size and nothing else.
fn float_size(shape: &Shape) -> Option<usize> {
    let size = shape.leaves.first()?.size;
    let is_alike = shape.leaves.iter().all(|leaf| leaf.is_float && leaf.size == size);
    let is_full =
        (0..shape.size).step_by(size).all(|at| shape.leaves.iter().any(|leaf| leaf.offset == at));
    (is_alike && is_full && shape.size <= 4 * size && !shape.is_by_reference).then_some(size)
}

fn in_vectors(shape: &Shape, size: usize, first: usize) -> Home {
    let piece =
        |index| Piece { offset: index * size, size, operand: Operand::Vector(2 * (first + index)) };
    Home::of_pieces((0..shape.size / size).map(piece))
}

pub fn place_result(abi: Abi, shape: &Shape) -> Returned {
    let in_general =
        || shape.in_words(8, |index| RESULT_REGISTERS.get(index).copied().map(Operand::Register));
    let home = float_size(shape).map(|size| in_vectors(shape, size, 0)).or_else(in_general);
    match home {
        Some(home) if !shape.is_by_reference => Returned::At(home),
        _ => Returned::hidden(abi),
    }
}

/// At a function's first instruction. It ends early where compilers disagree.
pub fn place_parameters(_abi: Abi, shapes: &[Shape], _has_hidden_pointer: bool) -> Vec<Home> {
    let (mut integers, mut floats, mut used) = (0_usize, 0, 0_usize);
    let mut on_stack = |size: usize, alignment: usize| {
        let at = used.next_multiple_of(alignment.clamp(8, 16));
        used = at + size.next_multiple_of(8);
        STACK_POINTER.plus(at as i64)
    };
    let place = |shape: &Shape| {
        if let Some(size) = float_size(shape) {
            let first = floats;
            floats = REGISTERS.min(first + shape.size / size);
            if first + shape.size / size <= REGISTERS {
                return Some(in_vectors(shape, size, first));
            }
        } else if shape.is_by_reference || shape.size > 16 {
            integers += 1;
            return Some(Home::Memory(if integers <= REGISTERS {
                Operand::Register(integers - 1)
            } else {
                on_stack(8, 8).load(8)
            }));
        } else if shape.leaves.is_empty() || (shape.is_aggregate && shape.alignment > 8) {
            return None;
        } else {
            let first = integers.next_multiple_of(shape.alignment.div_ceil(8));
            integers = first + shape.size.div_ceil(8);
            if integers <= REGISTERS {
                return shape.in_words(8, |index| Some(Operand::Register(first + index)));
            }
        }
        Some(Home::Memory(on_stack(shape.size, shape.alignment)))
    };
    shapes.iter().map_while(place).collect()
}
