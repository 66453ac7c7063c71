//! Loading the compiled program: `aya-obj` parses and links it, and the kernel's BTF gives the
//! offsets of the fields that it reads.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::{BPF_F_MMAPABLE, bpf_prog_type};
use object::{Object, ObjectSymbol};

use super::btf::KernelTypes;
use super::sys;

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);
#[cfg(target_arch = "aarch64")]
static COMPILED: &Aligned<[u8]> = &Aligned(*include_bytes!("program/aarch64.o"));
#[cfg(not(target_arch = "aarch64"))]
static COMPILED: &Aligned<[u8]> = &Aligned(*include_bytes!("program/x86_64.o"));

/// Structures and fields that a kernel has only with IPv6 or Unix sockets built in.
const OPTIONAL: [&str; 2] = ["unix_", "sock_common__skc_v6"];
const MISSING: u32 = u32::MAX;

pub enum MapSize {
    AsDeclared,
    Entries(u32),
    /// Entries, and the size of each.
    Values(u32, u32),
    /// The settings rule out every path to it.
    Unused,
}

pub struct Loader {
    object: aya_obj::Object,
    maps: HashMap<String, OwnedFd>,
    btf: OwnedFd,
    kernel: KernelTypes,
}

impl Loader {
    /// Creates the maps, and links the programs against them.
    pub fn new(settings: &[u8], size_of: impl Fn(&str) -> MapSize) -> Result<Self> {
        let mut object = aya_obj::Object::parse(&COMPILED.0)?;
        let elf = object::File::parse(&COMPILED.0)?;
        let fields: Vec<_> = elf
            .symbols()
            .filter_map(|symbol| symbol.name().ok())
            .filter(|name| name.starts_with("offset_"))
            .collect();
        let structures: Vec<_> = fields.iter().filter_map(|name| path_of(name).next()).collect();
        let kernel = KernelTypes::read(&structures)?;
        let offsets = fields
            .iter()
            .map(|name| Ok(offset_of(&kernel, name)?.to_le_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let constants = fields
            .iter()
            .copied()
            .zip(offsets.iter().map(|offset| &offset[..]))
            .chain([("settings", settings)]);
        object.patch_map_data(constants.map(|(name, value)| (name, (value, true))).collect())?;

        // Linux 6.1 has every feature that is asked about here.
        let features = BtfFeatures::new(true, true, true, false, true, true, true, true);
        let btf = object
            .fixup_and_sanitize_btf(&features)?
            .context("the BPF program has no types")?
            .to_bytes();
        let btf = sys::load_btf(&btf).context("cannot use BPF")?;

        let mut definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, map) in &mut definitions {
            match size_of(name) {
                MapSize::Unused => continue,
                MapSize::AsDeclared => {}
                MapSize::Entries(count) => map.set_max_entries(count),
                MapSize::Values(count, size) => {
                    map.set_max_entries(count);
                    map.set_value_size(size);
                }
            }
            let fd = sys::create_map(map, if name == ".bss" { BPF_F_MMAPABLE } else { 0 });
            let fd = fd.with_context(|| format!("cannot create the BPF map {name}"))?;
            if name.starts_with(".rodata") {
                sys::update(fd.as_fd(), &0_u32, map.data())?;
                sys::freeze(fd.as_fd())?;
            }
            maps.insert(name.clone(), fd);
        }

        let stand_in = maps.get("ring_0").context("the BPF program has no ring")?;
        let code = object.functions.keys().map(|(section, _)| *section).collect();
        let linked = definitions.iter().map(|(name, map)| {
            (name.as_str(), maps.get(name).unwrap_or(stand_in).as_raw_fd(), map)
        });
        object.relocate_maps(linked, &code)?;
        object.relocate_calls(&code)?;
        Ok(Self { object, maps, btf, kernel })
    }

    pub fn map(&self, name: &str) -> Result<BorrowedFd<'_>> {
        Ok(self
            .maps
            .get(name)
            .with_context(|| format!("the BPF program has no map {name}"))?
            .as_fd())
    }

    pub fn program(
        &self,
        name: &str,
        kind: bpf_prog_type,
        iterator: Option<&str>,
    ) -> Result<OwnedFd> {
        let function = self
            .object
            .programs
            .get(name)
            .and_then(|program| self.object.functions.get(&program.function_key()));
        let iterator = iterator.map(|name| {
            self.kernel.function_id(name).with_context(|| format!("the kernel has no {name}"))
        });
        let program = sys::Program {
            function: function.with_context(|| format!("there is no BPF program {name}"))?,
            kind,
            license: &self.object.license,
            btf: self.btf.as_fd(),
            iterator: iterator.transpose()?,
        };
        sys::load_program(&program)
            .with_context(|| format!("the kernel refused the BPF program {name}"))
    }
}

/// `offset_a__b__c` is the field `b.c` of `struct a`.
fn path_of(symbol: &str) -> impl Iterator<Item = &str> {
    symbol.trim_start_matches("offset_").split("__")
}

fn offset_of(kernel: &KernelTypes, symbol: &str) -> Result<u32> {
    let parts: Vec<_> = path_of(symbol).collect();
    let (structure, fields) = parts.split_first().context("an offset has no name")?;
    // The kernel marks a field as internal with leading underscores, which would end a part here.
    let internal = || {
        kernel
            .offset(structure, [format!("__{}", fields.first()?).as_str()])
            .filter(|_| fields.len() == 1)
    };
    match kernel.offset(structure, fields.iter().copied()).or_else(internal) {
        Some(offset) => Ok(offset),
        None if OPTIONAL.iter().any(|prefix| symbol["offset_".len()..].starts_with(prefix)) => {
            Ok(MISSING)
        }
        None => bail!(
            "cannot trace system calls on this kernel: its struct {structure} has no {}",
            fields.join(".")
        ),
    }
}

#[cfg(test)]
mod tests {
    use object::ObjectSection;

    use super::*;

    #[test]
    fn the_compiled_program_is_that_of_the_current_source() {
        let folder =
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/capture/bpf/program"))
                .unwrap();
        let mut sources: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
        sources.retain(|path| path.extension().is_some_and(|kind| kind == "c" || kind == "h"));
        sources.sort_by_key(|path| (path.extension().unwrap().to_owned(), path.clone()));
        let text: Vec<u8> = sources.iter().flat_map(|path| std::fs::read(path).unwrap()).collect();

        let elf = object::File::parse(&COMPILED.0).unwrap();
        let stored = elf.section_by_name("checksum").unwrap().data().unwrap();
        assert_eq!(
            stored,
            crc32fast::hash(&text).to_le_bytes(),
            "run src/capture/bpf/program/build.sh"
        );
    }
}
