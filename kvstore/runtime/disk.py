"""Real directories, each with a thread for its log and one for its engines."""

import asyncio
import fcntl
import os
import queue
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from kvstore.ports import Callback, Engine, Space, StorageError
from kvstore.storage.rocks import RocksEngine

IDENTITY_FILE = "node"


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        _sync_directory(path.parent)


def claim_data_directory(path: Path, cluster_id: str, node_id: str) -> None:
    """Locks it for the life of this process, and refuses another node's."""
    _make_directory(path)
    descriptor = os.open(path / IDENTITY_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StorageError(f"the data directory {path} is locked by a running node") from None
    identity = f"node {node_id} of cluster {cluster_id}"
    owner = os.read(descriptor, 256).decode(errors="replace").strip("\0\n")
    if not owner:
        os.pwrite(descriptor, f"{identity}\n".encode(), 0)
        _sync(descriptor)
    elif owner != identity:
        raise StorageError(f"the data directory {path} belongs to {owner}, not to {identity}")


class _Worker:
    def __init__(self, name: str, fail: Callable[[BaseException], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._fail = fail
        self._jobs: queue.SimpleQueue[tuple[Callback, Callback]] = queue.SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def run(self, job: Callback, done: Callback) -> None:
        self._jobs.put((job, done))

    def _work(self) -> None:
        try:
            while True:
                job, done = self._jobs.get()
                job()
                self._loop.call_soon_threadsafe(done)
        except BaseException as error:
            # After a failed sync the kernel may have dropped the data, so nothing is retried.
            self._loop.call_soon_threadsafe(self._fail, error)


class DiskVolume:
    def __init__(self, path: Path, fail: Callable[[BaseException], None]) -> None:
        _make_directory(path)
        self._path = path
        self._log_worker = _Worker(f"{path.name} log", fail)
        self._engine_worker = _Worker(f"{path.name} engine", fail)
        self._descriptors: dict[str, int] = {}
        self._unlisted: set[str] = set()

    def run(self, job: Callback, done: Callback) -> None:
        self._log_worker.run(job, done)

    def names(self) -> list[str]:
        return sorted(os.listdir(self._path))

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def write(self, name: str, offset: int, data: bytes) -> None:
        descriptor = self._descriptor(name)
        written = os.pwrite(descriptor, data, offset)
        while written < len(data):
            written += os.pwrite(descriptor, data[written:], offset + written)

    def sync(self, name: str) -> None:
        _sync(self._descriptor(name))
        if name in self._unlisted:
            _sync_directory(self._path)
            self._unlisted.remove(name)

    def remove(self, name: str) -> None:
        if name in self._descriptors:
            os.close(self._descriptors.pop(name))
        path = self._path / name
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def open_engine(self, name: str) -> Engine:
        _make_directory(self._path / name)
        return RocksEngine(self._path / name, self._engine_worker.run)

    def space(self) -> Space:
        usage = shutil.disk_usage(self._path)
        return Space(usage.free, usage.total)

    def _descriptor(self, name: str) -> int:
        descriptor = self._descriptors.get(name)
        if descriptor is None:
            descriptor = os.open(self._path / name, os.O_RDWR | os.O_CREAT, 0o600)
            self._descriptors[name] = descriptor
            self._unlisted.add(name)  # its directory entry may not be durable yet
        return descriptor
