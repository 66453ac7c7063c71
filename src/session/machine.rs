//! Keeps the model's picture of this machine up to date.

use crate::abi::{self, Classes};
use crate::model::{Body, Machine, Record, WholeCall};
use crate::os::network::{self, NetworkWatch};
use crate::os::procfs;

pub struct MachineWatch {
    pub machine: Machine,
    /// Started by the first call that may name an interface, since most programs make none.
    network: Option<NetworkWatch>,
    /// Whether the watch has been asked since the present batch of records was gathered.
    pub is_current: bool,
}

impl MachineWatch {
    pub fn new() -> Self {
        let (major, minor) = procfs::kernel_version();
        let machine = Machine {
            kernel_version: major << 16 | minor,
            longest_call_chain: procfs::longest_call_chain() as u32,
            page_size: abi::page_size(),
            ..Machine::default()
        };
        Self { machine, network: None, is_current: false }
    }

    /// Whether the machine has changed in a way that the record may need.
    #[inline]
    pub fn has_news_for(&mut self, record: &Record<'_>) -> bool {
        if self.is_current || !may_name_network(record) {
            return false;
        }
        self.is_current = true;
        if self.network.as_ref().is_some_and(|watch| !watch.has_heard()) {
            return false;
        }
        self.network.get_or_insert_with(NetworkWatch::start);
        let before = self.machine.clone();
        self.machine.interfaces = network::interfaces().unwrap_or_default();
        self.machine.netlink_families = network::netlink_families().unwrap_or_default();
        self.machine != before
    }
}

#[inline]
fn may_name_network(record: &Record<'_>) -> bool {
    let entry = match &record.body {
        Body::CallEntry(entry) | Body::Call(WholeCall { entry, .. }) => entry,
        body => return matches!(body, Body::Submission(_)),
    };
    abi::lookup(entry.abi, entry.number).is_some_and(|row| {
        row.classes.overlaps(Classes::NET) || matches!(row.name, "ioctl" | "bpf")
    })
}
