//! Registers by name, where arguments are passed, and the operands of SDT markers.

use crate::model::{Abi, FileAddress, Operand};

/// In DWARF order, as the kernel's tracer spells them.
pub const REGISTER_NAMES: [&str; 17] = [
    "ax", "dx", "cx", "bx", "si", "di", "bp", "sp", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15", "ip",
];

pub const FLAGS_NAME: &str = "flags";

/// Each register's place in `pt_regs`, in words.
pub const SAVED_AT: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];

pub const FLAGS_SAVED_AT: usize = 18;

pub const RESULT: Operand = Operand::Register(0);
pub const STACK_POINTER: Operand = Operand::Register(7);
/// Where Go keeps the current goroutine.
pub const GOROUTINE: Operand = Operand::Register(GOROUTINE_REGISTER);
pub const GOROUTINE_REGISTER: usize = 14;
/// Where the vector registers start in what ptrace gives of them, in words.
pub const FIRST_VECTOR_WORD: usize = 20;

/// From a DWARF number of either ABI.
pub fn register(abi: Abi, number: u16) -> Operand {
    let native = match abi {
        Abi::Native if (17..33).contains(&number) => {
            return Operand::Vector(2 * usize::from(number - 17));
        }
        Abi::Native => Some(usize::from(number)).filter(|&number| number < REGISTER_NAMES.len()),
        Abi::Compat => [0, 2, 1, 3, 7, 6, 4, 5].get(usize::from(number)).copied(),
    };
    native.map_or(Operand::Unknown, Operand::Register)
}

/// Any spelling of any width: `di`, `rdi`, `edi`, `dil`, `r8d`, `ah`.
pub fn register_named(name: &str) -> Option<Operand> {
    let name = name.to_ascii_lowercase();
    let known =
        |name: &str| REGISTER_NAMES.iter().position(|known| *known == name).map(Operand::Register);
    match name.as_bytes() {
        b"flags" | b"eflags" | b"rflags" => Some(Operand::Flags),
        [letter @ b'a'..=b'd', b'l'] => known(&format!("{}x", *letter as char)),
        [letter @ b'a'..=b'd', b'h'] => Some(known(&format!("{}x", *letter as char))?.shifted(8)),
        [b'r', b'0'..=b'9', ..] => known(name.trim_end_matches(['d', 'w', 'b', 'l'])),
        [b'r' | b'e', _, _] => known(&name[1..]),
        _ => known(name.trim_end_matches('l')),
    }
}

/// The word on top of the stack, at a function's first instruction and at its last.
pub fn return_address(abi: Abi) -> Operand {
    STACK_POINTER.load(abi.word_size())
}

/// Where an integer or pointer argument is at a function's first instruction, counting from zero.
pub fn argument(abi: Abi, index: usize) -> Operand {
    let registers: &[usize] = if abi == Abi::Native { &super::ARGUMENT_REGISTERS } else { &[] };
    match registers.get(index) {
        Some(&number) => Operand::Register(number),
        None => STACK_POINTER
            .plus(((index - registers.len() + 1) * abi.word_size()) as i64)
            .load(abi.word_size()),
    }
}

/// An operand in AT&T syntax, of `size` bytes. `symbol` gives the address of a global variable.
pub fn marker_operand(
    text: &str,
    size: usize,
    symbol: impl Fn(&str) -> Option<FileAddress>,
) -> Option<Operand> {
    let register = |name: &str| register_named(name.trim().strip_prefix('%')?);
    if let Some(immediate) = text.strip_prefix('$') {
        return displacement(immediate, &symbol);
    }
    if let Some(number) = text.strip_prefix("%xmm") {
        return number
            .parse()
            .ok()
            .filter(|&number: &usize| number < 16)
            .map(|number| Operand::Vector(2 * number));
    }
    let (before, inside) = match text.split_once('(') {
        Some((before, inside)) => (before, inside.strip_suffix(')')?),
        None if text.starts_with('%') => return register(text),
        None => (text, ""),
    };
    let parts: Vec<_> = inside.split(',').map(str::trim).collect();
    let address = match (displacement(before, &symbol)?, parts.as_slice()) {
        (global @ Operand::Static(_), ["%rip"]) | (global, [""]) => global,
        (_, ["%rip", ..]) => return None,
        (Operand::Constant(offset), [base]) => register(base)?.plus(offset as i64),
        // Only a program at a fixed address can name a global beside a register.
        (Operand::Static(FileAddress(offset)), [base]) => register(base)?.plus(offset as i64),
        (
            Operand::Constant(offset) | Operand::Static(FileAddress(offset)),
            [base, index, scale @ ..],
        ) => {
            let Operand::Register(index) = register(index)? else { return None };
            let base = if base.is_empty() { Operand::Constant(0) } else { register(base)? };
            let scale = scale.first().map_or(Some(1), |scale| scale.parse().ok())?;
            Operand::Indexed(Box::new(base.plus(offset as i64)), index, scale)
        }
        _ => return None,
    };
    Some(address.load(size))
}

/// A sum of numbers and at most one symbol, such as `8+table`.
fn displacement(text: &str, symbol: &impl Fn(&str) -> Option<FileAddress>) -> Option<Operand> {
    let (mut base, mut offset) = (Operand::Constant(0), 0_i64);
    for term in text.replace('-', "+-").split('+').map(str::trim).filter(|term| !term.is_empty()) {
        match crate::model::parse_integer(term) {
            Some(number) => offset = offset.wrapping_add(number as i64),
            None if base == Operand::Constant(0) => base = Operand::Static(symbol(term)?),
            None => return None,
        }
    }
    Some(base.plus(offset))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn operand(text: &str) -> Option<Operand> {
        marker_operand(text, 4, |name| (name == "table").then_some(FileAddress(0x1000)))
    }

    #[test]
    fn every_form_of_marker_operand_is_read() {
        let (ax, dx) = (Operand::Register(0), 1);
        assert_eq!(operand("$-5"), Some(Operand::Constant(-5_i64 as u64)));
        assert_eq!(operand("%r9w"), Some(Operand::Register(9)));
        assert_eq!(operand("%sil"), Some(Operand::Register(4)));
        assert_eq!(operand("-0x10(%rax)"), Some(ax.clone().plus(-16).load(4)));
        assert_eq!(operand("8+table(%rip)"), Some(Operand::Static(FileAddress(0x1008)).load(4)));
        assert_eq!(
            operand("4(%rax,%rdx,8)"),
            Some(Operand::Indexed(Box::new(ax.plus(4)), dx, 8).load(4))
        );
        assert_eq!(
            operand("table(,%rdx,4)"),
            Some(Operand::Indexed(Box::new(Operand::Constant(0x1000)), dx, 4).load(4))
        );
        assert_eq!(
            [operand("%xmm16"), operand("%fs:16"), operand("other(%rip)"), operand("8(%rip)")],
            [None, None, None, None]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(3000))]

        #[test]
        fn a_memory_operand_is_read_at_its_size_or_not_at_all(text in r"(%rax|%ah|%r|table|0x|é|[$%(),+\-1 ]){0,8}") {
            if let Some(found @ Operand::Load { .. }) = operand(&text) {
                prop_assert_eq!(found.size(), 4);
            }
        }
    }
}
