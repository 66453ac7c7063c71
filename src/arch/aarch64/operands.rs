//! Registers by name, where arguments are passed, and the operands of SDT markers.

use crate::model::{Abi, FileAddress, Operand, parse_integer};

/// In DWARF order, as the kernel's tracer spells them.
pub const REGISTER_NAMES: [&str; 33] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
    "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27",
    "x28", "x29", "x30", "sp", "pc",
];
pub const FLAGS_NAME: &str = "pstate";

/// The place of the flags in `pt_regs`, in words.
pub const FLAGS_SAVED_AT: usize = 33;

/// Each register's place in `pt_regs`, in words.
pub const SAVED_AT: [usize; 33] = {
    let (mut places, mut number) = ([0; 33], 0);
    while number < places.len() {
        places[number] = number;
        number += 1;
    }
    places
};

pub const RESULT: Operand = Operand::Register(0);
pub const STACK_POINTER: Operand = Operand::Register(31);
/// Where Go keeps the current goroutine.
pub const GOROUTINE: Operand = Operand::Register(GOROUTINE_REGISTER);
pub const GOROUTINE_REGISTER: usize = 28;
/// Where the vector registers start in what ptrace gives of them, in words.
pub const FIRST_VECTOR_WORD: usize = 0;

/// From a DWARF number.
pub fn register(_abi: Abi, number: u16) -> Operand {
    if usize::from(number) < REGISTER_NAMES.len() {
        Operand::Register(number.into())
    } else if (64..96).contains(&number) {
        Operand::Vector(2 * usize::from(number - 64))
    } else {
        Operand::Unknown
    }
}

/// Either width: `x3`, `w3`, `sp`, `lr`.
pub fn register_named(name: &str) -> Option<Operand> {
    let name = match name.to_ascii_lowercase().as_str() {
        "pstate" | "flags" => return Some(Operand::Flags),
        "xzr" | "wzr" => return Some(Operand::Constant(0)),
        "fp" => "x29".into(),
        "lr" => "x30".into(),
        "wsp" => "sp".into(),
        name => name.strip_prefix('w').map_or(name.into(), |number| format!("x{number}")),
    };
    REGISTER_NAMES.iter().position(|known| *known == name).map(Operand::Register)
}

/// The link register, at a function's first instruction and at its last.
pub fn return_address(_abi: Abi) -> Operand {
    Operand::Register(30)
}

/// Where an integer or pointer argument is at a function's first instruction, counting from zero.
pub fn argument(_abi: Abi, index: usize) -> Operand {
    match index.checked_sub(8) {
        None => Operand::Register(index),
        Some(slot) => STACK_POINTER.plus(8 * slot as i64).load(8),
    }
}

/// An operand of `size` bytes. `symbol` gives the address of a global variable.
pub fn marker_operand(
    text: &str,
    size: usize,
    symbol: impl Fn(&str) -> Option<FileAddress>,
) -> Option<Operand> {
    let number =
        |text: &str| parse_integer(text.trim_start_matches('#').trim()).map(|number| number as i64);
    if let Some(number) =
        text.strip_prefix(['v', 'd', 's']).and_then(|number| number.parse::<usize>().ok())
    {
        return (number < 32).then(|| Operand::Vector(2 * number));
    }
    let Some(inside) = text.strip_prefix('[') else {
        return number(text)
            .map(|bits| Operand::Constant(bits as u64))
            .or_else(|| register_named(text));
    };
    let parts: Vec<_> = inside.strip_suffix(']')?.split(',').map(str::trim).collect();
    let base = register_named(parts[0])?;
    let address = match parts[1..] {
        [] => base,
        // The register holds the variable's page.
        [low] if low.contains(":lo12:") => {
            let named = low.split_once(":lo12:")?.1;
            let (name, offset) = named
                .split_once('+')
                .map_or(Some((named, 0)), |(name, offset)| Some((name, number(offset)?)))?;
            Operand::Static(symbol(name)?).plus(offset)
        }
        [offset] if number(offset).is_some() => base.plus(number(offset)?),
        // An index of 32 bits would have to be widened.
        [index, ref shift @ ..] if index.starts_with('x') && shift.len() < 2 => {
            let Operand::Register(index) = register_named(index)? else { return None };
            let shift =
                shift.first().map_or(Some(0), |shift| number(shift.strip_prefix("lsl")?.trim()))?;
            Operand::Indexed(Box::new(base), index, 1_u8.checked_shl(shift.try_into().ok()?)?)
        }
        _ => return None,
    };
    Some(address.load(size))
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
        let x1 = Operand::Register(1);
        assert_eq!(operand("-5"), Some(Operand::Constant(-5_i64 as u64)));
        assert_eq!(operand("w19"), Some(Operand::Register(19)));
        assert_eq!(operand("[sp,16]"), Some(STACK_POINTER.plus(16).load(4)));
        assert_eq!(operand("[x1,#-8]"), Some(x1.clone().plus(-8).load(4)));
        assert_eq!(
            operand("[x0,#:lo12:table+8]"),
            Some(Operand::Static(FileAddress(0x1008)).load(4))
        );
        assert_eq!(operand("[x1,x2,lsl 3]"), Some(Operand::Indexed(Box::new(x1), 2, 8).load(4)));
        assert_eq!(
            [operand("d32"), operand("[x1,w2,sxtw 2]"), operand("[x0,#:lo12:other]")],
            [None, None, None]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(3000))]

        #[test]
        fn a_memory_operand_is_read_at_its_size_or_not_at_all(text in r"(x1|w2|sp|lsl|:lo12:|table|é|[\[\]#,+\-9 ]){0,9}") {
            if let Some(found @ Operand::Load { .. }) = operand(&text) {
                prop_assert_eq!(found.size(), 4);
            }
        }
    }
}
