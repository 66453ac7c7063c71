//! Finding the files that hold a stripped binary's symbols and DWARF, where gdb would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::Object;

use super::unpacked::unpack_xz;
use super::{Cache, Elf, debuginfod};
use crate::error::note;
use crate::model::{hex, until_nul};
use crate::os::{Root, RootedPath};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// The file named by the build-id or by `.gnu_debuglink`, if it really belongs to this build.
pub fn separate(elf: &Elf, root: &Root) -> Option<Elf> {
    let local = elf.build_id().and_then(|id| with_build_id(id, root, Vec::new())).or_else(|| {
        let (name, checksum) = elf.sections()?.gnu_debuglink().ok()??;
        let name = Path::new(OsStr::from_bytes(name)).file_name()?;
        let folder = elf.path.parent()?;
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
        let folders = [folder.into(), folder.join(".debug"), mirrored];
        let belongs = |found: &Elf| match (elf.build_id(), found.build_id()) {
            (Some(ours), Some(theirs)) => ours == theirs && found.has_section(".symtab"),
            _ => crc32fast::hash(found.data()) == checksum,
        };
        let places = folders.iter().map(|folder| root.join(folder.join(name)));
        places.filter_map(|place| Elf::open_rooted(&place).ok()).find(belongs)
    });
    local.or_else(|| debuginfod::find(elf.build_id()?, &elf.path))
}

/// The file into which dwz moved what several debug files share.
pub fn supplementary(debug: &Elf, root: &Root) -> Option<Elf> {
    let beside = |name: &[u8]| {
        let name = Path::new(OsStr::from_bytes(name));
        if name.is_absolute() {
            return vec![root.join(name)];
        }
        // The debug file of a container's binary may be one of our own.
        let within = |root: &Root| {
            Some(root.join(root.join(&debug.path).real_path().ok()?.parent()?.join(name)))
        };
        [root, &Root::Ours].into_iter().filter_map(within).collect()
    };
    if let Some((name, id)) = debug.sections()?.gnu_debugaltlink().ok()? {
        return with_build_id(id, root, beside(name))
            .or_else(|| debuginfod::find(id, OsStr::from_bytes(name).as_ref()));
    }
    let (name, checksum) = supplementary_link(debug)?;
    let mut files = beside(name).into_iter().filter_map(|place| Elf::open_rooted(&place).ok());
    files.find(|found| supplementary_link(found).is_some_and(|(_, theirs)| theirs == checksum))
}

/// DWARF 5's own form: after a version and a flag, a name, and a checksum that both files carry.
fn supplementary_link(elf: &Elf) -> Option<(&[u8], &[u8])> {
    let rest = elf.section(".debug_sup")?.data.get(3..)?;
    Some(rest.split_at(until_nul(rest).len()))
}

fn with_build_id(id: &[u8], root: &Root, hints: Vec<RootedPath>) -> Option<Elf> {
    let (first, rest) = id.split_at_checked(1)?;
    let name = format!("{DEBUG_FOLDER}/.build-id/{}/{}.debug", hex(first), hex(rest));
    let places = hints.into_iter().chain([root.join(&name), RootedPath::ours(&name)]);
    let cached = std::iter::once_with(|| {
        Elf::from_file(&Cache::locate().ok()?.open(id, "debug")?, name.as_ref()).ok()
    });
    let files = places.map(|place| Elf::open_rooted(&place).ok()).chain(cached);
    files.flatten().find(|found| found.build_id() == Some(id))
}

/// The xz-packed symbol table that Fedora and its kin leave in a stripped file.
pub fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let unpacked = unpack_xz(elf.section(".gnu_debugdata")?.data);
    let refuse = |error: &_| {
        note(format_args!(".gnu_debugdata of {} is left out: {error}", elf.path.display()))
    };
    Elf::parse(unpacked.inspect_err(refuse).ok()?.into(), &elf.path).ok()
}
