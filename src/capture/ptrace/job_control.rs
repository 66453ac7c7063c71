//! Ctrl-Z. The shell takes the terminal back when rtrace stops, and a traced command is slow to
//! tidy up.
//!
//! So rtrace holds these signals back, and lets them act once the command that it launched has
//! stopped.

use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};

/// Lets the command's other processes stop too.
const DELAY: Duration = Duration::from_millis(50);

fn stops() -> SigSet {
    [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU].into_iter().collect()
}

/// Call before any thread is started.
pub fn hold_stops() -> nix::Result<()> {
    stops().thread_block()
}

/// Does nothing unless rtrace was sent the signal too, and no SIGCONT has come since.
pub fn stop_with_target() {
    std::thread::sleep(DELAY);
    let _ = stops().thread_unblock().and_then(|()| hold_stops());
}
