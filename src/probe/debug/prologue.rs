//! Following a function's first instructions, to learn where each byte that they copy came from.
//!
//! DWARF often places a parameter only where the prologue has put it. Traced back, that is where
//! the caller passed it, whatever the calling convention.

use super::origins::{ByteOrigin, State, stack_pointer};
use crate::arch::{Effect, Flow, Function, Step, Storage};
use crate::model::FileAddress;

const MOST_STEPS: usize = 512;
pub struct Prologue {
    steps: Vec<Step>,
    /// The first instruction that was not followed.
    pub end: FileAddress,
    pub at_entry: State,
    /// With what was first stored in each place of the frame.
    pub at_end: State,
    /// Whether the stack pointer is by then where the function keeps it.
    pub has_whole_frame: bool,
}

/// How far an instruction moves the stack pointer.
fn growth(step: &Step) -> i64 {
    let moved = |effect: &Effect| match *effect {
        Effect::Offset { to, from, by } if to == stack_pointer() => {
            if from == to {
                -by
            } else {
                -1
            }
        }
        _ => 0,
    };
    step.effects.iter().map(moved).sum()
}

/// Whether it makes room in the frame, as against saving a register.
fn makes_room(step: &Step) -> bool {
    growth(step) > 0 && (step.flow == Flow::Onward || step.effects.len() == 1)
}

/// Whether the pushes come in one run, and are of registers that hold no argument.
fn pushes_only_save(steps: &[Step], at_entry: &State) -> bool {
    let sets_frame_pointer = |step: &&Step| matches!(step.effects[..], [Effect::Copy { from: Storage::Register(from, _), .. }] if from == stack_pointer());
    let mut rest = steps
        .iter()
        .filter(|step| !sets_frame_pointer(step))
        .skip_while(|step| step.flow != Flow::Push)
        .skip_while(|step| {
            step.flow == Flow::Push
                && match step.effects[..] {
                    [Effect::Copy { from: Storage::Register(number, _), .. }, _] => {
                        !at_entry.may_hold_argument(number)
                    }
                    _ => makes_room(step),
                }
        });
    rest.all(|step| step.flow != Flow::Push)
}

impl Prologue {
    /// It follows the path on which no branch is taken, up to the first call.
    pub fn new(code: Function<'_>) -> Self {
        let (mut all, mut steps) = (code.steps(), Vec::<Step>::new());
        let mut last = all.find_map(|step| {
            // A push that comes after the frame was made passes an argument.
            let is_followed = matches!(step.flow, Flow::Onward | Flow::Branch)
                || (step.flow == Flow::Push && !steps.iter().any(makes_room));
            if !is_followed || growth(&step) < 0 || steps.len() == MOST_STEPS {
                return Some(step);
            }
            steps.push(step);
            None
        });
        let at_entry = State::new(code.abi);
        let has_whole_frame = pushes_only_save(&steps, &at_entry)
            && match last.as_ref().map(|step| step.flow) {
                Some(Flow::Call | Flow::Return) => true,
                Some(Flow::Push) => {
                    // Room that is made just for those arguments is no part of the frame.
                    let first = steps.iter().position(makes_room);
                    let padding =
                        steps.iter().rposition(makes_room).filter(|&at| Some(at) != first);
                    last = padding.and_then(|at| steps.drain(at..).next()).or(last);
                    // What is left is the frame's, unless it could be such padding too.
                    first.is_some_and(|at| {
                        padding.is_some() || steps[at].flow == Flow::Push || growth(&steps[at]) > 12
                    })
                }
                _ => {
                    last.as_ref().is_none_or(|step| growth(step) <= 0)
                        && all.all(|step| growth(&step) <= 0)
                }
            };
        let mut at_end = at_entry.clone();
        steps.iter().flat_map(|step| &step.effects).for_each(|effect| at_end.apply(*effect));
        for effect in last
            .iter()
            .flat_map(|step| &step.effects)
            .filter(|effect| matches!(effect, Effect::Read(..)))
        {
            at_end.apply(*effect);
        }
        at_end.keep_first_stores();
        let end = FileAddress(last.map_or(code.start.0, |step| step.address));
        Self { steps, end, at_entry, at_end, has_whole_frame }
    }

    /// Just before the instruction at `address`.
    pub fn state_at(&self, address: FileAddress) -> State {
        let mut state = self.at_entry.clone();
        let before = self.steps.iter().take_while(|step| step.address < address.0);
        before.flat_map(|step| &step.effects).for_each(|effect| state.apply(*effect));
        state
    }

    /// Whether the prologue uses the word that this byte is in.
    pub fn reads(&self, origin: ByteOrigin) -> bool {
        self.at_end.has_read(origin)
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::super::origins::home_of;
    use super::*;
    use crate::arch;
    use crate::model::{Abi, Home, Operand};

    fn traced(code: &[u8], slot: i64, size: usize) -> Home {
        let prologue =
            Prologue::new(Function { abi: Abi::Native, start: FileAddress(0x100), code });
        let home = Home::Memory(Operand::Register(6).plus(slot));
        home_of(&prologue.at_end.origins(&home, size, false), Abi::Native)
    }

    #[test]
    fn a_slot_in_the_frame_leads_back_to_what_was_first_stored_there() {
        // push %rbp; mov %rsp,%rbp; mov %ecx,%eax; mov %al,-4(%rbp); mov %dl,-4(%rbp);
        // inc %esi; mov %esi,-8(%rbp); addl $5,16(%rbp); pop %rbp; ret
        let code = [
            0x55, 0x48, 0x89, 0xe5, 0x89, 0xc8, 0x88, 0x45, 0xfc, 0x88, 0x55, 0xfc, 0xff, 0xc6,
            0x89, 0x75, 0xf8, 0x83, 0x45, 0x10, 0x05, 0x5d, 0xc3,
        ];
        assert_eq!(traced(&code, -4, 1), Home::of_word(Operand::Register(2), 1));
        assert!(matches!(traced(&code, -8, 4), Home::Nowhere(_)));
        assert_eq!(traced(&code, 16, 4), Home::Memory(arch::STACK_POINTER.plus(8)));
    }
}
