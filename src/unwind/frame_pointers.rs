//! Checking and completing the frame-pointer chain that the kernel walked.
//!
//! The kernel follows the frame pointer whatever it holds. That skips the callers of functions
//! that have made no frame, and yields stale addresses past code that keeps no frame pointer.

use std::convert::Infallible;

use super::walk::Walk;
use super::{Backtrace, CodeMap, FrameKind, Origin, Pc, StackCopy};
use crate::arch::Registers;
use crate::model::StackEnd;

pub struct KernelChain<'a> {
    pub registers: Registers,
    pub origin: Origin,
    /// The return address of each frame record.
    pub addresses: &'a [u64],
    /// The first few words of the stack.
    pub top: StackCopy<'a>,
    /// This kernel itself adds the caller of a probed function that starts by making a frame.
    pub may_add_caller: bool,
    /// The kernel stopped at its limit on entries.
    pub cut: bool,
}

/// Takes a chain as it was recorded, since no stack is left to check it by. `end` is why it ends,
/// where the recording says.
pub fn recorded_chain(
    map: &impl CodeMap,
    addresses: &[u64],
    origin: Origin,
    end: Option<StackEnd>,
    max_frames: usize,
) -> Backtrace {
    let mut walk = Walk::new(map, max_frames);
    let mut is_interrupted = false;
    for (index, &address) in addresses.iter().enumerate() {
        let pc = if index == 0 {
            walk.innermost_pc(address, origin)
        } else if is_interrupted {
            Pc::Instruction(address)
        } else {
            Pc::Return(address)
        };
        let visited = walk.visit(pc);
        is_interrupted = visited.as_ref().is_ok_and(|position| position.has_interrupted());
        match visited {
            Err(StackEnd::NoUnwindInfo) if pc.is_return() => {
                if let Err(end) = walk.push(pc, FrameKind::Unmapped) {
                    return walk.finish(end);
                }
            }
            // A zero is as often a leftover as the end of the chain.
            Err(StackEnd::Complete) if address == 0 => break,
            Err(end @ (StackEnd::Complete | StackEnd::MaxStack)) => return walk.finish(end),
            _ => {}
        }
    }
    walk.finish(end.unwrap_or(StackEnd::NoFramePointer))
}

/// A chain from the processor's record of branches, which has each call's own address. That holds few, and
/// does not say whether it has them all.
pub fn call_sites(
    map: &impl CodeMap,
    addresses: &[u64],
    origin: Origin,
    max_frames: usize,
) -> Backtrace {
    let mut walk = Walk::new(map, max_frames);
    for (index, &address) in addresses.iter().enumerate() {
        let pc =
            if index == 0 { walk.innermost_pc(address, origin) } else { Pc::Instruction(address) };
        if let Err(end @ (StackEnd::Complete | StackEnd::MaxStack)) = walk.visit(pc) {
            return walk.finish(end);
        }
    }
    walk.finish(StackEnd::Truncated)
}

pub fn follow_chain(map: &impl CodeMap, chain: &KernelChain<'_>, max_frames: usize) -> Backtrace {
    let mut walk = Walk::new(map, max_frames);
    let Err(end) = walk_to_end(&mut walk, chain);
    walk.finish(end)
}

fn walk_to_end(
    walk: &mut Walk<'_, impl CodeMap>,
    chain: &KernelChain<'_>,
) -> Result<Infallible, StackEnd> {
    let mut addresses = chain.addresses.iter().copied().peekable();
    let mut registers = chain.registers;
    let innermost = registers.program_counter().ok_or(StackEnd::NoUnwindInfo)?;
    let mut position = walk.visit(walk.innermost_pc(innermost, chain.origin))?;
    let has_added_caller = chain.may_add_caller && position.code.kernel_adds_caller;
    // Unwind data leads through the frames above the first frame record.
    while !position.keeps_frame_pointer(registers.abi) {
        let is_innermost = !position.pc.is_return();
        let caller = walk
            .caller_of(&position, &registers, &chain.top)
            .ok()
            // Only an innermost frame can be empty.
            .filter(|caller| {
                caller.stack_pointer() > registers.stack_pointer()
                    || (is_innermost && caller.stack_pointer() == registers.stack_pointer())
            })
            .ok_or(StackEnd::NoFramePointer)?;
        let address = walk.leave_for(&caller)?;
        if has_added_caller && is_innermost {
            addresses.next_if_eq(&address);
        }
        (position, registers) = (walk.visit(Pc::Return(address))?, caller);
    }
    // One of those frames may have used the register for something else.
    while registers.frame_pointer() == chain.registers.frame_pointer()
        && position.keeps_frame_pointer(registers.abi)
    {
        let end = if chain.cut { StackEnd::Truncated } else { StackEnd::NoFramePointer };
        position = walk.visit(Pc::Return(addresses.next().ok_or(end)?))?;
    }
    Err(StackEnd::NoFramePointer)
}
