//! Which few units a question is about, so that the others need not be read.
//!
//! That can be told only where each unit describes its functions by itself, as gcc's do without
//! link-time optimisation or dwz. Elsewhere there is no answer, and all units are read.

use std::cell::Cell;
use std::ops::Range;

use gimli::{DW_AT_abstract_origin, DW_AT_specification, DW_FORM_ref_addr, Section};
use memchr::memmem::{self, Finder};

use super::Reader;

/// After so many questions, one pass over all units is the cheaper way.
const MOST_QUESTIONS: usize = 64;
const MOST_SPELLINGS: usize = 16;

pub(super) struct Locality {
    /// The code of each unit, and where the unit starts. None if the units lean on each other.
    ranges: Option<Vec<(Range<u64>, usize)>>,
    asked: Cell<usize>,
}

fn stand_alone(dwarf: &gimli::Dwarf<Reader<'_>>) -> bool {
    let shapes = dwarf.debug_abbrev.reader().slice();
    let refers_abroad = |attribute: gimli::DwAt| {
        // After the two zeros that end a shape come a code and a tag, and no attribute.
        memmem::find_iter(shapes, &[attribute.0 as u8, DW_FORM_ref_addr.0 as u8])
            .any(|at| !shapes[..at].ends_with(&[0, 0]))
    };
    dwarf.sup.is_none()
        && dwarf.debug_addr.reader().is_empty()
        && dwarf.debug_str_offsets.reader().is_empty()
        && ![DW_AT_abstract_origin, DW_AT_specification].into_iter().any(refers_abroad)
}

fn ranges(dwarf: &gimli::Dwarf<Reader<'_>>) -> gimli::Result<Vec<(Range<u64>, usize)>> {
    let (mut headers, mut found) = (dwarf.debug_aranges.headers(), Vec::new());
    while let Some(header) = headers.next()? {
        let mut entries = header.entries();
        while let Some(range) = entries.next()?.map(|entry| entry.range()) {
            // A linker leaves what it has discarded at zero or one.
            let unit = header.debug_info_offset().0;
            found.extend((range.begin > 1).then_some((range.begin..range.end, unit)));
        }
    }
    Ok(found)
}

impl Locality {
    pub(super) fn new(dwarf: &gimli::Dwarf<Reader<'_>>) -> Self {
        let ranges = stand_alone(dwarf).then(|| ranges(dwarf).ok()).flatten();
        Self { ranges, asked: Cell::new(0) }
    }

    fn ask(&self) -> Option<&[(Range<u64>, usize)]> {
        let asked = self.asked.replace(self.asked.get() + 1);
        if asked < MOST_QUESTIONS { self.ranges.as_deref() } else { None }
    }

    /// The starts of the units that have code there, of which there is at least one.
    pub(super) fn units_at(&self, address: u64) -> Option<Vec<usize>> {
        let holders = self.ask()?.iter().filter(|(range, _)| range.contains(&address));
        let mut starts: Vec<_> = holders.map(|(_, start)| *start).collect();
        starts.sort_unstable();
        starts.dedup();
        (!starts.is_empty()).then_some(starts)
    }

    /// A unit that has a name which starts with this whole word holds one of these: the word itself,
    /// or the offset of such a string.
    pub(super) fn spellings(
        &self,
        dwarf: &gimli::Dwarf<Reader<'_>>,
        word: &str,
    ) -> Option<Vec<Finder<'static>>> {
        if self.ask().is_none() || word.is_empty() {
            return None;
        }
        let strings = dwarf.debug_str.reader().slice();
        let goes_on = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        // A name may be the tail of a longer string, so what is ahead of it tells nothing.
        let offsets = memmem::find_iter(strings, word)
            .filter(|at| !strings.get(at + word.len()).is_some_and(goes_on))
            .map(|at| Finder::new(&(at as u32).to_le_bytes()).into_owned());
        let all: Vec<_> =
            offsets.take(MOST_SPELLINGS).chain([Finder::new(word).into_owned()]).collect();
        (all.len() <= MOST_SPELLINGS).then_some(all)
    }
}
