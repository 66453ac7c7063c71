//! Checking and completing the frame-pointer chain that the kernel walked.
//!
//! The kernel follows the frame pointer whatever it holds. That skips the caller of a function
//! that has no frame yet, and yields stale addresses past code that keeps no frame pointer.

use super::unwind::Walk;
use super::{AddressSpace, Origin};
use crate::arch;
use crate::model::{Abi, Stack, StackEnd};

pub struct KernelChain<'a> {
    pub abi: Abi,
    /// The current address, then the return address of each frame record.
    pub addresses: &'a [u64],
    /// The word on top of the stack.
    pub top_word: Option<u64>,
    /// This kernel itself adds the caller of a probed function that starts by making a frame.
    pub may_add_caller: bool,
    /// The kernel stopped at its limit on entries.
    pub cut: bool,
}

pub fn follow_chain(space: &AddressSpace, chain: &KernelChain<'_>, max_frames: usize) -> Stack {
    let mut walk = Walk::new(space, max_frames);
    let Err(end) = walk_to_end(&mut walk, chain);
    walk.finish(end)
}

fn walk_to_end(
    walk: &mut Walk<'_>,
    chain: &KernelChain<'_>,
) -> Result<std::convert::Infallible, StackEnd> {
    let mut addresses = chain.addresses.iter().copied().peekable();
    let mut code =
        walk.visit(addresses.next().ok_or(StackEnd::NoUnwindInfo)?, Origin::Instruction)?;
    let frameless = match &code.rules {
        Some(rules) => rules.has_no_frame(chain.abi),
        None => code.module.is_function_start(code.offset),
    };
    if let Some(caller) = chain.top_word.filter(|_| frameless) {
        if chain.may_add_caller && arch::kernel_sees_entry(code.module.code(code.offset)) {
            addresses.next_if_eq(&caller);
        }
        code = walk.visit(caller, Origin::Return)?;
    }
    loop {
        let keeps_one = match &code.rules {
            // Go describes its frames by the stack pointer, though it keeps a frame pointer too.
            Some(rules) => rules.keeps_frame_pointer(chain.abi) || code.module.is_go(),
            None => code.module.may_keep_frame_pointer(code.offset),
        };
        if !keeps_one {
            return Err(StackEnd::NoFramePointer);
        }
        let next = addresses.next().ok_or(if chain.cut {
            StackEnd::Truncated
        } else {
            StackEnd::NoFramePointer
        })?;
        code = walk.visit(next, Origin::Return)?;
    }
}
