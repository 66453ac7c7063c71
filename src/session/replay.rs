//! A recording as a source of records.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Selection;
use super::pipeline::{Pipeline, Reach, Setup, Source};
use crate::answers::{self, Observer};
use crate::config::Config;
use crate::error::{note, suggestion};
use crate::model::{DescriptorDetails, Record, Timestamp, Wants};
use crate::output::{Files, Output};
use crate::recording::{Catalog, Input, Reader};
use crate::spec::CallGraph;
use crate::symbols::{Environment, Mode};
use crate::system;
use crate::timeline::Criteria;

/// Without a path, a pipe on standard input that brings anything, or else perf.data.
pub fn open(path: Option<&Path>) -> Result<Input> {
    let stdin = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let is_fed = |file: File| {
        let mut polls = [PollFd::new(file.as_fd(), PollFlags::POLLIN)];
        file.metadata().is_ok_and(|found| found.file_type().is_fifo())
            && poll(&mut polls, PollTimeout::NONE).is_ok()
            && polls[0].revents().is_some_and(|found| found.contains(PollFlags::POLLIN))
    };
    let path = path
        .unwrap_or_else(|| Path::new(if stdin().is_ok_and(is_fed) { "-" } else { "perf.data" }));
    let (file, name) = if path == "-" {
        (stdin(), "standard input".into())
    } else {
        (File::open(path), path.display().to_string())
    };
    let file = file.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow::anyhow!("cannot read {name}: there is no such file; make one with rtrace record, or name one with -i"),
        io::ErrorKind::PermissionDenied => anyhow::anyhow!("cannot read {name}: only its owner may read a recording"),
        _ => anyhow::anyhow!("cannot read {name}: {error}"),
    })?;
    anyhow::ensure!(
        !file.is_terminal(),
        "cannot read a recording from a terminal; name a file with -i"
    );
    Input::open(file, &name)
}

/// A bar on standard error, if that is a terminal and the work takes long.
pub struct Progress {
    bar: ProgressBar,
    /// Until it is shown.
    began: std::cell::Cell<Option<Instant>>,
}

impl Progress {
    pub fn new(input: &Input, is_wanted: bool) -> Self {
        let template = if input.size.is_some() {
            "{wide_bar} {percent:>3}% of {total_bytes}, {eta} left"
        } else {
            "{spinner} read {bytes}"
        };
        let bar = ProgressBar::with_draw_target(input.size, ProgressDrawTarget::hidden());
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        Self { bar, began: (is_wanted && io::stderr().is_terminal()).then(Instant::now).into() }
    }

    pub fn reach(&self, offset: u64) {
        const PATIENCE: Duration = Duration::from_millis(300);
        if self.began.get().is_some_and(|began| began.elapsed() >= PATIENCE) {
            self.began.set(None);
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(offset);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

struct Replay {
    reader: Reader,
    progress: Progress,
    is_stopped: bool,
}

impl Source for Replay {
    fn advance(&mut self, each: impl FnMut(&Record<'_>)) -> Result<Reach> {
        let has_more = self.reader.advance(each)?;
        self.progress.reach(self.reader.offset());
        Ok(if has_more { Reach::SoFar(Timestamp(0)) } else { Reach::End(self.reader.end()) })
    }

    fn stop(&mut self) {
        self.is_stopped = true;
    }

    fn finish(self) -> Vec<String> {
        if self.is_stopped { Vec::new() } else { self.reader.warnings() }
    }
}

/// Answers the questions of `config` from a recording. `destination` is what `file` is called.
pub fn run(
    input: Input,
    catalog: Catalog,
    config: Config,
    file: File,
    destination: &impl std::fmt::Display,
) -> Result<()> {
    // Where lines come on the terminal, they show the progress.
    let progress = Progress::new(&input, !(config.output.show_events && file.is_terminal()));
    let mut output = Output::new(Files::One(file), config.output.clone());
    let mut observers = answers::observers(&config.questions, &mut output, has_spare_cpu());
    let observers = observers.iter_mut().map(|observer| &mut **observer as _).collect();
    let output = RefCell::new(output);
    let read = replay(input, catalog, config, progress, observers, &output)?;
    let mut output = output.into_inner();
    let is_read_whole = written(output.finish(), destination)?.is_some();
    output.warnings.iter().for_each(note);
    if is_read_whole && output.totals.lost > 0 {
        note(format_args!("{} events were lost while this was recorded", output.totals.lost));
    }
    read
}

/// Shows a recording to one observer that writes nothing.
pub fn observe(
    input: Input,
    catalog: Catalog,
    config: Config,
    observer: &mut dyn Observer,
) -> Result<()> {
    let progress = Progress::new(&input, true);
    let output = RefCell::new(Output::new(Files::Lent, config.output.clone()));
    let read = replay(input, catalog, config, progress, vec![observer], &output)?;
    output.into_inner().warnings.iter().for_each(note);
    read
}

fn has_spare_cpu() -> bool {
    std::thread::available_parallelism().is_ok_and(|count| count.get() > 1)
}

/// The inner result is that of the reading, which has passed on all that came before any fault.
fn replay(
    input: Input,
    mut catalog: Catalog,
    mut config: Config,
    progress: Progress,
    observers: Vec<&mut dyn Observer>,
    output: &RefCell<Output>,
) -> Result<Result<()>> {
    let (wants, request) = (config.wants(), catalog.request.clone().unwrap_or_default());
    fit_to_recording(&mut config, &mut catalog).map_err(|error| {
        // A recording that was cut short may lack what is asked for just because of that.
        if let Some(warning) = &input.warning {
            note(warning);
        }
        error.context(format!("cannot replay {}", input.name))
    })?;
    let mode = Mode::Replay {
        ended: input.modified,
        same_kernel: catalog.same_kernel,
        kernel: catalog.kernel_build_id.clone(),
    };
    let environment = Environment::new(mode, catalog.clock)
        .with_interpreters(!config.events.native_only, config.events.no_native);
    let reader = Reader::new(input, &catalog, wants.contains(Wants::EACH_SAMPLE), has_spare_cpu());
    let selection = Selection::recorded(catalog);
    let setup = Setup {
        config: &config,
        selection: &selection,
        criteria: Criteria { all_limited: false, ..selection.criteria(&config, Timestamp(0)) },
        environment,
        has_attached: request.has_attached,
        excluded: Vec::new(),
        explainer: None,
        traffic: None,
    };
    let settings = setup.timeline_settings();
    let source = Replay { reader, progress, is_stopped: false };
    Ok(Pipeline::new(setup, &settings, observers, output).run(source).map(drop))
}

/// What was not copied cannot be shown, and the stacks that are not wanted need no unwinding.
fn fit_to_recording(config: &mut Config, catalog: &mut Catalog) -> Result<()> {
    let (wants, request) = (config.wants(), catalog.request.clone().unwrap_or_default());
    let captured = catalog.captured.as_ref().unwrap_or(&catalog.calls);
    if let Some(call) = system::missing_call(wants, captured) {
        anyhow::bail!("the answer needs {call}, which was not recorded; record all system calls");
    }
    if wants.contains(Wants::CAUSES) && !request.has_causes {
        note("causes can be found only as calls fail; record with --why");
    }
    if wants.contains(Wants::HEAP) && catalog.bytes_per_stack().is_none() {
        note("this recording has no calls of an allocator; record with --heap");
    }
    if wants.contains(Wants::SWITCHES) && !catalog.has_switches() {
        anyhow::bail!("it does not say when its threads waited; record with --wall-time");
    }
    if wants.contains(Wants::TRAFFIC) && catalog.calls.requests.is_none() {
        anyhow::bail!("it has no requests; record with --requests");
    }
    let has_paths = request.has_paths || request.descriptors > 0;
    if wants.contains(Wants::DESCRIPTORS) && !(has_paths && captured.have_stacks()) {
        note("leaks have paths and stacks if they are recorded with --leaks");
    }
    config.decoding.limit = config.decoding.limit.min(request.string_limit as usize);
    let asked = config.decoding.descriptors.level();
    if request.has_calls && asked > 0 && !has_paths {
        note("this recording does not say what its descriptors refer to; record with -y");
    }
    config.decoding.descriptors =
        DescriptorDetails::of_level(if has_paths { asked.max(request.descriptors) } else { 0 });
    let limit = |graph: &mut Option<CallGraph>, is_wanted: bool| match graph {
        Some(graph) if is_wanted && !config.filters.hides_stacks => {
            graph.max_frames =
                graph.max_frames.min(config.filters.most_frames.unwrap_or(usize::MAX))
        }
        _ => *graph = None,
    };
    for source in &mut catalog.plan.sources {
        limit(&mut source.call_graph, wants.contains(Wants::SAMPLE_STACKS));
    }
    for calls in [&mut catalog.calls].into_iter().chain(&mut catalog.captured) {
        calls.configs_mut().for_each(|config| limit(&mut config.call_graph, true));
    }
    // It was given on the clock that times are shown on.
    for period in config.filters.criteria.subset.iter_mut().filter_map(|it| it.period.as_mut()) {
        let stamped = |shown: u64| shown.saturating_sub_signed(catalog.clock.lead);
        *period = stamped(*period.start())..=stamped(*period.end());
    }
    check_names(config, catalog)
}

fn check_names(config: &Config, catalog: &Catalog) -> Result<()> {
    let names = || super::selection::events(&catalog.calls, &catalog.plan).map(|(name, _)| name);
    let mut patterns = config.filters.criteria.subset.iter().flat_map(|subset| &subset.names);
    match patterns.find(|pattern| !names().any(|name| pattern.matches(&name))) {
        Some(pattern) => {
            anyhow::bail!("it has no event {pattern}{}", suggestion(&pattern.to_string(), names()))
        }
        None => Ok(()),
    }
}

/// A reader that has seen enough and closed its pipe is no fault.
pub fn written<T>(
    result: io::Result<T>,
    destination: &impl std::fmt::Display,
) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(None),
        result => result.map(Some).with_context(|| format!("cannot write to {destination}")),
    }
}
