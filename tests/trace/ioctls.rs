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
    for (options, arguments) in
        [("", "1 0"), ("", "0 0"), ("", "1 9"), ("-v", "1 0"), ("-v", "1 9")]
    {
        let pairs = both(options, arguments);
        let name = |line: &str| line.split([',', ')']).next().unwrap().to_owned();
        let named_alike = pairs.iter().filter(|(theirs, ours)| name(theirs) == name(ours));
        // strace also knows the requests of headers that the kernel does not export.
        assert!(named_alike.clone().count() * 100 > pairs.len() * 98);
        let differing = named_alike.filter(|(theirs, ours)| {
            theirs != ours
                && !ours.starts_with("_IOC(_IOC_NONE, 0x47")
                && FAMILIES.iter().any(|family| ours.starts_with(family))
        });
        let differing: Vec<_> = differing.take(8).collect();
        assert!(differing.is_empty(), "{options} {arguments}: {differing:#?}");
    }
}
