"""The blocking client: the async one's coroutines, over a driver that blocks and never suspends."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from kvstore_client.client import DEFAULT_CACHE_BYTES, DEFAULT_TIMEOUT, AsyncClient
from kvstore_client.drivers.sockets import SocketDriver
from kvstore_client.errors import Invalid
from kvstore_client.table import AsyncTable

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def finish(awaitable: Awaitable[R]) -> R:
    steps = awaitable.__await__()
    try:
        next(steps)
    except StopIteration as stop:
        result: R = stop.value
        return result
    steps.close()
    raise Invalid("a function given to the blocking Client awaited something; use AsyncClient")


def blocking(
    method: Callable[Concatenate[Any, P], Awaitable[R]],
) -> Callable[Concatenate[Any, P], R]:
    """The same method, on a wrapper that keeps the async object in `_inner`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return finish(method(self._inner, *args, **kwargs))

    return call


def blocking_iterator(
    method: Callable[Concatenate[Any, P], AsyncIterator[R]],
) -> Callable[Concatenate[Any, P], Iterator[R]]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[R]:
        items = method(self._inner, *args, **kwargs)
        while True:
            try:
                yield finish(anext(items))
            except StopAsyncIteration:
                return

    return call


class Table(Generic[T]):
    def __init__(self, inner: AsyncTable[T]) -> None:
        self._inner = inner
        self.name = inner.name

    get = blocking(AsyncTable[T].get)
    entry = blocking(AsyncTable[T].entry)
    get_many = blocking(AsyncTable[T].get_many)
    scan = blocking_iterator(AsyncTable[T].scan)
    info = blocking(AsyncTable[T].info)
    put = blocking(AsyncTable[T].put)
    put_many = blocking(AsyncTable[T].put_many)
    delete = blocking(AsyncTable[T].delete)
    incr = blocking(AsyncTable[T].incr)
    touch = blocking(AsyncTable[T].touch)
    update = blocking(AsyncTable[T].update)


class Client:
    """`AsyncClient` without the awaits. Share one between threads, greenlets and forks."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        self._inner = AsyncClient(
            url, token=token, timeout=timeout, cache_bytes=cache_bytes, driver=SocketDriver
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def table(self, name: str) -> Table[Any]: ...
    @overload
    def table(self, name: str, model: type[T]) -> Table[T]: ...
    def table(self, name: str, model: Any = None) -> Table[Any]:
        """A handle on `namespace.table`, typed by a dataclass or pydantic model if one is given."""
        return Table(self._inner.table(name, model))

    close = blocking(AsyncClient.close)
    status = blocking(AsyncClient.status)
    create_namespace = blocking(AsyncClient.create_namespace)
    rotate_token = blocking(AsyncClient.rotate_token)
    list_namespaces = blocking(AsyncClient.list_namespaces)
    drop_namespace = blocking(AsyncClient.drop_namespace)
    create_table = blocking(AsyncClient.create_table)
    ensure_table = blocking(AsyncClient.ensure_table)
    list_tables = blocking(AsyncClient.list_tables)
    drop_table = blocking(AsyncClient.drop_table)
