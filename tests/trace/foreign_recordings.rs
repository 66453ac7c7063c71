//! perf's recordings of other machines and of hardware that this one lacks, written here by hand.

use crate::support::*;

const IP_TID_TIME: u64 = 7;
const CALL_CHAIN: u64 = 1 << 5;
const BRANCHES: u64 = 1 << 11;
const IN_KERNEL: u64 = -128_i64 as u64;
const IN_USER: u64 = -512_i64 as u64;
const DEFERRED: u64 = -640_i64 as u64;
const KERNEL_MODE: u64 = 1;
const USER_MODE: u64 = 2;
const THREAD: u64 = 7 << 32 | 7;

fn record(kind: u64, mode: u64, words: &[u64]) -> Vec<u64> {
    [&[kind | mode << 32 | (8 + 8 * words.len() as u64) << 48], words].concat()
}

fn sample(mode: u64, address: u64, time: u64, rest: &[u64]) -> Vec<u64> {
    record(9, mode, &[&[address, THREAD, time], rest].concat())
}

fn kernel_map(start: u64, size: u64, offset: u64, name: &str) -> Vec<u64> {
    let mut bytes = name.as_bytes().to_vec();
    bytes.resize((name.len() + 1).next_multiple_of(8), 0);
    let name: Vec<_> =
        bytes.chunks(8).map(|word| u64::from_le_bytes(word.try_into().unwrap())).collect();
    record(1, KERNEL_MODE, &[&[u32::MAX.into(), start, size, offset], &name[..], &[0, 0]].concat())
}

/// Of a pipe of cpu-clock samples, whose other records end in a thread and a time.
fn replay(parts: u64, branch_kinds: u64, records: &[Vec<u64>]) -> Trace {
    let attributes =
        [1 | 112 << 32, 0, 1, IP_TID_TIME | parts, 0, 1 << 18, 0, 0, 0, branch_kinds, 0, 0, 0, 0];
    let words =
        [vec![u64::from_le_bytes(*b"PERFILE2"), 16], record(64, 0, &attributes), records.concat()]
            .concat();
    let folder = Folder::new();
    std::fs::write(
        folder.path().join("perf.data"),
        words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(),
    )
    .unwrap();
    folder.replay("-i perf.data")
}

fn frames(trace: &Trace, key: &str) -> Value {
    let of = |event: &&Value| {
        event["stack"].as_array().unwrap().iter().map(|frame| frame[key].clone()).collect::<Value>()
    };
    trace.all("sample", "").iter().map(of).collect()
}

#[test]
fn another_kernels_frames_have_its_modules_and_none_of_our_names() {
    needs!();
    let ours = shell_output("awk '$3 == \"_text\" { print $1 }' /proc/kallsyms");
    let ours = u64::from_str_radix(ours.trim(), 16).unwrap();
    for (text, module) in [(ours, 0xffff_ffff_ff00_0000), (0xc100_0000, 0xf800_0000)] {
        let in_kernel = |address| sample(KERNEL_MODE, address, 9, &[2, IN_KERNEL, address]);
        let trace = replay(
            CALL_CHAIN,
            0,
            &[
                kernel_map(text, 0x100_0000, text, "[kernel.kallsyms]_text"),
                kernel_map(
                    module,
                    0x6000,
                    0,
                    "/lib/modules/4.14.0-other/kernel/net/my-widget.ko.xz",
                ),
                in_kernel(text + 0x30_0000),
                in_kernel(module + 0x500),
            ],
        );
        assert_eq!(frames(&trace, "module"), json!([["[kernel.kallsyms]"], ["[my_widget]"]]));
        assert_eq!(frames(&trace, "symbol"), json!([[null], [null]]));
    }
}

#[test]
fn the_callers_in_a_branch_stack_are_frames_and_other_branches_get_a_line() {
    let parts = [2, IN_USER, 0x1111, 2, 0x2222, 0x1100, 0, 0x3333, 0x2200, 0];
    let records = [sample(USER_MODE, 0x1111, 9, &parts)];
    let calls = replay(CALL_CHAIN | BRANCHES, 1 | 1 << 11, &records);
    assert_eq!(
        (frames(&calls, "address"), &*calls.run.stderr),
        (json!([["0x1111", "0x2222", "0x3333"]]), "")
    );
    let jumps = replay(CALL_CHAIN | BRANCHES, 1 | 1 << 3, &records);
    assert_eq!(frames(&jumps, "address"), json!([["0x1111"]]));
    assert!(jumps.run.stderr.contains("also holds branch stacks"), "{}", jumps.run.stderr);
}

#[test]
fn a_deferred_chain_is_joined_to_each_sample_that_waits_for_it() {
    let address = 0xffff_ffff_8100_0010;
    let waiting = |time, cookie| {
        sample(KERNEL_MODE, address, time, &[4, IN_KERNEL, address, DEFERRED, cookie])
    };
    let round = record(68, 0, &[]);
    let later = record(22, USER_MODE, &[41, 2, 0x1111, 0x2222, THREAD, 30]);
    let trace = replay(
        CALL_CHAIN,
        0,
        &[waiting(10, 41), waiting(20, 41), round.clone(), round, later, waiting(40, 42)],
    );
    let whole = json!(["0xffffffff81000010", "0x1111", "0x2222"]);
    assert_eq!(frames(&trace, "address"), json!([whole, whole, [whole[0]]]));
    assert_ne!(trace.all("sample", "")[2]["stack_end"], "complete");
    assert!(
        trace.run.stderr.contains("1 samples lack their program's frames"),
        "{}",
        trace.run.stderr
    );
}
