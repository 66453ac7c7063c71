//! The options of `record`, `script`, `report` and `inject`. Their letters are perf's.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgAction, Args, ValueEnum, ValueHint};
use wildmatch::WildMatch;

use super::trace::{Engine, ShowArgs, USUAL_STRING_LIMIT};
use super::values::{self, Cpus, Ids, all_ids};
use super::{checks, resolve, strace};
use crate::answers::report::{self, Key, Weight};
use crate::answers::{Question, heap, wall_time};
use crate::config::{Capturing, Config, Destination, Events, Recording, Target};
use crate::error::Failure;
use crate::model::{DescriptorDetails, Wants};
use crate::output::{Format, Part, PerfLayout};
use crate::spec::{self, Sampling, Selector, StackMode, Terms};
use crate::target::Launch;
use crate::timeline::Subset;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct RecordArgs {
    /// The command to launch, and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Record these events, as rtrace --help describes them [default: all system calls]
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,
    /// The recording; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "perf.data", allow_hyphen_values = true, value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    /// Take about so many samples a second of each counter; without -e, of cpu-clock
    #[arg(short = 'F', long = "freq", value_name = "N", conflicts_with = "period", value_parser = clap::value_parser!(u64).range(1..1 << 32))]
    frequency: Option<u64>,
    /// Record one in so many occurrences of each event
    #[arg(short = 'c', long = "count", value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    period: Option<u64>,

    /// Attach to running processes, with all their threads
    #[arg(short, long = "pid", value_name = "PID|NAME", value_parser = values::processes, help_heading = "Target")]
    pids: Vec<Ids>,
    /// Attach to single threads
    #[arg(short, long = "tid", value_name = "TID", value_parser = values::ids, help_heading = "Target")]
    tids: Vec<Ids>,
    /// With -p, also attach to the children that already run, and to theirs
    #[arg(long, help_heading = "Target")]
    descendants: bool,
    /// Record every process
    #[arg(short, long = "all-cpus", help_heading = "Target")]
    all: bool,
    #[command(flatten)]
    groups: super::groups::GroupArgs,
    /// Record the processes in this cgroup and below it
    #[arg(short = 'G', long, value_name = "PATH", value_hint = ValueHint::DirPath, help_heading = "Target")]
    cgroup: Option<PathBuf>,
    /// Record the processes of this user
    #[arg(short, long, value_name = "USER", value_parser = values::uid, value_hint = ValueHint::Username, help_heading = "Target")]
    uid: Option<u32>,
    /// Record only on these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", value_parser = values::cpus, help_heading = "Target")]
    cpu: Option<Cpus>,
    /// Do not follow new children and threads
    #[arg(short = 'i', long, help_heading = "Target")]
    no_inherit: bool,

    /// Record each event's stack, by frame pointers
    #[arg(short = 'g', help_heading = "Stacks")]
    stacks: bool,
    /// How stacks are taken (dwarf, fp or no), and how much of each is copied
    #[arg(long, value_name = "MODE[,BYTES]", value_parser = spec::parse_call_graph, help_heading = "Stacks")]
    call_graph: Option<Terms>,
    /// Keep at most this many frames
    #[arg(long, value_name = "N", value_parser = spec::parse_max_stack, help_heading = "Stacks")]
    max_stack: Option<usize>,
    /// Store dwarf stacks as they were copied, to be unwound when they are read
    #[arg(long, help_heading = "Stacks")]
    raw_stacks: bool,
    /// Leave the frames of Python, Java and JavaScript out of stacks
    #[arg(long, help_heading = "Stacks")]
    native_only: bool,

    /// Record the operations of io_uring too
    #[arg(long, help_heading = "Capture")]
    io_uring: bool,
    /// Copy at most this many bytes of a string and items of an array
    #[arg(short, long, value_name = "N", default_value_t = USUAL_STRING_LIMIT, help_heading = "Capture")]
    string_limit: usize,
    /// With --requests, record whole queries and headers, with any secrets in them
    #[arg(long, requires = "requests", help_heading = "Capture")]
    no_abbrev: bool,
    /// Record what a probe's pointers point to, this many pointers deep
    #[arg(long, value_name = "N", value_parser = spec::parse_deref, help_heading = "Capture")]
    deref: Option<u8>,
    /// Record the path behind each descriptor; twice, show socket addresses and devices too
    #[arg(short = 'y', long = "decode-fds", action = ArgAction::Count, help_heading = "Capture")]
    describe: u8,
    /// Record each event's raw data, which is always done
    #[arg(short = 'R', long = "raw-samples", help_heading = "Capture")]
    raw: bool,
    /// The size of every ring, in pages or with a unit such as 16M
    #[arg(short = 'm', long = "mmap-pages", value_name = "PAGES", value_parser = values::ring_size, help_heading = "Capture")]
    ring_size: Option<usize>,
    /// The clock: monotonic (the default), boottime or tai; without system calls also monotonic_raw or realtime
    #[arg(short = 'k', long = "clockid", value_name = "CLOCK", value_parser = values::clock, help_heading = "Capture")]
    clock: Option<libc::clockid_t>,
    /// How events are captured
    #[arg(long, default_value = "auto", ignore_case = true, help_heading = "Capture")]
    engine: Engine,
    /// With ptrace, let the calls that are not recorded run at full speed
    #[arg(long = "seccomp-bpf", help_heading = "Capture")]
    seccomp: bool,
    /// Add nothing to the build-id cache
    #[arg(short = 'N', long = "no-buildid-cache", help_heading = "Capture")]
    pub no_cache: bool,
    /// Say nothing but what goes wrong
    #[arg(short, long, help_heading = "Capture")]
    quiet: bool,
    /// Show the ring sizes; twice, also every perf event that is opened
    #[arg(short, action = ArgAction::Count, help_heading = "Capture")]
    verbosity: u8,
    #[command(flatten)]
    answers: super::answers::QuestionArgs,
    #[command(flatten)]
    flight: super::answers::FlightArgs,
}

impl RecordArgs {
    pub fn config(&self) -> Result<Config> {
        let launch = || Launch { words: self.command.clone(), ..Launch::default() };
        let mut config = Config {
            target: Target {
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
                ..Target::default()
            },
            events: self.events()?,
            capture: Capturing {
                engine: self.engine.chosen(),
                clock: self.clock,
                ring_size: self.ring_size,
                seccomp: self.seccomp,
                ..Capturing::default()
            },
            recording: Some(Recording {
                path: self.output.clone(),
                uses_cache: !self.no_cache,
                keeps_copies: self.raw_stacks,
                questions: self.answers.questions(),
            }),
            remarks: resolve::remarks(self.quiet, self.verbosity),
            ..Config::default()
        };
        config.decoding.limit = self.string_limit;
        config.decoding.descriptors = DescriptorDetails::of_level(self.describe.into());
        self.flight.apply(&mut config.filters);
        checks::target(&config.target)?;
        checks::answers(&config)?;
        Ok(config)
    }

    fn events(&self) -> Result<Events> {
        let sampling =
            self.frequency.map(Sampling::Frequency).or(self.period.map(Sampling::Period));
        let terms = Terms {
            call_graph: self.stacks.then_some(StackMode::FramePointers),
            max_stack: self.max_stack,
            deref: self.deref,
            sampling,
            ..Terms::default()
        };
        let mut events = Events {
            io_uring: self.io_uring,
            terms: self.call_graph.clone().unwrap_or_default().over(&terms),
            native_only: self.native_only,
            requests: self.answers.requests,
            ..Events::default()
        };
        if self.no_abbrev {
            events.qualifiers.set("abbrev", "none").map_err(Failure::usage)?;
        }
        for text in &self.events {
            match spec::split_qualifier(text) {
                Some((name @ ("inject" | "fault"), list)) => {
                    events.qualifiers.set(name, list).map_err(Failure::usage)?
                }
                _ => events.specs.push(text.clone()),
            }
        }
        if events.specs.is_empty() && sampling.is_some() {
            events.specs.push("cpu-clock".into());
        }
        let has_calls = spec::parse_all(&events.specs)?.iter().any(|found| {
            matches!(found.selector, Selector::Calls { .. } | Selector::Signals { .. })
        });
        if has_calls && sampling.is_some() {
            return Err(Failure::usage(
                "-F and -c are not for system calls; give each other event a freq or period term",
            ));
        }
        events.no_syscalls = (self.answers.stands_alone() || !events.specs.is_empty())
            && !has_calls
            && !self.io_uring;
        Ok(events)
    }
}

/// Which recording, and which of its events.
#[derive(Args)]
pub struct ReplayArgs {
    /// The recording; - is standard input [default: a pipe on standard input, or perf.data]
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true, value_hint = ValueHint::FilePath)]
    pub input: Option<PathBuf>,
    /// Only the events with these names, which may be globs
    #[arg(short, long = "event", value_name = "NAME", value_delimiter = ',', value_parser = values::glob, help_heading = "Filters")]
    pub events: Vec<WildMatch>,
    /// Only the threads with these names
    #[arg(short, long, value_name = "NAME", value_delimiter = ',', help_heading = "Filters")]
    pub comms: Vec<String>,
    /// Only these processes
    #[arg(long = "pid", value_name = "PID", value_parser = values::ids, help_heading = "Filters")]
    pub pids: Vec<Ids>,
    /// Only these threads
    #[arg(long = "tid", value_name = "TID", value_parser = values::ids, help_heading = "Filters")]
    pub tids: Vec<Ids>,
    /// Only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", value_parser = values::cpus, help_heading = "Filters")]
    pub cpu: Option<Cpus>,
    /// Only this period, in seconds as script shows them; either end may be left out
    #[arg(long = "time", id = "period", value_name = "FROM,TO", value_parser = values::period, help_heading = "Filters")]
    pub period: Option<std::ops::RangeInclusive<u64>>,
    /// Use at most this many frames of a stack
    #[arg(long, value_name = "N", value_parser = spec::parse_max_stack, help_heading = "Filters")]
    pub max_stack: Option<usize>,
    /// Leave the frames of Python, Java and JavaScript out of stacks
    #[arg(long, help_heading = "Filters")]
    pub native_only: bool,
    /// Show only the frames of Python, Java and JavaScript in stacks
    #[arg(long, conflicts_with = "native_only", help_heading = "Filters")]
    pub no_native: bool,
    /// Accepted for perf's sake: rtrace reads any recording that you may read
    #[arg(short, long, hide = true)]
    force: bool,
}

impl ReplayArgs {
    /// Nothing is cut shorter than it was recorded.
    fn config(&self, output: &std::path::Path, only_probes: bool) -> Config {
        let mut config = Config { destination: Destination::at(output), ..Config::default() };
        config.decoding.limit = usize::MAX;
        (config.events.native_only, config.events.no_native) = (self.native_only, self.no_native);
        config.filters.most_frames = self.max_stack;
        config.filters.criteria.subset = Some(Subset {
            names: self.events.clone(),
            comms: self.comms.clone(),
            pids: all_ids(&self.pids),
            tids: all_ids(&self.tids),
            cpus: self.cpu.clone().map(|cpus| cpus.0).unwrap_or_default(),
            period: self.period.clone(),
            only_probes,
        });
        config
    }
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct ScriptArgs {
    #[command(flatten)]
    pub replay: ReplayArgs,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true, allow_hyphen_values = true, value_hint = ValueHint::FilePath, help_heading = "Output")]
    pub output: PathBuf,
    /// How events are written [default: as perf script writes them]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    format: Option<Format>,
    /// The columns of --format csv; or else from comm, pid, tid, cpu, time, period, event, trace,
    /// addr, ip, sym, symoff, dso and srcline, where +NAME adds one and -NAME removes one
    #[arg(
        short = 'F',
        long,
        value_name = "LIST",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Output"
    )]
    fields: Vec<String>,
    /// Dump every record as it is stored
    #[arg(short = 'D', long = "dump-raw-trace", conflicts_with_all = ["format", "fields"], help_heading = "Output")]
    pub dump: bool,
    /// Show no system calls, signals or exits, only the other events and any answer
    #[arg(long, help_heading = "Filters")]
    pub no_syscalls: bool,
    /// Show no stacks
    #[arg(short = 'G', long = "hide-call-graph", help_heading = "Output")]
    pub hide_stacks: bool,
    /// In perf's layout, leave out inlined frames
    #[arg(long, conflicts_with = "format", help_heading = "Output")]
    no_inline: bool,
    /// In perf's layout, show times in nanoseconds
    #[arg(long, conflicts_with = "format", help_heading = "Output")]
    ns: bool,
    /// Show fewer bytes of each string than were recorded
    #[arg(short, long, value_name = "N", help_heading = "Output")]
    string_limit: Option<usize>,
    /// Twice, also show socket addresses and devices, if -y was recorded
    #[arg(short = 'y', long = "decode-fds", action = ArgAction::Count, help_heading = "Output")]
    describe: u8,
    #[command(flatten)]
    pub show: ShowArgs,
}

impl ScriptArgs {
    pub fn config(&self) -> Result<Config> {
        let mut config = self.replay.config(&self.output, self.no_syscalls);
        config.decoding.limit = self.string_limit.unwrap_or(usize::MAX);
        config.decoding.descriptors = DescriptorDetails::of_level(self.describe.into());
        config.output.format = self.format.unwrap_or_default();
        config.output.result_column = strace::USUAL_COLUMN as usize;
        config.filters.hides_stacks = self.hide_stacks;
        self.show.apply(&mut config, self.show.summary(), false);
        if self.no_syscalls
            && config.output.format == Format::Csv
            && config.wants().difference(Wants::TRAFFIC).follows_calls()
        {
            config.omit_events();
        }
        if self.format.is_some() {
            for name in &self.fields {
                config.output.columns.push(values::column(name).map_err(invalid_field)?);
            }
        } else if self.show.answers.why || self.show.answers.requests {
            config.output.format = Format::Text;
        } else if config.output.time.is_some() {
            return Err(Failure::usage("-t and -r need --format text or strace"));
        } else {
            config.output.perf = Some(self.perf_layout()?);
        }
        checks::answers(&config)?;
        Ok(config)
    }

    fn perf_layout(&self) -> Result<PerfLayout> {
        let mut layout = PerfLayout {
            nanoseconds: self.ns,
            hide_inlined: self.no_inline,
            ..PerfLayout::default()
        };
        for field in self.fields.iter().map(|field| field.trim()) {
            // perf can choose fields by the kind of event; here they apply to all.
            let field = ["trace:", "sw:", "hw:"]
                .iter()
                .find_map(|kind| field.strip_prefix(kind))
                .unwrap_or(field);
            let part: Part = values::named(field.trim_start_matches(['+', '-']), "fields")
                .map_err(invalid_field)?;
            match field.chars().next() {
                Some('-') => layout.hidden.push(part),
                _ => layout.shown.push(part),
            }
        }
        if self.fields.iter().any(|field| !field.trim().starts_with(['+', '-'])) {
            layout
                .hidden
                .extend(Part::value_variants().iter().filter(|part| !layout.shown.contains(part)));
        }
        Ok(layout)
    }
}

fn invalid_field(reason: String) -> anyhow::Error {
    Failure::usage(format!("cannot use -F: {reason}"))
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct ReportArgs {
    #[command(flatten)]
    pub replay: ReplayArgs,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true, allow_hyphen_values = true, value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    /// What to make
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: report::Format,
    /// Say how the recording differs from this one, with the likeliest cause of a failure first
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = ["keys", "trees", "children", "weight", "events", "comms", "pids", "tids", "cpu", "period"])]
    pub against: Option<PathBuf>,
    /// What tells rows apart, from comm, pid, tid, module, symbol and event [default: comm,module,symbol]
    #[arg(short = 's', long = "sort", value_name = "KEYS", value_delimiter = ',', value_parser = |text: &str| values::named::<Key>(text, "keys"))]
    pub keys: Vec<Key>,
    /// Show a tree under each row: caller (from the outermost frame down) or callee (from the
    /// row's function up), and the least percentage shown [default: caller,0.5]
    #[arg(short = 'g', long = "call-graph", value_name = "ORDER[,PERCENT]", num_args = 0..=1, default_missing_value = "caller", value_parser = values::trees)]
    pub trees: Option<values::OptionalTrees>,
    /// Give every function on a stack a row, with the share of all that it called
    #[arg(long, overrides_with = "no_children")]
    pub children: bool,
    /// What an event counts for [default: period in text, and samples in pictures]
    #[arg(long, ignore_case = true)]
    pub weight: Option<Weight>,
    /// The same as --weight wall-time; in Perfetto, each thread's states, with arrows from its wakers
    #[arg(long, conflicts_with_all = ["weight", "against"])]
    wall_time: bool,
    /// The same as --weight heap
    #[arg(long, conflicts_with_all = ["weight", "against", "wall_time"])]
    heap: bool,
    /// Leave out the rows below this percentage
    #[arg(long = "percent-limit", value_name = "PERCENT", default_value = "0", value_parser = values::percent)]
    pub least_percent: f64,
    /// Show the N first rows of each table, and one for the rest
    #[arg(long, value_name = "N", value_parser = super::answers::top)]
    top: Option<usize>,
    /// Write text, which is the default
    #[arg(long)]
    stdio: bool,
    #[arg(long, hide = true)]
    no_children: bool,
    #[arg(short = 'n', long, hide = true)]
    show_nr_samples: bool,
}

impl ReportArgs {
    /// `title` is the recording's name, and the others say which answers it was made for.
    pub fn config(&self, title: &str, has_switches: bool, bytes_per_stack: Option<u64>) -> Config {
        let recorded =
            has_switches.then_some(Weight::WallTime).or(bytes_per_stack.map(|_| Weight::Heap));
        let heap = heap::Options { bytes_per_stack: bytes_per_stack.unwrap_or(0), interval: None };
        let usual_weight = if self.format.is_table() { Weight::Period } else { Weight::Samples };
        let asked =
            self.wall_time.then_some(Weight::WallTime).or(self.heap.then_some(Weight::Heap));
        let weight = self.weight.or(asked).or(recorded).unwrap_or(usual_weight);
        match weight {
            Weight::WallTime if self.format.is_table() => {
                let options = wall_time::Options { explains_events: false, has_root: true };
                return self.asking(Question::WallTime(options));
            }
            Weight::Heap if self.format.is_table() => return self.asking(Question::Heap(heap)),
            _ => {}
        }
        let report = report::Options {
            format: self.format,
            keys: self.keys.clone(),
            weight,
            heap,
            trees: self.trees.flatten(),
            children: self.children,
            least_percent: self.least_percent,
            title: title.into(),
        };
        self.asking(Question::Report(report))
    }

    pub fn asking(&self, question: Question) -> Config {
        let mut config =
            Config { questions: vec![question], ..self.replay.config(&self.output, false) };
        config.output.top = self.top;
        if self.format == report::Format::Json {
            config.output.format = Format::Json;
        }
        config
    }
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct InjectArgs {
    /// The recording; - is standard input [default: a pipe on standard input, or perf.data]
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true, value_hint = ValueHint::FilePath)]
    pub input: Option<PathBuf>,
    /// The copy; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "-", allow_hyphen_values = true, value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    /// Write an ELF file beside the copy for each JIT function that has samples, and map it
    #[arg(short, long)]
    pub jit: bool,
    /// Add the build-ids of the mapped files, and put those files in the build-id cache
    #[arg(short, long = "build-ids")]
    pub build_ids: bool,
}
