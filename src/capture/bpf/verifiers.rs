//! Threads that have the kernel verify programs, while the maps for the next ones are being made.
//! Those two are most of rtrace's start.

use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::{Context, Result};

use super::loader::{Kind, Loader};
use crate::os::own_process;

const MOST_THREADS: usize = 4;

struct Job {
    index: usize,
    loader: Arc<Loader>,
    name: &'static str,
    kind: Kind,
}

type Loaded = Vec<(usize, Result<OwnedFd>)>;

pub struct Verifiers {
    jobs: Sender<Job>,
    due: Arc<Mutex<Receiver<Job>>>,
    helpers: Vec<JoinHandle<Loaded>>,
}

impl Verifiers {
    pub fn start(cpu_count: usize) -> Self {
        let (jobs, due) = mpsc::channel();
        let due = Arc::new(Mutex::new(due));
        let spawn = |_| {
            let due = due.clone();
            own_process::spawn("verifier", move || work(&due)).ok()
        };
        let helpers = (1..cpu_count.min(MOST_THREADS)).filter_map(spawn).collect();
        Self { jobs, due, helpers }
    }

    pub fn add(&self, index: usize, loader: &Arc<Loader>, name: &'static str, kind: Kind) {
        let _ = self.jobs.send(Job { index, loader: loader.clone(), name, kind });
    }

    /// Helps with what is left. The programs are in the order of their indices.
    pub fn finish(self) -> Result<Vec<OwnedFd>> {
        drop(self.jobs);
        let mut loaded = work(&self.due);
        for helper in self.helpers {
            loaded.extend(helper.join().ok().context("cannot load the BPF programs")?);
        }
        tiny_sort::stable::sort_by_key(&mut loaded, |(index, _)| *index);
        loaded.into_iter().map(|(_, program)| program).collect()
    }
}

fn work(due: &Mutex<Receiver<Job>>) -> Loaded {
    let jobs = std::iter::from_fn(|| due.lock().ok()?.recv().ok());
    jobs.map(|job| (job.index, job.loader.program(job.name, job.kind))).collect()
}
