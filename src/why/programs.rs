//! What an exec checks, of a program and then of its interpreter.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{EACCES, ENOENT, ENOEXEC};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, elf};

use super::access::RUN;
use super::tree::Node;
use super::walk::{Checked, Inquiry, Stop, known};
use crate::model::{Cause, Why, little_endian};

/// The kernel reads this much of a `#!` line, and follows so many scripts.
const HEAD: usize = 256;
const MOST_SCRIPTS: usize = 5;

impl Inquiry<'_> {
    pub fn run(&self, program: &Node) -> Checked {
        self.run_within(program, MOST_SCRIPTS)
    }

    fn run_within(&self, program: &Node, scripts_left: usize) -> Checked {
        self.may_run(program)?;
        let file = known(
            self.tree.open(program).filter(|_| !program.was_written_since(self.failure.time)),
        )?;
        let mut head = [0; HEAD];
        let size = known(file.read_at(&mut head, 0).ok())?;
        let unfit = |fault: String| {
            Why::new(
                Cause::Interpreter,
                &program.path,
                format!("{} {fault}", program.path.display()),
            )
        };
        if let Some(line) = head[..size].strip_prefix(b"#!") {
            let line = line.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let word = line.split(|byte| b" \t\0".contains(byte)).find(|word| !word.is_empty());
            let interpreter =
                self.interpreter(program, Path::new(OsStr::from_bytes(known(word)?)), "#! line")?;
            return self.run_within(&interpreter, known(scripts_left.checked_sub(1))?);
        } else if !head.starts_with(&elf::ELFMAG) {
            return self
                .fail(ENOEXEC, || unfit("is no ELF file, and a script needs a #! line".into()));
        }
        let machine = little_endian(&head[18..20]) as u16;
        self.check(ENOEXEC, !is_native(machine), || {
            unfit(format!(
                "is built for {}, and this machine is {}",
                machine_name(machine),
                std::env::consts::ARCH
            ))
        })?;
        let loader = match head[4] {
            elf::ELFCLASS32 => loader::<elf::FileHeader32<LittleEndian>>(file),
            _ => loader::<elf::FileHeader64<LittleEndian>>(file),
        };
        loader.map_or(Ok(()), |path| {
            self.may_run(&*self.interpreter(program, &path, "ELF loader")?)
        })
    }

    fn may_run(&self, program: &Node) -> Checked {
        self.check(EACCES, !program.is(libc::S_IFREG), || {
            Why::new(
                Cause::Mode,
                &program.path,
                format!("{} is no regular file, so it cannot be run", program.path.display()),
            )
        })?;
        self.mount_option(EACCES, &program.mount, "noexec")?;
        self.permit(program, RUN)?;
        self.is_not_being_written(program)
    }

    fn interpreter(&self, program: &Node, path: &Path, role: &str) -> Checked<std::rc::Rc<Node>> {
        match self.walk(libc::AT_FDCWD, path, true).and_then(|entry| self.existing(&entry)) {
            Err(Stop::Found(_)) if self.failure.errno == ENOENT => {
                let (program, name) = (program.path.display(), path.display());
                let text = if path.as_os_str().as_bytes().ends_with(b"\r") {
                    format!("the {role} of {program} ends in CRLF, so it names {name}")
                } else {
                    format!("the {role} of {program} is {name}, which does not exist")
                };
                Err(Stop::Found(Why::new(Cause::Interpreter, path, text)))
            }
            other => other,
        }
    }
}

fn loader<Header: FileHeader<Endian = LittleEndian>>(file: File) -> Option<PathBuf> {
    let data = &ReadCache::new(file);
    let segments = Header::parse(data).ok()?.program_headers(LittleEndian, data).ok()?;
    let mut short = segments
        .iter()
        .filter(|segment| segment.p_filesz(LittleEndian).into() <= libc::PATH_MAX as u64);
    let path = short.find_map(|segment| segment.interpreter(LittleEndian, data).ok()?)?;
    Some(OsStr::from_bytes(path).into())
}

fn is_native(machine: u16) -> bool {
    let family = if cfg!(target_arch = "x86_64") {
        [libc::EM_X86_64, libc::EM_386]
    } else {
        [libc::EM_AARCH64; 2]
    };
    family.contains(&machine)
}

fn machine_name(machine: u16) -> String {
    match machine {
        libc::EM_X86_64 => "x86_64".into(),
        libc::EM_386 => "i386".into(),
        libc::EM_AARCH64 => "aarch64".into(),
        libc::EM_ARM => "32-bit arm".into(),
        libc::EM_RISCV => "riscv".into(),
        _ => format!("ELF machine {machine}"),
    }
}
