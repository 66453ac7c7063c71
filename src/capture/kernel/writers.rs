//! Taking the uprobes out of a file before anyone writes to it.
//!
//! A uprobe belongs to an inode, and keeps its own copy of the instruction. In a new build that is
//! copied over the old one, it would run that, or sit in the middle of another. A lease makes
//! whoever opens the file for writing wait until we have let go (fcntl(2)).

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use crate::capture::bpf::Tracer;
use crate::capture::perf::Events;
use crate::error::note;
use crate::os::own_process;

struct Lease {
    /// Closing this ends it.
    holder: File,
    /// The descriptor by which the probes know the file.
    file: RawFd,
    name: String,
}

impl Lease {
    /// None where the file system has no leases, or the file is open for writing already.
    fn take(file: RawFd, name: &str) -> Option<Self> {
        let holder = File::open(format!("/proc/self/fd/{file}")).ok()?;
        let fd = holder.as_raw_fd();
        // SAFETY: neither command takes a pointer. The usual signal, SIGIO, would end rtrace.
        let is_taken = unsafe {
            libc::fcntl(fd, linux_raw_sys::general::F_SETSIG as i32, libc::SIGWINCH) == 0
                && libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK) == 0
        };
        is_taken.then(|| Self { holder, file, name: name.into() })
    }

    fn has_writer(&self) -> bool {
        // SAFETY: the command takes no pointer.
        unsafe { libc::fcntl(self.holder.as_raw_fd(), libc::F_GETLEASE) == libc::F_UNLCK }
    }
}

#[derive(Default)]
pub struct Leases(Vec<Lease>);

impl Leases {
    pub fn take(tracer: &Tracer) -> Self {
        let files = tracer.mender.files();
        Self(files.iter().filter_map(|file| Lease::take(file.handle, &file.name)).collect())
    }

    /// Starts to remove the probes of each file that has a writer waiting.
    pub fn make_way(&mut self, events: &mut Events, tracer: &Tracer) {
        for lease in self.0.extract_if(.., |lease| lease.has_writer()) {
            tracer.mender.stop_replanting(|file| file == lease.file);
            let (probes, linker) = (events.withdraw(lease.file), tracer.linker.clone());
            // The kernel takes too long over it for the caller, which has rings to drain.
            let _ = own_process::spawn("withdraw", move || {
                drop(probes);
                if let Some(linker) = linker {
                    linker.withdraw(lease.file);
                }
                note(format_args!(
                    "{} has been opened for writing, so its probes are gone",
                    lease.name
                ));
                drop(lease.holder);
            });
        }
    }

    pub fn into_descriptors(self) -> Vec<OwnedFd> {
        self.0.into_iter().map(|lease| lease.holder.into()).collect()
    }
}
