//! Instructions on which the kernel will put no uprobe.
//!
//! `arch` keeps probes off those that compilers emit, but the kernel's list differs between
//! versions. And it refuses a whole set of places for one of them, without saying which.

use std::os::fd::RawFd;

use anyhow::Result;
use nix::errno::Errno;

use crate::error::{Explained, note};
use crate::probe::Plan;

pub fn is_refusal(error: &anyhow::Error) -> bool {
    // The kernel's own ENOTSUPP has no name outside it.
    matches!(
        error.downcast_ref(),
        Some(Explained(Errno::UnknownErrno | Errno::EOPNOTSUPP | Errno::ENOEXEC))
    )
}

/// The places that `try_out` refuses, found by halving.
pub fn find<T: Clone>(places: &[T], try_out: &dyn Fn(&[T]) -> Result<()>) -> Vec<T> {
    if !try_out(places).is_err_and(|error| is_refusal(&error)) {
        return Vec::new();
    } else if places.len() == 1 {
        return places.to_vec();
    }
    let (first, second) = places.split_at(places.len() / 2);
    [find(first, try_out), find(second, try_out)].concat()
}

/// `file` is our descriptor.
pub fn report(plan: &Plan, file: RawFd, offsets: impl Iterator<Item = u64>) {
    for offset in offsets {
        let name = plan.name_at(file, offset).unwrap_or_else(|| "a probe".into());
        note(format_args!(
            "leaving out {name} at offset {offset:#x}: the kernel cannot put a breakpoint on its instruction"
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_places_that_are_refused_are_found() {
        let places: Vec<_> = (0..1000).collect();
        let failing_with = |errno| {
            move |some: &[i32]| match some.iter().any(|place| [0, 333, 334, 999].contains(place)) {
                true => Err(Explained(errno).into()),
                false => Ok(()),
            }
        };
        assert_eq!(find(&places, &failing_with(Errno::EOPNOTSUPP)), [0, 333, 334, 999]);
        assert!(find(&places, &failing_with(Errno::ENOMEM)).is_empty());
    }
}
