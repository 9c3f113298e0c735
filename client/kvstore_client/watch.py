"""Following a key or a prefix.

A watch is a position and a loop of long polls, so failing over is just asking another node the
same question. The position moves only past events that the caller has been given.
"""

import itertools
from collections import deque
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from kvstore_client import limits
from kvstore_client.dispatch.batch import Route
from kvstore_client.errors import TableNotFound
from kvstore_client.scope import Scope
from kvstore_client.wire import ROW_HEADER_BYTES

if TYPE_CHECKING:
    from kvstore_client.table import AsyncTable

T = TypeVar("T")

RawEvent = tuple[bytes, bytes, int]
"""A key, its new row or nothing if it was deleted, and the revision."""


@dataclass(slots=True)
class Event(Generic[T]):
    kind: Literal["put", "delete"]
    """An expiry is a delete."""
    key: str
    value: T | None
    revision: int
    """The events of one transaction share it, and come together."""


def group_events(events: Iterable[Event[T]]) -> list[list[Event[T]]]:
    return [list(group) for _, group in itertools.groupby(events, lambda event: event.revision)]


def parse_position(text: str | None) -> int | str | None:
    """The inverse of `str(watch.position)`."""
    is_revision = text is not None and text.isascii() and text.isdigit() and len(text) < 20
    return int(text or 0) if is_revision else text


class AsyncWatch(Scope, Generic[T]):
    """Iterate for events in order. After `Unavailable`, iterating again goes on with no gap."""

    def __init__(self, table: "AsyncTable[T]", prefix: bytes, exact: bool, after: Any) -> None:
        self.position = after
        """Pass it as `after=` to resume. For a strong table it is a revision."""
        self.caught_up = False
        """Whether the last poll reached the present."""
        self._table = table
        self._subject = (prefix, exact)
        self._table_id = 0
        self._closed = False
        self._unread: deque[list[Event[T]]] = deque()
        self._polled_through = after

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event[T]:
        while not self._unread:
            if self._closed:
                raise StopAsyncIteration
            await self._fill(limits.WATCH_POLL_SECONDS)
        group = self._unread[0]
        event = group.pop()
        if not group:
            self._pass(event.revision)
        return event

    async def batches(self) -> AsyncIterator[list[Event[T]]]:
        """Each transaction's events as one list."""
        while self._unread or not self._closed:
            if not self._unread:
                await self._fill(limits.WATCH_POLL_SECONDS)
                continue
            events = self._unread[0][::-1]
            self._pass(events[0].revision)
            yield events

    async def poll(self, wait: float = 0) -> list[Event[T]]:
        """The next events, waiting up to `wait` seconds for some. It may return none."""
        now = self._table._driver.now
        deadline = now() + (wait and limits.check_seconds(wait, "wait"))
        while not self._unread:
            await self._fill(max(deadline - now(), 0))
            if self.caught_up and now() >= deadline:
                break
        events = [event for group in self._unread for event in reversed(group)]
        self._unread.clear()
        self.position = self._polled_through
        return events

    def close(self) -> None:
        """Ends the iteration, at the latest when the poll in progress returns."""
        self._closed = True

    async def _start(self) -> None:
        if self._polled_through is None:
            await self._fill(0)

    async def _stop(self, failed: bool) -> None:
        self.close()

    def _pass(self, revision: int) -> None:
        self._unread.popleft()
        if not self._unread:
            self.position = self._polled_through
        elif isinstance(self.position, int):
            self.position = revision

    async def _fill(self, wait: float) -> None:
        raw, through = await self._ask(self._polled_through, wait)
        # Each is reversed, so that its next event is at the cheap end.
        self._unread = deque([group[::-1] for group in group_events(map(self._event, raw))])
        self._polled_through = through
        if not self._unread:
            self.position = through

    async def _ask(self, after: Any, wait: float) -> tuple[list[RawEvent], Any]:
        table, wait = self._table, min(wait, limits.WATCH_POLL_SECONDS)
        route = Route("watch", table._view, table._timeout + wait)
        question = (*self._subject, after, -int(-wait * 1000 // 1))
        raw, through, self.caught_up = await table._driver.submit(route, question, 0)
        table_id = table._view.info.id if table._view.info else 0
        self._table_id = self._table_id or table_id
        if table_id != self._table_id:
            raise TableNotFound(f"the table {table.name!r} was dropped during the watch")
        return raw, through

    def _event(self, raw: RawEvent) -> Event[T]:
        raw_key, row, revision = raw
        key = raw_key.decode(errors="replace")
        if not row:
            return Event("delete", key, None, revision)
        return Event("put", key, self._table._decode(row[ROW_HEADER_BYTES:]), revision)
