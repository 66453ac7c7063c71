//! A QEMU guest with Debian's kernel, for what is system-wide or needs kprobes.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use super::{RTRACE, run};

/// Where scripts/test puts the kernel.
pub const KERNEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/vmlinuz");

const PACK: &str = r#"
    mkdir -p root/{bin,proc,sys,dev,tmp,etc,var/tmp} && cp "$(command -v busybox)" root/bin/
    for program in "$@"; do
        cp "$program" root/bin/
        ldd "$program" | grep -o '/[^ ]*' | xargs -r cp -L --parents -t root
    done
    strip root/bin/rtrace
    cp /etc/ld.so.cache root/etc/
    printf 'root:x:0:0::/:/bin/sh\nguest:x:1000:1000::/:/bin/sh\n' > root/etc/passwd
    chmod +x root/init && (cd root && find . | cpio -o -H newc --quiet) > initramfs
"#;

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup; mount -t tracefs none /sys/kernel/tracing
chmod 1777 /tmp; cd /tmp
for script in /scripts/*; do
    echo "@@@ ${script##*/}"
    timeout -s KILL 300 sh "$script" < /dev/null
done > /results 2>&1
stty -F /dev/ttyS1 raw; cat /results > /dev/ttyS1
poweroff -f
"#;

/// Boots once, runs each named script with `programs` on the PATH, and returns what each wrote.
pub fn boot(programs: &[String], scripts: &[(&str, &str)]) -> HashMap<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("root/scripts")).unwrap();
    fs::write(folder.path().join("root/init"), INIT).unwrap();
    for (name, script) in scripts {
        fs::write(folder.path().join("root/scripts").join(name), script).unwrap();
    }
    let packed = run(Command::new("bash")
        .args(["-ec", PACK, "pack", RTRACE])
        .args(programs)
        .current_dir(folder.path()));
    assert!(packed.status.success(), "{}", packed.stderr);

    let machine = "1500 qemu-system-x86_64 -accel tcg,thread=multi -cpu max -smp 2 -m 1024 -nic none -display none \
                   -no-reboot -serial stdio -serial file:results -initrd initramfs";
    let mut qemu = Command::new("timeout");
    qemu.args(machine.split_whitespace()).args([
        "-kernel",
        KERNEL,
        "-append",
        "console=ttyS0 quiet panic=-1",
    ]);
    let console = run(qemu.current_dir(folder.path()));
    let results =
        String::from_utf8_lossy(&fs::read(folder.path().join("results")).unwrap()).into_owned();
    let parts = results.split("@@@ ").filter_map(|part| part.split_once('\n'));
    let outputs: HashMap<_, _> =
        parts.map(|(name, output)| (name.to_owned(), output.to_owned())).collect();
    assert_eq!(outputs.len(), scripts.len(), "{results}\n{}{}", console.stdout, console.stderr);
    outputs
}
