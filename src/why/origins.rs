//! Causes that the kernel's own returns tell: the function that made the error, or a security module.

use super::Failure;
use crate::abi::errno;
use crate::model::{Cause, OPAQUE_ERRORS, SlotKind, Why, little_endian, security_module_of};
use crate::os::kallsyms;

const MOST_CALLERS: usize = 6;

/// The function, and then its callers within the system call.
fn functions(failure: &Failure<'_>) -> Option<Vec<&'static str>> {
    let (_, chain) = failure.call.exit?.copied.of_kind(SlotKind::KernelChain).next()?;
    let addresses = chain.chunks_exact(8).map(little_endian).take_while(|address| *address != 0);
    // A return address can lie just past its function's end.
    let symbols = addresses.enumerate().filter_map(|(depth, address)| {
        kallsyms::containing(kallsyms::functions(), address - u64::from(depth > 0))
    });
    let is_hook = |name: &&str| ["arch_rethook_trampoline", "return_to_handler"].contains(name);
    let is_dispatcher = |name: &&str| name.ends_with("_sys_call") || name.contains("_syscall_");
    let names = symbols.map(|symbol| symbol.name).filter(|name| !is_hook(name));
    Some(names.take_while(|name| !is_dispatcher(name)).collect())
}

pub fn security_module(failure: &Failure<'_>) -> Option<Why> {
    if ![libc::EACCES, libc::EPERM].contains(&failure.errno) {
        return None;
    }
    let mut outwards_in = functions(failure)?.into_iter().rev();
    let (module, hook) = outwards_in.find_map(|name| Some((security_module_of(name)?, name)))?;
    Some(Why::new(Cause::Lsm, module, format!("{module} refuses it, in {hook}")).told_by_kernel())
}

pub fn function(failure: &Failure<'_>) -> Option<Why> {
    if !OPAQUE_ERRORS.contains(&failure.errno) || is_an_answer(failure) {
        return None;
    }
    let functions = functions(failure)?;
    let (origin, callers) = functions.split_first()?;
    let error = errno::describe(failure.errno as u32).name;
    let mut text = format!("{error} arose within the kernel's {origin}");
    if !callers.is_empty() {
        text +=
            &format!(", called from {}", callers[..callers.len().min(MOST_CALLERS)].join(" < "));
    }
    Some(Why::new(Cause::Kernel, origin, text).told_by_kernel())
}

/// These fail to say "no": it is no link, or the kernel or the file system lacks that feature.
fn is_an_answer(failure: &Failure<'_>) -> bool {
    let name = failure.name();
    let asks_for_capability =
        name == "prctl" && failure.call.entry.registers[0] as i32 == libc::PR_CAPBSET_READ;
    asks_for_capability
        || ["readlink", "readlinkat", "arch_prctl"].contains(&name)
        || name.ends_with("getxattr")
        || name.ends_with("listxattr")
}
