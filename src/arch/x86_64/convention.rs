//! Where C and C++ pass values (the System V psABIs for x86-64, section 3.2.3, and for i386).

use super::{RESULT, STACK_POINTER, argument};
use crate::arch::{Returned, Shape};
use crate::model::{Abi, Home, Operand, Reason};

pub const ARGUMENT_REGISTERS: [usize; 6] = [5, 4, 1, 2, 8, 9];
pub const RESULT_REGISTERS: [usize; 2] = [0, 1];
/// Whether a function gives back the pointer to its result.
pub const RETURNS_HIDDEN_POINTER: bool = true;
/// On the stack, as against by a pointer to a copy.
pub const PASSES_LARGE_VALUES_WHOLE: bool = true;
/// Those of Go's own convention (cmd/compile/abi-internal.md).
pub const GO_REGISTERS: [usize; 9] = [0, 3, 2, 5, 4, 8, 9, 10, 11];
pub const GO_FLOAT_REGISTERS: usize = 15;
const FLOAT_REGISTERS: usize = 8;

pub fn hidden_pointer(abi: Abi) -> Operand {
    argument(abi, 0)
}

fn is_in_memory(shape: &Shape) -> bool {
    shape.size > 16 || shape.leaves.iter().any(|leaf| !leaf.offset.is_multiple_of(leaf.size))
}

/// A word goes in a vector register if it has only floats, and in none if it has nothing.
fn in_registers(
    shape: &Shape,
    integers: &mut dyn Iterator<Item = &usize>,
    floats: &mut dyn Iterator<Item = usize>,
) -> Option<Home> {
    shape.in_words(8, |index| {
        let within = || {
            shape.leaves.iter().filter(move |leaf| {
                leaf.offset < 8 * index + 8 && leaf.offset + leaf.size > 8 * index
            })
        };
        match within().next() {
            None => Some(Operand::Unknown),
            _ if within().all(|leaf| leaf.is_float) => {
                floats.next().map(|number| Operand::Vector(2 * number))
            }
            _ => integers.next().map(|number| Operand::Register(*number)),
        }
    })
}

pub fn place_result(abi: Abi, shape: &Shape) -> Returned {
    let home = match abi {
        Abi::Native if shape.is_by_reference || is_in_memory(shape) => None,
        Abi::Native => in_registers(shape, &mut RESULT_REGISTERS.iter(), &mut (0..2)),
        Abi::Compat if shape.is_aggregate => None,
        // The x87's registers cannot be read.
        Abi::Compat if shape.leaves.iter().any(|leaf| leaf.is_float) => {
            Some(Home::Nowhere(Reason::OtherType))
        }
        Abi::Compat => {
            shape.in_words(4, |index| [RESULT, Operand::Register(1)].get(index).cloned())
        }
    };
    home.map_or(Returned::hidden(abi), Returned::At)
}

/// At a function's first instruction. It ends early where compilers disagree.
pub fn place_parameters(abi: Abi, shapes: &[Shape], has_hidden_pointer: bool) -> Vec<Home> {
    let (word, hidden) = (abi.word_size(), usize::from(has_hidden_pointer));
    let registers = if abi == Abi::Native { &ARGUMENT_REGISTERS[hidden..] } else { &[] };
    let (mut integers, mut floats) = (registers.iter(), 0..FLOAT_REGISTERS);
    let mut used = if abi == Abi::Native { 0 } else { hidden * word };
    let mut on_stack = |size: usize, alignment: usize| {
        let at = used.next_multiple_of(if abi == Abi::Native { alignment.max(word) } else { word });
        used = at + size.next_multiple_of(word);
        STACK_POINTER.plus((word + at) as i64)
    };
    let place = |shape: &Shape| {
        if shape.is_by_reference {
            let pointer = integers.next().map_or_else(
                || on_stack(word, word).load(word),
                |number| Operand::Register(*number),
            );
            return Some(Home::Memory(pointer));
        }
        let mut left = (integers.clone(), floats.clone());
        let may_fit = abi == Abi::Native && !is_in_memory(shape);
        if let Some(home) = may_fit.then(|| in_registers(shape, &mut left.0, &mut left.1)).flatten()
        {
            (integers, floats) = left;
            return Some(home);
        }
        // Before LLVM 18, a 128-bit integer was split or misaligned.
        let is_disputed = (shape.size == 16 && !shape.is_aggregate)
            || (shape.size == 1 && shape.leaves.is_empty());
        (!is_disputed).then(|| Home::Memory(on_stack(shape.size, shape.alignment)))
    };
    shapes.iter().map_while(place).collect()
}
