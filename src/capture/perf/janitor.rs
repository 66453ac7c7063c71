//! The process that waits for the kernel to remove our probes, so that the user need not.
//!
//! It holds nothing else of ours open. If it is killed, its events close, and the next run of
//! rtrace removes the definitions.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::unistd::{self, ForkResult};

use super::definitions::Definitions;
use crate::capture::bpf::Departure;
use crate::os::tracefs::removal;
use crate::os::{own_process, procfs};

/// `events` are in the order in which they are to be closed, and no others use the definitions. If
/// no process can be started, they are closed here. Either way, `linker` ends first.
pub fn leave(
    events: Vec<OwnedFd>,
    mut definitions: Option<Definitions>,
    mut linker: Option<Departure>,
) {
    // A pid namespace can end with us, and would take that process along.
    let may_outlive_us = matches!(procfs::pid_namespace(), Ok(None));
    let names = definitions.iter().flat_map(|definitions| &definitions.names);
    let removals: Vec<_> = names.map(|name| removal(name)).collect();
    let pipe = std::io::pipe();
    if let Ok((released, _)) = &pipe
        && may_outlive_us
        && !events.is_empty()
    {
        let mut kept: Vec<_> = events.iter().map(AsRawFd::as_raw_fd).collect();
        kept.push(released.as_raw_fd());
        kept.extend(definitions.as_ref().map(|it| it.control.as_raw_fd()));
        kept.extend(linker.as_ref().map(|it| it.0.as_raw_fd()));
        // SAFETY: the child takes no lock but the allocator's, and leaves by _exit.
        match unsafe { unistd::fork() } {
            Ok(ForkResult::Child) => {
                // SAFETY: this process never returns to the code that owns any other descriptor.
                unsafe { own_process::stand_apart(c"probe-remover", &kept) };
                if let Some(linker) = linker {
                    linker.wait();
                }
                let _ = unistd::chdir(c"/");
                let _ = (&*released).read_exact(&mut [0]);
                drop(events);
                if let Some(mut control) = definitions.as_ref().map(|it| &it.control) {
                    removals.iter().for_each(|line| _ = control.write(line.as_bytes()));
                }
                // SAFETY: _exit runs none of rtrace's clean-up.
                unsafe { libc::_exit(0) }
            }
            Ok(ForkResult::Parent { .. }) => {
                if let Some(definitions) = &mut definitions {
                    definitions.names.clear();
                }
                linker = None;
            }
            Err(_) => {}
        }
    }
    if let Some(linker) = linker {
        linker.wait();
    }
    // Whoever closes an event last does the waiting, so ours close before the pipe does.
    drop((events, definitions, pipe));
}
