//! A statement of SQL without its literals and its comments, either of which may be a secret.

use super::names::shortened;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Mysql,
}

const FIRST_WORDS: [&str; 22] = [
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "WITH",
    "BEGIN",
    "START",
    "COMMIT",
    "ROLLBACK",
    "SET",
    "SHOW",
    "CREATE",
    "DROP",
    "ALTER",
    "CALL",
    "END",
    "COPY",
    "EXPLAIN",
    "SAVEPOINT",
    "RELEASE",
    "REPLACE",
    "USE",
];

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn run_of(text: &[u8], fits: impl Fn(u8) -> bool) -> usize {
    text.iter().position(|&byte| !fits(byte)).unwrap_or(text.len())
}

/// The length of what `text` opens with its first byte, or of all if that is not closed.
fn quoted(text: &[u8], has_escapes: bool) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        let is_doubled = byte == text[0] && text.get(at + 1) == Some(&byte);
        if byte == text[0] && !is_doubled {
            return at + 1;
        }
        at += if is_doubled || (has_escapes && byte == b'\\') { 2 } else { 1 };
    }
    text.len()
}

fn comment(text: &[u8], dialect: Dialect) -> Option<usize> {
    match (text, dialect) {
        ([b'-', b'-', ..], Dialect::Postgres)
        | ([b'-', b'-', ..=b' ', ..] | [b'#', ..], Dialect::Mysql) => {
            return Some(run_of(text, |byte| byte != b'\n'));
        }
        ([b'/', b'*', ..], _) => {}
        _ => return None,
    }
    let (mut at, mut depth) = (2, 1);
    while depth > 0 && at < text.len() {
        match text[at..] {
            [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
            [b'/', b'*', ..] if dialect == Dialect::Postgres => (at, depth) = (at + 2, depth + 1),
            _ => at += 1,
        }
    }
    Some(at)
}

fn number(text: &[u8]) -> usize {
    let length = run_of(text, |byte| is_in_word(byte) || byte == b'.');
    match text[length - 1..] {
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            length + 1 + run_of(&text[length + 1..], is_in_word)
        }
        _ => length,
    }
}

fn literal(text: &[u8], dialect: Dialect) -> Option<usize> {
    let is_mysql = dialect == Dialect::Mysql;
    match text {
        [b'\'', ..] => Some(quoted(text, is_mysql)),
        [b'"', ..] if is_mysql => Some(quoted(text, true)),
        [b'e' | b'E', b'\'', ..] => Some(1 + quoted(&text[1..], true)),
        [b'x' | b'X' | b'b' | b'B' | b'n' | b'N', b'\'', ..] => {
            Some(1 + quoted(&text[1..], is_mysql))
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Some(number(text)),
        [b'$', after @ ..] if !is_mysql && !after.first().is_some_and(u8::is_ascii_digit) => {
            let tag = text
                .get(..2 + run_of(after, |byte| is_in_word(byte) && byte != b'$'))
                .filter(|tag| tag.ends_with(b"$"))?;
            let body = &text[tag.len()..];
            Some(memchr::memmem::find(body, tag).map_or(text.len(), |at| at + 2 * tag.len()))
        }
        _ => None,
    }
}

pub fn name(mut text: &[u8], dialect: Dialect) -> String {
    const ENOUGH: usize = 2048;
    let mut name = Vec::with_capacity(text.len().min(ENOUGH));
    while let Some(&first) = text.first()
        && name.len() < ENOUGH
    {
        let length = if let Some(length) =
            comment(text, dialect).or(first.is_ascii_whitespace().then_some(1))
        {
            name.extend(name.last().is_some_and(|&last| last != b' ').then_some(b' '));
            length
        } else if let Some(length) = literal(text, dialect) {
            name.push(b'?');
            length
        } else {
            let length = if matches!(first, b'"' | b'`') {
                quoted(text, false)
            } else {
                run_of(text, is_in_word).max(1)
            };
            name.extend(&text[..length]);
            length
        };
        text = &text[length.min(text.len())..];
    }
    while name.pop_if(|last| matches!(last, b' ' | b';')).is_some() {}
    shortened(&name)
}

/// For a connection that is joined midway.
pub fn looks_like_statement(text: &[u8], dialect: Dialect) -> bool {
    let name = name(text, dialect);
    let first = name.trim_start_matches('(').split([' ', '(', ';']).next().unwrap_or_default();
    FIRST_WORDS.iter().any(|word| word.eq_ignore_ascii_case(first))
}

#[cfg(test)]
mod tests {
    use super::Dialect::{Mysql, Postgres};

    #[test]
    fn no_literal_or_comment_is_left() {
        let cases = [
            (
                Postgres,
                "SELECT t1.a, \"b'2\"\n  FROM t1 WHERE id = 42 AND x > -1.5e-3;",
                "SELECT t1.a, \"b'2\" FROM t1 WHERE id = ? AND x > -?",
            ),
            (Postgres, r"f('it''s', 'a\', E'b\'c', $1, x'ff', .5)", "f(?, ?, ?, $1, ?, ?)"),
            (Postgres, "a $$x'y$$ b $t$ $$ $t$ c /* d /* e */ f */ g -- h'\ni", "a ? b ? c g i"),
            (Postgres, "ALTER USER a PASSWORD 'never closed", "ALTER USER a PASSWORD ?"),
            (
                Mysql,
                "a 'b\\'c' \"d\\\"\" `e'` 0xff # f\n_utf8'g' 1--2 /* /* */ h",
                "a ? ? `e'` ? _utf8? ?--? h",
            ),
        ];
        for (dialect, text, name) in cases {
            assert_eq!(super::name(text.as_bytes(), dialect), name);
        }
    }
}
