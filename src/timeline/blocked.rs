//! Copying the arguments of a call that was in progress before we attached.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use crate::model::{CallEntry, Descriptor, SegmentKind, Segments, Tid, Value};
use crate::syscall::{self, Detail, Invocation};
use crate::target::procfs;

/// A message header leads to a vector, which leads to data.
const DEEPEST_POINTER: usize = 4;
const USUAL_COPY: usize = 8192;
const LONGEST_COPY: usize = 1 << 20;

/// Decodes the call, reads what the decoder found missing, and repeats.
pub fn copy_arguments(tid: Tid, entry: &CallEntry<'_>, options: syscall::Options) -> Vec<u8> {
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
            describe(tid, fd).iter().for_each(|bytes| {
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

/// What the BPF program would have said, as far as /proc tells it.
fn describe(tid: Tid, fd: i32) -> Option<Vec<u8>> {
    use linux_raw_sys::general::{ANON_INODE_FS_MAGIC, PIPEFS_MAGIC, SOCKFS_MAGIC};
    let link = if fd == libc::AT_FDCWD {
        format!("/proc/{tid}/cwd")
    } else {
        format!("/proc/{tid}/fd/{fd}")
    };
    let target = std::fs::read_link(&link).ok()?;
    let target = target.as_os_str().as_bytes();
    let mut file = Descriptor { flags: Descriptor::WHOLE_PATH, ..Descriptor::default() };
    let mut path = target
        .strip_suffix(b" (deleted)")
        .inspect(|_| file.flags |= Descriptor::DELETED)
        .unwrap_or(target);
    if let Some(name) = target.strip_prefix(b"anon_inode:") {
        (file.filesystem, path) = (ANON_INODE_FS_MAGIC, name);
    } else if !target.starts_with(b"/") {
        let kinds = [(&b"pipe:"[..], PIPEFS_MAGIC), (b"socket:", SOCKFS_MAGIC)];
        file.filesystem = kinds.into_iter().find(|(prefix, _)| target.starts_with(prefix))?.1;
        (file.inode, path) = (std::fs::metadata(&link).ok()?.ino(), b"");
    }
    let components = path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    Some(
        bytemuck::bytes_of(&file)
            .iter()
            .copied()
            .chain(components.flat_map(|name| [name, b"\0"].concat()))
            .collect(),
    )
}
