//! Which registers a function fills for its caller.
//!
//! A compiler puts a value in a register only to use it. If nothing in the function does, and it is
//! still there at a return, then it is part of the result.

use rustc_hash::FxHashSet;

use super::members::size_of;
use super::origins::stack_pointer;
use crate::arch::{
    ARGUMENT_REGISTERS, Destination, Effect, FIRST_VECTOR, Flow, Function, RESULT_REGISTERS, Step,
    Storage,
};
use crate::binary::Die;
use crate::model::FileAddress;
use crate::probe::ProbeFile;

const MOST_STEPS: usize = 65_536;
/// How many instructions a value is followed through.
const MOST_FOLLOWED: usize = 256;
/// How many functions are searched, where each hands on the result of another.
const MOST_FUNCTIONS: usize = 8;

/// Whether the function at `start`, which returns a `kind`, is seen to fill one of `registers`.
pub fn fills_any(file: &ProbeFile, start: FileAddress, kind: Die, registers: &[usize]) -> bool {
    let returns_the_same = |callee: &FileAddress| {
        let other = file.function_at(*callee).and_then(|function| function.kind());
        other.is_some_and(|other| (other.name(), size_of(other)) == (kind.name(), size_of(kind)))
    };
    let mut pending = vec![start];
    for _ in 0..MOST_FUNCTIONS {
        let Some(start) = pending.pop() else { break };
        let Some(code) = file.binary.function_starting_at(start) else {
            continue;
        };
        let body = Body(code.steps().take(MOST_STEPS).collect());
        if registers.iter().any(|&register| body.fills(register)) {
            return true;
        }
        for branch in code.branches(FileAddress(0)).0 {
            let Destination::Fixed(callee) = branch.to else { continue };
            let is_handed_on = match branch.comes_back {
                Some(next) => registers.iter().all(|&register| body.hands_on(next.0, register)),
                None => body.at(callee.0).is_none(),
            };
            if is_handed_on && returns_the_same(&callee) {
                pending.push(callee);
            }
        }
    }
    false
}

/// Whether a function without debug info is seen to leave a result in the general register. What its
/// last callee leaves there says nothing, since it may drop that.
pub fn fills_result(file: &ProbeFile, start: FileAddress) -> bool {
    let Some(code) = file.binary.function_starting_at(start) else { return false };
    let body = Body(code.steps().take(MOST_STEPS).collect());
    // Hardened code clears every register that it has used before it returns.
    let mut bystanders =
        ARGUMENT_REGISTERS.iter().filter(|register| !RESULT_REGISTERS.contains(register));
    body.fills_unless(RESULT_REGISTERS[0], is_from_stack_pointer)
        && !bystanders.any(|&other| body.fills(other))
}

/// Whether the code that a call comes back to reads the general register for results, which no call keeps.
pub fn uses_result(file: &ProbeFile, comes_back: FileAddress) -> bool {
    const MOST_PASSED: usize = 16;
    let Some(code) = file.binary.bounded_code_around(comes_back) else { return false };
    let Some(rest) = code.code.get((comes_back.0 - code.start.0) as usize..) else { return false };
    let register = RESULT_REGISTERS[0];
    for step in (Function { start: comes_back, code: rest, ..code }).steps().take(MOST_PASSED) {
        // Both `or $-1, %eax` and a push that only aligns the stack read it for nothing.
        if written(&step).any(|other| other == register) || step.flow == Flow::Push {
            return false;
        } else if step.effects.iter().any(|effect| reads(*effect, register)) {
            return true;
        } else if step.flow != Flow::Onward {
            return false;
        }
    }
    false
}

/// A function's instructions, by address.
struct Body(Vec<Step>);

impl Body {
    fn at(&self, address: u64) -> Option<&Step> {
        self.0.binary_search_by_key(&address, |step| step.address).ok().map(|index| &self.0[index])
    }

    fn fills(&self, register: usize) -> bool {
        self.fills_unless(register, takes_address)
    }

    fn fills_unless(&self, register: usize, is_excused: impl Fn(&Step) -> bool) -> bool {
        self.0.iter().any(|step| {
            let [Some(next), None] = step.successors else { return false };
            // Arithmetic may be there only for its flags, unless nothing after it can test them.
            let may_follow = |later: &Step| only_moves(step) || only_moves(later);
            written(step).eq([register])
                && !is_excused(step)
                && self.is_only_returned(next, register, may_follow)
        })
    }

    /// Whether what a call has left in the registers is returned as it is.
    fn hands_on(&self, after_call: u64, register: usize) -> bool {
        let may_be_result = |other| other >= FIRST_VECTOR || RESULT_REGISTERS.contains(&other);
        self.is_only_returned(after_call, register, |step| !written(step).any(may_be_result))
    }

    /// Whether what `register` holds at `from` reaches a return, and is used on no path.
    fn is_only_returned(
        &self,
        from: u64,
        register: usize,
        may_follow: impl Fn(&Step) -> bool,
    ) -> bool {
        let (mut pending, mut seen, mut is_returned) = (vec![from], FxHashSet::default(), false);
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let Some(step) = self.at(address) else { return false };
            if step.flow == Flow::Return {
                is_returned = true;
            } else if may_use(step, register) || !may_follow(step) || seen.len() > MOST_FOLLOWED {
                return false;
            } else if written(step).all(|other| other != register) {
                pending.extend(step.successors.into_iter().flatten());
            }
        }
        is_returned
    }
}

fn written(step: &Step) -> impl Iterator<Item = usize> {
    step.effects.iter().filter_map(|effect| match *effect {
        Effect::Copy { to: Storage::Register(to, _), .. }
        | Effect::Overwrite(Storage::Register(to, _), _)
        | Effect::Offset { to, .. } => Some(to),
        _ => None,
    })
}

fn reads(effect: Effect, register: usize) -> bool {
    let is_it = |place| matches!(place, Storage::Register(own, _) | Storage::Memory(own, _) if own == register);
    let is_base = |place| matches!(place, Storage::Memory(..)) && is_it(place);
    match effect {
        Effect::Copy { to, from, .. } => is_it(from) || is_base(to),
        Effect::Offset { from, .. } => from == register,
        Effect::Read(place, _) => is_it(place),
        Effect::Overwrite(place, _) => is_base(place),
    }
}

fn may_use(step: &Step, register: usize) -> bool {
    // To write a register's lowest bytes keeps the others.
    let uses = |effect: &Effect| match *effect {
        Effect::Copy { to: Storage::Register(own, _), size: ..4, .. }
        | Effect::Overwrite(Storage::Register(own, _), ..4)
            if own == register =>
        {
            true
        }
        other => reads(other, register),
    };
    step.has_unlisted_reads || step.successors == [None, None] || step.effects.iter().any(uses)
}

/// Whether it computes nothing and tests nothing.
fn only_moves(step: &Step) -> bool {
    let is_move = |effect: &Effect| match *effect {
        Effect::Copy { to: Storage::Register(to, _), from: Storage::Register(from, _), .. } => {
            to != from
        }
        Effect::Copy { .. } | Effect::Offset { .. } => true,
        // Setting a byte from a flag looks the same.
        Effect::Overwrite(_, size) => size > 1,
        Effect::Read(..) => false,
    };
    step.successors.iter().any(Option::is_none)
        && !step.has_unlisted_reads
        && step.effects.iter().all(is_move)
}

/// `black_box` hands an address to assembly that is empty, so that one only looks unused.
fn takes_address(step: &Step) -> bool {
    is_from_stack_pointer(step)
        || step.effects.iter().any(|effect| matches!(effect, Effect::Offset { .. }))
}

fn is_from_stack_pointer(step: &Step) -> bool {
    step.effects.iter().any(|effect| match *effect {
        Effect::Copy { from: Storage::Register(from, _), .. } | Effect::Offset { from, .. } => {
            from == stack_pointer()
        }
        _ => false,
    })
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::arch::Function;
    use crate::model::Abi;

    fn fills_rdx(code: &[u8]) -> bool {
        let function = Function { abi: Abi::Native, start: FileAddress(0x100), code };
        Body(function.steps().collect()).fills(1)
    }

    #[test]
    fn a_value_that_only_reaches_the_return_is_a_result() {
        // mov %esi,%edx; ret
        assert!(fills_rdx(&[0x89, 0xf2, 0xc3]));
        // add %esi,%edx; mov %edi,%eax; ret
        assert!(fills_rdx(&[0x01, 0xf2, 0x89, 0xf8, 0xc3]));
        // mov %esi,%edx; test %edi,%edi; je 1f; xor %eax,%eax; 1: ret
        assert!(fills_rdx(&[0x89, 0xf2, 0x85, 0xff, 0x74, 0x02, 0x31, 0xc0, 0xc3]));
    }

    #[test]
    fn a_value_with_another_purpose_is_no_result() {
        // mov %esi,%edx; test %edi,%edi; je 1f; or %rdx,%rax; 1: ret
        assert!(!fills_rdx(&[0x89, 0xf2, 0x85, 0xff, 0x74, 0x03, 0x48, 0x09, 0xd0, 0xc3]));
        // add %esi,%edx; setb %al; ret
        assert!(!fills_rdx(&[0x01, 0xf2, 0x0f, 0x92, 0xc0, 0xc3]));
        // mul %rsi; ret
        assert!(!fills_rdx(&[0x48, 0xf7, 0xe6, 0xc3]));
        // mov %esi,%edx; syscall; ret
        assert!(!fills_rdx(&[0x89, 0xf2, 0x0f, 0x05, 0xc3]));
        // mov %esi,%edx; call *%rax; ret
        assert!(!fills_rdx(&[0x89, 0xf2, 0xff, 0xd0, 0xc3]));
        // lea -8(%rsp),%rdx; ret
        assert!(!fills_rdx(&[0x48, 0x8d, 0x54, 0x24, 0xf8, 0xc3]));
    }
}
