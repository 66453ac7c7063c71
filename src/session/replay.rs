//! From a recording to its events, for the commands that read one.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Selection;
use crate::answers::Answers;
use crate::config::Config;
use crate::error::{note, suggestion};
use crate::model::{Event, Timestamp};
use crate::recording::{Catalog, Input, Reader};
use crate::spec::CallGraph;
use crate::symbols::{Environment, Mode};
use crate::timeline::{Filter, Settings, Timeline};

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
        ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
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

/// How much of each event is wanted.
pub struct Wanted {
    /// Whether the stacks of probes and samples are, not only their addresses.
    pub stacks: bool,
    /// Whether the stacks of system calls are.
    pub call_stacks: bool,
    /// Whether the source line is, where there is no stack.
    pub lines: bool,
    pub printed_formats: bool,
    /// Whether the times and the values of probes and samples do not matter.
    pub only_counts: bool,
    pub progress: bool,
}

/// Passes the events to `show`, and then None whenever a batch of them ends, until that returns
/// false. `config` hold the filters and limits. Returns the warnings, and the fault that ended it.
pub fn replay(
    input: Input,
    mut catalog: Catalog,
    config: &mut Config,
    wanted: &Wanted,
    answers: &mut Answers,
    show: impl FnMut(Option<&Event>) -> bool,
) -> (Vec<String>, Result<()>) {
    let selection = match select(&mut catalog, config, wanted) {
        Ok(selection) => selection,
        Err(error) => {
            return (
                Vec::from_iter(input.warning),
                Err(error.context(format!("cannot replay {}", input.name))),
            );
        }
    };
    answers.limit_strings(config.decoding.limit);
    let mode = Mode::Replay {
        ended: input.modified,
        same_kernel: catalog.same_kernel,
        kernel: catalog.kernel_build_id.clone(),
        with_lines: wanted.lines,
    };
    let settings = Settings {
        calls: &selection.calls,
        probes: &catalog.plan,
        signals: selection.signals,
        decoding: config.decoding,
        subjects: &Default::default(),
        presentation: super::selection::presentation(config),
        excluded: &[],
        prints_formats: wanted.printed_formats,
        merges_repeats: wanted.only_counts,
        environment: Rc::new(
            Environment::new(mode, catalog.clock).with_interpreters(!config.events.native_only),
        ),
    };
    let mut criteria = selection.criteria(config, Timestamp(0));
    criteria.all_limited = false;
    criteria.explains &= !wanted.only_counts;
    let (mut timeline, mut filter) = (Timeline::new(&settings), Filter::new(criteria));
    let progress = Progress::new(&input, wanted.progress);
    let mut reader = Reader::new(input, &catalog, !wanted.only_counts);
    let show = std::cell::RefCell::new(show);
    let push = |event: Event, filter: &mut Filter| {
        filter.push(event, &mut |event| _ = show.borrow_mut()(Some(event)));
    };
    let has_calls = selection.follows_threads;
    let read = loop {
        let mut emit_one = |event| push(event, &mut filter);
        let more = reader.advance(|record| {
            if has_calls {
                timeline.advance(record.time, &mut emit_one);
            }
            answers.push(record, |entry| {
                let graph = selection.calls.get(entry.abi, entry.number)?.call_graph?;
                timeline.stack(record, entry, graph)
            });
            timeline.push(record, &mut emit_one);
        });
        progress.reach(reader.offset());
        match more {
            Ok(true) if show.borrow_mut()(None) && !filter.is_exhausted() => {}
            Ok(true) => return (Vec::new(), Ok(())),
            more => break more,
        }
    };
    let mut warnings = timeline.finish(&mut |event| push(event, &mut filter));
    filter.finish(&mut |event| _ = show.borrow_mut()(Some(event)));
    warnings.extend(reader.warnings().into_iter().filter(|_| read.is_ok()));
    (warnings, read.map(drop))
}

/// Completes `config` with the options of the recording, and limits its stacks.
fn select(catalog: &mut Catalog, config: &mut Config, wanted: &Wanted) -> Result<Selection> {
    let request = catalog.request.clone().unwrap_or_default();
    if let Some(call) = config.questions.missing_from(&catalog.calls) {
        anyhow::bail!("the answer needs {call}, which was not recorded; record all system calls");
    } else if config.questions.leaks && (request.descriptors == 0 || !catalog.calls.have_stacks()) {
        note("leaks have paths if recorded with -y, and stacks if with --call-graph dwarf");
    }
    // What was not copied cannot be shown.
    config.decoding.limit = config.decoding.limit.min(request.string_limit as usize);
    let (asked, recorded) = (config.decoding.descriptors.level(), request.descriptors);
    if request.has_calls && asked > 0 && recorded == 0 {
        note("this recording does not say what its descriptors refer to; record with -y");
    }
    config.decoding.descriptors = crate::model::DescriptorDetails::of_level(if recorded == 0 {
        0
    } else {
        asked.max(recorded)
    });
    config.events.no_syscalls = !request.has_calls;
    let mut selection =
        Selection::recorded(catalog.calls.clone(), catalog.signals, request.has_calls);
    let limit = |graph: &mut Option<CallGraph>, is_wanted: bool| {
        let most = config.filters.most_frames.unwrap_or(usize::MAX);
        *graph = graph
            .filter(|_| is_wanted)
            .map(|graph| CallGraph { max_frames: graph.max_frames.min(most), ..graph });
    };
    catalog.plan.sources.iter_mut().for_each(|source| limit(&mut source.call_graph, wanted.stacks));
    selection
        .calls
        .configs_mut()
        .for_each(|config| limit(&mut config.call_graph, wanted.call_stacks));
    let names = || {
        selection
            .events()
            .map(|(name, _)| name)
            .chain(catalog.plan.events.iter().map(|event| event.name.to_string()))
    };
    if let Some(pattern) = config
        .filters
        .criteria
        .subset
        .iter()
        .flat_map(|it| &it.names)
        .find(|pattern| !names().any(|name| pattern.matches(&name)))
    {
        anyhow::bail!("it has no event {pattern}{}", suggestion(&pattern.to_string(), names()));
    }
    Ok(selection)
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

pub fn note_loss(lost: u64) {
    if lost > 0 {
        note(format_args!("{lost} events were lost while this was recorded"));
    }
}
