//! Completion, by pressing Tab in the real shells.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

const SCRIPTS: [(&str, &str); 3] =
    [("bash", "rtrace.bash"), ("zsh", "_rtrace"), ("fish", "rtrace.fish")];
const BASH_COMPLETION: &str = "/usr/share/bash-completion/bash_completion";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Each shell's command, and what loads the completion in it.
const SHELLS: [(&str, &str); 4] = [
    ("bash --norc -i", "source <(rtrace completions bash)"),
    (
        "bash --norc -i",
        "source /usr/share/bash-completion/bash_completion; source <(rtrace completions bash)",
    ),
    ("zsh -f -i", "bindkey -e; fpath=(~/bin $fpath); autoload compinit; compinit -u -D"),
    ("fish -i", "rtrace completions fish | source"),
];

/// An interactive shell in a pseudo-terminal, at home in a folder that anyone may use.
struct Terminal {
    shell: Running,
    name: String,
    home: Folder,
}

impl Terminal {
    fn open((shell, setup): (&str, &str), prefix: &str) -> Self {
        let home = Folder::new();
        home.run(&format!(
            r#"mkdir -p bin folder .local/share/fish/generated_completions; touch some-file
            ln -s /usr/bin/env bin/sudo
            ln $R bin/rtrace 2>/dev/null || cp $R bin/rtrace; $R completions zsh > bin/_rtrace
            printf '#!/bin/sh\nprintf "%%s\\n" "$@" > ~/.part; mv ~/.part ~/.words\n' > bin/show
            cp {} odd; cp {} marked; cp {}/cart .; chmod -R a+rwX bin/show .local; chmod +x bin/show"#,
            fixture("names", ""),
            fixture("markers", ""),
            build("c++ -O2 $F/mangled.cc -o cart"),
        ));
        fs::set_permissions(home.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let path = format!("{}/bin:/usr/bin:/bin", home.path().display());
        let mut script = Command::new("script");
        script.args(["-qfc", &format!("exec {prefix} {shell}"), ".screen"]).env_clear();
        script.env("HOME", home.path()).env("PATH", path).env("TERM", "xterm");
        let mut shell = Running::start(script.env("LANG", "C.UTF-8").current_dir(home.path()));
        let mut screen = shell.0.stdout.take().unwrap();
        std::thread::spawn(move || std::io::copy(&mut screen, &mut std::io::sink()));
        let mut terminal = Self { shell, name: setup.into(), home };
        terminal.enter(&format!("{setup}; show ready"));
        terminal
    }

    /// The arguments that `show` got.
    fn enter(&mut self, keys: &str) -> String {
        let words = self.home.path().join(".words");
        let _ = fs::remove_file(&words);
        writeln!(self.shell.0.stdin.as_mut().unwrap(), "{keys}").unwrap();
        let what = format!("{keys:?} is run after {}", self.name);
        eventually(&what, || fs::read_to_string(&words).ok()).trim_end().replace('\n', " ")
    }

    /// Types each line, and compares the words that the shell then makes of it.
    fn check(&mut self, cases: &[(&str, &str)]) {
        let mut wrong = Vec::new();
        for (keys, expected) in cases {
            let words = self.enter(&format!("rtrace {keys}\x01show "));
            let is_right = words == format!("rtrace {expected}");
            wrong.extend((!is_right).then(|| format!("{keys:?} gave {words}")));
        }
        assert!(wrong.is_empty(), "after {}: {wrong:#?}", self.name);
    }
}

fn has_shells() -> bool {
    available(&["cc", "c++", "script", "zsh", "fish", BASH_COMPLETION, "dtrace"])
}

const FOR_ANY_USER: &[(&str, &str)] = &[
    ("--max-s\t3", "--max-stack 3"),
    ("buildi\t--purge-\t", "buildid-cache --purge-all"),
    ("--format js\t", "--format json"),
    ("--color=nev\t", "--color=never"),
    ("report --format fla\t--sort comm,sy\t", "report --format flamegraph --sort comm,symbol"),
    ("-o some-\t", "-o some-file"),
    ("--output=some-\t", "--output=some-file"),
    ("-e getpp\tx", "-e getppid x"),
    ("-fegetpp\t", "-fegetppid"),
    ("-e read,%mem\t", "-e read,%memory"),
    ("-e trace=read,getpp\t", "-e trace=read,getppid"),
    ("-e \\!getpp\t", "-e !getppid"),
    ("-e signal=CHL\t", "-e signal=CHLD"),
    ("-e page-f\t", "-e page-faults"),
    ("-e probe_libresol\tx", "-e probe_libresolv:x"),
    ("-e probe_libc:inet_pt\t", "-e probe_libc:inet_pton"),
    ("-e '!read,uprobe:./odd:plain_\t", "-e !read,uprobe:./odd:plain_function"),
    ("--event=read,probe_libc:inet_pt\t", "--event=read,probe_libc:inet_pton"),
    ("record -e probe_libc:inet_pt\t", "record -e probe_libc:inet_pton"),
    ("-e read/call-g\tdw\t/", "-e read/call-graph=dwarf/"),
    ("-e read/nr=1,max-\t3/,getpp\t", "-e read/nr=1,max-stack=3/,getppid"),
    ("-e uprobe:./od\tplain_\t", "-e uprobe:./odd:plain_function"),
    ("-e uprobe:./odd:main/stack-\t", "-e uprobe:./odd:main/stack-size="),
    ("-e uprobe:./cart:sho\t\t", "-e uprobe:./cart:shop::Cart<long>::total"),
    ("-e 'uprobe:./odd:\"net\t", "-e uprobe:./odd:\"net/http.Get\""),
    ("-e usdt:./marked:demo:gu\t", "-e usdt:./marked:demo:guarded"),
    ("-e sdt_libstdc\tret\t", "-e sdt_libstdcxx:rethrow"),
    ("-e sched:sched_swi\t", "-e sched:sched_switch"),
    ("probe -x ./odd plain_\t", "probe -x ./odd plain_function"),
    ("-e sched:x  -k  --form\tjs\t", "-e sched:x -k --format json"),
    ("-e sched:x -- sha256s\tsome-\t", "-e sched:x -- sha256sum some-file"),
];

#[test]
fn the_committed_scripts_are_those_printed() {
    for (shell, file) in SCRIPTS {
        let path = format!("{}/completions/{file}", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(fs::read_to_string(path).unwrap(), rtrace(&["completions", shell]).stdout);
    }
}

#[test]
fn tab_completes_options_and_events() {
    if has_shells() {
        SHELLS.into_iter().for_each(|shell| Terminal::open(shell, "").check(FOR_ANY_USER));
    }
}

#[test]
fn tab_needs_no_root() {
    needs!("setpriv");
    if has_shells() {
        SHELLS.into_iter().for_each(|shell| Terminal::open(shell, AS_NOBODY).check(FOR_ANY_USER));
    }
}

#[test]
fn a_commands_arguments_get_its_own_completion_and_sudo_gets_ours() {
    if has_shells() {
        for shell in SHELLS.into_iter().skip(1) {
            let mut terminal = Terminal::open(shell, "");
            terminal.check(&[("-e a:b -- ls --almost-\t", "-e a:b -- ls --almost-all")]);
            let words = terminal.enter("sudo rtrace -e probe_libc:inet_pt\t\x01show ");
            assert_eq!(words, "sudo rtrace -e probe_libc:inet_pton", "{shell:?}");
        }
    }
}

#[test]
fn bash_and_zsh_take_markers_from_a_command_after_the_cursor() {
    if has_shells() {
        // Ctrl-B goes back by one character.
        let keys = format!("-e sdt_demo:tw ./marked{}\t", "\x02".repeat(" ./marked".len()));
        for shell in SHELLS.into_iter().take(3) {
            Terminal::open(shell, "").check(&[(&keys, "-e sdt_demo:twice ./marked")]);
        }
    }
}

#[test]
fn a_name_from_a_file_is_neither_evaluated_nor_sent_to_the_terminal() {
    if !has_shells() {
        return;
    }
    let whole = "-e uprobe:./odd:shell_$(touch${IFS}pwned)`touch pwned`;'!x&*";
    for shell in SHELLS {
        let mut terminal = Terminal::open(shell, "");
        terminal.check(&[
            ("-e uprobe:./odd:shell_\t", whole),
            ("-e 'uprobe:./odd:shell_\t", whole),
            ("-e \"uprobe:./odd:shell_\t", whole),
            ("-e uprobe:./odd:terminal_\t", "-e uprobe:./odd:terminal_"),
        ]);
        assert!(!terminal.home.path().join("pwned").exists(), "{shell:?}");
    }
}

/// What fish would be offered for the last word.
fn offered(words: &[&str]) -> Vec<String> {
    let cursor = words.len().to_string();
    let run =
        rtrace(&[&["completions", "fish", "--cursor", &cursor, "--", "rtrace"], words].concat());
    assert!(run.status.success() && run.stderr.is_empty(), "{words:?}: {}", run.stderr);
    run.stdout.lines().skip(1).map(|line| line.trim_end().into()).collect()
}

#[test]
fn a_process_is_offered_by_its_id_and_then_supplies_the_functions() {
    let sleeper = Running::start(Command::new("sleep").arg("600"));
    let id = sleeper.id();
    assert!(offered(&["-p", &format!("1,{id}")]).contains(&format!("1,{id}\tsleep")));
    eventually("its libraries are offered", || {
        let files = offered(&["-p", &id, "-e", "probe_"]);
        let has = |name: &str| files.iter().any(|file| file == name);
        (has("probe_sleep:") && has("probe_libc:") && !has("probe_libresolv:")).then_some(())
    });
}

#[test]
fn a_function_that_only_the_dynamic_table_has_is_offered() {
    let folder = build(
        "for n in $(seq 20); do echo \"static void own_$n(void) {}\"; done > part.c
        echo 'void shared_one(void) {} void shared_two(void) {}' >> part.c
        echo 'void shared_same(void) __attribute__((alias(\"shared_one\")));' >> part.c
        cc -shared part.c -o part.so; strip -N shared_two -N shared_same part.so",
    );
    let start = format!("uprobe:{folder}/part.so:shared_");
    assert_eq!(offered(&["-e", &start]), ["one", "same", "two"].map(|end| format!("{start}{end}")));
}

#[test]
fn root_is_offered_the_kernels_own_tracepoints() {
    needs!();
    let listed = shell_output(&with_tracefs("grep ^sched: $T/available_events | LC_ALL=C sort"));
    assert_eq!(offered(&["-e", "sched:"]), listed.lines().collect::<Vec<_>>());
}

#[test]
fn a_kernel_function_is_offered_and_listed_without_its_preamble() {
    let words = offered(&["-e", "kprobe:_"]);
    assert!(words.len() > 100 && !words.iter().any(|word| word.ends_with("_schedule_tail")));
    assert_eq!(rtrace(&["probe", "-F", "*schedule_tail"]).stdout, "schedule_tail\n");
}

#[test]
fn no_unfinished_event_is_an_error() {
    let text = r#"trace=!é,uprobe:"/bin/sh":"a\"é"/filter="a,/",nr=1/,%sdt_é:x,usdt:é:a:b//"#;
    for (end, _) in text.char_indices() {
        let typed = &text[..end];
        assert!(offered(&["-e", &format!("'{typed}")]).iter().all(|word| word.starts_with(typed)));
    }
}

#[test]
fn completing_writes_nothing_and_asks_no_server() {
    if !available(&["strace"]) {
        return;
    }
    for event in ["", "probe_", "probe_ls:", "sdt_", "sched:", "kprobe:sched"] {
        let calls = shell_output(&format!(
            "DEBUGINFOD_URLS=http://127.0.0.1:1 strace -f -o /dev/stdout -e %file,%network,move_mount \
             $R completions bash --cursor 2 -- rtrace -e '{event}'"
        ));
        assert!(calls.contains("execve("));
        for change in ["O_WRONLY", "O_RDWR", " mkdir(", " socket(", " mount(", " move_mount("] {
            assert!(!calls.contains(change), "{event}: {change}");
        }
    }
}
