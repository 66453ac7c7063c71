//! The requests of raw flash (MTD) and of its volumes (UBI).

use crate::abi::Command;
use crate::abi::constants::storage::*;
use crate::abi::short::*;

const DATA_TYPE: Type = enum_of(Width::Byte, &UBI_DATA_TYPES);
const VOLUME_NAME: Type = CountedChars(128, "name_len", true);
const RENAMED: Formula = Formula::AtMost(&Formula::Field("count"), 32);

structs! {
    CHIP {
        r#type: enum_of(Width::Byte, &FLASH_TYPES), flags: flags(&FLASH_FLAGS), size: HEX, erasesize: HEX, writesize: HEX,
        oobsize: HEX, padding: HEX64,
    }
    RANGE { start: HEX, length: HEX }
    WIDE_RANGE { start: HEX64, length: HEX64 }
    SPARE { start: HEX, length: HEX, ptr: ADDRESS }
    WIDE_SPARE { start: HEX64, hidden: UINT, length: HEX, usr_ptr: ADDRESS64 }
    REGION { offset: HEX, erasesize: HEX, numblocks: HEX, regionindex: HEX }
    SPARE_USE {
        useecc: one_of(&CORRECTION_MODES), eccbytes: HEX, oobfree: Array(&Array(&HEX, 2), 8), eccpos: Array(&HEX, 32),
    }
    ONCE_REGION { start: HEX, length: HEX, locked: UINT }
    FREE_SPARE { offset: HEX, length: HEX }
    CORRECTION { eccbytes: HEX, eccpos: Array(&HEX, 64), oobavail: HEX, oobfree: Array(&FREE_SPARE, 8) }
    CORRECTED { corrected: HEX, failed: HEX, badblocks: HEX, bbtblocks: HEX }
    WRITING {
        start: HEX64, len: HEX64, ooblen: HEX64, usr_data: ADDRESS64, usr_oob: ADDRESS64,
        mode: enum_of(Width::Byte, &SPARE_MODES),
    }

    NEW_VOLUME {
        vol_id: INT, alignment: INT, bytes: I64, vol_type: enum_of(Width::Byte, &VOLUME_TYPES),
        flags: flags_of(Width::Byte, &VOLUME_FLAGS), name_len: SHORT, hidden: INT, name: VOLUME_NAME,
    }
    NEW_SIZE { bytes: Unaligned(&I64), vol_id: INT }
    NEW_NAME { vol_id: INT, name_len: SHORT, hidden: SHORT, name: VOLUME_NAME }
    RENAMING { count: INT, hidden: Array(&INT, 3), ents: Inline(&List(In, &NEW_NAME, Count::Computed(&RENAMED))) }
    ATTACHING {
        ubi_num: INT, mtd_num: INT, vid_hdr_offset: INT, max_beb_per1024: SHORT, disable_fm: I8, need_resv_pool: I8,
        hidden: Array(&INT, 2),
    }
    BLOCK_CHANGE { lnum: INT, bytes: INT, dtype: DATA_TYPE, hidden: Array(&U8, 7) }
    BLOCK_MAPPING { lnum: INT, dtype: DATA_TYPE }
    PROPERTY { property: enum_of(Width::Byte, &VOLUME_PROPERTIES), hidden: UINT, value: HEX64 }
}

pub const REQUESTS: &[Command] = commands! {
    MEMGETINFO (info: output(&CHIP));
    MEMERASE | MEMLOCK | MEMUNLOCK | MEMISLOCKED (range: input(&RANGE));
    MEMERASE64 (range: input(&WIDE_RANGE));
    MEMWRITEOOB | MEMREADOOB (spare: input(&SPARE));
    MEMWRITEOOB64 | MEMREADOOB64 (spare: input(&WIDE_SPARE));
    MEMGETREGIONCOUNT (count: output(&INT));
    MEMGETREGIONINFO (region: continued!(only!(REGION; regionindex), only!(REGION; offset erasesize numblocks)));
    MEMGETOOBSEL (layout: output(&SPARE_USE));
    MEMGETBADBLOCK | MEMSETBADBLOCK (offset: input(&U64));
    MEMWRITE (request: input(&WRITING));
    OTPSELECT (mode: input(&one_of(&ONCE_MODES)));
    OTPGETREGIONCOUNT (count: output(&UINT));
    OTPGETREGIONINFO (region: output(&ONCE_REGION));
    OTPLOCK (region: input(&ONCE_REGION));
    ECCGETLAYOUT (layout: output(&CORRECTION));
    ECCGETSTATS (counts: output(&CORRECTED));
    MTDFILEMODE (mode: long_enum(&FILE_MODES));

    UBI_IOCMKVOL (volume: exchange!(NEW_VOLUME, INT));
    UBI_IOCATT (device: exchange!(ATTACHING, INT));
    UBI_IOCRMVOL | UBI_IOCRPEB | UBI_IOCSPEB | UBI_IOCDET | UBI_IOCEBER | UBI_IOCEBUNMAP | UBI_IOCEBISMAP
        (number: input(&INT));
    UBI_IOCRSVOL (size: input(&NEW_SIZE));
    UBI_IOCRNVOL (names: input(&RENAMING));
    UBI_IOCVOLUP (size: input(&I64));
    UBI_IOCEBCH (change: input(&BLOCK_CHANGE));
    UBI_IOCEBMAP (mapping: input(&BLOCK_MAPPING));
    UBI_IOCSETVOLPROP (property: input(&PROPERTY));
    UBI_IOCVOLCRBLK | UBI_IOCVOLRMBLK ();
};
