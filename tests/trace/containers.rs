//! Namespaces: around rtrace, and around its target.

use crate::support::*;

/// Makes `root/`, with the JIT fixture stripped at a path that the host lacks, and its debug file.
fn image() -> Folder {
    let folder = Folder::new();
    folder.run(&format!(
        "mkdir -p root/{{app,tmp,proc}}; cp {} root/app/jit; ldd root/app/jit | grep -o '/[^ ]*' | xargs cp -L --parents -t root
         id=$(readelf -n root/app/jit | awk '/Build ID/ {{ print $3 }}'); debug=root/usr/lib/debug/.build-id/${{id:0:2}}
         mkdir -p $debug; objcopy --only-keep-debug root/app/jit $debug/${{id:2}}.debug; strip root/app/jit",
        fixture("jit", "")
    ));
    folder
}

/// The fixture is the first process of its own namespace, with `root/` as all that it sees.
const CONTAINED: &str = "unshare -mpf --kill-child sh -c 'mount --bind root root; cd root; pivot_root . proc; cd /; exec /app/jit $0'";

fn assert_named(event: &Value, jitted: &str) {
    let names = symbols(event);
    let frame = &event["stack"][names.iter().position(|name| *name == "run").unwrap_or(0)];
    assert!(names.windows(4).any(|found| found == ["leaf", jitted, "run", "main"]), "{event}");
    assert!(
        frame["module"] == "/app/jit"
            && frame["line"].is_number()
            && event["stack_end"] == "complete",
        "{event}"
    );
}

#[test]
fn a_launched_container_has_its_own_files_debug_info_and_jit_names() {
    needs!("pivot_root");
    for mode in ["map", "dump"] {
        let folder = image();
        let live = parse_lines(&folder.output(&format!("$R --format json -o trace -k -e getppid,getpid {CONTAINED} {mode} > /dev/null; cat trace")));
        // The first call is the shell's own.
        assert_named(select(&live, "syscall", "getppid")[2], "second");
        let own = select(&live, "syscall", "getpid")
            .into_iter()
            .find(|call| call["comm"] == "jit")
            .unwrap();
        assert!(own["ret"] == 1 && own["pid"] != 1, "{own}");
    }
    let folder = image();
    folder.run(&format!("$R record -q --call-graph dwarf -e getppid {CONTAINED} map; rm -r root"));
    assert_named(folder.replay("").all("syscall", "getppid")[2], "second");
}

#[test]
fn an_absolute_link_in_a_container_leads_to_the_containers_file_and_never_to_ours() {
    needs!("pivot_root");
    for (place, is_named) in [("root$PWD", true), ("$PWD", false)] {
        let events = parse_lines(&image().output(&format!(
            "debug=$(find root/usr/lib/debug -type f); mkdir -p root$PWD; mv $debug {place}/moved; ln -s $PWD/moved $debug
             $R --format json -o trace -k -e getppid {CONTAINED} map > /dev/null; cat trace"
        )));
        let call = select(&events, "syscall", "getppid")[2];
        assert_eq!(symbols(call).contains(&"leaf"), is_named, "{call}");
    }
}

#[test]
fn a_running_container_is_probed_through_its_root_under_the_pid_that_ps_shows() {
    needs!("pivot_root");
    let output = image().output(&format!(
        "mkfifo input; exec 3<>input; {CONTAINED} wait < input > ready &
         until [ -s ready ]; do sleep 0.02; done; pid=$(cat /proc/$!/task/$!/children); echo $pid
         $R --format json -o trace -k -e probe_jit:leaf,probe_libc:syscall --no-syscalls -p $pid 2> log &
         until grep -q attached log; do kill -0 $!; sleep 0.02; done; echo >&3; wait; cat trace"
    ));
    let events = parse_lines(&output);
    for name in ["probe_jit:leaf", "probe_libc:syscall"] {
        let hit = select(&events, "probe", name)[0];
        assert_named(hit, "waited");
        assert_eq!(hit["pid"], events[0]);
    }
}

#[test]
fn a_namesake_of_the_probed_file_gets_a_warning_and_can_be_probed_by_its_path() {
    needs!("pivot_root");
    let folder = image();
    let libc = folder.output("ls root/lib/*/libc.so.6");
    let trace = |event: &str, command: &str| {
        let script = format!(
            "echo | $R --format json -o trace --no-syscalls -e {event} {command} 2> log > /dev/null; cat trace"
        );
        let events = parse_lines(&folder.output(&script));
        (
            events.iter().any(|event| event["comm"] == "jit" || event["comm"] == "cat"),
            folder.output("cat log"),
        )
    };
    let (has_hits, log) = trace("probe_libc:syscall", &format!("{CONTAINED} wait"));
    assert!(!has_hits && log.matches("no probe fires in the /lib/").count() == 1, "{log}");
    let by_path = format!("uprobe:{}:syscall", libc.trim());
    let (has_hits, log) = trace(&by_path, &format!("{CONTAINED} wait"));
    assert!(has_hits && !log.contains("no probe fires in the /lib/"), "{log}");

    let (_, log) = trace("probe_libc:exit", &format!("env {}", fixture("stacks", "-m32")));
    assert!(log.contains("no probe fires in the /usr/lib32/libc.so.6"), "{log}");
    // The same file under another path, and through an overlay.
    for mount in ["--bind /usr root/usr", "-t overlay none -o lowerdir=root/tmp:/usr root/usr"] {
        let command = format!(
            "unshare -m sh -c 'mount {mount}; LD_LIBRARY_PATH=root/usr/lib/x86_64-linux-gnu exec cat'"
        );
        assert_eq!(trace("probe_libc:posix_fadvise", &command), (true, String::new()));
    }
}

#[test]
fn inside_a_container_pids_are_that_containers_own() {
    needs!();
    let jit = fixture("jit", "");
    // The JIT's map needs a /tmp of its own, which would hide a checkout that is there.
    let output = shell_output(&format!(
        "cp $R {jit} .; unshare -mpf --mount-proc sh -c 'mount --bind . /tmp; /tmp/rtrace --format json -o - -k -e probe_jit:leaf,getpid /tmp/jit map'"
    ));
    let events: Vec<_> =
        output.lines().filter(|line| line.starts_with('{')).flat_map(parse_lines).collect();
    let (call, hit) = (select(&events, "syscall", "getpid")[0], select(&events, "probe", "")[1]);
    assert!(
        call["pid"] == call["ret"] && hit["pid"] == call["ret"] && call["pid"].as_u64() < Some(50),
        "{call}"
    );
    assert_eq!(symbols(hit)[..2], ["leaf", "second"]);
}

#[test]
fn a_proc_of_another_pid_namespace_is_left_to_the_target() {
    needs!("root");
    let output = shell_output(
        "unshare -pf $R --format json -o - -k -y -e getpid,close sh -c 'cat /proc/1/comm >seen'; cmp seen /proc/1/comm",
    );
    let events = parse_lines(&output);
    let call = select(&events, "syscall", "getpid")[0];
    assert_eq!((&call["pid"], symbols(call)[0]), (&call["ret"], "getpid"));
    assert!(output.contains("/proc/1/comm"), "{output}");
    let run = shell("unshare -pf setpriv --bounding-set=-sys_admin $R echo ran");
    assert!(run.stdout.is_empty() && run.stderr.contains("mount -t proc"), "{}", run.stderr);
}

#[test]
fn libraries_are_found_without_the_loaders_cache() {
    needs!();
    let output = shell_output(
        "unshare -m sh -c 'mount --bind /dev/null /etc/ld.so.cache; $R --format json -o - --no-syscalls -e probe_libc:exit true x'",
    );
    assert_eq!(select(&parse_lines(&output), "probe", "probe_libc:exit").len(), 1);
}
