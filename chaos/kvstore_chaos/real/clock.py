"""Runs the `kvstore` command with a wall clock that a file can shift, which needs no root.

The file is beside the node's configuration, so a shift outlasts a restart as a real one would.
"""

import os
import struct
import sys
import time
from pathlib import Path

_SHIFT = struct.Struct("d")


def set_shift(config: Path, seconds: float) -> None:
    with open(_open(config), "r+b") as file:
        file.write(_SHIFT.pack(seconds))


def _open(config: Path) -> int:
    return os.open(config.with_suffix(".clock"), os.O_RDWR | os.O_CREAT, 0o600)


def _replace_wall_clock(config: Path) -> None:
    descriptor, true_time = _open(config), time.time

    def shifted_time() -> float:
        shift: float = _SHIFT.unpack(os.pread(descriptor, _SHIFT.size, 0) or bytes(_SHIFT.size))[0]
        return true_time() + shift

    time.time = shifted_time


if __name__ == "__main__":
    _replace_wall_clock(Path(sys.argv[-1]))
    from kvstore.cli.main import main

    main()
