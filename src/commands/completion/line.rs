//! Reading an unfinished command line by clap's definition, which clap itself would refuse.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Arg, Command, ValueHint};

use crate::model::Tid;
use crate::os::procfs;
use crate::probe::{Candidate, Program};
use crate::target::{self};

/// What the word at the cursor is.
#[derive(Clone, Copy)]
pub enum WordUse<'a> {
    Option,
    /// The value starts at this byte of the word.
    Value {
        option: &'a Arg,
        start: usize,
    },
    /// Part of the command to trace, which starts at this word.
    Command(usize),
    Nowhere,
}

pub struct Line<'a> {
    /// rtrace, or its subcommand.
    pub command: &'a Command,
    pub place: WordUse<'a>,
    pub may_be_subcommand: bool,
    /// The other values on the line, before the cursor or after it.
    values: Vec<(&'a Arg, &'a str)>,
}

impl<'a> Line<'a> {
    pub fn read(root: &'a Command, words: &'a [String], cursor: usize) -> Self {
        let mut line = Self {
            command: root,
            place: WordUse::Nowhere,
            may_be_subcommand: false,
            values: vec![],
        };
        let (mut pending, mut has_options, mut is_first) = (None::<&Arg>, true, true);
        for (index, word) in words.iter().enumerate().skip(1) {
            let is_option = has_options && word.starts_with('-');
            let awaited = pending.take().filter(|option| !(is_option && is_optional(option)));
            let subcommand =
                if is_first && index != cursor { root.find_subcommand(word) } else { None };
            let place = match (awaited, subcommand) {
                (Some(option), _) => WordUse::Value { option, start: 0 },
                (None, Some(subcommand)) => {
                    (line.command, is_first) = (subcommand, false);
                    continue;
                }
                _ if is_option => {
                    has_options = word != "--" || index == cursor;
                    let valued = valued_option(line.command, word);
                    is_first &= valued.is_some_and(|(option, _)| option.is_global_set());
                    match valued {
                        Some((option, Some(start))) => WordUse::Value { option, start },
                        _ => {
                            pending = valued.map(|(option, _)| option);
                            pending.take_if(|option| option.is_require_equals_set());
                            WordUse::Option
                        }
                    }
                }
                _ => match line.command.get_positionals().next() {
                    Some(option) if option.get_value_hint() == ValueHint::CommandWithArguments => {
                        line.values.push((option, word));
                        if index <= cursor {
                            (line.place, line.may_be_subcommand) =
                                (WordUse::Command(index), is_first);
                        }
                        break;
                    }
                    Some(option) => WordUse::Value { option, start: 0 },
                    None => WordUse::Nowhere,
                },
            };
            match place {
                _ if index == cursor => line.place = place,
                WordUse::Value { option, start } => line.values.push((option, &word[start..])),
                _ => {}
            }
        }
        line
    }

    /// By the name of its field in `cli`.
    pub fn value(&self, id: &str) -> Option<&'a str> {
        self.values.iter().find(|(option, _)| option.get_id() == id).map(|(_, value)| *value)
    }

    /// As a path, with the `~` that the shell would expand.
    pub fn path(&self, id: &str) -> Option<PathBuf> {
        let value = self.value(id)?;
        let in_home = || Some(std::env::home_dir()?.join(value.strip_prefix("~/")?));
        Some(in_home().unwrap_or_else(|| value.into()))
    }

    /// The target, as far as the line names one.
    pub fn program(&self) -> Program {
        let mut program = Program::in_general();
        let ids = self.value("pids").or_else(|| self.value("tids"));
        if let Some(tid) = ids.and_then(|ids| ids.split(',').next()?.parse().ok()).map(Tid) {
            // Only root may open a file through its mapping.
            procfs::mappings(tid, |mapping| {
                let name = Path::new(OsStr::from_bytes(mapping.path));
                let access = name.is_absolute().then(|| procfs::listed_file(tid, name));
                program.mapped.extend(access.map(|access| Candidate { name: name.into(), access }));
            });
        } else if let Some(path) = self.path("command") {
            let command = target::Command::new(&target::Launch {
                words: vec![path.into()],
                ..Default::default()
            });
            program.path = command.map(|command| command.program).unwrap_or_default();
        }
        program
    }
}

fn is_optional(option: &Arg) -> bool {
    option.get_num_args().is_some_and(|count| count.min_values() == 0)
}

/// The option in `word` that takes a value, and where in the word that starts, if it is there.
fn valued_option<'a>(command: &'a Command, word: &str) -> Option<(&'a Arg, Option<usize>)> {
    let valued = || command.get_arguments().filter(|option| option.get_action().takes_values());
    if let Some(long) = word.strip_prefix("--") {
        let name = long.split('=').next()?;
        let option = valued().find(|option| {
            option.get_long() == Some(name)
                || option.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
        });
        return Some((option?, word.find('=').map(|at| at + 1)));
    }
    word.char_indices().skip(1).find_map(|(at, letter)| {
        let option = valued().find(|option| option.get_short() == Some(letter))?;
        Some((option, Some(at + letter.len_utf8()).filter(|&start| start < word.len())))
    })
}
