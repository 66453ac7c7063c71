//! The processes that have what a call asked for.

use std::cell::OnceCell;

use libc::{EACCES, EAGAIN, EBUSY, ETXTBSY};

use super::tree::Node;
use super::walk::{Checked, Inquiry, Stop, known};
use crate::model::{Abi, Cause, Why};
use crate::os::file_locks::{Family, Lock, REQUEST_SIZE};
use crate::os::open_files::{Holder, OpenFile, OpenFiles, process_holder};
use crate::os::{procfs, status};

#[derive(Default)]
pub struct Holders(OnceCell<OpenFiles>);

impl Holders {
    fn files(&self) -> &OpenFiles {
        self.0.get_or_init(OpenFiles::read)
    }

    /// The oldest, by its id, of the processes with such a file.
    fn first(&self, test: impl Fn(&OpenFile) -> bool) -> Option<Holder> {
        let pids = self.files().all().filter(|file| file.pid.0 != std::process::id() && test(file));
        process_holder(pids.map(|file| file.pid).min()?)
    }

    pub fn of_socket(&self, inode: u64) -> Option<Holder> {
        self.first(|file| file.key.2 == inode && file.kind() == libc::S_IFSOCK)
    }
}

pub fn label(holder: Holder) -> String {
    format!("{}/{}", String::from_utf8_lossy(holder.comm.as_bytes()), holder.pid)
}

/// `deed` completes a sentence that starts with the holder.
pub fn held(
    subject: impl AsRef<std::ffi::OsStr>,
    holder: Holder,
    deed: std::fmt::Arguments<'_>,
) -> Why {
    Why {
        pid: Some(holder.pid.0),
        ..Why::new(Cause::Holder, subject, format!("{} {deed}", label(holder)))
    }
}

/// The first process for which one of these links in /proc leads to such a file.
fn linked(links: &[&str], test: impl Fn(&linux_raw_sys::general::statx) -> bool) -> Option<Holder> {
    let has = |pid: &crate::model::Pid| {
        links
            .iter()
            .any(|link| status::of(format!("/proc/{pid}/{link}")).is_ok_and(|file| test(&file)))
    };
    procfs::processes().find(has).and_then(process_holder)
}

impl Inquiry<'_> {
    fn blame(&self, holder: Option<Holder>, node: &Node, deed: &str) -> Checked {
        let path = node.path.display();
        Err(Stop::Found(held(&node.path, known(holder)?, format_args!("{deed} {path}"))))
    }

    pub fn is_not_running(&self, node: &Node) -> Checked {
        if self.failure.errno != ETXTBSY {
            return Ok(());
        }
        self.blame(
            linked(&["exe"], |file| status::key(file) == status::key(&node.status)),
            node,
            "is running",
        )
    }

    pub fn is_not_being_written(&self, node: &Node) -> Checked {
        if self.failure.errno != ETXTBSY {
            return Ok(());
        }
        let writes = |file: &OpenFile| {
            file.key == status::key(&node.status)
                && file.access().is_some_and(|access| access != libc::O_RDONLY)
        };
        match self.failure.sight.holders.first(writes) {
            None => Ok(()),
            holder => self.blame(holder, node, "is writing to"),
        }
    }

    pub fn unmount(&self, node: &Node) -> Checked {
        if self.failure.errno != EBUSY {
            return Ok(());
        }
        let (major, minor, _) = status::key(&node.status);
        let id = node.mount.id;
        let is_in_it = |file: &OpenFile| {
            (file.key.0, file.key.1) == (major, minor) && file.facts("mnt_id:") == [id.to_string()]
        };
        match self.failure.sight.holders.first(is_in_it) {
            None => self.blame(
                linked(&["cwd", "root", "exe"], |file| file.stx_mnt_id == u64::from(id)),
                node,
                "runs in",
            ),
            holder => self.blame(holder, node, "has a file open in"),
        }
    }

    pub fn lock(&self, node: &Node) -> Checked {
        let failure = self.failure;
        let [fd, command, address, ..] = failure.call.entry.registers;
        let request = failure.call.input(address, REQUEST_SIZE);
        let is_native = failure.call.entry.abi == Abi::Native;
        let asked = known(match (failure.name(), command as i32) {
            _ if ![EAGAIN, EACCES].contains(&failure.errno) => None,
            ("flock", operation) => Some(Lock::of_flock(operation)),
            (_, libc::F_SETLK) if is_native => Lock::asked(request, Family::Posix, None),
            (_, libc::F_OFD_SETLK) if is_native => Lock::asked(request, Family::OpenFile, None),
            _ => None,
        })?;
        // The caller may have got the lock since.
        let is_own = |file: &OpenFile| {
            file.pid == failure.pid && (asked.family == Family::Posix || file.fd == fd as i32)
        };
        let is_in_the_way = |file: &OpenFile| {
            file.key == status::key(&node.status)
                && !is_own(file)
                && asked.rivals(file).next().is_some()
        };
        self.blame(failure.sight.holders.first(is_in_the_way), node, "has a lock on")
    }
}
