//! The operations of io_uring, against what the fixture reads from its own completion queue.

use crate::support::*;

/// Each completed operation's user_data and result, as the fixture prints them.
pub fn completions(events: &[Value]) -> Vec<Value> {
    let number = |name: &str| match name {
        "ENOENT" => libc::ENOENT,
        "EINVAL" => libc::EINVAL,
        "ETIME" => libc::ETIME,
        "EBADF" => libc::EBADF,
        _ => libc::ECANCELED,
    };
    let completed =
        select(events, "uring", "").into_iter().filter(|event| !event["duration_ns"].is_null());
    let pair = |event: &Value| {
        let result =
            event["errno"].as_str().map_or(event["ret"].clone(), |name| json!(-number(name)));
        json!([format!("{:#x}", event["args"]["user_data"].as_u64().unwrap()), result])
    };
    completed.map(pair).collect()
}

fn names(trace: &Trace) -> String {
    let names = trace.column("uring", "", "/name");
    let names = names
        .as_array()
        .unwrap()
        .iter()
        .map(|name| name.as_str().unwrap().replace("IORING_OP_", ""));
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_operation_has_its_arguments_and_results_with_or_without_a_polling_thread() {
    kernel_engine_only!();
    needs!();
    let program = fixture("ring", "");
    for arguments in [&[][..], &["polled"]] {
        let trace = trace(&[&["--io-uring", &program], arguments].concat());
        assert_eq!(completions(&trace.events), parse_lines(&trace.run.stdout), "{arguments:?}");
        assert_eq!(
            trace.column("uring", "IORING_OP_OPENAT", "/args/path"),
            json!(["data", "missing"])
        );
        assert_eq!(trace.column("uring", "IORING_OP_READ", "/args/buf"), json!(["ello", "he"]));
        assert_eq!(trace.one("uring", "IORING_OP_WRITE")["args"]["buf"], "hello");
        assert!(
            trace.one("uring", "IORING_OP_TIMEOUT")["duration_ns"].as_u64() >= Some(50_000_000)
        );
        // It succeeds without a completion.
        assert!(trace.one("uring", "IORING_OP_POLL_REMOVE")["ret"].is_null());
        assert_eq!((trace.lost(), trace.run.stderr.as_str()), (0, ""));
    }
}

#[test]
fn the_options_for_calls_apply_to_operations() {
    kernel_engine_only!();
    needs!();
    let program = fixture("ring", "");
    let shown = |options: &[&str]| names(&trace(&[options, &[&program]].concat()));
    assert_eq!(shown(&["-e", "ioring_op_wr*,IORING_OP_CLOSE"]), "WRITE CLOSE");
    assert_eq!(shown(&["--io-uring", "-e", "%file,read"]), "OPENAT READ OPENAT READ");
    assert_eq!(shown(&["--io-uring", "-Z"]), "OPENAT FSYNC TIMEOUT POLL_ADD");
    assert_eq!(shown(&["--io-uring", "-P", "data"]), "OPENAT WRITE READ FSYNC CLOSE");
    assert!(shown(&["--io-uring", "--duration", "50"]).contains("TIMEOUT"));
    let summary = trace(&["--io-uring", "-c", &program]);
    assert_eq!(summary.one("summary", "IORING_OP_OPENAT")["errors"], 1);
    let text = shell(&format!("$R -y -k -e IORING_OP_READ {program}")).stderr;
    assert!(
        text.contains("/data>, \"ello\", 16, 1, sqe_flags=IOSQE_ASYNC, user_data=0x3) = 4"),
        "{text}"
    );
    assert!(
        text.contains("IORING_OP_READ(0, \"he\", 2, 0, sqe_flags=IOSQE_FIXED_FILE")
            && text.contains(" main "),
        "{text}"
    );
}

#[test]
fn a_recording_has_them() {
    kernel_engine_only!();
    needs!();
    let folder = Folder::new();
    let printed = folder.output(&format!("$R record --io-uring {}", fixture("ring", "")));
    let replay = folder.replay("");
    assert_eq!(completions(&replay.events), parse_lines(&printed));
    assert_eq!(replay.column("uring", "IORING_OP_READ", "/args/buf"), json!(["ello", "he"]));
}

#[test]
fn all_of_fios_requests_are_shown() {
    kernel_engine_only!();
    needs!("fio");
    for polling in ["--sqthread_poll=0", "--sqthread_poll=1"] {
        let job = [
            "fio",
            "--name=job",
            "--ioengine=io_uring",
            "--iodepth=16",
            "--rw=randwrite",
            "--size=4m",
            polling,
        ];
        let trace = trace(&[&["-e", "IORING_OP_WRITE*"], &job[..]].concat());
        let writes = trace.all("uring", "");
        let offsets: std::collections::BTreeSet<_> =
            writes.iter().map(|it| it["args"]["offset"].as_u64()).collect();
        assert_eq!(offsets, (0..1024).map(|block| Some(4096 * block)).collect(), "{polling}");
        assert!(writes.len() == 1024 && writes.iter().all(|write| write["ret"] == 4096));
    }
}

#[test]
fn without_the_option_one_line_names_it() {
    needs!();
    let program = fixture("ring", "");
    for arguments in [&[][..], &["polled"]] {
        let said = trace(&[&["-e", "openat", &program], arguments].concat()).run.stderr;
        assert!(said.lines().count() == 1 && said.contains("--io-uring shows them"), "{said}");
    }
}

/// Holds each line to what the fixture `chains` has reaped and written. Returns how many completions
/// could not be told from their namesakes'.
pub fn check_chains(events: &[Value], printed: &str) -> usize {
    let (told, operations) = (parse_lines(printed), select(events, "uring", ""));
    let column = |kind, key: &str| {
        select(&told, kind, "").iter().map(|it| it[key].clone()).collect::<Vec<_>>()
    };
    let mut timed: Vec<_> =
        operations.iter().map(|it| (*it).clone()).filter(|it| !it["ret"].is_null()).collect();
    let strangers = timed.iter().filter(|it| it["duration_ns"].is_null()).count();
    timed.iter_mut().for_each(|it| it["duration_ns"] = json!(0));
    // The end of the ring cancels its polls, and nobody reaps that.
    timed.retain(|it| it["args"]["user_data"] != 7 || it["errno"] != "ECANCELED");
    assert_eq!(completions(&timed), column("reaped", "pair"));

    let mut writes = 0;
    for operation in operations.iter().filter(|it| !it["duration_ns"].is_null()) {
        let (name, args) = (operation["name"].as_str().unwrap(), &operation["args"]);
        let Some(offset) = args["offset"].as_u64() else { continue };
        assert!(
            operation["errno"] == "ECANCELED"
                || (args["fd"] == 99) == (operation["errno"] == "EBADF"),
            "{operation}"
        );
        let Some(length) = operation["ret"].as_u64() else { continue };
        assert_eq!(length, 1 + offset / 16 % 15, "{operation}");
        let shown = if name.ends_with('V') { &args["iov"][0]["iov_base"] } else { &args["buf"] };
        let truth = match select(&told, "written", "").iter().find(|it| it["offset"] == offset) {
            Some(written) => written["data"].clone(),
            None => json!(format!("{:04}", offset / 16).repeat(4)[..length as usize]),
        };
        // The program has spoilt its vectors, through which alone their data could be found.
        assert!(
            *shown == truth || (name.ends_with('V') && !shown.is_string()),
            "{operation} for {truth}"
        );
        writes += usize::from(name == "IORING_OP_WRITE");
    }
    assert!(writes > 50, "{writes}");
    let polls = select(events, "uring", "IORING_OP_POLL_ADD");
    let polled: Vec<_> = polls.iter().take(10).map(|it| it["args"]["fd"].clone()).collect();
    assert_eq!(polled, column("poked", "fd"));
    assert_eq!(select(events, "uring", "IORING_OP_SPLICE")[0]["args"]["fd_in"], 20);
    strangers
}

#[test]
fn random_chains_that_overflow_the_ring_are_what_the_program_reaps() {
    kernel_engine_only!();
    needs!();
    const DEFERS_WORK: &str = "12288";
    // Only some runs have a worker let go of a request last, which then leads a second batch.
    let seeds = std::env::var("RTRACE_URING_SEEDS").map_or(16, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let flags = if seed % 2 == 0 { "0" } else { DEFERS_WORK };
        let trace = trace(&["-e", "IORING_OP_*", &fixture("chains", ""), &seed.to_string(), flags]);
        assert_eq!(trace.lost(), 0, "seed {seed}: {}", trace.run.stderr);
        assert_eq!(check_chains(&trace.events, &trace.run.stdout), 0, "seed {seed}");
    }
}

#[test]
fn a_completion_of_unknown_kind_is_shown_where_it_may_be_of_a_selected_operation() {
    kernel_engine_only!();
    needs!();
    let program = fixture("chains", "");
    let shown = |pattern, result: i64| {
        let trace = trace(&["-e", pattern, &program, "0", "0", "crowd"]);
        assert_eq!(trace.run.stdout.lines().count(), 13);
        trace.all("uring", "").iter().filter(|it| it["ret"] == result).count()
    };
    let readable = libc::POLLIN.into();
    assert_eq!(shown("IORING_OP_*", readable), 12);
    assert_eq!(shown("IORING_OP_POLL_ADD", readable), 12);
    assert_eq!(shown("IORING_OP_READ", readable), 0);
    let nameless = trace(&["-e", "IORING_OP_*", &program, "0", "0", "crowd"]);
    assert_eq!(nameless.one("uring", "IORING_OP_0xc8")["errno"], "EINVAL");
}
