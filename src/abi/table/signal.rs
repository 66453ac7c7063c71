//! Calls on signals, clocks and timers.

use crate::abi::Call;
use crate::abi::layouts::*;
use crate::abi::names::{file, process, signal as names, system};
use crate::abi::short::*;

pub const TIMER_FLAGS: Type = flags(&system::TIMER_FLAGS);
pub const TIMERFD_FLAGS: Type = flags(&file::TIMERFD);
pub const MASK_CHANGE: Type = one_of(&names::MASK_CHANGE);
pub const TAKEN_SIGNAL: Returns = Returns::Explained("", Style::Signal);
const INTERVAL_TIMER: Type = one_of(&system::INTERVAL_TIMER);
pub const CLOCK_STATE: Returns = Returns::Explained("", Style::Enum(&system::CLOCK_STATE));

pub const CALLS: &[Call] = calls! {
    rt_sigaction [SIGNAL] (signum: SIGNO, act: input(&SIGACTION), oldact: output(&SIGACTION), sigsetsize: ULONG);
    rt_sigprocmask [SIGNAL] (how: MASK_CHANGE, set: mask_in(3), oldset: Choice(Selector::Argument(3, WHOLE), &[(8, output(&SIGSET))], &ADDRESS), sigsetsize: ULONG);
    rt_sigpending [SIGNAL] (set: Buffer(Out, Count::AtMost(1, 8), Content::SignalSet), sigsetsize: ULONG);
    rt_sigsuspend [SIGNAL] (mask: mask_in(1), sigsetsize: ULONG);
    rt_sigtimedwait [SIGNAL] (set: mask_in(3), info: output(&SIGINFO), timeout: input(&TIMESPEC), sigsetsize: ULONG) -> TAKEN_SIGNAL;
    rt_sigqueueinfo [SIGNAL PROCESS] (tgid: INT, sig: SIGNO, info: input(&SIGINFO));
    rt_tgsigqueueinfo [SIGNAL PROCESS] (tgid: INT, tid: INT, sig: SIGNO, info: input(&SIGINFO));
    rt_sigreturn [SIGNAL] (frame: SignalFrame);
    sigaltstack [SIGNAL] (ss: input(&SIGNAL_STACK), old_ss: output(&SIGNAL_STACK));
    kill [SIGNAL PROCESS] (pid: INT, sig: SIGNO);
    tkill [SIGNAL PROCESS] (tid: INT, sig: SIGNO);
    tgkill [SIGNAL PROCESS] (tgid: INT, tid: INT, sig: SIGNO);
    pidfd_send_signal [DESC SIGNAL PROCESS] (pidfd: FD, sig: SIGNO, info: input(&SIGINFO), flags: flags(&process::PIDFD_SIGNAL));
    signalfd [DESC SIGNAL] (fd: FD, mask: mask_in(2), sigsetsize: ULONG) -> NEW_FD;
    signalfd4 [DESC SIGNAL] (fd: FD, mask: mask_in(2), sigsetsize: ULONG, flags: flags(&file::SIGNALFD)) -> NEW_FD;
    pause [SIGNAL] ();
    restart_syscall [] ();

    time [CLOCK] (tloc: output(&special(Width::Long, Notation::Seconds))) -> Returns::Time;
    gettimeofday [CLOCK] (tv: output(&TIMEVAL), tz: output(&TIMEZONE));
    settimeofday [CLOCK] (tv: input(&TIMEVAL), tz: input(&TIMEZONE));
    adjtimex [CLOCK] (buf: output(&TIMEX)) -> CLOCK_STATE;
    clock_adjtime [CLOCK] (clockid: CLOCK_ID, buf: output(&TIMEX)) -> CLOCK_STATE;
    clock_gettime [CLOCK] (clockid: CLOCK_ID, tp: output(&TIMESPEC));
    clock_settime [CLOCK] (clockid: CLOCK_ID, tp: input(&TIMESPEC));
    clock_getres [CLOCK] (clockid: CLOCK_ID, res: output(&TIMESPEC));
    nanosleep [] (req: input(&TIMESPEC), rem: Pointer(OutIfInterrupted, &TIMESPEC));
    clock_nanosleep [] (clockid: CLOCK_ID, flags: TIMER_FLAGS, req: input(&TIMESPEC), rem: Pointer(OutIfInterrupted, &TIMESPEC));
    alarm [] (seconds: UINT);
    getitimer [] (which: INTERVAL_TIMER, curr_value: output(&ITIMERVAL));
    setitimer [] (which: INTERVAL_TIMER, new_value: input(&ITIMERVAL), old_value: output(&ITIMERVAL));
    timer_create [] (clockid: CLOCK_ID, sevp: input(&SIGEVENT), timerid: output(&INT));
    timer_settime [] (timerid: INT, flags: TIMER_FLAGS, new_value: input(&ITIMERSPEC), old_value: output(&ITIMERSPEC));
    timer_gettime [] (timerid: INT, curr_value: output(&ITIMERSPEC));
    timer_getoverrun [] (timerid: INT);
    timer_delete [] (timerid: INT);
    timerfd_create [DESC] (clockid: CLOCK_ID, flags: TIMERFD_FLAGS) -> NEW_FD;
    timerfd_settime [DESC] (fd: FD, flags: TIMERFD_FLAGS, new_value: input(&ITIMERSPEC), old_value: output(&ITIMERSPEC));
    timerfd_gettime [DESC] (fd: FD, curr_value: output(&ITIMERSPEC));
};
