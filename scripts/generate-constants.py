#!/usr/bin/env python3
"""Writes src/abi/constants/FAMILY.rs from FAMILY.list there and the kernel's UAPI headers.

    generate-constants.py INCLUDE_FOLDER [FAMILY...]

The folder is the usr/include of an unpacked linux-libc-dev. An entry of a list is a table's name,
its headers with commas between them, and its items; it may go on in indented lines.

    PATTERN       each name that this regular expression matches, in the order of the headers
    PATTERN/MASK  the same, as the values of a field of several bits
    :PATTERN      each macro whose text it matches
    -PATTERN      leaves these out
    NAME=NUMBER   a constant that no header exports
    ?PREFIX       what stands before ??? for a value without a name
    @32           only the values that differ on i386

The name `const` makes constants and no table. A header may be a glob, where each is read alone.
"""

import re
import struct
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "src/abi/constants"
# Many headers take these for granted.
PRELUDE = ["stddef.h", "stdint.h", "limits.h", "sys/socket.h", "linux/types.h", "linux/ioctl.h"]
Constant = tuple[str, int, int | None]


def compiler(include: Path, is_32_bit: bool) -> list[str]:
    folders = [include, include / "x86_64-linux-gnu"]
    width = ["-m32", "-idirafter", "/usr/include/x86_64-linux-gnu"] if is_32_bit else []
    return ["cc", "-w", "-fmax-errors=0", *width, *(f"-I{it}" for it in folders), "-x", "c", "-"]


def including(headers: tuple[str, ...]) -> str:
    return "".join(f"#include <{header}>\n" for header in [*PRELUDE, *headers])


@cache
def defined(include: Path, headers: tuple[str, ...], is_alone: bool) -> dict[str, str]:
    """Each macro and enumerator of the kernel's, in order, with a macro's text."""
    command = [*compiler(include, False), "-E", "-dD"]
    source = including(headers)
    text = subprocess.run(command, input=source, text=True, capture_output=True, check=False).stdout
    pieces = re.split(r'^# \d+ "(.*)".*\n', text, flags=re.MULTILINE)
    wanted = str(include / headers[0]) if is_alone else str(include)
    own = "".join(body for path, body in zip(pieces[1::2], pieces[2::2]) if path.startswith(wanted))
    found = [(it.start(), it[1], it[2]) for it in re.finditer(r"^#define (\w+) +(\S.*)", own, re.MULTILINE)]
    code = re.sub(r"^#.*", lambda it: " " * len(it[0]), own, flags=re.MULTILINE)
    for body in re.finditer(r"\benum\b[^{};()]*(\{[^{}]*)\}", code):
        for name in re.finditer(r"[{,]\s*([A-Za-z_]\w*)", body[1]):
            found.append((body.start(1) + name.start(1), name[1], ""))
    return {name: text for _, name, text in sorted(found)}


def evaluate(command: list[str], headers: tuple[str, ...], names: list[str]) -> dict[str, int]:
    """Leaves out those that are no constant numbers."""
    with tempfile.TemporaryDirectory() as folder:
        compiled, data = f"{folder}/values.o", Path(folder, "values")
        while names:
            cast = "unsigned long long v{1} = sizeof({0}) > 4 ? (long long)({0}) : (unsigned)({0}) + 0LL;"
            lines = [cast.format(name, index) for index, name in enumerate(names)]
            source = including(headers) + '#line 1 "values"\n' + "\n".join(lines)
            options = ["-c", "-fno-toplevel-reorder", "-fno-zero-initialized-in-bss", "-o", compiled]
            run = subprocess.run(
                [*command, *options], input=source, text=True, capture_output=True, check=False
            )
            if run.returncode == 0:
                subprocess.run(["objcopy", "-O", "binary", "-j", ".data", compiled, data], check=True)
                return dict(zip(names, struct.unpack(f"<{len(names)}Q", data.read_bytes())))
            failed = {int(line) - 1 for line in re.findall(r"^values:(\d+):", run.stderr, re.MULTILINE)}
            if not failed:
                print(f"cannot compile {', '.join(headers)}:", *run.stderr.splitlines()[:3], file=sys.stderr)
                break
            names = [name for index, name in enumerate(names) if index not in failed]
    return {}


def select(include: Path, headers: tuple[str, ...], items: list[str], is_alone: bool) -> Iterator[Constant]:
    known = defined(include, headers, is_alone)
    excluded = [item[1:] for item in items if item.startswith("-")]
    chosen: dict[str, tuple[str, str]] = {}
    for item in (item for item in items if item[0] not in "-?@"):
        pattern, _, mask = item.partition("/")
        if stated := re.fullmatch(r"(\w+)=(.+)", pattern):
            chosen.setdefault(stated[1], (stated[2], mask))
            continue
        matches = [
            name
            for name, text in known.items()
            if re.fullmatch(pattern.removeprefix(":"), text if pattern.startswith(":") else name)
        ]
        if not matches and not is_alone:
            sys.exit(f"nothing in {', '.join(headers)} matches {pattern}")
        for name in matches:
            if not any(re.fullmatch(other, name) for other in excluded):
                chosen.setdefault(name, (name, mask))
    wanted = {text for pair in chosen.values() for text in pair if text}
    values = evaluate(compiler(include, False), headers, sorted(wanted))
    if "@32" in items:
        narrow = evaluate(compiler(include, True), headers, sorted(values))
        values = {text: value for text, value in narrow.items() if value != values[text]}
    return ((name, values[text], values.get(mask)) for name, (text, mask) in chosen.items() if text in values)


def constants(include: Path, headers: str, items: list[str]) -> list[Constant]:
    if "*" not in headers:
        return list(select(include, tuple(headers.split(",")), items, False))
    paths = sorted({path for pattern in headers.split(",") for path in include.glob(pattern)})
    each = (select(include, (str(path.relative_to(include)),), items, True) for path in paths)
    return list(dict.fromkeys(constant for found in each for constant in found))


def number(value: int) -> str:
    return str(value) if value < 256 else hex(value)


def table(name: str, found: list[Constant], items: list[str]) -> str:
    words = [f"{text}={number(value)}" + (f"~in~{number(mask)}_u64" if mask else "") for text, value, mask in found]
    label = "".join(f' "{item[1:]}"' for item in items if item.startswith("?"))
    indent = " " * 8
    body = textwrap.fill(", ".join(words), 100, initial_indent=indent, subsequent_indent=indent)
    return f"    {name}{label}: [\n{body.replace('~', ' ')},\n    ];\n"


def generate(include: Path, listing: Path) -> str:
    text = re.sub(r"\n[ \t]+", " ", re.sub(r"^\s*#.*\n", "", listing.read_text(), flags=re.MULTILINE))
    tables, plain = "", {}
    for name, headers, *items in (line.split() for line in text.splitlines() if line.strip()):
        found = constants(include, headers, items)
        if name == "const":
            plain.update({text: value for text, value, _ in found})
        else:
            tables += table(name, found, items)
    version = evaluate(compiler(include, False), ("linux/version.h",), ["LINUX_VERSION_CODE"])
    major, minor, _ = version["LINUX_VERSION_CODE"].to_bytes(3, "big")
    title = f"//! Made by scripts/generate-constants.py from {listing.name} and the headers of Linux {major}.{minor}.\n"
    lines = "".join(f"pub const {name}: u64 = {number(value)};\n" for name, value in plain.items())
    return "\n".join(part for part in [title, lines, tables and f"names! {{\n{tables}}}\n"] if part)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for listing in [FOLDER / f"{name}.list" for name in sys.argv[2:]] or sorted(FOLDER.glob("*.list")):
        listing.with_suffix(".rs").write_text(generate(Path(sys.argv[1]).resolve(), listing))


if __name__ == "__main__":
    main()
