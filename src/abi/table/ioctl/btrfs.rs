//! The requests of btrfs.

use super::{UUID, own};
use crate::abi::Command;
use crate::abi::constants::btrfs::*;
use crate::abi::ioctl::{Argument, DeviceShape};
use crate::abi::short::*;
use crate::model::{Name, Names};

const DEVICE: Type = Type::Int(Width::Quad, Style::Device);
const OBJECT: Type = Type::Int(Width::Quad, Style::NamedOrUnsigned(&OBJECTS));
const BOUND: Type = Type::Int(Width::Quad, Style::NamedOrUnsigned(&NO_BOUND));
const ITEM_TYPE: Type = Type::Int(Width::Int, Style::NamedOrUnsigned(&ITEM_TYPES));
/// There are none so far.
static COMPATIBLE: Names = Names(&[Name::label("BTRFS_FEATURE_COMPAT_")]);
const DATE: Type = special(Width::Quad, Notation::Seconds);
const MOMENT: Type = Custom(Shape::Device(DeviceShape::Moment), 12, 12);
const PROFILES: Type = flags64(&BLOCK_GROUPS);
const SUBVOLUME_STATE: Type = flags64(&SUBVOLUME_FLAGS);
const SLOTS: Count = Count::Field("total_spaces");
const COUNTERS: Count = Count::Computed(&Formula::AtMost(&Formula::Field("nr_items"), 5));
const FOUND: Type =
    Struct(fields!(hidden: Array(&U64, 8), nr_items: UINT, hidden: Array(&UINT, 9)));

macro_rules! if_inherits {
    ($kind:expr) => {
        if_bits("flags", BTRFS_SUBVOL_QGROUP_INHERIT, &$kind)
    };
}

structs! {
    VOLUME { fd: FD, hidden: INT, name: Chars(4088) }
    QUOTA { flags: flags64(&QUOTA_FLAGS), max_rfer: U64, max_excl: U64, rsv_rfer: U64, rsv_excl: U64 }
    HERITAGE {
        flags: flags64(&HERITAGE_FLAGS), num_qgroups: U64, num_ref_copies: U64, num_excl_copies: U64, lim: QUOTA,
        qgroups: Unabridged(&Tail(&U64, Count::Field("num_qgroups"))),
    }
    SUBVOLUME {
        fd: FD, hidden: INT, transid: U64, flags: SUBVOLUME_STATE, size: if_inherits!(U64),
        qgroup_inherit: if_inherits!(Wide(&input(&HERITAGE))), hidden: Array(&U64, 2), name: Chars(4040),
    }
    RECEIPT {
        uuid: UUID, stransid: U64, rtransid: U64, stime: MOMENT, hidden: PerAbi(&UINT, &Unused), rtime: MOMENT, flags: U64,
        hidden: Array(&U64, 16),
    }
    SENDING {
        send_fd: FD, hidden: INT, clone_sources_count: U64,
        clone_sources: Either(Selector::Unabridged, &List(In, &OBJECT, Count::Field("clone_sources_count")), &ADDRESS),
        parent_root: OBJECT, flags: flags64(&SEND_FLAGS), hidden: Array(&U64, 4),
    }
    DEFRAGMENTING {
        start: U64, len: BOUND, flags: flags64(&DEFRAGMENT_FLAGS), extent_thresh: UINT, compress_type: one_of(&COMPRESSIONS),
        hidden: Array(&UINT, 4),
    }

    KEY {
        tree_id: OBJECT, min_objectid: OBJECT, max_objectid: OBJECT, min_offset: BOUND, max_offset: BOUND, min_transid: BOUND,
        max_transid: BOUND, min_type: ITEM_TYPE, max_type: ITEM_TYPE, nr_items: UINT, hidden: Array(&UINT, 9),
    }
    SEARCH { key: KEY }
    FINDINGS { key: FOUND, omitted: Unused }
    SIZED_SEARCH { key: KEY, buf_size: U64 }
    SIZED_FINDINGS { key: FOUND, buf_size: U64, omitted: Unused }
    LOOKUP { treeid: OBJECT, objectid: OBJECT, name: Chars(4080) }
    LISTING { bytes_left: UINT, bytes_missing: UINT, elem_cnt: UINT, elem_missed: UINT, omitted: Unused }
    PATHS_SOUGHT { inum: U64, size: U64, hidden: Array(&U64, 4), fspath: ADDRESS64 }
    PATHS { hidden: Array(&U64, 6), fspath: Wide(&output(&LISTING)) }
    INODES_SOUGHT {
        logical: U64, size: U64, reserved: IfSet(&Array(&HEX64, 3)), flags: flags64(&INODE_SEARCH_FLAGS), inodes: ADDRESS64,
    }
    INODES { hidden: Array(&U64, 6), inodes: Wide(&output(&LISTING)) }

    SPACE { flags: PROFILES, total_bytes: U64, used_bytes: U64 }
    SPACES {
        space_slots: U64, total_spaces: U64,
        spaces: if_bits("space_slots", WHOLE, &Unabridged(&Inline(&List(Out, &SPACE, SLOTS)))),
    }
    FILE_SYSTEM {
        max_id: U64, num_devices: U64, fsid: UUID, nodesize: UINT, sectorsize: UINT, clone_alignment: UINT,
        csum_type: if_bits("flags", BTRFS_FS_INFO_FLAG_CSUM_INFO, &enum_of(Width::Short, &CHECKSUMS)),
        csum_size: if_bits("flags", BTRFS_FS_INFO_FLAG_CSUM_INFO, &U16), flags: flags64(&FACTS),
        generation: if_bits("flags", BTRFS_FS_INFO_FLAG_GENERATION, &U64),
        metadata_uuid: if_bits("flags", BTRFS_FS_INFO_FLAG_METADATA_UUID, &UUID), hidden: Array(&U64, 118),
    }
    FEATURES {
        compat_flags: flags64(&COMPATIBLE), compat_ro_flags: flags64(&READABLE), incompat_flags: flags64(&INCOMPATIBLE),
    }
    DEVICE_FACTS {
        devid: DEVICE, uuid: IfSet(&UUID), bytes_used: U64, total_bytes: U64, hidden: Array(&U64, 379), path: Chars(1024),
    }
    DEVICE_ERRORS { devid: DEVICE, nr_items: U64, flags: flags64(&COUNTER_FLAGS), values: Inline(&List(Out, &U64, COUNTERS)) }
    REPLACEMENT_START {
        srcdevid: DEVICE, cont_reading_from_srcdev_mode: enum_of(Width::Quad, &SOURCE_MODES), srcdev_name: Chars(1025),
        tgtdev_name: Chars(1025),
    }
    REPLACEMENT_STATE {
        replace_state: enum_of(Width::Quad, &REPLACEMENT_STATES), progress_1000: U64, time_started: DATE, time_stopped: DATE,
        num_write_errors: U64, num_uncorrectable_read_errors: U64,
    }
    REPLACEMENT {
        cmd: enum_of(Width::Quad, &REPLACEMENT_STEPS), result: enum_of(Width::Quad, &REPLACEMENT_RESULTS),
        step: Switch("cmd", &[
            (BTRFS_IOCTL_DEV_REPLACE_CMD_START, Struct(fields!(start: REPLACEMENT_START))),
            (BTRFS_IOCTL_DEV_REPLACE_CMD_STATUS, Struct(fields!(status: REPLACEMENT_STATE))),
        ], &Unused),
        hidden: Array(&U64, 64),
    }

    SCRUBBED {
        data_extents_scrubbed: U64, tree_extents_scrubbed: U64, data_bytes_scrubbed: U64, tree_bytes_scrubbed: U64,
        read_errors: U64, csum_errors: U64, verify_errors: U64, no_csum: U64, csum_discards: U64, super_errors: U64,
        malloc_errors: U64, uncorrectable_errors: U64, corrected_errors: U64, last_physical: U64, unverified_errors: U64,
    }
    SCRUB { devid: DEVICE, start: U64, end: BOUND, flags: flags64(&SCRUB_FLAGS), progress: SCRUBBED, hidden: Array(&U64, 109) }
    FILTER {
        profiles: PROFILES, usage: BOUND, devid: DEVICE, pstart: BOUND, pend: BOUND, vstart: BOUND, vend: BOUND, target: BOUND,
        flags: flags64(&FILTER_FLAGS), hidden: Array(&U64, 8),
    }
    BALANCE {
        flags: flags64(&BALANCE_FLAGS), state: flags64(&BALANCE_STATES), data: if_bits("flags", BTRFS_BALANCE_DATA, &Struct(fields!(data: FILTER))),
        meta: if_bits("flags", BTRFS_BALANCE_METADATA, &Struct(fields!(meta: FILTER))), sys: if_bits("flags", BTRFS_BALANCE_SYSTEM, &Struct(fields!(sys: FILTER))),
        hidden: Array(&U64, 75),
    }

    QUOTA_SWITCH { cmd: enum_of(Width::Quad, &QUOTA_STEPS), hidden: U64 }
    ASSIGNMENT { assign: U64, src: U64, dst: U64 }
    NEW_GROUP { create: U64, qgroupid: U64 }
    GROUP_QUOTA { qgroupid: U64, lim: QUOTA }
    RESCAN { flags: U64, progress: OBJECT, hidden: Array(&U64, 6) }
}

pub const REQUESTS: &[Command] = commands! {
    BTRFS_IOC_DEFRAG | BTRFS_IOC_TRANS_START | BTRFS_IOC_TRANS_END | BTRFS_IOC_SYNC | BTRFS_IOC_BALANCE
        | BTRFS_IOC_SCRUB_CANCEL | BTRFS_IOC_QUOTA_RESCAN_WAIT ();
    BTRFS_IOC_SNAP_CREATE | BTRFS_IOC_RESIZE | BTRFS_IOC_SCAN_DEV | BTRFS_IOC_FORGET_DEV | BTRFS_IOC_ADD_DEV | BTRFS_IOC_RM_DEV
        | BTRFS_IOC_SUBVOL_CREATE | BTRFS_IOC_SNAP_DESTROY | BTRFS_IOC_DEVICES_READY (volume: input(&VOLUME));
    BTRFS_IOC_SNAP_CREATE_V2 | BTRFS_IOC_SUBVOL_CREATE_V2
        (volume: exchange!(only!(SUBVOLUME; fd flags size qgroup_inherit name), only!(SUBVOLUME; transid)));
    BTRFS_IOC_SUBVOL_GETFLAGS (flags: own(Argument::Bare(&SUBVOLUME_STATE, Out)));
    BTRFS_IOC_SUBVOL_SETFLAGS (flags: own(Argument::Bare(&SUBVOLUME_STATE, In)));
    BTRFS_IOC_DEFAULT_SUBVOL | BTRFS_IOC_WAIT_SYNC (id: input(&U64));
    BTRFS_IOC_START_SYNC (id: output(&U64));
    BTRFS_IOC_SET_RECEIVED_SUBVOL (receipt: exchange!(only!(RECEIPT; uuid stransid stime flags), only!(RECEIPT; rtransid rtime)));
    BTRFS_IOC_SEND (sending: input(&SENDING));
    BTRFS_IOC_DEFRAG_RANGE (range: input(&DEFRAGMENTING));

    BTRFS_IOC_TREE_SEARCH (search: exchange!(SEARCH, FINDINGS));
    BTRFS_IOC_TREE_SEARCH_V2 (search: exchange!(SIZED_SEARCH, SIZED_FINDINGS));
    BTRFS_IOC_INO_LOOKUP (lookup: exchange!(only!(LOOKUP; treeid objectid), only!(LOOKUP; treeid name)));
    BTRFS_IOC_INO_PATHS (search: exchange!(PATHS_SOUGHT, PATHS));
    BTRFS_IOC_LOGICAL_INO (search: exchange!(INODES_SOUGHT, INODES));

    BTRFS_IOC_SPACE_INFO (spaces: exchange!(only!(SPACES; space_slots), only!(SPACES; total_spaces spaces "...")));
    BTRFS_IOC_FS_INFO (facts: output(&FILE_SYSTEM));
    BTRFS_IOC_GET_FEATURES (features: output(&FEATURES));
    BTRFS_IOC_SET_FEATURES (features: input(&Array(&FEATURES, 2)));
    BTRFS_IOC_GET_SUPPORTED_FEATURES (features: output(&Array(&FEATURES, 3)));
    BTRFS_IOC_DEV_INFO (device: exchange!(only!(DEVICE_FACTS; devid uuid), only!(DEVICE_FACTS; uuid bytes_used total_bytes path)));
    BTRFS_IOC_GET_DEV_STATS
        (errors: exchange!(only!(DEVICE_ERRORS; devid nr_items flags), only!(DEVICE_ERRORS; nr_items flags values)));
    BTRFS_IOC_DEV_REPLACE (step: exchange!(only!(REPLACEMENT; cmd start), only!(REPLACEMENT; result status)));

    BTRFS_IOC_SCRUB (scrub: exchange!(only!(SCRUB; devid start end flags), only!(SCRUB; progress)));
    BTRFS_IOC_SCRUB_PROGRESS (scrub: exchange!(only!(SCRUB; devid), only!(SCRUB; progress)));
    BTRFS_IOC_BALANCE_V2 (balance: exchange!(only!(BALANCE; flags data meta sys), BALANCE));
    BTRFS_IOC_BALANCE_PROGRESS (balance: output(&BALANCE));
    BTRFS_IOC_BALANCE_CTL (step: one_of(&BALANCE_STEPS));

    BTRFS_IOC_QUOTA_CTL (step: input(&QUOTA_SWITCH));
    BTRFS_IOC_QGROUP_ASSIGN (assignment: input(&ASSIGNMENT));
    BTRFS_IOC_QGROUP_CREATE (group: input(&NEW_GROUP));
    BTRFS_IOC_QGROUP_LIMIT (quota: input(&GROUP_QUOTA));
    BTRFS_IOC_QUOTA_RESCAN (rescan: input(&only!(RESCAN; flags)));
    BTRFS_IOC_QUOTA_RESCAN_STATUS (rescan: output(&RESCAN));
};
