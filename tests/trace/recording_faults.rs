//! Recordings that are cut, damaged, foreign or hostile.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::record::totals;
use crate::support::*;

const STORED: &[u8] = include_bytes!("../fixtures/recordings/version-1.data");
const NEWEST: &[u8] = include_bytes!("../fixtures/recordings/version-2.data");

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, flags: u64, body: &[u8]) -> Vec<u8> {
    [&words(&[kind | flags << 32 | (8 + body.len() as u64) << 48]), body].concat()
}

/// A stream with one event: cpu-clock, with an address, ids, a time, a period and a call chain.
fn stream(records: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let attr = record(64, 0, &words(&[1 | 64 << 32, 0, 1, 0x127, 0, 0, 0, 0]));
    [b"PERFILE2".to_vec(), words(&[16]), attr].into_iter().chain(records).flatten().collect()
}

fn sample(time: u64, period: u64, chain: &[u64]) -> Vec<u8> {
    record(
        9,
        2,
        &words(&[&[0x1000, 7 | 7 << 32, time, period, chain.len() as u64], chain].concat()),
    )
}

fn mapping(path: &str) -> Vec<u8> {
    let mut name = path.as_bytes().to_vec();
    name.resize((name.len() + 1).next_multiple_of(8), 0);
    record(1, 2, &[words(&[7 | 7 << 32, 0x1000, 0x20_0000, 0]), name].concat())
}

/// Within a limit on memory.
fn read(folder: &Folder, bytes: &[u8], command: &str) -> Run {
    std::fs::write(folder.path().join("perf.data"), bytes).unwrap();
    shell_in(folder.path(), &format!("ulimit -d 400000; exec timeout 100 $R {command}"))
}

#[test]
fn a_cut_file_gives_everything_up_to_the_cut_and_its_offset() {
    let folder = Folder::new();
    let whole = stream((1..=10).map(|time| sample(time, 1, &[])));
    for (cut, count) in [(1, 9), (47, 9), (49, 8), (479, 0)] {
        let run = read(&folder, &whole[..whole.len() - cut], "script -G");
        let offset = whole.len() - 48 * (10 - count);
        assert!(
            run.status.success() && run.stderr.contains(&format!("cut off at offset {offset};")),
            "{}",
            run.stderr
        );
        assert_eq!(run.stdout.lines().count(), count);
    }
    // A column is as wide as the longest name that the file has given.
    let unpadded = |run: &Run| run.stdout.replace(' ', "");
    let (all, mut seen) = (unpadded(&read(&folder, STORED, "script -G -e 'probe*'")), 0);
    for size in (0..STORED.len()).step_by(397) {
        let run = read(&folder, &STORED[..size], "script -G -e 'probe*'");
        assert!(size == 0 || run.stderr.contains(" offset "), "{size}: {}", run.stderr);
        let shown = unpadded(&run);
        assert!(all.starts_with(&shown) && shown.len() >= seen, "{size}");
        seen = shown.len();
    }
    assert_eq!(seen, all.len());
}

#[test]
fn a_cut_file_of_perfs_still_gives_its_samples() {
    needs!("perf");
    let folder = Folder::new();
    // perf writes one CPU's records after another's, so on two the mappings could be past the cut.
    folder.run(&format!(
        "taskset 1 perf record -q -N --no-bpf-event -o whole -e cpu-clock {} free 20000000",
        fixture("storm", "")
    ));
    // An odd size is never the end of a record.
    let run = folder.run("head -c 19999 whole > perf.data; $R report");
    assert!(
        totals(&run.stdout)[0] > 300
            && run.stdout.contains(" _int_free")
            && run.stderr.contains("cut off at offset 19"),
        "{}",
        run.stderr
    );
}

#[test]
fn each_fault_is_named() {
    let folder = Folder::new();
    let changed =
        |at: usize, word: u64| [&STORED[..at], &words(&[word]), &STORED[at + 8..]].concat();
    let good = sample(1, 1, &[]);
    let endless = record(9, 2, &words(&[0, 0, 2, 1, u64::MAX]));
    for (bytes, message, lines) in [
        (Vec::new(), "is empty", 0),
        (b"hello, world, and more".to_vec(), "does not start with PERFILE2", 0),
        (b"\x7fELF\x02\x01\x01".to_vec(), "is a program", 0),
        (b"2ELIFREP\0\0\0\0\0\0\0\x68".to_vec(), "big-endian", 0),
        (b"PERF".to_vec(), "inside its header", 0),
        (changed(8, 3), "its header has the size 3", 0),
        (changed(16, 0), "in entries of 0", 0),
        (changed(24, u64::MAX - 5), "its list of events would take", 0),
        (changed(32, 144 << 40), "more than 65536 events", 0),
        (changed(48, u64::MAX), "its records would take", 0),
        ([&b"PERFILE2"[..], &words(&[16]), &good].concat(), "describes no event", 0),
        (stream([good.clone(), vec![9, 0, 0, 0, 0, 0, 0, 0]]), "at offset 136 has the size 0", 1),
        (stream([good.clone(), endless]), "SAMPLE record at offset 136 is too short", 1),
        (stream([good.clone(), record(81, 0, b"not zstd")]), "cannot be unpacked", 1),
        (
            stream([good.clone(), record(71, 0, &words(&[1 << 60]))]),
            "more than there is room for",
            1,
        ),
    ] {
        let run = read(&folder, &bytes, "script -G");
        assert!(
            run.status.code() == Some(1) && run.stderr.contains(message),
            "{message}: {}",
            run.stderr
        );
        assert_eq!(run.stdout.lines().count(), lines, "{message}");
    }
    assert!(read(&folder, STORED, "script -i .").stderr.contains("is a folder"));
    assert!(read(&folder, STORED, "script -i /dev/zero").stderr.contains("not a recording"));
    assert!(
        read(&folder, STORED, "report -o perf.data").stderr.contains("is the recording itself")
    );
    assert!(read(&folder, STORED, "script -F comm,tidd").stderr.contains("did you mean tid"));
}

#[test]
fn cyclic_and_garbage_chains_and_odd_periods_have_exact_totals() {
    const USER: u64 = -512_i64 as u64;
    let folder = Folder::new();
    let mut state = 1_u64;
    let mut random = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state >> 20
    };
    let cyclic: Vec<_> = [USER].into_iter().chain([0x9_0000, 0xa_0000].repeat(4000)).collect();
    let mut records = vec![
        mapping("/usr/lib/x86_64-linux-gnu/libc.so.6"),
        sample(1, 0, &cyclic),
        sample(1, u64::MAX, &[USER; 50]),
        sample(1, u64::MAX, &[0, u64::MAX]),
    ];
    for time in 2..20_002 {
        let chain: Vec<_> = (0..60)
            .map(|at| {
                if at == 0 {
                    USER
                } else if at % 9 == 0 {
                    random() << 20
                } else {
                    0x3_0000 + random() % 0x14_0000
                }
            })
            .collect();
        records.push(sample(time, 1, &chain));
    }
    let bytes = stream(records);
    for command in ["report -g", "report -g callee --children --percent-limit 5"] {
        let run = read(&folder, &bytes, command);
        assert!(run.status.success() && !run.stdout.contains("NaN"), "{}", run.stderr);
        assert_eq!(totals(&run.stdout), [20_003, 0]);
    }
    let folded =
        read(&folder, &bytes, "report --format folded | awk '{ sum += $NF } END { print sum }'");
    assert_eq!(folded.stdout, "20003\n");
}

#[test]
fn no_path_in_a_file_leads_a_write_out_of_the_cache() {
    let folder = Folder::new();
    folder.run("mkdir -p a/b/c; cp /bin/true victim");
    let climbing = format!("/../../..{}/a/b/../../victim", folder.path().display());
    let run = read(
        &folder,
        &stream([mapping(&climbing), sample(1, 1, &[])]),
        "inject -b --buildid-dir a/b/c -o copy",
    );
    assert!(run.status.success(), "{}", run.stderr);
    let files = folder.output("find . -type f | sort");
    let outside: Vec<_> = files.lines().filter(|path| !path.starts_with("./a/b/c/")).collect();
    assert!(
        outside == ["./copy", "./perf.data", "./victim"] && files.contains("/elf\n"),
        "{files}"
    );
}

#[test]
fn a_damaged_recording_ends_in_success_or_a_message() {
    [STORED, NEWEST].into_iter().for_each(damage);
}

fn damage(recording: &[u8]) {
    let folder = Folder::new();
    let commands = [
        "script",
        "script --format json",
        "script --format text",
        "script -D",
        "report -g",
        "report --format perfetto",
        "inject -o -",
    ];
    let changes = prop::collection::vec(
        (0..recording.len(), prop_oneof![Just(0), Just(255), any::<u8>()]),
        1..40,
    );
    let config = Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let checked = TestRunner::new(config).run(
        &(changes, prop::sample::select(commands.to_vec())),
        |(changes, command)| {
            let mut bytes = recording.to_vec();
            changes.iter().for_each(|(at, byte)| bytes[*at] = *byte);
            let run = read(&folder, &bytes, command);
            prop_assert!(
                run.status.success()
                    || (matches!(run.status.code(), Some(1 | 2))
                        && run.stderr.starts_with("rtrace: ")),
                "{}",
                run.stderr
            );
            let is_text = !command.contains("perfetto") && !command.contains("inject");
            prop_assert!(
                !is_text || !run.stdout.contains(|c: char| c.is_control() && !"\n\t".contains(c))
            );
            Ok(())
        },
    );
    checked.unwrap();
}
