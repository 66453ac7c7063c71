//! The descriptors that were left open, by the stack that opened them.

use super::{AnswerWriter, STACK_INDENT, counted, named};
use crate::model::Leak;
use crate::output::palette::Role;
use crate::output::{Append, escape};

/// Of each group. JSON has them all.
const LISTED: usize = 5;

impl AnswerWriter {
    pub(super) fn leaks(&self, out: &mut Vec<u8>, groups: &[Vec<Leak>]) {
        for group in groups {
            let Some(Leak { opening, .. }) = group.first() else { continue };
            let count = counted(group.len(), "descriptor", "descriptors");
            out.format(format_args!("\n{count} from "));
            self.paint(out, Role::Call, &opening.call);
            out.text(":\n");
            group.iter().take(LISTED).for_each(|leak| leak_line(out, leak));
            if group.len() > LISTED {
                out.format(format_args!("    and {} more\n", group.len() - LISTED));
            }
            opening.stack.iter().for_each(|stack| self.text.stack(out, stack, STACK_INDENT));
        }
        let total = groups.iter().map(Vec::len).sum();
        out.format(format_args!("\n{} left open\n", counted(total, "descriptor", "descriptors")));
    }
}

fn leak_line(out: &mut Vec<u8>, leak: &Leak) {
    out.text("    ");
    named(out, leak.comm, leak.pid.0);
    out.format(format_args!(" fd {} ", leak.fd));
    escape::name(out, leak.opening.path.as_deref().unwrap_or(b"?"));
    if leak.opening.pid != leak.pid {
        out.format(format_args!(", inherited from {}", leak.opening.pid));
    }
    out.text(if leak.has_ended { ", until it ended\n" } else { "\n" });
}
