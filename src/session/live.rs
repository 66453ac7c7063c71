//! A capture as a source of records.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::Selection;
use super::machine::MachineWatch;
use super::outsiders::Outsiders;
use super::pipeline::{Pipeline, Reach, Setup, Source};
use super::prelude::{self, InProgress};
use super::request::Interest;
use super::subject::Running;
use crate::answers::Observer;
use crate::capture::Capture;
use crate::config::{Config, Recording};
use crate::error::note;
use crate::model::{BlockedCall, Body, Clock, Pid, Record, Tid, Timestamp, Wants};
use crate::os::memory_keeper::MemoryKeeper;
use crate::output::Output;
use crate::probe::Coverage;
use crate::requests::Traffic;
use crate::symbols::{Environment, Mode};
use crate::target::{End, Order, Scope};
use crate::why::Explainer;

/// A capture that has started, with any command still suspended.
pub struct Session<'a> {
    pub config: &'a Config,
    pub selection: Selection,
    pub clock: Clock,
    /// No record is older.
    pub(super) began: Timestamp,
    pub(super) capture: Capture,
    pub(super) blocked: Vec<BlockedCall>,
    pub(super) running: Running,
    /// Whether the launched command is to install its seccomp filter.
    pub(super) is_filtered: bool,
    pub(super) is_ptrace: bool,
    pub(super) coverage: Coverage,
    pub(super) interest: Interest,
    pub(super) keeper: Option<Rc<MemoryKeeper>>,
}

impl Session<'_> {
    /// Those that are traced before any event.
    pub fn first_threads(&self) -> Vec<Tid> {
        let mut threads: Vec<_> =
            self.running.scope.threads().into_iter().map(|(_, tid)| tid).collect();
        if self.config.target.traces_command_too {
            threads.extend(self.running.launched_pid().map(Pid::main_thread));
        }
        threads
    }

    pub fn has_attached(&self) -> bool {
        !matches!(self.running.scope, Scope::Launched(_))
    }

    /// Whether another thread should write the events, beside those that make, drain and decode them.
    /// Not where decoding can wait for a JIT's names, since what came before must be shown meanwhile.
    pub fn has_spare_cpu(&self) -> bool {
        self.interest != Interest::Names && crate::os::procfs::allowed_cpu_count() >= 4
    }

    /// Lets the target run, until the capture ends or the observers can use no more. `destination` is
    /// what the output is called in messages.
    pub fn run(
        mut self,
        observers: Vec<&mut dyn Observer>,
        output: &Rc<RefCell<Output>>,
        destination: &str,
    ) -> Result<End> {
        let (config, has_attached) = (self.config, self.has_attached());
        let scope = &self.running.scope;
        let setup = Setup {
            config,
            selection: &self.selection,
            criteria: self.selection.criteria(config, self.clock.now()),
            environment: environment(config, &self.selection, self.clock, output, self.is_ptrace)
                .with_keeper(self.keeper.take()),
            has_attached,
            explainer: config
                .captured_wants()
                .contains(Wants::CAUSES)
                .then(|| Explainer::new(self.clock)),
            traffic: config
                .events
                .requests
                .then(|| Traffic::new(config.shows_secrets(), has_attached)),
            excluded: if let Scope::System { excluded, .. } = scope {
                excluded.clone()
            } else {
                Vec::new()
            },
        };
        if matches!(scope, Scope::Listed { .. }) && self.coverage.needs_mappings() {
            scope.processes().into_iter().for_each(|(pid, tid)| self.coverage.inspect(pid, tid));
        }
        let source = Live {
            watch: MachineWatch::new(),
            capture: self.capture,
            in_progress: InProgress::new(self.blocked),
            outsiders: Outsiders::default(),
            coverage: self.coverage,
            passes_mappings: self.interest == Interest::Names,
            names_network: config.captured_wants().contains(Wants::ARGUMENTS),
        };
        let settings = setup.timeline_settings();
        let mut pipeline = Pipeline::new(setup, &settings, observers, output);
        self.interest
            .prelude(scope, config.captured_wants())
            .read(scope, |record| pipeline.push(record));
        pipeline.push(&Record::made_up(
            self.began,
            Pid(0),
            Tid(0),
            Body::Machine(&source.watch.machine),
        ));
        if self.selection.captured().switches.is_some() && !self.is_ptrace {
            prelude::read_sleeps(scope, self.began, |record| pipeline.push(record));
        }
        let (supervisor, _inherited) =
            self.running.release(config, self.is_filtered, source.capture.remote())?;
        let is_cut_short = pipeline.run(source);
        let output = &mut *output.borrow_mut();
        let written = output.finish().with_context(|| {
            format!("cannot write the trace to {destination}, so tracing has ended")
        });
        output.warnings.iter().for_each(note);
        let is_failure_ours = is_cut_short.is_err() || !config.destination.is_expendable;
        let is_cut_short =
            match is_cut_short.and_then(|is_cut_short| written.map(|()| is_cut_short)) {
                Ok(is_cut_short) => is_cut_short,
                Err(error) => {
                    note(format_args!("{error:#}"));
                    let end = supervisor.finish();
                    return Ok(if is_failure_ours { End::Status(1) } else { end });
                }
            };
        if output.totals.lost > 0 {
            note(format_args!(
                "lost {} events; if the rings overflowed, ask for larger ones with -m, or trace less",
                output.totals.lost
            ));
        }
        Ok(if is_cut_short && config.capture.leaves_at_call_limit {
            End::Status(0)
        } else {
            supervisor.finish()
        })
    }
}

fn environment(
    config: &Config,
    selection: &Selection,
    clock: Clock,
    output: &Rc<RefCell<Output>>,
    holds_up_target: bool,
) -> Environment {
    let output = output.clone();
    let before_waiting = Box::new(move || output.borrow_mut().flush());
    // Unwinding needs to know of a JIT's code, as a live trace does.
    let only_copies = |it: &Recording| it.keeps_copies || !selection.has_dwarf_stacks();
    let only_records =
        config.questions.is_empty() && config.recording.as_ref().is_some_and(only_copies);
    let mode =
        if only_records { Mode::Record } else { Mode::Live { before_waiting, holds_up_target } };
    Environment::new(mode, clock)
        .with_interpreters(!config.events.native_only, config.events.no_native)
}

struct Live {
    capture: Capture,
    in_progress: InProgress,
    outsiders: Outsiders,
    coverage: Coverage,
    watch: MachineWatch,
    passes_mappings: bool,
    names_network: bool,
}

impl Source for Live {
    fn advance(&mut self, mut each: impl FnMut(&Record<'_>)) -> Result<Reach> {
        self.watch.is_current = !self.names_network;
        let mut pass = |record: &Record<'_>| {
            if self.watch.has_news_for(record) {
                each(&Record { body: Body::Machine(&self.watch.machine), ..*record });
            }
            each(record);
        };
        let now = self.capture.advance(|record| {
            if !self.in_progress.is_empty() {
                self.in_progress.release(record.time, &mut pass);
                self.in_progress.observe(record);
            }
            self.coverage.observe(record);
            match record.body {
                Body::StrayTrap { .. } | Body::UnprobedCode(_) => {}
                Body::Mapping(_) if !self.passes_mappings => {}
                Body::Switch { is_outsider: true, .. } if self.passes_mappings => {
                    self.outsiders.introduce(record, &mut pass);
                    pass(record);
                }
                _ => pass(record),
            }
        })?;
        self.in_progress.release(now, pass);
        Ok(if now == Timestamp(u64::MAX) { Reach::End(Timestamp(0)) } else { Reach::SoFar(now) })
    }

    fn stop(&mut self) {
        self.capture.remote()(Order::Stop);
    }

    fn finish(self) -> Vec<String> {
        let warnings = self.capture.finish();
        self.coverage.finish();
        warnings
    }
}
