//! The text report: a table of overhead for each event, with trees, and then the latencies.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use unicode_width::UnicodeWidthStr;

use super::profile::{Function, Profile, Root, UNKNOWN, escaped};
use super::trie::{Branches, Trie};
use super::{Format, Key, Options, Trees};
use crate::answers::numbered::Numbered;
use crate::output::{Cells, Output, Totals};

/// A longer cell pushes the rest of its row aside, not every row.
const WIDEST_COLUMN: usize = 48;
const TREE_INDENT: usize = 12;
const DEEPEST_INDENT: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Section {
    Event(u32),
    Calls,
    /// Where the event is a key.
    All,
}

#[derive(Default)]
struct Row {
    samples: u64,
    own: u64,
    /// With what it called.
    inclusive: u64,
    /// The last path that was added to that, which recursion must not add twice.
    last_path: usize,
    tree: Option<u32>,
}

struct Tables<'a> {
    profile: &'a Profile,
    options: &'a Options,
    /// Each row's section and cells.
    names: Numbered<(Section, Vec<String>)>,
    by_function: FxHashMap<(u32, Option<u32>), u32>,
    rows: Vec<Row>,
    trees: Trie,
    calls_have_stacks: bool,
}

/// Returns whether every tree is whole.
pub fn write(
    out: &mut Output,
    profile: &Profile,
    totals: Totals,
    options: &Options,
) -> io::Result<bool> {
    let mut tables = Tables {
        profile,
        options,
        names: Numbered::default(),
        by_function: FxHashMap::default(),
        rows: Vec::new(),
        trees: Trie::default(),
        calls_have_stacks: false,
    };
    profile.stacks.paths(|origin, path, _| {
        tables.calls_have_stacks |=
            profile.origins.values[origin as usize].is_call && !path.is_empty()
    });
    let mut count = 0;
    profile.stacks.paths(|origin, path, end| {
        count += 1;
        tables.add(count, origin, path, end.samples, end.weight);
    });
    if options.format == Format::Text {
        writeln!(out, "# Total Samples: {}\n# Total Lost Samples: {}", totals.events, totals.lost)?;
    }
    let mut sections = BTreeMap::<_, Vec<_>>::new();
    for (index, (section, _)) in tables.names.values.iter().enumerate() {
        sections.entry(*section).or_default().push(index);
    }
    let branches = tables.trees.branches();
    for (section, rows) in sections {
        tables.write_section(out, section, rows, &branches)?;
    }
    Ok(!tables.trees.is_full)
}

impl Tables<'_> {
    fn keys(&self, section: Section) -> &[Key] {
        match section {
            _ if !self.options.keys.is_empty() => &self.options.keys,
            Section::Calls if self.calls_have_stacks => {
                &[Key::Comm, Key::Event, Key::Module, Key::Symbol]
            }
            Section::Calls => &[Key::Comm, Key::Event],
            _ => &[Key::Comm, Key::Module, Key::Symbol],
        }
    }

    fn row(&mut self, origin: u32, function: Option<u32>) -> usize {
        if let Some(row) = self.by_function.get(&(origin, function)) {
            return *row as usize;
        }
        let Root { event, is_call, comm, pid, tid } = self.profile.origins.values[origin as usize];
        let section = match is_call {
            _ if self.options.keys.contains(&Key::Event) => Section::All,
            true => Section::Calls,
            false => Section::Event(event),
        };
        let found = function.map(|function| &self.profile.functions.values[function as usize]);
        let cell = |key: &Key| match (key, found) {
            (Key::Comm, _) => escaped(comm.as_bytes()),
            (Key::Pid, _) => (pid.0 as i32).to_string(),
            (Key::Tid, _) => (tid.0 as i32).to_string(),
            (Key::Event, _) => self.profile.events[event as usize].clone(),
            (_, None) => UNKNOWN.into(),
            (Key::Module, Some(found)) => found.module.to_string(),
            (Key::Symbol, Some(found)) => marked(found, found.symbol.to_string()),
        };
        let cells = self.keys(section).iter().map(cell).collect();
        let row = self.names.number(&(section, cells));
        self.rows.resize_with(self.names.values.len(), Row::default);
        self.by_function.insert((origin, function), row);
        row as usize
    }

    /// `path` starts at the innermost frame.
    fn add(&mut self, serial: usize, origin: u32, path: &[u32], samples: u64, weight: u64) {
        // As in perf, inlined code belongs to the function that it is in.
        let own = path
            .iter()
            .position(|found| !self.profile.functions.values[*found as usize].inlined)
            .unwrap_or(0);
        let row = self.row(origin, path.get(own).copied());
        self.rows[row].samples += samples;
        self.rows[row].own = self.rows[row].own.saturating_add(weight);
        let callers_first = self.options.trees.is_some_and(|trees| trees.callers_first);
        let positions = if self.options.children { 0..path.len().max(1) } else { own..own + 1 };
        let mut positions: Vec<_> = positions.collect();
        // Of a function's several frames, the one with the largest tree stands for all.
        if callers_first {
            positions.reverse();
        }
        for position in positions {
            let index = self.row(origin, path.get(position).copied());
            let row = &mut self.rows[index];
            if std::mem::replace(&mut row.last_path, serial) == serial {
                continue;
            }
            row.inclusive = row.inclusive.saturating_add(weight);
            if self.options.trees.is_some() && !path.is_empty() {
                let root = *row.tree.insert(self.trees.root(index as u32));
                match (callers_first, self.options.children) {
                    (true, true) => self.trees.add(
                        root,
                        path[..=position].iter().rev().copied(),
                        samples,
                        weight,
                    ),
                    (true, false) => {
                        self.trees.add(root, path.iter().rev().copied(), samples, weight)
                    }
                    (false, true) => {
                        self.trees.add(root, path[position..].iter().copied(), samples, weight)
                    }
                    (false, false) => self.trees.add(root, path.iter().copied(), samples, weight),
                }
            }
        }
    }

    fn write_section(
        &self,
        out: &mut Output,
        section: Section,
        mut rows: Vec<usize>,
        branches: &Branches,
    ) -> io::Result<()> {
        let cells = |row: usize| &self.names.values[row].1;
        let samples: u64 = rows.iter().map(|&row| self.rows[row].samples).sum();
        let total = rows.iter().fold(0_u64, |sum, &row| sum.saturating_add(self.rows[row].own));
        let percent = |weight: u64| 100.0 * weight as f64 / total.max(1) as f64;
        rows.retain(|&row| percent(self.rows[row].inclusive) >= self.options.least_percent);
        rows.sort_by_key(|&row| {
            (std::cmp::Reverse((self.rows[row].inclusive, self.rows[row].own)), cells(row))
        });
        let rest = rows.split_off(out.options.top.map_or(rows.len(), |top| top.min(rows.len())));
        if self.options.format == Format::Json {
            rows.iter().for_each(|&row| self.write_json(out, section, row, total));
            if !rest.is_empty() {
                out.json_row(
                    &Cells::row("rest").with("of", "overhead").with("count", rest.len() as u64),
                );
            }
            return Ok(());
        }
        let what = match section {
            Section::Event(event) => format!("event '{}'", self.profile.events[event as usize]),
            Section::Calls => "system calls".into(),
            Section::All => "all events".into(),
        };
        writeln!(out, "\n# Samples: {samples} of {what}\n# Event count: {total}\n#")?;
        let titles: Vec<_> = self.keys(section).iter().map(|key| title(*key).to_owned()).collect();
        let width = |(column, title): (usize, &String)| {
            rows.iter()
                .map(|&row| cells(row)[column].width().min(WIDEST_COLUMN))
                .fold(title.len(), usize::max)
        };
        let widths: Vec<_> = titles.iter().enumerate().map(width).collect();
        let line = |cells: &[String]| {
            let pad = |(cell, width): (&String, &usize)| {
                format!("  {cell}{}", " ".repeat(width.saturating_sub(cell.width())))
            };
            cells.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned()
        };
        let shares = if self.options.children { "Children      Self" } else { "Overhead" };
        writeln!(out, "# {shares}       Samples{}", line(&titles))?;
        for index in rows.iter().copied() {
            let row = &self.rows[index];
            if self.options.children {
                write!(out, "{:9.2}%", percent(row.inclusive))?;
            }
            writeln!(out, "{:9.2}%  {:12}{}", percent(row.own), row.samples, line(cells(index)))?;
            if let Some((root, trees)) = row.tree.zip(self.options.trees) {
                self.write_tree(out, root, trees, branches, &percent)?;
            }
        }
        if !rest.is_empty() {
            let weight =
                rest.iter().fold(0_u64, |sum, &row| sum.saturating_add(self.rows[row].own));
            writeln!(out, "# {} more rows have {:.2}%", rest.len(), percent(weight))?;
        }
        Ok(())
    }

    fn write_json(&self, out: &mut Output, section: Section, index: usize, total: u64) {
        let event = match section {
            Section::Event(event) => Some(&*self.profile.events[event as usize]),
            Section::Calls | Section::All => None,
        };
        let mut cells = Cells::row("overhead").with_any("event", event);
        for (key, text) in self.keys(section).iter().zip(&self.names.values[index].1) {
            cells = match key {
                Key::Comm => cells.with("comm", &**text),
                Key::Pid => cells.with("pid", text.parse::<i32>().ok()),
                Key::Tid => cells.with("tid", text.parse::<i32>().ok()),
                Key::Module => cells.with("module", &**text),
                Key::Symbol => cells.with("symbol", &**text),
                Key::Event => cells.with("event", &**text),
            };
        }
        let row = &self.rows[index];
        let cells =
            cells.with("samples", row.samples).with("weight", row.own).with("total_weight", total);
        out.json_row(
            &cells.with_any("weight_with_children", self.options.children.then_some(row.inclusive)),
        );
    }

    /// Only a fork indents, so that a deep stack stays readable.
    fn write_tree(
        &self,
        out: &mut impl Write,
        root: u32,
        trees: Trees,
        branches: &Branches,
        percent: &dyn Fn(u64) -> f64,
    ) -> io::Result<()> {
        let total = |node: u32| branches.totals[node as usize];
        let (mut pending, mut is_empty) = (vec![(root, 0, false)], true);
        while let Some((node, level, is_fork)) = pending.pop() {
            if node != root {
                let function =
                    &self.profile.functions.values[self.trees.nodes[node as usize].label as usize];
                let share =
                    if is_fork { format!("{:.2}% ", percent(total(node))) } else { String::new() };
                let indent = TREE_INDENT + 3 * level.min(DEEPEST_INDENT) - 3;
                let mark = if is_fork { "-- " } else { "   " };
                writeln!(out, "{:indent$}{mark}{share}{}", "", marked(function, function.label()))?;
                is_empty = false;
            }
            let mut children = branches.children(node);
            children.retain(|&child| percent(total(child)) >= trees.least_percent);
            children.sort_by_key(|&child| (total(child), std::cmp::Reverse(child)));
            let is_fork = |child: u32| node == root || total(child) != total(node);
            pending.extend(
                children
                    .into_iter()
                    .map(|child| (child, level + usize::from(is_fork(child)), is_fork(child))),
            );
        }
        if is_empty { Ok(()) } else { writeln!(out) }
    }
}

fn marked(function: &Function, name: String) -> String {
    if function.inlined { name + " (inlined)" } else { name }
}

fn title(key: Key) -> &'static str {
    match key {
        Key::Comm => "Command",
        Key::Pid => "Pid",
        Key::Tid => "Tid",
        Key::Module => "Shared Object",
        Key::Symbol => "Symbol",
        Key::Event => "Event",
    }
}
