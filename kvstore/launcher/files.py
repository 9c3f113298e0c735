"""Files in a cluster's directory, which hold secrets and which several commands share."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def replace_file(path: Path, content: bytes, durable: bool = True) -> None:
    """Readers see the old content or the new. Only the owner can read it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}", delete=False) as file:
        file.write(content)
        file.flush()
        if durable:
            os.fsync(file.fileno())
    os.replace(file.name, path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with open(path, "ab", opener=private_opener) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
