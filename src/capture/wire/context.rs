//! The records of mappings, names, forks and exits.

use perf_event_open_sys::bindings as perf;

use super::Layout;
use crate::model::{
    Body, Comm, Cursor, FileIdentity, FileOffset, Mapping, Pid, ProcessAddress, Record, Tid,
    until_nul,
};

/// The inner None is for any other kind of record, and for mappings that hold no code of the host's.
pub fn context<'a>(layout: &Layout, record: &'a [u8]) -> Option<Option<Record<'a>>> {
    let (kind, flags) = (super::kind(record), super::flags(record));
    let is_guest = super::privilege(record) == crate::model::Privilege::Elsewhere;
    let is_code = flags & perf::PERF_RECORD_MISC_MMAP_DATA == 0 && !is_guest;
    match kind {
        perf::PERF_RECORD_MMAP | perf::PERF_RECORD_MMAP2 if is_code => {}
        perf::PERF_RECORD_COMM | perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT => {}
        perf::PERF_RECORD_KSYMBOL => return kernel_code(layout, record).map(Some),
        _ => return Some(None),
    }
    let (mut cursor, stamp) = layout.split_trailer(record)?;
    let (pid, second) = (Pid(cursor.int()?), cursor.int()?);
    let (tid, body) = match kind {
        perf::PERF_RECORD_COMM => {
            let by_exec = flags & perf::PERF_RECORD_MISC_COMM_EXEC != 0;
            (second, Body::Renamed { comm: Comm::new(cursor.0), by_exec })
        }
        perf::PERF_RECORD_FORK => {
            // perf makes these up for running processes, which have long had their own mappings.
            let is_made_up = flags & perf::PERF_RECORD_MISC_FORK_EXEC != 0;
            let parent_pid = if is_made_up { pid } else { Pid(second) };
            (cursor.int()?, Body::Forked { parent_pid, parent_tid: Tid(cursor.int()?) })
        }
        perf::PERF_RECORD_EXIT => (cursor.int()?, Body::Gone),
        _ => (second, Body::Mapping(mapping(cursor, kind, flags)?)),
    };
    Some(Some(Record { time: stamp.time, cpu: stamp.cpu, pid, tid: Tid(tid), body }))
}

fn kernel_code<'a>(layout: &Layout, record: &'a [u8]) -> Option<Record<'a>> {
    let (mut cursor, stamp) = layout.split_trailer(record)?;
    let (start, size, kind_and_flags) = (cursor.word()?, cursor.int()?, cursor.int()?);
    let is_freed = kind_and_flags >> 16 & perf::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0;
    let body = Body::KernelCode { start, size, name: (!is_freed).then(|| until_nul(cursor.0)) };
    Some(Record { time: stamp.time, cpu: stamp.cpu, pid: Pid::KERNEL, tid: Tid(0), body })
}

fn mapping(mut cursor: Cursor<'_>, kind: u32, flags: u32) -> Option<Mapping<'_>> {
    let (start, size, offset) =
        (ProcessAddress(cursor.word()?), cursor.word()?, FileOffset(cursor.word()?));
    let mut identity = FileIdentity::Unknown;
    if kind == perf::PERF_RECORD_MMAP2 {
        let ([id_size, ..], id) = (cursor.array::<4>()?, cursor.bytes(20)?);
        identity = if flags & perf::PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
            let mut file = Cursor(&id[4..]);
            FileIdentity::Inode { number: file.word()?, generation: file.word()? }
        } else {
            FileIdentity::of_build(id.get(..id_size.into())?)
        };
        let _protection_and_flags = cursor.word()?;
    }
    Some(Mapping { start, size, offset, identity, path: until_nul(cursor.0) })
}
