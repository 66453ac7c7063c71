//! Causes that come from hooks on the kernel's own returns, which are tried only in guests.

use crate::support::guest::Guest;
use crate::support::*;

pub const TRACE_ORIGINS: &str = "mount -t securityfs none /sys/kernel/security; touch guarded
    echo 'profile refusals /bin/refusals { capability, network, ptrace, signal, /** mr, deny /tmp/guarded r, }' |
        apparmor_parser --replace --skip-cache --quiet --config-file /dev/null 2>/dev/null
    echo 2 >/proc/sys/kernel/yama/ptrace_scope
    hooks() { wc -l </sys/kernel/tracing/enabled_functions; }
    before=$(hooks)
    rtrace --engine kernel --why -Z --format json -o - refusals
    echo 0 >/proc/sys/kernel/yama/ptrace_scope
    [ $(hooks) = $before ] && rtrace doctor | grep -q 'yes  the kernel function'";

pub fn programs() -> [String; 2] {
    [fixture("refusals", ""), "/usr/sbin/apparmor_parser".into()]
}

/// The functions are those of the kernel's source, under each name that they have had.
pub fn assert_names_origins(guest: &Guest) {
    let events = parse_lines(guest.output("origins"));
    let causes = |call| select(&events, "syscall", call).into_iter().map(|it| &it["why"]);
    let origins = [
        ("bind", "inet_bind", "__sys_bind"),
        ("setsockopt", "tcp_s", "__sys_setsockopt"),
        ("socket", "__sock_create", "sys_socket"),
        ("madvise", "madvise", "sys_madvise"),
    ];
    for (call, function, caller) in origins {
        assert_eq!(causes(call).count(), 3, "{events:?}");
        for why in causes(call) {
            assert_eq!([&why["cause"], &why["basis"]], ["kernel"; 2], "{call}: {why}");
            assert!(why["subject"].as_str().unwrap().contains(function), "{why}");
            assert!(why["text"].as_str().unwrap().contains(caller), "{why}");
        }
    }
    assert_eq!(Vec::from_iter(causes("readlink")), [&Value::Null; 3]);
    for (call, module) in [("openat", "AppArmor"), ("ptrace", "Yama")] {
        let why = causes(call).next_back().unwrap();
        assert_eq!([&why["cause"], &why["subject"]], ["lsm", module], "{why}");
    }
}
