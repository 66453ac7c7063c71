//! Where each byte in a register or in memory was at a function's entry.

use rustc_hash::{FxHashMap, FxHashSet};

use super::location::pieces_of;
use crate::arch::{self, Effect, FIRST_VECTOR, Storage};
use crate::model::{Abi, Arithmetic, Home, Operand, Piece};

/// Of a larger value, only so many bytes are traced.
pub const MOST_TRACED: usize = 128;

/// Where a byte was at the function's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ByteOrigin {
    Register(usize, usize),
    Memory(Base, i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Stack,
    /// The stack, once it has been aligned.
    Aligned,
    Register(usize),
    /// The pointer that was passed at this offset in the stack.
    Passed(i64),
}

pub type Origins = Vec<Option<ByteOrigin>>;
type Address = (Base, i64);

#[derive(Clone, Copy, Default)]
struct Content {
    bytes: [Option<ByteOrigin>; 16],
    address: Option<Address>,
}

#[derive(Clone)]
pub struct State {
    abi: Abi,
    registers: FxHashMap<usize, Content>,
    memory: FxHashMap<Address, Option<ByteOrigin>>,
    first_stored: FxHashMap<Address, Option<ByteOrigin>>,
    /// The words that were used, each by its first byte.
    read: FxHashSet<ByteOrigin>,
}

pub fn stack_pointer() -> usize {
    arch::roles(Abi::Native).stack_pointer
}

impl ByteOrigin {
    /// The first byte of its word, or of its register.
    pub fn word(self, abi: Abi) -> Self {
        match self {
            Self::Register(number, _) | Self::Memory(Base::Register(number), _) => {
                Self::Register(number, 0)
            }
            Self::Memory(Base::Passed(at), _) => Self::Memory(Base::Stack, at),
            Self::Memory(base, at) => Self::Memory(base, at & -(abi.word_size() as i64)),
        }
    }

    fn plus(self, count: usize) -> Self {
        match self {
            Self::Register(number, byte) => Self::Register(number, byte + count),
            Self::Memory(base, at) => Self::Memory(base, at.wrapping_add(count as i64)),
        }
    }
}

impl State {
    pub fn new(abi: Abi) -> Self {
        let roles = arch::roles(abi);
        // What a function must preserve holds no argument.
        let is_free = |&number: &usize| {
            roles.preserved >> number & 1 == 0
                && ![roles.stack_pointer, roles.program_counter].contains(&number)
        };
        let general = (0..arch::REGISTER_NAMES.len()).filter(is_free).filter_map(|number| {
            let Operand::Register(number) = arch::register(abi, number as u16) else { return None };
            Some((number, abi.word_size()))
        });
        let vector_count = if abi == Abi::Native { 16 } else { 0 };
        let vectors = (FIRST_VECTOR..FIRST_VECTOR + vector_count).map(|number| (number, 16));
        let own = |(number, size)| {
            let bytes = std::array::from_fn(|byte| {
                (byte < size).then_some(ByteOrigin::Register(number, byte))
            });
            (number, Content { bytes, address: None })
        };
        let mut registers: FxHashMap<_, _> = general.chain(vectors).map(own).collect();
        registers.insert(
            stack_pointer(),
            Content { address: Some((Base::Stack, 0)), ..Content::default() },
        );
        Self {
            abi,
            registers,
            memory: Default::default(),
            first_stored: Default::default(),
            read: Default::default(),
        }
    }

    /// Call at the entry.
    pub fn may_hold_argument(&self, register: usize) -> bool {
        self.registers.contains_key(&register)
    }

    pub fn has_read(&self, origin: ByteOrigin) -> bool {
        self.read.contains(&origin.word(self.abi))
    }

    /// Makes each place in the frame hold what was first stored there, since that may be a parameter.
    pub fn keep_first_stores(&mut self) {
        // The caller's part of the stack is a parameter's own place, unless a register was saved there.
        let is_kept = |(base, at): Address, origin: &Option<ByteOrigin>| {
            base != Base::Stack || at < 0 || matches!(origin, Some(ByteOrigin::Register(..)))
        };
        self.memory = std::mem::take(&mut self.first_stored);
        self.memory.retain(|address, origin| {
            matches!(address.0, Base::Stack | Base::Aligned) && is_kept(*address, origin)
        });
    }

    fn content(&self, number: usize) -> Content {
        self.registers.get(&number).copied().unwrap_or_default()
    }

    /// Where a word with these bytes points.
    fn pointer(&self, bytes: &[Option<ByteOrigin>]) -> Option<Address> {
        let first = (*bytes.first()?)?;
        let is_whole = (0..self.abi.word_size())
            .all(|index| bytes.get(index) == Some(&Some(first.plus(index))));
        match first {
            ByteOrigin::Register(number, 0) if is_whole && number < FIRST_VECTOR => {
                Some((Base::Register(number), 0))
            }
            ByteOrigin::Memory(Base::Stack, at) if is_whole => Some((Base::Passed(at), 0)),
            _ => None,
        }
    }

    fn address_in(&self, number: usize, added: i64) -> Option<Address> {
        let content = self.content(number);
        content
            .address
            .or_else(|| self.pointer(&content.bytes))
            .map(|(base, at)| (base, at.wrapping_add(added)))
    }

    fn stored(&self, address: Option<Address>, size: usize) -> Origins {
        let byte = |index: usize| {
            let (base, at) = address.map(|(base, at)| (base, at.wrapping_add(index as i64)))?;
            let is_own = base == Base::Aligned
                || (base == Base::Stack && at < arch::pushed_by_call(self.abi) as i64);
            self.memory
                .get(&(base, at))
                .copied()
                .unwrap_or((!is_own).then_some(ByteOrigin::Memory(base, at)))
        };
        (0..size.min(MOST_TRACED)).map(byte).collect()
    }

    fn get(&self, place: Storage, size: usize) -> Origins {
        match place {
            Storage::Register(number, first) => {
                self.content(number).bytes.into_iter().skip(first).take(size).collect()
            }
            Storage::Memory(base, added) => self.stored(self.address_in(base, added), size),
        }
    }

    fn take(&mut self, place: Storage, size: usize) -> Origins {
        let bytes = self.get(place, size);
        self.read.extend(bytes.iter().flatten().map(|origin| origin.word(self.abi)));
        bytes
    }

    fn put(&mut self, place: Storage, bytes: &[Option<ByteOrigin>], address: Option<Address>) {
        match place {
            Storage::Register(number, _) => {
                let address = address.or((number == stack_pointer()).then_some((Base::Aligned, 0)));
                let bytes = std::array::from_fn(|index| bytes.get(index).copied().flatten());
                self.registers.insert(number, Content { bytes, address });
            }
            Storage::Memory(register, added) => {
                self.take(Storage::Register(register, 0), 1);
                let Some((base, at)) = self.address_in(register, added) else { return };
                for (index, &origin) in (0..).zip(bytes) {
                    self.memory.insert((base, at.wrapping_add(index)), origin);
                    self.first_stored.entry((base, at.wrapping_add(index))).or_insert(origin);
                }
            }
        }
    }

    pub fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Read(place, size) => drop(self.take(place, size)),
            Effect::Overwrite(place, size) => {
                self.put(place, &vec![None; size.min(MOST_TRACED)], None)
            }
            Effect::Copy { to, from, size } => {
                let address = match from {
                    Storage::Register(number, 0) if size == self.abi.word_size() => {
                        self.content(number).address
                    }
                    _ => None,
                };
                let bytes = self.take(from, size);
                self.put(to, &bytes, address);
            }
            Effect::Offset { to, from, by } => {
                let bytes = self.take(Storage::Register(from, 0), 8);
                self.put(
                    Storage::Register(to, 0),
                    if by == 0 { &bytes } else { &[] },
                    self.address_in(from, by),
                );
            }
        }
    }

    fn address_of(&self, operand: &Operand) -> Option<Address> {
        match operand.split() {
            (Operand::Register(number), added) => self.address_in(*number, added),
            (loaded, added) => {
                self.pointer(&self.of_operand(loaded, false)).map(|(base, _)| (base, added))
            }
        }
    }

    /// With `is_part`, a shift or a mask only picks bytes. Otherwise it makes another value.
    fn of_operand(&self, operand: &Operand, is_part: bool) -> Origins {
        match operand {
            Operand::Register(number) => self.get(Storage::Register(*number, 0), 8),
            Operand::Vector(word) => {
                self.get(Storage::Register(FIRST_VECTOR + word / 2, 8 * (word % 2)), 8)
            }
            Operand::Load { address, size } => {
                self.stored(self.address_of(address), (*size).into())
            }
            Operand::Computed(operation, both) if is_part => match (operation, &both[1]) {
                (Arithmetic::ShiftRight, Operand::Constant(bits)) if bits % 8 == 0 => {
                    self.of_operand(&both[0], true).into_iter().skip(*bits as usize / 8).collect()
                }
                // That is a boolean, which its caller has extended to a byte.
                (Arithmetic::And, Operand::Constant(1)) => {
                    self.of_operand(&both[0], true).into_iter().take(1).collect()
                }
                (Arithmetic::And, Operand::Constant(mask)) => {
                    let bytes = self.of_operand(&both[0], true).into_iter().zip(mask.to_le_bytes());
                    bytes.map(|(origin, mask)| if mask == 0xff { origin } else { None }).collect()
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    /// Of each byte of a value that is at `home` now.
    pub fn origins(&self, home: &Home, size: usize, is_aggregate: bool) -> Origins {
        let mut found = vec![None; size.min(MOST_TRACED)];
        for piece in pieces_of(home, found.len()) {
            let bytes = self.of_operand(&piece.operand, is_aggregate).into_iter().take(piece.size);
            found[piece.offset..].iter_mut().zip(bytes).for_each(|(place, origin)| *place = origin);
        }
        found
    }
}

/// Where a value with these bytes is at the entry.
pub fn home_of(origins: &[Option<ByteOrigin>], abi: Abi) -> Home {
    let address = |base, at| match base {
        Base::Stack => arch::STACK_POINTER.plus(at),
        Base::Aligned => Operand::Unknown,
        Base::Register(number) => Operand::Register(number).plus(at),
        Base::Passed(slot) => arch::STACK_POINTER.plus(slot).load(abi.word_size()).plus(at),
    };
    let follows = |earlier: &Option<ByteOrigin>, later: &Option<ByteOrigin>| match (
        earlier.map(|found| found.plus(1)),
        later,
    ) {
        (Some(ByteOrigin::Register(_, 8)), _) => false,
        (next, later) => next == *later,
    };
    let (mut pieces, mut offset) = (Vec::new(), 0);
    for run in origins.chunk_by(follows) {
        let home = match run[0] {
            Some(ByteOrigin::Memory(base, at)) if run.len() == origins.len() => {
                return Home::Memory(address(base, at));
            }
            Some(ByteOrigin::Memory(base, at)) => Home::Memory(address(base, at)),
            Some(ByteOrigin::Register(number, byte)) => {
                let word = match number.checked_sub(FIRST_VECTOR) {
                    Some(vector) => Operand::Vector(2 * vector + byte / 8),
                    None => Operand::Register(number),
                };
                Home::of_word(word.shifted(8 * (byte % 8) as u64), run.len())
            }
            None => Home::of_pieces([]),
        };
        pieces.extend(
            pieces_of(&home, run.len())
                .into_iter()
                .map(|piece| Piece { offset: offset + piece.offset, ..piece }),
        );
        offset += run.len();
    }
    Home::of_pieces(pieces)
}
