//! The failures that programs meet as they work well.

use std::path::Path;

use memchr::memmem;

/// Calls give these in answer to a question, or to say "not now".
const ERRORS: [i32; 12] = [
    libc::EINVAL,
    libc::ENOTTY,
    libc::EEXIST,
    libc::EAGAIN,
    libc::ESPIPE,
    libc::EINTR,
    libc::ECHILD,
    libc::EINPROGRESS,
    libc::ENODATA,
    libc::ETIMEDOUT,
    libc::EBADF,
    libc::ESRCH,
];

/// Parts of the paths that loaders, C libraries and interpreters try in case they exist.
const OPTIONAL_PATHS: [&str; 13] = [
    "/locale/",
    "/locale-langpack/",
    "/gconv/",
    "/etc/ld.so.",
    "/glibc-hwcaps/",
    "/nscd/",
    "selinux",
    "pyvenv.cfg",
    "pybuilddir.txt",
    "._pth",
    "__pycache__",
    "/lib/python3",
    "/userdb",
];

pub fn is_everyday_error(errno: i32) -> bool {
    ERRORS.contains(&errno) || crate::abi::errno::is_restart(errno as u32)
}

pub fn is_optional(path: &Path) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    OPTIONAL_PATHS.iter().any(|part| memmem::find(path, part.as_bytes()).is_some())
}
