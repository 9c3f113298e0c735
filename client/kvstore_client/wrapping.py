"""Turning the async classes' methods into blocking ones, with their types and docstrings."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from kvstore_client.errors import Invalid

P = ParamSpec("P")
R = TypeVar("R")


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


class same(Generic[R]):
    """The async object's attribute of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: Any, owner: type) -> R:
        value: R = self if wrapper is None else getattr(wrapper._inner, self._name)  # type: ignore[assignment]
        return value
