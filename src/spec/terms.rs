//! The terms between an event's slashes. The global options are terms too, for every event.

use anyhow::Result;

use super::Condition;
use super::cursor::Cursor;
use crate::error::suggestion;

/// A perf sample's size is 16 bits wide, and a multiple of eight.
const LARGEST_STACK_COPY: u64 = 65528;
pub const MOST_FRAMES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackMode {
    None,
    FramePointers,
    Dwarf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sampling {
    /// One in so many.
    Period(u64),
    /// About so many a second.
    Frequency(u64),
}

impl Sampling {
    pub fn count(self) -> u64 {
        let (Self::Period(count) | Self::Frequency(count)) = self;
        count
    }
}

/// Each is `None` where it was not given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub call_graph: Option<StackMode>,
    pub max_stack: Option<usize>,
    pub stack_size: Option<u32>,
    pub name: Option<String>,
    pub nr: Option<u64>,
    pub sampling: Option<Sampling>,
    pub returns: bool,
    pub args: Option<String>,
    pub after: Option<String>,
    pub deref: Option<u8>,
    pub filter: Option<Condition>,
    /// A glob for the files whose library calls are meant.
    pub from: Option<String>,
    /// The event that stands for this one's return.
    pub until: Option<String>,
}

impl Terms {
    /// These terms, and those of `weaker` that they leave open.
    pub fn over(&self, weaker: &Self) -> Self {
        Self {
            call_graph: self.call_graph.or(weaker.call_graph),
            max_stack: self.max_stack.or(weaker.max_stack),
            stack_size: self.stack_size.or(weaker.stack_size),
            name: self.name.clone().or_else(|| weaker.name.clone()),
            nr: self.nr.or(weaker.nr),
            sampling: self.sampling.or(weaker.sampling),
            returns: self.returns || weaker.returns,
            args: self.args.clone().or_else(|| weaker.args.clone()),
            after: self.after.clone().or_else(|| weaker.after.clone()),
            deref: self.deref.or(weaker.deref),
            filter: self.filter.clone().or_else(|| weaker.filter.clone()),
            from: self.from.clone().or_else(|| weaker.from.clone()),
            until: self.until.clone().or_else(|| weaker.until.clone()),
        }
    }
}

type Setter = fn(&mut Terms, &str) -> Result<(), String>;

/// Each term's name, a value to show as an example, and how its value is read.
const TERMS: &[(&str, &str, Setter)] = &[
    ("call-graph", "dwarf", |terms, text| {
        parse_mode(text).map(|mode| terms.call_graph = Some(mode))
    }),
    ("max-stack", "8", |terms, text| parse_max_stack(text).map(|n| terms.max_stack = Some(n))),
    ("stack-size", "16384", |terms, text| {
        parse_stack_size(text).map(|n| terms.stack_size = Some(n))
    }),
    ("name", "lookup", |terms, text| parse_name(text).map(|name| terms.name = Some(name))),
    ("nr", "10", |terms, text| parse_count(text, u64::MAX).map(|n| terms.nr = Some(n))),
    ("period", "100", |terms, text| {
        parse_count(text, u64::MAX >> 1).map(|n| terms.sampling = Some(Sampling::Period(n)))
    }),
    ("freq", "99", |terms, text| {
        parse_count(text, 100_000).map(|n| terms.sampling = Some(Sampling::Frequency(n)))
    }),
    ("return", "", |terms, text| {
        text.is_empty().then(|| terms.returns = true).ok_or_else(|| "it takes none".into())
    }),
    ("args", "\"n=%di:u64\"", |terms, text| {
        terms.args = Some(text.into());
        Ok(())
    }),
    ("after", "\"buf:bytes[$retval]\"", |terms, text| {
        (terms.after, terms.returns) = (Some(text.into()), true);
        Ok(())
    }),
    ("from", "libssl*", |terms, text| parse_name(text).map(|glob| terms.from = Some(glob))),
    ("until", "sdt_python:gc__done", |terms, text| {
        parse_name(text).map(|event| (terms.until, terms.returns) = (Some(event), true))
    }),
    ("deref", "2", |terms, text| parse_deref(text).map(|depth| terms.deref = Some(depth))),
    ("filter", "\"n > 10\"", |terms, text| {
        Condition::parse(text).map(|filter| terms.filter = Some(filter))
    }),
];

/// Each term's name, and whether it takes a value.
pub fn term_names() -> impl Iterator<Item = (&'static str, bool)> {
    TERMS.iter().map(|(name, example, _)| (*name, !example.is_empty()))
}

/// Reads from just past the opening slash to just past the closing one.
pub fn parse(cursor: &mut Cursor) -> Result<Terms> {
    let mut terms = Terms::default();
    while !cursor.accept("/") {
        if cursor.is_done() {
            return Err(cursor.here().error("the terms must end with a /"));
        }
        let key = cursor.word(&['=', ',', '/']);
        let spelled = key.as_str().to_ascii_lowercase().replace('_', "-");
        let Some((name, example, set)) = TERMS.iter().find(|(name, ..)| *name == spelled) else {
            let names = || TERMS.iter().map(|(name, ..)| *name);
            let help = match suggestion(&spelled, names()) {
                _ if spelled.contains(':') => "; a function of a file is uprobe:PATH:NAME".into(),
                near if near.is_empty() => {
                    let all = names().collect::<Vec<_>>().join(", ");
                    format!("; the terms are {all}. A function's name with a / needs double quotes")
                }
                near => near,
            };
            return Err(key.error(format!("no term is called \"{}\"{help}", key.as_str())));
        };
        let (value, span) = match cursor.accept("=") {
            true if matches!(*name, "from" | "until") => cursor.value_with_slashes()?,
            true => cursor.value(&[',', '/'])?,
            false if example.is_empty() => (String::new(), key),
            false => return Err(key.error(format!("{name} needs a value, as in {name}={example}"))),
        };
        set(&mut terms, &value)
            .map_err(|reason| span.error(format!("bad value for {name}: {reason}")))?;
        if !cursor.accept(",") && !cursor.is_done() && !cursor.rest().starts_with('/') {
            return Err(cursor.here().error("expected a , or the closing / here"));
        }
    }
    Ok(terms)
}

/// `MODE[,BYTES]`, as `--call-graph` takes it.
pub fn parse_call_graph(text: &str) -> Result<Terms, String> {
    let (mode, size) = text.split_once(',').map_or((text, None), |(mode, size)| (mode, Some(size)));
    let stack_size = size.map(parse_stack_size).transpose()?;
    Ok(Terms { call_graph: Some(parse_mode(mode)?), stack_size, ..Terms::default() })
}

fn parse_mode(text: &str) -> Result<StackMode, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "dwarf" => Ok(StackMode::Dwarf),
        "fp" => Ok(StackMode::FramePointers),
        "no" | "none" => Ok(StackMode::None),
        other => Err(format!("it must be dwarf, fp or no{}", suggestion(other, ["dwarf"]))),
    }
}

pub fn parse_max_stack(text: &str) -> Result<usize, String> {
    parse_count(text, MOST_FRAMES as u64).map(|frames| frames as usize)
}

pub fn parse_deref(text: &str) -> Result<u8, String> {
    const DEEPEST: u8 = 8;
    let depth = text.trim().parse().ok().filter(|depth| *depth <= DEEPEST);
    depth.ok_or_else(|| format!("it must be a whole number from 0 to {DEEPEST}"))
}

fn parse_stack_size(text: &str) -> Result<u32, String> {
    match parse_size(text)? {
        size @ 1..=LARGEST_STACK_COPY => Ok(size.next_multiple_of(8) as u32),
        _ => Err(format!(
            "it must be from 1 to {LARGEST_STACK_COPY} bytes, the most that a sample holds"
        )),
    }
}

fn parse_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err("it must be printable text".into());
    }
    Ok(text.to_owned())
}

fn parse_count(text: &str, most: u64) -> Result<u64, String> {
    match text.trim().parse() {
        Ok(count) if (1..=most).contains(&count) => Ok(count),
        _ if most == u64::MAX => Err("it must be a whole number above 0".into()),
        _ => Err(format!("it must be a whole number from 1 to {most}")),
    }
}

/// Bytes, or with K, M or G those times a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().trim_end_matches('b').trim_end_matches('i') {
        "" => Some(0),
        "k" => Some(10),
        "m" => Some(20),
        "g" => Some(30),
        _ => None,
    };
    let size = digits
        .parse::<u64>()
        .ok()
        .zip(shift)
        .and_then(|(count, shift)| count.checked_mul(1 << shift));
    size.ok_or_else(|| "it must be a size such as 16384 or 16K".into())
}
