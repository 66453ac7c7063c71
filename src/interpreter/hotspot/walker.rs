//! The step from a frame in the code cache to its caller.
//!
//! Compiled code keeps no frame pointer, but each blob has one size of frame. The interpreter does
//! keep one, and notes in its frame where its caller's stack pointer was.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::LANGUAGE;
use super::code_cache::{Blob, Heap};
use super::layout::{
    BYTECODE_REGISTER, BYTECODE_SLOT, CALL_STUB, CALLER_STACK_SLOT, Layout, METHOD_SLOT,
};
use super::locks::Threads;
use super::methods::Method;
use super::objects::Objects;
use super::tables::Tables;
use super::unloading::Unloading;
use crate::arch::{self, Registers};
use crate::binary::Binary;
use crate::interpreter::walker::{MOST_REMEMBERED, beneath_unknown, follows_call, steps};
use crate::interpreter::{LockWait, Meaning, Memory, Places, RawFrame, Started, Step, Walker};
use crate::model::{Abi, Place, StackEnd, Timestamp};
use crate::unwind::{self, Pc, analysis};

pub struct Jvm {
    tables: Tables,
    layout: Layout,
    /// Read once Java code has run, since the JVM sets its heap up late.
    objects: OnceCell<Option<Objects>>,
    heaps: Vec<Heap>,
    unloading: Unloading,
    /// These four have what was read since the last renewal.
    blobs: FxHashMap<u64, Option<Rc<Blob>>>,
    methods: FxHashMap<u64, Option<Rc<Method>>>,
    /// By method and the index of a bytecode.
    interpreted: FxHashMap<(u64, Option<u32>), Found>,
    compiled: FxHashMap<u64, Option<Site>>,
}

#[derive(Clone)]
struct Found {
    places: Places,
    /// An earlier event may have had other methods at these addresses.
    since: Timestamp,
}

/// An address in a compiled method.
#[derive(Clone)]
struct Site {
    found: Found,
    /// Whether a frame can wait there.
    follows_call: bool,
    /// Whether methods that were inlined there are missing.
    is_partial: bool,
}

pub fn start(binary: &Binary, shift: u64, memory: &Memory) -> Started {
    let exports: FxHashMap<_, _> = binary.elf.globals("gHotSpotVM").collect();
    Jvm::start(memory, |name| Some(exports.get(name)?.0.wrapping_add(shift)))
}

impl Walker for Jvm {
    fn renew(&mut self, memory: &Memory, now: &dyn Fn() -> Timestamp) {
        self.forget();
        self.unloading.look(memory, now);
    }

    fn lock_waits(&self, memory: &Memory) -> Vec<LockWait> {
        // No Java code may have run yet, so what is read of the heap is not kept.
        let (tables, objects) = (&self.tables, Objects::new(memory, &self.tables));
        Threads { memory, tables, layout: &self.layout, objects: objects.as_ref() }.lock_waits()
    }

    fn step(&mut self, memory: &Memory, frame: &RawFrame<'_>) -> Option<Step> {
        self.heap_at(frame.pc.address())?;
        if self.blobs.len() + self.methods.len() + self.interpreted.len() > MOST_REMEMBERED {
            self.forget();
        }
        if frame.pc == Pc::Return(self.layout.call_stub_return_address) {
            let caller = unwind::by_frame_record(frame.registers, frame.stack);
            return Some(Step { meaning: stub(b"call_stub"), caller });
        }
        let step = match self.blob_at(memory, frame.pc.address()) {
            Some(blob) if blob.is_interpreter() => self.leave_interpreter(memory, frame),
            Some(blob) if blob.is_method() => self.leave_method(memory, frame, &blob),
            Some(blob) => Ok(self.leave_stub(memory, frame, &blob)),
            None => Err(StackEnd::NoUnwindInfo),
        };
        Some(
            step.unwrap_or_else(|end| Step {
                meaning: Meaning::unknown(LANGUAGE),
                caller: Err(end),
            }),
        )
    }
}

impl Jvm {
    /// `export` gives the address of a symbol in the process.
    pub fn start(memory: &Memory, export: impl Fn(&str) -> Option<u64>) -> Started {
        // The tables are filled in as the library is loaded, and that stub is made after the cache.
        let stub = |tables: Tables| memory.word(tables.get(CALL_STUB).ok()?, 0);
        if Tables::read(memory, &export).and_then(stub).unwrap_or(0) == 0 {
            return Ok(None);
        }
        // What was read before the stub may be from before the JVM was ready.
        memory.forget();
        let Some(tables) = Tables::read(memory, &export) else { return Ok(None) };
        let layout = Layout::new(&tables, memory)?;
        let Some(heaps) = Heap::all(memory, &layout) else { return Ok(None) };
        Ok(Some(Box::new(Self {
            unloading: Unloading::new(memory, &tables),
            objects: OnceCell::new(),
            tables,
            layout,
            heaps,
            blobs: FxHashMap::default(),
            methods: FxHashMap::default(),
            interpreted: FxHashMap::default(),
            compiled: FxHashMap::default(),
        })))
    }

    fn forget(&mut self) {
        self.blobs.clear();
        self.methods.clear();
        self.interpreted.clear();
        self.compiled.clear();
    }

    fn objects(&self, memory: &Memory) -> Option<&Objects> {
        self.objects.get_or_init(|| Objects::new(memory, &self.tables)).as_ref()
    }

    fn may_be_unloaded(&self, memory: &Memory, method: &Method) -> bool {
        let objects = self.objects(memory);
        objects.and_then(|it| it.is_permanent(memory, &self.layout, method.class)) != Some(true)
    }

    fn heap_at(&self, pc: u64) -> Option<&Heap> {
        self.heaps.iter().find(|heap| heap.reserved.contains(&pc))
    }

    fn blob_at(&mut self, memory: &Memory, pc: u64) -> Option<Rc<Blob>> {
        if let Some(known) = self.blobs.get(&pc) {
            return known.clone();
        }
        let blob = self.heap_at(pc)?.blob_at(memory, &self.layout, pc).map(Rc::new);
        self.blobs.insert(pc, blob.clone());
        blob
    }

    fn method(&mut self, memory: &Memory, address: u64) -> Option<Rc<Method>> {
        let read = || Method::read(memory, &self.layout, address).map(Rc::new);
        self.methods.entry(address).or_insert_with(read).clone()
    }

    /// All but the last of the methods were inlined.
    fn describe(&mut self, memory: &Memory, scopes: &[(u64, Option<u32>)]) -> Option<Found> {
        let (mut places, mut methods) = (Vec::new(), Vec::new());
        for (depth, &(address, index)) in scopes.iter().enumerate() {
            let method = self.method(memory, address)?;
            if !method.is_hidden {
                let inlined = depth + 1 < scopes.len();
                places
                    .push(Arc::new(Place { inlined, ..method.place(memory, &self.layout, index) }));
            }
            methods.push(method);
        }
        let since = self.unloading.settled_since(memory);
        let is_doubtful =
            since > Timestamp(0) && methods.iter().any(|it| self.may_be_unloaded(memory, it));
        Some(Found { places: places.into(), since: if is_doubtful { since } else { Timestamp(0) } })
    }

    fn leave_interpreter(
        &mut self,
        memory: &Memory,
        frame: &RawFrame<'_>,
    ) -> Result<Step, StackEnd> {
        const FAULT: StackEnd = StackEnd::NoUnwindInfo;
        let base = frame.registers.frame_pointer().ok_or(FAULT)?;
        let method = self.method(memory, frame.slot(base, METHOD_SLOT)?).ok_or(FAULT)?;
        // The frame has that address only as of its last call. While a method is being entered or
        // left, the frame pointer is not its own, and the register shows that too.
        let noted =
            if frame.pc.is_return() { Some(frame.slot(base, BYTECODE_SLOT)?) } else { None };
        let mut candidates = frame.registers.get(BYTECODE_REGISTER).into_iter().chain(noted);
        let index = match candidates.find(|address| method.bytecode.contains(address)) {
            Some(address) => Some((address - method.bytecode.start) as u32),
            None if method.is_native() && frame.pc.is_return() => None,
            None => return Err(FAULT),
        };
        let key = (method.address, index);
        let found = match self.interpreted.get(&key) {
            Some(known) => known.clone(),
            None => {
                let found = self.describe(memory, &[key]).ok_or(FAULT)?;
                self.interpreted.entry(key).or_insert(found).clone()
            }
        };
        let caller =
            frame.slot(base, CALLER_STACK_SLOT).and_then(|top| caller_at(frame, base, top));
        Ok(Step { meaning: found.meaning(frame), caller: self.checked(memory, caller) })
    }

    fn leave_method(
        &mut self,
        memory: &Memory,
        frame: &RawFrame<'_>,
        blob: &Blob,
    ) -> Result<Step, StackEnd> {
        const FAULT: StackEnd = StackEnd::NoUnwindInfo;
        let mut pc = frame.pc.address();
        let is_known = matches!(self.compiled.get(&pc), Some(Some(site)) if site.follows_call);
        if !is_known && blob.deoptimises_at(memory, &self.layout, pc) {
            let offset = memory.int(blob.address, self.layout.compiled.original_pc).ok_or(FAULT)?;
            pc = frame
                .slot(frame.registers.stack_pointer().ok_or(FAULT)?.wrapping_add(offset), 0)?;
            self.blob_at(memory, pc).filter(|own| own.address == blob.address).ok_or(FAULT)?;
        }
        let mut site = self.site(memory, blob, pc).ok_or(FAULT)?;
        let caller = match frame.rules_at_edge(memory, blob.code) {
            Some(rules) => rules.caller(frame.registers, &frame.stack),
            None => caller_by_size(frame, blob),
        };
        let caller = self.checked(memory, caller);
        // Then this code has taken the place of what the frame was running.
        if frame.pc.is_return() && (!site.follows_call || matches!(caller, Err(FAULT))) {
            return Err(FAULT);
        }
        if frame.pc.is_return() && site.is_partial {
            site.found.places = beneath_unknown(LANGUAGE, &site.found.places);
        }
        Ok(Step { meaning: site.found.meaning(frame), caller })
    }

    /// Between the places where a thread can stop, only the outermost method is known.
    fn site(&mut self, memory: &Memory, blob: &Blob, pc: u64) -> Option<Site> {
        if let Some(known) = self.compiled.get(&pc) {
            return known.clone();
        }
        let noted = blob.scopes_at(memory, &self.layout, pc);
        let follows_call = noted.is_some() || follows_call(memory, pc);
        let is_partial = noted.is_none() && !blob.wraps_native_method();
        let scopes = match noted {
            Some(scopes) => {
                scopes.into_iter().map(|(method, index)| (method, Some(index))).collect()
            }
            None => vec![(memory.word(blob.address, self.layout.compiled.method)?, None)],
        };
        let site =
            self.describe(memory, &scopes).map(|found| Site { found, follows_call, is_partial });
        self.compiled.insert(pc, site.clone());
        site
    }

    fn leave_stub(&mut self, memory: &Memory, frame: &RawFrame<'_>, blob: &Blob) -> Step {
        const LARGEST_STUB: u64 = 16 << 10;
        let pc = frame.pc.address();
        // A virtual thread that has slept gets its frames back from the heap as it returns to them.
        if frame.pc.is_return() && blob.frame_size == 0 && !follows_call(memory, pc) {
            return Step { meaning: Meaning::unknown(LANGUAGE), caller: Err(StackEnd::OtherStack) };
        }
        let rules = match blob.frame_size {
            // Such a stub only picks a method, and jumps there.
            0 if blob.name == b"vtable chunks" => {
                analysis::since_entry(pc, pc, steps(memory, pc, 1))
            }
            0 => {
                let around = steps(memory, pc.wrapping_sub(LARGEST_STUB), 2 * LARGEST_STUB);
                analysis::until_return(pc, frame.pc.is_return(), around)
            }
            _ => frame.rules_at_edge(memory, blob.code),
        };
        let caller = match rules {
            Some(rules) => rules.caller(frame.registers, &frame.stack),
            None if frame.pc.is_return() => caller_by_size(frame, blob),
            None => Err(StackEnd::NoUnwindInfo),
        };
        let is_upcall = blob.name.starts_with(b"upcall_stub") || blob.name == b"UpcallStub";
        let caller = if is_upcall { caller } else { self.checked(memory, caller) };
        Step { meaning: stub(&blob.name), caller }
    }

    /// Only code in the cache calls Java's methods and their stubs.
    fn checked(
        &mut self,
        memory: &Memory,
        caller: Result<Registers, StackEnd>,
    ) -> Result<Registers, StackEnd> {
        let caller = caller?;
        let blob = caller.program_counter().and_then(|pc| self.blob_at(memory, pc));
        blob.map(|_| caller).ok_or(StackEnd::NoUnwindInfo)
    }
}

impl Found {
    fn meaning(self, frame: &RawFrame<'_>) -> Meaning {
        if frame.time < self.since { Meaning::unknown(LANGUAGE) } else { Meaning::of(self.places) }
    }
}

fn stub(name: &[u8]) -> Meaning {
    let module = Some(Arc::from(&b"[code cache]"[..]));
    Meaning::of(Rc::new([Arc::new(Place {
        symbol: Some(name.into()),
        module,
        ..Place::default()
    })]))
}

fn caller_by_size(frame: &RawFrame<'_>, blob: &Blob) -> Result<Registers, StackEnd> {
    let bottom = frame.registers.stack_pointer().filter(|_| blob.frame_size > 0);
    let top = bottom.ok_or(StackEnd::NoUnwindInfo)?.wrapping_add(blob.frame_size);
    caller_at(frame, top.wrapping_sub(16), top)
}

/// `record` is where the frame has saved the frame pointer and the return address.
fn caller_at(frame: &RawFrame<'_>, record: u64, stack_pointer: u64) -> Result<Registers, StackEnd> {
    let mut caller = Registers::at(Abi::Native, stack_pointer, frame.slot(record, 1)?);
    caller.set(arch::roles(Abi::Native).frame_pointer, Some(frame.slot(record, 0)?));
    Ok(caller)
}
