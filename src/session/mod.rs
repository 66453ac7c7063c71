//! One run from start to end. A capture and a recording are two sources for the same loop, which is
//! in `pipeline`.
//!
//! Depends on `abi`, `answers`, `binary`, `capture`, `config`, `decode`, `error`, `fetch`, `model`, `os`,
//! `output`, `probe`, `recording`, `requests`, `spec`, `symbols`, `system`, `target`, `timeline` and `why`.

mod engine;
mod live;
mod machine;
mod outsiders;
mod patience;
mod pipeline;
mod prelude;
mod recorder;
pub mod replay;
mod request;
mod selection;
mod start;
mod subject;

pub use live::Session;
pub use recorder::Recorder;
pub use selection::Selection;
