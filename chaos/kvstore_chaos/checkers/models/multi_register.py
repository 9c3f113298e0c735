"""Registers that change together: each operation is a list of `[read k v]` and `[write k v]`."""

from collections.abc import Hashable, Iterator
from copy import copy
from typing import Any

from kvstore_chaos.checkers.linearizability.model import ILLEGAL, Effect, Model
from kvstore_chaos.history import Operation
from kvstore_chaos.history.operations import by_key
from kvstore_chaos.history.transactions import steps_of
from kvstore_chaos.history.values import freeze, show

_WRITES = ("write", "w")


class MultiRegister(Model):
    """The state is a tuple with one value for each register of the group being searched."""

    finite = True

    def __init__(self, initial: Any = None) -> None:
        """`initial` maps registers to their first values, or is the first value of them all."""
        self._first_values = initial
        self._places: dict[Hashable, int] = {}
        self._steps: dict[int, tuple[tuple[bool, int, Hashable], ...]] = {}

    def step(self, state: tuple[Hashable, ...], operation: Operation) -> Any:
        values = list(state)
        for is_read, place, value in self._steps[operation.start]:
            if not is_read:
                values[place] = value
            elif values[place] != value:
                return ILLEGAL
        return tuple(values)

    def effect(self, operation: Operation) -> Effect:
        steps = self._steps[operation.start]
        if all(is_read for is_read, _, _ in steps):
            return Effect.READ
        if any(is_read for is_read, _, _ in steps):
            return Effect.GENERAL
        everything = len({place for _, place, _ in steps}) == len(self._places)
        return Effect.OVERWRITE if everything else Effect.BLIND

    def signature(self, operation: Operation) -> Hashable:
        return self._steps[operation.start]

    def partition(self, operations: list[Operation]) -> Iterator[list[Operation]]:
        """Registers that no transaction links are searched apart."""
        for group in by_key(operations).values():
            touched = [(op, [key for _, key, _ in steps_of(op, _WRITES)]) for op in group]
            linked: dict[Hashable, list[Hashable]] = {}
            for _, keys in touched:
                for key in keys:
                    first, other = (linked.setdefault(k, [k]) for k in (keys[0], key))
                    if first is not other:
                        smaller, larger = sorted((first, other), key=len)
                        larger += smaller
                        linked.update(dict.fromkeys(smaller, larger))
            parts: dict[Hashable, list[Operation]] = {}
            for operation, keys in touched:
                if keys:
                    parts.setdefault(linked[keys[0]][0], []).append(operation)
            yield from parts.values()

    def specialize(self, operations: list[Operation]) -> "MultiRegister":
        model = copy(self)
        places = model._places = {}
        model._steps = {
            operation.start: tuple(
                (is_read, places.setdefault(key, len(places)), freeze(value))
                for is_read, key, value in steps_of(operation, _WRITES)
            )
            for operation in operations
        }
        model.initial = tuple(freeze(self._first_value(key)) for key in places)
        return model

    def describe(self, state: tuple[Hashable, ...]) -> str:
        return show(dict(zip(self._places, state, strict=True)))

    def _first_value(self, key: Hashable) -> Any:
        given = self._first_values
        # JSON can only spell a numbered register as a string.
        return given.get(key, given.get(str(key))) if isinstance(given, dict) else given
