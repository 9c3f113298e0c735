"""Splits a history into independent groups, judges each, and explains the first violation."""

from collections import deque
from collections.abc import Generator
from itertools import islice
from operator import attrgetter

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.linearizability.model import Effect, Model
from kvstore_chaos.checkers.linearizability.search import DeadEnd, Search
from kvstore_chaos.checkers.linearizability.window import refute_near
from kvstore_chaos.checkers.verdict import Verdict, Violation
from kvstore_chaos.history import History, Operation

_TURNS_BEFORE_WINDOWS = 5
_SHOWN = 4


def check_linearizable(history: History, model: Model, limits: Limits) -> Verdict:
    searches: deque[Generator[None, None, Violation | None]] = deque()
    for operations in model.partition(history.operations):
        limits.enforce()
        verdict = model.decide(operations)
        if verdict is None:
            searches.append(_search(model, operations, limits))
        elif not verdict.valid:
            return verdict

    # Searches take turns, so that one hard key cannot hide a plain violation on another.
    while searches:
        limits.enforce()
        try:
            next(searches[0])
            searches.rotate(-1)
        except StopIteration as finished:
            if finished.value is not None:
                return Verdict.of([finished.value], "")
            searches.popleft()
    return Verdict("valid", "The history is linearizable.")


def _search(
    model: Model, operations: list[Operation], limits: Limits
) -> Generator[None, None, Violation | None]:
    """Searches the whole group, and whenever that is stuck, also the stretch where it is."""
    model = model.specialize(operations)
    search = Search(model, operations, limits)
    whole = search.run()
    nearby: Generator[bool, None, DeadEnd | None] | None = None
    stuck_turns = 0
    while True:
        try:
            stuck = next(whole)
        except StopIteration as finished:
            return None if finished.value is None else _explain(model, operations, finished.value)

        if not stuck:
            stuck_turns, nearby = 0, None
            continue
        stuck_turns += 1
        if stuck_turns == _TURNS_BEFORE_WINDOWS:
            nearby = refute_near(model, operations, search.frontier, limits)
        if nearby is not None:
            try:
                next(nearby)
            except StopIteration as finished:
                if finished.value is not None:
                    return _explain(model, operations, finished.value)
                nearby = None
        yield


def _explain(model: Model, operations: list[Operation], dead_end: DeadEnd) -> Violation:
    culprit = dead_end.operation
    states = sorted(map(model.describe, dead_end.states))
    if len(states) > _SHOWN:
        states[_SHOWN:] = [f"{len(states) - _SHOWN} more"]
    message = (
        f"No order of the operations explains {culprit}: "
        f"those that can precede it leave the state as {' or '.join(states)}."
    )

    succeeded = [operation for operation in operations if operation.outcome == "ok"]
    before = sorted((op for op in succeeded if op.end < culprit.start), key=attrgetter("end"))
    last_change = next((op for op in reversed(before) if model.effect(op) is not Effect.READ), None)
    concurrent = (
        operation
        for operation in reversed(succeeded)
        if operation.start < culprit.end
        and culprit.start < operation.end
        and operation is not culprit
        and model.effect(operation) is not Effect.READ
    )
    witnesses = [last_change, *before[-1:], *islice(concurrent, _SHOWN), culprit]
    return Violation.among("not-linearizable", message, *witnesses)
