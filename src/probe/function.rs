//! Finding a function by name.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::library::Files;
use crate::error::suggestion;
use crate::model::FileOffset;
use crate::spec::FileRef;

pub struct Found {
    pub name: String,
    pub function: String,
    pub file: Rc<File>,
    pub offset: FileOffset,
}

pub fn find(files: &mut Files<'_>, reference: &FileRef, function: &str) -> Result<Vec<Found>> {
    let candidates = files.find(reference)?;
    let mut found = Vec::new();
    for file in &candidates {
        for symbol in
            file.binary.symbols().all().iter().filter(|symbol| symbol.name == function.as_bytes())
        {
            if symbol.is_resolver {
                bail!("it is chosen at load time among several; probe one of those by name");
            }
            let Some(offset) = file.binary.elf.offset_of(symbol.address) else { continue };
            found.push(Found {
                name: format!("{}:{function}", file.group(reference)),
                function: function.into(),
                file: file.handle.clone(),
                offset,
            });
        }
    }
    if found.is_empty() {
        let names = candidates
            .iter()
            .flat_map(|file| file.binary.symbols().all())
            .map(|symbol| String::from_utf8_lossy(symbol.name));
        bail!("{} has no such function{}", candidates[0].name(), suggestion(function, names));
    }
    Ok(found)
}
