//! What a survey has found, and its rows.

use std::borrow::Cow;

use crate::model::{Comm, Pid, Stack, Syscall, Tid};
use crate::os::open_files::Holder;
use crate::output::{Answer, Cell, Cells, Page};

pub struct Findings {
    pub waits: Vec<Wait>,
    pub deadlocks: Vec<Vec<Tid>>,
}

pub struct Wait {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    /// None for a thread that is in no system call, or whose state may not be read.
    pub call: Option<Syscall>,
    /// What it does then.
    pub state: &'static str,
    pub resource: Option<Resource>,
    pub stack: Option<Stack>,
}

/// What a thread waits for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub kind: &'static str,
    pub name: Vec<u8>,
    /// Who has it, or else why that is not known.
    pub holders: Result<Vec<Holder>, Cow<'static, str>>,
    /// The descriptors of a `poll` and its like.
    pub watched: Vec<(i32, Resource)>,
}

impl Answer for Findings {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for wait in &self.waits {
            let (call, resource) = (wait.call.as_ref(), wait.resource.as_ref());
            let row = Cells::row("wait")
                .with_thread(wait.pid, Some(wait.tid), &wait.comm)
                .with("state", wait.state)
                .with("name", call.map(|call| &*call.name))
                .with("args", call.map(|call| &call.args[..]))
                .with("resource", resource.map(|it| it.named(Cells::default())));
            let row = match resource {
                Some(resource) => {
                    resource.with_holders(row).with_any("watched", resource.watched_list())
                }
                None => row.with("holders", Cell::Null),
            };
            each(row.with("stack", wait.stack.as_ref()));
        }
        for tids in &self.deadlocks {
            each(Cells::row("deadlock").with("tids", Cell::from_iter(tids.iter().copied())));
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        super::text::write(page, self);
    }
}

impl Resource {
    fn named<'a>(&'a self, cells: Cells<'a>) -> Cells<'a> {
        cells.with("kind", self.kind).with("name", &self.name[..])
    }

    fn with_holders<'a>(&'a self, cells: Cells<'a>) -> Cells<'a> {
        let holder = |it: &'a Holder| Cells::default().with_thread(it.pid, it.tid, &it.comm);
        match &self.holders {
            Ok(holders) => cells.with("holders", Cell::from_iter(holders.iter().map(holder))),
            Err(reason) => cells.with("holders", Cell::Null).with("reason", &**reason),
        }
    }

    fn watched_list(&self) -> Option<Cell<'_>> {
        let items = self
            .watched
            .iter()
            .map(|(fd, it)| it.with_holders(it.named(Cells::default().with("fd", *fd))));
        (!self.watched.is_empty()).then(|| items.collect())
    }
}
