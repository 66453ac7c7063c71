//! Where V8 keeps what is needed: from the constants that it exports, or else as data.

use serde::{Deserialize, Serialize};

use crate::binary::Binary;
use crate::model::{Abi, FileAddress, little_endian};

/// The words of a frame, counted from its frame pointer. The first is a function's context, or
/// else a number that says which other kind of frame it is.
pub const CONTEXT_SLOT: i64 = -1;
pub const FUNCTION_SLOT: i64 = -2;
/// These are only in frames that are not optimised.
pub const BYTECODE_SLOT: i64 = -4;
pub const OFFSET_SLOT: i64 = -5;
/// The DWARF number of the register that points at the isolate's roots.
pub const ROOT_REGISTER: usize = if cfg!(target_arch = "aarch64") { 26 } else { 13 };

/// Offsets that are the same in all the versions.
pub const MAP_TYPE: u64 = 12;
pub const ARRAY_LENGTH: u64 = 8;
pub const ARRAY_ITEMS: u64 = 16;
pub const FEEDBACK_FUNCTION: u64 = 24;
pub const FUNCTION_DATA: u64 = 8;
pub const SCRIPT_SOURCE: u64 = 8;
pub const SCRIPT_NAME: u64 = 16;
pub const SCRIPT_FIRST_LINE: u64 = 24;
pub const SCRIPT_ID: u64 = 64;
pub const SCRIPT_FUNCTIONS: u64 = 88;

/// What the exported constants do not say of one version.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Version {
    pub number: (u64, u64),
    node: u32,
    pub bytecode_positions: u64,
    pub feedback_slot: i64,
    /// That of baseline code is its bytecode, and that of optimised code is for deoptimising.
    pub code_data: u64,
    pub code_table: u64,
    pub code_flags: u64,
    pub code_size: u64,
    pub scope_flags: u64,
    /// Where the variables start in a scope, and the type of scope that has one word more before them.
    pub scope_variables: u64,
    pub module_scope: Option<u64>,
    /// Where a table of safepoints has its length.
    pub safepoint_count: u64,
}

const VERSIONS: [Version; 3] = [
    Version {
        number: (11, 3),
        node: 20,
        bytecode_positions: 32,
        feedback_slot: -5,
        code_data: 16,
        code_table: 24,
        code_flags: 48,
        code_size: 56,
        scope_flags: 12,
        scope_variables: 32,
        module_scope: None,
        safepoint_count: 0,
    },
    Version {
        number: (12, 4),
        node: 22,
        bytecode_positions: 24,
        feedback_slot: -6,
        code_data: 8,
        code_table: 16,
        code_flags: 48,
        code_size: 52,
        scope_flags: 12,
        scope_variables: 32,
        module_scope: Some(3),
        safepoint_count: 0,
    },
    Version {
        number: (13, 6),
        node: 24,
        bytecode_positions: 24,
        feedback_slot: -6,
        code_data: 8,
        code_table: 16,
        code_flags: 52,
        code_size: 56,
        scope_flags: 8,
        scope_variables: 48,
        module_scope: Some(5),
        safepoint_count: 4,
    },
];

#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub version: Version,
    pub types: Types,
    pub closure_function: u64,
    pub function_name: u64,
    pub function_script: u64,
    pub bytecode_start: u64,
    pub instructions_start: u64,
    /// A kind of code. The next two are those of the optimising compilers, Maglev first.
    pub baseline: u64,
    /// Indices in the data for deoptimising.
    pub literals_index: u64,
    pub function_index: u64,
    pub inlinings_index: u64,
    /// Three rows, by the width of the operands. Empty if the file does not name that table.
    pub bytecode_sizes: Vec<u8>,
}

/// The numbers by which an object's map tells its type.
#[derive(Serialize, Deserialize)]
pub struct Types {
    pub first_non_string: u64,
    pub closures: [u64; 2],
    pub function: u64,
    pub scope: u64,
    pub script: u64,
    pub bytecode: u64,
    pub interpreter_data: u64,
    pub feedback: u64,
    pub code: u64,
    pub instructions: u64,
    pub debug_info: u64,
    pub weak_list: u64,
    pub oddball: u64,
}

impl Layout {
    pub fn new(binary: &Binary) -> Result<Self, String> {
        let elf = &binary.elf;
        let value_at = |address| Some(little_endian(elf.bytes_at(address)?.get(..4)?));
        let constants: Vec<_> = elf.globals("v8dbg_").collect();
        // A name ends with the field's type, which changes more often than the field.
        let constant = |start: &str| {
            let is_it =
                |name: &str| name == start || (start.ends_with('_') && name.starts_with(start));
            let found = constants.iter().find(|(name, _)| is_it(&name["v8dbg_".len()..]));
            let address = found.ok_or_else(|| format!("this V8 does not describe {start}"))?.1;
            // A zero is in no part of the file.
            Ok::<_, String>(value_at(address).unwrap_or(0))
        };
        let number = ["major", "minor"].map(|part| {
            let name = format!("_ZN2v88internal7Version6{part}_E");
            binary.data_symbol(&name).and_then(value_at).unwrap_or(0)
        });
        let version = Version::numbered(number.into())?;
        if elf.abi != Abi::Native || constant("SmiShiftSize")? != 31 {
            return Err("this V8 has 32-bit pointers".into());
        }
        let kind = |name: &str| constant(&format!("type_{name}__"));
        let index = |name: &str| constant(&format!("DeoptimizationData{name}Index"));
        let closure = kind("JSFunction")?;
        Ok(Self {
            version,
            types: Types {
                first_non_string: constant("FirstNonstringType")?,
                // Classes and built-in constructors have types of their own, which follow.
                closures: [closure, constant("LastJSFunctionType").unwrap_or(closure + 14)],
                function: kind("SharedFunctionInfo")?,
                scope: kind("ScopeInfo")?,
                script: kind("Script")?,
                bytecode: kind("BytecodeArray")?,
                interpreter_data: kind("InterpreterData")?,
                feedback: kind("FeedbackVector")?,
                code: kind("Code")?,
                instructions: kind("InstructionStream")?,
                debug_info: kind("DebugInfo")?,
                weak_list: kind("WeakArrayList")?,
                oddball: kind("Oddball")?,
            },
            closure_function: constant("class_JSFunction__shared__")?,
            function_name: constant("class_SharedFunctionInfo__name_or_scope_info__")?,
            function_script: constant("class_SharedFunctionInfo__script_")?,
            bytecode_start: constant("class_BytecodeArray__data__")?,
            instructions_start: constant("class_InstructionStream__instruction_start__")?,
            baseline: constant("CodeKindBaseline")?,
            literals_index: index("LiteralArray")?,
            function_index: (index("SharedFunctionInfo").or(index("WrappedSharedFunctionInfo")))
                .or(index("SharedFunctionInfoWrapper"))?,
            inlinings_index: index("InliningPositions")?,
            bytecode_sizes: bytecode_sizes(binary).unwrap_or_default(),
        })
    }
}

impl Version {
    fn numbered(number: (u64, u64)) -> Result<Self, String> {
        VERSIONS.into_iter().find(|known| known.number == number).ok_or_else(|| {
            let (major, minor) = number;
            let known = VERSIONS.map(|known| known.node.to_string()).join(", ");
            format!(
                "it is V8 {major}.{minor}, and rtrace reads that of node {known}; start it with --perf-basic-prof --interpreted-frames-native-stack"
            )
        })
    }
}

fn bytecode_sizes(binary: &Binary) -> Option<Vec<u8>> {
    let table = binary.data_range("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE")?;
    let size = (table.end - table.start) as usize;
    Some(binary.elf.bytes_at(FileAddress(table.start))?.get(..size)?.into())
}
