//! Nothing is lost by default, and what is lost by force is counted exactly.

use crate::support::*;

/// The events of one name that were shown, and the total lost, from a script that prints JSON.
fn tally(script: &str, name: &str) -> (usize, u64) {
    let output = shell_output(&format!(
        "{script} > trace; grep -c '\"name\":\"{name}\"' trace; tail -n 1 trace"
    ));
    let (shown, end) = output.split_once('\n').unwrap();
    (shown.parse().unwrap(), parse_lines(end)[0]["lost"].as_u64().unwrap())
}

#[test]
fn forced_loss_of_calls_is_counted_exactly_and_marked_in_place() {
    needs!();
    let trace = trace(&["-m", "1", "-e", "chdir", &fixture("edges", ""), "flood"]);
    let (calls, exits) =
        (trace.all("syscall", "").len() as u64, trace.all("exit", "").len() as u64);
    assert!((1..4000).contains(&trace.lost()), "{} lost", trace.lost());
    assert_eq!(calls + exits + trace.lost(), 4000 + 1);
    assert_eq!(
        trace.all("lost", "").iter().map(|mark| mark["count"].as_u64().unwrap()).sum::<u64>(),
        trace.lost()
    );
    assert!(trace.run.stderr.contains(&format!("lost {} events", trace.lost())));
    // An exit paired with the wrong entry would give one call the other's result.
    assert!(
        trace
            .all("syscall", "")
            .iter()
            .all(|call| (call["ret"] == 0) == (call["args"]["path"] == "/"))
    );
}

#[test]
fn forced_loss_of_hits_is_counted_exactly_and_the_rest_still_unwind() {
    needs!();
    let trace = trace(&[
        "-m",
        "4",
        "--no-syscalls",
        "-e",
        "probe_libc:inet_pton/stack-size=6000/",
        &fixture("edges", ""),
        "flood",
    ]);
    assert!((1..4000).contains(&trace.lost()), "{} lost", trace.lost());
    assert_eq!(trace.all("probe", "").len() as u64 + trace.lost(), 4000);
    assert!(trace.all("probe", "").iter().all(|hit| hit["stack_end"] == "complete"));
}

#[test]
fn a_reader_that_stalls_loses_nothing() {
    needs!();
    // More than the backlog keeps in memory. The reader starts once the target has ended.
    let script = format!(
        "$R --format json -o - -e getppid sh -c '{} getppid 600000; touch done' | (until [ -e done ]; do sleep 0.1; done; cat)",
        fixture("storm", "")
    );
    assert_eq!(tally(&script, "getppid"), (600_001, 0));
}

#[test]
fn hundreds_of_busy_threads_lose_nothing() {
    needs!();
    let (storm, json) = (fixture("storm", ""), "$R --format json -o -");
    assert_eq!(
        tally(&format!("{json} -e getppid {storm} getppid 2000 200"), "getppid"),
        (400_000, 0)
    );
    let (frees, lost) = tally(
        &format!("{json} --no-syscalls -e probe_libc:free {storm} free 1000 200"),
        "probe_libc:free",
    );
    // The C library frees a few blocks of its own for each thread.
    assert!(lost == 0 && (200_000..210_000).contains(&frees), "{frees} shown, {lost} lost");
}

#[test]
fn every_hit_in_a_storm_with_stacks_is_shown_or_counted() {
    needs!();
    let script = format!(
        "$R --format json -o - --no-syscalls -k -e probe_libc:inet_pton {} pton 10000 8",
        fixture("storm", "")
    );
    // That none is lost depends on the machine's other load, so the benchmark checks it.
    let (shown, lost) = tally(&script, "probe_libc:inet_pton");
    assert!(shown > 0 && shown as u64 + lost == 80_000, "{shown} shown, {lost} lost");
}

/// For a trace of the calls and returns of `down` and `onward` in `nesting.c`, and of its noise.
pub fn assert_nested_loss_is_exact(events: &[Value]) {
    let lost = select(events, "end", "")[0]["lost"].as_u64().unwrap() as usize;
    let returns = select(events, "return", "");
    assert!(lost > 0 && returns.iter().all(|event| event["ret"] == event["args"]["n"]));
    assert_eq!(select(events, "probe", "").len() + returns.len() + lost, 4 * 310 + 4000);
    let last: Vec<_> = returns[returns.len() - 20..].iter().map(|event| &event["ret"]).collect();
    assert_eq!(json!(last), json!((0..20).map(|index| index / 2).collect::<Vec<_>>()));
}

#[test]
fn loss_within_nested_calls_is_exact_and_later_returns_pair() {
    needs!();
    // On the way down, at the bottom, across it, and on the way up.
    for [stop, go_on] in [["100", "200"], ["299", "299"], ["250", "400"], ["400", "599"]] {
        let spec = "probe_nesting:down/return/,probe_nesting:onward/return/,probe_nesting:noise";
        let options = ["--no-syscalls", "-m", "256K", "-e", spec];
        let trace = trace(&[&options[..], &[&fixture("nesting", ""), stop, go_on]].concat());
        assert_nested_loss_is_exact(&trace.events);
    }
}

#[test]
fn a_backlog_that_reaches_its_limit_is_counted_exactly() {
    needs!();
    let script = format!(
        r#"mkdir small; unshare -m sh -c 'mount -t tmpfs -o size=2m none small; TMPDIR=small $R --format json -o - -e getppid sh -c "{} getppid 900000; : > done"' |
           (until [ -e done ]; do sleep 0.1; done; cat) | sed 's/"name":"exit"/"name":"getppid"/; s/"name":"SIGCHLD"/"name":"getppid"/'"#,
        fixture("storm", "")
    );
    let (shown, lost) = tally(&script, "getppid");
    // The shell adds a getppid, a SIGCHLD, and two processes' exits.
    assert!(lost > 0 && shown as u64 + lost == 900_004, "{shown} shown, {lost} lost");
}
