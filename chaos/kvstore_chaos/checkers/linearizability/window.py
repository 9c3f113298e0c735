"""Refutes a history from a short stretch of it, so that a late violation is as cheap as an early.

A window is more permissive than the whole: it begins in any state, and the operations that cross
its edges need not happen. So if the window has no legal order, the history has none.
"""

from collections.abc import Generator, Hashable
from typing import Any

from msgspec.structs import replace

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.linearizability.model import Effect, Model
from kvstore_chaos.checkers.linearizability.search import DeadEnd, Search
from kvstore_chaos.history import NEVER, Operation

_ANY_STATE = object()
_SMALLEST = 4


def refute_near(
    model: Model, operations: list[Operation], end: int, limits: Limits
) -> Generator[bool, None, DeadEnd | None]:
    """Tries ever longer windows that close at position `end`. None means that nothing is proved."""
    ends = sorted(op.end for op in operations if op.outcome == "ok" and op.end <= end)
    size = _SMALLEST
    while True:
        start = ends[-size - 1] if size < len(ends) else -1
        window = Window(model, operations, start, end)
        for relaxed in (True, False) if model.finite else (False,):
            search = Search(window, window.operations, limits, relaxed=relaxed)
            if dead_end := (yield from search.run()):
                return dead_end
        if start < 0:
            return None
        size *= 2
        yield False


class Window(Model):
    def __init__(self, model: Model, operations: list[Operation], start: int, end: int) -> None:
        self._model = model
        self.initial = model.initial if start < 0 else _ANY_STATE
        overlapping = [
            op for op in operations if op.outcome != "fail" and start < op.end and op.start < end
        ]
        self._real = {op.start: op for op in overlapping}
        self.operations = [
            op if start < op.start and op.end <= end else replace(op, outcome="info", end=NEVER)
            for op in overlapping
        ]

    def step(self, state: Any, operation: Operation) -> Any:
        if state is _ANY_STATE:
            if self.effect(operation) is not Effect.OVERWRITE:
                return state
            state = self._model.initial
        return self._model.step(state, self._real[operation.start])

    def effect(self, operation: Operation) -> Effect:
        return self._model.effect(self._real[operation.start])

    def signature(self, operation: Operation) -> Hashable:
        real = self._real[operation.start]
        # One that crosses an edge keeps its deadline, so it cannot stand in for another.
        return self._model.signature(real), real.end if real.outcome != operation.outcome else None

    def last_use(self, operation: Operation) -> int | None:
        real = self._real[operation.start]
        return real.end if real.outcome == "ok" else self._model.last_use(real)
