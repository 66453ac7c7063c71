//! Makes the images that `interpreter/images.rs` tests the walkers on. After `scripts/prepare-tests`, as root:
//!
//!     cargo test --lib make_images -- --ignored

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};

use super::managed::ManagedView;
use super::{AddressSpace, Modules, View};
use crate::arch::{REGISTER_COUNT, Registers};
use crate::interpreter::images::{FOLDER, Frame, Image};
use crate::interpreter::{Managed, Memory};
use crate::model::{Abi, Clock, Pid, StackEnd, Tid, Timestamp};
use crate::os::procfs;
use crate::symbols::{Environment, Mode};
use crate::unwind::{self, Code, CodeMap, Origin, Pc, Rules, StackCopy, StackMemory};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Notes the runtime's frames, up to the first that is not of the test's own program.
struct Witness<'a>(ManagedView<'a>, RefCell<Vec<Frame>>);

impl CodeMap for Witness<'_> {
    fn code_at(&self, address: u64) -> Option<Rc<Code>> {
        self.0.code_at(address)
    }

    fn rules_by_stack_pointer(&self, address: u64) -> Option<Rules> {
        self.0.rules_by_stack_pointer(address)
    }

    fn runtime_step(
        &self,
        at: (usize, Pc),
        registers: &Registers,
        stack: &dyn StackMemory,
    ) -> Option<Result<Registers, StackEnd>> {
        let caller = self.0.runtime_step(at, registers, stack)?;
        let (walked, mut frames) = (self.0.walked.borrow(), self.1.borrow_mut());
        let outermost = walked.0.last()?.1.places.last();
        let is_own =
            outermost.and_then(|it| it.file_name()).is_some_and(|it| it[1..].starts_with(b"arks."));
        if is_own || (outermost.is_none() && !frames.is_empty()) {
            let registers = (0..REGISTER_COUNT).map(|number| registers.get(number)).collect();
            frames.push(Frame {
                is_generated: self.0.view.space.is_generated(at.1.executing()),
                registers,
            });
        } else if !frames.is_empty() {
            return Some(Err(StackEnd::Complete));
        }
        Some(caller)
    }
}

fn image_of(pid: Pid, tid: Tid) -> Image {
    let mode = Mode::Live { before_waiting: Box::new(|| ()), holds_up_target: false };
    let environment = Rc::new(Environment::new(mode, Clock::new(libc::CLOCK_MONOTONIC, true)));
    let (mut modules, mut space) = (Modules::new(&environment), AddressSpace::default());
    procfs::mappings(tid, |it| space.map(&it, modules.open(&it, tid, Timestamp(0))));
    let open = || File::open(format!("/proc/{pid}/mem")).unwrap();
    let (sleeper, mut bytes) = (procfs::sleeper(tid).unwrap(), vec![0; 64 << 10]);
    let size = open().read_at(&mut bytes, sleeper.stack_pointer).unwrap();

    let runtime = space.interpreters().find(|it| it.instance.has_walker()).unwrap();
    let managed = Managed::new(Memory::new(Box::new(open())));
    managed.start(runtime, &|| Timestamp(0));
    let view = View { space: &space, jitted: None, time: Timestamp(1), awaits_names: false };
    let map = Witness(
        ManagedView { view, managed: &managed, runtime, walked: RefCell::default() },
        RefCell::default(),
    );
    let registers = Registers::at(Abi::Native, sleeper.stack_pointer, sleeper.program_counter);
    let stack = StackCopy(vec![(sleeper.stack_pointer, &bytes[..size])]);
    let found = unwind::unwind(&map, registers, Origin::Syscall, &stack, 100);

    let mut image = Image::default();
    let end = found.frames.iter().filter_map(|frame| frame.cfa).max().unwrap();
    image.stack = (sleeper.stack_pointer, bytes[..(end - sleeper.stack_pointer) as usize].into());
    image.frames = map.1.take();
    image.take(runtime.binary, space.file_at(runtime.start).unwrap().1, open());
    image
}

/// The program gets stuck in a mark once its output has filled a pipe, and is hot by then.
fn make(name: &str, command: &mut Command) {
    let (mut output, writer) = std::io::pipe().unwrap();
    fcntl(&writer, FcntlArg::F_SETPIPE_SZ(32 << 10)).unwrap();
    let mut child = command.arg("deoptimised").stdout(writer).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(4));
    let pid = Pid(child.id());
    let is_writing = |tid: &Tid| {
        procfs::blocked_call(*tid).is_some_and(|(number, _)| i64::from(number) == libc::SYS_write)
    };
    let mut image = image_of(pid, procfs::threads(pid).into_iter().find(is_writing).unwrap());

    let mut text = vec![0; 1 << 20];
    let waiting = output.read(&mut text).unwrap();
    std::thread::sleep(Duration::from_secs(1));
    let more = output.read(&mut text[waiting..]).unwrap();
    let line_start = text[..waiting].iter().rposition(|&byte| byte == b'\n').unwrap() + 1;
    let line = str::from_utf8(&text[line_start..waiting + more]).unwrap().lines().next().unwrap();
    let own = line.split('\t').skip(1).take_while(|frame| frame.contains("arks.j"));
    let named = |frame: &str| {
        if frame.starts_with(' ') { format!("<anonymous>{frame}") } else { frame.into() }
    };
    image.expected = own.map(|frame| named(&frame.replace("/tmp/", ""))).collect();
    child.kill().unwrap();
    child.wait().unwrap();

    assert_eq!(image.replay(), image.expected, "{name}");
    let packed = zstd::encode_all(&postcard::to_stdvec(&image).unwrap()[..], 1).unwrap();
    std::fs::write(format!("{FOLDER}/{name}.zst"), packed).unwrap();
}

#[test]
#[ignore = "it rewrites the fixtures"]
fn make_images() {
    let (sources, classes) =
        (format!("{ROOT}/tests/fixtures/runtimes"), tempfile::tempdir().unwrap());
    let mut compiler = Command::new("javac");
    compiler
        .args(["--release", "11", "-d"])
        .arg(classes.path())
        .arg(format!("{sources}/Marks.java"));
    assert!(compiler.status().unwrap().success());
    for version in [11, 17, 21, 25] {
        let own = format!("{ROOT}/target/runtimes/openjdk-{version}/bin/java");
        let mut java = Command::new(if version == 17 { "java" } else { &own });
        make(&format!("java-{version}"), java.arg("-cp").arg(classes.path()).arg("Marks"));
    }
    // An image holds the script's path.
    std::fs::copy(format!("{sources}/marks.js"), "/tmp/marks.js").unwrap();
    for version in [20, 22, 24] {
        let mut node = Command::new(format!("{ROOT}/target/runtimes/nodejs-{version}/bin/node"));
        make(&format!("node-{version}"), node.arg("/tmp/marks.js"));
    }
}
