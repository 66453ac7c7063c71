//! The operations of io_uring, as notes. perf would take them for system calls.

use prost::Message;

use crate::model::{Abi, CallEntry, CallExit, Comm, Completion, EntryOptions, Slots, Submission};

#[derive(Message)]
pub struct StoredSubmission {
    #[prost(uint64, tag = "1")]
    request: u64,
    #[prost(uint32, tag = "2")]
    code: u32,
    /// Empty where they are not known.
    #[prost(uint64, repeated, tag = "3")]
    arguments: Vec<u64>,
    #[prost(uint32, tag = "4")]
    flags: u32,
    #[prost(uint64, tag = "5")]
    user_data: u64,
    #[prost(uint32, tag = "6")]
    file_index: u32,
    #[prost(bytes = "vec", tag = "7")]
    copied: Vec<u8>,
    #[prost(bool, tag = "8")]
    is_stand_in: bool,
    #[prost(uint32, tag = "9")]
    own_flags: u32,
    #[prost(uint32, tag = "10")]
    priority: u32,
    #[prost(uint32, tag = "11")]
    buffer: u32,
    #[prost(uint32, tag = "12")]
    personality: u32,
}

#[derive(Message)]
pub struct StoredCompletion {
    #[prost(uint64, tag = "1")]
    request: u64,
    #[prost(sint64, tag = "2")]
    result: i64,
    #[prost(uint32, tag = "3")]
    flags: u32,
    #[prost(bool, tag = "4")]
    is_last: bool,
    #[prost(bytes = "vec", tag = "5")]
    copied: Vec<u8>,
}

impl StoredSubmission {
    /// `request` stands in for the kernel's address, which is not for every reader to see.
    pub fn new(submission: &Submission<'_>, request: u64) -> Self {
        let &Submission { entry, has_arguments, flags, user_data, file_index, options, .. } =
            submission;
        let arguments = if has_arguments { entry.registers.into() } else { Vec::new() };
        let (code, copied) = (entry.number, entry.copied.0.into());
        Self {
            request,
            code,
            arguments,
            flags: flags.into(),
            user_data,
            file_index,
            copied,
            is_stand_in: entry.entered_earlier,
            own_flags: options.own_flags,
            priority: options.priority.into(),
            buffer: options.buffer.into(),
            personality: options.personality.into(),
        }
    }

    pub fn read(&self, comm: Comm) -> Submission<'_> {
        let registers = <[u64; 6]>::try_from(&self.arguments[..]);
        let entry = CallEntry {
            abi: Abi::Native,
            number: u32::from(self.code as u8),
            registers: registers.unwrap_or_default(),
            stack_pointer: 0,
            comm,
            entered_earlier: self.is_stand_in,
            depth: 0,
            copied: Slots(&self.copied),
        };
        let &Self { request, user_data, file_index, .. } = self;
        Submission {
            request,
            entry,
            has_arguments: registers.is_ok(),
            flags: self.flags as u8,
            user_data,
            file_index,
            options: EntryOptions {
                own_flags: self.own_flags,
                priority: self.priority as u16,
                buffer: self.buffer as u16,
                personality: self.personality as u16,
                ..EntryOptions::default()
            },
        }
    }
}

impl StoredCompletion {
    pub fn new(&Completion { exit, flags, is_last, .. }: &Completion<'_>, request: u64) -> Self {
        Self { request, result: exit.result, flags, is_last, copied: exit.copied.0.into() }
    }

    pub fn read(&self) -> Completion<'_> {
        let exit = CallExit { result: self.result, killed: false, copied: Slots(&self.copied) };
        Completion { request: self.request, exit, flags: self.flags, is_last: self.is_last }
    }
}
