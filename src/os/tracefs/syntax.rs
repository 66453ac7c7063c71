//! Operands as probe definitions spell them (Documentation/trace/kprobetrace.rst).

use crate::arch;
use crate::model::Operand;

/// None if the kernel has no way to fetch it. A file's data is named by the offset that it would
/// have in the file if it lay in the probed segment: its address plus `file_shift`.
pub fn spell(operand: &Operand, file_shift: u64) -> Option<String> {
    match operand {
        Operand::Constant(value) => Some(format!("\\{value:#x}")),
        Operand::Register(number) => Some(format!("%{}", arch::REGISTER_NAMES.get(*number)?)),
        Operand::Flags => Some(format!("%{}", arch::FLAGS_NAME)),
        Operand::Load { address, .. } => spell_at(address, file_shift),
        _ => None,
    }
}

/// What is stored at `address`, a string included.
pub fn spell_at(address: &Operand, file_shift: u64) -> Option<String> {
    /// The kernel's fetch programs are short.
    const LONGEST: usize = 60;
    let text = match address.split() {
        (Operand::Static(at), offset) => {
            format!("@+{:#x}", at.0.wrapping_add(file_shift).wrapping_add_signed(offset))
        }
        (Operand::KernelSymbol(name, _), offset) => format!("@{name}{offset:+}"),
        (Operand::Constant(at), _) => format!("@{at:#x}"),
        // Only the last read of a chain can be narrow.
        (base, offset) if base.size() == 8 => format!("{offset:+}({})", spell(base, file_shift)?),
        _ => return None,
    };
    (text.len() <= LONGEST - 8).then_some(text)
}
