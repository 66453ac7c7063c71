//! What programs fetch, and what is made of it.

use proptest::prelude::*;

use super::testing::{Pages, run, run_on};
use super::values::{Argument, Fetcher};
use super::*;
use crate::model::SlotStatus::{Cut, NoRoom, Read, Unreadable};
use crate::model::{Field, FileAddress, Operand, SlotKind, SlotStatus, Slots, Value};
use crate::spec::Condition;

const FIRST: Number = Number::input(0);
const SECOND: Number = Number::input(1);

fn program(write: impl FnOnce(&mut Builder)) -> Program {
    let mut builder = Builder::default();
    write(&mut builder);
    builder.finish()
}

fn contents(slots: &[u8]) -> Vec<(SlotStatus, &[u8])> {
    Slots(slots).iter().map(|slot| (slot.status, slot.data)).collect()
}

#[test]
fn a_failed_load_spoils_only_what_depends_on_it() {
    let pages = Pages::default().with_words(0x1000, &[0x1008, 77, 0x9000]);
    let chains = program(|builder| {
        for (tag, offset) in [(0, 16), (1, 0)] {
            let pointer = builder.load(FIRST.plus(offset), 8);
            let value = builder.load(pointer, 4);
            builder.value(value.plus(1), tag);
        }
    });
    let slots = run(&chains, &[0x1000], &pages).unwrap();
    assert_eq!([0, 1].map(|tag| Slots(&slots).word(tag)), [None, Some(78)]);
}

#[test]
fn the_first_program_that_does_not_discard_gives_the_slots_and_the_tag() {
    let only_for = |input: u16| {
        program(|builder| {
            let is_ours = builder.label();
            builder.jump_if(Op::JumpIfEqual, FIRST, usize::from(input), is_ours);
            builder.discard();
            builder.place(is_ours);
            builder.value(FIRST.plus(100), 0);
        })
    };
    let mut code = Code::default();
    let start = code.add(&Program::first_of([4, 0, 9].map(|it| (it, only_for(it))).into()));
    let found = [4, 0, 9, 1].map(|input| {
        let (inputs, pid) = ([Some(input); INPUTS as usize], crate::model::Pid(1));
        let mut executor = Executor::new(Limits::for_calls(0));
        let (slots, tag) = executor.run_tagged(&code, start, &inputs, pid, &Pages::default())?;
        Some((tag, Slots(&slots).word(0)?))
    });
    assert_eq!(found, [Some((4, 104)), Some((0, 100)), Some((9, 109)), None]);
}

#[test]
fn a_buffer_has_its_computed_length_up_to_the_limit() {
    let pages = Pages::default().with(0x1ff8, b"abcdefgh");
    let pairs = program(|builder| {
        let length = builder.compute(Op::Multiply, SECOND, 2);
        builder.bytes(FIRST, length, 6);
    });
    let fetch = |address, count| run(&pairs, &[address, count], &pages).unwrap();
    assert_eq!(contents(&fetch(0x1ff8, 3)), [(Read, &b"abcdef"[..])]);
    assert_eq!(contents(&fetch(0x1ff8, 1 << 60)), [(Cut, &b"abcdef"[..])]);
    assert_eq!(contents(&fetch(0x1ffd, 2)), [(Unreadable, &b""[..])]);
}

#[test]
fn a_string_is_whole_up_to_its_limit_wherever_its_pages_end() {
    for length in [0, 1, 4095, 4096, 5000, 3 * 4096, MOST_BYTES] {
        // It ends against a page that cannot be read.
        let text = [vec![b'a'; length], vec![0]].concat();
        let address = 0x20_0000 - text.len() as u64;
        let pages = Pages::default().with(address, &text);
        let fetch = |limit| {
            run(&program(|builder| builder.string(FIRST, limit)), &[address], &pages).unwrap()
        };
        assert!(contents(&fetch(length)) == [(Read, &text[..])], "{length}");
        if let Some(less) = length.checked_sub(1) {
            assert!(contents(&fetch(less)) == [(Cut, &text[..length])], "{length}");
        }
    }
}

#[test]
fn a_string_that_runs_into_a_missing_page_is_unreadable() {
    let pages = Pages::default().with(0x1ffe, b"ab");
    let slots = run(&program(|builder| builder.string(FIRST, 32)), &[0x1ffe], &pages).unwrap();
    assert_eq!(contents(&slots), [(Unreadable, &b""[..])]);
}

fn each_string() -> Program {
    program(|builder| {
        builder.for_each(SECOND, |builder, index, _| {
            let item = builder.item(FIRST, index, 8);
            let pointer = builder.load(item, 8);
            builder.string(pointer, 32);
        })
    })
}

fn three_strings() -> Pages {
    Pages::default().with_words(0x1000, &[0x2000, 0x9000, 0x2004]).with(0x2000, b"one\0two\0")
}

#[test]
fn each_item_of_an_array_is_followed() {
    let fetch = |count| run(&each_string(), &[0x1000, count], &three_strings()).unwrap();
    assert_eq!(contents(&fetch(3)), [(Read, &b"one\0"[..]), (Unreadable, b""), (Read, b"two\0")]);
    assert_eq!(contents(&fetch(0)), []);
}

#[test]
fn what_has_no_room_is_not_called_unreadable() {
    let mut executor = Executor::new(Limits::new(0, 64, 8));
    let slots = run_on(&mut executor, &each_string(), &[0x1000, 3], &three_strings()).unwrap();
    assert_eq!(contents(&slots), [(Read, &b"one\0"[..]), (NoRoom, b""), (NoRoom, b"")]);
}

#[test]
fn a_loop_without_end_stops_within_its_limits_and_says_so() {
    let silent = program(|builder| builder.for_each(FIRST, |_, _, _| {}));
    let loud = program(|builder| builder.for_each(FIRST, |builder, at, _| builder.value(at, 0)));
    for endless in [silent, loud] {
        let slots = run(&endless, &[u64::MAX], &Pages::default()).unwrap();
        assert!(slots.len() <= Limits::for_programs([&endless]).size());
        assert_eq!(Slots(&slots).iter().last().unwrap().kind, SlotKind::Overflow);
    }
}

#[test]
fn a_return_reads_through_the_pointer_of_its_own_entry_once() {
    let entry = program(|builder| {
        builder.frame([FIRST, Number::ZERO]);
        builder.keep(SECOND, 5);
    });
    let exit = program(|builder| {
        builder.frame([FIRST, Number::ZERO]);
        let pointer = builder.recall(5);
        let value = builder.load(pointer, 8);
        builder.value(value, 0);
    });
    let pages = Pages::default().with_words(0x1000, &[11, 22]);
    let mut executor = Executor::new(Limits::for_programs([&entry, &exit]));
    run_on(&mut executor, &entry, &[100, 0x1000], &pages);
    run_on(&mut executor, &entry, &[200, 0x1008], &pages);
    let read = |frame| Slots(&run_on(&mut executor, &exit, &[frame], &pages).unwrap()).word(0);
    assert_eq!([200, 100, 100].map(read), [Some(22), Some(11), None]);
}

/// Whether the program of a filter lets a hit through, and what the filter makes of its values.
fn judge(filter: &str, number: i16, text: &str) -> (bool, Option<bool>) {
    let filter = Condition::parse(filter).unwrap();
    let arguments = [
        Argument::new(
            "n".into(),
            Operand::Constant(0xabcd << 16 | u64::from(number as u16)),
            Type::Signed(2),
        ),
        Argument::new("s".into(), Operand::Constant(0x1000), Type::Text(8)),
        Argument::new("u".into(), Operand::Constant(0x9000).load(4), Type::Unsigned(4)),
    ];
    let mut fetcher = Fetcher::new(FileAddress(0));
    discard_unless(&mut fetcher, &filter, &arguments);
    let pages = Pages::default().with(0x1000, format!("{text}\0").as_bytes());
    let fields = [
        Field::new("n", Value::Int(number.into())),
        Field::new("s", Value::text(text.as_bytes())),
        Field::new("u", Value::Unknown(crate::model::Reason::Unreadable)),
    ];
    (run(&fetcher.builder.finish(), &[], &pages).is_some(), filter.holds(&fields))
}

fn filters(comparison: &'static str) -> impl Strategy<Value = String> {
    comparison.prop_recursive(3, 8, 2, |inner| {
        let joined = (inner.clone(), r"&&|\|\|", inner.clone());
        prop_oneof![
            inner.prop_map(|filter| format!("!({filter})")),
            joined.prop_map(|(left, joint, right)| format!("({left} {joint} {right})")),
        ]
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn a_program_drops_no_hit_that_its_filter_wants(
        filter in filters("[nu] (==|!=|<|<=|>|>=|&) -?([0-3]|70000)|s (==|!=|~) '[ab*?]{0,3}'"),
        number in -3..4_i16,
        text in "[ab]{0,3}",
    ) {
        let (is_kept, holds) = judge(&filter, number, &text);
        prop_assert!(is_kept || holds != Some(true));
    }

    #[test]
    fn a_program_judges_plain_comparisons_exactly(
        filter in filters(r"n (==|!=|<|<=|>|>=|&) -?[0-3]|s [=!]= '[ab]{0,2}'|s ~ '[ab]{0,2}\*'"),
        number in -3..4_i16,
        text in "[ab]{0,3}",
    ) {
        let (is_kept, holds) = judge(&filter, number, &text);
        prop_assert_eq!(Some(is_kept), holds);
    }
}
