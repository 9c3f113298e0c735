"""Running a handler for each message of a group.

A consumer takes only as many messages as it can start at once. So none waits here while its
visibility timeout runs, and a backlog stays on the server, where it costs no attempts.
"""

import inspect
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from kvstore_client import chains, limits
from kvstore_client.drivers import Background, Driver, Signal
from kvstore_client.errors import (
    DeliveryExpired,
    KVStoreError,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from kvstore_client.messaging.messages import AsyncMessage
from kvstore_client.messaging.topics import AsyncGroup
from kvstore_client.scope import Scope

logger = logging.getLogger("kvstore_client.consumer")

DEFAULT_GRACE = 30.0

_PASSING = (Unavailable, OutcomeUnknown, Throttled)
_PAUSE_SECONDS = 0.2

Handler = Callable[[AsyncMessage[Any]], Any]


async def resolved(result: Any) -> Any:
    """What a user's function returned, whether or not it is async."""
    return await result if result is not None and inspect.isawaitable(result) else result


class AsyncConsumer(Scope):
    """`await consumer.run()` serves until stopped, and `async with consumer:` during a block.

    A handler that returns acknowledges its message, and one that raises has it retried, unless it
    has settled the message itself.
    """

    def __init__(
        self,
        driver: Driver,
        subscribe: Callable[[], Awaitable[AsyncGroup[Any]]],
        handler: Handler,
        concurrency: int,
    ) -> None:
        self._driver, self._subscribe, self._handler = driver, subscribe, handler
        self._concurrency = limits.check_integer(concurrency, "concurrency", 1)
        self.error: KVStoreError | None = None
        """What ended it, such as a revoked grant. An outage never does."""
        self._fetcher: Background | None = None
        self._stopping = self._taking = False
        self._handling: dict[AsyncMessage[Any], list[Background]] = {}
        self._waiting: dict[Signal, None] = {}

    async def run(self) -> None:
        """Until `stop` or cancellation, after which it lets its handlers finish."""
        async with self:
            while not await self._until(self._ended, _PAUSE_SECONDS):
                pass

    def request_stop(self) -> None:
        """Makes `run` shut down. Safe in a signal handler, and in the consumer's own."""
        self._stopping = True

    async def stop(self, grace: float = DEFAULT_GRACE) -> None:
        """Takes no more, and waits up to `grace` seconds for the handlers that are running."""
        self._stopping = True
        try:
            await self._until(lambda: not self._taking and not self._handling, grace)
        finally:
            for work in [self._fetcher, *itertools.chain(*self._handling.copy().values())]:
                if work is not None:
                    work.cancel()
            self._fetcher = None

    async def _start(self) -> None:
        if self._fetcher is None:
            self._stopping, self.error = False, None
            self._fetcher = self._driver.spawn(self._fetch(await self._subscribe()))

    async def _stop(self, failed: bool) -> None:
        await self.stop()
        if self.error is not None and not failed:
            raise self.error

    def _ended(self) -> bool:
        return self._stopping or self._fetcher is None or self._fetcher.done()

    def _room(self) -> int:
        return min(self._concurrency - len(self._handling), limits.MAX_BATCH_OPERATIONS)

    async def _fetch(self, group: AsyncGroup[Any]) -> None:
        while not self._stopping:
            try:
                if await self._until(lambda: self._room() > 0, 1) and (
                    await group._await_ready(self._room(), limits.WATCH_POLL_SECONDS)
                ):
                    await self._take(group)
            except _PASSING:
                await self._driver.sleep(_PAUSE_SECONDS)
            except KVStoreError as error:
                logger.error("the consumer of %s has ended: %s", group.name, error)
                self.error, self._stopping = error, True

    async def _take(self, group: AsyncGroup[Any]) -> None:
        self._taking = True  # before the check, so that a `stop` in another thread sees one of them
        try:
            for message in [] if self._stopping else await group._take(self._room(), None):
                work = self._handling[message] = []  # first, as its thread may end at any moment
                work.append(self._driver.spawn(self._handle(message)))
        finally:
            self._taking = False
            self._notify()

    async def _handle(self, message: AsyncMessage[Any]) -> None:
        try:
            await (message.release() if self._stopping else self._attempt(message))
        except KVStoreError as error:
            logger.warning("could not settle %r, so it may come again: %s", message, error)
        finally:
            del self._handling[message]
            self._notify()

    async def _attempt(self, message: AsyncMessage[Any]) -> None:
        chains.follow(message.headers)  # each handler has a task or thread of its own
        try:
            await resolved(self._handler(message))
            if not message.settled:
                await message.ack()
        except DeliveryExpired:
            logger.warning("%r timed out before its handler finished", message)
        except chains.ChainTooLong as error:
            logger.error("%r is now a dead letter: %s", message, error)
            await message.reject(str(error))
        except Exception as error:
            logger.warning("the handler of %r failed", message, exc_info=True)
            await message.retry(f"{type(error).__name__}: {error}")

    async def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = self._driver.now() + seconds
        while not condition():
            if (remaining := deadline - self._driver.now()) <= 0:
                return False
            signal = self._driver.signal()
            self._waiting[signal] = None
            try:
                if not condition():  # again, as another thread may have been in between
                    await signal.wait(remaining)
            finally:
                del self._waiting[signal]
        return True

    def _notify(self) -> None:
        for signal in self._waiting.copy():
            signal.set()
