//! Sockets and netlink, against strace 7.2 on one and the same run.

use crate::decoding::lines_of;
use crate::support::*;

const STRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/strace/bin/strace");

/// Lines of strace's that hold one of these are untrue, so rtrace's differ.
const UNTRUE: &[&str] = &[
    // It names the protocols of CAN for IrDA, and those of IP for the origin of a neighbour.
    "socket(AF_IRDA",
    "nla_type=NDA_PROTOCOL}",
    // It cuts a link's address to seven bytes without a mark, and a string whose last byte shown is NUL.
    "01:00:00:00:01:00:00]",
    "ff:fe:fd:fc:fb:fa:f9]",
    r#"\1\0\0\0\1\0\0"]"#,
    // It takes the counters of any kernel to be in the order of Linux 6.1.
    "nla_len=304, nla_type=IFLA_INET6_STATS}",
    // It shows bytes of an earlier address, a negative byte, and two values without a comma.
    "mr_alen=0,",
    "scope=-0x",
    "}0x",
    // It has no name for SO_RIGHTS_NOTRUNC, of Linux 7.3.
    "0x55 /* SO_??? */",
];

/// rtrace traces strace, which traces the command in a network namespace of its own.
fn assert_like_strace(ours: &str, theirs: &str, command: &str) {
    let logs = shell_output(&format!(
        "unshare -n $R {ours} -e %net --format strace -o ours -- {STRACE} {theirs} -e %net -f -o theirs \
         {command} >/dev/null 2>&1; cat theirs; echo @@@; cat ours"
    ));
    let (theirs, ours) = logs.split_once("@@@\n").unwrap();
    let ours: std::collections::HashSet<_> = lines_of(ours).into_iter().collect();
    let theirs: Vec<_> =
        lines_of(theirs).into_iter().filter(|line| line.contains(") = ")).collect();
    let is_untrue = |line: &str| UNTRUE.iter().any(|part| line.contains(part));
    let missing: Vec<_> =
        theirs.iter().filter(|line| !ours.contains(*line) && !is_untrue(line)).collect();
    assert!(theirs.len() >= 10, "{command} made only {} calls", theirs.len());
    assert!(missing.is_empty(), "{command}: {} differ, such as:\n{}", missing.len(), missing[0]);
}

fn crafted(part: &str) -> String {
    format!("{} {part}", fixture("network", ""))
}

#[test]
fn addresses_options_and_control_messages_decode_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba");
    for part in ["addresses", "options", "control", "passing"] {
        assert_like_strace("", "", &crafted(part));
    }
}

#[test]
fn whole_short_and_unreadable_netlink_messages_decode_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba");
    for part in ["headers", "attributes"] {
        assert_like_strace("", "", &crafted(part));
    }
}

#[test]
fn socket_filters_are_listed_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba");
    assert_like_strace("-e abbrev=none", "-v", &crafted("filters"));
}

#[test]
fn passed_descriptors_are_described_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba");
    assert_like_strace("-y", "-y", &crafted("passing"));
}

#[test]
fn socketcall_is_shown_as_the_call_that_it_makes() {
    kernel_engine_only!();
    needs!("micromamba", "/usr/lib32/libc.so.6");
    let program = fixture("network", "-m32");
    for part in ["addresses", "headers"] {
        assert_like_strace("-y", "-y", &format!("{program} {part}"));
    }
    // This build of strace reads a 32-bit message header as a 64-bit one.
    let trace = trace(&["-e", "socketcall", &program, "passing"]);
    let received = &trace.one("syscall", "recvmsg")["args"]["msg"];
    assert_eq!(received["msg_iov"][0]["iov_len"], 3);
    assert_eq!(received["msg_control"][0]["cmsg_data"].as_array().unwrap().len(), 2);
}

#[test]
fn the_kernels_own_messages_decode_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba", "ip", "ss", "tc");
    let script = "ip link set lo up; ip -d link; ip addr; ip route show table all; ip rule; ip ntable; \
                  ip link del lo; tc -s qdisc; ss -tuanemoi; ss -xa";
    assert_like_strace("", "", &format!("sh -c '{script}'"));
}
