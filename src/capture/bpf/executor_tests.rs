//! Holds the BPF executor and the Rust one to the same results, on seeded random programs.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;

use bytemuck::Zeroable;
use linux_raw_sys::general::CAP_SYS_ADMIN;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::instance::{Blueprint, Instance};
use super::layouts::Settings;
use super::{loader, sys, wire};
use crate::capture::transport::batch::Batch;
use crate::fetch::testing::{PAGE, Pages, inputs};
use crate::fetch::{Code, Executor, INPUTS, Instruction, Limits, Op, Program, ZERO};
use crate::model::{Body, Pid, SlotKind, SlotStatus, Slots};
use crate::os::procfs;

/// Far from all else, so that no stray address reaches memory that only BPF would see.
const START: u64 = 0x2000_0000;
/// The second run starts after a gap.
const RUNS: [(u64, usize); 2] = [(START, 4 * PAGE), (START + 0x2_0000, PAGE)];
const PROGRAMS: usize = 3000;

/// A table of pointers, short strings, a string of two pages, and a page with no NUL to end it.
fn pages() -> Pages {
    let pointers: Vec<_> = (0..512).map(|index| START + index * 40).collect();
    let short: Vec<_> = (0..PAGE).map(|index| (index % 23) as u8 * 5).collect();
    let long = [vec![b'x'; 2 * PAGE - 1], vec![0]].concat();
    let first = [bytemuck::cast_slice(&pointers), &short[..], &long].concat();
    Pages::default().with(START, &first).with(RUNS[1].0, &[b'y'; PAGE])
}

fn map_here(pages: &Pages) {
    for (start, size) in RUNS {
        let (start, size) = (NonZeroUsize::new(start as usize), NonZeroUsize::new(size).unwrap());
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED_NOREPLACE;
        // SAFETY: it replaces no mapping.
        unsafe { mmap_anonymous(start, size, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, flags) }
            .unwrap();
    }
    for (start, bytes) in &pages.0 {
        // SAFETY: the page was mapped above, and nothing else refers to it.
        unsafe { (*start as *mut [u8; PAGE]).write(*bytes) };
    }
}

fn number() -> impl Strategy<Value = u64> {
    let page_ends = select(vec![START + 0x2000, START + 0x3000, START + 0x4000, START + 0x2_1000]);
    prop_oneof![
        0..20_u64,
        0..10_000_u64,
        (0..512_u64).prop_map(|index| START + 8 * index),
        START..START + 0x5000,
        (page_ends, 0..20_u64).prop_map(|(end, before)| end - before),
        select(vec![u64::MAX, 1 << 63, 1 << 32]),
    ]
}

fn instruction() -> impl Strategy<Value = Instruction> {
    let copies = select(vec![Op::Load, Op::Value, Op::Bytes, Op::String]).prop_map(|op| op as u8);
    let frames = select(vec![Op::Frame, Op::Keep, Op::Recall]).prop_map(|op| op as u8);
    let op = prop_oneof![4 => copies, 2 => frames, 4 => Op::Add as u8..=Op::Vector as u8];
    // Of the inputs, the last is unknown.
    let variable = || select(vec![0, 1, 2, 3, 4, INPUTS, ZERO, ZERO]);
    let operand = || (variable(), prop_oneof![3 => Just(0), 1 => number()]);
    let limit = prop_oneof![0..40_u32, 0..10_000_u32];
    let jump = prop_oneof![200 => 0..4, 1 => -4..0];
    (op, variable(), operand(), operand(), 1..=8_u8, 0..2_u16, limit, jump).prop_map(
        |(op, to, (a, added_to_a), (b, added_to_b), size, tag, limit, jump)| {
            let kind = SlotKind::Memory as u8;
            Instruction { op, to, a, b, kind, size, tag, limit, jump, added_to_a, added_to_b }
        },
    )
}

fn compare(limits: Limits, settings: Settings, pages: &Pages) {
    let case = (prop::collection::vec(instruction(), 1..24), prop::collection::vec(number(), 4));
    let (mut runner, mut code) = (TestRunner::new(crate::testing::seeded(1)), Code::default());
    let add_case = |_| {
        let (mut instructions, known) = case.new_tree(&mut runner).unwrap().current();
        instructions.extend([Instruction::zeroed(); 4]);
        (code.add(&Program(instructions.clone())), instructions, known)
    };
    let cases: Vec<_> = (0..PROGRAMS).map(add_case).collect();

    let settings = Settings { scratch_count: 1, ..settings };
    let blueprint = Blueprint::new(settings.with_room(limits, [].into_iter()), &code, &[]);
    let blueprint = Blueprint { ring_size: 1 << 20, ..blueprint };
    let instance =
        Instance::new(&blueprint, &["run_alone"], &loader::Compiled::new().unwrap(), None).unwrap();
    let program = instance.loader.program("run_alone", loader::Kind::Called).unwrap();
    let mut ring = instance.map_rings().unwrap().remove(0);
    let mut executor = Executor::new(limits);

    let (mut statuses, mut discarded, mut overflowed) = ([0; 4], 0, 0);
    for (start, instructions, known) in cases {
        let words = inputs(&known).map(Option::unwrap_or_default);
        let context = &mut [words.as_ptr() as u64, (1 << known.len()) - 1, start.into()];
        sys::call(program.as_fd(), context).unwrap();
        let mut batch = Batch::default();
        ring.drain(&mut batch);
        let in_kernel =
            batch.entry_at(0).map(|entry| match wire::decode(entry.payload).unwrap().body {
                Body::Hit(hit) => hit.copied,
                other => panic!("{other:?}"),
            });
        let here = executor.run(&code, start, &inputs(&known), Pid(1), pages);
        let [in_kernel, here] = [in_kernel, here.as_deref().map(Slots)]
            .map(|slots| Some(slots?.iter().collect::<Vec<_>>()));
        assert!(in_kernel == here, "{instructions:#x?} on {known:x?}:\n{in_kernel:x?}\n{here:x?}");
        discarded += usize::from(here.is_none());
        for slot in here.iter().flatten() {
            statuses[slot.status as usize] += 1;
            overflowed += usize::from(slot.kind == SlotKind::Overflow);
        }
    }
    // The programs must reach every outcome for their agreement to mean anything.
    let without_room = statuses[SlotStatus::NoRoom as usize];
    assert!(statuses[..3].iter().all(|&count| count > 100), "{statuses:?}");
    assert!(without_room > 0 && overflowed > 0 && discarded > 0, "{statuses:?} {overflowed}");
}

#[test]
fn the_two_executors_agree() {
    if !procfs::has_capability(CAP_SYS_ADMIN) || procfs::has_own_users() {
        return crate::testing::skip("root");
    }
    let pages = pages();
    map_here(&pages);
    let (roomy, plain) = (Limits::new(20_000, 9000, 16), Settings::zeroed());
    compare(roomy, Settings { may_sleep: 1, ..plain }, &pages);
    compare(Limits::new(64, 40, 2), plain, &pages);
    // With an interpreter's program, BPF reads ahead.
    compare(roomy, Settings { interpreter_program: 1, ..plain }, &pages);
}
