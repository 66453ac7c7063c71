//! The suspended fork: a child that waits, just before its exec, until tracing is ready.

use std::ffi::{CString, c_char};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{self, ForkResult};

use super::command::{Identity, c_strings, cannot_run};
use super::{Command, Inherited};
use crate::model::Pid;
use crate::os::procfs;

/// Dropping it ends the child, which has then run nothing.
pub struct Suspended {
    pid: Pid,
    handle: OwnedFd,
    program: PathBuf,
    /// A byte here releases the child; the end of the pipe tells it to give up.
    gate: Option<File>,
    /// Carries a byte once the child is ready. Then it carries exec's errno, or closes when exec succeeds.
    report: File,
    running: bool,
    /// Otherwise its end is what rtrace's caller sees, so it is left to end by itself.
    is_our_child: bool,
    /// The trace then shows a failed exec, and the child itself gives the message.
    is_failure_traced: bool,
}

impl Suspended {
    pub fn fork(command: &Command, inherited: &Inherited) -> Result<Self> {
        let is_failure_traced = command.exec_failure == super::ExecFailure::Traced;
        let program = CString::new(command.program.as_os_str().as_bytes())?;
        let (arguments, environment) =
            (c_strings(&command.arguments)?, c_strings(&command.environment)?);
        let pointers = |strings: &[CString]| -> Vec<*const c_char> {
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
        };
        let (argv, envp) = (pointers(&arguments), pointers(&environment));
        let (gate_exit, gate) = unistd::pipe2(OFlag::O_CLOEXEC).context("cannot make a pipe")?;
        let (report, reporter) = unistd::pipe2(OFlag::O_CLOEXEC).context("cannot make a pipe")?;

        crate::os::own_process::await_one_thread()?;
        // SAFETY: this process has one thread, and the child leaves only by exec or _exit.
        let forked =
            unsafe { command.daemon.map_or_else(|| unistd::fork(), |daemon| daemon.fork()) };
        match forked.context("cannot start a process")? {
            ForkResult::Parent { child } => {
                drop(reporter);
                Self {
                    pid: Pid(child.as_raw() as u32),
                    handle: procfs::pidfd(Pid(child.as_raw() as u32))
                        .context("cannot watch the target")?,
                    program: command.program.clone(),
                    gate: Some(gate.into()),
                    report: report.into(),
                    running: false,
                    is_our_child: command.daemon.is_none(),
                    is_failure_traced,
                }
                .once_ready()
            }
            ForkResult::Child => {
                drop(gate);
                let (mut reporter, mut is_filtered) = (File::from(reporter), [0]);
                const ANYONE: i32 = -1;
                admit_tracers_below(command.daemon.map_or(unistd::getppid().as_raw(), |_| ANYONE));
                let _ = reporter.write_all(&[0]);
                let changed_signals = inherited.changed_signals();
                if File::from(gate_exit).read_exact(&mut is_filtered).is_ok() {
                    admit_tracers_below(0);
                    let errno = command
                        .identity
                        .as_ref()
                        .map_or(Ok(()), assume)
                        .err()
                        .unwrap_or_else(|| {
                            if command.writes_to_stderr {
                                let _ = unistd::dup2_stdout(std::io::stderr());
                            }
                            inherited.restore(changed_signals);
                            if let (Some(filter), [1]) = (&command.seccomp_filter, is_filtered)
                                && let Err(errno) = install(filter)
                            {
                                return errno;
                            }
                            // SAFETY: all three point to live strings, and both lists end in NULL.
                            unsafe { libc::execve(program.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
                            Errno::last()
                        });
                    if is_failure_traced {
                        crate::error::note(format_args!("exec: {}", errno.desc()));
                    } else {
                        let _ = reporter.write_all(&(errno as i32).to_ne_bytes());
                    }
                }
                // SAFETY: _exit runs none of the parent's clean-up.
                unsafe { libc::_exit(if is_failure_traced { 1 } else { 127 }) }
            }
        }
    }

    fn once_ready(mut self) -> Result<Self> {
        self.report
            .read_exact(&mut [0])
            .context("the process that was to run the command has ended")?;
        Ok(self)
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Becomes readable at the child's end.
    pub fn handle(&self) -> Result<OwnedFd> {
        self.handle.try_clone().context("cannot watch the target")
    }

    /// Lets the child exec, with or without its command's seccomp filter. Waits until it has,
    /// unless its failure is traced.
    pub fn release(mut self, is_filtered: bool) -> Result<Pid> {
        // The write fails only if the child was killed, which its status will tell.
        let _ = self.gate.take().map(|mut gate| gate.write_all(&[is_filtered.into()]));
        let mut errno = [0; 4];
        if !self.is_failure_traced && self.report.read_exact(&mut errno).is_ok() {
            return Err(cannot_run(
                self.program.as_os_str(),
                Errno::from_raw(i32::from_ne_bytes(errno)),
            ));
        }
        self.running = true;
        Ok(self.pid)
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        if !self.running && self.is_our_child {
            // SAFETY: the call is given no information to read.
            unsafe {
                libc::syscall(
                    libc::SYS_pidfd_send_signal,
                    self.handle.as_raw_fd(),
                    libc::SIGKILL,
                    0_usize,
                    0,
                )
            };
            let _ = waitid(Id::PIDFd(self.handle.as_fd()), WaitPidFlag::WEXITED);
        }
    }
}

/// Yama otherwise admits only an ancestor, and the ptrace engine's holder is a sibling. Zero stands
/// for none. Without Yama the call fails, and is not needed.
fn admit_tracers_below(pid: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, pid as libc::c_ulong, 0, 0, 0) };
}

fn assume(identity: &Identity) -> nix::Result<()> {
    unistd::setgroups(&identity.groups)?;
    unistd::setgid(identity.gid)?;
    unistd::setuid(identity.uid)
}

/// Only an administrator may have a filter and still gain privileges.
fn install(filter: &[libc::sock_filter]) -> nix::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let install = || {
        // SAFETY: the kernel only reads the program, which is live.
        Errno::result(unsafe {
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program)
        })
    };
    install().or_else(|_| nix::sys::prctl::set_no_new_privs().and_then(|()| install())).map(drop)
}
