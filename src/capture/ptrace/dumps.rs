//! Copying all the data that a call has read or written, for `-e read=` and `-e write=`.

use crate::abi;
use crate::capture::memory::ThreadMemory;
use crate::model::{CallEntry, NoteTag, Tid, little_endian};
use crate::spec::Qualifiers;

/// What one call moves beyond this is only counted.
const MOST_BYTES: u64 = 64 << 20;
/// The kernel takes no more buffers or messages in one call.
const MOST_ITEMS: u64 = 1024;

#[derive(Clone, Copy)]
enum Layout {
    Buffer,
    Vector,
    Message,
    Messages,
}

/// Whether the call reads, and what its second argument points to.
fn transfer(name: &str) -> Option<(bool, Layout)> {
    Some(match name {
        "read" | "pread64" | "recv" | "recvfrom" | "mq_timedreceive" => (true, Layout::Buffer),
        "readv" | "preadv" | "preadv2" => (true, Layout::Vector),
        "recvmsg" => (true, Layout::Message),
        "recvmmsg" | "recvmmsg_time64" => (true, Layout::Messages),
        "write" | "pwrite64" | "send" | "sendto" | "mq_timedsend" => (false, Layout::Buffer),
        "writev" | "pwritev" | "pwritev2" | "vmsplice" => (false, Layout::Vector),
        "sendmsg" => (false, Layout::Message),
        "sendmmsg" => (false, Layout::Messages),
        _ => return None,
    })
}

/// Appends to the slots of the call's exit.
pub fn dump(slots: &mut Vec<u8>, tid: Tid, call: &CallEntry<'_>, result: i64, asked: &Qualifiers) {
    let found = abi::lookup(call.abi, call.number).and_then(|row| transfer(row.name));
    let Some((reads, layout)) = found else { return };
    let [fd, address, count, ..] = call.registers;
    let wanted = if reads { &asked.dumped_reads } else { &asked.dumped_writes };
    if !wanted.contains(fd as i32) || (reads && result < 0) {
        return;
    }
    let word = call.abi.word_size();
    let mut dump = Dump { slots, memory: ThreadMemory(tid), word, room: MOST_BYTES };
    let moved = if reads { result as u64 } else { u64::MAX };
    match layout {
        Layout::Buffer => dump.data(address, count.min(moved)),
        Layout::Vector => dump.vector(address, count, moved),
        Layout::Message => {
            if let [_, _, vector, count] = dump.words(address, 4)[..] {
                dump.vector(vector, count, moved);
            }
        }
        Layout::Messages => {
            let count = (result.max(0) as u64).min(MOST_ITEMS);
            for header in dump.words(address, 8 * count).chunks_exact(8) {
                NoteTag::Message.append(dump.slots, header[3], &[]);
                dump.vector(header[2], header[3], u64::from(header[7] as u32));
            }
        }
    }
}

struct Dump<'a> {
    slots: &'a mut Vec<u8>,
    memory: ThreadMemory,
    word: usize,
    room: u64,
}

impl Dump<'_> {
    fn words(&self, address: u64, count: u64) -> Vec<u64> {
        let bytes = self.memory.bytes(address, count as usize * self.word);
        bytes.chunks_exact(self.word).map(little_endian).collect()
    }

    fn vector(&mut self, address: u64, count: u64, mut left: u64) {
        for buffer in self.words(address, 2 * count.min(MOST_ITEMS)).chunks_exact(2) {
            let size = buffer[1].min(left);
            if size == 0 {
                return;
            }
            left -= size;
            NoteTag::Buffer.append(self.slots, size, &[]);
            self.data(buffer[0], size);
        }
    }

    fn data(&mut self, address: u64, size: u64) {
        let bytes = self.memory.bytes(address, size.min(self.room) as usize);
        let copied = bytes.len() as u64;
        self.room -= copied;
        NoteTag::Data.append(self.slots, address, &bytes);
        // Where none can be read, the call's own line shows that by an address.
        if copied < size && (copied > 0 || self.room == 0) {
            NoteTag::MissingData.append(
                self.slots,
                size - copied,
                &address.wrapping_add(copied).to_le_bytes(),
            );
        }
    }
}
