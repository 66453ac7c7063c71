//! `report --against`, on two runs that differ in one planted way.

use crate::support::*;

fn differences(folder: &Folder) -> Vec<Value> {
    let rows =
        parse_lines(&folder.output("$R report -i bad.data --against good.data --format json"));
    select(&rows, "difference", "").into_iter().cloned().collect()
}

#[test]
fn two_runs_of_a_parallel_build_differ_in_nothing() {
    needs!("make", "/usr/bin/python3");
    let folder = Folder::new();
    folder.run(
        r#"for n in 1 2 3 4 5 6; do echo "int f$n() { return $n; }" >$n.c; done
        printf 'all: 1.o 2.o 3.o 4.o 5.o 6.o\n\tcc -shared -o all.so $^\n\tsh more.sh\n' >Makefile
        echo 'd=$(mktemp -d); cat /proc/$$/comm >$d/$$.log; rm -r $d
            /usr/bin/python3 -c "import socket; s = socket.create_server((\"127.0.0.1\", 0)); socket.create_connection(s.getsockname(), 5)"' >more.sh
        for run in good bad; do rm -f *.o *.so; $R record -o $run.data -- make -s -j4; done"#,
    );
    assert_eq!(differences(&folder), [Value::Null; 0]);
}

#[test]
fn a_name_with_a_process_id_is_the_same_whatever_its_length() {
    needs!("unshare");
    for (good, bad) in [(0, 100), (100, 1000)] {
        let folder = Folder::new();
        folder.run(&format!(
            r#"echo 'echo >$$.log; rm $$.log' >log.sh
            echo 'for n in $(seq $3); do (:); done; "$1" record -o $2.data -- sh log.sh' >run.sh
            unshare -pf --mount-proc sh run.sh $R good {good}
            unshare -pf --mount-proc sh run.sh $R bad {bad}"#
        ));
        assert_eq!(differences(&folder), [Value::Null; 0], "{good} and {bad}");
    }
}

#[test]
fn the_planted_difference_comes_first() {
    needs!("setpriv");
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let cases = [
        ("rm conf", "cat conf", json!(["call", "conf", "ENOENT", "ok"])),
        (
            "chmod 600 conf",
            &format!("{as_nobody} cat conf"),
            json!(["call", "conf", "EACCES", "ok"]),
        ),
        ("export MODE=b", "sh -c 'test $MODE = a'", json!(["environment", "MODE", "b", "a"])),
        (
            "ulimit -n 90",
            "bash -c 'test $(ulimit -n) = 100'",
            json!(["identity", "RLIMIT_NOFILE", "90", "100"]),
        ),
        (
            "export API_TOKEN=hunter3",
            "true",
            json!(["environment", "API_TOKEN", "(secret)", "(secret)"]),
        ),
    ];
    for (change, command, wanted) in cases {
        let folder = Folder::new();
        folder.run(&format!(
            "chmod 755 .; touch conf; export MODE=a API_TOKEN=hunter2; ulimit -n 100
            $R record -o good.data -- {command}; {change}; $R record -o bad.data -- {command} || true
            test $(cat good.data bad.data | grep -ac hunter) = 0"
        ));
        let found = differences(&folder);
        assert_eq!(
            json!(["kind", "subject", "here", "there"].map(|key| &found[0][key])),
            wanted,
            "{found:?}"
        );
    }
}

#[test]
fn another_build_of_a_library_is_told_from_the_first() {
    needs!();
    let folder = Folder::new();
    folder.run(
        r#"library() { echo "int f() { return $1; }" | cc -shared -Wl,--build-id -xc - -o libf.so; }
        library 0; echo 'int f(); int main() { return f(); }' | cc -xc - -o app -L. -lf -Wl,-rpath,$PWD
        $R record -o good.data ./app; library 1; $R record -o bad.data ./app || true"#,
    );
    let found: Vec<_> =
        differences(&folder).iter().map(|it| json!([it["kind"], it["subject"]])).collect();
    assert_eq!(found, [json!(["library", "libf.so"]), json!(["status", "status"])]);
}

#[test]
fn a_recording_that_lacks_calls_is_refused_with_the_remedy() {
    needs!();
    let run = shell(
        "$R record -q -e close -o good.data true; $R record -q true; $R report --against good.data",
    );
    assert!(
        !run.status.success()
            && run.stderr.contains("good.data does not have all system calls; make one with"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_report_in_json_has_the_rows_of_its_tables() {
    needs!();
    let said = shell_output(
        "$R record -q -e read -- dd if=/dev/zero of=/dev/null count=0 status=none; $R report --format json",
    );
    let rows = parse_lines(&said);
    let [row] = select(&rows, "overhead", "")[..] else { panic!("{said}") };
    assert_eq!(
        (&row["comm"], &row["event"], &row["samples"]),
        (&json!("dd"), &json!("read"), &select(&rows, "summary", "")[0]["calls"])
    );
}
