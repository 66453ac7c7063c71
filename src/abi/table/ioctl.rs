//! The terminal, file and socket ioctls.

use linux_raw_sys::ioctl::*;

use crate::abi::Commands;
use crate::abi::layouts::*;
use crate::abi::names::{file, terminal};
use crate::abi::short::*;

pub static IOCTL: Commands = Commands {
    position: 1,
    mask: u32::MAX,
    shared: 2,
    list: commands! {
        TCGETS | TCGETS2 | TIOCGLCKTRMIOS (termios: output(&TERMIOS));
        TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 | TIOCSLCKTRMIOS (termios: input(&TERMIOS));
        TIOCGWINSZ (size: output(&WINSIZE));
        TIOCSWINSZ (size: input(&WINSIZE));
        TCFLSH (queue: one_of(&terminal::QUEUE));
        TCXONC (action: one_of(&terminal::FLOW));
        TCSBRK | TCSBRKP | TIOCSCTTY | FICLONE (arg: INT);
        TIOCGPTPEER (flags: HEX);
        TIOCSTI (byte: Buffer(In, Count::Fixed(1), Content::Data));
        TIOCMGET (lines: output(&flags(&terminal::MODEM)));
        TIOCMSET | TIOCMBIS | TIOCMBIC (lines: input(&flags(&terminal::MODEM)));
        TIOCNOTTY | TIOCEXCL | TIOCNXCL | TIOCCONS | TIOCSBRK | TIOCCBRK | TIOCVHANGUP | FIOCLEX
            | FIONCLEX | FIFREEZE | FITHAW | BLKRRPART | BLKFLSBUF ();
        TIOCGPGRP | TIOCGSID | TIOCGPTN | TIOCGETD | TIOCOUTQ | TIOCGEXCL | TIOCGPKT | TIOCGPTLCK
            | TIOCGSOFTCAR | TIOCGDEV | FIONREAD | FIOGETOWN | FIGETBSZ | SIOCGPGRP | SIOCATMARK
            | SIOCOUTQNSD = 0x894b | BLKSSZGET | BLKPBSZGET | BLKIOMIN | BLKIOOPT | BLKALIGNOFF
            | BLKROGET | BLKDISCARDZEROES | RNDGETENTCNT (value: output(&INT));
        TIOCSPGRP | TIOCSPTLCK | TIOCSETD | TIOCPKT | TIOCSSOFTCAR | FIONBIO | FIOASYNC | FIOSETOWN
            | SIOCSPGRP | BLKROSET (value: input(&INT));
        BLKGETSIZE64 | FIOQSIZE (size: output(&U64));
        BLKGETSIZE | BLKBSZGET | BLKRAGET (size: output(&ULONG));
        BLKDISCARD | BLKZEROOUT (range: input(&Array(&U64, 2)));
        FICLONERANGE (range: input(&CLONE_RANGE));
        FS_IOC_GETFLAGS | FS_IOC32_GETFLAGS (flags: output(&flags(&file::INODE_FLAGS)));
        FS_IOC_SETFLAGS | FS_IOC32_SETFLAGS (flags: input(&flags(&file::INODE_FLAGS)));
        FS_IOC_FSGETXATTR (attributes: output(&FSXATTR));
        FS_IOC_FSSETXATTR (attributes: input(&FSXATTR));
        NS_GET_USERNS | NS_GET_PARENT () -> NEW_FD;
        SIOCGIFCONF (list: Pointer(InOut, &IFCONF));
        SIOCGIFNAME | SIOCGIFINDEX | SIOCGIFFLAGS | SIOCGIFADDR | SIOCGIFDSTADDR | SIOCGIFBRDADDR
            | SIOCGIFNETMASK | SIOCGIFMETRIC | SIOCGIFMTU | SIOCGIFHWADDR | SIOCGIFTXQLEN
            | SIOCGIFMAP (request: Pointer(Completed, &IFREQ));
        SIOCSIFNAME | SIOCSIFFLAGS | SIOCSIFADDR | SIOCSIFDSTADDR | SIOCSIFBRDADDR | SIOCSIFNETMASK
            | SIOCSIFMETRIC | SIOCSIFMTU | SIOCSIFHWADDR | SIOCSIFTXQLEN (request: input(&IFREQ));
        SIOCETHTOOL = 0x8946 | SIOCADDRT | SIOCDELRT | SIOCGARP | SIOCSARP | SIOCDARP
            | SIOCGSTAMP_OLD = 0x8906 | TUNSETIFF | TUNGETIFF | TUNSETPERSIST | FS_IOC_FIEMAP
            | FS_IOC_GETVERSION | FIBMAP | FIDEDUPERANGE | FITRIM | TCGETA | TCSETA | TCSETAW
            | TCSETAF | TIOCLINUX | TIOCGSERIAL | TIOCSSERIAL | NS_GET_NSTYPE | NS_GET_OWNER_UID
            | PERF_EVENT_IOC_ENABLE = 0x2400 | PERF_EVENT_IOC_DISABLE = 0x2401
            | PERF_EVENT_IOC_SET_OUTPUT = 0x2405 | PERF_EVENT_IOC_SET_FILTER | PERF_EVENT_IOC_ID
            | PERF_EVENT_IOC_SET_BPF | LOOP_SET_FD = 0x4c00 | LOOP_CLR_FD = 0x4c01
            | LOOP_SET_STATUS64 = 0x4c04 | LOOP_GET_STATUS64 = 0x4c05 | LOOP_CONFIGURE = 0x4c0a
            | LOOP_CTL_GET_FREE = 0x4c82 (arg: HEX_LONG);
    },
};
