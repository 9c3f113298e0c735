"""A transaction's value is a list of steps, each `[f key value]`."""

from collections.abc import Hashable
from typing import Any

from kvstore_chaos.history.operations import Operation
from kvstore_chaos.history.values import PLAIN, freeze, show

Step = tuple[bool, Hashable, Any]
"""Whether it is a read, its key, and its value."""


def steps_of(operation: Operation, changes: tuple[str, ...]) -> list[Step]:
    """The steps that count: reads only if the transaction succeeded. `changes` are the other fs."""
    completed = operation.result is not None
    listed = operation.result if completed else operation.value
    if not isinstance(listed, list | tuple):
        cause = f"a transaction is a list of [f key value], not {show(listed)}"
        raise operation.malformed(cause, completion=completed)
    steps = []
    for step in listed:
        if not isinstance(step, list | tuple) or len(step) != 3:
            cause = f"a step is [f key value], not {show(step)}"
            raise operation.malformed(cause, completion=completed)
        f, key, value = step
        is_read = f in ("r", "read")
        if not is_read and f not in changes:
            cause = f"a step is a read or {changes[0]}, not {show(f)}"
            raise operation.malformed(cause, completion=completed)
        if completed or not is_read:
            steps.append((is_read, key if type(key) in PLAIN else freeze(key), value))
    return steps
