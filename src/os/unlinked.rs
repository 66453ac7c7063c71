//! Reaching a mapped file that has no path, such as a memfd.
//!
//! It is gone with its last process, which may be before that process's records are decoded. So
//! whoever first hears of one keeps it, by sending it to a socket that the decoder empties.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::sync::{Mutex, OnceLock};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

use super::{RootedPath, procfs};
use crate::model::{FileIdentity, Mapping, Pid, Tid};

/// Each holds its memory, so the older ones are let go.
const MOST_KEPT: usize = 16;

struct Keeper {
    sender: UnixDatagram,
    receiver: UnixDatagram,
    received: Mutex<VecDeque<OwnedFd>>,
}

static KEEPER: OnceLock<Option<Keeper>> = OnceLock::new();

/// Nothing is kept before this. A process that is forked afterwards can keep files for us too.
pub fn start_keeping() {
    KEEPER.get_or_init(|| {
        let (sender, receiver) = UnixDatagram::pair().ok()?;
        Some(Keeper { sender, receiver, received: Mutex::default() })
    });
}

fn keeper() -> Option<&'static Keeper> {
    KEEPER.get()?.as_ref()
}

/// What such a process must leave open.
pub fn sender() -> Option<RawFd> {
    keeper().map(|keeper| keeper.sender.as_raw_fd())
}

pub fn keep(file: &File) {
    let rights = [ControlMessage::ScmRights(&[file.as_raw_fd()])];
    if let Some(sender) = sender() {
        let _ = sendmsg::<()>(sender, &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_DONTWAIT, None);
    }
}

/// For a mapping that /proc has just listed.
pub fn keep_mapped(tid: Tid, mapping: &Mapping<'_>) {
    let FileIdentity::Inode { number, .. } = mapping.identity else { return };
    if mapping.has_file() && mapping.marked_file().is_some() {
        let mut files = routes(tid, mapping).filter_map(|place| place.open().ok());
        if let Some(file) = files.find(|file| file.metadata().is_ok_and(|it| it.ino() == number)) {
            keep(&file);
        }
    }
}

pub fn program(tid: Tid) -> RootedPath {
    RootedPath::ours(format!("/proc/{tid}/exe"))
}

/// The paths that may lead to the file while the process lives. The first needs privilege.
pub fn routes(tid: Tid, mapping: &Mapping<'_>) -> impl Iterator<Item = RootedPath> {
    let is_unlinked = mapping.marked_file().is_some();
    let descriptors = is_unlinked.then_some(Pid(tid.0)).into_iter().flat_map(procfs::descriptors);
    let descriptors = descriptors.map(move |fd| format!("/proc/{tid}/fd/{fd}")).filter(|path| {
        std::fs::read_link(path)
            .is_ok_and(|link| link.as_os_str().as_encoded_bytes() == mapping.path)
    });
    [procfs::mapped_file(tid, mapping), program(tid)]
        .into_iter()
        .chain(descriptors.map(RootedPath::ours))
}

/// The paths of the files that have been kept, the latest first. They hold until the next call.
pub fn kept() -> impl Iterator<Item = RootedPath> {
    let list = |keeper: &Keeper| {
        let mut received = keeper.received.lock().ok()?;
        while let Some(file) = receive(&keeper.receiver) {
            received.push_front(file);
            received.truncate(MOST_KEPT);
        }
        let path = |file: &OwnedFd| RootedPath::ours(format!("/proc/self/fd/{}", file.as_raw_fd()));
        Some(received.iter().map(path).collect::<Vec<_>>())
    };
    keeper().into_iter().filter_map(list).flatten()
}

fn receive(socket: &UnixDatagram) -> Option<OwnedFd> {
    let (mut byte, mut room) = ([0], nix::cmsg_space!(RawFd));
    let (mut data, flags) =
        ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut room), flags).ok()?;
    let ControlMessageOwned::ScmRights(files) = message.cmsgs().ok()?.next()? else { return None };
    // SAFETY: the kernel has just made this descriptor for us.
    files.first().map(|&fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
