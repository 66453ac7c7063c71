//! Calls on the machine as a whole, and numbers that the kernel only reserves.

use crate::abi::Call;
use crate::abi::layouts::*;
use crate::abi::names::system as names;
use crate::abi::short::*;

const KEYRING: Type = Type::Int(Width::Int, Style::MaybeEnum(&names::KEYRING));
const MAGIC: Type = one_of(&names::REBOOT_MAGIC);

pub const CALLS: &[Call] = calls! {
    uname [] (buf: output(&UTSNAME));
    sysinfo [] (info: output(&SYSINFO));
    getrandom [] (buf: Buffer(Out, Count::Result(1), Content::Binary), buflen: ULONG, flags: flags(&names::RANDOM));
    sethostname [] (name: data_in(1), len: ULONG);
    setdomainname [] (name: data_in(1), len: ULONG);
    syslog [] (r#type: one_of(&names::LOG_ACTION), buf: data_out(2), len: INT);
    reboot [] (magic: MAGIC, magic2: MAGIC, cmd: one_of(&names::REBOOT), arg: ADDRESS);
    vhangup [] ();
    iopl [] (level: INT);
    ioperm [] (from: HEX_LONG, num: HEX_LONG, turn_on: INT);
    init_module [] (image: ADDRESS, len: ULONG, param_values: Text);
    finit_module [DESC] (fd: FD, param_values: Text, flags: flags(&names::MODULE_LOAD));
    delete_module [] (name: Text, flags: flags(&names::MODULE_REMOVAL));
    kexec_load [] (entry: ADDRESS, nr_segments: ULONG, segments: ADDRESS, flags: HEX_LONG);
    kexec_file_load [DESC] (kernel_fd: FD, initrd_fd: FD, cmdline_len: ULONG, cmdline: data_in(2), flags: HEX_LONG);
    add_key [] (r#type: Text, description: Text, payload: data_in(3), plen: ULONG, keyring: KEYRING);
    request_key [] (r#type: Text, description: Text, callout_info: Text, keyring: KEYRING);
    keyctl [] (operation: one_of(&names::KEY_COMMAND), arg2: KEYRING, arg3: HEX_LONG, arg4: HEX_LONG, arg5: HEX_LONG);
    perf_event_open [DESC] (attr: ADDRESS, pid: INT, cpu: INT, group_fd: FD, flags: flags_of(Width::Long, &names::PERF_FLAGS)) -> NEW_FD;
    bpf [DESC] (cmd: one_of(&names::BPF_COMMAND), attr: ADDRESS, size: UINT);
    landlock_create_ruleset [DESC] (attr: ADDRESS, size: ULONG, flags: flags(&names::LANDLOCK_FLAGS));
    landlock_add_rule [DESC] (ruleset_fd: FD, rule_type: one_of(&names::LANDLOCK_RULE), rule_attr: ADDRESS, flags: HEX);
    landlock_restrict_self [DESC] (ruleset_fd: FD, flags: HEX);
    lsm_get_self_attr [] (attr: UINT, ctx: ADDRESS, size: Pointer(InOut, &UINT), flags: HEX);
    lsm_set_self_attr [] (attr: UINT, ctx: ADDRESS, size: UINT, flags: HEX);
    lsm_list_modules [] (ids: ADDRESS, size: Pointer(InOut, &UINT), flags: HEX);

    _sysctl [] (args: ADDRESS);
    create_module [] (name: Text, size: ULONG);
    get_kernel_syms [] (table: ADDRESS);
    query_module [] (name: Text, which: INT, buf: ADDRESS, bufsize: ULONG, ret: ADDRESS);
    nfsservctl [] (cmd: INT, argp: ADDRESS, resp: ADDRESS);
    lookup_dcookie [] (cookie: U64, buffer: data_out(2), len: ULONG);
    getpmsg [NET] ();
    putpmsg [NET] ();
    afs_syscall [] ();
    tuxcall [] ();
    security [] ();
    vserver [] ();
    epoll_ctl_old [] ();
    epoll_wait_old [] ();
};
