//! From the options to what is traced.

use std::path::Path;

use anyhow::Result;

use crate::config::Target;
use crate::probe::Program;
use crate::target::{
    Attached, Cgroup, Command, GroupSignalDetector, Inherited, Scope, Suspended, privileged,
    readers_of,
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
            cgroup: target.cgroup.as_deref().map(Cgroup::open).transpose()?,
            command: target.command.as_ref().map(Command::new).transpose()?,
        })
    }

    /// Where to look for the files that events name.
    pub fn programs(&self) -> Vec<Program> {
        if let Some(attached) = &self.attached {
            let mut threads = attached.scope().threads();
            threads.dedup_by_key(|(pid, _)| *pid);
            return threads.into_iter().map(|(_, tid)| Program::running(tid)).collect();
        }
        vec![match &self.command {
            Some(command) => Program::to_start(&command.program, command.environment().to_vec()),
            None => Program::in_general(),
        }]
    }

    /// Forks any command, which then waits.
    pub fn launch(
        &self,
        inherited: &Inherited,
    ) -> Result<Option<(GroupSignalDetector, Suspended)>> {
        let Some(command) = &self.command else { return Ok(None) };
        if command.daemon.is_some() {
            // The detector must not be left to the command as a child of its own.
            let child = Suspended::fork(command, inherited)?;
            return Ok(Some((GroupSignalDetector::fork()?, child)));
        }
        Ok(Some((GroupSignalDetector::fork()?, Suspended::fork(command, inherited)?)))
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

    pub fn into_scope(
        self,
        target: &Target,
        launched: Option<&(GroupSignalDetector, Suspended)>,
        destination: &Path,
    ) -> (Option<Attached>, Scope) {
        let scope = match (&self.attached, launched) {
            (Some(attached), _) => attached.scope(),
            (None, Some((_, child))) if !target.is_system_wide() => Scope::Launched(child.pid()),
            _ => Scope::System {
                uid: target.uid,
                cgroup: self.cgroup,
                excluded: readers_of(destination)
                    .into_iter()
                    .chain(launched.map(|(group_signals, _)| group_signals.pid()))
                    .collect(),
                launched: launched.map(|(_, child)| child.pid()),
            },
        };
        (self.attached, scope)
    }
}

/// Said once tracing is in effect, so that a script can wait for it.
pub fn describe(scope: &Scope) -> String {
    match scope {
        Scope::System { .. } => "tracing; Ctrl-C stops".into(),
        _ => match scope.threads().as_slice() {
            [(_, only)] => format!("attached to {only}; Ctrl-C detaches"),
            threads => format!("attached to {} threads; Ctrl-C detaches", threads.len()),
        },
    }
}

/// The same for each process or thread that was asked for.
pub fn describe_each(scope: &Scope) -> Vec<String> {
    let Scope::Listed { processes, threads } = scope else { return Vec::new() };
    let whole = processes.iter().map(|&pid| match crate::os::procfs::threads(pid).len() {
        0 | 1 => format!("Process {pid} attached"),
        count => format!("Process {pid} attached with {count} threads"),
    });
    whole.chain(threads.iter().map(|(_, tid)| format!("Process {tid} attached"))).collect()
}

/// For a target whose workers would go unseen without a word.
pub fn untraced_children(attached: &Attached) -> Option<String> {
    let what = match attached.untraced_children() {
        0 => return None,
        1 => "1 child that already runs is".into(),
        count => format!("{count} children that already run are"),
    };
    Some(format!("{what} not traced; add --descendants"))
}
