//! The kernel functions whose returns `origins.h` hooks, to find where an error arose.
//!
//! A hook slows its function for the whole machine. So only those get one whose own code has the
//! number of an error that needs explaining, and the entry points of the security modules.

use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::capture::Unsupported;
use crate::model::{OPAQUE_ERRORS, security_module_of};
use crate::os::btf::{KernelTypes, Returned};
use crate::os::kallsyms::{self, KernelSymbol};
use crate::os::kernel_code::KernelCode;
use crate::os::tracefs::Tracefs;

/// Only a kernel that can hook many returns at once has this.
pub const SIGN_OF_SUPPORT: &str = "register_fprobe_ips";

/// The hooks themselves run these, or they run where no hook may.
const UNSAFE_STARTS: [&str; 10] = [
    "ftrace_",
    "fgraph_",
    "fprobe_",
    "kprobe_",
    "rethook_",
    "rcu_",
    "bpf_get_",
    "bpf_probe_read",
    "cpuidle_",
    "acpi_",
];

/// The kernel's code and tracefs, which the choice needs.
fn sources(kernel: &KernelTypes) -> Result<(KernelCode, Tracefs), Unsupported> {
    if !cfg!(target_arch = "x86_64") {
        return Err(Unsupported::new("rtrace finds them only on x86-64", "use kprobe: events"));
    } else if kernel.function_id(SIGN_OF_SUPPORT).is_none() {
        let cause = "this kernel cannot hook many returns at once";
        return Err(Unsupported::new(cause, "it needs CONFIG_FPROBE"));
    }
    let sees_addresses = kallsyms::anchor().is_some_and(|(_, address)| address != 0);
    KernelCode::open().ok().filter(|_| sees_addresses).zip(Tracefs::open().ok()).ok_or_else(|| {
        Unsupported::new(
            "this process may not read /proc/kcore, /proc/kallsyms and tracefs",
            "run rtrace as root, outside any container",
        )
    })
}

pub fn check() -> Result<(), Unsupported> {
    let kernel = KernelTypes::read(&[], &[SIGN_OF_SUPPORT]);
    sources(&kernel.map_err(|error| Unsupported::new(error.to_string(), "mount sysfs"))?).map(drop)
}

/// Their addresses. None where they cannot be hooked, which `doctor` explains.
pub fn choose(kernel: &KernelTypes) -> Option<Vec<u64>> {
    let (code, tracefs) = sources(kernel).ok()?;
    let all = kallsyms::functions();
    let start = kallsyms::address_of("_stext")?;
    let text = code.read(start..kallsyms::address_of("_etext")?).ok()?;
    let makers = places_of_errors(text).filter_map(|at| kallsyms::containing(all, start + at));
    let guards = all.iter().filter(|it| security_module_of(it.name).is_some());
    let wanted: FxHashMap<_, _> =
        makers.chain(guards).filter(|it| is_safe(it)).map(|it| (it.name, it.address)).collect();

    // One function that cannot be hooked fails them all, and tracefs and BTF know only names.
    let mut namesakes = FxHashMap::<_, u32>::default();
    for symbol in all.iter().filter(|symbol| wanted.contains_key(symbol.name)) {
        *namesakes.entry(symbol.name).or_default() += 1;
    }
    let listing = tracefs.traceable_functions()?;
    let traceable: FxHashSet<_> = listing.lines().collect();
    let mut names: Vec<_> = wanted.keys().copied().collect();
    names.retain(|name| namesakes[name] == 1 && traceable.contains(name));

    let types = KernelTypes::read(&[], &names).ok()?;
    names.retain(|name| {
        matches!(types.result(name), Some(Returned::Pointer | Returned::Integer(4 | 8, _)))
    });
    Some(names.iter().map(|name| wanted[name]).collect())
}

fn is_safe(function: &KernelSymbol) -> bool {
    let name = function.name.trim_start_matches('_');
    function.module.is_empty() && !UNSAFE_STARTS.iter().any(|start| name.starts_with(start))
}

/// Where x86-64 code has such an error as a 32-bit operand. A chance match only costs a hook.
fn places_of_errors(code: &[u8]) -> impl Iterator<Item = u64> {
    let upper_bytes = memmem::find_iter(code, &[0xff; 3]);
    let is_error = |at: &usize| OPAQUE_ERRORS.contains(&-i32::from(code[*at] as i8));
    upper_bytes.filter_map(|at| at.checked_sub(1)).filter(is_error).map(|at| at as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_wanted_errors_are_found() {
        // mov $-EINVAL, %eax; mov $-ENOMEM, %eax; mov $-EOPNOTSUPP, %rax
        let code = b"\xb8\xea\xff\xff\xff\xb8\xf4\xff\xff\xff\x48\xc7\xc0\xa1\xff\xff\xff";
        assert_eq!(Vec::from_iter(super::places_of_errors(code)), [1, 13]);
    }
}
