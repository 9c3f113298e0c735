"""Histories for the checker to be timed and tested on.

Each comes from concurrent clients of a correct in-memory store, so it is valid unless a stale read
is planted in it.
"""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from kvstore_chaos.history import Recorder

Call = tuple[str, Any, Any]
"""A function, a key and a value."""


class Store(Protocol):
    def invent(self, rng: random.Random) -> Call: ...

    def execute(self, call: Call) -> tuple[bool, Any]:
        """Whether the call succeeded, and its result."""


class Registers:
    def __init__(self, functions: Sequence[str], keys: int = 1, values: int | None = None) -> None:
        """Written values are unique, unless there are only so many `values`."""
        self._functions, self._keys, self._values = functions, keys, values
        self._fresh = itertools.count()
        self._state: dict[Any, int] = {}

    def invent(self, rng: random.Random) -> Call:
        f = rng.choice(self._functions)
        key = None if self._keys == 1 else f"k{rng.randrange(self._keys)}"
        if f == "read":
            return f, key, None
        if self._values:
            expected, new = rng.randrange(self._values), rng.randrange(self._values)
            return f, key, [expected, new] if f == "cas" else new
        new = next(self._fresh)
        return f, key, [self._state.get(key), new] if f == "cas" else new

    def execute(self, call: Call) -> tuple[bool, Any]:
        f, key, value = call
        if f == "read":
            return True, self._state.get(key)
        if f == "cas" and self._state.get(key) != value[0]:
            return False, None
        self._state[key] = value[1] if f == "cas" else value
        return True, value


class Lists:
    """Up to four steps a transaction, on ten live keys that each retire after 32 appends."""

    def __init__(self) -> None:
        self._live = list(range(10))
        self._appended = [0] * 10
        self._state: dict[int, list[int]] = {}

    def invent(self, rng: random.Random) -> Call:
        return "txn", None, [self._step(rng) for _ in range(rng.randint(1, 4))]

    def _step(self, rng: random.Random) -> list[Any]:
        slot = rng.randrange(len(self._live))
        key = self._live[slot]
        if rng.random() < 0.5:
            return ["r", key, None]
        self._appended[key] += 1
        if self._appended[key] == 32:
            self._live[slot] = len(self._appended)
            self._appended.append(0)
        return ["append", key, self._appended[key]]

    def execute(self, call: Call) -> tuple[bool, Any]:
        results = []
        for f, key, value in call[2]:
            items = self._state.setdefault(key, [])
            if f == "append":
                items.append(value)
            results.append([f, key, value if f == "append" else list(items)])
        return True, results


@dataclass(frozen=True)
class Case:
    name: str
    store: Callable[[], Store]
    operations: int
    clients: int = 8
    timeouts: float = 0.0  # the share of changes whose outcome is unknown
    stale_read: bool = False
    model: str = "cas-register"


def generate(case: Case, seed: int = 1) -> Recorder:
    rng, store = random.Random(seed), case.store()
    ticks = itertools.count(step=50_000)
    recorder = Recorder(clock=lambda: next(ticks))
    if case.stale_read:
        _run_clients(case, case.operations * 19 // 20, store, recorder, rng)
        _plant_stale_read(store, recorder, rng)
        _run_clients(case, case.operations // 20, store, recorder, rng)
    else:
        _run_clients(case, case.operations, store, recorder, rng)
    return recorder


def _run_clients(
    case: Case, count: int, store: Store, recorder: Recorder, rng: random.Random
) -> None:
    """A random client takes its next step: it invokes, takes effect, or completes."""
    calls: dict[int, Call] = {}
    results: dict[int, tuple[bool, Any]] = {}
    while count or calls:
        client = rng.randrange(case.clients)
        if client in results:
            del calls[client]
            succeeded, result = results.pop(client)
            if succeeded:
                recorder.ok(client, result)
            else:
                recorder.fail(client)
        elif client in calls and calls[client][0] != "read" and rng.random() < case.timeouts:
            call = calls.pop(client)
            if rng.random() < 0.5:
                store.execute(call)
            recorder.info(client, error="timeout")
        elif client in calls:
            results[client] = store.execute(calls[client])
        elif count:
            count -= 1
            f, key, value = calls[client] = store.invent(rng)
            recorder.invoke(client, f, value, key=key)


def _plant_stale_read(store: Store, recorder: Recorder, rng: random.Random) -> None:
    """Writes two values in turn and reads the first.

    Each timed-out operation could excuse one such read by taking effect late. So the read is
    repeated until they are all used up, which a checker has to count to notice.
    """
    calls = (store.invent(rng) for _ in itertools.count())
    writes = (value for f, _, value in calls if f == "write")
    old = next(writes)
    new = next(value for value in writes if value != old)
    unsure = [event["value"] for event in recorder.events if event["type"] == "info"]
    excuses = sum((value[1] if isinstance(value, list) else value) == old for value in unsure)
    for value in [old] + [new] * (excuses + 1):
        recorder.invoke(0, "write", value)
        recorder.ok(0, store.execute(("write", None, value))[1])
        recorder.invoke(0, "read")
        recorder.ok(0, old)
