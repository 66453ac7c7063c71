//! The programs of the selected system calls, by number and by command.

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;

use super::arguments::program;
use super::{Code, INPUTS, Inputs, Limits, traffic};
use crate::abi::{self, Signature};
use crate::model::{Abi, CallEntry, shared_enum, shared_struct};
use crate::spec::{CallGraph, CallSelection, EventConfig, MOST_FRAMES, Traffic};

/// What is copied for a system call, beside its registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copying {
    pub arguments: bool,
    /// The most bytes of a string and items of an array.
    pub limit: usize,
    pub descriptors: bool,
    /// The working directory of each call that takes a path.
    pub directory: bool,
    /// The credentials of a call that fails, and where its descriptors and folders lead.
    pub causes: bool,
    /// The credentials and the environment of each program that starts.
    pub programs: bool,
    /// The bytes that sockets move.
    pub traffic: bool,
    /// Much more of the data where the descriptor is standard error.
    pub is_message: bool,
    /// What only an unabridged line shows, such as the strings of an environment.
    pub is_unabridged: bool,
    /// An operation of io_uring runs after its submission, when its vectors may be gone.
    pub is_operation: bool,
}

shared_enum! {
    pub enum Moment {
        Entry = 0,
        Success = 1,
        Failure = 2,
        /// At the exit, if a page was missing at the entry. The call has brought it in by then.
        Retry = 3,
    }

    /// The inputs that follow a call's six arguments.
    pub enum CallInput {
        Result = 6,
        StackPointer = 7,
        /// These three are known only after an exec whose entry met a missing page.
        NewArguments = 8,
        NewArgumentsEnd = 9,
        NewPath = 10,
        /// Known, and zero, for an operation whose data is not ready at its submission.
        SendsLater = 11,
        /// At the entry, the register in which Go would have its goroutine.
        Goroutine = 12,
    }

    pub enum StackCopying {
        None = 0,
        Copy = 1,
        FramePointers = 2,
    }
}

shared_struct! {
    /// What is fetched for one system call.
    pub struct CallFetch {
        pub is_selected: u8,
        pub starts_program: u8,
        pub stack_copying: u8,
        pub command_position: u8,
        /// Not zero where the programs depend on a command, as those of `ioctl` do.
        pub command_mask: u32,
        pub stack_size: u32,
        /// Not zero where the thread may leave the call with other registers than it entered with.
        pub replaces_registers: u32,
        /// Where the program for each `Moment` starts.
        pub programs: [u32; 4],
    }
}

const MOMENTS: [Moment; 4] = [Moment::Entry, Moment::Success, Moment::Failure, Moment::Retry];

pub struct CallPrograms {
    pub code: Code,
    pub limits: Limits,
    /// By ABI and number. Each ABI's last one stands for all greater numbers.
    pub by_number: Vec<CallFetch>,
    /// Keyed by the index in `by_number`, and below that the command.
    pub by_command: FxHashMap<u64, [u32; 4]>,
    copying: Copying,
}

impl CallPrograms {
    pub fn empty(copying: Copying) -> Self {
        let of_traffic = if copying.traffic { traffic::LONGEST_COPY } else { 0 };
        Self {
            code: Code::default(),
            limits: Limits::for_calls(copying.limit).max(Limits::new(of_traffic, of_traffic, 0)),
            by_number: vec![CallFetch::zeroed(); 2 * abi::NUMBERS as usize],
            by_command: FxHashMap::default(),
            copying,
        }
    }

    pub fn new(calls: &CallSelection, copying: Copying) -> Self {
        let mut all = Self::empty(copying);
        for (abi, number, config) in calls.iter() {
            all.add_row(abi, number, abi::lookup(abi, number), config);
        }
        all
    }

    /// Those of io_uring, each under its code as a native call's number.
    pub fn of_operations(calls: &CallSelection, copying: Copying) -> Self {
        let mut all = Self::empty(Copying { is_operation: true, ..copying });
        for (&code, config) in &calls.operations {
            all.add_row(Abi::Native, code, abi::uring::lookup(code), config);
        }
        all
    }

    /// Adds one call's, if it is selected and they are not there yet. All at once take milliseconds.
    pub fn include(&mut self, calls: &CallSelection, abi: Abi, number: u32) {
        let number = number.min(abi::NUMBERS - 1);
        if self.of(abi, number).is_selected == 0
            && let Some(config) = calls.get(abi, number)
        {
            self.add_row(abi, number, abi::lookup(abi, number), config);
        }
    }

    fn add_row(
        &mut self,
        abi: Abi,
        number: u32,
        call: Option<&'static abi::Call>,
        config: &EventConfig,
    ) {
        let (index, mut fetch) = (Self::index(abi, number), CallFetch::zeroed());
        let copying = Copying {
            is_unabridged: self.copying.is_unabridged || config.style.is_unabridged,
            is_message: self.copying.causes && call.is_some_and(abi::Call::writes_text),
            limit: self.copying.limit.max(config.style.least_copied),
            ..self.copying
        };
        if let Some(call) = call
            && config.style.traffic != Traffic::No
        {
            // The bytes come first, so that nothing else takes their room.
            let is_decoded = copying.arguments && config.style.traffic == Traffic::Also;
            fetch.programs = MOMENTS.map(|moment| {
                let own = traffic::program(call, abi, moment);
                self.code.add(&if is_decoded {
                    own.then(program(call.general(), abi, copying, moment))
                } else {
                    own
                })
            });
        } else if copying.arguments
            && let Some(call) = call
        {
            fetch.programs = self.add(call.general(), abi, copying);
            let mut latest = None;
            for (command, signature) in call.specific() {
                let alike = latest.filter(|(earlier, _)| signature.is_beside(earlier));
                let programs =
                    alike.map_or_else(|| self.add(signature, abi, copying), |(_, found)| found);
                latest = Some((signature, programs));
                self.by_command.insert((index as u64) << 32 | command, programs);
            }
            if let Some(commands) = call.commands {
                fetch.command_position = commands.position as u8;
                fetch.command_mask = commands.mask;
            }
            if call.name == "socketcall" {
                fetch.command_mask = u32::MAX;
                for (command, programs) in super::socketcall::programs(copying) {
                    self.by_command.insert(
                        (index as u64) << 32 | command,
                        programs.map(|it| self.code.add(&it)),
                    );
                }
            }
        }
        fetch.is_selected = 1;
        fetch.starts_program = call.is_some_and(|call| call.starts_program()).into();
        fetch.replaces_registers = call.is_some_and(|call| call.replaces_registers()).into();
        (fetch.stack_copying, fetch.stack_size) = StackCopying::of(config.call_graph);
        self.by_number[index] = fetch;
    }

    fn add(&mut self, signature: Signature, abi: Abi, copying: Copying) -> [u32; 4] {
        MOMENTS.map(|moment| self.code.add(&program(signature, abi, copying, moment)))
    }

    fn index(abi: Abi, number: u32) -> usize {
        (abi as u32 * abi::NUMBERS + number.min(abi::NUMBERS - 1)) as usize
    }

    pub fn of(&self, abi: Abi, number: u32) -> &CallFetch {
        &self.by_number[Self::index(abi, number)]
    }

    /// Where the program starts: that of the call's command, if that has its own.
    pub fn start(&self, call: &CallEntry<'_>, moment: Moment) -> u32 {
        let general = self.of(call.abi, call.number);
        let command =
            call.registers[usize::from(general.command_position)] & u64::from(general.command_mask);
        let key = (Self::index(call.abi, call.number) as u64) << 32 | command;
        self.by_command.get(&key).unwrap_or(&general.programs)[moment as usize]
    }
}

impl StackCopying {
    /// The mode as a number, and how many bytes are copied.
    pub fn of(graph: Option<CallGraph>) -> (u8, u32) {
        match graph {
            None => (Self::None as u8, 0),
            Some(graph) if graph.frame_pointers => (Self::FramePointers as u8, graph.stack_size),
            Some(graph) => (Self::Copy as u8, graph.stack_size),
        }
    }
}

impl CallFetch {
    /// As far as copying goes.
    pub fn call_graph(&self) -> Option<CallGraph> {
        (self.stack_copying != StackCopying::None as u8).then_some(CallGraph {
            frame_pointers: self.stack_copying == StackCopying::FramePointers as u8,
            stack_size: self.stack_size,
            max_frames: MOST_FRAMES,
        })
    }
}

/// `result` is None at the call's entry.
pub fn call_inputs(call: &CallEntry<'_>, result: Option<i64>) -> Inputs {
    let mut inputs = [None; INPUTS as usize];
    inputs[..6].copy_from_slice(&call.registers.map(Some));
    inputs[CallInput::Result as usize] = result.map(|result| result as u64);
    inputs[CallInput::StackPointer as usize] = Some(call.stack_pointer);
    inputs
}
