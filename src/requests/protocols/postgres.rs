//! PostgreSQL's protocol, version 3. A request is a simple query, or the execution of a statement.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::sql::{self, Dialect};
use super::{Context, Decoder, Guess, Pending, Side, Step, readable};
use crate::model::{Protocol, until_nul};

const LONGEST_STARTUP: u64 = 10_000;
/// The codes of the requests for TLS and for GSSAPI, each of which gets one byte for an answer.
const ENCRYPTIONS: [u32; 2] = [80_877_103, 80_877_104];
/// Of statements and of portals. With more, all are forgotten.
const MOST_NAMED: usize = 4096;
const MOST_DUE: usize = 1 << 16;
/// For one that was prepared before the trace.
pub const UNKNOWN_STATEMENT: &str = "EXECUTE ?";

pub struct Statement {
    pub name: String,
    /// Empty unless secrets are shown.
    pub text: Vec<u8>,
}

/// What the server has yet to answer.
enum Due {
    /// It is a request only if it fails.
    Parse(Pending),
    Execute(Pending),
    /// This ends with the server's next `ReadyForQuery`, and so does the next.
    Query(Pending),
    Sync,
}

#[derive(Default)]
struct Postgres {
    due: VecDeque<Due>,
    statements: FxHashMap<Vec<u8>, Rc<Statement>>,
    portals: FxHashMap<Vec<u8>, Rc<Statement>>,
    /// It is a request only if it fails.
    login: Option<Pending>,
    /// The last execution before a `Sync`, which can still fail as it is committed.
    committing: Option<Pending>,
    /// After an error, the server ignores all up to the next `Sync`.
    has_failed: bool,
    awaits_one_byte: bool,
    /// The bytes of the messages that lead up to an execution, and of their answers.
    uncounted: [u64; 2],
}

fn int(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn is_startup(code: u32) -> bool {
    code >> 16 == 3 || ENCRYPTIONS.contains(&code)
}

pub fn recognise(bytes: &[u8]) -> Guess {
    Guess::request::<Postgres>(match bytes {
        [0] | [0, 0, ..] => int(bytes, 4)
            .zip(int(bytes, 0))
            .map(|(code, size)| is_startup(code) && (8..LONGEST_STARTUP).contains(&size.into())),
        [b'Q' | b'P' | b'B', 0, 0..=3, ..] => starts_turn(bytes),
        _ => Some(false),
    })
}

/// Whether the bytes are whole messages, with which a client would start its turn.
fn starts_turn(bytes: &[u8]) -> Option<bool> {
    let mut rest = bytes;
    while let Some(&kind) = rest.first() {
        let size = int(rest, 1)? as usize;
        if size < 4 || !b"QPBDECHS".contains(&kind) {
            return Some(false);
        }
        let (message, after) = rest.split_at_checked(size + 1)?;
        match kind {
            b'Q' => {
                return Some(
                    message.ends_with(&[0])
                        && sql::looks_like_statement(&message[5..], Dialect::Postgres),
                );
            }
            b'S' | b'H' => return Some(size == 4),
            _ => rest = after,
        }
    }
    None
}

/// A message's first two strings.
fn strings(body: &[u8]) -> [&[u8]; 2] {
    let first = until_nul(body);
    [first, until_nul(body.get(first.len() + 1..).unwrap_or_default())]
}

/// The SQLSTATE among an error's fields.
fn error_code(body: &[u8]) -> &str {
    let code = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"C"));
    let code = code.filter(|code| code.len() == 5 && code.iter().all(u8::is_ascii_alphanumeric));
    code.and_then(|code| str::from_utf8(code).ok()).unwrap_or("ERROR")
}

impl Statement {
    pub fn new(text: &[u8], dialect: Dialect, context: &Context<'_>) -> Self {
        Self {
            name: sql::name(text, dialect),
            text: if context.shared.shows_secrets { text.into() } else { Vec::new() },
        }
    }

    pub fn begin(
        known: Option<&Self>,
        protocol: Protocol,
        size: u64,
        context: &mut Context<'_>,
    ) -> Pending {
        let name = known.map_or(UNKNOWN_STATEMENT, |it| &it.name);
        context.begin(protocol, name.into(), size, || {
            known.map(|it| it.text.clone()).unwrap_or_default()
        })
    }
}

fn remember(
    table: &mut FxHashMap<Vec<u8>, Rc<Statement>>,
    name: &[u8],
    statement: Option<Rc<Statement>>,
) {
    const LONGEST_NAME: usize = 64;
    if table.len() >= MOST_NAMED {
        table.clear();
    }
    match statement.filter(|_| name.len() <= LONGEST_NAME) {
        Some(statement) => table.insert(name.into(), statement),
        None => table.remove(name),
    };
}

impl Postgres {
    fn startup(&mut self, bytes: &[u8], context: &mut Context<'_>) -> Step {
        let Some((size, code)) = int(bytes, 0).zip(int(bytes, 4)) else { return Step::More };
        if !is_startup(code) || !(8..LONGEST_STARTUP).contains(&size.into()) {
            return Step::Lost;
        } else if ENCRYPTIONS.contains(&code) {
            self.awaits_one_byte = true;
        } else {
            self.login =
                Some(context.begin(Protocol::Postgres, "login".into(), size.into(), Vec::new));
        }
        Step::Take(size.into())
    }

    fn request(
        &mut self,
        kind: u8,
        body: &[u8],
        size: u64,
        context: &mut Context<'_>,
    ) -> Option<()> {
        let ([first, second], uncounted) =
            (strings(body), &mut self.uncounted[Side::Request as usize]);
        *uncounted += size;
        match kind {
            b'Q' => {
                let query = context.begin(
                    Protocol::Postgres,
                    sql::name(first, Dialect::Postgres),
                    std::mem::take(uncounted),
                    || first.into(),
                );
                self.due.push_back(Due::Query(query));
            }
            b'F' => self.due.push_back(Due::Query(context.begin(
                Protocol::Postgres,
                "function call".into(),
                std::mem::take(uncounted),
                Vec::new,
            ))),
            b'P' => {
                let statement = Rc::new(Statement::new(second, Dialect::Postgres, context));
                let mut parse =
                    Statement::begin(Some(&statement), Protocol::Postgres, size, context);
                parse.tokens[1] = None;
                self.due.push_back(Due::Parse(parse));
                remember(&mut self.statements, first, Some(statement));
            }
            b'B' => remember(&mut self.portals, first, self.statements.get(second).cloned()),
            b'E' => {
                let statement = self.portals.get(first).map(Rc::as_ref);
                self.due.push_back(Due::Execute(Statement::begin(
                    statement,
                    Protocol::Postgres,
                    std::mem::take(uncounted),
                    context,
                )));
            }
            // The server ignores one that comes while it takes a COPY, so the one after that stands for both.
            b'c' | b'f' if matches!(self.due.back(), Some(Due::Sync)) && self.due.len() > 1 => {
                _ = self.due.pop_back()
            }
            b'S' if self.due.len() >= MOST_DUE => return None,
            b'S' => self.due.push_back(Due::Sync),
            b'C' => match first.split_first() {
                Some((b'S', name)) => remember(&mut self.statements, name, None),
                Some((_, name)) => remember(&mut self.portals, name, None),
                None => {}
            },
            b'D' | b'H' | b'X' | b'p' | b'd' | b'c' | b'f' => {}
            _ => return None,
        }
        if let Some(Due::Query(last) | Due::Execute(last)) =
            self.due.iter_mut().rev().take(2).find(|due| !matches!(due, Due::Sync))
            && b"Sdcf".contains(&kind)
        {
            last.exchange.request_bytes += std::mem::take(uncounted);
        }
        Some(())
    }

    fn finish(&mut self, mut pending: Pending, context: &mut Context<'_>) {
        pending.exchange.response_bytes +=
            std::mem::take(&mut self.uncounted[Side::Response as usize]);
        if !pending.exchange.has_failed {
            pending.succeed("OK");
        }
        context.end(pending);
    }

    fn error(&mut self, code: &str, context: &mut Context<'_>) {
        if let Some(Due::Query(query)) = self.due.front_mut().filter(|_| self.login.is_none()) {
            return query.fail(code);
        }
        let due = || match self.due.pop_front_if(|due| !matches!(due, Due::Sync))? {
            Due::Parse(failed) | Due::Execute(failed) | Due::Query(failed) => Some(failed),
            Due::Sync => None,
        };
        if let Some(mut failed) = self.login.take().or(self.committing.take()).or_else(due) {
            failed.fail(code);
            self.finish(failed, context);
        }
        self.has_failed = true;
    }

    fn ready(&mut self, context: &mut Context<'_>) -> Option<()> {
        let has_failed = std::mem::take(&mut self.has_failed);
        if self.login.take().is_none() {
            while has_failed
                && self
                    .due
                    .pop_front_if(|due| matches!(due, Due::Parse(_) | Due::Execute(_)))
                    .is_some()
            {}
            let ended = match self.due.pop_front()? {
                Due::Query(query) => Some(query),
                Due::Sync => self.committing.take(),
                Due::Parse(_) | Due::Execute(_) => return None,
            };
            if let Some(ended) = ended {
                self.finish(ended, context);
            }
        }
        self.uncounted[Side::Response as usize] = 0;
        Some(())
    }

    fn response(
        &mut self,
        kind: u8,
        body: &[u8],
        size: u64,
        context: &mut Context<'_>,
    ) -> Option<()> {
        self.uncounted[Side::Response as usize] += size;
        match kind {
            b'E' => self.error(error_code(body), context),
            b'Z' => self.ready(context)?,
            b'1' => _ = self.due.pop_front_if(|due| matches!(due, Due::Parse(_)))?,
            b'C' | b'I' | b's' => {
                if let Some(Due::Execute(done)) =
                    self.due.pop_front_if(|due| matches!(due, Due::Execute(_)))
                {
                    if matches!(self.due.front(), Some(Due::Sync)) {
                        self.committing = Some(done)
                    } else {
                        self.finish(done, context)
                    }
                }
            }
            _ if b"RKSNAv23TtnDGHWdcV".contains(&kind) => {}
            _ => return None,
        }
        Some(())
    }
}

impl Decoder for Postgres {
    fn read(&mut self, side: Side, bytes: &[u8], context: &mut Context<'_>) -> Step {
        let kind = bytes[0];
        if side == Side::Response && std::mem::take(&mut self.awaits_one_byte) {
            return if kind == b'N' { Step::Take(1) } else { Step::Switch };
        } else if side == Side::Request && kind == 0 {
            return self.startup(bytes, context);
        }
        let size = match int(bytes, 1) {
            Some(length @ 4..0x4000_0000) => u64::from(length) + 1,
            Some(_) => return Step::Lost,
            None => return Step::More,
        };
        // The values of a `Bind` follow two names.
        const NAMES: u64 = 256;
        let wanted = match (side, kind) {
            (Side::Request, b'Q' | b'P') | (Side::Response, b'E') => size,
            (Side::Request, b'B' | b'E' | b'C') => size.min(NAMES),
            (Side::Response, b'W') => return Step::Over,
            _ => 5,
        };
        let Some(body) = readable(bytes, wanted).map(|message| &message[5..]) else {
            return Step::More;
        };
        let fits = if side == Side::Request {
            self.request(kind, body, size, context)
        } else {
            self.response(kind, body, size, context)
        };
        fits.map_or(Step::Lost, |()| Step::Take(size))
    }

    fn is_idle(&self) -> bool {
        self.due.is_empty()
    }

    fn take_pending(&mut self) -> Vec<Pending> {
        let requests = self.due.drain(..).filter_map(|due| match due {
            Due::Query(request) | Due::Execute(request) => Some(request),
            Due::Parse(_) | Due::Sync => None,
        });
        self.committing.take().into_iter().chain(requests).collect()
    }
}
