"""Watches, as long polls: "what changed after this revision?", answered once something has.

The position travels with each question, so the leader holds nothing for a watcher between polls
and a slow one can only fall behind the history, never hold it up. An answer never splits a
revision, and says which revision it is complete through, so an idle watch keeps up too.

Each answer is a job in its watcher's lane, so a change that many wait for holds nothing up. One
that cannot go at once is made later, from the history, and until then takes no memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from msgspec import Raw, structs

from kvstore.leading.polls import OpenPolls, Poll, WaitMs
from kvstore.protocol import Bound, Natural, Outcome, Record, encode
from kvstore.replication.plugin import Done
from kvstore.state import keys, restoration
from kvstore.state.core import Change, State
from kvstore.state.history import History
from kvstore.turns import Lane, Turns
from kvstore_client import limits
from kvstore_client.errors import Compacted, Invalid

_ANSWER_BYTES = 1 * limits.MIB
_MOST_EXAMINED = 10_000
_MOST_LENGTHS = 32


class Watch(Record):
    prefix: Bound
    exact: bool
    after: Natural | str | None
    """None asks only for the present revision."""
    wait_ms: WaitMs = 0


@dataclass(eq=False, slots=True)
class _Waiter(Poll):
    prefix: bytes
    watch: Watch
    lane: Lane
    length: int | None
    """How much of a key the index compares with the prefix. None is all of it."""


class Watches:
    def __init__(self, state: State, history: History, turns: Turns) -> None:
        self._state, self._history, self._turns = state, history, turns
        self._open: OpenPolls[_Waiter] = OpenPolls()
        # By table, prefix length and prefix: a change costs one lookup for each length in use.
        self._index: dict[bytes, dict[int | None, dict[bytes, dict[_Waiter, None]]]] = {}
        self._times_turned_away = 0

    def poll(self, table_prefix: bytes, watch: Watch, done: Done) -> None:
        if isinstance(watch.after, str):
            raise Invalid(f"after must be a revision for a strong table, not {watch.after!r:.40}")
        if watch.after is None:
            done(self._answer(iter(()), b"", watch))
            return
        restoration.require_position_kept(self._state, watch.after)
        if watch.after < (floor := self._history.floor(table_prefix)):
            raise Compacted(
                f"the changes after revision {watch.after} are no longer kept, only those after "
                f"{floor}; read the keys again and watch from there"
            )
        prefix = table_prefix + watch.prefix
        outcome = self._answer(self._history.after(table_prefix, watch.after), prefix, watch)
        events, through, _ = outcome.results[0]
        if events or through < self._state.position.revision or not watch.wait_ms:
            done(outcome)
            return
        by_length = self._index.setdefault(table_prefix, {})
        length = None if watch.exact else len(prefix)
        if length and length not in by_length and len(by_length) >= _MOST_LENGTHS:
            shorter = [each for each in by_length if each and each < length]
            length = max(shorter, default=len(table_prefix))  # it may be woken for nothing
        waiter = _Waiter(done, prefix, watch, self._turns.current, length)
        self._open.add(waiter, watch.wait_ms)
        by_length.setdefault(length, {}).setdefault(prefix[:length], {})[waiter] = None

    def on_changes(self, by_table: dict[bytes, list[Change]]) -> None:
        for table_prefix, changes in by_table.items():
            for length, by_prefix in list(self._index.get(table_prefix, {}).items()):
                watched: dict[bytes, list[Change]] = {}
                for change in [each for each in changes if each[0][:length] in by_prefix]:
                    watched.setdefault(change[0][:length], []).append(change)
                for prefix, own in watched.items():
                    self._wake(list(by_prefix[prefix]), own)

    def _wake(self, waiters: list[_Waiter], changes: list[Change]) -> None:
        """Most get the very same answer."""
        answers: dict[tuple[bytes, int], Raw] = {}

        def answer(waiter: _Waiter, after: int) -> None:
            if (waiter.prefix, after) not in answers:
                later = (change for change in changes if change[2] > after)
                (result,) = self._answer(later, waiter.prefix, waiter.watch).results
                answers[waiter.prefix, after] = Raw(encode(result))
            waiter.done(Outcome(results=[answers[waiter.prefix, after]]))

        for waiter in waiters:
            self._forget(waiter)
            after = max(int(waiter.watch.after or 0), changes[0][2] - 1)
            if waiter.lane.ready:
                waiter.lane.run(partial(answer, waiter, after))
            else:
                job = partial(self._answer_late, waiter, after, self._times_turned_away)
                waiter.lane.run_later(job)

    def _answer_late(self, waiter: _Waiter, after: int, times_turned_away: int) -> None:
        if waiter.lane.expired or times_turned_away != self._times_turned_away:
            waiter.done(Outcome.retry("the answer waited, and may no longer hold"))
            return
        watch = structs.replace(waiter.watch, after=after, wait_ms=0)
        try:
            self.poll(waiter.prefix[: keys.DATA_PREFIX_BYTES], watch, waiter.done)
        except Compacted as error:
            waiter.done(Outcome.refused(error))

    def tick(self) -> None:
        for waiter in self._open.tick():
            self._finish(waiter, self._answer(iter(()), b"", waiter.watch))

    def turn_away(self, reason: str) -> None:
        self._times_turned_away += 1
        for waiter in self._open.all():
            self._finish(waiter, Outcome.retry(reason))

    def _answer(self, changes: Iterator[Change], prefix: bytes, watch: Watch) -> Outcome:
        """The events, the revision that they are complete through, and whether that is the last."""
        events: list[tuple[bytes, bytes, int]] = []
        present = through = max(self._state.position.revision, int(watch.after or 0))
        size_bytes = previous = 0
        for examined, (key, row, revision) in enumerate(changes):
            if revision != previous and (size_bytes > _ANSWER_BYTES or examined > _MOST_EXAMINED):
                through = previous
                break
            previous = revision
            if key == prefix if watch.exact else key.startswith(prefix):
                events.append((key[keys.DATA_PREFIX_BYTES :], row, revision))
                size_bytes += len(key) + len(row)
        return Outcome(results=[(events, through, through == present)])

    def _finish(self, waiter: _Waiter, outcome: Outcome) -> None:
        self._forget(waiter)
        waiter.lane.run(partial(waiter.done, outcome))

    def _forget(self, waiter: _Waiter) -> None:
        self._open.remove(waiter)
        prefix = waiter.prefix[: waiter.length]
        table_prefix = prefix[: keys.DATA_PREFIX_BYTES]
        by_length = self._index[table_prefix]
        by_prefix = by_length[waiter.length]
        del by_prefix[prefix][waiter]
        if not by_prefix[prefix]:
            del by_prefix[prefix]
        if not by_prefix:
            del by_length[waiter.length]
        if not by_length:
            del self._index[table_prefix]
