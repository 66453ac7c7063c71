//! Stacks that change memory on the way, or pass through code that says little of itself. Each
//! fixture's route is known from its source.

use std::process::Command;

use crate::support::*;

const RELAY: &str = "cc -O2 -shared -fPIC -x c - -o relay.so <<<'volatile int v; void relay(void (*f)(void)) { f(); v++; }'";

fn stack_of(command: &[&str]) -> Value {
    trace(&[&["-k", "-e", "getppid"], command].concat()).one("syscall", "getppid").clone()
}

/// The frames of the fixture, and of the library that it may load.
fn route(event: &Value) -> String {
    let frames = event["stack"].as_array().unwrap().iter().zip(symbols(event));
    let is_own =
        |frame: &Value| frame["file"].as_str().is_some_and(|it| it.ends_with("odd_stacks.c"));
    let own = frames.filter(|(frame, name)| is_own(frame) || *name == "relay");
    own.map(|(_, name)| name).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_handler_on_an_alternate_stack_leads_into_the_interrupted_code() {
    needs!();
    let (program, folder) = (fixture("odd_stacks", ""), Folder::new());
    folder.run(&format!(
        "$R record --call-graph dwarf -e getppid -e uprobe:{program}:handler {program} alternate"
    ));
    let replay = folder.replay("");
    assert_eq!(route(replay.one("probe", "")), "handler interrupt main");
    for call in [&stack_of(&[&program, "alternate"]), replay.one("syscall", "")] {
        assert_eq!(
            (route(call), &call["stack_end"]),
            ("inlined leaf handler interrupt main".into(), &json!("complete"))
        );
    }
}

#[test]
fn a_stack_that_the_kernel_did_not_copy_is_not_blamed_on_its_size() {
    kernel_engine_only!();
    needs!();
    let event = "syscalls:sys_enter_getppid/call-graph=dwarf/";
    let text = rtrace(&["-e", event, &fixture("odd_stacks", ""), "alternate"]).stderr;
    assert!(text.contains("[stack ends early: its callers are on another stack]"), "{text}");
}

#[test]
fn a_discarded_function_names_no_live_code() {
    needs!("clang", "ld.lld");
    let dead = r#"static inline __attribute__((always_inline)) void ghost(void) { __asm__(".fill 0x9000,1,0x90"); } void unused(void) { ghost(); }"#;
    let expected = stack_of(&[&fixture("odd_stacks", ""), "plain"]);
    let lines = |call: &Value| [1, 2, 3].map(|index| call["stack"][index]["line"].clone());
    for compiler in ["cc", "cc -gdwarf-4", "cc -fuse-ld=gold", "cc -fuse-ld=lld", "clang"] {
        let folder = build(&format!(
            "echo '{dead}' >dead.h; {compiler} -O2 -g -w -ffunction-sections -Wl,--gc-sections -include dead.h $F/odd_stacks.c -o program"
        ));
        let call = stack_of(&[&format!("{folder}/program"), "plain"]);
        assert_eq!(
            (route(&call), lines(&call)),
            (route(&expected), lines(&expected)),
            "{compiler}"
        );
        assert!(!call.to_string().contains("dead.h"), "{compiler}: {call}");
    }
}

#[test]
fn moved_code_and_a_memfd_keep_their_names() {
    needs!();
    let program = fixture("odd_stacks", "");
    for mode in ["moved", "memfd"] {
        let folder = Folder::new();
        folder.run(&format!("$R record --call-graph dwarf -e getppid {program} {mode}"));
        for call in [&stack_of(&[&program, mode]), folder.replay("").one("syscall", "")] {
            assert_eq!(route(call), "inlined leaf main", "{mode}");
        }
    }
    let mut target = Running::start(Command::new(&program).arg("moved-earlier"));
    target.await_output("ready");
    let options = ["-k", "-e", "getppid", "--format", "json", "-o", "-", "-p", &target.id()];
    let mut tracer = Running::start(Command::new(RTRACE).args(options));
    tracer.await_message("attached");
    target.finish();
    let call = serde_json::from_str(&tracer.await_output("getppid")).unwrap();
    assert_eq!(route(&call), "inlined leaf main");
}

#[test]
fn a_library_without_section_headers_or_inside_another_file_is_named() {
    needs!();
    let program = fixture("odd_stacks", "");
    let folder = build(&format!(
        r"{RELAY}; nm relay.so | awk '/T relay/ {{ printf $1 }}' >address
        cp relay.so bare.so; for at in 40 60; do head -c 4 /dev/zero | dd of=bare.so bs=1 seek=$at conv=notrunc; done
        : >archive; cp /bin/true program; for f in archive program; do truncate -s 1M $f; cat relay.so >>$f; done"
    ));
    let call = stack_of(&[&program, "library", &format!("{folder}/bare.so")]);
    assert_eq!(route(&call), "inlined leaf relay main");
    let address = std::fs::read_to_string(format!("{folder}/address")).unwrap();
    for outer in ["archive", "program"] {
        let call =
            stack_of(&[&program, "archive", &format!("{folder}/{outer}"), "1048576", &address]);
        assert_eq!(route(&call), "inlined leaf relay call_in_archive main", "{outer}");
    }
}

#[test]
fn musl_is_unwound_by_its_instructions() {
    needs!("musl-gcc");
    for flags in ["", "-static"] {
        let program =
            build(&format!("CPATH= musl-gcc -O2 -g -w {flags} $F/odd_stacks.c -o program"))
                + "/program";
        for (mode, between) in
            [("plain", ""), ("callback", "compare "), ("alternate", "handler interrupt ")]
        {
            let call = stack_of(&[&program, mode]);
            assert_eq!(route(&call), format!("inlined leaf {between}main"), "{flags}: {call}");
        }
    }
}

#[test]
fn a_switch_of_gos_stacks_is_a_marked_end() {
    needs!("go");
    let program = build("GOCACHE=$PWD/cache go build -o program $F/switches.go") + "/program";
    let trace = trace(&["-k", &program]);
    let calls = trace.events.iter().filter(|event| event["stack"].is_array());
    let stacks: Vec<_> =
        calls.map(|call| (symbols(call).join(" ").replace(".abi0", ""), call)).collect();
    let switches =
        ["mcall", "systemstack", "asmcgocall", "cgocallback"].map(|it| format!("runtime.{it}"));
    for switch in switches {
        let passing: Vec<_> =
            stacks.iter().filter(|(names, _)| names.split(' ').any(|it| it == switch)).collect();
        assert!(
            passing
                .iter()
                .any(|(names, call)| names.ends_with(&switch) && call["stack_end"] == "truncated"),
            "{switch}"
        );
        // On the system stack already, asmcgocall aligns it, and so still cannot be left.
        assert!(passing.iter().all(|(names, _)| names.ends_with(&switch)), "{passing:?}");
    }
    let has = |route: &str| stacks.iter().any(|(names, _)| names.contains(route));
    assert!(has("getppid in_c _cgo_") && has(" main.callback _cgoexp_"));
    let returns = stacks.iter().filter(|(_, call)| call["name"] == "rt_sigreturn");
    assert!(
        returns.clone().any(|(names, _)| names.contains("syscall.Tgkill main.main")),
        "{:?}",
        returns.collect::<Vec<_>>()
    );
}
