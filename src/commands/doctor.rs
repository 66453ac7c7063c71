//! `rtrace doctor`.

pub fn run() -> anyhow::Result<crate::target::End> {
    Err(crate::error::Failure::usage(
        "this version has no subcommand doctor; to trace a program of that name, write rtrace -- doctor",
    ))
}
