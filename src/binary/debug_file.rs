//! Finding the files that hold a stripped binary's symbols and DWARF, where gdb would.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::{Cache, Elf, debuginfod};
use crate::model::{hex, until_nul};

const DEBUG_FOLDER: &str = "usr/lib/debug";
const LARGEST_MINI_DEBUG_INFO: usize = 256 << 20;

/// The file named by the build-id or by `.gnu_debuglink`, if it really belongs to this build.
pub fn separate(elf: &Elf, root: &Path) -> Option<Elf> {
    let local = elf.build_id.and_then(|id| with_build_id(id, root, None)).or_else(|| {
        let (name, checksum) = elf.sections.as_ref()?.gnu_debuglink().ok()??;
        let name = Path::new(OsStr::from_bytes(name)).file_name()?;
        let folder = elf.path.parent()?.strip_prefix("/").ok()?;
        let folders = [
            root.join(folder),
            root.join(folder).join(".debug"),
            root.join(DEBUG_FOLDER).join(folder),
        ];
        let belongs = |found: &Elf| match (elf.build_id, found.build_id) {
            (Some(ours), Some(theirs)) => ours == theirs && found.has_section(".symtab"),
            _ => crc32fast::hash(found.data) == checksum,
        };
        folders.iter().filter_map(|folder| Elf::open(&folder.join(name)).ok()).find(belongs)
    });
    local.or_else(|| debuginfod::find(elf.build_id?, &elf.path))
}

/// The file into which dwz moved what several debug files share.
pub fn supplementary(debug: &Elf, root: &Path) -> Option<Elf> {
    let beside = |name: &[u8]| {
        let name = Path::new(OsStr::from_bytes(name));
        match name.strip_prefix("/") {
            Ok(absolute) => Some(root.join(absolute)),
            Err(_) => Some(debug.path.canonicalize().ok()?.parent()?.join(name)),
        }
    };
    if let Some((name, id)) = debug.sections.as_ref()?.gnu_debugaltlink().ok()? {
        return with_build_id(id, root, beside(name))
            .or_else(|| debuginfod::find(id, OsStr::from_bytes(name).as_ref()));
    }
    // DWARF 5's own form: a version, a flag, a name, and a checksum that both files carry.
    let link = |elf: &Elf| {
        let rest = elf.section(".debug_sup")?.data.get(3..)?;
        Some(rest.split_at(until_nul(rest).len()))
    };
    let (name, checksum) = link(debug)?;
    Elf::open(&beside(name)?)
        .ok()
        .filter(|found| link(found).is_some_and(|(_, theirs)| theirs == checksum))
}

fn with_build_id(id: &[u8], root: &Path, hint: Option<PathBuf>) -> Option<Elf> {
    let (first, rest) = id.split_at_checked(1)?;
    let name = format!("{DEBUG_FOLDER}/.build-id/{}/{}.debug", hex(first), hex(rest));
    let places = hint.into_iter().chain([root.join(&name), Path::new("/").join(&name)]);
    let cached = std::iter::once_with(|| {
        Elf::from_file(&Cache::locate().ok()?.open(id, "debug")?, &Path::new("/").join(&name)).ok()
    });
    let files = places.map(|path| Elf::open(&path).ok()).chain(cached);
    files.flatten().find(|found| found.build_id == Some(id))
}

/// The xz-packed symbol table that Fedora and its kin leave in a stripped file.
pub fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let mut unpacked = Bounded(Vec::new());
    lzma_rs::xz_decompress(&mut elf.section(".gnu_debugdata")?.data, &mut unpacked).ok()?;
    Elf::parse(unpacked.0.leak(), &elf.path).ok()
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > LARGEST_MINI_DEBUG_INFO {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
