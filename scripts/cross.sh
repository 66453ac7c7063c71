# shellcheck shell=bash

# Makes cargo able to build for x86_64 or aarch64, and sets `target`. Without Rust's library for that
# processor, micromamba fetches a toolchain that has it. Run in the repository's root.
use_toolchain() {
    local toolchain=$PWD/target/rust-$1
    target=$1-unknown-linux-gnu
    if [ ! -d "$(rustc --print sysroot)/lib/rustlib/$target" ]; then
        [ -d "$toolchain" ] || micromamba create -y -q -p "$toolchain" -c conda-forge rust=1.94 "rust-std-$target"
        PATH=$toolchain/bin:$PATH
    fi
    export "CARGO_TARGET_${1^^}_UNKNOWN_LINUX_GNU_LINKER=$1-linux-gnu-gcc"
}
