//! The walkers' tests on stored images, which need no runtime. `system/image_maker.rs` makes those.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use super::memory::Source;
use super::{Memory, RawFrame, Walker, hotspot, v8};
use crate::arch::Registers;
use crate::binary::Binary;
use crate::model::{Abi, Timestamp};
use crate::unwind::{Pc, StackCopy};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/runtimes/images");
/// So an image has little but what is needed.
const PIECE: u64 = 8;

/// One stack of a runtime, and what its walker reads for that.
#[derive(Default, Serialize, Deserialize)]
pub struct Image {
    /// A JVM's exports, or else V8's layout.
    exports: BTreeMap<String, u64>,
    layout: Vec<u8>,
    pieces: BTreeMap<u64, Vec<u8>>,
    pub stack: (u64, Vec<u8>),
    pub frames: Vec<Frame>,
    /// What the runtime itself has said of the stack, as `function file:line`.
    pub expected: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    pub is_generated: bool,
    pub registers: Vec<Option<u64>>,
}

/// It notes what it takes from the process, if it has one.
struct Pieces(Rc<RefCell<BTreeMap<u64, Vec<u8>>>>, Option<std::fs::File>);

impl Source for Pieces {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let mut known = self.0.borrow_mut();
        if let Some(process) = &self.1 {
            process.fill(address, buffer)?;
            known.insert(address, buffer.into());
        }
        buffer.copy_from_slice(known.get(&address)?.get(..buffer.len())?);
        Some(())
    }
}

impl Image {
    pub fn take(&mut self, binary: &Binary, shift: u64, process: std::fs::File) {
        let exports = binary.elf.globals("gHotSpotVM");
        self.exports = exports.map(|(name, address)| (name.into(), address.0 + shift)).collect();
        if self.exports.is_empty() {
            self.layout = postcard::to_stdvec(&v8::Layout::new(binary).unwrap()).unwrap();
        }
        let pieces = Rc::default();
        self.walk(Pieces(Rc::clone(&pieces), Some(process)));
        self.pieces = pieces.take();
    }

    /// The frames from the function `mark` on.
    pub fn replay(&self) -> Vec<String> {
        let all = self.walk(Pieces(Rc::new(self.pieces.clone().into()), None));
        all.into_iter().skip_while(|it| !it.contains("mark ")).collect()
    }

    fn walker(&self, memory: &Memory) -> Option<Box<dyn Walker>> {
        if self.exports.is_empty() {
            return Some(Box::new(v8::Engine::new(postcard::from_bytes(&self.layout).unwrap())));
        }
        hotspot::Jvm::start(memory, |name| self.exports.get(name).copied()).ok()?
    }

    fn walk(&self, source: Pieces) -> Vec<String> {
        let memory = Memory::in_pages_of(PIECE, Box::new(source));
        let Some(mut walker) = self.walker(&memory) else { return Vec::new() };
        self.walk_with(&mut *walker, &memory, Timestamp(0))
    }

    fn walk_with(&self, walker: &mut dyn Walker, memory: &Memory, now: Timestamp) -> Vec<String> {
        memory.forget();
        walker.renew(memory, &|| now);
        let (stack, mut shown) = (StackCopy(vec![(self.stack.0, &self.stack.1)]), Vec::new());
        let mut next = None;
        for stored in &self.frames {
            let mut registers = Registers::unknown(Abi::Native);
            for (number, value) in stored.registers.iter().enumerate() {
                registers.set(number, *value);
            }
            // Only the first frame is taken on trust.
            let registers = next.take().unwrap_or(registers);
            let (pc, is_generated) =
                (Pc::Return(registers.program_counter().unwrap_or(0)), stored.is_generated);
            let frame = RawFrame {
                pc,
                registers: &registers,
                stack: &stack,
                is_generated,
                time: Timestamp(now.0 + 1),
            };
            let Some(step) = walker.step(memory, &frame) else { break };
            for place in step.meaning.places.iter().filter(|place| place.language.is_some()) {
                let text = |bytes: Option<&[u8]>| {
                    String::from_utf8_lossy(bytes.unwrap_or(b"?")).into_owned()
                };
                let (name, file) = (text(place.symbol.as_deref()), text(place.file_name()));
                shown.push(format!("{name} {file}:{}", place.line.unwrap_or(0)));
            }
            let Ok(caller) = step.caller else { break };
            next = Some(caller);
        }
        shown
    }
}

#[cfg(target_arch = "x86_64")]
fn stored() -> Vec<(String, Image)> {
    let read = |entry: std::io::Result<std::fs::DirEntry>| {
        let path = entry.unwrap().path();
        let bytes = zstd::decode_all(std::fs::File::open(&path).unwrap()).unwrap();
        (path.display().to_string(), postcard::from_bytes(&bytes).unwrap())
    };
    let mut all: Vec<(String, Image)> = std::fs::read_dir(FOLDER).unwrap().map(read).collect();
    all.sort_by(|one, other| one.0.cmp(&other.0));
    all
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_image_gives_the_stack_that_its_runtime_saw() {
    let all = stored();
    assert_eq!(all.len(), 7);
    for (name, image) in all {
        assert_eq!(image.replay(), image.expected, "{name}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn memory_that_has_gone_gives_a_mark_or_less_but_nothing_false() {
    for (name, mut image) in stored() {
        // The pieces of a JVM's tables are many, and all alike.
        let addresses: Vec<_> = image.pieces.keys().copied().collect();
        for address in addresses.iter().step_by(addresses.len() / 40) {
            let piece = image.pieces.remove(address).unwrap();
            for frame in image.replay() {
                let function =
                    frame.strip_suffix('0').filter(|it| it.ends_with(':')).unwrap_or(&frame);
                let is_true = image.expected.iter().any(|it| it.starts_with(function));
                assert!(is_true || frame == "? ?:0", "{name} without {address:#x}: {frame}");
            }
            image.pieces.insert(*address, piece);
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn memory_that_was_gone_for_a_moment_leaves_later_stacks_whole() {
    for (name, image) in stored().into_iter().filter(|(_, image)| image.exports.is_empty()) {
        let pieces = Rc::new(RefCell::new(image.pieces.clone()));
        let memory = Memory::in_pages_of(PIECE, Box::new(Pieces(Rc::clone(&pieces), None)));
        let whole = image.walk(Pieces(Rc::clone(&pieces), None));
        for address in image.pieces.keys().step_by(image.pieces.len() / 20) {
            let mut walker = image.walker(&memory).unwrap();
            let piece = pieces.borrow_mut().remove(address).unwrap();
            image.walk_with(&mut *walker, &memory, Timestamp(0));
            pieces.borrow_mut().insert(*address, piece);
            let later = image.walk_with(&mut *walker, &memory, Timestamp(1));
            assert_eq!(later, whole, "{name} after a time without {address:#x}");
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(12))]

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn memory_that_has_changed_is_no_cause_for_a_panic(
        changes in prop::collection::vec((any::<prop::sample::Index>(), 0..8_usize, any::<u8>()), 1..12)
    ) {
        for (_, mut image) in stored() {
            let mut pieces: Vec<_> = image.pieces.values_mut().chain([&mut image.stack.1]).collect();
            for (which, at, byte) in &changes {
                which.get_mut(&mut pieces)[*at] = *byte;
            }
            prop_assert!(image.replay().len() <= 256 * image.frames.len());
        }
    }
}
