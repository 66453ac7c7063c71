//! The values of strace's options, in either mode.

use crate::answers::summary::TableColumn;
use crate::output::{HexMode, TimeStyle};
use crate::target::{Daemon, Interruption};

fn one_of<T: Copy>(text: &str, known: &[(&str, T)]) -> Result<T, String> {
    let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        format!("it must be one of {}", names.join(", "))
    })
}

/// How many decimals of a second.
pub fn precision(text: &str) -> Result<u32, String> {
    one_of(text, &[("s", 0), ("ms", 3), ("us", 6), ("ns", 9)])
}

pub fn hex_mode(text: &str) -> Result<HexMode, String> {
    let modes = [
        ("none", HexMode::None),
        ("non-ascii-chars", HexMode::Escapes),
        ("non-ascii", HexMode::Binary),
        ("all", HexMode::All),
    ];
    one_of(text, &modes)
}

pub fn daemon(text: &str) -> Result<Daemon, String> {
    use Daemon::{Grandchild, OwnGroup, OwnSession};
    let ways = [
        ("grandchild", Grandchild),
        ("pgroup", OwnGroup),
        ("pgrp", OwnGroup),
        ("session", OwnSession),
    ];
    one_of(text, &ways)
}

pub fn interruption(text: &str) -> Result<Interruption, String> {
    use Interruption::{Detach, Ignore, IgnoreStopsToo};
    #[rustfmt::skip]
    let ways = [
        ("1", Detach), ("anywhere", Detach), ("always", Detach), ("2", Detach), ("waiting", Detach),
        ("3", Ignore), ("never", Ignore), ("4", IgnoreStopsToo), ("never_tstp", IgnoreStopsToo),
    ];
    one_of(text, &ways)
}

/// Gives the style for so many decimals. None shows no time.
type TimeFormat = Option<fn(u32) -> TimeStyle>;

/// What one or more `--timestamps` have said.
#[derive(Clone, Copy, Default)]
pub struct Timestamps {
    style: Option<TimeFormat>,
    decimals: Option<u32>,
}

impl Timestamps {
    pub fn parse(text: &str) -> Result<Self, String> {
        let styles: [(_, TimeFormat); 3] = [
            ("none", None),
            ("time", Some(TimeStyle::TimeOfDay)),
            ("unix", Some(TimeStyle::SinceEpoch)),
        ];
        let mut found = Self::default();
        for part in text.to_ascii_lowercase().split(',').filter(|part| !part.is_empty()) {
            match (part.strip_prefix("format:"), part.strip_prefix("precision:")) {
                (Some(style), _) => found.style = Some(one_of(style, &styles)?),
                (_, Some(unit)) => found.decimals = Some(precision(unit)?),
                _ => match precision(part) {
                    Ok(decimals) => found.decimals = Some(decimals),
                    Err(_) => found.style = Some(one_of(part, &styles)?),
                },
            }
        }
        Ok(found)
    }

    /// The later ones win.
    pub fn style(all: &[Self]) -> Option<TimeStyle> {
        all.first()?;
        let style =
            all.iter().rev().find_map(|one| one.style).unwrap_or(Some(TimeStyle::TimeOfDay));
        Some(style?(all.iter().rev().find_map(|one| one.decimals).unwrap_or(0)))
    }
}

/// Under names, since clap gives a nested option and a list meanings of their own.
pub type SortKey = Option<TableColumn>;
pub type Columns = Vec<TableColumn>;

pub fn sort_key(text: &str) -> Result<SortKey, String> {
    if ["none", "nothing"].iter().any(|word| word.eq_ignore_ascii_case(text.trim())) {
        return Ok(None);
    }
    TableColumn::named(text).map(Some).ok_or_else(|| format!("invalid sortby: '{text}'"))
}

pub fn columns(text: &str) -> Result<Columns, String> {
    let (mut columns, mut rest) = (Vec::new(), text);
    for name in text.split(',') {
        let column = TableColumn::named(name).ok_or(format!("unknown column name: '{name}'"))?;
        if columns.contains(&column) {
            return Err(format!(
                "call summary column has been provided more than once: '{name}' (-U option residual: '{rest}')"
            ));
        }
        columns.push(column);
        rest = rest.get(name.len() + 1..).unwrap_or_default();
    }
    if !columns.contains(&TableColumn::Name) {
        columns.push(TableColumn::Name);
    }
    Ok(columns)
}

pub fn time(text: &str) -> Result<std::time::Duration, String> {
    crate::spec::parse_time(text)
        .ok_or_else(|| "it must be microseconds, or a time such as 2ms".into())
}
