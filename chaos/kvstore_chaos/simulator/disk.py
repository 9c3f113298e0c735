"""A disk that keeps only what was synced, and an engine that keeps only what was flushed."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random

from sortedcontainers import SortedDict

from kvstore.ports import Callback, Damaged, KeyRange, Space

_SECTOR_BYTES = 32  # small, so that short records tear too
_AMPLE = Space(2**40, 2**41)


class PowerCut(Exception):
    """Unwinds the node's code from the middle of a disk operation."""


class InjectedError(OSError):
    """A failure that the disk was told to have. Any other `OSError` in a node is a bug."""


class File:
    def __init__(self) -> None:
        self.cached = bytearray()
        self.durable: bytearray | None = None
        self.unsynced: list[tuple[int, bytes]] = []

    def sync(self) -> None:
        self.durable = self.durable or bytearray()
        for offset, data in self.unsynced:
            _overwrite(self.durable, offset, data)
        self.unsynced = []

    def lose_power(self, random: Random) -> bool:
        """Any sectors of the unsynced writes may survive. Returns whether the file does."""
        if self.durable is None and random.random() < 0.5:
            return False
        chance = random.choice((0, 0.5, 0.5, 0.9, 1))
        kept = [
            (max(start, offset), data[max(start - offset, 0) : start + _SECTOR_BYTES - offset])
            for offset, data in self.unsynced
            for start in range(offset - offset % _SECTOR_BYTES, offset + len(data), _SECTOR_BYTES)
            if random.random() < chance
        ]
        self.unsynced = kept
        self.sync()
        self.cached = bytearray(self.durable or b"")
        return True


def _overwrite(content: bytearray, offset: int, data: bytes) -> None:
    content.extend(bytes(max(offset - len(content), 0)))
    content[offset : offset + len(data)] = data


class SimulatedEngine:
    def __init__(self, disk: "Disk") -> None:
        self._disk = disk
        self.rows = SortedDict()
        self._flushed: dict[bytes, bytes] = {}
        self._unflushed: list[tuple[dict[bytes, bytes], Sequence[KeyRange]]] = []
        self._writes = 0
        self._uncompacted: dict[bytes, int] = {}
        """The largest size that each row has had on a disk of limited capacity."""
        self.reads_until_damage: int | None = None

    def get(self, key: bytes) -> bytes | None:
        self._read()
        row: bytes | None = self.rows.get(key)
        return row

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return list(map(self.get, keys))

    def write(self, rows: Mapping[bytes, bytes], dropped: Sequence[KeyRange] = ()) -> None:
        self._unflushed.append((dict(rows), list(dropped)))
        self._writes += 1
        if self._disk.capacity_bytes is not None:
            for key, row in rows.items():
                self._uncompacted[key] = max(self._uncompacted.get(key, 0), len(key) + len(row))
            self._disk.require_space(0)
        _apply(self.rows, rows, dropped)

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[tuple[bytes, bytes]]:
        self._read()
        keys = self.rows.irange(low, high, inclusive=(True, False), reverse=reverse)
        return iter([(key, self.rows[key]) for key in keys])

    def flush(self, done: Callback) -> None:
        wanted = self._writes

        def flushed() -> None:
            self._keep(len(self._unflushed) - (self._writes - wanted))
            done()

        self._disk.later(self._disk.latency() * 20, flushed)

    def compact(self, ranges: Sequence[KeyRange], done: Callback) -> None:
        def compacted() -> None:
            for key in list(self._uncompacted):
                if any(low <= key < high for low, high in ranges):
                    row = self.rows.get(key)
                    self._uncompacted[key] = len(key) + len(row) if row else 0
            done()

        self.flush(compacted)

    def size_bytes(self) -> int:
        """As in a real engine, a deleted row keeps its space until it is compacted."""
        return sum(self._uncompacted.values())

    def scratch_bytes(self) -> int:
        return 0

    def close(self, done: Callback) -> None:
        self._disk.later(self._disk.latency(), done)

    def condemn(self, reason: str) -> Damaged:
        self.reads_until_damage, self._disk.condemned = 0, reason
        return Damaged(reason)

    def crash(self, random: Random) -> None:
        # A real engine also flushes by itself, whenever its buffer fills.
        self._keep(random.choice((0, random.randint(0, len(self._unflushed)))))
        self._unflushed = []
        self.rows = SortedDict(self._flushed)

    def forget_everything(self) -> None:
        """As when a shortened manifest hides the data files."""
        self._flushed, self.rows = {}, SortedDict()

    def _keep(self, count: int) -> None:
        for _ in range(count):
            _apply(self._flushed, *self._unflushed.pop(0))

    def _read(self) -> None:
        if self.reads_until_damage is not None:
            self.reads_until_damage = max(self.reads_until_damage - 1, 0)
            if not self.reads_until_damage:
                raise Damaged("a block's checksum does not match")


def _apply(
    content: dict[bytes, bytes], rows: Mapping[bytes, bytes], dropped: Sequence[KeyRange]
) -> None:
    for key, row in rows.items():
        if row:
            content[key] = row
        else:
            content.pop(key, None)
    for low, high in dropped:
        for key in [key for key in content if low <= key < high]:
            del content[key]


class Disk:
    def __init__(
        self, random: Random, now: Callable[[], float], later: Callable[[float, Callback], object]
    ) -> None:
        self.random = random
        self.now = now
        self.later = later
        self.volumes: dict[str, SimulatedVolume] = {}
        self.state = "sound"
        self.operations_until_power_cut = 0
        self.condemned: str | None = None
        """Why the node last declared one of its engines damaged."""
        self.capacity_bytes: int | None = None
        """Set it before there is data. Less of it is as if another program had taken the rest."""
        self._typical_seconds = random.choice((0.0002, 0.001, 0.004))

    def volume(self, name: str) -> "SimulatedVolume":
        if name not in self.volumes:
            self.volumes[name] = SimulatedVolume(self)
        return self.volumes[name]

    def latency(self) -> float:
        if self.state == "slow":
            return self.random.uniform(0.01, 0.4)
        return self._typical_seconds * (0.5 + self.random.random())

    def space(self) -> Space:
        if self.capacity_bytes is None:
            return _AMPLE
        used_bytes = sum(volume.size_bytes() for volume in self.volumes.values())
        return Space(self.capacity_bytes - used_bytes, _AMPLE.total_bytes)

    def require_space(self, size_bytes: int) -> None:
        if self.space().free_bytes < size_bytes or (size_bytes and self.state == "full"):
            raise InjectedError(errno.ENOSPC, "No space left on device")

    def count_operation(self) -> None:
        if self.operations_until_power_cut:
            self.operations_until_power_cut -= 1
            if not self.operations_until_power_cut:
                raise PowerCut

    def crash(self, power_lost: bool) -> None:
        for volume in self.volumes.values():
            volume.free_at = 0
            for engine in volume.engines.values():
                engine.crash(self.random)
            if power_lost:
                files = volume.files.items()
                volume.files = {name: file for name, file in files if file.lose_power(self.random)}


class SimulatedVolume:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.files: dict[str, File] = {}
        self.engines: dict[str, SimulatedEngine] = {}
        self.free_at = 0.0

    def run(self, job: Callback, done: Callback) -> None:
        disk, now = self._disk, self._disk.now()
        self.free_at = max(self.free_at, now) + disk.latency()

        def finish() -> None:
            job()
            done()

        disk.later(self.free_at - now, finish)

    def names(self) -> list[str]:
        return sorted([*self.files, *self.engines])

    def read(self, name: str) -> bytes:
        return bytes(self.files[name].cached)

    def write(self, name: str, offset: int, data: bytes) -> None:
        self._disk.count_operation()
        if name not in self.files:
            self.files[name] = File()
        file = self.files[name]
        if (growth_bytes := offset + len(data) - len(file.cached)) > 0:
            self._disk.require_space(growth_bytes)
        _overwrite(file.cached, offset, data)
        file.unsynced.append((offset, data))

    def sync(self, name: str) -> None:
        self._disk.count_operation()
        file = self.files[name]
        if self._disk.state == "failing" and self._disk.random.random() < 0.2:
            # As Linux does: the data stays readable in the cache, and will never be written.
            file.unsynced = []
            raise InjectedError(errno.EIO, "Input/output error")
        file.sync()

    def remove(self, name: str) -> None:
        self._disk.count_operation()
        self.files.pop(name, None)
        self.engines.pop(name, None)

    def space(self) -> Space:
        return self._disk.space()

    def size_bytes(self) -> int:
        files_bytes = sum(len(file.cached) for file in self.files.values())
        return files_bytes + sum(engine.size_bytes() for engine in self.engines.values())

    def open_engine(self, name: str) -> SimulatedEngine:
        if name not in self.engines:
            self.engines[name] = SimulatedEngine(self._disk)
        if self.engines[name].reads_until_damage == 0:
            raise Damaged("the engine is marked as damaged")
        return self.engines[name]
