"""Each feature prepares what it needs, and gives one call that checks its own answer."""

import itertools
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from kvstore_bench.breadth.interfaces import Interface
from kvstore_bench.systems import BenchError
from kvstore_client.limits import MAX_VALUE_BYTES, MAX_WORKFLOW_VALUE_BYTES, MIB

_MOST_KEYS, _MOST_BYTES = 1000, 4 * MIB
_ENCODING_BYTES = 5

Call = Callable[[], Awaitable[None]]


def random_text(size_bytes: int) -> str:
    """Every interface carries it as it is. The largest just fits once it is encoded."""
    length = min(size_bytes, MAX_VALUE_BYTES - _ENCODING_BYTES)
    return secrets.token_urlsafe(length)[:length]


@dataclass
class Subject:
    via: Interface
    table: str
    value_bytes: int
    prefix: str = field(default_factory=lambda: f"{secrets.token_hex(4)}/")
    """New each time, and so somewhere among a large table's keys."""

    def __post_init__(self) -> None:
        self.key = f"{self.prefix}one"
        self.value = random_text(self.value_bytes)

    def many(self) -> dict[str, str]:
        count = min(_MOST_KEYS, _MOST_BYTES // self.value_bytes)
        return {f"{self.prefix}{number:04}": self.value for number in range(count)}


@dataclass(frozen=True)
class Feature:
    prepare: Callable[[Subject], AbstractAsyncContextManager[Call]]
    tables: tuple[str, ...]
    """Those to try it on. One that uses none is tried once."""
    most_bytes: int
    """The largest value that it takes, or 0 if it takes none."""


FEATURES: dict[str, Feature] = {}
STRONG = ("small", "large")
EVERY_MODE = (*STRONG, "eventual", "quorum")

Preparation = Callable[[Subject], AsyncIterator[Call]]


def _feature(
    tables: tuple[str, ...] = ("",), most_bytes: int = MAX_VALUE_BYTES
) -> Callable[[Preparation], None]:
    def register(prepare: Preparation) -> None:
        FEATURES[prepare.__name__] = Feature(asynccontextmanager(prepare), tables, most_bytes)

    return register


def _expecting(expected: Any, ask: Callable[[], Awaitable[Any]]) -> Call:
    async def call() -> None:
        if await ask() != expected:
            raise BenchError("the answer was wrong")

    return call


@_feature(EVERY_MODE)
async def put(it: Subject) -> AsyncIterator[Call]:
    yield lambda: it.via.put(it.table, it.key, it.value)
    await _expecting(it.value, lambda: it.via.get(it.table, it.key))()


@_feature(EVERY_MODE)
async def get(it: Subject) -> AsyncIterator[Call]:
    await it.via.put(it.table, it.key, it.value)
    yield _expecting(it.value, lambda: it.via.get(it.table, it.key))


@_feature(STRONG)
async def put_many(it: Subject) -> AsyncIterator[Call]:
    values = it.many()
    yield lambda: it.via.put_many(it.table, values)
    await _expecting(values, lambda: it.via.get_many(it.table, list(values)))()


@_feature(STRONG)
async def get_many(it: Subject) -> AsyncIterator[Call]:
    await it.via.put_many(it.table, values := it.many())
    yield _expecting(values, lambda: it.via.get_many(it.table, list(values)))


@_feature((*STRONG, "eventual"))
async def scan(it: Subject) -> AsyncIterator[Call]:
    await it.via.put_many(it.table, values := it.many())
    yield _expecting(list(values.values()), lambda: it.via.scan(it.table, it.prefix))


@_feature(STRONG)
async def transaction(it: Subject) -> AsyncIterator[Call]:
    await it.via.put(it.table, it.key, it.value)
    yield lambda: it.via.copy(it.table, it.key, f"{it.key}-copy")
    await _expecting(it.value, lambda: it.via.get(it.table, f"{it.key}-copy"))()


@_feature(STRONG)
async def watch(it: Subject) -> AsyncIterator[Call]:
    values = itertools.cycle((it.value, it.value[::-1]))  # or a stale event would pass
    async with it.via.watch(it.table, it.key) as next_value:

        async def hears_the_put() -> bool:
            await it.via.put(it.table, it.key, value := next(values))
            return bool(await next_value() == value)

        yield _expecting(True, hears_the_put)


@_feature(most_bytes=0)
async def lock(it: Subject) -> AsyncIterator[Call]:
    yield it.via.lock_and_release  # without waiting, so it fails unless the last was released


@_feature()
async def message(it: Subject) -> AsyncIterator[Call]:
    yield _expecting(it.value, lambda: it.via.relay(it.value))


@_feature(most_bytes=MAX_WORKFLOW_VALUE_BYTES - _ENCODING_BYTES)
async def saga(it: Subject) -> AsyncIterator[Call]:
    yield _expecting("completed", lambda: it.via.saga(f"bench.{secrets.token_hex(8)}", it.value))
