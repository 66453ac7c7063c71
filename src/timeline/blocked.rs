//! Copying the arguments of a call that was in progress before we attached.

use crate::decode::syscall::{self, Detail, Invocation};
use crate::model::{CallEntry, Pid, SegmentKind, Segments, Tid, Value};
use crate::os::{descriptors, procfs};

/// A message header leads to a vector, which leads to data.
const DEEPEST_POINTER: usize = 4;
const USUAL_COPY: usize = 8192;
const LONGEST_COPY: usize = 1 << 20;

/// Decodes the call, reads what the decoder found missing, and repeats.
pub fn copy_arguments(
    pid: Pid,
    tid: Tid,
    entry: &CallEntry<'_>,
    options: syscall::Options,
) -> Vec<u8> {
    let (mut copied, mut tried) = (Vec::new(), Vec::new());
    for _ in 0..DEEPEST_POINTER {
        let invocation = Invocation {
            entry: CallEntry { copied: Segments(&copied), ..*entry },
            exit: None,
            interrupted: None,
        };
        let mut missing = Vec::new();
        syscall::decode(&invocation, options)
            .args
            .iter()
            .for_each(|field| find_unreadable(&field.value, &mut missing));
        missing.retain(|address| !tried.contains(address));
        for &address in &missing {
            let bytes = procfs::memory(
                tid,
                address,
                options.limit.saturating_add(1).clamp(USUAL_COPY, LONGEST_COPY),
            );
            Segments::append(&mut copied, SegmentKind::Memory, address, &bytes);
        }
        tried.extend(missing);
    }
    if options.descriptors != Detail::Number {
        for fd in syscall::descriptor_arguments(entry) {
            descriptors::describe(pid, tid, fd).iter().for_each(|bytes| {
                Segments::append(&mut copied, SegmentKind::Descriptor, fd as u64, bytes)
            });
        }
    }
    copied
}

fn find_unreadable(value: &Value, found: &mut Vec<u64>) {
    match value {
        Value::Unreadable(address) => found.push(*address),
        Value::Array(items, _) => items.iter().for_each(|item| find_unreadable(item, found)),
        Value::Struct(fields, _) => {
            fields.iter().for_each(|field| find_unreadable(&field.value, found))
        }
        _ => {}
    }
}
