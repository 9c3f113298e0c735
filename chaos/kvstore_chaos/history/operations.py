"""Joins each invocation with its completion.

Operations stay in the order of their invocations, which every checker relies on.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from sys import intern
from typing import Any, Literal

import msgspec

from kvstore_chaos.history.events import NEMESIS, Event, HistoryError
from kvstore_chaos.history.faults import Fault, fault_periods
from kvstore_chaos.history.values import PLAIN, freeze, printable, show

NEVER = 1 << 60
"""The `end` of an operation whose outcome is unknown: it may yet take effect."""


class Operation(msgspec.Struct, gc=False, array_like=True):
    """`a` precedes `b` in real time exactly when `a.end < b.start`."""

    process: int | str
    f: str | None
    key: Any
    value: Any  # the invocation's value, or the result where the invocation had none
    start: int  # the position of the invocation among the events, which also identifies it
    start_ns: Any = None
    node: Any = None
    outcome: Literal["ok", "fail", "info"] = "info"
    result: Any = None  # the value of an `ok` completion
    end: int = NEVER
    end_ns: Any = None
    error: Any = None
    revision: Any = None

    def describe(self) -> str:
        """Such as `read → 3` or `cas [1, 4]`."""
        f = printable(self.f or "txn")
        if self.outcome == "ok" and self.f in ("read", "r", "get", "final-read"):
            return f"{f} → {show(self.result)}"
        value = self.value if self.result is None else self.result
        return f if value is None else f"{f} {show(value, 120)}"

    def shaped(self, value: Any, shape: Any) -> Any:
        """One of its own values as that type, or else a `HistoryError`."""
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            raise self.malformed(f"a malformed {self.f}: {error}") from None

    def __str__(self) -> str:
        return f"process {printable(str(self.process))}'s {self.describe()}"

    def malformed(self, cause: str, *, completion: bool = False) -> HistoryError:
        return HistoryError(cause, position=self.end if completion else self.start)


@dataclass
class History:
    operations: list[Operation]
    faults: list[Fault] = field(default_factory=list)
    event_count: int = 0
    line_of: Callable[[int], int] = lambda position: position + 1
    left_out: int = 0
    """Operations that other processes hold."""

    @property
    def size(self) -> int:
        return len(self.operations) + self.left_out

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> "History":
        pairing = Pairing()
        count = pairing.add(events, 0)
        return cls(pairing.operations, fault_periods(pairing.nemesis), count)


class Pairing:
    def __init__(self, strays: list[int] | None = None) -> None:
        """A completion with no invocation is an error, unless `strays` takes its position."""
        self.operations: list[Operation] = []
        self.nemesis: list[tuple[int, Event]] = []
        self.running: dict[int | str, Operation] = {}
        self._strays = strays

    def add(self, events: Iterable[Event], first: int) -> int:
        """Takes the position of the first event, and returns the one after the last."""
        operations, nemesis, running = self.operations, self.nemesis, self.running
        position = first - 1
        for position, event in enumerate(events, first):
            process, kind = event.process, event.type
            operation = running.pop(process, None)
            if operation is None:
                if process == NEMESIS:
                    nemesis.append((position, event))
                elif kind == "invoke":
                    # Shared strings take less memory, and far fewer cache misses to compare.
                    f, key = event.f, event.key
                    if type(f) is str:
                        f = intern(f)
                    elif f is not None:
                        raise HistoryError(f"f is a name, not {show(f)}", position=position)
                    if type(key) is str:
                        key = intern(key)
                    running[process] = operation = Operation(
                        process, f, key, event.value, position, event.time, event.node
                    )
                    operations.append(operation)
                elif kind != "info":  # Jepsen also uses a lone `info` as a remark
                    self._stray(process, position)
                continue

            if kind == "ok":
                operation.end = position
                operation.result = event.value
                operation.revision = event.revision
                if operation.value is None:
                    operation.value = event.value
            elif kind == "invoke":
                cause = f"process {show(process)} invokes again before its last operation completed"
                raise HistoryError(cause, position=position)
            else:
                operation.end = position if kind == "fail" else NEVER
                operation.error = event.value if event.error is None else event.error
            operation.outcome = kind
            operation.end_ns = event.time
            if event.node is not None:
                operation.node = event.node
            if event.f != operation.f or event.key != operation.key:
                _reconcile(operation, event, position)
        return position + 1

    def _stray(self, process: int | str, position: int) -> None:
        if self._strays is None:
            cause = f"process {show(process)} completes an operation that it never invoked"
            raise HistoryError(cause, position=position)
        self._strays.append(position)


def _reconcile(operation: Operation, completion: Event, position: int) -> None:
    """Either line may leave out `f` or `key`, but they may not disagree."""
    for name in ("f", "key"):
        invoked, completed = getattr(operation, name), getattr(completion, name)
        if invoked is None and not isinstance(completed, list):
            setattr(operation, name, completed)
        elif completed is not None and completed != invoked:
            cause = f"completes {name} {show(completed)}, but invoked {name} {show(invoked)}"
            raise HistoryError(f"process {show(operation.process)} {cause}", position=position)


def refuse_unknown(operations: Iterable[Operation], model: str, *known: str) -> None:
    """However it ended. To skip a misspelt operation could pass a history that is invalid."""
    for operation in operations:
        if operation.f not in known:
            names = f"{', '.join(known[:-1])} and {known[-1]}"
            raise operation.malformed(f"{model} has {names}, not {show(operation.f)}")


def by_key(operations: Iterable[Operation]) -> dict[Hashable, list[Operation]]:
    groups: dict[Hashable, list[Operation]] = defaultdict(list)
    for operation in operations:
        key = operation.key
        groups[key if type(key) in PLAIN else freeze(key)].append(operation)
    return groups
