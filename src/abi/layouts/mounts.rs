//! Mounts and their quotas.

use crate::abi::names::file as names;
use crate::abi::short::*;

const ATTRIBUTES: Type = flags64(&names::MOUNT_ATTRIBUTES);
const MASK: Type = flags64(&names::STATMOUNT_MASK);
const MAYBE_ROOT: Type = Type::Int(Width::Quad, Style::NamedOrHex(&names::ROOT_MOUNT));
const QUOTA_VALID: Type = Unabridged(&flags(&names::QUOTA_VALID));
const QUOTA_STATE: Type = Unabridged(&flags_of(Width::Short, &names::XFS_QUOTA_STATE));
const VERSION: Type = Type::Int(Width::Byte, Style::Signed);
const TIMER: Type = Unabridged(&INT);
const WARNINGS: Type = Unabridged(&U16);
const AMOUNT: Type = Unabridged(&U64);

const fn asked(bits: u64, kind: &'static Type) -> Type {
    if_bits("mask", bits, kind)
}

structs! {
    MOUNT_ATTR {
        hidden: grows(32, Rest::Bytes), attr_set: ATTRIBUTES, attr_clr: ATTRIBUTES,
        propagation: enum_of(Width::Quad, &names::PROPAGATION),
        userns_fd: Either(Selector::Field("attr_set", 0x10_0000), &special(Width::Quad, Notation::WideFd), &U64),
    }
    MOUNT_NAMESPACE { size: UINT, nr_mounts: UINT, mnt_ns_id: HEX64 }
    STATMOUNT_REQUEST {
        hidden: grows(24, Rest::Bytes), size: UINT, mnt_ns_fd: FD, mnt_id: HEX64, param: MASK,
        mnt_ns_id: HEX64,
    }
    LISTMOUNT_REQUEST {
        hidden: grows(24, Rest::Bytes), size: UINT, mnt_ns_fd: FD, mnt_id: MAYBE_ROOT, param: HEX64,
        mnt_ns_id: HEX64,
    }
    STATMOUNT {
        hidden: Since(0), size: UINT, mnt_opts: asked(0x80, &HEX), mask: MASK,
        sb_dev_major: asked(1, &UINT), sb_dev_minor: asked(1, &UINT),
        sb_magic: asked(1, &Type::Int(Width::Quad, Style::NamedOrHex(&names::FILESYSTEMS))),
        sb_flags: asked(1, &flags(&names::SUPERBLOCK)), fs_type: asked(0x20, &HEX),
        mnt_id: asked(2, &HEX64), mnt_parent_id: asked(2, &HEX64), mnt_id_old: asked(2, &HEX),
        mnt_parent_id_old: asked(2, &HEX), mnt_attr: asked(2, &ATTRIBUTES),
        mnt_propagation: asked(2, &flags64(&names::PROPAGATION)), mnt_peer_group: asked(2, &HEX64),
        mnt_master: asked(2, &HEX64), propagate_from: asked(4, &HEX64), mnt_root: asked(8, &HEX),
        mnt_point: asked(0x10, &HEX), mnt_ns_id: asked(0x40, &HEX64), fs_subtype: asked(0x100, &HEX),
        sb_source: asked(0x200, &HEX), opt_num: asked(0x400, &UINT), opt_array: asked(0x400, &HEX),
        opt_sec_num: asked(0x800, &UINT), opt_sec_array: asked(0x800, &HEX),
        supported_mask: asked(0x1000, &MASK), mnt_uidmap_num: asked(0x2000, &UINT),
        mnt_uidmap: asked(0x2000, &HEX), mnt_gidmap_num: asked(0x4000, &UINT),
        mnt_gidmap: asked(0x4000, &HEX),
    }

    QUOTA {
        dqb_bhardlimit: U64, dqb_bsoftlimit: U64, dqb_curspace: U64, dqb_ihardlimit: U64,
        dqb_isoftlimit: U64, dqb_curinodes: U64, dqb_btime: AMOUNT, dqb_itime: AMOUNT,
        dqb_valid: QUOTA_VALID,
    }
    NEXT_QUOTA {
        dqb_bhardlimit: U64, dqb_bsoftlimit: U64, dqb_curspace: U64, dqb_ihardlimit: U64,
        dqb_isoftlimit: U64, dqb_curinodes: U64, dqb_btime: AMOUNT, dqb_itime: AMOUNT,
        dqb_valid: QUOTA_VALID, dqb_id: UINT,
    }
    QUOTA_INFO {
        dqi_bgrace: U64, dqi_igrace: U64, dqi_flags: flags(&names::QUOTA_INFO_FLAGS),
        dqi_valid: flags(&names::QUOTA_INFO_VALID),
    }
    XFS_QUOTA {
        d_version: VERSION, d_flags: flags_of(Width::Byte, &names::XFS_QUOTA_TYPE), d_fieldmask: HEX16,
        d_id: UINT, d_blk_hardlimit: U64, d_blk_softlimit: U64, d_ino_hardlimit: U64,
        d_ino_softlimit: U64, d_bcount: U64, d_icount: U64, d_itimer: TIMER, d_btimer: TIMER,
        d_iwarns: WARNINGS, d_bwarns: WARNINGS, hidden: UINT, d_rtb_hardlimit: AMOUNT,
        d_rtb_softlimit: AMOUNT, d_rtbcount: AMOUNT, d_rtbtimer: TIMER, d_rtbwarns: WARNINGS,
    }
    XFS_QUOTA_FILE { qfs_ino: U64, qfs_nblks: U64, qfs_nextents: UINT }
    PADDED_QUOTA_FILE { qfs_ino: U64, qfs_nblks: U64, qfs_nextents: UINT, hidden: UINT }
    XFS_QUOTA_STATUS {
        qs_version: VERSION, qs_flags: QUOTA_STATE, hidden: U8, qs_uquota: Unabridged(&XFS_QUOTA_FILE),
        qs_gquota: Unabridged(&XFS_QUOTA_FILE), qs_incoredqs: Unabridged(&UINT), qs_btimelimit: TIMER,
        qs_itimelimit: TIMER, qs_rtbtimelimit: TIMER, qs_bwarnlimit: WARNINGS, qs_iwarnlimit: WARNINGS,
    }
    XFS_QUOTA_STATUS_V {
        qs_version: VERSION, qs_flags: QUOTA_STATE, qs_incoredqs: Unabridged(&UINT),
        qs_uquota: Unabridged(&PADDED_QUOTA_FILE), qs_gquota: Unabridged(&PADDED_QUOTA_FILE),
        qs_pquota: Unabridged(&PADDED_QUOTA_FILE), qs_btimelimit: TIMER, qs_itimelimit: TIMER,
        qs_rtbtimelimit: TIMER, qs_bwarnlimit: WARNINGS, qs_iwarnlimit: WARNINGS,
    }
}
