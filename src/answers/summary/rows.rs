//! A summary as rows.

use super::{Group, Section, Summary, SummaryKey};
use crate::model::{Comm, Tid, Value};
use crate::output::{Answer, Cell, Cells, Page, Table};

const TIME_KEYS: [&str; 5] = ["total_ns", "min_ns", "mean_ns", "p99_ns", "max_ns"];
const FIGURE_TITLES: [&str; 8] = ["event", "calls", "errors", "total", "min", "mean", "p99", "max"];

impl Group {
    fn times(&self) -> [Option<Cell<'_>>; 5] {
        let figures = self.tally.wall.figures();
        std::array::from_fn(|at| figures.map(|figures| Cell::Time(figures[at])))
    }

    /// What it has for the key at this place in the list.
    pub(super) fn key_cell(&self, index: usize, key: &SummaryKey) -> Cell<'_> {
        match self.values.as_ref().map(|values| &values[index]) {
            None if index == 0 => "(all other keys)".into(),
            None => "".into(),
            Some(_) if *key == SummaryKey::Stack => self.stack.as_ref().into(),
            Some(Some(Value::Bytes(text)))
                if !text.truncated && !matches!(key, SummaryKey::Argument(_)) =>
            {
                Cell::Text(&text.data)
            }
            Some(value) => value.as_ref().into(),
        }
    }
}

impl Summary {
    pub(super) fn thread(&self, section: Section) -> Option<(Tid, &Comm)> {
        let Section::Thread(tid) = section else { return None };
        Some((tid, self.thread_names.get(&tid)?))
    }

    fn groups_in_order(&self) -> Vec<&Group> {
        self.tables().into_iter().flat_map(|(_, groups)| groups).collect()
    }

    fn interval_end(&self) -> Option<Cell<'_>> {
        self.ended.map(|end| Cell::Time(self.clock.shown(end)))
    }

    fn with_breakdown<'a>(&'a self, row: Cells<'a>, group: &'a Group) -> Cells<'a> {
        let keys = &self.options.keys;
        let mut row = row.with("bytes", group.tally.bytes);
        if !keys.is_empty() {
            let cells = keys
                .iter()
                .enumerate()
                .map(|(index, key)| (key.name(), group.key_cell(index, key)));
            row = row.with("key", group.values.is_some().then(|| Cells(cells.collect())));
        }
        if self.options.has_histograms {
            let bucket = |[from, to, count]: [u64; 3]| {
                Cells::default().with("from_ns", from).with("to_ns", to).with("count", count)
            };
            row = row.with(
                "histogram",
                Cell::from_iter(group.tally.wall.histogram().into_iter().map(bucket)),
            );
        }
        row.with_any("interval_end_ns", self.interval_end())
    }
}

impl Answer for Summary {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for group in self.groups_in_order() {
            let ((tid, comm), tally) = (self.thread(group.section).unzip(), &group.tally);
            let mut row = Cells::row("summary")
                .with("tid", tid)
                .with("comm", comm)
                .with("name", group.name.as_str())
                .with("calls", tally.calls)
                .with("errors", tally.errors);
            row.0.extend(TIME_KEYS.into_iter().zip(group.times().map(Cell::from)));
            let errnos = tally.errnos.iter().map(|(name, count)| (&**name, Cell::from(*count)));
            row = row.with_any("self_ns", tally.own).with("errnos", Cells(errnos.collect()));
            each(if self.options.is_breakdown() { self.with_breakdown(row, group) } else { row });
        }
    }

    fn table(&self) -> Option<Table<'_>> {
        let (groups, keys) = (self.groups_in_order(), &self.options.keys);
        let is_breakdown = self.options.is_breakdown();
        let has_functions = groups.iter().any(|group| group.tally.own.is_some());
        let mut table = Table { titles: FIGURE_TITLES.into(), rows: Vec::new() };
        if is_breakdown {
            table.titles.extend(
                ["bytes", "interval_end"].into_iter().chain(keys.iter().map(SummaryKey::name)),
            );
        } else {
            table.titles.splice(..0, ["tid", "comm"]);
            table.titles.extend(has_functions.then_some("self"));
        }
        for group in groups {
            let tally = &group.tally;
            let mut row = vec![group.name.as_str().into(), tally.calls.into(), tally.errors.into()];
            row.extend(group.times().map(Cell::from));
            if is_breakdown {
                row.extend([tally.bytes.into(), self.interval_end().into()]);
                row.extend(keys.iter().enumerate().map(|(index, key)| group.key_cell(index, key)));
            } else {
                let (tid, comm) = self.thread(group.section).unzip();
                row.splice(..0, [tid.into(), comm.into()]);
                row.extend(has_functions.then(|| tally.own.map(Cell::Time).into()));
            }
            table.rows.push(row);
        }
        Some(table)
    }

    fn write_text(&self, page: &mut Page<'_>) {
        match &self.options.table {
            Some(table) => table.write(page, self.tables()),
            None => self.write_tables(page),
        }
    }
}
