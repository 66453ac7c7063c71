//! A JVMTI agent that writes the JVM's compiled code to a jitdump file, with line numbers.
//!
//! `java -XX:+PreserveFramePointer -agentpath:librtrace_jvmti.so[=FOLDER]`. Whatever goes wrong,
//! the JVM runs on.

mod dump;
mod jvm;
mod method;

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use dump::{Dump, Line};
use jvm::{Jvm, Location, MethodId, RecordHeader};

static DUMP: Mutex<Option<Dump>> = Mutex::new(None);

/// # Safety
/// Only the JVM calls it, as it starts.
#[unsafe(no_mangle)]
unsafe extern "C" fn Agent_OnLoad(vm: jvm::Table, options: *const c_char, _: *mut c_void) -> i32 {
    // SAFETY: the JVM passes itself, and a string or NULL.
    unsafe { start(vm, options, false) }
}

/// # Safety
/// Only the JVM calls it, for `jcmd PID JVMTI.agent_load`.
#[unsafe(no_mangle)]
unsafe extern "C" fn Agent_OnAttach(vm: jvm::Table, options: *const c_char, _: *mut c_void) -> i32 {
    // SAFETY: as above.
    unsafe { start(vm, options, true) }
}

/// # Safety
/// `vm` is the JVM, and `options` is a string or NULL.
unsafe fn start(vm: jvm::Table, options: *const c_char, is_running: bool) -> i32 {
    // SAFETY: the caller vouches for both.
    let (jvm, options) =
        unsafe { (Jvm::of(vm), options.as_ref().map(|text| CStr::from_ptr(text))) };
    let given = options
        .filter(|text| !text.is_empty())
        .map(|text| Path::new(OsStr::from_bytes(text.to_bytes())));
    let folder = given.map_or_else(std::env::temp_dir, Path::to_owned);
    let mut dump = DUMP.lock().unwrap_or_else(PoisonError::into_inner);
    if dump.is_some() {
        return 0;
    }
    match Dump::create(&folder) {
        Ok(created) => *dump = Some(created),
        Err(error) => {
            return complain(format_args!("cannot make a file in {}: {error}", folder.display()));
        }
    }
    drop(dump);
    match jvm.and_then(|jvm| jvm.report_code(on_method, on_stub, is_running)) {
        Some(()) => 0,
        None => complain(format_args!("this JVM does not report its compiled code")),
    }
}

/// Returns success, since a JVM refuses to start without an agent that it was given.
fn complain(message: std::fmt::Arguments<'_>) -> i32 {
    let _ = writeln!(std::io::stderr(), "rtrace-jvmti: {message}; Java frames will have no names");
    0
}

/// # Safety
/// There are `size` readable bytes at `start`.
unsafe fn write(name: &[u8], start: *const u8, size: i32, lines: &[Line], file: &[u8]) {
    // SAFETY: the caller vouches for the bytes.
    let code = unsafe { jvm::slice(start, size) };
    let mut dump = DUMP.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(Err(error)) =
        dump.as_mut().filter(|_| !code.is_empty()).map(|dump| dump.write(name, code, lines, file))
    {
        *dump = None;
        complain(format_args!("cannot write its jitdump file: {error}"));
    }
}

unsafe extern "C" fn on_method(
    jvm: Jvm,
    method: MethodId,
    size: i32,
    start: *const u8,
    count: i32,
    map: *const Location,
    records: *const RecordHeader,
) {
    // SAFETY: the JVM keeps the code, the map and the records in place until this returns.
    unsafe {
        let points = method::points(method, jvm::slice(map, count), records);
        let found = method::describe(jvm, method, start as u64, &points);
        write(&found.name, start, size, &found.lines, &found.file);
    }
}

unsafe extern "C" fn on_stub(_: Jvm, name: *const c_char, start: *const u8, size: i32) {
    // SAFETY: the JVM keeps the name and the code in place until this returns.
    unsafe {
        write(
            name.as_ref().map_or(c"stub", |name| CStr::from_ptr(name)).to_bytes(),
            start,
            size,
            &[],
            b"",
        )
    }
}
