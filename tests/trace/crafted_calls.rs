//! Calls with crafted arguments, which never run, against the release of strace that is the aim.

use crate::decoding::{STRACE, lines_of};
use crate::support::*;

const FAMILIES: &str =
    "files waiting mounts processes prctls tracing filters signals memory machine rings bpf old";

/// The fixture's calls, as its first thread makes them. The other one only answers.
fn calls(tracer: &str, flags: &str, families: &str) -> Vec<String> {
    let program = fixture("crafted", flags);
    let log = shell_output(&format!(
        "log=$PWD/log; cd /; {tracer} -f -e '!ioctl' -o $log {program} {families} </dev/null >/dev/null 2>&1; cat $log"
    ));
    let lines = lines_of(&log);
    let start = lines
        .iter()
        .position(|line| line.contains(" chdir(\"pretending\""))
        .expect("the fixture's first call");
    let thread = lines[start].split_inclusive(' ').next().unwrap();
    let mut calls: Vec<_> = lines[start..]
        .iter()
        .filter_map(|line| line.strip_prefix(thread))
        .map(String::from)
        .collect();
    let end = calls
        .iter()
        .rposition(|line| line.starts_with("getppid("))
        .expect("the fixture's last call");
    calls.truncate(end);
    calls
}

/// Each pair of lines that differ, strace's first.
fn differences(theirs: &str, ours: &str, families: &str) -> Vec<(String, String)> {
    let theirs = calls(&format!("{STRACE} {theirs}"), "", families);
    let ours = calls(&format!("$R --format strace {ours}"), "", families);
    assert!(
        theirs.len() > 100 && theirs.len() == ours.len(),
        "{} and {} calls",
        theirs.len(),
        ours.len()
    );
    // strace shows the part of waitid's answer that the kernel does not write.
    let written = |line: String| match line.starts_with("waitid(") {
        true => line.replace(", si_int=7, si_ptr=0x800000007", ""),
        false => line,
    };
    theirs.into_iter().map(written).zip(ours).filter(|(theirs, ours)| theirs != ours).collect()
}

fn assert_none(differences: &[(String, String)]) {
    assert!(
        differences.is_empty(),
        "{} differ: {:#?}",
        differences.len(),
        &differences[..differences.len().min(9)]
    );
}

#[test]
fn crafted_structures_decode_as_in_strace() {
    needs!("micromamba");
    assert_none(&differences("", "", FAMILIES));
}

#[test]
fn unabridged_structures_decode_as_in_strace() {
    needs!("micromamba");
    assert_none(&differences("-v", "--no-abbrev", FAMILIES));
}

#[test]
fn descriptors_inside_structures_are_described_as_in_strace() {
    needs!("micromamba");
    let mut differences = differences("-y", "-y", "mounts processes filters rings bpf");
    // strace takes the zero that the first two return for a descriptor. The third names another
    // process's descriptor.
    let commands = ["BPF_OBJ_PIN", "BPF_PROG_BIND_MAP"];
    differences.retain(|(theirs, ours)| {
        let is_result =
            commands.iter().any(|it| ours.contains(it)) && theirs.starts_with(ours.as_str());
        !is_result && !ours.contains("BPF_TASK_FD_QUERY")
    });
    assert_none(&differences);
}

#[test]
fn every_calls_numbers_decode_as_in_strace() {
    needs!("micromamba");
    let mut differences = differences("", "", "sweep junk");
    // strace reads all of the register that holds a protocol, of which the kernel takes an int.
    differences.retain(|(theirs, _)| !theirs.starts_with("socket(AF_AX25, SOCK_RAW, 1346"));
    // strace runs unknown flags and the mode together here, into another number.
    differences.retain(|(_, ours)| {
        !(["semget(", "msgget("].iter().any(|call| ours.starts_with(call))
            && ours.contains("0x8000|000"))
    });
    assert_none(&differences);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_calls_behind_i386s_ipc_and_old_mmap_go_by_their_own_arguments() {
    needs!("/usr/lib32/libc.so.6");
    let calls = calls("$R --format strace", "-m32 -idirafter /usr/include/x86_64-linux-gnu", "old");
    for expected in [
        "semget(0x1, 2, 002) = 0",
        "shmctl(1, IPC_64|IPC_STAT, {shm_perm={uid=2, gid=3, mode=006, key=1, cuid=4, cgid=5}, shm_segsz=10, ",
        "mmap(0x1, 2, PROT_READ|PROT_WRITE, 0x4 /* MAP_??? */, 5, 0x6) = 0",
        "ssetmask([INT QUIT]) = 0x6 (old mask [INT QUIT])",
    ] {
        assert!(calls.iter().any(|call| call.starts_with(expected)), "{expected}");
    }
}

#[test]
fn lengths_at_a_mapping_s_end_rare_results_and_devices_decode_as_in_strace() {
    needs!("micromamba");
    let program = fixture("borders", "-no-pie");
    assert_same_edges(&program, "");
    assert_same_edges(&program, "-X raw");
}

#[test]
fn video_console_clocks_disks_flash_and_btrfs_decode_as_in_strace() {
    needs!("micromamba");
    let program = fixture("devices", "-no-pie");
    // strace names a flag that the kernel has since given another meaning, and repeats a field.
    let known = "s/V4L2_BUF_FLAG_INPUT/V4L2_BUF_FLAG_M2M_HOLD_CAPTURE_BUF/; s/response_len=2, din_resid/din_resid/";
    for options in ["", "-v", "-X raw", "-X verbose"] {
        assert_same_but(&program, options, known);
    }
}

#[test]
fn rare_members_results_and_input_devices_decode_as_in_strace() {
    needs!("micromamba");
    let program = fixture("rarities", "-no-pie");
    // strace leaves out the last bit of these three sets.
    let known = r"/EVIOCGSW\|EV_REP,\|EV_FF_STATUS,/d";
    for options in ["", "-v", "-X raw", "-X verbose"] {
        assert_same_but(&program, options, known);
    }
}

#[test]
fn rare_unions_addresses_and_limits_decode_as_in_strace() {
    needs!("micromamba");
    let program = fixture("unions", "-no-pie");
    for options in ["", "-v", "-X raw", "-X verbose"] {
        assert_same_edges(&program, options);
    }
}

#[test]
fn structures_of_seeded_noise_decode_as_in_strace() {
    needs!("micromamba");
    const DECODED: &str = "TCGET TCSET LOOP_ FS_IOC_F FIDEDUPE UFFDIO_ RTC_ GPIO PTP_ KD HDIO_ UBI_ MEM VIDIOC_ \
        KVM_GET_SUPPORTED_CPUID PERF_EVENT_ DM_ UDMABUF_";
    let requests = include_str!("../../src/abi/constants/requests.rs");
    let native = requests.split("ENCODED_32").next().unwrap();
    let is_decoded = |name: &str| DECODED.split(' ').any(|start| name.starts_with(start));
    let named = native.split([',', ' ', '\n']).filter_map(|word| word.split_once('='));
    let numbers = Vec::from_iter(named.filter(|it| is_decoded(it.0)).map(|it| it.1));
    let folder = Folder::new();
    let list = folder.path().join("numbers");
    std::fs::write(&list, numbers.join("\n")).unwrap();
    let program = format!("{} < {}", fixture("shuffled", "-no-pie"), list.display());
    let known = [
        // strace has an old name for this flag, and none for these flags, requests and jumps.
        "s/V4L2_BUF_FLAG_INPUT/V4L2_BUF_FLAG_M2M_HOLD_CAPTURE_BUF/g",
        r"/UFFDIO_CONTINUE\|0xc020aa07\|ZCRX_IFQ\|register(-1, 0x20\|BPF_JMP32\|insns=\[{/d",
        r"/UFFDIO_RWPROTECT\|UFFDIO_SET_MODE\|0xaa, 0x[9a],\|0x40..aa0a\|0xc0..aa09/d",
        // It explains a bare mode by that mode.
        r"s,\(mode=[0-7]*\) /\* [0-7]* \*/,\1,",
    ];
    for options in ["", "-v", "-X raw", "-X verbose"] {
        assert_same_but(&program, &format!("-a0 {options}"), &known.join("; "));
    }
}

fn assert_same_edges(program: &str, options: &str) {
    assert_same_but(program, options, "");
}

/// `known` is a script for sed, which takes the differences that are meant out of both logs.
fn assert_same_but(program: &str, options: &str, known: &str) {
    let [theirs, ours] = [STRACE, "$R --strace"].map(|tracer| {
        shell_output(&format!("{tracer} {options} -o log {program} 2>/dev/null; sed -n '/pretending/,/^getppid/{{/^getppid/!p}}' log | sed '{known}'"))
    });
    assert!(theirs.lines().count() > 500 && theirs.lines().count() == ours.lines().count());
    let pairs = theirs.lines().zip(ours.lines()).filter(|(theirs, ours)| theirs != ours);
    assert_none(&Vec::from_iter(pairs.map(|(theirs, ours)| (theirs.into(), ours.into()))));
}
