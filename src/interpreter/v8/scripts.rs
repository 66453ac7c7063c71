//! The scripts of a process: their lines, and which function has which bytecode.

use rustc_hash::FxHashMap;

use super::LANGUAGE;
use super::heap::{Heap, Object};
use super::layout::{SCRIPT_FIRST_LINE, SCRIPT_FUNCTIONS, SCRIPT_ID, SCRIPT_NAME, SCRIPT_SOURCE};
use super::tables::Position;
use crate::model::{Place, Timestamp};

const MOST_LINES: usize = 4 << 20;
const MOST_FUNCTIONS: usize = 1 << 20;
/// A source that the collector is moving can be read a little later. Some others never can.
const MOST_READINGS: u32 = 8;

#[derive(Default)]
pub struct Scripts {
    /// By address and id.
    known: FxHashMap<(Object, i64), Script>,
    line_count: usize,
    /// By the address of an isolate's roots.
    isolates: FxHashMap<u64, Isolate>,
}

struct Script {
    file: Option<Vec<u8>>,
    first_line: i64,
    /// Where each later line starts. None if the source is too long, or could not be read.
    line_starts: Option<Vec<u32>>,
    readings: u32,
    last_read: Timestamp,
}

#[derive(Default)]
struct Isolate {
    /// The address of the root that is its list of scripts.
    list_root: Option<u64>,
    /// By bytecode.
    functions: FxHashMap<Object, Object>,
    listed: Option<Timestamp>,
}

impl Scripts {
    pub fn place(
        &mut self,
        heap: Heap<'_>,
        (function, at): (Object, Option<Position>),
        now: Timestamp,
    ) -> Option<Place> {
        let object = heap.script_of(function)?;
        let key = (object, heap.integer(object, SCRIPT_ID)?);
        let known = self.known.get(&key);
        if known.is_none_or(|script| script.is_worth_reading_again(now)) {
            let earlier_readings = known.map_or(0, |script| script.readings);
            let script = Script::read(heap, object, earlier_readings, now)?;
            if self.line_count > MOST_LINES {
                (self.known, self.line_count) = Default::default();
            }
            self.line_count += script.line_starts.as_ref().map_or(0, Vec::len) + 64;
            self.known.insert(key, script);
        }
        let script = &self.known[&key];
        Some(Place {
            symbol: Some(heap.name_of(function)?),
            file: script.file.clone(),
            line: at.and_then(Position::offset).and_then(|offset| script.line(offset)),
            language: Some(LANGUAGE),
            ..Place::default()
        })
    }

    /// Bytecode does not point to its function, so this goes through all that the isolate has. It
    /// does that again only for an `event` that is later than the last time.
    pub fn function_with(
        &mut self,
        heap: Heap<'_>,
        (bytecode, roots): (Object, u64),
        (event, now): (Timestamp, Timestamp),
    ) -> Option<Object> {
        const MOST_ISOLATES: usize = 64;
        if self.isolates.len() > MOST_ISOLATES {
            self.isolates.clear();
        }
        let isolate = self.isolates.entry(roots).or_default();
        let look_up = |isolate: &Isolate| {
            let function =
                heap.expect(*isolate.functions.get(&bytecode)?, heap.layout.types.function)?;
            (heap.bytecode_of(function)? == bytecode).then_some(function)
        };
        if look_up(isolate).is_none() && isolate.listed.is_none_or(|listed| listed < event) {
            isolate.listed = Some(now);
            isolate.list_root = isolate.list_root.or_else(|| find_list(heap, roots));
            let scripts = scripts_at(heap, isolate.list_root?)?;
            let all = scripts.flat_map(|script| functions_of(heap, script)).take(MOST_FUNCTIONS);
            isolate.functions = all.filter_map(|it| Some((heap.bytecode_of(it)?, it))).collect();
        }
        look_up(isolate)
    }
}

impl Script {
    /// Its name and its source may be young, so they count only if they have stayed where they were.
    fn read(heap: Heap<'_>, script: Object, earlier_readings: u32, now: Timestamp) -> Option<Self> {
        let pointer = |field| heap.wherever_moved(heap.memory.word(script.0, field)?);
        let pointers = || {
            heap.memory.forget();
            pointer(SCRIPT_NAME).zip(pointer(SCRIPT_SOURCE))
        };
        let (name, source) = pointers()?;
        let is_named = !heap.is_undefined(script, SCRIPT_NAME);
        let file = if is_named { Some(heap.text(name)?) } else { None };
        let read = Self {
            file: file.filter(|name| !name.is_empty()),
            first_line: heap.integer(script, SCRIPT_FIRST_LINE)?,
            line_starts: line_starts(heap, source),
            readings: earlier_readings + 1,
            last_read: now,
        };
        (pointers()? == (name, source)).then_some(read)
    }

    fn is_worth_reading_again(&self, now: Timestamp) -> bool {
        self.line_starts.is_none() && self.readings < MOST_READINGS && self.last_read < now
    }

    fn line(&self, offset: u64) -> Option<u32> {
        let earlier =
            self.line_starts.as_ref()?.partition_point(|&start| u64::from(start) <= offset);
        u32::try_from(earlier as i64 + 1 + self.first_line).ok()
    }
}

fn line_starts(heap: Heap<'_>, source: Object) -> Option<Vec<u32>> {
    const RETURN: u16 = b'\r' as u16;
    const FEED: u16 = b'\n' as u16;
    let (mut starts, mut next, mut last) = (Vec::new(), 0, 0);
    heap.each_unit(source, u64::MAX, |unit| {
        next += 1;
        if (last, unit) == (RETURN, FEED) {
            starts.pop();
        }
        if matches!(unit, RETURN | FEED | 0x2028 | 0x2029) && starts.len() < MOST_LINES {
            starts.push(next);
        }
        last = unit;
    })?;
    (starts.len() < MOST_LINES).then_some(starts)
}

fn find_list(heap: Heap<'_>, roots: u64) -> Option<u64> {
    const MOST_ROOTS: u64 = 2048;
    let mut all = (0..MOST_ROOTS).map(|index| roots.wrapping_add(8 * index));
    all.find(|&root| scripts_at(heap, root).is_some_and(|mut scripts| scripts.next().is_some()))
}

fn scripts_at(heap: Heap<'_>, root: u64) -> Option<impl Iterator<Item = Object>> {
    const LENGTH: u64 = 16;
    const ITEMS: u64 = 24;
    let types = &heap.layout.types;
    let list = heap.field(Object(root), 0, types.weak_list)?;
    let length = heap.integer(list, LENGTH)?.clamp(0, MOST_FUNCTIONS as i64).cast_unsigned();
    Some((0..length).filter_map(move |index| heap.field(list, ITEMS + 8 * index, types.script)))
}

fn functions_of(heap: Heap<'_>, script: Object) -> impl Iterator<Item = Object> {
    let list = heap.pointer(script, SCRIPT_FUNCTIONS);
    let length = list.and_then(|list| heap.length(list)).unwrap_or(0);
    (0..length)
        .filter_map(move |index| heap.expect(heap.item(list?, index)?, heap.layout.types.function))
}
