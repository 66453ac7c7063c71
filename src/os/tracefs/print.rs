//! The `print fmt` of a trace event: a printf format, and C expressions for its arguments.

use std::sync::Arc;

use super::expression::{Expression, Fields, Operand, Parser};
use crate::model::{Place, hex, sign_extend};

const WIDEST: usize = 256;
const LONGEST_TEXT: usize = 64 << 10;

pub type KernelSymbols<'a> = dyn FnMut(u64) -> Arc<Place> + 'a;

pub struct Printer {
    template: Vec<u8>,
    arguments: Vec<Expression>,
}

#[derive(Default)]
struct Conversion {
    left: bool,
    zeros: bool,
    alternate: bool,
    signed: bool,
    width: usize,
    precision: Option<usize>,
    size: usize,
}

impl Printer {
    /// None if it uses anything that only the kernel knows.
    pub fn parse(text: &str, field: &dyn Fn(&str) -> Option<usize>) -> Option<Self> {
        let mut arguments = Parser::new(text, field).list()?.into_iter();
        let Expression::Text(template) = arguments.next()? else { return None };
        Some(Self { template, arguments: arguments.collect() })
    }

    /// What it prints for a field, if that is names from a table.
    pub fn names(&self, field: usize, fields: &dyn Fields) -> Option<String> {
        let naming = self.arguments.iter().find_map(|argument| argument.naming_of(field))?;
        let names = String::from_utf8(naming.evaluate(fields)?.text()?.into()).ok()?;
        let is_plain = names.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
        (is_plain && names.starts_with(|first: char| !first.is_ascii_digit())).then_some(names)
    }

    pub fn print(&self, fields: &dyn Fields, symbols: &mut KernelSymbols<'_>) -> Option<Vec<u8>> {
        let (mut out, mut rest) = (Vec::with_capacity(128), &self.template[..]);
        let mut values = self.arguments.iter().map(|argument| argument.evaluate(fields));
        while let Some(at) = rest.iter().position(|&byte| byte == b'%') {
            out.extend_from_slice(&rest[..at]);
            rest = &rest[at + 1..];
            if rest.first() == Some(&b'%') {
                out.extend(rest.split_off_first());
                continue;
            }
            let conversion = Conversion::parse(&mut rest, &mut || values.next()??.number())?;
            let text = conversion.apply(&mut rest, values.next()??, symbols)?;
            let end = out.len() + conversion.width.max(text.len());
            if !conversion.left {
                out.resize(end - text.len(), b' ');
            }
            out.extend_from_slice(&text);
            out.resize(end, b' ');
            (out.len() <= LONGEST_TEXT).then_some(())?;
        }
        out.extend_from_slice(rest);
        Some(out)
    }
}

impl Conversion {
    /// Takes the flags, the width, the precision and the size.
    fn parse(rest: &mut &[u8], next: &mut dyn FnMut() -> Option<i128>) -> Option<Self> {
        fn take<'a>(rest: &mut &'a [u8], set: &[u8]) -> &'a [u8] {
            let size = rest.iter().take_while(|byte| set.contains(byte)).count();
            rest.split_off(..size).unwrap_or_default()
        }
        let mut number = |rest: &mut &[u8]| match take(rest, b"0123456789*") {
            b"" => Some(0),
            b"*" => usize::try_from(next()?).ok(),
            digits => str::from_utf8(digits).ok()?.parse().ok(),
        };
        let flags = take(rest, b"-0#+");
        let has = |flag| !flags.is_empty() && flags.contains(&flag);
        let (left, zeros, alternate, signed) = (has(b'-'), has(b'0'), has(b'#'), has(b'+'));
        let width = number(rest)?.min(WIDEST);
        let precision = if take(rest, b".").is_empty() { None } else { Some(number(rest)?) };
        let size = match take(rest, b"hlLzZtj") {
            b"" => 4,
            b"h" => 2,
            b"hh" => 1,
            _ => 8,
        };
        Some(Self { left, zeros, alternate, signed, width, precision, size })
    }

    fn apply(
        &self,
        rest: &mut &[u8],
        value: Operand<'_>,
        symbols: &mut KernelSymbols<'_>,
    ) -> Option<Vec<u8>> {
        let letter = *rest.split_off_first()?;
        if letter == b's' {
            let text = value.text()?;
            return Some(text[..text.len().min(self.precision.unwrap_or(usize::MAX))].into());
        } else if letter == b'p' {
            let size = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
            return pointer(rest.split_off(..size)?, &value, symbols).map(String::into_bytes);
        }
        let all = value.number()? as u64;
        let (bits, number) = (all & u64::MAX >> (64 - 8 * self.size), sign_extend(all, self.size));
        let marked = |prefix| if self.alternate && bits != 0 { prefix } else { "" };
        let (prefix, digits) = match letter {
            b'd' | b'i' if number < 0 => ("-", number.unsigned_abs().to_string()),
            b'd' | b'i' => (if self.signed { "+" } else { "" }, number.to_string()),
            b'u' => ("", bits.to_string()),
            b'x' => (marked("0x"), format!("{bits:x}")),
            b'X' => (marked("0X"), format!("{bits:X}")),
            b'o' => (marked("0"), format!("{bits:o}")),
            b'c' => return Some(vec![bits as u8]),
            _ => return None,
        };
        let filled =
            if self.zeros && !self.left { self.width.saturating_sub(prefix.len()) } else { 0 };
        let least = self.precision.unwrap_or(filled).min(WIDEST);
        let is_whole = prefix.is_empty() && digits.len() >= least;
        Some(if is_whole { digits } else { format!("{prefix}{digits:0>least$}") }.into_bytes())
    }
}

/// `%p`, with the letters that the kernel's printf allows after it.
fn pointer(form: &[u8], value: &Operand<'_>, symbols: &mut KernelSymbols<'_>) -> Option<String> {
    let bytes = || if let Operand::Bytes(bytes) = value { Some(&**bytes) } else { None };
    Some(match form {
        b"" | b"x" | b"K" if value.number()? == 0 => "(nil)".into(),
        b"" | b"x" | b"K" => format!("{:#x}", value.number()? as u64),
        b"S" | b"F" | b"s" | b"f" => {
            let address = value.number()? as u64;
            let place = symbols(address);
            match (place.symbol.as_deref().map(String::from_utf8_lossy), place.symbol_offset) {
                (Some(name), Some(offset)) if form[0].is_ascii_uppercase() => {
                    format!("{name}+{offset:#x}")
                }
                (Some(name), _) => name.into(),
                _ => format!("{address:#x}"),
            }
        }
        b"I4" => std::net::Ipv4Addr::from(*bytes()?.first_chunk::<4>()?).to_string(),
        b"I6c" => std::net::Ipv6Addr::from(*bytes()?.first_chunk::<16>()?).to_string(),
        b"M" => bytes()?.get(..6)?.chunks(1).map(hex).collect::<Vec<_>>().join(":"),
        _ => return None,
    })
}
