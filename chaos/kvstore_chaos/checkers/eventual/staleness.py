"""How long a read lagged: from the first acknowledgement that it missed to its own invocation.

No bound holds during a fault or for a settling time after it. Reads there are measured but not
judged, and a change acknowledged earlier counts from the end of the settling time.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from kvstore_chaos.checkers.eventual.versions import Versions
from kvstore_chaos.checkers.verdict import Violation
from kvstore_chaos.history import Fault, HistoryError, Operation


@dataclass
class Lag:
    read: Operation
    missed: Operation | None
    seconds: float
    calm_seconds: float | None  # None if a fault excuses the read


class Calm:
    """The times at which no fault was active or settling."""

    def __init__(self, faults: list[Fault], settle: float) -> None:
        self._starts = [fault.start for fault in faults]
        ends = (_end_ns(fault) + settle * 1e9 for fault in faults)
        self._calm_from_ns = [-math.inf, *accumulate(ends, max)]

    def since_ns(self, read: Operation) -> float:
        return self._calm_from_ns[bisect_right(self._starts, read.end)]


def lags(versions: Versions, calm: Calm) -> Iterator[Lag]:
    acknowledged = sorted(
        (change for change in versions.changes if change.outcome == "ok"),
        key=lambda change: change.revision,
    )
    revisions = [change.revision for change in acknowledged]
    # For each index, the first to be acknowledged among the changes from there up.
    first_acknowledged = list(accumulate(reversed(acknowledged), _acknowledged_first))[::-1]

    for read in versions.reads:
        if read.f != "read":
            continue
        start_ns, calm_ns = _time_ns(read.start_ns, read.start), calm.since_ns(read)
        newer = bisect_right(revisions, versions.newest_seen(read))
        missed, missed_ns = None, start_ns
        if newer < len(revisions) and first_acknowledged[newer].end < read.start:
            missed = first_acknowledged[newer]
            missed_ns = min(start_ns, _time_ns(missed.end_ns, missed.end))
        judged = None if start_ns < calm_ns else (start_ns - max(missed_ns, calm_ns)) / 1e9
        yield Lag(read, missed, (start_ns - missed_ns) / 1e9, judged)


def too_stale(versions: Versions, lag: Lag, bound: float) -> Violation:
    assert lag.missed is not None
    message = (
        f"{versions.cite(lag.read)} still missed {versions.cite(lag.missed)} after "
        f"{lag.calm_seconds:.3f} s without faults; the bound is {bound:g} s."
    )
    return Violation.among("staleness", message, versions.source(lag.read), lag.missed, lag.read)


def _acknowledged_first(one: Operation, other: Operation) -> Operation:
    return one if one.end < other.end else other


def _end_ns(fault: Fault) -> float:
    return math.inf if fault.end is None else _time_ns(fault.end_ns, fault.end)


def _time_ns(time: object, position: int) -> float:
    if not isinstance(time, int | float):
        raise HistoryError("measuring staleness needs a time in nanoseconds", position=position)
    return time
