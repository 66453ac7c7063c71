//! Working out a frame from its function's instructions, for code that has no unwind data.
//!
//! It follows copies and sums along one path: from the function's start to the address, or else
//! from the address to a return. Whatever it does not understand makes a value unknown.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::Rules;
use crate::arch::{self, Effect, Flow, REGISTER_COUNT, Roles, Step, Storage};
use crate::model::Abi;

const ROLES: Roles = arch::roles(Abi::Native);
const PUSHED: i64 = arch::pushed_by_call(Abi::Native) as i64;
const MOST_STEPS: usize = 4096;

/// What a register held at the start of the path, plus a constant.
type Sum = (usize, i64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Sum(Sum),
    /// What the memory there held at the start of the path.
    Stored(Sum),
    Unknown,
}

#[derive(Clone)]
struct State {
    registers: [Value; REGISTER_COUNT],
    /// The words that the path has written.
    memory: Vec<(Sum, Value)>,
    /// The stack pointer at each call on the path.
    calls: Vec<Value>,
}

impl State {
    fn new() -> Self {
        let registers = std::array::from_fn(|number| Value::Sum((number, 0)));
        Self { registers, memory: Vec::new(), calls: Vec::new() }
    }

    fn sum(&self, register: usize, added: i64) -> Option<Sum> {
        let Value::Sum((base, offset)) = self.registers.get(register)? else { return None };
        Some((*base, offset.wrapping_add(added)))
    }

    fn read(&self, place: Storage) -> Value {
        let stored = |address| {
            let written = self.memory.iter().rfind(|(known, _)| *known == address);
            written.map_or(Value::Stored(address), |(_, value)| *value)
        };
        match place {
            Storage::Register(number, 0) => self.registers.get(number).copied(),
            Storage::Register(..) => None,
            Storage::Memory(base, offset) => self.sum(base, offset).map(stored),
        }
        .unwrap_or(Value::Unknown)
    }

    /// A store through an unknown pointer is taken to leave the saved registers alone.
    fn write(&mut self, place: Storage, value: Value) {
        match place {
            Storage::Register(number, _) => {
                if let Some(slot) = self.registers.get_mut(number) {
                    *slot = value;
                }
            }
            Storage::Memory(base, offset) => {
                let address = self.sum(base, offset);
                self.memory.retain(|(known, _)| Some(*known) != address);
                self.memory.extend(address.map(|address| (address, value)));
            }
        }
    }

    /// A call has come back, with only the preserved registers as they were.
    fn pass_call(&mut self) {
        self.calls.push(self.registers[ROLES.stack_pointer]);
        for number in (0..REGISTER_COUNT).filter(|&number| number != ROLES.stack_pointer) {
            if ROLES.preserved >> number & 1 == 0 {
                self.registers[number] = Value::Unknown;
            }
        }
    }

    fn apply(&mut self, step: &Step) {
        if step.flow == Flow::Call {
            return self.pass_call();
        }
        for effect in &step.effects {
            match *effect {
                Effect::Copy { to, from, size: 8 } => self.write(to, self.read(from)),
                Effect::Offset { to, from, by } => {
                    let sum = self.sum(from, by).map_or(Value::Unknown, Value::Sum);
                    self.write(Storage::Register(to, 0), sum)
                }
                Effect::Copy { to, .. } | Effect::Overwrite(to, _) => {
                    self.write(to, Value::Unknown)
                }
                Effect::Read(..) => {}
            }
        }
    }
}

/// The registers that a caller relies on.
fn saved_registers() -> impl Iterator<Item = usize> {
    (0..REGISTER_COUNT).filter(|number| ROLES.preserved >> number & 1 == 1).chain(ROLES.link)
}

/// Gives the first thing that `judge` finds. A call may never return, and what follows it is then
/// other code, so the paths with the fewest calls come first.
fn search<T>(
    (start, state): (u64, State),
    step_at: &impl Fn(u64) -> Option<Step>,
    judge: impl Fn(&Step, &State) -> Option<T>,
) -> Option<T> {
    let (mut paths, mut seen) = (VecDeque::from([(start, state)]), FxHashSet::default());
    while let Some((address, mut state)) = paths.pop_front()
        && seen.len() < MOST_STEPS
    {
        let Some(step) = seen.insert(address).then(|| step_at(address)).flatten() else { continue };
        if let Some(found) = judge(&step, &state) {
            return Some(found);
        }
        state.apply(&step);
        for next in step.successors.into_iter().flatten() {
            if step.flow == Flow::Call {
                paths.push_back((next, state.clone()));
            } else {
                paths.push_front((next, state.clone()));
            }
        }
    }
    None
}

/// The rules at the instruction that holds `address`, by what its function has done since `start`.
/// `step_at` must give nothing outside that function.
pub fn since_entry(
    start: u64,
    address: u64,
    step_at: impl Fn(u64) -> Option<Step>,
) -> Option<Rules> {
    let holds_address = |step: &Step| {
        (step.address..step.successors[0].unwrap_or(step.address + 1)).contains(&address)
    };
    search((start, State::new()), &step_at, |step, state| {
        if !holds_address(step) {
            return None;
        }
        let frame =
            [ROLES.stack_pointer, ROLES.frame_pointer].into_iter().find_map(|register| {
                let (base, offset) = state.sum(register, 0)?;
                (base == ROLES.stack_pointer).then_some((register, PUSHED.wrapping_sub(offset)))
            })?;
        let changed = saved_registers().filter(|&it| state.registers[it] != Value::Sum((it, 0)));
        let saved = changed.map(|number| (number, saved_at(state, number)));
        // The link register is lost in a call, though it was whole before it.
        let link = if step.flow == Flow::Call { ROLES.link } else { None };
        Rules::inferred(frame, saved.chain(link.map(|it| (it, saved_at(state, it)))))
    })
}

/// How far from the frame's address the value that a register had at the entry is kept.
fn saved_at(state: &State, register: usize) -> Option<i64> {
    state.memory.iter().find_map(|&((base, offset), value)| {
        (base == ROLES.stack_pointer && value == Value::Sum((register, 0))).then(|| offset - PUSHED)
    })
}

/// The same, by what the code will do before it returns. If `follows_call`, the frame is waiting
/// at `address` for a call to come back.
pub fn until_return(
    address: u64,
    follows_call: bool,
    step_at: impl Fn(u64) -> Option<Step>,
) -> Option<Rules> {
    let mut state = State::new();
    if follows_call {
        state.calls.push(state.registers[ROLES.stack_pointer]);
        if let Some(link) = ROLES.link {
            state.registers[link] = Value::Unknown;
        }
    }
    search((address, state), &step_at, |step, state| {
        if step.flow != Flow::Return {
            return None;
        }
        let (base, offset) = state.sum(ROLES.stack_pointer, 0)?;
        // No call is made without a frame. This one never returned, and another function followed.
        let is_other_function = state.calls.contains(&Value::Sum((base, offset)));
        if is_other_function || (base == ROLES.stack_pointer && offset < 0) {
            return None;
        }
        let top = offset.wrapping_add(PUSHED);
        let changed = saved_registers().filter(|&it| state.registers[it] != Value::Sum((it, 0)));
        let saved = changed.map(|number| match state.registers[number] {
            Value::Stored((from, at)) if from == base => (number, Some(at.wrapping_sub(top))),
            _ => (number, None),
        });
        Rules::inferred((base, top), saved)
    })
}

/// Whether any of these steps gives the stack pointer a value that does not come from itself.
pub fn switches_stacks(steps: impl Iterator<Item = Step>) -> bool {
    let mut state = State::new();
    steps.filter(|step| step.flow != Flow::Return).any(|step| {
        state.apply(&step);
        state.sum(ROLES.stack_pointer, 0).is_none_or(|(base, _)| base != ROLES.stack_pointer)
    })
}

/// Whether any of these steps moves the stack pointer by an amount that is not known, as `alloca` does.
pub fn resizes_frame(mut steps: impl Iterator<Item = Step>) -> bool {
    let overwrites = |effect: &Effect| matches!(effect, Effect::Overwrite(Storage::Register(number, _), _) if *number == ROLES.stack_pointer);
    steps.any(|step| step.flow == Flow::Onward && step.effects.iter().any(overwrites))
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::arch::{Function, Registers};
    use crate::model::FileAddress;
    use crate::unwind::StackCopy;

    fn steps(code: &[u8]) -> impl Fn(u64) -> Option<Step> {
        move |address| {
            let code = code.get(address as usize..)?;
            Function { abi: Abi::Native, start: FileAddress(address), code }.steps().next()
        }
    }

    /// The caller's address and %rbx, on a stack whose words are their own indices.
    fn caller(rules: Option<Rules>) -> Option<(u64, Option<u64>)> {
        let (mut callee, words) = (Registers::unknown(Abi::Native), [0_u64, 1, 2, 3, 4, 5]);
        callee.set(ROLES.stack_pointer, Some(0x1000));
        let stack = StackCopy(vec![(0x1000, bytemuck::cast_slice(&words))]);
        let caller = rules?.caller(&callee, &stack).ok()?;
        Some((caller.program_counter()?, caller.get(3)))
    }

    // push %rbx; sub $16,%rsp; xor %ebx,%ebx; call *%rax; add $16,%rsp; pop %rbx; ret
    const FRAMED: [u8; 15] =
        [0x53, 0x48, 0x83, 0xec, 16, 0x31, 0xdb, 0xff, 0xd0, 0x48, 0x83, 0xc4, 16, 0x5b, 0xc3];

    #[test]
    fn both_directions_find_the_same_frame() {
        assert_eq!(caller(since_entry(0, 8, steps(&FRAMED))), Some((3, Some(2))));
        assert_eq!(caller(until_return(9, true, steps(&FRAMED))), Some((3, Some(2))));
    }

    #[test]
    fn the_function_after_a_call_that_never_returns_is_not_taken_for_the_rest() {
        assert!(until_return(0, true, steps(&FRAMED)).is_none());
    }
}
