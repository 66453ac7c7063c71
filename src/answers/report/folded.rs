//! Folded stacks: the frames from the outermost in, with semicolons between them, and a count.

use std::io::{self, Write};

use super::profile::Profile;

/// Returns whether every stack is whole.
pub fn write(out: &mut impl Write, profile: &Profile) -> io::Result<bool> {
    let (trie, labels) = profile.outermost_first();
    let labels: Vec<_> = labels.iter().map(|label| label.replace(';', "\\x3b")).collect();
    let branches = trie.branches();
    let (mut line, mut pending) = (String::new(), vec![(0, 0)]);
    while let Some((index, start)) = pending.pop() {
        let node = &trie.nodes[index as usize];
        line.truncate(start);
        if index > 0 {
            line.extend([if start > 0 { ";" } else { "" }, &labels[node.label as usize]]);
        }
        if node.samples > 0 {
            writeln!(out, "{line} {}", node.weight)?;
        }
        let mut children = branches.children(index);
        children.sort_by_key(|&child| {
            std::cmp::Reverse(&labels[trie.nodes[child as usize].label as usize])
        });
        pending.extend(children.into_iter().map(|child| (child, line.len())));
    }
    Ok(!trie.is_full)
}
