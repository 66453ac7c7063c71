//! Every record as it is stored: its place, its kind, its fields and its bytes.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use perf_event_open_sys::bindings as perf;
use prost::Message;

use super::decode::Layouts;
use super::input::Stored;
use super::notes::{self, Manifest, Note, Role};
use super::{Input, header, kinds};
use crate::capture::wire::{self, Layout};
use crate::model::{Body, FileIdentity, NO_CPU, hex, little_endian};

const MOST_KINDS: usize = 256;

/// Passes text to `write` until that returns false. A record that makes no sense is shown too.
pub fn dump(input: &mut Input, mut write: impl FnMut(&str) -> bool) -> Result<()> {
    let (layouts, mut counts) = (Layouts::new(input), BTreeMap::<_, u64>::new());
    let (mut text, mut total) = (String::new(), 0_u64);
    while let Some(Stored { offset, bytes }) = input.next()? {
        let kind = wire::kind(bytes);
        let name = kinds::name(kind).map_or_else(|| format!("UNKNOWN_{kind}"), String::from);
        text.clear();
        let _ = write!(
            text,
            "{offset:#x} [{:#x}]: PERF_RECORD_{name}(misc {:#x})",
            bytes.len(),
            wire::flags(bytes)
        );
        if describe(&mut text, &layouts, bytes).is_none() {
            text.push_str(" damaged");
        }
        text.push('\n');
        for (line, chunk) in bytes.chunks(16).enumerate() {
            let shown = |byte: &u8| if byte.is_ascii_graphic() { *byte as char } else { '.' };
            let (digits, letters): (Vec<_>, String) =
                (chunk.chunks(1).map(hex).collect(), chunk.iter().map(shown).collect());
            let _ = writeln!(text, ".  {:04x}:  {:<47}  {letters}", 16 * line, digits.join(" "));
            if text.len() > 1 << 16 && !write(&std::mem::take(&mut text)) {
                return Ok(());
            }
        }
        text.push('\n');
        total += 1;
        let is_listed = counts.len() < MOST_KINDS || counts.contains_key(&name);
        *counts.entry(if is_listed { name } else { "OTHER".into() }).or_default() += 1;
        if !write(&text) {
            return Ok(());
        }
    }
    let rows = [("TOTAL".into(), total)].into_iter().chain(counts);
    write(
        &rows.map(|(name, count)| format!("{name:>20} events: {count:>10}\n")).collect::<String>(),
    );
    Ok(())
}

/// Text from the file is written with escapes.
fn describe(text: &mut String, layouts: &Layouts, record: &[u8]) -> Option<()> {
    if let Some(stamp) = layouts.stamp(record).ok()? {
        write!(text, " time {} {}/{}", stamp.time.0, stamp.pid.0 as i32, stamp.tid.0 as i32)
            .ok()?;
        if stamp.cpu != NO_CPU {
            write!(text, " cpu {}", stamp.cpu).ok()?;
        }
    }
    let described = match (wire::kind(record), notes::read(record)) {
        (_, Some((_, Role::Note, bytes))) => {
            match Note::decode(bytes).ok().and_then(|note| note.fact) {
                Some(fact) => format!("rtrace {fact:?}"),
                None => "rtrace Note".into(),
            }
        }
        (_, Some((_, Role::Manifest, bytes))) => match Manifest::decode(bytes) {
            Ok(Manifest { version, request, .. }) => {
                format!("rtrace version {version}, events {:?}", request.events)
            }
            // Its start is in the records before this one.
            Err(_) => "rtrace Manifest".into(),
        },
        (_, Some((_, role, _))) => format!("rtrace {role:?}"),
        (perf::PERF_RECORD_SAMPLE, _) => {
            let (index, layout) = layouts.of(record).ok()?;
            format!("event {index} {}", sample(layout, record)?)
        }
        (perf::PERF_RECORD_LOST, _) => format!("lost {}", little_endian(record.get(16..24)?)),
        (kinds::BUILD_ID, _) => {
            let (path, id) = header::build_id(record)?;
            format!("{} {}", identity(&id), path.escape_ascii())
        }
        (..kinds::ATTR, _) => match wire::context(layouts.of(record).ok()?.1, record)? {
            Some(found) => {
                format!("{}/{} {}", found.pid.0 as i32, found.tid.0 as i32, context(&found.body))
            }
            None => return Some(()),
        },
        _ => return Some(()),
    };
    write!(text, ": {}", described.trim_end()).ok()
}

fn sample(layout: &Layout, record: &[u8]) -> Option<String> {
    let parts = layout.split(record)?;
    let mut text = format!(
        "ip {:#x} addr {:#x} period {}",
        parts.ip,
        parts.data_address,
        parts.period.unwrap_or(0)
    );
    let registers = parts.registers.map(|(_, words)| words).unwrap_or_default();
    for (name, words) in [("chain", parts.call_chain), ("registers", registers)] {
        let words: Vec<_> =
            words.chunks_exact(8).map(|word| format!("{:#x}", little_endian(word))).collect();
        text.extend((!words.is_empty()).then(|| format!("\n... {name}: {}", words.join(" "))));
    }
    write!(text, "\n... raw: {} bytes, stack: {} bytes", parts.raw.len(), parts.stack()?.len())
        .ok()?;
    Some(text)
}

fn context(body: &Body<'_>) -> String {
    match body {
        Body::KernelCode { start, size, name } => {
            format!("{start:#x}+{size:#x} {}", name.unwrap_or(b"freed").escape_ascii())
        }
        Body::Mapping(found) => format!(
            "[{:#x}({:#x}) @ {:#x} {}] {}",
            found.start.0,
            found.size,
            found.offset.0,
            identity(&found.identity),
            found.path.escape_ascii()
        ),
        Body::Renamed { comm, by_exec } => {
            format!("{}{}", if *by_exec { "exec " } else { "" }, comm.as_bytes().escape_ascii())
        }
        Body::Forked { parent_pid, parent_tid } => format!("from {parent_pid}/{parent_tid}"),
        _ => String::new(),
    }
}

fn identity(identity: &FileIdentity) -> String {
    match identity {
        FileIdentity::Inode { number, .. } => format!("inode {number}"),
        _ => format!("<{}>", hex(identity.build_id().unwrap_or_default())),
    }
}
