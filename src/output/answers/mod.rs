//! Writing the answers: as text, a file for each, and as JSON.

mod json;
mod leaks;
mod processes;
mod waits;

use super::notation::Notation;
use super::palette::Role;
use super::text::Text;
use super::{Append, Format, Options, escape};
use crate::model::{Answer, Comm};

const STACK_INDENT: usize = 8;

pub struct AnswerWriter {
    is_json: bool,
    notation: Notation,
    text: Text,
}

impl AnswerWriter {
    pub fn new(options: &Options) -> Self {
        Self {
            is_json: options.format == Format::Json,
            notation: Notation::new(options, options.colour),
            text: Text::new(options),
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, answer: &Answer) {
        if self.is_json {
            return json::write(out, answer);
        }
        match answer {
            Answer::Processes(processes) => self.processes(out, processes),
            Answer::Leaks(groups) => self.leaks(out, groups),
            Answer::Waits { threads, deadlocks } => self.waits(out, threads, deadlocks),
            Answer::Doubt(reason) => {
                self.paint(out, Role::Error, &format!("this answer may be wrong: {reason}"));
                out.push(b'\n');
            }
        }
    }

    fn paint(&self, out: &mut Vec<u8>, role: Role, text: &str) {
        self.notation.palette.paint(out, role, |out| out.text(text));
    }
}

fn named(out: &mut Vec<u8>, comm: Comm, id: u32) {
    escape::name(out, comm.as_bytes());
    out.push(b'/');
    out.number(id);
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
