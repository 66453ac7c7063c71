//! Calls on mounts, swap space and quotas.

use linux_raw_sys::general::fsconfig_command::*;
use linux_raw_sys::general::{
    MS_BIND, MS_MOVE, MS_PRIVATE, MS_REMOUNT, MS_SHARED, MS_SLAVE, MS_UNBINDABLE,
};

use super::control::at;
use crate::abi::layouts::*;
use crate::abi::names::file as names;
use crate::abi::short::*;
use crate::abi::{Call, Command, Commands};

/// With these, the kernel reads neither a type nor options.
const CHANGES_PLACE: u64 =
    (MS_BIND | MS_MOVE | MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE) as u64;
/// Old callers put a magic number in the upper half, which then holds no flags.
macro_rules! unless_flags {
    ($bits:expr) => {
        Choice(
            Selector::Argument(3, 0xffff_0000),
            &[(0xc0ed_0000, Either(Selector::Argument(3, $bits & 0xffff), &ADDRESS, &Text))],
            &Either(Selector::Argument(3, $bits), &ADDRESS, &Text),
        )
    };
}
const MOUNT_DATA: Type =
    Either(Selector::Argument(3, MS_REMOUNT as u64), &Text, &unless_flags!(CHANGES_PLACE));

const TREE_FLAGS: Type = flags(&names::OPEN_TREE);
const SWAP_FLAGS: Type = parts(
    Width::Int,
    &[Part::IfSet(!0x7fff, Style::Flags(&names::SWAP)), Part::Always(0x7fff, Style::Unsigned)],
);
const QUOTA_COMMAND: Type = special(Width::Int, Notation::QuotaCommand);
const OWN_SIZE: Count = Count::Field("size");
/// A list of ids, which is empty where there is no room for any.
pub const IDS: Type = Either(
    Selector::Argument(2, WHOLE),
    &List(Out, &HEX64, Count::Result(2)),
    &List(In, &HEX64, Count::Argument(2)),
);

static FSCONFIG: Commands = at(
    1,
    commands! {
        FSCONFIG_SET_FLAG (key: Text, value: ADDRESS, aux: INT);
        FSCONFIG_SET_STRING (key: Text, value: Text, aux: INT);
        FSCONFIG_SET_BINARY (key: Text, value: Buffer(In, Count::AtMost(4, 1 << 20), Content::Binary), aux: INT);
        FSCONFIG_SET_PATH | FSCONFIG_SET_PATH_EMPTY (key: Text, value: Path, aux: DIRFD);
        FSCONFIG_SET_FD (key: Text, value: ADDRESS, aux: FD);
    },
);

/// The low byte of a command is the type of quota.
const QUOTA_COMMANDS: &[Command] = commands! {
    Q_SYNC = 0x8000_0100 | Q_QUOTAOFF = 0x8000_0300 | Q_XQUOTASYNC = 0x58_0700 ();
    Q_QUOTAON = 0x8000_0200 (id: one_of(&names::QUOTA_FORMAT), addr: Path);
    Q_GETFMT = 0x8000_0400 (id: Unused, addr: output(&one_of(&names::QUOTA_FORMAT)));
    Q_GETINFO = 0x8000_0500 (id: Unused, addr: output(&QUOTA_INFO));
    Q_SETINFO = 0x8000_0600 (id: Unused, addr: input(&QUOTA_INFO));
    Q_GETQUOTA = 0x8000_0700 (id: ID, addr: output(&QUOTA));
    Q_SETQUOTA = 0x8000_0800 (id: ID, addr: input(&QUOTA));
    Q_GETNEXTQUOTA = 0x8000_0900 (id: ID, addr: output(&NEXT_QUOTA));
    Q_XQUOTAON = 0x58_0100 | Q_XQUOTAOFF = 0x58_0200 (id: Unused, addr: input(&flags(&names::XFS_QUOTA_STATE)));
    Q_XGETQUOTA = 0x58_0300 | Q_XGETNEXTQUOTA = 0x58_0900 (id: ID, addr: output(&XFS_QUOTA));
    Q_XSETQLIM = 0x58_0400 (id: ID, addr: input(&XFS_QUOTA));
    Q_XGETQSTAT = 0x58_0500 (id: Unused, addr: output(&XFS_QUOTA_STATUS));
    Q_XQUOTARM = 0x58_0600 (id: Unused, addr: input(&flags(&names::XFS_QUOTA_TYPE)));
    Q_XGETQSTATV = 0x58_0800 (id: Unused, addr: output(&XFS_QUOTA_STATUS_V));
};
static QUOTACTL: Commands = Commands { position: 0, mask: !0xff, shared: 2, list: QUOTA_COMMANDS };
static QUOTACTL_FD: Commands =
    Commands { position: 1, mask: !0xff, shared: 2, list: QUOTA_COMMANDS };

pub const CALLS: &[Call] = calls! {
    mount [FILE] (source: Path, target: Path, filesystemtype: unless_flags!(CHANGES_PLACE | MS_REMOUNT as u64), flags: long_flags(&names::MOUNT), data: MOUNT_DATA);
    umount2 [FILE] (target: Path, flags: flags(&names::UNMOUNT));
    pivot_root [FILE] (new_root: Path, put_old: Path);
    open_tree [FILE DESC] (dirfd: DIRFD, path: Path, flags: TREE_FLAGS) -> NEW_FD;
    open_tree_attr [FILE DESC] (dirfd: DIRFD, path: Path, flags: TREE_FLAGS, attr: sized_in(&MOUNT_ATTR, 4), size: ULONG) -> NEW_FD;
    move_mount [FILE DESC] (from_dirfd: DIRFD, from_path: Path, to_dirfd: DIRFD, to_path: Path, flags: flags(&names::MOVE_MOUNT));
    mount_setattr [FILE DESC] (dirfd: DIRFD, path: Path, flags: flags(&names::MOUNT_AT), attr: sized_in(&MOUNT_ATTR, 4), size: ULONG);
    fsopen [DESC] (fsname: Text, flags: flags(&names::FSOPEN)) -> NEW_FD;
    fsconfig [FILE DESC] (fd: FD, cmd: one_of(&names::FSCONFIG_COMMAND), key: ADDRESS, value: ADDRESS, aux: INT) => FSCONFIG;
    fsmount [DESC] (fd: FD, flags: flags(&names::FSMOUNT), attr_flags: flags(&names::NEW_MOUNT_ATTRIBUTES)) -> NEW_FD;
    fspick [FILE DESC] (dirfd: DIRFD, path: Path, flags: flags(&names::FSPICK)) -> NEW_FD;
    statmount [] (req: Extensible(In, &STATMOUNT_REQUEST, OWN_SIZE), buf: Buffer(Out, Count::Argument(2), Content::MountStatus), size: ULONG, flags: flags(&names::STATMOUNT_FLAGS));
    listmount [] (req: Extensible(In, &LISTMOUNT_REQUEST, OWN_SIZE), mnt_ids: IDS, nr_mnt_ids: ULONG, flags: flags(&names::LISTMOUNT_FLAGS));
    swapon [FILE] (path: Path, flags: SWAP_FLAGS);
    swapoff [FILE] (path: Path);
    quotactl [FILE] (cmd: QUOTA_COMMAND, special: Path, id: ID, addr: ADDRESS) => QUOTACTL;
    quotactl_fd [DESC] (fd: FD, cmd: QUOTA_COMMAND, id: ID, addr: ADDRESS) => QUOTACTL_FD;
    sysfs [] (option: HEX_LONG, arg1: HEX_LONG, arg2: HEX_LONG);
};
