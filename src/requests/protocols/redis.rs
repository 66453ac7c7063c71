//! Redis's RESP, versions 2 and 3. Replies come in the order of their commands.

use std::collections::VecDeque;

use super::{Context, Decoder, Guess, LONGEST_TEXT, Pending, Side, Step};
use crate::model::Protocol;

const LONGEST_COMMAND: usize = 32;
/// After these, what the server sends no longer answers one command each.
const ENDS_REQUESTS: [&str; 6] =
    ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "MONITOR", "SYNC", "PSYNC"];

#[derive(Default)]
struct Redis {
    pending: VecDeque<Pending>,
    /// The command whose words are still coming, and how many are left.
    command: Option<(Pending, u64)>,
    /// How many values are left of the reply in progress.
    values_left: u64,
    /// That reply answers no command.
    is_push: bool,
}

/// A line's type, its text, and its whole length. None until it has come.
fn line(bytes: &[u8]) -> Option<(u8, &[u8], usize)> {
    let end = memchr::memchr(b'\n', bytes)?;
    Some((bytes[0], bytes.get(1..end).unwrap_or_default().trim_ascii_end(), end + 1))
}

fn number(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.parse::<i64>().ok().filter(|number| (-1..1 << 40).contains(number))
}

fn is_command(word: &[u8]) -> bool {
    let is_in_name = |byte: &u8| byte.is_ascii_alphabetic() || b"._".contains(byte);
    (1..=LONGEST_COMMAND).contains(&word.len()) && word.iter().all(is_in_name)
}

/// A command's count of words, its first word, and the length of those two.
fn opening(bytes: &[u8]) -> Result<(u64, &[u8], usize), Step> {
    let counted = |bytes: &[u8], kind| match line(bytes) {
        Some((found, text, length)) if found == kind => number(text)
            .filter(|count| *count > 0)
            .map(|count| (count as u64, length))
            .ok_or(Step::Lost),
        None if bytes.len() < LONGEST_COMMAND
            && bytes.first().is_none_or(|found| *found == kind) =>
        {
            Err(Step::More)
        }
        _ => Err(Step::Lost),
    };
    let (count, first) = counted(bytes, b'*')?;
    let (size, second) = counted(&bytes[first..], b'$')?;
    let end = first + second + size.min(LONGEST_COMMAND as u64 + 1) as usize;
    let word = bytes.get(first + second..end).ok_or(Step::More)?;
    if is_command(word) { Ok((count, word, end + 2)) } else { Err(Step::Lost) }
}

pub fn recognise(bytes: &[u8]) -> Guess {
    Guess::request::<Redis>(match opening(bytes) {
        // Most replies that are lists of words are not in capitals.
        Ok((_, word, _)) => Some(
            word.iter().all(|byte| !byte.is_ascii_lowercase())
                || KNOWN.iter().any(|it| it.as_bytes() == word),
        ),
        Err(Step::More) => None,
        Err(_) => Some(bytes.starts_with(b"PING\r\n")),
    })
}

/// As the clients that do not use capitals begin.
const KNOWN: [&str; 16] = [
    "hello", "auth", "select", "client", "info", "ping", "get", "set", "hget", "hset", "incr",
    "del", "multi", "evalsha", "lpush", "expire",
];

impl Redis {
    fn request(&mut self, bytes: &[u8], context: &mut Context<'_>) -> Result<u64, Step> {
        let begin = |context: &mut Context<'_>, word: &[u8], text: &[u8]| {
            let name = String::from_utf8_lossy(word).to_ascii_uppercase();
            context.begin(Protocol::Redis, name, 0, || text.into())
        };
        let (mut command, words_left, size) = match self.command.take() {
            Some((mut command, left)) => match word(bytes, &mut command) {
                Ok(size) => (command, left - 1, size),
                Err(step) => {
                    self.command = Some((command, left));
                    return Err(step);
                }
            },
            None if bytes[0] == b'*' => {
                let (count, word, size) = opening(bytes)?;
                (begin(context, word, word), count - 1, size as u64)
            }
            None => {
                let (.., size) = line(bytes).ok_or(Step::More)?;
                let text = bytes[..size].trim_ascii();
                match text.split(|&byte| byte == b' ').next().unwrap_or_default() {
                    [] => return Ok(size as u64),
                    word if is_command(word) => (begin(context, word, text), 0, size as u64),
                    _ => return Err(Step::Lost),
                }
            }
        };
        command.exchange.request_bytes += size;
        if words_left == 0 {
            self.pending.push_back(command)
        } else {
            self.command = Some((command, words_left))
        }
        Ok(size)
    }

    fn response(&mut self, bytes: &[u8], context: &mut Context<'_>) -> Result<u64, Step> {
        let (kind, text, length) = line(bytes).ok_or(Step::More)?;
        let count = || number(text).ok_or(Step::Lost);
        let (size, inner) = match kind {
            b'+' | b'-' | b':' | b'_' | b'#' | b',' | b'(' => (0, 0),
            b'$' | b'=' | b'!' => (if count()? < 0 { 0 } else { count()? as u64 + 2 }, 0),
            b'*' | b'~' | b'>' => (0, count()?.max(0) as u64),
            b'%' => (0, 2 * count()?.max(0) as u64),
            // Attributes come ahead of the value that they are about.
            b'|' => (0, 2 * count()?.max(0) as u64 + 1),
            _ => return Err(Step::Lost),
        };
        let is_first = self.values_left == 0;
        if is_first {
            (self.values_left, self.is_push) = (1, kind == b'>');
        }
        self.values_left = (self.values_left - 1).saturating_add(inner);
        let size = size + length as u64;
        let ends_requests =
            self.pending.front().is_some_and(|it| ENDS_REQUESTS.contains(&&*it.exchange.name));
        if self.is_push && !ends_requests {
            return Ok(size);
        }
        let command = self.pending.front_mut().ok_or(Step::Lost)?;
        command.exchange.response_bytes += size;
        match kind {
            b'-' | b'!' if is_first => command.fail(error_code(text)),
            _ if is_first => command.succeed("OK"),
            _ => {}
        }
        let is_over = ends_requests && !command.exchange.has_failed;
        if self.values_left == 0 || is_over {
            context.ended.extend(self.pending.pop_front());
        }
        if is_over { Err(Step::Over) } else { Ok(size) }
    }
}

/// Returns the size of one more word of the command.
fn word(bytes: &[u8], command: &mut Pending) -> Result<u64, Step> {
    let (kind, text, length) = line(bytes).ok_or(Step::More)?;
    let size = number(text).filter(|size| kind == b'$' && *size >= 0).ok_or(Step::Lost)? as u64;
    if let Some(text) = &mut command.exchange.text {
        let kept = size.min(LONGEST_TEXT.saturating_sub(text.len()) as u64) as usize;
        let word = bytes.get(length..length + kept).ok_or(Step::More)?;
        text.extend((text.len() < LONGEST_TEXT).then_some(b' '));
        text.extend(word);
    }
    Ok(length as u64 + size + 2)
}

/// The rest of the message may repeat the command's arguments.
fn error_code(text: &[u8]) -> &str {
    let word = text.split(|&byte| byte == b' ').next().unwrap_or_default();
    let is_code = is_command(word) && word.iter().all(u8::is_ascii_uppercase);
    str::from_utf8(word).ok().filter(|_| is_code).unwrap_or("ERR")
}

impl Decoder for Redis {
    fn read(&mut self, side: Side, bytes: &[u8], context: &mut Context<'_>) -> Step {
        let size = if side == Side::Request {
            self.request(bytes, context)
        } else {
            self.response(bytes, context)
        };
        size.map_or_else(|step| step, Step::Take)
    }

    fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.command.is_none()
    }

    fn take_pending(&mut self) -> Vec<Pending> {
        self.pending.drain(..).chain(self.command.take().map(|(command, _)| command)).collect()
    }

    fn is_often_pipelined(&self) -> bool {
        true
    }
}
