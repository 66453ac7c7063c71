//! The scripts in completions/.

use crate::support::*;

const SCRIPTS: [(&str, &str); 3] =
    [("bash", "rtrace.bash"), ("zsh", "_rtrace"), ("fish", "rtrace.fish")];

fn path(file: &str) -> String {
    format!("{}/completions/{file}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_committed_scripts_are_current() {
    for (shell, file) in SCRIPTS {
        let is_current =
            std::fs::read_to_string(path(file)).unwrap() == rtrace(&["completions", shell]).stdout;
        assert!(is_current, "run: cargo run -- completions {shell} > completions/{file}");
    }
}

#[test]
fn the_shells_complete_an_option() {
    if !available(&["zsh", "fish"]) {
        return;
    }
    let bash = format!(
        "source {}; COMP_WORDS=(rtrace --max-s); COMP_CWORD=1; _rtrace rtrace --max-s rtrace; echo $COMPREPLY",
        path("rtrace.bash")
    );
    assert_eq!(shell_output(&bash), "--max-stack\n");
    let fish = format!(
        "fish --no-config -c 'source {}; complete -C \"rtrace --max-s\"'",
        path("rtrace.fish")
    );
    assert!(shell_output(&fish).starts_with("--max-stack\t"));
    shell_output(&format!("zsh -n {}", path("_rtrace")));
}
