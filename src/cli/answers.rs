//! The options that ask for an answer.

use clap::Args;

use crate::answers::Question;
use crate::answers::summary::SummaryKey;

/// Those that a trace, a recording and a replay all have.
#[derive(Args, Default)]
pub struct QuestionArgs {
    /// End with each process under its parent, with its command, times and status
    #[arg(long, help_heading = "Answers")]
    process_tree: bool,
    /// End with the descriptors that were opened and left open, by the stack that opened them
    #[arg(long, help_heading = "Answers")]
    leaks: bool,
}

impl QuestionArgs {
    pub fn questions(&self) -> Vec<Question> {
        let all = [(self.process_tree, Question::ProcessTree), (self.leaks, Question::Leaks)];
        all.into_iter().filter_map(|(is_asked, question)| is_asked.then_some(question)).collect()
    }
}

#[derive(Args, Default)]
pub struct BreakdownArgs {
    /// Show only a summary, by path, peer, errno, comm, stack or the name of an argument
    #[arg(long, value_name = "KEY[,KEY]", value_delimiter = ',', value_parser = SummaryKey::parse, help_heading = "Summaries")]
    pub summary_by: Vec<SummaryKey>,
    /// Show only a summary, with the spread of durations under each row
    #[arg(long, help_heading = "Summaries")]
    pub histogram: bool,
    /// Show only a summary, of each period of this length as it ends
    #[arg(long, value_name = "SECONDS", value_parser = interval, help_heading = "Summaries")]
    pub interval: Option<u64>,
}

fn interval(text: &str) -> Result<u64, String> {
    let seconds = text.trim().trim_end_matches('s').parse::<f64>().ok();
    let seconds = seconds.filter(|seconds| (0.01..1e9).contains(seconds));
    Ok((seconds.ok_or("it must be a number of seconds, from 0.01 up")? * 1e9) as u64)
}
