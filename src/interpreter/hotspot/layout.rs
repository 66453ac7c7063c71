//! Where a JVM keeps what is needed: from its tables, or else as data.

use super::streams::Encoding;
use super::tables::Tables;
use crate::interpreter::Memory;

const VERSIONS: [u64; 4] = [11, 17, 21, 25];

/// The words of an interpreted frame, counted from its frame pointer.
pub const CALLER_STACK_SLOT: i64 = -1;
pub const METHOD_SLOT: i64 = -3;
pub const BYTECODE_SLOT: i64 = if cfg!(target_arch = "aarch64") { -9 } else { -8 };
/// The DWARF number of the register in which the interpreter has the address of its bytecode.
pub const BYTECODE_REGISTER: usize = if cfg!(target_arch = "aarch64") { 22 } else { 13 };

/// Each number is the offset of a field, unless its name says otherwise.
pub struct Layout {
    pub encoding: Encoding,
    pub heaps: Heaps,
    pub blob: Blob,
    pub compiled: Compiled,
    pub method: Method,
    /// Where Java code returns to, when C++ has called it.
    pub call_stub_return_address: u64,
}

pub struct Heaps {
    pub list_address: u64,
    pub list_length: u64,
    pub list_items: u64,
    pub start: u64,
    pub end: u64,
    pub segment_map: u64,
    pub segment_shift: u64,
    pub block_is_used: u64,
    pub block_header_size: u64,
}

pub struct Blob {
    pub name: u64,
    pub size: u64,
    pub frame_words: u64,
    pub code: Pointer,
}

/// An `nmethod`.
pub struct Compiled {
    pub method: u64,
    pub deoptimisers: [Pointer; 2],
    /// The offset in a deoptimised frame of the address that it really waits at.
    pub original_pc: u64,
    pub metadata: Pointer,
    pub scopes: Pointer,
    pub sites: Pointer,
    pub sites_end: Pointer,
    pub site_size: u64,
    pub site_pc: u64,
    pub site_scope: u64,
}

pub struct Method {
    pub constant_part: u64,
    pub is_hidden: HiddenFlag,
    /// The fields from here on are those of the constant part, which its bytecode follows.
    pub constant_part_size: u64,
    pub flags: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub pool: u64,
    pub pool_header_size: u64,
    pub pool_class: u64,
    pub class_name: u64,
    pub file_index: FileIndex,
    pub symbol_length: u64,
    pub symbol_text: u64,
}

/// The mark of a method that stack traces leave out, such as the glue of a lambda.
pub enum HiddenFlag {
    InMethod { flags: u64, bit: u64 },
    InConstantPart { bit: u64 },
}

pub enum FileIndex {
    InClass(u64),
    InPool(u64),
}

/// How a blob's header leads to one of its parts.
#[derive(Clone, Copy)]
pub enum Pointer {
    Address(u64),
    /// A 32-bit distance from the blob.
    Distance(u64),
    /// The same from an address, since the part lies outside the blob.
    Outside {
        base: u64,
        distance: u64,
    },
}

impl Pointer {
    pub fn follow(self, memory: &Memory, blob: u64) -> Option<u64> {
        Some(match self {
            Self::Address(field) => memory.word(blob, field)?,
            Self::Distance(field) => blob.wrapping_add(memory.int(blob, field)?),
            Self::Outside { base, distance } => {
                memory.word(blob, base)?.wrapping_add(memory.int(blob, distance)?)
            }
        })
    }
}

fn version(tables: &Tables, memory: &Memory) -> Result<u64, String> {
    let version = memory.int(tables.get("Abstract_VM_Version::_vm_major_version")?, 0).unwrap_or(0);
    if !VERSIONS.contains(&version) {
        let known = VERSIONS.map(|known| known.to_string()).join(", ");
        return Err(format!(
            "it is HotSpot {version}, and rtrace reads {known}; for the compiled ones, start it with -XX:+PreserveFramePointer -agentpath:/PATH/librtrace_jvmti.so"
        ));
    }
    Ok(version)
}

pub const CALL_STUB: &str = "StubRoutines::_call_stub_return_address";

impl Layout {
    pub fn new(tables: &Tables, memory: &Memory) -> Result<Self, String> {
        let version = version(tables, memory)?;
        let call_stub = tables.get(CALL_STUB)?;
        Ok(Self {
            encoding: if version >= 21 { Encoding::WithoutZeros } else { Encoding::Plain },
            heaps: Heaps::new(tables)?,
            blob: Blob {
                name: tables.get("CodeBlob::_name")?,
                size: tables.get("CodeBlob::_size")?,
                frame_words: tables.get("CodeBlob::_frame_size")?,
                code: match version {
                    25.. => Pointer::Distance(tables.get("CodeBlob::_code_offset")?),
                    _ => Pointer::Address(tables.get("CodeBlob::_code_begin")?),
                },
            },
            compiled: Compiled::new(tables, version)?,
            method: Method::new(tables, version)?,
            call_stub_return_address: memory.word(call_stub, 0).unwrap_or(0),
        })
    }
}

impl Heaps {
    fn new(tables: &Tables) -> Result<Self, String> {
        let (memory, low) = (tables.get("CodeHeap::_memory")?, tables.get("VirtualSpace::_low")?);
        Ok(Self {
            list_address: tables.get("CodeCache::_heaps")?,
            list_length: tables.any(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?,
            list_items: tables.get("GrowableArray<int>::_data")?,
            start: memory.wrapping_add(low),
            end: memory.wrapping_add(tables.get("VirtualSpace::_high_boundary")?),
            segment_map: tables.get("CodeHeap::_segmap")?.wrapping_add(low),
            segment_shift: tables.get("CodeHeap::_log2_segment_size")?,
            block_is_used: tables.get("HeapBlock::Header::_used")?,
            block_header_size: tables.get("HeapBlock")?,
        })
    }
}

impl Compiled {
    fn new(tables: &Tables, version: u64) -> Result<Self, String> {
        let own = |field: &str| {
            tables.any(&[&format!("nmethod::{field}"), &format!("CompiledMethod::{field}")])
        };
        let (address, distance) =
            (|field| own(field).map(Pointer::Address), |field| own(field).map(Pointer::Distance));
        let immutable = |field| {
            Ok::<_, String>(Pointer::Outside {
                base: own("_immutable_data")?,
                distance: own(field)?,
            })
        };
        let [deoptimiser, handle_deoptimiser, metadata, scopes, sites, sites_end] = match version {
            25.. => [
                distance("_deopt_handler_offset")?,
                distance("_deopt_mh_handler_offset")?,
                Pointer::Outside {
                    base: tables.get("CodeBlob::_mutable_data")?,
                    distance: tables.get("CodeBlob::_relocation_size")?,
                },
                immutable("_scopes_data_offset")?,
                immutable("_scopes_pcs_offset")?,
                immutable("_scopes_data_offset")?,
            ],
            _ => [
                address("_deopt_handler_begin")?,
                address("_deopt_mh_handler_begin")?,
                distance("_metadata_offset")?,
                address("_scopes_data_begin")?,
                distance("_scopes_pcs_offset")?,
                distance("_dependencies_offset")?,
            ],
        };
        Ok(Self {
            method: own("_method")?,
            deoptimisers: [deoptimiser, handle_deoptimiser],
            original_pc: own("_orig_pc_offset")?,
            metadata,
            scopes,
            sites,
            sites_end,
            site_size: tables.get("PcDesc")?.max(1),
            site_pc: tables.get("PcDesc::_pc_offset")?,
            site_scope: tables.get("PcDesc::_scope_decode_offset")?,
        })
    }
}

impl Method {
    fn new(tables: &Tables, version: u64) -> Result<Self, String> {
        Ok(Self {
            constant_part: tables.get("Method::_constMethod")?,
            is_hidden: match version {
                21.. => HiddenFlag::InConstantPart { bit: 1 << 12 },
                _ => HiddenFlag::InMethod { flags: tables.get("Method::_flags")?, bit: 1 << 3 },
            },
            constant_part_size: tables.get("ConstMethod")?,
            flags: tables.any(&["ConstMethod::_flags", "ConstMethod::_flags._flags"])?,
            code_size: tables.get("ConstMethod::_code_size")?,
            name_index: tables.get("ConstMethod::_name_index")?,
            pool: tables.get("ConstMethod::_constants")?,
            pool_header_size: tables.get("ConstantPool")?,
            pool_class: tables.get("ConstantPool::_pool_holder")?,
            class_name: tables.get("Klass::_name")?,
            file_index: match version {
                17.. => FileIndex::InPool(tables.get("ConstantPool::_source_file_name_index")?),
                _ => FileIndex::InClass(tables.get("InstanceKlass::_source_file_name_index")?),
            },
            symbol_length: tables.get("Symbol::_length")?,
            symbol_text: tables.get("Symbol::_body")?,
        })
    }
}
