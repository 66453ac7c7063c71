//! The walk from a frame to its callers. Each step uses call frame information where there is
//! some, and the frame pointer otherwise.

use std::rc::Rc;

use super::rules::Rules;
use crate::arch::{self, Registers};
use crate::model::{Abi, FileOffset, Frame, Place, ProcessAddress, Stack, StackEnd, little_endian};
use crate::process::View;
use crate::spec::CallGraph;
use crate::symbols::Module;

/// The copied parts of a stack, each with its address.
pub struct StackCopy<'a>(pub Vec<(u64, &'a [u8])>);

impl StackCopy<'_> {
    /// The bytes from `top` up, in one piece. A gap is a page that was never touched, and so zeros.
    pub fn joined(&self, top: u64) -> Vec<u8> {
        const LARGEST_COPY: u64 = 1 << 16;
        let mut bytes = Vec::new();
        // Where pieces overlap, the first one counts.
        for (start, data) in self.0.iter().rev() {
            let Some(at) = start.checked_sub(top).filter(|&at| at < LARGEST_COPY) else { continue };
            let range = at as usize..at as usize + data.len();
            bytes.resize(bytes.len().max(range.end), 0);
            bytes[range].copy_from_slice(data);
        }
        bytes
    }

    pub(super) fn read(&self, address: u64, size: usize) -> Result<u64, StackEnd> {
        let within = |(start, data): &(u64, &[u8])| {
            data.get(address.wrapping_sub(*start) as usize..)?.get(..size).map(little_endian)
        };
        self.0.iter().find_map(within).ok_or(StackEnd::Truncated)
    }
}

/// What a frame's address points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The instruction about to run.
    Instruction,
    /// The instruction after a system call.
    Syscall,
    /// One of those two, where the program entered the kernel.
    Kernel,
    /// The instruction after a call, which may belong to the next function or line.
    Return,
}

/// A frame's code: an address inside the instruction that the frame is executing.
pub(super) struct Code {
    pub module: Rc<Module>,
    pub offset: FileOffset,
    pub rules: Option<Rc<Rules>>,
}

impl Code {
    /// Whether the frame pointer points at this frame's record.
    pub fn keeps_frame_pointer(&self, abi: Abi, origin: Origin) -> bool {
        match &self.rules {
            // Go describes its frames by the stack pointer, though it keeps a frame pointer too.
            Some(rules) => {
                rules.keeps_frame_pointer(abi) || (self.module.is_go() && !rules.has_no_frame(abi))
            }
            None => {
                self.module.may_keep_frame_pointer(self.offset)
                    && (origin == Origin::Return || !self.module.is_function_start(self.offset))
            }
        }
    }
}

/// Collects frames up to a limit.
pub(super) struct Walk<'a> {
    space: View<'a>,
    frames: Vec<Frame>,
    limit: usize,
    /// The addresses come from a recorded call chain.
    pub is_chain: bool,
}

impl<'a> Walk<'a> {
    pub fn new(space: View<'a>, limit: usize) -> Self {
        Self { space, frames: Vec::with_capacity(limit.min(32)), limit, is_chain: false }
    }

    /// Adds the frames at `address`, or says why the stack ends here.
    pub fn visit(&mut self, address: u64, origin: Origin) -> Result<Code, StackEnd> {
        let follows_syscall = || {
            let previous = self.space.find(address.wrapping_sub(arch::SYSCALL_INSTRUCTION_SIZE));
            previous.is_some_and(|(module, offset)| arch::is_syscall(module.code(offset)))
        };
        let origin =
            if origin == Origin::Kernel && follows_syscall() { Origin::Syscall } else { origin };
        let back = match origin {
            Origin::Instruction | Origin::Kernel => 0,
            Origin::Syscall => arch::SYSCALL_INSTRUCTION_SIZE,
            Origin::Return => 1,
        };
        let Some((module, offset)) = self.space.find(address.wrapping_sub(back)) else {
            // Only the processor's own word that code ran there makes an unmapped address a frame.
            if origin != Origin::Return {
                self.push_unmapped(address)?;
            }
            return Err(if address == 0 && origin == Origin::Return {
                StackEnd::Complete
            } else {
                StackEnd::NoUnwindInfo
            });
        };
        // glibc ends clone's unwind data just before its system call, which changes no frame.
        let before_call = || {
            (origin == Origin::Syscall)
                .then(|| module.rules(FileOffset(offset.0.wrapping_sub(1))))?
        };
        // The 32-bit vDSO does not start a trampoline's unwind data one byte early, as others do.
        let trampoline = || {
            module.rules(FileOffset(offset.0.wrapping_add(1))).filter(|rules| rules.is_signal_frame)
        };
        let rules = module.rules(offset).or_else(before_call).or_else(trampoline);
        // A handler returns to the very start of the signal trampoline.
        let is_trampoline =
            origin == Origin::Return && rules.as_ref().is_some_and(|rules| rules.is_signal_frame);
        for place in module.places(FileOffset(offset.0.wrapping_add(is_trampoline.into()))).iter() {
            self.push(
                address,
                place.clone(),
                if self.is_chain && !is_trampoline { back as u8 } else { 0 },
            )?;
        }
        match &rules {
            Some(rules) if rules.is_outermost() => Err(StackEnd::Complete),
            None if module.is_entry_code(offset) => Err(StackEnd::Complete),
            _ if self.frames.last().is_some_and(|frame| is_runtime_root(&frame.place)) => {
                Err(StackEnd::Complete)
            }
            _ => Ok(Code { module, offset, rules }),
        }
    }

    pub fn push_unmapped(&mut self, address: u64) -> Result<(), StackEnd> {
        self.push(
            address,
            Rc::new(Place { file_offset: FileOffset(address), ..Place::default() }),
            0,
        )
    }

    fn push(&mut self, address: u64, place: Rc<Place>, past: u8) -> Result<(), StackEnd> {
        if self.frames.len() == self.limit {
            return Err(StackEnd::MaxStack);
        }
        self.frames.push(Frame { address: ProcessAddress(address), place, past });
        Ok(())
    }

    pub fn finish(self, end: StackEnd) -> Stack {
        // A stack that is as long as was asked for was not cut short by anything else.
        let full = self.frames.len() == self.limit && end != StackEnd::Complete;
        Stack::new(self.frames, if full { StackEnd::MaxStack } else { end })
    }
}

/// Where goroutines, Go's threads and contexts start. Their unwind data does not say so.
fn is_runtime_root(place: &Place) -> bool {
    const ROOTS: [&[u8]; 4] =
        [b"runtime.goexit", b"runtime.mstart", b"runtime.rt0_go", b"__start_context"];
    place
        .symbol
        .as_deref()
        .is_some_and(|name| ROOTS.contains(&name.strip_suffix(b".abi0").unwrap_or(name)))
}

pub fn unwind(
    space: View<'_>,
    registers: Registers,
    origin: Origin,
    stack: &StackCopy<'_>,
    graph: CallGraph,
) -> Stack {
    let mut walk = Walk::new(space, graph.max_frames);
    let Err(end) = walk_to_end(&mut walk, registers, origin, stack, graph.frame_pointers);
    walk.finish(end)
}

fn walk_to_end(
    walk: &mut Walk<'_>,
    mut registers: Registers,
    mut origin: Origin,
    stack: &StackCopy<'_>,
    frame_pointers_only: bool,
) -> Result<std::convert::Infallible, StackEnd> {
    loop {
        let code =
            walk.visit(registers.program_counter().ok_or(StackEnd::NoUnwindInfo)?, origin)?;
        let is_signal_frame = code.rules.as_ref().is_some_and(|rules| rules.is_signal_frame);
        let caller = match &code.rules {
            // With frame records alone copied, the frames between them are out of reach.
            Some(rules) => rules.caller(&registers, stack).map_err(|end| match end {
                StackEnd::Truncated if frame_pointers_only => StackEnd::NoFramePointer,
                end => end,
            })?,
            None => caller_without_rules(&code, &registers, origin, stack)?,
        };
        // Only an innermost frame can be empty, and only a signal can switch stacks.
        let climbs = caller.stack_pointer() > registers.stack_pointer();
        if !climbs && !is_signal_frame && origin == Origin::Return {
            return Err(StackEnd::NoUnwindInfo);
        }
        (registers, origin) =
            (caller, if is_signal_frame { Origin::Instruction } else { Origin::Return });
    }
}

pub(super) fn caller_without_rules(
    code: &Code,
    callee: &Registers,
    origin: Origin,
    stack: &StackCopy<'_>,
) -> Result<Registers, StackEnd> {
    /// No real frame is this large, so such a value is no frame pointer.
    const LARGEST_FRAME: u64 = 8 << 20;
    let (roles, word) = (arch::roles(callee.abi), callee.abi.word_size());
    let top = callee.stack_pointer().ok_or(StackEnd::NoUnwindInfo)?;
    let (mut caller, return_address, above) =
        if origin != Origin::Return && code.module.is_function_start(code.offset) {
            let return_address = match roles.link {
                Some(link) => callee.get(link),
                None => Some(stack.read(top, word)?),
            };
            (
                callee.preserved(),
                return_address,
                top.wrapping_add(arch::pushed_by_call(callee.abi) as u64),
            )
        } else {
            let plausible = |record: &u64| {
                record.wrapping_sub(top) < LARGEST_FRAME
                    && code.module.may_keep_frame_pointer(code.offset)
            };
            let record = callee.frame_pointer().filter(plausible).ok_or(StackEnd::NoUnwindInfo)?;
            let mut caller = Registers::unknown(callee.abi);
            caller.set(roles.frame_pointer, Some(stack.read(record, word)?));
            // With a link register, the record need not be at the top of its frame.
            caller.is_stack_pointer_vague = roles.link.is_some();
            (
                caller,
                Some(stack.read(record.wrapping_add(word as u64), word)?),
                record.wrapping_add(2 * word as u64),
            )
        };
    // A guessed step that finds nothing has not reached the start of a thread.
    caller.set(roles.program_counter, return_address.filter(|&address| address != 0));
    caller.set(roles.stack_pointer, Some(above));
    Ok(caller)
}
