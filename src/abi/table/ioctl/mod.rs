//! The ioctl requests whose arguments are decoded, and the structures that they pass.

/// A structure that is shown as it was given, and after `=>` as a call that succeeds has left it.
macro_rules! exchange {
    ($given:expr, $answer:expr) => {
        staged!($given, $answer, Out, Apart)
    };
}

/// The same within one pair of braces.
macro_rules! continued {
    ($given:expr, $answer:expr) => {
        staged!($given, $answer, Out, Within)
    };
}

mod btrfs;
mod clocks;
mod console;
mod devices;
mod disks;
mod flash;
mod layouts;
mod trusted;
mod video;

use self::devices::*;
use self::layouts::*;
use crate::abi::constants::devices::*;
use crate::abi::constants::ioctl::*;
use crate::abi::ioctl::Argument::{self, Interface, KvmRegisters, Termios};
use crate::abi::ioctl::{DeviceNotation, DeviceShape};
use crate::abi::layouts::{FSXATTR, MOUNT_NAMESPACE};
use crate::abi::names::terminal;
use crate::abi::short::*;
use crate::abi::{Command, Commands};

const fn own(argument: Argument) -> Type {
    Type::Ioctl(argument)
}

const fn noted(width: Width, notation: DeviceNotation) -> Type {
    special(width, Notation::Device(notation))
}

const NOTHING: Type = Struct(&[]);
const UUID: Type = Custom(Shape::Device(DeviceShape::Uuid), 16, 16);

pub const UNLISTED: Type = own(Argument::Sized);

pub static IOCTL: Commands = Commands {
    position: 1,
    mask: u32::MAX,
    shared: 2,
    list: constcat::concat_slices!([Command]:
        COMMON, btrfs::REQUESTS, clocks::REQUESTS, console::REQUESTS, disks::REQUESTS, flash::REQUESTS,
        trusted::REQUESTS, video::REQUESTS
    ),
};

const COMMON: &[Command] = commands! {
    // Terminals
    TCGETS | TIOCGLCKTRMIOS (termios: own(Termios(true, 36)));
    TCSETS | TCSETSW | TCSETSF | TIOCSLCKTRMIOS (termios: own(Termios(false, 36)));
    TCGETS2 (termios: own(Termios(true, 44)));
    TCSETS2 | TCSETSW2 | TCSETSF2 (termios: own(Termios(false, 44)));
    TCGETA (termio: own(Termios(true, 18)));
    TCSETA | TCSETAW | TCSETAF (termio: own(Termios(false, 18)));
    TIOCGWINSZ (size: output(&WINSIZE));
    TIOCSWINSZ (size: input(&WINSIZE));
    TCFLSH (queue: enum_of(Width::Long, &terminal::QUEUE));
    TCXONC (action: enum_of(Width::Long, &terminal::FLOW));
    TCSBRK | TCSBRKP | TIOCSCTTY (arg: INT);
    TIOCSTI (byte: Buffer(In, Count::Fixed(1), Content::Data));
    TIOCMGET (lines: output(&flags(&terminal::MODEM)));
    TIOCMSET | TIOCMBIS | TIOCMBIC (lines: input(&flags(&terminal::MODEM)));
    TIOCNOTTY | TIOCEXCL | TIOCNXCL | TIOCCONS | TIOCSBRK | TIOCCBRK | TIOCVHANGUP | TIOCSSERIAL
        | FIOCLEX | FIONCLEX ();
    TIOCGPGRP | TIOCGSID | TIOCGPTN | TIOCGETD | TIOCOUTQ | TIOCGEXCL | TIOCGSOFTCAR | TIOCGDEV
        | FIONREAD | FIOGETOWN (value: output(&INT));
    TIOCSPGRP | TIOCSPTLCK | TIOCSETD | TIOCPKT | TIOCSSOFTCAR | FIONBIO | FIOASYNC | FIOSETOWN
        (value: input(&INT));

    // Block devices
    BLKRRPART | BLKFLSBUF | BLKTRACESTART | BLKTRACESTOP | BLKTRACETEARDOWN ();
    BLKSSZGET | BLKALIGNOFF | BLKROGET | BLKBSZGET (value: output(&INT));
    BLKPBSZGET | BLKIOMIN | BLKIOOPT | BLKDISCARDZEROES | BLKGETZONESZ | BLKGETNRZONES (value: output(&UINT));
    BLKSECTGET | BLKROTATIONAL (value: output(&U16));
    BLKROSET | BLKBSZSET (value: input(&INT));
    BLKGETSIZE64 | BLKGETDISKSEQ (size: output(&U64));
    BLKGETSIZE (size: output(&ULONG));
    BLKRAGET | BLKFRAGET (size: output(&LONG));
    BLKRASET | BLKFRASET (size: ULONG);
    BLKDISCARD | BLKSECDISCARD | BLKZEROOUT (range: input(&Array(&U64, 2)));
    BLKPG (change: input(&PARTITION_CHANGE));
    BLKTRACESETUP (setup: exchange!(TRACE_SETUP, NOTHING));
    LOOP_SET_FD | LOOP_CHANGE_FD | NBD_SET_SOCK (arg: FD);
    LOOP_CLR_FD | LOOP_SET_CAPACITY | LOOP_CTL_GET_FREE | NBD_DO_IT | NBD_CLEAR_SOCK | NBD_CLEAR_QUE
        | NBD_PRINT_DEBUG | NBD_DISCONNECT ();
    LOOP_SET_DIRECT_IO | LOOP_SET_BLOCK_SIZE | NBD_SET_BLKSIZE | NBD_SET_SIZE | NBD_SET_SIZE_BLOCKS
        | NBD_SET_TIMEOUT (arg: ULONG);
    LOOP_CTL_ADD | LOOP_CTL_REMOVE (arg: INT);
    LOOP_SET_STATUS (arg: input(&LOOP_INFO));
    LOOP_GET_STATUS (arg: output(&LOOP_INFO));
    LOOP_SET_STATUS64 (arg: input(&LOOP_INFO64));
    LOOP_GET_STATUS64 (arg: output(&LOOP_INFO64));
    LOOP_CONFIGURE (arg: input(&LOOP_CONFIG));
    NBD_SET_FLAGS (arg: flags(&NBD_FLAGS));
    DM_VERSION | DM_REMOVE_ALL | DM_LIST_DEVICES | DM_DEV_CREATE | DM_DEV_REMOVE | DM_DEV_RENAME
        | DM_DEV_SUSPEND | DM_DEV_STATUS | DM_DEV_WAIT | DM_TABLE_LOAD | DM_TABLE_CLEAR | DM_TABLE_DEPS
        | DM_TABLE_STATUS | DM_LIST_VERSIONS | DM_TARGET_MSG | DM_DEV_SET_GEOMETRY | DM_DEV_ARM_POLL
        (arg: own(Argument::Mapper));

    // File systems
    FIFREEZE | FITHAW ();
    FICLONE (arg: FD);
    FICLONERANGE (range: input(&CLONE_RANGE));
    FIDEDUPERANGE (arg: staged!(DEDUPE_RANGE, DEDUPE_RESULTS, Out, AfterList("info")));
    FITRIM (arg: input(&TRIM_RANGE));
    FS_IOC_FIEMAP (arg: exchange!(FIEMAP, FIEMAP_EXTENTS));
    FS_IOC_GETFLAGS | FS_IOC32_GETFLAGS (flags: output(&flags(&INODE_FLAGS)));
    FS_IOC_SETFLAGS | FS_IOC32_SETFLAGS (flags: input(&flags(&INODE_FLAGS)));
    FS_IOC_FSGETXATTR (attributes: output(&FSXATTR));
    FS_IOC_FSSETXATTR (attributes: input(&only!(FSXATTR; fsx_xflags fsx_extsize fsx_projid fsx_cowextsize)));
    FS_IOC_GETFSLABEL (label: output(&Chars(256)));
    FS_IOC_SETFSLABEL (label: Truncated(255));
    FS_IOC_GETFSUUID (uuid: own(Argument::Uuid));
    FS_IOC_GETFSSYSFSPATH (path: output(&SYSFS_PATH));
    FS_IOC_GETLBMD_CAP (capability: output(&METADATA));
    FS_IOC_SHUTDOWN (how: input(&one_of(&SHUTDOWN)));
    INOTIFY_IOC_SETNEXTWD (watch: INT);

    // Sockets and interfaces
    SIOCGPGRP | SIOCATMARK | SIOCOUTQNSD | SIOCGIFENCAP (value: output(&INT));
    SIOCSPGRP | SIOCSIFENCAP (value: input(&INT));
    SIOCGIFCONF (list: own(Argument::InterfaceList));
    SIOCGIFNAME (request: own(Interface(true, "ifr_name")));
    SIOCSIFNAME (request: own(Interface(false, "ifr_newname")));
    SIOCGIFINDEX (request: own(Interface(true, "ifr_ifindex")));
    SIOCBRADDIF | SIOCBRDELIF (request: input(&BRIDGE_PORT));
    SIOCBRADDBR | SIOCBRDELBR (name: Truncated(16));
    SIOCGIFFLAGS (request: own(Interface(true, "ifr_flags")));
    SIOCSIFFLAGS (request: own(Interface(false, "ifr_flags")));
    SIOCGIFADDR (request: own(Interface(true, "ifr_addr")));
    SIOCSIFADDR (request: own(Interface(false, "ifr_addr")));
    SIOCGIFDSTADDR (request: own(Interface(true, "ifr_dstaddr")));
    SIOCSIFDSTADDR (request: own(Interface(false, "ifr_dstaddr")));
    SIOCGIFBRDADDR (request: own(Interface(true, "ifr_broadaddr")));
    SIOCSIFBRDADDR (request: own(Interface(false, "ifr_broadaddr")));
    SIOCGIFNETMASK (request: own(Interface(true, "ifr_netmask")));
    SIOCSIFNETMASK (request: own(Interface(false, "ifr_netmask")));
    SIOCGIFMETRIC (request: own(Interface(true, "ifr_metric")));
    SIOCSIFMETRIC (request: own(Interface(false, "ifr_metric")));
    SIOCGIFMTU (request: own(Interface(true, "ifr_mtu")));
    SIOCSIFMTU (request: own(Interface(false, "ifr_mtu")));
    SIOCGIFHWADDR (request: own(Interface(true, "ifr_hwaddr")));
    SIOCSIFHWADDR | SIOCSIFHWBROADCAST | SIOCADDMULTI | SIOCDELMULTI (request: own(Interface(false, "ifr_hwaddr")));
    SIOCGIFSLAVE (request: own(Interface(true, "ifr_slave")));
    SIOCSIFSLAVE (request: own(Interface(false, "ifr_slave")));
    SIOCGIFTXQLEN (request: own(Interface(true, "ifr_qlen")));
    SIOCSIFTXQLEN (request: own(Interface(false, "ifr_qlen")));
    SIOCGIFMAP (request: own(Interface(true, "ifr_map")));
    SIOCSIFMAP (request: own(Interface(false, "ifr_map")));
    EPIOCGPARAMS (parameters: output(&BUSY_POLL));
    EPIOCSPARAMS (parameters: input(&BUSY_POLL));

    // Namespaces and processes
    NS_GET_USERNS | NS_GET_PARENT () -> NEW_FD;
    PIDFD_GET_CGROUP_NAMESPACE = 0xff01 | PIDFD_GET_IPC_NAMESPACE = 0xff02 | PIDFD_GET_MNT_NAMESPACE = 0xff03
        | PIDFD_GET_NET_NAMESPACE = 0xff04 | PIDFD_GET_PID_NAMESPACE = 0xff05
        | PIDFD_GET_PID_FOR_CHILDREN_NAMESPACE = 0xff06 | PIDFD_GET_TIME_NAMESPACE = 0xff07
        | PIDFD_GET_TIME_FOR_CHILDREN_NAMESPACE = 0xff08 | PIDFD_GET_USER_NAMESPACE = 0xff09
        | PIDFD_GET_UTS_NAMESPACE = 0xff0a | KVM_CREATE_VM = 0xae01 (arg: UNLISTED) -> NEW_FD;
    TIOCGPTPEER = 0x5441 | TUNGETDEVNETNS = 0x54e3 | SIOCGSKNS = 0x894c | USERFAULTFD_IOC_NEW = 0xaa00
        | KVM_GET_STATS_FD = 0xaece | VFIO_GROUP_GET_DEVICE_FD = 0x3b6a (arg: UNLISTED) -> Returns::BareFd;
    PIDFD_GET_INFO_VER0 = 0xc040ff0b (info: process_info(64));
    PIDFD_GET_INFO_VER1 = 0xc048ff0b (info: process_info(72));
    PIDFD_GET_INFO_VER2 = 0xc050ff0b (info: process_info(80));
    PIDFD_GET_INFO = 0xc058ff0b (info: process_info(88));
    NS_GET_NSTYPE () -> Returns::Explained("", Style::Enum(&NAMESPACES));
    NS_GET_OWNER_UID (arg: output(&ID));
    NS_GET_MNTNS_ID (id: output(&HEX64));
    NS_GET_PID_FROM_PIDNS | NS_GET_TGID_FROM_PIDNS | NS_GET_PID_IN_PIDNS | NS_GET_TGID_IN_PIDNS (pid: INT);
    NS_MNT_GET_INFO (info: output(&MOUNT_NAMESPACE));
    NS_MNT_GET_NEXT | NS_MNT_GET_PREV (info: output(&MOUNT_NAMESPACE)) -> NEW_FD;
    PERF_EVENT_IOC_ENABLE | PERF_EVENT_IOC_DISABLE | PERF_EVENT_IOC_RESET (arg: flags(&PERF_FLAGS));
    PERF_EVENT_IOC_REFRESH (arg: INT);
    PERF_EVENT_IOC_PAUSE_OUTPUT (arg: ULONG);
    PERF_EVENT_IOC_SET_OUTPUT | PERF_EVENT_IOC_SET_BPF (arg: FD);
    PERF_EVENT_IOC_PERIOD (arg: input(&U64));
    PERF_EVENT_IOC_ID (arg: output(&U64));
    PERF_EVENT_IOC_SET_FILTER (arg: Text);
    PERF_EVENT_IOC_QUERY_BPF (arg: continued!(BPF_QUESTION, only!(BPF_QUERY; prog_cnt ids)));
    PERF_EVENT_IOC_MODIFY_ATTRIBUTES = 0x4008240b (arg: super::perf::ATTRIBUTES);
    SECCOMP_IOCTL_NOTIF_RECV (notification: own(Argument::Blank(&NOTIFICATION)));
    SECCOMP_IOCTL_NOTIF_SEND (reply: input(&REPLY));
    SECCOMP_IOCTL_NOTIF_ID_VALID | SECCOMP_IOCTL_NOTIF_ID_VALID_WRONG_DIR = 0x80082102 (id: input(&HEX64));
    SECCOMP_IOCTL_NOTIF_ADDFD (addition: input(&FD_ADDITION));
    SECCOMP_IOCTL_NOTIF_SET_FLAGS (flags: long_flags(&NOTIFICATION_FLAGS));
    UFFDIO_API (api: exchange!(FAULT_API, NOTHING));
    UFFDIO_REGISTER (range: exchange!(FAULT_REGISTRATION, NOTHING));
    UFFDIO_UNREGISTER | UFFDIO_WAKE (range: input(&FAULT_RANGE));
    UFFDIO_COPY (copy: exchange!(FAULT_COPYING, NOTHING));
    UFFDIO_ZEROPAGE (range: exchange!(FAULT_ZEROING, NOTHING));
    UFFDIO_WRITEPROTECT (range: input(&FAULT_PROTECTION));
    UFFDIO_CONTINUE (range: exchange!(FAULT_CONTINUATION, NOTHING));
    UFFDIO_POISON (range: exchange!(FAULT_POISONING, NOTHING));

    // Clocks, watchdogs and entropy
    RTC_AIE_ON | RTC_AIE_OFF | RTC_UIE_ON | RTC_UIE_OFF | RTC_PIE_ON | RTC_PIE_OFF | RTC_WIE_ON
        | RTC_WIE_OFF | RTC_VL_CLR | WDIOC_KEEPALIVE | RNDZAPENTCNT | RNDCLEARPOOL | RNDRESEEDCRNG ();
    RTC_RD_TIME | RTC_ALM_READ (time: output(&RTC_TIME));
    RTC_SET_TIME | RTC_ALM_SET (time: input(&RTC_TIME));
    RTC_WKALM_RD (alarm: output(&RTC_ALARM));
    RTC_WKALM_SET (alarm: input(&RTC_ALARM));
    RTC_PLL_GET (pll: output(&RTC_PLL));
    RTC_PLL_SET (pll: input(&RTC_PLL));
    RTC_IRQP_READ | RTC_EPOCH_READ (value: output(&ULONG));
    RTC_IRQP_SET | RTC_EPOCH_SET (value: ULONG);
    RTC_VL_READ (state: output(&flags(&VOLTAGE)));
    RTC_PARAM_GET (parameter: staged!(RTC_QUESTION, RTC_ANSWER, Out, AlwaysApart));
    RTC_PARAM_SET (parameter: input(&RTC_PARAMETER));
    WDIOC_GETSTATUS | WDIOC_GETBOOTSTATUS | WDIOC_GETTEMP | WDIOC_GETTIMEOUT | WDIOC_GETPRETIMEOUT
        | WDIOC_GETTIMELEFT | RNDGETENTCNT (value: output(&INT));
    WDIOC_SETTIMEOUT | WDIOC_SETPRETIMEOUT | RNDADDTOENTCNT (value: input(&INT));
    WDIOC_SETOPTIONS (options: input(&flags(&WATCHDOG_OPTIONS)));
    WDIOC_GETSUPPORT (info: output(&WATCHDOG_INFO));
    RNDADDENTROPY (pool: own(Argument::Entropy));

    // GPIO lines, counters, infrared receivers and buffers
    GPIO_GET_CHIPINFO_IOCTL (chip: output(&CHIP));
    GPIO_GET_LINEINFO_IOCTL | GPIO_GET_LINEINFO_WATCH_IOCTL (line: exchange!(OLD_LINE, OLD_LINE_FACTS));
    GPIO_GET_LINEINFO_UNWATCH_IOCTL (line: input(&LINE_OFFSET));
    GPIO_GET_LINEHANDLE_IOCTL (request: exchange!(HANDLE_REQUEST, NEW_HANDLE));
    GPIO_GET_LINEEVENT_IOCTL (request: exchange!(EVENT_REQUEST, NEW_EVENTS));
    GPIOHANDLE_GET_LINE_VALUES_IOCTL (values: output(&HANDLE_VALUES));
    GPIOHANDLE_SET_LINE_VALUES_IOCTL (values: input(&HANDLE_VALUES));
    GPIOHANDLE_SET_CONFIG_IOCTL (config: input(&HANDLE_SETTINGS));
    GPIO_V2_GET_LINEINFO_IOCTL | GPIO_V2_GET_LINEINFO_WATCH_IOCTL (line: exchange!(NEW_LINE, NEW_LINE_FACTS));
    GPIO_V2_GET_LINE_IOCTL (request: exchange!(LINE_REQUEST, NEW_LINES));
    GPIO_V2_LINE_SET_CONFIG_IOCTL (config: input(&LINE_SETTINGS));
    GPIO_V2_LINE_GET_VALUES_IOCTL (values: exchange!(LINE_MASK, LINE_BITS));
    GPIO_V2_LINE_SET_VALUES_IOCTL (values: input(&LINE_VALUES));
    COUNTER_ADD_WATCH_IOCTL (watch: input(&COUNTER_WATCH));
    COUNTER_ENABLE_EVENTS_IOCTL | COUNTER_DISABLE_EVENTS_IOCTL ();
    LIRC_GET_FEATURES (features: output(&flags(&INFRARED_FEATURES)));
    LIRC_GET_SEND_MODE | LIRC_GET_REC_MODE (mode: output(&one_of(&INFRARED_MODES)));
    LIRC_SET_SEND_MODE | LIRC_SET_REC_MODE (mode: input(&one_of(&INFRARED_MODES)));
    LIRC_GET_REC_RESOLUTION | LIRC_GET_MIN_TIMEOUT | LIRC_GET_MAX_TIMEOUT | LIRC_GET_LENGTH
        | LIRC_GET_REC_TIMEOUT (value: output(&UINT));
    LIRC_SET_SEND_CARRIER | LIRC_SET_REC_CARRIER | LIRC_SET_SEND_DUTY_CYCLE | LIRC_SET_REC_TIMEOUT
        | LIRC_SET_REC_TIMEOUT_REPORTS | LIRC_SET_MEASURE_CARRIER_MODE | LIRC_SET_REC_CARRIER_RANGE
        | LIRC_SET_WIDEBAND_RECEIVER (value: input(&UINT));
    LIRC_SET_TRANSMITTER_MASK (mask: input(&HEX));
    UDMABUF_CREATE (buffer: input(&DMA_BUFFER)) -> NEW_FD;
    UDMABUF_CREATE_LIST (buffer: input(&DMA_PIECES)) -> NEW_FD;

    // Input devices; their other requests state a size
    EVIOCGVERSION (version: output(&HEX));
    EVIOCGID (id: output(&INPUT_ID));
    EVIOCGEFFECTS (count: output(&UINT));
    EVIOCGREP (repeat: output(&Array(&UINT, 2)));
    EVIOCSREP (repeat: input(&Array(&UINT, 2)));
    EVIOCGKEYCODE | EVIOCSKEYCODE (pair: UNLISTED);
    EVIOCGKEYCODE_V2 (entry: output(&KEY_ENTRY));
    EVIOCSKEYCODE_V2 (entry: input(&KEY_ENTRY));
    EVIOCSFF (effect: Either(Selector::Unabridged, &input(&WHOLE_EFFECT), &input(&EFFECT)));
    EVIOCRMFF (effect: INT);
    EVIOCGRAB | EVIOCREVOKE (value: ULONG);
    EVIOCSCLOCKID (clock: input(&UINT));

    // KVM; the registers are those of x86
    KVM_CHECK_EXTENSION (capability: long_enum(&KVM_CAPABILITIES));
    KVM_CREATE_VCPU (id: UINT) -> NEW_FD;
    KVM_SET_USER_MEMORY_REGION (region: input(&KVM_REGION));
    KVM_GET_REGS (registers: own(KvmRegisters(true)));
    KVM_SET_REGS (registers: own(KvmRegisters(false)));
    KVM_GET_SREGS (registers: output(&KVM_SPECIAL_REGISTERS));
    KVM_SET_SREGS (registers: input(&KVM_SPECIAL_REGISTERS));
    KVM_SET_CPUID2 (cpuid: input(&KVM_CPUID_LIST));
    KVM_GET_SUPPORTED_CPUID | KVM_GET_EMULATED_CPUID (cpuid: output(&KVM_CPUID_LIST));
};
