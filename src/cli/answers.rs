//! The options that ask for an answer.

use clap::Args;

use crate::answers::summary::SummaryKey;
use crate::answers::{Question, heap, wall_time};
use crate::config::Filters;
use crate::timeline::MOST_LAST;

/// Those that a trace, a recording and a replay all have.
#[derive(Args, Default)]
pub struct QuestionArgs {
    /// End with each process under its parent, with its command, times and status
    #[arg(long, help_heading = "Answers")]
    process_tree: bool,
    /// End with the descriptors that were opened and left open, by the stack that opened them
    #[arg(long, help_heading = "Answers")]
    leaks: bool,
    /// End with the memory that was allocated and not freed, by the stack that allocated it; with BYTES,
    /// take one stack for about so many bytes
    #[arg(long, value_name = "BYTES", num_args = 0..=1, require_equals = true, default_missing_value = "0", value_parser = bytes_per_stack, help_heading = "Answers")]
    pub heap: Option<u64>,
    /// End with where the time went: the critical path, and what each thread waited for
    #[arg(long, help_heading = "Answers")]
    pub wall_time: bool,
    /// Show each request of HTTP, DNS, PostgreSQL, MySQL and Redis, also through TLS
    #[arg(long, help_heading = "Answers")]
    pub requests: bool,
    /// Give the cause of each failed call, and if the command fails, end with the likeliest reasons
    #[arg(long, help_heading = "Answers")]
    pub why: bool,
}

/// Those of a live trace and of `record`.
#[derive(Args, Default)]
pub struct FlightArgs {
    /// Keep only the N events before a signal that kills, before an event of --on, and before the end
    #[arg(long, value_name = "N", value_parser = last, help_heading = "Filters")]
    last: Option<u64>,
    /// With --last, one more trigger, written as for -e
    #[arg(long = "on", value_name = "EVENT", requires = "last", help_heading = "Filters")]
    triggers: Vec<String>,
}

impl FlightArgs {
    pub fn apply(&self, filters: &mut Filters) {
        (filters.criteria.last, filters.triggers) = (self.last, self.triggers.clone());
    }
}

fn last(text: &str) -> Result<u64, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST_LAST).contains(count));
    count.ok_or_else(|| format!("it must be a number of events, from 1 to {MOST_LAST}"))
}

fn bytes_per_stack(text: &str) -> Result<u64, String> {
    match crate::spec::parse_size(text)? {
        size @ ..=0x4000_0000 => Ok(size),
        _ => Err("it can be at most 1G".into()),
    }
}

impl QuestionArgs {
    /// Whether one of them shows only its own lines, unless events are named.
    pub fn stands_alone(&self) -> bool {
        self.heap.is_some() || self.wall_time || self.requests
    }

    pub fn questions(&self) -> Vec<Question> {
        let all = [
            (self.process_tree, Question::ProcessTree),
            (self.leaks, Question::Leaks),
            (
                self.heap.is_some(),
                Question::Heap(heap::Options {
                    bytes_per_stack: self.heap.unwrap_or(0),
                    interval: None,
                }),
            ),
            (self.wall_time, Question::WallTime(wall_time::Options::default())),
            (self.why, Question::Why),
        ];
        all.into_iter().filter_map(|(is_asked, question)| is_asked.then_some(question)).collect()
    }
}

#[derive(Args, Default)]
pub struct BreakdownArgs {
    /// Show only a summary, by path, folder, peer, errno, comm, stack, request or the name of an argument
    #[arg(long, value_name = "KEY[,KEY]", value_delimiter = ',', value_parser = SummaryKey::parse, help_heading = "Summaries")]
    pub summary_by: Vec<SummaryKey>,
    /// Show only a summary, with the spread of durations under each row
    #[arg(long, help_heading = "Summaries")]
    pub histogram: bool,
    /// Show only a summary, of each period of this length as it ends; with --heap, what has grown in it
    #[arg(long, value_name = "SECONDS", value_parser = interval, help_heading = "Summaries")]
    pub interval: Option<u64>,
    /// Show the N first rows of a summary or an answer, and one for the rest
    #[arg(long, value_name = "N", value_parser = top, help_heading = "Summaries")]
    pub top: Option<usize>,
}

pub fn top(text: &str) -> Result<usize, String> {
    match text.trim() {
        word if word.eq_ignore_ascii_case("all") => Ok(usize::MAX),
        number => number
            .parse()
            .ok()
            .filter(|count| *count > 0)
            .ok_or("it must be a number of rows, or all".into()),
    }
}

fn interval(text: &str) -> Result<u64, String> {
    let seconds = text.trim().trim_end_matches('s').parse::<f64>().ok();
    let seconds = seconds.filter(|seconds| (0.01..1e9).contains(seconds));
    Ok((seconds.ok_or("it must be a number of seconds, from 0.01 up")? * 1e9) as u64)
}
