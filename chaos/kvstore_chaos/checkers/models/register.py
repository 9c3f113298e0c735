"""A register for each key: `read`, `write`, `cas [expected new]` and `delete`. Null is unset."""

from collections.abc import Hashable
from copy import copy
from typing import Any

from kvstore_chaos.checkers.linearizability.model import ILLEGAL, Effect, Model, call_signature
from kvstore_chaos.checkers.linearizability.zones import Zone, find_violation
from kvstore_chaos.checkers.verdict import Verdict
from kvstore_chaos.history import Operation
from kvstore_chaos.history.values import PLAIN, freeze, is_pair, show

_READS = frozenset({"read", "r", "get", "final-read"})
_WRITES = frozenset({"write", "w", "put"})


class Register(Model):
    finite = True

    def __init__(self, initial: Any = None) -> None:
        self.initial = freeze(initial)
        self._last_needed: dict[Hashable, int] = {}

    def step(self, state: Hashable, operation: Operation) -> Any:
        if operation.f in _READS:
            seen = operation.result
            return state if state == (seen if type(seen) in PLAIN else freeze(seen)) else ILLEGAL
        if operation.f == "cas" and state != freeze(operation.value[0]):
            return ILLEGAL
        return _written(operation)

    def effect(self, operation: Operation) -> Effect:
        if operation.f in _READS:
            return Effect.READ
        return Effect.GENERAL if operation.f == "cas" else Effect.OVERWRITE

    def signature(self, operation: Operation) -> Hashable:
        return call_signature(operation)

    def decide(self, operations: list[Operation]) -> Verdict | None:
        """Uses the zone test, unless some value is written twice."""
        zones = {self.initial: Zone.initial()}
        swaps = []
        unique = True
        for operation in operations:
            f = operation.f
            if f in _READS:
                if operation.outcome != "ok":
                    continue
                value, writer = operation.result, None
            else:
                value, writer = operation.value if f == "write" else _written(operation), operation
                if operation.outcome == "fail":
                    continue
            if type(value) not in PLAIN:
                value = freeze(value)

            zone = zones.get(value)
            if zone is None:
                zone = zones[value] = Zone(operation, operation, writer)
            else:
                zone.last = operation
                if operation.end < zone.first.end:
                    zone.first = operation
                if writer is not None:
                    unique = unique and zone.writer is None
                    zone.writer = writer
            if f == "cas":
                swaps.append(zone)
        if not unique:
            return None
        violation = find_violation(zones, swaps)
        return Verdict.of([violation] if violation else [], "")

    def specialize(self, operations: list[Operation]) -> "Register":
        model = copy(self)
        needed = model._last_needed = {}
        for operation in operations:
            if operation.f == "cas" and operation.outcome != "fail":
                value = freeze(operation.value[0])
            elif operation.f in _READS and operation.outcome == "ok":
                value = freeze(operation.result)
            else:
                continue
            needed[value] = max(needed.get(value, -1), operation.end)
        return model

    def last_use(self, operation: Operation) -> int | None:
        return None if operation.f in _READS else self._last_needed.get(_written(operation), -1)


def _written(operation: Operation) -> Hashable:
    f, value = operation.f, operation.value
    if f not in _WRITES:
        if f == "delete":
            return None
        if f != "cas":
            raise operation.malformed(f"a register has read, write, cas and delete, not {show(f)}")
        if not is_pair(value):
            raise operation.malformed(f"cas takes [expected new], not {show(value)}")
        value = value[1]
    frozen: Hashable = value if type(value) in PLAIN else freeze(value)
    return frozen
