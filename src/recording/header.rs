//! What a recording says about itself: its events, and the optional parts called features.

use std::collections::BTreeMap;

use perf_event_open_sys::bindings as perf;

use super::encode::{self, Put};
use super::kinds;
use crate::capture::wire;
use crate::model::{Cursor, FileIdentity, Pid, until_nul};

pub const MAGIC: &[u8; 8] = b"PERFILE2";
pub const FILE_HEADER_SIZE: u64 = 104;
pub const PIPE_HEADER_SIZE: u64 = 16;

/// The numbers of the features.
pub const TRACING_DATA: u32 = 1;
pub const BUILD_IDS: u32 = 2;
pub const HOST_NAME: u32 = 3;
pub const KERNEL_RELEASE: u32 = 4;
pub const MACHINE: u32 = 6;
pub const CPU_COUNTS: u32 = 7;
pub const COMMAND_LINE: u32 = 11;
pub const EVENT_NAMES: u32 = 12;
pub const AUXTRACE_INDEX: u32 = 18;
pub const DIRECTORY: u32 = 24;
pub const COMPRESSION: u32 = 27;
pub const CLOCK: u32 = 29;
pub const FEATURE_COUNT: u32 = 256;

/// The flag of a build-id record that says that the id's size is stored.
const HAS_SIZE: u32 = 1 << 15;

#[derive(Clone, Default)]
pub struct Header {
    pub events: Vec<Described>,
    pub features: BTreeMap<u32, Vec<u8>>,
}

#[derive(Clone)]
pub struct Described {
    /// A `perf_event_attr`.
    pub attr: Vec<u8>,
    /// What its records are marked with.
    pub ids: Vec<u64>,
}

pub fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    let size = (text.len() + 1).next_multiple_of(8);
    out.int(size as u32).bytes(text).extend(std::iter::repeat_n(0, size - text.len()));
}

fn text<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let size = cursor.int()?;
    cursor.bytes(size as usize).map(until_nul)
}

pub fn put_build_id(out: &mut Vec<u8>, path: &[u8], id: &[u8], in_kernel: bool) {
    let mut padded = [0; 24];
    let size = id.len().min(20);
    padded[..size].copy_from_slice(&id[..size]);
    padded[20] = size as u8;
    encode::record(out, kinds::BUILD_ID, encode::mode(in_kernel) | HAS_SIZE, |out| {
        out.int(Pid::KERNEL.0).bytes(&padded).bytes(path).push(0);
        // The path is padded apart from the fields before it.
        out.resize(out.len() + 7, 0);
    });
}

/// A path and its build, unless it is a virtual machine's.
pub fn build_id(record: &[u8]) -> Option<(&[u8], FileIdentity)> {
    let mode = wire::flags(record) & perf::PERF_RECORD_MISC_CPUMODE_MASK;
    let mut cursor = wire::body(record);
    let (_pid, id) = (cursor.int()?, cursor.array::<24>()?);
    let size = if wire::flags(record) & HAS_SIZE == 0 { 20 } else { id[20].min(20) };
    (mode < perf::PERF_RECORD_MISC_GUEST_KERNEL)
        .then(|| (until_nul(cursor.0), FileIdentity::of_build(&id[..size.into()])))
}

impl Header {
    fn feature(&self, number: u32) -> Option<Cursor<'_>> {
        self.features.get(&number).map(|bytes| Cursor(bytes))
    }

    pub fn text(&self, feature: u32) -> Option<&[u8]> {
        text(&mut self.feature(feature)?)
    }

    pub fn set_text(&mut self, feature: u32, text: &[u8]) {
        put_text(self.features.entry(feature).or_default(), text);
    }

    /// In the order of the events.
    pub fn names(&self) -> Option<Vec<String>> {
        let mut cursor = self.feature(EVENT_NAMES)?;
        let (count, attr_size) = (cursor.int()?, cursor.int()?);
        let name = |_| {
            cursor.bytes(attr_size as usize)?;
            let (id_count, name) = (cursor.int()?, text(&mut cursor)?);
            cursor.words(id_count.into()).map(|_| String::from_utf8_lossy(name).into_owned())
        };
        (count as usize == self.events.len()).then(|| (0..count).map(name).collect())?
    }

    pub fn set_names<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        let out = self.features.entry(EVENT_NAMES).or_default();
        let attr_size = self.events.first().map_or(0, |event| event.attr.len());
        out.int(self.events.len() as u32).int(attr_size as u32);
        for (event, name) in self.events.iter().zip(names) {
            out.bytes(&event.attr).int(event.ids.len() as u32);
            put_text(out, name.as_bytes());
            out.words(&event.ids);
        }
    }

    pub fn build_ids(&self) -> impl Iterator<Item = (&[u8], FileIdentity)> {
        let mut cursor = self.feature(BUILD_IDS).unwrap_or(Cursor(&[]));
        std::iter::from_fn(move || cursor.bytes(wire::size(cursor.0).max(wire::HEADER)))
            .filter_map(build_id)
    }

    /// The wall-clock time of the zero of the recording's clock, in nanoseconds.
    pub fn clock_origin(&self) -> Option<i64> {
        let mut cursor = self.feature(CLOCK)?;
        let (_version_and_clock, wall, own) = (cursor.word()?, cursor.word()?, cursor.word()?);
        Some(wall.wrapping_sub(own) as i64)
    }
}
