"""`get_or_load`: one reader calls the loader, and the others wait for its value.

In one client they share a flight. Between clients, whoever first increments the key's claim loads.
The claim expires, so a loader that dies holds nobody up for longer than its timeout.
"""

import contextlib
import inspect
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from kvstore_client.backoff import Backoff
from kvstore_client.cache import Cached, Flight
from kvstore_client.errors import ConditionFailed, OutcomeUnknown, Unavailable
from kvstore_client.wire import ROW_HEADER_BYTES

if TYPE_CHECKING:
    from kvstore_client.table import AsyncTable

T = TypeVar("T")

CLAIM_SUFFIX = "\0loading"
_GRACE_SECONDS = 0.01  # so that a waiter wakes to find the flight overdue

Loader = Callable[[], T | Awaitable[T]]


async def load_once(
    table: "AsyncTable[T]", key: str, loader: Loader[T], max_age: float, timeout: float
) -> T:
    driver, cache = table._driver, table._cache
    flight_key = (table._view, key.encode())  # under no cache scope, so a write does not cancel it
    while True:
        own = Flight(driver.now(), in_session=True)
        flight, signal = cache.board(flight_key, own, own.asked_at - timeout, driver)
        if signal is None:
            break
        await signal.wait(flight.asked_at + timeout - own.asked_at + _GRACE_SECONDS)
        if flight.error is not None:
            raise flight.error
        if flight.answer is not None and flight.answer.row is not None:
            return table._decode(flight.answer.row)
    try:
        encoded = table._encode(await _claim_and_load(table, key, loader, max_age, timeout))
        own.answer = Cached(encoded, own.asked_at, own.asked_at)
    except Exception as error:
        own.error = error
        raise
    finally:
        cache.land(flight_key, own, keep=False)
    return table._decode(encoded)


async def _claim_and_load(
    table: "AsyncTable[T]", key: str, loader: Loader[T], max_age: float, timeout: float
) -> T:
    claim, backoff = key + CLAIM_SUFFIX, Backoff(table._driver, timeout)
    look = table._route("get_many", timeout)  # past the cache, and at the mode's strongest level
    held_until = -math.inf
    while True:
        _, (row, claimed) = await table._rows(look, [key, claim])
        if row is not None:
            return table._decode(row[ROW_HEADER_BYTES:])
        asked_at = table._driver.now()
        with contextlib.suppress(OutcomeUnknown):
            if claimed is None and await table.incr(claim, ttl=timeout, timeout=timeout) == 1:
                held_until = asked_at + timeout
                break
        if not await backoff.wait():
            break
    try:
        # The previous holder may have finished between the look and the claim.
        _, (row,) = await table._rows(look, [key])
        if row is not None:
            return table._decode(row[ROW_HEADER_BYTES:])
        loaded = loader()
        value = await loaded if inspect.isawaitable(loaded) else loaded
        # Either the next reader will load again, or a newer value has been written meanwhile.
        with contextlib.suppress(Unavailable, OutcomeUnknown, ConditionFailed):
            strong = (await table.info(timeout=timeout)).uses_leader
            await table.put(key, value, ttl=max_age, if_absent=strong, timeout=timeout)
        return value
    finally:
        if table._driver.now() < held_until:  # or else the claim may be another loader's
            with contextlib.suppress(Unavailable, OutcomeUnknown):
                await table.delete(claim, timeout=timeout)
