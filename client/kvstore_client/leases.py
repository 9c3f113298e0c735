"""A lease: a deadline that this process keeps moving for as long as it lives."""

import contextlib
import math

from kvstore_client import limits
from kvstore_client.dispatch.batch import Route
from kvstore_client.drivers import Background, Driver
from kvstore_client.errors import KVStoreError, LeaseNotFound, OutcomeUnknown, Unavailable
from kvstore_client.scope import Scope

_RENEWALS_PER_TTL = 3


class AsyncLease(Scope):
    """Keys put with `lease=` are deleted, all together, when it expires or is revoked."""

    def __init__(
        self, driver: Driver, timeout: float, ttl: float, keep_alive: bool, lease_id: int = 0
    ) -> None:
        self._ttl_ms = limits.milliseconds(ttl, "ttl")
        self.id = lease_id
        self.ttl = ttl
        self.ended = False
        """Whether it is known to be over."""
        self._driver, self._timeout, self._keep_alive = driver, timeout, keep_alive
        self.sure_until = -math.inf
        """On the monotonic clock."""
        self._renewer: Background | None = None

    @property
    def remaining(self) -> float:
        """Seconds for which it is sure to last, counted from when the last renewal was sent."""
        return 0.0 if self.ended else max(self.sure_until - self._driver.now(), 0.0)

    @property
    def alive(self) -> bool:
        """By the time that you act on True it may be out of date. A fence never is."""
        return self.remaining > 0

    async def renew(self) -> None:
        """Starts the TTL again, or raises LeaseNotFound."""
        sent_at = self._driver.now()
        self.ttl = await self._call("renew_lease", self.id) / 1000
        self.sure_until = max(self.sure_until, sent_at + self.ttl)

    async def revoke(self) -> None:
        """Raises LeaseNotFound if it had already expired."""
        self.stop_renewing()
        self.ended = True
        await self._call("revoke_lease", self.id)

    def stop_renewing(self) -> None:
        """Lets it run out."""
        if self._renewer is not None:
            self._renewer.cancel()

    async def _start(self) -> None:
        if not self.id:
            sent_at = self._driver.now()
            self.id = await self._call("grant_lease", self._ttl_ms)
            self.sure_until = sent_at + self.ttl
            if self._keep_alive:
                self._renewer = self._driver.spawn(self._renew_for_ever())

    async def _stop(self, failed: bool) -> None:
        if self.id and not self.ended:
            with contextlib.suppress(KVStoreError):  # it runs out all the same
                await self.revoke()

    async def _call(self, verb: str, argument: int) -> int:
        route = Route(verb, None, self._timeout, writes=True, joins=True)
        try:
            result: int = await self._driver.submit(route, (argument,), 0)
        except LeaseNotFound:
            self.ended = True
            raise
        return result

    async def _renew_for_ever(self) -> None:
        while not self.ended:
            interval = self.ttl / _RENEWALS_PER_TTL
            await self._driver.sleep(max(self.remaining - self.ttl + interval, interval / 10))
            try:
                await self.renew()
            except (Unavailable, OutcomeUnknown):
                continue
            except KVStoreError:
                self.ended = True
