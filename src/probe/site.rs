//! One instruction with a probe on it: what is fetched there, and what a hit means.

use std::rc::Rc;

use anyhow::Context;

use super::library::ProbeFile;
use super::returns::Exit;
use crate::fetch;
use crate::model::{Abi, FileAddress};
use crate::spec::{CallGraph, Sampling};

#[derive(Clone)]
pub enum Location {
    User {
        file: Rc<ProbeFile>,
        address: FileAddress,
        semaphore: Option<FileAddress>,
        /// Only for a lasting probe that was defined so, since it replaces the return address.
        on_return: bool,
    },
    Kernel {
        /// A symbol or an address, with any offset.
        place: String,
        /// The address, where that is known and is the start of a function.
        entry: Option<u64>,
        on_return: bool,
    },
}

impl Location {
    pub fn in_file(file: &Rc<ProbeFile>, address: FileAddress) -> Self {
        Self::User { file: file.clone(), address, semaphore: None, on_return: false }
    }

    /// As a probe's definition has it, with the file under the path that `name` gives.
    pub fn spell(&self, name: impl Fn(&ProbeFile) -> String) -> anyhow::Result<String> {
        match self {
            Self::Kernel { place, .. } => Ok(place.clone()),
            Self::User { file, address, semaphore, .. } => {
                let offset = |address: &FileAddress| {
                    file.binary
                        .elf
                        .offset_of(*address)
                        .map(|offset| offset.0)
                        .context("a probe's address is not in its file")
                };
                let semaphore = semaphore
                    .as_ref()
                    .map(offset)
                    .transpose()?
                    .map(|offset| format!("({offset:#x})"));
                Ok(format!(
                    "{}:{:#x}{}",
                    name(file),
                    offset(address)?,
                    semaphore.unwrap_or_default()
                ))
            }
        }
    }

    /// What turns an address into an offset, in the probed part of the file.
    pub fn file_shift(&self) -> u64 {
        let Self::User { file, address, .. } = self else { return 0 };
        file.binary.elf.offset_of(*address).map_or(0, |offset| offset.0.wrapping_sub(address.0))
    }

    /// Its file, and its offset there. None in the kernel.
    pub fn in_program(&self) -> Option<(&Rc<ProbeFile>, u64)> {
        let Self::User { file, address, .. } = self else { return None };
        Some((file, address.0.wrapping_add(self.file_shift())))
    }

    pub fn is_in_kernel(&self) -> bool {
        matches!(self, Self::Kernel { .. })
    }

    /// Whether it fires when the function has returned, by one of the kernel's return probes.
    pub fn is_on_return(&self) -> bool {
        matches!(self, Self::User { on_return: true, .. } | Self::Kernel { on_return: true, .. })
    }

    /// Calls there belong to a goroutine, whose stack can move.
    pub fn is_in_go(&self) -> bool {
        matches!(self, Self::User { file, address, .. } if file.binary.is_go_function(*address))
    }

    pub fn abi(&self) -> Abi {
        if let Self::User { file, .. } = self { file.binary.elf.abi } else { Abi::Native }
    }
}

/// Several can be at one instruction, where they fire in the order of the plan.
pub struct Site {
    pub location: Location,
    pub program: fetch::Program,
    pub meaning: Meaning,
    pub call_graph: Option<CallGraph>,
    /// Set where the engine picks the hits, with the site that counts for all of this name.
    pub sampling: Option<(Sampling, usize)>,
    pub allocation: Option<Allocation>,
}

impl Site {
    pub(super) fn of_plaintext(
        location: Location,
        program: fetch::Program,
        call_graph: Option<CallGraph>,
    ) -> Self {
        let meaning = Meaning::Plaintext;
        Self { location, program, meaning, call_graph, sampling: None, allocation: None }
    }
}

/// The entry of an allocator's function. Its stack is unwound only if its block lasts.
#[derive(Clone, Copy)]
pub struct Allocation {
    /// The inputs whose product is the size. They are the same where there is only one.
    pub size_inputs: [u8; 2],
    /// A stack is taken with the chance that the size is of this. Zero takes all.
    pub bytes_per_stack: u64,
}

impl Allocation {
    pub fn wants_stack(&self, inputs: &[Option<u64>], random: u64) -> bool {
        let [first, last] = self.size_inputs.map(|input| inputs[usize::from(input)].unwrap_or(0));
        let size = if self.size_inputs[0] == self.size_inputs[1] {
            first
        } else {
            first.wrapping_mul(last)
        };
        random.checked_rem(self.bytes_per_stack).is_none_or(|drawn| drawn < size)
    }
}

pub enum Meaning {
    /// A hit is the event with this index.
    Entry(usize),
    /// A jump to a function's own start, which only notes that no call comes next.
    LoopBack,
    /// In a TLS library. Its slots say what it is.
    Plaintext,
    Exit {
        exit: Exit,
        /// How many events' calls end here, beside any that came by a tail call.
        own_calls: usize,
    },
}
