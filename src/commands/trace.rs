//! The main command.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;

use super::destination::{self, Destination};
use crate::cli::TraceArgs;
use crate::output::Output;
use crate::session::{Display, Purpose, Session, Surroundings};
use crate::symbols::Mode;
use crate::target::End;
use crate::timeline::{Filter, Timeline};

pub fn run(args: &TraceArgs) -> Result<End> {
    let destination = Destination::new(args.output.as_deref());
    let (selection, session) = Session::start(args, &destination.path(), Purpose::Show)?;
    let file = destination.open()?;
    let options = destination::options(args, &file, session.clock);
    let output = Rc::new(RefCell::new(Output::new(file, &options)));
    let waiting = Rc::downgrade(&output);
    let before_waiting =
        Box::new(move || waiting.upgrade().iter().for_each(|output| output.borrow_mut().flush()));
    let surroundings = Surroundings::new(args, &session, Mode::Live { before_waiting });
    let settings = surroundings.settings(args, &selection);
    let filter = Filter::new(selection.criteria(args, session.clock.now()));
    let (timeline, destination) = (Timeline::new(&settings), destination.to_string());
    session.run(Display { timeline, filter, output, destination })
}
