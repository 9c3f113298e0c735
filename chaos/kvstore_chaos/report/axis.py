"""Where each operation falls in the run: by its time, or by event order if times are missing."""

import math
from typing import Any

from kvstore_chaos.history import Fault, History, Operation


class Axis:
    """Places are in nanoseconds if `timed`, and otherwise in events."""

    def __init__(self, history: History) -> None:
        times = [operation.start_ns for operation in history.operations]
        times += [op.end_ns for op in history.operations if op.outcome != "info" or op.end_ns]
        times += [fault.start_ns for fault in history.faults]
        times += [fault.end_ns for fault in history.faults if fault.end is not None]
        self.timed = bool(times) and all(map(_is_time, times)) and min(times) < max(times)
        self.first: float = min(times) if self.timed else 0
        self.length: float = max(times) - self.first if self.timed else max(history.event_count, 1)

    def began(self, item: Operation | Fault) -> float:
        return float(item.start_ns - self.first if self.timed else item.start)

    def ended(self, item: Operation | Fault) -> float | None:
        if self.timed:
            return item.end_ns - self.first if item.end_ns else None
        return None if isinstance(item, Operation) and item.outcome == "info" else item.end

    def latency(self, operation: Operation) -> float | None:
        ended = self.ended(operation)
        return None if ended is None else max(ended - self.began(operation), 0)

    def label(self, amount: float | None) -> str:
        if amount is None:
            return ""
        if not self.timed:
            return f"{amount:,.0f}"
        for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
            if amount >= size:
                return f"{float(f'{amount / size:.4g}'):g} {unit}"
        return f"{amount:.0f} ns" if amount else "0"


def _is_time(time: Any) -> bool:
    return isinstance(time, int | float) and abs(time) < 1e30


def round_step(span: float, count: int) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that covers `span` in `count` steps."""
    rough = max(span / count, 1)
    power = 10.0 ** math.floor(math.log10(rough))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
