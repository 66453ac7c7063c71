//! A closing line for `-e open` and the like, where programs have long used another call.

use anyhow::Result;

use super::Observer;
use crate::model::Event;
use crate::output::Output;
use crate::system::System;

const SUCCESSORS: [(&str, &str); 15] = [
    ("open", "openat,openat2"),
    ("creat", "openat"),
    ("stat", "newfstatat,statx"),
    ("lstat", "newfstatat,statx"),
    ("fstat", "newfstatat,statx"),
    ("access", "faccessat,faccessat2"),
    ("fork", "clone,clone3,vfork"),
    ("select", "pselect6"),
    ("pipe", "pipe2"),
    ("accept", "accept4"),
    ("unlink", "unlinkat"),
    ("rename", "renameat,renameat2"),
    ("nanosleep", "clock_nanosleep"),
    ("getdents", "getdents64"),
    ("exit", "exit_group"),
];

/// Those that were named without any of their successors, and have not been seen.
pub struct Unseen(Vec<(&'static str, &'static str)>);

impl Unseen {
    /// `specs` are as `-e` takes them.
    pub fn among(specs: &[String]) -> Option<Self> {
        let words =
            specs.iter().flat_map(|spec| spec.trim_start_matches("trace=").split([',', '/']));
        let named: Vec<_> = words.map(str::trim).collect();
        let is_alone = |(old, new): &(&str, &str)| {
            named.contains(old) && !new.split(',').any(|it| named.contains(&it))
        };
        let unseen: Vec<_> = SUCCESSORS.into_iter().filter(is_alone).collect();
        let takes_away = specs.iter().any(|spec| spec.contains('!'));
        (!unseen.is_empty() && !takes_away).then_some(Self(unseen))
    }
}

impl Observer for Unseen {
    fn event(&mut self, event: &Event, _: &mut Output) {
        // The line is only for a trace that would otherwise be empty.
        if event.call().is_some() {
            self.0.clear();
        }
    }

    fn finish(&mut self, _: &System<'_>, output: &mut Output) -> Result<()> {
        let line = |(old, new): &(&str, &str)| {
            format!("no {old} was seen; programs often make another call for that, so try -e {new}")
        };
        output.warnings.extend(self.0.iter().map(line));
        Ok(())
    }
}
