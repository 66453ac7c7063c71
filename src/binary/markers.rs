//! SDT markers, from the notes that `<sys/sdt.h>` leaves in `.note.stapsdt`.

use anyhow::{Context, Result};

use super::Elf;
use crate::model::{FileAddress, little_endian};

const NOTE_TYPE: u64 = 3;

#[derive(Clone, Debug)]
pub struct Marker {
    pub provider: String,
    pub name: String,
    pub address: FileAddress,
    /// A counter that the program tests before it prepares the marker's arguments.
    pub semaphore: Option<FileAddress>,
    /// Each as `SIZE@OPERAND`, with spaces between them.
    pub arguments: String,
}

impl Marker {
    pub fn event_name(&self) -> String {
        format!("sdt_{}:{}", self.provider, self.name)
    }
}

pub fn markers(elf: &Elf) -> Result<Vec<Marker>> {
    let mut rest = elf.section(".note.stapsdt").map_or(&[][..], |section| section.data);
    let base = elf.section(".stapsdt.base").map(|section| section.address.0);
    let mut found = Vec::new();
    while !rest.is_empty() {
        let damaged = || format!("{} has damaged SDT notes", elf.path.display());
        let (is_marker, body) = take_note(&mut rest).with_context(damaged)?;
        if is_marker {
            found.push(parse(elf, body, base).with_context(damaged)?);
        }
    }
    // A linker that discards a function leaves its markers' notes behind.
    found.retain(|marker| elf.is_code(marker.address));
    Ok(found)
}

/// Whether the next note is a marker's, and its body. None if it is damaged.
fn take_note<'a>(rest: &mut &'a [u8]) -> Option<(bool, &'a [u8])> {
    let header = rest.split_off(..12)?;
    let [owner_size, body_size, kind] = [0, 4, 8].map(|at| little_endian(&header[at..at + 4]));
    let owner = rest.split_off(..(owner_size as usize).next_multiple_of(4))?;
    let body = rest.get(..body_size as usize)?;
    *rest = rest.get(body.len().next_multiple_of(4)..).unwrap_or_default();
    Some((kind == NOTE_TYPE && owner == b"stapsdt\0", body))
}

fn parse(elf: &Elf, mut body: &[u8], actual_base: Option<u64>) -> Option<Marker> {
    let mut word = || body.split_off(..elf.abi.word_size()).map(little_endian);
    let (address, noted_base, semaphore) = (word()?, word()?, word()?);
    // Prelinking moves a file without rewriting its notes.
    let moved = |address: u64| {
        FileAddress(
            address.wrapping_add(actual_base.unwrap_or(noted_base).wrapping_sub(noted_base)),
        )
    };
    let mut texts =
        body.strip_suffix(&[0])?.split(|&byte| byte == 0).map(|text| str::from_utf8(text).ok());
    let mut text =
        || texts.next().flatten().filter(|text| !text.contains(char::is_control)).map(String::from);
    let is_word = |text: &String| !text.is_empty() && !text.contains([' ', '/', '=']);
    Some(Marker {
        provider: text().filter(is_word)?,
        name: text().filter(is_word)?,
        address: moved(address),
        semaphore: (semaphore != 0).then(|| moved(semaphore)),
        arguments: text()?,
    })
}
