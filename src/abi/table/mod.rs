//! The rows, by family. A call's number comes from `arch`, by its name.

mod bpf;
mod compat;
mod control;
mod file;
mod io;
mod ioctl;
mod ipc;
mod keys;
mod memory;
mod mount;
mod net;
mod perf;
mod prctl;
mod process;
mod ptrace;
mod rings;
mod signal;
mod system;

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::Call;
use crate::arch;
use crate::model::Abi;

/// Every call's number is below this.
pub const NUMBERS: u32 = 640;

pub use ioctl::IOCTL;
pub use net::packed_call;

static FAMILIES: [&[Call]; 11] = [
    file::CALLS,
    io::CALLS,
    ipc::CALLS,
    memory::CALLS,
    mount::CALLS,
    rings::CALLS,
    net::CALLS,
    process::CALLS,
    signal::CALLS,
    system::CALLS,
    compat::ONLY,
];

#[inline]
pub fn lookup(abi: Abi, number: u32) -> Option<&'static Call> {
    by_number(abi).get(number as usize).copied().flatten()
}

/// Each call of an ABI, with its number.
pub fn calls(abi: Abi) -> impl Iterator<Item = (u32, &'static Call)> {
    (0..).zip(by_number(abi)).filter_map(|(number, call)| Some((number, (*call)?)))
}

fn by_number(abi: Abi) -> &'static [Option<&'static Call>] {
    static TABLES: [OnceLock<Vec<Option<&Call>>>; 2] = [OnceLock::new(), OnceLock::new()];
    TABLES[abi as usize].get_or_init(|| {
        let overrides = if abi == Abi::Compat { compat::DIFFERENT } else { &[] };
        // The 32-bit ABI's order is also that of some native ones.
        let clone = compat::DIFFERENT
            .iter()
            .filter(|call| call.name == "clone" && arch::CLONE_HAS_TLS_FIRST);
        let rows = FAMILIES.iter().copied().flatten().chain(clone).chain(overrides);
        let by_name: FxHashMap<_, _> = rows.map(|call| (call.name, call)).collect();
        let row = |number| by_name.get(arch::syscall_name(abi, number)?).copied();
        (0..NUMBERS).map(row).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_numbered_call_has_a_row() {
        for abi in [Abi::Native, Abi::Compat] {
            let missing: Vec<_> = (0..NUMBERS)
                .filter(|&number| lookup(abi, number).is_none())
                .filter_map(|number| arch::syscall_name(abi, number))
                .collect();
            assert_eq!(missing, [""; 0], "{abi:?}");
        }
    }

    #[test]
    fn no_call_has_more_arguments_than_registers() {
        for abi in [Abi::Native, Abi::Compat] {
            for (_, call) in calls(abi) {
                for signature in call.specific().map(|(_, found)| found).chain([call.general()]) {
                    let used: usize =
                        signature.args(abi).map(|(_, arg)| arg.kind.registers(abi)).sum();
                    assert!(used <= 6, "{} on {abi:?}", call.name);
                }
            }
        }
    }
}
