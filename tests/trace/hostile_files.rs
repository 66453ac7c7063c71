//! Files and links that someone has put where root's rtrace will read or write.

use crate::support::*;

/// Replaces a section of `stacks`, in the working directory, by a bomb of zeros.
const BOMB: &str = r#"
import lzma, struct, subprocess, sys, zlib
kind, claimed = sys.argv[1], int(sys.argv[2])
if kind == "xz":
    name, data = ".gnu_debugdata", lzma.compress(bytes(claimed), preset=0)
else:
    packer = zlib.compressobj(9)
    block = packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)
    again = packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)
    # Each block of this frame stands for 128 KiB of one byte.
    frame = b"\x28\xb5\x2f\xfd\x00\x38" + b"\x02\x00\x10\x00" * 24000
    stream = {"zlib": block + again * 190, "zstd": frame}[kind]
    name, data = ".debug_info", struct.pack("<IIQQ", 1 + (kind == "zstd"), 0, claimed, 1) + stream
open("section", "wb").write(data)
subprocess.run(["objcopy", "-R", name, "--add-section", ".bomb=section", "stacks"], check=True)
subprocess.run(["objcopy", "--rename-section", ".bomb=" + name, "stacks"], check=True)
image = bytearray(open("stacks", "rb").read())
(table,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
for header in range(table, table + 64 * count, 64):
    if kind != "xz" and struct.unpack_from("<Q", image, header + 32) == (len(data),):
        image[header + 9] |= 0x8
open("stacks", "wb").write(image)
"#;

#[test]
fn a_compression_bomb_costs_only_its_own_section() {
    needs!("python3", "objcopy");
    for bomb in ["zlib 3204448256", "zlib 1000", "zstd 3145728000", "zstd 1000", "xz 400000000"] {
        let folder = Folder::new();
        std::fs::write(folder.path().join("bomb.py"), BOMB).unwrap();
        let run = folder.run(&format!(
            "cp {} stacks; python3 bomb.py {bomb}; ulimit -d 350000 -t 30
             $R --format json -o - -k -e getppid ./stacks plain",
            fixture("stacks", "")
        ));
        let events = parse_lines(&run.stdout);
        let names = symbols(select(&events, "syscall", "")[0]);
        assert!(names.contains(&"leaf") && names.contains(&"__libc_start_call_main"), "{names:?}");
        assert_eq!(run.stderr.matches("stacks is left out: ").count(), 1, "{bomb}: {}", run.stderr);
    }
}

#[test]
fn no_link_that_another_user_left_is_written_through() {
    needs!();
    let folder = Folder::new();
    folder.run(
        "mkdir victim; mkfifo victim/pipe; echo kept > victim/file; exec 3<> victim/pipe
         for target in file pipe; do
             ln -sf victim/$target perf.data; ln -sfn victim cache; chown -h nobody perf.data cache
             $R record -g -e exit_group true 2> notes; test -f perf.data -a ! -L perf.data
             grep -q 'another owner' notes; if read -t 0 -u 3; then exit 1; fi
         done
         rm cache; mkdir cache; ln -s ../victim cache/usr; ln -s ../victim cache/.build-id
         $R record -g -e exit_group true",
    );
    assert_eq!(folder.output("ls -A victim; cat victim/file"), "file\npipe\nkept\n");
}
