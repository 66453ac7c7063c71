//! All that strace mode does differently, each as a policy of its own.

use crate::answers::Question;
use crate::cli::TraceArgs;
use crate::config::{Attachment, Config};
use crate::model::{DescriptorDetails, PidDetails};
use crate::os::output_file::Readers;
use crate::output::{ExactLayout, TimeStyle};
use crate::target::ExecFailure;

pub fn config(args: &TraceArgs) -> Config {
    let strace = &args.strace;
    let mut config = args.unchecked_config(Some(strace.table(strace.wall_clock)));
    let is_attaching = config.target.attaches();
    if let Some(command) = &mut config.target.command {
        command.exec_failure = ExecFailure::Traced;
        config.target.traces_command_too = is_attaching;
    }
    config.events.reports_stops = true;
    config.events.splits_overtaken_calls = true;
    config.capture.leaves_at_call_limit = true;
    config.decoding.is_strace_mode = true;
    config.filters.paths_are_literal = true;
    config.destination.readers = Readers::Anyone;
    config.destination.is_expendable = true;
    config.remarks.omits_advice = true;
    config.remarks.omits_side_effects = true;
    if args.quiet == 0 {
        config.remarks.attachment = Attachment::LinePerProcess;
    }
    if args.describe > 1 {
        config.decoding.descriptors = DescriptorDetails::all();
    }
    if !config.output.show_events {
        // Its layout has messages even where no event is shown.
        config.questions.insert(0, Question::Events);
    }
    let has_wall_time = config.output.time.is_some_and(TimeStyle::is_wall_time);
    config.output.exact = Some(ExactLayout {
        is_to_stderr: args.output.is_none(),
        is_file_per_thread: strace.output_separately && args.output.is_some(),
        follows_children: !args.no_inherit,
        always_shows_pid: strace.always_show_pid,
        names_pids: strace.qualifiers.pid_details.contains(PidDetails::NAME),
        also_relative: if has_wall_time { args.show.relative_decimals } else { None },
        silenced: strace.qualifiers.silenced.unwrap_or_default(),
        most_calls: strace.syscall_limit,
        ..ExactLayout::default()
    });
    config
}
