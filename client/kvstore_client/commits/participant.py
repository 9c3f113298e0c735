"""Writing a service that takes part over HTTP.

Each move of a branch commits in one local transaction with the service's own writes. So repeats do
nothing, the rollback of an unseen id is remembered, and a prepare that comes after it is refused.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Protocol

from kvstore_client import limits
from kvstore_client.commits import rest
from kvstore_client.errors import AlreadyDecided, Conflict, Invalid, KVStoreError, TooLarge

Function = Callable[[Any, Any], object]
"""Given the branch's work and the open local transaction."""


@dataclass
class Record:
    status: str
    """Empty for an id that is new here."""
    work: Any


class Ledger(Protocol):
    def change(self, xid: str) -> AbstractContextManager[tuple[Record, Any]]:
        """A local transaction that holds the id's record, and saves it unless the block raises."""

    def look(self) -> AbstractContextManager[Any]:
        """A local transaction that is rolled back."""

    def prepared(self) -> list[str]: ...


class SqlLedger:
    """Keeps the records in the service's own SQLite or PostgreSQL database, through DB-API."""

    def __init__(self, connect: Callable[[], Any], *, placeholder: str = "?") -> None:
        """`connect` must not autocommit. `placeholder` is "%s" for psycopg."""
        self._connect, self._placeholder = connect, placeholder
        with self.look() as connection:
            self._execute(
                connection,
                "CREATE TABLE IF NOT EXISTS kvstore_branches (xid TEXT PRIMARY KEY,"
                " status TEXT NOT NULL, work TEXT NOT NULL, changed_at BIGINT NOT NULL)",
            )
            index = "kvstore_branches_status ON kvstore_branches (status)"
            self._execute(connection, f"CREATE INDEX IF NOT EXISTS {index}")
            connection.commit()

    @contextmanager
    def change(self, xid: str) -> Iterator[tuple[Record, Any]]:
        with self.look() as connection:
            # One statement both creates and locks the row, so racing calls queue up behind it.
            ((status, work),) = self._execute(
                connection,
                "INSERT INTO kvstore_branches VALUES (?, '', 'null', 0)"
                " ON CONFLICT (xid) DO UPDATE SET xid = excluded.xid RETURNING status, work",
                xid,
            ).fetchall()
            record = Record(status, json.loads(work))
            yield record, connection
            self._execute(
                connection,
                "UPDATE kvstore_branches SET status = ?, work = ?, changed_at = ? WHERE xid = ?",
                *(record.status, json.dumps(record.work), int(time.time()), xid),
            )
            connection.commit()

    def look(self) -> AbstractContextManager[Any]:
        return closing(self._connect())

    def prepared(self) -> list[str]:
        with self.look() as connection:
            query = "SELECT xid FROM kvstore_branches WHERE status = ?"
            return [row[0] for row in self._execute(connection, query, rest.PREPARED).fetchall()]

    def _execute(self, connection: Any, statement: str, *parameters: Any) -> Any:
        cursor = connection.cursor()
        cursor.execute(statement.replace("?", self._placeholder), parameters)
        return cursor


class HttpParticipant:
    """A WSGI application. `prepare` reserves, and `commit` or `rollback` settles the reservation.

    To vote no, `prepare` or `can_commit` raises a Conflict, such as Aborted.
    """

    def __init__(
        self,
        ledger: Ledger,
        *,
        prepare: Function,
        commit: Function,
        rollback: Function,
        can_commit: Function | None = None,
    ) -> None:
        self._ledger, self._can_commit = ledger, can_commit
        self._prepare, self._commit, self._rollback = prepare, commit, rollback

    def can_commit(self, work: Any) -> None:
        if self._can_commit is not None:
            with self._ledger.look() as local:
                self._can_commit(work, local)

    def prepare(self, xid: str, work: Any) -> None:
        with self._ledger.change(xid) as (record, local):
            if record.status == rest.ROLLED_BACK:
                raise AlreadyDecided("the branch has been rolled back")
            if not record.status:
                self._prepare(work, local)
                record.status, record.work = rest.PREPARED, work

    def finish(self, xid: str, commit: bool) -> None:
        outcome = rest.COMMITTED if commit else rest.ROLLED_BACK
        with self._ledger.change(xid) as (record, local):
            if record.status == rest.PREPARED:
                (self._commit if commit else self._rollback)(record.work, local)
            elif record.status != outcome and (commit or record.status):
                raise Conflict(f"the branch is {record.status or 'not prepared'}")
            record.status, record.work = outcome, None

    def in_doubt(self, prefix: str) -> list[str]:
        return [xid for xid in self._ledger.prepared() if xid.startswith(prefix)]

    def respond(self, method: str, xid: str, body: bytes) -> tuple[int, dict[str, Any]]:
        """The status and the JSON answer, for use in any web framework."""
        try:
            if method == "GET" and not xid:
                return 200, {"in_doubt": self.in_doubt("")}
            if method != "PUT":
                return 405, {"error": "GET the collection, or PUT a branch"}
            limits.encode_key(xid, "branch's id", limits.MAX_XID_BYTES)
            status, work = _parse(body)
            if status == rest.CAN_COMMIT:
                self.can_commit(work)
            elif status == rest.PREPARED:
                self.prepare(xid, work)
            else:
                self.finish(xid, status == rest.COMMITTED)
        except KVStoreError as error:
            return error.http_status, {"error": str(error)}
        return 200, {"txstatus": status}

    def __call__(self, environ: dict[str, Any], start: Callable[..., Any]) -> Iterable[bytes]:
        length = environ.get("CONTENT_LENGTH", "")
        size_bytes = min(int(length), limits.MAX_VALUE_BYTES + 1) if length.isdecimal() else 0
        xid = environ.get("PATH_INFO", "").strip("/")
        body = environ["wsgi.input"].read(size_bytes)
        status, answer = self.respond(environ["REQUEST_METHOD"], xid, body)
        start(f"{status} {HTTPStatus(status).phrase}", [("Content-Type", "application/json")])
        return [json.dumps(answer).encode()]


def _parse(body: bytes) -> tuple[str, Any]:
    if len(body) > limits.MAX_VALUE_BYTES:
        raise TooLarge(f"the body is over {limits.size_text(limits.MAX_VALUE_BYTES)}")
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        raise Invalid("the body is not JSON") from None
    known = (rest.CAN_COMMIT, rest.PREPARED, rest.COMMITTED, rest.ROLLED_BACK)
    if not isinstance(message, dict) or message.get("txstatus") not in known:
        raise Invalid(f"txstatus must be one of {', '.join(known)}")
    return message["txstatus"], message.get("work")
