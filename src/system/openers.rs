//! Which descriptors a call has opened.

use linux_raw_sys::general::CLONE_PIDFD;

use crate::abi::{self, Call};
use crate::decode::syscall::{self, Invocation, Options};
use crate::model::{DescriptorDetails, Syscall, Value};

pub const RECEIVERS: [&str; 4] = ["recvmsg", "recvmmsg", "recvmmsg_time64", "IORING_OP_RECVMSG"];
/// Enough for the 253 descriptors that one message can carry.
pub const MESSAGE_LIMIT: usize = 1024;
const SO_PEERPIDFD: i32 = linux_raw_sys::net::SO_PEERPIDFD as i32;
const PAIR_MAKERS: [&str; 4] = ["pipe", "pipe2", "socketpair", "IORING_OP_PIPE"];
/// These open one only now and then, and are too common to get a stack each time.
const RARE_OPENERS: [&str; 3] = ["ioctl", "getsockopt", "socketcall"];
const CLOSERS: [&str; 5] = ["close", "close_range", "unshare", "exit", "IORING_OP_CLOSE"];
/// What these open is closed by an exec, whatever their flags say.
#[rustfmt::skip]
const ALWAYS_CLOSED_ON_EXEC: [&str; 10] = [
    "pidfd_open", "pidfd_getfd", "io_uring_setup", "bpf", "mq_open", "landlock_create_ruleset",
    "seccomp", "getsockopt", "clone", "clone3",
];
/// Requests of ioctl whose new descriptors, or their flags, are in a driver's own structure.
#[rustfmt::skip]
const UNFOLLOWED_REQUESTS: [&str; 17] = [
    "DMA_BUF_IOCTL_EXPORT_SYNC_FILE", "DMA_HEAP_IOCTL_ALLOC",
    "DRM_IOCTL_MODE_CREATE_LEASE", "DRM_IOCTL_PRIME_HANDLE_TO_FD", "DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD",
    "GPIO_GET_LINEEVENT_IOCTL", "GPIO_GET_LINEHANDLE_IOCTL", "GPIO_V2_GET_LINE_IOCTL",
    "KVM_CREATE_DEVICE", "MEDIA_IOC_REQUEST_ALLOC", "SECCOMP_IOCTL_NOTIF_ADDFD", "SYNC_IOC_MERGE",
    "VIDIOC_EXPBUF", "VFIO_DEVICE_FEATURE", "KVM_CREATE_GUEST_MEMFD", "UDMABUF_CREATE", "UDMABUF_CREATE_LIST",
];

pub struct Opened {
    pub fd: i32,
    pub path: Option<Vec<u8>>,
    pub closes_on_exec: bool,
}

/// All that one call has opened.
#[derive(Default)]
pub struct Harvest {
    /// That of the call which a `socketcall` stands for.
    pub name: &'static str,
    pub opened: Vec<Opened>,
    /// Why there may be more.
    pub doubt: Option<String>,
}

fn may_open(row: &Call) -> bool {
    row.general().result.is_descriptor()
        || [&RECEIVERS[..], &PAIR_MAKERS, &["clone", "clone3"]]
            .iter()
            .any(|it| it.contains(&row.name))
        || row.specific().any(|(_, found)| found.result.is_descriptor())
}

pub fn is_worth_a_stack(row: &Call) -> bool {
    may_open(row) && !RARE_OPENERS.contains(&row.name)
}

pub fn concerns_descriptors(row: &Call) -> bool {
    CLOSERS.contains(&row.name) || RARE_OPENERS.contains(&row.name) || may_open(row)
}

/// `done` has succeeded with `result`. `clone_flags` are zero for any other call.
pub fn harvest(done: &Invocation<'_>, result: i64, clone_flags: u64) -> Harvest {
    let done = &syscall::unpack(done).unwrap_or(*done);
    let Some(row) = done.row else { return Harvest::default() };
    let registers = done.entry.registers;
    let has_new = match row.name {
        "dup2" => registers[0] as i32 != registers[1] as i32,
        "signalfd" | "signalfd4" => registers[0] as i32 == -1,
        "clone" | "clone3" => clone_flags & u64::from(CLONE_PIDFD) != 0,
        "getsockopt" => {
            [registers[1] as i32, registers[2] as i32] == [libc::SOL_SOCKET, SO_PEERPIDFD]
        }
        name if RECEIVERS.contains(&name) || PAIR_MAKERS.contains(&name) => true,
        _ => row.signature(&registers).result.is_descriptor(),
    };
    if !has_new {
        let doubt = if row.name == "ioctl" { doubt_of_request(done, result) } else { None };
        return Harvest { doubt, ..Harvest::default() };
    }
    let options = Options {
        limit: MESSAGE_LIMIT,
        descriptors: DescriptorDetails::ENDPOINT,
        ..Options::default()
    };
    let mut call = syscall::decode(done, options);
    let mut harvest = Harvest { name: row.name, ..Harvest::default() };
    let closes_on_exec = closes_on_exec(&mut call, &registers);
    if !row.signature(&registers).result.is_descriptor() {
        harvest.read(&mut call, closes_on_exec);
    } else if let Some(value) = syscall::new_descriptor(done, options) {
        harvest.add(&value, closes_on_exec);
    }
    const REPORTS_NO_DESCRIPTORS: u64 = (libc::FAN_REPORT_FID | libc::FAN_REPORT_DIR_FID) as u64;
    if row.name == "fanotify_init" && registers[0] & REPORTS_NO_DESCRIPTORS == 0 {
        harvest.doubt = Some("the descriptors in fanotify's events are not followed".into());
    }
    harvest
}

fn doubt_of_request(done: &Invocation<'_>, result: i64) -> Option<String> {
    let request = done.entry.registers[1] as u32;
    let names = abi::ioctl::request_names(request, done.entry.abi);
    if let Some(name) = names.iter().find(|name| UNFOLLOWED_REQUESTS.contains(name)) {
        return Some(format!("what {name} opens is not followed"));
    }
    (names.is_empty() && result > 2)
        .then(|| format!("the unknown ioctl {request:#x} may return descriptors"))
}

impl Harvest {
    fn add(&mut self, value: &Value, closes_on_exec: bool) {
        if let Some((fd, path)) = descriptor(value).filter(|(fd, _)| *fd >= 0) {
            self.opened.push(Opened { fd, path, closes_on_exec });
        }
    }

    /// For a call that leaves its descriptors in an argument.
    fn read(&mut self, call: &mut Syscall, closes_on_exec: bool) {
        let name = &*call.name;
        let argument =
            |name: &str| call.args.iter().find(|arg| arg.name == name).map(|it| &it.value);
        if PAIR_MAKERS.contains(&name) {
            for end in call.args.iter().flat_map(|arg| arg.value.parts()) {
                self.add(end, closes_on_exec);
            }
        } else if RECEIVERS.contains(&name) {
            for arg in &mut call.args {
                arg.value.walk(&mut |value| self.read_control_message(value, closes_on_exec));
            }
        } else if name == "getsockopt" {
            if let Some(value) = argument("optval") {
                self.add(value, closes_on_exec);
            }
        } else if name == "clone" {
            if let Some(value) = argument("parent_tid") {
                self.add(value, closes_on_exec);
            }
        } else if name == "clone3" {
            for arg in &mut call.args {
                arg.value.walk(&mut |value| {
                    if let Some(stored @ Value::Pointed(_)) = value.part("pidfd") {
                        self.add(stored, closes_on_exec);
                    }
                });
            }
        }
    }

    fn read_control_message(&mut self, message: &Value, closes_on_exec: bool) {
        let is = |wanted| {
            message.part("cmsg_type").is_some_and(|kind| has_name(kind, |it| it == wanted))
        };
        match message.part("cmsg_data") {
            Some(Value::Array(list, false)) if is("SCM_RIGHTS") => {
                list.iter().for_each(|item| self.add(item, closes_on_exec))
            }
            _ if is("SCM_RIGHTS") => {
                self.doubt = Some("a message's descriptors were not all copied".into())
            }
            Some(pidfd) if is("SCM_PIDFD") => self.add(pidfd, true),
            _ => {}
        }
    }
}

fn closes_on_exec(call: &mut Syscall, registers: &[u64; 6]) -> bool {
    const INSTALL_WITHOUT_CLOEXEC: u64 = 1;
    if call.name == "IORING_OP_FIXED_FD_INSTALL" {
        return registers[1] & INSTALL_WITHOUT_CLOEXEC == 0;
    } else if call.name == "ioctl" {
        let names = abi::ioctl::request_names(registers[1] as u32, crate::model::Abi::Native);
        let takes_flags =
            names.iter().any(|name| matches!(*name, "TIOCGPTPEER" | "USERFAULTFD_IOC_NEW"));
        return !takes_flags || registers[2] & libc::O_CLOEXEC as u64 != 0;
    }
    // Each call has a flag of its own for this, in a place of its own, but all are named alike.
    let mut asks = ALWAYS_CLOSED_ON_EXEC.contains(&&*call.name);
    for arg in &mut call.args {
        arg.value.walk(&mut |value| asks |= has_name(value, |name| name.ends_with("_CLOEXEC")));
    }
    asks
}

fn descriptor(value: &Value) -> Option<(i32, Option<Vec<u8>>)> {
    match value {
        Value::Int(fd) => Some((*fd as i32, None)),
        Value::Uint(fd) => Some((*fd as i32, None)),
        Value::Pointed(inner) => descriptor(inner),
        Value::Described(both) => Some((descriptor(&both.0)?.0, Some(both.1.target.clone()))),
        _ => None,
    }
}

/// Whether it is a constant, or has a flag, whose name passes the test.
fn has_name(value: &Value, test: impl Fn(&str) -> bool) -> bool {
    match value {
        Value::Name(name) | Value::Enumerated(name, _) | Value::Numbered(name, _) => test(name),
        Value::Flags(bits, names) => {
            let mut is_found = false;
            names.split(*bits, |name| is_found |= test(name));
            is_found
        }
        _ => false,
    }
}
