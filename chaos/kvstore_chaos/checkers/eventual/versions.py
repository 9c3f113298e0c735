"""The versions of one key: who wrote each, its revision, and which one each read saw."""

import math
from bisect import bisect_left
from collections.abc import Hashable
from itertools import accumulate
from operator import attrgetter

from kvstore_chaos.checkers.verdict import Violation
from kvstore_chaos.history import Operation
from kvstore_chaos.history.values import freeze, show

READS = ("read", "final-read")


class Versions:
    def __init__(self, operations: list[Operation]) -> None:
        self.operations = operations
        self.violations: list[Violation] = []
        self.reads: list[Operation] = []  # those that saw nothing, or a genuine version
        self.changes: list[Operation] = []  # writes and deletes that did not fail
        self._writes: dict[Hashable, Operation] = {}
        self._revisions: dict[int, int] = {}

        for operation in operations:
            if operation.f not in READS:
                self._add_change(operation)
        for operation in operations:
            if operation.f in READS and operation.outcome == "ok":
                violation = None if operation.result is None else self._trace(operation)
                if violation:
                    self.violations.append(violation)
                else:
                    self.reads.append(operation)

        # A read that finds nothing names no version: any delete begun by then may be the cause.
        self._deletes = [change for change in self.changes if change.f == "delete"]
        revisions = (self._revisions.get(delete.start, math.inf) for delete in self._deletes)
        self._highest_delete = [-math.inf, *accumulate(revisions, max)]
        acknowledged = (delete for delete in self._deletes if delete.outcome == "ok")
        self._acknowledged_deletes = sorted(acknowledged, key=attrgetter("revision"))

    def source(self, read: Operation) -> Operation | None:
        """The write that a read saw, or None if it found the key absent."""
        return None if read.result is None else self._writes[freeze(read.result)]

    def revision(self, change: Operation) -> int | None:
        """Unknown for a change that timed out and that nobody read."""
        return self._revisions.get(change.start)

    def newest_seen(self, read: Operation) -> float:
        """The highest revision that a read could reflect."""
        if read.result is not None:
            return int(read.revision)
        return self._highest_delete[bisect_left(self._deletes, read.end, key=attrgetter("start"))]

    def oldest_seen(self, read: Operation, floor: float) -> float | None:
        """The lowest revision from `floor` up that a read could reflect, if there is one."""
        newest = self.newest_seen(read)
        if newest < floor:
            return None
        if read.result is not None:
            return newest
        if floor == -math.inf or newest == math.inf:  # never written, or an unknown delete
            return floor
        deletes = self._acknowledged_deletes
        index = bisect_left(deletes, floor, key=attrgetter("revision"))
        while deletes[index].start > read.end:
            index += 1
        return int(deletes[index].revision)

    def cite(self, operation: Operation) -> str:
        revision = self._revisions.get(operation.start, operation.revision)
        place = f" on {show(operation.node)}" if operation.f == "final-read" else ""
        return f"{operation}{place}" + ("" if revision is None else f" (revision {revision})")

    def _add_change(self, change: Operation) -> None:
        if change.f == "write":
            if change.value is None:
                raise change.malformed("a write needs a value, since null means absent")
            if self._writes.setdefault(freeze(change.value), change) is not change:
                raise change.malformed(f"{show(change.value)} is written to this key twice")
        elif change.f != "delete":
            cause = (
                f"an eventual table has read, write, delete and final-read, not {show(change.f)}"
            )
            raise change.malformed(cause)
        if change.outcome == "fail":
            return
        self.changes.append(change)
        if change.outcome == "ok":
            self._revisions[change.start] = _stated_revision(change)

    def _trace(self, read: Operation) -> Violation | None:
        write = self._writes.get(freeze(read.result))
        if write is None:
            return Violation.among("unwritten-value", f"{read} saw a value never written.", read)
        if write.outcome == "fail":
            return Violation.among(
                "failed-write", f"{read} saw {write}, which failed.", write, read
            )
        if read.end < write.start:
            message = f"{read} finished before {write} began."
            return Violation.among("future-read", message, read, write)
        revision = _stated_revision(read)
        if self._revisions.setdefault(write.start, revision) != revision:
            message = f"{self.cite(read)} shows that {self.cite(write)} was applied twice."
            return Violation.among("changed-revision", message, write, read)
        return None


def _stated_revision(operation: Operation) -> int:
    if not isinstance(operation.revision, int):
        cause = f"a successful {operation.f} needs an integer revision"
        raise operation.malformed(cause, completion=True)
    return operation.revision
