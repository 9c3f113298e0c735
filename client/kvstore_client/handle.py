"""What a table's operations share: its options, its routes, and keeping the cache honest."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar

from kvstore_client import open_transactions, steps
from kvstore_client.arguments import choose_timeout, encode_idempotency_key, encode_keys
from kvstore_client.cache import Cache
from kvstore_client.dispatch.batch import Route, TableView
from kvstore_client.drivers import Driver
from kvstore_client.fetching import Fetcher, Source
from kvstore_client.limits import encode_key
from kvstore_client.models import ModelCodec
from kvstore_client.sessions import ReadLevel, check_read_level, decode_session
from kvstore_client.values import decode_value, encode_value
from kvstore_client.wire import LEASED, ROW_HEADER, ROW_HEADER_BYTES

T = TypeVar("T")


@dataclass(slots=True)
class Entry(Generic[T]):
    key: str
    value: T
    revision: int
    """Rises with every write, and compares within one table. 0 for a merged counter or set."""
    ttl: float | None = None
    """Seconds until the key expires, if it does."""
    age: float = 0.0
    """Seconds that this answer has spent in the client's cache."""
    source: Source = "node"
    """Or "cache" within the table's `cache_ttl`, and "stale" past it."""


class TableOptions(TypedDict, total=False):
    read: ReadLevel | None
    """The level of reads that name none. Otherwise it is the strongest that the mode offers."""
    session: str | None
    """Another client's `session_token()`, which this handle's calls come after."""
    refresh_ahead: bool
    """Fetch a cached key again in the background when it is read late in its life."""
    serve_stale: float | None
    """Seconds past `cache_ttl` for which an answer is still given while no node answers."""


class TableHandle(Generic[T]):
    def __init__(
        self,
        driver: Driver,
        view: TableView,
        cache: Cache,
        timeout: float,
        model: type[T] | None,
        *,
        read: ReadLevel | None = None,
        session: str | None = None,
        refresh_ahead: bool = False,
        serve_stale: float | None = None,
    ) -> None:
        self.name = view.name
        self._driver = driver
        self._view = view
        self._cache = cache
        self._timeout = timeout
        self._read = check_read_level(read)
        self._session = decode_session(session)
        self._fetcher = Fetcher(driver, view, cache, refresh_ahead, serve_stale)
        self._get = self._read_route("get", None, None)
        self._put = self._write_route("put", None, None)
        self._encode: Callable[[T], bytes] = encode_value
        self._decode: Callable[[bytes], T] = decode_value
        if model is not None:
            codec = ModelCodec(model)
            self._encode, self._decode = codec.encode, codec.decode

    def _read_route(self, verb: str, read: str | None, timeout: float | None) -> Route:
        return self._route(verb, timeout, verb == "get", check_read_level(read) or self._read)

    async def _rows(
        self, route: Route, keys: Iterable[str]
    ) -> tuple[list[str], list[bytes | None]]:
        names, raw_keys, size = encode_keys(keys)
        return names, await self._bypass_cache(route, raw_keys, size, raw_keys)

    def _route(
        self, verb: str, timeout: float | None, joins: bool = False, read: str | None = None
    ) -> Route:
        seconds = choose_timeout(timeout, self._timeout)
        return Route(verb, self._view, seconds, joins=joins, read=read, session=self._session)

    def _write_route(self, verb: str, timeout: float | None, idempotency_key: str | None) -> Route:
        seconds = choose_timeout(timeout, self._timeout)
        raw = encode_idempotency_key(idempotency_key)
        joins, session = raw is None, self._session
        return Route(verb, self._view, seconds, True, joins, idempotency_key=raw, session=session)

    def _write(
        self,
        verb: str,
        key: str,
        timeout: float | None,
        idempotency_key: str | None,
        *rest: Any,
        fence: str | None = None,
    ) -> Awaitable[Any]:
        raw_key = encode_key(key)
        if fence is not None:
            return self._write_step((verb, raw_key, *rest), fence, timeout, idempotency_key)
        route = self._write_route(verb, timeout, idempotency_key)
        return self._bypass_cache(route, (raw_key, *rest), len(raw_key), (raw_key,))

    async def _write_step(
        self, step: steps.Encoded, fence: str | None, timeout: float | None, key: str | None
    ) -> Any:
        named = [(self._view, step)]
        if fence is not None:
            check = steps.Check.fence(fence)
            named.insert(0, (TableView(check.table), check.encode()))
        seconds = choose_timeout(timeout, self._timeout)
        return (await steps.apply_steps(self._driver, named, seconds, key)).results[-1]

    async def _bypass_cache(
        self, route: Route, operation: Any, size: int, keys: Iterable[bytes]
    ) -> Any:
        if route.writes and open_transactions.inside.get():
            open_transactions.refuse_plain_write(self._driver)
        try:
            return await self._driver.submit(route, operation, size)
        finally:
            # Decided now: the table may have been replaced by a cached one meanwhile.
            if self._view.cache_ttl != 0:
                for raw_key in keys:
                    self._cache.forget((self._view.cache_scope, raw_key))

    def _entry(self, key: str, row: bytes, age: float = 0.0) -> Entry[T]:
        revision, expires_ms = ROW_HEADER.unpack_from(row)
        ttl = None
        if 0 < expires_ms < LEASED:
            ttl = max(expires_ms / 1000 - self._view.clock_offset - self._driver.now(), 0.0)
        return Entry(key, self._decode(row[ROW_HEADER_BYTES:]), revision, ttl, age)
