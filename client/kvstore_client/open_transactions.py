"""Which transactions the current thread or task is inside.

A plain write there would survive the transaction's rollback, which is almost always a mistake.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from kvstore_client.drivers import Driver
from kvstore_client.errors import Invalid


class _Transaction(Protocol):
    driver: Driver
    is_open: bool


inside: ContextVar[tuple[_Transaction, ...]] = ContextVar("kvstore transactions", default=())


def enter(transaction: _Transaction) -> None:
    # Ending one only closes it, since that may happen in any order and in another context.
    inside.set((*(each for each in inside.get() if each.is_open), transaction))


def refuse_plain_write(driver: Driver) -> None:
    if any(each.is_open and each.driver is driver for each in inside.get()):
        raise Invalid(
            "a transaction is open here, and this write would survive its rollback; write "
            "through tx.table(...), or inside `with kv.outside_transaction():`"
        )


@contextmanager
def outside() -> Iterator[None]:
    token = inside.set(())
    try:
        yield
    finally:
        inside.reset(token)
