//! What a frame of V8's stands for. All of them keep the frame pointer, so the step to the caller is plain.
//!
//! A frame's closure is often young, and may have moved. Its bytecode and its compiled code are
//! not, so a function is told by those, and the closure is only the quickest way to find it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::LANGUAGE;
use super::code::{Code, Tier};
use super::heap::{Heap, Object, small_integer};
use super::layout::{
    BYTECODE_SLOT, CONTEXT_SLOT, FEEDBACK_FUNCTION, FUNCTION_SLOT, Layout, OFFSET_SLOT,
    ROOT_REGISTER,
};
use super::scripts::Scripts;
use super::tables::Position;
use crate::binary::Binary;
use crate::interpreter::walker::{MOST_REMEMBERED, beneath_unknown, follows_call};
use crate::interpreter::{Meaning, Memory, Places, RawFrame, Started, Step, Walker};
use crate::model::{Abi, Place, StackEnd, Timestamp};
use crate::unwind::{self, Pc};

pub struct Engine {
    layout: Layout,
    state: State,
}

#[derive(Default)]
struct State {
    scripts: Scripts,
    now: Timestamp,
    /// Those of the isolate that was seen last. Only a stack's first frame in V8 has the register.
    roots: Option<u64>,
    /// These two have what was read since the last renewal.
    codes: FxHashMap<u64, Option<Code>>,
    meanings: FxHashMap<(Pc, Slots), Meaning>,
}

/// The words of a function's frame that tell what it runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Slots {
    closure: u64,
    /// In optimised code these hold anything.
    bytecode: u64,
    offset: u64,
}

pub fn start(binary: &Binary, _: u64, _: &Memory) -> Started {
    Ok(Some(Box::new(Engine::new(Layout::new(binary)?))))
}

impl Engine {
    pub fn new(layout: Layout) -> Self {
        Self { layout, state: State::default() }
    }
}

impl Walker for Engine {
    fn renew(&mut self, _: &Memory, now: &dyn Fn() -> Timestamp) {
        self.state.now = now();
        self.state.codes.clear();
        self.state.meanings.clear();
    }

    fn step(&mut self, memory: &Memory, frame: &RawFrame<'_>) -> Option<Step> {
        if self.state.meanings.len() + self.state.codes.len() > MOST_REMEMBERED {
            let renewed = self.state.now;
            self.renew(memory, &|| renewed);
        }
        let (heap, state) = (Heap { memory, layout: &self.layout }, &mut self.state);
        state.roots = frame.registers.get(ROOT_REGISTER).or(state.roots);
        if let Some(step) = state.leave_at_edge(heap, frame) {
            return Some(step);
        }
        let base = frame.registers.frame_pointer()?;
        let caller = unwind::by_frame_record(frame.registers, frame.stack);
        let meaning = match frame.slot(base, CONTEXT_SLOT).map(Object::tagged) {
            Ok(Some(_)) => state.meaning(heap, frame, base),
            _ => Meaning::native(),
        };
        Some(Step { meaning, caller })
    }
}

impl State {
    fn code_at(&mut self, heap: Heap<'_>, pc: u64) -> Option<Code> {
        *self.codes.entry(pc).or_insert_with(|| Code::around(heap, pc))
    }

    /// For a thread that was stopped in compiled code while the frame pointer was its caller's.
    fn leave_at_edge(&mut self, heap: Heap<'_>, frame: &RawFrame<'_>) -> Option<Step> {
        if frame.pc.is_return() || !frame.is_generated {
            return None;
        }
        let code = self.code_at(heap, frame.pc.address())?;
        match code.tier {
            Tier::Other => None,
            // A built-in function makes and removes its frame.
            Tier::Baseline => {
                let in_frame = frame.slot(frame.registers.frame_pointer()?, BYTECODE_SLOT).ok();
                let is_own = in_frame.and_then(Object::tagged) == code.bytecode(heap);
                let caller = Err(StackEnd::NoUnwindInfo);
                (!is_own).then(|| Step { meaning: Meaning::unknown(LANGUAGE), caller })
            }
            Tier::Maglev | Tier::Turbofan => {
                let rules = frame.rules_at_edge(heap.memory, code.start)?;
                let caller = rules.caller(frame.registers, &frame.stack).ok()?;
                // Once the frame is made, the caller's frame pointer is another.
                if caller.frame_pointer() != frame.registers.frame_pointer()
                    && rules.needs_frame_pointer(Abi::Native)
                {
                    return None;
                }
                let places = self.places(heap, &[(code.function(heap)?, None)])?;
                Some(Step { meaning: Meaning::of(places), caller: Ok(caller) })
            }
        }
    }

    fn meaning(&mut self, heap: Heap<'_>, frame: &RawFrame<'_>, base: u64) -> Meaning {
        let slot = |index| frame.slot(base, index).unwrap_or(0);
        let code = if frame.is_generated { self.code_at(heap, frame.pc.address()) } else { None };
        let mut slots = Slots { closure: slot(FUNCTION_SLOT), bytecode: 0, offset: 0 };
        if code.is_none_or(|code| matches!(code.tier, Tier::Baseline | Tier::Other)) {
            (slots.bytecode, slots.offset) = (slot(BYTECODE_SLOT), slot(OFFSET_SLOT));
        }
        if let Some(known) = self.meanings.get(&(frame.pc, slots)) {
            return known.clone();
        }
        let mut read = || match code.filter(|code| code.tier != Tier::Other) {
            Some(code) if code.tier == Tier::Baseline => self.baseline(heap, frame, slots, code),
            Some(code) => self.optimised(heap, frame.pc, slots, code).map(Meaning::of),
            None => self.interpreted(heap, frame, slots).or_else(|| built_in(heap, slots)),
        };
        let mut found = read();
        // A collection may have come between the readings of two pages.
        if found.is_none() && frame.pc.is_return() {
            heap.memory.forget();
            found = read();
        }
        if found.is_none() && !frame.pc.is_return() {
            return self.beneath_frameless(heap, frame, slots);
        }
        let meaning = found.unwrap_or_else(|| Meaning {
            keeps_native: !frame.is_generated,
            ..Meaning::unknown(LANGUAGE)
        });
        self.meanings.entry((frame.pc, slots)).or_insert(meaning).clone()
    }

    fn interpreted(
        &mut self,
        heap: Heap<'_>,
        frame: &RawFrame<'_>,
        slots: Slots,
    ) -> Option<Meaning> {
        let bytecode = heap.expect(Object::tagged(slots.bytecode)?, heap.layout.types.bytecode)?;
        // It counts from the tagged pointer, and is up to date only during a call.
        let offset = small_integer(slots.offset).filter(|_| frame.pc.is_return());
        let offset = offset.map(|offset| offset + 1 - heap.layout.bytecode_start.cast_signed());
        let places = self.unoptimised(heap, frame, slots, (bytecode, offset))?;
        Some(Meaning { places, keeps_native: !frame.pc.is_return() && !frame.is_generated })
    }

    fn baseline(
        &mut self,
        heap: Heap<'_>,
        frame: &RawFrame<'_>,
        slots: Slots,
        code: Code,
    ) -> Option<Meaning> {
        let bytecode =
            code.bytecode(heap).filter(|&own| Object::tagged(slots.bytecode) == Some(own))?;
        let offset = code.bytecode_offset(heap, frame.pc.executing());
        self.unoptimised(heap, frame, slots, (bytecode, offset)).map(Meaning::of)
    }

    fn unoptimised(
        &mut self,
        heap: Heap<'_>,
        frame: &RawFrame<'_>,
        slots: Slots,
        (bytecode, offset): (Object, Option<i64>),
    ) -> Option<Places> {
        let types = &heap.layout.types;
        let by_feedback = || {
            let base = frame.registers.frame_pointer()?;
            let feedback =
                heap.wherever_moved(frame.slot(base, heap.layout.version.feedback_slot).ok()?)?;
            heap.field(heap.expect(feedback, types.feedback)?, FEEDBACK_FUNCTION, types.function)
        };
        let has_it = |function: &Object| heap.bytecode_of(*function) == Some(bytecode);
        let function = (heap.function_of_closure(slots.closure).filter(has_it))
            .or_else(|| by_feedback().filter(has_it))
            .or_else(|| {
                self.scripts.function_with(heap, (bytecode, self.roots?), (frame.time, self.now))
            })?;
        let position = offset.and_then(|offset| heap.position_in(bytecode, offset));
        self.places(heap, &[(function, position)])
    }

    fn optimised(&mut self, heap: Heap<'_>, pc: Pc, slots: Slots, code: Code) -> Option<Places> {
        let own = code.function(heap)?;
        let Pc::Return(address) = pc else {
            let functions = code.functions_at(heap, pc.executing());
            return self.places(heap, &functions.unwrap_or(vec![(own, None)]));
        };
        let is_confirmed = || {
            heap.function_of_closure(slots.closure) == Some(own)
                && follows_call(heap.memory, address)
        };
        let functions = match code.call_returning_to(heap, address) {
            Some(call) => code.functions_in(heap, call),
            None if is_confirmed() => code.functions_at(heap, pc.executing()),
            None => return None,
        };
        match functions {
            Some(functions) => self.places(heap, &functions),
            None => Some(beneath_unknown(LANGUAGE, &self.places(heap, &[(own, None)])?)),
        }
    }

    /// Some built-in code makes no frame, and so the one that was found is that of its caller.
    fn beneath_frameless(&mut self, heap: Heap<'_>, frame: &RawFrame<'_>, slots: Slots) -> Meaning {
        let mut caller = || {
            let top = frame.registers.stack_pointer()?;
            let link = crate::arch::roles(Abi::Native).link;
            let pc = link.map_or(frame.slot(top, 0).ok(), |link| frame.registers.get(link))?;
            let code = self
                .code_at(heap, pc)
                .filter(|it| matches!(it.tier, Tier::Maglev | Tier::Turbofan))?;
            self.optimised(heap, Pc::Return(pc), slots, code)
        };
        let found = caller().map_or_else(|| Meaning::unknown(LANGUAGE), Meaning::of);
        Meaning { keeps_native: !frame.is_generated, ..found }
    }

    /// All but the last of the functions were inlined.
    fn places(
        &mut self,
        heap: Heap<'_>,
        functions: &[(Object, Option<Position>)],
    ) -> Option<Places> {
        let place = |(depth, &function)| {
            let inlined = depth + 1 < functions.len();
            Some(Arc::new(Place { inlined, ..self.scripts.place(heap, function, self.now)? }))
        };
        functions.iter().enumerate().map(place).collect()
    }
}

/// A function such as `Array.prototype.map` has a closure too, but no script.
fn built_in(heap: Heap<'_>, slots: Slots) -> Option<Meaning> {
    let function = heap.function_of_closure(slots.closure)?;
    heap.is_undefined(function, heap.layout.function_script).then(Meaning::native)
}
