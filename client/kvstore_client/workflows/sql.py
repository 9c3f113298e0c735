"""Barriers for participants whose data is in SQLite or PostgreSQL, through DB-API.

Each phase of a step has one row, inserted if absent in the transaction that holds the function's
own writes. Nothing looks before it inserts, so racing duplicates simply queue on the unique key.
A compensation first claims the action's row. If it gets it, the action never happened, and now
never can.
"""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from kvstore_client import limits
from kvstore_client.errors import Invalid
from kvstore_client.values import decode_value
from kvstore_client.workflows.runs import encode_payload
from kvstore_client.workflows.workers import Command, Phase, StepFailed

_CREATE = """CREATE TABLE IF NOT EXISTS kvstore_barriers (
    workflow TEXT NOT NULL, step TEXT NOT NULL, phase TEXT NOT NULL,
    written_by TEXT NOT NULL, written_at BIGINT NOT NULL, result {bytes},
    PRIMARY KEY (workflow, step, phase))"""
_ROW = "workflow = ? AND step = ? AND phase = ?"
_CLAIM = "INSERT INTO kvstore_barriers VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING"


class _SqlBarrier:
    _placeholder: ClassVar[str]
    _create: ClassVar[str]

    def __init__(self, connect: Callable[[], Any]) -> None:
        """`connect` gives a connection for one command, after which it is closed."""
        if not callable(connect) or hasattr(connect, "cursor"):
            raise Invalid("a barrier takes a function that opens a connection, not a connection")
        self._connect = connect
        self._created = False

    def run(self, command: Command, function: Callable[..., Any] | None) -> Any:
        """Calls `function(command, cursor)`, on a thread if an event loop is running here."""
        import asyncio  # not at the top, where it would slow every blocking client's start

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return asyncio.to_thread(self._run, command, function)
        return self._run(command, function)

    def purge(self, older_than: float) -> int:
        """Forgets rows of this many seconds ago, whose workflows must have finished. Blocks."""
        before = time.time() - limits.check_seconds(older_than, "older_than")
        with self._transaction() as cursor:
            self._execute(cursor, "DELETE FROM kvstore_barriers WHERE written_at < ?", int(before))
            return int(cursor.rowcount)

    def _run(self, command: Command, function: Callable[..., Any] | None) -> Any:
        with self._transaction() as cursor:
            if command.phase == "compensate":
                self._claim(cursor, command, "action")
                written_by, result = self._recall(cursor, command, "action")
                if written_by != "action":
                    return None
                # The coordinator may never have heard the action's reply.
                results = command.results | {command.step: result}
                command = replace(command, results=results, action_succeeded=True)
            if self._claim(cursor, command, command.phase):
                return self._perform(cursor, command, function)
            written_by, result = self._recall(cursor, command, command.phase)
            if written_by != command.phase:
                raise StepFailed("it came after its own compensation")
            return result

    def _perform(self, cursor: Any, command: Command, function: Callable[..., Any] | None) -> Any:
        with closing(cursor.connection.cursor()) as own:
            result = function and function(command, own)
        if inspect.iscoroutine(result):
            result.close()
            raise Invalid("behind a DB-API barrier a step's functions are plain, not async")
        # This also fails if the function swallowed an error that doomed the transaction.
        row = (encode_payload(result, "step's result"), *_names(command), command.phase)
        self._execute(cursor, f"UPDATE kvstore_barriers SET result = ? WHERE {_ROW}", *row)
        return result

    def _claim(self, cursor: Any, command: Command, phase: Phase) -> bool:
        self._execute(cursor, _CLAIM, *_names(command), phase, command.phase, int(time.time()))
        return bool(cursor.rowcount == 1)

    def _recall(self, cursor: Any, command: Command, phase: Phase) -> tuple[str, Any]:
        query = f"SELECT written_by, result FROM kvstore_barriers WHERE {_ROW}"
        self._execute(cursor, query, *_names(command), phase)
        row = cursor.fetchone()
        written_by, result = row.values() if isinstance(row, dict) else row
        return written_by, None if result is None else decode_value(bytes(result))

    def _execute(self, cursor: Any, statement: str, *parameters: Any) -> None:
        cursor.execute(statement.replace("?", self._placeholder), parameters)

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        with closing(self._connect()) as connection:  # which rolls back what is not committed
            if getattr(connection, "autocommit", False) is True:
                connection.autocommit = False
            cursor = connection.cursor()
            if not self._created:
                cursor.execute(self._create)
                connection.commit()
                self._created = True
            self._begin(cursor)
            yield cursor
            connection.commit()

    def _begin(self, cursor: Any) -> None:
        """DB-API begins by itself."""


class SQLiteBarrier(_SqlBarrier):
    _placeholder = "?"
    _create = _CREATE.format(bytes="BLOB")

    def _begin(self, cursor: Any) -> None:
        if not cursor.connection.in_transaction:  # with isolation_level=None, sqlite3 never would
            cursor.execute("BEGIN IMMEDIATE")


class PostgreSQLBarrier(_SqlBarrier):
    _placeholder = "%s"
    # IF NOT EXISTS alone fails when it races, and needs the right to create even if it exists.
    _create = f"""DO $$ BEGIN IF to_regclass('kvstore_barriers') IS NULL THEN
        PERFORM pg_advisory_xact_lock(hashtext('kvstore_barriers'));
        {_CREATE.format(bytes="BYTEA")};
    END IF; END $$"""


def _names(command: Command) -> tuple[str, ...]:
    """PostgreSQL's text cannot hold NUL."""
    names = (command.workflow, command.step)
    return tuple(name.replace("\\", "\\\\").replace("\0", "\\0") for name in names)
