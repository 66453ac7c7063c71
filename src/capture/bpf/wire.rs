//! From the program's records to ours.

use bytemuck::{Pod, pod_read_unaligned};

use super::layouts::{
    BlockedThread, CallRecord, CodeRecord, CompletionRecord, EntryRecord, ExitRecord, Header,
    HitRecord, RecordFlag, RecordKind, SignalRecord, SubmissionRecord, SwitchRecord, Tally,
    TallyRecord, TaskRecord, TrapRecord,
};
use crate::arch::KERNEL_REGISTERS_SIZE;
use crate::model::{
    Abi, Body, CallEntry, CallExit, Comm, Completion, Death, Durations, Hit, Pid, ProcessAddress,
    Record, Slots, Submission, Tid, Timestamp, WholeCall,
};

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, Slots<'_>)> {
    let (fixed, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((pod_read_unaligned(fixed), Slots(rest)))
}

pub fn time(record: &[u8]) -> Timestamp {
    Timestamp(split::<Header>(record).map_or(0, |(header, _)| header.time))
}

/// The CPU and the slots, if it is such a record.
#[inline]
pub fn sampled_frames(record: &[u8]) -> Option<(u32, Slots<'_>)> {
    let (header, copied) = split::<Header>(record)?;
    (header.kind == RecordKind::SampledFrames as u8).then_some((header.cpu.into(), copied))
}

#[inline]
pub fn decode(bytes: &[u8]) -> Option<Record<'_>> {
    let (header, _) = split::<Header>(bytes)?;
    let has = |flag: RecordFlag| header.flags & flag as u8 != 0;
    let entry_of = |entry: &EntryRecord, copied| CallEntry {
        abi: if has(RecordFlag::Compat) { Abi::Compat } else { Abi::Native },
        number: header.number,
        registers: entry.args,
        stack_pointer: entry.stack_pointer,
        comm: Comm::of_field(entry.comm),
        entered_earlier: has(RecordFlag::EnteredEarlier),
        depth: 0,
        copied,
    };
    let exit_of = |result, copied| CallExit { result, killed: has(RecordFlag::Killed), copied };
    let body = match header.kind.try_into().ok()? {
        RecordKind::Entry => {
            let (entry, copied) = split(bytes)?;
            Body::CallEntry(entry_of(&entry, copied))
        }
        RecordKind::Exit => {
            let (ExitRecord { result, .. }, copied) = split(bytes)?;
            Body::CallExit(exit_of(result, copied))
        }
        RecordKind::Call => {
            let (CallRecord { entry, result, entered }, copied) = split(bytes)?;
            let (entry, exit) = (entry_of(&entry, Slots::default()), exit_of(result, copied));
            Body::Call(WholeCall { entered: Timestamp(entered), entry, exit })
        }
        RecordKind::Tally => {
            let Tally { number, errno, calls, total, shortest, longest, .. } =
                split::<TallyRecord>(bytes)?.0.tally;
            let durations = Durations { count: calls, total, shortest, longest };
            Body::Counted { number: number.into(), errno, durations }
        }
        RecordKind::Hit => {
            let (hit, copied) = split::<HitRecord>(bytes)?;
            Body::Hit(Hit {
                site: header.number as usize,
                address: ProcessAddress(hit.address),
                comm: Comm::of_field(hit.comm),
                period: hit.period,
                follows_loss: has(RecordFlag::FollowsLoss),
                is_debugged: has(RecordFlag::Debugged),
                blind_losses: hit.blind_losses,
                copied,
            })
        }
        RecordKind::Submission => {
            let (record, copied) = split::<SubmissionRecord>(bytes)?;
            let entry = CallEntry {
                abi: Abi::Native,
                number: header.number,
                registers: record.args,
                stack_pointer: 0,
                comm: Comm::new(&record.comm),
                entered_earlier: has(RecordFlag::EnteredEarlier),
                depth: 0,
                copied,
            };
            let SubmissionRecord { request, user_data, file_index, options, .. } = record;
            let (has_arguments, flags) = (has(RecordFlag::More), record.flags as u8);
            Body::Submission(Submission {
                request,
                entry,
                has_arguments,
                flags,
                user_data,
                file_index,
                options,
            })
        }
        RecordKind::Completion => {
            let (CompletionRecord { request, result, flags, .. }, copied) = split(bytes)?;
            let exit = CallExit { result: result.into(), killed: false, copied };
            Body::Completion(Completion { request, exit, flags, is_last: !has(RecordFlag::More) })
        }
        RecordKind::Trap => Body::StrayTrap {
            address: ProcessAddress(split::<TrapRecord>(bytes)?.0.address),
            code: &bytes[std::mem::offset_of!(TrapRecord, code)..],
        },
        RecordKind::UnprobedCode => {
            Body::UnprobedCode(ProcessAddress(split::<CodeRecord>(bytes)?.0.address))
        }
        RecordKind::Signal => {
            let (SignalRecord { comm, .. }, copied) = split(bytes)?;
            let info = &bytes[std::mem::offset_of!(SignalRecord, info)..size_of::<SignalRecord>()];
            Body::Signal { comm: Comm::new(&comm), info, copied }
        }
        RecordKind::Switch => {
            let (SwitchRecord { comm, .. }, copied) = split(bytes)?;
            Body::Switch { comm: Comm::of_field(comm), is_outsider: header.number > 0, copied }
        }
        RecordKind::SampledFrames => return None,
        RecordKind::Exec => Body::Exec {
            comm: Comm::new(&split::<TaskRecord>(bytes)?.0.comm),
            former_tid: Tid(header.number),
        },
        RecordKind::Death => {
            let (task, _) = split::<TaskRecord>(bytes)?;
            Body::Death(Death {
                comm: Comm::new(&task.comm),
                status: header.number,
                process_status: Some(task.process_status).filter(|&status| status != u32::MAX),
                last_thread: has(RecordFlag::LastThread),
                in_call: has(RecordFlag::InCall),
                cpu_time: Some(task.cpu_time),
            })
        }
    };
    let (cpu, pid, tid) = (header.cpu.into(), Pid(header.pid), Tid(header.tid));
    Some(Record { time: Timestamp(header.time), cpu, pid, tid, body })
}

/// Each with its `pt_regs`.
pub fn blocked_threads(listing: &[u8]) -> impl Iterator<Item = (BlockedThread, &[u8])> {
    let each = listing.chunks_exact(size_of::<BlockedThread>() + KERNEL_REGISTERS_SIZE);
    each.filter_map(|bytes| split(bytes).map(|(thread, registers)| (thread, registers.0)))
}
