//! What a call returned, and how a thread ended.

use super::{Decoder, Invocation, Options, file};
use crate::abi::{self, Content, Direction, Returns, Style, Type, errno, layouts};
use crate::model::{CallExit, Ending, Field, Outcome, Value};

/// The result of a call that has opened one, with what it refers to.
pub fn new_descriptor(done: &Invocation<'_>, options: Options) -> Option<Value> {
    let decoder = Decoder::new(done, None, options);
    Some(decoder.number(decoder.success()?, decoder.word(), Style::Fd, decoder.after))
}

impl Decoder<'_> {
    pub(super) fn outcome(&self, exit: &CallExit<'_>) -> Outcome {
        let number = exit.result;
        match errno::of_result(number) {
            _ if exit.killed => Outcome::NeverReturned,
            Some(error) if errno::is_restart(error) => Outcome::Interrupted(errno::describe(error)),
            Some(error) => Outcome::Failed(errno::describe(error)),
            None => {
                let (value, details) = self.returned(
                    number,
                    self.signature.map_or(Returns::As(Style::Hex), |signature| signature.result),
                );
                let number = if let Value::Hex(bits) = value { bits as i64 } else { number };
                Outcome::Returned { number, value, details }
            }
        }
    }

    fn returned(&self, number: i64, form: Returns) -> (Value, Vec<Field>) {
        let styled = |style| self.number(number as u64, self.word(), style, self.after);
        match form {
            Returns::IfBelow(position, limit, form) if self.registers[position] < limit => {
                self.returned(number, *form)
            }
            Returns::Number | Returns::BareFd | Returns::IfBelow(..) => {
                (styled(Style::Unsigned), Vec::new())
            }
            Returns::As(style) => (styled(style), Vec::new()),
            Returns::Explained(label, style) => {
                let is_flags = matches!(style, Style::Flags(_));
                let detail = match styled(style) {
                    Value::Flags(0, names) if names.find(0).is_none() => None,
                    Value::Int(_) | Value::Unnamed(..) => None,
                    meaning if label.is_empty() => Some(Field::positional("meaning", meaning)),
                    meaning => Some(Field::new(label, meaning)),
                };
                (
                    styled(if is_flags { Style::Hex } else { Style::Unsigned }),
                    detail.into_iter().collect(),
                )
            }
            Returns::Hexadecimal(label, style) => {
                self.hexadecimal_result(number as u64, label, style)
            }
            Returns::Filled(kind) => {
                let left = self.follow(&Type::Pointer(Direction::Out, kind), self.registers[2]);
                let left = matches!(left, Value::Struct(..)).then_some(left);
                let filled = left.map(|left| Field::positional("filled", left));
                (Value::Int(number), filled.into_iter().collect())
            }
            Returns::NarrowError => {
                let value = styled(Style::Unsigned);
                match errno::of_result((number as i32).into()).map(errno::describe) {
                    Some(error) => {
                        let text = format!("{number} {} ({})", error.name, error.meaning);
                        (value.written(text), Vec::new())
                    }
                    None => (value, Vec::new()),
                }
            }
            Returns::ThreadArea => (Value::Int(number), self.thread_area_entry()),
            Returns::Time => {
                let date = file::date(number, 0, 0)
                    .map(|date| Field::positional("meaning", Value::Name(date.into())));
                (Value::Int(number), date.into_iter().collect())
            }
            Returns::Readiness if number == 0 => {
                (Value::Uint(0), vec![Field::positional("meaning", Value::name("Timeout"))])
            }
            Returns::Readiness => {
                let mut ready = self.readiness();
                let mut arguments = self.signature.iter().flat_map(|it| it.args(self.abi));
                let has_sets =
                    arguments.any(|(_, it)| matches!(it.kind, Type::Buffer(.., Content::FdSet)));
                if ready.is_empty() && has_sets {
                    ready.push(Field::positional("ready", Value::list([]).written(String::new())));
                }
                (Value::Int(number), ready)
            }
        }
    }

    /// What `poll` and `select` leave in their arguments.
    fn readiness(&self) -> Vec<Field> {
        let detail = |(position, member): (usize, &abi::Member)| {
            let address = self.registers[position];
            match member.kind {
                Type::List(Direction::Updated, _, count) => {
                    Some(Field::positional("ready", self.ready_polls(address, self.count(count)?)))
                }
                Type::Buffer(Direction::Updated, _, Content::FdSet) => {
                    let members =
                        self.fd_set(address, self.after).filter(|ready| !ready.is_empty())?;
                    let label = ["in", "out", "except"].get(position.checked_sub(1)?)?;
                    Some(Field::new(label, Value::Set { members, inverted: false }))
                }
                Type::Pointer(Direction::Updated, time) => {
                    let bytes = self.after.exactly(address, time.size(self.abi))?;
                    Some(Field::new("left", self.stored(time, bytes, self.after)))
                }
                _ => None,
            }
        };
        self.signature
            .iter()
            .flat_map(|signature| signature.args(self.abi))
            .filter_map(detail)
            .collect()
    }

    fn ready_polls(&self, address: u64, count: usize) -> Value {
        const SIZE: usize = 8;
        let bytes = self.after.up_to(address, count * SIZE);
        if bytes.is_empty() && count > 0 {
            return Value::list([Value::Unreadable(address)]);
        }
        let mut ready = bytes.chunks_exact(SIZE).filter(|poll| poll[6..] != [0, 0]);
        let shown = ready.by_ref().take(self.options.limit);
        let items = shown
            .map(|poll| self.stored(&layouts::POLLFD_READY, poll, Default::default()))
            .collect();
        Value::Array(items, ready.next().is_some() || bytes.len() < count * SIZE)
    }
}

/// From a status as `wait` encodes it.
pub fn ending(status: u32) -> Ending {
    let status = status as i32;
    if libc::WIFEXITED(status) {
        return Ending::Exited(libc::WEXITSTATUS(status) as u8);
    }
    let signal = abi::signal::name_or_number(libc::WTERMSIG(status) as u32);
    Ending::Killed { signal, core_dumped: libc::WCOREDUMP(status) }
}
