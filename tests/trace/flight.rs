//! `--last`, `--on` and `--with-inner`, on a program that numbers its calls.

use crate::support::*;

/// Closes the descriptors 1000 to 5999, and looks for a file after 3000. With an argument it then
/// crashes. Without, it serves requests of 100 quick calls, of which the third is slow.
fn numbered() -> String {
    build(
        r#"cat >numbered.c <<'END'
#include <unistd.h>
__attribute__((noinline)) void step(int n) { close(1000 + n); }
__attribute__((noinline)) void request(int id) { for (int n = 0; n < 100; n++) { step(n); if (id == 2) usleep(3000); } }
__attribute__((noinline)) void crash(void) { static int *volatile nowhere; *nowhere = 0; }
int main(int count, char **words) {
    for (int fd = 1000; fd < 6000; fd++) { close(fd); if (fd == 3000) access("/nowhere", 0), access("/", 0); }
    if (count > 1) crash();
    for (int id = 0; id < 5; id++) request(id);
}
END
cc -g -O1 -o numbered numbered.c"#,
    ) + "/numbered"
}

/// Each close as its descriptor, and any other event as its name.
fn outline(trace: &Trace) -> Value {
    let events = trace.events.iter().filter(|event| event["type"] != "end");
    events
        .map(|event| if event["name"] == "close" { &event["args"]["fd"] } else { &event["name"] })
        .cloned()
        .collect()
}

#[test]
fn only_the_events_before_each_trigger_are_shown_or_recorded() {
    needs!();
    let (program, folder) = (numbered(), Folder::new());
    let on = r#"access/filter="errno == ENOENT && path == '/nowhere'"/"#;
    let wanted = json!([2998, 2999, 3000, "access", 5997, 5998, 5999, "SIGSEGV", "exit"]);
    let live = trace(&["-e", "close", "--last", "3", "--on", on, "--", &program, "crash"]);
    assert_eq!(outline(&live), wanted, "{}", live.run.stderr);
    assert_eq!(symbols(live.one("signal", ""))[..2], ["crash", "main"]);

    std::fs::write(folder.path().join("on"), on).unwrap();
    folder.run(&format!(r#"$R record -e close --call-graph dwarf --last 3 --on "$(cat on)" -- {program} crash || true"#));
    let replay = folder.replay("");
    assert_eq!(outline(&replay), wanted, "{}", replay.run.stderr);
    assert!(replay.all("syscall", "").iter().all(|call| symbols(call).contains(&"main")));
}

#[test]
fn a_function_can_be_a_trigger_and_the_end_is_one() {
    needs!();
    let program = numbered();
    let on = format!(r#"uprobe:{program}:request/filter="id == 1",name=second/"#);
    let found = trace(&["-e", "close", "--last", "2", "--on", &on, "--", &program]);
    assert_eq!(
        outline(&found),
        json!([1098, 1099, "second", 1099, "exit"]),
        "{}",
        found.run.stderr
    );
}

#[test]
fn a_call_that_began_long_before_the_trigger_is_recorded_whole() {
    needs!();
    let folder = Folder::new();
    folder.run("$R record --last 12 -- sh -c 'dd if=/dev/zero of=/dev/null bs=1 count=140000 status=none; exit'");
    let replay = folder.replay("");
    assert_eq!(
        replay
            .events
            .iter()
            .filter(|event| !["end", "unfinished"].contains(&event["type"].as_str().unwrap()))
            .count(),
        12
    );
    assert!(replay.all("syscall", "wait4")[0]["ret"].as_i64() > Some(0));
}

#[test]
fn a_count_past_the_limit_is_refused() {
    let run = rtrace(&["--last", "1000001", "true"]);
    assert!(
        run.status.code() == Some(2) && run.stderr.contains("from 1 to 1000000"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_slow_call_keeps_all_that_happened_inside_it() {
    needs!();
    let program = numbered();
    let events = format!("close,uprobe:{program}:request/return/,uprobe:{program}:step/return/");
    let found = trace(&["-e", &events, "--duration", "300", "--with-inner", "--", &program]);
    let requests: Vec<_> =
        found.all("probe", "").into_iter().filter_map(|hit| hit["args"].get("id")).collect();
    assert_eq!(requests, [2]);
    assert_eq!(found.column("syscall", "", "/args/fd"), (1000..1100).collect::<Value>());
    assert_eq!((found.all("probe", "").len(), found.all("return", "").len()), (101, 101));
}
