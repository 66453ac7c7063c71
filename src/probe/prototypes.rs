//! The parameters of common functions of the C library and of TLS libraries.
//!
//! They need no debug info, and say what that cannot: which pointer is a buffer, and how long.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use super::Argument;
use super::prototype_table::PROTOTYPES;
use crate::abi::{self, Direction};
use crate::arch;
use crate::fetch::values::Length;
use crate::fetch::{Type, formatted};
use crate::model::{Abi, Arithmetic, Home, Operand, Piece, Reason};

pub struct Prototype {
    pub parameters: Vec<Argument>,
    /// What is read at the return.
    pub outputs: Vec<Argument>,
    pub result: Option<Type>,
}

/// Whether no other library would give a function this name.
pub fn is_distinctive(function: &str) -> bool {
    function.starts_with("SSL_") || function.starts_with("gnutls_")
}

fn plain(letter: char, word: usize) -> Option<Type> {
    match letter {
        'i' => Some(Type::Signed(4)),
        'u' => Some(Type::Unsigned(4)),
        'l' => Some(Type::Signed(word)),
        'z' => Some(Type::Unsigned(word)),
        'p' => Some(Type::Pointer(word)),
        'c' => Some(Type::Function { size: word, is_closure: false }),
        'x' => Some(Type::Hex(word)),
        // 32-bit code returns these in two registers.
        'q' | 'Q' if word < 8 => Some(Type::Unknown(Reason::Convention)),
        'q' => Some(Type::Signed(8)),
        'Q' => Some(Type::Unsigned(8)),
        'D' | 'F' if word < 8 => Some(Type::Unknown(Reason::OtherType)),
        'D' => Some(Type::Float(8)),
        'F' => Some(Type::Float(4)),
        's' | 'f' => Some(Type::Text(word)),
        _ => None,
    }
}

/// The parameters and the result.
fn row(function: &str) -> Option<(&'static str, char)> {
    static ROWS: LazyLock<HashMap<&str, (&str, char)>> = LazyLock::new(|| {
        let rows = |&(names, listed, result): &(&'static str, _, _)| {
            names.split(' ').map(move |name| (name, (listed, result)))
        };
        PROTOTYPES.iter().flat_map(rows).collect()
    });
    ROWS.get(function).copied()
}

/// What follows the format of a function like printf. In 32-bit code, floats lie among the words.
pub fn formatted(function: &str, abi: Abi) -> Option<Argument> {
    if abi != Abi::Native {
        return None;
    }
    let mut listed = row(function)?.0.split(' ');
    let position = listed.position(|parameter| parameter.starts_with("f:"))?;
    let word = |index| Piece { offset: 0, size: 8, operand: arch::argument(abi, position + index) };
    let format = Argument::new("...".into(), word(0).operand, Type::Formatted);
    Some(Argument { pieces: (1..=formatted::MOST_WORDS).map(word).collect(), ..format })
}

/// `declared` are the parameters that debug info has, whose names and plain types are kept.
pub fn find(function: &str, abi: Abi, declared: &[Argument], follows: bool) -> Option<Prototype> {
    let (listed, result) = row(function)?;
    let listed: Vec<_> =
        listed.split_whitespace().filter_map(|text| text.split_once(':')).collect();
    if !declared.is_empty() && declared.len() != listed.len() {
        return None;
    }
    let (word, codes) = (abi.word_size(), Vec::from_iter(listed.iter().map(|(code, _)| *code)));
    let mut found =
        Prototype { parameters: Vec::new(), outputs: Vec::new(), result: plain(result, word) };
    let is_float = |code: &&&str| matches!(**code, "D" | "F");
    // In 32-bit code, floats lie among the words.
    if abi != Abi::Native && codes.iter().any(|code| is_float(&code)) {
        return declared.is_empty().then_some(found);
    }
    for (position, (code, name)) in listed.iter().enumerate() {
        let kind =
            code.parse().ok().and_then(|letter| plain(letter, word)).unwrap_or(Type::Pointer(word));
        let floats = codes[..position].iter().filter(is_float).count();
        let register = if is_float(&code) {
            Operand::Vector(2 * floats)
        } else {
            arch::argument(abi, position - floats)
        };
        let usual = match declared.get(position) {
            Some(declared) => declared.clone(),
            None if register.is_in_vector() => {
                Argument::at((*name).into(), Home::of_word(register, kind.size()), kind)
            }
            None => Argument::new((*name).into(), register, kind),
        };
        match special(&codes, position, abi).map(|(argument, is_output)| {
            (Argument { name: usual.name.clone(), ..argument }, is_output)
        }) {
            Some((output, true)) => {
                found.outputs.extend(follows.then_some(output));
                found.parameters.push(usual);
            }
            Some((input, _)) if follows || matches!(input.kind, Type::OfCall { .. }) => {
                found.parameters.push(input)
            }
            _ => found.parameters.push(usual),
        }
    }
    Some(found)
}

/// A parameter that is more than its C type, and whether it is read at the return.
fn special(codes: &[&str], position: usize, abi: Abi) -> Option<(Argument, bool)> {
    let (code, word) = (codes[position], abi.word_size());
    let at = |digit: char| Some(arch::argument(abi, digit.to_digit(10)? as usize));
    let argument = |kind, length| Argument {
        length,
        ..Argument::new(String::new(), arch::argument(abi, position), kind)
    };
    let followed = |target| Type::Followed { size: word, target: Rc::new(target) };
    if let Some((call, index)) = code.split_once('.') {
        let (index, (_, found)) =
            (index.parse().ok()?, abi::calls(abi).find(|(_, found)| found.name == call)?);
        let like = |size| Type::OfCall { abi, call: call.into(), position: index, size };
        return match found.args.get(index).map(|member| member.kind.usual()) {
            // A 32-bit library's structures are not the kernel's.
            Some(abi::Type::Pointer(direction, kind)) => (abi == Abi::Native).then(|| {
                let is_output = !matches!(direction, Direction::In);
                (
                    Argument {
                        needs_success: is_output,
                        ..argument(followed(like(kind.size(abi))), None)
                    },
                    is_output,
                )
            }),
            Some(abi::Type::Buffer(..)) => {
                let length = Length::Given(arch::argument(abi, position + 1), Type::Unsigned(4));
                Some((
                    argument(followed(like(size_of::<libc::sockaddr_storage>())), Some(length)),
                    false,
                ))
            }
            Some(_) => Some((argument(like(4), None), false)),
            None => Some((argument(Type::Signed(4), None), false)),
        };
    }
    let (buffer, mut digits) = (Type::Buffer { size: word, is_text: true }, code.chars().skip(1));
    let product = code
        .chars()
        .skip(1)
        .filter_map(at)
        .reduce(|first, second| first.compute(Arithmetic::Multiply, second));
    match code.chars().next()? {
        'b' => {
            let kind = plain(codes[digits.next()?.to_digit(10)? as usize].parse().ok()?, word)?;
            Some((argument(followed(buffer), Some(Length::Given(product?, kind))), false))
        }
        'r' => Some((
            argument(buffer, Some(Length::Result(product.unwrap_or(Operand::Constant(1))))),
            true,
        )),
        'R' => Some((argument(buffer, Some(Length::Stored(product?, Type::Unsigned(word)))), true)),
        _ => None,
    }
}
