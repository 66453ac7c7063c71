//! Saying why a probe cannot fire in a process, or has harmed one.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;

use super::namesakes::{self, Namesakes};
use super::{Certainty, Fingerprints, Location, Plan, ProbeFile, REACH};
use crate::arch;
use crate::binary::Elf;
use crate::error::note;
use crate::model::{Body, FileAddress, Pid, Record, Tid};
use crate::os::procfs::{self, Region};

const MOST_WARNINGS: usize = 10;

/// A probed instruction, and the event that it is for.
struct ProbedInstruction {
    file: Rc<ProbeFile>,
    address: FileAddress,
    name: Arc<str>,
}

pub struct Coverage {
    /// For each site. None for one in the kernel.
    places: Vec<Option<ProbedInstruction>>,
    files: Vec<Rc<ProbeFile>>,
    namesakes: Namesakes,
    /// The probed files that no traced process is known to have mapped.
    unmapped: Vec<Rc<ProbeFile>>,
    /// The traced ones that run. None where all are.
    processes: Option<HashSet<Pid>>,
    fingerprints: OnceCell<Fingerprints<usize>>,
    warned: HashSet<String>,
}

impl Coverage {
    pub fn new(plan: &Plan, is_system_wide: bool) -> Self {
        let place = |site: &super::Site| {
            let Location::User { file, address, .. } = &site.location else { return None };
            Some(ProbedInstruction {
                file: file.clone(),
                address: *address,
                name: plan.name_of(site)?,
            })
        };
        // A TLS library is probed in case it is loaded.
        let asked =
            plan.sites.iter().filter(|site| !matches!(site.meaning, super::Meaning::Plaintext));
        let asked: HashSet<_> =
            asked.filter_map(|site| Some(Rc::as_ptr(site.location.in_program()?.0))).collect();
        let is_asked_for = |file: &Rc<ProbeFile>| asked.contains(&Rc::as_ptr(file));
        Self {
            places: plan.sites.iter().map(place).collect(),
            unmapped: plan
                .files()
                .into_iter()
                .filter(|file| !is_system_wide && is_asked_for(file))
                .collect(),
            files: plan.files(),
            namesakes: Namesakes::new(plan),
            processes: (!is_system_wide).then(HashSet::new),
            fingerprints: OnceCell::new(),
            warned: HashSet::new(),
        }
    }

    pub fn needs_mappings(&self) -> bool {
        !self.files.is_empty() && self.processes.is_some()
    }

    /// `topic` keeps it from being said again of another process.
    fn warn(&mut self, topic: &str, warning: String) {
        if self.warned.len() < MOST_WARNINGS && self.warned.insert(topic.into()) {
            note(warning);
        }
    }

    fn note_process(&mut self, pid: Pid) {
        if let Some(known) = &mut self.processes {
            known.insert(pid);
        }
    }

    /// For a process that already ran, once the probes have been set.
    pub fn inspect(&mut self, pid: Pid, tid: Tid) {
        self.note_process(pid);
        let memory = File::open(format!("/proc/{tid}/mem")).ok();
        for file in self.files.clone() {
            let Some((code, anonymous)) = code_of(&file, tid) else { continue };
            self.unmapped.retain(|other| !Rc::ptr_eq(other, &file));
            let missing = |place: &&ProbedInstruction| {
                let original = file.binary.elf.bytes_at(place.address).unwrap_or_default();
                let mut found = [0; arch::BREAKPOINT.len()];
                let address = code.wrapping_add(place.address.0);
                Rc::ptr_eq(&place.file, &file)
                    && memory
                        .as_ref()
                        .is_some_and(|open| open.read_exact_at(&mut found, address).is_ok())
                    && original.starts_with(&found)
            };
            let Some(place) = self.places.iter().flatten().find(missing) else { continue };
            let address = code.wrapping_add(place.address.0);
            let reason = if anonymous.iter().any(|range| range.contains(&address)) {
                "it has moved that code to anonymous memory"
            } else {
                "it runs another copy of that file, as after a copy-up on overlayfs"
            };
            let name = place.name.clone();
            self.warn(
                &name,
                format!("{name} cannot fire in process {pid}: {reason}; use --engine ptrace"),
            );
        }
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        let Record { pid, tid, .. } = *record;
        match &record.body {
            Body::Hit(hit) if hit.is_debugged || !self.unmapped.is_empty() => {
                let Some(Some(place)) = self.places.get(hit.site) else { return };
                self.unmapped.retain(|file| !Rc::ptr_eq(file, &place.file));
                if hit.is_debugged && !self.warned.contains("debugger") {
                    let warning = format!(
                        "a debugger holds process {pid}. Its breakpoint on the instruction of a probe, such as {}, does not stop; delete any such before rtrace ends, or the debugger puts rtrace's back",
                        place.name
                    );
                    self.warn("debugger", warning);
                }
            }
            Body::Mapping(mapping) => {
                self.unmapped.retain(|file| !namesakes::may_be(file, mapping));
                if let Some(warning) = self.namesakes.warning(pid, tid, mapping) {
                    note(warning);
                }
            }
            Body::UnprobedCode(address) => {
                if let Some(warning) = self.namesakes.on_unprobed_code(pid, tid, *address) {
                    note(warning);
                }
            }
            Body::Forked { .. } | Body::Renamed { .. } => self.note_process(pid),
            Body::Gone if tid == pid.main_thread() => {
                if let Some(known) = &mut self.processes {
                    known.remove(&pid);
                }
            }
            Body::LostContext(_) => self.unmapped.clear(),
            Body::StrayTrap { address, code }
                if self.processes.as_ref().is_none_or(|known| known.contains(&pid)) =>
            {
                let Some(name) = self.copied_in(code) else { return };
                self.warn(&name, format!(
                    "process {pid} got SIGTRAP from {name}: it copied that code with the probe's breakpoint in it, to {:#x}; use --engine ptrace, or attach with -p once it has started",
                    address.0
                ));
            }
            _ => {}
        }
    }

    /// The event whose breakpoint is in the middle of `code`.
    fn copied_in(&self, code: &[u8]) -> Option<Arc<str>> {
        let fingerprints = self.fingerprints.get_or_init(|| {
            let places = self.places.iter().zip(0..).filter_map(|(place, index)| {
                place.as_ref().map(|place| (&*place.file, place.address, index))
            });
            Fingerprints::new(&places.collect::<Vec<_>>(), arch::KERNEL_BREAKPOINT)
        });
        let site = fingerprints.identify(code, REACH, Certainty::HasTrapped)?;
        self.places[*site].as_ref().map(|place| place.name.clone())
    }

    pub fn finish(self) {
        for file in self.unmapped.iter().take(MOST_WARNINGS) {
            let mut own =
                self.places.iter().flatten().filter(|place| Rc::ptr_eq(&place.file, file));
            let Some(first) = own.next() else { continue };
            note(format_args!(
                "{} never fired: no traced process was seen to map {}",
                first.name,
                file.binary.elf.path.display()
            ));
        }
    }
}

/// If the process runs the file's code: what it adds to the file's addresses, and where it has
/// anonymous code.
fn code_of(file: &ProbeFile, tid: Tid) -> Option<(u64, Vec<std::ops::Range<u64>>)> {
    let (id, elf) = (file.id()?, &file.binary.elf);
    let (mut shift, mut anonymous) = (None, Vec::new());
    procfs::regions(tid, |Region { mapping, file, is_executable, .. }| {
        let range = mapping.start.0..mapping.start.0 + mapping.size;
        let is_it = file == id
            || (id.may_be(file.inode)
                && Elf::mapped_name(&mapping, Some(tid)).file_name() == elf.path.file_name());
        if is_executable && file.inode == 0 {
            anonymous.push(range);
        } else if is_executable && is_it && shift.is_none() {
            shift = elf.shift_of(&mapping);
        }
    });
    Some((shift?, anonymous))
}
