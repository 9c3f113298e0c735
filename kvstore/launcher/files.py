"""Files in a cluster's directory, which hold secrets and which several commands share."""

import fcntl
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

_SYNC_EVERY_BYTES = 4 * 1024 * 1024


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def replace_file(path: Path, content: bytes, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(content)


class _SteadyFile(io.FileIO):
    """Syncs as it grows, since one huge write-back would hold up a node's log on the same disk."""

    _unsynced_bytes = 0

    def write(self, data: Any, /) -> int:
        written = super().write(data)
        self._unsynced_bytes += written
        if self._unsynced_bytes >= _SYNC_EVERY_BYTES:
            self._unsynced_bytes = 0
            os.fsync(self.fileno())
        return written


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Readers see the old content or all of the new. Only the owner can read it."""
    descriptor, unfinished = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name:.100}")
    try:
        with io.BufferedWriter(_SteadyFile(descriptor, "wb")) as file:
            yield file
        if durable:
            sync_path(Path(unfinished))
        os.replace(unfinished, path)
    finally:
        Path(unfinished).unlink(missing_ok=True)
    if durable:
        sync_path(path.parent)


def sync_path(path: Path) -> None:
    """A file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with open(path, "ab", opener=private_opener) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
