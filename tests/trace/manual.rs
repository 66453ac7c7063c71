//! The man page, as man shows it.

use crate::support::*;

#[test]
fn the_man_page_has_every_subcommand_option_and_example_of_the_help() {
    if !available(&["man"]) {
        return;
    }
    let shown = shell("$R man-page | LC_ALL=C MANWIDTH=200 man --warnings --nh --nj -l -");
    assert_eq!(shown.stderr, "");
    assert!(shown.stdout.lines().next().unwrap().contains(" User Commands "));
    let help = rtrace(&["--help"]).stdout;
    let listed = help.split("Subcommands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let subcommands = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let mut helps = vec![help.clone()];
    for name in subcommands.filter(|name| !name.is_empty()) {
        assert!(shown.stdout.contains(&format!("\nRTRACE {}\n", name.to_uppercase())), "{name}");
        helps.push(rtrace(&[name, "--help"]).stdout);
    }
    assert!(helps.len() > 5);
    for line in helps.iter().flat_map(|help| help.lines()) {
        let option = line.split([' ', '[']).find(|word| word.starts_with("--"));
        let example = line.strip_prefix("  rtrace ").and_then(|rest| rest.split("   ").next());
        for text in option.map(|word| word.trim_end_matches(['.', ','])).into_iter().chain(example)
        {
            assert!(shown.stdout.contains(text), "{text}");
        }
    }
    assert!(
        shown.stdout.contains("\nEVENT SYNTAX\n") && shown.stdout.contains("uprobe:PATH:FUNCTION")
    );
}
