"""Keys that are each written once, with a TTL in seconds as the value.

A `read` finds an acknowledged key until its TTL has passed since the write began, and never finds
it again once it has gone. A `final-read`, taken long after the last TTL, finds nothing.
"""

from collections.abc import Iterator

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import by_key


def check_expiry(history: History, limits: Limits) -> Verdict:
    groups = limits.watch(by_key(history.operations).values())
    found = (violation for group in groups for violation in _violations(group))
    return Verdict.of(first_of_each(found), "No key went early, came back or stayed for ever.")


def _is_timed(operation: Operation) -> bool:
    last_ns = operation.end_ns if operation.outcome == "ok" else operation.start_ns
    return isinstance(operation.start_ns, int | float) and isinstance(last_ns, int | float)


def _violations(operations: list[Operation]) -> Iterator[Violation]:
    for operation in operations:
        if operation.f not in ("write", "read", "final-read") or not _is_timed(operation):
            raise operation.malformed("expiry has write, read and final-read, each with a time")
    writes = [op for op in operations if op.f == "write"]
    if len(writes) > 1:
        raise writes[1].malformed("a key is written only once")
    write = writes[0] if writes else None
    if write is not None and not isinstance(write.value, int | float):
        raise write.malformed("a write's value is its TTL in seconds")
    reads = [op for op in operations if op.f != "write" and op.outcome == "ok"]
    found = [read for read in reads if read.result is not None]
    for read in found:
        if write is None or write.outcome == "fail":
            yield Violation.among(
                "never-written", f"{read} found a key never written.", write, read
            )
        elif read.f == "final-read":
            yield Violation.among("never-expired", f"{read} found the key long after.", write, read)
    if write is None or write.outcome == "fail":
        return

    present_by = min([write.end, *(read.end for read in found)])
    for read in reads:
        if read.result is not None or read.start < present_by:
            continue
        age = (read.end_ns - write.start_ns) / 1e9
        if age < write.value:
            message = f"{read} missed the key at most {age:.3f} s into its {write.value} s."
            yield Violation.among("expired-early", message, write, read)
        if found and found[-1].start > read.end:
            message = f"{found[-1]} found the key after {read} had seen it gone."
            yield Violation.among("resurrection", message, write, read, found[-1])
