"""Each table's recent changes, for watchers.

Every node keeps them, in memory, so a watch resumes on a new leader. When they outgrow their
budget the busiest table loses its oldest, so one table's traffic never costs another's watchers.
"""

import bisect
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from kvstore.state import keys
from kvstore.state.core import Change

_OVERHEAD_BYTES = 200  # Python's own cost for one change


@dataclass(slots=True)
class _TableHistory:
    floor: int
    """Every change after this revision is here."""
    entries: deque[tuple[int, int, list[Change]]] = field(default_factory=deque)
    """For each log entry: its last revision, its size and its changes."""
    size_bytes: int = 0


class History:
    def __init__(self, max_bytes: int, revision: int) -> None:
        self._max_bytes = max_bytes
        self._first_revision = revision
        self._tables: dict[bytes, _TableHistory] = {}
        self._size_bytes = 0

    def record(self, changes: list[Change]) -> dict[bytes, list[Change]]:
        """Returns the changes by their table's prefix."""
        by_table: dict[bytes, list[Change]] = {}
        for prefix, group in itertools.groupby(changes, _prefix_of):
            by_table.setdefault(prefix, []).extend(group)
        for prefix, own in by_table.items():
            table = self._tables.get(prefix)
            if table is None:
                table = self._tables[prefix] = _TableHistory(self._first_revision)
            size_bytes = sum([len(key) + len(row) for key, row, _ in own])
            size_bytes += (len(own) + 1) * _OVERHEAD_BYTES
            table.entries.append((own[-1][2], size_bytes, own))
            table.size_bytes += size_bytes
            self._size_bytes += size_bytes
        if self._size_bytes > self._max_bytes:
            self._trim()
        return by_table

    def floor(self, prefix: bytes) -> int:
        table = self._tables.get(prefix)
        return self._first_revision if table is None else table.floor

    def after(self, prefix: bytes, revision: int) -> Iterator[Change]:
        table = self._tables.get(prefix)
        if table is not None:
            first = bisect.bisect_right(table.entries, revision, key=lambda entry: entry[0])
            for index in range(first, len(table.entries)):
                yield from (change for change in table.entries[index][2] if change[2] > revision)

    def _trim(self) -> None:
        # A little further than needed, so that the search for the largest is seldom made.
        target_bytes = self._max_bytes * 15 // 16
        while self._size_bytes > target_bytes:
            table = max(self._tables.values(), key=lambda table: table.size_bytes)
            half_bytes = table.size_bytes // 2
            while table.size_bytes > half_bytes and self._size_bytes > target_bytes:
                table.floor, size_bytes, _ = table.entries.popleft()
                table.size_bytes -= size_bytes
                self._size_bytes -= size_bytes


def _prefix_of(change: Change) -> bytes:
    return change[0][: keys.DATA_PREFIX_BYTES]
