//! A probe changes nothing but the code that runs: not what is read of its file, nor a later build.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::*;

/// A folder with the program `mapper`, its next build `newer`, and `user`, which has the same
/// function in `libmapper.so`.
pub fn mappers() -> String {
    build(
        "cc='cc -O1 -g -w -fcf-protection=none'
         $cc -DVERSION=1 $F/mapper.c -o mapper; $cc -DVERSION=2 $F/mapper.c -o newer
         $cc -m32 -DVERSION=1 $F/mapper.c -o narrow
         $cc -DVERSION=1 -DLIBRARY -shared -fPIC $F/mapper.c -o libmapper.so
         $cc -DUSES_LIBRARY -fPIC $F/mapper.c -L. -lmapper -Wl,-rpath,$PWD -o user",
    )
}

/// A script for any shell, in a folder of its own. It needs `mapper` and `newer` on the PATH.
pub const OVERWRITE: &str = r#"cp "$(which mapper)" prog
    rtrace --no-syscalls -e uprobe:./prog:probed sh -c \
        './prog version; cp "$(which newer)" prog; ./prog version' 2>&1"#;

pub fn assert_overwritten_build_runs(output: &str) {
    let count = |text| output.matches(text).count();
    let counts = ["version 1", "version 2", ":probed(", "so its probes are gone"].map(count);
    assert_eq!(counts, [1, 1, 2, 1], "{output}");
}

/// With two CPUs, the targets of two rtraces can each wait on the CPU that the other's rtrace needs.
fn one_at_a_time() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn assert_sound(mode: &str) {
    let _turn = one_at_a_time();
    let folder = mappers();
    for (program, file) in [("mapper", "mapper"), ("narrow", "narrow"), ("user", "libmapper.so")] {
        let (spec, program) =
            (format!("uprobe:{folder}/{file}:probed"), format!("{folder}/{program}"));
        let trace = trace(&["--no-syscalls", "-e", &spec, &program, mode]);
        let hits = format!("{}\n", trace.all("probe", "").len());
        assert_eq!((&*trace.run.stdout, &*trace.run.stderr), (&*hits, ""), "{program}");
    }
}

#[test]
fn a_mapping_of_a_probed_file_as_data_has_the_files_bytes() {
    needs!();
    assert_sound("data");
}

#[test]
fn on_one_cpu_a_target_that_maps_without_pause_never_gets_ahead() {
    needs!();
    kernel_engine_only!();
    let _turn = one_at_a_time();
    let script = "taskset 1 $R --no-syscalls -o trace -e probe_mapper:probed $M/mapper busy 2>&1";
    assert_eq!(shell_output(&format!("M={}; {script}", mappers())), "2\n");
}

#[test]
fn a_probe_fires_in_a_page_that_was_discarded() {
    needs!();
    assert_sound("discard");
}

#[test]
fn a_probe_fires_in_a_mapping_that_became_code() {
    needs!();
    assert_sound("loaded");
}

#[test]
fn attaching_leaves_a_mapping_of_data_as_it_was() {
    needs!();
    let program = mappers() + "/mapper";
    let mut target = Running::start(Command::new(&program).arg("attached"));
    target.await_output("ready");
    let options = ["--no-syscalls", "-e", "probe_mapper:probed", "-p", &target.id()];
    let mut tracer = Running::start(Command::new(RTRACE).args(options));
    tracer.await_message("attached");
    assert_eq!(target.finish(), "2\n");
    tracer.await_message(":probed(");
}

#[test]
fn git_stores_a_probed_program_as_it_is() {
    needs!("git");
    let (folder, _turn) = (Folder::new(), one_at_a_time());
    // git maps a file only if it is large.
    folder.run(&format!(
        "cat {}/mapper <(head -c 100000 /dev/zero) > prog; chmod +x prog; git init -q .
         $R -o trace --no-syscalls -e uprobe:./prog:probed sh -c './prog version && git add prog'
         git show :prog | cmp - prog; grep -q :probed trace",
        mappers()
    ));
}

#[test]
fn a_lasting_probe_is_kept_out_of_data_too() {
    needs!();
    kernel_engine_only!();
    let _turn = one_at_a_time();
    let name = format!("kept_{}", std::process::id());
    let output = shell_output(&format!(
        "cp {}/mapper {name}; $R probe -q -x ./{name} probed; trap '$R probe -q -d probe_{name}:probed' EXIT
         $R -o trace --no-syscalls -e probe_{name}:probed ./{name} data; grep -c :probed trace",
        mappers()
    ));
    assert_eq!(output, "2\n2\n");
}

#[test]
fn a_build_that_is_copied_over_a_probed_one_runs_as_untraced() {
    needs!();
    let path = format!("PATH={}:${{R%/*}}:$PATH", mappers());
    assert_overwritten_build_runs(&shell_output(&format!("{path}; {OVERWRITE}")));
}

#[test]
fn the_probes_of_other_files_outlast_an_overwrite() {
    needs!();
    let output = shell_output(&format!(
        "M={}; cp $M/mapper prog
         $R --no-syscalls -e uprobe:./prog:probed,uprobe:$M/libmapper.so:probed \
             sh -c \"cp $M/newer prog; $M/user version; ./prog version\" 2>&1",
        mappers()
    ));
    let counts = ["probe_libmapper:probed(", "probe_prog:probed(", "version 2"];
    assert_eq!(counts.map(|text| output.matches(text).count()), [2, 0, 1], "{output}");
}

#[test]
fn a_short_lived_copy_of_the_same_build_is_warned_of() {
    needs!();
    let run = shell(&format!(
        "mkdir other; cp {0}/libmapper.so other; cp {0}/libmapper.so .
         $R --no-syscalls -e probe_libmapper:probed sh -c \
             'LD_PRELOAD=$PWD/other/libmapper.so /bin/true; rm -r other'",
        mappers()
    ));
    assert!(run.stderr.contains("/other/libmapper.so of process"), "{}", run.stderr);
}

#[test]
fn code_that_checks_itself_is_left_out() {
    needs!("go");
    let program =
        build("GOCACHE=$PWD/cache GOEXPERIMENT=boringcrypto go build $F/checked.go") + "/checked";
    let spec = "probe_checked:*SHA256_Update/return/,probe_checked:sha256_block_data_order";
    let trace = trace(&["--no-syscalls", "-e", spec, &program]);
    let Run { stdout, stderr, .. } = &trace.run;
    assert!(stdout.starts_with("ba7816bf"), "{stdout}{stderr}");
    let line = "2 functions whose code the program checks for changes \
                (_goboringcrypto_SHA256_Update, sha256_block_data_order)";
    assert!(stderr.contains(line), "{stderr}");
}

/// Every kernel refuses `in`, which no compiler emits.
fn with_refused_instructions(count: usize) -> String {
    build(&format!(
        r"seq {count} | sed 's/.*/f&: nop; ret; .globl f&; .type f&, @function; .size f&, 2/' > many.s
          echo 'fport: in %dx, %al; ret; .type fport, @function; .size fport, 2' >> many.s
          echo 'void f1(void); int main(void) {{ f1(); }}' | cc -Wl,-z,noexecstack many.s -x c - -o refusing"
    )) + "/refusing"
}

#[test]
fn an_instruction_that_the_kernel_refuses_costs_only_its_probe() {
    needs!();
    kernel_engine_only!();
    for count in [20, 5000] {
        let program = with_refused_instructions(count);
        let trace = trace(&["--no-syscalls", "-e", "probe_refusing:f*", &program]);
        trace.one("probe", "probe_refusing:f1");
        let stderr = &trace.run.stderr;
        assert!(stderr.contains("leaving out probe_refusing:fport at offset"), "{stderr}");
    }
}

#[test]
fn the_calls_of_a_library_with_thread_local_variables_are_traced() {
    needs!("c++");
    let source =
        "#include <stdexcept>\nint main() { try { throw std::range_error(\"\"); } catch (...) {} }";
    let program = build(&format!("echo '{source}' | c++ -xc++ - -o thrower")) + "/thrower";
    let trace = trace(&["--no-syscalls", "-e", "libcall:*/from=libstdc++*/", &program]);
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    assert!(!trace.all("return", "libcall:malloc").is_empty(), "{}", trace.run.stderr);
}

#[test]
fn a_lasting_return_probe_lets_an_exception_through() {
    needs!("c++");
    kernel_engine_only!();
    let name = format!("throws_{}", std::process::id());
    let source = "extern \"C\" int risky(int n) { if (n == 1) throw n; return n + 40; }
                  int main() { for (int n = 0; n < 3; n++) try { risky(n); } catch (int) {} }";
    let output = shell_output(&format!(
        "echo '{source}' | c++ -xc++ - -o {name}
         $R probe -q -x ./{name} 'risky%return got=$retval:s32'; trap '$R probe -q -d probe_{name}:*' EXIT
         $R -o trace --no-syscalls -e probe_{name}:risky__return ./{name}; grep -o 'got: [0-9]*' trace"
    ));
    assert_eq!(output, "got: 40\ngot: 42\n");
}

#[test]
fn a_probed_file_that_an_overlay_copies_up_is_warned_of() {
    needs!();
    kernel_engine_only!();
    let run = shell(&format!(
        "mkdir lower upper merged; cp {}/mapper lower; sleep 0.02
         unshare -m sh -ec 'mount -t tmpfs none upper; mkdir upper/files upper/work
             mount -t overlay none -o lowerdir=lower,upperdir=upper/files,workdir=upper/work merged
             for run in first second; do
                 $0 -o /dev/null -e uprobe:merged/mapper:probed chmod 700 merged/mapper
             done' $R",
        mappers()
    ));
    assert_eq!(run.stderr.matches("overlayfs has copied mapper up").count(), 1, "{}", run.stderr);
}
