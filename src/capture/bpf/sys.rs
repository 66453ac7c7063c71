//! The commands of bpf(2) that we use.

use std::ffi::CString;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use aya_obj::generated::{
    BPF_F_SLEEPABLE, bpf_attach_type, bpf_attr, bpf_cmd, bpf_func_info, bpf_insn, bpf_prog_info,
    bpf_prog_type,
};
use bytemuck::Pod;
use nix::errno::Errno;

use crate::error::Explained;

/// # Safety
/// Every pointer that `fill` stores must be valid for the command until this returns.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> nix::Result<i32> {
    // SAFETY: all zeros is a valid `bpf_attr`, and the caller vouches for what is added.
    unsafe {
        let mut attr: bpf_attr = std::mem::zeroed();
        fill(&mut attr);
        Errno::result(libc::syscall(
            libc::SYS_bpf,
            command as u32,
            &raw mut attr,
            size_of::<bpf_attr>(),
        ))
        .map(|result| result as i32)
    }
}

/// # Safety
/// As for [`bpf`], and the command must return a new descriptor.
unsafe fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> nix::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { bpf(command, fill).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn explained<T>(result: nix::Result<T>) -> Result<T> {
    result.map_err(|errno| Explained(errno).into())
}

fn raw(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd() as u32
}

/// The kernel reads keys and values by the map's own sizes, so each command checks them here.
#[derive(Clone)]
pub struct Map {
    fd: Arc<OwnedFd>,
    key_size: usize,
    value_size: usize,
    entries: usize,
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Map {
    pub fn create(map: &aya_obj::Map, extra_flags: u32) -> Result<Self> {
        let sizes = [map.key_size(), map.value_size(), map.max_entries()];
        // SAFETY: no pointer is passed.
        let fd = explained(unsafe {
            create(bpf_cmd::BPF_MAP_CREATE, |attr| {
                let attr = &mut attr.__bindgen_anon_1;
                [attr.key_size, attr.value_size, attr.max_entries] = sizes;
                (attr.map_type, attr.map_flags) = (map.map_type(), map.map_flags() | extra_flags);
            })
        })?;
        let [key_size, value_size, entries] = sizes.map(|size| size as usize);
        Ok(Self { fd: fd.into(), key_size, value_size, entries })
    }

    /// For a ring, its bytes.
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// Sets many entries in one call. `values` has them end to end.
    pub fn update<K: Pod, V: Pod>(&self, keys: &[K], values: &[V]) -> Result<()> {
        ensure!(
            size_of::<K>() == self.key_size && size_of_val(values) == keys.len() * self.value_size,
            "a BPF map's keys and values have {} and {} bytes",
            self.key_size,
            self.value_size
        );
        // SAFETY: the kernel only reads through the two pointers, and as much as they have.
        explained(unsafe {
            bpf(bpf_cmd::BPF_MAP_UPDATE_BATCH, |attr| {
                let attr = &mut attr.batch;
                (attr.map_fd, attr.count) = (raw(self.as_fd()), keys.len() as u32);
                (attr.keys, attr.values) = (keys.as_ptr() as u64, values.as_ptr() as u64);
            })
        })
        .map(drop)
    }

    pub fn delete<K: Pod>(&self, key: &K) {
        assert_eq!(size_of::<K>(), self.key_size);
        // SAFETY: the kernel only reads through the pointer, and as much as it has.
        let _ = unsafe {
            bpf(bpf_cmd::BPF_MAP_DELETE_ELEM, |attr| {
                let attr = &mut attr.__bindgen_anon_2;
                (attr.map_fd, attr.key) = (raw(self.as_fd()), std::ptr::from_ref(key) as u64);
            })
        };
    }

    /// The verifier then treats its contents as constants.
    pub fn freeze(&self) -> Result<()> {
        // SAFETY: no pointer is passed.
        explained(unsafe {
            bpf(bpf_cmd::BPF_MAP_FREEZE, |attr| attr.__bindgen_anon_2.map_fd = raw(self.as_fd()))
        })
        .map(drop)
    }
}

pub fn load_btf(btf: &[u8]) -> Result<OwnedFd> {
    // SAFETY: the pointer and size are those of `btf`.
    explained(unsafe {
        create(bpf_cmd::BPF_BTF_LOAD, |attr| {
            (attr.__bindgen_anon_7.btf, attr.__bindgen_anon_7.btf_size) =
                (btf.as_ptr() as u64, btf.len() as u32);
        })
    })
}

pub struct Program<'a> {
    pub instructions: Vec<bpf_insn>,
    pub functions: Vec<bpf_func_info>,
    pub kind: bpf_prog_type,
    pub may_sleep: bool,
    pub bulk_kind: Option<bpf_attach_type>,
    pub license: &'a CString,
    pub btf: BorrowedFd<'a>,
    /// The kernel's type id for the iterator that it implements.
    pub iterator: Option<u32>,
}

pub fn load_program(program: &Program<'_>) -> Result<OwnedFd> {
    const LOG_SIZE: usize = 16 << 20;
    let load = |log: &mut [u8]| {
        // SAFETY: each pointer and count is that of a slice that outlives the call.
        unsafe {
            create(bpf_cmd::BPF_PROG_LOAD, |attr| {
                let attr = &mut attr.__bindgen_anon_3;
                (attr.prog_type, attr.license) =
                    (program.kind as u32, program.license.as_ptr() as u64);
                (attr.insns, attr.insn_cnt) =
                    (program.instructions.as_ptr() as u64, program.instructions.len() as u32);
                attr.prog_flags = if program.may_sleep { BPF_F_SLEEPABLE } else { 0 };
                (attr.prog_btf_fd, attr.func_info) =
                    (raw(program.btf), program.functions.as_ptr() as u64);
                (attr.func_info_cnt, attr.func_info_rec_size) =
                    (program.functions.len() as u32, size_of::<bpf_func_info>() as u32);
                attr.prog_name.iter_mut().zip(b"rtrace").for_each(|(to, from)| *to = *from as _);
                if let Some(id) = program.iterator {
                    (attr.attach_btf_id, attr.expected_attach_type) =
                        (id, bpf_attach_type::BPF_TRACE_ITER as u32);
                }
                if let Some(kind) = program.bulk_kind {
                    attr.expected_attach_type = kind as u32;
                }
                if !log.is_empty() {
                    (attr.log_level, attr.log_buf, attr.log_size) =
                        (1, log.as_mut_ptr() as u64, log.len() as u32);
                }
            })
        }
    };
    load(&mut []).or_else(|errno| {
        let mut log = vec![0; LOG_SIZE];
        let _ = load(&mut log);
        let log = String::from_utf8_lossy(crate::model::until_nul(&log));
        let lines: Vec<_> = log.lines().collect();
        // The verifier's own refusal has the number of a lack of rights.
        if lines.is_empty() || errno == Errno::EMFILE {
            bail!(Explained(errno));
        }
        bail!("it fails verification\n{}", lines[lines.len().saturating_sub(12)..].join("\n"))
    })
}

pub fn attach_to_tracepoint(program: BorrowedFd<'_>, name: &str) -> Result<OwnedFd> {
    let name = CString::new(name)?;
    // SAFETY: the name outlives the call.
    explained(unsafe {
        create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attr| {
            (attr.raw_tracepoint.name, attr.raw_tracepoint.prog_fd) =
                (name.as_ptr() as u64, raw(program));
        })
    })
}

/// The program can ask for `cookie`.
pub fn attach_to_event(
    program: BorrowedFd<'_>,
    event: BorrowedFd<'_>,
    cookie: u64,
) -> Result<OwnedFd> {
    // SAFETY: no pointer is passed.
    explained(unsafe {
        create(bpf_cmd::BPF_LINK_CREATE, |attr| {
            let attr = &mut attr.link_create;
            (attr.__bindgen_anon_1.prog_fd, attr.__bindgen_anon_2.target_fd) =
                (raw(program), raw(event));
            (attr.attach_type, attr.__bindgen_anon_3.perf_event.bpf_cookie) =
                (bpf_attach_type::BPF_PERF_EVENT as u32, cookie);
        })
    })
}

/// The program then runs as each of these kernel functions returns, in whatever process.
pub fn attach_to_returns(program: BorrowedFd<'_>, functions: &[u64]) -> Result<OwnedFd> {
    const AT_RETURN: u32 = 1;
    // SAFETY: the list outlives the call.
    explained(unsafe {
        create(bpf_cmd::BPF_LINK_CREATE, |attr| {
            let attr = &mut attr.link_create;
            attr.__bindgen_anon_1.prog_fd = raw(program);
            attr.attach_type = bpf_attach_type::BPF_TRACE_KPROBE_MULTI as u32;
            let attr = &mut attr.__bindgen_anon_3.kprobe_multi;
            (attr.flags, attr.cnt) = (AT_RETURN, functions.len() as u32);
            attr.addrs = functions.as_ptr() as u64;
        })
    })
}

/// Puts a uprobe at each offset of a file, with its cookie. With `pid` zero, in every process.
pub fn attach_to_offsets(
    program: BorrowedFd<'_>,
    path: &str,
    (offsets, cookies): (&[u64], &[u64]),
    pid: u32,
) -> Result<OwnedFd> {
    let (path, count) = (CString::new(path)?, offsets.len().min(cookies.len()));
    // SAFETY: the path and both lists outlive the call, and have at least `count` items.
    explained(unsafe {
        create(bpf_cmd::BPF_LINK_CREATE, |attr| {
            let attr = &mut attr.link_create;
            attr.__bindgen_anon_1.prog_fd = raw(program);
            attr.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
            let attr = &mut attr.__bindgen_anon_3.uprobe_multi;
            (attr.path, attr.cnt, attr.pid) = (path.as_ptr() as u64, count as u32, pid);
            (attr.offsets, attr.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
        })
    })
}

/// What an iterator program writes.
pub fn iterate(program: BorrowedFd<'_>) -> Result<Vec<u8>> {
    // SAFETY: no pointer is passed to either command.
    let output = explained(unsafe {
        let link = create(bpf_cmd::BPF_LINK_CREATE, |attr| {
            attr.link_create.__bindgen_anon_1.prog_fd = raw(program);
            attr.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
        });
        link.and_then(|link| {
            create(bpf_cmd::BPF_ITER_CREATE, |attr| attr.iter_create.link_fd = raw(link.as_fd()))
        })
    })?;
    let mut written = Vec::new();
    std::fs::File::from(output).read_to_end(&mut written)?;
    Ok(written)
}

/// Runs a program of the kind `SYSCALL` on this thread.
#[cfg(test)]
pub fn call(program: BorrowedFd<'_>, context: &mut [u64]) -> Result<()> {
    // SAFETY: the pointer and size are those of `context`.
    explained(unsafe {
        bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attr| {
            (attr.test.prog_fd, attr.test.ctx_size_in) =
                (raw(program), size_of_val(context) as u32);
            attr.test.ctx_in = context.as_mut_ptr() as u64;
        })
    })
    .map(drop)
}

/// How often the program was not run because it, or another, counted as running on that CPU.
pub fn skipped_runs(program: BorrowedFd<'_>) -> nix::Result<u64> {
    // SAFETY: all zeros is a valid `bpf_prog_info`, and the kernel writes no more than its size.
    unsafe {
        let mut info: bpf_prog_info = std::mem::zeroed();
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attr| {
            (attr.info.bpf_fd, attr.info.info_len) =
                (raw(program), size_of::<bpf_prog_info>() as u32);
            attr.info.info = (&raw mut info) as u64;
        })?;
        Ok(info.recursion_misses)
    }
}

/// Whether this process may call bpf(2) at all.
pub fn try_calling() -> nix::Result<()> {
    // SAFETY: with a size of zero, the kernel reads no attributes.
    match Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, bpf_cmd::BPF_MAP_CREATE as u32, 0_usize, 0_u32)
    }) {
        Ok(_) | Err(Errno::EINVAL) => Ok(()),
        Err(errno) => Err(errno),
    }
}
