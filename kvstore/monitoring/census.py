"""Totals over every topic and unfinished workflow, which name nothing.

They are counted a slice each tick and published when a pass ends, so asking for them is free.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kvstore.state import keys
from kvstore.state.core import State
from kvstore.state.topics import rows as topics
from kvstore.state.workflows import rows as workflows

_ROWS_PER_TICK = 50
_BYTES_PER_ROW = 4096  # a larger row counts as several
_LEAST_REST_TICKS = 100


@dataclass
class Totals:
    topics: int = 0
    backlog: int = 0
    """Messages that a group has yet to finish, once for each group."""
    dead_letters: int = 0
    fullest_topic: float = 0.0
    """As a share of its own limits."""
    unfinished_workflows: int = 0
    workflows_needing_attention: int = 0


_Count = Callable[[Totals, bytes, bytes], int]
"""Adds one row to the totals, and says how many rows' worth of work that was."""


class Census:
    def __init__(self, state: State) -> None:
        self._state = state
        self.totals = Totals()
        self._ticks = self._count_for_ever()

    def tick(self) -> None:
        next(self._ticks)

    def _count_for_ever(self) -> Iterator[None]:
        """Yields at the end of each tick's work."""
        while True:
            totals, ticks = Totals(), 0
            for kind, count in (
                (keys.TOPIC_NAME, self._topic),
                (keys.UNFINISHED_WORKFLOW, self._workflow),
            ):
                low, high = keys.of_kind(kind)
                while low < high:
                    low = self._count_slice(low, high, count, totals)
                    ticks += 1
                    yield
            self.totals = totals
            for _ in range(max(ticks, _LEAST_REST_TICKS)):
                yield

    def _count_slice(self, low: bytes, high: bytes, count: _Count, totals: Totals) -> bytes:
        """Returns where to go on. No cursor is kept, since a snapshot may replace the engine."""
        budget = _ROWS_PER_TICK
        for key, row in self._state.store.scan(low, high):
            if budget <= 0:
                return key
            budget -= count(totals, key, row)
        return high

    def _topic(self, totals: Totals, key: bytes, row: bytes) -> int:
        topic = topics.topic_by_id(self._state, int.from_bytes(row))
        if topic is None:
            return 1
        totals.topics += 1
        shares = (topic.count / topic.max_messages, topic.size_bytes / topic.max_bytes)
        totals.fullest_topic = max(totals.fullest_topic, *shares)
        for group in topic.groups.values():
            totals.backlog += group.unfinished - group.dead
            # A dead command counts as its workflow, which then needs attention.
            totals.dead_letters += 0 if topic.holds_steps else group.dead
        return 1 + len(topic.groups) // 10

    def _workflow(self, totals: Totals, key: bytes, row: bytes) -> int:
        key = workflows.key_of_unfinished(key)
        if workflow := workflows.load(self._state, key):
            totals.unfinished_workflows += 1
            totals.workflows_needing_attention += workflow.status == "needs_attention"
        return 1 + len(self._state.store.get(key) or b"") // _BYTES_PER_ROW
