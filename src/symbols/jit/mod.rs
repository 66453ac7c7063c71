//! What a JIT compiler says of its code: jitdump files, and /tmp/perf-PID.map.
//!
//! The target writes these files while we read them, so any part may be missing or hostile.
//! Depends on `model` and `os`.

mod dump;
mod map;
mod owner;
mod table;

pub use dump::{Details, Dump, Line, Timing, is_dump_name};
pub use map::{MapFile, add_map_lines};
pub use owner::Owner;
pub use table::{Code, Found, PATIENCE_NS, Table};
