"""Watches of a strong table.

A `write` maps keys to one value that is unique to it, or one key to null for a delete, and
completes with its `revision` if it changed anything. A `poll` returns its `prefix`, the revisions
`after` and `through`, and the `events` between them as `[revision, key, value]`.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby

import msgspec

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import refuse_unknown

Changes = dict[str, int | None]


class _Poll(msgspec.Struct):
    prefix: str
    after: int
    through: int
    events: list[tuple[int, str, int | None]]


def check_watch(history: History, limits: Limits) -> Verdict:
    refuse_unknown(history.operations, "a watched table", "write", "poll")
    writes = _Writes([op for op in history.operations if op.f == "write" and op.outcome != "fail"])
    polls = [op for op in history.operations if op.f == "poll" and op.outcome == "ok"]
    if not polls:
        return Verdict("unknown", "No poll succeeded, so there is nothing to check.")
    found = (violation for poll in limits.watch(polls) for violation in writes.judge(poll))
    return Verdict.of(first_of_each(found), "Every watch saw every change, whole and in order.")


class _Writes:
    def __init__(self, writes: list[Operation]) -> None:
        self._by_value = {
            value: write
            for write in writes
            for value in write.shaped(write.value, Changes).values()
        }
        known = [write for write in writes if isinstance(write.revision, int)]
        self._by_revision = {write.revision: write for write in known}
        self._revisions = sorted(self._by_revision)
        unsure = (pair for op in writes if op.outcome == "info" for pair in op.value.items())
        self._maybe_deleted = {key for key, value in unsure if value is None}
        self._seen_at: dict[int, int] = {}

    def judge(self, operation: Operation) -> Iterator[Violation]:
        poll: _Poll = operation.shaped(operation.result, _Poll)
        groups = [
            (revision, [(key, value) for _, key, value in events])
            for revision, events in groupby(poll.events, lambda event: event[0])
        ]
        order = [poll.after, *(revision for revision, _ in groups)]
        if order != sorted(set(order)) or order[-1] > poll.through:
            yield Violation.among("out-of-order", f"{operation} does not move forward.", operation)

        seen = dict(groups)
        first, last = (bisect_right(self._revisions, end) for end in (poll.after, poll.through))
        for revision in self._revisions[first:last]:
            write = self._by_revision[revision]
            if revision not in seen and _under(poll.prefix, write):
                yield Violation.among("gap", f"{operation} skipped {write}.", write, operation)
        for revision, events in groups:
            yield from self._judge_events(operation, poll.prefix, revision, events)

    def _judge_events(
        self, poll: Operation, prefix: str, revision: int, events: list[tuple[str, int | None]]
    ) -> Iterator[Violation]:
        key, value = events[0]
        write = self._by_revision.get(revision) if value is None else self._by_value.get(value)
        if write is None:
            if value is not None or key not in self._maybe_deleted or len(events) > 1:
                message = f"{poll} shows a change to {key!r} at {revision} that nobody made."
                yield Violation.among("invented-event", message, poll)
        elif revision != self._seen_at.setdefault(write.start, write.revision or revision):
            yield Violation.among("repeated-event", f"{poll} shows {write} again.", write, poll)
        elif sorted(events) != _under(prefix, write):
            yield Violation.among("torn-transaction", f"{poll} shows part of {write}.", write, poll)


def _under(prefix: str, write: Operation) -> list[tuple[str, int | None]]:
    return sorted(pair for pair in write.value.items() if pair[0].startswith(prefix))
