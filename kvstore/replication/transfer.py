"""Streaming a store to a peer that is too far behind for the log.

The receiver pulls one chunk at a time, so it sets the pace and does the retrying. All chunks of
a transfer come from one cursor. A sender that has clients to serve rests between chunks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random

from kvstore.ports import Callback
from kvstore.protocol import Record
from kvstore.replication.plugin import Context
from kvstore.settings import Tuning

Rows = list[tuple[bytes, bytes]]

NO_PEER_TO_REPAIR_FROM = "a cluster of one node has no peer to repair it from"

HELD_LOG_BYTES = 192 * 1024 * 1024
"""How much log may be kept for a peer that will need it after its transfer."""

_MOST_ROWS_PER_CHUNK = 1000
_REST_TIMES_WORK = 2
_LONGEST_REST_SECONDS = 0.1
_ASK_AGAIN_TICKS = 20
_GIVE_UP_TICKS = 100


class Pull(Record, tag="pull"):
    transfer: int
    number: int
    argument: bytes


class Chunk(Record, tag="chunk"):
    transfer: int
    cursor: int
    number: int
    rows: Rows
    summary: bytes | None
    """Set on the last chunk."""


@dataclass
class Source:
    rows: Iterator[tuple[bytes, bytes]]
    summary: bytes = b""
    wanted: Callable[[bytes], bool] | None = None
    """Picks rows by their value."""


@dataclass
class _Cursor:
    source: Source
    last: Chunk
    clients_seconds: float
    """What the node had spent on its clients by the last chunk."""
    idle_ticks: int = 0


class Sender:
    def __init__(self, context: Context, open_source: Callable[[bytes], Source]) -> None:
        self._context = context
        self._open_source = open_source
        self._cursors: dict[str, _Cursor] = {}

    def on_pull(self, peer: str, pull: Pull) -> None:
        cursor = self._cursors.get(peer)
        if cursor is None or cursor.last.transfer != pull.transfer:
            if pull.number != 0:
                return
            before_first = Chunk(pull.transfer, _nonce(self._context.random), -1, [], None)
            source, spent = self._open_source(pull.argument), self._context.turns.total_seconds
            cursor = self._cursors[peer] = _Cursor(source, before_first, spent)
        cursor.idle_ticks = 0
        if pull.number == cursor.last.number + 1:
            self._send_next(peer, cursor)
        elif pull.number == cursor.last.number:
            self._context.channel.send(peer, cursor.last)

    def _send_next(self, peer: str, cursor: _Cursor) -> None:
        clock, turns = self._context.clock, self._context.turns
        began = clock.monotonic()
        cursor.last = self._next_chunk(cursor)
        work_seconds = clock.monotonic() - began
        busy = turns.total_seconds > cursor.clients_seconds
        cursor.clients_seconds = turns.total_seconds
        send = partial(self._context.channel.send, peer, cursor.last)
        if busy:
            clock.call_later(min(_REST_TIMES_WORK * work_seconds, _LONGEST_REST_SECONDS), send)
        else:
            send()

    def tick(self) -> None:
        for peer, cursor in list(self._cursors.items()):
            cursor.idle_ticks += 1
            if cursor.idle_ticks > _GIVE_UP_TICKS:
                del self._cursors[peer]

    def close(self) -> None:
        self._cursors.clear()

    @property
    def summaries(self) -> list[bytes]:
        """Of the transfers that are under way, or ended in the last few seconds."""
        return [cursor.source.summary for cursor in self._cursors.values()]

    @property
    def just_finished(self) -> bool:
        return any(cursor.last.summary is not None for cursor in self._cursors.values())

    def _next_chunk(self, cursor: _Cursor) -> Chunk:
        source, last = cursor.source, cursor.last
        chunk = Chunk(last.transfer, last.cursor, last.number + 1, [], None)
        budget_bytes = self._context.settings.tuning.message_bytes
        for examined, (key, row) in enumerate(source.rows, 1):
            if source.wanted is None or source.wanted(row):
                chunk.rows.append((key, row))
            budget_bytes -= len(key) + len(row)
            if budget_bytes <= 0 or examined == _MOST_ROWS_PER_CHUNK:
                return chunk
        chunk.summary = source.summary
        return chunk


class Receiver:
    """One transfer. `consume` takes a chunk, and calls back when it is ready for the next."""

    def __init__(
        self,
        context: Context,
        peer: str,
        argument: bytes,
        consume: Callable[[Chunk, Callback], None],
    ) -> None:
        self._channel = context.channel
        self._peer = peer
        self._consume = consume
        self._pull = Pull(_nonce(context.random), 0, argument)
        self._cursor: int | None = None
        self._waiting_ticks: int | None = None
        self._ask()

    def on_chunk(self, chunk: Chunk) -> None:
        expected = (chunk.transfer, chunk.number) == (self._pull.transfer, self._pull.number)
        if expected and self._cursor in (None, chunk.cursor):
            self._cursor = chunk.cursor
            self._pull.number += 1
            self._waiting_ticks = None
            self._consume(chunk, self._ask)

    def tick(self) -> bool:
        """False once the sender has been silent for too long."""
        if self._waiting_ticks is None:
            return True
        self._waiting_ticks += 1
        if self._waiting_ticks % _ASK_AGAIN_TICKS == 0:
            self._channel.send(self._peer, self._pull)
        return self._waiting_ticks < _GIVE_UP_TICKS

    def _ask(self) -> None:
        self._waiting_ticks = 0
        self._channel.send(self._peer, self._pull)


def log_bytes_to_keep(tuning: Tuning, awaited: bool) -> int:
    """A peer that takes a transfer awaits all that is written meanwhile, or needs another."""
    return max(tuning.retention_bytes, HELD_LOG_BYTES if awaited else 0)


def _nonce(random: Random) -> int:
    return random.getrandbits(63)
