//! The calls that the model must see, beside those that are shown.

use super::{lineage, openers};
use crate::abi::{self, Call};
use crate::model::{Abi, Wants};
use crate::spec::{CallGraph, CallSelection, EventConfig, Traffic};

const MAPPERS: [&str; 3] = ["mmap", "mremap", "munmap"];
const CLONES: [&str; 2] = ["clone", "clone3"];

fn is_needed(wants: Wants, row: &Call) -> bool {
    let is_of_lineage = row.starts_program() || CLONES.contains(&row.name);
    (wants.difference(Wants::TRAFFIC | Wants::SWITCHES).follows_calls() && is_of_lineage)
        || (wants.contains(Wants::DESCRIPTORS) && openers::concerns_descriptors(row))
        || (wants.contains(Wants::HEAP) && MAPPERS.contains(&row.name))
        || (wants.contains(Wants::CAUSES) && (row.writes_text() || row.changes_surroundings()))
}

/// `graph` is for the stack of a wait, and of a call that opens a descriptor or maps memory.
pub fn captured_calls(
    wants: Wants,
    shown: &CallSelection,
    graph: Option<CallGraph>,
    has_io_uring: bool,
) -> CallSelection {
    let configure = |row: &Call, shown: Option<&EventConfig>| {
        let mut config = shown.cloned().unwrap_or_default();
        if (wants.contains(Wants::DESCRIPTORS) && openers::is_worth_a_stack(row))
            || (wants.contains(Wants::HEAP) && row.name == "mmap")
        {
            config.call_graph = config.call_graph.or(graph);
        }
        if wants.contains(Wants::LINEAGE) && row.starts_program() {
            config.style.least_copied = lineage::COMMAND_LIMIT;
        } else if openers::RECEIVERS.contains(&row.name) {
            config.style.least_copied = openers::MESSAGE_LIMIT;
        }
        config
    };
    // Without the operations, the model must at least know that there are some.
    let tells_of_ring = |row: &Call| {
        wants.contains(Wants::DESCRIPTORS) && !has_io_uring && row.name == "io_uring_enter"
    };
    let mut captured = shown.clone();
    for abi in [Abi::Native, Abi::Compat] {
        for (number, row) in
            abi::calls(abi).filter(|(_, row)| is_needed(wants, row) || tells_of_ring(row))
        {
            captured.insert(abi, number, configure(row, shown.get(abi, number)));
        }
    }
    if let Some(requests) = &shown.requests {
        add_traffic(&mut captured, requests.call_graph);
    }
    if wants.contains(Wants::SWITCHES) {
        captured.switches = Some(EventConfig { call_graph: graph, ..EventConfig::default() });
    }
    if has_io_uring {
        for code in 0..abi::uring::CODES {
            if let Some(row) = abi::uring::lookup(code).filter(|row| is_needed(wants, row)) {
                captured.operations.insert(code, configure(row, shown.operations.get(&code)));
            }
        }
    }
    captured
}

/// `graph` is for the stack that sends a request.
fn add_traffic(captured: &mut CallSelection, graph: Option<CallGraph>) {
    for abi in [Abi::Native, Abi::Compat] {
        for (number, row) in abi::calls(abi).filter(|(_, row)| row.concerns_traffic()) {
            let known = captured.get(abi, number);
            let mut config = known.cloned().unwrap_or_default();
            config.style.traffic = if known.is_some() { Traffic::Also } else { Traffic::Only };
            if row.movements().iter().any(|movement| movement.sends) {
                config.call_graph = config.call_graph.or(graph);
            }
            captured.insert(abi, number, config);
        }
    }
}

/// A call that the model cannot do without, and that a recording has left out.
pub fn missing_call(wants: Wants, recorded: &CallSelection) -> Option<&'static str> {
    let is_essential = |row: &Call| {
        is_needed(wants, row) && (wants.contains(Wants::DESCRIPTORS) || row.starts_program())
    };
    let mut essential = abi::calls(Abi::Native).filter(|(_, row)| is_essential(row));
    Some(essential.find(|(number, _)| recorded.get(Abi::Native, *number).is_none())?.1.name)
}
