//! `--top` for an answer's rows.

use super::{Answer, Cells, Page};

/// Has so many rows of each type, and then one that counts the rest.
pub struct Top<'a>(pub &'a dyn Answer, pub usize);

impl Answer for Top<'_> {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        let Self(answer, most) = *self;
        let mut counts = Vec::<(String, usize)>::new();
        answer.rows(&mut |row| {
            let kind = String::from_utf8_lossy(row.kind());
            let known = counts.iter().position(|(known, _)| *known == kind);
            let at = known.unwrap_or_else(|| {
                counts.push((kind.into(), 0));
                counts.len() - 1
            });
            counts[at].1 += 1;
            if counts[at].1 <= most {
                each(row);
            }
        });
        for (kind, count) in counts.iter().filter(|(_, count)| *count > most) {
            each(Cells::row("rest").with("of", kind.as_str()).with("count", (count - most) as u64));
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        self.0.write_text(page);
    }
}
