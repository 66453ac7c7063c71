//! The metadata, attributes and handles of files.

use crate::abi::names::file as names;
use crate::abi::short::*;
use crate::model::Abi;

const DEVICE: Type = Type::Int(Width::Quad, Style::Device);
const LONG_DEVICE: Type = Type::Int(Width::Long, Style::Device);
const SHORT_DEVICE: Type = Type::Int(Width::Short, Style::Device);
const FILE_MODE: Type = Type::Int(Width::Int, Style::FileMode);
const SHORT_MODE: Type = Type::Int(Width::Short, Style::FileMode);
const TIME: Type = Custom(Shape::StatxTime, 16, 16);
const XFLAGS: Type = flags64(&names::FILE_XFLAGS);
const XATTR_FLAGS: Type = flags(&names::XATTR);
/// `O_CREAT` and `__O_TMPFILE`.
const CREATING: u64 = 0x40_0040;

const ATOMIC_LIMIT: Type = if_bits("stx_attributes", 0x40_0000, &UINT);
/// The kernel reads no value of an extended attribute that is larger.
const LARGEST_ATTRIBUTE: u64 = 65536;
const KIND: Selector = Selector::Field("st_mode", 0o170_000);
const CHARACTER: u64 = 0o020_000;
const BLOCK: u64 = 0o060_000;

/// A device has a number, and any other file a size.
macro_rules! of_device {
    ($kind:expr) => {
        Choice(KIND, &[(CHARACTER, $kind), (BLOCK, $kind)], &Unused)
    };
}

const fn of_others(kind: &'static Type) -> Type {
    Choice(KIND, &[(CHARACTER, Unused), (BLOCK, Unused)], kind)
}

const fn asked(bits: u64, kind: &'static Type) -> Type {
    if_bits("stx_mask", bits, kind)
}

/// Every field of a `struct stat` of this shape.
pub fn whole_stat(shape: Shape, abi: Abi) -> &'static Type {
    const ORDER: &[&str] =
        &["st_dev", "st_ino", "st_mode", "st_nlink", "st_uid", "st_gid", "st_blksize", "st_blocks"];
    match (shape, abi) {
        (Shape::OldStat, _) => &Ordered(&OLDEST_STAT, ORDER),
        (Shape::Stat64, _) => &Ordered(&I386_STAT64, ORDER),
        (_, Abi::Compat) => &Ordered(&I386_STAT, ORDER),
        _ if cfg!(target_arch = "x86_64") => &Ordered(&X86_64_STAT, ORDER),
        _ => &Ordered(&GENERIC_STAT, ORDER),
    }
}

pub const STATX_OUT: Type =
    Either(Selector::Unabridged, &output(&WHOLE_STATX), &output(&Custom(Shape::Statx, 48, 48)));
/// The kernel may fail, and store the size that it needs.
pub const NEW_HANDLE: Type =
    Either(Selector::Success, &Pointer(Completed, &FILLED_HANDLE), &input(&HANDLE_ROOM));

structs! {
    X86_64_STAT {
        st_dev: DEVICE, st_ino: U64, st_nlink: U64, st_mode: FILE_MODE, st_uid: UINT, st_gid: UINT,
        st_rdev: of_device!(DEVICE), st_size: of_others(&U64), st_blksize: U64, st_blocks: U64,
        st_atime: LONG, st_atime_nsec: ULONG, st_mtime: LONG, st_mtime_nsec: ULONG,
        st_ctime: LONG, st_ctime_nsec: ULONG,
    }
    GENERIC_STAT {
        st_dev: DEVICE, st_ino: U64, st_mode: FILE_MODE, st_nlink: UINT, st_uid: UINT, st_gid: UINT,
        st_rdev: of_device!(DEVICE), hidden: U64, st_size: of_others(&U64), st_blksize: UINT,
        st_blocks: U64, st_atime: LONG, st_atime_nsec: ULONG, st_mtime: LONG,
        st_mtime_nsec: ULONG, st_ctime: LONG, st_ctime_nsec: ULONG,
    }
    I386_STAT {
        st_dev: LONG_DEVICE, st_ino: UINT, st_mode: SHORT_MODE, st_nlink: U16, st_uid: U16,
        st_gid: U16, st_rdev: of_device!(LONG_DEVICE), st_size: of_others(&UINT), st_blksize: UINT,
        st_blocks: UINT, st_atime: LONG, st_atime_nsec: ULONG, st_mtime: LONG,
        st_mtime_nsec: ULONG, st_ctime: LONG, st_ctime_nsec: ULONG,
    }
    I386_STAT64 {
        st_dev: DEVICE, hidden: U64, st_mode: FILE_MODE, st_nlink: UINT, st_uid: UINT, st_gid: UINT,
        st_rdev: of_device!(DEVICE), hidden: UINT, st_size: of_others(&U64), st_blksize: UINT,
        st_blocks: U64, st_atime: LONG, st_atime_nsec: ULONG, st_mtime: LONG,
        st_mtime_nsec: ULONG, st_ctime: LONG, st_ctime_nsec: ULONG, st_ino: U64,
    }
    OLDEST_STAT {
        st_dev: SHORT_DEVICE, st_ino: U16, st_mode: SHORT_MODE, st_nlink: U16, st_uid: U16,
        st_gid: U16, st_rdev: of_device!(SHORT_DEVICE), st_size: of_others(&UINT),
        st_atime: LONG, st_mtime: LONG, st_ctime: LONG,
    }
    WHOLE_STATX {
        stx_mask: flags(&names::STATX_MASK), stx_blksize: UINT,
        stx_attributes: flags64(&names::STATX_ATTRIBUTES), stx_nlink: asked(4, &UINT),
        stx_uid: asked(8, &ID), stx_gid: asked(0x10, &ID), stx_mode: asked(3, &SHORT_MODE),
        stx_ino: asked(0x100, &U64), stx_size: asked(0x200, &U64), stx_blocks: asked(0x400, &U64),
        stx_attributes_mask: flags64(&names::STATX_ATTRIBUTES), stx_atime: asked(0x20, &TIME),
        stx_btime: asked(0x800, &TIME), stx_ctime: asked(0x80, &TIME), stx_mtime: asked(0x40, &TIME),
        stx_rdev_major: UINT, stx_rdev_minor: UINT, stx_dev_major: UINT, stx_dev_minor: UINT,
        stx_mnt_id: asked(0x1000, &HEX64), stx_dio_mem_align: asked(0x2000, &UINT),
        stx_dio_offset_align: asked(0x2000, &UINT), stx_subvol: asked(0x8000, &HEX64),
        stx_atomic_write_unit_min: ATOMIC_LIMIT,
        stx_atomic_write_unit_max: ATOMIC_LIMIT,
        stx_atomic_write_segments_max: ATOMIC_LIMIT,
        stx_dio_read_offset_align: asked(0x2_0000, &UINT),
        stx_atomic_write_unit_max_opt: ATOMIC_LIMIT,
    }
    USTAT { f_tfree: UINT, f_tinode: ULONG, hidden: Chars(12) }
    OLD_DIRENT {
        d_ino: ULONG, d_off: ULONG, d_reclen: U16,
        d_name: Inline(&Buffer(Out, Count::Field("d_reclen"), Content::Path)),
    }
    OPEN_HOW {
        hidden: grows(24, Rest::Bytes), flags: flags64(&names::OPEN),
        mode: Either(Selector::Field("flags", CREATING), &MODE64, &IfSet(&MODE64)),
        resolve: flags64(&names::RESOLVE),
    }
    FILE_ATTR {
        hidden: grows(24, Rest::Bytes), fa_xflags: XFLAGS, fa_extsize: UINT, fa_nextents: UINT,
        fa_projid: HEX, fa_cowextsize: UINT,
    }
    NEW_FILE_ATTR {
        hidden: grows(24, Rest::Bytes), fa_xflags: XFLAGS, fa_extsize: UINT, hidden: UINT,
        fa_projid: HEX, fa_cowextsize: UINT,
    }
    XATTR_GIVEN {
        hidden: grows(16, Rest::Bytes), value: Either(Selector::Above("size", LARGEST_ATTRIBUTE), &ADDRESS64, &Wide(&Buffer(In, Count::Field("size"), Content::String))),
        size: UINT, flags: XATTR_FLAGS,
    }
    XATTR_WANTED {
        hidden: grows(16, Rest::Bytes),
        value: Either(Selector::Field("size", WHOLE), &Wide(&Buffer(Out, Count::Results, Content::String)), &ADDRESS64),
        size: UINT, flags: XATTR_FLAGS,
    }
    FILE_HANDLE {
        handle_bytes: UINT, handle_type: INT,
        f_handle: Inline(&Buffer(In, Count::Field("handle_bytes"), Content::FileHandle)),
    }
    FILLED_HANDLE {
        handle_bytes: Changing(&UINT), handle_type: INT,
        f_handle: Inline(&Buffer(Out, Count::Field("handle_bytes"), Content::FileHandle)),
    }
    HANDLE_ROOM { handle_bytes: Changing(&UINT) }
    CACHE_RANGE { off: HEX64, len: U64 }
    CACHE_STATUS { nr_cache: U64, nr_dirty: U64, nr_writeback: U64, nr_evicted: U64, nr_recently_evicted: U64 }
    DELEGATION { d_flags: HEX, d_type: enum_of(Width::Short, &names::LOCK_TYPE), __pad: HEX16 }
}

const MODE64: Type = Type::Int(Width::Quad, Style::Mode);
