"""Transfers move money between accounts. Every `read` of them all shows the same total."""

import math
from collections.abc import Iterator
from typing import Any

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import by_key, refuse_unknown
from kvstore_chaos.history.values import show


def check_bank(history: History, limits: Limits, *, total: float | None = None) -> Verdict:
    """Without `total`, the first read sets it."""
    refuse_unknown(history.operations, "a bank", "transfer", "read", "final-read")
    reads = [
        op for op in history.operations if op.f in ("read", "final-read") and op.outcome == "ok"
    ]
    if not reads:
        return Verdict("unknown", "No read succeeded, so there is no total to check.")
    found = (v for group in by_key(reads).values() for v in _violations(group, total, limits))
    return Verdict.of(first_of_each(found), "Every read shows the same total.", reads=len(reads))


def _violations(reads: list[Operation], total: float | None, limits: Limits) -> Iterator[Violation]:
    reference = None
    for read in limits.watch(sorted(reads, key=lambda read: read.end)):
        balances = _balances(read)
        for account, balance in balances.items():
            if balance is None or balance < 0:
                name = "missing-balance" if balance is None else "negative-balance"
                message = f"{read} shows account {show(account)} at {show(balance)}."
                yield Violation.among(name, message, read)
        seen = sum(balance or 0 for balance in balances.values())
        if total is None:
            total, reference = seen, read
        elif seen != total and not (
            isinstance(seen, float) and math.isclose(seen, total, rel_tol=1e-12)
        ):
            message = f"{read} adds up to {seen}, but the bank holds {total}."
            yield Violation.among("wrong-total", message, reference, read)


def _balances(read: Operation) -> dict[Any, float | None]:
    balances = dict(enumerate(read.result)) if isinstance(read.result, list) else read.result
    if not isinstance(balances, dict) or not all(
        isinstance(balance, int | float | None) for balance in balances.values()
    ):
        cause = f"a read returns each account's balance, not {show(read.result)}"
        raise read.malformed(cause, completion=True)
    return balances
