//! Building the programs to trace, from their sources.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

/// Debian links these for -m32 in a package that its cross compilers rule out.
const KERNEL_HEADERS: &str = "/usr/include/x86_64-linux-gnu";

/// Runs `script` once per test run in a folder of its own, and returns that folder.
/// `$F` holds the fixtures' sources.
pub fn build(script: &str) -> String {
    static BUILT: Mutex<Option<HashMap<String, Arc<OnceLock<String>>>>> = Mutex::new(None);
    let cell =
        BUILT.lock().unwrap().get_or_insert_default().entry(script.into()).or_default().clone();
    let build = || {
        let mut hasher = DefaultHasher::new();
        script.hash(&mut hasher);
        let folder =
            PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{:x}", hasher.finish()));
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).unwrap();
        let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
        let run = super::run(
            Command::new("bash")
                .args(["-ec", script])
                .env("F", sources)
                .env("CPATH", KERNEL_HEADERS)
                .current_dir(&folder),
        );
        assert!(run.status.success(), "{script}\n{}", run.stderr);
        folder.to_str().unwrap().to_owned()
    };
    cell.get_or_init(build).clone()
}

/// The path of a C fixture, built with debug info and the given flags.
pub fn fixture(name: &str, flags: &str) -> String {
    let source = if name == "storm" { "../../benches/storm" } else { name };
    format!("{}/{name}", build(&format!("cc -O2 -g -w -pthread $F/{source}.c {flags} -o {name}")))
}
