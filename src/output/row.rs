//! What an answer hands to the formats: rows of named values, and its own text.

use super::Page;
use crate::model::{Clock, Comm, Event, Field, NO_CPU, Pid, Stack, Tid, Value, Why};

pub trait Answer {
    /// For JSON, and for CSV unless it has a table.
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>));

    fn write_text(&self, page: &mut Page<'_>);

    /// For an answer whose columns in CSV are not the keys of its rows.
    fn table(&self) -> Option<Table<'_>> {
        None
    }
}

pub struct Table<'a> {
    pub titles: Vec<&'a str>,
    pub rows: Vec<Vec<Cell<'a>>>,
}

/// A row, or an object within one.
#[derive(Default)]
pub struct Cells<'a>(pub Vec<(&'a str, Cell<'a>)>);

pub enum Cell<'a> {
    Null,
    Flag(bool),
    Number(i128),
    /// In nanoseconds. CSV has it in seconds.
    Time(u64),
    /// Any bytes.
    Text(&'a [u8]),
    Value(&'a Value),
    Fields(&'a [Field]),
    /// In JSON, `stack_end` follows it.
    Stack(&'a Stack),
    List(Vec<Cell<'a>>),
    Object(Cells<'a>),
}

impl<'a> Cells<'a> {
    /// Its type, which `row` has put first.
    pub(super) fn kind(&self) -> &[u8] {
        if let Some((_, Cell::Text(kind))) = self.0.first() { kind } else { b"" }
    }

    pub fn row(kind: &'a str) -> Self {
        Self::default().with("type", kind)
    }

    pub fn with(mut self, key: &'a str, cell: impl Into<Cell<'a>>) -> Self {
        self.0.push((key, cell.into()));
        self
    }

    /// Leaves the key out where there is no value, which `with` makes null.
    pub fn with_any(self, key: &'a str, cell: Option<impl Into<Cell<'a>>>) -> Self {
        match cell {
            Some(cell) => self.with(key, cell),
            None => self,
        }
    }

    pub fn with_thread(self, pid: Pid, tid: Option<Tid>, comm: &'a Comm) -> Self {
        self.with("pid", pid).with("tid", tid).with("comm", comm)
    }

    /// A row with the keys of a system call.
    pub fn of_call(kind: &'a str, event: &'a Event, clock: &Clock) -> Self {
        let (number, errno) = event.call().map(|call| call.outcome.result()).unwrap_or_default();
        Self::row(kind)
            .with("time_ns", Cell::Time(clock.shown(event.time)))
            .with_thread(event.pid, Some(event.tid), &event.comm)
            .with("cpu", (event.cpu != NO_CPU).then_some(u64::from(event.cpu)))
            .with("name", event.name())
            .with("args", event.args())
            .with("ret", number.map(|number| Cell::Number(number.into())))
            .with("errno", errno)
            .with("duration_ns", event.duration().map(Cell::Time))
            .with("why", event.call().and_then(|call| call.notes.why()))
            .with_any("stack", event.stack.as_ref())
    }
}

macro_rules! cells_from {
    ($($kind:ty: $value:ident => $cell:expr;)*) => {$(
        impl<'a> From<$kind> for Cell<'a> {
            fn from($value: $kind) -> Self {
                $cell
            }
        }
    )*};
}

cells_from! {
    bool: flag => Self::Flag(flag);
    u8: number => Self::Number(number.into());
    i32: number => Self::Number(number.into());
    u64: number => Self::Number(number.into());
    Pid: pid => Self::Number(pid.0.into());
    Tid: tid => Self::Number(tid.0.into());
    &'a str: text => Self::Text(text.as_bytes());
    &'a [u8]: bytes => Self::Text(bytes);
    &'a Comm: comm => Self::Text(comm.as_bytes());
    &'a Value: value => Self::Value(value);
    &'a [Field]: fields => Self::Fields(fields);
    &'a Stack: stack => Self::Stack(stack);
    &'a Why: why => Self::Object(
        Cells::default()
            .with("cause", why.cause().label())
            .with("subject", &why.subject[..])
            .with("text", why.text.as_str())
            .with("basis", if why.is_from_kernel { "kernel" } else { "inspection" })
            .with_any("pid", why.pid.map(Pid))
    );
    Cells<'a>: cells => Self::Object(cells);
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<'a, T: Into<Cell<'a>>> FromIterator<T> for Cell<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
