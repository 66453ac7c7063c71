//! QEMU guests with Debian's kernel, for what is system-wide, needs kprobes, or is for arm64.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use super::{RTRACE, run};

/// Where scripts/test puts the kernel.
pub const KERNEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/vmlinuz");

pub struct Machine {
    /// Fills `root/`, given the programs to put on the PATH.
    fill: &'static str,
    /// Its serial port number `port` goes to the file `results`.
    qemu: &'static str,
    kernel: &'static str,
    console: &'static str,
    port: &'static str,
}

pub const NATIVE: Machine = Machine {
    fill: r#"
        cp "$(command -v busybox)" root/bin/
        for program in "$R" "$@"; do
            cp "$program" root/bin/
            ldd "$program" | grep -o '/[^ ]*' | xargs -r cp -L --parents -t root
        done
        strip root/bin/rtrace
        cp /etc/ld.so.cache root/etc/"#,
    qemu: "qemu-system-x86_64 -cpu max -serial stdio -serial file:results",
    kernel: KERNEL,
    console: "console=ttyS0 quiet",
    port: "ttyS1",
};

/// scripts/test-arm64 prepares its files.
pub const ARM64: Machine = Machine {
    fill: concat!(
        "cp -a '",
        env!("CARGO_MANIFEST_DIR"),
        r#"/target/arm64/root/.' root; cp "$@" root/bin/"#
    ),
    qemu: "qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on -serial file:results",
    kernel: concat!(env!("CARGO_MANIFEST_DIR"), "/target/arm64/vmlinuz"),
    console: "console=ttyAMA0 loglevel=1",
    port: "ttyAMA0",
};

const PACK: &str = r#"
    printf 'root:x:0:0::/:/bin/sh\nguest:x:1000:1000::/:/bin/sh\n' > root/etc/passwd
    chmod +x root/init && (cd root && find . | cpio -o -H newc --quiet) > initramfs
"#;

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup; mount -t tracefs none /sys/kernel/tracing
ip link set lo up; chmod 1777 /tmp; cd /tmp
for script in /scripts/*; do
    echo "@@@ ${script##*/}"
    timeout -s KILL 300 sh "$script" < /dev/null
done > /results 2>&1
{ echo "@@@ kernel-log"; dmesg; } >> /results
stty -F /dev/PORT raw; cat /results > /dev/PORT; echo "@@@ " > /dev/PORT; sleep 1
poweroff -f
"#;

/// The two CPUs take turns on one thread. On two threads, QEMU can go on running an instruction
/// that the kernel has patched, which corrupts the scheduler's perf state. `patching.c` shows that.
const EMULATOR: &str = "-accel tcg,thread=single -smp 2 -m 1536 -nic none -display none -no-reboot";

/// Boots once, runs each named script with `programs` on the PATH, and returns what each wrote.
/// `kernel-log` is added to those.
pub fn boot(
    machine: &Machine,
    programs: &[String],
    scripts: &[(&str, &str)],
) -> HashMap<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("root/scripts")).unwrap();
    fs::write(folder.path().join("root/init"), INIT.replace("PORT", machine.port)).unwrap();
    for (name, script) in scripts {
        fs::write(folder.path().join("root/scripts").join(name), script).unwrap();
    }
    let pack =
        format!("mkdir -p root/{{bin,proc,sys,dev,tmp,etc,var/tmp}}; {}{PACK}", machine.fill);
    let packed = run(Command::new("bash")
        .args(["-ec", &pack, "pack"])
        .args(programs)
        .env("R", RTRACE)
        .current_dir(folder.path()));
    assert!(packed.status.success(), "{}", packed.stderr);

    let mut qemu = Command::new("timeout");
    qemu.arg("1500").args(machine.qemu.split(' ')).args(EMULATOR.split(' '));
    qemu.args(["-initrd", "initramfs", "-kernel", machine.kernel]);
    qemu.args(["-append", &format!("{} panic=-1", machine.console)]);
    let console = run(qemu.current_dir(folder.path()));
    let results =
        String::from_utf8_lossy(&fs::read(folder.path().join("results")).unwrap()).into_owned();
    let parts = results
        .split("@@@ ")
        .skip(1)
        .filter_map(|part| part.split_once('\n'))
        .filter(|(name, _)| !name.is_empty());
    let outputs: HashMap<_, _> =
        parts.map(|(name, output)| (name.to_owned(), output.to_owned())).collect();
    assert_eq!(outputs.len(), scripts.len() + 1, "{results}\n{}{}", console.stdout, console.stderr);
    outputs
}

/// The emulator ran patched code, and nothing that the scripts did upset the kernel.
pub fn assert_sound(patching: &str, kernel_log: &str) {
    assert_eq!(patching, "0 missed\n");
    let is_upset = ["WARNING: CPU", "BUG:", "Oops"].iter().any(|sign| kernel_log.contains(sign));
    assert!(kernel_log.contains("Linux version") && !is_upset, "{kernel_log}");
}
