//! The output formats.

use std::process::Command;

use crate::support::*;

fn hostile(format: &str) -> String {
    let output = Command::new(RTRACE)
        .args(["--format", format, "-e", "chdir", &fixture("edges", ""), "hostile"])
        .output()
        .unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn text_from_the_target_stays_text_in_every_format() {
    needs!();
    for (format, lines) in [("text", 3), ("strace", 3), ("csv", 4), ("json", 4)] {
        let text = hostile(format);
        assert!(
            !text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
            "{text:?}"
        );
        assert_eq!(text.lines().count(), lines, "{text}");
    }
}

#[test]
fn json_loses_no_byte() {
    needs!();
    let events = parse_lines(&hostile("json"));
    assert_eq!(events[0]["comm"], json!({"hex": "3d312b1b5b324a0a222cff"}));
    assert_eq!(events[0]["args"]["path"], json!({"hex": "1b5d303b7469746c6507c29bff"}));
    assert_eq!(events[1]["args"]["path"], "café \u{202e}");
    assert_eq!(events[3], json!({"type": "end", "events": 3, "lost": 0}));
}

#[test]
fn json_values_have_their_documented_shapes() {
    needs!();
    let trace = trace(&["-e", "openat,write,lseek,open", &fixture("zoo", "")]);
    let with = |name, key: &str, value: Value| {
        trace
            .all("syscall", name)
            .into_iter()
            .find(|call| call["args"][key] == value)
            .unwrap()
            .clone()
    };
    let created = with("openat", "path", json!("f"));
    assert_eq!(
        created["args"].to_string(),
        r#"{"dirfd":3,"path":"f","flags":["O_RDWR","O_CREAT","O_EXCL"],"mode":2464}"#
    );
    assert!(created["duration_ns"].as_u64() > Some(0) && created["errno"].is_null());
    assert_eq!(
        with("openat", "path", json!("d/f"))["args"]["flags"],
        json!(["O_RDONLY", "0x40000000"])
    );
    assert_eq!(
        with("write", "count", json!(44))["args"]["buf"],
        json!({"text": "a line that is longer than thirt", "truncated": true})
    );
    let failed = with("lseek", "whence", json!(99));
    assert_eq!([&failed["ret"], &failed["errno"]], [&json!(-1), &json!("EINVAL")]);
}

#[test]
fn csv_reads_back_and_holds_no_formula() {
    needs!("/usr/bin/python3");
    let reader = "import csv, json, sys; print(json.dumps(list(csv.reader(sys.stdin))))";
    let program = fixture("edges", "");
    let rows = shell_output(&format!(
        "$R --format csv --fields 'comm, EVENT,ret,time' -o - -e chdir {program} hostile | /usr/bin/python3 -c '{reader}'"
    ));
    let rows = &parse_lines(&rows)[0];
    assert_eq!(rows[0], json!(["comm", "event", "ret", "time"]));
    assert_eq!(
        [&rows[1][0], &rows[1][1], &rows[1][2]],
        [r#"'=1+\x1b[2J\x0a",\xff"#, "chdir", "-1"]
    );
    assert_eq!(rows[1][3].as_str().unwrap().split_once('.').unwrap().1.len(), 9);
}

#[test]
fn colour_is_for_terminals_unless_declined() {
    needs!("script");
    let is_coloured = |script: &str| {
        shell_output(&format!("unset NO_COLOR; export TERM=xterm; {script} 2>&1")).contains('\x1b')
    };
    assert!(is_coloured("script -qc \"$R true\" /dev/null"));
    assert!(is_coloured("NO_COLOR=1 $R --color always true"));
    assert!(!is_coloured("$R true"));
    assert!(!is_coloured("NO_COLOR=1 script -qc \"$R true\" /dev/null"));
    assert!(!is_coloured("script -qc \"$R --color never true\" /dev/null"));
}

#[test]
fn a_blocked_call_is_shown_before_it_returns() {
    needs!();
    let mut tracer = Running::start(
        Command::new(RTRACE).args(["--format", "strace", "-e", "read", "head", "-c", "2"]),
    );
    tracer.await_message("read(0,  <unfinished ...>");
    std::io::Write::write_all(tracer.0.stdin.as_mut().unwrap(), b"hi").unwrap();
    tracer.await_message("<... read resumed>\"hi\", 2)");
}

#[test]
fn times_are_those_of_the_wall_clock_and_of_the_call() {
    needs!();
    let output = shell_output(
        "date +%s.%N; $R --format strace -ttt -T -o - -e clock_nanosleep sleep 0.05; date +%s.%N",
    );
    let lines: Vec<Vec<_>> = output.lines().map(|line| line.split_whitespace().collect()).collect();
    let number = |text: &str| text.trim_matches(['<', '>']).parse::<f64>().unwrap();
    let call = lines.iter().find(|words| words.contains(&"=")).unwrap();
    let (before, start, after) =
        (number(lines[0][0]), number(lines[1][1]), number(lines.last().unwrap()[0]));
    let duration = number(call.last().unwrap());
    assert!(before <= start && duration >= 0.05 && start + duration <= after, "{output}");
    for (option, shape) in [("-t", "00:00:00"), ("-tt", "00:00:00.000000"), ("-r", "0.000000")] {
        let text = rtrace(&[option, "--format", "strace", "true"]).stderr;
        assert_eq!(
            text.split_whitespace().nth(1).unwrap().replace(|c: char| c.is_ascii_digit(), "0"),
            shape
        );
    }
}
