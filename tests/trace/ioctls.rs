//! Every ioctl request that has a name, against strace.

use std::collections::BTreeSet;

use crate::support::*;

const STRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/strace/bin/strace");
const REQUESTS: &str = include_str!("../../src/abi/constants/requests.rs");

/// Those whose arguments are all decoded.
const FAMILIES: [&str; 15] = [
    "TC", "TIOC", "FIO", "BLK", "LOOP_", "FS_IOC", "FITRIM", "SIOC", "NS_", "DM_", "KVM_", "EVIOC",
    "RTC_", "WDIOC", "_IOC(",
];
/// These say the same in another way: a list of processor features is left out whole, and a failed
/// call gets no second value.
const SPELLED_OTHERWISE: [&str; 2] = ["CPUID", "RTC_PARAM_GET"];

/// Each request's name and argument, from strace and from rtrace.
fn both(options: &str, arguments: &str) -> Vec<(String, String)> {
    let numbers: BTreeSet<_> =
        REQUESTS.split([',', ' ', '\n']).filter_map(|word| Some(word.split_once('=')?.1)).collect();
    let (folder, program) = (Folder::new(), fixture("ioctls", "-no-pie"));
    std::fs::write(folder.path().join("numbers"), Vec::from_iter(numbers).join("\n")).unwrap();
    let lines = |tracer: &str| {
        let log = folder.output(&format!(
            "{tracer} {options} -a0 -e ioctl -o /dev/stdout {program} {arguments} <numbers"
        ));
        Vec::from_iter(
            log.lines().filter_map(|line| line.strip_prefix("ioctl(-1, ")).map(String::from),
        )
    };
    let (theirs, ours) = (lines(STRACE), lines("$R --strace"));
    assert!(theirs.len() == ours.len() && ours.len() > 3000, "{} and {}", theirs.len(), ours.len());
    theirs.into_iter().zip(ours).collect()
}

#[test]
fn requests_are_named_and_decoded_as_in_strace() {
    needs!("micromamba");
    // The fixture's pattern, and the error that its calls get.
    for (options, arguments) in [("", "1 0"), ("", "0 0"), ("", "1 9"), ("-v", "1 0")] {
        let pairs = both(options, arguments);
        let name = |line: &str| line.split([',', ')']).next().unwrap().to_owned();
        let named_alike = pairs.iter().filter(|(theirs, ours)| name(theirs) == name(ours));
        // strace also knows the requests of headers that the kernel does not export.
        assert!(named_alike.clone().count() * 100 > pairs.len() * 98);
        let differing = named_alike.filter(|(theirs, ours)| {
            // strace dumps an unknown request's bytes only in families that it has no decoder for.
            let is_dumped =
                options == "-v" && theirs.contains(", 0x404440)") && ours.contains(", \"\\x");
            theirs != ours
                && !is_dumped
                && !ours.starts_with("_IOC(_IOC_NONE, 0x47")
                && FAMILIES.iter().any(|family| ours.starts_with(family))
                && !SPELLED_OTHERWISE.iter().any(|part| ours.contains(part))
        });
        let differing: Vec<_> = differing.take(8).collect();
        assert!(differing.is_empty(), "{options} {arguments}: {differing:#?}");
    }
}
