"""The latest applied records, for peers and watchers that are behind. In memory and bounded."""

from collections import deque
from collections.abc import Iterator

from kvstore.replication.eventual.rows import Vector, Writes


class _Run:
    """One origin's consecutive records."""

    def __init__(self, base: int) -> None:
        self.base = base
        self.records: dict[int, Writes] = {}
        self.ends = deque([0])  # running total of bytes, at the base and after each record

    def forget_first(self) -> None:
        self.base += 1
        del self.records[self.base]
        self.ends.popleft()

    def size_bytes(self) -> int:
        return self.ends[-1] - self.ends[0]


class Backlog:
    def __init__(self) -> None:
        self._runs: dict[int, _Run] = {}

    def add(self, record: Writes, size_bytes: int) -> None:
        run = self._runs.get(record.origin)
        if run is None or run.base + len(run.records) + 1 != record.sequence:
            run = self._runs[record.origin] = _Run(record.sequence - 1)
        run.records[record.sequence] = record
        run.ends.append(run.ends[-1] + size_bytes)

    def get(self, origin: int, sequence: int) -> Writes | None:
        run = self._runs.get(origin)
        return None if run is None else run.records.get(sequence)

    def bytes_between(self, origin: int, after: int, through: int) -> int:
        run = self._runs[origin]
        return run.ends[max(through - run.base, 0)] - run.ends[max(after - run.base, 0)]

    def bases(self, vector: Vector) -> Vector:
        """For each origin, how far a peer must be for the backlog to bring it up to `vector`."""
        return {
            origin: self._runs[origin].base if self.get(origin, sequence) else sequence
            for origin, sequence in vector.items()
        }

    def between(self, after: Vector, through: Vector) -> Iterator[Writes]:
        """`after` must cover the bases."""
        for origin, last in through.items():
            for sequence in range(after.get(origin, 0) + 1, last + 1):
                yield self._runs[origin].records[sequence]

    def trim(self, max_bytes: int) -> None:
        runs = self._runs.values()
        while sum(map(_Run.size_bytes, runs)) > max_bytes:
            max(runs, key=_Run.size_bytes).forget_first()
