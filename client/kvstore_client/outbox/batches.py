"""The relay's side of the message table.

A topic has at most one open batch. Its rows and its name are committed before it is sent, and never
change. The name is its idempotency key, so any relay may send it, any number of times, and only
when it is marked published does the next one open. That keeps the order without a lease.
"""

import contextlib
import secrets
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from kvstore_client import limits
from kvstore_client.outbox.table import Outbox

_BATCH_BYTES = 1 * limits.MIB
_PURGED_AT_ONCE = 1000


class Batch(NamedTuple):
    name: str
    rows: list[int]
    messages: list[bytes]


class Batches:
    def __init__(self, outbox: Outbox, connection: Any) -> None:
        """The connection is this object's alone."""
        self._outbox, self._connection = outbox, connection
        self._execute = partial(outbox._execute, connection)
        outbox._dialect.set_autocommit(connection)

    def topics(self) -> Iterator[str]:
        """Those with unsent rows. One look into the index each, however long the backlog."""
        query = """SELECT topic FROM {table} WHERE published_at IS NULL AND topic > ?
            ORDER BY topic LIMIT 1"""
        topic = ""
        while found := self._execute(query, topic):
            topic = found[0][0]
            yield topic

    def open(self, topic: str, most: int) -> Batch | None:
        """The topic's open batch, which is a new one if there was none."""
        query = """SELECT batch, id, message FROM {table}
            WHERE published_at IS NULL AND batch IS NOT NULL AND topic = ? ORDER BY id"""
        with self._turn(topic):
            found = self._execute(query, topic)
            if not found and self._name_next(topic, most):
                found = self._execute(query, topic)
        if not found:
            return None
        return Batch(found[0][0], [row[1] for row in found], [bytes(row[2]) for row in found])

    def mark_published(self, topic: str, batch: Batch, message_ids: list[Any]) -> int:
        """Returns how many rows this call marked, which is none if another relay was quicker."""
        update = """UPDATE {table} SET message_id = sent.column2, published_at = ?, error = NULL
            FROM (VALUES PAIRS) AS sent WHERE id = sent.column1 AND published_at IS NULL
            RETURNING id""".replace("PAIRS", ", ".join(["(?, ?)"] * len(batch.rows)))
        pairs = [number for pair in zip(batch.rows, message_ids, strict=True) for number in pair]
        with self._turn(topic):
            return len(self._execute(update, time.time(), *pairs))

    def mark_failed(self, topic: str, batch: Batch, error: str) -> None:
        update = """UPDATE {table} SET error = ?
            WHERE published_at IS NULL AND topic = ? AND batch = ?"""
        with self._turn(topic):
            self._execute(update, limits.error_text(error), topic, batch.name)

    def purge(self, keep: float) -> bool:
        """Deletes some of the rows that were published longer ago. Whether there may be more."""
        old = "SELECT id FROM {table} WHERE published_at < ? ORDER BY published_at LIMIT ?"
        before = time.time() - keep
        if not self._execute(old, before, 1):
            return False
        with self._turn(""):
            self._execute("DELETE FROM {table} WHERE id IN (" + old + ")", before, _PURGED_AT_ONCE)
        return True

    def _name_next(self, topic: str, most: int) -> bool:
        query = """SELECT id, length(message) FROM {table}
            WHERE published_at IS NULL AND topic = ? ORDER BY id LIMIT ?"""
        rows: list[int] = []
        size_bytes = 0
        for row, row_bytes in self._execute(query, topic, most):
            if size_bytes < _BATCH_BYTES:
                rows.append(row)
                size_bytes += row_bytes
        if rows:
            update = "UPDATE {table} SET batch = ? WHERE id IN (" + ", ".join("?" * len(rows)) + ")"
            self._execute(update, f"outbox {secrets.token_hex(16)}", *rows)
        return bool(rows)

    @contextlib.contextmanager
    def _turn(self, topic: str) -> Iterator[None]:
        """A transaction beside which no other relay changes the topic's rows."""
        self._execute(self._outbox._dialect.begin)
        try:
            self._outbox._lock(self._connection, topic)
            yield
            self._execute("COMMIT")
        except BaseException:
            with contextlib.suppress(Exception):  # the first error says more
                self._execute("ROLLBACK")
            raise
