//! Says on a terminal what a slow start is busy with.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// Runs `work`, with a spinner from its first second on. No thread is left afterwards.
pub fn with_progress<T>(activity: &str, work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    let (running, ended) = mpsc::channel::<()>();
    let spin = move || {
        if ended.recv_timeout(Duration::from_secs(1)) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        let bar = ProgressBar::new_spinner().with_elapsed(Duration::from_secs(1));
        let style =
            ProgressStyle::with_template(&format!("{{spinner}} rtrace: {activity}, {{elapsed}}"));
        if let Ok(style) = style {
            bar.set_style(style);
        }
        while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
            bar.tick();
        }
        bar.finish_and_clear();
    };
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, spin);
        let _running = running;
        work()
    })
}
