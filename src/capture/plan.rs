//! From the call table's types to the steps that both engines copy by. `bpf/program/shared.h` has
//! the same layouts.

use bytemuck::{Contiguous, Pod, Zeroable};
use rustc_hash::FxHashMap;

use crate::abi::{self, Content, Count, Direction, Returns, Signature, Style, Type};
use crate::capture::Copying;
use crate::model::{Abi, CallEntry};
use crate::spec::{CallGraph, CallSelection, MOST_FRAMES};

const MAX_STEPS: usize = 10;
const LONGEST_PATH: usize = 4095;
const UNLIMITED: usize = u32::MAX as usize;
/// The most descriptors described for one `poll` or `select`.
const MOST_WATCHED: usize = 1024;

#[derive(Clone, Copy, Contiguous)]
#[repr(u8)]
pub enum Action {
    Bytes = 1,
    Data,
    String,
    Strings,
    Pointers,
    Vector,
    Message,
    Messages,
    Indirect,
    NewImage,
    SignalMask,
    DetectNetlink,
    DescribeFd,
    DescribeFds,
}

pub const AT_ENTRY: u8 = 1;
pub const AT_SUCCESS: u8 = 2;
pub const AT_FAILURE: u8 = 4;
/// At exit again, if a page was missing at entry. Not for memory that the call may change.
const AT_RETRY: u8 = 8;

pub const COUNT_FIXED: u8 = 0;
pub const COUNT_ARGUMENT: u8 = 1;
pub const COUNT_RESULT: u8 = 2;
pub const COUNT_POINTED: u8 = 3;
pub const COUNT_BITS: u8 = 4;

pub const RESULT: usize = 6;
const WORKING_DIRECTORY: usize = 7;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Step {
    action: u8,
    pub moments: u8,
    pub source: u8,
    pub count_source: u8,
    pub count_argument: u16,
    pub unit: u16,
    pub limit: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Plan {
    selected: u8,
    stack_mode: u8,
    moments: u8,
    command_source: u8,
    command_mask: u32,
    stack_size: u32,
    starts_program: u32,
    steps: [Step; MAX_STEPS],
}

pub struct Plans {
    pub by_number: Vec<Plan>,
    /// Keyed by the index in `by_number`, then the command.
    pub by_command: FxHashMap<u64, Plan>,
}

impl Plans {
    pub fn new(calls: &CallSelection, copying: Copying) -> Self {
        let mut plans = Self {
            by_number: vec![Plan::zeroed(); 2 * abi::NUMBERS as usize],
            by_command: FxHashMap::default(),
        };
        for (abi, number, config) in calls.iter() {
            let index = Self::index(abi, number);
            let mut plan = Plan::zeroed();
            if let Some(call) = abi::lookup(abi, number) {
                if copying.arguments {
                    plan = Plan::from_steps(&steps(call.general(), abi, copying));
                    for (command, signature) in call.specific() {
                        let specific = Plan::from_steps(&steps(signature, abi, copying));
                        if bytemuck::bytes_of(&specific.steps) != bytemuck::bytes_of(&plan.steps) {
                            plan.moments |= specific.moments;
                            plans.by_command.insert((index as u64) << 32 | command, specific);
                        }
                    }
                }
                plan.starts_program = call.starts_program().into();
                (plan.command_source, plan.command_mask) =
                    call.commands.map_or((0, 0), |found| (found.position as u8, found.mask));
            }
            plan.selected = 1;
            if let Some(graph) = config.call_graph {
                (plan.stack_mode, plan.stack_size) =
                    (1 + u8::from(graph.frame_pointers), graph.stack_size);
            }
            plans.by_number[index] = plan;
        }
        plans
    }

    fn index(abi: Abi, number: u32) -> usize {
        (abi as u32 * abi::NUMBERS + number.min(abi::NUMBERS - 1)) as usize
    }

    pub fn of(&self, abi: Abi, number: u32) -> &Plan {
        &self.by_number[Self::index(abi, number)]
    }

    /// Those of the call's command, where that has its own.
    pub fn steps(&self, call: &CallEntry<'_>) -> impl Iterator<Item = &Step> {
        let general = self.of(call.abi, call.number);
        let command =
            call.registers[usize::from(general.command_source)] & u64::from(general.command_mask);
        let key = (Self::index(call.abi, call.number) as u64) << 32 | command;
        let specific = (general.command_mask != 0).then(|| self.by_command.get(&key)).flatten();
        specific.unwrap_or(general).steps.iter().take_while(|step| step.action != 0)
    }
}

impl Plan {
    pub fn is_selected(&self) -> bool {
        self.selected != 0
    }

    pub fn starts_program(&self) -> bool {
        self.starts_program != 0
    }

    /// As far as copying goes.
    pub fn call_graph(&self) -> Option<CallGraph> {
        (self.stack_mode != 0).then_some(CallGraph {
            frame_pointers: self.stack_mode == 2,
            stack_size: self.stack_size,
            max_frames: MOST_FRAMES,
        })
    }

    fn from_steps(steps: &[Step]) -> Self {
        let mut plan = Self::zeroed();
        for (slot, step) in plan.steps.iter_mut().zip(steps) {
            *slot = *step;
            plan.moments |= step.moments;
        }
        plan
    }
}

impl Step {
    pub fn action(&self) -> Action {
        Action::from_integer(self.action).expect("a step is made from an Action")
    }

    fn new(action: Action, moments: u8, source: usize) -> Self {
        Self {
            action: action as u8,
            moments,
            source: source as u8,
            unit: 1,
            limit: u32::MAX,
            ..Self::zeroed()
        }
    }

    fn limited(self, limit: usize) -> Self {
        Self { limit: limit.min(self.limit as usize) as u32, ..self }
    }

    fn counted(self, count: Count, unit: usize) -> Self {
        let (count_source, position, unit) = match count {
            Count::Fixed(count) => (COUNT_FIXED, 0, unit * count),
            Count::Argument(position) => (COUNT_ARGUMENT, position, unit),
            Count::Result(position) => (COUNT_RESULT, position, unit),
            Count::Pointed(position) => (COUNT_POINTED, position, unit),
            Count::Bits(position) => (COUNT_BITS, position, unit),
        };
        Self { count_source, count_argument: position as u16, unit: unit as u16, ..self }
    }

    fn fixed(moments: u8, source: usize, size: usize) -> Self {
        Self::new(Action::Bytes, moments, source).counted(Count::Fixed(1), size)
    }
}

fn moments(direction: Direction) -> u8 {
    match direction {
        Direction::In => AT_ENTRY | AT_RETRY,
        Direction::Out | Direction::OutIfPositive => AT_SUCCESS,
        Direction::OutIfInterrupted => AT_FAILURE,
        Direction::InOut | Direction::Completed | Direction::Updated => AT_ENTRY | AT_SUCCESS,
    }
}

fn steps(signature: Signature, abi: Abi, copying: Copying) -> Vec<Step> {
    let mut steps = Vec::new();
    let kinds = || signature.args(abi).map(|(position, member)| (position, &member.kind));
    if kinds().any(|(_, kind)| kind.holds_socket_data()) {
        steps.push(Step::new(Action::DetectNetlink, AT_ENTRY | AT_SUCCESS, 0));
    }
    for (position, kind) in kinds() {
        add_copies(&mut steps, kind, position, abi, copying.limit);
    }
    if copying.descriptors {
        steps.extend(kinds().filter_map(|(position, kind)| description(kind, position, abi)));
        if let Returns::As(Style::Fd) = signature.result {
            steps.push(Step::new(Action::DescribeFd, AT_SUCCESS, RESULT));
        }
    }
    if copying.directory && kinds().any(|(_, kind)| matches!(kind, Type::Path)) {
        steps.push(Step::new(Action::DescribeFd, AT_ENTRY, WORKING_DIRECTORY));
    }
    steps
}

fn add_copies(steps: &mut Vec<Step>, kind: &Type, at: usize, abi: Abi, limit: usize) {
    let input = moments(Direction::In);
    let message_header = 7 * abi.word_size();
    let by_direction = |direction, count: usize| match direction {
        Direction::Out => Count::Result(count),
        _ => Count::Argument(count),
    };
    match *kind {
        Type::When(_, _, inner) | Type::Labelled(inner) => add_copies(steps, inner, at, abi, limit),
        Type::Path | Type::Label => {
            steps.push(Step::new(Action::String, input, at).limited(LONGEST_PATH))
        }
        Type::Truncated(size) => steps.push(Step::new(Action::String, input, at).limited(size)),
        Type::Text => steps.push(Step::new(Action::String, input, at).limited(limit)),
        Type::Pointer(direction, target) => {
            steps.push(Step::fixed(moments(direction), at, target.size(abi)))
        }
        Type::List(direction, item, count) => {
            // Any of a poll's descriptors may be the ready one.
            let most = if direction == Direction::Updated {
                UNLIMITED
            } else {
                limit.saturating_mul(item.size(abi))
            };
            steps.push(
                Step::new(Action::Bytes, moments(direction), at)
                    .counted(count, item.size(abi))
                    .limited(most),
            );
        }
        Type::Buffer(direction, count, content) => {
            let (action, most) = match content {
                Content::Data | Content::NameList | Content::Binary | Content::SocketData => {
                    (Action::Data, UNLIMITED)
                }
                Content::SocketAddress | Content::CloneArguments => (Action::Bytes, 128),
                Content::SocketOption => (Action::Bytes, limit.max(64)),
                _ => (Action::Bytes, UNLIMITED),
            };
            steps.push(Step::new(action, moments(direction), at).counted(count, 1).limited(most));
            if content == Content::CloneArguments {
                // Where the kernel stores the new pidfd and the new thread's id.
                steps.extend([8, 24].map(|offset| indirect(AT_SUCCESS, at, offset, 4)));
            }
        }
        Type::Arguments => steps.extend([
            Step::new(Action::Strings, input, at),
            Step::new(Action::NewImage, AT_SUCCESS, 0),
        ]),
        Type::Environment => steps.push(Step::new(Action::Pointers, input, at)),
        Type::Vector(direction, count) => {
            steps.push(
                Step::new(Action::Vector, moments(direction), at)
                    .counted(by_direction(direction, count), 1),
            );
        }
        Type::Message(direction) => {
            steps.extend(
                (direction == Direction::Out).then(|| Step::fixed(AT_ENTRY, at, message_header)),
            );
            steps.push(
                Step::new(Action::Message, moments(direction), at)
                    .counted(by_direction(direction, 0), 1),
            );
        }
        Type::Messages(direction, count) => {
            // The headers are needed at both ends: for the room given, and for the lengths stored.
            let size = message_header + abi.word_size();
            let other_end = if direction == Direction::Out { AT_ENTRY } else { AT_SUCCESS };
            steps.push(
                Step::new(Action::Bytes, other_end, at)
                    .counted(Count::Argument(count), size)
                    .limited(limit.saturating_mul(size)),
            );
            steps.push(
                Step::new(Action::Messages, moments(direction), at)
                    .counted(by_direction(direction, count), 1),
            );
        }
        Type::SignalFrame => steps.push(Step::new(Action::SignalMask, AT_ENTRY, 0)),
        Type::Indirect(direction, outer, index, inner) => steps.extend([
            Step::fixed(moments(direction), at, outer.size(abi)),
            indirect(moments(direction), at, index * abi.word_size(), inner.size(abi)),
        ]),
        _ => {}
    }
}

fn indirect(moments: u8, source: usize, offset: usize, size: usize) -> Step {
    Step {
        count_argument: offset as u16,
        unit: size as u16,
        ..Step::new(Action::Indirect, moments, source)
    }
}

/// The step that describes the descriptors in an argument.
fn description(kind: &Type, at: usize, abi: Abi) -> Option<Step> {
    let several = |moments| Step::new(Action::DescribeFds, moments, at);
    Some(match *kind {
        Type::Int(_, Style::Fd | Style::DirFd) => Step::new(Action::DescribeFd, AT_ENTRY, at),
        Type::Pointer(Direction::Out, Type::Array(Type::Int(_, Style::Fd), count)) => {
            several(AT_SUCCESS).counted(Count::Fixed(1), 4).limited(*count)
        }
        Type::List(Direction::Updated, item, count) => {
            several(AT_ENTRY).counted(count, item.size(abi)).limited(MOST_WATCHED)
        }
        Type::Buffer(_, count, Content::FdSet) => {
            several(AT_ENTRY).counted(count, 1).limited(MOST_WATCHED)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_fits_in_a_plan() {
        let everything = Copying { arguments: true, limit: 32, descriptors: true, directory: true };
        for abi in [Abi::Native, Abi::Compat] {
            for (_, call) in abi::calls(abi) {
                for signature in call.specific().map(|(_, found)| found).chain([call.general()]) {
                    assert!(steps(signature, abi, everything).len() <= MAX_STEPS, "{}", call.name);
                }
            }
        }
    }
}
