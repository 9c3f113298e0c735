"""Callers that wait for a workflow to finish, as long polls."""

from dataclasses import dataclass
from functools import partial

from kvstore.leading.polls import OpenPolls, Poll, WaitMs
from kvstore.protocol import Outcome
from kvstore.replication.plugin import Done
from kvstore.state.core import Call, State
from kvstore.state.workflows import rows, verbs
from kvstore.turns import Lane, Turns


class AwaitWorkflow(verbs.NamedWorkflow):
    wait_ms: WaitMs


@dataclass(eq=False, slots=True)
class _Waiter(Poll):
    key: bytes
    lane: Lane
    catalog_version: int


class WorkflowWaiters:
    def __init__(self, state: State, turns: Turns) -> None:
        self._state, self._turns = state, turns
        self._by_key: dict[bytes, dict[_Waiter, None]] = {}
        self._open: OpenPolls[_Waiter] = OpenPolls()

    def poll(self, call: Call, operation: AwaitWorkflow, done: Done) -> None:
        key, workflow = verbs.find(call, operation.name)
        if workflow.finished_ms or workflow.status == "needs_attention" or not operation.wait_ms:
            done(Outcome(results=[verbs.describe(workflow)]))
            return
        waiter = _Waiter(done, key, self._turns.current, self._state.catalog.version)
        self._by_key.setdefault(key, {})[waiter] = None
        self._open.add(waiter, operation.wait_ms)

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
        waiters = self._by_key[waiter.key]
        del waiters[waiter]
        if not waiters:
            del self._by_key[waiter.key]

    def _answer(self, waiter: _Waiter) -> None:
        if waiter.lane.expired or waiter.catalog_version != self._state.catalog.version:
            waiter.done(Outcome.retry("the answer waited, and may no longer be allowed"))
        elif (workflow := rows.load(self._state, waiter.key)) is None:
            waiter.done(Outcome.retry("the workflow has gone"))
        else:
            waiter.done(Outcome(results=[verbs.describe(workflow)]))
