"""A counter for each key, zero at first: `add` any amount, and `read`.

A read includes every add acknowledged before it began. It may include any other add that did not
fail and began before the read ended, so those widen its bounds.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import by_key, refuse_unknown
from kvstore_chaos.history.values import show


def check_counter(history: History, limits: Limits) -> Verdict:
    refuse_unknown(history.operations, "a counter", "add", "read", "final-read")
    groups = by_key(history.operations).values()
    found = (violation for group in groups for violation in _violations(group, limits))
    verdict = Verdict.of(first_of_each(found), "Every read lies within its bounds.")
    if any(each.f != "add" and each.outcome == "ok" for each in history.operations):
        return verdict
    return Verdict("unknown", "No read succeeded, so there is no count to check.")


class _Sums:
    """Running totals of the increases and of the decreases, by position."""

    def __init__(self, adds: list[tuple[int, Operation]]) -> None:
        adds.sort(key=lambda pair: pair[0])
        self._positions = [position for position, _ in adds]
        self._adds = [add for _, add in adds]
        self._up = [0, *accumulate(max(add.value, 0) for add in self._adds)]
        self._down = [0, *accumulate(min(add.value, 0) for add in self._adds)]

    def before(self, position: int) -> tuple[float, float, Operation | None]:
        """Both totals, and the last add that they include."""
        count = bisect_left(self._positions, position)
        return self._up[count], self._down[count], self._adds[count - 1] if count else None


def _violations(operations: list[Operation], limits: Limits) -> Iterator[Violation]:
    adds, reads = [], []
    for operation in operations:
        if operation.f == "add":
            if not isinstance(operation.value, int | float):
                raise operation.malformed(f"add takes a number, not {show(operation.value)}")
            adds.append(operation)
        elif operation.outcome == "ok":
            reads.append(operation)
    acknowledged = _Sums([(add.end, add) for add in adds if add.outcome == "ok"])
    attempted = _Sums([(add.start, add) for add in adds if add.outcome != "fail"])

    for read in limits.watch(reads):
        count = 0 if read.result is None else read.result
        if not isinstance(count, int | float):
            raise read.malformed(f"a read returns a number, not {show(count)}", completion=True)
        sure_up, sure_down, last_acknowledged = acknowledged.before(read.start)
        maybe_up, maybe_down, last_attempted = attempted.before(read.end)
        if count < (least := sure_up + maybe_down):
            message = f"{read} is too low: the adds so far come to at least {least}."
            yield Violation.among("count-too-low", message, last_acknowledged, read)
        elif count > (most := maybe_up + sure_down):
            message = f"{read} is too high: the adds so far come to at most {most}."
            yield Violation.among("count-too-high", message, last_attempted, read)
