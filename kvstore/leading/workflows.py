"""Callers that wait for a workflow to finish, as long polls."""

import math
from collections import defaultdict
from typing import Annotated

from msgspec import Meta

from kvstore.protocol import Outcome
from kvstore.replication.plugin import Done
from kvstore.settings import TICK_SECONDS
from kvstore.state.core import Call, State
from kvstore.state.workflows import rows, verbs
from kvstore_client import limits


class AwaitWorkflow(verbs.NamedWorkflow):
    wait_ms: Annotated[int, Meta(ge=0, le=int(limits.WATCH_POLL_SECONDS * 1000))]


class WorkflowWaiters:
    def __init__(self, state: State) -> None:
        self._state = state
        self._by_key: defaultdict[bytes, list[Done]] = defaultdict(list)
        self._by_tick: defaultdict[int, list[tuple[bytes, Done]]] = defaultdict(list)
        self._ticks = 0

    def poll(self, call: Call, operation: AwaitWorkflow, done: Done) -> None:
        key, workflow = verbs.find(call, operation.name)
        if workflow.finished_ms or workflow.status == "needs_attention" or not operation.wait_ms:
            done(Outcome(results=[verbs.describe(workflow)]))
            return
        self._by_key[key].append(done)
        ticks = math.ceil(operation.wait_ms / 1000 / TICK_SECONDS)
        self._by_tick[self._ticks + ticks].append((key, done))

    def on_settled(self, keys: list[bytes]) -> None:
        for key in keys:
            for done in self._by_key.pop(key, ()):
                done(self._outcome(key))

    def tick(self) -> None:
        self._ticks += 1
        for key, done in self._by_tick.pop(self._ticks, ()):
            if done in self._by_key.get(key, ()):
                self._by_key[key].remove(done)
                if not self._by_key[key]:
                    del self._by_key[key]
                done(self._outcome(key))

    def turn_away(self, reason: str) -> None:
        waiting, self._by_key = self._by_key, defaultdict(list)
        for done in [each for some in waiting.values() for each in some]:
            done(Outcome.retry(reason))

    def _outcome(self, key: bytes) -> Outcome:
        workflow = rows.load(self._state, key)
        if workflow is None:
            return Outcome.retry("the workflow has gone")
        return Outcome(results=[verbs.describe(workflow)])
