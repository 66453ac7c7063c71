//! The `filter=` term: comparisons of an event's values, joined as in C.

use std::fmt;

use wildmatch::WildMatch;

use super::cursor::Cursor;
use crate::abi::errno;
use crate::model::{Field, Value, parse_integer};

/// What a filter calls a system call's result and its error.
pub const RESULT: &str = "ret";
pub const ERRNO: &str = "errno";

const DEEPEST: usize = 64;
/// The longer spellings come first.
pub const OPERATORS: [&str; 8] = ["==", "!=", "<=", ">=", "<", ">", "~", "&"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Compare(Comparison),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub name: String,
    pub operator: &'static str,
    pub literal: Literal,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    Number(i128),
    /// A string, or the name of a constant or flag.
    Text(String),
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut cursor = Cursor::new(text);
        let condition = any(&mut cursor, 0)?;
        if cursor.is_done() {
            Ok(condition)
        } else {
            Err(format!("expected && or || before {}", cursor.rest()))
        }
    }

    pub fn comparisons(&self) -> Vec<&Comparison> {
        match self {
            Self::Compare(comparison) => vec![comparison],
            Self::Not(inner) => inner.comparisons(),
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().flat_map(Self::comparisons).collect()
            }
        }
    }

    /// A comparison with a value that is unknown is neither true nor false.
    pub fn holds(&self, fields: &[Field]) -> Option<bool> {
        self.judge(&|comparison| comparison.holds_of(fields))
    }

    /// The same for a system call, with the kernel's result once it has one.
    pub fn holds_of_call(&self, args: &[Field], result: Option<i64>) -> Option<bool> {
        self.judge(&|comparison| match comparison.name.as_str() {
            RESULT | ERRNO => comparison.holds_of_result(result?),
            _ => comparison.holds_of(args),
        })
    }

    fn judge(&self, each: &impl Fn(&Comparison) -> Option<bool>) -> Option<bool> {
        let (parts, decisive) = match self {
            Self::Compare(comparison) => return each(comparison),
            Self::Not(inner) => return inner.judge(each).map(|holds| !holds),
            Self::All(parts) => (parts, false),
            Self::Any(parts) => (parts, true),
        };
        let results = || parts.iter().map(|part| part.judge(each));
        if results().any(|result| result == Some(decisive)) {
            Some(decisive)
        } else {
            results().all(|result| result.is_some()).then_some(!decisive)
        }
    }

    /// In the kernel's filter syntax, if `each` can put every comparison in it.
    pub fn spell(&self, each: &mut impl FnMut(&Comparison) -> Option<String>) -> Option<String> {
        let (parts, separator) = match self {
            Self::Compare(comparison) => return each(comparison),
            Self::Not(inner) => return Some(format!("!({})", inner.spell(each)?)),
            Self::All(parts) => (parts, " && "),
            Self::Any(parts) => (parts, " || "),
        };
        Some(format!(
            "({})",
            parts.iter().map(|part| part.spell(each)).collect::<Option<Vec<_>>>()?.join(separator)
        ))
    }
}

impl Comparison {
    /// The value that its name starts with, and then each field or index.
    pub fn steps(&self) -> Vec<&str> {
        let steps = self.name.split("->").flat_map(|part| part.split(['.', '[']));
        steps.map(|step| step.trim_end_matches(']')).collect()
    }

    /// Of a pattern, what comes before its first wildcard.
    pub fn fixed_start(&self) -> &str {
        let Literal::Text(pattern) = &self.literal else { return "" };
        pattern.split(['*', '?']).next().unwrap_or_default()
    }

    /// Whether a pattern asks only how a string starts.
    pub fn is_prefix_test(&self) -> bool {
        matches!(&self.literal, Literal::Text(pattern) if pattern[self.fixed_start().len()..] == *"*")
    }

    /// None where what was cut off after `start` could change the answer.
    fn compare_cut(&self, start: &[u8], text: &str) -> Option<bool> {
        if self.operator != "~" {
            let differs = !text.as_bytes().starts_with(start);
            let is_equality = matches!(self.operator, "==" | "!=");
            return (differs && is_equality).then_some(self.operator == "!=");
        }
        if start.iter().zip(self.fixed_start().bytes()).any(|(found, wanted)| *found != wanted) {
            return Some(false);
        }
        self.compare_text(start, text).filter(|&matches| matches && text.ends_with('*'))
    }

    fn holds_of(&self, fields: &[Field]) -> Option<bool> {
        let named =
            |name: &str| fields.iter().find(|field| field.name == name).map(|field| &field.value);
        let part = || {
            let steps = self.steps();
            steps[1..].iter().try_fold(named(steps[0])?, |value, step| value.part(step))
        };
        self.holds(named(&self.name).or_else(part)?)
    }

    /// A failed call's `ret` is both the -1 that is shown, and the kernel's own negated error.
    pub(super) fn holds_of_result(&self, result: i64) -> Option<bool> {
        let error = errno::of_result(result);
        match (self.name.as_str(), &self.literal) {
            (ERRNO, Literal::Text(pattern)) if self.operator == "~" => {
                let name = error.map(|number| errno::describe(number).name).unwrap_or_default();
                self.compare_text(name.as_bytes(), &pattern.to_ascii_uppercase())
            }
            (ERRNO, Literal::Text(name)) => {
                self.compare(error.unwrap_or(0).into(), errno::named(name)?.into())
            }
            (ERRNO, Literal::Number(number)) => self.compare(error.unwrap_or(0).into(), *number),
            (_, Literal::Text(name)) => {
                self.compare(result.into(), -i128::from(errno::named(name.strip_prefix('-')?)?))
            }
            (_, Literal::Number(-1)) if error.is_some() && self.operator != "<" => {
                self.compare(-1, -1)
            }
            (_, Literal::Number(number)) => self.compare(result.into(), *number),
        }
    }

    fn holds(&self, value: &Value) -> Option<bool> {
        match (value, &self.literal) {
            (Value::Address(address) | Value::Followed(address, _), Literal::Text(text))
                if text == "NULL" =>
            {
                self.compare((*address).into(), 0)
            }
            (Value::Int(number), Literal::Number(other)) => self.compare((*number).into(), *other),
            (
                Value::Uint(bits) | Value::Hex(bits) | Value::Octal(bits) | Value::Address(bits),
                Literal::Number(other),
            ) => self.compare((*bits).into(), *other),
            (
                Value::Unreadable(bits)
                | Value::NoRoom(bits)
                | Value::Unnamed(bits, _)
                | Value::Flags(bits, _),
                Literal::Number(other),
            ) => self.compare((*bits).into(), *other),
            (Value::Enumerated(_, number) | Value::Numbered(_, number), Literal::Number(other)) => {
                self.compare((*number).into(), *other)
            }
            (Value::Flags(bits, names), Literal::Text(flag)) => self.compare(
                (*bits).into(),
                names.0.iter().find(|name| name.text == flag)?.value.into(),
            ),
            (
                Value::Name(name) | Value::Enumerated(name, _) | Value::Numbered(name, _),
                Literal::Text(text),
            ) => self.compare_text(name.as_bytes(), text),
            (Value::Bytes(bytes), Literal::Text(text)) if bytes.truncated => {
                self.compare_cut(&bytes.data, text)
            }
            (Value::Bytes(bytes), Literal::Text(text)) => self.compare_text(&bytes.data, text),
            (Value::Float(number), literal) => {
                let other = match literal {
                    Literal::Number(other) => *other as f64,
                    Literal::Text(text) => text.parse().ok()?,
                };
                if self.operator == "&" {
                    return None;
                }
                self.compare(number.partial_cmp(&other)? as i128, 0)
            }
            (Value::Wide(digits), Literal::Number(other)) => {
                self.compare(digits.parse().ok()?, *other)
            }
            (Value::Spelled(number, _), Literal::Number(other)) => {
                self.compare((*number).into(), *other)
            }
            (Value::Followed(address, _), Literal::Number(other)) => {
                self.compare((*address).into(), *other)
            }
            (Value::Readable(both), _) => self.holds(&both.1),
            (Value::Variant(name, _) | Value::Dynamic(name, _), Literal::Text(text)) => {
                self.compare_text(name.as_bytes(), text)
            }
            (Value::Written(inner, written), Literal::Text(text)) => {
                self.holds(inner).or_else(|| self.compare_text(written.as_bytes(), text))
            }
            (Value::Macro(_, arguments), _) if arguments.len() == 1 => self.holds(&arguments[0]),
            (Value::Followed(_, inner) | Value::Spelled(_, inner), _) => self.holds(inner),
            (Value::ByStyle(forms), _) => self.holds(&forms[1]),
            (Value::Pointed(inner) | Value::Written(inner, _) | Value::Commented(inner, _), _) => {
                self.holds(inner)
            }
            (Value::Described(described), _) => self.holds(&described.0),
            _ => None,
        }
    }

    pub(super) fn compare(&self, left: i128, right: i128) -> Option<bool> {
        match self.operator {
            "==" => Some(left == right),
            "!=" => Some(left != right),
            "<" => Some(left < right),
            "<=" => Some(left <= right),
            ">" => Some(left > right),
            ">=" => Some(left >= right),
            "&" => Some(left & right != 0),
            _ => None,
        }
    }

    pub(super) fn compare_text(&self, left: &[u8], right: &str) -> Option<bool> {
        match self.operator {
            "==" => Some(left == right.as_bytes()),
            "!=" => Some(left != right.as_bytes()),
            "~" => Some(WildMatch::new(right).matches(&String::from_utf8_lossy(left))),
            _ => None,
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) if text.contains('"') => write!(f, "'{text}'"),
            Self::Text(text) => write!(f, "\"{text}\""),
        }
    }
}

fn any(cursor: &mut Cursor, depth: usize) -> Result<Condition, String> {
    let all =
        |cursor: &mut Cursor| joined(cursor, "&&", Condition::All, |cursor| single(cursor, depth));
    joined(cursor, "||", Condition::Any, all)
}

fn joined(
    cursor: &mut Cursor,
    separator: &str,
    join: fn(Vec<Condition>) -> Condition,
    part: impl Fn(&mut Cursor) -> Result<Condition, String>,
) -> Result<Condition, String> {
    let mut parts = vec![part(cursor)?];
    while cursor.accept(separator) {
        parts.push(part(cursor)?);
    }
    Ok(<[Condition; 1]>::try_from(parts).map_or_else(join, |[only]| only))
}

fn single(cursor: &mut Cursor, depth: usize) -> Result<Condition, String> {
    const STOPS: &[char] = &[' ', '=', '!', '<', '>', '~', '&', '|', '(', ')'];
    if depth > DEEPEST {
        return Err(format!("it is nested more than {DEEPEST} deep"));
    }
    if cursor.accept("!") {
        return Ok(Condition::Not(Box::new(single(cursor, depth + 1)?)));
    }
    if cursor.accept("(") {
        let inner = any(cursor, depth + 1)?;
        return if cursor.accept(")") { Ok(inner) } else { Err("a ( is never closed".into()) };
    }
    let mut name = cursor.word(STOPS).as_str().to_owned();
    while name.ends_with('-') && cursor.accept(">") {
        name = format!("{name}>{}", cursor.word(STOPS).as_str());
    }
    let operator =
        OPERATORS.into_iter().find(|operator| !name.is_empty() && cursor.accept(operator));
    let operator = operator
        .ok_or("it must compare a name with a value, using ==, !=, <, <=, >, >=, & or ~")?;
    let literal = if cursor.accept("'") {
        let text = cursor.rest_of_quote('\'').ok_or("a quote is never closed")?;
        Literal::Text(text)
    } else {
        let quoted = cursor.rest().starts_with('"');
        let (text, _) = cursor.value(STOPS).map_err(|_| "a quote is never closed")?;
        match parse_integer(&text) {
            Some(number) if !quoted => Literal::Number(number),
            None if text.is_empty() && !quoted => {
                return Err(format!("a value must follow {operator}"));
            }
            _ => Literal::Text(text),
        }
    };
    Ok(Condition::Compare(Comparison { name, operator, literal }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str) -> Option<bool> {
        let fields = [
            Field::new("n", Value::Int(-3)),
            Field::new("s", Value::text(b"a b")),
            Field::new("u", Value::Unknown(crate::model::Reason::Unreadable)),
        ];
        Condition::parse(text).unwrap().holds(&fields)
    }

    #[test]
    fn and_binds_tighter_than_or() {
        assert_eq!(holds("n == -3 || n > 0 && s == x"), Some(true));
        assert_eq!(holds("(n == -3 || n > 0) && s == x"), Some(false));
        assert_eq!(holds("!(n&0x2) && s ~ 'a *' && s != \"a\""), Some(true));
    }

    #[test]
    fn an_unknown_value_decides_nothing() {
        assert_eq!(
            [
                holds("u == 1"),
                holds("!(u == 1)"),
                holds("u == 1 || n < 0"),
                holds("u == 1 && n > 0")
            ],
            [None, None, Some(true), Some(false)]
        );
    }

    #[test]
    fn a_cut_string_decides_only_what_its_start_can() {
        let fields = [Field::new("s", Value::bytes(b"abc", true, crate::model::ByteStyle::Text))];
        let holds = |text| Condition::parse(text).unwrap().holds(&fields);
        assert_eq!(["s == abc", "s == abcd", "s ~ '*c'", "s ~ '*z*'"].map(holds), [None; 4]);
        assert_eq!(["s == x", "s ~ 'x*'"].map(holds), [Some(false); 2]);
        assert_eq!(["s != ab", "s ~ 'ab*'", "s ~ '*b*'"].map(holds), [Some(true); 3]);
    }

    #[test]
    fn a_failure_has_both_its_results_and_its_errno() {
        let holds = |text, result| {
            Condition::parse(text).unwrap().holds_of_call(&[], Some(result)) == Some(true)
        };
        for text in [
            "ret == -13",
            "ret == -EACCES",
            "errno == eacces",
            "errno == 13",
            "errno ~ 'EAC*'",
            "ret < -1 && ret != -2",
        ] {
            assert_eq!(
                [-13, -2, -1, 13, 0].map(|result| holds(text, result)),
                [true, false, false, false, false],
                "{text}"
            );
        }
        for text in ["ret == -1", "ret < 0", "errno != 0"] {
            assert_eq!(
                [-13, -1, 0, 13].map(|result| holds(text, result)),
                [true, true, false, false],
                "{text}"
            );
        }
        assert_eq!([-13, -1].map(|result| holds("ret == -EPERM", result)), [false, true]);
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(Condition::parse(&"(".repeat(100_000)).unwrap_err().contains("nested"));
    }
}
