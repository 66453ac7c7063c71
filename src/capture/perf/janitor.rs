//! The process that waits for the kernel to remove our uprobes, so that the user need not.
//!
//! It holds nothing else of ours open. If it is killed, its events close, and the next run of
//! rtrace removes the definitions.

use std::io::{PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::unistd::{self, ForkResult};

use super::definitions::Definitions;
use crate::os::tracefs::removal;

/// `events` are all that use the definitions, in the order in which they are to be closed. If no
/// process can be started, they are closed here.
pub fn leave(events: Vec<OwnedFd>, mut definitions: Definitions) {
    let removals: Vec<_> = definitions.names.iter().map(|name| removal(name)).collect();
    let pipe = std::io::pipe();
    if let Ok((released, _)) = &pipe {
        let mut kept: Vec<_> = events.iter().map(AsRawFd::as_raw_fd).collect();
        kept.extend([released.as_raw_fd(), definitions.control.as_raw_fd()]);
        kept.sort_unstable();
        // SAFETY: the child makes only system calls, and leaves by _exit.
        match unsafe { unistd::fork() } {
            Ok(ForkResult::Child) => tidy_up(&kept, released, &events, &definitions, &removals),
            Ok(ForkResult::Parent { .. }) => definitions.names.clear(),
            Err(_) => {}
        }
    }
    // Whoever closes an event last does the waiting, so ours close before the pipe does.
    drop((events, definitions, pipe));
}

/// `kept` is sorted.
fn tidy_up(
    kept: &[i32],
    mut released: &PipeReader,
    events: &[OwnedFd],
    definitions: &Definitions,
    removals: &[String],
) -> ! {
    let _ = unistd::setsid();
    let _ = unistd::chdir(c"/");
    let _ = nix::sys::prctl::set_name(c"probe-remover");
    let mut first = 0;
    // SAFETY: this process never returns to the code that owns any of the descriptors.
    unsafe {
        for &end in kept.iter().chain(&[i32::MAX]) {
            if first < end {
                libc::syscall(libc::SYS_close_range, first, end - 1, 0);
            }
            first = end.saturating_add(1);
        }
        let _ = released.read_exact(&mut [0]);
        events.iter().for_each(|event| _ = libc::close(event.as_raw_fd()));
        removals.iter().for_each(|line| _ = (&definitions.control).write(line.as_bytes()));
        libc::_exit(0)
    }
}
