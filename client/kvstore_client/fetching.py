"""Reading one key through the cache: shared fetches, background refresh and stale answers."""

import contextlib
import math
from typing import Literal

from kvstore_client import wire
from kvstore_client.cache import Cache, Cached, Flight
from kvstore_client.dispatch.batch import Route, TableView
from kvstore_client.drivers import Driver
from kvstore_client.errors import KVStoreError, Unavailable
from kvstore_client.limits import check_seconds

Source = Literal["node", "cache", "stale"]

_REFRESH_PAST_SHARE = 0.5  # of the table's cache_ttl
_PATIENCE_SECONDS = 1.0  # for a node, when there is a stale answer to fall back on


class Fetcher:
    def __init__(
        self,
        driver: Driver,
        view: TableView,
        cache: Cache,
        refresh_ahead: bool,
        serve_stale: float | None,
    ) -> None:
        self._driver = driver
        self._view = view
        self._cache = cache
        self._refresh_ahead = refresh_ahead
        self._stale_seconds = (
            0 if serve_stale is None else check_seconds(serve_stale, "serve_stale")
        )

    def fresh(self, route: Route, raw_key: bytes) -> Cached | None:
        view = self._view
        cached = self._cache.get((view.cache_scope, raw_key))
        if cached is None or (now := self._driver.now()) >= cached.expires_at:
            return None
        if (route.read or route.session or not cached.in_session) and not _suits(cached, route):
            return None
        if self._refresh_ahead and now - cached.asked_at > _REFRESH_PAST_SHARE * (
            view.cache_ttl or 0
        ):
            self._refresh_soon(route, raw_key, cached)
        return cached

    async def fetch(self, route: Route, raw_key: bytes) -> tuple[Cached, Source]:
        """For when nothing fresh is cached."""
        stale = self._stale(route, raw_key) if self._stale_seconds else None
        if stale is None:
            return await self._share(route, raw_key), "node"
        if self._view.unreachable:
            self._refresh_soon(route, raw_key, stale)
            return stale, "stale"
        hurried = route._replace(timeout=min(route.timeout, _PATIENCE_SECONDS))
        try:
            return await self._share(hurried, raw_key), "node"
        except Unavailable:
            self._view.unreachable = True
            # Looked up again, since the client may have written the key meanwhile.
            if (stale := self._stale(route, raw_key)) is not None:
                return stale, "stale"
            if route.timeout <= _PATIENCE_SECONDS:
                raise
        rest = route._replace(timeout=route.timeout - _PATIENCE_SECONDS)
        return await self._share(rest, raw_key), "node"

    def _stale(self, route: Route, raw_key: bytes) -> Cached | None:
        cached = self._cache.get((self._view.cache_scope, raw_key))
        if cached is None or not _suits(cached, route):
            return None
        until = min(cached.expires_at + self._stale_seconds, cached.key_expires_at)
        return cached if self._driver.now() < until else None

    def _refresh_soon(self, route: Route, raw_key: bytes, cached: Cached) -> None:
        now = self._driver.now()
        if now >= cached.refreshing_until:
            cached.refreshing_until = now + route.timeout
            self._driver.spawn(self._refresh(route, raw_key))

    async def _refresh(self, route: Route, raw_key: bytes) -> None:
        with contextlib.suppress(KVStoreError):  # a reader meets it once the answer has expired
            await self._share(route, raw_key)

    async def _share(self, route: Route, raw_key: bytes) -> Cached:
        view, driver = self._view, self._driver
        began_at = now = driver.now()
        timeout = route.timeout
        # A strong table, or a session that is not this client's, takes nobody else's answer.
        while view.cache_ttl != 0 and self._cache.max_bytes:
            key = (view.cache_scope, raw_key)
            own = Flight(now, route.read != wire.LOCAL)
            alone = route.session or route.read == wire.LINEARIZABLE
            since = math.inf if alone else now - (view.cache_ttl or timeout)
            flight, signal = self._cache.board(key, own, since, driver)
            if signal is None:
                return await self._fly(route, key, own)
            await signal.wait(route.timeout)
            if flight.answer is not None and flight.answer.expires_at > now:
                return flight.answer
            if flight.error is not None and view.cache_ttl:
                raise type(flight.error)(*flight.error.args)
            now = driver.now()
            if now >= began_at + timeout:
                raise Unavailable(f"gave up after {timeout:.3g} s: no node answered")
            route = route._replace(timeout=began_at + timeout - now)
        return self._answer(await driver.submit(route, raw_key, len(raw_key)), now, False)

    async def _fly(self, route: Route, key: tuple[object, bytes], flight: Flight) -> Cached:
        view, raw_key = self._view, key[1]
        try:
            row = await self._driver.submit(route, raw_key, len(raw_key))
            flight.answer = answer = self._answer(row, flight.asked_at, flight.in_session)
            view.unreachable = False
        except KVStoreError as error:
            if not isinstance(error, Unavailable):
                view.unreachable = False
                self._cache.forget(key)  # a revoked token gets no stale answers
                flight.error = None if route.read == wire.LINEARIZABLE else error
            raise
        finally:
            self._cache.land(key, flight, keep=view.cache_ttl != 0)
        if key[0] is not view.cache_scope:
            self._cache.forget((view.cache_scope, raw_key))
        return answer

    def _answer(self, row: bytes | None, asked_at: float, in_session: bool) -> Cached:
        view = self._view
        answer = Cached(row, asked_at, asked_at + (view.cache_ttl or 0), in_session)
        if row is not None and (expires_ms := wire.ROW_HEADER.unpack_from(row)[1]):
            answer.key_expires_at = expires_ms / 1000 - view.clock_offset
            answer.expires_at = min(answer.expires_at, answer.key_expires_at)
        return answer


def _suits(cached: Cached, route: Route) -> bool:
    if route.read == wire.LOCAL:
        return True
    return cached.in_session and not route.session and route.read != wire.LINEARIZABLE
