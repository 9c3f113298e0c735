"""PostgreSQL (psycopg) and MariaDB (pymysql) as resource managers. Neither driver is imported."""

import random
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kvstore_client.errors import Aborted, Contention

_UNDEFINED_OBJECT = "42704"
_XAER_NOTA, _XA_RBROLLBACK = 1397, 1402
_STILL_HELD = "the session that prepared it may still hold it"
_CACHE_SECONDS = 0.1  # INNODB_TRX is refreshed once nobody has read it for this long
_MOST_LOOKS = 3
_TRANSACTIONS_OF = (
    "SELECT LOCATE(%s, trx_query) > 0 FROM information_schema.INNODB_TRX"
    " WHERE trx_mysql_thread_id IN (CONNECTION_ID(), %s)"
)

Id = tuple[str, ...]
"""A branch's id, and whatever else its database names it by."""


class _Database(ABC):
    def __init__(
        self, name: str, connect: Callable[[], Any], release: Callable[[Any], object] | None = None
    ) -> None:
        """Each branch has its own connection. With a pool, give its `getconn` and `putconn`."""
        self.name, self._connect, self._release = name, connect, release

    def branch(self, xid: str) -> "_Branch":
        connection = self._connect()
        try:
            return _Branch(self, connection, self._begin(connection, xid))
        except BaseException:
            self._let_go(connection, reusable=False)
            raise

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        connection, reusable = self._connect(), False
        try:
            yield connection
            reusable = True
        finally:
            self._let_go(connection, reusable)

    def _let_go(self, connection: Any, reusable: bool) -> None:
        if not reusable or self._release is None:
            with suppress(Exception):  # pymysql refuses to close twice
                connection.close()
        if self._release is not None:
            self._release(connection)

    @abstractmethod
    def _begin(self, connection: Any, xid: str) -> Id: ...

    @abstractmethod
    def _prepare(self, connection: Any, id: Id) -> None: ...

    @abstractmethod
    def _end(self, connection: Any, id: Id, commit: bool, prepared: bool) -> None: ...

    @abstractmethod
    def finish(self, xid: str, commit: bool) -> None: ...


class _Branch:
    def __init__(self, database: _Database, connection: Any, id: Id) -> None:
        self.work, self._database, self._id = connection, database, id
        self._prepared = self._closed = False
        self._busy = threading.RLock()  # a cancelled call's thread may still have the connection

    def can_commit(self) -> None:
        with self._busy:
            _execute(self.work, "SELECT 1")

    def prepare(self) -> None:
        with self._busy:
            self._database._prepare(self.work, self._id)
            self._prepared = True

    def finish(self, commit: bool) -> None:
        with self._busy:
            try:
                self._database._end(self.work, self._id, commit, self._prepared)
            except Exception:
                self.close()
                self._database.finish(self._id[0], commit)
            else:
                self.close(reusable=True)

    def close(self, reusable: bool = False) -> None:
        """Closing the connection rolls back what is not prepared, and lets go of what is."""
        with self._busy:
            if not self._closed:
                self._closed = True
                self._database._let_go(self.work, reusable)


class PostgreSQL(_Database):
    """One database of a server whose `max_prepared_transactions` is above zero."""

    def in_doubt(self, prefix: str) -> list[str]:
        query = (
            "SELECT gid FROM pg_prepared_xacts"
            " WHERE database = current_database() AND starts_with(gid, %s) ORDER BY prepared"
        )
        with self._connection() as connection:
            rows = _execute(connection, query, prefix)
            connection.rollback()
        return [row[0] for row in rows]

    def finish(self, xid: str, commit: bool) -> None:
        with suppress(_Gone), self._connection() as connection:
            try:
                (connection.tpc_commit if commit else connection.tpc_rollback)(xid)
            except Exception as error:
                if getattr(error, "sqlstate", None) == _UNDEFINED_OBJECT:
                    raise _Gone from None
                raise

    def _begin(self, connection: Any, xid: str) -> Id:
        connection.tpc_begin(xid)
        return (xid,)

    def _prepare(self, connection: Any, id: Id) -> None:
        # After a failed statement, PREPARE TRANSACTION rolls back and reports no error.
        if connection.info.transaction_status.name != "INTRANS":
            raise Aborted(f"the transaction in {self.name} has failed or was ended")
        connection.tpc_prepare()

    def _end(self, connection: Any, id: Id, commit: bool, prepared: bool) -> None:
        (connection.tpc_commit if commit else connection.tpc_rollback)()


class MariaDB(_Database):
    """Only InnoDB tables take part. Recovery needs the PROCESS privilege.

    The second part of each XA id is the number of the session that began it.
    """

    def in_doubt(self, prefix: str) -> list[str]:
        with self._connection() as connection:
            return [xid for xid in _prepared_in(connection) if xid.startswith(prefix)]

    def finish(self, xid: str, commit: bool) -> None:
        with self._connection() as connection:
            if (session := _prepared_in(connection).get(xid)) is None:
                return
            _await_detached(connection, session)
            autocommit = connection.get_autocommit()
            connection.autocommit(True)  # or it refuses to finish another session's branch
            try:
                self._end(connection, (xid, session), commit, prepared=True)
            except Exception as error:
                # The second is its answer for a branch that wrote nothing.
                if error.args[:1] not in ((_XAER_NOTA,), (_XA_RBROLLBACK,)):
                    raise
                # "Unknown xid" is also what it says while the preparing session is connected.
                if xid in _prepared_in(connection):
                    raise Contention(_STILL_HELD) from None
            connection.autocommit(autocommit)

    def _begin(self, connection: Any, xid: str) -> Id:
        ((session,),) = _execute(connection, "SELECT CONNECTION_ID()")
        _execute(connection, "XA START %s, %s", xid, str(session))
        return xid, str(session)

    def _prepare(self, connection: Any, id: Id) -> None:
        _execute(connection, "XA END %s, %s", *id)
        _execute(connection, "XA PREPARE %s, %s", *id)

    def _end(self, connection: Any, id: Id, commit: bool, prepared: bool) -> None:
        if not prepared:
            _execute(connection, "XA END %s, %s", *id)
        _execute(connection, "XA COMMIT %s, %s" if commit else "XA ROLLBACK %s, %s", *id)


class _Gone(Exception):
    """The branch has been finished already, or was never prepared."""


def _execute(connection: Any, statement: str, *parameters: str) -> list[tuple[Any, ...]]:
    """Tuples, even from a connection that is set to make dicts."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement, parameters or None)
        rows = cursor.fetchall() if cursor.description else []
        return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]


def _prepared_in(connection: Any) -> dict[str, str]:
    """The first part of each XA id, and its second."""
    return {
        data[:length].decode(errors="replace"): data[length:].decode(errors="replace")
        for _, length, _, data in _execute(connection, "XA RECOVER")
    }


def _await_detached(connection: Any, session: str) -> None:
    """Raises unless InnoDB has let go of the session's transaction.

    A closing session hands its id over a moment before its transaction. An XA COMMIT in between
    reports success and commits nothing, and the branch keeps its locks, unlisted, until a restart.
    """
    for _ in range(_MOST_LOOKS):
        # The table is a cache. It is fresh if it shows this very query.
        mark = secrets.token_hex(8)
        _execute(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT")
        rows = _execute(connection, _TRANSACTIONS_OF, mark, session)
        connection.rollback()
        if rows == [(1,)]:
            return
        time.sleep(_CACHE_SECONDS * (1 + random.random()))
    raise Contention(_STILL_HELD)
