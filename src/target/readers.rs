//! Finding the processes that our output wakes. Tracing them would feed on itself for ever.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use crate::model::Pid;
use crate::os::procfs;

/// The majors of the terminal ends of pseudo-terminals, and the device of their other ends.
const PTY_MAJORS: std::ops::RangeInclusive<u32> = 136..=143;
const PTY_MULTIPLEXER: (u32, u32) = (5, 2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Channel {
    Pipe { device: u64, inode: u64 },
    Terminal(u32),
}

/// rtrace itself, the readers of the pipe or terminal behind `output`, their readers, and so on.
pub fn readers_of(output: &Path) -> Vec<Pid> {
    let own = Pid(std::process::id());
    let mut found = vec![own];
    let mut channels: Vec<_> = written_channel(output).into_iter().collect();
    if channels.is_empty() {
        return found;
    }
    let readers: Vec<_> = procfs::processes()
        .flat_map(|pid| {
            procfs::descriptors(pid).filter_map(move |fd| Some((pid, read_channel(pid, fd)?)))
        })
        .collect();
    while let Some(channel) = channels.pop() {
        for &(pid, _) in readers.iter().filter(|(_, read)| *read == channel) {
            if !found.contains(&pid) {
                found.push(pid);
                // A multiplexer such as tmux passes the output on to a terminal of its own.
                let onward = procfs::descriptors(pid).filter_map(|fd| {
                    Some((fd, written_channel(format!("/proc/{pid}/fd/{fd}").as_ref())?))
                });
                channels.extend(
                    onward
                        .filter(|(fd, next)| *fd == 1 || matches!(next, Channel::Terminal(_)))
                        .map(|(_, next)| next),
                );
            }
        }
    }
    found
}

fn written_channel(path: &Path) -> Option<Channel> {
    let file = fs::metadata(path).ok()?;
    if file.file_type().is_fifo() {
        return Some(Channel::Pipe { device: file.dev(), inode: file.ino() });
    }
    let is_terminal =
        file.file_type().is_char_device() && PTY_MAJORS.contains(&libc::major(file.rdev()));
    is_terminal.then(|| Channel::Terminal(libc::minor(file.rdev())))
}

fn read_channel(pid: Pid, fd: u32) -> Option<Channel> {
    // The link's text rules most files out, without a stat that a dead network mount would block.
    let link = fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?;
    let is_candidate = fd == 0
        || link.ends_with("ptmx")
        || link.to_str().is_some_and(|link| link.starts_with("pipe:"));
    let file = is_candidate.then(|| fs::metadata(format!("/proc/{pid}/fd/{fd}")).ok())??;
    let info = |key| procfs::property(pid.main_thread(), &format!("fdinfo/{fd}"), key);
    if file.file_type().is_fifo() {
        let access = i32::from_str_radix(&info("flags")?, 8).ok()? & libc::O_ACCMODE;
        return (access != libc::O_WRONLY)
            .then(|| Channel::Pipe { device: file.dev(), inode: file.ino() });
    }
    let is_master = (libc::major(file.rdev()), libc::minor(file.rdev())) == PTY_MULTIPLEXER;
    is_master.then(|| Some(Channel::Terminal(info("tty-index")?.parse().ok()?)))?
}
