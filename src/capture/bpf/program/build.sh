#!/bin/sh
# Compiles an object for each processor. They are committed, so that building rtrace needs no clang.
set -eu
cd "$(dirname "$0")"
export LC_ALL=C
RTRACE_WRITE_LAYOUTS=1 cargo test --quiet --lib the_c_header_is_that_of_the_rust_types
# gzip's trailer holds the CRC-32 that the staleness test computes.
checksum=$(cat ./*.c ./*.h | gzip | tail -c 8 | od -An -N4 -tu4 | tr -d ' ')
# Given a folder that does not exist, clang leaves the source's text out of what every start must parse.
for machine in x86_64 aarch64; do
    clang -target bpfel -mcpu=v3 -O2 -g -fdebug-prefix-map="$PWD"=/nonexistent -Wall -Wextra -Werror \
        -Wno-unused-parameter -Wno-missing-field-initializers -Wno-sign-compare \
        -DSOURCE_CHECKSUM="${checksum}u" -DFOR_$machine -c tracer.c -o $machine.new
    # The kernel reads the BTF sections; DWARF would only add weight.
    llvm-strip --strip-debug $machine.new -o $machine.o
    rm $machine.new
done
