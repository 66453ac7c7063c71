//! Names for the kernel's frames.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::model::{FileOffset, Frame, Place, ProcessAddress};
use crate::target::kallsyms;

#[derive(Default)]
pub struct KernelPlaces(FxHashMap<u64, Rc<Place>>);

impl KernelPlaces {
    /// The first address is the current one, and the others are return addresses.
    pub fn frames(&mut self, addresses: &[u64]) -> Vec<Frame> {
        let frame = |(index, &address): (usize, &u64)| Frame {
            address: ProcessAddress(address),
            place: self.place(address.wrapping_sub(u64::from(index > 0))),
        };
        addresses.iter().enumerate().map(frame).collect()
    }

    pub fn place(&mut self, address: u64) -> Rc<Place> {
        let describe = || {
            let symbol = kallsyms::containing(address);
            let module = symbol.map(|symbol| symbol.module).filter(|module| !module.is_empty());
            Rc::new(Place {
                symbol: symbol.map(|symbol| symbol.name.into()),
                symbol_offset: symbol.map(|symbol| address - symbol.address),
                module: Some(module.unwrap_or("[kernel.kallsyms]").as_bytes().into()),
                file_offset: FileOffset(address),
                ..Place::default()
            })
        };
        self.0.entry(address).or_insert_with(describe).clone()
    }
}
