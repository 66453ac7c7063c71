//! Names for the kernel's frames.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::environment::{Environment, Mode};
use crate::binary::Cache;
use crate::model::{FileOffset, Frame, Mapping, Place, ProcessAddress};
use crate::os::kallsyms::{self, KERNEL, KernelSymbol};

/// Garbage call chains could otherwise fill the memory with places.
const MOST_PLACES: usize = 1 << 17;
const MOST_MAPPINGS: usize = 1 << 16;
/// The kernel's own limit.
const LONGEST_NAME: usize = 512;

pub struct KernelPlaces {
    environment: Rc<Environment>,
    places: FxHashMap<u64, Arc<Place>>,
    /// A symbol of the recorded kernel, and where it was.
    anchor: Option<(String, u64)>,
    /// The size and the name of each recorded module, by its start.
    modules: BTreeMap<u64, (u64, String)>,
    /// Whether it is the running kernel, by the build-id in its mapping or else by its modules' paths.
    seems_running: Option<bool>,
    /// The size and name of each piece of code that the recorded kernel made, by its start.
    generated: BTreeMap<u64, (u32, Arc<[u8]>)>,
    recorded: OnceCell<Recorded>,
}

/// The recorded kernel's symbols, as of some boot of it.
#[derive(Default)]
struct Recorded {
    symbols: &'static [KernelSymbol],
    /// What turns a recorded address into one of that boot. Modules move on their own.
    shift: u64,
    /// The modules that are where they were.
    unmoved: Vec<&'static str>,
}

impl KernelPlaces {
    pub fn new(environment: &Rc<Environment>) -> Self {
        Self {
            environment: environment.clone(),
            places: Default::default(),
            anchor: None,
            modules: Default::default(),
            seems_running: None,
            generated: Default::default(),
            recorded: Default::default(),
        }
    }

    /// Learns where the kernel or a module was when it was recorded.
    pub fn map(&mut self, mapping: &Mapping<'_>) {
        let name = String::from_utf8_lossy(mapping.path);
        if let Some(symbol) = name.strip_prefix(KERNEL) {
            self.anchor = Some((symbol.into(), mapping.offset.0));
            if mapping.identity.build_id().is_some() {
                self.seems_running = Some(mapping.identity.is_of(kallsyms::build_id().as_deref()));
            }
        } else if self.modules.len() < MOST_MAPPINGS {
            let file = name.rsplit('/').next().unwrap_or_default();
            let stem = file.trim_matches(['[', ']']).split(".ko").next().unwrap_or_default();
            self.modules
                .insert(mapping.start.0, (mapping.size, format!("[{}]", stem.replace('-', "_"))));
            if let (None, Some((_, path))) = (self.seems_running, name.split_once("/lib/modules/"))
            {
                let running = nix::sys::utsname::uname().ok();
                self.seems_running =
                    running.map(|it| it.release().to_str() == path.split('/').next());
            }
        }
    }

    /// Without a name, the code has been freed.
    pub fn name_code(&mut self, start: u64, size: u32, name: Option<&[u8]>) {
        self.generated.remove(&start);
        if let Some(name) = name
            && self.generated.len() < MOST_MAPPINGS
        {
            self.generated.insert(start, (size, name[..name.len().min(LONGEST_NAME)].into()));
        }
        self.places = FxHashMap::default();
    }

    /// The first address is the current one, and the others are return addresses.
    pub fn frames(&mut self, addresses: &[u64]) -> Vec<Frame> {
        let frame = |(index, &address): (usize, &u64)| Frame {
            address: ProcessAddress(address),
            place: self.place(address.wrapping_sub(u64::from(index > 0))),
            past: (index > 0).into(),
        };
        addresses.iter().enumerate().map(frame).collect()
    }

    pub fn place(&mut self, address: u64) -> Arc<Place> {
        if let Some(known) = self.places.get(&address) {
            return known.clone();
        }
        let place = self.generated_place(address).unwrap_or_else(|| self.compiled_place(address));
        let place = Arc::new(Place { file_offset: FileOffset(address), ..place });
        if self.places.len() == MOST_PLACES {
            self.places.clear();
        }
        self.places.insert(address, place.clone());
        place
    }

    /// As in perf, each piece is a module of its own.
    fn generated_place(&self, address: u64) -> Option<Place> {
        let (start, (size, name)) = self.generated.range(..=address).next_back()?;
        (address - start < u64::from(*size)).then(|| Place {
            symbol: Some(name.to_vec()),
            symbol_offset: Some(address - start),
            module: Some(name.clone()),
            ..Place::default()
        })
    }

    fn compiled_place(&self, address: u64) -> Place {
        let mut found = self.symbol(address);
        let mut module = found.map(|(symbol, _)| symbol.module).filter(|module| !module.is_empty());
        if let Some((start, (size, name))) = self.modules.range(..=address).next_back()
            && address - start < *size
            && module != Some(name.as_str())
        {
            (found, module) = (None, Some(name.as_str()));
        }
        // BPF programs come and go, and kallsyms has no sizes: a new one would get its neighbour's name.
        let found = if module == Some("[bpf]") { None } else { found };
        Place {
            symbol: found.map(|(symbol, _)| symbol.name.into()),
            symbol_offset: found.map(|(_, offset)| offset),
            module: Some(module.unwrap_or(KERNEL).as_bytes().into()),
            ..Place::default()
        }
    }

    fn symbol(&self, address: u64) -> Option<(&'static KernelSymbol, u64)> {
        let within = |symbols, address: u64| {
            kallsyms::containing(symbols, address).map(|found| (found, address - found.address))
        };
        let (same_kernel, id) = match &self.environment.mode {
            Mode::Live { .. } => {
                let found = within(kallsyms::functions(), address);
                let in_kernel = found.filter(|(symbol, _)| symbol.module.is_empty());
                return in_kernel.or_else(|| within(kallsyms::of_modules(), address));
            }
            Mode::Record => return None,
            Mode::Replay { same_kernel, kernel, .. } => (*same_kernel, kernel.as_deref()),
        };
        let Recorded { symbols, shift, unmoved } = self.recorded.get_or_init(|| {
            self.find_symbols(same_kernel.or(self.seems_running) == Some(true), id).unwrap_or_else(|| {
                self.environment.warn(
                    "the kernel's frames have no names: its symbols are not in the build-id cache, and it is not the running one, or its addresses are hidden from this user".into(),
                );
                Recorded::default()
            })
        });
        let in_kernel = within(symbols, address.wrapping_add(*shift));
        in_kernel.filter(|(symbol, _)| symbol.module.is_empty()).or_else(|| {
            within(symbols, address).filter(|(symbol, _)| unmoved.contains(&symbol.module))
        })
    }

    fn find_symbols(&self, same_kernel: bool, id: Option<&[u8]>) -> Option<Recorded> {
        let (anchor, was_at) = self.anchor.as_ref().filter(|(_, address)| *address != 0)?;
        let fit = |symbols: &'static [KernelSymbol]| {
            let found =
                symbols.iter().find(|symbol| symbol.name == anchor && symbol.address != 0)?;
            let shift = found.address.wrapping_sub(*was_at);
            let mut starts = FxHashMap::default();
            for symbol in symbols.iter().rev().filter(|symbol| !symbol.module.is_empty()) {
                starts.insert(symbol.module, symbol.address);
            }
            starts.retain(|module, start| {
                self.modules.get(start).is_some_and(|(_, name)| name == module)
            });
            // Without a build-id, only the same address shows that it is the same kernel.
            (id.is_some() || shift == 0).then(|| Recorded {
                symbols,
                shift,
                unmoved: starts.into_keys().collect(),
            })
        };
        let cached = || {
            let text =
                std::io::read_to_string(Cache::locate().ok()?.open(id?, "kallsyms")?).ok()?;
            fit(kallsyms::parse(text.leak()).leak())
        };
        same_kernel.then(|| fit(kallsyms::functions())).flatten().or_else(cached)
    }
}
