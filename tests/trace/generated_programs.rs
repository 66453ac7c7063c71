//! The model against the truth: generated programs that share and leave tables of descriptors in
//! every way, and report their own /proc. `RTRACE_MODEL_PROGRAMS=2000` makes a long run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::process::Command;

use libc::{
    CLONE_FILES, CLONE_FS, CLONE_PARENT, CLONE_PIDFD, CLONE_SIGHAND, CLONE_THREAD, CLONE_VFORK,
    CLONE_VM,
};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::*;

const STEPS: usize = 70;
const MOST_TASKS: usize = 20;
#[rustfmt::skip]
const OF_DESCRIPTORS: [&str; 11] = [
    "OPEN", "PIPE", "EVENT", "TERMINAL", "DUP", "DUP_OVER", "MARK", "PASS", "CLOSE", "CLOSE_RANGE", "UNSHARE",
];
const OF_TASKS: &str = "FORK, VFORK, CLONE, CLONE3, EXEC, EXIT, EXIT_GROUP, REPORT";

/// It knows which tasks can take a step, and nothing of their descriptors.
struct Generator {
    random: TestRng,
    /// Each live task's process, which goes by the number of its first task.
    processes: BTreeMap<usize, usize>,
    /// Each task that is held in a vfork, and its child.
    held: BTreeMap<usize, usize>,
    made: usize,
    steps: String,
}

impl Generator {
    fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    fn step(&mut self, task: usize, action: &str, a: usize, b: i32) {
        writeln!(self.steps, "    {{{task}, {action}, {a}, {b:#x}}},").unwrap();
    }

    fn runnable(&self) -> Vec<usize> {
        self.processes.keys().copied().filter(|task| !self.held.contains_key(task)).collect()
    }

    fn end(&mut self, is_ended: impl Fn(usize, usize) -> bool) {
        self.processes.retain(|&task, &mut process| !is_ended(task, process));
        self.held.retain(|_, child| self.processes.contains_key(child));
    }

    fn some_of(&mut self, flags: &[i32]) -> i32 {
        flags.iter().fold(0, |all, flag| if self.below(3) == 0 { all | flag } else { all })
    }

    fn spawn(&mut self, task: usize) {
        let shared = self.some_of(&[CLONE_FS]) | [0, CLONE_FILES][self.below(2)];
        let (action, flags) = match self.below(8) {
            0 => ("FORK", 0),
            1 => ("VFORK", 0),
            2 => ("CLONE3", shared | self.some_of(&[CLONE_PARENT, CLONE_PIDFD])),
            3 => ("CLONE", shared | self.some_of(&[CLONE_PARENT, CLONE_PIDFD, CLONE_VM])),
            4 => (
                "CLONE",
                shared | self.some_of(&[CLONE_PARENT, CLONE_VFORK, CLONE_VM | CLONE_SIGHAND]),
            ),
            _ => (
                "CLONE",
                shared | self.some_of(&[CLONE_FILES]) | CLONE_VM | CLONE_SIGHAND | CLONE_THREAD,
            ),
        };
        let child = self.made;
        self.made += 1;
        self.processes
            .insert(child, if flags & CLONE_THREAD == 0 { child } else { self.processes[&task] });
        if action == "VFORK" || flags & CLONE_VFORK != 0 {
            self.held.insert(task, child);
        }
        self.step(task, action, child, flags);
    }

    fn any_step(&mut self) {
        let runnable = self.runnable();
        let task = runnable[self.below(runnable.len())];
        let own = self.processes[&task];
        let has_siblings = self.processes.values().filter(|&&process| process == own).count() > 1;
        // If one in the middle of two vforks died, its parent and its child would run on one stack.
        let is_in_middle = |it: &&usize| self.held.values().any(|child| child == *it);
        let must_live = self.held.keys().filter(is_in_middle).any(|it| self.processes[it] == own);
        match self.below(20) {
            0..=3 if self.made < MOST_TASKS => self.spawn(task),
            4 if !must_live => {
                self.step(task, "EXEC", 0, 0);
                self.end(|other, process| process == own && other != task);
                self.held.retain(|_, child| *child != task);
            }
            5 if own != 0 || has_siblings => {
                self.step(task, "EXIT", 0, 0);
                self.end(|other, _| other == task);
            }
            6 if own != 0 && !must_live => self.exit_group(task),
            _ => {
                let action =
                    OF_DESCRIPTORS[self.below(OF_DESCRIPTORS.len() + 2) % OF_DESCRIPTORS.len()];
                let (a, b) = (self.below(1000), self.below(1000));
                self.step(task, action, a, b as i32);
            }
        }
    }

    fn exit_group(&mut self, task: usize) {
        let (own, status) = (self.processes[&task], self.below(50));
        self.step(task, "EXIT_GROUP", status, 0);
        self.end(|_, process| process == own);
    }
}

/// Its tasks either all end, or report and stay.
fn program(seed: u64, stays: bool) -> String {
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed.to_le_bytes(); 4].concat());
    let mut generator = Generator {
        random,
        processes: [(0, 0)].into(),
        held: [].into(),
        made: 1,
        steps: String::new(),
    };
    (0..STEPS).for_each(|_| generator.any_step());
    if stays {
        generator.step(generator.runnable()[0], "REPORT", 0, 0);
    } else {
        while let Some(task) =
            generator.runnable().into_iter().max_by_key(|task| generator.processes[task])
        {
            generator.exit_group(task);
        }
    }
    let actions = OF_DESCRIPTORS.join(", ");
    format!(
        "#define _GNU_SOURCE\nenum {{ {actions}, {OF_TASKS} }};\nstatic const struct step {{ int task, action, a, b; }} steps[] = {{\n{}}};\n#include \"scripted.h\"\n",
        generator.steps
    )
}

/// Returns what the program has said, and rtrace's rows.
fn observe(folder: &Folder, engine: &str, stays: bool) -> (String, Vec<Value>) {
    let options = format!(
        "--engine {engine} --no-syscalls --leaks --process-tree --call-graph no --format json -o rows"
    );
    let said = if stays {
        let mut target = Running::start(Command::new("./program").current_dir(folder.path()));
        let mut said = target.output_until("ready");
        let mut tracer = Running::start(
            Command::new(RTRACE)
                .args(options.split(' '))
                .args(["-p", &target.id()])
                .current_dir(folder.path()),
        );
        tracer.await_message("attached");
        target.poke();
        said += &target.output_until("done");
        tracer.signal(libc::SIGINT);
        tracer.wait();
        let live: BTreeSet<_> =
            lines(&said, "lives").map(|words| words[0].parse().unwrap()).collect();
        live.into_iter().for_each(|pid| send(pid, libc::SIGKILL));
        said
    } else {
        folder.output(&format!("($R {options} -- ./program < /dev/null || true) | cat"))
    };
    (said, parse_lines(&std::fs::read_to_string(folder.path().join("rows")).unwrap()))
}

fn lines<'a>(said: &'a str, kind: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    said.lines().filter_map(move |line| {
        Some(line.strip_prefix(kind)?.strip_prefix(' ')?.split(' ').collect())
    })
}

/// As both sides can spell it. rtrace has more to say of a socket, and has a path as it was opened.
fn descriptor(pid: &str, fd: &str, path: &str) -> String {
    match path.strip_prefix("UNIX:[").and_then(|ends| ends.split(['-', ']']).next()) {
        Some(inode) => format!("{pid} {fd} socket:[{inode}]"),
        None => format!("{pid} {fd} {}", path.strip_suffix(" (deleted)").unwrap_or(path)),
    }
}

fn check_leaks(said: &str, rows: &[Value]) -> Result<(), String> {
    let reported = |has_ended: bool| {
        let leaks = select(rows, "leak", "").into_iter().filter(|leak| leak["ended"] == has_ended);
        let mut all: Vec<_> = leaks
            .map(|it| {
                descriptor(
                    &it["pid"].to_string(),
                    &it["fd"].to_string(),
                    it["path"].as_str().unwrap_or("?"),
                )
            })
            .collect();
        all.sort();
        all
    };
    let listed = |kind, with_copies: bool| {
        let found = lines(said, kind).filter(|words| with_copies || words[2] == "0");
        let mut all: Vec<_> =
            found.map(|words| descriptor(words[0], words[1], &words[3..].join(" "))).collect();
        all.sort();
        all
    };
    let (open, ended) = (reported(false), reported(true));
    if open != listed("open", true) {
        return Err(format!("open: {open:#?}"));
    }
    // Of a table that has ended, one that has a copy elsewhere is reported only where it was opened.
    let (at_most, at_least) = (listed("ended", true), listed("ended", false));
    if let Some(false_leak) = ended.iter().find(|it| !at_most.contains(it)) {
        return Err(format!("{false_leak} was not left open"));
    }
    // And then its last copy is not reported again.
    let without_pid = |it: &String| it.split_once(' ').unwrap().1.to_owned();
    let ended: BTreeSet<_> = ended.iter().map(without_pid).collect();
    match at_least.iter().find(|it| !ended.contains(&without_pid(it))) {
        Some(missed) => Err(format!("{missed} was missed")),
        None => Ok(()),
    }
}

fn check_tree(said: &str, rows: &[Value]) -> Result<(), String> {
    let pairs = |kind| BTreeMap::from_iter(lines(said, kind).map(|words| (words[0], words[1])));
    let (parents, statuses, programs) = (pairs("born"), pairs("exits"), pairs("runs"));
    let processes = select(rows, "process", "");
    if processes.len() != parents.len() {
        return Err(format!("{} processes", processes.len()));
    }
    for row in processes {
        let pid = row["pid"].to_string();
        let parent = parents[&*pid];
        // One that is not traced may be unknown.
        let is_parent = row["ppid"].as_u64() == parent.parse().ok()
            || (row["ppid"].is_null() && !parents.contains_key(parent));
        let is_live = lines(said, "lives").any(|words| words[0] == pid);
        let status = (!is_live).then(|| statuses.get(&*pid).map_or(0, |it| it.parse().unwrap()));
        let is_program = programs
            .get(&*pid)
            .is_none_or(|word| row["argv"] == json!(["./program", word]) && row["forked"] == false);
        if !is_parent || row["status"].as_u64() != status || !is_program {
            return Err(row.to_string());
        }
    }
    Ok(())
}

#[test]
fn leaks_and_the_process_tree_are_what_generated_programs_find_in_proc() {
    needs!();
    let count = std::env::var("RTRACE_MODEL_PROGRAMS").map_or(12, |count| count.parse().unwrap());
    let mut descriptors = 0;
    for seed in 0..count {
        let (folder, stays) = (Folder::new(), seed % 2 == 1);
        let source = program(seed, stays);
        std::fs::write(folder.path().join("program.c"), &source).unwrap();
        folder.output(&format!(
            "gcc -w -I{}/tests/fixtures program.c -o program",
            env!("CARGO_MANIFEST_DIR")
        ));
        let engine = if uses_ptrace() { "ptrace" } else { "kernel" };
        let (said, rows) = observe(&folder, engine, stays);
        let verdict = check_leaks(&said, &rows).and(check_tree(&said, &rows));
        let is_sure = select(&rows, "doubt", "").is_empty() && !said.contains("failed");
        assert!(
            verdict.is_ok() && is_sure,
            "seed {seed}: {}\n{source}\n{said}",
            verdict.err().unwrap_or_default()
        );
        descriptors += select(&rows, "leak", "").len();
    }
    assert!(
        descriptors as u64 > 5 * count,
        "the programs left only {descriptors} descriptors open"
    );
}
