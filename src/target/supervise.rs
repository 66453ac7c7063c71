//! Waiting for the target's end and for signals, on a thread that output never blocks.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::time::ClockId;
use nix::unistd;

use super::{Attached, GroupSignalDetector, Inherited, children};
use crate::error::note;
use crate::model::Pid;
use crate::os::own_process;

/// How long a target may take to end after SIGTERM or SIGHUP before rtrace leaves it be.
const GRACE: Duration = Duration::from_secs(2);
/// How long the target's children may outlive it before the user is told why rtrace still runs.
const ORPHAN_NOTICE: Duration = Duration::from_secs(1);
/// Signals this close together are one request, as when timeout(1) signals rtrace and then its group.
const ONE_REQUEST: Duration = Duration::from_millis(250);
/// A trace of which nothing could be written for this long has a reader that is stalled.
const STALLED_AFTER: Duration = Duration::from_secs(1);
const TICK_MS: u16 = 50;

pub enum Watched {
    Child(Pid, GroupSignalDetector),
    /// A child that only says how long to trace something else.
    Timer(Pid, GroupSignalDetector),
    Attached(Attached),
    /// Only a signal ends the trace.
    Nothing,
}

/// What a fatal signal to rtrace does, where it is not just passed on to a launched command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// The command gets it too, and rtrace ends by it without waiting for the command.
    Detach,
    Ignore,
    IgnoreStopsToo,
}

/// What the capture is told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Stop when the last traced thread is gone.
    StopWhenIdle,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Running,
    Ended,
    CleanedUp,
}

/// How rtrace itself should end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Status(u8),
    Signal(i32),
}

pub struct Supervisor {
    thread: JoinHandle<End>,
    /// Closing it says that the trace is written.
    tracing: UnixStream,
}

impl Supervisor {
    /// `exit` is the handle of a watched child.
    pub fn start(
        watched: Watched,
        exit: Option<OwnedFd>,
        inherited: &Inherited,
        interruption: Option<Interruption>,
        order: Box<dyn Fn(Order) -> Progress + Send>,
    ) -> Result<Self> {
        let signals = SignalFd::with_flags(
            &inherited.watched,
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        )?;
        if interruption == Some(Interruption::IgnoreStopsToo) {
            // SAFETY: the disposition is no function.
            unsafe { libc::signal(libc::SIGTSTP, libc::SIG_IGN) };
        }
        let (tracing, written) = UnixStream::pair()?;
        let watch = Watch {
            watched,
            signals,
            exit,
            written: Some(written),
            order,
            interruption,
            asked_to_stop: None,
            end: None,
            deadline: None,
        };
        Ok(Self { thread: own_process::spawn("supervisor", || watch.run())?, tracing })
    }

    /// Waits for a launched target that outlives the trace.
    pub fn finish(self) -> End {
        drop(self.tracing);
        self.thread.join().unwrap_or(End::Status(1))
    }
}

struct Watch {
    watched: Watched,
    signals: SignalFd,
    /// Readable once the child has ended; dropped when it has been reaped or left.
    exit: Option<OwnedFd>,
    written: Option<UnixStream>,
    order: Box<dyn Fn(Order) -> Progress + Send>,
    interruption: Option<Interruption>,
    /// When the first signal came that was meant for rtrace itself.
    asked_to_stop: Option<Instant>,
    end: Option<End>,
    deadline: Option<(Instant, Overdue)>,
}

enum Overdue {
    LeaveTarget(Signal),
    ExplainWait,
    /// With how long the writing thread had run by then.
    GiveUpIfStalled(Signal, Option<Duration>),
}

impl Watch {
    fn run(mut self) -> End {
        while self.written.is_some() || self.exit.is_some() {
            let sources = [
                Some(self.signals.as_fd()),
                self.exit.as_ref().map(AsFd::as_fd),
                self.written.as_ref().map(AsFd::as_fd),
            ];
            let mut polls: Vec<_> =
                sources.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
            let _ = poll(&mut polls, TICK_MS);
            if self.written.is_some() && polls.last().and_then(PollFd::any) == Some(true) {
                self.written = None;
            }
            while let Ok(Some(info)) = self.signals.read_signal() {
                Signal::try_from(info.ssi_signo as i32)
                    .into_iter()
                    .for_each(|signal| self.on_signal(signal));
            }
            self.check_target();
            match self.deadline.take_if(|(time, _)| *time <= Instant::now()) {
                Some((_, Overdue::LeaveTarget(signal))) => {
                    note(format_args!(
                        "the target is still running after {signal}; leaving it untraced"
                    ));
                    (self.exit, self.end) = (None, Some(End::Signal(signal as i32)));
                    (self.order)(Order::Stop);
                }
                Some((_, Overdue::ExplainWait))
                    if self.interruption.is_none()
                        && (self.order)(Order::StopWhenIdle) == Progress::Running =>
                {
                    note(
                        "the target has ended, but processes that it started are still traced; Ctrl-C stops",
                    );
                }
                Some((_, Overdue::GiveUpIfStalled(signal, spent))) if self.written.is_some() => {
                    let is_cleaned_up = (self.order)(Order::Stop) == Progress::CleanedUp;
                    if is_cleaned_up && time_spent_writing() == spent {
                        note_unless_blocked(
                            "interrupted again; the rest of the trace is not written",
                        );
                        End::Signal(signal as i32).carry_out();
                    }
                    self.watch_for_stall(signal);
                }
                _ => {}
            }
        }
        self.end.unwrap_or(End::Status(0))
    }

    fn watch_for_stall(&mut self, signal: Signal) {
        let overdue = Overdue::GiveUpIfStalled(signal, time_spent_writing());
        self.deadline = Some((Instant::now() + STALLED_AFTER, overdue));
    }

    fn on_signal(&mut self, signal: Signal) {
        if matches!(self.interruption, Some(Interruption::Ignore | Interruption::IgnoreStopsToo)) {
            return;
        }
        let (Watched::Child(pid, group_signals) | Watched::Timer(pid, group_signals), Some(_)) =
            (&self.watched, &self.exit)
        else {
            (self.order)(Order::Stop);
            if self.asked_to_stop.get_or_insert_with(Instant::now).elapsed() > ONE_REQUEST
                && !matches!(self.deadline, Some((_, Overdue::GiveUpIfStalled(..))))
            {
                self.watch_for_stall(signal);
            }
            // Ctrl-C is the usual way to end a trace that has no end of its own.
            let is_fatal = signal != Signal::SIGINT || self.interruption.is_some();
            self.end = self.end.or(is_fatal.then_some(End::Signal(signal as i32)));
            return;
        };
        let child = unistd::Pid::from_raw(pid.0 as i32);
        if group_signals.also_got(signal) && unistd::getpgid(Some(child)) == Ok(unistd::getpgrp()) {
            discard_pending(signal);
        } else {
            let _ = kill(child, signal);
        }
        if self.interruption.is_some() {
            (self.exit, self.end) = (None, Some(End::Signal(signal as i32)));
            (self.order)(Order::Stop);
        } else if matches!(signal, Signal::SIGTERM | Signal::SIGHUP) && self.deadline.is_none() {
            self.deadline = Some((Instant::now() + GRACE, Overdue::LeaveTarget(signal)));
        }
    }

    fn check_target(&mut self) {
        match &self.watched {
            Watched::Child(pid, _) | Watched::Timer(pid, _) => {
                let Some(status) = children::tend(self.exit.is_some().then_some(*pid)) else {
                    return;
                };
                let exited =
                    libc::WIFEXITED(status).then(|| End::Status(libc::WEXITSTATUS(status) as u8));
                (self.exit, self.end) =
                    (None, exited.or(Some(End::Signal(libc::WTERMSIG(status)))));
                let awaits_children =
                    self.deadline.is_none() && matches!(self.watched, Watched::Child(..));
                self.deadline =
                    awaits_children.then(|| (Instant::now() + ORPHAN_NOTICE, Overdue::ExplainWait));
                (self.order)(if awaits_children { Order::StopWhenIdle } else { Order::Stop });
            }
            Watched::Attached(attached) if attached.are_gone() => {
                (self.order)(Order::StopWhenIdle);
            }
            _ => {}
        }
    }
}

/// A sender that signalled us and then our group has left a second copy.
fn discard_pending(signal: Signal) {
    let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the set and the time are live values, and no information is asked for.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), std::ptr::null_mut(), &now) };
}

/// The stalled reader may be that of standard error.
fn note_unless_blocked(message: &'static str) {
    let _ = std::thread::Builder::new().spawn(move || note(message));
    std::thread::sleep(Duration::from_millis(TICK_MS.into()));
}

/// How long the thread that writes the trace has run.
fn time_spent_writing() -> Option<Duration> {
    // The kernel numbers a thread's own clock by its id.
    let clock = !(std::process::id() as libc::clockid_t) << 3 | 6;
    ClockId::from_raw(clock).now().ok().map(Duration::from)
}

impl End {
    pub fn carry_out(self) -> ! {
        let status = match self {
            Self::Status(status) => status.into(),
            Self::Signal(signal) => {
                // A core file of ours would replace the target's.
                let _ = nix::sys::prctl::set_dumpable(false);
                let _ = SigSet::empty().thread_set_mask();
                // SAFETY: the default disposition is no function.
                unsafe {
                    libc::signal(signal, libc::SIG_DFL);
                    libc::raise(signal);
                }
                128 + signal
            }
        };
        std::process::exit(status)
    }
}
