//! The walk from a frame to its callers. Each step uses call frame information where there is
//! some, and else what the instructions show, or the frame pointer.

use std::convert::Infallible;

use super::code::Position;
use super::{Backtrace, CodeMap, Frame, FrameKind, Origin, Pc, Rules, StackMemory};
use crate::arch::{self, Registers};
use crate::model::StackEnd;

/// Collects frames up to a limit.
pub(super) struct Walk<'a, M> {
    map: &'a M,
    frames: Vec<Frame>,
    limit: usize,
}

impl<'a, M: CodeMap> Walk<'a, M> {
    pub fn new(map: &'a M, limit: usize) -> Self {
        Self { map, frames: Vec::with_capacity(limit.min(32)), limit }
    }

    pub fn innermost_pc(&self, address: u64, origin: Origin) -> Pc {
        let after_syscall = Pc::AfterSyscall(address);
        let follows_syscall =
            || self.map.code_at(after_syscall.executing()).is_some_and(|code| code.is_syscall);
        match origin {
            Origin::Syscall => after_syscall,
            Origin::Kernel if follows_syscall() => after_syscall,
            Origin::Kernel | Origin::Instruction => Pc::Instruction(address),
        }
    }

    /// Adds the frame at `pc`, if there is one. An error says why the stack ends here.
    pub fn visit(&mut self, pc: Pc) -> Result<Position, StackEnd> {
        let Some(code) = self.map.code_at(pc.executing()) else {
            if pc == Pc::Return(0) {
                return Err(StackEnd::Complete);
            }
            // Only the processor's own word that code ran there makes an unmapped address a frame.
            if !pc.is_return() {
                self.push(pc, FrameKind::Unmapped)?;
            }
            return Err(StackEnd::NoUnwindInfo);
        };
        let position = Position { pc, code };
        self.push(pc, position.kind())?;
        if position.is_outermost() { Err(StackEnd::Complete) } else { Ok(position) }
    }

    pub fn push(&mut self, pc: Pc, kind: FrameKind) -> Result<(), StackEnd> {
        if self.frames.len() == self.limit {
            return Err(StackEnd::MaxStack);
        }
        self.frames.push(Frame { pc, cfa: None, kind });
        Ok(())
    }

    /// Notes where the latest frame ends, and gives the address at which its caller resumes.
    pub fn leave_for(&mut self, caller: &Registers) -> Result<u64, StackEnd> {
        if let Some(frame) = self.frames.last_mut()
            && !caller.is_stack_pointer_vague
        {
            frame.cfa = caller.stack_pointer();
        }
        caller.program_counter().ok_or(StackEnd::NoUnwindInfo)
    }

    pub fn caller_of(
        &self,
        position: &Position,
        callee: &Registers,
        stack: &impl StackMemory,
    ) -> Result<Registers, StackEnd> {
        let by_rules = |rules: &Rules| {
            rules.caller(callee, stack).map_err(|end| match end {
                StackEnd::Truncated if stack.has_only_frame_records() => StackEnd::NoFramePointer,
                end => end,
            })
        };
        match (position.rules(), position.inferred_rules()) {
            _ if position.code.has_switched_stacks && !position.is_signal_frame() => {
                Err(StackEnd::OtherStack)
            }
            // /proc does not tell a sleeping thread's, and no callee may have saved it.
            (Some(rules), _)
                if callee.frame_pointer().is_none() && rules.needs_frame_pointer(callee.abi) =>
            {
                let rules = self.map.rules_by_stack_pointer(position.pc.executing());
                Some(by_rules(&rules.ok_or(StackEnd::NoUnwindInfo)?)?)
                    .filter(|caller| self.has_called(caller))
                    .ok_or(StackEnd::NoUnwindInfo)
            }
            (Some(rules), _) => by_rules(rules),
            (None, Some(rules)) => Some(by_rules(rules)?)
                .filter(|caller| self.has_called(caller))
                .ok_or(StackEnd::NoUnwindInfo),
            (None, None) => caller_without_rules(position, callee, stack),
        }
    }

    /// Whether a frame that was worked out resumes after a call, or in a signal's trampoline.
    fn has_called(&self, caller: &Registers) -> bool {
        let Some(pc) = caller.program_counter().map(Pc::Return) else { return false };
        let position = self.map.code_at(pc.executing()).map(|code| Position { pc, code });
        position.is_some_and(|it| it.code.ends_call || it.code.is_jitted || it.is_signal_frame())
    }

    pub fn finish(self, end: StackEnd) -> Backtrace {
        // A stack that is as long as was asked for was not cut short by anything else.
        let is_full = self.frames.len() == self.limit && end != StackEnd::Complete;
        Backtrace { frames: self.frames, end: if is_full { StackEnd::MaxStack } else { end } }
    }
}

pub fn unwind(
    map: &impl CodeMap,
    registers: Registers,
    origin: Origin,
    stack: &impl StackMemory,
    max_frames: usize,
) -> Backtrace {
    let mut walk = Walk::new(map, max_frames);
    let Err(end) = walk_to_end(&mut walk, registers, origin, stack);
    walk.finish(end)
}

fn walk_to_end(
    walk: &mut Walk<'_, impl CodeMap>,
    mut registers: Registers,
    origin: Origin,
    stack: &impl StackMemory,
) -> Result<Infallible, StackEnd> {
    let mut pc =
        walk.innermost_pc(registers.program_counter().ok_or(StackEnd::NoUnwindInfo)?, origin);
    let mut is_elsewhere = false;
    loop {
        if let Some(caller) = walk.map.runtime_step((walk.frames.len(), pc), &registers, stack) {
            walk.push(pc, FrameKind::Jit)?;
            let caller = caller?;
            if caller.stack_pointer() <= registers.stack_pointer() && pc.is_return() {
                return Err(StackEnd::NoUnwindInfo);
            }
            (pc, registers) = (Pc::Return(walk.leave_for(&caller)?), caller);
            continue;
        }
        let position = walk.visit(pc)?;
        let caller = walk.caller_of(&position, &registers, stack).map_err(|end| match end {
            StackEnd::Truncated if is_elsewhere => StackEnd::OtherStack,
            end => end,
        })?;
        if position.is_signal_frame() {
            is_elsewhere = is_another_stack(&registers, &caller, stack);
        }
        // Only an innermost frame can be empty, and only a signal can switch stacks.
        let climbs = caller.stack_pointer() > registers.stack_pointer();
        if !climbs && !position.is_signal_frame() && pc.is_return() {
            return Err(StackEnd::NoUnwindInfo);
        }
        (pc, registers) = (position.caller_pc(walk.leave_for(&caller)?), caller);
    }
}

/// Whether a signal has interrupted a stack of which nothing was copied, and not the handler's own.
fn is_another_stack(
    handler: &Registers,
    interrupted: &Registers,
    stack: &impl StackMemory,
) -> bool {
    const LARGEST_SIGNAL_FRAME: u64 = 16 << 10;
    handler.stack_pointer().zip(interrupted.stack_pointer()).is_some_and(|(inner, outer)| {
        outer.wrapping_sub(inner) > LARGEST_SIGNAL_FRAME && stack.read(outer, 1).is_err()
    })
}

fn caller_without_rules(
    position: &Position,
    callee: &Registers,
    stack: &impl StackMemory,
) -> Result<Registers, StackEnd> {
    if !position.is_at_entry() {
        if position.code.omits_frame_pointer {
            return Err(StackEnd::NoUnwindInfo);
        }
        return by_frame_record(callee, stack);
    }
    let top = callee.stack_pointer().ok_or(StackEnd::NoUnwindInfo)?;
    let return_address = match arch::roles(callee.abi).link {
        Some(link) => callee.get(link),
        None => Some(stack.read(top, callee.abi.word_size())?),
    };
    let above = top.wrapping_add(arch::pushed_by_call(callee.abi) as u64);
    Ok(resuming(callee.preserved(), return_address, above))
}

/// The caller of a frame that keeps the frame pointer.
pub fn by_frame_record(callee: &Registers, stack: &dyn StackMemory) -> Result<Registers, StackEnd> {
    /// No real frame is this large, so such a value is no frame pointer.
    const LARGEST_FRAME: u64 = 8 << 20;
    let (roles, word) = (arch::roles(callee.abi), callee.abi.word_size());
    let top = callee.stack_pointer().ok_or(StackEnd::NoUnwindInfo)?;
    let is_plausible = |record: &u64| record.wrapping_sub(top) < LARGEST_FRAME;
    let record = callee.frame_pointer().filter(is_plausible).ok_or(StackEnd::NoUnwindInfo)?;
    let mut caller = Registers::unknown(callee.abi);
    caller.set(roles.frame_pointer, Some(stack.read(record, word)?));
    // With a link register, the record need not be at the top of its frame.
    caller.is_stack_pointer_vague = roles.link.is_some();
    let return_address = stack.read(record.wrapping_add(word as u64), word)?;
    Ok(resuming(caller, Some(return_address), record.wrapping_add(2 * word as u64)))
}

fn resuming(mut caller: Registers, return_address: Option<u64>, stack_pointer: u64) -> Registers {
    let roles = arch::roles(caller.abi);
    // A guessed step that finds nothing has not reached the start of a thread.
    caller.set(roles.program_counter, return_address.filter(|&address| address != 0));
    caller.set(roles.stack_pointer, Some(stack_pointer));
    caller
}
