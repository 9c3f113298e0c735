"""What differs between the databases that can hold a message table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Dialect:
    placeholder: str
    serial_key: str
    binary: str
    begin: str
    """Starts a transaction that, once it has its lock, reads the latest commits."""
    lock: str | None
    """Locks a number until the transaction ends. None where writers take turns anyway."""
    commits_each_statement: Callable[[Any], bool]
    set_autocommit: Callable[[Any], None]


def _sqlite_commits_each_statement(connection: Any) -> bool:
    # Python 3.12 added `autocommit`, which when it is a bool outranks `isolation_level`.
    autocommit = getattr(connection, "autocommit", None)
    if not isinstance(autocommit, bool):
        autocommit = connection.isolation_level is None
    return autocommit and not connection.in_transaction


def _sqlite_set_autocommit(connection: Any) -> None:
    connection.isolation_level = None
    if hasattr(connection, "autocommit"):
        connection.autocommit = True


def _postgresql_commits_each_statement(connection: Any) -> bool:
    return bool(connection.autocommit and not connection.info.transaction_status)


def _postgresql_set_autocommit(connection: Any) -> None:
    connection.commit()  # whatever its maker has set up
    connection.autocommit = True


DIALECTS = {
    "sqlite": Dialect(
        placeholder="?",
        serial_key="INTEGER PRIMARY KEY AUTOINCREMENT",
        binary="BLOB",
        begin="BEGIN IMMEDIATE",
        lock=None,
        commits_each_statement=_sqlite_commits_each_statement,
        set_autocommit=_sqlite_set_autocommit,
    ),
    "postgresql": Dialect(
        placeholder="%s",
        serial_key="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        binary="BYTEA",
        begin="BEGIN ISOLATION LEVEL READ COMMITTED",
        lock="SELECT pg_advisory_xact_lock(?)",
        commits_each_statement=_postgresql_commits_each_statement,
        set_autocommit=_postgresql_set_autocommit,
    ),
}
