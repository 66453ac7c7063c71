//! Naming hand-built frames from a hand-built file.

use std::path::Path;
use std::rc::Rc;

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections,
};

use super::jit::{Details, Line};
use super::*;
use crate::binary::sample::{CODE, CODE_SIZE, FUNCTION_SIZE, elf_file};
use crate::binary::{Binary, Elf};
use crate::model::{FileOffset, Stack, StackEnd};
use crate::os::Root;
use crate::unwind::{Backtrace, Frame, FrameKind, Pc};

const BASE: u64 = 0x5500_0000;
const OUTER: u64 = BASE + CODE;
/// Where `outer` has a copy of `inner`, for 16 bytes.
const INLINED: u64 = OUTER + 0x10;
const MANGLED: u64 = OUTER + FUNCTION_SIZE;
const GOEXIT: u64 = MANGLED + FUNCTION_SIZE;
const NAMELESS: u64 = GOEXIT + FUNCTION_SIZE;
const JITTED: u64 = 0x7700_0000;

/// `outer` is on line 10 of main.c, calls `inner` of line 3 from line 11, and goes on at line 12.
fn dwarf() -> Vec<(&'static str, Vec<u8>)> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let text = |name: &str| LineString::String(name.into());
    let mut lines =
        LineProgram::new(encoding, Default::default(), text("/src"), None, text("main.c"), None);
    let file = lines.add_file(text("/src/main.c"), lines.default_directory(), None);
    lines.begin_sequence(Some(Address::Constant(CODE)));
    for (offset, line) in [(0, 10), (0x10, 3), (0x20, 12)] {
        let row = lines.row();
        (row.address_offset, row.file, row.line) = (offset, file, line);
        lines.generate_row();
    }
    lines.end_sequence(FUNCTION_SIZE);
    let mut dwarf = DwarfUnit::new(encoding);
    dwarf.unit.line_program = lines;
    let root = dwarf.unit.root();
    let outer = dwarf.unit.add(root, gimli::DW_TAG_subprogram);
    let inner = dwarf.unit.add(outer, gimli::DW_TAG_inlined_subroutine);
    for (id, name, start, size) in [
        (root, "main.c", CODE, FUNCTION_SIZE),
        (outer, "__outer_alias", CODE, FUNCTION_SIZE),
        (inner, "inner", CODE + 0x10, 0x10),
    ] {
        let entry = dwarf.unit.get_mut(id);
        entry.set(gimli::DW_AT_name, AttributeValue::String(name.into()));
        entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(start)));
        entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(size));
    }
    let call = dwarf.unit.get_mut(inner);
    call.set(gimli::DW_AT_call_file, AttributeValue::FileIndex(Some(file)));
    call.set(gimli::DW_AT_call_line, AttributeValue::Udata(11));
    let (mut sections, mut found) =
        (Sections::new(EndianVec::new(gimli::LittleEndian)), Vec::new());
    dwarf.write(&mut sections).unwrap();
    let collect = |id: gimli::SectionId, data: &EndianVec<_>| {
        found.push((id.name(), data.slice().to_vec()));
        anyhow::Ok(())
    };
    sections.for_each(collect).unwrap();
    found
}

struct Process {
    file: Rc<Module>,
    jitted: Rc<Module>,
}

fn process() -> Process {
    let path = Path::new("/bin/sample");
    let bytes = elf_file(&["outer", "_ZN4shop5totalEl", "runtime.goexit.abi0"], &dwarf());
    let binary = Binary::new(Elf::parse(bytes.into(), path).unwrap(), &Root::Ours);
    let line = |offset, number| Line { offset, number, file: b"hot.js"[..].into() };
    let details = Details { lines: vec![line(0, 7), line(8, 9)], ..Details::default() };
    let jitted = Module::jitted(Path::new("/jit-1.dump"), b"hot".into(), FUNCTION_SIZE, details);
    Process { file: Rc::new(Module::new(Some(path), Some(binary))), jitted: Rc::new(jitted) }
}

impl ModuleMap for Process {
    fn find(&self, address: u64) -> Option<(Rc<Module>, FileOffset)> {
        if (OUTER..OUTER + CODE_SIZE).contains(&address) {
            return Some((self.file.clone(), FileOffset(address - BASE)));
        }
        Some((self.jitted.clone(), FileOffset(address.checked_sub(JITTED)?)))
    }
}

fn named(map: &impl ModuleMap, backtrace: &Backtrace, limit: usize, is_chain: bool) -> Stack {
    let frames = backtrace.frames.iter().map(crate::interpreter::Spliced::Native);
    name_frames(map, (frames, backtrace.end), limit, is_chain)
}

fn backtrace(frames: &[(Pc, FrameKind)], end: StackEnd) -> Backtrace {
    Backtrace {
        frames: frames.iter().map(|&(pc, kind)| Frame { pc, cfa: None, kind }).collect(),
        end,
    }
}

/// Each frame as `symbol+offset file:line`, leaving out what it lacks.
fn spelled(stack: &Stack) -> Vec<String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let spell = |frame: &crate::model::Frame| {
        let place = &frame.place;
        let parts = [
            Some(place.symbol.as_deref().map_or(format!("{:#x}", place.file_offset.0), text)),
            place.symbol_offset.map(|offset| format!("+{offset}")),
            place.file.as_deref().map(|file| format!(" {}", text(file))),
            place.line.map(|line| format!(":{line}")),
            place.inlined.then(|| " (inlined)".into()),
        ];
        parts.into_iter().flatten().collect()
    };
    stack.frames.iter().map(spell).collect()
}

fn names(pc: Pc, kind: FrameKind) -> Vec<String> {
    spelled(&named(&process(), &backtrace(&[(pc, kind)], StackEnd::Complete), 100, false))
}

#[test]
fn an_inlined_function_is_a_frame_above_the_line_that_calls_it() {
    assert_eq!(
        names(Pc::Instruction(INLINED), FrameKind::Native),
        ["inner /src/main.c:3 (inlined)", "outer+16 /src/main.c:11"]
    );
}

#[test]
fn a_return_address_is_named_by_its_call_unless_it_starts_a_signal_trampoline() {
    assert_eq!(names(Pc::Instruction(MANGLED), FrameKind::Native), ["shop::total+0"]);
    assert_eq!(names(Pc::Return(MANGLED), FrameKind::Native), ["outer+255 /src/main.c:12"]);
    assert_eq!(names(Pc::Return(MANGLED), FrameKind::Signal), ["shop::total+0"]);
}

#[test]
fn a_frame_without_a_name_has_its_offset_in_the_file_or_else_its_address() {
    assert_eq!(names(Pc::Instruction(NAMELESS), FrameKind::Native), ["0x1300"]);
    assert_eq!(names(Pc::Return(0x4242), FrameKind::Unmapped), ["0x4242"]);
}

#[test]
fn jit_code_has_the_name_and_the_lines_that_its_compiler_gave() {
    assert_eq!(names(Pc::Return(JITTED + 8), FrameKind::Jit), ["hot+7 hot.js:7"]);
    assert_eq!(names(Pc::Instruction(JITTED + 8), FrameKind::Jit), ["hot+8 hot.js:9"]);
}

#[test]
fn inlined_frames_count_towards_the_limit() {
    use StackEnd::{Complete, MaxStack, Truncated};
    let frames =
        [Pc::Instruction(MANGLED), Pc::Return(INLINED + 1)].map(|pc| (pc, FrameKind::Native));
    for (end, limit, expected) in [
        (Complete, 0, (0, MaxStack)),
        (Complete, 1, (1, MaxStack)),
        (Complete, 2, (2, MaxStack)),
        (Complete, 3, (3, Complete)),
        (Truncated, 3, (3, MaxStack)),
        (Truncated, 4, (3, Truncated)),
    ] {
        let stack = named(&process(), &backtrace(&frames, end), limit, false);
        assert_eq!((stack.frames.len(), stack.end), expected, "{end:?} {limit}");
    }
}

#[test]
fn only_a_recorded_chain_says_how_far_past_its_place_each_address_is() {
    let frames = [
        (Pc::AfterSyscall(MANGLED + 8), FrameKind::Native),
        (Pc::Return(MANGLED), FrameKind::Signal),
        (Pc::Instruction(MANGLED), FrameKind::Native),
        (Pc::Return(MANGLED), FrameKind::Native),
        (Pc::Return(0x4242), FrameKind::Unmapped),
    ];
    let (process, backtrace) = (process(), backtrace(&frames, StackEnd::Complete));
    let pasts = |stack: Stack| stack.frames.iter().map(|frame| frame.past).collect::<Vec<_>>();
    let syscall = crate::arch::SYSCALL_INSTRUCTION_SIZE as u8;
    assert_eq!(pasts(named(&process, &backtrace, 100, true)), [syscall, 0, 0, 1, 0]);
    assert_eq!(pasts(named(&process, &backtrace, 100, false)), [0; 5]);
}

#[test]
fn what_is_known_of_an_address_is_worked_out_once() {
    let (module, offset) = (process().file, FileOffset(INLINED - BASE));
    assert!(Rc::ptr_eq(&module.places(offset), &module.places(offset)));
    assert!(Rc::ptr_eq(&module.code(offset), &module.code(offset)));
}

#[test]
fn the_unwinder_is_told_where_functions_and_goroutines_start() {
    let process = process();
    let facts = |address| {
        let (module, offset) = process.find(address).unwrap();
        let code = module.code(offset);
        (code.is_function_start, code.is_runtime_root, code.is_jitted)
    };
    assert_eq!(facts(OUTER), (true, false, false));
    assert_eq!(facts(GOEXIT + 1), (false, true, false));
    assert_eq!(facts(JITTED), (true, false, true));
}
