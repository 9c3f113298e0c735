"""Refutes a history from a short stretch of it, so that a late violation is as cheap as an early.

A window is more permissive than the whole: it begins in any state, and the operations that cross
its edges need not happen. So if the window has no legal order, the history has none.
"""

from collections.abc import Generator, Hashable
from typing import Any

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.linearizability.model import Effect, Model
from kvstore_chaos.checkers.linearizability.search import DeadEnd, Search
from kvstore_chaos.history import Operation

_SMALLEST = 4


def refute_near(
    model: Model, operations: list[Operation], end: int, limits: Limits
) -> Generator[bool, None, DeadEnd | None]:
    """Tries ever longer windows that close at position `end`. None means that nothing is proved."""
    ends = sorted(op.end for op in operations if op.outcome == "ok" and op.end <= end)
    size = _SMALLEST
    while True:
        start = ends[-size - 1] + 1 if size < len(ends) else 0
        for relaxed in (True, False) if model.finite else (False,):
            search = search_window(model, operations, limits, start, end, relaxed=relaxed)
            if dead_end := (yield from search.run()):
                return dead_end
        if start == 0:
            return None
        size *= 2
        yield False


def search_window(
    model: Model,
    operations: list[Operation],
    limits: Limits,
    start: int,
    end: int,
    *,
    relaxed: bool,
) -> Search:
    overlapping = [op for op in operations if start <= op.end and op.start < end]
    model = _FromAnyState(model) if start else model
    return Search(model, overlapping, limits, start=start, end=end, relaxed=relaxed)


class _FromAnyState(Model):
    """Allows everything until the first overwrite, after which the state is known."""

    initial = object()

    def __init__(self, model: Model) -> None:
        self._model = model

    def step(self, state: Any, operation: Operation) -> Any:
        if state is self.initial:
            if self.effect(operation) is not Effect.OVERWRITE:
                return state
            state = self._model.initial
        return self._model.step(state, operation)

    def effect(self, operation: Operation) -> Effect:
        return self._model.effect(operation)

    def signature(self, operation: Operation) -> Hashable:
        return self._model.signature(operation)

    def last_use(self, operation: Operation) -> int | None:
        return self._model.last_use(operation)
