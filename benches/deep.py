"""Makes a number of system calls from ten Python frames deep."""

import os
import sys

# Each level is a function of its own, as in a real program.
LEVELS = "".join(f"def level_{n}(): level_{n + 1}()\n" for n in range(1, 8))


def level_8() -> None:
    call(int(sys.argv[1]))


def call(count: int) -> None:
    for _ in range(count):
        os.getppid()


exec(LEVELS)  # noqa: S102
globals()["level_1"]()
