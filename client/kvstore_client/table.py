"""A table's operations. `Table` in blocking.py runs these same coroutines."""

import copy
import inspect
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kvstore_client import limits
from kvstore_client.arguments import (
    ANY_REVISION,
    checked_size,
    choose_timeout,
    encode_bound,
    encode_bounds,
    encode_condition,
    encode_idempotency_key,
    encode_ttl,
    key_range,
)
from kvstore_client.backoff import Backoff
from kvstore_client.cache import Cache, Cached
from kvstore_client.dispatch.batch import Route, TableInfo, TableView
from kvstore_client.drivers import Driver
from kvstore_client.errors import ConditionFailed, Contention, Invalid
from kvstore_client.limits import check_integer, encode_key
from kvstore_client.models import ModelCodec
from kvstore_client.values import decode_value, encode_value
from kvstore_client.wire import ROW_HEADER, ROW_HEADER_BYTES

T = TypeVar("T")


@dataclass(slots=True)
class Entry(Generic[T]):
    key: str
    value: T
    revision: int
    """Rises with every write. Revisions compare within one table."""
    ttl: float | None = None
    """Seconds until the key expires, if it does."""
    age: float = 0.0
    """Seconds that this answer has spent in the client's cache."""


class AsyncTable(Generic[T]):
    def __init__(
        self, driver: Driver, view: TableView, cache: Cache, timeout: float, model: type[T] | None
    ) -> None:
        self.name = view.name
        self._driver = driver
        self._view = view
        self._cache = cache
        self._timeout = timeout
        self._get = Route("get", view, timeout, joins=True)
        self._put = Route("put", view, timeout, writes=True, joins=True)
        self._encode: Callable[[T], bytes] = encode_value
        self._decode: Callable[[bytes], T] = decode_value
        if model is not None:
            codec = ModelCodec(model)
            self._encode, self._decode = codec.encode, codec.decode

    # Reads

    async def get(
        self, key: str, default: T | None = None, *, timeout: float | None = None
    ) -> T | None:
        """The key's value, or `default`."""
        route = self._get if timeout is None else self._route("get", timeout, joins=True)
        raw_key = encode_key(key)
        if self._view.cache_ttl == 0:
            row = await self._driver.submit(route, raw_key, len(raw_key))
        else:
            row = (self._cached(raw_key) or await self._fetch(route, raw_key)).row
        return default if row is None else self._decode(row[ROW_HEADER_BYTES:])

    async def entry(self, key: str, *, timeout: float | None = None) -> Entry[T] | None:
        """The key's value with its revision and TTL, or None."""
        route = self._route("get", timeout, joins=True)
        raw_key = encode_key(key)
        cached = self._cached(raw_key)
        age = self._driver.now() - cached.fetched_at if cached else 0.0
        row = (cached or await self._fetch(route, raw_key)).row
        return None if row is None else self._entry(key, row, age)

    async def get_many(self, keys: Iterable[str], *, timeout: float | None = None) -> dict[str, T]:
        """The values of those keys that exist, all as of one moment."""
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            raise Invalid(f"get_many takes a list of keys, not one {type(keys).__name__}")
        names = list(itertools.islice(keys, limits.MAX_KEYS_PER_CALL + 1))
        limits.check_key_count(len(names))
        raw_keys = [encode_key(key) for key in names]
        size = checked_size(sum(map(len, raw_keys)), len(raw_keys))
        rows = await self._bypass_cache(self._route("get_many", timeout), raw_keys, size, raw_keys)
        return {
            key: self._decode(row[ROW_HEADER_BYTES:])
            for key, row in zip(names, rows, strict=True)
            if row is not None
        }

    async def scan(
        self,
        prefix: str = "",
        *,
        start: str | None = None,
        end: str | None = None,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        timeout: float | None = None,
    ) -> AsyncIterator[Entry[T]]:
        """Entries in key order, with `start <= key < end`, resuming past the key `after`.

        Each page is one consistent read with its own deadline.
        """
        route = self._route("scan", timeout)
        low, high = key_range(prefix, start, end)
        cursor = None if after is None else encode_bound(after, "after")
        remaining = limits.MAX_INTEGER if limit is None else check_integer(limit, "limit", 0)
        while remaining:
            if cursor is not None:
                low, high = (
                    (low, min(high, cursor)) if reverse else (max(low, cursor + b"\0"), high)
                )
            page = (low, high, min(remaining, limits.MAX_BATCH_OPERATIONS), bool(reverse))
            rows, cursor = await self._driver.submit(route, page, len(low) + len(high))
            # What is cached may be older than this page, and reads must not go backwards.
            self._view.cache_scope = object()
            for raw_key, row in rows:
                yield self._entry(raw_key.decode(errors="replace"), row)
            remaining = 0 if cursor is None else remaining - len(rows)

    async def info(self, *, timeout: float | None = None) -> TableInfo:
        """The table's mode and settings, asked for once and then remembered."""
        while self._view.info is None:
            await self._driver.submit(self._route("get_many", timeout), [], 0)
        return self._view.info

    # Writes

    async def put(
        self,
        key: str,
        value: T,
        *,
        ttl: float | None = None,
        keep_ttl: bool = False,
        if_revision: int = ANY_REVISION,
        if_absent: bool = False,
        if_exists: bool = False,
        idempotency_key: str | None = None,
        timeout: float | None = None,
    ) -> int:
        """Stores the value and returns its revision. An old TTL is dropped unless `keep_ttl`."""
        raw_key, encoded = encode_key(key), self._encode(value)
        operation: tuple[Any, ...] = (raw_key, encoded)
        if ttl is not None or keep_ttl or if_revision is not ANY_REVISION or if_absent or if_exists:
            operation += (
                encode_ttl(ttl, keep_ttl),
                encode_condition(if_revision, if_absent, if_exists),
            )
        route = self._put
        if timeout is not None or idempotency_key is not None:
            route = self._write_route("put", timeout, idempotency_key)
        size = len(raw_key) + len(encoded)
        revision: int = await self._bypass_cache(route, operation, size, (raw_key,))
        return revision

    async def put_many(
        self,
        values: Mapping[str, T],
        *,
        ttl: float | None = None,
        idempotency_key: str | None = None,
        timeout: float | None = None,
    ) -> int:
        """Stores all the values or none, under one revision."""
        if not isinstance(values, Mapping):
            raise Invalid(f"put_many takes a mapping, not {type(values).__name__}")
        limits.check_key_count(len(values))
        pairs, size = [], 0
        for key, value in values.items():
            raw_key, encoded = encode_key(key), self._encode(value)
            pairs.append((raw_key, encoded))
            size = checked_size(size + len(raw_key) + len(encoded), len(pairs))
        route = self._write_route("put_many", timeout, idempotency_key)._replace(joins=False)
        keys = [raw_key for raw_key, _ in pairs]
        revision: int = await self._bypass_cache(route, (pairs, encode_ttl(ttl)), size, keys)
        return revision

    async def delete(
        self,
        key: str,
        *,
        if_revision: int = ANY_REVISION,
        if_exists: bool = False,
        idempotency_key: str | None = None,
        timeout: float | None = None,
    ) -> int | None:
        """Returns the deletion's revision, or None if a strong table had no such key."""
        condition = encode_condition(if_revision, False, if_exists)
        revision: int | None = await self._write("delete", key, timeout, idempotency_key, condition)
        return revision

    async def incr(
        self,
        key: str,
        by: int = 1,
        *,
        ttl: float | None = None,
        min: int | None = None,
        max: int | None = None,
        idempotency_key: str | None = None,
        timeout: float | None = None,
    ) -> int:
        """Adds to a counter that starts at 0, and returns it. `ttl` counts from its creation.

        A result outside `min` and `max` raises ConditionFailed and changes nothing.
        """
        arguments = (check_integer(by, "the increment"), encode_ttl(ttl), *encode_bounds(min, max))
        total: int = await self._write("incr", key, timeout, idempotency_key, *arguments)
        return total

    async def touch(
        self,
        key: str,
        ttl: float | None,
        *,
        idempotency_key: str | None = None,
        timeout: float | None = None,
    ) -> int | None:
        """Restarts the key's TTL, or removes it with None. Returns the new revision, or None."""
        ttl_ms = encode_ttl(ttl)
        revision: int | None = await self._write("touch", key, timeout, idempotency_key, ttl_ms)
        return revision

    async def update(
        self,
        key: str,
        function: Callable[[Any], T | Awaitable[T]],
        default: T | None = None,
        *,
        timeout: float | None = None,
    ) -> T:
        """Replaces the value (or `default`) with `function(value)`, keeping the key's TTL.

        When another writer gets there first, `function` runs again on the newer value.
        """
        backoff = Backoff(self._driver, choose_timeout(timeout, self._timeout))
        while True:
            entry = await self.entry(key, timeout=backoff.remaining())
            # A copy, since `function` may change its argument and may run again.
            changed = function(copy.deepcopy(default) if entry is None else entry.value)
            value = await changed if inspect.isawaitable(changed) else changed
            try:
                await self.put(
                    key,
                    value,
                    keep_ttl=True,
                    if_revision=ANY_REVISION if entry is None else entry.revision,
                    if_absent=entry is None,
                    timeout=backoff.remaining(),
                )
            except ConditionFailed:
                if not await backoff.wait():
                    raise Contention(f"other writers kept changing {key!r}") from None
            else:
                return value

    # Helpers

    def _route(self, verb: str, timeout: float | None, joins: bool = False) -> Route:
        return Route(verb, self._view, choose_timeout(timeout, self._timeout), joins=joins)

    def _write_route(self, verb: str, timeout: float | None, idempotency_key: str | None) -> Route:
        seconds = choose_timeout(timeout, self._timeout)
        raw = encode_idempotency_key(idempotency_key)
        return Route(verb, self._view, seconds, True, joins=raw is None, idempotency_key=raw)

    def _write(
        self, verb: str, key: str, timeout: float | None, idempotency_key: str | None, *rest: Any
    ) -> Awaitable[Any]:
        raw_key = encode_key(key)
        route = self._write_route(verb, timeout, idempotency_key)
        return self._bypass_cache(route, (raw_key, *rest), len(raw_key), (raw_key,))

    async def _bypass_cache(
        self, route: Route, operation: Any, size: int, keys: Iterable[bytes]
    ) -> Any:
        try:
            return await self._driver.submit(route, operation, size)
        finally:
            # Decided now: the table may have been replaced by a cached one meanwhile.
            if self._view.cache_ttl != 0:
                for raw_key in keys:
                    self._cache.forget((self._view.cache_scope, raw_key))

    def _cached(self, raw_key: bytes) -> Cached | None:
        return self._cache.fresh((self._view.cache_scope, raw_key), self._driver.now())

    async def _fetch(self, route: Route, raw_key: bytes) -> Cached:
        view = self._view
        # The lifetime counts from the question, since the answer may be that old.
        asked_at = self._driver.now()
        cache_key = (view.cache_scope, raw_key)
        ticket = None if view.cache_ttl == 0 else self._cache.ticket(cache_key, asked_at)
        row = await self._driver.submit(route, raw_key, len(raw_key))
        expires_at = asked_at + (view.cache_ttl or 0)
        if row is not None and (expires_ms := ROW_HEADER.unpack_from(row)[1]):
            expires_at = min(expires_at, expires_ms / 1000 - view.clock_offset)
        answer = Cached(expires_at, asked_at, row)
        if ticket is not None:
            self._cache.fill(cache_key, ticket, answer)
            if cache_key[0] is not view.cache_scope:
                self._cache.forget((view.cache_scope, raw_key))
        return answer

    def _entry(self, key: str, row: bytes, age: float = 0.0) -> Entry[T]:
        revision, expires_ms = ROW_HEADER.unpack_from(row)
        ttl = None
        if expires_ms:
            ttl = max(expires_ms / 1000 - self._view.clock_offset - self._driver.now(), 0.0)
        return Entry(key, self._decode(row[ROW_HEADER_BYTES:]), revision, ttl, age)
