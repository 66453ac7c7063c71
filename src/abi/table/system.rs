//! Calls on the machine as a whole, and numbers that the kernel only reserves.

use super::bpf::BPF;
use super::control::at;
use super::keys::{KEY, KEYCTL};
use super::perf;
use crate::abi::constants::bpf::COMMAND_NAME;
use crate::abi::layouts::*;
use crate::abi::names::system as names;
use crate::abi::short::*;
use crate::abi::{Call, Commands};
use crate::model::{Name, Names};

const X: Type = HEX_LONG;
const HOST_NAME: Type = Buffer(In, Count::AtMost(1, 64), Content::Data);
const RESTART_WITH_COMMAND: u64 = 0xa1b2_c3d4;
const KEXEC_FLAGS: Type = parts(
    Width::Long,
    &[
        Part::Always(0xffff_0000, Style::Enum(&names::KEXEC_ARCH)),
        Part::IfSet(!0xffff_0000, Style::Flags(&names::KEXEC_FLAGS)),
    ],
);
const FILE_ACCESS: Type = flags64(&names::LANDLOCK_FILES);
const NETWORK_ACCESS: Type = flags64(&names::LANDLOCK_NETWORK);
const SCOPE: Type = flags64(&names::LANDLOCK_SCOPE);
const RULE: Type =
    Choice(Selector::Argument(1, LOW), &[(1, input(&PATH_RULE)), (2, input(&PORT_RULE))], &ADDRESS);
const SECURITY_ATTRIBUTE: Type = one_of(&names::SECURITY_ATTRIBUTE);
/// With `LSM_FLAG_SINGLE`, the caller names a module in the buffer.
const CONTEXTS: Type = Either(
    Selector::Argument(3, 1),
    &Buffer(Completed, Count::Pointed(2), Content::SecurityContexts),
    &Buffer(Out, Count::Pointed(2), Content::SecurityContexts),
);

structs! {
    SYSCTL { name: ADDRESS, nlen: INT, oldval: ADDRESS, oldlenp: ADDRESS, newval: ADDRESS, newlen: ULONG, hidden: Array(&ULONG, 4) }
    SEGMENT { buf: ADDRESS, bufsz: ULONG, mem: ADDRESS, memsz: ULONG }
    RULESET {
        hidden: grows(8, Rest::Ellipsis), handled_access_fs: FILE_ACCESS, handled_access_net: NETWORK_ACCESS,
        scoped: SCOPE, quiet_access_fs: FILE_ACCESS, quiet_access_net: NETWORK_ACCESS, quiet_scoped: SCOPE,
    }
    // This one is packed.
    PATH_RULE { allowed_access: Unaligned(&FILE_ACCESS), parent_fd: FD }
    PORT_RULE { allowed_access: NETWORK_ACCESS, port: U64 }
}

/// With any flag, the call only answers a question.
static NEW_RULESET: Commands = Commands {
    position: 2,
    mask: u32::MAX,
    shared: 3,
    list: commands! { CREATE = 0 () -> NEW_FD; },
};

/// The console shows the messages below its level.
static ABOVE_DEBUG: Names = Names(&[Name::plain("LOGLEVEL_DEBUG+1", 8)]);

const fn level(names: &'static Names) -> Type {
    Type::Int(Width::Int, Style::AlwaysNoted(&Style::Signed, names))
}

static SYSLOG: Commands = at(
    0,
    commands! {
        CLOSE = 0 | OPEN = 1 | CLEAR = 5 | CONSOLE_OFF = 6 | CONSOLE_ON = 7 | SIZE_UNREAD = 9 | SIZE_BUFFER = 10 ();
        READ = 2 | READ_ALL = 3 | READ_CLEAR = 4 (buf: data_out(2), len: INT);
        CONSOLE_LEVEL = 8 (buf: ADDRESS, len: Choice(Selector::Argument(2, LOW), &[(8, level(&ABOVE_DEBUG))], &level(&names::LOG_LEVEL)));
    },
);

pub const CALLS: &[Call] = calls! {
    uname [] (buf: output(&UTSNAME));
    sysinfo [] (info: output(&SYSINFO));
    getrandom [] (buf: Buffer(Out, Count::Result(1), Content::Binary), buflen: ULONG, flags: flags(&names::RANDOM));
    sethostname [] (name: HOST_NAME, len: UINT);
    setdomainname [] (name: HOST_NAME, len: UINT);
    syslog [] (r#type: Type::Int(Width::Int, Style::AlwaysNoted(&Style::Signed, &names::LOG_ACTION)), buf: ADDRESS, len: INT) => SYSLOG;
    reboot [] (magic: one_of(&names::REBOOT_MAGIC), magic2: one_of(&names::SECOND_REBOOT_MAGIC), cmd: one_of(&names::REBOOT), arg: Choice(Selector::Argument(2, LOW), &[(RESTART_WITH_COMMAND, Text)], &Unused));
    vhangup [] ();
    iopl [] (level: INT);
    ioperm [] (from: HEX_LONG, num: HEX_LONG, turn_on: INT);
    init_module [] (image: ADDRESS, len: ULONG, param_values: Text);
    finit_module [DESC] (fd: FD, param_values: Text, flags: flags(&names::MODULE_LOAD));
    delete_module [] (name: Text, flags: flags(&names::MODULE_REMOVAL));
    kexec_load [] (entry: ADDRESS, nr_segments: ULONG, segments: List(In, &SEGMENT, Count::AtMost(1, 16)), flags: KEXEC_FLAGS);
    kexec_file_load [DESC] (kernel_fd: FD, initrd_fd: FD, cmdline_len: ULONG, cmdline: data_in(2), flags: long_flags(&names::KEXEC_FILE));
    add_key [] (r#type: Text, description: Text, payload: data_in(3), plen: ULONG, keyring: KEY);
    request_key [] (r#type: Text, description: Text, callout_info: Text, keyring: KEY);
    keyctl [] (operation: one_of(&names::KEY_COMMAND), arg2: X, arg3: X, arg4: X, arg5: X) => KEYCTL;
    perf_event_open [DESC] (attr: perf::ATTRIBUTES, pid: INT, cpu: INT, group_fd: FD, flags: long_flags(&names::PERF_FLAGS)) -> NEW_FD;
    bpf [DESC] (cmd: one_of(&COMMAND_NAME), attr: ADDRESS, size: UINT) => BPF;
    landlock_create_ruleset [DESC] (attr: sized_in(&RULESET, 1), size: ULONG, flags: flags(&names::LANDLOCK_FLAGS)) => NEW_RULESET;
    landlock_add_rule [DESC] (ruleset_fd: FD, rule_type: one_of(&names::LANDLOCK_RULE), rule_attr: RULE, flags: flags(&names::LANDLOCK_RULE_FLAGS));
    landlock_restrict_self [DESC] (ruleset_fd: FD, flags: HEX);
    lsm_get_self_attr [] (attr: SECURITY_ATTRIBUTE, ctx: CONTEXTS, size: input(&Changing(&UINT)), flags: flags(&names::SECURITY_FLAGS));
    lsm_set_self_attr [] (attr: SECURITY_ATTRIBUTE, ctx: Buffer(In, Count::Argument(2), Content::SecurityContext), size: UINT, flags: HEX);
    lsm_list_modules [] (ids: List(Out, &enum_of(Width::Quad, &names::SECURITY_MODULE), Count::Results), size: input(&Changing(&UINT)), flags: HEX);

    _sysctl [] (args: input(&SYSCTL));
    create_module [] (name: X, size: X);
    get_kernel_syms [] (table: X);
    query_module [] (name: X, which: X, buf: X, bufsize: X, ret: X);
    nfsservctl [] (cmd: X, argp: X, resp: X);
    lookup_dcookie [] (cookie: U64, buffer: data_out(2), len: ULONG);
    getpmsg [NET] (arg1: X, arg2: X, arg3: X, arg4: X, arg5: X);
    putpmsg [NET] (arg1: X, arg2: X, arg3: X, arg4: X, arg5: X);
    afs_syscall [] (arg1: X, arg2: X, arg3: X, arg4: X, arg5: X);
    tuxcall [] (arg1: X, arg2: X, arg3: X);
    security [] (arg1: X, arg2: X, arg3: X);
    vserver [] (arg1: X, arg2: X, arg3: X, arg4: X, arg5: X);
    epoll_ctl_old [] (arg1: X, arg2: X, arg3: X, arg4: X);
    epoll_wait_old [] (arg1: X, arg2: X, arg3: X, arg4: X);
};
