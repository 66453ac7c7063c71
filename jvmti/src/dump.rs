//! Writing jit-PID.dump (tools/perf/Documentation/jitdump-specification.txt in Linux).

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: u32 = 40;
const LOAD: u32 = 0;
const LINES: u32 = 2;
const MACHINE: u16 = if cfg!(target_arch = "aarch64") {
    libc::EM_AARCH64
} else {
    assert!(cfg!(target_arch = "x86_64"), "the agent supports only x86-64 and arm64");
    libc::EM_X86_64
};

/// It holds from its address up to the next one's.
pub struct Line {
    pub address: u64,
    pub number: u32,
}

pub struct Dump {
    file: File,
    count: u64,
}

fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes one live value.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn record(kind: u32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&kind.to_ne_bytes()[..], &(16 + body.len() as u32).to_ne_bytes(), &now().to_ne_bytes(), &body]
        .concat()
}

impl Dump {
    /// Always a new file, so that a link left in a shared folder leads nowhere.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let pid = std::process::id();
        let path = folder.join(format!("jit-{pid}.dump"));
        let _ = fs::remove_file(&path);
        let mut file =
            OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        let fields = [MAGIC, 1, HEADER_SIZE, MACHINE.into(), 0, pid].map(u32::to_ne_bytes).concat();
        file.write_all(&[&fields[..], &now().to_ne_bytes(), &[0; 8]].concat())?;
        // A tracer learns of the file from this mapping, which is never used.
        let access = libc::PROT_READ | libc::PROT_EXEC;
        // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), 1, access, libc::MAP_PRIVATE, file.as_raw_fd(), 0)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(Self { file, count: 0 }),
        }
    }

    /// In one write and unbuffered, so that a live trace has the name at once.
    pub fn write(
        &mut self,
        name: &[u8],
        code: &[u8],
        lines: &[Line],
        file: &[u8],
    ) -> io::Result<()> {
        let words =
            |words: &[u64]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>();
        let start = code.as_ptr() as u64;
        let mut bytes = Vec::new();
        if !lines.is_empty() {
            let entry = |line: &Line| {
                [&line.address.to_ne_bytes()[..], &line.number.to_ne_bytes(), &[0; 4], file, b"\0"]
                    .concat()
            };
            let entries: Vec<_> = lines.iter().flat_map(entry).collect();
            bytes = record(LINES, &[&words(&[start, lines.len() as u64]), &entries]);
        }
        self.count += 1;
        // SAFETY: gettid takes nothing and cannot fail.
        let ids =
            [std::process::id(), unsafe { libc::gettid() } as u32].map(u32::to_ne_bytes).concat();
        bytes.extend(record(
            LOAD,
            &[&ids, &words(&[start, start, code.len() as u64, self.count]), name, b"\0", code],
        ));
        self.file.write_all(&bytes)
    }
}
