//! perf.data, written and read (tools/perf/Documentation/perf.data-file-format.txt in Linux).
//!
//! A `Writer` takes the records of a capture, and a `Reader` yields them again, from our files and
//! from perf's. docs/recording-format.md says what we add to the format. Depends on `model`,
//! `abi`, `arch`, `binary`, `os`, `spec`, `fetch`, `probe`, `capture::wire` and `symbols::jit`.

mod ahead;
mod attr;
mod catalog;
mod channels;
mod decode;
mod deferred;
mod dump;
mod encode;
mod header;
mod inject;
mod input;
mod kinds;
mod migrations;
mod notes;
mod operations;
mod order;
mod output;
mod pack;
mod pieces;
mod probe_format;
mod reader;
mod selection;
mod sorter;
mod stack_image;
mod tracing_data;
mod unpack;
mod writer;

pub use catalog::Catalog;
pub use dump::dump;
#[cfg(fuzzing)]
pub use inject::elf::build as jitted_elf;
pub use inject::{Injection, inject};
pub use input::Input;
pub use notes::Request;
pub use output::RecordingFile;
pub use reader::Reader;
pub use writer::Writer;
