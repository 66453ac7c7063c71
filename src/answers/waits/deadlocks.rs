//! The threads that wait for each other, with nobody outside who could release them.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Bfs, NodeFiltered, Reversed, Walker};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Holder, Wait};
use crate::model::Tid;
use crate::os::procfs;

/// `needs_holder` says of each wait whether only a holder can end it.
pub fn find(waits: &[Wait], needs_holder: &[bool]) -> Vec<Vec<Tid>> {
    let places: FxHashMap<_, _> = waits.iter().enumerate().map(|(at, it)| (it.tid, at)).collect();
    // Any thread of a process can close that process's files, so it stands for them all, after the threads.
    let mut processes = FxHashMap::default();
    let mut place_of = |holder: &Holder| match holder.tid {
        Some(tid) => places.get(&tid).copied(),
        None => {
            let next = waits.len() + processes.len();
            Some(*processes.entry(holder.pid).or_insert(next))
        }
    };
    let mut releasers: Vec<Option<Vec<usize>>> = Vec::new();
    for (wait, needs_holder) in waits.iter().zip(needs_holder) {
        let holders = wait.resource.as_ref().and_then(|it| it.holders.as_ref().ok());
        releasers.push(match holders {
            Some(holders) if *needs_holder => holders.iter().map(&mut place_of).collect(),
            _ => None,
        });
    }
    releasers.resize(waits.len() + processes.len(), None);
    for (pid, at) in processes {
        releasers[at] = procfs::threads(pid).iter().map(|tid| places.get(tid).copied()).collect();
    }
    let threads =
        |cycle: Vec<usize>| cycle.into_iter().filter_map(|at| Some(waits.get(at)?.tid)).collect();
    cycles(&releasers).into_iter().map(threads).collect()
}

/// Each thread has those that could release it, or None if it may go on by itself.
fn cycles(releasers: &[Option<Vec<usize>>]) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<(), ()>::default();
    let nodes: Vec<_> = releasers.iter().map(|_| graph.add_node(())).collect();
    let outside = graph.add_node(());
    for (&node, others) in nodes.iter().zip(releasers) {
        match others {
            Some(others) => graph.extend_with_edges(others.iter().map(|&at| (node, nodes[at]))),
            None => _ = graph.add_edge(node, outside, ()),
        }
    }
    let free: FxHashSet<_> = Bfs::new(Reversed(&graph), outside).iter(Reversed(&graph)).collect();
    let mut found = Vec::new();
    for members in kosaraju_scc(&graph) {
        let Some(&first) = members.iter().min() else { continue };
        if free.contains(&first) || (members.len() == 1 && !graph.contains_edge(first, first)) {
            continue;
        }
        // In the order in which they are met, which for a plain cycle is its own.
        let members = FxHashSet::from_iter(members);
        let cycle = NodeFiltered::from_fn(&graph, |node| members.contains(&node));
        found.push(Bfs::new(&cycle, first).iter(&cycle).map(NodeIndex::index).collect::<Vec<_>>());
    }
    tiny_sort::stable::sort(&mut found);
    found
}

#[cfg(test)]
mod tests {
    use super::cycles;

    #[test]
    fn a_cycle_is_a_deadlock_only_if_nobody_else_can_release_it() {
        let waits_for = |others: &[usize]| Some(others.to_vec());
        let ring = [waits_for(&[1]), waits_for(&[3]), waits_for(&[1]), waits_for(&[2])];
        assert_eq!(cycles(&ring), [[1, 3, 2]]);
        assert_eq!(cycles(&[None, waits_for(&[1])]), [[1]]);
        assert!(cycles(&[waits_for(&[1]), waits_for(&[0, 2]), None]).is_empty());
    }
}
