//! strace's `-e QUALIFIER=LIST`, for all that a list can say beside which events to trace.

use super::sets::{self, CallSet, DescriptorSet};
use super::{Injection, SignalSelection};
use crate::model::{DescriptorDetails, Messages, PidDetails, Statuses};

/// Each with its other spellings.
const NAMES: [&[&str]; 16] = [
    &["trace", "t"],
    &["signal", "signals", "s"],
    &["trace-fds", "trace-fd", "fd", "fds"],
    &["abbrev", "a"],
    &["verbose", "v"],
    &["raw", "x"],
    &["read", "reads", "r"],
    &["write", "writes", "w"],
    &["fault"],
    &["inject"],
    &["status"],
    &["quiet", "silent", "silence", "q"],
    &["decode-fds", "decode-fd"],
    &["decode-pids", "decode-pid"],
    &["kvm"],
    &["namespace"],
];

const STATUSES: [(&str, Statuses); 5] = [
    ("successful", Statuses::SUCCESSFUL),
    ("failed", Statuses::FAILED),
    ("unfinished", Statuses::UNFINISHED),
    ("unavailable", Statuses::UNAVAILABLE),
    ("detached", Statuses::DETACHED),
];

const MESSAGES: [(&str, Messages); 8] = [
    ("attach", Messages::ATTACH),
    ("exit", Messages::EXIT),
    ("exits", Messages::EXIT),
    ("path-resolution", Messages::PATH_RESOLUTION),
    ("personality", Messages::PERSONALITY),
    ("thread-execve", Messages::SUPERSEDED),
    ("thread_execve", Messages::SUPERSEDED),
    ("superseded", Messages::SUPERSEDED),
];

const DETAILS: [(&str, DescriptorDetails); 6] = [
    ("path", DescriptorDetails::PATH),
    ("socket", DescriptorDetails::SOCKET),
    ("dev", DescriptorDetails::DEVICE.union(DescriptorDetails::TERMINAL)),
    ("eventfd", DescriptorDetails::EVENTFD),
    ("pidfd", DescriptorDetails::PIDFD),
    ("signalfd", DescriptorDetails::SIGNALFD),
];

/// A later list replaces an earlier one of its kind. Only injections add up.
#[derive(Clone, Debug, Default)]
pub struct Qualifiers {
    /// These two take the place of the calls and signals that specs select.
    pub traced: Option<CallSet>,
    pub signals: Option<SignalSelection>,
    pub descriptors: Option<DescriptorSet>,
    pub unabridged: CallSet,
    /// The calls whose structures are shown as addresses.
    pub shallow: CallSet,
    pub raw: CallSet,
    pub dumped_reads: DescriptorSet,
    pub dumped_writes: DescriptorSet,
    pub injections: Vec<Injection>,
    pub statuses: Option<Statuses>,
    pub silenced: Option<Messages>,
    pub descriptor_details: Option<DescriptorDetails>,
    pub pid_details: PidDetails,
    pub shows_namespaces: bool,
    pub asks_for_kvm: bool,
}

/// The usual name of the qualifier that starts `text`, and its list.
pub fn split_qualifier(text: &str) -> Option<(&'static str, &str)> {
    let (name, list) = text.split_once('=')?;
    Some((NAMES.iter().find(|names| names.contains(&name.trim()))?[0], list))
}

impl Qualifiers {
    /// `name` is a qualifier's usual one.
    pub fn set(&mut self, name: &str, list: &str) -> Result<(), String> {
        match name {
            "trace" => self.traced = Some(CallSet::parse(list)?),
            "signal" => self.signals = Some(sets::signals(list)?),
            "trace-fds" => self.descriptors = Some(DescriptorSet::parse(list)?),
            "abbrev" => self.unabridged = CallSet::parse(list)?.inverted(),
            "verbose" => self.shallow = CallSet::parse(list)?.inverted(),
            "raw" => self.raw = CallSet::parse(list)?,
            "read" => self.dumped_reads = DescriptorSet::parse(list)?,
            "write" => self.dumped_writes = DescriptorSet::parse(list)?,
            "inject" | "fault" => self.injections.push(Injection::parse(name, list)?),
            "status" => self.statuses = Some(sets::words(list, name, &STATUSES)?),
            "quiet" => self.silenced = Some(sets::words(list, name, &MESSAGES)?),
            "decode-fds" => self.descriptor_details = Some(sets::words(list, name, &DETAILS)?),
            "decode-pids" => {
                let known = [("comm", PidDetails::NAME), ("pidns", PidDetails::TRANSLATION)];
                self.pid_details = sets::words(list, name, &known)?;
            }
            "kvm" if matches!(list, "vcpu" | "vcpu+") => self.asks_for_kvm = true,
            "namespace" if list == "new" => self.shows_namespaces = true,
            _ => return Err(format!("invalid -e {name}= argument: '{list}'")),
        }
        Ok(())
    }

    pub fn silences(&self, message: Messages) -> bool {
        self.silenced.is_some_and(|silenced| silenced.contains(message))
    }

    pub fn dumps_data(&self) -> bool {
        !self.dumped_reads.is_empty() || !self.dumped_writes.is_empty()
    }
}
