//! From the options to what is traced.

use std::path::Path;

use anyhow::Result;

use crate::config::{Attachment, Config, Target};
use crate::error::note;
use crate::model::Pid;
use crate::os::procfs;
use crate::probe::Program;
use crate::target::{
    Attached, Cgroup, Command, GroupSignalDetector, Inherited, Launch, Order, Progress, Scope,
    Supervisor, Suspended, Watched, privileged, readers_of,
};

/// Beside any other target, a command is not what is traced, but says how long.
pub struct Subject {
    pub command: Option<Command>,
    attached: Option<Attached>,
    cgroup: Option<Cgroup>,
}

impl Subject {
    pub fn new(target: &Target) -> Result<Self> {
        let attach = || Attached::new(&target.pids, &target.tids, target.descendants);
        Ok(Self {
            attached: target.attaches().then(attach).transpose()?,
            cgroup: target.cgroup.as_ref().map(Cgroup::open).transpose()?,
            command: target.command.as_ref().map(Command::new).transpose()?,
        })
    }

    /// Where to look for the files that events name.
    pub fn programs(&self, target: &Target) -> Vec<Program> {
        if let Some(attached) = &self.attached {
            let mut threads = attached.scope().threads();
            threads.dedup_by_key(|(pid, _)| *pid);
            return threads.into_iter().map(|(_, tid)| Program::running(tid)).collect();
        }
        let chosen = self.chosen_programs(target);
        if !chosen.is_empty() {
            return chosen;
        }
        vec![match &self.command {
            Some(command) => Program::to_start(&command.program, command.environment().to_vec()),
            None => Program::in_general(),
        }]
    }

    /// Those that run in the group or under the name, and the one of that name on the PATH.
    fn chosen_programs(&self, target: &Target) -> Vec<Program> {
        let mut processes = match (&self.cgroup, &target.name) {
            (Some(group), _) => group.processes(),
            (None, Some(_)) => procfs::processes().collect(),
            (None, None) => return Vec::new(),
        };
        processes
            .retain(|pid| pid.0 != std::process::id() && !procfs::command_line(*pid).is_empty());
        let mut on_path = None;
        if let Some(name) = &target.name {
            let comm = |pid: &Pid| procfs::comm(pid.main_thread());
            processes.retain(|pid| comm(pid).is_some_and(|comm| name.matches(comm.as_bytes())));
            let launch = Launch { words: vec![name.text.clone().into()], ..Launch::default() };
            on_path = Command::new(&launch).ok().filter(|_| self.cgroup.is_none());
        }
        let running = processes.into_iter().map(|pid| Program::running(pid.main_thread()));
        running
            .chain(on_path.map(|it| Program::to_start(&it.program, it.environment().to_vec())))
            .collect()
    }

    /// For a traced command that would lose its perf events at its exec.
    pub fn privilege_warning(&self, target: &Target) -> Option<String> {
        if target.attaches() || target.is_system_wide() {
            return None;
        }
        let command = self.command.as_ref()?;
        let (uid, gid) = command.ids();
        privileged::before_perf(&command.program, uid, gid)
    }

    /// Forks any command, which then waits.
    pub fn launch(self, target: &Target, destination: &Path) -> Result<Running> {
        let inherited = Inherited::take_over()?;
        let launched = match &self.command {
            None => None,
            // The detector must not be left to the command as a child of its own.
            Some(command) if command.daemon.is_some() => {
                let child = Suspended::fork(command, &inherited)?;
                Some((GroupSignalDetector::fork()?, child))
            }
            Some(command) => {
                Some((GroupSignalDetector::fork()?, Suspended::fork(command, &inherited)?))
            }
        };
        let scope = match (&self.attached, &launched) {
            (Some(attached), _) => attached.scope(),
            (None, Some((_, child))) if !target.is_system_wide() => Scope::Launched(child.pid()),
            _ => Scope::System {
                uid: target.uid,
                cgroup: self.cgroup,
                name: target.name.clone(),
                excluded: readers_of(destination)
                    .into_iter()
                    .chain(launched.as_ref().map(|(detector, _)| detector.pid()))
                    .collect(),
                launched: launched.as_ref().map(|(_, child)| child.pid()),
            },
        };
        Ok(Running { scope, launched, attached: self.attached, inherited })
    }
}

/// What is traced, with any command forked and suspended.
pub struct Running {
    pub scope: Scope,
    launched: Option<(GroupSignalDetector, Suspended)>,
    attached: Option<Attached>,
    inherited: Inherited,
}

impl Running {
    pub fn launched_pid(&self) -> Option<Pid> {
        self.launched.as_ref().map(|(_, child)| child.pid())
    }

    /// Lets any command run. `remote` ends the capture.
    pub fn release(
        self,
        config: &Config,
        is_filtered: bool,
        remote: Box<dyn Fn(Order) -> Progress + Send>,
    ) -> Result<(Supervisor, Inherited)> {
        let target = &config.target;
        self.attachment_lines(config).iter().for_each(note);
        let mut exit = None;
        let watched = match (self.launched, self.attached) {
            (Some((group_signals, child)), attached) => {
                self.inherited.leave_descriptors_to_target();
                if target.is_daemonized() {
                    // The command is no child of ours then, and the tracing ends with its last thread.
                    child.release(is_filtered)?;
                    Watched::Nothing
                } else {
                    exit = Some(child.handle()?);
                    let is_timer = target.is_system_wide()
                        || (attached.is_some() && !target.traces_command_too);
                    let watch = if is_timer { Watched::Timer } else { Watched::Child };
                    watch(child.release(is_filtered)?, group_signals)
                }
            }
            (None, Some(attached)) => Watched::Attached(attached),
            (None, None) => Watched::Nothing,
        };
        let supervisor =
            Supervisor::start(watched, exit, &self.inherited, target.interruption, remote)?;
        Ok((supervisor, self.inherited))
    }

    /// Said once tracing is in effect, so that a script can wait for it.
    fn attachment_lines(&self, config: &Config) -> Vec<String> {
        match (config.remarks.attachment, &self.scope) {
            (Attachment::OneLine, Scope::System { .. }) => vec!["tracing; Ctrl-C stops".into()],
            (Attachment::OneLine, Scope::Listed { .. }) => {
                let line = match self.scope.threads().as_slice() {
                    [(_, only)] => format!("attached to {only}; Ctrl-C detaches"),
                    threads => format!("attached to {} threads; Ctrl-C detaches", threads.len()),
                };
                let attached =
                    if config.target.descendants { None } else { self.attached.as_ref() };
                attached.and_then(untraced_children).into_iter().chain([line]).collect()
            }
            (Attachment::LinePerProcess, Scope::Listed { processes, threads }) => {
                let whole = processes.iter().map(|&pid| match procfs::threads(pid).len() {
                    0 | 1 => format!("Process {pid} attached"),
                    count => format!("Process {pid} attached with {count} threads"),
                });
                whole
                    .chain(threads.iter().map(|(_, tid)| format!("Process {tid} attached")))
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

/// For a target whose workers would go unseen without a word.
fn untraced_children(attached: &Attached) -> Option<String> {
    let what = match attached.untraced_children() {
        0 => return None,
        1 => "1 child that already runs is".into(),
        count => format!("{count} children that already run are"),
    };
    Some(format!("{what} not traced; add --descendants"))
}
