"""A lock for each key, free at first: `acquire` and `release`. Anyone may release it."""

from collections.abc import Hashable
from typing import Any

from kvstore_chaos.checkers.linearizability.model import ILLEGAL, Effect, Model
from kvstore_chaos.history import Operation
from kvstore_chaos.history.values import show


class Mutex(Model):
    initial = "free"
    finite = True

    def step(self, state: str, operation: Operation) -> Any:
        after = "held" if operation.f == "acquire" else "free"
        return ILLEGAL if state == after else after

    def effect(self, operation: Operation) -> Effect:
        if operation.f not in ("acquire", "release"):
            raise operation.malformed(f"a mutex has acquire and release, not {show(operation.f)}")
        return Effect.GENERAL

    def signature(self, operation: Operation) -> Hashable:
        return operation.f

    def describe(self, state: str) -> str:
        return state
