//! A summary as tables of text.

use super::{Group, Section, Summary, SummaryKey, Tally};
use crate::output::{Append, Cell, Page, Screen};

const BAR_WIDTH: u64 = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Figure {
    Calls,
    Errors,
    Bytes,
    Total,
    Own,
    Least,
    Mean,
    P99,
    Most,
}

/// Each with its width.
type Columns<'a> = &'a [(Figure, usize)];

#[rustfmt::skip]
const PLAIN: Columns<'static> = {
    use Figure::*;
    &[(Calls, 9), (Errors, 9), (Total, 12), (Own, 12), (Least, 12), (Mean, 12), (P99, 12), (Most, 12)]
};
#[rustfmt::skip]
const BROKEN_DOWN: Columns<'static> = {
    use Figure::*;
    &[(Calls, 8), (Errors, 7), (Bytes, 11), (Total, 11), (Mean, 10), (P99, 10), (Most, 10), (Own, 11)]
};

impl Figure {
    fn title(self) -> String {
        let titles = [
            "calls", "errors", "bytes", "total ms", "self ms", "min ms", "mean ms", "p99 ms",
            "max ms",
        ];
        titles[self as usize].into()
    }

    /// `times` are as `Spread::figures` gives them.
    fn of(self, tally: &Tally, times: [Option<u64>; 5]) -> String {
        let [total, least, mean, p99, most] = times;
        let nanos = match self {
            Self::Calls => return tally.calls.to_string(),
            Self::Errors => return tally.errors.to_string(),
            Self::Bytes => return tally.bytes.map(|bytes| bytes.to_string()).unwrap_or_default(),
            Self::Total => total,
            Self::Own => tally.own.or(total),
            Self::Least => least,
            Self::Mean => mean,
            Self::P99 => p99,
            Self::Most => most,
        };
        nanos
            .map(|nanos| format!("{}.{:04}", nanos / 1_000_000, nanos % 1_000_000 / 100))
            .unwrap_or_default()
    }
}

struct Layout {
    name_width: usize,
    columns: Vec<(Figure, usize)>,
}

impl Layout {
    /// Up to the keys.
    fn width(&self) -> usize {
        self.name_width + self.columns.iter().map(|(_, width)| 1 + width).sum::<usize>() + 2
    }

    fn line(&self, page: &mut Page<'_>, name: &str, cell: impl Fn(Figure) -> String, keys: &[u8]) {
        let start = page.len();
        page.name(name.as_bytes());
        page.pad_to(start + self.name_width);
        for &(figure, width) in &self.columns {
            page.format(format_args!(" {:>width$}", cell(figure)));
        }
        page.text("  ");
        page.extend_from_slice(keys);
        let end = page.trim_ascii_end().len();
        page.truncate(end);
        page.push(b'\n');
    }
}

impl Summary {
    pub(super) fn write_tables(&self, page: &mut Page<'_>) {
        if let Some(((first, start), end)) = self.began.zip(self.ended) {
            let [from, to] = [start, end].map(|time| time.nanos_since(first) as f64 / 1e9);
            page.format(format_args!("\nfrom {from:.3} s to {to:.3} s:"));
        }
        for (section, groups) in self.tables() {
            page.push(b'\n');
            if let Some((tid, comm)) = self.thread(section) {
                page.thread(*comm, tid.0);
                page.text(":\n");
            } else if section == Section::All && self.options.per_thread {
                page.text("all threads:\n");
            }
            self.write_table(page, &groups);
        }
        if self.is_cut_to_screen {
            page.text("--top N or --top all shows more\n");
        }
        if self.lost > 0 && self.options.is_breakdown() {
            page.loss(self.lost);
        }
    }

    /// How many of the first rows fit a screen, on which the long ones wrap.
    pub(super) fn rows_fitting(&self, screen: Screen) -> usize {
        /// An empty one, the hint of `--top`, and the prompt.
        const OTHER_LINES: usize = 3;
        /// Of the keys in the titles, and in the row for the rest.
        const LABEL_WIDTH: usize = 16;
        let Some((_, mut groups)) = self.tables().pop() else { return 0 };
        groups.truncate(screen.lines);
        let figures = self.layout(&groups).width();
        let height = |keys: usize| (figures + keys).div_ceil(screen.columns.max(1));
        let mut used = OTHER_LINES + 2 * height(LABEL_WIDTH) + height(0);
        let fits = |group: &&&Group| {
            used += height(self.keys_of(group).len());
            used <= screen.lines
        };
        groups.iter().take_while(fits).count()
    }

    fn layout(&self, groups: &[&Group]) -> Layout {
        let (columns, least_width) =
            if self.options.is_breakdown() { (BROKEN_DOWN, 12) } else { (PLAIN, 16) };
        let has_functions = groups.iter().any(|group| group.tally.own.is_some());
        Layout {
            name_width: groups.iter().map(|group| group.name.len()).fold(least_width, usize::max),
            columns: columns
                .iter()
                .copied()
                .filter(|it| has_functions || it.0 != Figure::Own)
                .collect(),
        }
    }

    fn write_table(&self, page: &mut Page<'_>, groups: &[&Group]) {
        let layout = self.layout(groups);
        let key_names: Vec<_> = self.options.keys.iter().map(SummaryKey::name).collect();
        layout.line(page, "event", Figure::title, key_names.join("  ").as_bytes());
        for &group @ Group { name, tally, .. } in groups {
            let times = tally.wall.figures().map_or([None; 5], |figures| figures.map(Some));
            layout.line(page, name, |figure| figure.of(tally, times), &self.keys_of(group));
            if self.options.errnos {
                for (name, count) in &tally.errnos {
                    let cell = |figure| {
                        if figure == Figure::Errors { count.to_string() } else { String::new() }
                    };
                    layout.line(page, &format!("  {name}"), cell, b"");
                }
            }
            page.stack(group.stack.as_ref());
            if self.options.has_histograms {
                draw(page, &tally.wall.histogram());
            }
        }
        let sum = Tally::sum(groups.iter().map(|group| &group.tally));
        let times = [Some(sum.wall.total), None, None, None, None];
        layout.line(page, "total", |figure| figure.of(&sum, times), b"");
    }

    /// A stack has lines of its own.
    fn keys_of(&self, group: &Group) -> Vec<u8> {
        let mut text = Vec::new();
        for (index, key) in self.options.keys.iter().enumerate() {
            match group.key_cell(index, key) {
                Cell::Text(bytes) => crate::output::escape::name(&mut text, bytes),
                Cell::Value(value) => self.notation.value(&mut text, value),
                _ if *key == SummaryKey::Stack => {}
                _ => text.push(b'-'),
            }
            text.text("  ");
        }
        text
    }
}

fn draw(page: &mut Page<'_>, histogram: &[[u64; 3]]) {
    let most = histogram.iter().map(|[.., count]| *count).max().unwrap_or(1);
    for &[from, to, count] in histogram {
        let bar = "#".repeat((count * BAR_WIDTH).div_ceil(most) as usize);
        let line = format!("    {:>9} to {:>9} {count:>9} {bar}", short(from), short(to));
        page.format(format_args!("{}\n", line.trim_end()));
    }
}

fn short(nanos: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    match units.into_iter().find(|(size, _)| nanos as f64 >= *size) {
        Some((size, unit)) => format!("{:.1} {unit}", nanos as f64 / size),
        None => format!("{nanos} ns"),
    }
}
