"""Consumers that wait for messages, as long polls.

A poll takes nothing: it only says that there is something to take. So a consumer that died while
it waited costs no message an attempt. Only as many are woken as the ready messages can serve.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from kvstore.leading.polls import OpenPolls, Poll, WaitMs
from kvstore.protocol import Outcome
from kvstore.replication.plugin import Done
from kvstore.state.core import Call, GroupId, State
from kvstore.state.topics import access, rows
from kvstore.state.topics.consuming import Count, NamedGroup


class AwaitMessages(NamedGroup):
    most: Count
    wait_ms: WaitMs


@dataclass(eq=False, slots=True)
class _Waiter(Poll):
    group: GroupId
    most: int


class Consumers:
    def __init__(self, state: State) -> None:
        self._state = state
        self._by_group: dict[GroupId, dict[_Waiter, None]] = {}
        self._open: OpenPolls[_Waiter] = OpenPolls()
        self._look_again: dict[GroupId, None] = {}
        """Groups where some were left waiting, in case those that were woken never come."""

    def poll(self, call: Call, operation: AwaitMessages, done: Done) -> None:
        topic, group = access.reach_group(call.state, call.caller, operation.topic, operation.group)
        if group.ready or not operation.wait_ms:
            done(Outcome(results=[group.ready > 0]))
            return
        waiter = _Waiter(done, (topic.id, group.id), operation.most)
        self._by_group.setdefault(waiter.group, {})[waiter] = None
        self._open.add(waiter, operation.wait_ms)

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
        groups, self._look_again = self._look_again, {}
        self.wake(groups)
        for waiter in self._open.tick():
            self._finish(waiter, Outcome(results=[False]))

    def turn_away(self, reason: str) -> None:
        for waiter in self._open.all():
            self._finish(waiter, Outcome.retry(reason))

    def _finish(self, waiter: _Waiter, outcome: Outcome) -> None:
        self._open.remove(waiter)
        waiters = self._by_group[waiter.group]
        del waiters[waiter]
        if not waiters:
            del self._by_group[waiter.group]
        waiter.done(outcome)
