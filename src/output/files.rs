//! One file for each thread, for `-ff`.

use std::ffi::OsString;
use std::fs::File;
use std::io;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::Tid;
use crate::os::output_file::{self, Readers};

/// More threads than this may live at once, but their files are not all kept open.
const MOST_OPEN: usize = 256;

pub struct ThreadFiles {
    stem: OsString,
    appends: bool,
    readers: Readers,
    open: FxHashMap<Tid, File>,
    begun: FxHashSet<Tid>,
    /// Whose lines are being gathered.
    pub(super) current: Option<Tid>,
}

impl ThreadFiles {
    /// Opens the file of `first` at once, so that a bad path is known before the target runs.
    pub fn new(
        stem: OsString,
        appends: bool,
        readers: Readers,
        first: Option<Tid>,
    ) -> io::Result<Self> {
        let (open, begun) = (FxHashMap::default(), FxHashSet::default());
        let mut files = Self { stem, appends, readers, open, begun, current: first };
        files.current_file()?;
        Ok(files)
    }

    pub(super) fn current_file(&mut self) -> io::Result<Option<&mut File>> {
        let Some(tid) = self.current else { return Ok(None) };
        if !self.open.contains_key(&tid) {
            if self.open.len() == MOST_OPEN {
                self.open.clear();
            }
            let mut path = self.stem.clone();
            path.push(format!(".{tid}"));
            let is_new = self.begun.insert(tid) && !self.appends;
            self.open.insert(tid, output_file::open(path.as_ref(), !is_new, self.readers)?);
        }
        Ok(self.open.get_mut(&tid))
    }
}
