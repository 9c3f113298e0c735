"""Doing a thing once: under a key, or by a transition that only one caller can make."""

import dataclasses
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kvstore_client import limits
from kvstore_client.arguments import ANY_REVISION
from kvstore_client.backoff import Backoff
from kvstore_client.errors import ConditionFailed, Contention, Invalid
from kvstore_client.messaging.consumer import resolved
from kvstore_client.table import AsyncTable
from kvstore_client.transactions import AsyncTransaction, AsyncTransactionTable
from kvstore_client.values import encode_value

if TYPE_CHECKING:
    from kvstore_client.client import AsyncClient

DEFAULT_KEPT = 7 * 86_400.0

_LEASE_SECONDS = 10.0

Work = Callable[[AsyncTransaction], Awaitable[Any] | Any]


async def once(
    client: "AsyncClient", name: str, key: str, work: Work, request: Any, ttl: float, wait: float
) -> Any:
    """The key holds a leased marker while `work` runs, and then its result.

    The result replaces that very marker, in the work's own transaction. So a runner that was
    taken for dead cannot commit beside its successor.
    """
    table, fingerprint = client.table(name), hashlib.sha256(encode_value(request)).digest()
    limits.check_seconds(ttl, "ttl")
    deadline = client._driver.now() + limits.check_seconds(wait, "wait")

    async def run_and_record(tx: AsyncTransaction) -> Any:
        result = await resolved(work(tx))
        record = {"request": fingerprint, "result": result}
        await tx.table(name).put(key, record, ttl=ttl, if_revision=marker)
        return result

    while True:
        entry = await table.entry(key)
        if entry is None:
            async with client.lease(_LEASE_SECONDS) as lease:
                try:
                    record = {"request": fingerprint}
                    marker = await table.put(key, record, if_absent=True, lease=lease)
                except ConditionFailed:
                    continue
                return await client.transact(run_and_record)
        if not isinstance(entry.value, dict) or entry.value.get("request") != fingerprint:
            raise Invalid("this idempotency key was used for a different request")
        if "result" in entry.value:
            return entry.value["result"]
        if (remaining := deadline - client._driver.now()) <= 0:
            raise Contention(f"another caller is still working on {key!r:.200}")
        watch = await table.watch(key=key)
        if (latest := await table.entry(key)) and latest.revision == entry.revision:
            await watch.poll(remaining)


async def transition(
    table: AsyncTable[Any] | AsyncTransactionTable[Any],
    key: str,
    sources: str | Iterable[str],
    target: str,
    field: str,
    changes: Mapping[str, Any],
    backoff: Backoff,
) -> bool:
    allowed = [sources] if isinstance(sources, str) else list(sources)
    while True:
        entry = await table.entry(key)
        if entry is None:
            raise ConditionFailed(f"{key!r:.200} does not exist")
        value = entry.value
        state = value.get(field) if isinstance(value, dict) else getattr(value, field, None)
        if state == target:
            return False
        if state not in allowed:
            raise ConditionFailed(f"{key!r:.200} cannot go from {state!r:.100} to {target!r}")
        moved = _changed(value, {**changes, field: target})
        try:
            await table.put(key, moved, if_revision=entry.revision or ANY_REVISION, keep_ttl=True)
        except ConditionFailed:
            if not await backoff.wait():
                raise Contention(f"{key!r:.200} kept changing") from None
        else:
            return True


def _changed(value: Any, fields: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return value | fields
    if hasattr(value, "model_copy"):
        return value.model_copy(update=fields)
    return dataclasses.replace(value, **fields)
