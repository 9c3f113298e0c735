"""Consumers that wait for messages, as long polls.

A poll takes nothing: it only says that there is something to take. So a consumer that died while
it waited costs no message an attempt. Only as many are woken as the ready messages can serve.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from kvstore.protocol import Outcome
from kvstore.replication.plugin import Done
from kvstore.settings import TICK_SECONDS
from kvstore.state.core import Call, GroupId, State
from kvstore.state.topics import access, rows
from kvstore.state.topics.consuming import Count, NamedGroup
from kvstore_client import limits


class AwaitMessages(NamedGroup):
    most: Count
    wait_ms: Annotated[int, Meta(ge=0, le=int(limits.WATCH_POLL_SECONDS * 1000))]


@dataclass(eq=False, slots=True)
class _Waiter:
    group: GroupId
    most: int
    done: Done
    give_up_at_tick: int


class Consumers:
    def __init__(self, state: State) -> None:
        self._state = state
        self._by_group: dict[GroupId, dict[_Waiter, None]] = {}
        self._by_tick: dict[int, dict[_Waiter, None]] = {}
        self._look_again: dict[GroupId, None] = {}
        """Groups where some were left waiting, in case those that were woken never come."""
        self._ticks = 0

    def poll(self, call: Call, operation: AwaitMessages, done: Done) -> None:
        topic, group = access.reach_group(call.state, call.caller, operation.topic, operation.group)
        if group.ready or not operation.wait_ms:
            done(Outcome(results=[group.ready > 0]))
            return
        give_up_at_tick = self._ticks + math.ceil(operation.wait_ms / 1000 / TICK_SECONDS)
        waiter = _Waiter((topic.id, group.id), operation.most, done, give_up_at_tick)
        self._by_group.setdefault(waiter.group, {})[waiter] = None
        self._by_tick.setdefault(give_up_at_tick, {})[waiter] = None

    def wake(self, groups: Iterable[GroupId]) -> None:
        for group_id in groups:
            waiters = self._by_group.get(group_id)
            found = rows.group_by_id(self._state, group_id) if waiters else None
            unserved = found[1].ready if found else 0
            while waiters and unserved > 0:
                waiter = next(iter(waiters))
                unserved -= waiter.most
                self._finish(waiter, Outcome(results=[True]))
                self._look_again[group_id] = None

    def tick(self) -> None:
        self._ticks += 1
        groups, self._look_again = self._look_again, {}
        self.wake(groups)
        for waiter in list(self._by_tick.get(self._ticks, ())):
            self._finish(waiter, Outcome(results=[False]))
        self._by_tick.pop(self._ticks, None)

    def turn_away(self, reason: str) -> None:
        for waiter in [each for waiters in self._by_group.values() for each in waiters]:
            self._finish(waiter, Outcome.retry(reason))

    def _finish(self, waiter: _Waiter, outcome: Outcome) -> None:
        waiters = self._by_group[waiter.group]
        del waiters[waiter], self._by_tick[waiter.give_up_at_tick][waiter]
        if not waiters:
            del self._by_group[waiter.group]
        waiter.done(outcome)
