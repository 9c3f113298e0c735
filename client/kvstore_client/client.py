"""The client's own operations. `Client` in blocking.py runs these same coroutines."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar, overload

from kvstore_client import limits, wire
from kvstore_client.cache import Cache
from kvstore_client.dispatch.batch import Route, TableInfo, TableView
from kvstore_client.drivers import Driver
from kvstore_client.limits import check_namespace_name, check_table_name
from kvstore_client.table import AsyncTable
from kvstore_client.url import Endpoint, resolve
from kvstore_client.values import encode_value

T = TypeVar("T")

DEFAULT_TIMEOUT = 10.0
DEFAULT_CACHE_BYTES = 32 * limits.MIB


def new_token() -> str:
    # The prefix lets secret scanners find it, and keeps it from looking like a command's option.
    return f"kv_{secrets.token_hex(24)}"


def _event_loop_driver(endpoint: Endpoint) -> Driver:
    # Imported late: asyncio is slow to load, and the blocking client has no use for it.
    from kvstore_client.drivers.event_loop import EventLoopDriver

    return EventLoopDriver(endpoint)


class AsyncClient:
    """A connection to a cluster, for asyncio. Creating one does no network I/O.

    With no `url` it reads KVSTORE_URL, then `.kvstore/cluster.json`. `token` replaces the URL's.
    `timeout` is each call's deadline in seconds, and `cache_bytes` bounds the cache of eventual
    tables.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        driver: Callable[[Endpoint], Driver] = _event_loop_driver,
    ) -> None:
        self._timeout = limits.check_seconds(timeout, "timeout")
        self._cache = Cache(limits.check_integer(cache_bytes, "cache_bytes", 0))
        self._driver = driver(resolve(url, token))
        self._views: dict[str, TableView] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Calls in progress fail."""
        self._driver.close()

    @overload
    def table(self, name: str) -> AsyncTable[Any]: ...
    @overload
    def table(self, name: str, model: type[T]) -> AsyncTable[T]: ...
    def table(self, name: str, model: type[Any] | None = None) -> AsyncTable[Any]:
        """A handle on `namespace.table`, typed by a dataclass or pydantic model if one is given."""
        return AsyncTable(self._driver, self._view(name), self._cache, self._timeout, model)

    async def status(self) -> dict[str, Any]:
        """One node's view of itself and the cluster. Needs no quorum."""
        route = Route("status", None, self._timeout, any_node=True)
        status: dict[str, Any] = await self._driver.submit(route, (), 0)
        return status

    # Namespaces

    async def create_namespace(self, name: str) -> str:
        """Returns the namespace's token. The cluster keeps only its hash."""
        return await self._issue_token("create_namespace", name)

    async def rotate_token(self, namespace: str) -> str:
        """Returns a new token and revokes the old one."""
        return await self._issue_token("rotate_token", namespace)

    async def list_namespaces(self) -> list[str]:
        names: list[str] = await self._ask("list_namespaces")
        return names

    async def drop_namespace(self, name: str, *, force: bool = False) -> None:
        """Refuses a namespace that has tables, unless `force` drops them too."""
        await self._change("drop_namespace", check_namespace_name(name), bool(force))
        for table, view in list(self._views.items()):
            if table.startswith(f"{name}."):
                view.describe(None)

    # Tables

    async def create_table(self, /, name: str, mode: str = "strong", **settings: Any) -> TableInfo:
        """`settings` are the mode's own, such as an eventual table's `cache_ttl`."""
        return await self._create_table(name, mode, settings, exist_ok=False)

    async def ensure_table(self, /, name: str, mode: str = "strong", **settings: Any) -> TableInfo:
        """Creates the table unless it exists with these settings. Safe to race."""
        return await self._create_table(name, mode, settings, exist_ok=True)

    async def list_tables(self, namespace: str | None = None) -> list[TableInfo]:
        """The tables that this token reaches, in name order."""
        only = None if namespace is None else check_namespace_name(namespace)
        return [TableInfo(**table) for table in await self._ask("list_tables", only)]

    async def drop_table(self, name: str) -> None:
        view = self._view(name)
        await self._change("drop_table", name)
        view.describe(None)

    # Helpers

    def _view(self, name: str) -> TableView:
        check_table_name(name)
        return self._views.get(name) or self._views.setdefault(name, TableView(name))

    def _ask(self, verb: str, *arguments: Any) -> Awaitable[Any]:
        return self._driver.submit(Route(verb, None, self._timeout), arguments, 0)

    def _change(self, verb: str, *arguments: Any) -> Awaitable[Any]:
        return self._driver.submit(Route(verb, None, self._timeout, writes=True), arguments, 0)

    async def _issue_token(self, verb: str, namespace: str) -> str:
        # Made here, so that the token itself is never in the cluster's log.
        token = new_token()
        await self._change(verb, check_namespace_name(namespace), wire.hash_token(token))
        return token

    async def _create_table(
        self, name: str, mode: str, settings: dict[str, Any], exist_ok: bool
    ) -> TableInfo:
        view = self._view(name)
        encode_value([mode, settings])
        info = TableInfo(**await self._change("create_table", name, mode, settings, exist_ok))
        view.describe(info)
        return info
