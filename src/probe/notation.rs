//! The `args=` term, in perf probe's notation: `[NAME=]SOURCE[:TYPE]`, with spaces between them.

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::Argument;
use super::debug::Scope;
use crate::arch;
use crate::binary::Binary;
use crate::error::{Failure, suggestion};
use crate::fetch::Type;
use crate::fetch::values::Length;
use crate::model::{Abi, Arithmetic, FileAddress, Home, Operand, parse_integer};
use crate::os::kallsyms;

const MOST_ARGUMENTS: usize = 32;
const DEEPEST_POINTER: usize = 8;

/// What the sources can refer to at one place.
pub struct Context<'a> {
    pub abi: Abi,
    /// Whether the arguments are where the calling convention puts them.
    pub at_entry: bool,
    pub parameters: Vec<Argument>,
    pub scope: Option<Scope<'a>>,
    /// None in the kernel.
    pub binary: Option<&'a Binary>,
    /// Whether the values are read at a return that has a result, which can then be a length.
    pub has_result: bool,
    /// Set for a lasting probe's definition, which names data by its offset in the file.
    pub file_shift: Option<u64>,
}

impl Context<'_> {
    pub fn bare(abi: Abi, at_entry: bool) -> Self {
        Self {
            abi,
            at_entry,
            parameters: Vec::new(),
            scope: None,
            binary: None,
            has_result: false,
            file_shift: Default::default(),
        }
    }
}

pub fn parse(text: &str, context: &Context<'_>) -> Result<Vec<Argument>> {
    let mut arguments: Vec<Argument> = Vec::new();
    for word in text.split([' ', '\t', ',']).filter(|word| !word.is_empty()) {
        match word {
            "$params" => arguments.extend(context.parameters.clone()),
            "$vars" => arguments.extend(
                context.scope.as_ref().map_or_else(|| context.parameters.clone(), Scope::variables),
            ),
            // A return always shows its value.
            _ if word.split(':').next().is_some_and(|source| source.ends_with("$retval")) => {}
            _ => arguments.push(
                argument(word, arguments.len(), context)
                    .map_err(|error| Failure::usage(format!("cannot fetch {word}: {error}")))?,
            ),
        }
    }
    if arguments.len() > MOST_ARGUMENTS {
        bail!("args= names {} values, and the limit is {MOST_ARGUMENTS}", arguments.len());
    }
    match (1..arguments.len()).find(|&index| {
        arguments[..index].iter().any(|earlier| earlier.name == arguments[index].name)
    }) {
        Some(index) => Err(Failure::usage(format!(
            "args= has two values called {}; rename one, as NAME=SOURCE",
            arguments[index].name
        ))),
        None => Ok(arguments),
    }
}

fn argument(word: &str, index: usize, context: &Context<'_>) -> Result<Argument> {
    let (name, rest) = word.split_once('=').map_or((None, word), |(name, rest)| (Some(name), rest));
    let (source, type_name) =
        rest.split_once(':').map_or((rest, None), |(source, kind)| (source, Some(kind)));
    let word_size = context.abi.word_size();
    let counted = type_name.and_then(|name| name.strip_suffix(']')?.split_once('['));
    let content = counted.map(|(content, _)| content).or(type_name).map(str::to_ascii_lowercase);
    let is_bytes = content.as_deref() == Some("bytes");
    // A buffer is found as a string is.
    let type_name = if counted.is_some() || is_bytes { Some("string") } else { type_name };
    let mut found = if source.starts_with(|c: char| c.is_alphabetic() || c == '_' || c == '*') {
        variable(source, context)?
    } else {
        let kind = type_name
            .map_or(Ok(Type::Hex(word_size)), |name| kind_named(name, word_size, word_size))?;
        let operand = match (raw_source(source, context, 0)?, &kind) {
            // Memory is read at the type's own width, and a string is the memory itself.
            (Operand::Load { address, .. }, Type::Text(_)) if !source.starts_with('$') => *address,
            (Operand::Load { address, .. }, _) => address.load(kind.size()),
            (operand, _) => operand,
        };
        Argument::new(format!("arg{}", index + 1), operand, kind)
    };
    if let Some(type_name) = type_name {
        let size = if let Type::Unknown(_) = found.kind { word_size } else { found.kind.size() };
        found = read_as(found, kind_named(type_name, size, word_size)?)?;
    }
    if let Some((_, length)) = counted {
        ensure!(
            is_bytes || content.as_deref() == Some("string"),
            "only string and bytes take a length"
        );
        found.length = Some(length_named(length, context)?);
    }
    if matches!(found.kind, Type::Text(_)) && (is_bytes || found.length.is_some()) {
        ensure!(found.length.is_some(), "bytes needs a length, as in bytes[16]");
        found.kind = Type::Buffer { size: word_size, is_text: !is_bytes };
    }
    Ok(Argument { name: name.map_or(found.name.clone(), String::from), ..found })
}

/// As a string, a slice is its items and an array is its own bytes.
fn read_as(found: Argument, kind: Type) -> Result<Argument> {
    let (home, name) = (found.home(), found.name.clone());
    Ok(match (found.kind.whole(), &kind, &home) {
        (Type::Unknown(_), ..) => found,
        _ if found.kind.is_word() => Argument::new(name, found.operand, kind),
        (Type::Sequence(sequence), Type::Text(_), _) => {
            let [first, length] =
                [sequence.pointer_at, sequence.length_at].map(|at| home.read(at, sequence.word));
            let size = if sequence.has_end {
                length.compute(Arithmetic::Subtract, first.clone())
            } else {
                length.compute(Arithmetic::Multiply, Operand::Constant(sequence.stride as u64))
            };
            Argument {
                length: Some(Length::Given(size, Type::Unsigned(sequence.word))),
                ..Argument::new(name, first, kind)
            }
        }
        (Type::BitField { .. } | Type::PackedString(_) | Type::PrefixedText(_), ..) => {
            bail!("it cannot be read as another type")
        }
        (_, Type::Text(_), Home::Memory(address)) => Argument::new(name, address.clone(), kind),
        (_, Type::Text(_), _) => bail!("it is no pointer, and is not in memory"),
        _ => Argument::at(name, home, kind),
    })
}

fn length_named(text: &str, context: &Context<'_>) -> Result<Length> {
    if let Some(number) = parse_integer(text) {
        let number = u64::try_from(number).ok().context("a length cannot be negative")?;
        return Ok(Length::Given(Operand::Constant(number), Type::Unsigned(8)));
    } else if text == "$retval" {
        ensure!(context.has_result, "$retval is known only in after=, of a function with a result");
        return Ok(Length::Result(Operand::Constant(1)));
    }
    ensure!(!text.contains('['), "a length cannot have a length");
    let Argument { operand, kind, .. } = argument(text, 0, context)?;
    let is_number =
        matches!(kind, Type::Signed(_) | Type::Unsigned(_) | Type::Hex(_) | Type::Unknown(_));
    ensure!(is_number, "{text} is not a whole number, and so no length");
    Ok(Length::Given(operand, kind))
}

fn variable(source: &str, context: &Context<'_>) -> Result<Argument> {
    if let Some(parameter) = context.parameters.iter().find(|parameter| parameter.name == source) {
        return Ok(parameter.clone());
    }
    let names = || context.parameters.iter().map(|parameter| parameter.name.as_str());
    match &context.scope {
        Some(scope) => scope.select(source),
        None if context.parameters.is_empty() => {
            bail!("there is no debug info here, so name a register or $argN")
        }
        None => bail!(
            "the only names here are {}{}",
            names().collect::<Vec<_>>().join(", "),
            suggestion(source, names())
        ),
    }
}

fn raw_source(source: &str, context: &Context<'_>, depth: usize) -> Result<Operand> {
    let word = context.abi.word_size();
    let number = |text: &str| {
        parse_integer(text)
            .map(|number| number as i64)
            .with_context(|| format!("{text} is not a number"))
    };
    let position = |text: &str| {
        text.parse::<u16>()
            .map(usize::from)
            .map_err(|_| anyhow!("{source} must end in a small number"))
    };
    if let Some(name) = source.strip_prefix('%') {
        return arch::register_named(name).with_context(|| {
            format!(
                "no register that can be read is called {name}{}",
                suggestion(name, arch::REGISTER_NAMES)
            )
        });
    }
    if let Some(index) = source.strip_prefix("$arg") {
        let index = position(index)?.checked_sub(1).context("arguments count from 1")?;
        return context
            .at_entry
            .then(|| arch::argument(context.abi, index))
            .context("$argN is known only at the entry of an ordinary function");
    }
    if let Some(index) = source.strip_prefix("$stack") {
        return Ok(if index.is_empty() {
            arch::STACK_POINTER
        } else {
            arch::STACK_POINTER.plus((position(index)? * word) as i64).load(word)
        });
    }
    if let Some(immediate) = source.strip_prefix('\\') {
        return Ok(Operand::Constant(number(immediate)? as u64));
    }
    if let Some((offset, shift)) = source.strip_prefix("@+").zip(context.file_shift) {
        let address = FileAddress((number(offset)? as u64).wrapping_sub(shift));
        return Ok(Operand::Static(address).load(word));
    }
    if let Some(global) = source.strip_prefix('@') {
        let (name, offset) =
            global.find(['+', '-']).map_or((global, "0"), |at| global.split_at(at));
        let address = match (parse_integer(name), context.binary) {
            (Some(address), _) => Operand::Constant(address as u64),
            (None, Some(binary)) => Operand::Static(
                binary
                    .data_symbol(name)
                    .with_context(|| format!("there is no variable called {name}"))?,
            ),
            (None, None) => Operand::KernelSymbol(
                name.into(),
                kallsyms::address_of(name)
                    .with_context(|| format!("the kernel has no symbol called {name}"))?,
            ),
        };
        return Ok(address.plus(number(offset)?).load(word));
    }
    match source.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        Some(_) if depth == DEEPEST_POINTER => {
            bail!("it follows more than {DEEPEST_POINTER} pointers")
        }
        Some((offset, inner)) => {
            // The kernel's mark for user memory says nothing that the address does not.
            let offset = if offset.is_empty() { 0 } else { number(&offset.replace('u', ""))? };
            Ok(raw_source(inner, context, depth + 1)?.plus(offset).load(word))
        }
        None => {
            bail!("it must be a variable, %REGISTER, $argN, $stackN, @SYMBOL or +OFFSET(SOURCE)")
        }
    }
}

/// A bare `u`, `s` or `x` keeps `size`.
fn kind_named(name: &str, size: usize, word_size: usize) -> Result<Type> {
    let name = name.to_ascii_lowercase();
    let (letter, bits) = name.split_at_checked(1).unwrap_or_default();
    let size = match bits {
        "" => Some(size).filter(|&size| size > 0),
        "8" | "16" | "32" | "64" => bits.parse::<usize>().ok().map(|bits| bits / 8),
        _ => None,
    };
    Ok(match (letter, size) {
        _ if name == "string" || name == "ustring" => Type::Text(word_size),
        ("s", Some(size)) => Type::Signed(size),
        ("u", Some(size)) => Type::Unsigned(size),
        ("x", Some(size)) => Type::Hex(size),
        ("f", Some(size @ (4 | 8))) => Type::Float(size),
        _ => bail!(
            "a type must be string, f32, f64, or one of u, s and x with 8, 16, 32 or 64{}",
            suggestion(&name, ["string"])
        ),
    })
}
