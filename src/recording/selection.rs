//! Which system calls and signals a recording shows, and how, as protocol buffers.

use anyhow::{Context, Result, ensure};
use prost::{Enumeration, Message};

use crate::model::Abi;
use crate::spec::{
    CallGraph, CallSelection, CallStyle, Comparison, Condition, EventConfig, Literal, MOST_FRAMES,
    OPERATORS, Sampling, SignalSelection, Traffic,
};

/// More than the parser of filters lets any have.
const DEEPEST: usize = 256;
/// An operation of io_uring is stored among the native calls, as its code added to this.
const FIRST_OPERATION: u32 = 0x3fff_ff00;

#[derive(Message)]
pub struct StoredSelection {
    #[prost(message, repeated, tag = "1")]
    groups: Vec<Group>,
    /// A bit for each signal that is not shown, from the lowest byte on.
    #[prost(bytes = "vec", tag = "2")]
    hidden_signals: Vec<u8>,
    /// The terms of the signals.
    #[prost(message, optional, tag = "3")]
    signals: Option<Group>,
    #[prost(message, optional, tag = "4")]
    switches: Option<Group>,
    #[prost(message, optional, tag = "5")]
    requests: Option<Group>,
}

/// Calls that have the same terms.
#[derive(Message)]
struct Group {
    #[prost(uint32, repeated, tag = "1")]
    native: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    compat: Vec<u32>,
    #[prost(string, optional, tag = "3")]
    name: Option<String>,
    #[prost(uint64, optional, tag = "4")]
    limit: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    period: Option<u64>,
    /// None where there is no stack.
    #[prost(uint32, optional, tag = "6")]
    max_frames: Option<u32>,
    #[prost(uint32, tag = "7")]
    stack_size: u32,
    #[prost(bool, tag = "8")]
    frame_pointers: bool,
    /// Each part comes after those that it joins.
    #[prost(message, repeated, tag = "9")]
    filter: Vec<Part>,
    /// So much of a string or a list was copied even where less is shown.
    #[prost(uint32, tag = "10")]
    least_copied: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
enum Form {
    WithText = 0,
    WithNumber = 1,
    Not = 2,
    All = 3,
    Any = 4,
}

#[derive(Message)]
struct Part {
    #[prost(enumeration = "Form", tag = "1")]
    form: i32,
    /// How many parts it joins.
    #[prost(uint32, tag = "2")]
    count: u32,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    operator: String,
    /// A number is in decimal.
    #[prost(string, tag = "5")]
    literal: String,
}

impl StoredSelection {
    pub fn new(calls: &CallSelection, signals: SignalSelection) -> Self {
        let (mut configs, mut groups) = (Vec::new(), Vec::new());
        let operations =
            calls.operations.iter().map(|(code, it)| (Abi::Native, FIRST_OPERATION + code, it));
        let stored = calls.iter().filter(|(.., config)| config.style.traffic != Traffic::Only);
        for (abi, number, config) in stored.chain(operations) {
            let index = configs.iter().position(|known| *known == config).unwrap_or_else(|| {
                configs.push(config);
                groups.push(Group::new(config));
                groups.len() - 1
            });
            let group = &mut groups[index];
            if abi == Abi::Native { &mut group.native } else { &mut group.compat }.push(number);
        }
        Self {
            groups,
            hidden_signals: (!signals.0).to_le_bytes().into(),
            signals: calls.signals.as_ref().map(Group::new),
            switches: calls.switches.as_ref().map(Group::new),
            requests: calls.requests.as_ref().map(Group::new),
        }
    }

    pub fn read(&self) -> Result<(CallSelection, SignalSelection)> {
        let most = (2 * crate::abi::NUMBERS + crate::abi::uring::CODES) as usize;
        let count: usize =
            self.groups.iter().map(|group| group.native.len() + group.compat.len()).sum();
        ensure!(count <= most, "it selects more calls than there are");
        let mut calls = CallSelection::empty();
        for group in &self.groups {
            let config = group.config()?;
            for (abi, numbers) in [(Abi::Native, &group.native), (Abi::Compat, &group.compat)] {
                for &number in numbers {
                    match number.checked_sub(FIRST_OPERATION) {
                        Some(code) => _ = calls.operations.insert(code, config.clone()),
                        None => calls.insert(abi, number, config.clone()),
                    }
                }
            }
        }
        calls.signals = self.signals.as_ref().map(Group::config).transpose()?;
        calls.switches = self.switches.as_ref().map(Group::config).transpose()?;
        calls.requests = self.requests.as_ref().map(Group::config).transpose()?;
        let hidden = self.hidden_signals.first_chunk().map_or(0, |bits| u128::from_le_bytes(*bits));
        Ok((calls, SignalSelection(!hidden)))
    }
}

impl Group {
    fn new(config: &EventConfig) -> Self {
        let mut group = Self {
            name: config.name.clone(),
            limit: config.limit,
            period: config.sampling.map(Sampling::count),
            max_frames: config.call_graph.map(|graph| graph.max_frames as u32),
            stack_size: config.call_graph.map_or(0, |graph| graph.stack_size),
            frame_pointers: config.call_graph.is_some_and(|graph| graph.frame_pointers),
            least_copied: config.style.least_copied as u32,
            ..Self::default()
        };
        if let Some(filter) = &config.filter {
            flatten(filter, &mut group.filter);
        }
        group
    }

    fn config(&self) -> Result<EventConfig> {
        // Each call gets a copy of it.
        ensure!(self.encoded_len() <= 256 << 10, "a call's terms are longer than 256 KiB");
        Ok(EventConfig {
            call_graph: self.max_frames.map(|most| CallGraph {
                frame_pointers: self.frame_pointers,
                stack_size: self.stack_size,
                max_frames: MOST_FRAMES.min(most as usize),
            }),
            name: self.name.clone(),
            limit: self.limit,
            sampling: self.period.map(Sampling::Period),
            filter: match &self.filter[..] {
                [] => None,
                parts => Some(assemble(parts).context("a filter makes no sense")?),
            },
            style: CallStyle { least_copied: self.least_copied as usize, ..CallStyle::default() },
            ..EventConfig::default()
        })
    }
}

fn flatten(condition: &Condition, out: &mut Vec<Part>) {
    let (form, joined) = match condition {
        Condition::Not(inner) => (Form::Not, std::slice::from_ref(&**inner)),
        Condition::All(parts) => (Form::All, &parts[..]),
        Condition::Any(parts) => (Form::Any, &parts[..]),
        Condition::Compare(Comparison { name, operator, literal }) => {
            let (form, literal) = match literal {
                Literal::Text(text) => (Form::WithText, text.clone()),
                Literal::Number(number) => (Form::WithNumber, number.to_string()),
            };
            let (name, operator) = (name.clone(), operator.to_string());
            return out.push(Part { form: form.into(), count: 0, name, operator, literal });
        }
    };
    for part in joined {
        flatten(part, out);
    }
    out.push(Part { form: form.into(), count: joined.len() as u32, ..Part::default() });
}

fn assemble(parts: &[Part]) -> Option<Condition> {
    // Each with its depth.
    let mut stack = Vec::<(Condition, usize)>::new();
    for part in parts {
        let first = stack.len().checked_sub(part.count as usize)?;
        let (mut joined, depths): (Vec<_>, Vec<_>) = stack.drain(first..).unzip();
        let compare = |literal| {
            let operator = OPERATORS.into_iter().find(|known| *known == part.operator)?;
            Some(Condition::Compare(Comparison { name: part.name.clone(), operator, literal }))
        };
        let condition = match Form::try_from(part.form).ok()? {
            Form::WithText => compare(Literal::Text(part.literal.clone()))?,
            Form::WithNumber => compare(Literal::Number(part.literal.parse().ok()?))?,
            Form::Not => Condition::Not(Box::new(joined.pop()?)),
            Form::All => Condition::All(joined),
            Form::Any => Condition::Any(joined),
        };
        let depth = depths.into_iter().max().unwrap_or(0) + 1;
        stack.push((condition, (depth <= DEEPEST).then_some(depth)?));
    }
    stack.pop().map(|(condition, _)| condition)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Terms, parse};

    #[test]
    fn a_selection_is_read_as_it_was_stored() {
        let text = r#"read/nr=3,name=r,max-stack=5,filter="!(fd == -1 || buf ~ 'a*') && ret > 0"/,close/period=7,call-graph=fp/,%net"#;
        let specs = [parse(text).unwrap(), parse("signal=!chld").unwrap()].concat();
        let calls = CallSelection::new(&specs, &Terms::default(), true).unwrap();
        let signals = SignalSelection::new(&specs).unwrap();
        let bytes = StoredSelection::new(&calls, signals).encode_to_vec();

        let (found, shown) = StoredSelection::decode(&bytes[..]).unwrap().read().unwrap();
        assert!(found.iter().eq(calls.iter()));
        assert_eq!(
            [libc::SIGCHLD, libc::SIGINT].map(|signal| shown.contains(signal as u32)),
            [false, true]
        );
    }

    #[test]
    fn a_filter_that_is_too_deep_or_lacks_a_part_is_refused() {
        let not = || Part { form: Form::Not.into(), count: 1, ..Part::default() };
        let leaf = || Part { operator: "==".into(), ..Part::default() };
        let nested =
            |depth| [leaf()].into_iter().chain((0..depth).map(|_| not())).collect::<Vec<_>>();
        assert!(assemble(&nested(64)).is_some());
        assert!(assemble(&nested(100_000)).is_none());
        assert!(assemble(&[not()]).is_none());
    }
}
