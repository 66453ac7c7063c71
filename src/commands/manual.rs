//! `rtrace man-page`: one page for the command and its subcommands, from clap's definition.

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;

use crate::cli;

const DESCRIPTION: &str = r".SH DESCRIPTION
rtrace launches a command, or attaches to running processes, and shows their system calls
interleaved with probes on functions, SDT markers and kernel tracepoints.
Each event can have a stack.
The trace goes to standard error.
A word after \fB\-\-\fR is always a command, even if a subcommand has that name.
";

const CLOSING: &str = r#".SH ENVIRONMENT
.TP
.B DEBUGINFOD_URLS
Servers to download missing debug files from, with spaces between them.
.TP
.BR DEBUGINFOD_TIMEOUT ", " DEBUGINFOD_MAXTIME ", " DEBUGINFOD_MAXSIZE
The seconds that a server may stall (10), the seconds that one file may take (120),
and the bytes that it may have (2 GiB).
.TP
.B DEBUGINFOD_CACHE_PATH
Where downloads are kept, if not in ~/.cache/debuginfod_client.
.TP
.B NO_COLOR
Turns colour off, unless \fB\-\-color\fR asks for it.
.TP
.B PERF_BUILDID_DIR
The build\-id cache, if not ~/.debug.
.TP
.B RTRACE_ENGINE
kernel or ptrace, in place of the default \fB\-\-engine auto\fR.
.TP
.B TMPDIR
Where events wait for a slow reader, if not in /var/tmp.
.SH "EXIT STATUS"
rtrace ends as a launched command ends, with the same status or by the same signal.
A command that is not found gives 127, one that cannot run 126, a usage error 2,
and any other failure 1.
.SH "SEE ALSO"
.BR strace (1),
.BR perf (1),
.BR debuginfod (8)
"#;

pub fn run() -> Result<()> {
    let mut command = cli::definition();
    command.build();
    // An empty date is left out, which moves the fields after it.
    let man = Man::new(command.clone()).title("RTRACE").date(r#""""#).manual("User Commands");
    let mut page = rendered(|out| man.render_title(out))?;
    page += &rendered(|out| man.render_name_section(out))?;
    page += &format!(".SH SYNOPSIS\n{}{DESCRIPTION}", usage(&command));
    page += &rendered(|out| man.render_options_section(out))?;
    // The options already have a group of that name.
    page += &notes(&command, ".SH").replace(".SH EVENTS", ".SH \"EVENT SYNTAX\"");
    for subcommand in command.get_subcommands().filter(|found| !found.is_hide_set()) {
        page += &section(subcommand)?;
    }
    super::write(&(page + CLOSING))
}

fn section(command: &Command) -> Result<String> {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    // Those that every subcommand has are described once, above.
    let own = command.clone().mut_args(|option| {
        let is_hidden = option.is_hide_set() || option.is_global_set() || option.get_id() == "help";
        option.hide(is_hidden)
    });
    let options = rendered(|out| Man::new(own).render_options_section(out))?;
    Ok(format!(
        ".SH \"RTRACE {}\"\n{}.PP\n{}.\n{}{}",
        escaped(&command.get_name().to_uppercase()),
        usage(command),
        escaped(&about),
        options.replace(".SH OPTIONS\n", "").replace(".SH ", ".SS "),
        notes(command, ".SS")
    ))
}

fn rendered(render: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Result<String> {
    let mut roff = Vec::new();
    render(&mut roff)?;
    Ok(String::from_utf8(roff)?)
}

fn usage(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string();
    let forms = usage.trim_start_matches("Usage:").lines();
    forms.map(|form| format!("{}\n.br\n", escaped(form.trim()))).collect()
}

/// What `--help` shows below the options. A paragraph whose first line ends in a colon is a table
/// of two columns, and the first word of that line is its heading.
fn notes(command: &Command, heading: &str) -> String {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let row = |row: &str| match row.trim().rsplit_once("   ") {
        Some((typed, meaning)) => {
            format!(".TP\n\\fB{}\\fR\n{}\n", escaped(typed.trim()), escaped(meaning.trim()))
        }
        None => format!(".PP\n\\fB{}\\fR\n", escaped(row.trim())),
    };
    let paragraph = |paragraph: &str| match paragraph.split_once(":\n") {
        Some((title, rows)) => {
            let word = title.split([' ', ',']).next().unwrap_or_default();
            let lead = if word == title { String::new() } else { escaped(title) + ":\n" };
            let rows: String = rows.lines().map(row).collect();
            format!("{heading} {}\n{lead}{rows}", word.to_uppercase())
        }
        None => format!(".PP\n{}\n", escaped(paragraph)),
    };
    text.split_terminator("\n\n").map(paragraph).collect()
}

/// One line of text, as roff shows it unchanged.
fn escaped(text: &str) -> String {
    format!(r"\&{}", text.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq"))
}
