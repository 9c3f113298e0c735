"""Keeping a copy of another service's table, from its captured changes.

Each key's changes arrive in order, and each is written together with its acknowledgement, so they
alone bring a changed key to its last value. Reconciling fills in the keys that never changed. It
reads the copy before the source, and writes only if the copy has not moved since.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from kvstore_client import limits, steps, wire
from kvstore_client.drivers import Background
from kvstore_client.errors import ConditionFailed, KVStoreError, TooLarge
from kvstore_client.messaging.consumer import AsyncConsumer, logger
from kvstore_client.messaging.messages import AsyncMessage
from kvstore_client.messaging.topics import AsyncTopic
from kvstore_client.paging import pages
from kvstore_client.scope import Scope
from kvstore_client.table import AsyncTable
from kvstore_client.wire import ROW_HEADER, ROW_HEADER_BYTES

_CONCURRENCY = 32


class AsyncCopy(Scope):
    """Starting it loads the existing data. Any number of processes may keep the same copy."""

    def __init__(
        self,
        source: AsyncTable[Any],
        topic: AsyncTopic[Any],
        copy: AsyncTable[Any],
        reconcile_every: float | None,
    ) -> None:
        self._source, self._topic, self._copy, self._driver = source, topic, copy, copy._driver
        if reconcile_every is not None:
            limits.check_seconds(reconcile_every, "reconcile_every")
        self._interval = reconcile_every
        self._consumer = AsyncConsumer(self._driver, self._subscribe, self._apply, _CONCURRENCY)
        self._timer: Background | None = None

    async def reconcile(self) -> int:
        """Compares the two tables, and returns how many keys it put right."""
        repaired = 0
        for table in (self._source, self._copy):
            async for rows in pages(_fetcher(table), ""):
                repaired += await self._repair([key.decode() for key, _ in rows])
        return repaired

    async def stop(self) -> None:
        await self._stop(failed=False)

    async def _start(self) -> None:
        await self._consumer
        if self._interval is not None and self._timer is None:
            self._timer = self._driver.spawn(self._reconcile_for_ever(self._interval))

    async def _stop(self, failed: bool) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()
        await self._consumer._stop(failed)

    async def _subscribe(self) -> Any:
        """First, so that no change falls between the two."""
        group = await self._topic.subscribe(self._copy.name)
        await self.reconcile()
        return group

    async def _apply(self, message: AsyncMessage[Any]) -> None:
        if message.key is not None and message.headers.get("table") == self._source.name:
            value = message._raw if message.headers.get("change") == "put" else None
            change = _step(message.key, value, wire.ALWAYS)
            await self._write([change, steps.Ack(message).encode()])

    async def _repair(self, keys: list[str]) -> int:
        try:
            mine, theirs = await _rows(self._copy, keys), await _rows(self._source, keys)
            wrong = {
                key: _step(
                    key, _value(right), ROW_HEADER.unpack_from(row)[0] if row else wire.IF_ABSENT
                )
                for key, row, right in zip(keys, mine, theirs, strict=True)
                if _value(row) != _value(right)
            }
            if not wrong:
                return 0
            await self._write(list(wrong.values()))
        except (ConditionFailed, TooLarge):
            if len(keys) == 1:
                return 0  # a change got there first, and it is the newer
            middle = len(keys) // 2
            return await self._repair(keys[:middle]) + await self._repair(keys[middle:])
        # Deleting an absent key moves nothing, so a delete may have passed between read and write.
        added = [key for key, step in wrong.items() if step[-1] == wire.IF_ABSENT]
        now = zip(added, await _rows(self._source, added), strict=True)
        return len(wrong) + await self._repair([key for key, row in now if row is None])

    async def _write(self, each: list[steps.Encoded]) -> None:
        named = ((self._copy._view, step) for step in each)
        await steps.apply_steps(self._driver, named, self._copy._timeout, None)

    async def _reconcile_for_ever(self, interval: float) -> None:
        while True:
            await self._driver.sleep(interval * (1 + self._driver.random() / 10))
            try:
                await self.reconcile()
            except KVStoreError as error:
                logger.warning("could not reconcile %s: %s", self._copy.name, error)


def _fetcher(table: AsyncTable[Any]) -> Callable[[Any], Awaitable[Any]]:
    return lambda page: table._driver.submit(table._route("scan", None), page, 0)


async def _rows(table: AsyncTable[Any], keys: list[str]) -> list[bytes | None]:
    return (await table._rows(table._route("get_many", None), keys))[1] if keys else []


def _value(row: bytes | None) -> bytes | None:
    return row and row[ROW_HEADER_BYTES:]


def _step(key: str, value: bytes | None, condition: int) -> steps.Encoded:
    if value is None:
        return ("delete", key.encode(), condition)
    return steps.put_step(key.encode(), value, 0, condition)
