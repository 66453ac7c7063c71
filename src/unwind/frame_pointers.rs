//! Checking and completing the frame-pointer chain that the kernel walked.
//!
//! The kernel follows the frame pointer whatever it holds. That skips the callers of functions
//! that have made no frame, and yields stale addresses past code that keeps no frame pointer.

use super::walk::{Walk, caller_without_rules};
use super::{Origin, StackCopy};
use crate::arch::{self, Registers};
use crate::model::{Stack, StackEnd};
use crate::process::View;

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

/// Names a chain as it was recorded, since no stack is left to check it by. `end` is why it ends,
/// where the recording says.
pub fn recorded_chain(
    space: View<'_>,
    addresses: &[u64],
    mut origin: Origin,
    end: Option<StackEnd>,
    max_frames: usize,
) -> Stack {
    let mut walk = Walk::new(space, max_frames);
    walk.is_chain = true;
    for &address in addresses {
        origin = match walk.visit(address, origin) {
            Ok(code) if code.rules.as_ref().is_some_and(|rules| rules.is_signal_frame) => {
                Origin::Instruction
            }
            Err(StackEnd::NoUnwindInfo) if origin == Origin::Return => {
                match walk.push_unmapped(address) {
                    Ok(()) => origin,
                    Err(end) => return walk.finish(end),
                }
            }
            // A zero is as often a leftover as the end of the chain.
            Err(StackEnd::Complete) if address == 0 => break,
            Err(end @ (StackEnd::Complete | StackEnd::MaxStack)) => return walk.finish(end),
            _ => Origin::Return,
        };
    }
    walk.finish(end.unwrap_or(StackEnd::NoFramePointer))
}

pub fn follow_chain(space: View<'_>, chain: &KernelChain<'_>, max_frames: usize) -> Stack {
    let mut walk = Walk::new(space, max_frames);
    let Err(end) = walk_to_end(&mut walk, chain);
    walk.finish(end)
}

fn walk_to_end(
    walk: &mut Walk<'_>,
    chain: &KernelChain<'_>,
) -> Result<std::convert::Infallible, StackEnd> {
    let mut addresses = chain.addresses.iter().copied().peekable();
    let (mut registers, mut origin) = (chain.registers, chain.origin);
    let mut code =
        walk.visit(registers.program_counter().ok_or(StackEnd::NoUnwindInfo)?, origin)?;
    let has_added_caller =
        chain.may_add_caller && arch::kernel_sees_entry(code.module.code(code.offset));
    // Unwind data leads through the frames above the first frame record.
    while !code.keeps_frame_pointer(registers.abi, origin) {
        let caller = match &code.rules {
            Some(rules) => rules.caller(&registers, &chain.top),
            None => caller_without_rules(&code, &registers, origin, &chain.top),
        };
        let caller = caller
            .ok()
            // Only an innermost frame can be empty.
            .filter(|caller| {
                caller.stack_pointer() > registers.stack_pointer()
                    || (origin != Origin::Return
                        && caller.stack_pointer() == registers.stack_pointer())
            })
            .ok_or(StackEnd::NoFramePointer)?;
        let address = caller.program_counter().ok_or(StackEnd::NoUnwindInfo)?;
        if has_added_caller && origin != Origin::Return {
            addresses.next_if_eq(&address);
        }
        (registers, origin) = (caller, Origin::Return);
        code = walk.visit(address, origin)?;
    }
    // One of those frames may have used the register for something else.
    while registers.frame_pointer() == chain.registers.frame_pointer()
        && code.keeps_frame_pointer(registers.abi, origin)
    {
        let next = addresses.next().ok_or(if chain.cut {
            StackEnd::Truncated
        } else {
            StackEnd::NoFramePointer
        })?;
        origin = Origin::Return;
        code = walk.visit(next, origin)?;
    }
    Err(StackEnd::NoFramePointer)
}
