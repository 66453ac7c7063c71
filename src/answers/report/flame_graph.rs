//! A flame graph as one SVG file, with the script that zooms and searches it.

use std::hash::{BuildHasher, BuildHasherDefault};
use std::io::{self, Write};

use super::profile::{Profile, escaped};
use super::{Options, Weight};
use crate::output::Totals;

/// `flame_graph.js` has the same four.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const LETTER_WIDTH: f64 = 7.3;
const TEXT_INDENT: f64 = 3.0;

const ROW_HEIGHT: usize = 17;
const ABOVE: usize = 56;
const BELOW: usize = 30;
/// A taller graph hangs from the top, or its widest frames would be screens away.
const MOST_RISING_ROWS: usize = 48;
/// A browser is slow with more. The narrowest are left out.
const MOST_BOXES: usize = 50_000;

struct Placed {
    node: u32,
    depth: usize,
    /// The weight of all that lies to its left.
    start: u64,
}

/// Returns whether every stack is whole.
pub fn write(
    out: &mut impl Write,
    profile: &Profile,
    totals: Totals,
    options: &Options,
) -> io::Result<bool> {
    let (trie, labels) = profile.outermost_first();
    let branches = trie.branches();
    let label = |node: u32| &labels[trie.nodes[node as usize].label as usize];
    let mut weights = branches.totals.clone();
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let too_narrow = weights.get(MOST_BOXES).copied().unwrap_or(0);

    let (mut boxes, mut pending) = (Vec::new(), vec![Placed { node: 0, depth: 0, start: 0 }]);
    while let Some(placed) = pending.pop() {
        let (mut children, mut start) = (branches.children(placed.node), placed.start);
        children.sort_by_key(|&child| label(child));
        for node in children {
            let weight = branches.totals[node as usize];
            pending.extend((weight > too_narrow).then_some(Placed {
                node,
                depth: placed.depth + 1,
                start,
            }));
            start = start.saturating_add(weight);
        }
        boxes.push(placed);
    }

    let rows = boxes.iter().map(|placed| placed.depth + 1).max().unwrap_or(1);
    let (height, total) = (ABOVE + rows * ROW_HEIGHT + BELOW, branches.totals[0].max(1) as f64);
    let unit = match options.weight {
        Weight::Samples => "samples",
        Weight::Period => "events",
        Weight::Duration | Weight::WallTime => "ns",
        Weight::Heap => "bytes",
    };
    let amount = match options.weight {
        Weight::WallTime => format!("{:.1} ms of all threads' wall time", total / 1e6),
        Weight::Heap => format!("{} bytes not freed", branches.totals[0]),
        _ => format!("{} samples", totals.events),
    };
    let (title, lost, right) =
        (xml(&escaped(options.title.as_bytes())), totals.lost, WIDTH - MARGIN);
    let hidden = if too_narrow > 0 {
        format!("; frames of up to {too_narrow} {unit} are not drawn")
    } else {
        String::new()
    };
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="100%" height="{height}" font-family="monospace" font-size="12" style="background:#fbfaf7">"#
    )?;
    writeln!(
        out,
        "<style>.frame, .button {{ cursor: pointer }} .frame:hover rect {{ stroke: #222 }} .match rect {{ fill: #d58cf0 }} .outer {{ opacity: 0.55 }} .hidden {{ display: none }} .button {{ fill: #1450a0 }}</style>"
    )?;
    writeln!(out, r#"<text x="{MARGIN}" y="22" font-size="16">{title}</text>"#)?;
    writeln!(
        out,
        r#"<text x="{MARGIN}" y="42">{amount}, {lost} lost{hidden}. Click a frame to zoom.</text>"#
    )?;
    writeln!(
        out,
        r#"<text id="search" class="button" x="{right}" y="22" text-anchor="end">Search (/)</text>"#
    )?;
    writeln!(
        out,
        r#"<text id="reset" class="button hidden" x="{right}" y="42" text-anchor="end">Reset (Esc)</text>"#
    )?;
    writeln!(
        out,
        r#"<text id="details" x="{MARGIN}" y="{0}"/><text id="matched" x="{right}" y="{0}" text-anchor="end"/>"#,
        height - 10
    )?;
    for Placed { node, depth, start } in boxes {
        let (name, weight) = (label(node), branches.totals[node as usize]);
        let (left, share) = (start as f64 / total, weight as f64 / total);
        let (x, width) = (MARGIN + left * (right - MARGIN), share * (right - MARGIN));
        let y = ABOVE + ROW_HEIGHT * if rows > MOST_RISING_ROWS { depth } else { rows - 1 - depth };
        let hash = BuildHasherDefault::<rustc_hash::FxHasher>::default().hash_one(name);
        let colour =
            format!("hsl({},{}%,{}%)", hash % 48, 75 + hash / 48 % 20, 60 + hash / 960 % 12);
        let (text, name) = (xml(&fitted(name, width)), xml(name));
        write!(
            out,
            r#"<g class="frame" data-name="{name}" data-left="{left}" data-share="{share}" data-depth="{depth}">"#
        )?;
        write!(out, "<title>{name} ({weight} {unit}, {:.2}%)</title>", 100.0 * share)?;
        write!(
            out,
            r#"<rect x="{x:.2}" y="{y}" width="{width:.2}" height="{}" rx="2" fill="{colour}"/>"#,
            ROW_HEIGHT - 1
        )?;
        writeln!(out, r#"<text x="{:.2}" y="{}">{text}</text></g>"#, x + TEXT_INDENT, y + 12)?;
    }
    writeln!(out, "<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flame_graph.js"))?;
    Ok(!trie.is_full)
}

fn fitted(name: &str, width: f64) -> String {
    match ((width - TEXT_INDENT) / LETTER_WIDTH) as usize {
        room if name.chars().count() <= room => name.into(),
        0..3 => String::new(),
        room => name.chars().take(room - 1).chain(['…']).collect(),
    }
}

/// `text` holds no control characters.
fn xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
