//! The feature that holds the formats of trace events (trace-cmd.dat(5), version 6).

use super::encode::Put;
use crate::model::Cursor;
use crate::os::tracefs::Format;

const MAGIC: &[u8] = b"\x17\x08Dtracing";

/// The layout of ftrace's own buffer pages. Nothing here is in such a page, but readers want one.
const PAGE_LAYOUT: &str = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
    \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
    \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
    \tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n";

/// Each format is given with its group.
pub fn write<'a>(formats: impl ExactSizeIterator<Item = (&'a str, &'a str)>) -> Vec<u8> {
    let sized = |out: &mut Vec<u8>, text: &str| {
        out.word(text.len() as u64).bytes(text.as_bytes());
    };
    let mut out = Vec::new();
    // Little-endian, with longs of eight bytes and pages of 4096.
    out.bytes(MAGIC).bytes(b"0.6\0").bytes(&[0, 8]).int(4096);
    sized(out.bytes(b"header_page\0"), PAGE_LAYOUT);
    sized(out.bytes(b"header_event\0"), "");
    out.int(0).int(formats.len() as u32);
    for (group, text) in formats {
        sized(out.bytes(group.as_bytes()).bytes(b"\0").int(1), text);
    }
    // No kernel symbols, printk formats or thread names.
    out.int(0).int(0).word(0);
    out
}

/// Each format with its group, as far as they can be read.
pub fn read(bytes: &[u8]) -> Vec<(String, Format)> {
    let mut found = Vec::new();
    read_into(&mut Cursor(bytes), &mut found);
    found
}

fn read_into(cursor: &mut Cursor<'_>, found: &mut Vec<(String, Format)>) -> Option<()> {
    fn sized<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
        let size = cursor.word()?;
        cursor.bytes(size as usize)
    }
    let mut group = |cursor: &mut Cursor<'_>, name: &[u8]| {
        for _ in 0..cursor.int()? {
            let format = Format::parse(&String::from_utf8_lossy(sized(cursor)?));
            let name = String::from_utf8_lossy(&name[..name.len().min(256)]);
            found.extend(format.map(|format| (name.into_owned(), format)));
        }
        Some(())
    };
    cursor.bytes(MAGIC.len()).filter(|magic| *magic == MAGIC)?;
    let (_version, _sizes) = (cursor.c_string()?, cursor.bytes(6)?);
    for _page_then_event in 0..2 {
        cursor.c_string().and_then(|_| sized(cursor))?;
    }
    group(cursor, b"ftrace")?;
    for _ in 0..cursor.int()? {
        let name = cursor.c_string()?;
        group(cursor, name)?;
    }
    Some(())
}
