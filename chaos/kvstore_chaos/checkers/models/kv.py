"""A string for each key, empty at first: `get`, `put` and `append`."""

from bisect import bisect_left
from collections.abc import Hashable
from copy import copy
from typing import Any

from kvstore_chaos.checkers.linearizability.model import (
    ILLEGAL,
    UNOBSERVED,
    Effect,
    Model,
    call_signature,
)
from kvstore_chaos.history import Operation
from kvstore_chaos.history.values import show

_EFFECTS = {"get": Effect.READ, "put": Effect.OVERWRITE, "append": Effect.BLIND}


class KeyValue(Model):
    initial = ""
    finite = True

    def __init__(self) -> None:
        self._gets: list[Operation] = []
        self._results: list[str] = []

    def step(self, state: Any, operation: Operation) -> Any:
        if operation.f == "get":
            return state if state == _result(operation) else ILLEGAL
        if operation.f == "put":
            state = ""
        if state is UNOBSERVED:
            return state
        # Appends make a state for each of their orders. Only those that some get extends matter.
        state += operation.value
        index = bisect_left(self._results, state)
        extended = index < len(self._results) and self._results[index].startswith(state)
        return state if extended else UNOBSERVED

    def effect(self, operation: Operation) -> Effect:
        if operation.f not in _EFFECTS:
            raise operation.malformed(f"kv has get, put and append, not {show(operation.f)}")
        if operation.f != "get" and not isinstance(operation.value, str):
            raise operation.malformed(f"{operation.f} takes a string, not {show(operation.value)}")
        return _EFFECTS[operation.f]

    def signature(self, operation: Operation) -> Hashable:
        return call_signature(operation)

    def specialize(self, operations: list[Operation]) -> "KeyValue":
        model = copy(self)
        gets = [op for op in operations if op.f == "get" and op.outcome == "ok"]
        model._gets = sorted(gets, key=lambda get: -get.end)
        model._results = sorted(set(map(_result, gets)))
        return model

    def last_use(self, operation: Operation) -> int | None:
        if operation.f == "get":
            return None
        return next((get.end for get in self._gets if operation.value in _result(get)), -1)

    def describe(self, state: Any) -> str:
        return "a string that no get returned" if state is UNOBSERVED else show(state)


def _result(get: Operation) -> str:
    if not isinstance(get.result, str | None):
        raise get.malformed(f"get returns a string, not {show(get.result)}", completion=True)
    return get.result or ""
