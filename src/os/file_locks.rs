//! The locks of `flock` and `fcntl`.
//!
//! /proc/locks names the process that took a lock, which may have ended or be none. A descriptor's
//! fdinfo lists the locks that are held through it now.

use std::ops::RangeInclusive;

use super::open_files::OpenFile;
use crate::model::little_endian;

/// The size of a 64-bit program's `struct flock`, up to the fields that matter.
pub const REQUEST_SIZE: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Flock,
    Posix,
    OpenFile,
}

pub struct Lock {
    pub family: Family,
    is_exclusive: bool,
    bytes: RangeInclusive<i64>,
}

impl Lock {
    pub fn of_flock(operation: i32) -> Self {
        let is_exclusive = operation & libc::LOCK_EX != 0;
        Self { family: Family::Flock, is_exclusive, bytes: 0..=i64::MAX }
    }

    /// From a `struct flock`. A range that does not count from the start needs the file.
    pub fn asked(request: &[u8], family: Family, file: Option<&OpenFile>) -> Option<Self> {
        let request = request.get(..REQUEST_SIZE)?;
        let [kind, whence, start, size] =
            [0..2, 2..4, 8..16, 16..24].map(|place| little_endian(&request[place]) as i64);
        let start = start.checked_add(match whence as i32 {
            libc::SEEK_CUR => file?.facts("pos:").first()?.parse().ok()?,
            libc::SEEK_END => file?.size as i64,
            _ => 0,
        })?;
        let bytes = match size {
            0 => start..=i64::MAX,
            1.. => start..=start.checked_add(size - 1)?,
            _ => start.checked_add(size)?..=start.checked_sub(1)?,
        };
        Some(Self { family, is_exclusive: kind == i64::from(libc::F_WRLCK), bytes })
    }

    /// Those in its way that are held through `file`.
    pub fn rivals(&self, file: &OpenFile) -> impl Iterator<Item = Self> {
        let held = file.locks().iter().filter_map(|line| Self::parse(line));
        held.filter(|held| held.conflicts_with(self))
    }

    /// From a line such as `1: POSIX ADVISORY WRITE 812 fe:01:1234 0 EOF`.
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let [_, family, _, access, _, _, first, last] = words[..] else { return None };
        let family = match family {
            "FLOCK" => Family::Flock,
            "POSIX" => Family::Posix,
            "OFDLCK" => Family::OpenFile,
            _ => return None,
        };
        let last = if last == "EOF" { i64::MAX } else { last.parse().ok()? };
        Some(Self { family, is_exclusive: access == "WRITE", bytes: first.parse().ok()?..=last })
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        (self.family == Family::Flock) == (other.family == Family::Flock)
            && (self.is_exclusive || other.is_exclusive)
            && self.bytes.start() <= other.bytes.end()
            && other.bytes.start() <= self.bytes.end()
    }
}
