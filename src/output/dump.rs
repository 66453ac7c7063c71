//! What follows a call's result: marks of tampering, a failure's cause, and the data of `-e read=` and `-e write=`.

use super::{Append, escape};
use crate::model::{CallNotes, DumpPart, Tampering, Tid};

const ROW: usize = 16;

pub fn marks(out: &mut Vec<u8>, notes: &CallNotes) {
    if let Some(namespaces) = notes.asked.as_ref().and_then(|asked| asked.namespaces.as_ref()) {
        out.format(format_args!(" ({namespaces})"));
    }
    if notes.is_trapped {
        out.text(" (trapped by seccomp, so it never ran)");
    }
    let has = |kind| notes.tampering.contains(kind);
    out.text(match (has(Tampering::MEMORY), has(Tampering::RESULT)) {
        (true, true) => " (INJECTED: args, retval)",
        (true, false) => " (INJECTED: args)",
        (false, true) => " (INJECTED)",
        (false, false) => "",
    });
    if has(Tampering::DELAY) {
        out.text(" (DELAYED)");
    }
}

pub fn data(out: &mut Vec<u8>, tid: Tid, notes: &CallNotes) {
    if let Some(why) = notes.why() {
        out.text("        why: ");
        escape::name(out, why.text.as_bytes());
        out.push(b'\n');
    }
    let (mut messages, mut buffers) = (0, 0);
    for part in notes.asked.iter().flat_map(|asked| &asked.dump) {
        match part {
            DumpPart::Message { buffers: count } => {
                out.format(format_args!(" = {count} buffers in vector {messages}\n"));
                (messages, buffers) = (messages + 1, 0);
            }
            DumpPart::Buffer { size } => {
                out.format(format_args!(" * {size} bytes in buffer {buffers}\n"));
                buffers += 1;
            }
            DumpPart::Data(bytes) => rows(out, bytes),
            DumpPart::Missing { size, address } => {
                let unit = if *size == 1 { "byte" } else { "bytes" };
                out.format(format_args!(
                    " | <Cannot fetch {size} {unit} from pid {tid} @{address:#x}>\n"
                ))
            }
        }
    }
}

fn rows(out: &mut Vec<u8>, bytes: &[u8]) {
    let width = format!("{:05x}", bytes.len().saturating_sub(1)).len();
    for (index, row) in bytes.chunks(ROW).enumerate() {
        out.format(format_args!(" | {:0width$x} ", index * ROW));
        for column in 0..ROW {
            out.text(if column == ROW / 2 { "  " } else { " " });
            match row.get(column) {
                Some(&byte) => escape::hex_byte(out, byte),
                None => out.text("  "),
            }
        }
        out.text("  ");
        out.extend(row.iter().map(|&byte| if matches!(byte, b' '..=b'~') { byte } else { b'.' }));
        out.pad_to(out.len() + ROW - row.len());
        out.text(" |\n");
    }
}
