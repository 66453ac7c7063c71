//! The part of C that trace events use for the arguments of their `print fmt`.

use std::borrow::Cow;

use crate::model::{hex, sign_extend, until_nul};

/// Operators in a row count as depth too.
const DEEPEST: usize = 200;
/// From the loosest to the tightest.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<=", ">=", "<", ">"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

pub enum Expression {
    Number(i128),
    Text(Vec<u8>),
    Field(usize),
    Item(usize, Box<Expression>),
    /// To so many bytes, with a sign or without.
    Cast(usize, bool, Box<Expression>),
    Unary(&'static str, Box<Expression>),
    Binary(&'static str, Box<[Expression; 2]>),
    Choice(Box<[Expression; 3]>),
    Call(String, Vec<Expression>),
    Braces(Vec<Expression>),
}

pub enum Operand<'a> {
    Number(i128),
    Bytes(Cow<'a, [u8]>),
}

/// One event's values, by the index of their field.
pub trait Fields {
    fn whole(&self, field: usize) -> Option<Operand<'_>>;
    fn item(&self, field: usize, index: usize) -> Option<i128>;
}

pub struct Parser<'a> {
    rest: &'a str,
    field: &'a dyn Fn(&str) -> Option<usize>,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, field: &'a dyn Fn(&str) -> Option<usize>) -> Self {
        Self { rest: text.trim(), field, depth: 0 }
    }

    /// The whole text, as expressions with commas between them.
    pub fn list(mut self) -> Option<Vec<Expression>> {
        let items = self.items()?;
        self.rest.is_empty().then_some(items)
    }

    /// What `parse` reads, if `end` follows it.
    fn until<T>(&mut self, end: &'static str, parse: fn(&mut Self) -> Option<T>) -> Option<T> {
        let found = parse(self)?;
        self.take(end)?;
        Some(found)
    }

    fn peek(&self) -> &'a str {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let pairs = ["||", "&&", "==", "!=", "<=", ">=", "<<", ">>", "->"];
        let size = match self.rest.find(|c| !is_word(c)).unwrap_or(self.rest.len()) {
            0 if pairs.iter().any(|pair| self.rest.starts_with(pair)) => 2,
            0 => self.rest.chars().next().map_or(0, char::len_utf8),
            size => size,
        };
        &self.rest[..size]
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = self.rest[token.len()..].trim_start();
        token
    }

    fn take(&mut self, token: &str) -> Option<()> {
        (self.peek() == token).then(|| _ = self.next())
    }

    fn deeper(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth < DEEPEST).then_some(())
    }

    fn items(&mut self) -> Option<Vec<Expression>> {
        let mut items = Vec::new();
        while !matches!(self.peek(), "" | ")" | "}")
            && (items.is_empty() || self.take(",").is_some())
        {
            items.push(self.choice()?);
        }
        Some(items)
    }

    fn choice(&mut self) -> Option<Expression> {
        let depth = self.depth;
        self.deeper()?;
        let mut found = self.binary(0)?;
        if self.take("?").is_some() {
            let (then, (), otherwise) = (self.choice()?, self.take(":")?, self.choice()?);
            found = Expression::Choice(Box::new([found, then, otherwise]));
        }
        self.depth = depth;
        Some(found)
    }

    fn binary(&mut self, loosest: usize) -> Option<Expression> {
        let mut left = self.unary()?;
        loop {
            let token = self.peek();
            let found = LEVELS.iter().enumerate().skip(loosest).find_map(|(level, operators)| {
                Some((level, *operators.iter().find(|operator| **operator == token)?))
            });
            let Some((level, operator)) = found else { return Some(left) };
            self.next();
            self.deeper()?;
            left = Expression::Binary(operator, Box::new([left, self.binary(level + 1)?]));
        }
    }

    fn unary(&mut self) -> Option<Expression> {
        if self.rest.starts_with(['"', '\'']) {
            return self.literal();
        }
        let token = self.next();
        if let Some(operator) = ["-", "!", "~"].into_iter().find(|operator| *operator == token) {
            self.deeper()?;
            return Some(Expression::Unary(operator, Box::new(self.unary()?)));
        }
        match token {
            "(" => self.cast().or_else(|| self.until(")", Self::choice)),
            "{" => self.until("}", Self::items).map(Expression::Braces),
            "REC" => self.take("->").and_then(|()| self.field()),
            "__get_str" | "__get_rel_str" | "__get_dynamic_array" | "__get_rel_dynamic_array" => {
                self.take("(")?;
                self.until(")", Self::field)
            }
            _ if token.starts_with("__print_") || token == "__builtin_expect" => {
                self.take("(")?;
                let arguments = self.until(")", Self::items)?;
                Some(Expression::Call(token.into(), arguments))
            }
            _ => {
                let digits = token.trim_end_matches(['u', 'U', 'l', 'L']);
                let (radix, digits) = match digits.strip_prefix("0x") {
                    Some(digits) => (16, digits),
                    None => (if digits.starts_with('0') { 8 } else { 10 }, digits),
                };
                u64::from_str_radix(digits, radix).ok().map(|bits| Expression::Number(bits.into()))
            }
        }
    }

    fn field(&mut self) -> Option<Expression> {
        let field = (self.field)(self.next())?;
        if self.take("[").is_none() {
            return Some(Expression::Field(field));
        }
        let index = self.until("]", Self::choice)?;
        Some(Expression::Item(field, Box::new(index)))
    }

    /// Follows an opening parenthesis.
    fn cast(&mut self) -> Option<Expression> {
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !" _*".contains(c))?;
        let (name, rest) = (self.rest[..end].trim(), self.rest[end..].strip_prefix(')')?);
        name.chars().next().filter(|c| !c.is_ascii_digit())?;
        self.rest = rest.trim_start();
        self.deeper()?;
        let inner = self.unary()?;
        let signed = !name.starts_with('u') && !name.ends_with('*');
        let size = match name.trim_start_matches("unsigned").trim() {
            "u8" | "s8" | "char" => 1,
            "u16" | "s16" | "short" => 2,
            "u32" | "s32" | "int" | "" => 4,
            "u64" | "s64" | "long" | "long long" => 8,
            _ => return Some(inner),
        };
        Some(Expression::Cast(size, signed, Box::new(inner)))
    }

    /// A character, or strings that follow each other.
    fn literal(&mut self) -> Option<Expression> {
        let (quote, mut text) = (self.rest.chars().next()?, String::new());
        while let Some(inside) = self.rest.strip_prefix(quote) {
            let mut characters = inside.chars();
            loop {
                text.push(match characters.next()? {
                    '\\' => match characters.next()? {
                        'n' => '\n',
                        't' => '\t',
                        other => other,
                    },
                    other if other == quote => break,
                    other => other,
                });
            }
            self.rest = characters.as_str().trim_start();
        }
        Some(match quote {
            '"' => Expression::Text(text.into_bytes()),
            _ => Expression::Number(text.bytes().next()?.into()),
        })
    }
}

impl Operand<'_> {
    pub fn number(&self) -> Option<i128> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub fn text(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(until_nul(bytes)) } else { None }
    }
}

impl Expression {
    /// The call in it that looks this field's whole value up in a table.
    pub fn naming_of(&self, field: usize) -> Option<&Self> {
        match self {
            Self::Choice(parts) => parts.iter().find_map(|part| part.naming_of(field)),
            Self::Call(name, arguments)
                if name.starts_with("__print_symbolic") || name.starts_with("__print_flags") =>
            {
                arguments.first()?.is_field(field).then_some(self)
            }
            _ => None,
        }
    }

    fn is_field(&self, field: usize) -> bool {
        match self {
            Self::Field(index) => *index == field,
            Self::Cast(_, _, inner) => inner.is_field(field),
            _ => false,
        }
    }

    pub fn evaluate<'a>(&'a self, fields: &'a dyn Fields) -> Option<Operand<'a>> {
        let number = |inner: &Self| inner.evaluate(fields)?.number();
        Some(Operand::Number(match self {
            Self::Number(number) => *number,
            Self::Text(text) => return Some(Operand::Bytes(text.into())),
            Self::Field(field) => return fields.whole(*field),
            Self::Item(field, index) => fields.item(*field, number(index)?.try_into().ok()?)?,
            Self::Cast(size, true, inner) => sign_extend(number(inner)? as u64, *size).into(),
            Self::Cast(size, false, inner) => number(inner)? & ((1 << (8 * size)) - 1),
            Self::Unary("-", inner) => number(inner)?.wrapping_neg(),
            Self::Unary("~", inner) => !number(inner)?,
            Self::Unary(_, inner) => (number(inner)? == 0).into(),
            Self::Binary(operator, sides) => {
                apply(operator, number(&sides[0])?, number(&sides[1])?)?
            }
            Self::Choice(parts) => {
                return parts[if number(&parts[0])? == 0 { 2 } else { 1 }].evaluate(fields);
            }
            Self::Call(name, arguments) if name == "__builtin_expect" => {
                number(arguments.first()?)?
            }
            Self::Call(name, arguments) => {
                return call(name, arguments, fields).map(|text| Operand::Bytes(text.into()));
            }
            Self::Braces(_) => return None,
        }))
    }
}

fn apply(operator: &str, left: i128, right: i128) -> Option<i128> {
    Some(match operator {
        "||" => (left != 0 || right != 0).into(),
        "&&" => (left != 0 && right != 0).into(),
        "|" => left | right,
        "^" => left ^ right,
        "&" => left & right,
        "==" => (left as u64 == right as u64).into(),
        "!=" => (left as u64 != right as u64).into(),
        "<=" => (left <= right).into(),
        ">=" => (left >= right).into(),
        "<" => (left < right).into(),
        ">" => (left > right).into(),
        "<<" => left.checked_shl(right.try_into().ok()?)?,
        ">>" => left.checked_shr(right.try_into().ok()?)?,
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right)?,
        _ => left.checked_rem(right)?,
    })
}

/// The kernel's helpers that turn a value into text.
fn call(name: &str, arguments: &[Expression], fields: &dyn Fields) -> Option<Vec<u8>> {
    let (first, rest) = arguments.split_first()?;
    let first = first.evaluate(fields)?;
    // A table may end in an entry without a name.
    let table = rest.iter().filter_map(|entry| match entry {
        Expression::Braces(pair) => match pair.as_slice() {
            [value, Expression::Text(text)] => {
                Some((value.evaluate(fields)?.number()? as u64, text))
            }
            _ => None,
        },
        _ => None,
    });
    match name.trim_end_matches("_u64") {
        "__print_symbolic" => {
            let bits = first.number()? as u64;
            let found = { table }.find(|(value, _)| *value == bits);
            Some(found.map_or_else(|| format!("{bits:#x}").into_bytes(), |(_, text)| text.clone()))
        }
        "__print_flags" => {
            let (all, mut names) = (first.number()? as u64, Vec::new());
            let mut left = all;
            for (mask, text) in table {
                if left & mask == mask && (mask != 0 || (all == 0 && names.is_empty())) {
                    names.push(text.clone());
                    left &= !mask;
                }
            }
            names.extend((left != 0).then(|| format!("{left:#x}").into_bytes()));
            Some(names.join(rest.first()?.evaluate(fields)?.text()?))
        }
        kind @ ("__print_hex" | "__print_hex_str") => {
            let Operand::Bytes(bytes) = first else { return None };
            let bytes = bytes.get(..rest.first()?.evaluate(fields)?.number()?.try_into().ok()?)?;
            let pairs: Vec<_> = bytes.chunks(1).map(hex).collect();
            Some(pairs.join(if kind == "__print_hex" { " " } else { "" }).into_bytes())
        }
        _ => None,
    }
}
