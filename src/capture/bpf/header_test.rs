//! Makes `layouts.h` from the Rust types, and checks that it is up to date.

use super::layouts::*;
use crate::abi::uring::{OperationCode, OperationFields};
use crate::capture::stacks::{LARGEST_SIGNAL_FRAME, LEAF_FRAMES, MOST_FRAME_RECORDS};
use crate::fetch::Limits;
use crate::fetch::{self, CallFetch, CallInput, Instruction, Moment, Op, StackCopying};
use crate::model::EntryOptions;
use crate::model::in_c::{InC, constants};
use crate::model::{
    Awaits, Credentials, Departure, Descriptor, DescriptorFlag, IdMap, Refusal, Resumption, Sleep,
    SlotHeader, SlotKind, SlotStatus, TrafficTag, WakerKind, Waking,
};

macro_rules! definitions {
    ($($kind:ty),*) => { [$(<$kind>::define()),*].join("\n") };
}

fn header() -> String {
    let numbers = constants(&[
        ("Variables", fetch::VARIABLES as u64),
        ("Inputs", fetch::INPUTS.into()),
        ("ProbedAddress", fetch::PROBED_ADDRESS.into()),
        ("ThreadPointer", fetch::THREAD_POINTER.into()),
        ("ResultTag", fetch::RESULT_TAG.into()),
        ("LongestTrafficCopy", fetch::traffic::LONGEST_COPY as u64),
        ("Zero", fetch::ZERO.into()),
        ("MostSteps", fetch::MOST_STEPS.into()),
        ("Numbers", crate::abi::NUMBERS.into()),
        ("DefaultStackSize", crate::spec::DEFAULT_STACK_SIZE.into()),
        ("ThreadStackSize", crate::spec::THREAD_STACK_SIZE.into()),
        ("LargestThreadStack", crate::spec::LARGEST_THREAD_STACK),
        ("LeafFrames", LEAF_FRAMES as u64),
        ("MostFrameRecords", MOST_FRAME_RECORDS as u64),
        ("LargestSignalFrame", LARGEST_SIGNAL_FRAME as u64),
        ("MinusRootFd", crate::model::ROOT_FD.unsigned_abs().into()),
        ("Resources", crate::model::RESOURCES as u64),
        ("SeatBits", SEAT_BITS.into()),
        ("DurationBits", crate::model::DURATION_BITS.into()),
        ("ScratchFields", SCRATCH_FIELDS as u64),
        ("WindowsSize", WINDOWS_SIZE as u64),
        ("PathHashFactor", crate::capture::bpf::settings::PATH_HASH_FACTOR),
        ("CacheLine", CACHE_LINE as u64),
        ("PathPrefix", PATH_PREFIX.len() as u64),
        ("ErrandWaitNs", ERRAND_WAIT_NS),
        ("DisablePreemption", DISABLE_PREEMPTION as u64),
        ("EnablePreemption", ENABLE_PREEMPTION as u64),
    ]);
    let types = definitions! {
        SlotKind, SlotStatus, SlotHeader, DescriptorFlag, Descriptor, Op, Instruction, Limits,
        Moment, CallInput, StackCopying, CallFetch, ScopeKind, Listing, RecordKind, RecordFlag,
        Pairing, SchedulerFacts, WantedName, Settings, Status, ListedKey, PlaceKey, Site, Header, EntryRecord, ExitRecord,
        CallRecord, Tally, HitRecord, TrapRecord, LinkRequest, SemaphoreRequest, SignalInfo, Thread,
        SignalRecord, TaskRecord, BlockedThread, OperationFields, OperationCode, EntryOptions, SubmissionRecord, CompletionRecord,
        MappingCall, Damage, CodeRecord, MendingRequest, MendingProgress, Refusal, IdMap, Credentials,
        Departure, WakerKind, Awaits, Sleep, Resumption, Waking, SwitchRecord, TrafficTag
    };
    let start = "// Made by ../header_test.rs from the Rust types, where the comments are.";
    format!("{start}\n#pragma once\n#include \"kernel.h\"\n\n{numbers}\n{types}")
}

/// `build.sh` runs this with the variable set.
#[test]
fn the_c_header_is_that_of_the_rust_types() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/capture/bpf/program/layouts.h");
    if std::env::var_os("RTRACE_WRITE_LAYOUTS").is_some() {
        std::fs::write(path, header()).unwrap();
    }
    let stored = std::fs::read_to_string(path).unwrap();
    assert!(stored == header(), "run src/capture/bpf/program/build.sh");
}
