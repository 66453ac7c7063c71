//! How the running kernel was built and booted.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;

use linux_raw_sys::general::{FSMOUNT_CLOEXEC, FSOPEN_CLOEXEC, fsconfig_command};
use nix::errno::Errno;
use nix::sys::statfs::{SECURITYFS_MAGIC, fstatfs};

pub fn page_size() -> usize {
    // SAFETY: sysconf only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A mount of one of the kernel's own file systems that nobody else sees.
pub fn private_mount(kind: &std::ffi::CStr) -> nix::Result<OwnedFd> {
    // SAFETY: the only pointer passed is to a live string, and each descriptor returned is new.
    unsafe {
        let owned =
            |result| Errno::result(result).map(|fd: libc::c_long| OwnedFd::from_raw_fd(fd as i32));
        let context = owned(libc::syscall(libc::SYS_fsopen, kind.as_ptr(), FSOPEN_CLOEXEC))?;
        let create = fsconfig_command::FSCONFIG_CMD_CREATE as u32;
        Errno::result(libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            create,
            0_usize,
            0_usize,
            0,
        ))?;
        owned(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), FSMOUNT_CLOEXEC, 0))
    }
}

/// Whether its lockdown is at the level `confidentiality`, which rules out all tracing.
pub fn is_locked_down() -> bool {
    static IS_LOCKED: LazyLock<bool> = LazyLock::new(|| {
        let securityfs = match File::open("/sys/kernel/security") {
            Ok(seen) if fstatfs(&seen).is_ok_and(|it| it.filesystem_type() == SECURITYFS_MAGIC) => {
                Ok(seen.into())
            }
            _ => private_mount(c"securityfs"),
        };
        let Ok(securityfs) = securityfs else { return false };
        let levels =
            fs::read_to_string(format!("/proc/self/fd/{}/lockdown", securityfs.as_raw_fd()));
        levels.is_ok_and(|levels| levels.contains("[confidentiality]"))
    });
    *IS_LOCKED
}

fn build_description() -> String {
    let names = nix::sys::utsname::uname();
    names.map(|names| names.version().to_string_lossy().into_owned()).unwrap_or_default()
}

pub fn is_real_time() -> bool {
    build_description().contains("PREEMPT_RT")
}

/// Whether a task can lose its CPU anywhere in the kernel. True where that is not certain.
pub fn may_preempt() -> bool {
    static MAY_PREEMPT: LazyLock<bool> = LazyLock::new(is_built_and_booted_to_preempt);
    *MAY_PREEMPT
}

fn is_built_and_booted_to_preempt() -> bool {
    let build = build_description();
    if !build.contains("PREEMPT_DYNAMIC") {
        return build.contains("PREEMPT");
    }
    // The log takes a millisecond to read. Only it tells whether the option was obeyed, though.
    let options = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    let was_asked_not_to =
        options.contains("preempt=none") || options.contains("preempt=voluntary");
    !was_asked_not_to || !matches!(logged_model(&log()), Some("none" | "voluntary"))
}

/// The kernel logs its model of preemption whenever that is set.
fn logged_model(log: &str) -> Option<&str> {
    log.lines().rev().find_map(|line| Some(line.split_once("Dynamic Preempt: ")?.1))
}

fn log() -> String {
    const READ_ALL: i32 = 3;
    const SIZE: i32 = 10;
    // SAFETY: the first call is given no buffer, and the second writes no more than it is told.
    let (bytes, count) = unsafe {
        let size = libc::klogctl(SIZE, std::ptr::null_mut(), 0).max(0);
        let mut bytes = vec![0_u8; size as usize];
        let count = libc::klogctl(READ_ALL, bytes.as_mut_ptr().cast(), size);
        (bytes, count.max(0))
    };
    String::from_utf8_lossy(&bytes[..count as usize]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_is_the_last_one_that_was_set() {
        let refused =
            "<4>[0.1] Dynamic Preempt: unsupported mode: none\n<6>[0.2] Dynamic Preempt: lazy\n";
        assert_eq!(logged_model(refused), Some("lazy"));
        assert_eq!(
            logged_model("<6>[0.2] Dynamic Preempt: none\n<6>[0.3] rcu: on\n"),
            Some("none")
        );
        assert_eq!(logged_model("<6>[900.0] the start has been overwritten\n"), None);
    }
}
