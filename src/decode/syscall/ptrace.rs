//! What a tracer asks of its tracee.

use super::memory::{Memory, Raw};
use super::socket::explained;
use super::{Decoder, number};
use crate::abi::names::process::{AUDIT_ARCH, STOP_KIND};
use crate::abi::{self, layouts};
use crate::model::{Abi, Value};

/// The audit numbers of this machine's ABIs.
const ARCHITECTURES: &[(u64, Abi)] = if cfg!(target_arch = "x86_64") {
    &[(0xc000_003e, Abi::Native), (0x4000_0003, Abi::Compat)]
} else {
    &[(0xc000_00b7, Abi::Native)]
};

/// The registers of x86-64 that have names as offsets, in their order.
const REGISTERS: [&str; 21] = [
    "R15", "R14", "R13", "R12", "RBP", "RBX", "R11", "R10", "R9", "R8", "RAX", "RCX", "RDX", "RSI",
    "RDI", "ORIG_RAX", "RIP", "CS", "EFL", "RSP", "SS",
];
const USER_FIELDS: [(u64, &str); 14] = [
    (216, "u_fpvalid"),
    (224, "i387"),
    (736, "u_tsize"),
    (744, "u_dsize"),
    (752, "u_ssize"),
    (760, "start_code"),
    (768, "start_stack"),
    (776, "signal"),
    (784, "reserved"),
    (792, "u_ar0"),
    (800, "u_fpstate"),
    (808, "magic"),
    (816, "u_comm"),
    (848, "u_debugreg"),
];
const USER_SIZE: u64 = 912;

/// An offset in x86-64's `struct user`, from the last place before it that has a name.
pub fn user_offset(offset: u64, abi: Abi) -> Value {
    let (start, name) = match USER_FIELDS.iter().rfind(|(start, _)| *start <= offset) {
        _ if !cfg!(target_arch = "x86_64") || abi != Abi::Native || offset > USER_SIZE => {
            return Value::Address(offset);
        }
        _ if offset == USER_SIZE => (USER_SIZE, "sizeof(struct user)".to_owned()),
        Some((start, field)) => (*start, format!("offsetof(struct user, {field})")),
        None => {
            let index = (offset as usize / 8).min(REGISTERS.len() - 1);
            (8 * index as u64, format!("8*{}", REGISTERS[index]))
        }
    };
    let name = if offset == start { name } else { format!("{name}+{}", offset - start) };
    let named = Value::Enumerated(name.into(), offset as i64);
    Value::by_style(Value::Address(offset), named.clone(), named)
}

/// A call's number in the ABI that `arch` names, as a program with words of this size would write it.
pub fn call_number(number: u64, arch: u64, word: usize) -> Value {
    let abi = ARCHITECTURES.iter().find(|(known, _)| *known == arch).map(|(_, abi)| *abi);
    match abi.and_then(|abi| Some((abi, abi::lookup(abi, number.try_into().ok()?)?.name))) {
        Some((abi, name)) if abi.word_size() == word => {
            Value::Numbered(format!("__NR_{name}").into(), number as i64)
        }
        Some((_, name)) => explained(Value::Uint(number), name.into()),
        None => Value::Uint(number),
    }
}

impl<'a> Decoder<'a> {
    /// As much of a `struct ptrace_syscall_info` as there is.
    pub(super) fn syscall_info(&self, bytes: &[u8], memory: Memory<'a>) -> Option<Value> {
        let (raw, kind) = (Raw(bytes), *bytes.first()?);
        let field = |name, end, value| (bytes.len() >= end).then_some((name, value));
        let call = [
            field("nr", 32, call_number(raw.unsigned(24, 8), raw.unsigned(4, 4), self.word())),
            field("args", 40, self.stored(&layouts::SYSCALL_ARGUMENTS, raw.slice(32, 48), memory)),
            if kind == 3 { field("ret_data", 84, raw.uint(80)) } else { None },
        ];
        let (result, is_error) = (raw.signed(24, 8), raw.unsigned(32, 1));
        let exit = [
            field(
                "rval",
                32,
                if is_error != 0 && result < 0 {
                    number::errno(result)
                } else {
                    Value::Int(result)
                },
            ),
            field("is_error", 33, Value::Uint(is_error)),
        ];
        let details = match kind {
            1 => field("entry", 32, Value::record(call.into_iter().flatten())),
            2 => field("exit", 32, Value::record(exit.into_iter().flatten())),
            3 => field("seccomp", 32, Value::record(call.into_iter().flatten())),
            _ => None,
        };
        let if_set = |name, at, size| match raw.unsigned(at, size) {
            bits @ 1.. => Some((name, Value::Hex(bits))),
            _ => None,
        };
        let fields = [
            field("op", 1, Value::constant(kind.into(), &STOP_KIND)),
            if_set("reserved", 1, 1),
            if_set("flags", 2, 2),
            field("arch", 8, Value::constant(raw.unsigned(4, 4), &AUDIT_ARCH)),
            field("instruction_pointer", 16, Value::Address(raw.unsigned(8, 8))),
            field("stack_pointer", 24, Value::Address(raw.unsigned(16, 8))),
            details,
        ];
        Some(Value::record(fields.into_iter().flatten()))
    }
}
