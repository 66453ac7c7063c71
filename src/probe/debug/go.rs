//! Go's own calling convention (cmd/compile/abi-internal.md), which its DWARF often misstates.

use super::declared::Declared;
use super::location::Position;
use super::shapes::shape_in_go;
use crate::arch::{self, Leaf, Restart, Shape};
use crate::binary::{Die, GoTable};
use crate::model::{Arithmetic, Home, Operand, Piece, Reason};

/// Each value's shape, and whether it may go in registers.
type Shapes = Vec<(Shape, bool)>;

pub struct Placement {
    pub parameters: Vec<Home>,
    pub results: Vec<Home>,
}

/// Where a goroutine's `sched.pc` is, the address at which the runtime last resumed it.
const RESUMED_AT: i64 = 64;

pub fn place(
    start: Position<'_>,
    parameters: &[Declared<'_>],
    results: &[Option<Die<'_>>],
) -> Option<Placement> {
    let mut placement = place_at_call(start, parameters, results)?;
    let code = start.binary.bounded_code_around(start.address);
    if let Some(restart) = code.and_then(|code| code.restart()) {
        placement.parameters.iter_mut().for_each(|home| guard(home, &restart));
    }
    Some(placement)
}

/// A function that uses none of its arguments loses them when it grows its stack or yields.
fn guard(home: &mut Home, restart: &Restart) {
    let Home::Pieces(pieces) = home else { return };
    let resumed_at = arch::GOROUTINE.plus(RESUMED_AT).load(8);
    let is_elsewhere =
        resumed_at.compute(Arithmetic::Subtract, Operand::Static(restart.resumes_at));
    for piece in pieces.iter_mut().filter(|piece| !restart.restored.contains(&piece.operand)) {
        piece.operand = piece.operand.clone().compute(Arithmetic::OnlyIf, is_elsewhere.clone());
    }
}

/// DWARF leaves out a parameter without a name, and a generic function's dictionary. The runtime's
/// own table shows that, by the room which it says that the arguments take.
fn place_at_call(
    start: Position<'_>,
    parameters: &[Declared<'_>],
    results: &[Option<Die<'_>>],
) -> Option<Placement> {
    let room = GoTable::of(&start.binary.elf)?.starting_at(start.address)?.argument_size;
    let given: Shapes =
        parameters.iter().map(|found| shape_in_go(found.kind?)).collect::<Option<_>>()?;
    let results: Shapes =
        results.iter().map(|kind| shape_in_go((*kind)?)).collect::<Option<_>>()?;
    let (mut placement, size) = assign(&given, &results);
    let state = |found: &Declared<'_>| {
        found.instance.map_or(Home::of_pieces([]), |die| start.home_of(die, true))
    };
    let stated: Vec<_> = parameters.iter().map(state).collect();
    // A small one can hide in the padding.
    let is_later = |(stated, home): (&Home, &Home)| {
        first_register(stated).zip(first_register(home)).is_some_and(|(stated, own)| stated > own)
    };
    if size == room && !stated.iter().zip(&placement.parameters).any(is_later) {
        return Some(placement);
    }
    let mut next = 0;
    for ((home, stated), (shape, may_fit)) in
        placement.parameters.iter_mut().zip(stated).zip(&given)
    {
        let first = first_register(&stated)
            .filter(|&first| first >= next && matches!(home, Home::Pieces(_)));
        *home = match (first, &stated) {
            (Some(first), _)
                if first + shape.leaves.iter().filter(|leaf| !leaf.is_float).count()
                    <= arch::GO_REGISTERS.len() =>
            {
                next = first;
                Home::of_pieces(shape.leaves.iter().filter(|leaf| !leaf.is_float).map(|leaf| {
                    next += 1;
                    Piece {
                        offset: leaf.offset,
                        size: leaf.size,
                        operand: Operand::Register(arch::GO_REGISTERS[next - 1]),
                    }
                }))
            }
            (_, Home::Memory(_)) if !may_fit => stated,
            (_, Home::Pieces(pieces))
                if shape.leaves.len() == 1 && pieces[0].operand.is_in_vector() =>
            {
                stated
            }
            _ => Home::Nowhere(Reason::Convention),
        };
    }
    for home in placement.results.iter_mut().filter(|home| matches!(home, Home::Memory(_))) {
        *home = Home::Nowhere(Reason::Convention);
    }
    Some(placement)
}

/// Which of Go's registers has a value's first byte.
fn first_register(home: &Home) -> Option<usize> {
    let Operand::Register(number) = home.read(0, 1) else { return None };
    arch::GO_REGISTERS.iter().position(|&known| known == number)
}

/// Also gives the room that the caller leaves on its stack.
fn assign(parameters: &Shapes, results: &Shapes) -> (Placement, usize) {
    let mut used = 0_usize;
    let mut take = |size: usize, alignment: usize| {
        let at = used.next_multiple_of(alignment.max(1));
        used = at + size;
        at
    };
    let [parameter_homes, results] = [parameters, results].map(|shapes| {
        let mut free = (arch::GO_REGISTERS.iter(), 0..arch::GO_FLOAT_REGISTERS);
        let place = |(shape, may_fit): &(Shape, bool)| {
            let mut left = free.clone();
            let piece = |leaf: &Leaf| {
                let operand = if leaf.is_float {
                    Operand::Vector(2 * left.1.next()?)
                } else {
                    Operand::Register(*left.0.next()?)
                };
                Some(Piece { offset: leaf.offset, size: leaf.size, operand })
            };
            match shape.leaves.iter().map(piece).collect::<Option<Vec<_>>>() {
                Some(pieces) if *may_fit && shape.size > 0 => {
                    free = left;
                    Home::Pieces(pieces)
                }
                // On arm64 too, a word is left for the return address.
                _ => Home::Memory(
                    arch::STACK_POINTER.plus(8 + take(shape.size, shape.alignment) as i64),
                ),
            }
        };
        let homes: Vec<_> = shapes.iter().map(place).collect();
        take(0, 8);
        homes
    });
    // There is room to spill each parameter that came in registers.
    for ((shape, _), _) in
        parameters.iter().zip(&parameter_homes).filter(|(_, home)| matches!(home, Home::Pieces(_)))
    {
        take(shape.size, shape.alignment);
    }
    (Placement { parameters: parameter_homes, results }, take(0, 8))
}
