//! The events that hand-built records become.

use std::rc::Rc;

use super::{Settings, Sink, Timeline};
use crate::abi;
use crate::decode::syscall::Options;
use crate::fetch::values::{FIRST_ARGUMENT, POSITION, RESULT, RETURN_ADDRESS};
use crate::fetch::{Program, Type};
use crate::model::*;
use crate::probe::{
    Exit, ExitKind, Location, Meaning, Parameter, Plan, ProbeEvent, Site, TrackedCall,
};
use crate::spec::{CallSelection, Condition, EventConfig, SignalSelection, Terms};
use crate::symbols::{Environment, Mode};
use crate::system::System;

const ENTRY: usize = 0;
const RETURN: usize = 1;
const JUMP: usize = 2;

/// One function, `int f(int n)`, with the three sites above.
fn plan(config: EventConfig, kind: Type) -> Plan {
    let owner = FileAddress(0x100);
    let site = |meaning| Site {
        location: Location::Kernel { place: "f".into(), entry: None, on_return: false },
        program: Program::default(),
        meaning,
        call_graph: None,
        sampling: None,
        allocation: None,
    };
    let exit =
        |kind| site(Meaning::Exit { exit: Exit { kind, owners: vec![owner] }, own_calls: 1 });
    let jump = ExitKind::TailCall { followed: true, condition: None, target: None };
    let event = ProbeEvent {
        parameters: vec![Parameter { name: "n".into(), kind, tag: FIRST_ARGUMENT }],
        call: Some(TrackedCall::new(
            owner,
            Some(Parameter { name: String::new(), kind: Type::Signed(4), tag: RESULT }),
            Vec::new(),
        )),
        ..ProbeEvent::new("f", ProbeClass::Probe, config)
    };
    let sites = vec![site(Meaning::Entry(0)), exit(ExitKind::Return), exit(jump)];
    Plan { events: vec![event], sites, ..Plan::default() }
}

/// A record's time is ten times its place in `records`, each of which has its thread's id.
fn events(plan: &Plan, records: Vec<(u32, Body<'_>)>) -> (Vec<Event>, Vec<String>) {
    let clock = Clock::new(libc::CLOCK_MONOTONIC, true);
    let calls = &CallSelection::new(&[], &Terms::default(), true).unwrap();
    let settings = Settings {
        wants: Wants::EVENTS,
        calls,
        probes: plan,
        signals: SignalSelection::ALL,
        decoding: Options { limit: 4, ..Options::default() },
        subjects: Default::default(),
        excluded: Vec::new(),
        presentation: Default::default(),
    };
    let mut system = System::new(crate::system::Settings {
        wants: settings.wants,
        captured: calls,
        copy_limit: 4,
        has_attached: false,
        pid_details: PidDetails::empty(),
        environment: Rc::new(Environment::new(Mode::Record, clock)),
    });
    let (mut timeline, mut events) = (Timeline::new(&settings), Vec::new());
    for ((tid, body), index) in records.into_iter().zip(1..) {
        let record = Record::made_up(Timestamp(10 * index), Pid(1), Tid(tid), body);
        timeline.prepare(&record, &system, &mut events);
        system.apply(&record, &mut |record, change, system| {
            timeline.change(record, change, system, &mut events)
        });
        timeline.record(&record, &system, &mut events);
    }
    system
        .finish(&mut |record, change, system| timeline.change(record, change, system, &mut events));
    let warnings = Vec::from_iter(timeline.finish(&mut events));
    (events, warnings)
}

impl Sink for Vec<Event> {
    fn event(&mut self, event: Event) {
        self.push(event);
    }
}

fn words(values: &[(u16, u64)]) -> Vec<u8> {
    let mut slots = Vec::new();
    for &(tag, value) in values {
        Slot { tag, ..Slot::new(SlotKind::Value, value, &[]) }.append_to(&mut slots);
    }
    slots
}

/// A hit `depth` frames down, with an entry's argument or a return's result.
fn hit(site: usize, depth: u64, value: u64) -> Hit<'static> {
    let tag = if site == ENTRY { FIRST_ARGUMENT } else { RESULT };
    let slots = words(&[(POSITION, 0x8000 - 64 * depth), (RETURN_ADDRESS, 0x40), (tag, value)]);
    Hit { site, period: 1, copied: Slots(slots.leak()), ..Hit::default() }
}

/// Each call as `f(n)` and each return as `f(n) = result`, with a space for each level of depth.
fn outline_with(config: EventConfig, hits: &[(u32, Hit<'_>)]) -> Vec<String> {
    let records = hits.iter().map(|&(tid, hit)| (tid, Body::Hit(hit))).collect();
    let line = |event: &Event| {
        let Value::Int(n) = event.args()[0].value else { panic!("{event:?}") };
        let result = match &event.kind {
            Kind::Return(returned) => format!(" = {}", returned.number.unwrap()),
            _ => String::new(),
        };
        format!("{}f({n}){result}", " ".repeat(event.depth))
    };
    events(&plan(config, Type::Signed(4)), records).0.iter().map(line).collect()
}

fn outline(hits: &[Hit<'_>]) -> Vec<String> {
    outline_with(EventConfig::default(), &hits.iter().map(|&hit| (1, hit)).collect::<Vec<_>>())
}

#[test]
fn nested_calls_return_with_their_own_arguments() {
    let hits = [hit(ENTRY, 0, 1), hit(ENTRY, 1, 2), hit(RETURN, 1, 20), hit(RETURN, 0, 10)];
    assert_eq!(outline(&hits), ["f(1)", " f(2)", " f(2) = 20", "f(1) = 10"]);
}

#[test]
fn threads_do_not_take_each_others_returns() {
    let hits = [(1, hit(ENTRY, 0, 1)), (2, hit(ENTRY, 0, 2)), (1, hit(RETURN, 0, 10))];
    assert_eq!(outline_with(EventConfig::default(), &hits), ["f(1)", "f(2)", "f(1) = 10"]);
}

#[test]
fn a_call_that_was_left_by_longjmp_gets_no_later_return() {
    let hits = [hit(ENTRY, 0, 1), hit(ENTRY, 1, 2), hit(ENTRY, 0, 3), hit(RETURN, 0, 30)];
    assert_eq!(outline(&hits), ["f(1)", " f(2)", "f(3)", "f(3) = 30"]);
}

#[test]
fn one_return_ends_a_tail_call_and_its_caller() {
    let hits = [hit(ENTRY, 0, 1), hit(JUMP, 0, 0), hit(ENTRY, 0, 2), hit(RETURN, 0, 7)];
    assert_eq!(outline(&hits), ["f(1)", " f(2)", " f(2) = 7", "f(1) = 7"]);
}

#[test]
fn a_loss_in_one_frame_pairs_nothing_there_and_spares_the_others() {
    let after_loss = Hit { follows_loss: true, ..hit(RETURN, 1, 99) };
    let hits = [hit(ENTRY, 0, 1), hit(ENTRY, 1, 2), after_loss, hit(RETURN, 0, 10)];
    assert_eq!(outline(&hits), ["f(1)", " f(2)", "f(1) = 10"]);
}

#[test]
fn a_loss_in_an_unknown_frame_pairs_only_later_calls() {
    let later = |hit| Hit { blind_losses: 1, ..hit };
    let rest = [hit(RETURN, 0, 99), hit(ENTRY, 0, 2), hit(RETURN, 0, 20)].map(later);
    assert_eq!(outline(&[&[hit(ENTRY, 0, 1)], &rest[..]].concat()), ["f(1)", "f(2)", "f(2) = 20"]);
}

#[test]
fn a_filter_hides_a_call_with_its_return() {
    let filter = Condition::parse("n == 2").ok();
    let hits = [hit(ENTRY, 0, 1), hit(ENTRY, 1, 2), hit(RETURN, 1, 20), hit(RETURN, 0, 10)];
    let shown =
        outline_with(EventConfig { filter, ..Default::default() }, &hits.map(|hit| (1, hit)));
    assert_eq!(shown, ["f(2)", "f(2) = 20"]);
}

#[test]
fn the_four_states_of_a_slot_are_four_values() {
    let string = |status, data: &[u8]| {
        let mut slots = words(&[(FIRST_ARGUMENT, 0x5000)]);
        let slot = Slot::new(SlotKind::Memory, 0x5000, data);
        Slot { status, tag: FIRST_ARGUMENT, ..slot }.append_to(&mut slots);
        (1, Body::Hit(Hit { period: 1, copied: Slots(slots.leak()), ..Hit::default() }))
    };
    let records = vec![
        string(SlotStatus::Read, b"abcd\0"),
        string(SlotStatus::Cut, b"abcde"),
        string(SlotStatus::Unreadable, b""),
        string(SlotStatus::NoRoom, b""),
    ];
    let (events, warnings) = events(&plan(EventConfig::default(), Type::Text(8)), records);
    let values: Vec<_> = events.iter().map(|event| event.args()[0].value.clone()).collect();
    let cut = Value::bytes(b"abcd", true, ByteStyle::Text);
    assert_eq!(
        values,
        [Value::text(b"abcd"), cut, Value::Unreadable(0x5000), Value::NoRoom(0x5000)]
    );
    assert!(warnings.len() == 1 && warnings[0].contains("room"), "{warnings:?}");
}

fn enter(name: &str, first: [u64; 3], copied: &'static [u8]) -> Body<'static> {
    let is_it =
        |number: &u32| abi::lookup(Abi::Native, *number).is_some_and(|call| call.name == name);
    Body::CallEntry(CallEntry {
        abi: Abi::Native,
        number: (0..abi::NUMBERS).find(is_it).unwrap(),
        registers: [first[0], first[1], first[2], 0, 0, 0],
        stack_pointer: 0,
        comm: Comm::default(),
        entered_earlier: false,
        depth: 0,
        copied: Slots(copied),
    })
}

fn leave(result: i64, copied: &'static [u8]) -> Body<'static> {
    Body::CallExit(CallExit { result, killed: false, copied: Slots(copied) })
}

fn memory(kind: SlotKind, status: SlotStatus, data: &[u8]) -> &'static [u8] {
    let mut slots = Vec::new();
    Slot { status, ..Slot::new(kind, 0x5000, data) }.append_to(&mut slots);
    slots.leak()
}

fn calls(records: Vec<(u32, Body<'_>)>) -> Vec<Syscall> {
    let call = |event: Event| if let Kind::Syscall(call) = event.kind { Some(call) } else { None };
    events(&Plan::default(), records).0.into_iter().filter_map(call).collect()
}

#[test]
fn each_thread_gets_its_own_calls_result_and_duration() {
    let found = calls(vec![
        (1, enter("close", [3, 0, 0], &[])),
        (2, enter("dup", [4, 0, 0], &[])),
        (2, leave(5, &[])),
        (1, leave(-i64::from(libc::EBADF), &[])),
    ]);
    let [dup, close] = &found[..] else { panic!("{found:?}") };
    assert!(matches!(dup.outcome, Outcome::Returned { number: 5, .. }));
    assert!(matches!(&close.outcome, Outcome::Failed(errno) if errno.name == "EBADF"));
    assert_eq!(
        [dup, close].map(|call| (&*call.name, call.duration)),
        [("dup", Some(10)), ("close", Some(30))]
    );
}

#[test]
fn a_call_whose_exit_may_be_lost_is_not_shown_as_in_progress() {
    let entry = |fd| enter("close", [fd, 0, 0], &[]);
    let found = calls(vec![(1, entry(3)), (0, Body::LostEvents(1)), (2, entry(4))]);
    let [call] = &found[..] else { panic!("{found:?}") };
    assert_eq!((&call.args[0].value, &call.outcome), (&Value::Int(4), &Outcome::Pending));
}

#[test]
fn a_calls_buffer_is_decoded_from_its_slot() {
    let buffer = |name, count, at_entry, result, at_exit| {
        let entry = enter(name, [1, 0x5000, count], at_entry);
        calls(vec![(1, entry), (1, leave(result, at_exit))])[0].args[1].value.clone()
    };
    let text = |value| {
        if let Value::Bytes(bytes) = value {
            (bytes.data, bytes.truncated)
        } else {
            panic!("{value:?}")
        }
    };
    let slot = |status, data| memory(SlotKind::Memory, status, data);
    let missing = slot(SlotStatus::Unreadable, b"");
    let retried = memory(SlotKind::Retried, SlotStatus::Read, b"ab");
    assert_eq!(
        text(buffer("read", 9, &[], 2, slot(SlotStatus::Read, b"ab"))),
        (b"ab".to_vec(), false)
    );
    assert_eq!(
        text(buffer("write", 9, slot(SlotStatus::Cut, b"abcd"), 9, &[])),
        (b"abcd".to_vec(), true)
    );
    assert_eq!(text(buffer("write", 2, missing, 2, retried)), (b"ab".to_vec(), false));
    assert_eq!(buffer("write", 2, missing, -14, &[]), Value::Unreadable(0x5000));
    assert_eq!(buffer("write", 2, slot(SlotStatus::NoRoom, b""), 2, &[]), Value::NoRoom(0x5000));
}
