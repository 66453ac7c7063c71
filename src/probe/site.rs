//! One instruction with a probe on it: what is fetched there, and what the fetched words mean.

use std::rc::Rc;

use anyhow::Context;

use super::library::ProbeFile;
use super::returns::Exit;
use crate::arch;
use crate::fetch::Type;
use crate::model::{Abi, ByteStyle, FileAddress, Hit, Operand, Value};
use crate::os::tracefs;

/// The most indexed operands that one site's BPF program reads.
pub const MOST_INDEXED: usize = 12;

#[derive(Clone, Debug)]
pub struct Argument {
    pub name: String,
    /// For a string, the pointer to it.
    pub operand: Operand,
    pub kind: Type,
}

#[derive(Clone)]
pub enum Location {
    User { file: Rc<ProbeFile>, address: FileAddress, semaphore: Option<FileAddress> },
    Kernel { place: String, on_return: bool },
}

impl Location {
    /// As a probe's definition has it, with the file under the path that `name` gives.
    pub fn spell(&self, name: impl Fn(&ProbeFile) -> String) -> anyhow::Result<String> {
        match self {
            Self::Kernel { place, .. } => Ok(place.clone()),
            Self::User { file, address, semaphore } => {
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
}

pub struct Site {
    pub location: Location,
    pub words: Vec<Operand>,
    /// The address of each string. One also shows whether a word at its address can be read.
    pub strings: Vec<Operand>,
    /// Loads that tracefs cannot express.
    pub indexed: Vec<Operand>,
    /// Values that only the kernel's filter looks at, as definitions spell them.
    pub compared: Vec<String>,
    /// The event that a hit is, and its arguments.
    pub entry: Option<(usize, Vec<Argument>)>,
    pub exit: Option<Exit>,
    /// Calls here belong to a goroutine, whose stack can move.
    pub in_go: bool,
}

/// The operands that tell one call of a function from another.
pub struct FrameKey {
    pub return_address: Operand,
    /// The goroutine, and the top of its stack.
    pub goroutine: Option<[Operand; 2]>,
}

impl Site {
    pub(super) fn new(location: Location) -> Self {
        let (words, strings, indexed, compared) = Default::default();
        let in_go = matches!(&location, Location::User { file, address, .. } if file.binary.is_go_function(*address));
        Self { location, words, strings, indexed, compared, entry: None, exit: None, in_go }
    }

    pub fn abi(&self) -> Abi {
        if let Location::User { file, .. } = &self.location {
            file.binary.elf.abi
        } else {
            Abi::Native
        }
    }

    pub fn frame_key(&self) -> FrameKey {
        let is_user = matches!(self.location, Location::User { .. });
        FrameKey {
            // A kretprobe replaces the return address.
            return_address: if is_user {
                arch::return_address(self.abi())
            } else {
                Operand::Constant(0)
            },
            goroutine: self.in_go.then(|| [arch::GOROUTINE, arch::GOROUTINE.plus(8).load(8)]),
        }
    }

    pub(super) fn request_frame_key(&mut self) {
        let FrameKey { return_address, goroutine } = self.frame_key();
        [arch::STACK_POINTER, return_address]
            .iter()
            .chain(goroutine.iter().flatten())
            .for_each(|operand| self.request(operand));
    }

    pub(super) fn request_value(&mut self, operand: &Operand, kind: &Type) {
        if *kind != Type::Opaque {
            self.request(operand);
        }
        if matches!(kind, Type::Text(_)) {
            self.request_string(operand);
        }
    }

    fn request_string(&mut self, address: &Operand) {
        if tracefs::spell_at(address, 0).is_some() && !self.strings.contains(address) {
            self.strings.push(address.clone());
            risky_step(address).into_iter().for_each(|earlier| self.request_string(earlier));
        }
    }

    pub(super) fn request(&mut self, operand: &Operand) {
        let list = match operand {
            Operand::Sum(inner, _) | Operand::SecondByte(inner) => return self.request(inner),
            Operand::Load { address, .. }
                if matches!(**address, Operand::Indexed(..))
                    && self.indexed.len() < MOST_INDEXED =>
            {
                &mut self.indexed
            }
            Operand::Constant(_) => return,
            _ if tracefs::spell(operand, 0).is_none() => return,
            Operand::Load { address, may_fault: true, .. } => {
                self.request_string(address);
                &mut self.words
            }
            _ => &mut self.words,
        };
        if !list.contains(operand) {
            list.push(operand.clone());
        }
    }

    /// None where the operand could not be read. `indexed` is what the BPF program read.
    pub fn read(&self, operand: &Operand, hit: &Hit<'_>, indexed: &[Option<u64>]) -> Option<u64> {
        let position = |list: &[Operand]| list.iter().position(|known| known == operand);
        match operand {
            Operand::Constant(value) => Some(*value),
            Operand::Static(at) => match self.location {
                Location::User { address, .. } => {
                    Some(hit.address.wrapping_sub(address.0).wrapping_add(at.0))
                }
                Location::Kernel { .. } => None,
            },
            Operand::Sum(base, offset) => {
                Some(self.read(base, hit, indexed)?.wrapping_add_signed(*offset))
            }
            Operand::SecondByte(whole) => Some(self.read(whole, hit, indexed)? >> 8),
            // The kernel leaves stale bytes in place of a word that it cannot read.
            Operand::Load { address, may_fault: true, .. }
                if self.string(address, hit).is_none() =>
            {
                None
            }
            _ => position(&self.words).map_or_else(
                || *indexed.get(position(&self.indexed)?)?,
                |index| hit.words.get(index).copied(),
            ),
        }
    }

    fn string<'a>(&self, address: &Operand, hit: &Hit<'a>) -> Option<(&'a [u8], bool)> {
        // Where an earlier read of the chain failed, the kernel leaves a stale string.
        risky_step(address).map_or(Some(()), |earlier| self.string(earlier, hit).map(drop))?;
        hit.string(self.strings.iter().position(|known| known == address)?)
    }

    /// Strings come whole, as far as the kernel copied them.
    pub fn value(
        &self,
        operand: &Operand,
        kind: &Type,
        hit: &Hit<'_>,
        indexed: &[Option<u64>],
    ) -> Value {
        let text = matches!(kind, Type::Text(_)).then(|| self.string(operand, hit));
        match (text, self.read(operand, hit, indexed).map(|bits| kind.value(bits))) {
            (Some(Some((text, cut))), _) => Value::bytes(text, cut, ByteStyle::Text),
            (Some(None), Some(Value::Address(address @ 1..))) => Value::Unreadable(address),
            (_, value) => value.unwrap_or(Value::Unknown),
        }
    }
}

/// The address of the last read on the way to `address` that may fail.
fn risky_step(address: &Operand) -> Option<&Operand> {
    match address.split().0 {
        Operand::Load { address, may_fault: true, .. } => Some(address),
        Operand::Load { address, .. } => risky_step(address),
        _ => None,
    }
}
