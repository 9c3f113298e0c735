"""Callers that wait for workflows to finish, as long polls.

One poll names a few workflows, and is answered as soon as any has settled. The others get None,
and their callers ask again.
"""

from dataclasses import dataclass
from functools import partial

from kvstore.leading.polls import OpenPolls, Poll, WaitMs
from kvstore.protocol import Outcome
from kvstore.replication.plugin import Done
from kvstore.state.core import Call, State
from kvstore.state.workflows import verbs
from kvstore.turns import Lane, Turns
from kvstore_client.errors import KVStoreError


class AwaitWorkflow(verbs.NamedWorkflow):
    wait_ms: WaitMs


@dataclass(eq=False, slots=True)
class _Waiter(Poll):
    call: Call
    operations: list[AwaitWorkflow]
    keys: dict[bytes, None]
    lane: Lane
    catalog_version: int


class WorkflowWaiters:
    def __init__(self, state: State, turns: Turns) -> None:
        self._state, self._turns = state, turns
        self._by_key: dict[bytes, dict[_Waiter, None]] = {}
        self._open: OpenPolls[_Waiter] = OpenPolls()

    def poll(self, call: Call, operations: list[AwaitWorkflow], done: Done) -> None:
        outcome, keys = _look(call, operations)
        if outcome.failures or any(outcome.results):
            done(outcome)
            return
        lane, version = self._turns.current, self._state.catalog.version
        waiter = _Waiter(done, call, operations, keys, lane, version)
        for key in keys:
            self._by_key.setdefault(key, {})[waiter] = None
        self._open.add(waiter, min(operation.wait_ms for operation in operations))

    def on_settled(self, keys: list[bytes]) -> None:
        for key in keys:
            for waiter in list(self._by_key.get(key, ())):
                self._finish(waiter)

    def tick(self) -> None:
        for waiter in self._open.tick():
            self._finish(waiter)

    def turn_away(self, reason: str) -> None:
        for waiter in self._open.all():
            self._forget(waiter)
            waiter.done(Outcome.retry(reason))

    def _finish(self, waiter: _Waiter) -> None:
        self._forget(waiter)
        waiter.lane.run(partial(self._answer, waiter))

    def _forget(self, waiter: _Waiter) -> None:
        self._open.remove(waiter)
        for key in waiter.keys:
            waiters = self._by_key[key]
            del waiters[waiter]
            if not waiters:
                del self._by_key[key]

    def _answer(self, waiter: _Waiter) -> None:
        if waiter.lane.expired or waiter.catalog_version != self._state.catalog.version:
            waiter.done(Outcome.retry("the answer waited, and may no longer be allowed"))
        else:
            waiter.done(_look(waiter.call, waiter.operations)[0])


def _look(call: Call, operations: list[AwaitWorkflow]) -> tuple[Outcome, dict[bytes, None]]:
    """The answer at this moment, and the workflows' keys."""
    outcome, keys = Outcome(), dict[bytes, None]()
    for operation in operations:
        try:
            key, workflow = verbs.find(call, operation.name)
        except KVStoreError as error:
            outcome.fail_next(error)
            continue
        keys[key] = None
        shown = workflow.settled or not operation.wait_ms
        outcome.results.append(verbs.describe(workflow) if shown else None)
    return outcome, keys
