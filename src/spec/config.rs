//! The one rule: a term overrides the global option for its event alone, up or down.

use super::Condition;
use super::terms::{MOST_FRAMES, Sampling, StackMode, Terms};

/// Holds a 20 KB frame and the frames around it, or all of an interpreter's hundred.
pub const DEFAULT_STACK_SIZE: u32 = 32 * 1024;
/// In its place for a thread other than the first, where the end of the stack is known and so no
/// more is copied than is in use. Java's stacks are deep, and its socket calls have 64 KiB buffers.
pub const THREAD_STACK_SIZE: u32 = 128 * 1024;
/// A stack pointer that lies further below the thread pointer is on some other stack.
pub const LARGEST_THREAD_STACK: u64 = 8 << 20;

/// How one event is captured and shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventConfig {
    pub call_graph: Option<CallGraph>,
    pub name: Option<String>,
    /// How many to show.
    pub limit: Option<u64>,
    pub sampling: Option<Sampling>,
    pub returns: bool,
    pub args: Option<String>,
    /// What is read at the return.
    pub after: Option<String>,
    /// How deep pointers are followed. Without it, only references are, once.
    pub deref: Option<u8>,
    pub filter: Option<Condition>,
    pub style: CallStyle,
}

/// How one system call's arguments are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallStyle {
    pub is_unabridged: bool,
    /// Its structures are shown as addresses.
    pub is_shallow: bool,
    pub is_raw: bool,
    /// Its constants are shown as numbers too.
    pub needs_numbers: bool,
    /// So many bytes of a string and items of an array are copied even where fewer are shown.
    pub least_copied: usize,
    pub traffic: Traffic,
}

/// Whether a call is captured for `--requests`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Traffic {
    #[default]
    No,
    Also,
    /// Nothing else of it is copied, and no recording has it.
    Only,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallGraph {
    pub frame_pointers: bool,
    pub stack_size: u32,
    pub max_frames: usize,
}

impl CallGraph {
    /// How much is copied of a thread's own stack.
    pub fn thread_stack_size(self) -> u32 {
        if self.stack_size == DEFAULT_STACK_SIZE { THREAD_STACK_SIZE } else { self.stack_size }
    }
}

impl EventConfig {
    pub fn new(own: &Terms, global: &Terms) -> Self {
        let terms = own.over(global);
        let implied = terms.max_stack.is_some() || terms.stack_size.is_some();
        let mode =
            terms.call_graph.unwrap_or(if implied { StackMode::Dwarf } else { StackMode::None });
        let call_graph = (mode != StackMode::None).then(|| CallGraph {
            frame_pointers: mode == StackMode::FramePointers,
            stack_size: terms.stack_size.unwrap_or(DEFAULT_STACK_SIZE),
            max_frames: terms.max_stack.unwrap_or(MOST_FRAMES),
        });
        let Terms { name, nr, sampling, returns, args, after, deref, filter, .. } = terms;
        let style = CallStyle::default();
        Self { call_graph, name, limit: nr, sampling, returns, args, after, deref, filter, style }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{parse, parse_call_graph};

    fn graph(spec: &str, global: &Terms) -> Option<(bool, u32, usize)> {
        let graph = EventConfig::new(&parse(spec).unwrap()[0].terms, global).call_graph?;
        Some((graph.frame_pointers, graph.stack_size, graph.max_frames))
    }

    #[test]
    fn a_term_overrides_the_global_option_up_or_down() {
        let global = Terms { max_stack: Some(4), ..parse_call_graph("dwarf,8192").unwrap() };
        assert_eq!(graph("read", &global), Some((false, 8192, 4)));
        assert_eq!(graph("read/max-stack=3/", &global), Some((false, 8192, 3)));
        assert_eq!(graph("read/max-stack=9,stack-size=16K/", &global), Some((false, 16384, 9)));
        assert_eq!(graph("read/call-graph=fp/", &global), Some((true, 8192, 4)));
        assert_eq!(graph("read/call-graph=no/", &global), None);
    }

    #[test]
    fn max_stack_implies_dwarf_only_where_no_mode_is_given() {
        assert_eq!(graph("read", &Terms::default()), None);
        assert_eq!(graph("read/max-stack=2/", &Terms::default()), Some((false, 32768, 2)));
        assert_eq!(
            graph("read/max-stack=2/", &parse_call_graph("fp").unwrap()),
            Some((true, 32768, 2))
        );
    }
}
