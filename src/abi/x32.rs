//! x32: x86-64's calls with one more bit in their number, for programs with 32-bit pointers.

use super::Call;
use crate::model::Abi;

const BIT: u32 = 0x4000_0000;
const FIRST_OWN: u32 = 512;

/// The calls whose structures differ, and that so have numbers of their own.
#[rustfmt::skip]
const OWN: [&str; 36] = [
    "rt_sigaction", "rt_sigreturn", "ioctl", "readv", "writev", "recvfrom", "sendmsg", "recvmsg",
    "execve", "ptrace", "rt_sigpending", "rt_sigtimedwait", "rt_sigqueueinfo", "sigaltstack",
    "timer_create", "mq_notify", "kexec_load", "waitid", "set_robust_list", "get_robust_list",
    "vmsplice", "move_pages", "preadv", "pwritev", "rt_tgsigqueueinfo", "recvmmsg", "sendmmsg",
    "process_vm_readv", "process_vm_writev", "setsockopt", "getsockopt", "execveat", "io_setup",
    "io_submit", "preadv2", "pwritev2",
];

pub struct X32Call {
    /// The 64-bit call of the same name, and its number.
    pub row: &'static Call,
    pub native_number: u32,
    /// It has the 64-bit number of a call that x32 numbers differently.
    pub is_64_bit_only: bool,
}

pub fn call(abi: Abi, number: u32) -> Option<X32Call> {
    if !cfg!(target_arch = "x86_64") || abi != Abi::Native || number & BIT == 0 {
        return None;
    }
    let number = Some(number - BIT).filter(|&number| number < super::NUMBERS)?;
    let own = number.checked_sub(FIRST_OWN).and_then(|index| OWN.get(index as usize));
    let (native_number, row) = match own {
        Some(name) => super::calls(abi).find(|(_, call)| call.name == *name)?,
        None => (number, super::lookup(abi, number)?),
    };
    Some(X32Call { row, native_number, is_64_bit_only: own.is_none() && OWN.contains(&row.name) })
}
