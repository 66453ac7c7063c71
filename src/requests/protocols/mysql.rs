//! The protocol of MySQL and MariaDB. A request is a command, and responses come in their order.
//!
//! What the two ends have agreed on is not known to a connection that is joined midway, so each
//! packet is told by its own shape.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::postgres::Statement;
use super::sql::{self, Dialect};
use super::{Context, Decoder, Guess, Pending, Side, Step, readable};
use crate::model::{Protocol, little_endian};

const HEADER: usize = 4;
/// A packet of this size goes on in the next.
const LONGEST_PAYLOAD: usize = 0xff_ffff;
const MOST_STATEMENTS: usize = 4096;
/// MariaDB's way to execute the statement that is being prepared.
const LATEST_STATEMENT: u32 = u32::MAX;

const QUERY: u8 = 3;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const CLOSE: u8 = 0x19;
const FETCH: u8 = 0x1c;
const BULK_EXECUTE: u8 = 0xfa;

const OK: u8 = 0;
const LOCAL_FILE: u8 = 0xfb;
const END: u8 = 0xfe;
const ERROR: u8 = 0xff;
const OLD_END_SIZE: usize = 5;

const MORE_RESULTS: u64 = 8;
const HAS_CURSOR: u64 = 0x40;
const COMPRESSES: u64 = 0x20 | 1 << 26;
const USES_TLS: u64 = 0x800;

enum Awaits {
    /// These two are requests only if they fail.
    Login,
    Prepared(Statement),
    /// A packet that starts a result, or that is all of one.
    Start,
    Columns(u64),
    /// Older clients get a packet between the columns and the rows.
    FirstRow,
    Rows,
    OnePacket,
}

struct Command {
    pending: Pending,
    awaits: Awaits,
    /// The number that its response's first packet has. None once that has come.
    first_number: Option<u8>,
}

#[derive(Default)]
struct Mysql {
    commands: VecDeque<Command>,
    statements: FxHashMap<u32, Statement>,
    /// Whether the server has greeted, and the client has yet to answer.
    is_greeted: bool,
    is_compressed: bool,
    /// By `Side`: whether the last packet goes on in the next.
    goes_on: [bool; 2],
    sends_file: bool,
}

/// A packet's payload size and its number.
fn header(bytes: &[u8]) -> Option<(usize, u8)> {
    let header = bytes.first_chunk::<HEADER>()?;
    Some((little_endian(&header[..3]) as usize, header[3]))
}

/// MySQL 8 puts a count of attributes first. With any, their values are in the way.
fn query_text(payload: &[u8]) -> Option<&[u8]> {
    match payload {
        [_, 0, 1, text @ ..] => Some(text),
        [_, 1..=8 | 11 | 14..=31, 1, ..] => None,
        _ => payload.get(1..),
    }
}

pub fn recognise(bytes: &[u8]) -> Guess {
    let Some((size @ 2..0x1_0000, 0)) = header(bytes) else {
        return if bytes.len() < HEADER && bytes.get(2).is_none_or(|high| *high == 0) {
            Guess::Maybe
        } else {
            Guess::No
        };
    };
    let payload = match &bytes[HEADER..] {
        start @ ([] | [10 | QUERY | PREPARE | EXECUTE, ..]) if start.len() < size => {
            return Guess::Maybe;
        }
        whole if whole.len() == size => whole,
        _ => return Guess::No,
    };
    match payload {
        [10, b'1'..=b'9', b'.' | b'0'..=b'9', ..] if size > 30 => {
            Guess::Yes(Box::new(Mysql { is_greeted: true, ..Mysql::default() }), Side::Response)
        }
        [QUERY | PREPARE, ..] => Guess::request::<Mysql>(Some(
            query_text(payload).is_some_and(|text| sql::looks_like_statement(text, Dialect::Mysql)),
        )),
        _ => Guess::request::<Mysql>(Some(matches!(
            payload,
            [EXECUTE, _, _, _, _, _, 1, 0, 0, 0, ..]
        ))),
    }
}

/// A number in as few bytes as it needs, and what follows it.
fn packed(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (&first, rest) = bytes.split_first()?;
    let (number, rest) = match first {
        0xfc => rest.split_at_checked(2)?,
        0xfd => rest.split_at_checked(3)?,
        0xfe => rest.split_at_checked(8)?,
        _ => return Some((first.into(), rest)),
    };
    Some((little_endian(number), rest))
}

/// The server's flags, from a packet that ends a result.
fn flags(payload: &[u8]) -> Option<u64> {
    let is_old = payload[0] == END && payload.len() == OLD_END_SIZE;
    let rest = if is_old { &payload[3..] } else { packed(packed(&payload[1..])?.1)?.1 };
    Some(little_endian(rest.get(..2)?))
}

impl Mysql {
    /// None for one that has no response.
    fn command(
        &mut self,
        payload: &[u8],
        size: u64,
        context: &mut Context<'_>,
    ) -> Result<Option<(Pending, Awaits)>, Step> {
        let id = payload.get(1..5).map(|id| little_endian(id) as u32).unwrap_or(0);
        let (name, awaits) = match *payload.first().ok_or(Step::Lost)? {
            kind @ (QUERY | PREPARE) => {
                let statement =
                    Statement::new(query_text(payload).unwrap_or(b"?"), Dialect::Mysql, context);
                let pending = Statement::begin(Some(&statement), Protocol::Mysql, size, context);
                return Ok(Some((
                    pending,
                    if kind == QUERY { Awaits::Start } else { Awaits::Prepared(statement) },
                )));
            }
            kind @ (EXECUTE | BULK_EXECUTE | FETCH) => {
                let statement = match self.commands.back() {
                    Some(Command { awaits: Awaits::Prepared(latest), .. })
                        if id == LATEST_STATEMENT =>
                    {
                        Some(latest)
                    }
                    _ => self.statements.get(&id),
                };
                return Ok(Some((
                    Statement::begin(statement, Protocol::Mysql, size, context),
                    if kind == FETCH { Awaits::Rows } else { Awaits::Start },
                )));
            }
            CLOSE => {
                self.statements.remove(&id);
                return Ok(None);
            }
            1 | 0x18 => return Ok(None),
            2 => ("COM_INIT_DB", Awaits::Start),
            4 => ("COM_FIELD_LIST", Awaits::Rows),
            9 => ("COM_STATISTICS", Awaits::OnePacket),
            0x0e => ("COM_PING", Awaits::Start),
            0x11 => ("login", Awaits::Login),
            0x1a => ("COM_STMT_RESET", Awaits::Start),
            0x1b => ("COM_SET_OPTION", Awaits::OnePacket),
            0x1f => ("COM_RESET_CONNECTION", Awaits::Start),
            // A replica asks for the log.
            0x12 | 0x15 | 0x1e => return Err(Step::Over),
            _ => return Err(Step::Lost),
        };
        Ok(Some((context.begin(Protocol::Mysql, name.into(), size, Vec::new), awaits)))
    }

    fn request(
        &mut self,
        payload: &[u8],
        number: u8,
        size: u64,
        context: &mut Context<'_>,
    ) -> Result<(), Step> {
        let first_number = Some(number.wrapping_add(1));
        if std::mem::take(&mut self.is_greeted) {
            let abilities = little_endian(payload.get(..4).ok_or(Step::Lost)?);
            if abilities & USES_TLS != 0 {
                return Err(Step::Switch);
            }
            self.is_compressed = abilities & COMPRESSES != 0;
            let pending = context.begin(Protocol::Mysql, "login".into(), size, Vec::new);
            self.commands.push_back(Command { pending, awaits: Awaits::Login, first_number });
        } else if self.starts_command(number) {
            let command = self.command(payload, size, context)?;
            self.commands.extend(command.map(|(pending, awaits)| Command {
                pending,
                awaits,
                first_number,
            }));
        } else if let Some(last) = self.commands.back_mut() {
            last.pending.exchange.request_bytes += size;
            last.first_number = last.first_number.and(first_number);
            self.sends_file &= size > HEADER as u64;
        }
        Ok(())
    }

    fn starts_command(&self, number: u8) -> bool {
        number == 0 && !self.goes_on[Side::Request as usize] && !self.sends_file
    }

    fn response(
        &mut self,
        payload: &[u8],
        (length, number): (usize, u8),
        context: &mut Context<'_>,
    ) -> Result<(), Step> {
        // The definitions that follow a prepared statement's id are not counted.
        let command = self
            .commands
            .front_mut()
            .filter(|it| it.first_number.is_none_or(|first| first == number));
        let Some(Command { pending, awaits, first_number }) = command else { return Ok(()) };
        *first_number = None;
        pending.exchange.response_bytes += (HEADER + length) as u64;
        let Some(&first) = payload.first().filter(|_| !self.goes_on[Side::Response as usize])
        else {
            return Ok(());
        };
        let is_end = first == END && length < LONGEST_PAYLOAD;
        let flags = || flags(payload).ok_or(Step::Lost);
        let next = match (&*awaits, payload) {
            // MariaDB tells of its progress so.
            (_, [ERROR, 0xff, 0xff, ..]) => return Ok(()),
            (_, [ERROR, low, high, ..]) => {
                (pending.exchange.code, pending.exchange.has_failed) =
                    (Some(u16::from_le_bytes([*low, *high]).into()), true);
                None
            }
            (Awaits::Login, [OK, ..]) if self.is_compressed => return Err(Step::Lost),
            (Awaits::Login | Awaits::Prepared(_), [OK, rest @ ..]) => {
                if let Some(Command { awaits: Awaits::Prepared(statement), .. }) =
                    self.commands.pop_front()
                {
                    if self.statements.len() >= MOST_STATEMENTS {
                        self.statements.clear();
                    }
                    self.statements
                        .insert(little_endian(rest.get(..4).ok_or(Step::Lost)?) as u32, statement);
                }
                return Ok(());
            }
            (Awaits::Login, _) => Some(Awaits::Login),
            (Awaits::Prepared(_), _) => return Err(Step::Lost),
            (Awaits::OnePacket, _) => None,
            (Awaits::Start, [OK, ..]) => (flags()? & MORE_RESULTS != 0).then_some(Awaits::Start),
            (Awaits::Start, [LOCAL_FILE, ..]) => {
                self.sends_file = true;
                Some(Awaits::Start)
            }
            (Awaits::Start, _) => Some(match packed(payload).ok_or(Step::Lost)? {
                // MariaDB leaves out the columns that the client has.
                (_, [0]) => Awaits::FirstRow,
                (count, [] | [1]) => Awaits::Columns(count),
                _ => return Err(Step::Lost),
            }),
            (&Awaits::Columns(left), _) => {
                Some(if left > 1 { Awaits::Columns(left - 1) } else { Awaits::FirstRow })
            }
            (Awaits::FirstRow, _) if is_end && length == OLD_END_SIZE => {
                (flags()? & HAS_CURSOR == 0).then_some(Awaits::Rows)
            }
            (Awaits::FirstRow | Awaits::Rows, _) if is_end => {
                (flags()? & MORE_RESULTS != 0).then_some(Awaits::Start)
            }
            (Awaits::FirstRow | Awaits::Rows, _) => Some(Awaits::Rows),
        };
        match next {
            Some(next) => *awaits = next,
            None => {
                if !pending.exchange.has_failed {
                    pending.succeed("OK");
                }
                context.ended.extend(self.commands.pop_front().map(|command| command.pending));
            }
        }
        Ok(())
    }
}

impl Decoder for Mysql {
    fn read(&mut self, side: Side, bytes: &[u8], context: &mut Context<'_>) -> Step {
        // Enough for two packed numbers and the flags.
        const START: usize = 24;
        let Some((length, number)) = header(bytes) else { return Step::More };
        let has_text = side == Side::Request
            && self.starts_command(number)
            && matches!(bytes.get(HEADER), Some(&QUERY | &PREPARE));
        let (size, wanted) =
            ((HEADER + length) as u64, if has_text { length } else { length.min(START) });
        let Some(payload) = readable(&bytes[HEADER..], wanted as u64) else { return Step::More };
        let read = match side {
            Side::Request => self.request(payload, number, size, context),
            Side::Response => self.response(payload, (length, number), context),
        };
        self.goes_on[side as usize] = length == LONGEST_PAYLOAD;
        read.map_or_else(|step| step, |()| Step::Take(size))
    }

    fn is_idle(&self) -> bool {
        self.commands.is_empty()
    }

    fn take_pending(&mut self) -> Vec<Pending> {
        let requests = self
            .commands
            .drain(..)
            .filter(|it| !matches!(it.awaits, Awaits::Login | Awaits::Prepared(_)));
        requests.map(|command| command.pending).collect()
    }
}
