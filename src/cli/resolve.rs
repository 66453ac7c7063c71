//! From the main command's options to a `Config`. Strace mode and `script` share these steps.

use anyhow::Result;

use super::strace::values::Timestamps;
use super::trace::{Colour, Engine, ShowArgs, TraceArgs};
use super::values::all_ids;
use crate::answers::Question;
use crate::answers::summary::{self, SummaryKey, TableOptions};
use crate::capture;
use crate::config::{
    Attachment, Capturing, Config, Destination, Events, Filters, Recording, Remarks, Target,
};
use crate::decode::syscall;
use crate::model::{DescriptorDetails, Messages, Statuses};
use crate::output::{self, Extras, Format, HexMode, TimeStyle};
use crate::spec::{StackMode, Terms};
use crate::target::Launch;

impl TraceArgs {
    /// Refuses the combinations that clap cannot express.
    pub fn into_config(mut self) -> Result<Config> {
        self.settle()?;
        let explains_calls = self.show.answers.wall_time
            && self.show.duration.is_some()
            && !self.show.answers.requests;
        self.no_syscalls |= self.show.answers.stands_alone()
            && self.events.is_empty()
            && !self.io_uring
            && !explains_calls;
        let table = self.strace.shapes_table().then(|| self.strace.table(true));
        let mut config = self.unchecked_config(table);
        let hides = |message| {
            self.quiet > 1 || self.no_syscalls || self.strace.qualifiers.silences(message)
        };
        config.filters.criteria.hide_exits = hides(Messages::EXIT);
        config.filters.criteria.hide_superseded = hides(Messages::SUPERSEDED);
        if self.waits
            || (self.no_syscalls
                && config.events.specs.is_empty()
                && !config.events.requests
                && self.format == Format::Csv)
        {
            config.omit_events();
        }
        super::checks::main_command(&self, &config)?;
        Ok(config)
    }

    /// `table` is the layout of any summary.
    pub(super) fn unchecked_config(&self, table: Option<TableOptions>) -> Config {
        let strace = &self.strace;
        let mut config = Config {
            target: self.target(),
            events: self.events(),
            capture: Capturing {
                engine: self.engine.chosen(),
                clock: self.clock,
                ring_size: self.ring_size,
                seccomp: self.seccomp,
                detaches_at_exec: strace.detach_on.is_some(),
                kills_on_exit: strace.kill_on_exit,
                ..Capturing::default()
            },
            decoding: syscall::Options {
                limit: self.string_limit,
                descriptors: DescriptorDetails::of_level(self.describe.into()),
                ..Default::default()
            },
            filters: Filters {
                paths: self.paths.clone(),
                delay: self.delay,
                switch_on: self.switch_on.clone(),
                switch_off: self.switch_off.clone(),
                ..Filters::default()
            },
            recording: self.record.clone().map(|path| Recording {
                path,
                uses_cache: true,
                keeps_copies: false,
                questions: Vec::new(),
            }),
            output: self.layout(),
            destination: Destination {
                path: self.output.clone(),
                appends: strace.appends,
                is_file_per_thread: strace.output_separately,
                ..Destination::default()
            },
            remarks: remarks(self.quiet > 0, self.verbosity),
            ..Config::default()
        };
        self.flight.apply(&mut config.filters);
        let criteria = &mut config.filters.criteria;
        criteria.statuses = strace.qualifiers.statuses.filter(|statuses| !statuses.is_all());
        criteria.most_calls = strace.syscall_limit;
        let mut summary = self.show.summary();
        if self.summary_only || self.trace_and_totals {
            summary.get_or_insert_default();
        }
        let summary = summary.map(|summary| summary::Options { table, ..summary });
        self.show.apply(&mut config, summary, self.trace_and_totals);
        if let Some(chosen) = strace.qualifiers.descriptor_details {
            config.decoding.descriptors = chosen;
        }
        if self.show.time == 0 {
            config.output.time = Timestamps::style(&strace.timestamps).or(config.output.time);
        }
        config
    }

    fn target(&self) -> Target {
        let launch = || Launch {
            words: self.command.clone(),
            variables: self.environment.clone(),
            user: self.user.clone(),
            argv0: self.strace.argv0.clone(),
            daemon: self.strace.daemonize,
            ..Launch::default()
        };
        Target {
            command: (!self.command.is_empty()).then(launch),
            pids: all_ids(&self.pids),
            tids: all_ids(&self.tids),
            descendants: self.descendants,
            all: self.all,
            uid: self.uid,
            cgroup: self.groups.group(self.cgroup.as_deref()),
            name: self.groups.comm.clone(),
            cpus: self.cpu.clone().map(|cpus| cpus.0),
            ignores_new_children: self.no_inherit,
            traces_command_too: false,
            interruption: self.strace.interruption,
        }
    }

    fn events(&self) -> Events {
        let faults = self.faults.as_deref().map(|kind| match kind {
            "maj" => "major-faults",
            "min" => "minor-faults",
            _ => "major-faults,minor-faults",
        });
        let terms = Terms {
            call_graph: self.stacks.then_some(StackMode::Dwarf),
            max_stack: self.max_stack,
            deref: self.deref,
            ..Terms::default()
        };
        Events {
            specs: self.events.iter().cloned().chain(faults.map(String::from)).collect(),
            no_syscalls: self.no_syscalls,
            io_uring: self.io_uring,
            terms: self.call_graph.clone().unwrap_or_default().over(&terms),
            qualifiers: self.strace.qualifiers.clone(),
            native_only: self.native_only,
            no_native: self.no_native,
            ..Events::default()
        }
    }

    fn layout(&self) -> output::Options {
        let strace = &self.strace;
        output::Options {
            format: self.format,
            columns: self.fields.clone(),
            result_column: strace.columns as usize,
            constants: strace.constants,
            extras: Extras {
                number: strace.syscall_number,
                instruction_pointer: strace.instruction_pointer,
                argument_names: strace.arg_names,
            },
            ..output::Options::default()
        }
    }
}

pub(super) fn remarks(is_quiet: bool, verbosity: u8) -> Remarks {
    let attachment = if is_quiet { Attachment::Unsaid } else { Attachment::OneLine };
    Remarks { attachment, omits_advice: is_quiet, omits_side_effects: false, verbosity }
}

impl Engine {
    pub(super) fn chosen(self) -> Option<capture::Engine> {
        match self {
            Self::Auto => None,
            Self::Kernel => Some(capture::Engine::Kernel),
            Self::Ptrace => Some(capture::Engine::Ptrace),
        }
    }
}

impl ShowArgs {
    pub(super) fn summary(&self) -> Option<summary::Options> {
        let options = summary::Options {
            per_thread: self.summary || self.with_summary,
            errnos: self.errno_summary,
            keys: self.breakdown.summary_by.clone(),
            has_histograms: self.breakdown.histogram,
            interval: if self.answers.heap.is_some() { None } else { self.breakdown.interval },
            table: None,
        };
        (options.per_thread || options.errnos || options.is_breakdown()).then_some(options)
    }

    /// A summary takes the place of the events, unless `keeps_events`.
    pub(super) fn apply(
        &self,
        config: &mut Config,
        summary: Option<summary::Options>,
        keeps_events: bool,
    ) {
        let output = &mut config.output;
        (output.hex, output.time) = (self.hex_mode(), self.time_style());
        output.top = self.breakdown.top;
        output.duration_decimals = self.duration_decimals.or(self.durations.then_some(6));
        output.show_events = keeps_events || self.with_summary || summary.is_none();
        config.questions.extend(output.show_events.then_some(Question::Events));
        config.questions.extend(summary.map(Question::Summary));
        config.questions.extend(self.answers.questions());
        config.events.requests = self.answers.requests;
        for question in &mut config.questions {
            match question {
                Question::WallTime(options) => {
                    options.explains_events = self.duration.is_some();
                    options.has_root = !config.target.is_system_wide() && !options.explains_events;
                }
                Question::Heap(options) => options.interval = self.breakdown.interval,
                _ => {}
            }
        }

        let keys = &self.breakdown.summary_by;
        if keys.contains(&SummaryKey::Path) || keys.contains(&SummaryKey::Folder) {
            config.decoding.descriptors |= DescriptorDetails::PATH;
        }
        if keys.contains(&SummaryKey::Peer) {
            config.decoding.descriptors |= DescriptorDetails::ENDPOINT;
        }
        if keys.contains(&SummaryKey::Stack) || self.min_stack.is_some() {
            config.events.terms.call_graph.get_or_insert(StackMode::Dwarf);
        }
        config.destination.colour = match self.colour {
            Colour::Auto => None,
            Colour::Always => Some(true),
            Colour::Never => Some(false),
        };
        self.apply_filters(config);
    }

    fn apply_filters(&self, config: &mut Config) {
        let criteria = &mut config.filters.criteria;
        if self.succeeded {
            criteria.statuses = Some(Statuses::SUCCESSFUL);
        } else if self.failed {
            criteria.statuses = Some(Statuses::FAILED);
        }
        (criteria.least_duration, criteria.with_inner) = (self.duration, self.with_inner);
        let has_chosen_events = !config.events.specs.is_empty()
            || !config.filters.paths.is_empty()
            || criteria.subset.as_ref().is_some_and(|subset| !subset.names.is_empty())
            || criteria.statuses.is_some()
            || criteria.last.is_some();
        let sums = config.questions.iter().any(|question| matches!(question, Question::Summary(_)));
        criteria.only_explained = self.answers.why && !has_chosen_events && !sums;
        criteria.most_levels = self.max_depth.map(|levels| levels as usize);
        criteria.least_frames = self.min_stack.unwrap_or(0);
        criteria.most_events = self.max_events;
        // A note would break JSON or CSV that goes to standard error too.
        let would_break = config.destination.path.is_none()
            && matches!(config.output.format, Format::Json | Format::Csv);
        criteria.explains =
            !config.remarks.omits_advice && config.output.show_events && !would_break;
    }

    fn hex_mode(&self) -> HexMode {
        // A bare --strings-in-hex counts as one -x.
        let bare = self.hex_modes.iter().filter(|mode| **mode == HexMode::Binary).count();
        let count = (usize::from(self.hex) + bare).min(2);
        match self.hex_modes.last() {
            None | Some(HexMode::Binary) => [HexMode::None, HexMode::Binary, HexMode::All][count],
            Some(mode) => *mode,
        }
    }

    fn time_style(&self) -> Option<TimeStyle> {
        match self.time {
            0 => {
                self.relative_decimals.or(self.relative.then_some(6)).map(TimeStyle::SincePrevious)
            }
            1 => Some(TimeStyle::TimeOfDay(0)),
            2 => Some(TimeStyle::TimeOfDay(6)),
            _ => Some(TimeStyle::SinceEpoch(6)),
        }
    }
}
