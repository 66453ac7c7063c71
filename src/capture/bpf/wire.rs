//! The program's records. `program/shared.h` has the same layouts.

use bytemuck::{AnyBitPattern, pod_read_unaligned};

use crate::arch::KERNEL_REGISTERS_SIZE;
use crate::model::{
    Abi, Body, CallEntry, CallExit, Comm, Death, Pid, Record, Segments, Tid, Timestamp,
};

const ENTRY: u8 = 1;
const EXIT: u8 = 2;
const SIGNAL: u8 = 3;
const EXEC: u8 = 4;
const DEATH: u8 = 5;
const OPERANDS: u8 = 6;
const STACK_PAGE: u8 = 7;

const COMPAT: u8 = 1;
const KILLED: u8 = 2;
const ENTERED_EARLIER: u8 = 4;
const IN_CALL: u8 = 8;
const LAST_THREAD: u8 = 16;

#[repr(C)]
#[derive(Clone, Copy, AnyBitPattern)]
struct Header {
    kind: u8,
    flags: u8,
    cpu: u16,
    number: u32,
    pid: u32,
    tid: u32,
    time: u64,
}

fn take<T: AnyBitPattern>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(pod_read_unaligned)
}

pub fn time(mut record: &[u8]) -> Timestamp {
    Timestamp(take::<Header>(&mut record).map_or(0, |header| header.time))
}

pub fn decode(mut bytes: &[u8]) -> Option<Record<'_>> {
    let header: Header = take(&mut bytes)?;
    let has = |flag| header.flags & flag != 0;
    let body = if header.kind == EXIT {
        Body::CallExit(CallExit {
            result: take(&mut bytes)?,
            killed: has(KILLED),
            copied: Segments(bytes),
        })
    } else if header.kind == STACK_PAGE {
        Body::StackPage { address: take(&mut bytes)?, bytes }
    } else if header.kind == OPERANDS {
        Body::Operands { words: bytes, readable: header.number }
    } else {
        let comm = Comm::new(&take::<[u8; 16]>(&mut bytes)?);
        match header.kind {
            ENTRY => Body::CallEntry(CallEntry {
                abi: if has(COMPAT) { Abi::Compat } else { Abi::Native },
                number: header.number,
                registers: take(&mut bytes)?,
                stack_pointer: take(&mut bytes)?,
                comm,
                entered_earlier: has(ENTERED_EARLIER),
                depth: 0,
                copied: Segments(bytes),
            }),
            SIGNAL => Body::Signal { comm, info: bytes },
            EXEC => Body::Exec { comm, former_tid: Tid(header.number) },
            DEATH => Body::Death(Death {
                comm,
                status: header.number,
                process_status: take(&mut bytes).filter(|&status| status != u32::MAX),
                last_thread: has(LAST_THREAD),
                in_call: has(IN_CALL),
            }),
            _ => return None,
        }
    };
    Some(Record {
        time: Timestamp(header.time),
        cpu: header.cpu.into(),
        pid: Pid(header.pid),
        tid: Tid(header.tid),
        body,
    })
}

/// A thread that was asleep in a system call when we attached.
pub struct BlockedThread {
    pub pid: Pid,
    pub tid: Tid,
    pub abi: Abi,
    pub number: u32,
    pub arguments: [u64; 6],
    /// The kernel's `pt_regs`.
    pub registers: Vec<u8>,
}

pub fn blocked_threads(mut listing: &[u8]) -> Vec<BlockedThread> {
    let next = || {
        let [pid, tid, number, compat] = take::<[u32; 4]>(&mut listing)?;
        Some(BlockedThread {
            pid: Pid(pid),
            tid: Tid(tid),
            abi: if compat == 0 { Abi::Native } else { Abi::Compat },
            number,
            arguments: take(&mut listing)?,
            registers: listing.split_off(..KERNEL_REGISTERS_SIZE)?.into(),
        })
    };
    std::iter::from_fn(next).collect()
}
