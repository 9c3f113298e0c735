"""The message table, and the service's side of it.

Each row says for itself whether it has been published. There is no cursor for a row that commits
late to fall behind.
"""

import contextlib
import hashlib
import re
import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from kvstore_client import limits, steps
from kvstore_client.errors import Invalid, NotFound
from kvstore_client.outbox.dialects import DIALECTS
from kvstore_client.values import pack

_TABLE_NAME = re.compile(r"[a-z_][a-z0-9_]{0,49}")

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS {table} (
        id {serial_key},
        topic TEXT NOT NULL,
        message {binary} NOT NULL,
        written_at DOUBLE PRECISION NOT NULL,
        batch TEXT,
        error TEXT,
        message_id BIGINT,
        published_at DOUBLE PRECISION
    )""",
    "CREATE INDEX IF NOT EXISTS {table}_unsent ON {table} (topic, id) WHERE published_at IS NULL",
    """CREATE INDEX IF NOT EXISTS {table}_open ON {table} (topic, id)
        WHERE published_at IS NULL AND batch IS NOT NULL""",
    """CREATE INDEX IF NOT EXISTS {table}_sent ON {table} (published_at)
        WHERE published_at IS NOT NULL""",
)


class Unsent(NamedTuple):
    row: int
    topic: str
    age: float
    error: str | None
    """Why the last attempt to publish it failed."""


class Outbox:
    """Each method takes a DB-API connection of yours, and never commits it."""

    def __init__(
        self, database: Literal["sqlite", "postgresql"], table: str = "kvstore_outbox"
    ) -> None:
        if database not in DIALECTS:
            raise Invalid(f"database must be {' or '.join(map(repr, DIALECTS))}")
        if not isinstance(table, str) or not _TABLE_NAME.fullmatch(table):
            raise Invalid(
                "the table's name must be up to 50 of a-z, 0-9 and _, with no digit first"
            )
        self.table, self._dialect = table, DIALECTS[database]

    def create_table(self, connection: Any) -> None:
        """Unless it exists."""
        self._lock(connection)
        for statement in _SCHEMA:
            self._execute(connection, statement)

    def publish(
        self,
        connection: Any,
        topic: str | steps.TypedTopic,
        value: Any,
        *,
        key: str | None = None,
        delay: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> int:
        """Writes the message in the connection's transaction, and returns its row's id."""
        message = steps.Publish(topic, value, key=key, delay=delay, headers=headers)
        ((name, step),) = steps.encode_steps([message])
        stored = pack(step[1:5])  # the key, the value, the headers and the delay
        if self._dialect.commits_each_statement(connection):
            raise Invalid("the connection is in autocommit; begin a transaction for the message")
        if key is not None:  # so that one key's ids are drawn in the order of their commits
            self._lock(connection, name, key)
        insert = "INSERT INTO {table} (topic, message, written_at) VALUES (?, ?, ?) RETURNING id"
        return int(self._execute(connection, insert, name, stored, time.time())[0][0])

    def message_id(self, connection: Any, row: int) -> int | None:
        """Its id in the topic, for `topic.progress`, or None if it is not yet marked published."""
        found = self._execute(connection, "SELECT message_id FROM {table} WHERE id = ?", row)
        if not found:
            raise NotFound(f"{self.table} has no row {row}: it was rolled back, or has been purged")
        message_id: int | None = found[0][0]
        return message_id

    def unsent(self, connection: Any, limit: int = 1000) -> list[Unsent]:
        """By topic, oldest first."""
        query = """SELECT id, topic, ? - written_at, error FROM {table}
            WHERE published_at IS NULL ORDER BY topic, id LIMIT ?"""
        found = self._execute(
            connection, query, time.time(), limits.check_integer(limit, "limit", 1)
        )
        return [Unsent(*row) for row in found]

    def _lock(self, connection: Any, *subject: str) -> None:
        if self._dialect.lock is not None:
            digest = hashlib.sha256(pack((self.table, *subject))).digest()
            self._execute(connection, self._dialect.lock, int.from_bytes(digest[:8], signed=True))

    def _execute(self, connection: Any, template: str, *arguments: Any) -> list[tuple[Any, ...]]:
        statement = template.format(table=self.table, **vars(self._dialect))
        with contextlib.closing(connection.cursor()) as cursor:
            cursor.execute(statement.replace("?", self._dialect.placeholder), arguments)
            rows = cursor.fetchall() if cursor.description else []
        # The service may have asked its connection for rows as dicts.
        return [tuple(row.values() if isinstance(row, Mapping) else row) for row in rows]
