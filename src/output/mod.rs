//! Writing events and rows out, one file for each format.
//!
//! Depends on `error`, `model` and `os`.

mod append;
mod constants;
mod csv;
mod dump;
pub mod escape;
mod extras;
mod files;
mod folds;
mod json;
mod notation;
mod page;
mod palette;
mod perf;
mod row;
mod strace;
mod text;
mod time;
mod top;
mod tree;
mod writer;
mod written_places;

pub use append::Append;
pub use constants::ConstantStyle;
pub use csv::Column;
pub use escape::HexMode;
pub use extras::Extras;
pub use files::ThreadFiles;
pub use notation::Notation;
pub use page::Page;
pub use palette::Role;
pub use perf::{Part, PerfLayout};
pub use row::{Answer, Cell, Cells, Table};
pub use strace::ExactLayout;
pub use time::TimeStyle;
pub use writer::{Files, Output, Totals};

use crate::model::{Clock, Event, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One line per event, with its time, duration and thread
    #[default]
    Text,
    /// What `strace -f -o FILE` writes
    Strace,
    /// One JSON object per line
    Json,
    /// A header, then one row per event
    Csv,
    /// Each thread's calls, nested in braces, with their durations
    Tree,
}

#[derive(Clone, Copy, Debug)]
pub struct Screen {
    pub columns: usize,
    pub lines: usize,
}

#[derive(Clone, Default)]
pub struct Options {
    pub format: Format,
    /// Takes the place of the format.
    pub perf: Option<PerfLayout>,
    pub colour: bool,
    pub hex: HexMode,
    pub time: Option<TimeStyle>,
    /// Of each call's duration in strace's lines, where that is shown.
    pub duration_decimals: Option<u32>,
    pub result_column: usize,
    pub constants: ConstantStyle,
    pub extras: Extras,
    /// Takes the place of the format too.
    pub exact: Option<ExactLayout>,
    pub columns: Vec<Column>,
    pub show_events: bool,
    pub clock: Clock,
    /// How many rows of a summary or an answer are shown.
    pub top: Option<usize>,
    /// Of the terminal that is written to.
    pub screen: Option<Screen>,
}

/// Appends to a buffer, which cannot fail.
pub trait Formatter {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event);

    /// No event starts earlier than this.
    fn begin(&mut self, _origin: Timestamp) {}

    /// Takes the events that are notices, which most formats have no use for.
    fn notice(&mut self, _out: &mut Vec<u8>, _event: &Event) {}

    /// Every event before `now` has been given.
    fn advance(&mut self, _out: &mut Vec<u8>, _now: Timestamp) {}

    fn finish(&mut self, _out: &mut Vec<u8>) {}
}

pub fn formatter(options: &Options) -> Box<dyn Formatter> {
    match (&options.exact, &options.perf, options.format) {
        (Some(layout), ..) => Box::new(strace::Exact::new(options, layout.clone())),
        (_, Some(layout), _) => Box::new(perf::Perf::new(options, layout.clone())),
        (.., Format::Text) => Box::new(text::Text::new(options)),
        (.., Format::Tree) => Box::new(tree::Tree::new(options)),
        (.., Format::Strace) => Box::new(strace::Strace::new(options)),
        (.., Format::Json) => Box::new(json::Json(options.clock)),
        (.., Format::Csv) => Box::new(csv::Csv::new(options)),
    }
}
