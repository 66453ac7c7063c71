//! Paths of frames with their weights. Paths that start alike share their start.

use rustc_hash::FxHashMap;

/// Past this, a path ends at its last known frame. Each takes some 60 bytes.
const MOST_NODES: usize = 900_000;
const NO_PARENT: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Node {
    parent: u32,
    /// A frame's number, or a root's own.
    pub label: u32,
    /// Of the paths that end here.
    pub samples: u64,
    pub weight: u64,
}

#[derive(Default)]
pub struct Trie {
    /// Each comes after its parent.
    pub nodes: Vec<Node>,
    children: FxHashMap<(u32, u32), u32>,
    pub is_full: bool,
}

/// A finished trie, for walking down.
pub struct Branches {
    /// Of each node and all beneath it.
    pub totals: Vec<u64>,
    /// Each node but the roots after its parent's number, sorted.
    edges: Vec<(u32, u32)>,
}

impl Trie {
    pub fn root(&mut self, label: u32) -> u32 {
        self.child(NO_PARENT, label)
    }

    fn child(&mut self, parent: u32, label: u32) -> u32 {
        *self.children.entry((parent, label)).or_insert_with(|| {
            self.nodes.push(Node { parent, label, samples: 0, weight: 0 });
            self.nodes.len() as u32 - 1
        })
    }

    pub fn add(
        &mut self,
        root: u32,
        path: impl IntoIterator<Item = u32>,
        samples: u64,
        weight: u64,
    ) {
        let mut at = root;
        for label in path {
            // The first frame is always kept, since that is whose share it is.
            if self.nodes.len() >= MOST_NODES
                && at != root
                && !self.children.contains_key(&(at, label))
            {
                self.is_full = true;
                break;
            }
            at = self.child(at, label);
        }
        let node = &mut self.nodes[at as usize];
        (node.samples, node.weight) = (node.samples + samples, node.weight.saturating_add(weight));
    }

    /// Calls `each` with the root's label, the path and the last node of every path that was added.
    pub fn paths(&self, mut each: impl FnMut(u32, &[u32], &Node)) {
        let mut path = Vec::new();
        for end in self.nodes.iter().filter(|node| node.samples > 0) {
            let upwards =
                std::iter::successors(Some(end), |node| self.nodes.get(node.parent as usize));
            path.clear();
            path.extend(upwards.map(|node| node.label));
            path.reverse();
            each(path[0], &path[1..], end);
        }
    }

    pub fn branches(&self) -> Branches {
        let mut totals: Vec<_> = self.nodes.iter().map(|node| node.weight).collect();
        let mut edges = Vec::new();
        for (index, node) in
            self.nodes.iter().enumerate().rev().filter(|(_, node)| node.parent != NO_PARENT)
        {
            totals[node.parent as usize] =
                totals[node.parent as usize].saturating_add(totals[index]);
            edges.push((node.parent, index as u32));
        }
        edges.sort_unstable();
        Branches { totals, edges }
    }
}

impl Branches {
    pub fn children(&self, parent: u32) -> Vec<u32> {
        let edges = &self.edges[self.edges.partition_point(|edge| edge.0 < parent)..];
        edges.iter().take_while(|edge| edge.0 == parent).map(|edge| edge.1).collect()
    }
}
