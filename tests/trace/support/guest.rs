//! QEMU guests with Debian's kernels, for what is system-wide, needs kprobes, or is for arm64.

use std::collections::HashMap;
use std::fs;
use std::panic::catch_unwind;
use std::process::Command;
use std::sync::OnceLock;

use super::{RTRACE, available, run};

/// Where scripts/test puts the default kernel.
pub const KERNEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/vmlinuz");

pub struct Machine {
    /// Fills `root/`, given the programs to put on the PATH.
    fill: &'static str,
    qemu: &'static str,
    kernel: &'static str,
    command_line: &'static str,
    /// The guest's command that copies its input to QEMU's file `results`.
    send: &'static str,
    /// What a line ends with there.
    line_end: &'static str,
    cpus: u32,
}

/// Linux 6.1, the oldest that rtrace supports.
pub const NATIVE: Machine = Machine {
    fill: r#"
        cp "$(command -v busybox)" root/bin/
        for program in "$R" "$@"; do
            cp "$program" root/bin/
            ldd "$program" | grep -o '/[^ ]*' | xargs -r cp -L --parents -t root
        done
        cc -O "$F/debug_port.c" -o root/bin/debug_port
        strip root/bin/rtrace
        cp /etc/ld.so.cache root/etc/"#,
    qemu: "qemu-system-x86_64 -cpu max -serial stdio -debugcon file:results",
    kernel: KERNEL,
    // On a busy host the timer's check fails, and the kernel panics.
    command_line: "console=ttyS0 no_timer_check quiet",
    send: "debug_port",
    line_end: "\n",
    cpus: 2,
};

/// Linux 6.12, where a task can be preempted in the kernel too.
pub const PREEMPTIBLE: Machine = Machine {
    kernel: concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/vmlinuz-preemptible"),
    command_line: "console=ttyS0 no_timer_check quiet preempt=full",
    cpus: 4,
    ..NATIVE
};

/// Linux 6.1 with PREEMPT_RT, where spinlocks sleep and interrupts run in threads.
pub const REAL_TIME: Machine = Machine {
    kernel: concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/vmlinuz-real-time"),
    ..NATIVE
};

/// The newest that Debian has, with its default preemption.
pub const NEWEST: Machine = Machine {
    kernel: concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/vmlinuz-newest"),
    ..NATIVE
};

pub const NEWEST_FULL: Machine =
    Machine { command_line: "console=ttyS0 no_timer_check quiet preempt=full", ..NEWEST };

pub const NEWEST_REAL_TIME: Machine = Machine {
    kernel: concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/vmlinuz-newest-real-time"),
    ..NATIVE
};

/// It closes the debug port. The kernel's own messages need no interrupt either.
pub const NEWEST_LOCKED_DOWN: Machine = Machine {
    qemu: "qemu-system-x86_64 -cpu max -serial file:results",
    command_line: "console=ttyS0 no_timer_check quiet printk.devkmsg=on printk.time=0 lockdown=confidentiality",
    send: r#"while IFS= read -r line; do printf '<2>%s\n' "$line" > /dev/kmsg; done"#,
    line_end: "\r\n",
    ..NEWEST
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
    command_line: "console=ttyAMA0 loglevel=1",
    send: "stty -F /dev/ttyAMA0 raw; cat > /dev/ttyAMA0; sleep 1",
    line_end: "\n",
    cpus: 2,
};

/// It has Java too, and node in a root of its own.
pub const ARM64_WITH_RUNTIMES: Machine = Machine {
    fill: r#"
        arm64=$F/../../target/arm64
        cp -a "$arm64/root/." "$arm64/java/." root; cp -a "$arm64/node" root/node
        rm root/bin/unit-tests; cp "$@" root/bin/; cp "$F/runtimes/marks.js" root/node/
        javac --release 11 -d root/classes "$F"/runtimes/*.java"#,
    ..ARM64
};

/// `scripts/test-arm64 --quick` prepares its files.
pub const QUICK_ARM64: Machine = Machine {
    fill: r#"
        arm64=$F/../../target/arm64
        cp "$arm64/shell/bin/busybox" "$@" root/bin/
        aarch64-linux-gnu-strip -o root/bin/rtrace "$arm64/quick/aarch64-unknown-linux-gnu/debug/rtrace"
        mkdir root/lib
        cp -L /usr/aarch64-linux-gnu/lib/{ld-linux-aarch64.so.1,libc.so.6,libm.so.6,libgcc_s.so.1} root/lib/"#,
    ..ARM64
};

/// These two have busybox, the static build from scripts/build-static, and no library at all.
pub const BARE: Machine = Machine {
    fill: r#"
        cp "$(command -v busybox)" "$@" root/bin/
        cp "$F/../../target/static/rtrace-x86_64" root/bin/rtrace
        cc -O -static "$F/debug_port.c" -o root/bin/debug_port"#,
    ..NATIVE
};

pub const BARE_ARM64: Machine = Machine {
    fill: r#"
        cp "$F/../../target/arm64/root/bin/busybox" "$@" root/bin/
        cp "$F/../../target/static/rtrace-aarch64" root/bin/rtrace"#,
    ..ARM64
};

const PACK: &str = r#"
    printf 'root:x:0:0::/:/bin/sh\nguest:x:1000:1000::/:/bin/sh\n' > root/etc/passwd
    chmod +x root/init && (cd root && find . | cpio -o -H newc --quiet) > initramfs
"#;

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup
# A mount of ours would hide what the end of the last one does to a kernel that is locked down.
grep -q lockdown= /proc/cmdline || mount -t tracefs none /sys/kernel/tracing
ip link set lo up; chmod 1777 /tmp; cd /tmp
# It starts first, since a script may lock the kernel down.
mkfifo /outbox; cat /outbox | { SEND; } &
for script in /scripts/*; do
    echo "@@@ output"
    timeout -s KILL 300 sh "$script" < /dev/null
    echo "@@@ status $?"
    while pidof probe-remover > /dev/null; do usleep 50000; done
done > /results 2>&1
{ echo "@@@ output"; dmesg; echo "@@@ status $?"; } >> /results
cat /results > /outbox; wait
poweroff -f
"#;

/// The CPUs take turns on one thread. On several threads, QEMU can go on running an instruction
/// that the kernel has patched, which corrupts the scheduler's perf state. `patching.c` shows that.
const EMULATOR: &str = "-accel tcg,thread=single -m 1536 -nic none -display none -no-reboot";

/// Each with its name.
pub type Scripts = &'static [(&'static str, &'static str)];

/// A guest that boots when a test first asks for one of its steps. Tests share it as a `static`.
pub struct Guest {
    machine: &'static Machine,
    files: fn() -> Vec<String>,
    /// Those that it shares with other guests, and then its own.
    scripts: [Scripts; 2],
    /// A failed boot is remembered as `None`, so that no later test tries it again.
    steps: OnceLock<Option<HashMap<String, Step>>>,
}

/// The result of one script in a guest.
pub struct Step {
    /// Standard output and standard error share this.
    pub output: String,
    pub status: i32,
}

impl Guest {
    /// The files go to /bin, programs with their libraries. The named scripts run in the order
    /// given, as root, in /tmp, in busybox's shell. A last step, `kernel-log`, is added to them.
    pub const fn new(
        machine: &'static Machine,
        files: fn() -> Vec<String>,
        scripts: Scripts,
    ) -> Self {
        Self::after(&[], machine, files, scripts)
    }

    /// One that runs `shared` ahead of its own scripts.
    pub const fn after(
        shared: Scripts,
        machine: &'static Machine,
        files: fn() -> Vec<String>,
        scripts: Scripts,
    ) -> Self {
        Self { machine, files, scripts: [shared, scripts], steps: OnceLock::new() }
    }

    /// Says what an x86-64 guest lacks, as `available` does.
    pub fn is_available(&self) -> bool {
        available(&["cc", "qemu-system-x86_64", "busybox", "cpio", self.machine.kernel])
    }

    pub fn step(&self, name: &str) -> &Step {
        let (machine, files, scripts) = (self.machine, self.files, self.scripts);
        let boot = || catch_unwind(|| run_steps(machine, &files(), &scripts.concat())).ok();
        let steps = self.steps.get_or_init(boot).as_ref();
        let steps = steps.expect("the guest failed; the test that booted it shows why");
        steps.get(name).unwrap_or_else(|| panic!("the guest has no step called {name}"))
    }

    /// The output of a step that must succeed.
    pub fn output(&self, name: &str) -> &str {
        let step = self.step(name);
        assert_eq!(step.status, 0, "the step {name} failed:\n{}", step.output);
        &step.output
    }
}

/// Boots once, runs the scripts in the order of their names with `programs` on the PATH, and
/// returns what each wrote. `kernel-log` is added to those.
pub fn boot(
    machine: &Machine,
    programs: &[String],
    scripts: &[(&str, &str)],
) -> HashMap<String, String> {
    let mut scripts = scripts.to_vec();
    scripts.sort_unstable();
    let steps = run_steps(machine, programs, &scripts);
    steps.into_iter().map(|(name, step)| (name, step.output)).collect()
}

fn run_steps(
    machine: &Machine,
    programs: &[String],
    scripts: &[(&str, &str)],
) -> HashMap<String, Step> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("root/scripts")).unwrap();
    fs::write(folder.path().join("root/init"), INIT.replace("SEND", machine.send)).unwrap();
    for (index, (_, script)) in scripts.iter().enumerate() {
        fs::write(folder.path().join(format!("root/scripts/{index:04}")), script).unwrap();
    }
    let pack =
        format!("mkdir -p root/{{bin,proc,sys,dev,tmp,etc,var/tmp}}; {}{PACK}", machine.fill);
    let packed = run(Command::new("bash")
        .args(["-ec", &pack, "pack"])
        .args(programs)
        .env("R", RTRACE)
        .env("F", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"))
        .current_dir(folder.path()));
    assert!(packed.status.success(), "{}", packed.stderr);

    let mut qemu = Command::new("timeout");
    qemu.arg("1500").args(machine.qemu.split(' ')).args(EMULATOR.split(' '));
    qemu.args(["-smp", &machine.cpus.to_string()]);
    qemu.args(["-initrd", "initramfs", "-kernel", machine.kernel]);
    qemu.args(["-append", &format!("{} panic=-1", machine.command_line)]);
    let console = run(qemu.current_dir(folder.path()));
    let results = fs::read(folder.path().join("results")).unwrap();
    let results = String::from_utf8_lossy(&results).replace(machine.line_end, "\n");
    let names = scripts.iter().map(|(name, _)| *name).chain(["kernel-log"]).map(String::from);
    let steps: HashMap<_, _> =
        names.zip(results.split("@@@ output\n").skip(1).map_while(parse_step)).collect();
    assert_eq!(steps.len(), scripts.len() + 1, "{results}\n{}{}", console.stdout, console.stderr);
    steps
}

fn parse_step(text: &str) -> Option<Step> {
    let (output, rest) = text.split_once("@@@ status ")?;
    // A process that the script left behind may write after the status.
    let (status, late_output) = rest.split_once('\n')?;
    Some(Step { output: [output, late_output].concat(), status: status.parse().ok()? })
}

/// The emulator ran patched code, and nothing that the scripts did upset the kernel.
pub fn assert_sound(patching: &str, kernel_log: &str) {
    assert_eq!(patching, "0 missed\n");
    let is_upset = ["WARNING: CPU", "BUG:", "Oops"].iter().any(|sign| kernel_log.contains(sign));
    assert!(kernel_log.contains("Linux version") && !is_upset, "{kernel_log}");
}
