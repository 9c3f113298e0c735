"""What one variant's history shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from kvstore_chaos.checkers import check
from kvstore_chaos.checkers.eventual.sessions import session_violations
from kvstore_chaos.checkers.eventual.staleness import Calm, lags
from kvstore_chaos.checkers.eventual.versions import Versions
from kvstore_chaos.demos.spectrum.trial import CLIENTS, SECONDS, SLOT_SECONDS, Variant
from kvstore_chaos.history import History
from kvstore_chaos.history.operations import by_key
from kvstore_chaos.report.charts import percentile

_ANSWERS = {"valid": "yes", "invalid": "no", "unknown": "unknown"}


@dataclass(frozen=True)
class Measures:
    variant: Variant
    history: History
    read_ms: float
    write_ms: float
    served_percent: float
    stale_at_seconds: list[float]
    session_anomalies: int
    window_ms: float
    calm_window_ms: float
    linearizable: str

    @classmethod
    def of(cls, variant: Variant, history: History) -> Self:
        served = [operation for operation in history.operations if operation.outcome == "ok"]
        keys = [Versions(operations) for operations in by_key(history.operations).values()]
        calm, first_fault_ns = Calm(history.faults, 0), history.faults[0].start_ns
        stale = [lag for versions in keys for lag in lags(versions, calm) if lag.missed]
        before_faults = [lag.seconds for lag in stale if lag.read.end_ns < first_fault_ns]

        def median_ms(f: str) -> float:
            times = sorted((op.end_ns - op.start_ns) / 1e6 for op in served if op.f == f)
            return percentile(times, 0.5)

        return cls(
            variant,
            history,
            read_ms=median_ms("read"),
            write_ms=median_ms("write"),
            served_percent=100 * len(served) / (CLIENTS * SECONDS / SLOT_SECONDS),
            stale_at_seconds=[lag.read.start_ns / 1e9 for lag in stale],
            session_anomalies=sum(len(list(session_violations(versions))) for versions in keys),
            window_ms=1000 * max((lag.seconds for lag in stale), default=0),
            calm_window_ms=1000 * max(before_faults, default=0),
            linearizable=_ANSWERS[check(history, "cas-register").status],
        )


@dataclass(frozen=True)
class Column:
    title: str
    heading: str
    meaning: str
    value: Callable[[Measures], float]
    pattern: str
    colour: str

    def text(self, measures: Measures) -> str:
        return self.pattern.format(self.value(measures))


COLUMNS = [
    Column(
        *("Read", "read", "the median latency of those served."),
        *(lambda each: each.read_ms, "{:.1f} ms", "p50"),
    ),
    Column(
        *("Write", "write", "the median latency of those served."),
        *(lambda each: each.write_ms, "{:.1f} ms", "p50"),
    ),
    Column(
        *("Served", "served", "of all scheduled. A client that is still waiting misses its turn."),
        *(lambda each: each.served_percent, "{:.1f}%", "ok"),
    ),
    Column(
        *("Stale reads", "stale\nreads", "missed a write acknowledged before they began."),
        *(lambda each: len(each.stale_at_seconds), "{:.0f}", "conflict"),
    ),
    Column(
        *("Session anomalies", "session\nanomalies", "a client went behind its own read or write."),
        *(lambda each: each.session_anomalies, "{:.0f}", "conflict"),
    ),
    Column(
        *("Calm window", "calm\nwindow", "the longest that a write was missed, before any fault."),
        *(lambda each: each.calm_window_ms, "{:,.0f} ms", "info"),
    ),
    Column(
        *("Worst window", "worst\nwindow", "the longest that a write was missed, at any time."),
        *(lambda each: each.window_ms, "{:,.0f} ms", "info"),
    ),
]
