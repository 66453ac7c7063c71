//! The one way to leave a test out. The tests in `tests/trace/` share this file.

use std::io::Write;

/// For a test whose need this machine does not meet. With `RTRACE_TEST_ALL` set, that fails it.
pub fn skip(need: &str) {
    assert!(std::env::var_os("RTRACE_TEST_ALL").is_none(), "this test needs {need}");
    announce_skip(need);
}

/// Alone, this is for a need that not every run can meet.
pub fn announce_skip(need: &str) {
    let test = std::thread::current();
    let message = format!("skipped {}: it needs {need}\n", test.name().unwrap_or("a test"));
    // Written directly, since the harness hides what a passing test prints.
    std::io::stderr().write_all(message.as_bytes()).expect("standard error can be written");
}
